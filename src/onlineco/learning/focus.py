"""How finely an amount is learned, where its range is far wider than what the policy uses.

Noise and steps are shares of the range. A network's *focus* is a factor on both, as if the range had shrunk
towards its *origin*, the amount nearest to 0. It follows the amounts' median distance from there.
"""

from onlineco.core.devices import Array, cast, library_of
from onlineco.learning.recipe import Nudging
from onlineco.policies.amounts import AmountsBasis
from onlineco.policies.basis import Batch
from onlineco.policies.learned import scores_of, share_for


def refocused(focus: Array, basis: AmountsBasis, theta: Array, batch: Batch, rule: Nudging) -> Array:
    """For each network. That of the listed choices keeps its own."""
    amounts, found = basis.amounts, []
    for own, network, (_, weights, part) in zip(focus, basis.networks, basis.parts(theta, batch)):
        if entries := network.entries:
            origin = float((-amounts.low / amounts.span)[entries].clip(0, 1).mean())
            scores = scores_of(weights, basis.listed.hidden, cast(part.variables[0], "float64"))
            sizes = abs(share_for(scores.ravel()) - origin)
            counts = cast(part.weights.ravel() > 0, "float64")
            larger = ((sizes > own * rule.usual_size) * counts).sum() / counts.sum().clip(min=1)
            # While no larger amount does any harm, wide noise may yet find a reward.
            does_harm = cast((part.slope * (0.5 - origin) < 0).any(), "float64")
            own = own * rule.refocusing ** (1 - 2 * larger).clip(max=does_harm)
            # A policy starts in the middle, so small amounts say nothing if that is the origin.
            centrality, unit = 1 - abs(2 * origin - 1), 2 * float(amounts.least_noise[entries].max())
            own = own.clip(min(max(centrality, unit / rule.usual_size, rule.finest), 1), 1)
        found.append(own)
    return library_of(theta).stack(found)
