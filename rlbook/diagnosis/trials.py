"""An env's episodes under given actions, with everything that a check of the env may want to see."""

import copy
import random
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlbook.envs import Spaces
from rlbook.envs.checked import Checked
from rlbook.trees import flatten, leaf_at, spell, tree_map, unflatten


@dataclass
class Trial:
    """One episode, or its start. `obs` has one more entry than `actions`, each a flat copy."""

    obs: list[np.ndarray] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False

    def same(self, other: "Trial") -> bool:
        ends = (self.terminated, self.truncated) == (other.terminated, other.truncated)
        return ends and self.rewards == other.rewards and np.array_equal(self.obs, other.obs)


class Player:
    """Plays an env, and notes in `seen` the first sign of each fault that shows in a single step.

    It goes round the runner, which hides some of these faults and stops at others.
    """

    def __init__(self, env: gym.Env, seed: int) -> None:
        self.env, self.spaces, self.rng = (
            Checked(env),
            Spaces.of(env),
            torch.Generator().manual_seed(seed),
        )
        self.seen: dict[str, str] = {}
        self._obs: Any = None

    def start(self, seed: int | None) -> Trial:
        self._obs = self.env.reset(seed=seed)[0]
        return Trial([self._flat("after a reset")])

    def advance(self, trial: Trial, action: Any = None) -> bool:
        """Take this action, or a random legal one. True if the episode goes on."""
        action = self.random_action() if action is None else action
        given, held = copy.deepcopy(action), self._obs
        self._obs, reward, terminated, truncated, _ = self.env.step(given)
        place = f"at step {len(trial.actions) + 1} of an episode"
        if not np.array_equal(self._numbers(held), trial.obs[-1], equal_nan=True):
            self.seen.setdefault("fresh observations", place)
        if any(np.any(x != leaf_at(given, path)) for path, x in flatten(action).items()):
            self.seen.setdefault("actions left alone", place)
        if np.ndim(reward) or not np.isfinite(reward).all():
            raise FloatingPointError(
                f"The reward is {reward!r} {place}. It must be one finite float."
            )
        trial.obs.append(self._flat(place))
        trial.actions.append(action)
        trial.rewards.append(float(np.ravel(reward)[0]))
        trial.terminated, trial.truncated = bool(terminated), bool(truncated)
        return not (terminated or truncated)

    def play(self, seed: int | None, steps: int, hold: int = 1) -> Trial:
        """An episode of random actions, each held for `hold` steps where there are no masks, up to `steps` in all."""
        trial, hold = self.start(seed), 1 if self.spaces.masks else hold
        while len(trial.actions) < steps and self.advance(
            trial, trial.actions[-1] if len(trial.actions) % hold else None
        ):
            pass
        return trial

    def repeat(self, seed: int, model: Trial, between: Any = lambda: None) -> Trial:
        """The actions of `model` again, for as long as it goes the same way."""
        trial = self.start(seed)
        for action, obs in zip(model.actions, model.obs, strict=False):
            if not np.array_equal(trial.obs[-1], obs):
                break
            between()
            if not self.advance(trial, action):
                break
        return trial

    def random_action(self) -> Any:
        spaces, features = self.spaces, None
        if spaces.masks:
            features = spaces.features(
                unflatten({x: torch.tensor(leaf_at(self._obs, x))[None] for x in spaces.parts})
            )
        chosen = spaces.to_env(
            tree_map(torch.Tensor.numpy, spaces.random_action(1, self.rng, features))
        )
        boxes = {
            path: isinstance(part.space, gym.spaces.Box) for path, part in spaces.actions.items()
        }
        return unflatten(
            {path: leaf_at(chosen, path)[(0, ...) if box else 0] for path, box in boxes.items()}
        )

    def _numbers(self, obs: Any) -> np.ndarray:
        return np.concatenate([np.ravel(leaf_at(obs, path)) for path in self.spaces.parts])

    def _flat(self, place: str) -> np.ndarray:
        if not np.isfinite(numbers := self._numbers(self._obs)).all():
            raise FloatingPointError(
                f"An observation is not finite {place}. Look for an overflow or a division by 0."
            )
        if isinstance(self._obs, dict) and (
            extra := self._obs.keys() - {path[0] for path in self.spaces.parts}
        ):
            self.seen.setdefault(
                "form of an observation", f"It has the extra keys {sorted(map(str, extra))} {place}"
            )
        for path, part in self.spaces.parts.items():
            if isinstance(box := part.space, gym.spaces.Box):
                x, name = np.asarray(leaf_at(self._obs, path)), f"obs{spell(path)}"
                if x.ndim and not np.can_cast(x.dtype, box.dtype):
                    self.seen.setdefault(
                        "form of an observation", f"{name} is {x.dtype} {place}, not {box.dtype}"
                    )
                x = x.astype(box.dtype)
                if (outside := (x < box.low) | (x > box.high)).any():
                    entry = np.flatnonzero(outside)[0]
                    low, high, value = (np.ravel(y)[entry] for y in (box.low, box.high, x))
                    fault = (
                        f"Entry {entry} of {name} is {value:g} {place}, outside [{low:g}, {high:g}]"
                    )
                    self.seen.setdefault("bounds", fault)
        return numbers


def global_state() -> dict[str, Any]:
    """The state of each global random generator."""
    return {
        "np.random": np.random.get_state(),
        "random": random.getstate(),
        "torch": torch.get_rng_state(),
    }


def restore_global_state(before: dict[str, Any]) -> list[str]:
    """Put the global generators back, and name those that had moved."""
    now = global_state()
    np.random.set_state(before["np.random"])
    random.setstate(before["random"])
    torch.set_rng_state(before["torch"])
    states = {
        name: [x[name] if name != "torch" else [x[name].numpy()] for x in (before, now)]
        for name in now
    }
    return [name for name, pair in states.items() if not all(map(np.array_equal, *pair))]
