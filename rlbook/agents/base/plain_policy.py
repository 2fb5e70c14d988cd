"""A policy that is no rlbook agent, dressed as one so that it can be evaluated and recorded."""

import inspect
from collections.abc import Callable
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from rlbook._utils.checks import name_of
from rlbook.agents.base.agent import Agent
from rlbook.envs import Spaces
from rlbook.envs.structured import Leaf
from rlbook.trees import Path, Tree, leaf_at, spell, tree_map, unflatten


class Predictor(Protocol):
    """Another library's agent."""

    predict: Callable[..., Tree]


Policy = Agent | Predictor | Callable[[Tree], Tree]


def as_agent(policy: Policy, spaces: Spaces) -> Agent:
    """An agent that acts as `policy` does, in an env with these spaces."""
    if isinstance(policy, Agent):
        policy.spaces.require(spaces, "this env")
        return policy
    if isinstance(policy, type) or not (callable(policy) or hasattr(policy, "predict")):
        raise ValueError(
            "Give an agent, such as rl.PPO(env), a function from one observation to one action, "
            f"or an object with a method predict, not {policy!r}."
        )
    return PlainPolicy(spaces, name_of(policy), _asker(policy))


def name_of_policy(agent: Agent) -> str:
    """What to call an agent that `as_agent` gave."""
    return agent.name if isinstance(agent, PlainPolicy) else type(agent).__name__


class PlainPolicy(Agent):
    """Asks a function for each copy's action in turn, in the env's own terms."""

    def __init__(self, spaces: Spaces, name: str, ask: Callable[[Tree, bool], Tree]) -> None:
        super().__init__(spaces, seed=0)
        self.name = name
        self._ask = ask

    def act(
        self, obs: Tree, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tree, None]:
        copies = range(self.spaces.count(obs))
        answers = [self._checked(self._ask(self._of_copy(obs, copy), explore)) for copy in copies]
        actions = tree_map(lambda *parts: np.stack(parts), *answers)
        # In float64, so that the runner's way back gives the env the very numbers that were chosen.
        return self.spaces.from_env(actions, np.float64), None

    def _of_copy(self, obs: Tree, copy: int) -> Tree:
        parts = {}
        for path, part in self.spaces.parts.items():
            array = leaf_at(obs, path).numpy()[copy, ...]
            parts[path] = int(array) if isinstance(part.space, Discrete) else array
        return unflatten(parts)

    def _checked(self, action: Tree) -> Tree:
        parts = self.spaces.actions.items()
        return unflatten({path: self._part(action, path, part.space) for path, part in parts})

    def _part(self, action: Tree, path: Path, space: Leaf) -> np.ndarray:
        try:
            given = leaf_at(action, path)
            array = given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)
            if _fits(array, space):
                return array.reshape(space.shape or ())
        except (IndexError, KeyError, TypeError, ValueError):
            pass  # it lacks this part
        raise ValueError(
            f"{self.name} returned {action!r}. Return one action for one observation, "
            f"with action{spell(path)} from {space}."
        )


def _fits(array: np.ndarray, space: Leaf) -> bool:
    """A number beyond a bound is clipped, as an agent's is. A lone number may come in a list."""
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        return False
    if array.shape != space.shape and not (array.size == 1 and np.prod(space.shape or ()) == 1):
        return False
    if isinstance(space, Box):
        return True
    whole = array.astype(np.int64).reshape(space.shape or ())
    return bool((whole.ravel() == array.ravel()).all()) and whole in space


def _asker(policy: Predictor | Callable[[Tree], Tree]) -> Callable[[Tree, bool], Tree]:
    """A function of one observation and `explore`."""
    predict = getattr(policy, "predict", None)
    if predict is None:
        assert callable(policy)
        return lambda obs, explore: policy(obs)
    if "deterministic" not in inspect.signature(predict).parameters:
        return lambda obs, explore: predict(obs)

    def ask(obs: Tree, explore: bool) -> Tree:
        """By the convention of Stable-Baselines3."""
        result = predict(obs, deterministic=not explore)
        if not isinstance(result, tuple) or len(result) != 2:
            return result
        action, state = result
        if state is not None:
            raise ValueError(
                f"{name_of(policy)}.predict returns a recurrent state, which would be lost between "
                "steps. Wrap it in a subclass of rl.Agent whose `act` keeps that as its memory."
            )
        return action

    return ask
