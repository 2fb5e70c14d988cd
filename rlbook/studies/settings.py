"""An arm's settings, checked and written as JSON data."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing

import gymnasium as gym

from rlbook._utils.checks import name_of, whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.option_values import to_json
from rlbook.envs.factory import Source, make
from rlbook.rewards import Stream
from rlbook.schedules import Piecewise, Ramp
from rlbook.studies.plans import EVERY, MAX_STEPS, Plan, Plans, Training
from rlbook.studies.results import Settings
from rlbook.training.digests import digests

Show = Callable[[object, str], object]
"""From a setting's value and its name to JSON data. Each version of the file has its own."""


def settings_of(plans: Plans) -> dict[str, Settings]:
    """Each arm's settings, as a study stores them."""
    # All the digests come first, since describing builds an agent, which runs the user's code.
    before = {arm: digests(plan) for arm, plan in plans.items()}
    return {arm: describe(plan, _shown) | {"digests": before[arm]} for arm, plan in plans.items()}


def describe(plan: Plan, show: Show) -> Settings:
    """A plan as JSON data. One that cannot run is refused here, before any training."""
    if "env" in plan:
        return _describe_training(Training.of(plan), show)
    return _describe_function(plan, show)


def _shown(value: object, name: str) -> object:
    """A setting for people to read. Code and other objects appear by name, beside their digests."""
    if isinstance(value, dict):
        return {str(key): _shown(item, name) for key, item in value.items()}
    if isinstance(value, Stream):
        return _shown({"kind": type(value), **value.settings()}, name)
    if callable(value) and not isinstance(value, Ramp | Piecewise):
        return name_of(value)
    return to_json(value)


def _describe_function(plan: Plan, show: Show) -> Settings:
    options = dict(plan)
    function = options.pop("agent")
    is_agent_class = isinstance(function, type) and issubclass(function, Agent)
    if is_agent_class or isinstance(function, Agent) or not callable(function):
        raise ValueError(
            f"A study of {name_of(function)} needs an env and steps=. "
            "Only a function of a seed needs none."
        )
    try:
        inspect.signature(function).bind(seed=0, **options)
    except TypeError as error:
        raise TypeError(
            f"A run calls {name_of(function)}(seed=..., **options), which fails: {error}."
        ) from None
    return {"agent": show(function, "agent"), "options": _each_shown(options, show)}


def _describe_training(plan: Training, show: Show) -> Settings:
    if isinstance(plan.agent, Agent):
        raise ValueError(
            "A study builds a new agent for each run. "
            f"Pass the class, {type(plan.agent).__name__}, itself."
        )
    if plan.measure is not None and not callable(plan.measure):
        raise ValueError(
            f"measure must be a function from an agent to a dict of numbers, not {plan.measure!r}."
        )
    options = _options_with_defaults(plan)

    settings = {
        "agent": show(plan.agent, "agent"),
        "env": show(plan.env, "env"),
        "registered_as": _registration(plan.env, show),
    }
    if plan.env_options:
        settings["env_options"] = show(dict(plan.env_options), "env_options")
    settings["n"] = int(plan.n)
    settings["steps"] = whole_number("steps", plan.steps)
    settings["episodes"] = whole_number("episodes", plan.episodes)
    settings["explore"] = bool(plan.explore)
    if plan.max_steps is not None:
        settings[MAX_STEPS] = whole_number("max_steps", plan.max_steps)
    if plan.evaluate_every is not None:
        settings[EVERY] = whole_number("evaluate_every", plan.evaluate_every)
    settings["measure"] = show(plan.measure, "measure")
    settings["options"] = _each_shown(options, show)
    return settings


# Studies of 1.0.0 hold these as the keywords of users' agents, whose base classes lacked them.
OFTEN_OWN = {
    *("lam", "n_step", "critic_lr", "target_kl", "gradient_period"),
    *("model", "torso", "activation", "layer_norm"),
    *("prioritized", "priority_exponent", "importance_exponent"),
    *("adam_betas", "adam_eps", "weight_decay", "adamw"),
}


def _options_with_defaults(plan: Training) -> dict[str, object]:
    """It builds the agent once, which also checks them. Hooks appear only if they were given."""
    with closing(make(plan.env, whole_number("n", plan.n), **plan.env_options)) as env:
        built = plan.agent(env, seed=0, **plan.options).options.settings()
    del built["seed"]
    for name in built.keys() & plan.options.keys() & OFTEN_OWN:
        if to_json(plan.options[name]) != to_json(built[name]):
            del built[name]  # the agent's own constructor took it
    return plan.options | built


def _registration(env: Source, show: Show) -> list[object] | None:
    """What an id stands for, since it may be registered anew as something else."""
    if not isinstance(env, str) or env not in gym.registry:
        return None
    spec = gym.registry[env]
    return [show(spec.entry_point, env), show(spec.kwargs, env), spec.max_episode_steps]


def _each_shown(options: Mapping[str, object], show: Show) -> Settings:
    return {name: show(options[name], name) for name in sorted(options)}
