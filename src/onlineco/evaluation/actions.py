"""A choice's actions, in the user's words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlineco.evaluation.visits import Observed, Visits
from onlineco.language.flat import as_json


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
