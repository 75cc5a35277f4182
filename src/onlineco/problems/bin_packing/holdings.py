"""A packing at work. Its memory has each bin's level, and its state counts those levels."""

from collections import Counter
from typing import Any

from onlineco import kit

from .levels import Bins


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        return {"capacity": self.problem.capacity, "resolution": self.problem.ruler.real(1)}

    def checked(self, state: Any, memory: Any) -> Any:
        """The list of levels is mended, since it depends on the smallest size that a policy expects."""
        if not isinstance(memory, list | None):
            raise kit.UserError(f"memory must be a list of each bin's level, not {memory!r:.60}")
        for level in memory or ():
            kit.check_integer("each level in memory", level, 0, self.problem.levels)
        true = self._bins(memory or [], state.listed[: int(state.length)])
        if state.counts != true.counts:
            raise kit.UserError("counts must be those of the levels in memory")
        length = true.length
        is_sound = (state.length, state.listed[:length]) == (length, true.listed[:length]) and all(
            state.places[level] == true.places[level] for level in true.listed[:length]
        )
        return state if is_sound else true

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        """A bin that is emptied keeps its number, and is the next to be opened."""
        (size,), loads = taken.arrival, memory or []
        if taken.answer < len(loads):
            loads[taken.answer] = max(loads[taken.answer] - size, 0)
        return self._bins(loads, state.listed[: state.length]), loads

    def _bins(self, loads: list[int], order: list[int]) -> Bins:
        """Levels keep their `order` in the list, which breaks ties."""
        levels, counted = self.problem.levels, Counter(loads)
        counts = [counted[level] if 0 < level < levels else 0 for level in range(levels + 1)]
        roomy = [x for x in range(levels + 1 - self.problem.ruler.smallest) if counts[x]]
        ranks = {level: rank for rank, level in enumerate(order)}
        listed = [0, *sorted(roomy, key=lambda level: ranks.get(level, len(order)))]
        places = [0] * (levels + 1)
        for place, level in enumerate(listed):
            places[level] = place
        return Bins(counts, listed + [0] * (levels + 1 - len(listed)), places, len(listed))  # type: ignore[arg-type]
