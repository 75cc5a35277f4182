"""What an explanation may speak of: the observed variables, and totals and ratios of them."""

import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.evaluation.visits import STEPS_LEFT

_MOST_FOR_RATIOS, _MOST_SPELT_OUT = 4, 3  # variables


class Term(NamedTuple):
    """The sum of some variables, perhaps over another."""

    name: str
    parts: tuple[int, ...]
    over: int | None = None

    def of(self, variables: Any) -> Any:
        total = sum(ops.single(variables[k]) for k in self.parts)
        return total if self.over is None else total / ops.maximum(variables[self.over], 1e-30)


def plain_terms(names: list[str], variables: np.ndarray) -> list[Term]:
    return [Term(name, (k,)) for k, name in enumerate(names) if np.ptp(variables[k])]


def derived_terms(names: list[str], variables: np.ndarray) -> list[Term]:
    """Totals of variables whose names differ only by a number, and of all that count something."""
    varied = [term.parts[0] for term in plain_terms(names, variables)]
    families = defaultdict(list)
    for k in varied:
        families[re.sub(r"\d+", "…", names[k])].append(k)
    counts = [k for k in varied if names[k] != STEPS_LEFT and not np.any(variables[k] % 1)]
    groups = {tuple(own): stem for stem, own in families.items()}
    groups.setdefault(tuple(counts), "")
    found = []
    for parts, stem in groups.items():
        if 1 < len(parts) <= _MOST_SPELT_OUT:
            found.append(Term(" + ".join(names[k] for k in parts), parts))
        elif len(parts) > 1 and stem:
            found.append(Term(f"the sum of all “{stem}”", parts))
    for top, bottom in itertools.permutations(varied, 2):
        is_rate = names[bottom] == STEPS_LEFT
        are_amounts = top not in counts and bottom not in counts and names[top] != STEPS_LEFT
        is_ratio = len(varied) <= _MOST_FOR_RATIOS and top > bottom and are_amounts
        if (is_rate or is_ratio) and variables[bottom].min() > 0:
            found.append(Term(f"{names[top]} / {names[bottom]}", (top,), bottom))
    return found
