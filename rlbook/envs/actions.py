"""From an agent's actions to ones that are valid for the env."""

import math
from itertools import accumulate

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Generator, Tensor

from rlbook.envs.structured import Leaf

UNBOUNDED = 1e30  # some envs write "no bound" as the largest float32


class Choices:
    """A Discrete, MultiDiscrete or MultiBinary action.

    An agent gives indices from 0: [B] for a Discrete, which is `single`, and otherwise [B, K].
    `sizes` lists how many options each choice has, and `size` is their sum.
    """

    def __init__(self, space: Discrete | MultiDiscrete | MultiBinary) -> None:
        self.space = space
        self.single = isinstance(space, Discrete)
        self.sizes = _option_counts(space)
        self.size = sum(self.sizes)
        self._start = getattr(space, "start", 0)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        if self.single:
            self._require_one_index(action)
        else:
            self._require_indices(action)
            action = action.reshape(len(action), *(self.space.shape or ()))
        return (action + self._start).astype(self.space.dtype, copy=False)

    def tensor_to_env(self, action: Tensor) -> Tensor:
        """`to_env` in torch alone and with no checks, for an exported policy."""
        shaped = action.reshape(action.shape[0], *(self.space.shape or ()))
        return _in_dtype_of(self.space, shaped + action.new_tensor(np.array(self._start).tolist()))

    def from_env(self, action: np.ndarray, dtype: type) -> np.ndarray:
        index = action.astype(np.int64) - np.asarray(self._start, np.int64)
        return index if self.single else index.reshape(len(action), -1)

    def features(self, action: Tensor) -> Tensor:
        return one_hots(action.unsqueeze(-1) if self.single else action, self.sizes)

    def random(self, count: int, rng: Generator, mask: Tensor | None = None) -> Tensor:
        if mask is None and self.single:
            return torch.randint(self.size, (count,), generator=rng)
        # Each option draws a score below 1, a legal one gets 1 more, and the highest wins.
        scores = torch.rand(count, self.size, generator=rng)
        if mask is not None:
            scores = scores + mask.cpu()
        chosen = torch.stack([part.argmax(-1) for part in scores.split(self.sizes, -1)], -1)
        return chosen[:, 0] if self.single else chosen

    def _require_one_index(self, action: np.ndarray) -> None:
        indices = action.tolist()  # on a few copies, a list is quicker than NumPy
        has_form = action.ndim == 1 and action.dtype.kind in "iu"
        if not has_form or min(indices) < 0 or max(indices) >= self.size:
            raise ValueError(
                f"For {self.space}, act must return an integer from 0 to {self.size - 1} "
                f"per copy: {indices}."
            )

    def _require_indices(self, action: np.ndarray) -> None:
        has_form = action.shape[1:] == (len(self.sizes),) and action.dtype.kind in "iu"
        if not has_form or not ((action >= 0) & (action < self.sizes)).all():
            raise ValueError(
                f"For {self.space}, act must return integers [B, {len(self.sizes)}], "
                f"from 0 and below {self.sizes}: {action.tolist()}."
            )


class Amounts:
    """A Box action. An agent gives `size` numbers, in which −1 and 1 stand for the bounds.

    A dimension that lacks a bound is not rescaled. `bounded` says that all have both.
    """

    def __init__(self, space: Box) -> None:
        self.space = space
        self.size = math.prod(space.shape)
        has_bounds = finite_bounds(space)
        self.bounded = bool(has_bounds.all())
        self._is_integer = space.low.dtype.kind != "f"
        self._low, self._high = _float_bounds(space)

        low = np.where(has_bounds, self._low, -1.0)
        high = np.where(has_bounds, self._high, 1.0)
        self._center = (high + low) / 2
        self._radius = (high - low) / 2
        if self._is_integer:  # half a unit more, so that after rounding each has an equal share
            self._radius[has_bounds] += 0.5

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
        scaled = self._center + self._radius * action
        clipped = np.minimum(np.maximum(scaled, self._low), self._high)  # quicker than np.clip
        if self._is_integer:
            clipped = clipped.round()
        return clipped.astype(space.dtype).reshape(len(action), *space.shape)

    def tensor_to_env(self, action: Tensor) -> Tensor:
        """`to_env` in torch alone and with no checks, for an exported policy."""
        action = action.double()
        arrays = (self._center, self._radius, self._low, self._high)
        center, radius, low, high = (action.new_tensor(x.tolist()) for x in arrays)
        clipped = (center + radius * action).maximum(low).minimum(high)
        if self._is_integer:
            clipped = clipped.round()
        return _in_dtype_of(self.space, clipped.reshape(action.shape[0], *self.space.shape))

    def from_env(self, action: np.ndarray, dtype: type) -> np.ndarray:
        clipped = np.clip(action.reshape(len(action), -1), self._low, self._high)
        radius = np.where(self._radius > 0, self._radius, 1)  # a dimension's bounds may be equal
        return ((clipped - self._center) / radius).astype(dtype)

    def features(self, action: Tensor) -> Tensor:
        return action.float().clamp(-1, 1) if self.bounded else action.float()

    def random(self, count: int, rng: Generator, mask: Tensor | None = None) -> Tensor:
        return 2 * torch.rand(count, self.size, generator=rng) - 1


def action_part(space: Leaf) -> Amounts | Choices:
    return Amounts(space) if isinstance(space, Box) else Choices(space)


def bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """Flat lower and upper bounds, which are infinite where the Box has none."""
    low = space.low.ravel()
    high = space.high.ravel()
    if low.dtype.kind == "i" and not space.is_bounded():
        # gymnasium has put the dtype's limit in place of infinity. Objects keep large ints exact.
        low = np.where(space.bounded_below.ravel(), low.astype(object), -np.inf)
        high = np.where(space.bounded_above.ravel(), high.astype(object), np.inf)
    return low, high


def finite_bounds(space: Box) -> np.ndarray:
    """For each dimension of a Box, whether it has both bounds."""
    low, high = _float_bounds(space)
    return (low > -UNBOUNDED) & (high < UNBOUNDED)


def one_hots(index: Tensor, sizes: list[int]) -> Tensor:
    """Indices [..., K] into K sets of these sizes, as one-hots end to end, [..., sum(sizes)]."""
    starts = index.new_tensor([0, *accumulate(sizes[:-1])])
    zeros = torch.zeros(*index.shape[:-1], sum(sizes), device=index.device)
    return zeros.scatter_(-1, index + starts, 1.0)


def _in_dtype_of(space: Leaf, action: Tensor) -> Tensor:
    return action.to(getattr(torch, np.dtype(space.dtype).name))


def _float_bounds(space: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = bounds(space)
    return low.astype(float), high.astype(float)


def _option_counts(space: Discrete | MultiDiscrete | MultiBinary) -> list[int]:
    if isinstance(space, Discrete):
        return [int(space.n)]
    if isinstance(space, MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * math.prod(space.shape)
