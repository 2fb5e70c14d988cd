"""Actor-critic with experience replay (Wang et al. 2017), for discrete actions.

Chapter 11 builds it.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import estimators, losses, trust_region
from rlbook.agents.base.adam_options import AdamOptions
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.hooks import Equation, hook
from rlbook.batch import Batch
from rlbook.distributions import Categorical
from rlbook.envs import Env
from rlbook.exploration import epsilon_mix
from rlbook.history import Metrics
from rlbook.nets import MLP, Target
from rlbook.nets.modes import in_eval_mode
from rlbook.normalizers import RewardScaler
from rlbook.replay import SegmentReplay
from rlbook.rules import Count, CountOrZero, Fraction, Limit, NonNegative, Positive, Share, Widths
from rlbook.schedules import Scheduled
from rlbook.trees import Tree

TINY = 1e-6  # added to each probability, since gradients with respect to π divide by it


@dataclass(kw_only=True, frozen=True)
class ACEROptions(AdamOptions):
    horizon: int = 16
    """Steps of each copy between updates, which is also the length of a segment."""
    gradient_steps: Annotated[int | None, Count] = 5
    """One on the new rollout, and the rest on replay: the paper's replay ratio, plus 1."""
    batch_size: Annotated[int, Count] = 128
    """Transitions in a sample, rounded up to whole segments."""
    warmup: Annotated[int, CountOrZero] = 1000
    """Transitions in the replay before learning starts."""
    capacity: Annotated[int, Count] = 20_000
    """Transitions kept. Memory is taken as they come."""
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of the dense layers."""
    lr: Annotated[Scheduled, Positive] = 1e-3
    """Adam's learning rate."""
    gamma: Annotated[float, Fraction] = 0.99
    """γ: the discount."""
    lam: Annotated[Scheduled, Fraction] = 1.0
    """Retrace's λ."""
    truncation: Annotated[float, Limit] = 10.0
    """c: where the policy's importance weights are cut off."""
    max_kl_slope: Annotated[float, Limit] = 1.0
    """The trust region's δ: how fast a step may raise the KL from the average policy."""
    tau: Annotated[float, Share] = 0.01
    """τ: the share of the average policy that each step replaces."""
    epsilon: Annotated[Scheduled, Fraction] = 0.0
    """ε: the probability of a uniform action, which the importance weights correct for."""
    entropy_weight: Annotated[Scheduled, NonNegative] = 0.01
    """The weight of the entropy bonus."""
    value_weight: Annotated[float, NonNegative] = 0.5
    """The weight of the critic's loss, which is half its squared error."""
    max_grad_norm: Annotated[float, Limit] = 10.0
    """A longer gradient is shortened to this."""
    normalize_obs: bool = True
    scale_reward: bool = True
    """Divide rewards by the deviation of the discounted return. They are never shifted."""
    compile: bool = False
    """Compile each gradient step into one graph, which is quicker. It needs a C++ compiler."""
    retrace: Equation = hook(estimators.retrace)
    """What Q(s, a) should have been."""
    truncated_loss: Equation = hook(losses.truncated_loss, over_actions=True)
    """The policy's loss for each sample."""
    project_gradient: Equation = hook(trust_region.project_gradient)
    """The nearest gradient that stays in the trust region."""


