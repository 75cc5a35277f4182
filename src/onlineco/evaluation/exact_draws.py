"""Everything that a traced function can give, with its chance, for the exact solver."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Replay, Replayed, raise_first
from onlineco.compiler.interpreter import Interpreter, Known, arguments_like, leaves
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.scalar import Replaying
from onlineco.compiler.trace import COMPARISONS, Kind, Loop, Node, Trace, is_float, walk
from onlineco.contract import counts
from onlineco.contract.draws import Categories, Draw, are_constant
from onlineco.evaluation.exact_limits import Limits, Unsolvable, work_of
from onlineco.ops import Lanes

_NEGLIGIBLE = 1e-16  # a chance that float64 could not add to 1
_HALVINGS = 40
_EDGE = 2.0**-_HALVINGS  # left out at each end, where a quantile is infinite
_MIXER = 0x5851F42D4C957F2D

Paths = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from cases and shares [draws, cases], a hash of each
_CHUNK = 2**16  # outcomes, which then stay in the processor's cache


class Discrete(NamedTuple):
    node: Node
    values: np.ndarray


class Continuous(NamedTuple):
    node: Node
    quantile: Callable[[np.ndarray], np.ndarray]


class OpenDraw(Draw):
    def __init__(self, recorder: Recorder, limits: Limits) -> None:
        super().__init__((recorder.cast(0, "int32"),) * 4)
        self.recorder, self.limits = recorder, limits
        self.discrete: list[Discrete] = []
        self.continuous: list[Continuous] = []
        self.weight: Lanes = 1.0  # of the values that the discrete draws have

    def require(self, condition: Lanes) -> None:
        """Leaves out the outcomes in which it fails."""
        self.weight = self.weight * condition

    def __call__(self) -> Lanes:
        return self._continuous(lambda share: share)

    def array(self, size: int, entry: Callable[[Draw, Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        return ops.array([entry(self, self.recorder.cast(i)) for i in range(size)])

    def exponential(self, mean: Lanes = 1.0) -> Lanes:
        return mean * self._continuous(lambda share: -np.log1p(-share))

    def normal(self, mean: Lanes = 0.0, deviation: Lanes = 1.0) -> Lanes:
        from scipy import special

        return mean + deviation * self._continuous(special.ndtri)

    def chance(self, p: Lanes) -> Lanes:
        p = ops.minimum(ops.maximum(p, 0.0), 1.0)
        return self._discrete(np.arange(2), lambda k: ops.where(k == 1, p, 1 - p)) == 1

    def integer(self, low: Lanes, high: Lanes) -> Lanes:
        if not are_constant([low, high]):
            return super().integer(low, high)
        return self._discrete(np.arange(int(low), int(high) + 1), lambda k: 1 / (high - low + 1))

    def categorical(self, weights: Any, row: Lanes = 0) -> Lanes:
        if isinstance(weights, ops.Array) or not are_constant(weights):
            shares = ops.array([weight / sum(weights) for weight in weights])
            return self._discrete(np.arange(len(weights)), shares.inside)
        chances = (weights if isinstance(weights, Categories) else Categories(weights)).chances
        possible = np.flatnonzero(chances.max(axis=0) > _NEGLIGIBLE)
        return self._discrete(possible, lambda k: ops.lookup(chances, row, k))

    def gamma(self, shape: Lanes, scale: Lanes = 1.0) -> Lanes:
        from scipy import special

        if not are_constant([shape]):
            raise Unsolvable("the shape of its gamma draw varies")
        return scale * self._continuous(lambda share: special.gammaincinv(shape, share))

    def _failures(self, p: Lanes) -> Lanes:
        fall = ops.log(ops.maximum(1 - p, 1e-300))
        return self._counted(ops.floor(math.log(_NEGLIGIBLE) / fall), lambda k: p * ops.exp(k * fall))

    def _count(self, law: counts.Law) -> Lanes:
        return self._counted(counts.support(law)[1], lambda k: ops.exp(law.log_chance(k)))

    def _counted(self, most: Lanes, chance: Callable[[Lanes], Lanes]) -> Lanes:
        """From 0 to `most`. If that varies, the solver starts again until it has tried enough values."""
        count = self.limits.counts if isinstance(most, ops.Symbolic) else int(most) + 1
        self.limits.expect(count)
        self.recorder.faults.report(
            most >= count, "a count is large", functools.partial(self.limits.allow_counts, 2 * count)
        )
        return self._discrete(np.arange(count), lambda k: ops.where(k <= most, chance(k), 0.0))

    def _fine(self) -> Lanes:
        return self()

    def _argument(self, kind: Kind) -> Any:
        if self.recorder.loops:
            raise Unsolvable("it draws in a loop whose length varies, or in ops.fold")
        return self.recorder.argument(kind)

    def _discrete(self, values: np.ndarray, chance: Callable[[Lanes], Lanes]) -> Lanes:
        value = self._argument("int64")
        self.discrete.append(Discrete(value.node, values))
        self.weight = self.weight * ops.where(self.recorder.faults.guard(), chance(value), value == values[0])
        return value

    def _continuous(self, quantile: Callable[[np.ndarray], np.ndarray]) -> Lanes:
        value = self._argument("float64")
        self.continuous.append(Continuous(value.node, quantile))
        return value


class Boxes(NamedTuple):
    cases: np.ndarray
    low: np.ndarray  # [draws, boxes], as shares of each draw's distribution
    high: np.ndarray

    def taking(self, kept: np.ndarray) -> "Boxes":
        return Boxes(self.cases[kept], self.low[:, kept], self.high[:, kept])


def following(trace: Trace, draws: Collection[Node]) -> set[Node]:
    """The reals that vary continuously with a draw."""
    found, count = set(draws), 0
    while count < len(found):  # a loop hands values back to its start
        count = len(found)
        for each in walk(trace.statements):
            if isinstance(each, Loop):
                triples = zip(each.carried, each.initial, each.updated)
                found.update(carried for carried, *sources in triples if found.intersection(sources))
            elif is_float(each.kind) and each.operation != "floor" and found.intersection(each.operands):
                found.add(each)
    return found


class PathFinder(Interpreter):
    """After a call, `path` is a hash of each lane's turns."""

    def __init__(self, trace: Trace, continuous: set[Node], limits: Limits) -> None:
        self.continuous, self.limits, self.path = continuous, limits, np.zeros(0, dtype=np.int64)
        super().__init__(trace)

    def __call__(self, shape: tuple[int, ...], *arguments: Any) -> list[Any]:
        self.path = np.zeros(shape, dtype=np.int64)
        return super().__call__(shape, *arguments)

    def _pass(self, loop: Loop) -> Callable[[Known], list[Any]]:
        """A lane that has left a loop takes no turns, or its hash would depend on the other lanes."""
        body = super()._pass(loop)

        def counted(known: Known) -> list[Any]:
            self.limits.expect(work_of(self.path.size, self.operations))  # the loop may never end
            return body(known)

        def masked(known: Known) -> list[Any]:
            before, is_going = self.path, known[loop.carried[0]] > 0
            found = counted(known)
            self.path = np.where(is_going, self.path, before)
            return found

        return masked if loop.may_stop and self.continuous else counted

    def _node(self, node: Node) -> Callable[..., Any]:
        compute, follows = super()._node(node), [x in self.continuous for x in node.operands]
        if sum(follows) > 1 and node.operation not in ("where", "put"):
            raise Unsolvable("it combines or compares two continuous draws, or one with itself")
        is_turn = node.operation in (*COMPARISONS, "floor") and any(follows)
        has_pole = node.operation in ("/", "log", "sqrt") and follows[-1]

        def noting(*operands: Any) -> Any:
            result = compute(*operands)
            turn = result if is_turn else operands[-1] > 0
            self.path = self.path * _MIXER + turn.astype(np.int64)
            return result

        return noting if is_turn or has_pole else compute


