"""The easier problems that a warm-up trains on (Algorithm 3, line 2)."""

from collections.abc import Callable, Mapping
from typing import Any

from onlineco.contract.problem import MAX_STEPS
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer, section

_SHORTEST = 10
_ENOUGH_REWARDED = 0.02
_EASING = 0.85
_MAX_EASINGS = 30


def given_warmup(warmup: Mapping[str, Any], target: Task) -> Task:
    """`warmup.*`, where the keys left at null follow from the target problem."""
    changes = {key: value for key, value in warmup.items() if value is not None}
    with section("warmup"):
        target.versions.check_changes(changes)
        n = changes.pop("n", min(_SHORTEST, target.n))
        check_integer("n", n, 1, MAX_STEPS)
        return target.resized(n, **changes)


def multi_step(first: Task, target: Task) -> list[Task]:
    sizes = range(2 * first.n, target.n, first.n)
    if len(sizes) > 1000:
        raise UserError(f"warmup.n={first.n} makes {len(sizes):,} stages of multi_step; the limit is 1,000")
    return [first, *map(target.resized, sizes)]


def automatic(target: Task, share_rewarded: Callable[[Task], float]) -> list[Task]:
    """Start where acting at random earns rewards; raise the goal to its full share, then double n."""
    halvings = (target.n >> k for k in range(target.n.bit_length(), 0, -1))
    ladder = [target.resized(n) for n in halvings if n >= target.versions.shortest_warmup]
    smallest = ladder[0] if ladder else target
    eased: list[Task] = []
    while len(eased) < _MAX_EASINGS:
        easier = smallest.relaxed(_EASING ** (len(eased) + 1))
        if easier is None or share_rewarded(eased[0] if eased else smallest) >= _ENOUGH_REWARDED:
            break
        eased.insert(0, easier)
    return eased + ladder
