"""Soft actor-critic (Haarnoja et al. 2018), in its later form with a tuned α. Chapter 10 builds it.

The critics learn from scaled rewards, and α is on that scale too.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import distributions, estimators, losses
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.hooks import Equation, hook
from rlbook.agents.base.off_policy import OffPolicyAgent, OffPolicyOptions, several_steps
from rlbook.distributions import Gaussian
from rlbook.envs import Env
from rlbook.exploration import normal_like
from rlbook.history import Metrics
from rlbook.nets import Target, Temperature
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import Transitions
from rlbook.rules import Finite, Fraction, Positive, Share
from rlbook.schedules import Scheduled
from rlbook.trees import Tree

MOST_ENTROPY = 0.6836  # of a squashed Gaussian, per dimension; the uniform density has ln 2
LOG_STD_RANGE = (-10, 2)  # beyond it, log π and its gradient would overflow
VALUE_DRAWS = 128


@dataclass(kw_only=True, frozen=True)
class SACOptions(OffPolicyOptions):
    # Of these five only the default is new: the rule and the meaning are inherited.
    hidden: tuple[int, ...] = (128, 128)
    layer_norm: bool = True
    n_step: int = several_steps(3)
    gradient_period: int = 2
    lr: Scheduled = 2e-3
    critic_lr: Annotated[Scheduled | None, Positive] = None
    """The critics' own learning rate. None is `lr`."""
    tau: Annotated[float, Share] = 0.02
    """τ: the share of each target network that is replaced when it moves."""
    alpha: Annotated[float | None, Positive] = None
    """α: the worth of a nat of entropy. A number fixes it, in the env's units. None tunes it."""
    initial_alpha: Annotated[float, Positive] = 0.1
    """Where a tuned α starts, in scaled rewards."""
    target_entropy: Annotated[float | None, Finite] = 0.0
    """The entropy that α is tuned for, of actions on [−1, 1]. None is the paper's: minus the action
    size. With that little, a policy often settles for the first safe behaviour that it finds.
    """
    pessimism: Annotated[float, Fraction] = 0.5
    """Where Q lies, from the twins' mean (0) to the lower twin (1, as in the paper). The twins
    differ most on what is untried, so the lower one keeps the policy from trying it.
    """
    td_target: Equation = hook(estimators.td_target)
    """What Q(s, a) should have been."""
    soft_value: Equation = hook(estimators.soft_value)
    """Q plus the entropy bonus, for one drawn action."""
    log_prob: Equation = hook(distributions.squashed_log_prob, over_actions=True)
    """log π(a|s), for an action that tanh has squashed."""