def boxes_of(paths: Paths, count: int, draws: int) -> Boxes:
    """For each of `count` cases, in order."""
    waiting = Boxes(np.arange(count), np.full((draws, count), _EDGE), np.full((draws, count), 1 - _EDGE))
    finished = []
    while True:
        is_whole = paths(waiting.cases, waiting.low) == paths(waiting.cases, waiting.high)
        finished.append(waiting.taking(is_whole))
        if is_whole.all():
            found = _joined(finished)
            return found.taking(np.argsort(found.cases, kind="stable"))
        waiting = _halves(paths, waiting.taking(~is_whole))


def _halves(paths: Paths, boxes: Boxes) -> Boxes:
    """Each box is cut along one draw: at a turn, or else between two."""
    cases, low, high = boxes

    def moved(corner: np.ndarray, draw: Any, share: np.ndarray) -> np.ndarray:
        return np.where(np.arange(len(corner))[:, None] == draw, share, corner)

    first, each = paths(cases, low), np.arange(len(cases))
    far_paths = np.array([paths(cases, moved(low, draw, high[draw])) for draw in range(len(low))])
    draw = (far_paths != first).argmax(axis=0)
    last, below, above = far_paths[draw, each], low[draw, each], high[draw, each]
    for _ in range(_HALVINGS):
        middle = (below + above) / 2
        path = paths(cases, moved(low, draw, middle))
        below, above = np.where(path == last, below, middle), np.where(path == first, above, middle)
    return _joined([Boxes(cases, low, moved(high, draw, below)), Boxes(cases, moved(low, draw, above), high)])


def _joined(parts: list[Boxes]) -> Boxes:
    return Boxes(*(np.concatenate(fields, axis=-1) for fields in zip(*parts)))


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
        replay: Replay | None = None,
    ) -> None:
        self.limits, self.forms = limits, [stored(x).node for x in leaves(examples)]
        self._again = functools.cache(lambda: Outcomes(function, examples, limits, replay=Replay()))
        with Recorder(False, is_watched=with_faults, replay=replay) as recorder:
            t, given = recorder.argument("int64"), arguments_like(recorder, examples)
            self.draw = draw = OpenDraw(recorder, limits)
            named = function(t, draw, *given)
            self.results = {name: [stored(recorder.cast(x)) for x in leaves(y)] for name, y in named.items()}
            self.results["chance of a draw"] = [recorder.cast(draw.weight)]
            trace = recorder.finish((x for results in self.results.values() for x in results), with_faults)
        self.argument_count, self.dials = recorder.argument_count, [numbers for numbers, _ in recorder.dials]
        if replay:
            self.replaying = Replaying(trace, replay)
            return
        kept = set(trace.statements)
        self.reads_time, self.reads_given = t.node in kept, any(stored(x).node in kept for x in leaves(given))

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
            yield self._confirmed_chunk(cases[:, start : start + size])

    def _confirmed_chunk(self, cases: np.ndarray) -> Chunk:
        while True:
            self.run.pools["table"] = np.concatenate([*self.dials, [0]], dtype=np.float32)
            with contextlib.suppress(Replayed):
                return self._chunk(cases)

    def _replay(self, lane: int, is_confirmed: Callable[[], bool]) -> None:
        self._again().replaying([x[..., lane].tolist() for x in self.run.arguments], [0], is_confirmed)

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
            raise_first(self.run.trace.faults, np.where(chances <= 0, 0, next(outputs)), self._replay)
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
