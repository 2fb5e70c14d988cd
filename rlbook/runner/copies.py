"""What the runner needs of an env's copies, and how it gets that from envs in this process."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rlbook.envs.checked import Checked
from rlbook.envs.structured import leaves_of
from rlbook.runner.infos import reports
from rlbook.runner.packing import Packing
from rlbook.trees import leaf_at, unflatten

# next_obs, reward, terminated, truncated; and each copy's info, or no infos if none has anything for the runner
Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]


class Copies(Protocol):
    """A step gives true successors, and the runner asks for each reset."""

    n: int
    name: str
    drifts: bool  # whether a copy can ever be idle
    idle: (
        np.ndarray | None
    )  # the copies whose next step is no transition, and only shows what to act on next

    def start(self, seeds: list[int]) -> np.ndarray:
        """Reset every copy, and return the observations."""

    def step(self, actions: Any) -> Outcome:
        """Step every copy. The arrays are new: no env holds on to them."""

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        """Reset the copies in `mask`, and write their first observations into `obs`."""

    def interrupted(self) -> bool:
        """Whether its worker processes have been stopped, and the episodes with them."""


class LocalCopies:
    """Envs in this process, stepped directly: gymnasium's vector layer costs more than a small env does."""

    drifts: bool = False
    idle: np.ndarray | None = None

    def __init__(self, envs: Sequence[gym.Env], packing: Packing) -> None:
        self.envs = [Checked(env) for env in envs]
        self.n, self.name, self.packing = len(envs), self.envs[0].name, packing
        # Even a scalar Box holds arrays.
        self.arrays = {
            path: isinstance(space, Box) for path, space in leaves_of(envs[0].action_space).items()
        }
        if len({id(env.unwrapped) for env in envs}) < self.n:
            raise ValueError(
                f"The copies of {self.name} are one and the same object. Build a new env for each copy."
            )

    def start(self, seeds: list[int]) -> np.ndarray:
        obs = self.packing.empty(self.n)
        for index, seed in enumerate(seeds):
            obs[index] = self.packing.row(self.envs[index].reset(seed=seed)[0])
        return obs

    def step(self, actions: Any) -> Outcome:
        obs, reward, as_row = self.packing.empty(self.n), np.empty(self.n), self.packing.row
        terminated, truncated = np.empty(self.n, bool), np.empty(self.n, bool)
        infos: list[dict[str, Any]] = []
        for index, action in enumerate(self._each(actions)):
            result = self.envs[index].step(action)
            obs[index] = as_row(result[0])
            if result[4] and reports(result[4]):
                infos = infos or [{}] * self.n
                infos[index] = result[4]
            try:
                reward[index], terminated[index], truncated[index] = result[1:4]
            except (TypeError, ValueError):
                raise ValueError(
                    f"{self.name}.step returned {result[1:4]} as reward, terminated and truncated. "
                    "Return one float and two bools."
                ) from None
        return obs, reward, terminated, truncated, infos

    def _each(self, actions: Any) -> Iterable[Any]:
        if () in self.arrays:
            return [actions[index, ...] for index in range(self.n)] if self.arrays[()] else actions
        leaves = [(path, leaf_at(actions, path), array) for path, array in self.arrays.items()]
        return [
            unflatten({path: x[i, ...] if array else x[i] for path, x, array in leaves})
            for i in range(self.n)
        ]

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        for index in mask.nonzero()[0].tolist():
            obs[index] = self.packing.row(self.envs[index].reset()[0])

    def interrupted(self) -> bool:
        return False
