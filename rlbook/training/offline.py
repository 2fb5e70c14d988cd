"""What `rl.fit` does for an agent that learns from a replay: the dataset becomes its replay."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rlbook._utils import seeding
from rlbook.agents.base.off_policy import OffPolicyAgent
from rlbook.batch import Batch
from rlbook.episodes import Episodes
from rlbook.schedules import Scheduled, value_at
from rlbook.training.continuity import note_dataset


class OfflineLearner:
    """An agent and a dataset. The agent's own replay is neither read nor changed."""

    def __init__(
        self, agent: OffPolicyAgent, data: object, size: int | None, lr: Scheduled | None
    ) -> None:
        batch = _transitions_in(data, agent)
        count = batch.reward.numel()
        self.agent = agent
        self.size = size or agent.options.batch_size
        self.lr = lr
        self.steps_per_epoch = math.ceil(count / self.size)
        self.step = 0

        with _lent(agent, capacity=count):
            self.replay = agent.make_replay()

        # The networks learn from normalised inputs and rewards, so the scales must come first.
        batch = batch.map(lambda x: x.to(agent.device))
        agent._count_inputs(batch.obs)
        note_dataset(agent)
        with self._on_dataset():
            agent.store(batch)

    def epoch(self) -> dict[str, float]:
        """Draw about as many rows as the dataset has, and return each metric's mean."""
        agent = self.agent
        values = defaultdict(list)
        layer_seed = seeding.derive(agent.options.seed, "layers", agent.steps)
        with seeding.torch_seeded(layer_seed, agent.device):
            for _ in range(self.steps_per_epoch):
                with self._on_dataset():
                    metrics = agent.learn_offline()
                self.step += 1
                agent.steps += 1
                for name, value in metrics.items():
                    values[name].append(float(value.item() if hasattr(value, "item") else value))
        return {name: sum(each) / len(each) for name, each in values.items()}

    @contextmanager
    def _on_dataset(self) -> Iterator[None]:
        agent = self.agent
        rate = {} if self.lr is None else {"lr": value_at(self.lr, self.step)}
        own = agent.replay
        agent.replay = self.replay
        try:
            with _lent(agent, batch_size=self.size, **rate):
                yield
        finally:
            agent.replay = own


@contextmanager
def _lent(agent: OffPolicyAgent, **options: Any) -> Iterator[None]:
    """The agent has these options for the length of the block."""
    own = agent.options
    agent.options = replace(own, **options)
    try:
        yield
    finally:
        agent.options = own


def _transitions_in(data: object, agent: OffPolicyAgent) -> Batch:
    if isinstance(data, Episodes):
        data.require(agent.spaces)
        return data.batch()
    if isinstance(data, Batch):
        return data
    raise ValueError(
        f"{type(agent).__name__} learns from transitions, so give Episodes or a Batch, not "
        f"{type(data).__name__}. rl.demonstrate records some, and rl.read_episodes reads them."
    )
