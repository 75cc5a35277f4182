"""Gymnasium's spaces as JSON, with as much as it takes to flatten an observation and to read a mask."""

import random
from typing import Any

import numpy as np
from gymnasium import spaces

from onlineco.contract.amounts import LONE, Amount, Amounts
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


def described_actions(space: Any) -> list[Any]:
    if isinstance(space, spaces.Box) and not space.is_bounded():
        raise UserError(
            f"the actions need a finite range, which {space!s:.60} lacks; wrap the environment in "
            "gymnasium.wrappers.TransformAction, with a Box of what makes sense"
        )
    if isinstance(space, spaces.Box):
        return [*described(space), space.low.ravel().tolist(), space.high.ravel().tolist()]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise UserError(
            f"the action space must be Discrete, MultiDiscrete or Box, not {space!s:.60}; "
            "wrap the environment so that it offers one of those"
        )
    return described(space)


class BoxActions:
    """Of a described space. They are one vector of amounts, and no mask applies."""

    sizes = (1,)

    def __init__(self, description: list[Any]) -> None:
        self.kind, self.shape, self.dtype, low, high = description
        self.options = Amount(low, high, size=len(low), whole=np.dtype(self.dtype).kind != "f")
        self.amounts = Amounts({LONE: self.options})

    def at(self, numbers: Any) -> Any:
        return np.reshape(numbers, self.shape).astype(self.dtype)

    def allowed(self, mask: Any) -> list[Any]:
        return [None]

    def drawn(self, mask: Any, luck: random.Random) -> Any:
        count = self.amounts.count
        return self.amounts.number(np.arange(count), np.array([luck.random() for _ in range(count)]))


class Actions:
    """Of a described space. An action has one entry or several, each at a place from 0."""

    def __init__(self, description: list[Any]) -> None:
        self.kind, self.counts, self.starts = description
        self.sizes: list[int] = np.ravel(self.counts).tolist()
        self.options = sum(self.sizes)

    def at(self, places: Any) -> Any:
        if self.kind == "Discrete":
            return self.starts + (places[0] if isinstance(places, list) else places)
        return np.reshape(places, np.shape(self.counts)) + self.starts

    def allowed(self, mask: Any) -> list[Any]:
        """The places for each entry. One must be played, so a mask that allows none bars none."""
        if mask is None:
            return list(map(range, self.sizes))
        flags = np.hstack([np.ravel(x) for x in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(flags) != sum(self.sizes):
            raise UserError(f"the action mask must have {sum(self.sizes)} entries, not {len(flags)}")
        if flags.dtype != bool and ((flags != 0) & (flags != 1)).any():
            raise UserError("an action mask has 1 or True for what is allowed, and 0 or False for the rest")
        parts = np.split(flags, np.cumsum(self.sizes[:-1])) if len(self.sizes) > 1 else [flags]
        return [np.flatnonzero(own).tolist() or range(len(own)) for own in parts]

    def drawn(self, mask: Any, luck: random.Random) -> Any:
        return list(map(luck.choice, self.allowed(mask)))


def actions_in(description: list[Any]) -> Actions | BoxActions:
    return (BoxActions if description[0] == "Box" else Actions)(description)


def mask_of(environment: Any, observation: Any, info: Any) -> Any:
    """In any of the three usual places."""
    if "action_mask" in info:
        return info["action_mask"]
    if isinstance(observation, dict) and "action_mask" in observation:
        return observation["action_mask"]
    if environment.has_wrapper_attr("action_masks"):
        return environment.get_wrapper_attr("action_masks")()
    return None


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
