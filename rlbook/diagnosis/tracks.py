"""Many probes side by side in one env, so that one short run answers them all.

Each probe has a good side and a bad one, which mirror each other. Half the gap between their values is its
**contrast**. An entropy bonus, or any other offset, cancels in it.
"""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Track(NamedTuple):
    """One step from a probe's state. `shown` is the next observation, and `then` the next episode's first."""

    shown: str
    end: str = ""
    then: str = ""


# "+" is the state of the probe "reward" on the same side, and "-" on the other. Those alone pay, 1 or −1.
# "coin" looks the same on both sides and pays likewise, so its value is 0 and its TD error tells the side.
TRACKS = {
    "reward": Track("coin", "terminated"),
    "delay": Track("+"),
    "termination": Track("+", "terminated", then="-"),
    "time limit": Track("+", "truncated", then="-"),
    "trace at a termination": Track("coin", "terminated", then="coin"),
    "trace at a time limit": Track("coin", "truncated", then="coin"),
}
CHOICES = ("choice", "delayed choice")
PAIRS = 5  # of states for each choice; an untrained policy would get one pair right too often
BEST = 0.5  # the best continuous action on the good side; on the bad side it is minus that


class Tracks(gym.Env):
    def __init__(self, continuous: bool, size: int) -> None:
        self.continuous, self.eye = continuous, np.eye(size, dtype=np.float32)
        self.observation_space = Box(0, 1, (size,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def draw(self, names: Any) -> tuple[str, int]:
        return list(names)[self.np_random.integers(len(names))], int(self.np_random.choice([1, -1]))

    def look(self, index: int, side: int) -> np.ndarray:
        return self.eye[2 * index + (side < 0)].copy()


class ValueTracks(Tracks):
    """The probes of a critic. Actions change nothing."""

    def __init__(self, continuous: bool) -> None:
        super().__init__(continuous, 2 * len(TRACKS) + 1)
        self.following: tuple[str, int] | None = None

    def observe(self, name: str, side: int) -> np.ndarray:
        return self.eye[-1].copy() if name == "coin" else self.look(list(TRACKS).index(name), side)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.following = (seed is None and self.following) or self.draw(TRACKS), None
        return self.observe(*self.state), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        name, side = self.state
        places = {"+": ("reward", side), "-": ("reward", -side), "coin": ("coin", side)}
        shown, end, then = TRACKS.get(name, TRACKS["reward"])
        self.state, self.following = places[shown], places.get(then)
        reward = float(side) if name in ("reward", "coin") else 0.0
        return self.observe(*self.state), reward, end == "terminated", end == "truncated", {}


class ChoiceTracks(Tracks):
    """The probes of a policy: a choice that is paid at once, and one that shows its worth and is paid a step later.

    The state "approach" pays nothing, and leads to a choice of the first kind.
    """

    def __init__(self, continuous: bool) -> None:
        super().__init__(continuous, 2 * PAIRS * len(CHOICES) + 3)

    def worth(self, action: Any, side: int) -> float:
        """1 for the best action. The wrong one of two gets −1, as does the furthest continuous one."""
        if self.continuous:
            return 1 - 2 * (float(action[0]) - BEST * side) ** 2 / (1 + BEST) ** 2
        return 1.0 if action == (side > 0) else -1.0

    def observe(self, name: str, side: int, pair: int = 0) -> np.ndarray:
        return (
            self.eye[-3].copy()
            if name == "approach"
            else self.look(CHOICES.index(name) * PAIRS + pair, side)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.owed = self.draw([*CHOICES, "approach"]), 0.0
        return self.observe(*self.state, int(self.np_random.integers(PAIRS))), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        name, side = self.state
        if name == "approach":
            self.state = "choice", side
            return (
                self.observe("choice", side, int(self.np_random.integers(PAIRS))),
                0.0,
                False,
                False,
                {},
            )
        self.owed = self.owed if name == "paying" else self.worth(action, side)
        self.state, ends = ("paying", side), name != "delayed choice"
        shown = 0.0 if ends else self.owed
        return (
            ((1 + shown) * self.eye[-2] + (1 - shown) * self.eye[-1]) / 2,
            self.owed * ends,
            ends,
            False,
            {},
        )
