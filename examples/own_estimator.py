"""An estimator and a solver of your own, in one file.

onlineco train +recipe=fast env.n=30 +npg.estimator._target_=examples/own_estimator.py:AgainstDeclining
onlineco train env.n=30 npg.solver=examples/own_estimator.py:plain_gradient
"""

from onlineco.kit import Estimator


class AgainstDeclining(Estimator):
    """Measures each action against declining. On the learner's own actions, any baseline is unbiased."""

    def rollouts(self, options):
        return options + 1

    def estimate(self, decision):
        returns = decision.every_return()
        advantages = [own - returns[0] + decision.bonus(p) for own, p in zip(returns, decision.chances)]
        return decision.weights, advantages


def plain_gradient(fisher, gradient, radius, damping):
    """Ignores the Fisher matrix, which turns NPG into REINFORCE with steps of one length."""
    return radius * gradient / gradient.norm().clamp(min=1e-30)
