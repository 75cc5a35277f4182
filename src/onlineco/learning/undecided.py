"""An estimator that spends its rollouts where the policy is undecided.

A state counts in the Fisher matrix and the gradient with weight w = p(1 − p), which is next to nothing
in most states of a trained policy. So one kernel *surveys* whole episodes and notes w at every step.
States are picked with chance in proportion to w, and a second kernel plays those episodes again as far
as that step and *branches* there. Each branch then stands for the same share of the survey's total w.

With several options it branches into two draws a ≠ b of the learner's, and w = ½ P(a ≠ b), since
F = ½ E[(φ_a − φ_b)(φ_a − φ_b)ᵀ] and ∇ = ½ E[(Q_a − Q_b)(φ_a − φ_b)]. The first is the survey's
own, if that followed the learner.
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, record
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.problem import is_fast
from onlineco.core.options import Softmax
from onlineco.core.rng import Purpose, numpy_stream
from onlineco.core.rules import as_index, surprise
from onlineco.learning.episodes import Episode, begin, play
from onlineco.learning.programs import Sampling, curvature
from onlineco.learning.revisit import Revisit, Surveyed
from onlineco.models.basis import Batch
from onlineco.models.logits import LogitBasis
from onlineco.ops import Lanes

_LANES = 32  # of a group, which branch at the same step


class FocusedSource:
    def __init__(self, engine: Engine, program: Sampling, episodes: int, states: int) -> None:
        self.program, self.episodes, self.groups = program, episodes, states // _LANES
        # With one option, choosing again is quicker than reading what was chosen.
        self.noted_actions = program.problem.n * (program.problem.options > 1)
        self.sums = torch.empty(program.problem.n * episodes, dtype=torch.float64, device=engine.device)
        shape, fast_math = program.basis.table_shape, is_fast(program.problem)
        self.survey = engine.compile(record(self._survey, shape, fast_math), episodes // _LANES, _LANES)
        self.branch = engine.compile(record(self._branch, shape, fast_math), self.groups, _LANES)

    def __call__(self, iteration: int, theta: Tensor, wait: bool = True) -> Batch:
        def given(table: Tensor) -> Any:
            return table.numpy() if table.is_cpu else table

        table = torch.as_tensor(self.program.basis.fold(given(theta))).float().flatten()
        surveyed = self.survey(iteration, given(table)).flatten(1)
        (lengths, totals), weights, actions = surveyed.split([2, self.program.problem.n, self.noted_actions])
        steps, episodes, total = self._pick(weights, iteration)
        parts = table, steps, episodes, totals, actions
        outputs = self.branch(iteration, given(torch.cat([x.flatten().float() for x in parts])))

        k, played = min(self.program.problem.options, 2), lengths.sum() + outputs[-1].sum(dtype=torch.float64)
        variables, curvatures, slopes = outputs[:-1].split([len(outputs) - 1 - k * k - k, k * k, k])
        share, grid = (total / weights.numel()).float(), outputs.shape[1:]
        return Batch(
            variables.view(k, -1, *grid), share * curvatures.view(k, k, *grid), share * slopes, steps, played
        )

    def _pick(self, weights: Tensor, iteration: int) -> tuple[Tensor, Tensor, Tensor]:
        """From w [n, episodes]: each group's step, each lane's episode, and Σw.

        The picks are evenly spaced.
        """
        key, device = self.program.key._replace(purpose=Purpose.FOCUS), weights.device
        offsets = torch.from_numpy(numpy_stream(key, self.groups + 1, iteration)()).to(
            device, non_blocking=True
        )
        sums = self.sums.copy_(weights.flatten()).cumsum_(0)  # fresh memory would take several times as long
        edges = torch.cat([sums.new_zeros(1), sums[self.episodes - 1 :: self.episodes]])
        points = (torch.arange(self.groups, device=device) + offsets[-1]) * (sums[-1] / self.groups)
        steps = torch.searchsorted(edges[1:], points, right=True).clamp_(max=len(weights) - 1)
        within = (torch.arange(_LANES, device=device) + offsets[:-1, None]) / _LANES
        places = torch.searchsorted(
            sums, torch.lerp(edges[steps, None], edges[steps + 1, None], within), right=True
        )
        return steps, places % self.episodes, sums[-1]

    def _survey(self, grid: Grid, table: Any) -> list[Lanes]:
        """Each episode's steps and total. The notes are w at each step, and then any actions."""
        program, dynamics, n = self.program, Dynamics(self.program.problem), self.program.problem.n
        learner = dynamics.obeying(program.basis.rule(table))

        def look(episode: Episode, at: Any, action: Any) -> None:
            if isinstance(learner, Softmax):
                weight = learner.disagreement(*at)
            else:
                (weight,) = curvature(program.actor(dynamics, learner).chances(*at), learner.chances(*at))
            grid.note(at[0], n, ops.where(episode.alive > 0, weight, 0.0))
            if self.noted_actions:
                grid.note(n + at[0], n + self.noted_actions, as_index(action))

        words, first = begin(
            grid._replace(group=0, lane=grid.group * _LANES + grid.lane), dynamics, program.key
        )
        _, (ended,) = play(grid, dynamics, program.sampler or learner, words, (first,), 0, n, look=look)
        return [ended.steps, ended.total]

    def _branch(self, grid: Grid, table: Any) -> list[Lanes]:
        """`Batch`'s fields for a weight of 1, then the steps played."""
        shapes = (
            table.shape,
            (self.groups,),
            (self.groups, _LANES),
            (self.episodes,),
            (self.noted_actions, self.episodes),
        )
        _, steps, episodes, totals, actions = map(
            ChangingTable, shapes, itertools.accumulate(map(math.prod, shapes), initial=0)
        )
        episode = ops.floor(ops.lookup(episodes, grid.group, grid.lane))
        surveyed = Surveyed(episode, ops.lookup(totals, episode), actions if self.noted_actions else None)
        visit = Revisit(self.program, grid, table, ops.floor(ops.lookup(steps, grid.group)), surveyed)
        if isinstance(visit.learner, Softmax):
            return [*self._two_draws(visit, visit.learner), visit.steps]
        *variables, weight, slope = self.program.outputs(visit)
        return [*variables, weight > 0, ops.where(weight > 0, slope / weight, 0.0), visit.steps]

    def _two_draws(self, visit: Revisit, learner: Softmax) -> list[Lanes]:
        program, basis = self.program, self.program.basis
        assert isinstance(basis, LogitBasis)
        own = learner.choose(*visit.at, visit.uniforms[0]) if program.sampler else visit.taken
        other, chances, weight = learner.pair(visit.at, own, visit.uniforms[1])
        actions, counts = (own, other), (weight > 0) & (visit.reached.alive > 0)
        variables_of = basis.variables_by_option(*visit.at)
        variables = [
            ops.where(counts, x, 0) for action in actions for x in variables_of(ops.maximum(action, 0))
        ]
        first, second = (
            total + program.reg * ops.minimum(surprise(chance), program.entropy_clip)
            for total, chance in zip(visit.returns(*actions), chances)
        )
        signs = [
            sign * (counts & (action >= 0)) for sign, action in zip((1.0, -1.0), actions)
        ]  # declining has φ = 0
        return [
            *variables,
            *(weight * x * y for x in signs for y in signs),
            *(ops.where(counts, weight * x * (first - second), 0.0) for x in signs),
        ]
