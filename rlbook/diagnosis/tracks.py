"""Many probes side by side in one env, so that one short run answers them all.

Each probe has a good side and a bad one, which mirror each other. Half the gap between their
values is its **contrast**. An entropy bonus, or any other offset, cancels in it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlbook.trees import Tree

GOOD = 1
BAD = -1
SIDES = (GOOD, BAD)

StepResult = tuple[np.ndarray, float, bool, bool, dict]


class State(NamedTuple):
    name: str
    side: int


class Tracks(gym.Env):
    """An env with `size` numbers as its observation, and two actions or one continuous action."""

    def __init__(self, continuous: bool, size: int) -> None:
        self.continuous = continuous
        self.observation_space = Box(0, 1, (size,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def random_state(self, names: Sequence[str]) -> State:
        name = names[int(self.np_random.integers(len(names)))]
        side = int(self.np_random.choice(SIDES))
        return State(name, side)


def _one_hot(index: int, size: int) -> np.ndarray:
    obs = np.zeros(size, np.float32)
    obs[index] = 1
    return obs


def _index(place: int, side: int) -> int:
    """The two sides of a state are neighbours in the observation."""
    return 2 * place if side == GOOD else 2 * place + 1


# The probes of a critic.


class Track(NamedTuple):
    """The one step from a probe's state. The places that it can name are:

    "reward"    the state of the probe "reward" on the same side, whose reward is 1 or −1.
    "opposite"  that state on the other side.
    "coin"      a state with the same reward, which looks alike on both sides. So its value is 0,
                and its TD error tells the side.
    """

    leads_to: str
    terminated: bool = False
    truncated: bool = False
    next_start: str | None = None  # of the next episode; None is a random probe


TRACKS = {
    "reward": Track("coin", terminated=True),
    "delay": Track("reward"),
    "termination": Track("reward", terminated=True, next_start="opposite"),
    "time limit": Track("reward", truncated=True, next_start="opposite"),
    "trace at a termination": Track("coin", terminated=True, next_start="coin"),
    "trace at a time limit": Track("coin", truncated=True, next_start="coin"),
}


class ValueTracks(Tracks):
    """The probes of a critic. Actions change nothing."""

    SIZE = 2 * len(TRACKS) + 1  # the last entry is for "coin"

    def __init__(self, continuous: bool) -> None:
        super().__init__(continuous, self.SIZE)
        self.next_start: State | None = None

    @classmethod
    def observe(cls, name: str, side: int) -> np.ndarray:
        if name == "coin":
            return _one_hot(-1, cls.SIZE)
        return _one_hot(_index(list(TRACKS).index(name), side), cls.SIZE)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is None and self.next_start is not None:
            self.state = self.next_start
        else:
            self.state = self.random_state(list(TRACKS))
        self.next_start = None
        return self.observe(*self.state), {}

    def step(self, action: Tree) -> StepResult:
        name, side = self.state
        is_rewarded = name in ("reward", "coin")
        track = TRACKS["reward" if is_rewarded else name]
        reward = float(side) if is_rewarded else 0.0

        places = {
            "reward": State("reward", side),
            "opposite": State("reward", -side),
            "coin": State("coin", side),
        }
        self.state = places[track.leads_to]
        self.next_start = places[track.next_start] if track.next_start else None
        return self.observe(*self.state), reward, track.terminated, track.truncated, {}


# The probes of a policy.

CHOICES = ("choice", "delayed choice")
PAIRS = 5  # of states for each choice; an untrained policy would get one pair right too often
BEST = 0.5  # the best continuous action on the good side; on the bad side it is minus that


class ChoiceTracks(Tracks):
    """The probes of a policy. Its states are:

    "choice"          the action is rewarded at once, and the episode ends.
    "delayed choice"  the action leads to "waiting".
    "waiting"         it shows what that action was worth, gives that reward, and ends.
    "approach"        it has no reward, and is cut off at a "choice". So its value comes from the
                      target's bootstrap alone, however many steps the agent's returns span.
    """

    SIZE = 2 * PAIRS * len(CHOICES) + 3  # one entry for "approach", and the last two for "waiting"

    def __init__(self, continuous: bool) -> None:
        super().__init__(continuous, self.SIZE)

    @classmethod
    def observe(cls, name: str, side: int, pair: int = 0) -> np.ndarray:
        if name == "approach":
            return _one_hot(-3, cls.SIZE)
        return _one_hot(_index(CHOICES.index(name) * PAIRS + pair, side), cls.SIZE)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.random_state([*CHOICES, "approach"])
        self.earned = 0.0
        return self._observe_any_pair(), {}

    def step(self, action: Tree) -> StepResult:
        name, side = self.state
        if name == "approach":
            self.state = State("choice", side)
            return self._observe_any_pair(), 0.0, False, True, {}

        if name in CHOICES:
            self.earned = self._worth(action, side)
        self.state = State("waiting", side)
        if name == "delayed choice":
            return self._observe_waiting(self.earned), 0.0, False, False, {}
        return self._observe_waiting(0.0), self.earned, True, False, {}

    def _worth(self, action: Tree, side: int) -> float:
        """1 for the best action, and −1 for the wrong one of two or the furthest continuous one."""
        if self.continuous:
            miss = float(action[0]) - BEST * side
            return 1 - 2 * miss**2 / (1 + BEST) ** 2
        best = 1 if side == GOOD else 0
        return 1.0 if action == best else -1.0

    def _observe_any_pair(self) -> np.ndarray:
        pair = int(self.np_random.integers(PAIRS))
        return self.observe(self.state.name, self.state.side, pair)

    def _observe_waiting(self, worth: float) -> np.ndarray:
        """Two entries that add up to 1. The worth is the difference between them."""
        obs = np.zeros(self.SIZE, np.float32)
        obs[-2] = (1 + worth) / 2
        obs[-1] = (1 - worth) / 2
        return obs
