"""Deep deterministic policy gradients (Lillicrap et al. 2016). Chapter 09 builds it."""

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
class DDPGOptions(OffPolicyOptions):
    tau: float = 0.01
    noise: str = "gaussian"  # or "ou", for Ornstein-Uhlenbeck
    noise_std: Scheduled = 0.2
    noise_theta: float = 0.15  # for "ou": the share of the noise that fades at each step
    weight_decay: float = 0.0  # the critic's
    td_target: Callable[..., Tensor] = hook(estimators.td_target)
    noise_step: Callable[..., Tensor] = hook(exploration.ornstein_uhlenbeck)


class DDPG(OffPolicyAgent):
    """Q-learning for continuous actions: an actor climbs the critic, and stands in for its argmax."""

    options_type = DDPGOptions
    options: DDPGOptions
    actions = "bounded"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o, spaces = self.options, self.spaces
        with self.seeded():
            self.actor = MLP(spaces.n_features, *o.hidden, spaces.n_actions, gain=0.1, activation="relu")
            self.critic = Critics(spaces, o.hidden, count=1)
            self.target_actor, self.target_critic = Target(self.actor), Target(self.critic)
        self.actor_optimizer = Adam(self.actor.parameters())
        self.critic_optimizer = Adam(self.critic.parameters(), weight_decay=o.weight_decay)

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, Tensor | None]:
        """The noise is the memory. So each copy has its own, and it starts from 0 in each episode."""
        o, action = self.options, self.actor(self.encode(obs)).tanh()
        if not explore:
            return action, memory
        if self.warming_up:
            return self.random_action(self.spaces.count(obs)), memory
        noise = torch.zeros_like(action) if memory is None else memory
        theta = o.noise_theta if o.noise == "ou" else 1.0
        noise = o.noise_step(noise, exploration.normal_like(action, self.rng), theta, self.now(o.noise_std))
        return (action + noise).clamp(-1, 1), noise

    @reading
    def q(self, obs: Any, action: Tensor) -> Tensor:
        """Q(s, a) for actions on [−1, 1], in the env's own reward units."""
        return self.in_reward_units(self.critic(self.encode(obs), self.encode_action(action))[0])

    @reading
    def value(self, obs: Any) -> Tensor:
        """Q(s, μ(s))."""
        return self.q(obs, self.actor(self.encode(obs)).tanh())

    def gradient_step(self, sample: Transitions) -> Metrics:
        o, lr = self.options, self.now(self.options.lr)
        with torch.no_grad():
            next_action = self.target_actor(sample.next_obs).tanh()
            next_value = self.target_critic(sample.next_obs, next_action)[0]
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self.critic(sample.obs, sample.action)[0]
        value_loss = 0.5 * mse_loss(q, target)
        self.critic_optimizer.minimize(value_loss, lr)

        policy_loss = -self.critic(sample.obs, self.actor(sample.obs).tanh()).mean()
        self.actor_optimizer.minimize(policy_loss, lr)
        self.target_actor.follow(o.tau)
        self.target_critic.follow(o.tau)
        return {"value_loss": value_loss, "q": self.in_reward_units(q).mean()}
