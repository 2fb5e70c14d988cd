"""Episodes in the env's own terms, so that they mean the same to any agent."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import overload

import gymnasium as gym
import numpy as np
import torch

from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.adapters import with_flag
from rlbook.episodes.arrays import checked_arrays
from rlbook.trees import Tree, flatten, tree_map


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """T steps: T + 1 observations, and T actions and rewards.

    Unless it `terminated`, it was cut off. `source` says which agent, script or dataset made it.
    """

    obs: Tree
    action: Tree
    reward: np.ndarray
    terminated: bool
    source: str = ""

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Episode of {len(self)} steps, with return {np.sum(self.reward):.4g}>"


class Episodes(Sequence[Episode]):
    """One or more episodes, checked against the spaces of `env`. Slices and `+` give Episodes."""

    def __init__(self, env: Env | Spaces, episodes: Iterable[Episode]) -> None:
        self.spaces = Spaces.of(env)
        self._episodes = [
            checked(episode, self.spaces, f"Episode {index}")
            for index, episode in enumerate(episodes)
        ]
        if not self._episodes:
            raise ValueError(
                "There are no episodes here. "
                "Record at least one, as in rl.demonstrate(agent, env, 10)."
            )

    def __len__(self) -> int:
        return len(self._episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "Episodes": ...
    def __getitem__(self, index: int | slice) -> "Episode | Episodes":
        if isinstance(index, slice):
            return Episodes(self.spaces, self._episodes[index])
        return self._episodes[index]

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
                f"These episodes have {self.spaces}, but {spaces} are needed. Record them in that "
                "env, with the same wrappers, or convert their observations with `encoded`."
            )

    def encoded(self, encode: Callable[[Tree], Tree], space: gym.Space) -> "Episodes":
        """The same episodes with `encode(obs)`, a member of `space`, for each observation."""
        spaces = Spaces(space, self.spaces.action)
        return Episodes(spaces, (_encoded(episode, encode) for episode in self))

    def absorbing(self) -> "Episodes":
        """The same episodes as `rl.envs.Absorbing` would have given them."""
        spaces = Spaces(with_flag(self.spaces.observation), self.spaces.action)
        return Episodes(spaces, map(_absorbing, self))

    def to_json(self) -> dict[str, object]:
        """What a study records of them, to notice a change."""
        digest = hashlib.sha256()
        for episode in self:
            content = (episode.obs, episode.action, episode.reward, np.array(episode.terminated))
            for array in flatten(content).values():
                digest.update(array.tobytes())
        return {"episodes": len(self), "digest": digest.hexdigest()[:8]}

    def batch(self) -> Batch:
        """All the transitions end to end, as a Batch [N, 1], with actions on an agent's scale."""
        fields = tree_map(lambda *arrays: np.concatenate(arrays), *map(_transitions, self))
        fields["action"] = self.spaces.from_env(fields["action"])
        return Batch(**tree_map(lambda x: torch.from_numpy(x).unsqueeze(1), fields))

    def __repr__(self) -> str:
        sources = dict.fromkeys(episode.source or "an unnamed source" for episode in self)
        steps = sum(map(len, self))
        return (
            f"<{len(self)} episodes, {steps:,} steps in all, "
            f"mean return {self.returns.mean():.4g}, by {', '.join(sources)}>"
        )


def checked(episode: Episode, spaces: Spaces, name: str) -> Episode:
    """The episode as arrays of its spaces' types. `name` is what an error calls it."""
    if not isinstance(episode, Episode):
        raise ValueError(
            f"{name} is {type(episode).__name__}. "
            "Give rl.episodes.Episode(obs, action, reward, ...)."
        )
    reward = np.array(episode.reward, float)
    if reward.ndim != 1 or not len(reward):
        raise ValueError(
            f"{name} has rewards of shape {list(reward.shape)}. "
            "Give one for each step, and at least one."
        )
    if not np.isfinite(reward).all():
        raise FloatingPointError(f"{name} has a reward that is not finite. Leave that episode out.")
    obs = checked_arrays(episode.obs, spaces.observation, len(reward) + 1, f"{name}'s obs")
    action = checked_arrays(episode.action, spaces.action, len(reward), f"{name}'s action")
    return Episode(obs, action, reward, bool(episode.terminated), str(episode.source))


def _encoded(episode: Episode, encode: Callable[[Tree], Tree]) -> Episode:
    codes = [encode(tree_map(itemgetter(t), episode.obs)) for t in range(len(episode) + 1)]
    return replace(episode, obs=tree_map(lambda *leaves: np.array(leaves), *codes))


def _absorbing(episode: Episode) -> Episode:
    """Observations gain a last entry, which is 1 in the absorbing state alone.

    A termination leads to that state. The episode takes one more step there, and is cut off.
    """
    obs = np.pad(episode.obs, ((0, 0), (0, 1)))
    if not episode.terminated:
        return replace(episode, obs=obs)
    absorbing_state = np.zeros_like(obs[0])
    absorbing_state[-1] = 1
    return Episode(
        obs=np.vstack([obs[:-1], absorbing_state, absorbing_state]),
        action=tree_map(lambda x: np.concatenate([x, x[-1:]]), episode.action),  # the last, again
        reward=np.append(episode.reward, 0),
        terminated=False,
        source=episode.source,
    )


def _transitions(episode: Episode) -> dict[str, Tree]:
    """The fields of a Batch, as arrays [T, ...]."""
    time = np.arange(len(episode))
    is_last = time == time[-1]
    return {
        "obs": tree_map(lambda x: x[:-1], episode.obs),
        "next_obs": tree_map(lambda x: x[1:], episode.obs),
        "action": episode.action,
        "reward": episode.reward.astype(np.float32),
        "terminated": is_last & episode.terminated,
        "truncated": is_last & (not episode.terminated),
        "first": time == 0,
    }
