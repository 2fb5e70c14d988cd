"""A choice that depends on a distant cell."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell
from rlbook.envs.tasks.drawing import BLUE, GREEN, ORANGE, PURPLE, RED, SKY, Board

COLORS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY)
LETTERS = "ABCDEF"  # one for each colour, in the picture
SIDE = 3  # the objects lie in a square of this side
CUE_COLUMN = 0


class Pairs(gym.Env):
    """Click on the object that has the cue's colour, for a reward of 1. Any click ends the episode.

    The board has 3 rows. The cue is a banner that fills its first column. Then come `gap` empty
    columns, and then a 3 × 3 square that holds one object of each of the `colours`, on random
    cells. The observation gives each cell's category: 0 if it is empty, and otherwise its colour,
    from 1. The action is a cell.

    A network whose cells see no further than `gap` cells cannot tell at an object what the cue is,
    and so can do no better than `1 / colours`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, colours: int = 3, gap: int = 3, render_mode: str | None = None) -> None:
        self.colours = whole_number("colours", colours, least=2)
        if self.colours > len(COLORS):
            raise ValueError(f"colours must be at most {len(COLORS)}, not {colours}.")
        gap = whole_number("gap", gap, least=0)
        self.shape = (SIDE, 1 + gap + SIDE)
        self.render_mode = render_mode
        self.observation_space = MultiDiscrete(np.full(self.shape, self.colours + 1))
        self.action_space = Cell(*self.shape)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.board = np.zeros(self.shape, np.int64)
        square = self.board[:, -SIDE:]
        cells = self.np_random.permutation(SIDE**2)[: self.colours]
        square.flat[cells] = np.arange(1, self.colours + 1)

        self.cue = int(self.np_random.integers(self.colours)) + 1
        self.board[:, CUE_COLUMN] = self.cue
        self.click: tuple[int, int] | None = None
        return self.board.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < self.board.size:
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        self.click = divmod(int(action), self.shape[1])
        _, column = self.click
        is_match = column != CUE_COLUMN and self.board[self.click] == self.cue
        reward = 1.0 if is_match else 0.0
        return self.board.copy(), reward, True, False, {}

    def render(self) -> np.ndarray:
        """The objects are discs, and a ring marks the click. Each colour has a letter too."""
        board = Board(*self.shape)
        for place, category in np.ndenumerate(self.board):
            if not category:
                continue
            _, column = place
            if column == CUE_COLUMN:
                board.square(place, COLORS[category - 1], 1.0)
            else:
                board.disc(place, COLORS[category - 1], 0.75)
            board.label(place, LETTERS[category - 1], "white")
        if self.click is not None:
            board.ring(self.click, "black")
        return board.picture()
