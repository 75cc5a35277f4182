"""What an exported file holds of an environment's policy. It does what `Scorer` does, for one episode."""

from typing import Any

import numpy as np

from onlineco.policies.learned import share_for
from onlineco.policies.saved import SavedPolicy
from onlineco.serving.decompiler import assigned

USE = "Call `decide(observation)` or `decide(observation, mask)`, with those as the environment gives them."

_DECIDE = """\
def decide(observation, mask=None):
    \"\"\"The action: a number or, for a MultiDiscrete space, a flat list with one for each entry.\"\"\"
    if mask is None and isinstance(observation, Mapping):
        mask = observation.get("action_mask")
    if mask is None and HAS_MASK:
        raise ValueError("this environment masks its actions, so call decide(observation, mask)")
    numbers, chosen = numbers_in(SPACE, observation), [0] * len(SIZES)
    check_bounds(BOUNDS, numbers)
    for entry, places in enumerate(allowed_by(mask, SIZES)):
        so_far = [k == entry for k in range(len(SIZES))] + chosen[:-1] if len(SIZES) > 1 else []
        chosen[entry] = best(numbers + so_far, places, sum(SIZES[:entry]))
    action = [start + place for start, place in zip(STARTS, chosen)]
    return action[0] if IS_ONE_NUMBER else action


def best(seen, places, first):
    \"\"\"The place with the highest score. The options of this entry are numbered from `first`.\"\"\"
    for variable, origin, factor, low, high in SCALES:
        seen[variable] = min(max((seen[variable] - origin) * factor, low), high)
    shared = weighed([0.0] * (len(OUTER) + 1), seen, WEIGHTS)
    bins = (step * floor(min(max((seen[k] - low) / width, 0), last)) for k, low, width, last, step in AXES)
    row = TABLE[min(int(sum(bins)), len(TABLE) - 1)]

    def score_of(place):
        return score([a + b for a, b in zip(shared, BIASES[first + place])], OUTER) + row[first + place]

    return max(places, key=score_of)"""

_DECIDE_AMOUNTS = """\
def decide(observation):
    \"\"\"The action, as a flat list. Each entry has a network, which says how far up its range to go.\"\"\"
    seen, action = numbers_in(SPACE, observation), []
    check_bounds(BOUNDS, seen)
    for variable, origin, factor, low, high in SCALES:
        seen[variable] = min(max((seen[variable] - origin) * factor, low), high)
    for (*weights, biases), outer, (low, high) in zip(WEIGHTS, OUTER, RANGES):
        share = SHARE_AT_0 + SHARE_PER_SCORE * score(weighed(biases, seen, weights), outer)
        number = min(max(low + (high - low) * share, low), high)
        action.append(floor(number + 0.5) if ARE_WHOLE else number)
    return action"""


def parts(saved: SavedPolicy) -> tuple[dict[str, Any], str, list[str]]:
    """The constants, the code and the data."""
    environment: Any = saved.problem
    basis, theta = saved.on(saved.task)
    scorer: Any = basis.policy(theta)
    terms = {
        "PROBLEM": environment.title,
        "SPACE": environment.spaces[0],
        "BOUNDS": environment.bounds,
        "SCALES": list(map(tuple, scorer.scales)),
    }
    if scorer.amounts:
        (thetas,), hidden, amount = scorer.amounts.thetas.values(), scorer.hidden, environment.options
        terms |= {
            "RANGES": list(zip(amount.low, amount.high)),
            "ARE_WHOLE": amount.whole,
            "SHARE_AT_0": share_for(0),
            "SHARE_PER_SCORE": round(share_for(1) - share_for(0), 12),
        }
        weights = thetas[:, :-hidden].reshape(len(thetas), -1, hidden + 1)
        return terms, _DECIDE_AMOUNTS, [_matrix("WEIGHTS", weights), _matrix("OUTER", thetas[:, -hidden:])]
    (of_rows, of_options, _, halved), cells, options = scorer.weights, scorer.cells, saved.task.options
    terms |= {
        "HAS_MASK": bool(environment.has_mask),
        "SIZES": environment.actions.sizes,
        "STARTS": np.ravel(environment.actions.starts).tolist(),
        "IS_ONE_NUMBER": environment.actions.kind == "Discrete",
        "AXES": [(place, *axis) for place, axis in zip(cells.places, cells.axes.tolist())] if cells else [],
    }
    table = scorer.table.reshape(-1, options) if cells else np.zeros((1, options))
    data = [_matrix("WEIGHTS", of_rows), _matrix("BIASES", of_options), _matrix("TABLE", table)]
    return terms, _DECIDE, [*data, assigned("OUTER", (2 * halved).tolist())]


def _matrix(name: str, rows: np.ndarray) -> str:
    return "\n    ".join([f"{name} = [", *(f"{row}," for row in rows.tolist())]) + "\n]"
