"""Behaviour cloning: supervised learning of a demonstrator's actions. Chapter 21 builds it."""

from dataclasses import dataclass
from typing import Annotated, Any

from torch import Tensor

from rlbook import losses
from rlbook.agents.base.adam_options import AdamOptions
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.hooks import Equation, hook
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.history import Metrics
from rlbook.nets import ActorCritic
from rlbook.nets.torsos import TorsoChoice
from rlbook.rules import Positive, Widths
from rlbook.schedules import Scheduled
from rlbook.trees import Tree


@dataclass(kw_only=True, frozen=True)
class BCOptions(AdamOptions):
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of the dense layers."""
    torso: TorsoChoice = None
    """The layers that read images, by name or as a function of the spaces. None chooses."""
    lr: Annotated[Scheduled, Positive] = 3e-3
    """Adam's learning rate."""
    normalize_obs: bool = True
    """Standardise observations by the moments of the data that `rl.fit` has been given."""
    cloning_loss: Equation = hook(losses.cloning_loss)
    """The policy's loss for each sample."""


class BC(Agent):
    """The policy under which recorded actions are most likely. Train it with `rl.fit`."""

    options_type = BCOptions
    options: BCOptions

    def __init__(self, env: Env | Spaces, **options: Any) -> None:
        super().__init__(env, **options)
        with self.seeded():
            self.model = ActorCritic(self.spaces, self.options.hidden, torso=self.options.torso)
            del self.model.critic
        self.optimizer = self.options.adam(self.model.parameters())

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tree, None]:
        policy = self.model.policy(self.encode(obs))
        action = policy.sample(self.rng) if explore else policy.mode()
        return action, None

    def prepare(self, data: Batch) -> None:
        """Add the data to the moments that standardise the inputs."""
        self._count_inputs(data.obs)

    def loss(self, rows: Batch) -> Tensor:
        """The cloning loss of each row, for `rl.fit`."""
        policy = self.model.policy(self.encode(rows.obs))
        return self.options.cloning_loss(policy.log_prob(rows.action))

    def update(self, batch: Batch) -> Metrics:
        raise ValueError(
            "BC learns from demonstrations, and not from its own steps. "
            "Use rl.fit(agent, episodes, epochs)."
        )
