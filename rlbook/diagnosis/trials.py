"""An env's episodes under given actions, with all that a check of the env may want to see."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from rlbook.envs import Spaces
from rlbook.envs.checked import Checked
from rlbook.trees import Tree, flatten, leaf_at, spell, tree_map, unflatten

# The checks that a single step can fail.
STEP_CHECKS = ("bounds", "form of an observation", "fresh observations", "actions left alone")


@dataclass
class Trial:
    """One episode, or its start. `obs` has one more entry than `actions`, each a flat copy."""

    obs: list[np.ndarray] = field(default_factory=list)
    actions: list[Tree] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False

    @property
    def length(self) -> int:
        return len(self.actions)

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    def same(self, other: "Trial") -> bool:
        """Whether the env answered alike in both, whatever the actions were."""
        return (
            self.terminated == other.terminated
            and self.truncated == other.truncated
            and self.rewards == other.rewards
            and np.array_equal(self.obs, other.obs)
        )


class Player:
    """Plays an env, and keeps in `faults` the first failure of each of the `STEP_CHECKS`.

    It does without the runner, which hides some of these faults and stops at others.
    """

    def __init__(self, env: gym.Env, seed: int) -> None:
        self.env = Checked(env)
        self.spaces = Spaces.of(env)
        self.rng = torch.Generator().manual_seed(seed)
        self.faults: dict[str, str] = {}
        self._obs: Tree = None  # the very object that the env returned last

    def play(self, seed: int | None, steps: int, hold: int = 1) -> Trial:
        """An episode of random actions, or its first `steps`. Each is held for `hold` steps."""
        if self.spaces.masks:
            hold = 1  # an action may be illegal a step later
        trial = self.start(seed)
        while trial.length < steps and not trial.ended:
            is_held = trial.length % hold > 0
            self.advance(trial, trial.actions[-1] if is_held else self.random_action())
        return trial

    def repeat(
        self, seed: int, original: Trial, before_step: Callable[[], None] = lambda: None
    ) -> Trial:
        """The actions of `original` again, for as long as the episode goes the same way."""
        trial = self.start(seed)
        for action, obs in zip(original.actions, original.obs[:-1], strict=True):
            if trial.ended or not np.array_equal(trial.obs[-1], obs):
                break
            before_step()
            self.advance(trial, action)
        return trial

    def start(self, seed: int | None) -> Trial:
        self._obs, _ = self.env.reset(seed=seed)
        return Trial([self._inspected_obs("after a reset")])

    def advance(self, trial: Trial, action: Tree) -> None:
        """Take this action, and add the step to the trial."""
        place = f"at step {trial.length + 1} of an episode"
        previous_obs = self._obs
        given_action = copy.deepcopy(action)
        self._obs, reward, terminated, truncated, _ = self.env.step(given_action)

        if not np.array_equal(self._flat(previous_obs), trial.obs[-1], equal_nan=True):
            self.faults.setdefault(
                "fresh observations",
                f"An observation that was handed out changed {place}. Return a copy of your state.",
            )
        if any(np.any(x != leaf_at(given_action, path)) for path, x in flatten(action).items()):
            self.faults.setdefault(
                "actions left alone",
                f"step changed its action in place {place}, and the caller may have stored it. "
                "Work on a copy.",
            )
        if np.ndim(reward) or not np.isfinite(reward).all():
            raise FloatingPointError(
                f"The reward is {reward!r} {place}. It must be one finite float."
            )

        trial.obs.append(self._inspected_obs(place))
        trial.actions.append(action)
        trial.rewards.append(float(reward))
        trial.terminated = bool(terminated)
        trial.truncated = bool(truncated)

    def random_action(self) -> Tree:
        """One that is legal now, in the form that the env takes."""
        spaces = self.spaces
        features = None
        if spaces.masks:
            parts = {path: torch.tensor(leaf_at(self._obs, path))[None] for path in spaces.parts}
            features = spaces.features(unflatten(parts))
        drawn = spaces.random_action(1, self.rng, features)
        batch = spaces.to_env(tree_map(torch.Tensor.numpy, drawn))

        leaves = {}
        for path, part in spaces.actions.items():
            leaf = leaf_at(batch, path)
            # With the ellipsis, a Box of shape () gets an array and not a scalar.
            leaves[path] = leaf[0, ...] if isinstance(part.space, Box) else leaf[0]
        return unflatten(leaves)

    def _flat(self, obs: Tree) -> np.ndarray:
        return np.concatenate([np.ravel(leaf_at(obs, path)) for path in self.spaces.parts])

    def _inspected_obs(self, place: str) -> np.ndarray:
        """A flat copy of the latest observation, after noting where it breaks with its space."""
        flat = self._flat(self._obs)
        if not np.isfinite(flat).all():
            raise FloatingPointError(
                f"An observation is not finite {place}. Look for an overflow or a division by 0."
            )
        if isinstance(self._obs, dict):
            extra_keys = self._obs.keys() - {path[0] for path in self.spaces.parts}
            if extra_keys:
                self._note_form(f"It has the extra keys {sorted(map(str, extra_keys))} {place}")
        for path, part in self.spaces.parts.items():
            if isinstance(part.space, Box):
                leaf = np.asarray(leaf_at(self._obs, path))
                self._inspect_box(leaf, part.space, f"obs{spell(path)}", place)
        return flat

    def _inspect_box(self, leaf: np.ndarray, box: Box, name: str, place: str) -> None:
        if leaf.ndim and not np.can_cast(leaf.dtype, box.dtype):
            self._note_form(f"{name} is {leaf.dtype} {place}, not {box.dtype}")

        values = leaf.astype(box.dtype)
        outside = np.flatnonzero((values < box.low) | (values > box.high))
        if len(outside):
            entry = outside[0]
            self.faults.setdefault(
                "bounds",
                f"Entry {entry} of {name} is {values.flat[entry]:g} {place}, "
                f"outside [{box.low.flat[entry]:g}, {box.high.flat[entry]:g}]. "
                "Widen observation_space, or clip the observation.",
            )

    def _note_form(self, fault: str) -> None:
        message = f"{fault}. Make it agree with observation_space."
        self.faults.setdefault("form of an observation", message)


class GlobalGenerators:
    """The global random generators, as they were when this was made."""

    def __init__(self) -> None:
        self._numpy = np.random.get_state()
        self._python = random.getstate()
        self._torch = torch.get_rng_state()

    def used(self) -> list[str]:
        """The names of those that have been drawn from since."""
        is_unchanged = {
            "np.random": all(map(np.array_equal, self._numpy, np.random.get_state())),
            "random": self._python == random.getstate(),
            "torch": torch.equal(self._torch, torch.get_rng_state()),
        }
        return [name for name, unchanged in is_unchanged.items() if not unchanged]

    def restore(self) -> None:
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        torch.set_rng_state(self._torch)
