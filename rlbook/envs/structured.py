"""Spaces with parts: three that gymnasium lacks, a way to walk any of them, and the keys that have a meaning."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlbook._utils.checks import suggest, whole_number
from rlbook.trees import Path, flatten

Leaf = Box | Discrete | MultiDiscrete | MultiBinary

MASK_KEY, ACTOR_KEY, STATE_KEY = (
    "action_mask",
    "actor",
    "state",
)  # in an observation; the last two only with actors
COMPONENTS_KEY, ELAPSED_KEY, ABSORBING_KEY = (
    "reward_components",
    "discount_steps",
    "absorbing_state",
)  # in an info


class Cell(Discrete):
    """One cell of a grid, numbered row by row: `divmod(action, width)` gives its row and column.

    To gymnasium it is a plain Discrete. A network whose torso keeps the grid scores each cell from its own features.
    """

    def __init__(self, height: int, width: int) -> None:
        self.grid = whole_number("height", height), whole_number("width", width)
        super().__init__(self.grid[0] * self.grid[1])

    def __repr__(self) -> str:
        return f"Cell{self.grid}"


class Conditional(Dict):
    """A Dict of actions in which some arguments count only for some choices.

        Conditional({"function": Discrete(3), "pixel": Cell(8, 8)}, used={"pixel": ("function", [1, 2])})

    The env always gets every key. Where it would ignore one, that key adds no log-probability and so learns nothing.
    """

    def __init__(
        self, spaces: Mapping[str, gym.Space], used: Mapping[str, tuple[str, Iterable[int]]]
    ) -> None:
        super().__init__(dict(spaces))
        self.used: dict[str, tuple[str, list[int]]] = {}
        for argument, rule in used.items():
            try:
                chooser, choices = rule[0], sorted(int(choice) for choice in rule[1])
            except (IndexError, TypeError, ValueError):
                raise ValueError(
                    f"used[{argument!r}] must be like ('function', [1, 2]), not {rule!r}."
                ) from None
            for key in (argument, chooser):
                if key not in spaces:
                    raise ValueError(
                        f"`used` names {key!r}, which is not an action. {suggest(key, spaces)}"
                    )
            space = spaces[chooser]
            if chooser in used or not isinstance(space, Discrete):
                raise ValueError(
                    f"{argument!r} depends on {chooser!r}, which must be a Discrete that always counts."
                )
            if not all(choice in space for choice in choices):
                raise ValueError(
                    f"used[{argument!r}] lists {choices}, but {chooser!r} is {space}. Make the two agree."
                )
            self.used[argument] = chooser, choices

    def __repr__(self) -> str:
        return f"Conditional({self.spaces}, used={self.used})"


class Actor(NamedTuple):
    """Who acts: the name of a sub-step, and the number of one of the agents that take it."""

    substep: str
    agent: int = 0

    def __str__(self) -> str:
        return f"{self.substep}_{self.agent}"


class ByActor(Dict):
    """A Dict of actions by sub-step, of which only that of the observation's "actor" counts. `TurnEnv` builds it."""

    def __init__(
        self, spaces: Mapping[str, gym.Space], agents: Mapping[str, int] | None = None
    ) -> None:
        if not spaces or not all(
            isinstance(x, str) and x not in (MASK_KEY, ACTOR_KEY, STATE_KEY) for x in spaces
        ):
            raise ValueError(
                f"Name each sub-step with a string other than {MASK_KEY!r}, {ACTOR_KEY!r} and {STATE_KEY!r}. "
                f"These are {list(spaces)}."
            )
        super().__init__(list(spaces.items()))  # a dict would be sorted
        for name in (agents or {}).keys() - spaces.keys():
            raise ValueError(
                f"`agents` names {name!r}, which is no sub-step. {suggest(name, spaces)}"
            )
        self.agents = {
            name: whole_number(f"agents[{name!r}]", (agents or {}).get(name, 1)) for name in spaces
        }
        self.actors = [
            Actor(name, agent) for name, count in self.agents.items() for agent in range(count)
        ]

    def index(self, actor: Any) -> int:
        """An actor's place in `actors`."""
        if actor not in self.actors:
            known = ", ".join(f"Actor({name!r}, {agent})" for name, agent in self.actors)
            raise ValueError(
                f"{actor!r} is not an actor of this env. Use one of {known}, or declare it in `agents`."
            )
        return self.actors.index(actor)

    def own(self, obs: Mapping[str, Any]) -> tuple[Actor, Any]:
        """Who acts on this observation of one copy, and what that actor sees, with its mask."""
        actor = self.actors[int(obs[ACTOR_KEY])]
        mask, seen = obs.get(MASK_KEY, {}).get(actor.substep), obs[actor.substep]
        return actor, seen if mask is None else {**seen, MASK_KEY: mask}

    def __repr__(self) -> str:
        return f"ByActor({self.spaces}, agents={self.agents})"


def conditions_of(space: gym.Space, path: Path = ()) -> dict[Path, tuple[Path, list[int]]]:
    """For each leaf that counts only for some choices, at any depth: the path of the choice, and those choices."""
    found: dict[Path, tuple[Path, list[int]]] = {}
    parts = (
        space.items()
        if isinstance(space, Dict)
        else enumerate(space)
        if isinstance(space, Tuple)
        else ()
    )
    for key, part in parts:
        inner = conditions_of(part, (*path, key))
        if isinstance(space, Conditional) and key in space.used:
            if inner:
                raise ValueError(
                    f"The argument {key!r} is itself a Conditional. Let one choice decide all arguments."
                )
            chooser, choices = space.used[key]
            inner = {(*path, key, *leaf): ((*path, chooser), choices) for leaf in leaves_of(part)}
        found |= inner
    return found


def leaves_of(space: gym.Space) -> dict[Path, Any]:
    """The spaces at the ends of nested Dicts and Tuples. One that is empty, or has a key that is no string, is one."""
    return flatten(_as_tree(space))


def _as_tree(space: gym.Space) -> Any:
    if (
        isinstance(space, Dict)
        and space.spaces
        and all(isinstance(key, str) for key in space.spaces)
    ):
        return {key: _as_tree(part) for key, part in space.spaces.items()}
    return (
        tuple(map(_as_tree, space.spaces)) if isinstance(space, Tuple) and space.spaces else space
    )
