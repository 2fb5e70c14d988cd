"""An on-policy agent's reward streams: what each advantage is made from, and how they add up."""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from rlbook import estimators
from rlbook._utils.checks import shape_or_type
from rlbook.batch import Batch
from rlbook.envs import Spaces
from rlbook.history import Metrics
from rlbook.normalizers import ReturnStatistics, RewardScaler
from rlbook.rewards.registry import StreamChoices, build_streams
from rlbook.rewards.stream import EnvReward, Stream
from rlbook.schedules import value_at
from rlbook.trees import Tree, tree_map


class Signal(NamedTuple):
    """One stream's arguments for an advantage estimator, each [T, B]. Rewards are scaled."""

    reward: Tensor
    value: Tensor
    next_value: Tensor
    discount: Tensor
    last: Tensor


class Streams(nn.Module):
    """Named streams, in the order of the critic's heads.

    An update calls `signals`, then `mix`, then `learn`, for the same batch.
    """

    def __init__(
        self, given: StreamChoices | None, spaces: Spaces, gamma: float, scale: bool
    ) -> None:
        super().__init__()
        self.named = build_streams(given, spaces)
        self.streams = nn.ModuleList(self.named.values())
        self.gamma = gamma

        # The parts of the env's reward share its scaler, so that they still add up.
        self.parts = [name for name, x in self.named.items() if x.shares_scale and x.scale is None]
        self.scalers = nn.ModuleDict()
        for name, stream in self.named.items():
            if name not in self.parts:
                active = scale if stream.scale is None else stream.scale
                self.scalers[_key(name)] = RewardScaler(self._gamma(stream), active=active)
        self.whole = None  # their scaler, where the env's reward is no stream itself
        if self.parts and not isinstance(self.named.get("env"), EnvReward):
            self.whole = RewardScaler(gamma, active=scale)

        # What `signals` found out about the latest batch.
        self._rewards: dict[str, Tensor] = {}
        self._rows: list[Tensor | None] = []
        self._statistics: dict[str, ReturnStatistics] = {}

    def __len__(self) -> int:
        return len(self.named)

    def signals(
        self, batch: Batch, value: Tensor, next_value: Tensor, start_value: Callable[[Tree], Tensor]
    ) -> list[Signal]:
        """Each stream's scaled rewards for a batch, with its column of the values.

        `start_value(obs)` gives the values of observations that start an episode.
        """
        self._rewards = {name: reward_of(name, x, batch) for name, x in self.named.items()}
        self._rows = [stream.rows(batch) for stream in self.named.values()]
        self._statistics = self._statistics_with(batch)
        values = self._columns(value)
        next_values = self._columns(next_value)

        signals = []
        for head, (name, stream) in enumerate(self.named.items()):
            gamma = self._gamma(stream)
            reward = self._rewards[name] / self._scale_with_batch(name)
            signal = Signal(
                reward, values[head], next_values[head], batch.discount(gamma), batch.last
            )
            if not stream.episodic:
                after_reset = None
                if batch.reset_obs is not None:
                    starts = tree_map(lambda x: x[-1:], batch.reset_obs)
                    after_reset = self._columns(start_value(starts))[head]
                signal = _through_episode_ends(signal, batch, gamma, after_reset)
            elif "absorbing" in batch.extras and gamma < 1:
                signal = _with_absorbing_states(signal, batch, gamma)
            signals.append(signal)
        return signals

    def mix(self, advantages: list[Tensor], steps: int) -> tuple[Tensor, Tensor]:
        """The advantages' weighted sum, for the policy; and all of them, shaped like the values."""
        by_head = torch.stack(advantages, -1)
        weights = by_head.new_tensor([value_at(x.weight, steps) for x in self.named.values()])
        if any(rows is not None for rows in self._rows):
            every_row = torch.ones_like(advantages[0], dtype=torch.bool)
            followed = [every_row if rows is None else rows for rows in self._rows]
            weights = weights * torch.stack(followed, -1)
        return (by_head * weights).sum(-1), by_head.squeeze(-1)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        """Let the scalers and each stream learn from the batch.

        A stream's metrics and its mean raw reward are recorded as "NAME/...".
        """
        self.adopt_pending_scales()
        metrics: dict[str, Tensor | float] = {}
        for name, stream in self.named.items():
            for key, value in stream.learn(batch, rng).items():
                metrics[f"{name}/{key}"] = value
            if name != "env":
                metrics[f"{name}/reward"] = self._rewards[name].mean()
        return metrics

    def explained_variance(self, value: Tensor, target: Tensor) -> Tensor:
        """The first stream's. Over all heads, the gaps between their means would count too."""
        return estimators.explained_variance(
            self._columns(value.detach())[0], self._columns(target)[0]
        )

    def drop_pending_scales(self) -> None:
        """Drop the statistics of the latest call of `signals`, so that no scaler adopts them."""
        self._statistics = {}

    def adopt_pending_scales(self) -> None:
        """Add the batch that `signals` was last given to the scalers' statistics, once."""
        for name, statistics in self._statistics.items():
            self._scaler(name).assign(statistics)
        self.drop_pending_scales()

    def unscaled(self, value: Tensor) -> dict[str, Tensor]:
        """The critic's output by stream, each in the units of its own reward."""
        columns = zip(self.named, self._columns(value.detach()), strict=True)
        return {name: column * self._scaler(name).scale for name, column in columns}

    def heads(self) -> list[str]:
        """What each of the critic's outputs means."""
        units = {True: "scaled", False: "raw"}
        return [f"{name} ({units[self._scaler(name).active]})" for name in self.named]

    def _statistics_with(self, batch: Batch) -> dict[str, ReturnStatistics]:
        """By stream, what its scaler's statistics would be with this batch too."""
        by_scaler: dict[RewardScaler, ReturnStatistics] = {}
        if self.whole is not None and self.whole.active:
            by_scaler[self.whole] = self.whole.including(batch.reward, batch.first)
        for name, stream in self.named.items():
            scaler = self._scaler(name)
            if name not in self.parts and scaler.active:
                restarts = batch.first if stream.episodic else torch.zeros_like(batch.first)
                by_scaler[scaler] = scaler.including(self._rewards[name], restarts)
        scalers = {name: self._scaler(name) for name in self.named}
        return {name: by_scaler[scaler] for name, scaler in scalers.items() if scaler.active}

    def _scale_with_batch(self, name: str) -> Tensor:
        """A batch counts towards its own scale, or the first one would have none."""
        scaler = self._scaler(name)
        if not scaler.active:
            return scaler.scale
        return scaler.scale_for(self._statistics[name].moments)

    def _scaler(self, name: str) -> RewardScaler:
        if name in self.parts:
            if self.whole is not None:
                return self.whole
            name = "env"
        return cast(RewardScaler, self.scalers[_key(name)])

    def _gamma(self, stream: Stream) -> float:
        return self.gamma if stream.gamma is None else stream.gamma

    def _columns(self, value: Tensor) -> tuple[Tensor, ...]:
        """A critic with one head gives values [T, B], and one with several [T, B, heads]."""
        return value.unbind(-1) if len(self) > 1 else (value,)


