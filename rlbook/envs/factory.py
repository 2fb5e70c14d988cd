"""From an id, a class or a factory to copies of an env."""

import multiprocessing
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import TimeLimit

from rlbook._utils.checks import name_of, whole_number
from rlbook.envs.checked import Checked
from rlbook.envs.vectors import InProcess, SendableInfo, Workers

Env = gym.Env | VectorEnv
"""The type of what agents and `rl.train` take: a gymnasium env or vector env."""
Source = str | Callable[..., gym.Env]


@dataclass
class Recipe:
    """Builds one copy. Further keywords go to the env, which is how `play` asks for a rendering."""

    source: Source | EnvSpec
    options: dict[str, Any]
    checked: bool = False  # for a worker process, where the runner cannot see what the env returned

    def __call__(self, **more: Any) -> gym.Env:
        if self.checked and multiprocessing.current_process().name.startswith("Worker<"):
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to act on
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        env = self._build(self.options | more)
        return SendableInfo(Checked(env)) if self.checked else env

    def _build(self, options: dict[str, Any]) -> gym.Env:
        if isinstance(self.source, str | EnvSpec):
            try:
                return gym.make(self.source, **options)
            except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
                raise ValueError(f"{error} gymnasium.pprint_registry() lists the ids.") from None
        limit = options.pop("max_episode_steps", None)
        env = self.source(**options)
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"{name_of(self.source)} returned {type(env).__name__}. It must return a gymnasium.Env."
            )
        return env if limit is None else TimeLimit(env, whole_number("max_episode_steps", limit))


def make(env: Source, n: int = 1, *, backend: str = "sync", **options: Any) -> VectorEnv:
    """`n` copies of an env, from an id, an Env class or a function that builds one.

    The "sync" backend steps them in this process, "async" in a process each. `max_episode_steps` sets a time
    limit; other keywords go to the env. The result is a gymnasium vector env that never resets by itself.
    """
    n = whole_number("n", n)
    if backend not in ("sync", "async"):
        raise ValueError(f"backend must be 'sync' or 'async', not {backend!r}.")
    if not isinstance(env, str) and not callable(env):
        raise ValueError(
            f"make needs an id, an Env class or a function that builds an env, not {env!r}. "
            "An env that is already built can go straight to an agent and to rl.train."
        )
    # A worker process does not know the ids registered in a notebook, so send it the entry and not the id.
    recipe = Recipe(
        gym.registry.get(env, env) if isinstance(env, str) else env,
        options,
        checked=backend == "async",
    )
    vector: Any = InProcess if backend == "sync" else Workers
    copies = vector([recipe] * n, autoreset_mode=AutoresetMode.DISABLED)
    copies.metadata = dict(
        copies.metadata
    )  # else it is the env class's, and the next vector env rewrites it
    return copies
