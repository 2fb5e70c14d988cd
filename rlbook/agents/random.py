"""The score to beat."""

from torch import Tensor

from rlbook.agents.base.agent import Agent
from rlbook.agents.base.options import Options
from rlbook.batch import Batch
from rlbook.history import Metrics
from rlbook.trees import Tree


class RandomAgent(Agent):
    """Uniform legal actions, whether or not it explores. With no bounds, from [−1, 1]."""

    options_type = Options

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tree, None]:
        features = self.encode(obs) if self.spaces.masks else None  # the masks are among them
        return self.spaces.random_action(self.spaces.count(obs), self.rng, features), None

    def update(self, batch: Batch) -> Metrics:
        return {}
