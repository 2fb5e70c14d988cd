"""A ball that moves by itself, so that one frame cannot tell where it will land.

Chapter 15 stacks its frames.
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

# The observation's colours.
BALL = (213, 94, 0)
PADDLE = (255, 255, 128)


class Catch(gym.Env):
    """Catch a ball that falls a row at each step, and drifts left, right or not at all.

    Actions       0 to 2 move the paddle, in the bottom row, left, nowhere or right. The sides stop
                  it.
    Observation   uint8 [size, size, 3], a pixel for each cell: a red ball and a yellow paddle on
                  black.
    Start         The ball is in the top row, with a random column and drift. The paddle is in the
                  middle. A ball that leaves one side enters at the other, so its place says nothing
                  about its drift.
    Termination   The ball reaches the bottom row. The reward is then 1 if the paddle is there.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(self, size: int = 5, render_mode: str | None = None) -> None:
        self.size = whole_number("size", size, least=3)
        self.render_mode = drawing.checked_render_mode(render_mode)
        self.observation_space = Box(0, 255, (self.size, self.size, 3), np.uint8)
        self.action_space = Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.paddle = self.size // 2
        self.row = 0
        self.column = int(self.np_random.integers(self.size))
        self.drift = int(self.np_random.integers(-1, 2))  # columns a step: −1, 0 or 1
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(3):
            raise ValueError(f"The action must be 0, 1 or 2, not {action!r}.")
        shift = int(action) - 1
        self.paddle = min(max(self.paddle + shift, 0), self.size - 1)
        self.row += 1
        self.column = (self.column + self.drift) % self.size

        landed = self.row == self.size - 1
        caught = landed and self.column == self.paddle
        return self._observe(), float(caught), landed, False, {}

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        board = drawing.Board(self.size, self.size)
        board.square((self.size - 1, self.paddle), drawing.BLUE, 0.9)
        board.disc((self.row, self.column), drawing.RED, 0.55)
        return board.picture()

    def _observe(self) -> np.ndarray:
        frame = np.zeros((self.size, self.size, 3), np.uint8)
        frame[-1, self.paddle] = PADDLE
        frame[self.row, self.column] = BALL
        return frame
