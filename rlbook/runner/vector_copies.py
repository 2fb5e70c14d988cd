"""True transitions from a gymnasium vector env, however it resets."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlbook.envs.checked import env_name
from rlbook.envs.workers import Workers, unseal
from rlbook.runner.copies import Packing
from rlbook.runner.infos import by_copy, concerns_runner, entries_of, require_uncast_times
from rlbook.runner.rows import Info, Outcome
from rlbook.runner.workers import Supervisor
from rlbook.trees import Tree

SEED_LIMIT = 2**30  # a vector env counts up from its seed, and some take none beyond 2³¹


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # Vector envs of one class may share their metadata, so trust the attribute where there is one.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def is_bare(env: VectorEnv) -> bool:
    """Whether this is gymnasium's sync or async env, with no vector wrapper."""
    return isinstance(env, SyncVectorEnv | AsyncVectorEnv)


class VectorCopies:
    """A vector env that can reset single copies."""

    drifts = False

    def __init__(self, env: VectorEnv, packing: Packing) -> None:
        self.env = env
        self.n = env.num_envs
        self.name = env_name(env)
        self.packing = packing
        self.same_step = autoreset_mode(env) == AutoresetMode.SAME_STEP

        core = env.unwrapped
        self._takes_seed_list = isinstance(core, SyncVectorEnv | AsyncVectorEnv | Workers)
        self._supervisor: Supervisor | None = None
        if isinstance(core, AsyncVectorEnv | Workers):
            self._supervisor = Supervisor(core, self.name)

        # Of the latest step: whose episode ended, and the first observations of same-step resets.
        self._ended = np.zeros(self.n, bool)
        self._first_obs: dict[int, np.ndarray] = {}
        self._merged_info: Info = {}

    def start(self, seeds: list[int]) -> np.ndarray:
        if self._supervisor:
            self._supervisor.prepare()
        return self._reset(seed=seeds if self._takes_seed_list else seeds[0] % SEED_LIMIT)

    def step(self, actions: Tree) -> Outcome:
        with self._supervised():
            result = self._step_env(actions)
        outcome = self._checked(result)
        self._ended = outcome.terminated | outcome.truncated

        merged_info = result[-1]
        self._merged_info = merged_info
        infos = self._infos(merged_info)
        if self.same_step:
            self._restore_finals(outcome.next_obs, infos, merged_info)
        if any(map(concerns_runner, infos)):
            outcome.infos = infos
        return outcome

    def info_of(self, copy: int) -> Info:
        own = entries_of(self._merged_info, copy, self.n)
        final = own.pop("final_info", {})
        own.pop("final_obs", None)
        if not (self.same_step and self._ended[copy]):
            return own
        if is_bare(self.env) or "final_info" in self._merged_info:
            return final  # the rest is the new episode's
        return own

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        mask = mask.copy()
        for copy, first_obs in self._first_obs.items():  # the env has reset these by itself
            obs[copy] = first_obs
            mask[copy] = False
        if mask.any():
            obs[mask] = self._reset(options={"reset_mask": mask})[mask]

    def lost_episodes(self) -> bool:
        return self._supervisor is not None and self._supervisor.lost_workers()

    def _step_env(self, actions: Tree) -> tuple:
        return self.env.step(actions)

    def _reset_env(self, **arguments: Any) -> tuple:
        return self.env.reset(**arguments)

    def _infos(self, merged_info: Info) -> list[Info]:
        if is_bare(self.env):
            require_uncast_times(merged_info, self.name)
        return by_copy(merged_info, self.n)

    def _supervised(self) -> AbstractContextManager[None]:
        return self._supervisor.watching() if self._supervisor else nullcontext()

    def _reset(self, **arguments: Any) -> np.ndarray:
        with self._supervised():
            result = self._reset_env(**arguments)
        match result:
            case tuple((obs, dict() | list())):
                return self._packed(obs)
        raise ValueError(
            f"{self.name}.reset must return (obs, info). End it with `return obs, {{}}`."
        )

    def _restore_finals(self, obs: np.ndarray, infos: list[Info], merged_info: Info) -> None:
        """Where a same-step env has already reset, put back the ending step's own obs and info."""
        ended = np.flatnonzero(self._ended).tolist()
        self._first_obs = {copy: obs[copy].copy() for copy in ended}
        if not ended:
            return
        if "final_obs" not in merged_info:
            raise ValueError(
                f"{self.name} resets in the same step, so it must give info['final_obs'] at an end."
            )
        final_info = merged_info.get("final_info")
        finals = self._infos(final_info if isinstance(final_info, Mapping) else {})
        for copy in ended:
            obs[copy] = self.packing.row(merged_info["final_obs"][copy])
            if is_bare(self.env):
                infos[copy] = finals[copy]  # the rest is the new episode's
            else:
                infos[copy] = {**infos[copy], **finals[copy]}

    def _checked(self, result: tuple) -> Outcome:
        if len(result) != 5 or not isinstance(result[-1], dict):
            raise ValueError(
                f"{self.name}.step must return obs, reward, terminated, truncated "
                "and one dict of infos."
            )
        obs, reward, terminated, truncated, _ = result
        outcome = Outcome(
            next_obs=self._packed(obs),
            reward=np.array(reward, float),
            terminated=np.array(terminated, bool),
            truncated=np.array(truncated, bool),
        )
        shapes = {outcome.reward.shape, outcome.terminated.shape, outcome.truncated.shape}
        if shapes != {(self.n,)}:
            raise ValueError(
                f"{self.name}.step must return reward, terminated and truncated "
                f"with shape ({self.n},)."
            )
        return outcome

    def _packed(self, obs: Tree) -> np.ndarray:
        packed = self.packing.pack(obs)
        wanted = (self.n, *self.packing.shape)
        if packed.shape != wanted:
            raise ValueError(
                f"{self.name} returned observations of shape {packed.shape}, "
                f"but its spaces say {wanted}. Make the two agree."
            )
        return packed


