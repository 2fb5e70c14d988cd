"""Bonuses for surprise: a network's error in predicting something about the next observation."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlbook import seeding
from rlbook.agent import Metrics
from rlbook.batch import Batch, minibatches
from rlbook.envs import Spaces
from rlbook.nets import MLP, Adam, build_torso
from rlbook.nets.torsos import TorsoChoice
from rlbook.normalizers import RunningMoments
from rlbook.rewards.stream import Stream
from rlbook.schedules import Linear

LIMIT = 5.0  # whitened inputs are clipped here


@dataclass(kw_only=True, eq=False)
class Surprise(Stream):
    """Pays `error`, and then learns to lower it on a random `share` of the rows.

    For the first `warmup` transitions, in which a new policy is nearly uniform, it pays nothing and only gathers the
    mean and deviation that whiten its inputs.
    """

    episodic: bool = False
    scale: bool | None = True
    warmup: int = 1000
    share: float = 0.25
    lr: float = 3e-3
    epochs: int = 4
    minibatch_size: int = 64
    hidden: tuple[int, ...] = (64, 64)

    def build(self, spaces: Spaces) -> None:
        if isinstance(self.lr, Linear):
            raise ValueError(f"The lr of {type(self).__name__} cannot follow a schedule. Give it a number.")
        self.spaces, self.moments = spaces, RunningMoments(spaces.n_features, unit=spaces.units())
        self.make_networks()
        self.optimizer = Adam((weight for weight in self.parameters() if weight.requires_grad), self.lr)

    def make_networks(self) -> None:
        """Set `predictor`, and whatever `example` needs."""
        raise NotImplementedError

    def example(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The predictor's input and its target, for each row."""
        raise NotImplementedError

    def error(self, x: Tensor, target: Tensor) -> Tensor:
        """The predictor's mean squared error on rows [N, ...]."""
        return (self.get_submodule("predictor")(x) - target).square().mean(-1)

    def whiten(self, obs: Tensor) -> Tensor:
        return self.moments(self.spaces.features(obs)).clamp(-LIMIT, LIMIT)

    @property
    def warming_up(self) -> bool:
        return bool(self.moments.count < max(self.warmup, 1))

    @torch.no_grad()
    def reward(self, batch: Batch) -> Tensor:
        if self.warming_up:
            return torch.zeros_like(batch.reward)
        with seeding.evaluating(self):
            return self.error(*(x.flatten(0, 1) for x in self.example(batch))).view(batch.shape)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        metrics: Metrics = {}
        if not self.warming_up:
            count = batch.reward.numel()
            rows = torch.randperm(count, generator=rng)[: math.ceil(self.share * count)]
            with torch.no_grad(), seeding.evaluating(self):  # with dropout, a fixed network would not be fixed
                data = [x.flatten(0, 1)[rows].unsqueeze(1) for x in self.example(batch)]
            for _ in range(self.epochs):
                for x, target in minibatches(data, self.minibatch_size, rng):
                    self.optimizer.minimize(loss := self.error(x, target).mean(), self.lr)
            metrics = {"loss": loss.detach()}
        self.moments.update(self.spaces.features(batch.next_obs))
        return metrics


@dataclass(kw_only=True, eq=False)
class RND(Surprise):
    """Random network distillation (Burda et al. 2019): the error in predicting a fixed random network's output at s'.

    That is a function of s' alone, so no chance in the env's moves can keep the error high.
    """

    torso: TorsoChoice = None
    outputs: int = 32

    def make_networks(self) -> None:
        self.fixed, self.predictor = self._network(1).requires_grad_(False), self._network(len(self.hidden))

    def _network(self, depth: int) -> nn.Module:
        torso, shape = build_torso(self.torso, self.spaces)
        head = MLP(math.prod(shape), *self.hidden[:depth], self.outputs, activation="relu")
        return head if torso is None else nn.Sequential(torso, nn.Flatten(), head)

    def example(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x = self.whiten(batch.next_obs)
        return x, self.fixed(x.flatten(0, 1)).unflatten(0, batch.shape)


@dataclass(kw_only=True, eq=False)
class ForwardDynamics(Surprise):
    """The error in predicting the change in the whitened observation, from s and a. Chance keeps it high for ever."""

    def make_networks(self) -> None:
        size = self.spaces.n_features
        self.predictor = MLP(size + self.spaces.n_actions, *self.hidden, size, activation="relu")

    def example(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x = self.whiten(batch.obs)
        return torch.cat([x, self.spaces.action_features(batch.action)], -1), self.whiten(batch.next_obs) - x
