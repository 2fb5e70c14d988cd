"""PettingZoo's turn-based envs. The package is an optional extra."""

import importlib
import importlib.util
import re
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, MultiBinary

from rlbook._utils.checks import import_extra, suggest
from rlbook.envs.structured import MASK_KEY, Actor
from rlbook.envs.turns import Move, TurnEnv
from rlbook.trees import Tree

Game: TypeAlias = Any  # a pettingzoo.AECEnv, which cannot be imported here
AgentName = Hashable  # what a game calls one of its agents

DEFAULT_FPS = 4


class PettingZoo(TurnEnv):
    """An AEC env, from its module's name, its id in PettingZoo's registry, or a function.

        PettingZoo("mpe2.simple_spread_v4", N=3)        PettingZoo("classic/tictactoe-v3")

    Agents called NAME_0, NAME_1, ... that have the same spaces share the sub-step NAME, and so a
    policy. Any other agent is a sub-step of its own. Env time moves by 1 when the turn comes to an
    agent that has already acted. The episode lasts until every agent has left, and is truncated if
    any was. With `state`, critics read its `state()`.
    """

    def __init__(
        self, game: str | Callable[..., Game], *, state: bool = True, **options: Any
    ) -> None:
        zoo = import_extra("pettingzoo", "pettingzoo")
        build = _builder(game) if isinstance(game, str) else game
        self.game = env = build(**options)
        if not isinstance(env, zoo.AECEnv):
            raise ValueError(
                f"PettingZoo needs an AEC env, not {type(env).__name__}. Use the game's `env` and "
                "not its `parallel_env`, or wrap it in pettingzoo.utils.parallel_to_aec."
            )
        env.reset(seed=0)  # some games give their masks in `infos`, which only an episode shows
        self._mask_in_info = MASK_KEY in env.infos[env.agent_selection]
        self.ids = _actors(env)
        self.names = {actor: name for name, actor in self.ids.items()}

        name_by_substep = {actor.substep: name for actor, name in self.names.items()}
        super().__init__(
            observations={key: self._space_seen_by(name) for key, name in name_by_substep.items()},
            actions={key: env.action_space(name) for key, name in name_by_substep.items()},
            agents=Counter(actor.substep for actor in self.names),
            state=getattr(env.unwrapped, "state_space", None) if state else None,
        )
        self.render_mode = options.get("render_mode")
        # Here every actor's turn has a frame, and not only every round.
        fps = env.metadata.get("render_fps", DEFAULT_FPS) * len(self.actors)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}

    def begin(self) -> Actor:
        self.game.reset(seed=int(self.np_random.integers(2**31)))
        self._acted: set[Actor] = set()  # since env time last moved
        self._cut_off = False  # whether any agent was truncated
        return self._look()

    def observe(self, actor: Actor) -> Tree:
        return self._obs

    def state(self) -> Tree:
        return self._state

    def move(self, actor: Actor, action: Tree) -> Move:
        game = self.game
        game.step(action)
        # `game.last` would give each agent its reward only on its next turn, and the final one on
        # a turn that is no transition.
        rewards = {self.ids[name]: reward for name, reward in game.rewards.items()}
        self._acted.add(actor)
        if any(game.truncations[name] and not game.terminations[name] for name in game.agents):
            self._cut_off = True

        # An agent that has left gets one more turn, on which it must do nothing.
        while not self._is_over() and self._has_left(game.agent_selection):
            game.step(None)
        is_over = self._is_over()

        following = self._look()
        ends_round = is_over or following in self._acted
        if ends_round:
            self._acted = set()
        return Move(
            following,
            rewards,
            elapsed=float(ends_round),
            terminated=is_over and not self._cut_off,
            truncated=is_over and self._cut_off,
        )

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _space_seen_by(self, name: AgentName) -> gym.Space:
        space = self.game.observation_space(name)
        if not self._mask_in_info:
            return space
        n_actions = int(self.game.action_space(name).n)
        return Dict({"observation": space, MASK_KEY: MultiBinary(n_actions)})

    def _look(self) -> Actor:
        """Note what the selected agent sees: once all have left, the game cannot be asked."""
        game = self.game
        name = game.agent_selection
        if name not in self.ids:
            raise ValueError(
                f"The game gave the turn to {name!r}, who is not in its possible_agents. "
                "List it there."
            )
        self._obs = game.observe(name)
        if self._has_state:
            self._read_state()
        if self._mask_in_info:
            all_legal = np.ones(game.action_space(name).n, np.int8)
            mask = game.infos[name].get(MASK_KEY, all_legal)
            self._obs = {"observation": self._obs, MASK_KEY: mask}
        return self.ids[name]

    def _read_state(self) -> None:
        game = self.game
        try:
            self._state = game.state()
        except Exception as error:  # some games take an agent apart when it terminates
            all_terminated = all(game.terminations[name] for name in game.agents)
            if all_terminated and not self._cut_off:
                return  # no value is read from this final state
            if any(game.terminations.values()) or len(game.agents) < len(self.ids):
                raise ValueError(
                    f"This game's state() fails once one of its agents has left ({error!r}). "
                    "Pass state=False, so that critics read only the observations."
                ) from error
            raise

    def _is_over(self) -> bool:
        return all(map(self._has_left, self.game.agents))

    def _has_left(self, name: AgentName) -> bool:
        return bool(self.game.terminations[name] or self.game.truncations[name])


def _builder(name: str) -> Callable[..., Game]:
    """The function that builds a game, from an id such as "sisl/multiwalker-v10" or a module."""
    if "." in name:
        return _builder_in_module(name)
    zoo = import_extra("pettingzoo", "pettingzoo")
    errors = importlib.import_module("pettingzoo.env_registry.exceptions")
    try:
        return partial(zoo.make, "aec", zoo.spec("aec", name))
    except errors.PettingZooRegistryError as error:
        is_module = name.isidentifier() and importlib.util.find_spec(name) is not None
        if not is_module:
            raise ValueError(
                f"There is no game {name!r}. {suggest(name, zoo.aec_registry)}"
            ) from error
    return _builder_in_module(name)


def _builder_in_module(name: str) -> Callable[..., Game]:
    if name.startswith("mpe2."):
        import_extra("mpe2", "pettingzoo")
    try:
        return importlib.import_module(name).env
    except (AttributeError, ImportError) as error:
        raise ValueError(
            f"There is no game {name!r} to be had ({error}). Name a module with a function `env`, "
            "such as 'mpe2.simple_spread_v4', or an id such as 'classic/tictactoe-v3', "
            "and install what it needs."
        ) from error


def _actors(game: Game) -> dict[AgentName, Actor]:
    """Each agent's actor. Those that differ only in a final number may share a sub-step."""
    groups: dict[str, list[AgentName]] = {}
    for name in game.possible_agents:
        stem = re.sub(r"_\d+$", "", str(name))
        groups.setdefault(stem, []).append(name)

    actors: dict[AgentName, Actor] = {}
    for stem, names in groups.items():
        spaces = [(game.observation_space(name), game.action_space(name)) for name in names]
        are_alike = all(pair == spaces[0] for pair in spaces)
        for index, name in enumerate(names):
            actors[name] = Actor(stem, index) if are_alike else Actor(str(name))
    return actors
