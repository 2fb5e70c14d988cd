"""True transitions from a gymnasium vector env, however it resets."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlbook.envs import Env
from rlbook.envs.vectors import InProcess
from rlbook.runner import workers
from rlbook.runner.calls import COUNT
from rlbook.runner.copies import Copies, LocalCopies, Outcome
from rlbook.runner.infos import by_copy, reports, unmerged
from rlbook.runner.packing import Packing


def copies_of(env: Env, packing: Packing) -> Copies:
    if isinstance(env, gym.Env):
        return LocalCopies([env], packing)
    if isinstance(env, SyncVectorEnv) and type(env) in (SyncVectorEnv, InProcess):
        return LocalCopies(env.envs, packing)
    mode, bare = (
        _mode(env),
        env is env.unwrapped and isinstance(env, SyncVectorEnv | AsyncVectorEnv),
    )
    if bare and mode == AutoresetMode.NEXT_STEP and not getattr(env, "shared_memory", True):
        return PipedCopies(env, packing)
    # After a partial reset, the wrappers of an env that resets by itself would lose count.
    return (VectorCopies if bare or mode == AutoresetMode.DISABLED else SelfResettingCopies)(
        env, packing
    )


def _mode(env: VectorEnv) -> AutoresetMode:
    # Vector envs of one env class may share their metadata, so trust the attribute where there is one.
    return AutoresetMode(
        getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
    )


class VectorCopies:
    """A vector env that can reset single copies."""

    drifts: bool = False
    idle: np.ndarray | None = None

    def __init__(self, env: VectorEnv, packing: Packing) -> None:
        self.env, self.n, self.packing = env, env.num_envs, packing
        self.core: Any = env.unwrapped
        self.name = env.spec.id if env.spec else type(self.core).__name__
        self.same_step, self.remote = (
            _mode(env) == AutoresetMode.SAME_STEP,
            isinstance(self.core, AsyncVectorEnv),
        )
        self.of_envs = self.remote or isinstance(self.core, SyncVectorEnv)
        self._infos: list[dict[str, Any]] | None = (
            None  # each copy's own from the latest call, where they can be had
        )
        self._fresh: dict[int, np.ndarray] = {}
        self._ended = np.zeros(self.n, bool)

    def start(self, seeds: list[int]) -> np.ndarray:
        if self.remote:
            workers.prepare(self.core)
        # Given one seed, a vector env counts up from it for its copies, and some take none beyond 2³¹.
        return self._reset(seed=seeds if self.of_envs else seeds[0] % 2**30)

    def step(self, actions: Any) -> Outcome:
        with self._supervised():
            result = self.env.step(actions)
        if len(result) != 5 or not isinstance(info := result[4], dict):
            raise ValueError(
                f"{self.name}.step must return obs, reward, terminated, truncated and one dict of infos."
            )
        obs = self._packed(result[0])
        reward, terminated, truncated = (
            np.array(result[1], float),
            np.array(result[2], bool),
            np.array(result[3], bool),
        )
        if not reward.shape == terminated.shape == truncated.shape == (self.n,):
            raise ValueError(
                f"{self.name}.step must return reward, terminated and truncated with shape ({self.n},)."
            )
        self._ended = terminated | truncated
        infos = by_copy(info, self.n, self.same_step) if self._infos is None else self._infos
        if self.same_step:
            self._fresh = {
                index: obs[index].copy() for index in np.flatnonzero(self._ended).tolist()
            }
            for index in self._fresh:
                if "final_obs" not in infos[index]:
                    raise ValueError(
                        f"{self.name} resets in the same step, so it must give info['final_obs'] at an end."
                    )
                obs[index] = self.packing.row(infos[index]["final_obs"])
                infos[index] = infos[index].get("final_info") or {}  # the rest is the new episode's
        return obs, reward, terminated, truncated, infos if any(map(reports, infos)) else []

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        mask = mask.copy()
        for index, first in self._fresh.items():  # the env has reset these by itself
            obs[index], mask[index] = first, False
        if mask.any():
            obs[mask] = self._reset(options={"reset_mask": mask})[mask]

    def interrupted(self) -> bool:
        return self.remote and workers.interrupted(self.core)

    @contextmanager
    def _supervised(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.of_envs and self.env is self.core:  # a wrapper may need the merged infos
                self._infos = stack.enter_context(unmerged(self.core))
            if self.remote:
                stack.enter_context(workers.supervised(self.core, self.name))
            yield

    def _reset(self, **arguments: Any) -> np.ndarray:
        with self._supervised():
            result = self.env.reset(**arguments)
        if not (
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | list)
        ):
            raise ValueError(
                f"{self.name}.reset must return (obs, info). End it with `return obs, {{}}`."
            )
        return self._packed(result[0])

    def _packed(self, shown: Any) -> np.ndarray:
        obs, wanted = self.packing.pack(shown), (self.n, *self.packing.shape)
        if obs.shape != wanted:
            raise ValueError(
                f"{self.name} returned observations of shape {obs.shape}, but its spaces say {wanted}. "
                "Make the two agree."
            )
        return obs


class PipedCopies(VectorCopies):
    """A next-step async env with no shared memory. A reset does not stop its workers from resetting at the next step.

    So a worker whose episode has ended is sent that step at once, alone.
    """

    def start(self, seeds: list[int]) -> np.ndarray:
        workers.prepare(self.core)
        if self._may_have_ended():
            self._reset()
            self.step(self.env.action_space.sample())
            self.reset(self._ended, self.packing.empty(self.n))
        return self._noted(super().start(seeds))

    def step(self, actions: Any) -> Outcome:
        outcome = super().step(actions)
        return outcome if self._ended.any() else self._noted(outcome)

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        with self._supervised():
            for index in np.flatnonzero(self._ended):
                (pipe := self.core.parent_pipes[index]).send(("step", None))
                result, worked = pipe.recv()
                if not worked:
                    raise RuntimeError(
                        f"A worker's reset failed:\n{self.core.error_queue.get()[-1]}"
                    )
                obs[index] = self.packing.row(result[0])
        self._noted(super().reset(mask & ~self._ended, obs))

    def _may_have_ended(self) -> bool:
        """Whether someone else has used the env, whose last step may have ended an episode."""
        if "_rlbook_left" in vars(self.core):
            return bool(self.core._rlbook_left != vars(self.core)[COUNT])
        return any(
            self.packing.pack(self.core.observations).tobytes()
        )  # all 0 until the first reset

    def _noted(self, result: Any) -> Any:
        self.core._rlbook_left = vars(self.core)[COUNT]
        return result


class SelfResettingCopies(VectorCopies):
    """A vector env that cannot reset single copies. In next-step mode, each is idle for the step after an end.

    If the runner cuts an episode off, that copy idles until all the others have ended theirs, and then all are reset.
    """

    drifts = True
    idle: np.ndarray

    def start(self, seeds: list[int]) -> np.ndarray:
        self.idle, self._draining = np.zeros(self.n, bool), False
        self._shown = super().start(seeds)
        return self._shown.copy()

    def step(self, actions: Any) -> Outcome:
        idle, before, nothing = self.idle, self._shown, np.zeros(self.n, bool)
        if self._draining and idle.all():
            self.idle, self._draining, self._shown = nothing, False, self._reset()
            return self._shown.copy(), np.zeros(self.n), nothing.copy(), nothing.copy(), []
        obs, reward, terminated, truncated, infos = super().step(actions)
        if self._draining:
            obs[idle] = before[idle]
        else:
            self.idle = nothing
        self._before, self._shown = before, obs.copy()
        infos = [{} if skip else info for skip, info in zip(idle, infos, strict=False)]
        return obs, np.where(idle, 0, reward), terminated & ~idle, truncated & ~idle, infos

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        self._draining |= bool((mask & ~self._ended).any())
        if self.same_step and not self._draining:
            super().reset(mask, obs)
        else:
            # The policy must act on something, and a final observation may allow no action.
            self.idle, obs[mask] = self.idle | mask, self._before[mask]
        self._shown = obs.copy()
