"""From observations of any space to one vector of floats, and where in it each part lies."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from rlbook.envs.actions import finite_bounds, one_hots
from rlbook.envs.structured import ACTOR_KEY, MASK_KEY, Leaf
from rlbook.trees import Path

SMALLEST_SIDE = 3  # anything narrower is a table, and no picture

Kind = Literal["plain", "actor", "mask", "image"]


@dataclass(frozen=True)
class ObservationPart:
    """One leaf of an observation space. `features[..., where]` holds it, and can be viewed in the shape `shape`.

    An image's shape is [channels, height, width], or [channels, depth, height, width] for a volume.
    """

    space: Any
    kind: Kind
    shape: tuple[int, ...]
    where: slice
    scale: float = 1.0
    colour_last: bool = False

    def features(self, obs: Tensor) -> Tensor:
        """This leaf [..., *space.shape] as floats [..., size]."""
        space = self.space
        if (
            type(space) is Box and len(space.shape) == 1 and obs.is_floating_point()
        ):  # the usual case
            return obs
        if isinstance(space, Discrete):
            return torch.nn.functional.one_hot(obs.long() - int(space.start), self.shape[0]).float()
        if isinstance(space, MultiDiscrete):
            return self._categories(
                obs.long() - torch.as_tensor(space.start, device=obs.device).long()
            )
        if len(space.shape) != 1:
            obs = obs.movedim(-1, -3) if self.colour_last else obs
            obs = obs.flatten(-len(space.shape)) if space.shape else obs.unsqueeze(-1)
        if self.scale != 1:
            return obs / self.scale
        return (
            obs if obs.is_floating_point() else obs.float()
        )  # float64 stays, for a normaliser to centre first

    def _categories(self, index: Tensor) -> Tensor:
        nvec = self.space.nvec
        if self.kind != "image":
            return one_hots(index.flatten(-nvec.ndim), nvec.ravel().tolist())
        layers = index.movedim(-3, -1) if nvec.ndim == 3 else index.unsqueeze(-1)
        return one_hots(layers, nvec[..., 0, 0].ravel().tolist()).movedim(-1, -3).flatten(-3)


def lay_out(leaves: dict[Path, Leaf], with_actors: bool = False) -> dict[Path, ObservationPart]:
    """The parts in the order of their features: plain numbers, then the actor, masks and images."""
    found = {path: _read(space, is_mask=path[:1] == (MASK_KEY,)) for path, space in leaves.items()}
    if with_actors:
        found[ACTOR_KEY,] = ("actor", *found[ACTOR_KEY,][1:])
    parts, start = {}, 0
    for path in sorted(found, key=lambda path: get_args(Kind).index(found[path][0])):
        kind, shape, scale, colour_last = found[path]
        where = slice(start, start := start + math.prod(shape))
        parts[path] = ObservationPart(leaves[path], kind, shape, where, scale, colour_last)
    return parts


def _read(space: Leaf, is_mask: bool) -> tuple[Kind, tuple[int, ...], float, bool]:
    shape = tuple(space.shape or ())
    if is_mask:
        if not isinstance(space, Box | MultiBinary):
            raise ValueError(
                f"{MASK_KEY} must hold 1 for each legal action. Make it MultiBinary, not {space}."
            )
        return "mask", (math.prod(shape),), 1.0, False
    if isinstance(space, Discrete):
        return "plain", (int(space.n),), 1.0, False
    if isinstance(space, MultiDiscrete):
        nvec = space.nvec
        if (
            nvec.ndim in (2, 3)
            and min(shape[-2:]) >= SMALLEST_SIDE
            and (nvec == nvec[..., :1, :1]).all()
        ):
            return "image", (int(nvec[..., 0, 0].sum()), *shape[-2:]), 1.0, False
        return "plain", (int(nvec.sum()),), 1.0, False

    pixels = space.dtype == np.uint8 and len(shape) > 1
    even = isinstance(space, MultiBinary) or (len(shape) > 2 and _has_one_range(space))
    if (pixels or even) and 2 <= len(shape) <= 4:
        image, colour_last = _as_image(shape)
        if min(image[-2:]) >= SMALLEST_SIDE:
            size = (
                float(np.abs(np.array([space.low, space.high], float)).max())
                if isinstance(space, Box)
                else 1.0
            )
            return "image", image, size or 1.0, colour_last
    return "plain", (math.prod(shape),), 255.0 if pixels else 1.0, False


def _has_one_range(space: Any) -> bool:
    """Entries with bounds of their own are a table of different things, which needs a normaliser."""
    return all(finite_bounds(space)) and all(
        (bound == bound.flat[0]).all() for bound in (space.low, space.high)
    )


def _as_image(shape: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """The shape with its channels first, and whether they came last."""
    match shape:
        case (height, width):
            return (1, height, width), False
        case (height, width, colours) if colours < min(height, width):
            return (colours, height, width), True
        case (frames, height, width, colours) if colours < min(height, width):
            return (frames * colours, height, width), True
    return shape, False
