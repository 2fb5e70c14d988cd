"""Deep Q-networks (Mnih et al. 2015), with four later additions that combine freely. Chapter 08 builds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlbook import estimators, exploration, losses
from rlbook.agent import Metrics, reading
from rlbook.batch import Batch
from rlbook.envs import Env
from rlbook.nets import Adam, QNetwork, Target
from rlbook.nets.torsos import TorsoChoice
from rlbook.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.options import hook
from rlbook.replay import PrioritizedReplay, Replay, Transitions
from rlbook.schedules import Linear, Scheduled


@dataclass(kw_only=True, frozen=True)
class DQNOptions(OffPolicyOptions):
    horizon: int = 4
    batch_size: int = 64
    capacity: int = 100_000
    lr: Scheduled = 3e-4
    torso: TorsoChoice = None
    epsilon: Scheduled = Linear(1.0, 0.05, 10_000)
    tau: float = 1.0
    target_period: int | None = None  # in transitions; None is 100 for a whole copy, and 1 if tau < 1
    error_clip: float = math.inf
    max_grad_norm: float = 10.0
    double: bool = True
    dueling: bool = False
    n_step: int = 1
    prioritized: bool = False
    priority_exponent: float = 0.6
    importance_exponent: Scheduled = Linear(0.4, 1.0, 100_000)
    td_target: Callable[..., Tensor] = hook(estimators.td_target)
    double_q_value: Callable[..., Tensor] = hook(estimators.double_q_value, over_actions=True)
    td_loss: Callable[..., Tensor] = hook(losses.huber_loss)


class DQN(OffPolicyAgent):
    """Q-learning on replayed transitions, against a target network that holds still."""

    options_type = DQNOptions
    options: DQNOptions
    actions = "discrete"

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        with self.seeded():
            self.critic = QNetwork(self.spaces, o.hidden, dueling=o.dueling, torso=o.torso)
            self.target = Target(self.critic)
        self.optimizer = Adam(self.critic.parameters(), max_grad_norm=o.max_grad_norm)
        self.replay = (
            PrioritizedReplay(o.capacity, gamma=o.gamma, n_step=o.n_step, priority_exponent=o.priority_exponent)
            if o.prioritized
            else Replay(o.capacity, gamma=o.gamma, n_step=o.n_step)
        )

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, None]:
        greedy = self.critic(self.encode(obs)).argmax(-1)
        if not explore:
            return greedy, None
        epsilon = 1.0 if self.warming_up else self.now(self.options.epsilon)
        return exploration.epsilon_greedy(greedy, self.spaces.n_actions, epsilon, self.rng), None

    @reading
    def q(self, obs: Any) -> Tensor:
        """Q(s, a) for every action [..., A], in the env's own reward units."""
        return self.in_reward_units(self.critic(self.encode(obs)))

    def value(self, obs: Any) -> Tensor:
        """max_a Q(s, a)."""
        return self.q(obs).amax(-1)

    def sample(self) -> Transitions:
        if isinstance(self.replay, PrioritizedReplay):
            return self.replay.sample(self.options.batch_size, self.rng, self.now(self.options.importance_exponent))
        return super().sample()

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        # Count the syncs that fell due while the batch was collected: a period need not be a multiple of it.
        period = o.target_period or (100 if o.tau == 1 else 1)
        if due := (self.seen + batch.reward.numel()) // period - self.seen // period:
            self.target.follow(1 - (1 - o.tau) ** due)
        return {**super().update(batch), "epsilon": 1.0 if self.warming_up else self.now(o.epsilon)}

    def gradient_step(self, sample: Transitions) -> Metrics:
        o = self.options
        with torch.no_grad():
            target_q = self.target(sample.next_obs)
            choosing_q = self.critic(sample.next_obs) if o.double else target_q
            target = o.td_target(sample.reward, o.double_q_value(choosing_q, target_q), sample.discount)

        q = self.critic(sample.obs).gather(-1, sample.action.unsqueeze(-1)).squeeze(-1)
        loss = (sample.weight * o.td_loss(q, target, o.error_clip)).mean()
        grad_norm = self.optimizer.minimize(loss, self.now(o.lr))
        if o.prioritized:
            self.replay.reprioritize(sample.slot, target - q.detach())
        return {"value_loss": loss, "q": self.in_reward_units(q).mean(), "grad_norm": grad_norm}
