"""`onlineco theorem7`."""

from argparse import Namespace

from onlineco.core.errors import check_integer, check_number
from onlineco.problems.secretary.theorem7 import CASES, Comparison, compare
from onlineco.report import terminal
from onlineco.report.theorem7 import write_theorem7


def run(options: Namespace) -> None:
    check_integer("--max-n", options.max_n, 10, 2000)
    check_number("--threshold", options.threshold, 0, 1)
    sizes = sorted({max(5, options.max_n * k // 10) for k in range(1, 11)})
    rows = [compare(case, n, options.threshold) for case in CASES for n in sizes]
    cells = [[row.case, str(row.n), *(f"{x:.3f}" for x in row[2:])] for row in rows]
    terminal.show_table("Theorem 7's k beside the computed κ at θ = 0", list(Comparison._fields), cells)
    print(f"The figure is {write_theorem7(rows, options.folder)}")
