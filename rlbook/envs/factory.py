"""From an id, a class or a factory to copies of an env."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from rlbook._utils.checks import name_of, whole_number
from rlbook.envs import mujoco_warnings
from rlbook.envs.vectors import InProcess
from rlbook.envs.workers import Workers

Env = gym.Env | VectorEnv
"""The type of what agents and `rl.train` take: a gymnasium env or vector env."""
Source = str | Callable[..., gym.Env]


@dataclass
class Recipe:
    """Builds one copy. Further keywords go to the env, which is how `play` asks for a rendering."""

    source: Source | EnvSpec
    options: dict[str, Any]

    def __call__(self, **more: Any) -> gym.Env:
        options = self.options | more
        if isinstance(self.source, str | EnvSpec):
            return _from_registry(self.source, options)
        return _from_function(self.source, options)


def make(env: Source | EnvSpec, n: int = 1, *, backend: str = "sync", **options: Any) -> VectorEnv:
    """`n` copies of an env, as a gymnasium vector env.

    Args:
        env: An id, an Env class or a function that builds an env.
        n: How many copies.
        backend: "sync" steps them in this process, and "async" in a process each. Neither resets
            a copy by itself. "batched" takes the env's own vectorised form, which steps all copies
            in one call: an id's `vector_entry_point`, or else `env.batched(n, **options)`.
        **options: `max_episode_steps` sets a time limit. Other keywords go to the env.
    """
    n = whole_number("n", n)
    if backend not in ("sync", "async", "batched"):
        raise ValueError(f"backend must be 'sync', 'async' or 'batched', not {backend!r}.")
    if not isinstance(env, str | EnvSpec) and not callable(env):
        raise ValueError(
            f"make needs an id, an Env class or a function that builds an env, not {env!r}. "
            "An env that is already built can go straight to an agent and to rl.train."
        )
    # A worker process does not know the ids registered in a notebook, so it gets the whole entry.
    source = gym.registry.get(env, env) if isinstance(env, str) else env
    if backend == "batched":
        return _batched(source, n, options)
    recipes = [Recipe(source, options)] * n
    return InProcess(recipes) if backend == "sync" else Workers(recipes)


def can_make(env_id: str) -> bool:
    """Whether the packages that this env needs are installed, such as Box2D or MuJoCo."""
    try:
        _from_registry(env_id, {}).close()
    except gym.error.DependencyNotInstalled:
        return False
    return True


def _batched(env: Source | EnvSpec, n: int, options: dict[str, Any]) -> VectorEnv:
    if hasattr(env, "batched"):
        return env.batched(n, **options)
    if not isinstance(env, EnvSpec) or env.vector_entry_point is None:
        name = env if isinstance(env, str) else getattr(env, "id", name_of(env))
        raise ValueError(
            f"No batched form of {name} is known. CartPole-v1 has one, and so has rl.envs.atari. "
            "For others, use backend='sync' or 'async'."
        )
    if env.namespace == "ALE":
        raise ValueError(
            f"ale-py's batched {env.id} has other frames than the single one, and clips the score. "
            f"Use rl.make(rl.envs.atari, {n}, backend='batched', name={env.id!r})."
        )
    return gym.make_vec(env, n, vectorization_mode="vector_entry_point", **options)


def _from_registry(entry: str | EnvSpec, options: dict[str, Any]) -> gym.Env:
    spec = gym.registry.get(entry) if isinstance(entry, str) else entry
    try:
        with mujoco_warnings.as_pythons(spec):
            return gym.make(entry, **options)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        raise ValueError(f"{error} gymnasium.pprint_registry() lists the ids.") from None


def _from_function(build: Callable[..., gym.Env], options: dict[str, Any]) -> gym.Env:
    limit = options.pop("max_episode_steps", None)
    env = build(**options)
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"{name_of(build)} returned {type(env).__name__}. It must return a gymnasium.Env."
        )
    if limit is None:
        return env
    return TimeLimit(env, whole_number("max_episode_steps", limit))
