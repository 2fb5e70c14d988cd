"""Between an env's spaces and an agent's tensors."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv
from torch import Generator, Tensor

from rlbook._utils.checks import suggest
from rlbook.envs.actions import Choices, action_part
from rlbook.envs.observations import lay_out
from rlbook.envs.structured import ACTOR_KEY, MASK_KEY, ByActor, Leaf, conditions_of, leaves_of
from rlbook.trees import Path, leaf_at, spell, unflatten


class Spaces:
    """The observation and action spaces of one copy.

    An agent sees `n_features` floats. The first `n_plain` are fit to be normalised, and masks and `images` follow.
    It chooses an index below `n_actions` if `discrete`. For a Box it gives `n_actions` numbers, in which −1 and 1 stand
    for each dimension's bounds, and `bounded` says that all have both. A Dict or Tuple takes one of the same form.
    """

    def __init__(self, observation: gym.Space, action: gym.Space) -> None:
        self.observation, self.action = observation, action
        self.actors = action.actors if isinstance(action, ByActor) else []
        leaves = _usable(observation, "observation", "TransformObservation")
        if self.actors and leaves.get((ACTOR_KEY,)) != Discrete(len(self.actors)):
            raise ValueError(
                f"This env has actors, but its observations no longer say under {ACTOR_KEY!r} whose turn it is. "
                "Remove the wrapper that flattens or stacks them, and change what `observe` returns instead."
            )
        self.parts = lay_out(leaves, with_actors=bool(self.actors))
        self.actions = {
            path: action_part(x) for path, x in _usable(action, "action", "TransformAction").items()
        }
        self.n_features = max(part.where.stop for part in self.parts.values())
        self.n_plain = max(
            (part.where.stop for part in self.parts.values() if part.kind == "plain"), default=0
        )
        self.images = [part for part in self.parts.values() if part.kind == "image"]
        self.n_actions = sum(part.size for part in self.actions.values())
        self.discrete = isinstance(action, Discrete)
        self.bounded = isinstance(action, Box) and self.actions[()].bounded
        self.masks = {
            path[1:]: part.where for path, part in self.parts.items() if part.kind == "mask"
        }
        self._require_masks_to_fit()
        self.used: dict[
            Path, tuple[Path, Tensor]
        ] = {}  # by argument: who decides, and for which of its indices
        for path, (place, choices) in conditions_of(action).items():
            chooser = self.actions[place].space
            indices = torch.tensor([choice - int(chooser.start) for choice in choices])
            self.used[path] = place, torch.isin(torch.arange(int(chooser.n)), indices)

    @classmethod
    def of(cls, env: Any) -> "Spaces":
        """The spaces of one copy of `env`."""
        if isinstance(env, Spaces):
            return env
        if isinstance(env, VectorEnv):
            return cls(env.single_observation_space, env.single_action_space)
        if isinstance(env, gym.Env):
            return cls(env.observation_space, env.action_space)
        raise ValueError(
            f"Expected a gymnasium env, but got {env!r}. Build one first, as in rl.make('CartPole-v1')."
        )

    def features(self, obs: Any) -> Tensor:
        """Observations [..., *shape] as floats [..., n_features]: one-hot if discrete, and images within ±1."""
        if () in self.parts:
            return self.parts[()].features(obs)
        return torch.cat(
            [part.features(leaf_at(obs, path)) for path, part in self.parts.items()], -1
        )

    def plain_features(self, obs: Any) -> Tensor:
        """The first `n_plain` features, for a normaliser. A sub-step's own turns stand in for those it sat out."""
        if () in self.parts:
            return self.features(obs)
        columns = []
        for path, part in self.parts.items():
            if part.kind == "plain":
                x = part.features(leaf_at(obs, path)).reshape(-1, *part.shape)
                if any(acts := [actor.substep == path[0] for actor in self.actors]):
                    own = x[torch.tensor(acts, device=x.device)[obs[ACTOR_KEY].flatten()]]
                    x = own[torch.arange(len(x)) % len(own)] if len(own) else x
                columns.append(x)
        return torch.cat(columns, -1)

    def units(self) -> Tensor:
        """For each feature, what a normaliser divides by while it hardly varies: 1, or its bounds' width if less.

        A category gets 0, and so the least that is allowed. It cannot change a little, and a new one should stand out.
        """
        units = torch.ones(self.n_features, dtype=torch.float64)
        for part in self.parts.values():
            if not isinstance(part.space, Box):
                units[part.where] = 0
            elif part.kind == "plain":
                low, high = (
                    torch.tensor(x.astype(float)).flatten()
                    for x in (part.space.low, part.space.high)
                )
                width = high - low
                units[part.where] = width.where((width > 0) & (width < 1), 1.0)
        return units

    def count(self, obs: Any) -> int:
        """B, for observations [B, ...] of any space."""
        return len(leaf_at(obs, next(iter(self.parts))))

    def legal(self, features: Tensor) -> dict[Path, Tensor]:
        """For each masked action, which options are allowed (bool). An argument that no legal choice uses is free."""
        masks = {path: features[..., where] > 0 for path, where in self.masks.items()}
        for path, (chooser, uses) in self.used.items():
            if path in masks and chooser in masks:
                masks[path] = masks[path] | ~(masks[chooser] & uses.to(features.device)).any(
                    -1, keepdim=True
                )
        for path, mask in masks.items():
            if not all(part.any(-1).all() for part in mask.split(self.actions[path].sizes, -1)):
                raise ValueError(
                    f"obs{spell((MASK_KEY, *path))} allows no action. Leave at least one entry 1 in every state "
                    "where the agent must act, for instance by adding an action that does nothing."
                )
        return masks

    def action_features(self, action: Any) -> Tensor:
        """An agent's actions as floats [..., n_actions], one-hot if discrete."""
        return torch.cat(
            [part.features(leaf_at(action, path)) for path, part in self.actions.items()], -1
        )

    def random_action(self, count: int, rng: Generator, features: Tensor | None = None) -> Any:
        """Uniform actions for `count` copies, among those that the masks in `features` allow."""
        masks = {} if features is None else self.legal(features)
        return unflatten(
            {path: part.random(count, rng, masks.get(path)) for path, part in self.actions.items()}
        )

    def to_env(self, action: Any) -> Any:
        """An agent's actions for B copies, as actions that are valid for the env."""
        if () in self.actions:
            return self.actions[()].to_env(action)
        try:
            given = {path: leaf_at(action, path) for path in self.actions}
        except (IndexError, KeyError, TypeError):
            wanted = ", ".join(f"action{spell(path)}" for path in self.actions)
            raise ValueError(
                f"For {self.action}, act must return an action that has {wanted}."
            ) from None
        return unflatten({path: part.to_env(given[path]) for path, part in self.actions.items()})

    def from_env(self, action: Any) -> Any:
        """The inverse of `to_env`, for arrays [B, ...]. What lies beyond a bound counts as that bound."""
        return unflatten(
            {
                path: part.from_env(np.asarray(leaf_at(action, path)))
                for path, part in self.actions.items()
            }
        )

    def suits(self, other: "Spaces") -> bool:
        """Whether an agent built for these spaces can act in `other`. Observation bounds may differ."""
        alike = self.parts.keys() == other.parts.keys()
        alike = alike and all(
            _alike(part.space, other.parts[path].space) for path, part in self.parts.items()
        )
        return alike and self.action == other.action and self.actors == other.actors

    def require(self, other: "Spaces", what: str) -> None:
        """Refuse spaces that do not suit."""
        if not self.suits(other):
            raise ValueError(
                f"The agent was built for {self}, but {what} has {other}. Build an agent for that env."
            )

    def __repr__(self) -> str:
        return f"observations {self.observation} and actions {self.action}"

    def _require_masks_to_fit(self) -> None:
        choices = {path: part for path, part in self.actions.items() if isinstance(part, Choices)}
        for path, where in self.masks.items():
            name = f"obs{spell((MASK_KEY, *path))}"
            if path not in choices:
                known = (f"obs{spell((MASK_KEY, *place))}" for place in choices)
                raise ValueError(
                    f"{name} matches no discrete part of {self.action}. {suggest(name, known)}"
                )
            if (size := where.stop - where.start) != choices[path].size:
                raise ValueError(
                    f"{name} has {size} entries, but {choices[path].space} has {choices[path].size} options. "
                    "Give one entry for each, and do not stack a mask over frames."
                )
            shape = self.parts[MASK_KEY, *path].space.shape
            if len(shape) == 2 and shape != getattr(choices[path].space, "grid", shape):
                raise ValueError(
                    f"{name} has the shape {shape}, but it masks {choices[path].space}. Transpose it."
                )


def _usable(space: gym.Space, what: str, wrapper: str) -> dict[Path, Leaf]:
    leaves = leaves_of(space)
    for path, leaf in leaves.items():
        if not isinstance(leaf, Leaf):
            raise ValueError(
                f"The {what}{spell(path)} is {leaf}. rlbook takes Box, Discrete, MultiDiscrete and MultiBinary spaces, "
                f"and Tuples of them or Dicts with strings as keys. Convert it with gymnasium.wrappers.{wrapper}."
            )
        if 0 in (leaf.shape or ()):
            raise ValueError(
                f"The {what}{spell(path)} is {leaf}, which holds no numbers. Take it out of the space."
            )
    return leaves


def _alike(a: gym.Space, b: gym.Space) -> bool:
    if isinstance(a, Box) and isinstance(b, Box):
        return a.shape == b.shape and (a.dtype == np.uint8) == (b.dtype == np.uint8)
    return a == b
