"""What `rl.train` checks before its first step, so that a run is not wasted."""

import math
import warnings
from collections.abc import Callable, Iterable

from rlbook._utils.checks import name_of
from rlbook.agents.base.agent import Agent
from rlbook.envs import Env
from rlbook.schedules import Piecewise, Ramp

Watcher = Callable[[Agent], object]

STEP_SIZES = ("lr", "critic_lr", "max_kl")  # at 0, nothing is learned


def require_agent(agent: object) -> None:
    """Refuse what is no agent, and a loaded one that lacks a hook."""
    if not isinstance(agent, Agent):
        raise ValueError(
            "train takes an agent first, as in rl.train(rl.PPO(env), env, steps=...), "
            f"not {agent!r}."
        )
    agent.options.require_hooks()


def checked_watchers(watch: Watcher | Iterable[Watcher], env: Env | None) -> list[Watcher]:
    """One watcher or several, as a list."""
    watchers = [watch] if callable(watch) else list(watch)
    for watcher in watchers:
        if not callable(watcher) or isinstance(watcher, type):
            raise ValueError(
                f"watch takes functions of the agent, such as rl.plots.Live(), not {watcher!r}."
            )
        if getattr(watcher, "needs_own_env", False) and vars(watcher).get("env") is env:
            raise ValueError(
                f"{name_of(watcher)} was given the training env. Make another for it, with rl.make."
            )
    return watchers


def require_condition(until: object) -> None:
    """Refuse an `until` that is no function, such as the result of one."""
    if until is not None and not callable(until):
        raise ValueError(
            "until takes a function of the agent, as in "
            f"until=lambda agent: agent.history['episode_return'].recent() > 475, not {until!r}."
        )


def require_learning(
    agent: Agent, steps: int, fix: Callable[[str, float], str] | None = None
) -> None:
    """Refuse a run in which a schedule holds the step size at 0, and warn of one that gets there.

    `fix(name, start)` may say how to start the schedule again, where that is not done in Python.
    """
    # A user's own agent may keep its schedule in a plain attribute.
    settings = vars(agent) | agent.options.settings()
    end = agent.steps + steps
    for name in STEP_SIZES:
        schedule = settings.get(name)
        if isinstance(schedule, Ramp):
            zero_from = schedule.after + schedule.steps
            rate = schedule.start
        elif isinstance(schedule, Piecewise):
            zero_from = schedule.points[-1][0]
            rate = max(value for _, value in schedule.points)
        else:
            continue  # nothing is known of a function's future
        if end <= zero_from or schedule(end - 1) or schedule(end):
            continue
        if agent.steps < zero_from:
            warnings.warn(
                f"{name} is 0 from step {zero_from:,}, so learning stops there. Lengthen it.",
                stacklevel=3,
            )
            continue
        advice = fix(name, rate) if fix else _restart(agent, name, rate, steps)
        raise ValueError(
            f"{name} has been 0 since step {zero_from:,}, and this agent has taken "
            f"{agent.steps:,}, so it would learn nothing. A schedule counts all of an agent's "
            f"steps. To start one from here: {advice}"
        )


def _restart(agent: Agent, name: str, start: float, steps: int) -> str:
    schedule = f"rl.schedules.Linear({start:g}, 0, {steps:_}, after=agent.steps)"
    if name in agent.options.settings():
        return f"agent.set_options({name}={schedule})"
    return f"agent.{name} = {schedule}"


def warn_of_warmup(agent: Agent, steps: int, copies: int) -> None:
    """Warn of a run that would end before the agent starts to learn."""
    batch_size = agent.options.horizon * copies
    left = agent.warmup_left()
    if left > math.ceil(steps / batch_size) * batch_size:
        warnings.warn(
            f"{type(agent).__name__} will learn nothing in {steps:,} steps: its warm-up needs "
            f"{left:,} more transitions in the replay. Train for longer, or lower `warmup`.",
            stacklevel=3,
        )
