"""Proximal policy optimisation (Schulman et al. 2017). Chapter 06 builds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rlbook import estimators, losses
from rlbook.agent import Metrics
from rlbook.batch import Batch
from rlbook.distributions import Joint
from rlbook.envs import Env
from rlbook.on_policy import OnPolicyAgent, OnPolicyOptions
from rlbook.options import hook
from rlbook.schedules import Scheduled
from rlbook.seeding import evaluating


@dataclass(kw_only=True, frozen=True)
class PPOOptions(OnPolicyOptions):
    horizon: int = 128
    epochs: int = 10
    minibatch_size: int = 256
    sequence_length: int | None = None  # with a memory: the steps that stay together in a minibatch
    lr: Scheduled = 3e-4
    lam: Scheduled = 0.95
    clip: Scheduled = 0.2
    clip_per_key: bool = False  # a ratio and a clip for each part of the action, in place of one for the whole
    value_clip: float = math.inf
    advantage: Callable[..., Tensor] = hook(estimators.gae)
    policy_loss: Callable[..., Tensor] = hook(losses.clipped_surrogate)
    value_loss: Callable[..., Tensor] = hook(losses.clipped_value_loss)


class PPO(OnPolicyAgent):
    """Several epochs on each batch, with a loss that stops paying once the policy has moved far enough."""

    parallel = True
    options_type = PPOOptions
    options: PPOOptions

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        if o.sequence_length and (o.memory is None or o.horizon % o.sequence_length):
            raise ValueError(
                f"sequence_length={o.sequence_length} needs a memory, and must divide the horizon. "
                f"This agent has memory={o.memory!r} and horizon={o.horizon}."
            )

    def log_probs(self, policy: Any, action: Any) -> tuple[Tensor, ...]:
        """The terms of log π(a|s) that each get a ratio of their own: usually just the whole."""
        if self.options.clip_per_key and isinstance(policy, Joint):
            return tuple(policy.log_probs(action).values())
        return (policy.log_prob(action),)

    def minibatch_loss(self, minibatch: tuple, clip: float, entropy_weight: float) -> Tensor:
        """The clipped surrogate, less the entropy bonus, plus the critic's error."""
        o, (*inputs, action, old_log_probs, old_value, advantage, target) = self.options, minibatch
        policy, value = self.model(*inputs)
        ratios = [(new - old).exp() for new, old in zip(self.log_probs(policy, action), old_log_probs, strict=True)]
        loss = reduce(torch.add, [o.policy_loss(ratio, advantage, clip) for ratio in ratios])
        if entropy_weight:
            loss = loss - entropy_weight * policy.entropy()
        value_loss = o.value_loss(value, old_value, target, o.value_clip).mean()
        return loss.mean().add(value_loss, alpha=o.value_weight)

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        lr, lam, clip, entropy_weight = map(self.now, (o.lr, o.lam, o.clip, o.entropy_weight))
        inputs = self.inputs(batch)
        # The weights have not moved since they acted, so this is the old policy.
        with torch.no_grad(), evaluating(self.model):
            policy, old_value = self.model(*inputs)
            old_log_probs = self.log_probs(policy, batch.action)
            by_stream = [o.advantage(*signal, lam) for signal in self.signals(batch, inputs, old_value)]
            advantage, by_head = self.rewards.mix(by_stream, self.steps)
            target = old_value + by_head  # each value head learns the λ-return of its own reward stream

        rows = *inputs, batch.action, old_log_probs, old_value, estimators.standardize(advantage), target
        for _ in range(o.epochs):
            for minibatch in self.minibatches(rows, o.minibatch_size, o.sequence_length):
                grad_norm = self.optimizer.minimize(self.minibatch_loss(minibatch, clip, entropy_weight), lr)
        stream_metrics = self.rewards.learn(batch, self.rng)
        with torch.no_grad(), evaluating(self.model):  # where the whole update has left the policy
            policy = self.model.policy(*inputs)
            ratio = (policy.log_prob(batch.action) - sum(old_log_probs)).exp()
            outside = ((ratio - 1).abs() > clip).float()
            return {
                "value_loss": 0.5 * (old_value - target).square().mean(),
                **self.means(batch, entropy=policy.entropy(), kl=losses.approx_kl(ratio), clip_fraction=outside),
                "explained_variance": self.rewards.explained_variance(old_value, target),
                "grad_norm": grad_norm,
                "lr": lr,
                "lam": lam,
                **stream_metrics,
            }
