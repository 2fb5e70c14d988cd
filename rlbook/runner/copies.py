"""What the runner needs of an env's copies, and the usual case: envs in this process."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from rlbook.envs.checked import Checked
from rlbook.runner.infos import concerns_runner
from rlbook.runner.rows import Info, Outcome
from rlbook.trees import Tree


class Packing:
    """Observations as one NumPy array with a row per copy.

    This is for a space with no parts, whose arrays stay as they are. See also `NestedPacking`.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype

    def empty(self, count: int) -> np.ndarray:
        return np.empty((count, *self.shape), self.dtype)

    def row(self, obs: Tree) -> Tree:
        """One copy's observation, fit to be assigned to a row."""
        return obs

    def pack(self, obs: Tree) -> np.ndarray:
        """A vector env's observations, as a new array."""
        return np.array(obs, self.dtype)

    def tensors(self, packed: np.ndarray) -> Tree:
        """The observations in their own form. The tensors may share memory with `packed`."""
        return torch.from_numpy(packed)

    def floats(self, packed: np.ndarray) -> list[np.ndarray]:
        """The parts that could hold a number that is not finite."""
        return [packed] if self.dtype.kind == "f" else []


class Copies(Protocol):
    """The copies of an env. A step gives true successors, and the runner asks for each reset."""

    n: int
    name: str
    packing: Packing
    drifts: bool  # whether a copy may spend a step on a reset, and so fall behind the others

    def start(self, seeds: list[int]) -> np.ndarray:
        """Reset every copy, and return the observations."""

    def step(self, actions: Tree) -> Outcome:
        """Step every copy."""

    def info_of(self, copy: int) -> Info:
        """That copy's info from the latest step. Ask before its reset, which may change it."""

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        """Reset the copies in `mask`, and write their first observations into `obs`."""

    def lost_episodes(self) -> bool:
        """Whether the processes that held the open episodes have ended."""


class LocalCopies:
    """Envs in this process, stepped directly: gymnasium's vector env costs more than CartPole."""

    drifts = False

    def __init__(self, envs: Sequence[gym.Env], packing: Packing) -> None:
        self.envs = [Checked(env) for env in envs]
        self.n = len(envs)
        self.name = self.envs[0].name
        self.packing = packing
        self._latest_infos: list[Info] = [{}] * self.n
        self._takes_arrays = isinstance(envs[0].action_space, Box)
        if len({id(env.unwrapped) for env in envs}) < self.n:
            raise ValueError(
                f"The copies of {self.name} are one and the same object. "
                "Build a new env for each copy."
            )

    def start(self, seeds: list[int]) -> np.ndarray:
        obs = self.packing.empty(self.n)
        for copy, seed in enumerate(seeds):
            first_obs, _ = self.envs[copy].reset(seed=seed)
            obs[copy] = self.packing.row(first_obs)
        return obs

    def step(self, actions: Tree) -> Outcome:
        next_obs = self.packing.empty(self.n)
        rewards = np.empty(self.n)
        terminations = np.empty(self.n, bool)
        truncations = np.empty(self.n, bool)
        infos: list[Info] = []

        for copy, action in enumerate(self._split(actions)):
            obs, reward, terminated, truncated, info = self.envs[copy].step(action)
            next_obs[copy] = self.packing.row(obs)
            try:
                rewards[copy] = reward
                terminations[copy] = terminated
                truncations[copy] = truncated
            except (TypeError, ValueError):
                raise ValueError(
                    f"{self.name}.step returned {(reward, terminated, truncated)} as reward, "
                    "terminated and truncated. Return one float and two bools."
                ) from None
            self._latest_infos[copy] = info
            if info and concerns_runner(info):
                infos = infos or [{}] * self.n
                infos[copy] = info
        return Outcome(next_obs, rewards, terminations, truncations, infos)

    def info_of(self, copy: int) -> Info:
        return self._latest_infos[copy] or {}

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        for copy in mask.nonzero()[0].tolist():
            first_obs, _ = self.envs[copy].reset()
            obs[copy] = self.packing.row(first_obs)

    def lost_episodes(self) -> bool:
        return False

    def _split(self, actions: Tree) -> Iterable[Tree]:
        """Each copy's own action."""
        if self._takes_arrays:  # the `...` keeps even a scalar Box's action an array
            return [actions[copy, ...] for copy in range(self.n)]
        return actions
