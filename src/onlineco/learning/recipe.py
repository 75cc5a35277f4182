"""Every number that steers the learner. A run resolves its `Recipe` once, and stores it in summary.json.

The defaults are those of `+recipe=fast` for dense features, and `FAMILIES` has the others. A setting that is
not `tuned`, such as the paper's `npg.lr`, takes the place of its number just as it is given.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from onlineco import ops

TUNED = "tuned"


class Step(NamedTuple):
    """Algorithm 1's. The fields from `bend` on are for learned features alone: see `tangent`."""

    lr: float = 4.0  # η
    half_life: float | None = 100  # iterations, after which η has halved
    radius: float = 50  # G
    damping: float = 0.002
    bend: float = 0.5  # how far it may take the scores from where φ says, as a root mean square
    shrink: float = 0.03  # times η²: the share by which the scores fall back towards 0
    longest: float = 4.0  # the most that it may move the logit of any accept/reject decision
    level: float = 0.02  # the weight of the scores' level, against that of their differences
    idle: float = 0.02  # a unit whose slope varies less than this over the batch is linear there
    renewing: int = 8  # the first iterations, in which such a unit starts afresh
    spreads: tuple[float, float] = (1.75, 1.5)  # of its new weights, and of its offset
    prior: float = 8.0  # samples without a gain, that each entry of a table counts besides its own
    # To ask for more than there is changes nothing, so early steps also lower the score of every amount.
    pull: tuple[float, int] = (0.0, 1)  # as a share of the first step, and the iteration at which that ends
    alert: float = 0.02  # if noise moves an amount in a smaller share of the states, it shrinks to the middle

    def length(self, age: int) -> float:
        return self.lr / (1 + age / self.half_life) if self.half_life else self.lr

    def focused(self, focus: Any) -> "Step":
        return self._replace(**{x: focus * getattr(self, x) for x in ("lr", "bend", "longest", "shrink")})

    def shorter(self, factor: float, damped: float, shrink: float) -> "Step":
        lr, bend, damping = factor * self.lr, factor * self.bend, damped * self.damping
        return self._replace(lr=lr, bend=bend, damping=damping, shrink=shrink)


class Batches(NamedTuple):
    size: int | None = None  # N, if it is given
    factor: float = 1.0  # on it, as a run with `seconds` grows
    lanes_to_fill: int = 0  # of the GPU on which the run began
    visits: int = 25_600  # Algorithm 2's states; fewer leave the Fisher matrix too noisy for long steps
    branches: int = 128  # for each of N
    branch_steps: int = 12_800  # N × n, since short episodes are cheap
    branch_sizes: tuple[int, int] = (32, 256)  # the least N and the most
    picks: tuple[int, int] = (4, 10)  # from a surveyed episode, with one option and with several
    twin_steps: int = 2**16
    per_option: tuple[int, int] = (4, 96)  # in the long run, the least N for each option, and its cap
    most_steps: int | None = None  # N × n, where long episodes matter more than many of them
    cost: Literal["state", "options", None] = None  # what a step's cost grows with; batches are then smaller
    run_length: int = 256  # in the long run, of the runs that the states come from
    reuses_endings: bool = False  # see `revisit`


class Nudging(NamedTuple):
    """Of amounts: see `nudges`. Noise is a standard deviation, as a share of the range."""

    noise: float = 0.3
    half_life: float = 20  # iterations
    least_noise: float = 0.02
    states: int = 2048  # in a batch, for each network
    picks: int = 16  # from a run
    usual_size: float = 0.3  # of the amounts, below which noise and steps shrink with them: see `focus`
    finest: float = 1e-5  # the least focus
    refocusing: float = 0.85  # the most that it changes in an iteration, as a factor

    def noise_at(self, iteration: Any) -> Any:
        return ops.maximum(self.noise / (1 + iteration / self.half_life), self.least_noise)


class Choice(NamedTuple):
    """Between twins and branches, for `npg.estimator=auto`."""

    short: int = 100  # steps. Twins save about as many times the work as a branch is long, at the most.
    clearer: float = 25  # since their steps are shorter, and branches gain more as the policy grows sure
    horizon: int = 128  # of both trials, in the long run
    twin_steps: int = 2**13
    run_length: int = 1024  # of the branches' trial


