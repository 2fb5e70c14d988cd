"""A place to remember."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiBinary

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell
from rlbook.envs.tasks.drawing import BLUE, FLOOR, ORANGE, SHADE, Board


class Beacon(gym.Env):
    """A beacon on a random cell is lit for one frame. Go on clicking on it in the dark.

    The observation is [size, size], with a 1 at the beacon in an episode's first frame, and all zeros afterwards.
    The action is a cell. The first click, made while the beacon is lit, pays nothing. Each of the `dark` clicks that
    follow pays 1 if it is on the beacon's very cell, and then the episode is truncated.

    So the best return is `dark`, and without a memory it is `dark / size²`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, size: int = 6, dark: int = 3, render_mode: str | None = None) -> None:
        self.size, self.dark = whole_number("size", size, least=3), whole_number("dark", dark)
        self.render_mode = render_mode
        self.observation_space, self.action_space = MultiBinary((size, size)), Cell(size, size)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.beacon, self.time = int(self.np_random.integers(self.size**2)), 0
        self.click: int | None = None
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < self.size**2:
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        reward = float(self.time > 0 and action == self.beacon)
        self.time, self.click = self.time + 1, int(action)
        return self._observe(), reward, False, self.time > self.dark, {}

    def _observe(self) -> np.ndarray:
        frame = np.zeros((self.size, self.size), np.int8)
        frame.flat[self.beacon] = self.time == 0
        return frame

    def render(self) -> Any:
        """In the dark, a ring tells the viewer where the beacon was. The dot is the last click."""
        lit = self.time == 0
        board = Board(self.size, self.size, "lit" if lit else f"dark frame {self.time}")
        for place in np.ndindex(self.size, self.size):
            board.fill(place, FLOOR if lit else SHADE)
        (board.disc if lit else board.ring)(divmod(self.beacon, self.size), ORANGE, 0.85)
        if self.click is not None:
            board.disc(divmod(self.click, self.size), BLUE, 0.3)
        return board.picture()
