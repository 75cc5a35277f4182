"""Gymnasium's spaces as JSON, with as much as it takes to flatten an observation."""

from typing import Any

import numpy as np
from gymnasium import spaces

from onlineco.core.errors import UserError


def described(space: Any) -> list[Any]:
    match space:
        case spaces.Box():
            return ["Box", list(space.shape), space.dtype.name]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", list(space.shape)]
        case spaces.Text():
            return ["Text", space.max_length, list(space.character_list)]
        case spaces.Dict():
            return ["Dict", *([key, described(x)] for key, x in space.spaces.items())]
        case spaces.Tuple() | spaces.OneOf():
            return ["OneOf" if isinstance(space, spaces.OneOf) else "Tuple", *map(described, space.spaces)]
    raise UserError(
        f"Gymnasium cannot flatten {space!s:.80} to a fixed number of values; wrap the environment"
    )


def rebuilt(description: list[Any]) -> Any:
    match description:
        case ["Box", shape, kind]:
            return spaces.Box(0, 1, tuple(shape), np.dtype(kind).type)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts]:
            return spaces.MultiDiscrete(counts, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Text", length, characters]:
            return spaces.Text(length, charset="".join(characters))
        case ["Dict", *pairs]:
            return spaces.Dict([(key, rebuilt(x)) for key, x in pairs])
        case ["Tuple" | "OneOf" as kind, *parts]:
            return getattr(spaces, kind)(list(map(rebuilt, parts)))
    raise UserError(f"{description!r:.60} describes no space")
