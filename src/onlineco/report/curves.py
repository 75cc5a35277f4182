"""The paper's three panels: reward, ln κ and avg err against the final phase's samples."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from onlineco.report import statistics, style
from onlineco.report.runs import Experiment, Setup

_PANELS = {"reward": "reward", "ln_kappa": "ln κ", "avg_err": "avg err"}
_COLOURS = {
    "curl": style.BLUE,
    "fix_samp_curl": style.GREEN,
    "direct": style.VERMILION,
    "naive_samp": style.PURPLE,
}
_PALETTE = (*_COLOURS.values(), style.ORANGE, style.SKY)
_MARKERS = ("", "s", "^", "D", "v", "P", "X")


def three_panels(experiment: Experiment, setups: list[Setup]) -> Figure:
    labels = [textwrap.fill(setup.label, 70) for setup in setups]
    columns = max(1, min(6, 150 // (max(map(len, labels)) + 8)))
    legend_lines = sum(label.count("\n") + 1 for label in labels) + 4
    figure = Figure((12, 3.7 + 0.22 * -(-legend_lines // columns)))
    panels = dict(zip(_PANELS, figure.subplots(1, 3)))
    handles = []
    for setup, label, look in zip(setups, labels, _looks(setups)):
        for column, axes in panels.items():
            _draw(axes, setup, column, look)
        handles.append(Line2D([], [], label=label, **look))
    handles += _benchmarks(panels["reward"], experiment.summary)
    handles += _kappa_notes(panels["ln_kappa"], setups)

    errs = np.abs(
        [x for setup in setups for run in setup.runs for x in run.column("avg_err") if np.isfinite(x)]
    )
    if len(errs) and errs.max() > 0:  # early errors are hundreds of times the late ones
        panels["avg_err"].set_yscale(
            "symlog", linthresh=10 ** np.floor(np.log10(max(np.quantile(errs, 0.3), errs.max() / 1e4)))
        )
    for column, axes in panels.items():
        axes.set(xlabel="samples in the final phase", ylabel=_PANELS[column])
        axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
    figure.suptitle(textwrap.fill(experiment.title, 130))
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, handlelength=3)
    return figure


def _looks(setups: list[Setup]) -> list[dict[str, Any]]:
    """A colour for each sampler, dashes for no curriculum, and circles for λ > 0."""
    has_variants, looks = len({setup.variant for setup in setups}) > 1, []
    for index, setup in enumerate(setups):
        sampler = setup.mode.removesuffix("_reg")
        colour, marker = _COLOURS[sampler], "o" if setup.mode != sampler else ""
        if has_variants:
            colour, marker = _PALETTE[index % len(_PALETTE)], _MARKERS[index // len(_PALETTE) % len(_MARKERS)]
        dashes = "-" if "curl" in sampler else "--"
        spacing = (0.03 * (index % 4), 0.15)
        looks.append(
            {
                "color": colour,
                "ls": dashes,
                "lw": 1.4,
                "marker": marker,
                "ms": 4.5,
                "mfc": "white",
                "markevery": spacing,
            }
        )
    return looks


def _draw(axes: Axes, setup: Setup, column: str, look: dict[str, Any]) -> None:
    samples, runs, mean, half_width = statistics.curve(setup, column)
    mean = np.where(np.isfinite(mean), mean, np.nan)
    if np.isfinite(mean).sum() < 3:
        look = {**look, "markevery": None, "marker": look["marker"] or "."}
    if len(runs) > 1:  # a mean hides a seed that never learned
        axes.plot(
            samples, np.where(np.isfinite(runs), runs, np.nan).T, color=look["color"], lw=0.4, alpha=0.5
        )
    limited = _limited(setup) if column == "ln_kappa" else np.zeros(len(mean), dtype=bool)
    if limited.any():
        axes.plot(samples, mean, **{**look, "alpha": 0.35, "lw": 1})
    axes.plot(
        samples, np.where(limited, np.nan, mean), **{**look, **({"marker": ""} if limited.any() else {})}
    )
    # Two seeds give a very wide band, which must not set the scale.
    limits = axes.dataLim.frozen()
    axes.fill_between(samples, mean - half_width, mean + half_width, color=look["color"], alpha=0.18, lw=0)
    axes.dataLim.set(limits)
    infinite = np.isposinf(runs).any(axis=0)
    if infinite.any():
        top = np.full(infinite.sum(), 1.0)
        axes.plot(
            samples[infinite],
            top,
            "^",
            ms=3,
            color=look["color"],
            transform=axes.get_xaxis_transform(),
            clip_on=False,
        )


def _limited(setup: Setup) -> np.ndarray:
    return np.any([run.column("kappa_limited") == 1 for run in setup.runs], axis=0)


def _benchmarks(axes: Axes, summary: dict[str, Any]) -> list[Line2D]:
    optimum, reference, lines = summary["optimal_value"], summary["reference_value"], []
    same = optimum is not None and reference is not None and abs(optimum - reference) < 1e-12
    if optimum is not None:
        lines.append(
            axes.axhline(
                optimum, color="black", ls=":", lw=1.2, label="reference = optimum" if same else "optimum"
            )
        )
    if reference is not None and not same:
        lines.append(axes.axhline(reference, color=style.GREY, ls="-.", lw=1, label=summary["reference"]))
    return lines


def _kappa_notes(axes: Axes, setups: list[Setup]) -> list[Line2D]:
    notes = []
    if any(_limited(setup).any() for setup in setups):
        notes.append(
            Line2D([], [], color=style.GREY, alpha=0.35, lw=1, label="pale: κ limited by its sample")
        )
    if any(np.isposinf(run.column("ln_kappa")).any() for setup in setups for run in setup.runs):
        notes.append(Line2D([], [], color=style.GREY, marker="^", ms=4, ls="", label="κ = ∞"))
    return notes
