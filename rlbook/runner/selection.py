"""Which kind of `Copies` steps which env."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlbook.envs import Env, Spaces
from rlbook.envs.vectors import InProcess
from rlbook.envs.workers import Workers
from rlbook.runner.copies import Copies, LocalCopies, Packing
from rlbook.runner.nested import NestedActionCopies, NestedPacking
from rlbook.runner.vector_copies import (
    SelfResettingCopies,
    VectorCopies,
    WorkerCopies,
    autoreset_mode,
    is_bare,
)


def copies_of(env: Env, spaces: Spaces) -> Copies:
    """The runner's view of `env`, whose spaces these are."""
    packing = _packing(spaces)
    if isinstance(env, gym.Env):
        return _local([env], spaces, packing)
    # Any other subclass may have a `step` of its own.
    if isinstance(env, SyncVectorEnv) and type(env) in (SyncVectorEnv, InProcess):
        return _local(env.envs, spaces, packing)
    if isinstance(env, Workers):
        return WorkerCopies(env, packing)

    _require_true_resets(env)
    if is_bare(env) or autoreset_mode(env) == AutoresetMode.DISABLED:
        return VectorCopies(env, packing)
    # After a partial reset, the wrappers of an env that resets by itself would lose count.
    return SelfResettingCopies(env, packing)


def _packing(spaces: Spaces) -> Packing:
    space = spaces.observation
    if () in spaces.parts:
        return Packing(space.shape or (), np.dtype(space.dtype))
    return NestedPacking(space)


def _local(envs: Sequence[gym.Env], spaces: Spaces, packing: Packing) -> LocalCopies:
    if () in spaces.actions:
        return LocalCopies(envs, packing)
    return NestedActionCopies(envs, packing)


def _require_true_resets(env: VectorEnv) -> None:
    core = env.unwrapped
    lacks_shared_memory = isinstance(core, AsyncVectorEnv) and not core.shared_memory
    if lacks_shared_memory and autoreset_mode(env) == AutoresetMode.NEXT_STEP:
        raise ValueError(
            "With shared_memory=False and next-step resets, a copy of an AsyncVectorEnv resets "
            "after its episode's end even if it has just been reset, which would store a false "
            "transition. Pass shared_memory=True or autoreset_mode='Disabled', or build the env "
            "with rl.make(..., backend='async')."
        )
