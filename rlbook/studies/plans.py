"""What a study is to run: its seeds, and a plan for each arm."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym

from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.envs.factory import Source

Plan = dict[str, Any]
"""All the keywords of an arm's runs. With an "env" they train an agent, or else call a function."""
Plans = Mapping[str, Plan]
Arms = Mapping[str, Mapping[str, object]]
Grid = Mapping[str, Iterable[object]]
Measure = Callable[[Agent], Mapping[str, float]]

MAX_STEPS = "evaluation.max_steps"  # with a dot, so that it is no option of any agent
EVERY = "evaluation.every"
EDITION = "defaults.edition"  # only on its way to a worker does a plan have this


@dataclass(frozen=True)
class Training:
    """A plan with an env, in which the agent's options are told from the rest."""

    agent: Callable[..., Agent]
    env: Source
    env_options: Mapping[str, Any]
    n: int
    steps: int
    episodes: int
    explore: bool
    max_steps: int | None
    evaluate_every: int | None
    measure: Measure | None
    options: dict[str, object]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        rest = dict(plan)
        return cls(
            agent=rest.pop("agent"),
            env=rest.pop("env"),
            env_options=rest.pop("env_options", {}),
            n=rest.pop("n"),
            steps=rest.pop("steps"),
            episodes=rest.pop("episodes"),
            explore=rest.pop("explore"),
            max_steps=rest.pop(MAX_STEPS, None),
            evaluate_every=rest.pop(EVERY, None),
            measure=rest.pop("measure"),
            options=rest,
        )


def checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    """The seeds that a count or a list asks for."""
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds)))
    seeds = [whole_number("Each seed", seed, least=0) for seed in seeds]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be a count, or a list of different seeds, not {seeds}.")
    return seeds


def expand(arms: Arms, grid: Grid, default_name: str) -> dict[str, Plan]:
    """Each arm at each point of the grid: its name, and the keywords that are its own."""
    axes = [_axis(key, values) for key, values in grid.items()]
    expanded = {}
    for arm, own in (arms or {"": {}}).items():
        for values in itertools.product(*axes):
            point = dict(zip(grid, values, strict=True))
            name = _label(arm, point) or default_name
            if name in expanded:
                raise ValueError(
                    f"Two arms would both be called {name!r}. Name them yourself with arms={{...}}."
                )
            expanded[name] = dict(own) | point
    return expanded


def _axis(key: str, values: Iterable[object]) -> list[object]:
    if isinstance(values, Iterator):
        values = list(values)
    if isinstance(values, str) or not isinstance(values, Iterable) or not list(values):
        raise ValueError(f"grid[{key!r}] must be a list of the values to try, not {values!r}.")
    return list(values)


def _label(arm: str, point: Mapping[str, object]) -> str:
    """As in "wide, lr=0.01, agent=PPO"."""
    parts = [f"{key}={getattr(value, '__name__', value)}" for key, value in point.items()]
    return ", ".join(part for part in [str(arm), *parts] if part)


def portable(plan: Plan) -> Plan:
    """The plan as workers need it, who do not know the ids that were registered in this process."""
    env = plan.get("env")
    if not isinstance(env, str) or env not in gym.registry:
        return plan
    return plan | {"env": gym.registry[env]}
