"""Soft actor-critic for discrete actions (Christodoulou 2019). Chapter 10 builds it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import estimators, losses
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.hooks import Equation, hook
from rlbook.agents.base.off_policy import OffPolicyAgent, OffPolicyOptions, several_steps
from rlbook.distributions import Categorical
from rlbook.envs import Env
from rlbook.history import Metrics
from rlbook.nets import Target, Temperature
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import Transitions
from rlbook.rules import Finite, Positive, Share
from rlbook.schedules import Linear, Scheduled
from rlbook.trees import Tree


@dataclass(kw_only=True, frozen=True)
class DiscreteSACOptions(OffPolicyOptions):
    horizon: int = 4
    hidden: tuple[int, ...] = (128, 128)
    layer_norm: bool = True
    n_step: int = several_steps(5)
    gradient_period: int = 8
    lr: Scheduled = 2e-3
    capacity: int = 100_000
    tau: Annotated[float, Share] = 0.02
    """τ: the share of each target network that is replaced when it moves."""
    alpha: Annotated[float | None, Positive] = None
    """α: the worth of a nat of entropy. A number fixes it, in the env's units. None tunes it."""
    initial_alpha: Annotated[float, Positive] = 1.0
    """Where a tuned α starts, in scaled rewards. From lower, the policy settles too soon."""
    target_entropy: Annotated[float | None, Finite] = None
    """The entropy that α is tuned for. None is `entropy_fraction` of the most, ln A."""
    entropy_fraction: Annotated[Scheduled, Share] = Linear(0.5, 0.25, 100_000)
    """That fraction. Much entropy finds the first reward, and less then makes for fine control."""
    relative_entropy: bool = True
    """Count the entropy bonus from its most, ln A, so that it gives no reason to dawdle."""
    forward_kl: bool = True
    """Add KL(softmax(Q / α) ‖ π) to the policy's loss. It revives an action that π dropped."""
    td_target: Equation = hook(estimators.td_target)
    """What Q(s, a) should have been."""
    expected_soft_value: Equation = hook(estimators.expected_soft_value, over_actions=True)
    """Q plus the entropy bonus, as a mean over the policy's actions."""
    softmax_kl: Equation = hook(losses.softmax_kl, over_actions=True)
    """The policy's loss for each sample."""


