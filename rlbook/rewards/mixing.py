"""An agent's reward streams together: what each one's advantage is made from, and how those add up."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlbook import estimators
from rlbook.agent import Metrics
from rlbook.batch import Batch
from rlbook.envs import Spaces
from rlbook.normalizers import RewardScaler
from rlbook.rewards.curiosity import RND, ForwardDynamics
from rlbook.rewards.discriminator import Discriminator
from rlbook.rewards.stream import Component, EnvReward, OwnReward, Stream
from rlbook.schedules import value_at
from rlbook.validation import suggest

KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (EnvReward, Component, OwnReward, RND, ForwardDynamics, Discriminator)
}


class Signal(NamedTuple):
    """One stream's arguments for an advantage estimator, each [T, B]. Rewards and values are scaled."""

    reward: Tensor
    value: Tensor
    next_value: Tensor
    discount: Tensor
    last: Tensor


class Streams(nn.Module):
    """Named streams, in the order of the critic's heads."""

    def __init__(self, given: Mapping[str, Any] | None, spaces: Spaces, gamma: float, scale: bool) -> None:
        super().__init__()
        self.named = built(given, spaces)
        self.gamma, self.streams = gamma, nn.ModuleList(self.named.values())
        self.parts = [name for name, x in self.named.items() if x.shares_scale and x.scale is None]
        self.scalers = nn.ModuleDict()
        for name, stream in self.named.items():
            if name not in self.parts:
                active = scale if stream.scale is None else stream.scale
                self.scalers[_key(name)] = RewardScaler(self._gamma(stream), active=active)
        # With no stream of its own, the whole reward still sets the scale of its parts.
        lacking = self.parts and not isinstance(self.named.get("env"), EnvReward)
        self.whole = RewardScaler(gamma, active=scale) if lacking else None
        self._paid: dict[str, Tensor] = {}
        self._rows: list[Tensor | None] = []

    def __len__(self) -> int:
        return len(self.named)

    def signals(self, batch: Batch, value: Tensor, next_value: Tensor, fresh: Callable[[Any], Tensor]) -> list[Signal]:
        """Pay for a batch. The values have a column for each stream, and `fresh(obs)` gives them with no memory."""
        self._paid = {name: checked(name, stream.reward(batch), batch) for name, stream in self.named.items()}
        self._rows = [stream.rows(batch) for stream in self.named.values()]
        never, signals = torch.zeros_like(batch.first), []
        if self.whole is not None:
            self.whole(batch.reward, batch.first)
        for name, stream in self.named.items():
            if name not in self.parts:
                self._scaler(name)(self._paid[name], batch.first if stream.episodic else never)

        columns = zip(self.named.items(), self._columns(value), self._columns(next_value), strict=True)
        for index, ((name, stream), v, next_v) in enumerate(columns):
            reward, gamma = self._paid[name] / self._scaler(name).scale, self._gamma(stream)
            if stream.episodic:
                if "absorbing" in batch.extras and gamma < 1:
                    # The loop repeats for ever. One step of it per update would take hundreds to reach this sum.
                    next_v = (reward / (1 - gamma)).where(batch.extras["absorbing"], next_v)
                signals.append(Signal(reward, v, next_v, batch.discount(gamma), batch.last))
                continue
            # Its time runs on, so what follows an episode's end is the first observation of the next.
            tail = next_v[-1:]
            if batch.reset_obs is not None:
                tail = self._columns(fresh(batch.map(lambda x: x[-1:]).reset_obs))[index].where(batch.last[-1:], tail)
            discount = ~never * (gamma if batch.elapsed is None else gamma**batch.elapsed)
            signals.append(Signal(reward, v, torch.cat([v[1:], tail]), discount, never))
        return signals

    def mix(self, advantages: list[Tensor], steps: int) -> tuple[Tensor, Tensor]:
        """The policy's advantage, which is their weighted sum; and all of them, shaped like the critic's output."""
        each = torch.stack(advantages, -1)
        weights = each.new_tensor([value_at(stream.weight, steps) for stream in self.named.values()])
        if any(rows is not None for rows in self._rows):
            every = torch.ones_like(advantages[0], dtype=torch.bool)
            weights = weights * torch.stack([every if rows is None else rows for rows in self._rows], -1)
        return (each * weights).sum(-1), each.squeeze(-1)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        """Let each stream learn. Its metrics, and its mean reward before scaling, are recorded as "NAME/..."."""
        metrics: dict[str, Any] = {}
        for name, stream in self.named.items():
            own = dict(stream.learn(batch, rng)) | ({"reward": self._paid[name].mean()} if name != "env" else {})
            metrics |= {f"{name}/{key}": value for key, value in own.items()}
        return metrics

    def explained_variance(self, value: Tensor, target: Tensor) -> Tensor:
        """The first stream's. Over all heads at once, the gaps between their means would count as explained."""
        return estimators.explained_variance(self._columns(value.detach())[0], self._columns(target)[0])

    def unscaled(self, value: Tensor) -> dict[str, Tensor]:
        """The critic's output by stream, each in the units that it pays in."""
        columns = zip(self.named, self._columns(value.detach()), strict=True)
        return {name: column * self._scaler(name).scale for name, column in columns}

    def heads(self) -> list[str]:
        """What each of the critic's outputs means."""
        return [f"{name} ({'scaled' if self._scaler(name).active else 'raw'})" for name in self.named]

    def _gamma(self, stream: Stream) -> float:
        return self.gamma if stream.gamma is None else stream.gamma

    def _scaler(self, name: str) -> Any:
        return self.scalers[_key(name)] if name not in self.parts else self.whole or self.scalers[_key("env")]

    def _columns(self, value: Tensor) -> tuple[Tensor, ...]:
        return value.unbind(-1) if len(self) > 1 else (value,)


