"""Reward streams for agents with a replay: a row's reward is computed each time it is drawn."""

import torch
from torch import Tensor, nn

from rlbook.batch import Batch
from rlbook.envs import Spaces
from rlbook.history import Metrics
from rlbook.rewards.mixture import reward_of
from rlbook.rewards.registry import StreamChoices, build_streams
from rlbook.rewards.stream import Component
from rlbook.schedules import value_at


class Relabeller(nn.Module):
    """Named streams whose weighted sum is the one reward of one critic."""

    def __init__(self, given: StreamChoices, spaces: Spaces) -> None:
        super().__init__()
        self.named = build_streams(given, spaces)
        self.streams = nn.ModuleList(self.named.values())
        for name, stream in self.named.items():
            if isinstance(stream, Component):
                raise ValueError(
                    f"An agent that replays learns from no reward components, so it cannot use "
                    f"{name!r}. Use rl.PPO or rl.A2C."
                )
            if stream.gamma is not None or not stream.episodic or stream.scale:
                raise ValueError(
                    f"An agent that replays has one critic, so the stream {name!r} cannot have a "
                    "discount or a scale of its own. Give it gamma=None, episodic=True and "
                    "scale=False, or use rl.PPO or rl.A2C."
                )

    def reward(self, batch: Batch, steps: int) -> Tensor:
        weighted = [
            value_at(stream.weight, steps) * reward_of(name, stream, batch)
            for name, stream in self.named.items()
        ]
        return torch.stack(weighted).sum(0)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        return {
            f"{name}/{key}": value
            for name, stream in self.named.items()
            for key, value in stream.learn(batch, rng).items()
        }
