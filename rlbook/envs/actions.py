"""From an agent's actions to ones that are valid for the env."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Generator, Tensor

from rlbook.envs.structured import Leaf

UNBOUNDED = 1e30  # some envs write "no bound" as the largest float32


def bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """Flat lower and upper bounds. In an integer Box, gymnasium has put the dtype's limit in place of infinity."""
    low, high = space.low.ravel(), space.high.ravel()
    if low.dtype.kind != "i" or space.is_bounded():
        return low, high
    below, above = space.bounded_below.ravel(), space.bounded_above.ravel()
    return np.where(below, low.astype(object), -np.inf), np.where(
        above, high.astype(object), np.inf
    )


def finite_bounds(space: Any) -> np.ndarray:
    """For each dimension of a Box, whether it has both bounds."""
    low, high = (bound.astype(float) for bound in bounds(space))
    return (low > -UNBOUNDED) & (high < UNBOUNDED)


def one_hots(index: Tensor, sizes: list[int]) -> Tensor:
    """Indices [..., K] into K sets of these sizes, as one-hot vectors end to end, [..., sum(sizes)]."""
    starts = index.new_tensor([0, *accumulate(sizes[:-1])])
    return torch.zeros(*index.shape[:-1], sum(sizes), device=index.device).scatter_(
        -1, index + starts, 1.0
    )


class Choices:
    """A Discrete, MultiDiscrete or MultiBinary action. An agent gives indices from 0: [B] for a Discrete, else [B, K].

    `sizes` lists how many options each choice has, and `size` is their sum.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.single = space, isinstance(space, Discrete)
        counts = (
            space.n
            if self.single
            else space.nvec
            if isinstance(space, MultiDiscrete)
            else np.full(space.shape, 2)
        )
        self.sizes: list[int] = np.ravel(counts).tolist()
        self.size, self._start = sum(self.sizes), getattr(space, "start", 0)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        space, whole = self.space, action.dtype.kind in "iu"
        if self.single:
            indices = action.tolist()
            if action.ndim != 1 or not whole or min(indices) < 0 or max(indices) >= self.size:
                raise ValueError(
                    f"For {space}, act must return an integer from 0 to {space.n - 1} per copy: {indices}."
                )
        elif (
            action.shape[1:] == (len(self.sizes),)
            and whole
            and ((action >= 0) & (action < self.sizes)).all()
        ):
            action = action.reshape(len(action), *space.shape)
        else:
            raise ValueError(
                f"For {space}, act must return integers [B, {len(self.sizes)}], from 0 and below {self.sizes}: "
                f"{action.tolist()}."
            )
        return (action + self._start).astype(space.dtype, copy=False)

    def from_env(self, action: np.ndarray) -> np.ndarray:
        index = action.astype(np.int64) - np.asarray(self._start, np.int64)
        return index if self.single else index.reshape(len(action), -1)

    def features(self, action: Tensor) -> Tensor:
        return one_hots(action.unsqueeze(-1) if self.single else action, self.sizes)

    def random(self, count: int, rng: Generator, mask: Tensor | None = None) -> Tensor:
        if mask is None and self.single:
            return torch.randint(self.size, (count,), generator=rng)
        draws = torch.rand(count, self.size, generator=rng) + (0 if mask is None else mask.cpu())
        chosen = torch.stack([part.argmax(-1) for part in draws.split(self.sizes, -1)], -1)
        return chosen[:, 0] if self.single else chosen


class Amounts:
    """A Box action. An agent gives `size` numbers, in which −1 and 1 stand for each dimension's bounds.

    A dimension that lacks a bound is not rescaled. `bounded` says that all have both.
    """

    def __init__(self, space: Box) -> None:
        self.space, self.size, finite = space, math.prod(space.shape), finite_bounds(space)
        self.bounded, self._whole = bool(finite.all()), space.low.dtype.kind != "f"
        self._low, self._high = (bound.astype(float) for bound in bounds(space))
        low, high = np.where(finite, self._low, -1.0), np.where(finite, self._high, 1.0)
        # Integers get half a unit more, for equal shares.
        self._centre, self._radius = (high + low) / 2, (high - low) / 2 + 0.5 * finite * self._whole

    def to_env(self, action: np.ndarray) -> np.ndarray:
        space = self.space
        if action.shape[1:] != (self.size,):
            raise ValueError(
                f"For {space}, act must return shape [B, {self.size}], not {list(action.shape)}."
            )
        if np.count_nonzero(np.isfinite(action)) < action.size:
            raise FloatingPointError(
                f"act returned actions that are not finite: {action.tolist()}. Check the policy."
            )
        scaled = np.minimum(np.maximum(self._centre + self._radius * action, self._low), self._high)
        return (
            (scaled.round() if self._whole else scaled)
            .astype(space.dtype)
            .reshape(len(action), *space.shape)
        )

    def from_env(self, action: np.ndarray) -> np.ndarray:
        within = np.clip(action.reshape(len(action), -1), self._low, self._high)
        return ((within - self._centre) / np.where(self._radius > 0, self._radius, 1)).astype(
            np.float32
        )

    def features(self, action: Tensor) -> Tensor:
        return action.float().clamp(-1, 1) if self.bounded else action.float()

    def random(self, count: int, rng: Generator, mask: None = None) -> Tensor:
        return 2 * torch.rand(count, self.size, generator=rng) - 1


def action_part(space: Leaf) -> Any:
    return Amounts(space) if isinstance(space, Box) else Choices(space)
