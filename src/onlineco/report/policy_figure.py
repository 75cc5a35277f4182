"""Pictures of a learned policy beside the optimal one."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from onlineco.contract.problem import Optimum
from onlineco.core.rules import Rule
from onlineco.problems import DecisionKnapsack, Knapsack, Secretary
from onlineco.report import style
from onlineco.serving.saved import SavedPolicy

_SHARES = (0.1, 0.5, 0.9)
_PIXELS = 400


def policy_png(saved: SavedPolicy, optimum: Optimum | None) -> bytes | None:
    with style.styled():
        figure, png = policy_figure(saved, optimum), io.BytesIO()
        if figure is None:
            return None
        figure.savefig(png, format="png", dpi=90)
    return png.getvalue()


def policy_figure(saved: SavedPolicy, optimum: Optimum | None) -> Figure | None:
    """None for a problem that has no picture."""
    basis, theta = saved.on(saved.problem)
    if isinstance(saved.problem, Secretary):
        return _against_time(saved.problem, basis.policy(theta), optimum and optimum.policy())
    if isinstance(saved.problem, Knapsack):
        return _accept_regions(saved.problem, basis.policy(theta), optimum and optimum.policy())
    return None


def _against_time(problem: Secretary, learned: Rule, optimal: Rule | None) -> Figure:
    figure, t = Figure((7, 3.4)), np.arange(problem.n)
    axes = figure.subplots()
    curves = [
        (
            optimal,
            True,
            {"label": "optimal, a record", "color": "black", "ls": ":", "drawstyle": "steps-mid"},
        ),
        (learned, True, {"label": "learned, a record", "color": style.BLUE}),
        (learned, False, {"label": "learned, not a record", "color": style.VERMILION, "ls": "--"}),
    ]
    for rule, record, look in curves:
        if rule:
            axes.plot(t + 1, rule.chances(t, (), (np.full(problem.n, record), False))[1], **look)  # type: ignore[arg-type]
    axes.set(xlabel="candidate", ylabel="chance to accept", ylim=(-0.03, 1.03))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _accept_regions(problem: Knapsack, learned: Rule, optimal: Rule | None) -> Figure:
    """At three moments of an episode that is on schedule."""
    figure = Figure((9.5, 3.7))
    ticks = (np.arange(_PIXELS) + 0.5) / _PIXELS
    width, height = problem.size_scale or 1, problem.value_scale or 1
    size, value = np.meshgrid(ticks * width, ticks * height)
    panels = figure.subplots(1, len(_SHARES), sharey=True)
    for axes, share in zip(panels, _SHARES):
        t = np.int64(share * problem.n)
        totals = (
            (problem.budget, problem.target) if isinstance(problem, DecisionKnapsack) else (problem.budget,)
        )
        state = tuple(np.full_like(size, share * total) for total in totals)
        chances = learned.chances(t, state, (size, value))[1] * problem.eligible(t, state, (size, value))
        image = axes.imshow(
            chances, origin="lower", extent=(0, width, 0, height), aspect="auto", cmap="Blues", vmin=0, vmax=1
        )
        if optimal and np.ptp(best := optimal.chances(t, state, (size, value))[1]) > 0:
            axes.contour(size, value, best, [0.5], colors=style.ORANGE, linewidths=2)
        spent = "budget and target" if len(totals) > 1 else "budget"
        axes.set(xlabel="size", title=f"item {t + 1}, {share:.0%} of {spent}")
        axes.grid(False)
    panels[0].set_ylabel("value")
    figure.colorbar(image, ax=panels, label="learned chance to accept")
    if optimal:
        line = Line2D([], [], color=style.ORANGE, lw=2, label="the optimal policy accepts above this line")
        figure.legend(handles=[line], loc="outside lower center")
    return figure
