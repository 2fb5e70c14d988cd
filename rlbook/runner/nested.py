"""Observations and actions with parts: those of a Dict or Tuple space."""

from collections.abc import Iterable, Sequence

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from rlbook.envs.structured import leaves_of
from rlbook.runner.copies import LocalCopies, Packing
from rlbook.trees import Tree, leaf_at, unflatten


class NestedPacking(Packing):
    """One structured array with a field for each leaf, so that the runner sees no difference."""

    def __init__(self, space: gym.Space) -> None:
        leaves = leaves_of(space)
        self.paths = {str(index): path for index, path in enumerate(leaves)}  # by field name
        fields = [
            (name, leaves[path].dtype, leaves[path].shape) for name, path in self.paths.items()
        ]
        super().__init__(shape=(), dtype=np.dtype(fields, align=True))

    def row(self, obs: Tree) -> Tree:
        return tuple(leaf_at(obs, path) for path in self.paths.values())

    def pack(self, obs: Tree) -> np.ndarray:
        leaves = self.row(obs)
        packed = self.empty(len(leaves[0]))
        for name, leaf in zip(self.paths, leaves, strict=True):
            packed[name] = leaf
        return packed

    def tensors(self, packed: np.ndarray) -> Tree:
        leaves = {path: torch.from_numpy(packed[name].copy()) for name, path in self.paths.items()}
        return unflatten(leaves)

    def floats(self, packed: np.ndarray) -> list[np.ndarray]:
        return [packed[name] for name in self.paths if packed[name].dtype.kind == "f"]


class NestedActionCopies(LocalCopies):
    """Envs in this process whose actions have parts."""

    def __init__(self, envs: Sequence[gym.Env], packing: Packing) -> None:
        super().__init__(envs, packing)
        leaves = leaves_of(envs[0].action_space)
        self._is_box = {path: isinstance(space, Box) for path, space in leaves.items()}

    def _split(self, actions: Tree) -> Iterable[Tree]:
        parts = [(path, leaf_at(actions, path), is_box) for path, is_box in self._is_box.items()]
        for copy in range(self.n):
            # The `...` keeps even a scalar Box's action an array.
            own = {path: x[copy, ...] if is_box else x[copy] for path, x, is_box in parts}
            yield unflatten(own)
