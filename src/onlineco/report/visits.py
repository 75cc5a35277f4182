"""A sample of the states that a rule meets, with what a policy does there, in the user's words."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid, NamedKernel, NamedProgram, Results
from onlineco.compiler.engines import make_engine
from onlineco.compiler.interpreter import leaves
from onlineco.contract.amounts import row_names, row_of
from onlineco.contract.dynamics import names_of, parts_of, spread_out
from onlineco.contract.signatures import by_option, option_parameter, seeing_all
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import listed_in
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values
from onlineco.evaluation.episodes import Episode, begin, play
from onlineco.language.flat import as_json
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, tracer
from onlineco.policies.softmax import Softmax, spun_from

STEPS_LEFT = "steps left"
_LONGEST_RUN, _FEWEST_RUNS = 1000, 16
_RUNGS = 200  # at least


class Ladder(NamedTuple):
    """Entries of an amount that are alike, as a list of round values. `names` are those of an entry's row."""

    label: str
    amount: str
    entries: range
    names: list[str]
    least: float
    stride: float
    rungs: int

    def place(self, number: Lanes) -> Lanes:
        return ops.floor((number - self.least) / self.stride + 0.5)


def _ladders(task: Task) -> Iterator[Ladder]:
    amounts = task.choices.amounts
    for name, amount in amounts.each.items() if amounts else ():
        entries = range(amounts.starts[name], amounts.starts[name] + (amount.size or 1))
        rows = task.example_rows
        each = {name: entries}
        if name not in rows and len(entries) > 1:
            each = {f"{name}[{k}]": entries[k : k + 1] for k in range(len(entries))}
        for label, own in each.items():
            low, high = amounts.low[own].min(), amounts.high[own].max()
            stride = max(10.0 ** math.floor(math.log10((high - low or 1) / _RUNGS)), amount.whole)
            first, last = math.floor(low / stride), math.ceil(high / stride)
            names = row_names(name, rows[name], len(entries)) if name in rows else []
            yield Ladder(label, name, own, names, first * stride, stride, last - first + 1)


