"""Whether a state rests on a draw, of which only the caller knows what really came."""

import copy
from typing import Any

from onlineco.contract.interpreter import Episode, blaming
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.task import Task
from onlineco.language.flat import as_json

_KEYS = [k * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128 for k in range(1, 17)]
_ELSE = "assign the true state, or ask for a simulation with simulate=True or --simulate"
DRAWN_START = (
    "`start` draws what the policy sees, so the episode's true state is not known; assign it with a "
    "step of 0, or ask for a simulation with simulate=True or --simulate"
)


def unknown_outcome(task: Task, t: int, state: Any, arrival: Any, action: Any, reported: Any) -> str | None:
    """What to tell the caller, if that step makes a draw that was not reported."""
    results = set()
    for key in _KEYS:
        draw = PlainDraw()
        with blaming(task.name):
            episode = Episode(task, draw, copy.deepcopy(state))
            episode.t, draw.reported = t, reported
            _, done = episode.step(arrival, action, key)
        if not draw.is_used:
            return None
        if missing := [name for name in draw.outcomes if name not in reported]:
            return f"what came of the last decision is not known; report {' and '.join(missing)}, {_ELSE}"
        results.add(repr((as_json(episode.state), bool(done))))
        # A trace has shown that some draw matters, however seldom, and no named one is left.
        is_unnamed = not task.obstacle and task.dynamics.outcomes.keys() <= reported.keys()
        if is_unnamed or not draw.outcomes or len(results) > 1:
            return f"what came of the last decision is not known; name its draws with `draw.outcome`, {_ELSE}"
    return None


def start_is_drawn(task: Task) -> bool:
    """In a way that the policy can see. What is hidden from it, such as a bandit's chances, is no fact."""
    sights, arrival = set(), None
    for key in _KEYS:
        with blaming(task.name):
            episode = Episode(task, draw := PlainDraw(key), task.methods.start(draw))
            if not draw.is_used:
                return False
            arrival = arrival or [task.methods.arrive(0, episode.state, draw)]
            episode.meet(*arrival)
            sights.add(repr(as_json([list(episode.options), episode.observed(is_shared=False)])))
    return len(sights) > 1