class Horizon(NamedTuple):
    """How far a choice's effect is followed. Lengths are in steps: see `horizon`."""

    given: int | str | None = None  # `npg.reach`
    shortest: int = 4  # at which the search begins
    first_look: int = 48  # up to which it goes in any case
    latest: int = 4096  # up to which a delayed effect is looked for
    margin: float = 1.5  # on the last signal, since a bias that one batch hides would still add up over many
    onsets: float = 2.0  # the least horizon
    faded: float = 0.03  # of the largest mean square by which two branches differ in a step
    apart: float = 0.3  # likewise, at the end of the longest branches, if a value is to take over
    met: float = 0.1  # the share of the branches that may still be apart
    most_growth: int = 4  # at one review, since a policy that has only begun may never forget
    stands_out: float = 4.0  # standard deviations of a signal
    ridge: float = 0.1  # of F's mean eigenvalue. It leaves few directions, in which a signal shows sooner.


class Value(NamedTuple):
    """A state's learned value, and the branches along long runs that end in it: see `value` and `along`."""

    units: int = 24
    twins_weights: int = 300  # into the units, at most, since an observation may be wide
    first_fits: int = 8  # on the twins' first batch, if it must stand for what was cut off
    most_variables: int = 64  # of a state, for branches to end in it
    step: Step = Step(lr=1.0, half_life=60, damping=1e-3, bend=0.02)  # of Gauss-Newton
    trust: float = 0.3  # in the value at the end of a stretch, against the stretches that follow: 1 − λ
    runs: int = 64
    window: int = 16  # choices, from which a run picks one
    uncounted: int = 8  # times a branch's length
    restarts_fall: float = 0.85  # the factor on their chance, from one batch to the next
    spans: tuple[int, int] = (8, 128)  # the shortest and the longest
    affordable: int = 768  # a span times the numbers in the state, since a small state can afford more
    remembered: float = 0.2  # the share of their difference that two branches keep, at the right span
    span_factors: tuple[float, float] = (1.15, 0.95)  # if they keep more, and if less
    doubted_at: tuple[int, ...] = (32, 64)  # the iterations at which it may be given up


class Schedule(NamedTuple):
    warmup: int = 100  # iterations
    final: int = 400
    check_every: int | None = 25  # with fewer, noise hides the slow gains on a target that is seldom reached
    warmup_check_every: int | None = 5
    patience: int = 3
    least_gain: float = 1e-4  # of the value, at a check
    least_warmup_gain: float = 3e-3  # the next stage redoes a warm-up's finer points
    clearly: float = 2  # standard errors
    trained_per_checked: int = 12  # episodes
    checks_deployed: bool = False  # whether they score the policy as `decide` plays it
    warmup_share: float = 0.4  # of `seconds`, at most
    closing_share: float = 0.05  # likewise, for each score that ends a run
    probing_share: float = 0.01  # and for any other score
    row_every: int = 50  # iterations between the rows of metrics.csv
    row_episodes: int | None = 2048
    has_diagnostics: bool = True  # whether κ and err can be afforded


class Curriculum(NamedTuple):
    work: int | None = None  # n × options, above which a stage runs only if the one before has paid
    far_too_large: int = 8  # times that, for a run that may end on a smaller problem
    worth_a_stage: float = 1e-3  # the share of the value that a stage of that work must promise
    easing: float = 0.85  # of a goal, from stage to stage
    seen: float = 0.25  # the least share of its steps that a random episode must last
    varied: float = 0.02  # and of such episodes' totals that must differ


class Start(NamedTuple):
    """Finding a rule to start from, and imitating it: see `scouting` and `starting`. Sizes are in steps."""

    round: int = 2**14  # of the scout, and of an imitation's batch
    rounds: tuple[int, ...] = (*[1] * 10, 32)  # how many of those the scout plays on each of its plans
    run_length: int = 512  # in the long run, and at most of an environment
    most_pairs: tuple[int, int] = (2**12, 2**15)  # of a cell and an action: with amounts, and of names alone
    most_bins: int = 64  # of an amount or the time
    trial: int = 8  # iterations without a teacher, which a crude plan's pupil must not lose to
    iterations: int = 20  # of a lesson in imitation
    lessons: int = 6  # at most
    near: float = 0.01  # of the teacher's value
    step: Step = Step(lr=2.0, half_life=8, radius=1000, damping=0.01, bend=1.0)
    doubt: float = 0.02  # the chance that is left for the actions that were not taught
    firmness: float = 8.0  # the logits between two ranks of a plan that is taken as it is
    straying: tuple[float, ...] = (0.0, 0.05, 0.2, 0.6)
    softenings: tuple[float, ...] = (0.125, 0.25, 0.5)  # factors on the scores that imitation has left
    slack: float = 0.3  # of the teacher's gain over random play, that drawing its actions may then lose
    caution: float = 0.35  # the factor on a long run's first steps from there
    judging_work: int = 2**21
    worth_a_table: float = 0.01  # of the gain over random play


