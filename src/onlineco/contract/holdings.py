"""The part that knows what a policy at work has handed out."""

from typing import Any, NamedTuple

from onlineco.adapter.hooks import Part
from onlineco.core.errors import UserError


class Taken(NamedTuple):
    """An earlier decision that did not decline."""

    arrival: list[Any]
    option: int
    answer: bool | int | None
    note: Any  # from `Holdings.note`


class Holdings(Part):
    """Here a state has the form that `start` gives it, with plain numbers and a list for each array."""

    def terms(self) -> dict[str, Any] | None:
        """What gives a state's numbers their meaning, as plain JSON. None stands for the starting state."""
        return None

    def checked(self, state: Any, memory: Any) -> Any:
        """The state to go on from. Raises a UserError if it cannot be true."""
        return state

    def note(self, before: Any, after: Any) -> Any:
        """What else `without` will need to know of a decision, from the states around it, as plain JSON."""
        return None

    def without(self, state: Any, memory: Any, taken: Taken) -> tuple[Any, Any]:
        """The state and the memory, once that decision of this episode is cancelled."""
        raise UserError(
            f"to cancel, {type(self.problem).__name__} needs `Holdings` with the method `without`"
        )
