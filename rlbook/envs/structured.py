"""Spaces with parts: three that gymnasium lacks, a way to walk any, and keys with a meaning."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlbook._utils.checks import suggest, whole_number
from rlbook.trees import Path, Tree, flatten

Leaf = Box | Discrete | MultiDiscrete | MultiBinary

StepResult = tuple[Tree, Any, bool, bool, dict[str, Any]]
"""What an env's `step` returns: obs, reward, terminated, truncated and info."""

# Keys of an observation. The last two have their meaning only in an env with actors.
MASK_KEY = "action_mask"
ACTOR_KEY = "actor"
STATE_KEY = "state"

# Keys of an info.
COMPONENTS_KEY = "reward_components"
ELAPSED_KEY = "discount_steps"
ABSORBING_KEY = "absorbing_state"
RAW_REWARD_KEY = "raw_reward"
RUNNER_KEYS = (COMPONENTS_KEY, ELAPSED_KEY, ABSORBING_KEY, RAW_REWARD_KEY)


class Cell(Discrete):
    """One cell of a grid, numbered row by row: `divmod(action, width)` gives its row and column.

    To gymnasium it is a plain Discrete. A network whose torso keeps the grid scores each cell from
    its own features.
    """

    def __init__(self, height: int, width: int) -> None:
        height = whole_number("height", height)
        width = whole_number("width", width)
        self.grid = (height, width)
        super().__init__(height * width)

    def __repr__(self) -> str:
        return f"Cell{self.grid}"


class Conditional(Dict):
    """A Dict of actions in which some arguments count only for some choices.

        Conditional(
            {"function": Discrete(3), "pixel": Cell(8, 8)}, used={"pixel": ("function", [1, 2])}
        )

    The env always gets every key. Where it would ignore one, that key adds no log-probability and
    so learns nothing.
    """

    def __init__(
        self, spaces: Mapping[str, gym.Space], used: Mapping[str, tuple[str, Iterable[int]]]
    ) -> None:
        super().__init__(dict(spaces))
        self.used = {argument: _checked_rule(argument, spaces, used) for argument in used}

    def __repr__(self) -> str:
        return f"Conditional({self.spaces}, used={self.used})"


def _checked_rule(
    argument: str, spaces: Mapping[str, gym.Space], used: Mapping[str, tuple[str, Iterable[int]]]
) -> tuple[str, list[int]]:
    """The action that decides whether `argument` counts, and for which of its choices it does."""
    rule = used[argument]
    try:
        chooser = rule[0]
        choices = sorted(int(choice) for choice in rule[1])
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
    return chooser, choices


class Actor(NamedTuple):
    """Who acts: the name of a sub-step, and the number of one of the agents that take it."""

    substep: str
    agent: int = 0

    def __str__(self) -> str:
        return f"{self.substep}_{self.agent}"


class ByActor(Dict):
    """A Dict of actions by sub-step, of which only that of the observation's "actor" counts.

    `TurnEnv` builds it.
    """

    def __init__(
        self, spaces: Mapping[str, gym.Space], agents: Mapping[str, int] | None = None
    ) -> None:
        reserved = (MASK_KEY, ACTOR_KEY, STATE_KEY)
        if not spaces or any(not isinstance(name, str) or name in reserved for name in spaces):
            raise ValueError(
                f"Name each sub-step with a string other than {MASK_KEY!r}, {ACTOR_KEY!r} and "
                f"{STATE_KEY!r}. These are {list(spaces)}."
            )
        super().__init__(list(spaces.items()))  # a dict would be sorted

        agents = agents or {}
        for name in agents:
            if name not in spaces:
                raise ValueError(
                    f"`agents` names {name!r}, which is no sub-step. {suggest(name, spaces)}"
                )
        self.agents = {
            name: whole_number(f"agents[{name!r}]", agents.get(name, 1)) for name in spaces
        }
        self.actors = [
            Actor(name, agent) for name, count in self.agents.items() for agent in range(count)
        ]

    def index(self, actor: Actor) -> int:
        """An actor's place in `actors`."""
        if actor not in self.actors:
            known = ", ".join(f"Actor({name!r}, {agent})" for name, agent in self.actors)
            raise ValueError(
                f"{actor!r} is not an actor of this env. "
                f"Use one of {known}, or declare it in `agents`."
            )
        return self.actors.index(actor)

    def own(self, obs: Mapping[str, Tree]) -> tuple[Actor, Tree]:
        """Who acts on this observation of one copy, and what that actor sees, with its mask."""
        actor = self.actors[int(obs[ACTOR_KEY])]
        seen = obs[actor.substep]
        mask = obs.get(MASK_KEY, {}).get(actor.substep)
        if mask is None:
            return actor, seen
        return actor, {**seen, MASK_KEY: mask}

    def __repr__(self) -> str:
        return f"ByActor({self.spaces}, agents={self.agents})"


class Condition(NamedTuple):
    """When a leaf of an action counts: if the leaf at `chooser` is one of `choices`."""

    chooser: Path
    choices: list[int]


def conditions_of(space: gym.Space, path: Path = ()) -> dict[Path, Condition]:
    """The condition of each leaf that counts only for some choices, at any depth."""
    found: dict[Path, Condition] = {}
    for key, part in _parts(space):
        inner = conditions_of(part, (*path, key))
        if not (isinstance(space, Conditional) and key in space.used):
            found |= inner
            continue
        if inner:
            raise ValueError(
                f"The argument {key!r} is itself a Conditional. "
                "Let one choice decide all arguments."
            )
        chooser, choices = space.used[key]
        for leaf in leaves_of(part):
            found[*path, key, *leaf] = Condition((*path, chooser), choices)
    return found


def leaves_of(space: gym.Space) -> dict[Path, Any]:
    """The spaces at the ends of nested Dicts and Tuples, by path.

    A Dict or Tuple counts as such an end if it is empty, or has a key that is no string.
    """
    return flatten(_as_tree(space))


def _parts(space: gym.Space) -> Iterable[tuple[Any, gym.Space]]:
    if isinstance(space, Dict):
        return space.items()
    if isinstance(space, Tuple):
        return enumerate(space)
    return ()


def _as_tree(space: gym.Space) -> Tree:
    if isinstance(space, Tuple) and space.spaces:
        return tuple(map(_as_tree, space.spaces))
    if isinstance(space, Dict) and space.spaces:
        has_string_keys = all(isinstance(key, str) for key in space.spaces)
        if has_string_keys:
            return {key: _as_tree(part) for key, part in space.spaces.items()}
    return space