class DiscreteSAC(OffPolicyAgent):
    """SAC with a sum over all actions wherever the continuous one must draw a sample."""

    options_type = DiscreteSACOptions
    options: DiscreteSACOptions
    actions = "discrete"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        count = self.spaces.n_actions
        with self.seeded():
            self.actor = o.actor(self.spaces, count)
            self.critics = o.critics(self.spaces, count=2)
            self.target_critics = Target(self.critics)
            self.temperature = Temperature(o.alpha, o.initial_alpha, self._target_entropy())
        self.actor_optimizer = o.adam(self.actor.parameters())
        self.critic_optimizer = o.adam(self.critics.parameters())
        self.temperature_optimizer = o.adam(self.temperature.parameters(), weight_decay=0.0)

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, None]:
        if explore and self.warming_up:
            return self.random_action(self.spaces.count(obs)), None
        policy = Categorical(self.actor(self.encode(obs)))
        action = policy.sample(self.rng) if explore else policy.mode()
        return action, None

    def gradient_step(self, sample: Transitions) -> Metrics:
        o = self.options
        lr = self.now(o.lr)
        alpha = self.temperature.alpha(self.scaler.scale)
        target_entropy = self._target_entropy()
        self.temperature.target_entropy = target_entropy

        value_loss, q, entropy, error = self._descend(sample, alpha, target_entropy, lr)
        self.replay.reprioritize(sample.slot, error)
        return {
            "value_loss": value_loss,
            "q": self.in_reward_units(q),
            "entropy": entropy,
            "alpha": alpha * self.scaler.scale,
        }

    @compilable
    def _descend(
        self, sample: Transitions, alpha: float, target_entropy: float, lr: float
    ) -> tuple[Tensor, ...]:
        """Step all three. It returns the critics' loss, their mean Q, the entropy and TD errors."""
        o = self.options
        target = self._target(sample, alpha)
        value_loss, q, all_q = self._critic_loss(sample, target)
        self.critic_optimizer.minimize(value_loss, lr)

        policy_loss, entropy = self._actor_loss(sample.obs, all_q.amin(0), alpha)
        self.actor_optimizer.minimize(policy_loss, lr)

        if o.alpha is None:  # α falls while the entropy is above its target, and rises below it
            gradient = self.temperature.gradient(entropy, target_entropy)
            self.temperature_optimizer.step([gradient], lr)
        self.target_critics.follow(o.tau)
        return value_loss.detach(), q.mean(), entropy, target - q[0]  # one twin's error will do

    @torch.no_grad()
    def _target(self, sample: Transitions, alpha: float) -> Tensor:
        """What Q(s, a) should have been, [N]."""
        o = self.options
        log_probs = self.actor(sample.next_obs).log_softmax(-1)
        next_q = self.target_critics(sample.next_obs).amin(0)  # the lower twin
        next_value = o.expected_soft_value(next_q, log_probs, alpha) - alpha * self._entropy_zero()
        return o.td_target(sample.reward, next_value, sample.discount)

    def _target_entropy(self) -> float:
        o = self.options
        count = self.spaces.n_actions
        most = math.log(count)
        if o.target_entropy is None:
            target = self.now(o.entropy_fraction) * most
            if target == most > 0:
                raise ValueError("entropy_fraction must be below 1, or α would rise for ever.")
            return target
        if not 0 < o.target_entropy < most:
            raise ValueError(
                f"target_entropy={o.target_entropy} is out of the policy's reach, so α would "
                f"never settle. With {count} actions, choose one between 0 and {most:.3g}."
            )
        return o.target_entropy

    def _entropy_zero(self) -> float:
        """The entropy that earns no bonus."""
        return math.log(self.spaces.n_actions) if self.options.relative_entropy else 0.0

    def _critic_loss(self, sample: Transitions, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and the twins' Q of the actions taken [2, N] and of all actions [2, N, A]."""
        all_q = self.critics(sample.obs)
        taken = sample.action.expand(2, -1).unsqueeze(-1)
        q = all_q.gather(-1, taken).squeeze(-1)
        return losses.weighted_squared_error(q, target, sample.weight), q.detach(), all_q.detach()

    def _actor_loss(self, features: Tensor, q: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
        """The policy's distance from softmax(Q / α), for Q [N, A], and its entropy."""
        policy = Categorical(self.actor(features))
        forward_kl: Tensor | float = 0.0
        if self.options.forward_kl:
            # The paper's loss weighs each action by π, so its gradient vanishes where π is near 0.
            best = (q / alpha).log_softmax(-1)
            forward_kl = (best.exp() * (best - policy.log_probs)).sum(-1)
        loss = self.options.softmax_kl(policy.log_probs, q, alpha) + forward_kl
        return loss.mean(), policy.entropy().detach().mean()

    # Reading the critics

    @in_eval_mode
    def q(self, obs: Tree) -> Tensor:
        """The lower twin's soft Q(s, a) for every action [..., A], in the env's reward units."""
        return self.in_reward_units(self.critics(self.encode(obs)).amin(0))

    @in_eval_mode
    def value(self, obs: Tree) -> Tensor:
        """The soft value, Σ_a π(a|s) (Q − α log π), less α ln A with `relative_entropy`."""
        log_probs = self.actor(self.encode(obs)).detach().log_softmax(-1)
        scale = self.scaler.scale
        alpha = self.temperature.alpha(scale) * scale  # in the env's units, as `q` is
        soft_value = estimators.expected_soft_value(self.q(obs), log_probs, alpha)
        return soft_value - alpha * self._entropy_zero()
