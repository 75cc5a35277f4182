"""Algorithm 2 and the paired estimator, against exact values and independent implementations."""

import itertools
import random

import literal
import numpy as np
import pytest
import torch
from helpers import EXACT_CASES, KEY, answers, assert_mean_is, basis_of, sampled_statistics

from onlineco import ops
from onlineco.contract.task import Task
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import ESTIMATORS, Sampling
from onlineco.policies.basis import fisher_and_gradient
from onlineco.problems import AdWords, DecisionKnapsack, Secretary


def secretary_program(case, sampler, estimator):
    problem = Secretary(n=case["n"])
    basis = basis_of(problem, "polynomial", case["d0"])
    rule = {"on_policy": None, "naive": basis.naive(), "threshold_skip_1": answers(problem).threshold(1)}[
        sampler
    ]
    return Sampling(
        Task(problem),
        basis,
        KEY,
        rule,
        "uniform" if rule else "learner",
        ESTIMATORS[estimator],
        case["lambda"],
    )


@pytest.mark.parametrize("sampler", ["on_policy", "naive", "threshold_skip_1"])
@pytest.mark.parametrize("case", EXACT_CASES[:2], ids=["plain", "regularised"])
def test_both_estimators_have_the_exact_mean_and_paired_varies_less(engine, case, sampler):
    exact, variance = case["samplers"][sampler], {}
    for estimator in ("coin", "paired"):
        samples = sampled_statistics(
            engine, secretary_program(case, sampler, estimator), case["theta"], 40_000, 40
        )
        assert_mean_is(samples[:, :16], np.ravel(exact["fisher"]))
        assert_mean_is(samples[:, 16:], np.array(exact["gradient"]))
        variance[estimator] = samples[:, 16:].var(axis=0).sum()
    assert 2 * variance["paired"] < variance["coin"]  # so it also wins at an equal number of rollouts


def test_gradient_at_the_papers_scale(engine):
    case = EXACT_CASES[3]
    samples = sampled_statistics(
        engine, secretary_program(case, "on_policy", "coin"), case["theta"], 4000, 60
    )
    assert_mean_is(samples[:, 400:], np.array(case["samplers"]["on_policy"]["gradient"]))


@pytest.mark.parametrize(("fixed", "reg"), [(False, 0.0), (True, 0.3)])
def test_knapsack_matches_a_literal_algorithm_2(engine, fixed, reg):
    settings = {"n": 3, "budget": 0.9, "target": 0.8, "size_weights": [3, 0, 1], "value_weights": [1, 2]}
    theta, other = np.random.default_rng(0).normal(size=(2, 32))
    sampler, clip, chance = other if fixed else None, 0.6, random.Random(0)  # a clip that often binds
    sums = np.zeros((12_000, 32 * 33))
    for row, h in itertools.product(sums, range(3)):
        episode = literal.Episode(chance, degree=2, **settings)
        if found := literal.sample(chance, episode, theta, sampler, h, reg, clip):
            row += np.append(np.outer(found[0], found[0]), found[1] * found[0])
    stderr = sums.std(axis=0) / np.sqrt(len(sums))

    problem = DecisionKnapsack(**settings)
    basis = basis_of(problem, "polynomial", 2)
    for estimator in ("coin", "paired"):
        rule = basis.policy(other) if fixed else None
        program = Sampling(
            Task(problem),
            basis,
            KEY,
            rule,
            "uniform" if fixed else "learner",
            ESTIMATORS[estimator],
            reg,
            clip,
        )
        assert_mean_is(sampled_statistics(engine, program, theta, 10_000, 20), sums.mean(axis=0), stderr)


def log_chances(theta, phi, allowed):
    logits = torch.cat([torch.zeros(1), (phi @ theta).masked_fill(~torch.as_tensor(allowed), -torch.inf)])
    return logits.log_softmax(0)


def monomials(variables, degree):
    return [np.prod(np.power(variables, k)) for k in itertools.product(range(degree), repeat=len(variables))]


@pytest.mark.parametrize(
    "problem", [DecisionKnapsack(n=2, budget=5, target=5), AdWords(n=1, advertisers=3, target=0.5)], ids=type
)
def test_scores_match_autograd(engine, problem):
    """With one lane, its curvature is score · scoreᵀ for the action that was drawn."""
    basis, options = basis_of(problem, "polynomial", 2), problem.options
    theta = torch.tensor(np.random.default_rng(1).normal(size=basis.size) / 3)
    source, drawn = (
        BatchSource(engine, Sampling(Task(problem), basis, KEY, estimator=ESTIMATORS["coin"]), 1),
        set(),
    )
    for iteration in range(40):
        batch = source(iteration, theta.numpy())
        batch.curvature[:, :, :-1] = 0
        phi = torch.tensor(np.array([monomials([1.0, *x], 2) for x in batch.variables[:, :, -1, 0].tolist()]))
        scores = torch.func.jacrev(log_chances)(theta, phi, [True] * options)
        fisher = problem.n * torch.tensor(fisher_and_gradient(basis.features, basis.size, batch, engine)[0])
        (action,) = [
            a for a, score in enumerate(scores) if torch.allclose(fisher, score.outer(score), atol=1e-5)
        ]
        drawn.add(action)
    assert drawn == set(range(options + 1))


class TwoBidAdWords(AdWords):
    def arrive(self, t, state, draw):
        return tuple(ops.where(draw() < 0.5, 0.25, 0.875) for _ in range(self.advertisers))


@pytest.mark.parametrize("estimator", ["coin", "paired"])
@pytest.mark.parametrize("reg", [0.0, 0.2])
def test_adwords_matches_exact_enumeration(engine, estimator, reg):
    n, target = 3, 1.3
    theta = torch.tensor(np.random.default_rng(2).normal(size=8), requires_grad=True)
    fisher = np.zeros((8, 8))

    def value(i, left, reach):
        total = 0
        for bids in itertools.product([0.25, 0.875], repeat=2) if i < n else ():
            phi = torch.tensor(np.array([monomials([(i + 1) / n, *pair], 2) for pair in zip(bids, left)]))
            allowed = [bid <= budget for bid, budget in zip(bids, left)]
            logs = log_chances(theta, phi, allowed)
            chances = logs.exp().detach().numpy()
            for action in (a for a in range(3) if a == 0 or allowed[a - 1]):
                score = (np.eye(3)[action] - chances)[1:] @ phi.numpy()
                fisher[:] += reach / 4 * chances[action] * np.outer(score, score)
                after = [budget - bid * (k + 1 == action) for k, (budget, bid) in enumerate(zip(left, bids))]
                rest = 1.0 if 2 - sum(after) >= target else value(i + 1, after, reach / 4 * chances[action])
                total = total + logs[action].exp() / 4 * (rest - reg * logs[action])
        return total

    (gradient,) = torch.autograd.grad(value(0, [1.0, 1.0], 1.0), theta)
    problem = TwoBidAdWords(n=n, advertisers=2, target=target)
    program = Sampling(
        Task(problem), basis_of(problem, "polynomial", 2), KEY, estimator=ESTIMATORS[estimator], reg=reg
    )
    samples = sampled_statistics(engine, program, theta.tolist(), 10_000, 30)
    assert_mean_is(samples[:, :64], fisher.ravel())
    assert_mean_is(samples[:, 64:], gradient.numpy())
