"""A sample of the states that a rule meets, with what a policy does there, in the user's words."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid, NamedKernel, NamedProgram, Results
from onlineco.compiler.engines import make_engine
from onlineco.compiler.interpreter import leaves
from onlineco.contract.dynamics import names_of, parts_of, spread_out
from onlineco.contract.signatures import by_option, option_parameter, seeing_all
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values
from onlineco.evaluation.episodes import Episode, begin, play
from onlineco.language.flat import as_json
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, tracer
from onlineco.policies.softmax import Softmax, spun_from

STEPS_LEFT = "steps left"
_LONGEST_RUN, _FEWEST_RUNS = 1000, 16


class Observed:
    """A problem's variables, in the user's names. They are `shared`, or else belong to an option."""

    def __init__(self, task: Task) -> None:
        if task.lacks_arrivals:
            raise UserError("this needs the table's rows, which are not stored")
        self.task, methods = task, task.methods
        self.observer = methods.observer
        if task.inputs.fitted_keys and task.options == 1:  # what such a problem observes is scaled
            self.observer = seeing_all(task.problem)
        elif task.choices.turns:
            self.observer = methods.overview
        self.has_options = task.options > 1 and not task.choices.turns
        names, self.is_shared = task.dynamics.probe(lambda *at: lambda option: self._survey(*at))
        self.shared_names = [x for x, is_so in zip(names, self.is_shared) if is_so]
        self.shared_names += [STEPS_LEFT] * task.has_clock
        self.own_names = [x for x, is_so in zip(names, self.is_shared) if not is_so]

    def shared(self, t: Lanes, state: Values, arrival: Values) -> Values:
        with only_if(not option_parameter(self.observer)):  # that option may not be eligible
            found = self._variables(t, state, arrival, 0)
        clock = [self.task.n - t] * self.task.has_clock
        return *(x for x, is_so in zip(found, self.is_shared) if is_so), *clock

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
    sizes = 1, len(observed.shared_names), task.choices.count, 1, 2 * len(observed.own_names)
    anything = Softmax(task.choices, lambda *at: lambda option: 0.0)

    def program(grid: Grid) -> Results:
        def note(t: Lanes, episode: Episode, arrival: Values, action: Any) -> None:
            at = t, episode.state, arrival
            action = dynamics.obeying(policy).choose(*at, 0.0) if leader else action
            other, counts, own = 0, episode.alive > 0, list[Lanes]()
            if not task.choices.turns:
                pair = anything.pair(*at, action, spun_from(spun_from(0.0 * t)(grid.lane))(t))
                other, counts = pair.actions[1], counts & (pair.weight > 0)
                for option in pair.actions:
                    with only_if(counts & (option >= 0)):
                        own += observed.own(*at, ops.maximum(option, 0))
            for plane, x in enumerate((counts, *observed.shared(*at), *leaves((action,)), other, *own)):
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
        named = zip(listing.names or ["option"], listing.lists)
        return [Actions(name, dict(enumerate(own.values))) for name, own in named]
    places, variables = np.append(visits.actions[0], visits.others), np.hstack(list(visits.own))
    met = np.unique(np.vstack([places, variables])[:, places >= 0], axis=1)
    are_mere_names = met.shape[1] > len(np.unique(met[0]))
    if are_mere_names or not observed.own_names or len(np.unique(met[1])) < met.shape[1]:
        return [Actions("option", {}, task.options == 1, are_mere_names)]
    return [Actions(observed.own_names[0], {int(place): float(x) for place, x in met[:2].T})]
