"""One look for all figures. They are drawn without pyplot, so they need no display and leave no state."""

from contextlib import AbstractContextManager
from pathlib import Path

import matplotlib
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, VERMILION, GREEN, PURPLE, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#666666"
SKY, ORANGE = "#56B4E9", "#E69F00"
NARROW = 3.7  # inches, at which a figure's text can be read on a phone


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "font.size": 10,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "grid.color": "#e8e8e8",
            "legend.frameon": False,
            "figure.constrained_layout.use": True,
            "pdf.fonttype": 42,
            "savefig.dpi": 130,
            "text.parse_math": False,  # a run's name is the user's text
        }
    )


def save(figure: Figure, stem: Path) -> Path:
    """Write a PNG and a PDF, and return the former."""
    png = stem.with_name(f"{stem.name}.png")
    figure.savefig(png)
    figure.savefig(stem.with_name(f"{stem.name}.pdf"), metadata={"CreationDate": None})
    return png


def with_dates(axes: Axes, is_narrow: bool) -> None:
    axes.xaxis.set_major_locator(
        locator := dates.AutoDateLocator(minticks=2, maxticks=5 if is_narrow else 10)
    )
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
