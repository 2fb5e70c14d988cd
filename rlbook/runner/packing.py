"""Observations of any space as one NumPy array with a row per copy, so that the runner handles them all alike."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlbook.envs.structured import leaves_of
from rlbook.trees import leaf_at, unflatten


class Packing:
    """A space with no parts needs none: its arrays stay as they are."""

    def __init__(self, space: gym.Space) -> None:
        self.shape, self.dtype = space.shape or (), np.dtype(space.dtype)

    @staticmethod
    def of(space: gym.Space) -> "Packing":
        return Packing(space) if () in leaves_of(space) else NestedPacking(space)

    def empty(self, count: int) -> np.ndarray:
        return np.empty((count, *self.shape), self.dtype)

    def row(self, obs: Any) -> Any:
        """One copy's observation, fit to be assigned to a row."""
        return obs

    def pack(self, obs: Any) -> np.ndarray:
        """A vector env's observations, as a new array."""
        return np.array(obs, self.dtype)

    def tensors(self, packed: np.ndarray) -> Any:
        """The observations in their own form. The tensors may share memory with `packed`."""
        return torch.from_numpy(packed)

    def floats(self, packed: np.ndarray) -> list[np.ndarray]:
        """The parts that could hold a number that is not finite."""
        return [packed] if self.dtype.kind == "f" else []


class NestedPacking(Packing):
    """A Dict or Tuple is a structured array, with a field for each leaf."""

    def __init__(self, space: gym.Space) -> None:
        leaves = leaves_of(space)
        self.paths = {str(index): path for index, path in enumerate(leaves)}
        fields = [
            (name, leaves[path].dtype, leaves[path].shape) for name, path in self.paths.items()
        ]
        self.shape, self.dtype = (), np.dtype(fields, align=True)

    def row(self, obs: Any) -> Any:
        return tuple(leaf_at(obs, path) for path in self.paths.values())

    def pack(self, obs: Any) -> np.ndarray:
        leaves = self.row(obs)
        packed = self.empty(len(leaves[0]))
        for name, leaf in zip(self.paths, leaves, strict=True):
            packed[name] = leaf
        return packed

    def tensors(self, packed: np.ndarray) -> Any:
        return unflatten(
            {path: torch.from_numpy(packed[name].copy()) for name, path in self.paths.items()}
        )

    def floats(self, packed: np.ndarray) -> list[np.ndarray]:
        return [packed[name] for name in self.paths if packed[name].dtype.kind == "f"]
