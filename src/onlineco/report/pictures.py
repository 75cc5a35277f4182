"""Draws the panels that show a policy."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from onlineco.contract.parts import Curves, Heatmap, Panel
from onlineco.evaluation.ceiling import Ceiling
from onlineco.policies.saved import SavedPolicy
from onlineco.report import style
from onlineco.report.portrait import panels_of

_COLUMNS, _LEGEND_LINES = 3, 8
_LOOKS = (
    (style.BLUE, "-"),
    (style.VERMILION, "--"),
    ("black", ":"),
    (style.GREEN, "-."),
    (style.PURPLE, "-"),
    (style.ORANGE, "--"),
)
_FILLS = (style.ORANGE, style.BLUE, style.GREEN, style.PURPLE, style.SKY, style.VERMILION, "#F0E442", "black")


class ShownFigure(Figure):
    """A notebook shows it even though pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def pixels(saved: SavedPolicy, ceiling: Ceiling | None) -> np.ndarray:
    canvas = FigureCanvasAgg(policy_figure(saved, ceiling))
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def policy_figure(saved: SavedPolicy, ceiling: Ceiling | None, kind: type[Figure] = Figure) -> Figure:
    return figure_of(panels_of(saved, ceiling), kind=kind)


def figure_of(panels: list[Panel], is_narrow: bool = False, kind: type[Figure] = Figure) -> Figure:
    columns = 1 if is_narrow else min(len(panels), _COLUMNS)
    rows, legends = -(-len(panels) // columns), columns * any(getattr(x, "names", ()) for x in panels)
    with style.styled():
        figure = kind((style.NARROW if is_narrow else 3.6 + 2.4 * columns + legends, 0.4 + 3.2 * rows))
        grid = [figure.add_subplot(rows, columns, k + 1) for k in range(len(panels))]
        handles, scales = dict[str, Line2D](), dict[tuple[str, object], list[Axes]]()
        for index, (axes, panel) in enumerate(zip(grid, panels)):
            axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=not np.any(panel.x % 1)))
            if isinstance(panel, Curves):
                handles |= _curves(axes, panel)
            else:
                is_last = all(getattr(x, "names", ()) != panel.names for x in panels[index + 1 :])
                handles |= _heatmap(axes, panel, has_keys=is_last)
                if not panel.names:
                    scales.setdefault((panel.label, panel.limits or index), []).append(axes)
        for (label, _), sharing in scales.items():
            figure.colorbar(sharing[0].collections[0], ax=sharing, label=label)
        if 0 < len(handles) <= _LEGEND_LINES:
            figure.legend(
                handles.values(), handles.keys(), loc="outside lower center", ncols=1 if is_narrow else 3
            )
    return figure


def _curves(axes: Axes, panel: Curves) -> dict[str, Line2D]:
    for index, (name, y) in enumerate(panel.lines.items()):
        colour, dashes = _LOOKS[index % len(_LOOKS)]
        axes.plot(panel.x, np.broadcast_to(y, len(panel.x)), color=colour, ls=dashes, label=name)
    return dict(zip(panel.lines, axes.lines))


def _heatmap(axes: Axes, panel: Heatmap, has_keys: bool) -> dict[str, Line2D]:
    low, high = panel.limits or (None, None)
    values = np.broadcast_to(panel.values, (len(panel.y), len(panel.x)))
    colours: Any = "Blues"
    if panel.names:
        colours, low, high = ListedColormap(_FILLS[: len(panel.names)]), -0.5, len(panel.names) - 0.5
        keys = [Patch(color=colour, label=name) for colour, name in zip(_FILLS, panel.names)]
        if has_keys:
            axes.legend(handles=keys, title=panel.label, loc="upper left", bbox_to_anchor=(1, 1))
    axes.pcolormesh(
        panel.x, panel.y, values, cmap=colours, vmin=low, vmax=high, shading="nearest", rasterized=True
    )
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=not np.any(panel.y % 1)))
    axes.grid(False)
    if np.isnan(values).any():
        axes.set_facecolor("#d9d4cc")  # never met
    if panel.region is None or not np.ptp(panel.region):
        return {}
    axes.contour(panel.x, panel.y, panel.region, [0.5], colors=style.ORANGE, linewidths=2)
    return {panel.region_label: Line2D([], [], color=style.ORANGE, lw=2)}
