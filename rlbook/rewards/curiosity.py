"""Intrinsic rewards: a network's error in predicting something about the next observation."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from rlbook.batch import Batch, minibatches
from rlbook.envs import Spaces
from rlbook.history import Metrics
from rlbook.nets import MLP, Adam, build_torso
from rlbook.nets.modes import eval_mode
from rlbook.nets.torsos import TorsoChoice
from rlbook.normalizers import RunningMoments
from rlbook.rewards.stream import Stream
from rlbook.rules import Count, CountOrZero, Positive, Share, Widths

LIMIT = 5.0  # whitened inputs are clipped here


@dataclass(kw_only=True, eq=False)
class Surprise(Stream):
    """Its reward is a predictor's `error`, which it then learns to lower."""

    episodic: bool = False
    scale: bool | None = True
    warmup: Annotated[int, CountOrZero] = 1000
    """Transitions with no reward, which only give the moments that whiten the inputs."""
    share: Annotated[float, Share] = 0.25
    """The share of each batch's rows, drawn at random, that the predictor trains on."""
    lr: Annotated[float, Positive] = 3e-3
    """The predictor's learning rate."""
    epochs: Annotated[int, Count] = 4
    """The predictor's passes over those rows."""
    minibatch_size: Annotated[int, Count] = 64
    """Rows in each of its gradient steps."""
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of its hidden layers."""

    def build(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.moments = RunningMoments(spaces.n_features, unit=spaces.units())
        self.make_networks()
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        self.optimizer = Adam(trainable, self.lr)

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
        with eval_mode(self):
            x, target = self.example(batch)
            return self.error(x.flatten(0, 1), target.flatten(0, 1)).view(batch.shape)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        metrics: Metrics = {}
        if not self.warming_up:
            metrics = {"loss": self._train_predictor(batch, rng)}
        self.moments.update(self.spaces.features(batch.next_obs))
        return metrics

    def _train_predictor(self, batch: Batch, rng: torch.Generator) -> Tensor:
        count = batch.reward.numel()
        rows = torch.randperm(count, generator=rng)[: math.ceil(self.share * count)]
        with torch.no_grad(), eval_mode(self):  # with dropout, a fixed network would not be fixed
            examples = [x.flatten(0, 1)[rows].unsqueeze(1) for x in self.example(batch)]
        for _ in range(self.epochs):
            for x, target in minibatches(examples, self.minibatch_size, rng):
                loss = self.error(x, target).mean()
                self.optimizer.minimize(loss, self.lr)
        return loss.detach()


@dataclass(kw_only=True, eq=False)
class RND(Surprise):
    """Random network distillation (Burda et al. 2019).

    The reward is the error in predicting a fixed random network's output at s'. That is a function
    of s' alone, so randomness in the env's moves cannot keep the error high.
    """

    torso: TorsoChoice = None
    """What reads images, in both networks."""
    outputs: Annotated[int, Count] = 32
    """The size of the output that is predicted."""

    def make_networks(self) -> None:
        self.fixed = self._network(self.hidden[:1]).requires_grad_(False)
        self.predictor = self._network(self.hidden)

    def example(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x = self.whiten(batch.next_obs)
        return x, self.fixed(x.flatten(0, 1)).unflatten(0, batch.shape)

    def _network(self, hidden: tuple[int, ...]) -> nn.Module:
        torso, shape = build_torso(self.torso, self.spaces)
        head = MLP(math.prod(shape), *hidden, self.outputs, activation="relu")
        if torso is None:
            return head
        return nn.Sequential(torso, nn.Flatten(), head)


@dataclass(kw_only=True, eq=False)
class ForwardDynamics(Surprise):
    """The error in predicting the change in the whitened observation, from s and a.

    Randomness in the env keeps it high for ever: the noisy-TV problem.
    """

    def make_networks(self) -> None:
        size = self.spaces.n_features
        self.predictor = MLP(size + self.spaces.n_actions, *self.hidden, size, activation="relu")

    def example(self, batch: Batch) -> tuple[Tensor, Tensor]:
        state = self.whiten(batch.obs)
        action = self.spaces.action_features(batch.action)
        return torch.cat([state, action], -1), self.whiten(batch.next_obs) - state
