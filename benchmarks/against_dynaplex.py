"""`solve` and `fit` beside DynaPlex's exact solver and DCL, on DynaPlex's own three models.

It needs the extra `dynaplex`. Every time is the CPU time of a fresh process, from its start until it has a
policy. Each side keeps its compiled code from a first, untimed run.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from batch import print_heading, print_row
from matplotlib.figure import Figure

from onlineco.report import style

MODELS = {"airline": "airline", "bins": "three bins", "inventory": "lost sales"}
BUDGETS = (("4",), (), ("30",))  # for `seconds=`; plain `fit` has none
SOLVES = 3

Point = list[float]  # seconds, and the value


def points(side: str, *arguments: str) -> list[Point]:
    command = [sys.executable, Path(__file__).with_name(f"{side}_side.py"), *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    lines = subprocess.check_output(command, text=True, env=environment).splitlines()
    return [json.loads(line) for line in lines if line.startswith("[")]


def dcl(name: str, folder: Path) -> list[Point]:
    path = folder / f"dcl-{name}.json"
    if not path.exists():
        path.write_text(json.dumps(points("dynaplex", "train", name)))
    return json.loads(path.read_text())


def exact_solvers() -> dict[str, float]:
    print_heading("Model", "`solve`", "Seconds", "DynaPlex's solver", "Seconds")
    optima = {}
    for name, title in MODELS.items():
        turns = [points("onlineco", "solve", name) + points("dynaplex", "solve", name) for _ in range(SOLVES)]
        (own_seconds, optima[name]), (peer_seconds, peer_value) = map(min, zip(*turns))
        print_row(
            title, f"{optima[name]:.8g}", f"{own_seconds:.1f}", f"{peer_value:.8g}", f"{peer_seconds:.1f}"
        )
    return optima


def learners(optima: dict[str, float], folder: Path) -> Figure:
    print_heading("Model", "Learner", "Value", "Seconds")
    figure = Figure((10, 3.3))
    for axes, (name, title) in zip(figure.subplots(1, len(MODELS)), MODELS.items()):
        points("onlineco", "train", name)
        own, peer = [points("onlineco", "train", name, *budget)[0] for budget in BUDGETS], dcl(name, folder)
        labels = [f"`fit`, seconds={budget[0]}" if budget else "`fit`" for budget in BUDGETS]
        labels += [f"DCL, generation {count + 1}" for count in range(len(peer))]
        for label, (seconds, value) in zip(labels, own + peer):
            print_row(title, label, f"{value:.6g}", f"{seconds:.1f}")
        axes.plot(*zip(*sorted(own)), "o-", color=style.BLUE, label="fit")
        axes.plot(*zip(*peer), "s--", color=style.VERMILION, label="DynaPlex's DCL")
        axes.axhline(optima[name], color="grey", linestyle=":", label="the optimum")
        axes.set(title=title, xscale="log", xlabel="CPU seconds", ylabel="value")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where DCL's results are kept, since they take an hour")
    parser.add_argument("figure", type=Path, help="the PNG to write")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with style.styled():
        learners(exact_solvers(), options.folder).savefig(options.figure)


if __name__ == "__main__":
    main()
