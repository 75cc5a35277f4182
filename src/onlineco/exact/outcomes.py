"""Everything that a traced function can give, with its chance."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.faults import raise_first
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.trace import Node
from onlineco.exact.draws import OpenDraw
from onlineco.exact.limits import Limits, Unsolvable
from onlineco.exact.pieces import PathFinder, boxes_of, following

_CHUNK = 2**16  # outcomes, which then stay in the processor's cache


class Chunk(NamedTuple):
    """The outcomes of `length` consecutive cases, in their order."""

    length: int
    cases: np.ndarray  # from 0
    chances: np.ndarray
    results: dict[str, np.ndarray]  # each [numbers, outcomes]


class Outcomes:
    """`function(t, draw, *given)` returns nested tuples by name. `examples` have the form of `given`."""

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        examples: tuple,
        limits: Limits,
        with_faults: bool = True,
    ) -> None:
        self.limits, self.forms = limits, [stored(x).node for x in leaves(examples)]
        with Recorder(fast_math=False) as recorder:
            places = itertools.count()
            t = recorder.argument(next(places), "int64")
            given = [recorder.argument(next(places), x.kind, size=x.size) for x in self.forms]
            self.draw = draw = OpenDraw(recorder, places, limits)
            named = function(t, draw, *shaped_like(examples, iter(given)))
            self.results = {name: [stored(recorder.cast(x)) for x in leaves(y)] for name, y in named.items()}
            self.results["chance of a draw"] = [recorder.cast(draw.weight)]
            trace = recorder.finish((x for results in self.results.values() for x in results), with_faults)
        self.argument_count = next(places)
        kept = set(trace.statements)
        self.reads_time, self.reads_given = t.node in kept, any(stored(x).node in kept for x in given)

        continuous = following(trace, [x.node for x in draw.continuous])
        for name, results in self.results.items():
            if any(x.node in continuous for x in results):
                raise Unsolvable(f"its {name} is continuous")
        self.run = PathFinder(trace, continuous, limits)
        self.combinations = math.prod(len(x.values) for x in draw.discrete)
        limits.expect(self.combinations)

    def __call__(self, t: int | np.ndarray, cases: np.ndarray) -> Iterator[Chunk]:
        """`cases` is [numbers, cases], with the arrays of `given` spread out. Each may have its own t."""
        self.limits.expect(cases.shape[1] * self.combinations)
        size = max(1, _CHUNK // self.combinations)
        cases = np.vstack([np.broadcast_to(t, cases.shape[1]), cases])
        for start in range(0, cases.shape[1], size):
            yield self._chunk(cases[:, start : start + size])

    def _chunk(self, cases: np.ndarray) -> Chunk:
        case, combination = np.divmod(np.arange(cases.shape[1] * self.combinations), self.combinations)
        shares, volume = np.zeros((0, len(case))), np.ones(len(case))

        def paths(chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
            self._play(cases[:, case[chosen]], combination[chosen], shares)
            return self.run.path

        if self.draw.continuous:
            chosen, low, high = boxes_of(paths, len(case), len(self.draw.continuous))
            case, combination, shares, volume = case[chosen], combination[chosen], low, (high - low).prod(0)
        outputs = iter(self._play(cases.take(case, axis=1), combination, shares))
        results = {
            name: _stacked(
                [self.limits.wide.as_reals(np.asarray(next(outputs))) for _ in symbols],
                [x.node for x in symbols],
                len(case),
            )
            for name, symbols in self.results.items()
        }
        chances = volume * results.pop("chance of a draw")[0]
        if self.run.trace.faults:
            raise_first(self.run.trace.faults, np.where(chances <= 0, 0, next(outputs)))
        if not (is_possible := chances > 0).all():
            case, chances = case[is_possible], chances[is_possible]
            results = {name: numbers[:, is_possible] for name, numbers in results.items()}
        return Chunk(cases.shape[1], case, chances / np.bincount(case, chances)[case], results)

    def _play(self, cases: np.ndarray, combination: np.ndarray, shares: np.ndarray) -> list[Any]:
        self.limits.play(len(combination))
        arguments: list[Any] = [cases[0].astype(np.int64)] * self.argument_count
        row = 1
        for place, form in enumerate(self.forms, start=1):
            numbers = cases[row : row + form.size] if form.size else cases[row]
            arguments[place] = self.limits.wide.as_kind(numbers, form.kind)
            row += form.size or 1
        for discrete in self.draw.discrete:
            combination, index = np.divmod(combination, len(discrete.values))
            arguments[int(discrete.node.detail[0])] = discrete.values[index]
        for continuous, share in zip(self.draw.continuous, shares):
            arguments[int(continuous.node.detail[0])] = continuous.quantile(share)
        results = self.run((len(combination),), *arguments)
        self.limits.add_for_length(len(combination), self.run.operations)
        return results


def _stacked(outputs: list[Any], nodes: list[Node], count: int) -> np.ndarray:
    numbers, row = np.empty((sum(node.size or 1 for node in nodes), count)), 0
    for output, node in zip(outputs, nodes):
        numbers[row : row + (node.size or 1)] = output
        row += node.size or 1
    return numbers
