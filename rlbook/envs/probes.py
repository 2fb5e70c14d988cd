"""Tasks so small that their values and best actions are known. Each tests one part of an agent."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from rlbook._utils.checks import suggest

CONTINUOUS_PENALTY = 4  # times the squared distance from the best action
SLICES_PER_UNIT = 1000  # of the action range, in the integral for a soft value


class Transition(NamedTuple):
    reward: float
    successor: float | None  # None where the episode terminates


@dataclass(frozen=True)
class Rules:
    """One probe. Its states are its observations."""

    starts: tuple[float, ...]
    moves: dict[float, Transition]  # by state
    limit: float = math.inf  # steps, after which the episode is truncated
    wants_action: bool = False  # whether the reward depends on the action


PROBES = {
    "constant": Rules(starts=(0,), moves={0: Transition(1, None)}),
    "observation": Rules(starts=(-1, 1), moves={-1: Transition(-1, None), 1: Transition(1, None)}),
    "delayed": Rules(starts=(-1,), moves={-1: Transition(0, 1), 1: Transition(1, None)}),
    "action": Rules(
        starts=(-1, 1), moves={-1: Transition(1, None), 1: Transition(1, None)}, wants_action=True
    ),
    "time_limit": Rules(starts=(-1,), moves={-1: Transition(0, 1), 1: Transition(1, 1)}, limit=3),
}


class Probe(gym.Env):
    """One of five probes, with two actions or, if `continuous`, one on [−1, 1].

    The observation is one number.

    constant     One step, with a reward of 1. Can the critic fit a number?
    observation  One step, whose reward is the observation, −1 or 1. Does the critic read its input?
    delayed      From −1 to 1, and only the second step has a reward, of 1. Does value flow back,
                 discounted?
    action       One step, with a reward of 1 for `best_action`. A wrong one gets 0, or loses 4 ×
                 its squared distance.
    time_limit   From −1 to 1, where each step has a reward of 1 for ever. It is cut off after
                 three steps. Does the critic look beyond?
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, kind: str = "constant", continuous: bool = False, render_mode: str | None = None
    ) -> None:
        if kind not in PROBES:
            raise ValueError(f"There is no probe {kind!r}. {suggest(kind, PROBES)}")
        self.kind = kind
        self.rules = PROBES[kind]
        self.continuous = continuous
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        if continuous:
            self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        else:
            self.action_space = gym.spaces.Discrete(2)
        self.state = self.rules.starts[0]
        self.time = 0

    @property
    def observations(self) -> np.ndarray:
        """Every observation that an agent acts on, [S, 1]."""
        return np.array(list(self.rules.moves), np.float32)[:, None]

    def best_action(self, obs: ArrayLike) -> float | None:
        """0 at −1 and 1 at 1, or a quarter of the observation if continuous.

        It is None where no action is better than another.
        """
        if not self.rules.wants_action:
            return None
        state = np.asarray(obs).item()
        return state / 4 if self.continuous else int(state > 0)

    def values(self, gamma: float, alpha: float = 0.0) -> np.ndarray:
        """The best policy's value at each of `observations`.

        With α > 0 it is the soft value, in which α × entropy counts too.
        """
        states = list(self.rules.moves)
        successors = [move.successor for move in self.rules.moves.values()]
        leads_to = np.array([[successor == state for state in states] for successor in successors])
        gain = [self._best_gain(state, alpha) for state in states]
        return np.linalg.solve(np.eye(len(states)) - gamma * leads_to, gain)  # V = gain + γ P V

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        starts = self.rules.starts
        self.state = starts[self.np_random.integers(len(starts))]
        self.time = 0
        return self._observe(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self._reward(self.state, action)
        successor = self.rules.moves[self.state].successor
        if successor is not None:
            self.state = successor
        self.time += 1
        terminated = successor is None
        truncated = self.time >= self.rules.limit
        return self._observe(), reward, terminated, truncated, {}

    def render(self) -> Any:
        image = Image.new("RGB", (240, 80), "white")
        label = f"{self.kind}: {self.state}"
        ImageDraw.Draw(image).text((120, 40), label, "black", anchor="mm", font_size=24)
        return np.asarray(image)

    def _observe(self) -> np.ndarray:
        return np.array([self.state], np.float32)

    def _reward(self, state: float, action: ArrayLike) -> float:
        best_reward = self.rules.moves[state].reward
        best_action = self.best_action(state)
        if best_action is None:
            return float(best_reward)
        miss = (np.asarray(action).item() - best_action) ** 2
        penalty = CONTINUOUS_PENALTY if self.continuous else 1
        return float(best_reward - penalty * miss)

    def _best_gain(self, state: float, alpha: float) -> float:
        """The most that reward plus α × entropy can be in one step: α ln ∫ exp(r / α)."""
        best_reward = self.rules.moves[state].reward
        if not alpha:
            return best_reward
        if self.continuous:
            actions = (np.arange(2 * SLICES_PER_UNIT) + 0.5) / SLICES_PER_UNIT - 1  # the midpoints
            width = 1 / SLICES_PER_UNIT
        else:
            actions = np.arange(2)
            width = 1.0
        shortfall = np.array([self._reward(state, action) for action in actions]) - best_reward
        log_integral = np.logaddexp.reduce(shortfall / alpha) + math.log(width)
        return best_reward + alpha * float(log_integral)
