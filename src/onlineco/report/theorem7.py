"""Theorem 7's comparison as a figure and a table."""

from pathlib import Path

from matplotlib.figure import Figure

from onlineco.core.files import write_atomically
from onlineco.problems.secretary.theorem7 import CASES, Comparison
from onlineco.report import page, style


def write_theorem7(rows: list[Comparison], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "theorem7.csv", page.table_csv([row._asdict() for row in rows]).encode())
    with style.styled():
        figure = Figure((12, 3.8))
        panels = figure.subplots(1, len(CASES))
        for axes, case in zip(panels, CASES):
            _, n, k_curl, curl, k_naive, naive = zip(*(row for row in rows if row.case == case))
            for name, formula, computed, colour, dashes in (
                ("curriculum", k_curl, curl, style.GREEN, "-"),
                ("naive", k_naive, naive, style.PURPLE, "--"),
            ):
                axes.plot(n, formula, color=colour, ls=dashes, label=f"{name}: the formula's k")
                axes.plot(n, computed, "o", color=colour, mfc="white", label=f"{name}: computed κ")
            axes.set(title=case, xlabel="n", ylabel="ln κ")
        figure.legend(handles=list(panels[0].lines), loc="outside lower center", ncols=4)
        return style.save(figure, folder / "theorem7")
