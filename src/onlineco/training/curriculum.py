"""The easier problems that a warm-up trains on (Algorithm 3, line 2)."""

from onlineco.compiler.engine import Engine
from onlineco.contract.problem import MAX_STEPS, Problem
from onlineco.core.errors import UserError, check_integer, section
from onlineco.core.rng import Key, Purpose
from onlineco.learning.programs import Evaluation
from onlineco.learning.sampling import Simulator
from onlineco.serving import specs
from onlineco.training.settings import Settings

_SHORTEST = 10
_PROBE_EPISODES = 4096
_ENOUGH_REWARDED = 0.02
_EASING = 0.85
_MAX_EASINGS = 30


def given_warmup(settings: Settings, target: Problem) -> Problem:
    """`warmup.*`, where the keys left at null follow from the target problem."""
    changes = {key: value for key, value in settings.warmup.items() if value is not None}
    with section("warmup"):
        specs.check_keys(type(target), changes)
        n = changes.pop("n", min(_SHORTEST, target.n))
        check_integer("n", n, 1, MAX_STEPS)
        return target.resized(n, **changes)


def warmup_problems(settings: Settings, target: Problem, engine: Engine) -> list[Problem]:
    first, kind = given_warmup(settings, target), settings.curriculum.kind
    if not settings.sampler.uses_curriculum or kind in ("random_threshold", "saved"):
        return []
    if kind == "auto":
        return automatic(settings, target, engine)
    if kind == "single_step":
        return [first]
    sizes = range(2 * first.n, target.n, first.n)
    if len(sizes) > 1000:
        raise UserError(f"warmup.n={first.n} makes {len(sizes):,} stages of multi_step; the limit is 1,000")
    return [first, *map(target.resized, sizes)]


def automatic(settings: Settings, target: Problem, engine: Engine) -> list[Problem]:
    """Start where acting at random earns rewards; raise the goal to its full share, then double n."""

    def rewarded(problem: Problem) -> bool:
        basis = problem.basis(settings.features.kind, settings.features.degree)
        probe = Evaluation(problem, basis, Key(0, Purpose.CURRICULUM), basis.naive())
        return bool(
            (Simulator(engine, probe, _PROBE_EPISODES).totals() > 0).double().mean() >= _ENOUGH_REWARDED
        )

    ladder = [
        target.resized(target.n >> k)
        for k in range(target.n.bit_length(), 0, -1)
        if target.n >> k >= _SHORTEST
    ]
    smallest = ladder[0] if ladder else target
    eased: list[Problem] = []
    while not rewarded(eased[0] if eased else smallest) and len(eased) < _MAX_EASINGS:
        easier = smallest.relaxed(_EASING ** (len(eased) + 1))
        if easier is None:
            break
        eased.insert(0, easier)
    return eased + ladder