class Limits(NamedTuple):
    """The prices of limited measures, and the search that ends such a run: see `limits`."""

    first_runs: int = 256  # from which a long run's first prices come
    first_lengths: tuple[int, int] = (2, 16)  # their uncounted steps, and their counted ones
    strides: tuple[float, float] = (0.3, 0.02)  # of a price's logarithm in an iteration: the first, the least
    at_once: float = 2.0  # strides by which a price runs ahead, since the policy follows it late
    long_streak: int = 12  # iterations without a crossing of the limit
    forgetting: float = 0.8  # the factor on the count of crossings, in each iteration after those
    bounds: tuple[float, float] = (-9.0, 12.0)  # of that logarithm, against the first price
    time_share: float = 0.3  # of what is left of `seconds`, for the search
    dearer: float = 4.0  # the factor on one price, for the direction that lowers its measure
    flips: tuple[int, float] = (32, 1.5)  # decisions that the search may turn, and how many at a time
    fine: float = 1e-3  # the factor on the damping, for a step that turns a single decision
    # Of each round: its longest move in steps, its candidates, and the most blocks of episodes for each.
    rounds: tuple[tuple[float, int, int], ...] = (
        (8, 64, 1),
        *[(2, 64, 1)] * 5,
        (1, 48, 2),
        (0.5, 16, 8),
        (0.15, 8, 32),
    )
    shorter: int = 16  # times, a round's shortest moves
    precise: float = 0.002  # a standard error, as a share of the limit
    margins: tuple[float, ...] = (1.5, 0.0, -1.5, 4.0)  # standard errors to spare; the first decides


class Growth(NamedTuple):
    """Under `seconds`: see `growth`."""

    fewest_iterations: int = 60  # that must fit into the time
    ripe: tuple[int, int] = (2, 150)  # checks without a gain, or iterations, after which a size has done
    worth_growing: int = 180  # present iterations that must still fit, since the next take longer
    most_features: int = 1500  # beyond that, solving for a step takes most of the time
    levels: tuple[int, int] = (3, 12)  # the fewest values of a variable that gets flags, and the most
    most_flags: int = 48
    reopened: float = 0.2  # times the scores, since a firm policy never samples where new features would help


class Recipe(NamedTuple):
    step: Step = Step()
    step_with_a_value: Step = Step()  # once branches end in one
    batches: Batches = Batches()
    nudging: Nudging = Nudging()
    choice: Choice = Choice()
    horizon: Horizon = Horizon()
    value: Value = Value()
    schedule: Schedule = Schedule()
    curriculum: Curriculum = Curriculum()
    start: Start = Start()
    limits: Limits = Limits()
    growth: Growth = Growth()

    def changed(self, part: str, **numbers: Any) -> "Recipe":
        return self._replace(**{part: getattr(self, part)._replace(**numbers)})

    def after_a_rule(self) -> "Recipe":
        """For a long run that starts from one, where a long step can lead to states with no way back.

        Nor is it random play that keeps its branches apart, so their value is never given up.
        """
        factor, step = self.start.caution, self.step
        step = step.shorter(factor, 1, step.shrink)._replace(
            half_life=step.half_life and step.half_life / factor**2
        )
        return self._replace(step=step).changed("value", doubted_at=())

    def given(self, settings: Mapping[str, Any]) -> "Recipe":
        """With those of the settings, by dotted key, that are not left to it."""
        recipe = self
        for key, (part, name) in _KEYS.items():
            if settings[key] != TUNED and not (key == "npg.reuse_endings" and settings[key] is None):
                for own in ("step", "step_with_a_value") if part == "step" else (part,):
                    recipe = recipe.changed(own, **{name: settings[key]})
        return recipe

    def settings(self) -> dict[str, Any]:
        return {key: getattr(getattr(self, part), name) for key, (part, name) in _KEYS.items()}

    def as_json(self) -> dict[str, Any]:
        parts = {name: part._asdict() for name, part in self._asdict().items()}
        return parts | {
            name: parts[name] | {"step": parts[name]["step"]._asdict()} for name in ("value", "start")
        }