class SAC(OffPolicyAgent):
    """Maximises reward plus α times entropy, with a Gaussian policy that tanh squashes."""

    options_type = SACOptions
    options: SACOptions
    actions = "bounded"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        size = self.spaces.n_actions
        with self.seeded():
            self.actor = o.actor(self.spaces, 2 * size)  # a mean and a log σ for each dimension
            self.critics = o.critics(self.spaces, count=2)
            self.target_critics = Target(self.critics)
            self.temperature = Temperature(o.alpha, o.initial_alpha, _target_entropy(o, size))
        self.actor_optimizer = o.adam(self.actor.parameters())
        self.critic_optimizer = o.adam(self.critics.parameters())
        self.temperature_optimizer = o.adam(self.temperature.parameters(), weight_decay=0.0)

    def gaussian(self, features: Tensor) -> Gaussian:
        """The policy before the tanh."""
        mean, log_std = self.actor(features).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, None]:
        if explore and self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        policy = self.gaussian(self.encode(obs))
        u = policy.sample(self.rng) if explore else policy.mode()
        return u.tanh(), None

    def gradient_step(self, sample: Transitions) -> Metrics:
        """A step for the critics, the actor and α. The sample comes encoded and scaled."""
        o = self.options
        lr = self.now(o.lr)
        critic_lr = lr if o.critic_lr is None else self.now(o.critic_lr)
        alpha = self.temperature.alpha(self.scaler.scale)  # in scaled rewards, as the critics are
        next_noise = normal_like(sample.action, self.rng)
        noise = normal_like(sample.action, self.rng)

        value_loss, q, entropy, error = self._descend(
            sample, next_noise, noise, alpha, lr, critic_lr
        )
        self.replay.reprioritize(sample.slot, error)
        return {
            "value_loss": value_loss,
            "q": self.in_reward_units(q),
            "entropy": entropy,
            "alpha": alpha * self.scaler.scale,  # in the env's reward units
        }

    @compilable
    def _descend(
        self,
        sample: Transitions,
        next_noise: Tensor,
        noise: Tensor,
        alpha: float,
        lr: float,
        critic_lr: float,
    ) -> tuple[Tensor, ...]:
        """Step all three. It returns the critics' loss, their mean Q, the entropy and TD errors."""
        o = self.options
        value_loss, q, target = self._critic_loss(sample, next_noise, alpha)
        self.critic_optimizer.minimize(value_loss, critic_lr)

        policy_loss, entropy = self._actor_loss(sample.obs, noise, alpha)
        self.actor_optimizer.minimize(policy_loss, lr)  # this moves the actor's weights alone

        if o.alpha is None:
            # ln α's gradient is entropy − target, so α falls while the entropy is above its target.
            self.temperature_optimizer.step([self.temperature.gradient(entropy)], lr)
        self.target_critics.follow(o.tau)
        return value_loss.detach(), q.mean(), entropy, target - q[0]  # one twin's error will do

    def _critic_loss(
        self, sample: Transitions, noise: Tensor, alpha: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and the twins' Q [2, N] and the targets [N] that it compares."""
        o = self.options
        with torch.no_grad():
            next_action, log_prob = self._action(sample.next_obs, noise)
            next_q = self._cautious(self.target_critics(sample.next_obs, next_action))
            next_value = o.soft_value(next_q, log_prob, alpha)
            # r + discount V(s'), where the discount is γ, or 0 if the episode terminated
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self.critics(sample.obs, sample.action)
        return losses.weighted_squared_error(q, target, sample.weight), q.detach(), target

    def _actor_loss(self, features: Tensor, noise: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
        """−(Q − α log π) for fresh actions, and the policy's entropy as those actions show it."""
        action, log_prob = self._action(features, noise)
        q = self._cautious(self.critics(features, action))
        loss = -self.options.soft_value(q, log_prob, alpha).mean()
        return loss, -log_prob.detach().mean()

    def _action(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(μ + σ ξ) and log π(a|s). With ξ given, gradients flow through both."""
        policy = self.gaussian(features)
        u = torch.addcmul(policy.mean, policy.std, noise)  # μ + σ ξ
        return u.tanh(), self.options.log_prob(u, policy.mean, policy.log_std)

    def _cautious(self, twins: Tensor) -> Tensor:
        """One Q [...] from the twins' [2, ...]."""
        lower = twins.min(0).values  # as amin, with a cheaper gradient
        if self.options.pessimism == 1:
            return lower
        return torch.lerp(twins.mean(0), lower, self.options.pessimism)

    # Reading the critics

    @in_eval_mode
    def q(self, obs: Tree, action: Tensor) -> Tensor:
        """The soft Q(s, a) for actions on [−1, 1], in the env's own reward units."""
        twins = self.critics(self.encode(obs), self.encode_action(action))
        return self.in_reward_units(self._cautious(twins))

    @torch.no_grad()
    @in_eval_mode
    def value(self, obs: Tree) -> Tensor:
        """The soft value, E[Q − α log π]. It is a mean over draws that are the same each time.

        It uses no hook, so that it works on an agent that was loaded without them.
        """
        features = self.encode(obs)
        policy = self.gaussian(features)
        noise = distributions.even_normals(VALUE_DRAWS, self.spaces.n_actions).to(self.device)
        noise = noise.view(VALUE_DRAWS, *[1] * (features.ndim - 1), -1)  # the same for each state
        u = policy.mean + policy.std * noise

        q = self._cautious(self.critics(features.expand(VALUE_DRAWS, *features.shape), u.tanh()))
        log_prob = distributions.squashed_log_prob(u, policy.mean, policy.log_std)
        alpha = self.temperature.alpha(self.scaler.scale)
        return self.in_reward_units((q - alpha * log_prob).mean(0))


def _target_entropy(options: SACOptions, size: int) -> float:
    if options.target_entropy is None:
        return -size
    if options.target_entropy >= MOST_ENTROPY * size:
        raise ValueError(
            f"target_entropy={options.target_entropy} is out of the policy's reach, so α would "
            f"grow for ever. Choose one below {MOST_ENTROPY * size:.3g}, such as {-size}."
        )
    return options.target_entropy
