"""Episodes in the env's own terms, so that they mean the same to any agent."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.adapters import with_flag
from rlbook.envs.structured import leaves_of
from rlbook.trees import flatten, leaf_at, spell, tree_map, unflatten


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """T steps: T + 1 observations, and T actions and rewards. Unless it `terminated`, it was cut off.

    `source` says which agent, script or dataset made it.
    """

    obs: Any
    action: Any
    reward: np.ndarray
    terminated: bool
    source: str = ""

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Episode of {len(self)} steps, with return {np.sum(self.reward):.4g}>"


class Episodes(Sequence[Episode]):
    """One or more episodes, checked against the spaces of `env`. Slices and `+` give Episodes too."""

    def __init__(self, env: Env | Spaces, episodes: Iterable[Episode]) -> None:
        self.spaces = Spaces.of(env)
        self._episodes = [
            checked(x, self.spaces, f"Episode {index}") for index, x in enumerate(episodes)
        ]
        if not self._episodes:
            raise ValueError(
                "There are no episodes here. Record at least one, as in rl.demonstrate(agent, env, 10)."
            )

    def __len__(self) -> int:
        return len(self._episodes)

    def __getitem__(self, index: Any) -> Any:
        return (
            Episodes(self.spaces, self._episodes[index])
            if isinstance(index, slice)
            else self._episodes[index]
        )

    def __add__(self, other: "Episodes") -> "Episodes":
        other.require(self.spaces)
        return Episodes(self.spaces, [*self, *other])

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's rewards."""
        return np.array([episode.reward.sum() for episode in self])

    def require(self, spaces: Spaces) -> None:
        """Refuse to serve an agent of other spaces."""
        if not self.spaces.suits(spaces):
            raise ValueError(
                f"These episodes have {self.spaces}, but {spaces} are needed. Record them in that env, with the same "
                "wrappers, or convert their observations with `encoded`."
            )

    def encoded(self, encode: Callable[[Any], Any], space: gym.Space) -> "Episodes":
        """The same episodes with `encode(obs)`, a member of `space`, for each observation."""

        def converted(episode: Episode) -> Episode:
            each = [
                encode(tree_map(lambda x, t=t: x[t], episode.obs)) for t in range(len(episode) + 1)
            ]
            return replace(episode, obs=tree_map(lambda *x: np.array(x), *each))

        return Episodes(Spaces(space, self.spaces.action), map(converted, self))

    def absorbing(self) -> "Episodes":
        """The same episodes as `rl.envs.Absorbing` would have given them."""
        spaces = Spaces(with_flag(self.spaces.observation), self.spaces.action)

        def converted(episode: Episode) -> Episode:
            if not episode.terminated:
                return replace(episode, obs=np.pad(episode.obs, ((0, 0), (0, 1))))
            obs = np.pad(episode.obs[:-1], ((0, 2), (0, 1)))
            obs[-2:, -1], action = (
                1,
                tree_map(lambda x: np.concatenate([x, x[-1:]]), episode.action),
            )
            return Episode(obs, action, np.append(episode.reward, 0), False, episode.source)

        return Episodes(spaces, map(converted, self))

    def to_json(self) -> dict[str, Any]:
        """What a study records of them, to notice a change."""
        arrays = (
            x
            for e in self
            for x in flatten((e.obs, e.action, e.reward, np.array(e.terminated))).values()
        )
        return {
            "episodes": len(self),
            "digest": hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest()[:8],
        }

    def batch(self) -> Batch:
        """All the transitions end to end, as a Batch [N, 1], with actions on an agent's scale."""

        def joined(part: Callable[[np.ndarray], np.ndarray], field: str) -> Any:
            return tree_map(
                lambda *x: np.concatenate(list(map(part, x))), *(getattr(e, field) for e in self)
            )

        ends = np.cumsum([len(episode) for episode in self]) - 1
        terminated, truncated, first = np.zeros((3, ends[-1] + 1), bool)
        terminated[ends] = [episode.terminated for episode in self]
        truncated[ends], first[0], first[ends[:-1] + 1] = ~terminated[ends], True, True
        fields = {
            "obs": joined(lambda x: x[:-1], "obs"),
            "next_obs": joined(lambda x: x[1:], "obs"),
            "action": self.spaces.from_env(joined(lambda x: x, "action")),
            "reward": joined(lambda x: x.astype(np.float32), "reward"),
        }
        fields |= {"terminated": terminated, "truncated": truncated, "first": first}
        return Batch(**tree_map(lambda x: torch.from_numpy(x).unsqueeze(1), fields))

    def __repr__(self) -> str:
        sources = ", ".join(
            dict.fromkeys(episode.source or "an unnamed source" for episode in self)
        )
        steps = sum(map(len, self))
        return f"<{len(self)} episodes of {steps:,} steps, mean return {self.returns.mean():.4g}, by {sources}>"


def checked(episode: Episode, spaces: Spaces, name: str) -> Episode:
    """The episode as arrays of its spaces' types. `name` is what an error calls it."""
    if not isinstance(episode, Episode):
        raise ValueError(
            f"{name} is {type(episode).__name__}. Give rl.episodes.Episode(obs, action, reward, ...)."
        )
    reward = np.array(episode.reward, float)
    if reward.ndim != 1 or not len(reward):
        raise ValueError(
            f"{name} has rewards of shape {list(reward.shape)}. Give one for each step, and at least one."
        )
    if not np.isfinite(reward).all():
        raise FloatingPointError(f"{name} has a reward that is not finite. Leave that episode out.")
    obs = _arrays(episode.obs, spaces.observation, len(reward) + 1, f"{name}'s obs")
    action = _arrays(episode.action, spaces.action, len(reward), f"{name}'s action")
    return Episode(obs, action, reward, bool(episode.terminated), str(episode.source))


def _arrays(tree: Any, space: gym.Space, count: int, name: str) -> Any:
    arrays = {}
    for path, leaf in leaves_of(space).items():
        try:
            x = np.asarray(leaf_at(tree, path))
        except (IndexError, KeyError, TypeError, ValueError):
            raise ValueError(
                f"{name}{spell(path)} is missing or ragged. Give one array, with time first."
            ) from None
        if x.shape != (count, *leaf.shape) or x.dtype.kind not in "biuf":
            raise ValueError(
                f"{name}{spell(path)} is {x.dtype} {list(x.shape)}, where {leaf} needs {[count, *leaf.shape]}. An "
                "episode of T rewards has T actions and T + 1 observations. If it was cut off, leave it out."
            )
        if not np.isfinite(x).all():
            raise FloatingPointError(
                f"{name}{spell(path)} holds a number that is not finite. Leave that episode out."
            )
        arrays[path] = x.astype(leaf.dtype, copy=False)
        if (leaf.dtype.kind != "f" and (arrays[path] != x).any()) or not _in_range(x, leaf):
            raise ValueError(
                f"{name}{spell(path)} holds values that {leaf} does not have. Check the env's spaces."
            )
    return unflatten(arrays)


def _in_range(x: np.ndarray, space: Any) -> bool:
    if isinstance(space, Box):  # many envs stray beyond their bounds, and clip the actions that do
        return True
    counts = (
        space.n
        if isinstance(space, Discrete)
        else space.nvec
        if isinstance(space, MultiDiscrete)
        else 2
    )
    index = x.astype(np.int64) - getattr(space, "start", 0)
    return bool(((index >= 0) & (index < counts)).all())
