"""Explanations and exported files, beside the policies that they stand for.

python benchmarks/at_work.py explain [CLASS...] # each printed rule is also replayed in plain Python
python benchmarks/at_work.py export [NAME...]   # on 100,000 states of each, under `python -I -S`
"""

import argparse
import logging
import random
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from queues import CrissCross
from records import fit, from_gallery

import onlineco
from onlineco.contract.plain_draws import PlainDraw
from onlineco.problems import Knapsack

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from random_programs import loaded  # noqa: E402
from served import beside_its_export  # noqa: E402

STATES = 100_000


def stall():
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "guide.md").read_text(), re.S)[0]
    return loaded(code, "stall").Stall(n=40)


def as_read(text, variables):
    """The printed rule, as a function of those variables."""
    code = f"def rule({', '.join(f'x{k}' for k in range(len(variables)))}):\n"
    for action, condition in re.findall(r"^ *<?\d+%  (.+?) +if (.+)$", text, re.M):
        for stem in re.findall(r"the sum of all “(.*?)”", condition):
            own = [name for name in variables if re.sub(r"\d+", "…", name) == stem]
            condition = condition.replace(f"the sum of all “{stem}”", " + ".join(own))
        for name in sorted(variables, key=len, reverse=True):
            condition = condition.replace(name, f"x{variables.index(name)}")
        number = {"accept": 0, "decline": -1}.get(action, action.split()[-1])
        code += f"  if {condition.replace(' = ', ' == ').replace('≤', '<=')}: return {number}\n"
    exec(code, scope := {})
    return scope["rule"]


def replayed(problem, decide, runs, steps, uncounted):
    """Each run's total, or in the long run its mean, from the problem's own methods in the interpreter."""
    totals = []
    for run in range(runs):
        draw, total = PlainDraw(random.Random(run).getrandbits(128)), 0.0
        state = problem.start(draw)
        for t in range(-uncounted, steps):
            arrival = problem.arrive(t, state, draw)
            action = decide(t, state, arrival)
            state, reward, done = problem.step(
                state, arrival, *((action, draw) if uncounted else (action == 0,))
            )
            total += reward * (t >= 0)
            if done:
                break
        totals.append(total / steps if uncounted else total)
    return np.array(totals)


def explain(options):
    lost_sales = from_gallery("lost_sales").LostSales(n=5000)
    demands, most_in_all = lost_sales.demand_over(1), lost_sales.most_in_all
    vars(lost_sales)["demand_over"] = lambda periods: demands  # SciPy is slow to build one at each step
    cases = [
        (
            stall(),
            ["cakes", "offer", "steps left"],
            lambda t, cakes, offer: (cakes, offer, 40 - t),
            (20_000, 40, 0),
        ),
        (lost_sales, [f"due in {k}" for k in range(4)], lambda t, state, _: state, (20, 8000, 100)),
        (
            CrissCross(n=5000, arriving=0.6, second=1.0),
            [f"state[{k}]" for k in range(3)],
            lambda t, state, _: state,
            (20, 100_000, 1000),
        ),
    ]
    for problem, names, seen, sizes in cases:
        if options.names and type(problem).__name__ not in options.names:
            continue
        explanation = fit(replace(problem))[0].explain()
        rule = as_read(str(explanation), names)

        def decide(t, state, arrival, problem=problem, rule=rule, seen=seen):
            action = rule(*seen(t, state, arrival))
            return min(action, max(most_in_all - sum(state), 0)) if problem is lost_sales else action

        totals = replayed(problem, decide, *sizes)
        print(
            explanation,
            f"Replayed: {totals.mean():.5g} ± {totals.std() / len(totals) ** 0.5:.2g}\n",
            sep="\n",
        )


def policies():
    """By name, what makes each. They train briefly, since any policy must be exported faithfully."""
    optical, placement, catalogue = map(from_gallery, ("optical", "placement", "catalogue"))
    dozen = placement.overloaded(placement.NODES, placement.TASKS)
    problems = {
        "lost_sales": from_gallery("lost_sales").LostSales(n=5000),
        "pricing": from_gallery("pricing").Pricing(n=200),
        "matching": from_gallery("matching").Matching(n=20),
        "dual_sourcing": from_gallery("dual_sourcing").DualSourcing(n=5000),
        "reentrant_line": from_gallery("reentrant_line").Line(n=5000),
        "catalogue": catalogue.Catalogue(n=500, rows=catalogue.made_up(100, random.Random(0))),
        "placement": dozen.resized(dozen.n * 12 // dozen.size),
        "optical": optical.Optical(n=4000, links=optical.LINKS, load=250),
        "knapsack": Knapsack(n=50, budget=5),
    }
    brief = {"iterations.warmup": 10, "iterations.final": 10, "threads": 1}
    flight = from_gallery("revenue_target").Flight(n=300)
    return {name: lambda x=x: fit(x, **brief)[0] for name, x in problems.items()} | {
        "revenue_target": lambda: fit(flight, target=15_000, **brief)[0],
        "solved": lambda: onlineco.solve(problems["pricing"]),
    }


def export(options):
    for name, make in policies().items():
        if name in (options.names or [name]):
            with tempfile.TemporaryDirectory() as folder:
                own, exported, seconds, its = beside_its_export(
                    make(), path := Path(folder) / "rule.py", STATES
                )
                lines = len(path.read_text().splitlines())
            differing = sum(a != b for a, b in zip(own, exported, strict=True))
            print(
                f"{name}: {differing} differ; {its / seconds:.2f} of the time of decide; {lines} lines",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("explain", "export"))
    parser.add_argument("names", nargs="*")
    logging.disable(logging.WARNING)
    chosen = parser.parse_args()
    globals()[chosen.case](chosen)
