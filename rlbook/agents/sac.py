"""Soft actor-critic (Haarnoja et al. 2018), in its later form with a tuned α. Chapter 10 builds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rlbook import distributions, estimators
from rlbook.agent import Metrics, reading
from rlbook.distributions import Gaussian
from rlbook.envs import Env
from rlbook.nets import MLP, Adam, Critics, Target, Temperature
from rlbook.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.options import hook
from rlbook.replay import Transitions
from rlbook.schedules import Scheduled

MOST_ENTROPY = 0.6836  # of a squashed Gaussian, per dimension; the uniform density has ln 2
VALUE_DRAWS = 128


@dataclass(kw_only=True, frozen=True)
class SACOptions(OffPolicyOptions):
    lr: Scheduled = 2e-3
    tau: float = 0.01
    alpha: float | None = None  # a number fixes it, in the env's reward units; None tunes it
    initial_alpha: float = 0.1  # where tuning starts, in scaled rewards
    target_entropy: float | None = None  # of actions on [−1, 1]; None is minus the action size
    td_target: Callable[..., Tensor] = hook(estimators.td_target)
    soft_value: Callable[..., Tensor] = hook(estimators.soft_value)
    log_prob: Callable[..., Tensor] = hook(distributions.squashed_log_prob, over_actions=True)


class SAC(OffPolicyAgent):
    """Maximises reward plus α times entropy, with a Gaussian policy that tanh squashes into the bounds."""

    options_type = SACOptions
    options: SACOptions
    actions = "bounded"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o, size = self.options, self.spaces.n_actions
        target_entropy = -size if o.target_entropy is None else o.target_entropy
        if target_entropy >= MOST_ENTROPY * size:
            raise ValueError(
                f"target_entropy={target_entropy} is out of the policy's reach, so α would grow for ever. "
                f"Choose one below {MOST_ENTROPY * size:.3g}, such as {-size}."
            )
        with self.seeded():
            self.actor = MLP(self.spaces.n_features, *o.hidden, 2 * size, gain=0.1, activation="relu")
            self.critics = Critics(self.spaces, o.hidden, count=2)
            self.target_critics = Target(self.critics)
            self.temperature = Temperature(o.alpha, o.initial_alpha, target_entropy)
        self.actor_optimizer = Adam(self.actor.parameters())
        self.critic_optimizer = Adam(self.critics.parameters())
        self.temperature_optimizer = Adam(self.temperature.parameters())

    def gaussian(self, features: Tensor) -> Gaussian:
        """The policy before the tanh."""
        mean, log_std = self.actor(features).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-10, 2))

    def draw(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(μ + σ ξ) and log π(a|s). Gradients flow through both."""
        policy = self.gaussian(features)
        u = policy.sample(self.rng)
        return u.tanh(), self.options.log_prob(u, policy.mean, policy.log_std)

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, None]:
        if explore and self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        policy = self.gaussian(self.encode(obs))
        return (policy.sample(self.rng) if explore else policy.mode()).tanh(), None

    @reading
    def q(self, obs: Any, action: Tensor) -> Tensor:
        """The lower twin's soft Q(s, a) for actions on [−1, 1], in the env's own reward units."""
        return self.in_reward_units(self.critics(self.encode(obs), self.encode_action(action)).amin(0))

    @torch.no_grad()
    @reading
    def value(self, obs: Any) -> Tensor:
        """The soft value, E[Q − α log π], entropy included. It is a mean over draws that are the same each time."""
        features = self.encode(obs)
        policy, shape = self.gaussian(features), (VALUE_DRAWS, *[1] * (features.ndim - 1), self.spaces.n_actions)
        u = policy.mean + policy.std * distributions.even_normals(VALUE_DRAWS, shape[-1]).view(shape).to(self.device)
        q = self.critics(features.expand(VALUE_DRAWS, *features.shape), u.tanh()).amin(0)
        log_prob = distributions.squashed_log_prob(u, policy.mean, policy.log_std)
        return self.in_reward_units((q - self.temperature.alpha(self.scaler.scale) * log_prob).mean(0))

    def gradient_step(self, sample: Transitions) -> Metrics:
        o, lr, alpha = self.options, self.now(self.options.lr), self.temperature.alpha(self.scaler.scale)
        with torch.no_grad():
            next_action, log_prob = self.draw(sample.next_obs)
            next_value = o.soft_value(self.target_critics(sample.next_obs, next_action).amin(0), log_prob, alpha)
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self.critics(sample.obs, sample.action)
        value_loss = 0.5 * mse_loss(q, target.expand_as(q))
        self.critic_optimizer.minimize(value_loss, lr)

        action, log_prob = self.draw(sample.obs)
        policy_loss = -o.soft_value(self.critics(sample.obs, action).min(0).values, log_prob, alpha).mean()
        entropy = -log_prob.detach().mean()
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
