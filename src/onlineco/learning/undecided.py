"""An estimator that spends its rollouts where the policy is undecided.

A state counts in the Fisher matrix and the gradient with the weight w = p(1 − p), which is next to nothing
in most states of a trained policy. So a batch is drawn in three moves.

1. *Survey* whole episodes, and note w at every step.
2. *Pick* states with chances in proportion to w. Each then stands for the same share of the total w.
3. Play those episodes again as far as the picked step, and *branch* there into two actions.

With several options the two are draws a ≠ b of the learner's, and w = ½ P(a ≠ b), since
F = ½ E[(φ_a − φ_b)(φ_a − φ_b)ᵀ] and ∇ = ½ E[(Q_a − Q_b)(φ_a − φ_b)].
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.compiler.recorder import ChangingTable
from onlineco.core.rng import Purpose, numpy_stream
from onlineco.core.rules import Values, surprise
from onlineco.learning.episodes import Episode, begin, play
from onlineco.learning.programs import Sampling, curvature
from onlineco.learning.revisit import Revisit, Surveyed
from onlineco.learning.sampling import as_batch, folded
from onlineco.models.basis import Batch
from onlineco.ops import Lanes

LANES = 32  # of a group, which all branch at the same step
_SIGNS = (1.0, -1.0)  # of the two draws in φ_a − φ_b


class Picks(NamedTuple):
    steps: Tensor  # [groups]
    episodes: Tensor  # [groups, lanes]
    mean_weight: Tensor  # over all the surveyed steps


class UndecidedSource:
    """Each call surveys `episodes` episodes, and gives a batch of `states` branches."""

    def __init__(self, engine: Engine, program: Sampling, episodes: int, states: int) -> None:
        task = program.task
        self.program, self.task, self.episodes, self.groups = program, task, episodes, states // LANES
        self.has_options = task.options > 1
        # With one option, choosing again is quicker than reading what was chosen.
        self.length = program.first_step + program.steps
        noted_actions = self.length if self.has_options else 0
        self.running_sums = torch.empty(self.length * episodes, dtype=torch.float64, device=engine.device)

        policy = program.basis.table_shape
        notes = {"weight": self.length, "action": noted_actions}
        survey = NamedProgram(self._survey, {"policy": policy}, notes, task.fast_math)
        self.survey = NamedKernel(engine, survey, episodes // LANES, LANES)
        inputs = {
            **program.inputs,
            "steps": (self.groups,),
            "episodes": (self.groups, LANES),
            "totals": (episodes,),
            "actions": (noted_actions, episodes),
        }
        branch = NamedProgram(self._branch, inputs, fast_math=task.fast_math)
        self.branch = NamedKernel(engine, branch, self.groups, LANES)

    def __call__(self, iteration: int, theta: Tensor, wait: bool = True, reach: int = 0) -> Batch:
        policy = folded(self.program.basis, theta)
        surveyed = self.survey(iteration, policy=policy)
        picks = self._pick(surveyed["weight"], iteration)
        branches = self.branch(
            iteration,
            policy=policy,
            reach=[reach],
            steps=picks.steps,
            episodes=picks.episodes,
            totals=surveyed["total"],
            actions=surveyed["action"],
        )
        batch, share = as_batch(branches), picks.mean_weight.float()
        played = surveyed["played"].sum(dtype=torch.float64) + branches["played"].sum(dtype=torch.float64)
        steps = 0 * picks.steps if self.task.long_run else picks.steps  # which are all alike to a basis
        signs = _SIGNS if self.has_options else _SIGNS[:1]
        return Batch(batch.variables, share * batch.curvature, share * batch.slope, steps, played, signs)

    def _survey(self, grid: Grid, policy: ChangingTable) -> Results:
        program, task = self.program, self.task
        learner: Any = program.learner(policy)

        def note(t: Lanes, episode: Episode, arrival: Values, action: Lanes) -> None:
            at = t, episode.state, arrival
            if self.has_options:
                weight = learner.disagreement(*at)
                grid.note("action", t, action)
            else:
                (weight,) = curvature(program.actor(learner).chances(*at), learner.chances(*at))
            grid.note("weight", t, ops.where((episode.alive > 0) & (t >= program.first_step), weight, 0.0))

        # An episode is known by one number, so that any lane can play it again.
        numbered = grid._replace(group=0, lane=grid.group * LANES + grid.lane)
        first = begin(numbered, task, program.key)
        (ended,) = play(grid, task, program.sampler or learner, first, 0, self.length, look=note).episodes
        return {"played": [ended.steps], "total": [ended.total]}

    def _pick(self, weights: Tensor, iteration: int) -> Picks:
        """Lay all the weights end to end, step after step, and put evenly spaced points on that line.

        A first set of points finds each group's step. A second, within that step, finds its episodes.
        """
        device, key = weights.device, self.program.key._replace(purpose=Purpose.FOCUS)
        offsets = torch.from_numpy(numpy_stream(key, self.groups + 1, iteration)())
        lane_offsets, group_offset = offsets.to(device, non_blocking=True).split([self.groups, 1])
        line = self.running_sums.copy_(weights.flatten()).cumsum_(0)  # fresh memory would be slower
        length = line[-1]
        step_ends = line[self.episodes - 1 :: self.episodes].contiguous()
        step_starts = torch.cat([line.new_zeros(1), step_ends[:-1]])

        points = (torch.arange(self.groups, device=device) + group_offset) * (length / self.groups)
        steps = torch.searchsorted(step_ends, points, right=True).clamp_(max=len(weights) - 1)
        shares = (torch.arange(LANES, device=device) + lane_offsets[:, None]) / LANES
        points = torch.lerp(step_starts[steps, None], step_ends[steps, None], shares)
        episodes = torch.searchsorted(line, points, right=True) % self.episodes
        return Picks(steps, episodes, length / (self.program.steps * self.episodes))

    def _branch(
        self,
        grid: Grid,
        policy: ChangingTable,
        steps: ChangingTable,
        episodes: ChangingTable,
        totals: ChangingTable,
        actions: ChangingTable,
        reach: ChangingTable | None = None,
    ) -> Results:
        """A `Batch`'s fields, as if each state had the weight 1."""
        step = ops.floor(ops.lookup(steps, grid.group))
        episode = ops.floor(ops.lookup(episodes, grid.group, grid.lane))
        surveyed = Surveyed(episode, ops.lookup(totals, episode), actions if self.has_options else None)
        visit = Revisit(self.program, grid, policy, step, reach, surveyed)
        results = self._two_draws(visit) if self.has_options else self._both_actions(visit)
        return {**results, "played": [visit.steps]}

    def _both_actions(self, visit: Revisit) -> Results:
        results = self.program.results(visit)
        (weight,), (slope,) = results["curvature"], results["slope"]
        return {
            "variables": results["variables"],
            "curvature": [weight > 0],
            "slope": [ops.where(weight > 0, slope / weight, 0.0)],
        }

    def _two_draws(self, visit: Revisit) -> Results:
        """The first is the survey's own, if that followed the learner. The batch has them as two options."""
        program = self.program
        learner: Any = visit.learner
        basis: Any = program.basis
        first_uniform, second_uniform, _ = visit.uniforms
        first = learner.choose(*visit.at, first_uniform) if program.sampler else visit.taken
        pair = learner.pair(*visit.at, first, second_uniform)
        counts = (pair.weight > 0) & (visit.reached.alive > 0)

        variables_of = basis.variables_by_option(*visit.at)
        variables = [x for action in pair.actions for x in variables_of(ops.maximum(action, 0))]
        values = [
            total + program.reg * ops.minimum(surprise(chance), program.entropy_clip)
            for total, chance in zip(visit.returns(*pair.actions), pair.chances)
        ]
        gain = values[0] - values[1]
        signs = [
            sign * (counts & (action >= 0)) for sign, action in zip(_SIGNS, pair.actions)
        ]  # −1 has φ = 0
        return {
            "variables": [ops.where(counts, x, 0) for x in variables],
            "curvature": [pair.weight * row * column for row in signs for column in signs],
            "slope": [ops.where(counts, pair.weight * sign * gain, 0.0) for sign in signs],
        }
