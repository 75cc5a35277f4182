"""The paper's three panels: reward, ln κ and avg err against the final phase's samples."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from onlineco.report import style
from onlineco.report.runs import Experiment, Setup, curve, trusted_ceiling

_PANELS = {"reward": "reward", "ln_kappa": "ln κ", "avg_err": "avg err (symlog)"}
_COLOURS = {
    "curl": style.BLUE,
    "fix_samp_curl": style.GREEN,
    "direct": style.VERMILION,
    "naive_samp": style.PURPLE,
}
_PALETTE = (*_COLOURS.values(), style.ORANGE, style.SKY)
_DASHES = {"direct": (0, (5, 2)), "naive_samp": (0, (2, 2))}
_MARKERS = ("", "s", "^", "D", "v", "P", "X")


def three_panels(experiment: Experiment, setups: list[Setup], is_narrow: bool = False) -> Figure:
    """A row of panels for λ = 0 and one for λ > 0, where there are such setups. A phone gets one column."""
    rows = {kind: [setup for setup in setups if setup.regularised == kind] for kind in (False, True)}
    rows = {kind: members for kind, members in rows.items() if members}
    looks = _looks(setups)
    handles = [
        Line2D([], [], label=textwrap.fill(label, 36 if is_narrow else 70), **look)
        for label, look in looks.items()
    ]
    labels = [str(handle.get_label()) for handle in handles]
    columns = 1 if is_narrow else max(1, min(7, 150 // (max(map(len, labels)) + 8)))
    legend_lines = sum(label.count("\n") + 1 for label in labels) + 4
    width, row_height = (style.NARROW, 6) if is_narrow else (12, 3)
    figure = Figure((width, 0.7 + row_height * len(rows) + 0.22 * -(-legend_lines // columns)))

    shape = (3 * len(rows), 1) if is_narrow else (len(rows), 3)
    grid = np.reshape(figure.subplots(*shape, sharex=True), (len(rows), 3))
    for above, below in zip(grid[0], grid[1:].ravel()):
        below.sharey(above)
    for panels, (regularised, members) in zip(grid, rows.items()):
        for axes, (column, name) in zip(panels, _PANELS.items()):
            for setup in members:
                _draw(axes, setup, column, looks[_curve_name(setup)])
            which = ", λ > 0" if regularised else ", λ = 0"
            axes.set_ylabel(name + which if True in rows else name)
            axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
        benchmarks = _benchmarks(panels[0], experiment)
    for axes in grid[-1, -1:] if is_narrow else grid[-1]:
        axes.set_xlabel("samples in the final phase")
    _scale_errs(grid[0, 2], setups)
    figure.suptitle(textwrap.fill(experiment.title, 36 if is_narrow else 130))
    handles += benchmarks + _kappa_notes(setups)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, handlelength=3)
    return figure


def _curve_name(setup: Setup) -> str:
    return setup.label.replace("_reg", "", 1) if setup.regularised else setup.label  # the row shows λ


def _looks(setups: list[Setup]) -> dict[str, dict[str, Any]]:
    """A colour for each sampler or variant. The two kinds of dashes show both of two curves that coincide."""
    samplers = {_curve_name(setup): setup.mode.removesuffix("_reg") for setup in setups}
    has_variants, looks = len({setup.variant for setup in setups}) > 1, {}
    for index, (name, sampler) in enumerate(samplers.items()):
        colour, marker = _COLOURS[sampler], ""
        if has_variants:
            colour, marker = _PALETTE[index % len(_PALETTE)], _MARKERS[index // len(_PALETTE) % len(_MARKERS)]
        marks = {"marker": marker, "ms": 4.5, "mfc": "white", "markevery": (0.03 * (index % 4), 0.15)}
        looks[name] = {"color": colour, "ls": _DASHES.get(sampler, "-"), "lw": 1.3, **marks}
    return looks


def _scale_errs(axes: Axes, setups: list[Setup]) -> None:
    """Early errors are hundreds of times the late ones, and either may be negative."""
    errs = np.abs(np.concatenate([run.column("avg_err") for setup in setups for run in setup.runs]))
    if (largest := errs[np.isfinite(errs)].max(initial=0)) > 0:
        linear = 10 ** np.floor(np.log10(largest) - 1.5)
        axes.set_yscale("symlog", linthresh=linear)
        # Only 0 and the powers of ten get a label, so some must be in view.
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))


def _draw(axes: Axes, setup: Setup, column: str, look: dict[str, Any]) -> None:
    samples, runs, mean, half_width = curve(setup, column)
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
    alpha = 0.18 if len(runs) == 1 else 0.07  # bands across a few seeds are wide, and overlap
    axes.fill_between(samples, mean - half_width, mean + half_width, color=look["color"], alpha=alpha, lw=0)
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
    return (setup.columns("kappa_limited") == 1).any(axis=0)


def _benchmarks(axes: Axes, experiment: Experiment) -> list[Line2D]:
    summary, ceiling = experiment.summary, trusted_ceiling(experiment)
    optimum, reference, lines = ceiling.found.value if ceiling else None, summary["reference_value"], []
    same = optimum is not None and reference is not None and abs(optimum - reference) < 1e-12
    if ceiling:
        lines.append(
            axes.axhline(
                ceiling.found.value,
                color="black",
                ls=":",
                lw=1.2,
                label="reference = optimum" if same else ceiling.name,
            )
        )
    if reference is not None and not same:
        lines.append(axes.axhline(reference, color=style.GREY, ls="-.", lw=1, label=summary["reference"]))
    return lines


def _kappa_notes(setups: list[Setup]) -> list[Line2D]:
    notes = []
    if any(_limited(setup).any() for setup in setups):
        notes.append(
            Line2D([], [], color=style.GREY, alpha=0.35, lw=1, label="pale: κ limited by its sample")
        )
    if any(np.isposinf(run.column("ln_kappa")).any() for setup in setups for run in setup.runs):
        notes.append(Line2D([], [], color=style.GREY, marker="^", ms=4, ls="", label="κ = ∞"))
    return notes