def reward_of(name: str, stream: Stream, batch: Batch) -> Tensor:
    """A stream's rewards for a batch, checked."""
    reward = stream.reward(batch)
    if reward is batch.reward:  # the runner has checked these
        return reward
    if not isinstance(reward, Tensor) or reward.shape != batch.shape:
        raise ValueError(
            f"The stream {name!r} gave {shape_or_type(reward)}. "
            f"Its reward must return a tensor {list(batch.shape)}."
        )
    if not reward.isfinite().all():
        raise FloatingPointError(f"The stream {name!r} gave a reward that is not finite.")
    return reward.detach().float()


def _through_episode_ends(
    signal: Signal, batch: Batch, gamma: float, after_reset: Tensor | None
) -> Signal:
    """For a return that never ends: what follows an episode's last step is the next one's first."""
    final_value = signal.next_value[-1:]
    if after_reset is not None:
        final_value = torch.where(batch.last[-1:], after_reset, final_value)
    never = torch.zeros_like(batch.first)
    discount = ~never * (gamma if batch.elapsed is None else gamma**batch.elapsed)
    next_value = torch.cat([signal.value[1:], final_value])
    return signal._replace(next_value=next_value, discount=discount, last=never)


def _with_absorbing_states(signal: Signal, batch: Batch, gamma: float) -> Signal:
    """An absorbing state repeats its reward for ever. Bootstrapping would find that sum slowly."""
    for_ever = signal.reward / (1 - gamma)
    next_value = torch.where(batch.extras["absorbing"], for_ever, signal.next_value)
    return signal._replace(next_value=next_value)


def _key(name: str) -> str:
    """A ModuleDict refuses keys with dots, and the names of its own methods."""
    return f"of {name}".replace(".", " ")
