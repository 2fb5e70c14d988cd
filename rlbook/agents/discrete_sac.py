"""Soft actor-critic for discrete actions (Christodoulou 2019). Chapter 10 builds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rlbook import estimators, losses
from rlbook.agent import Metrics, reading
from rlbook.distributions import Categorical
from rlbook.envs import Env
from rlbook.nets import MLP, Adam, Critics, Target, Temperature
from rlbook.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.options import hook
from rlbook.replay import Transitions


@dataclass(kw_only=True, frozen=True)
class DiscreteSACOptions(OffPolicyOptions):
    horizon: int = 4
    batch_size: int = 64
    capacity: int = 100_000
    tau: float = 0.01
    alpha: float | None = None  # a number fixes it, in the env's reward units; None tunes it
    initial_alpha: float = 1.0  # in scaled rewards; from lower, the softmax can saturate before Q is known
    target_entropy: float | None = None  # None is half of the most that there can be, ln A
    td_target: Callable[..., Tensor] = hook(estimators.td_target)
    expected_soft_value: Callable[..., Tensor] = hook(estimators.expected_soft_value, over_actions=True)
    softmax_kl: Callable[..., Tensor] = hook(losses.softmax_kl, over_actions=True)


class DiscreteSAC(OffPolicyAgent):
    """SAC with a sum over all actions wherever the continuous one must draw a sample."""

    options_type = DiscreteSACOptions
    options: DiscreteSACOptions
    actions = "discrete"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o, most = self.options, math.log(self.spaces.n_actions)
        if o.target_entropy is not None and not 0 < o.target_entropy < most:
            raise ValueError(
                f"target_entropy={o.target_entropy} is out of the policy's reach, so α would never settle. "
                f"With {self.spaces.n_actions} actions, choose one between 0 and {most:.3g}."
            )
        with self.seeded():
            self.actor = MLP(self.spaces.n_features, *o.hidden, self.spaces.n_actions, gain=0.1, activation="relu")
            self.critics = Critics(self.spaces, o.hidden, count=2)
            self.target_critics = Target(self.critics)
            self.temperature = Temperature(o.alpha, o.initial_alpha, o.target_entropy or 0.5 * most)
        self.actor_optimizer = Adam(self.actor.parameters())
        self.critic_optimizer = Adam(self.critics.parameters())
        self.temperature_optimizer = Adam(self.temperature.parameters())

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, None]:
        if explore and self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        policy = Categorical(self.actor(self.encode(obs)))
        return policy.sample(self.rng) if explore else policy.mode(), None

    @reading
    def q(self, obs: Any) -> Tensor:
        """The lower twin's soft Q(s, a) for every action [..., A], in the env's own reward units."""
        return self.in_reward_units(self.critics(self.encode(obs)).amin(0))

    @reading
    def value(self, obs: Any) -> Tensor:
        """The soft value, Σ_a π(a|s) (Q − α log π), entropy included."""
        log_probs, scale = self.actor(self.encode(obs)).detach().log_softmax(-1), self.scaler.scale
        return estimators.expected_soft_value(self.q(obs), log_probs, self.temperature.alpha(scale) * scale)

    def gradient_step(self, sample: Transitions) -> Metrics:
        o, lr, alpha = self.options, self.now(self.options.lr), self.temperature.alpha(self.scaler.scale)
        with torch.no_grad():
            log_probs = self.actor(sample.next_obs).log_softmax(-1)
            next_value = o.expected_soft_value(self.target_critics(sample.next_obs).amin(0), log_probs, alpha)
            target = o.td_target(sample.reward, next_value, sample.discount)

        all_q = self.critics(sample.obs)
        q = all_q.gather(-1, sample.action.expand(2, -1).unsqueeze(-1)).squeeze(-1)
        value_loss = 0.5 * mse_loss(q, target.expand_as(q))
        self.critic_optimizer.minimize(value_loss, lr)

        policy = Categorical(self.actor(sample.obs))
        policy_loss = o.softmax_kl(policy.log_probs, all_q.detach().amin(0), alpha).mean()
        entropy = policy.entropy().detach().mean()
        self.actor_optimizer.minimize(policy_loss, lr)
        if o.alpha is None:
            self.temperature_optimizer.step([self.temperature.gradient(entropy)], lr)
        self.target_critics.follow(o.tau)
        return {
            "value_loss": value_loss,
            "q": self.in_reward_units(q).mean(),
            "entropy": entropy,
            "alpha": alpha * self.scaler.scale,
        }
