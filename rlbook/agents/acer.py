"""Actor-critic with experience replay (Wang et al. 2017), for discrete actions. Chapter 11 builds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlbook import estimators, losses, trust_region
from rlbook.agent import Agent, Metrics, reading
from rlbook.batch import Batch
from rlbook.distributions import Categorical
from rlbook.envs import Env
from rlbook.exploration import epsilon_mix
from rlbook.nets import MLP, Adam, Target
from rlbook.normalizers import RewardScaler
from rlbook.options import Options, hook
from rlbook.replay import SegmentReplay
from rlbook.schedules import Scheduled

TINY = 1e-6  # added to each chance: gradients with respect to π divide by it


@dataclass(kw_only=True, frozen=True)
class ACEROptions(Options):
    horizon: int = 16  # also the length of a segment
    gradient_steps: int = 5  # one on the new batch, and the rest on replay: the paper's replay ratio, plus 1
    batch_size: int = 128  # rounded up to whole segments
    warmup: int = 1000
    capacity: int = 20_000
    hidden: tuple[int, ...] = (64, 64)
    lr: Scheduled = 1e-3
    gamma: float = 0.99
    lam: Scheduled = 1.0
    truncation: float = 10.0
    max_kl_slope: float = 1.0  # the paper's δ
    tau: float = 0.01  # the average policy's
    epsilon: Scheduled = 0.0
    entropy_weight: Scheduled = 0.01
    value_weight: float = 0.5
    max_grad_norm: float = 10.0
    normalize_obs: bool = True
    scale_reward: bool = True
    retrace: Callable[..., Tensor] = hook(estimators.retrace)
    truncated_loss: Callable[..., Tensor] = hook(losses.truncated_loss, over_actions=True)
    project_gradient: Callable[..., Tensor] = hook(trust_region.project_gradient)


class ACER(Agent):
    """An actor-critic that also learns from old segments, and corrects for the policy that played them."""

    options_type = ACEROptions
    options: ACEROptions
    actions = "discrete"
    replay: SegmentReplay

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        sizes = self.spaces.n_features, *o.hidden, self.spaces.n_actions
        with self.seeded():
            self.actor, self.critic = MLP(*sizes, gain=0.01), MLP(*sizes, gain=0.01)
            self.average_actor = Target(self.actor)
            self.scaler = RewardScaler(o.gamma, active=o.scale_reward)
        self.optimizer = Adam([*self.actor.parameters(), *self.critic.parameters()], max_grad_norm=o.max_grad_norm)
        self.replay = SegmentReplay(o.capacity, o.horizon)
        self._unscaled: list[Batch] = []  # an update that is undone leaves its rewards in the replay

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple:
        probs = self.actor(self.encode(obs)).softmax(-1)
        if not explore:
            return probs.argmax(-1), None
        behavior = epsilon_mix(probs, self.now(self.options.epsilon))
        return Categorical(behavior.log()).sample(self.rng), None, {"behavior": behavior}

    @reading
    def q(self, obs: Any) -> Tensor:
        """Q(s, a) for every action [..., A], in the env's own reward units."""
        return self.critic(self.encode(obs)).detach() * self.scaler.scale

    @reading
    def value(self, obs: Any) -> Tensor:
        """Σ_a π(a|s) Q(s, a)."""
        return (self.actor(self.encode(obs)).detach().softmax(-1) * self.q(obs)).sum(-1)

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        self.replay.add(batch)
        self._unscaled.append(batch)
        for new in self._unscaled:
            self.scaler(new.reward, new.first)  # only to take them in: old rewards get the present scale too
        metrics: Metrics = {}
        if not self.warmup_left():
            metrics = self.gradient_step(batch)
            for _ in range((o.gradient_steps or batch.reward.numel()) - 1):
                segments = self.replay.sample(math.ceil(o.batch_size / o.horizon), self.rng)
                metrics = self.gradient_step(segments.map(lambda tensor: tensor.to(self.device)))
        self._unscaled.clear()
        return metrics

    def gradient_step(self, batch: Batch) -> Metrics:
        """Learn from segments [T, B], new or old, whose `extras["behavior"]` holds the chances that they acted by."""
        o, features, taken = self.options, self.encode(batch.obs), batch.action.unsqueeze(-1)
        policy, all_q, behavior = Categorical(self.actor(features)), self.critic(features), batch.extras["behavior"]
        probs, q = policy.probs + TINY, all_q.gather(-1, taken).squeeze(-1)
        with torch.no_grad():
            next_features, reward = self.encode(batch.next_obs), batch.reward / self.scaler.scale
            next_value = (self.actor(next_features).softmax(-1) * self.critic(next_features)).sum(-1)
            ratio = (probs / behavior).gather(-1, taken).squeeze(-1)
            trace = self.now(o.lam) * ratio.clamp(max=1)
            target = o.retrace(reward, q.detach(), next_value, batch.discount(o.gamma), batch.last, trace)
            kl_slope = -self.average_actor(features).softmax(-1) / probs  # ∇_π KL(average ‖ π)

        # The trust region acts on the gradient with respect to π itself, state by state, before the network's.
        pi = probs.detach().requires_grad_()
        loss = o.truncated_loss(pi, behavior, batch.action, all_q.detach(), target, o.truncation)
        loss = loss + self.now(o.entropy_weight) * (pi * pi.log()).sum(-1)
        ascent = -torch.autograd.grad(loss.sum(), pi)[0]
        step = o.project_gradient(ascent, kl_slope, o.max_kl_slope)

        value_loss = 0.5 * (q - target).square().mean()
        grad_norm = self.optimizer.minimize(o.value_weight * value_loss - (step * probs).sum(-1).mean(), self.now(o.lr))
        self.average_actor.follow(o.tau)
        return {
            "value_loss": value_loss,
            "q": q.mean() * self.scaler.scale,
            "entropy": policy.entropy().mean(),
            "trace": trace.mean(),
            "projected_fraction": (step != ascent).any(-1).float().mean(),
            "grad_norm": grad_norm,
        }
