"""Deep Q-networks (Mnih et al. 2015), with four later additions that combine freely.

They are double Q-learning, a dueling network, n-step targets and prioritised replay. Chapter 08
builds it. Acting and the target's timing are in base/q_learning.py.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from rlbook import estimators, losses
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.defaults import unless, widths
from rlbook.agents.base.hooks import Equation, hook
from rlbook.agents.base.off_policy import several_steps
from rlbook.agents.base.q_learning import QLearningAgent, QLearningOptions
from rlbook.envs import Env, Spaces
from rlbook.history import Metrics
from rlbook.nets import QNetwork, Target
from rlbook.nets.critics import own_q_network
from rlbook.replay import Transitions
from rlbook.rules import Limit
from rlbook.schedules import Linear, Scheduled


@dataclass(kw_only=True, frozen=True)
class DQNOptions(QLearningOptions):
    # With the paper's one-step targets and plain layers, DQN finds a policy and loses it again.
    hidden: tuple[int, ...] = widths((128, 128))
    layer_norm: bool = True
    n_step: int = several_steps(5)
    gradient_period: int = 8
    batch_size: int = 256
    lr: Scheduled = 1e-3
    epsilon: Scheduled = Linear(1.0, 0.05, 2000)  # random actions blur n-step targets
    tau: float = unless("target_period", 1.0, 0.002)
    double: bool = True
    """The critic chooses the next action, and the target network values it."""
    dueling: bool = False
    """The network gives a state's value and the actions' advantages, and adds them."""
    model: Callable[[Spaces], nn.Module] | None = None
    """A function of the spaces that builds the whole network, from features [N, F] to Q [N, A]."""
    error_clip: Annotated[float, Limit] = math.inf
    """The TD error at which the Huber loss turns straight."""
    max_grad_norm: Annotated[float, Limit] = 10.0
    """A longer gradient is shortened to this."""
    td_target: Equation = hook(estimators.td_target)
    """What Q(s, a) should have been."""
    double_q_value: Equation = hook(estimators.double_q_value, over_actions=True)
    """The value of the next state."""
    td_loss: Equation = hook(losses.huber_loss)
    """The critic's loss for each sample."""


class DQN(QLearningAgent):
    """Q-learning on replayed transitions, against a target network that holds still."""

    options_type = DQNOptions
    options: DQNOptions

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        with self.seeded():
            self.critic = _network(o, self.spaces)
            self.target = Target(self.critic)
        self.optimizer = o.adam(self.critic.parameters(), max_grad_norm=o.max_grad_norm)

    def gradient_step(self, sample: Transitions) -> Metrics:
        loss, q, error, grad_norm = self._descend(sample, self.now(self.options.lr))
        self.replay.reprioritize(sample.slot, error)
        return {"value_loss": loss, "q": self.in_reward_units(q), "grad_norm": grad_norm}

    @compilable
    def _descend(self, sample: Transitions, lr: float) -> tuple[Tensor, Tensor, Tensor, float]:
        """Step the critic. It returns the loss, the mean Q, TD errors and the gradient's norm."""
        loss, q, target = self._critic_loss(sample)
        grad_norm = self.optimizer.minimize(loss, lr)
        return loss.detach(), q.mean(), target - q, grad_norm

    def _critic_loss(self, sample: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, and the Q [N] and the targets [N] that it compares."""
        o = self.options
        with torch.no_grad():
            target_q = self.target(sample.next_obs)
            choosing_q = self.critic(sample.next_obs) if o.double else target_q
            next_value = o.double_q_value(choosing_q, target_q)
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self.critic(sample.obs).gather(-1, sample.action.unsqueeze(-1)).squeeze(-1)
        loss = (sample.weight * o.td_loss(q, target, o.error_clip)).mean()
        return loss, q.detach(), target


def _network(options: DQNOptions, spaces: Spaces) -> nn.Module:
    if options.model is None:
        return QNetwork(
            spaces,
            options.hidden,
            dueling=options.dueling,
            torso=options.torso,
            activation=options.activation,
            layer_norm=options.layer_norm,
        )
    if options.dueling or options.torso is not None:
        raise ValueError("model= is the whole network. Leave out dueling= and torso=.")
    return own_q_network(options.model, spaces)
