"""Trust region policy optimisation (Schulman et al. 2015), with GAE. Chapter 07 builds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlbook import estimators, trust_region
from rlbook.agent import Metrics
from rlbook.batch import Batch, minibatches
from rlbook.nets import Adam
from rlbook.nets.torsos import TorsoChoice
from rlbook.on_policy import OnPolicyAgent
from rlbook.options import Options, hook
from rlbook.schedules import Scheduled
from rlbook.seeding import evaluating
from rlbook.trust_region import fisher_product, flat_gradient, line_search


@dataclass(kw_only=True, frozen=True)
class TRPOOptions(Options):
    horizon: int = 128
    max_kl: Scheduled = 0.01
    cg_iterations: int = 10
    damping: float = 0.1
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    orthogonal: bool = True
    initial_log_std: float = 0.0
    torso: TorsoChoice = None
    rewards: Mapping[str, Any] | None = None
    gamma: float = 0.99
    lam: Scheduled = 0.95
    entropy_weight: Scheduled = 0.0
    lr: Scheduled = 1e-3  # this and the next two are the critic's
    epochs: int = 10
    minibatch_size: int = 256
    normalize_obs: bool = True
    scale_reward: bool = True
    advantage: Callable[..., Tensor] = hook(estimators.gae)
    conjugate_gradients: Callable[..., Tensor] = hook(trust_region.conjugate_gradients, like="b")
    natural_step: Callable[..., Tensor] = hook(trust_region.natural_step)


class TRPO(OnPolicyAgent):
    """One natural-gradient step on each batch, as long as a limit on the KL allows, and checked before it is kept."""

    options_type = TRPOOptions  # type: ignore[assignment]
    options: TRPOOptions  # type: ignore[assignment]

    def make_optimizer(self) -> Adam:
        """Adam steps the critic alone."""
        policy = set(self.model.policy_parameters())
        return Adam(weight for weight in self.model.parameters() if weight not in policy)

    def update(self, batch: Batch) -> Metrics:
        o, features = self.options, self.encode(batch.obs)
        with torch.no_grad(), evaluating(self.model):
            value = self.model.value(features)
            by_stream = [o.advantage(*signal, self.now(o.lam)) for signal in self.signals(batch, (features,), value)]
            advantage, by_head = self.rewards.mix(by_stream, self.steps)
            target = value + by_head  # each value head learns the λ-return of its own reward stream

        with evaluating(self.model):  # dropout would count as a move of the policy, and use up the KL
            metrics = self.step_policy(features, batch.action, estimators.standardize(advantage))
        for _ in range(o.epochs):
            for x, y in minibatches((features, target), o.minibatch_size, self.rng):
                norm = self.optimizer.minimize(0.5 * (self.model.value(x) - y).square().mean(), self.now(o.lr))
        return {
            **metrics,
            "value_loss": 0.5 * (value - target).square().mean(),
            "value_grad_norm": norm,
            "explained_variance": self.rewards.explained_variance(value, target),
            **self.rewards.learn(batch, self.rng),
        }

    def step_policy(self, features: Tensor, action: Any, advantage: Tensor) -> Metrics:
        """Maximise the surrogate, mean(ρ A), subject to mean KL(π_old ‖ π) ≤ max_kl."""
        o, weights = self.options, self.model.policy_parameters()
        max_kl, entropy_weight = self.now(o.max_kl), self.now(o.entropy_weight)
        with torch.no_grad():
            old = self.model.policy(features)
            old_log_prob = old.log_prob(action)

        def measure() -> tuple[Tensor, Tensor]:
            policy = self.model.policy(features)
            gain = (policy.log_prob(action) - old_log_prob).exp() * advantage + entropy_weight * policy.entropy()
            return gain.mean(), old.kl(policy).mean()

        surrogate, kl = measure()
        gradient, share, residual = flat_gradient(surrogate, weights), 0.0, 0.0
        if not (norm := gradient.norm()).isfinite():
            raise FloatingPointError(f"The policy gradient's norm is {norm}.")
        if norm > 1e-10:  # a zero gradient has no direction to scale
            fisher = fisher_product(kl, weights, o.damping)
            x = o.conjugate_gradients(fisher, gradient, o.cg_iterations)
            fisher_x = fisher(x)
            residual = float((fisher_x - gradient).norm() / norm)
            share = line_search(weights, o.natural_step(x, fisher_x, max_kl), measure, max_kl)

        with torch.no_grad():
            after, kl = measure()
        return {
            "kl": kl,
            "improvement": after - surrogate,
            "step_size": share,
            "cg_residual": residual,
            "grad_norm": norm,
            "entropy": old.entropy().mean(),
        }
