"""Quantile regression DQN (Dabney et al. 2018). Chapter 31 builds it.

Acting and the target's timing are in base/q_learning.py.
"""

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
from rlbook.envs import Env
from rlbook.history import Metrics
from rlbook.nets import Target, TorsoMLP
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import Transitions
from rlbook.rules import Count, Limit, NonNegative
from rlbook.schedules import Linear, Scheduled
from rlbook.trees import Tree


@dataclass(kw_only=True, frozen=True)
class QRDQNOptions(QLearningOptions):
    # A quantile's gradient does not grow with its error, so rare endings are slow to show. That
    # calls for longer targets and a higher learning rate than DQN's.
    hidden: tuple[int, ...] = widths((128, 128))
    layer_norm: bool = True
    n_step: int = several_steps(8)
    gradient_period: int = 8
    batch_size: int = 128
    lr: Scheduled = 4e-3
    epsilon: Scheduled = Linear(1.0, 0.05, 2000)
    tau: float = unless("target_period", 1.0, 0.002)
    quantiles: Annotated[int, Count] = 32
    """K: how many quantiles stand for each action's return. Outcomes rarer than 1 / 2K are lost."""
    kappa: Annotated[float, NonNegative] = 0.0
    """κ: errors below this, in scaled rewards, cost a square. Above 0, the quantiles are biased."""
    double: bool = True
    """The critic chooses the next action, and the target network gives its quantiles."""
    max_grad_norm: Annotated[float, Limit] = 10.0
    """A longer gradient is shortened to this."""
    td_target: Equation = hook(estimators.td_target, like="next_value")
    """What each of the next return's quantiles says that this return should have been."""
    quantile_loss: Equation = hook(losses.quantile_loss, over_actions=True)
    """The critic's loss for each sample."""


class QRDQN(QLearningAgent):
    """DQN that learns the distribution of the return, as K equally likely values."""

    options_type = QRDQNOptions
    options: QRDQNOptions

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        shape = (self.spaces.n_actions, o.quantiles)
        design: dict[str, Any] = {"activation": o.activation, "layer_norm": o.layer_norm}
        with self.seeded():
            network = TorsoMLP(self.spaces, o.hidden, shape[0] * shape[1], torso=o.torso, **design)
            self.critic = nn.Sequential(network, nn.Unflatten(-1, shape))  # it gives [..., A, K]
            self.target = Target(self.critic)
        self.optimizer = o.adam(self.critic.parameters(), max_grad_norm=o.max_grad_norm)

    def action_values(self, features: Tensor) -> Tensor:
        return self.critic(features).mean(-1)

    def gradient_step(self, sample: Transitions) -> Metrics:
        loss, q, grad_norm = self._descend(sample, self.now(self.options.lr))
        self.replay.reprioritize(sample.slot, loss)
        return {"value_loss": loss.mean(), "q": self.in_reward_units(q), "grad_norm": grad_norm}

    @compilable
    def _descend(self, sample: Transitions, lr: float) -> tuple[Tensor, Tensor, float]:
        """Step the critic. It returns the losses [N], the mean Q and the gradient's norm."""
        o = self.options
        with torch.no_grad():
            following = self.target(sample.next_obs)
            choosing = self.critic(sample.next_obs) if o.double else following
            next_return = _of_actions(following, choosing.mean(-1).argmax(-1))
            target = o.td_target(sample.reward[:, None], next_return, sample.discount[:, None])

        quantiles = _of_actions(self.critic(sample.obs), sample.action)
        loss = o.quantile_loss(quantiles, target, o.kappa)
        grad_norm = self.optimizer.minimize((sample.weight * loss).mean(), lr)
        return loss.detach(), quantiles.detach().mean(), grad_norm

    @in_eval_mode
    def return_quantiles(self, obs: Tree) -> Tensor:
        """Each action's quantiles [..., A, K] from low to high, in the env's own reward units."""
        return self.in_reward_units(self.critic(self.encode(obs))).sort(-1).values


def _of_actions(quantiles: Tensor, action: Tensor) -> Tensor:
    """From those of every action [N, A, K], those of one action each [N, K]."""
    index = action[:, None, None].expand(-1, 1, quantiles.shape[-1])
    return quantiles.gather(1, index).squeeze(1)
