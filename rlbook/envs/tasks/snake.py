"""Snake, seen as pixels that do not show which end is the head. Chapter 15 stacks its frames."""

from itertools import pairwise, product
from numbers import Real

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

Place = tuple[int, int]

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
START_LENGTH = 3

# The observation's colours.
BODY = (255, 255, 128)
FOOD = (213, 94, 0)


class Snake(gym.Env):
    """Eat as much as you can on a board of `size` × `size` cells, and hit nothing.

    Actions       0 to 3 move the head up, right, down or left, and the body follows. With the
                  chance `slip`, a safe move is replaced by a random safe one. A player's own habits
                  then say less about its heading.
    Observation   uint8 [size * pixels, size * pixels, 3]: a yellow snake and red food on black. The
                  whole snake has one colour, so one frame does not tell its head from its tail. Two
                  frames do.
    Reward        1 for food, which makes the snake a cell longer and then appears on a random free
                  cell.
    Start         A straight snake of three cells, at a random place and with a random heading. It
                  has just moved, but the first frame cannot show which way.
    Termination   The head leaves the board or enters the body, which it does if it turns straight
                  back. The cell that the tail is leaving is free. The episode also ends if the
                  snake fills the board.
    Truncation    After `max_steps` steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self,
        size: int = 5,
        pixels: int = 4,
        slip: float = 0.0,
        max_steps: int = 50,
        render_mode: str | None = None,
    ) -> None:
        self.size = whole_number("size", size, least=4)
        self.pixels = whole_number("pixels", pixels)
        self.slip = slip
        self.max_steps = whole_number("max_steps", max_steps)
        if not isinstance(slip, Real) or not 0 <= slip <= 1:
            raise ValueError(f"slip must be a chance from 0 to 1, not {slip!r}.")
        self.render_mode = drawing.checked_render_mode(render_mode)

        side = self.size * self.pixels
        self.observation_space = Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = Discrete(len(MOVES))
        self.cells: list[Place] = list(product(range(self.size), range(self.size)))

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        down, right = MOVES[self.np_random.integers(len(MOVES))]
        row, column = self.np_random.integers(1, self.size - 1, 2).tolist()  # away from the edge
        head = (row + down, column + right)
        tail = (row - down, column - right)
        self.body: list[Place] = [head, (row, column), tail]
        self.food = self._random_free_cell()
        self.time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(4):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        row, column = self.body[0]
        neighbors = [(row + down, column + right) for down, right in MOVES]
        safe = self._safe_cells(neighbors)
        head = neighbors[int(action)]
        if self.slip and head in safe and self.np_random.random() < self.slip:
            head = safe[self.np_random.integers(len(safe))]

        crashed = head not in safe
        fed = head == self.food
        if not crashed:
            rest = self.body if fed else self.body[:-1]
            self.body = [head, *rest]
        is_board_full = len(self.body) == len(self.cells)
        if fed and not is_board_full:
            self.food = self._random_free_cell()

        self.time += 1
        terminated = crashed or is_board_full
        truncated = not terminated and self.time >= self.max_steps
        return self._observe(), float(fed), terminated, truncated, {}

    def render(self) -> np.ndarray | None:
        """For a person to watch. Unlike the observation, it joins the cells and marks the head."""
        if self.render_mode is None:
            return None
        eaten = len(self.body) - START_LENGTH
        board = drawing.Board(self.size, self.size, f"step {self.time}, eaten {eaten}")
        board.disc(self.food, drawing.RED, 0.5)
        for ahead, cell in pairwise(self.body):
            between = ((ahead[0] + cell[0]) / 2, (ahead[1] + cell[1]) / 2)
            board.square(cell, drawing.GREEN)
            board.square(between, drawing.GREEN)
        board.disc(self.body[0], drawing.BLUE, 0.85)
        return board.picture()

    def _safe_cells(self, cells: list[Place]) -> list[Place]:
        """Those that the head can enter. The tail's is one, since the tail moves on."""
        taken = self.body[:-1]
        return [
            (row, column)
            for row, column in cells
            if 0 <= row < self.size and 0 <= column < self.size and (row, column) not in taken
        ]

    def _random_free_cell(self) -> Place:
        free = [cell for cell in self.cells if cell not in self.body]
        return free[self.np_random.integers(len(free))]

    def _observe(self) -> np.ndarray:
        frame = np.zeros((self.size, self.size, 3), np.uint8)
        frame[self.food] = FOOD
        for cell in self.body:
            frame[cell] = BODY
        return frame.repeat(self.pixels, 1).repeat(self.pixels, 0)