class Observed:
    """A problem's variables, in the user's names. They are `shared`, or else belong to an option.

    The last of the shared ones are the rows of some entries of the `ladders`.
    """

    def __init__(self, task: Task) -> None:
        if task.lacks_arrivals:
            raise UserError("this needs the table's rows, which are not stored")
        self.task, methods = task, task.methods
        self.observer = methods.observer
        self.amounts, self.ladders = task.choices.amounts, list(_ladders(task))
        self.listed = task.choices.count if task.choices.turns or not self.ladders else 0  # choices
        if self.ladders:
            self.observer = lambda *at: self.amounts.pooled(methods.overview(*at))
        elif task.inputs.fitted_keys and task.options == 1:  # what such a problem observes is scaled
            self.observer = seeing_all(task.problem)
        elif task.choices.turns:
            self.observer = methods.overview
        self.has_options = task.options > 1 and not task.choices.turns
        names, self.is_shared = task.dynamics.probe(lambda *at: lambda option: self._survey(*at))
        self.shared_names = [x for x, is_so in zip(names, self.is_shared) if is_so]
        self.shared_names += [STEPS_LEFT] * task.has_clock + [x for own in self.ladders for x in own.names]
        self.own_names = [x for x, is_so in zip(names, self.is_shared) if not is_so]

    def shared(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """Without any rows."""
        with only_if(not option_parameter(self.observer)):  # that option may not be eligible
            found = self._variables(t, state, arrival, 0)
        clock = [self.task.n - t] * self.task.has_clock
        return *(x for x, is_so in zip(found, self.is_shared) if is_so), *clock

    def rows(self, rows: Mapping[str, Any], places: list[Lanes]) -> list[Lanes]:
        """For a place among the entries of each ladder. `rows` are as `Methods.rows` gives them."""
        each = zip(self.ladders, places)
        return [x for own, k in each for x in row_of(rows.get(own.amount, {}), len(own.entries), k)]

    def seen_by(self, choice: int, shared: np.ndarray) -> np.ndarray:
        """With 0 for the rows of other choices."""
        owners = [k for k, own in enumerate(self.ladders, start=self.listed) for _ in own.names]
        return (
            shared * np.array([True] * (len(shared) - len(owners)) + [k == choice for k in owners])[:, None]
        )

    def own(self, t: Lanes, state: Values, arrival: Values, option: Lanes) -> Values:
        found = self._variables(t, state, arrival, option) if self.own_names else ()
        return tuple(x for x, is_so in zip(found, self.is_shared) if not is_so)

    def _observed(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return by_option(self.observer)(t, state, arrival)

    def _variables(self, t: Lanes, state: Values, arrival: Values, option: Lanes) -> Values:
        return spread_out(parts_of(self._observed(t, state, arrival)(option)))

    def _survey(self, *at: Any) -> tuple[list[str], list[bool]]:
        own = dict(zip(("state", "arrival"), self.task.parameter_names))
        names = []
        for name in names_of(self._observed(*at)(0)):
            stem, bracket, rest = name.partition("[")
            names.append(own.get(stem, stem) + bracket + rest)
        if not self.has_options:
            return names, [True] * len(names)
        return names, [x is not None for x in tracer.get().unaffected(partial(self._variables, *at))]


class Visits(NamedTuple):
    """Where more than one action was allowed. The last axis runs over the visits."""

    shared: np.ndarray  # [variables, visits]
    actions: np.ndarray  # [choices, visits]
    others: np.ndarray  # an allowed action that was not taken, at random
    own: np.ndarray  # [2, variables, visits]: of the action and of that other, unless they decline

    def by_option(self) -> tuple[np.ndarray, np.ndarray]:
        """All variables of both those options, with the option's own first, and whether each was taken."""
        is_option = np.append(self.actions[0], self.others) >= 0
        variables = np.hstack([np.vstack([own, self.shared]) for own in self.own])
        return variables[:, is_option], np.repeat([1.0, 0.0], len(self.others))[is_option]


def visits_of(observed: Observed, policy: Rule, count: int, leader: Rule | None = None) -> Visits:
    """Along the episodes of the `leader`, which by default is the policy."""
    task, dynamics = observed.task, observed.task.dynamics
    steps = min(task.scored_steps, _LONGEST_RUN) if task.long_run else task.n
    choices = observed.listed + len(observed.ladders)
    sizes = 1, len(observed.shared_names), choices, 1, 2 * len(observed.own_names)
    anything = Softmax(task.choices, lambda *at: lambda option: 0.0)

    def program(grid: Grid) -> Results:
        def note(t: Lanes, episode: Episode, arrival: Values, action: Any) -> None:
            at = t, episode.state, arrival
            action = dynamics.obeying(policy).choose(*at, 0.0) if leader else action
            other, counts, own = 0, episode.alive > 0, list[Lanes]()
            uniform, shared = spun_from(spun_from(0.0 * t)(grid.lane))(t), observed.shared(*at)
            places = list(leaves((listed_in(action),)))[: observed.listed]
            if ladders := observed.ladders:
                some = [ops.floor(uniform * len(x.entries)) for x in ladders]
                places += [x.place(action.amounts.inside(x.entries.start + k)) for x, k in zip(ladders, some)]
                shared = *shared, *observed.rows(task.methods.rows(*at), some)
            elif not task.choices.turns:
                pair = anything.pair(*at, action, uniform)
                other, counts = pair.actions[1], counts & (pair.weight > 0)
                for option in pair.actions:
                    with only_if(counts & (option >= 0)):
                        own += observed.own(*at, ops.maximum(option, 0))
            for plane, x in enumerate((counts, *shared, *places, other, *own)):
                x = ops.real(ops.where(counts, x, 0))
                grid.note("visits", plane * steps + t, x)
                grid.note("rests", plane * steps + t, x - ops.single(x))  # that float32 loses

        play(
            grid,
            task,
            leader or policy,
            begin(grid, task, Key(0, Purpose.SAMPLER_STATES)),
            0,
            steps,
            look=note,
        )
        return {}

    traced = NamedProgram(program, {}, dict.fromkeys(("visits", "rests"), sum(sizes) * steps))
    kernel = NamedKernel(make_engine("numba", "cpu"), traced, 1, max(count // steps, _FEWEST_RUNS))
    noted = kernel(0)
    found = (noted["visits"].astype(float) + noted["rests"]).reshape(sum(sizes), -1)
    _, shared, actions, (others,), own = np.split(found[:, found[0] > 0], np.cumsum(sizes[:-1]))
    return Visits(shared, actions.astype(int), others, own.reshape(2, len(own) // 2, len(others)))


class Actions(NamedTuple):
    """Each is known by its place, where −1 declines."""

    name: str
    values: Mapping[int, Any]  # by place, where they are known
    is_yes_or_no: bool = False
    are_mere_names: bool = False  # since an option's variables change, as a server's load does

    def in_words(self, place: int) -> str:
        if place in self.values:
            value = as_json(self.values[place])
            return f"{self.name} = {value:.6g}" if isinstance(value, float) else f"{self.name} = {value}"
        return "decline" if place < 0 else "accept" if self.is_yes_or_no else f"option {place}"

    def amounts(self, places: np.ndarray) -> np.ndarray:
        """Their values if those are all numbers, and otherwise the places."""
        met, codes = np.unique(places, return_inverse=True)
        values = [self.values.get(place, 0.0) for place in met.tolist()]
        is_numeric = self.values and all(isinstance(x, int | float) for x in values)
        return 1.0 * np.array(values)[codes] if is_numeric else 1.0 * places


def actions_of(observed: Observed, visits: Visits) -> list[Actions]:
    """An option that only has a number is known by its first variable, such as the amount of an order."""
    task = observed.task
    if listing := task.choices.listing:
        named = zip(listing.names or ["option"], listing.lists[: observed.listed])
        return [Actions(name, dict(enumerate(own.values))) for name, own in named] + [
            Actions(x.label, {k: x.least + x.stride * k for k in range(x.rungs)}) for x in observed.ladders
        ]
    places, variables = np.append(visits.actions[0], visits.others), np.hstack(list(visits.own))
    met = np.unique(np.vstack([places, variables])[:, places >= 0], axis=1)
    are_mere_names = met.shape[1] > len(np.unique(met[0]))
    if are_mere_names or not observed.own_names or len(np.unique(met[1])) < met.shape[1]:
        return [Actions("option", {}, task.options == 1, are_mere_names)]
    return [Actions(observed.own_names[0], {int(place): float(x) for place, x in met[:2].T})]
