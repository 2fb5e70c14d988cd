"""A goal that random actions never reach. Chapter 32 learns it in hindsight."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

Observation = dict[str, np.ndarray]


class BitFlip(gym.Env):
    """Turn one row of bits into another, a bit at a time (after Andrychowicz et al. 2017).

    Actions       Action i flips bit i.
    Observation   A dict: the bits as "achieved_goal", and those wanted as "desired_goal".
    Start         Both rows are random, and differ.
    Reward        0 for the step that makes them equal, and −1 for any other.
    Termination   They are equal. `info["is_success"]` says so too.
    Truncation    After as many steps as there are bits.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(self, bits: int = 15, render_mode: str | None = None) -> None:
        self.size = whole_number("bits", bits)
        self.render_mode = drawing.checked_render_mode(render_mode)
        row = MultiBinary(self.size)
        self.observation_space = Dict(achieved_goal=row, desired_goal=row)
        self.action_space = Discrete(self.size)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.bits = self.goal = self._random_bits()
        while (self.bits == self.goal).all():
            self.goal = self._random_bits()
        self.time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        if action not in range(self.size):
            raise ValueError(f"The action must be from 0 to {self.size - 1}, not {action!r}.")
        self.bits[int(action)] ^= 1
        self.time += 1

        reward = float(self.compute_reward(self.bits, self.goal, {}))
        terminated = bool(self.compute_terminated(self.bits, self.goal, {}))
        truncated = not terminated and self.time >= self.size
        return self._observe(), reward, terminated, truncated, {"is_success": terminated}

    def compute_reward(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object
    ) -> np.ndarray:
        """The reward [...] for arriving at `achieved_goal` [..., bits], whatever the goal."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object
    ) -> np.ndarray:
        """Whether arriving there ends the episode, [...]."""
        return (achieved_goal == desired_goal).all(-1)

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        wrong = self.bits != self.goal
        board = drawing.Board(2, self.size, f"goal above, bits below: {wrong.sum()} differ")
        for column in range(self.size):
            if wrong[column]:
                board.fill((1, column), drawing.YELLOW)
            if self.goal[column]:
                board.disc((0, column), drawing.GREEN)
            if self.bits[column]:
                board.disc((1, column), drawing.BLUE)
        return board.picture()

    def _random_bits(self) -> np.ndarray:
        return self.np_random.integers(2, size=self.size, dtype=np.int8)

    def _observe(self) -> Observation:
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}
