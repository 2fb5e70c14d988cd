"""Twin delayed DDPG (Fujimoto et al. 2018). Chapter 09 builds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rlbook import estimators, exploration
from rlbook.agent import Metrics, reading
from rlbook.envs import Env
from rlbook.nets import MLP, Adam, Critics, Target
from rlbook.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.options import hook
from rlbook.replay import Transitions
from rlbook.schedules import Scheduled


@dataclass(kw_only=True, frozen=True)
class TD3Options(OffPolicyOptions):
    lr: Scheduled = 2e-3
    tau: float = 0.02
    noise_std: Scheduled = 0.2
    target_noise_std: float = 0.2
    target_noise_clip: float = 0.5
    policy_delay: int = 2  # critic steps for each step of the actor and the targets
    td_target: Callable[..., Tensor] = hook(estimators.td_target)
    target_action: Callable[..., Tensor] = hook(exploration.smoothed_action)
    twin_value: Callable[..., Tensor] = hook(estimators.twin_value)


class TD3(OffPolicyAgent):
    """DDPG with three guards against a critic that flatters: twins, noise on the target action, and a slower actor."""

    options_type = TD3Options
    options: TD3Options
    actions = "bounded"
    critic_steps: Tensor

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o, spaces = self.options, self.spaces
        with self.seeded():
            self.actor = MLP(spaces.n_features, *o.hidden, spaces.n_actions, gain=0.1, activation="relu")
            self.critics = Critics(spaces, o.hidden, count=2)
            self.target_actor, self.target_critics = Target(self.actor), Target(self.critics)
            self.register_buffer("critic_steps", torch.tensor(0))  # the delay runs on across updates and checkpoints
        self.actor_optimizer, self.critic_optimizer = Adam(self.actor.parameters()), Adam(self.critics.parameters())

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, None]:
        action = self.actor(self.encode(obs)).tanh()
        if not explore:
            return action, None
        if self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        normal = exploration.normal_like(action, self.rng)
        return action.add(normal, alpha=self.now(self.options.noise_std)).clamp(-1, 1), None

    @reading
    def q(self, obs: Any, action: Tensor) -> Tensor:
        """The lower twin's Q(s, a) for actions on [−1, 1], in the env's own reward units."""
        return self.in_reward_units(self.critics(self.encode(obs), self.encode_action(action)).amin(0))

    @reading
    def value(self, obs: Any) -> Tensor:
        """Q(s, μ(s))."""
        return self.q(obs, self.actor(self.encode(obs)).tanh())

    def gradient_step(self, sample: Transitions) -> Metrics:
        o, lr = self.options, self.now(self.options.lr)
        with torch.no_grad():
            next_action = self.target_actor(sample.next_obs).tanh()
            normal = exploration.normal_like(next_action, self.rng)
            next_action = o.target_action(next_action, normal, o.target_noise_std, o.target_noise_clip)
            next_value = o.twin_value(*self.target_critics(sample.next_obs, next_action).unbind())
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self.critics(sample.obs, sample.action)
        value_loss = 0.5 * mse_loss(q, target.expand_as(q))
        self.critic_optimizer.minimize(value_loss, lr)

        if self.critic_steps.add_(1).item() % o.policy_delay == 0:
            policy_loss = -self.critics.first(sample.obs, self.actor(sample.obs).tanh()).mean()
            self.actor_optimizer.minimize(policy_loss, lr)
            self.target_actor.follow(o.tau)
            self.target_critics.follow(o.tau)
        return {"value_loss": value_loss, "q": self.in_reward_units(q).mean()}
