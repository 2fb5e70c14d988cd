"""Implicit Q-learning (Kostrikov et al. 2021), for learning from a dataset. Chapter 29 builds it.

Train it with `rl.fit`. Afterwards, `rl.train` goes on in an env.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import estimators, losses
from rlbook.agents.base.compiler import compilable
from rlbook.agents.base.hooks import Equation, hook
from rlbook.agents.base.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.distributions import Categorical, Gaussian
from rlbook.envs import Env
from rlbook.history import Metrics
from rlbook.nets import Target, TorsoMLP
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import Transitions
from rlbook.rules import NonNegative, Number, Positive, Share
from rlbook.schedules import Scheduled
from rlbook.trees import Tree

Expectile = Number("a number between 0 and 1", lambda x: 0 < x < 1)
LOG_STD_RANGE = (-5, 2)  # data with no noise would otherwise drive σ to 0


@dataclass(kw_only=True, frozen=True)
class IQLOptions(OffPolicyOptions):
    hidden: tuple[int, ...] = (128, 128)
    batch_size: int = 256
    gradient_period: int = 4
    lr: Scheduled = 1e-3
    tau: Annotated[float, Share] = 0.05
    """τ: the share of each target network that is replaced when it moves."""
    expectile: Annotated[float, Expectile] = 0.8
    """Which expectile of Q, over the data's actions, V is: 0.5 is the mean, and 1 the maximum."""
    beta: Annotated[float, NonNegative] = 3.0
    """β: how strongly the policy prefers actions of high advantage. 0 is behaviour cloning."""
    max_weight: Annotated[float, Positive] = 100.0
    """The most that one action can weigh in the policy's loss."""
    td_target: Equation = hook(estimators.td_target)
    """What Q(s, a) should have been."""
    expectile_loss: Equation = hook(losses.expectile_loss)
    """V's loss for each sample."""
    advantage_weight: Equation = hook(losses.advantage_weight)
    """Each action's weight in the policy's loss."""


class IQL(OffPolicyAgent):
    """Q-learning that never asks its critics about an action which the data lacks."""

    options_type = IQLOptions
    options: IQLOptions
    actions = "discrete or bounded"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        size = self.spaces.n_actions
        design: dict[str, Any] = {"activation": o.activation, "layer_norm": o.layer_norm}
        with self.seeded():
            self.critics = o.critics(self.spaces, count=2)
            self.target_critics = Target(self.critics)
            self.state_value = TorsoMLP(self.spaces, o.hidden, 1, torso=o.torso, **design)
            self.actor = o.actor(self.spaces, size)
            self.log_std = None if self.spaces.discrete else torch.nn.Parameter(torch.zeros(size))
        # The three losses share no weight, so one step down their sum is a step down each.
        self.optimizer = o.adam(x for x in self.parameters() if x.requires_grad)

    def policy(self, features: Tensor) -> Categorical | Gaussian:
        """π(·|s), from encoded observations."""
        if self.log_std is None:
            return Categorical(self.actor(features))
        return Gaussian(self.actor(features).tanh(), self.log_std.clamp(*LOG_STD_RANGE))

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, None]:
        policy = self.policy(self.encode(obs))
        if not explore:
            return policy.mode(), None
        action = policy.sample(self.rng)
        return action if self.spaces.discrete else action.clamp(-1, 1), None

    def gradient_step(self, sample: Transitions) -> Metrics:
        terms, q, error = self._descend(sample, self.now(self.options.lr))
        self.replay.reprioritize(sample.slot, error)
        return {**terms, "q": self.in_reward_units(q)}

    @compilable
    def _descend(self, sample: Transitions, lr: float) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Step all the networks. It returns the three losses, the mean Q and the TD errors."""
        o = self.options
        with torch.no_grad():
            slow_q = self._taken(self.target_critics, sample).amin(0)
            next_value = self.state_value(sample.next_obs).squeeze(-1)
            target = o.td_target(sample.reward, next_value, sample.discount)

        q = self._taken(self.critics, sample)
        advantage = slow_q - self.state_value(sample.obs).squeeze(-1)
        weight = o.advantage_weight(advantage.detach(), o.beta, o.max_weight)
        log_prob = self.policy(sample.obs).log_prob(sample.action)
        terms = {
            "value_loss": losses.weighted_squared_error(q, target, sample.weight),
            "expectile_loss": (sample.weight * o.expectile_loss(advantage, o.expectile)).mean(),
            "policy_loss": -(sample.weight * weight * log_prob).mean(),
        }
        self.optimizer.minimize(torch.stack(list(terms.values())).sum(), lr)
        self.target_critics.follow(o.tau)

        q = q.detach()
        return {name: term.detach() for name, term in terms.items()}, q.mean(), target - q[0]

    def _taken(self, critics: torch.nn.Module, sample: Transitions) -> Tensor:
        """The twins' Q [2, N] of the actions in the sample."""
        if not self.spaces.discrete:
            return critics(sample.obs, sample.action)
        taken = sample.action.expand(2, -1).unsqueeze(-1)
        return critics(sample.obs).gather(-1, taken).squeeze(-1)

    @in_eval_mode
    def q(self, obs: Tree, action: Tensor | None = None) -> Tensor:
        """The lower twin's Q in the env's units: of every discrete action, or of these on [−1, 1].

        It means nothing for an action unlike those in the data.
        """
        if self.spaces.discrete != (action is None):
            raise ValueError(
                "Call q(obs) for discrete actions, which gives the Q of each, and q(obs, action) "
                f"for continuous ones. This agent's are {self.spaces.action}."
            )
        actions = [] if action is None else [self.encode_action(action)]
        return self.in_reward_units(self.critics(self.encode(obs), *actions).amin(0))

    @in_eval_mode
    def value(self, obs: Tree) -> Tensor:
        """V(s), in the env's own reward units."""
        return self.in_reward_units(self.state_value(self.encode(obs)).squeeze(-1))
