"""From observations of any space to one vector of floats, and where in it each part lies."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from rlbook.envs.actions import finite_bounds, one_hots
from rlbook.envs.structured import ACTOR_KEY, MASK_KEY, Leaf
from rlbook.trees import Path

SMALLEST_SIDE = 3  # anything narrower is a table, and no picture
BRIGHTEST_PIXEL = 255.0

Kind = Literal["plain", "actor", "mask", "image"]  # in the order of their features


@dataclass(frozen=True)
class ObservationPart:
    """One leaf of an observation space. `features[..., where]` holds it, with the shape `shape`.

    An image's shape is [channels, height, width], or [channels, depth, height, width] for a volume.
    """

    space: Any
    kind: Kind
    shape: tuple[int, ...]
    where: slice
    scale: float = 1.0  # what its numbers are divided by
    color_last: bool = False  # the env gives an image's channels last

    def features(self, obs: Tensor) -> Tensor:
        """This leaf [..., *space.shape] as floats [..., size]."""
        space = self.space
        if isinstance(space, Box | MultiBinary):
            return self._numbers(obs)
        if isinstance(space, Discrete):
            index = obs.long() - int(space.start)
            return torch.nn.functional.one_hot(index, self.shape[0]).float()
        start = torch.as_tensor(space.start, device=obs.device).long()
        return self._categories(obs.long() - start)

    def _numbers(self, obs: Tensor) -> Tensor:
        n_axes = len(self.space.shape)
        if self.color_last:
            obs = obs.movedim(-1, -3)
        if n_axes == 0:
            obs = obs.unsqueeze(-1)
        elif n_axes > 1:
            obs = obs.flatten(-n_axes)

        if self.scale != 1:
            return obs / self.scale
        # float64 stays as it is, for a normaliser to centre before any digits are lost.
        return obs if obs.is_floating_point() else obs.float()

    def _categories(self, index: Tensor) -> Tensor:
        nvec = self.space.nvec
        if self.kind != "image":
            return one_hots(index.flatten(-nvec.ndim), nvec.ravel().tolist())
        # Each category of each layer becomes a channel.
        layers_last = index.movedim(-3, -1) if nvec.ndim == 3 else index.unsqueeze(-1)
        channels_last = one_hots(layers_last, nvec[..., 0, 0].ravel().tolist())
        return channels_last.movedim(-1, -3).flatten(-3)


class Form(NamedTuple):
    """All of an `ObservationPart` that follows from its space alone."""

    kind: Kind
    shape: tuple[int, ...]
    scale: float = 1.0
    color_last: bool = False


def lay_out(leaves: dict[Path, Leaf], with_actors: bool = False) -> dict[Path, ObservationPart]:
    """The parts in the order of their features: plain numbers, then the actor, masks and images."""
    forms = {path: _form(path, space) for path, space in leaves.items()}
    if with_actors:
        forms[ACTOR_KEY,] = forms[ACTOR_KEY,]._replace(kind="actor")

    parts = {}
    start = 0
    for path in sorted(forms, key=lambda path: get_args(Kind).index(forms[path].kind)):
        kind, shape, scale, color_last = forms[path]
        stop = start + math.prod(shape)
        where = slice(start, stop)
        parts[path] = ObservationPart(leaves[path], kind, shape, where, scale, color_last)
        start = stop
    return parts


def _form(path: Path, space: Leaf) -> Form:
    if path[:1] == (MASK_KEY,):
        return _mask_form(space)
    if isinstance(space, Discrete):
        return Form("plain", (int(space.n),))
    if isinstance(space, MultiDiscrete):
        return _categories_form(space.nvec)
    return _numbers_form(space)


def _mask_form(space: Leaf) -> Form:
    if not isinstance(space, Box | MultiBinary):
        raise ValueError(
            f"{MASK_KEY} must hold 1 for each legal action. Make it MultiBinary, not {space}."
        )
    return Form("mask", (math.prod(space.shape),))


def _categories_form(nvec: np.ndarray) -> Form:
    """A grid is an image if, within each of its layers, all cells have as many categories."""
    is_grid = nvec.ndim in (2, 3) and min(nvec.shape[-2:]) >= SMALLEST_SIDE
    if is_grid and (nvec == nvec[..., :1, :1]).all():
        channels = int(nvec[..., 0, 0].sum())
        return Form("image", (channels, *nvec.shape[-2:]))
    return Form("plain", (int(nvec.sum()),))


def _numbers_form(space: Box | MultiBinary) -> Form:
    shape = tuple(space.shape)
    has_pixels = space.dtype == np.uint8 and len(shape) > 1
    is_uniform = isinstance(space, MultiBinary) or (len(shape) > 2 and _has_one_range(space))
    if (has_pixels or is_uniform) and 2 <= len(shape) <= 4:
        image_shape, color_last = _as_image(shape)
        if min(image_shape[-2:]) >= SMALLEST_SIDE:
            return Form("image", image_shape, _largest_magnitude(space), color_last)
    return Form("plain", (math.prod(shape),), BRIGHTEST_PIXEL if has_pixels else 1.0)


def _has_one_range(space: Box) -> bool:
    """Entries with bounds of their own are a table of different things, and need a normaliser."""
    has_one_low = (space.low == space.low.flat[0]).all()
    has_one_high = (space.high == space.high.flat[0]).all()
    return bool(finite_bounds(space).all() and has_one_low and has_one_high)


def _largest_magnitude(space: Box | MultiBinary) -> float:
    if isinstance(space, MultiBinary):
        return 1.0
    largest = float(np.abs(np.array([space.low, space.high], float)).max())
    return largest or 1.0


def _as_image(shape: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """The shape with its channels first, and whether they came last."""
    match shape:
        case (height, width):
            return (1, height, width), False
        case (height, width, colors) if colors < min(height, width):
            return (colors, height, width), True
        case (frames, height, width, colors) if colors < min(height, width):
            return (frames * colors, height, width), True
    return shape, False
