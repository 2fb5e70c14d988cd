"""PettingZoo's turn-based envs. The package is an optional extra."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, MultiBinary

from rlbook._utils.checks import import_extra, suggest
from rlbook.envs.structured import MASK_KEY, Actor
from rlbook.envs.turns import Move, TurnEnv


class PettingZoo(TurnEnv):
    """An AEC env, from its module's name, its id in PettingZoo's registry, or a function that builds it.

        PettingZoo("mpe2.simple_spread_v4", N=3)        PettingZoo("classic/tictactoe-v3")

    Agents called NAME_0, NAME_1, ... that have the same spaces share the sub-step NAME, and so a policy. Any other
    agent is a sub-step of its own. Env time moves by 1 when the turn comes to an agent that has already acted.
    The episode lasts until every agent has left, and is truncated if any was. With `state`, critics read its `state()`.
    """

    def __init__(
        self, game: str | Callable[..., Any], *, state: bool = True, **options: Any
    ) -> None:
        zoo = import_extra("pettingzoo", "pettingzoo")
        self.game = env = (_builder(game) if isinstance(game, str) else game)(**options)
        if not isinstance(env, zoo.AECEnv):
            raise ValueError(
                f"PettingZoo needs an AEC env, not {type(env).__name__}. Use the game's `env` and not its "
                "`parallel_env`, or wrap it in pettingzoo.utils.parallel_to_aec."
            )
        env.reset(seed=0)  # some games give their masks in `infos`, which only an episode shows
        self._mask_in_info = MASK_KEY in env.infos[env.agent_selection]
        self.ids = _actors(env)
        self.names = {actor: name for name, actor in self.ids.items()}
        observations = {actor.substep: self._seen(name) for actor, name in self.names.items()}
        actions = {actor.substep: env.action_space(name) for actor, name in self.names.items()}
        agents = {
            substep: sum(actor.substep == substep for actor in self.names) for substep in actions
        }
        super().__init__(
            observations,
            actions,
            agents,
            getattr(env.unwrapped, "state_space", None) if state else None,
        )
        self.render_mode, fps = options.get("render_mode"), env.metadata.get("render_fps", 4)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps * len(self.actors)}

    def _seen(self, name: Any) -> Any:
        space = self.game.observation_space(name)
        if not self._mask_in_info:
            return space
        return Dict(
            {"observation": space, MASK_KEY: MultiBinary(int(self.game.action_space(name).n))}
        )

    def begin(self) -> Actor:
        self.game.reset(seed=int(self.np_random.integers(2**31)))
        self._acted: set[Actor] = set()
        self._cut_off = False
        return self._look()

    def _look(self) -> Actor:
        """Note what the selected agent sees. Once the last agent has left, the game can no longer be asked."""
        game, name = self.game, self.game.agent_selection
        if name not in self.ids:
            raise ValueError(
                f"The game gave the turn to {name!r}, who is not in its possible_agents. List it there."
            )
        self._obs = game.observe(name)
        if self._has_state:
            self._read_state()
        if self._mask_in_info:
            free = np.ones(game.action_space(name).n, np.int8)
            self._obs = {"observation": self._obs, MASK_KEY: game.infos[name].get(MASK_KEY, free)}
        return self.ids[name]

    def _read_state(self) -> None:
        try:
            self._state = self.game.state()
        except Exception as error:
            # Some games take an agent apart when it terminates. If all have, no value is read from the final state.
            if self._terminated():
                return
            if any(self.game.terminations.values()) or len(self.game.agents) < len(self.ids):
                raise ValueError(
                    f"This game's state() fails once one of its agents has left ({error!r}). Pass state=False, so that "
                    "critics read only the observations."
                ) from error
            raise

    def _terminated(self) -> bool:
        return not self._cut_off and all(self.game.terminations[name] for name in self.game.agents)

    def observe(self, actor: Actor) -> Any:
        return self._obs

    def state(self) -> Any:
        return self._state

    def move(self, actor: Actor, action: Any) -> Move:
        game = self.game
        game.step(action)
        # `last` would pay each agent only on its next turn, and the final reward on a turn that is no transition.
        paid = {self.ids[name]: reward for name, reward in game.rewards.items()}
        self._acted.add(actor)
        self._cut_off |= any(
            game.truncations[name] and not game.terminations[name] for name in game.agents
        )
        while not (over := all(map(self._has_left, game.agents))) and self._has_left(
            game.agent_selection
        ):
            game.step(None)
        following = self._look()
        if moved := over or following in self._acted:
            self._acted = set()
        return Move(
            following, paid, float(moved), over and not self._cut_off, over and self._cut_off
        )

    def _has_left(self, name: Any) -> bool:
        return bool(self.game.terminations[name] or self.game.truncations[name])

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def _builder(name: str) -> Callable[..., Any]:
    zoo = import_extra("pettingzoo", "pettingzoo")
    if "." not in name:  # an id, such as "sisl/multiwalker-v10"
        errors = importlib.import_module("pettingzoo.env_registry.exceptions")
        try:
            return partial(zoo.make, "aec", zoo.spec("aec", name))
        except errors.PettingZooRegistryError as error:
            if not (
                name.isidentifier() and importlib.util.find_spec(name)
            ):  # or it is a module of the user's
                raise ValueError(
                    f"There is no game {name!r}. {suggest(name, zoo.aec_registry)}"
                ) from error
    if name.startswith("mpe2."):
        import_extra("mpe2", "pettingzoo")
    try:
        return importlib.import_module(name).env
    except (AttributeError, ImportError) as error:
        raise ValueError(
            f"There is no game {name!r} to be had ({error}). Name a module with a function `env`, such as "
            "'mpe2.simple_spread_v4', or an id such as 'classic/tictactoe-v3', and install what it needs."
        ) from error


def _actors(env: Any) -> dict[Any, Actor]:
    groups: dict[str, list[Any]] = {}
    for name in env.possible_agents:
        groups.setdefault(re.sub(r"_\d+$", "", str(name)), []).append(name)
    actors: dict[Any, Actor] = {}
    for group, names in groups.items():
        spaces = [(env.observation_space(name), env.action_space(name)) for name in names]
        alike = all(pair == spaces[0] for pair in spaces)
        actors |= {
            name: Actor(group, index) if alike else Actor(str(name))
            for index, name in enumerate(names)
        }
    return actors