class ACER(Agent):
    """An actor-critic that also learns from old segments, corrected for the policy behind them."""

    options_type = ACEROptions
    options: ACEROptions
    actions = "discrete"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        sizes = self.spaces.n_features, *o.hidden, self.spaces.n_actions
        with self.seeded():
            self.actor = MLP(*sizes, gain=0.01)
            self.critic = MLP(*sizes, gain=0.01)
            self.average_actor = Target(self.actor)
            self.scaler = RewardScaler(o.gamma, active=o.scale_reward)
        weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = o.adam(weights, max_grad_norm=o.max_grad_norm)
        self.replay = SegmentReplay(o.capacity, o.horizon)
        self._uncounted: list[Batch] = []  # as in OffPolicyAgent.store

    def act(self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True) -> tuple:
        probs = self.actor(self.encode(obs)).softmax(-1)
        if not explore:
            return probs.argmax(-1), None
        behavior = epsilon_mix(probs, self.now(self.options.epsilon))
        action = Categorical(behavior.log()).sample(self.rng)
        return action, None, {"behavior": behavior}

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        self._store(batch)
        if self.warmup_left():
            return {}
        metrics = self.gradient_step(batch)
        replayed_steps = (o.gradient_steps or batch.reward.numel()) - 1
        for _ in range(replayed_steps):
            segments = self.replay.sample(math.ceil(o.batch_size / o.horizon), self.rng)
            metrics = self.gradient_step(segments.map(lambda tensor: tensor.to(self.device)))
        return metrics

    def gradient_step(self, batch: Batch) -> Metrics:
        """Learn from segments [T, B], whose `extras["behavior"]` holds the μ that they acted by."""
        o = self.options
        return self._descend(batch, self.now(o.lr), self.now(o.lam), self.now(o.entropy_weight))

    @compilable
    def _descend(self, batch: Batch, lr: float, lam: float, entropy_weight: float) -> Metrics:
        """Step the actor and the critic, and move the average policy."""
        o = self.options
        features = self.encode(batch.obs)
        policy = Categorical(self.actor(features))
        all_q = self.critic(features)
        probs = policy.probs + TINY
        q = _of_action(all_q, batch.action)

        target, trace = self._target(batch, probs.detach(), q.detach(), lam)
        value_loss = 0.5 * (q - target).square().mean()

        # The trust region acts on the gradient with respect to π itself, state by state. Only then
        # does it flow on into the network, as the gradient of step · π.
        ascent = self._ascent(batch, probs, all_q, target, entropy_weight)
        with torch.no_grad():
            kl_gradient = -self.average_actor(features).softmax(-1) / probs  # ∇_π KL(average ‖ π)
        step = o.project_gradient(ascent, kl_gradient, o.max_kl_slope)
        loss = o.value_weight * value_loss - (step * probs).sum(-1).mean()

        grad_norm = self.optimizer.minimize(loss, lr)
        self.average_actor.follow(o.tau)
        return {
            "value_loss": value_loss.detach(),
            "q": q.detach().mean() * self.scaler.scale,
            "entropy": policy.entropy().detach().mean(),
            "trace": trace.mean(),
            "projected_fraction": (step != ascent).any(-1).float().mean(),
            "grad_norm": grad_norm,
        }

    @torch.no_grad()
    def _target(self, batch: Batch, probs: Tensor, q: Tensor, lam: float) -> tuple[Tensor, Tensor]:
        """Retrace's targets [T, B], and its traces c = λ min(1, π / μ)."""
        o = self.options
        next_features = self.encode(batch.next_obs)
        next_value = (self.actor(next_features).softmax(-1) * self.critic(next_features)).sum(-1)
        ratio = _of_action(probs / batch.extras["behavior"], batch.action)
        trace = lam * ratio.clamp(max=1)
        reward = batch.reward / self.scaler.scale
        return o.retrace(reward, q, next_value, batch.discount(o.gamma), batch.last, trace), trace

    def _ascent(
        self, batch: Batch, probs: Tensor, all_q: Tensor, target: Tensor, entropy_weight: float
    ) -> Tensor:
        """The direction [T, B, A] in which each state's probabilities should move."""
        o = self.options
        pi = probs.clone().requires_grad_()  # the gradient is taken here, and goes no further back
        behavior = batch.extras["behavior"]
        loss = o.truncated_loss(pi, behavior, batch.action, all_q.detach(), target, o.truncation)
        loss = loss + entropy_weight * (pi * pi.log()).sum(-1)
        return -torch.autograd.grad(loss.sum(), pi)[0]

    def _store(self, batch: Batch) -> None:
        self.replay.add(batch)
        self._uncounted.append(batch)
        for new in self._uncounted:
            self.scaler(new.reward, new.first)  # only to count them: each step scales afresh
        self._uncounted = []

    def warmup_left(self) -> int:
        return max(self.options.warmup - self.replay.added, 0)

    @in_eval_mode
    def q(self, obs: Tree) -> Tensor:
        """Q(s, a) for every action [..., A], in the env's own reward units."""
        return self.critic(self.encode(obs)).detach() * self.scaler.scale

    @in_eval_mode
    def value(self, obs: Tree) -> Tensor:
        """Σ_a π(a|s) Q(s, a)."""
        probs = self.actor(self.encode(obs)).detach().softmax(-1)
        return (probs * self.q(obs)).sum(-1)


def _of_action(by_action: Tensor, action: Tensor) -> Tensor:
    """From [T, B, A], the entries of the actions that were taken."""
    return by_action.gather(-1, action.unsqueeze(-1)).squeeze(-1)
