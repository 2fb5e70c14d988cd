"""A choice that depends on a distant cell."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell
from rlbook.envs.tasks.drawing import BLUE, GREEN, ORANGE, PURPLE, RED, SKY, Board

COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY)
SIDE = 3  # the objects lie in a square of this side


class Pairs(gym.Env):
    """Click on the object that has the colour of the cue. That pays 1, and any click ends the episode.

    The board has 3 rows. The cue is a banner that fills its first column. Then come `gap` empty columns, and then a
    3 × 3 square that holds one object of each of the `colours`, on random cells. The observation gives each cell's
    category: 0 if it is empty, and otherwise its colour, from 1. The action is a cell.

    A network whose cells see no further than `gap` cells cannot tell at an object what the cue is, and so can do no
    better than `1 / colours`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, colours: int = 3, gap: int = 3, render_mode: str | None = None) -> None:
        self.colours = whole_number("colours", colours, least=2)
        if colours > len(COLOURS):
            raise ValueError(f"colours must be at most {len(COLOURS)}, not {colours}.")
        self.shape, self.render_mode = (
            (SIDE, 1 + whole_number("gap", gap, least=0) + SIDE),
            render_mode,
        )
        self.observation_space, self.action_space = (
            MultiDiscrete(np.full(self.shape, colours + 1)),
            Cell(*self.shape),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng, self.board = self.np_random, np.zeros(self.shape, np.int64)
        rows, columns = np.divmod(rng.permutation(SIDE**2)[: self.colours], SIDE)
        self.board[rows, columns - SIDE] = np.arange(1, self.colours + 1)
        self.cue = int(rng.integers(self.colours)) + 1
        self.board[:, 0] = self.cue
        self.click: tuple[int, int] | None = None
        return self.board.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < self.board.size:
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        self.click = divmod(int(action), self.shape[1])
        return (
            self.board.copy(),
            float(self.click[1] > 0 and self.board[self.click] == self.cue),
            True,
            False,
            {},
        )

    def render(self) -> Any:
        """The objects are discs, and a ring marks the click. Each colour has a letter too."""
        board = Board(*self.shape)
        for place, colour in np.ndenumerate(self.board):
            if colour:
                (board.disc if place[1] else board.square)(
                    place, COLOURS[colour - 1], 0.75 if place[1] else 1.0
                )
                board.label(place, "ABCDEF"[colour - 1], "white")
        if self.click is not None:
            board.ring(self.click, "black")
        return board.picture()