_KEYS = {
    **{f"npg.{name}": ("step", name) for name in ("lr", "half_life", "radius", "damping")},
    **{f"iterations.{name}": ("schedule", name) for name in Schedule._fields[:5]},
    "npg.batch_size": ("batches", "size"),
    "npg.reuse_endings": ("batches", "reuses_endings"),
    "npg.reach": ("horizon", "given"),
    "log.every": ("schedule", "row_every"),
    "log.episodes": ("schedule", "row_episodes"),
    "curriculum.work": ("curriculum", "work"),
}

# Each of hundreds of prices sees few samples, and an iteration costs more.
_SPARSE = Recipe(
    step=Step(lr=1.2, half_life=15, radius=1000, damping=0.1),
    batches=Batches(cost="state", reuses_endings=True),
    schedule=Schedule(warmup=30, final=60, check_every=12, warmup_check_every=None, has_diagnostics=False),
)
# The features move with θ, so the steps are shorter. Late gains are real, but smaller than a check's noise.
_LEARNED = Recipe(
    step=Step(lr=1.5, half_life=40, radius=1000, damping=0.03),
    batches=Batches(cost="options", branch_sizes=(32, 128)),
    horizon=Horizon(given="auto"),
    schedule=_SPARSE.schedule._replace(
        warmup=60, final=150, check_every=25, patience=5, checks_deployed=True, row_episodes=None
    ),
    curriculum=Curriculum(work=3000),
)
# A step takes a thousand times as long. A value then takes noise out of the rewards, and looks ahead.
_INTERPRETED = _LEARNED._replace(
    step=Step(lr=2.4, half_life=20, radius=1000, damping=0.1),
    batches=Batches(twin_steps=2**14, run_length=512),
    schedule=_LEARNED.schedule._replace(warmup=20, final=60, check_every=10, patience=4, row_every=20),
    curriculum=Curriculum(work=200_000),
    start=Start(round=2**12, rounds=(*[1] * 10, 16), judging_work=2**23),
)
FAMILIES = {
    "dense": Recipe(batches=Batches(branch_steps=8000)),
    "sparse": _SPARSE,
    # Reservations' terms are too alike for much damping, and an episode near the real capacity teaches most.
    "rising": _SPARSE.changed("step", damping=0.01).changed("batches", most_steps=9000),
    "learned": _LEARNED,
    # An untrained amount may leave its mark for ever, so the branches lengthen slowly.
    "amounts": _LEARNED._replace(
        step=_LEARNED.step._replace(half_life=20, damping=0.05, pull=(0.2, 170)),
        horizon=Horizon(given="auto", first_look=12, most_growth=1),
        schedule=_LEARNED.schedule._replace(final=240),
    ),
    # A step of a few episodes takes nearly as long as one of many, so `seconds` seldom makes a batch smaller.
    "interpreted": _INTERPRETED.changed("growth", fewest_iterations=6),
    # A score moves an amount by little, and there are few iterations to cross its range in.
    "interpreted amounts": _INTERPRETED.changed("step", lr=9.0).changed("growth", fewest_iterations=20),
}


def tuned(
    family: str, has_twins: bool, has_limits: bool, has_unlike_choices: bool, has_seconds: bool
) -> Recipe:
    recipe = FAMILIES[family]
    step, schedule = recipe.step, recipe.schedule
    if has_unlike_choices:  # they share their units, so a step for one can upset another
        step = step._replace(lr=step.lr / 2)
    # With longer steps, a value's noise decides the fine choices for good.
    recipe = recipe._replace(step_with_a_value=step.shorter(0.5, damped=3, shrink=0.24))
    if has_twins:  # one batch of theirs is noisier, and seldom shows an effect that is weak and long
        step = step.shorter(0.25, damped=0.3, shrink=0.03)
        recipe = recipe.changed("horizon", shortest=10 if "interpreted" in family else 128)
    elif has_limits:  # what was right at one price may be wrong at the next, so nothing must set firm
        step = step.shorter(0.5, damped=1, shrink=0.6)
    if has_seconds:  # time is then the limit
        schedule = schedule._replace(final=100 * schedule.final, patience=4 * schedule.patience)
    return recipe._replace(step=step, schedule=schedule)
