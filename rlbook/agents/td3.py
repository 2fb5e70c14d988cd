"""Twin delayed DDPG (Fujimoto et al. 2018). Chapter 09 builds it."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import estimators, exploration, losses
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.hooks import Equation, hook
from rlbook.agents.base.off_policy import OffPolicyAgent, OffPolicyOptions, several_steps
from rlbook.envs import Env
from rlbook.history import Metrics
from rlbook.nets import Target
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import Transitions
from rlbook.rules import Count, Limit, NonNegative, Positive, Share
from rlbook.schedules import Linear, Scheduled
from rlbook.trees import Tree


@dataclass(kw_only=True, frozen=True)
class TD3Options(OffPolicyOptions):
    hidden: tuple[int, ...] = (128, 128)
    layer_norm: bool = True
    n_step: int = several_steps(3)
    gradient_period: int = 2
    lr: Scheduled = 2e-3
    critic_lr: Annotated[Scheduled | None, Positive] = None
    """The critics' own learning rate. None is `lr`."""
    tau: Annotated[float, Share] = 0.04
    """τ: the share of each target network that is replaced when it moves."""
    noise_std: Annotated[Scheduled, NonNegative] = Linear(0.7, 0.2, 50_000)
    """σ of the exploration noise, for actions on [−1, 1]. With little at the start, a policy often
    settles for the first safe behaviour that it finds.
    """
    target_noise_std: Annotated[float, NonNegative] = 0.2
    """σ of the noise on the target action."""
    target_noise_clip: Annotated[float, Limit] = 0.5
    """Where the noise on the target action is clipped."""
    policy_delay: Annotated[int, Count] = 2
    """Steps of the critics for each step of the actor and the targets."""
    saturation_weight: Annotated[float, NonNegative] = 0.02
    """The weight of the actor's squared output before the tanh, whose flat ends stop learning."""
    td_target: Equation = hook(estimators.td_target)
    """What Q(s, a) should have been."""
    target_action: Equation = hook(exploration.smoothed_action)
    """The next action, with its noise."""
    twin_value: Equation = hook(estimators.twin_value)
    """The value of the next state, from the two critics."""


class TD3(OffPolicyAgent):
    """DDPG with three cures for overestimation: twin critics, a noisy target, a slower actor."""

    options_type = TD3Options
    options: TD3Options
    actions = "bounded"
    critic_steps: Tensor

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        with self.seeded():
            self.actor = o.actor(self.spaces, self.spaces.n_actions)
            self.critics = o.critics(self.spaces, count=2)
            self.target_actor = Target(self.actor)
            self.target_critics = Target(self.critics)
            # A buffer, so that the delay runs on across updates and checkpoints.
            self.register_buffer("critic_steps", torch.tensor(0))
        self.actor_optimizer = o.adam(self.actor.parameters())
        self.critic_optimizer = o.adam(self.critics.parameters())

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, None]:
        action = self.actor(self.encode(obs)).tanh()
        if not explore:
            return action, None
        if self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        normal = exploration.normal_like(action, self.rng)
        noisy = torch.add(action, normal, alpha=self.now(self.options.noise_std))  # a + σ ξ
        return noisy.clamp(-1, 1), None

    def gradient_step(self, sample: Transitions) -> Metrics:
        o = self.options
        lr = self.now(o.lr)
        critic_lr = lr if o.critic_lr is None else self.now(o.critic_lr)
        normal = exploration.normal_like(sample.action, self.rng)
        is_actors_turn = self.critic_steps.add_(1).item() % o.policy_delay == 0

        value_loss, q, error = self._descend(sample, normal, lr, critic_lr, is_actors_turn)
        self.replay.reprioritize(sample.slot, error)
        return {"value_loss": value_loss, "q": self.in_reward_units(q)}

    @compilable
    def _descend(
        self, sample: Transitions, normal: Tensor, lr: float, critic_lr: float, is_actors_turn: bool
    ) -> tuple[Tensor, ...]:
        """Step the networks. It returns the critics' loss, their mean Q, and the TD errors."""
        value_loss, q, target = self._critic_loss(sample, normal)
        self.critic_optimizer.minimize(value_loss, critic_lr)

        if is_actors_turn:
            self.actor_optimizer.minimize(self._actor_loss(sample.obs), lr)
            self.target_actor.follow(self.options.tau)
            self.target_critics.follow(self.options.tau)
        return value_loss.detach(), q.mean(), target - q[0]  # one twin's error will do

    def _critic_loss(self, sample: Transitions, normal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and the twins' Q [2, N] and the targets [N] that it compares."""
        o = self.options
        with torch.no_grad():
            action = self.target_actor(sample.next_obs).tanh()
            next_action = o.target_action(action, normal, o.target_noise_std, o.target_noise_clip)
            q1, q2 = self.target_critics(sample.next_obs, next_action).unbind()
            target = o.td_target(sample.reward, o.twin_value(q1, q2), sample.discount)

        q = self.critics(sample.obs, sample.action)
        return losses.weighted_squared_error(q, target, sample.weight), q.detach(), target

    def _actor_loss(self, features: Tensor) -> Tensor:
        """−Q₁(s, μ(s)), and a pull away from the flat ends of the tanh."""
        u = self.actor(features)
        loss = -self.critics.first(features, u.tanh()).mean()
        if self.options.saturation_weight:
            loss = loss + self.options.saturation_weight * u.square().mean()
        return loss

    @in_eval_mode
    def q(self, obs: Tree, action: Tensor) -> Tensor:
        """The lower twin's Q(s, a) for actions on [−1, 1], in the env's own reward units."""
        twins = self.critics(self.encode(obs), self.encode_action(action))
        return self.in_reward_units(twins.amin(0))

    @in_eval_mode
    def value(self, obs: Tree) -> Tensor:
        """Q(s, μ(s))."""
        return self.q(obs, self.actor(self.encode(obs)).tanh())
