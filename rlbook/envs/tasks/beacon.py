"""A place to remember."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiBinary

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell
from rlbook.envs.tasks.drawing import BLUE, ORANGE, SHADE, Board


class Beacon(gym.Env):
    """A beacon on a random cell is lit for one frame. Go on clicking on it in the dark.

    The observation is [size, size], with a 1 at the beacon in an episode's first frame, and all
    zeros afterwards. The action is a cell. The first click, made while the beacon is lit, has no
    reward. Each of the `dark` clicks that follow has a reward of 1 if it is on the beacon's very
    cell, and then the episode is truncated.

    So the best return is `dark`, and without a memory it is `dark / size²`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, size: int = 6, dark: int = 3, render_mode: str | None = None) -> None:
        self.size = whole_number("size", size, least=3)
        self.dark = whole_number("dark", dark)
        self.render_mode = render_mode
        self.observation_space = MultiBinary((self.size, self.size))
        self.action_space = Cell(self.size, self.size)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.beacon = int(self.np_random.integers(self.size**2))
        self.click: int | None = None
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < self.size**2:
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        is_dark = self.time > 0
        reward = float(is_dark and action == self.beacon)
        self.click = int(action)

        self.time += 1
        truncated = self.time > self.dark
        return self._observe(), reward, False, truncated, {}

    def render(self) -> np.ndarray:
        """In the dark, a ring tells the viewer where the beacon was. The dot is the last click."""
        beacon = divmod(self.beacon, self.size)
        if self.time == 0:
            board = Board(self.size, self.size, "lit")
            board.disc(beacon, ORANGE, 0.85)
            return board.picture()

        board = Board(self.size, self.size, f"dark frame {self.time}")
        for place in np.ndindex(self.size, self.size):
            board.fill(place, SHADE)
        board.ring(beacon, ORANGE, 0.85)
        if self.click is not None:
            board.disc(divmod(self.click, self.size), BLUE, 0.3)
        return board.picture()

    def _observe(self) -> np.ndarray:
        frame = np.zeros((self.size, self.size), np.int8)
        if self.time == 0:
            frame.flat[self.beacon] = 1
        return frame