class WorkerCopies(VectorCopies):
    """The async env of `rl.make`. Its infos come sealed, so gymnasium does not merge them."""

    env: Workers

    def info_of(self, copy: int) -> Info:
        return unseal(self._merged_info, self.n)[copy]

    def _step_env(self, actions: Tree) -> tuple:
        self.env.step_async(actions, sealed=True)
        return self.env.step_wait()

    def _reset_env(self, **arguments: Any) -> tuple:
        self.env.reset_async(**arguments, sealed=True)
        return self.env.reset_wait()

    def _infos(self, merged_info: Info) -> list[Info]:
        return unseal(merged_info, self.n)


class SelfResettingCopies(VectorCopies):
    """A vector env that cannot reset single copies.

    In next-step mode, a copy is idle for the step after its episode's end: that step is no
    transition, and only shows the new episode's first observation.

    If the runner cuts an episode off, the env drains: each copy idles from the end of its episode
    until all have ended theirs, and then all are reset.
    """

    drifts = True

    def start(self, seeds: list[int]) -> np.ndarray:
        self._idle = np.zeros(self.n, bool)  # in the coming step
        self._draining = False
        self._shown = super().start(seeds)  # what the policy acts on next
        return self._shown.copy()

    def step(self, actions: Tree) -> Outcome:
        idle = self._idle
        if self._draining and idle.all():
            return self._reset_all()

        outcome = super().step(actions)
        if self._draining:
            outcome.next_obs[idle] = self._shown[idle]
        else:
            self._idle = np.zeros(self.n, bool)
        self._shown_before = self._shown
        self._shown = outcome.next_obs.copy()

        outcome.idle = idle
        outcome.reward[idle] = 0
        outcome.terminated[idle] = False
        outcome.truncated[idle] = False
        outcome.infos = [{} if idle[copy] else info for copy, info in enumerate(outcome.infos)]
        return outcome

    def reset(self, mask: np.ndarray, obs: np.ndarray) -> None:
        was_cut_off = mask & ~self._ended
        if was_cut_off.any():
            self._draining = True
        if self.same_step and not self._draining:
            super().reset(mask, obs)
        else:
            self._idle = self._idle | mask
            # The policy must act on something, and a final observation may allow no action.
            obs[mask] = self._shown_before[mask]
        self._shown = obs.copy()

    def _reset_all(self) -> Outcome:
        """The step that ends the draining, in which every copy is idle."""
        self._shown = self._reset()
        self._idle = np.zeros(self.n, bool)
        self._draining = False
        return Outcome(
            next_obs=self._shown.copy(),
            reward=np.zeros(self.n),
            terminated=np.zeros(self.n, bool),
            truncated=np.zeros(self.n, bool),
            idle=np.ones(self.n, bool),
        )
