"""An arm's settings, checked and written as JSON data."""

import inspect
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym

from rlbook._utils.checks import name_of, whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.option_values import to_json
from rlbook.envs.factory import make
from rlbook.rewards import Stream
from rlbook.schedules import Linear
from rlbook.studies.trial import CAP

Show = Callable[[Any, str], Any]  # from a setting and its name to JSON data


def describe(plan: dict[str, Any], show: Show = lambda value, name: shown(value)) -> dict[str, Any]:
    return (_describe_training if "env" in plan else _describe_function)(show, **plan)


def _describe_function(show: Show, /, agent: Any, **options: Any) -> dict[str, Any]:
    if (
        not callable(agent)
        or isinstance(agent, Agent)
        or (isinstance(agent, type) and issubclass(agent, Agent))
    ):
        raise ValueError(
            f"A study of {name_of(agent)} needs an env and steps=. Only a function of a seed needs none."
        )
    if "env" in options:
        raise ValueError(
            "A study's `env` is for an agent to train on. Give your function's argument another name."
        )
    try:
        inspect.signature(agent).bind(seed=0, **options)
    except TypeError as error:
        raise TypeError(
            f"A run calls {name_of(agent)}(seed=..., **options), which fails: {error}."
        ) from None
    return {
        "agent": show(agent, "agent"),
        "options": {name: show(value, name) for name, value in sorted(options.items())},
    }


def _describe_training(
    show: Show,
    /,
    agent: Any,
    env: Any,
    n: int,
    steps: int,
    episodes: int,
    explore: bool,
    measure: Any,
    **options: Any,
) -> dict[str, Any]:
    """An arm's settings as data. It builds the agent once, so that a bad option fails before any training."""
    if isinstance(agent, Agent):
        raise ValueError(
            f"A study builds a new agent for each run. Pass the class, {type(agent).__name__}, itself."
        )
    if not (measure is None or callable(measure)):
        raise ValueError(
            f"measure must be a function from an agent to a dict of numbers, not {measure!r}."
        )
    given, max_steps = options.pop("env_options", {}), options.pop(CAP, None)
    with closing(make(env, whole_number("n", n), **given)) as copies:
        built = agent(copies, seed=0, **options)
    defaults = {name: x for name, x in built.options.settings().items() if name != "seed"}
    spec = gym.registry.get(env) if isinstance(env, str) else None
    return {
        "agent": show(agent, "agent"),
        "env": show(env, "env"),
        "registered_as": spec
        and [show(spec.entry_point, env), show(spec.kwargs, env), spec.max_episode_steps],
        **({"env_options": show(dict(given), "env_options")} if given else {}),
        "n": int(n),
        "steps": whole_number("steps", steps),
        "episodes": whole_number("episodes", episodes),
        "explore": bool(explore),
        **({} if max_steps is None else {CAP: whole_number("max_steps", max_steps)}),
        "measure": show(measure, "measure"),
        "options": {
            name: show(value, name) for name, value in sorted((options | defaults).items())
        },
    }


def shown(value: Any) -> Any:
    """A setting as JSON data for people to read. Code and other objects appear by name, and have digests besides."""
    if isinstance(value, dict):
        return {str(key): shown(item) for key, item in value.items()}
    if isinstance(value, Stream):
        return shown({"kind": type(value), **value.settings()})
    return name_of(value) if callable(value) and not isinstance(value, Linear) else to_json(value)