def _key(name: str) -> str:
    return f"of {name}".replace(".", " ")  # a ModuleDict refuses dots, and the names of its own methods


def built(given: Mapping[str, Any] | None, spaces: Spaces) -> dict[str, Stream]:
    """An agent's own copies of the streams, with their networks. "env" comes first, unless it is given as None."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"rewards must name its streams, as in {{'rnd': rl.rewards.RND()}}, not {given!r}.")
    chosen = {"env": EnvReward(), **(given or {})}
    named = {name: _fresh(name, stream) for name, stream in chosen.items() if stream is not None}
    if not named:
        raise ValueError("With rewards={'env': None} there is nothing to learn from. Add a stream.")
    for stream in named.values():
        stream.build(spaces)
    return named


def _fresh(name: str, stream: Any) -> Stream:
    """A copy of a stream, or one built from its settings as a checkpoint holds them."""
    if isinstance(stream, Stream):
        return copy.deepcopy(stream)
    if not isinstance(stream, Mapping) or "kind" not in stream:
        raise ValueError(f"rewards[{name!r}] must be a stream, such as rl.rewards.RND(), not {stream!r}.")
    if (kind := stream["kind"]) not in KINDS:
        raise ValueError(
            f"rewards[{name!r}] is of the kind {kind!r}, which rlbook does not have. {suggest(kind, KINDS)} "
            "To load an agent with a stream of your own, pass all its streams again: rl.load(path, rewards={...})."
        )
    return KINDS[kind](**{key: value for key, value in stream.items() if key != "kind"})


def checked(name: str, reward: Any, batch: Batch) -> Tensor:
    if reward is batch.reward:
        return reward
    if not isinstance(reward, Tensor) or reward.shape != batch.shape:
        shown = f"shape {list(reward.shape)}" if isinstance(reward, Tensor) else type(reward).__name__
        raise ValueError(f"The stream {name!r} paid {shown}. Its reward must return a tensor {list(batch.shape)}.")
    if not reward.isfinite().all():
        raise FloatingPointError(f"The stream {name!r} paid a reward that is not finite.")
    return reward.detach().float()
