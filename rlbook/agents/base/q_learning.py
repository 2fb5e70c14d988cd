"""What Q-learners over discrete actions share: ε-greedy acting, the target's timing, the replay."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor, nn

from rlbook import exploration
from rlbook.agents.base.off_policy import OffPolicyAgent, OffPolicyOptions
from rlbook.batch import Batch
from rlbook.history import Metrics
from rlbook.nets import Target
from rlbook.nets.modes import in_eval_mode
from rlbook.replay import PrioritizedReplay, Replay, Transitions
from rlbook.rules import Count, Fraction, Share
from rlbook.schedules import Linear, Scheduled
from rlbook.trees import Tree


@dataclass(kw_only=True, frozen=True)
class QLearningOptions(OffPolicyOptions):
    """What a Q-learner takes, whatever its network and its loss."""

    horizon: int = 4
    batch_size: int = 64
    capacity: int = 100_000
    lr: Scheduled = 3e-4
    epsilon: Annotated[Scheduled, Fraction] = Linear(1.0, 0.05, 10_000)
    """ε: the chance of a uniform action."""
    tau: Annotated[float, Share] = 1.0
    """τ: the share of each target network that is replaced when it moves."""
    target_period: Annotated[int | None, Count] = None
    """Transitions between the target's moves. None is 100 if `tau` is 1, and otherwise 1."""
    prioritized: bool = False
    """Replay a transition more often the larger its TD error was."""
    priority_exponent: Annotated[float, Fraction] = 0.6
    """Prioritised replay's α: 0 is uniform."""
    importance_exponent: Annotated[Scheduled, Fraction] = Linear(0.4, 1.0, 100_000)
    """Prioritised replay's β: 1 makes up fully for how a sample was drawn."""


class QLearningAgent(OffPolicyAgent):
    """Build `self.critic` and `self.target`, an `rl.nets.Target` of it, and write `gradient_step`.

    If the critic gives something other than Q, such as quantiles, write `action_values` too.
    """

    options_type = QLearningOptions
    options: QLearningOptions
    actions = "discrete"
    critic: nn.Module
    target: Target

    def action_values(self, features: Tensor) -> Tensor:
        """Q(s, a) for every action [..., A], in scaled rewards, from encoded observations."""
        return self.critic(features)

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, None]:
        action = self.action_values(self.encode(obs)).argmax(-1)
        if explore:
            n_actions = self.spaces.n_actions
            action = exploration.epsilon_greedy(action, n_actions, self._epsilon(), self.rng)
        return action, None

    def update(self, batch: Batch) -> Metrics:
        self._move_target(batch.reward.numel())
        metrics = super().update(batch)
        return {**metrics, "epsilon": self._epsilon()}

    def make_replay(self) -> Replay:
        o = self.options
        if o.prioritized:
            return PrioritizedReplay(
                o.capacity, gamma=o.gamma, n_step=o.n_step, priority_exponent=o.priority_exponent
            )
        return super().make_replay()

    def sample(self) -> Transitions:
        if isinstance(self.replay, PrioritizedReplay):
            beta = self.now(self.options.importance_exponent)
            return self.replay.sample(self.options.batch_size, self.rng, beta)
        return super().sample()

    @in_eval_mode
    def q(self, obs: Tree) -> Tensor:
        """Q(s, a) for every action [..., A], in the env's own reward units."""
        return self.in_reward_units(self.action_values(self.encode(obs)))

    def value(self, obs: Tree) -> Tensor:
        """max_a Q(s, a)."""
        return self.q(obs).amax(-1)

    def _epsilon(self) -> float:
        if self.warming_up:
            return 1.0
        return self.now(self.options.epsilon)

    def _move_target(self, new_transitions: int) -> None:
        """Make the moves that fell due during a batch. The period need not be a multiple of it."""
        o = self.options
        period = o.target_period or (100 if o.tau == 1 else 1)
        moves = (self.seen + new_transitions) // period - self.seen // period
        if moves:
            self.target.follow(1 - (1 - o.tau) ** moves)  # as that many moves by τ
