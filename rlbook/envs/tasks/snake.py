"""Snake, seen as pixels that do not show which end is the head. Chapter 15 stacks its frames."""

from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
BODY, FOOD = (255, 255, 128), (213, 94, 0)


class Snake(gym.Env):
    """Eat as much as you can on a board of `size` × `size` cells, and hit nothing.

    Actions       0 to 3 move the head up, right, down or left, and the body follows. With the chance `slip`, a safe
                  move is replaced by a random safe one. A player's own habits then say less about its heading.
    Observation   uint8 [size * pixels, size * pixels, 3]: a yellow snake and red food on black. The whole snake has one
                  colour, so one frame does not tell its head from its tail. Two frames do.
    Reward        1 for food, which makes the snake a cell longer and then appears on a random free cell.
    Start         A straight snake of three cells, at a random place and with a random heading. It has just moved,
                  but the first frame cannot show which way.
    Termination   The head leaves the board or enters the body, which it does if it turns straight back. The cell that
                  the tail is leaving is free. The episode also ends if the snake fills the board.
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
        self.size, self.pixels = whole_number("size", size, least=4), whole_number("pixels", pixels)
        self.slip, self.max_steps = slip, whole_number("max_steps", max_steps)
        if not isinstance(slip, Real) or not 0 <= slip <= 1:
            raise ValueError(f"slip must be a chance from 0 to 1, not {slip!r}.")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.render_mode = render_mode
        side = self.size * self.pixels
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self.cells: list[tuple[int, int]] = [
            (row, column) for row in range(self.size) for column in range(self.size)
        ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        down, right = MOVES[self.np_random.integers(4)]
        row, column = self.np_random.integers(1, self.size - 1, 2).tolist()
        self.body = [
            (row + k * down, column + k * right) for k in (1, 0, -1)
        ]  # the head comes first
        self.food, self.time = self._free_cell(), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(4):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        row, column = self.body[0]
        near = [(row + down, column + right) for down, right in MOVES]
        safe = [
            cell
            for cell in near
            if cell not in self.body[:-1] and 0 <= min(cell) <= max(cell) < self.size
        ]
        head = near[int(action)]
        if self.slip and head in safe and self.np_random.random() < self.slip:
            head = safe[self.np_random.integers(len(safe))]
        crashed, fed = head not in safe, head == self.food
        if not crashed:
            self.body = [head, *(self.body if fed else self.body[:-1])]
        full = len(self.body) == len(self.cells)
        if fed and not full:
            self.food = self._free_cell()
        self.time += 1
        terminated = crashed or full
        return (
            self._observe(),
            float(fed),
            terminated,
            not terminated and self.time >= self.max_steps,
            {},
        )

    def _free_cell(self) -> tuple[int, int]:
        free = [cell for cell in self.cells if cell not in self.body]
        return free[self.np_random.integers(len(free))]

    def _observe(self) -> np.ndarray:
        frame = np.zeros((self.size, self.size, 3), np.uint8)
        frame[self.food] = FOOD
        for cell in self.body:
            frame[cell] = BODY
        return frame.repeat(self.pixels, 1).repeat(self.pixels, 0)

    def render(self) -> np.ndarray | None:
        """The board for a person to watch. Unlike the observation, it joins the cells in order and marks the head."""
        if self.render_mode is None:
            return None
        board = drawing.Board(self.size, self.size, f"step {self.time}, eaten {len(self.body) - 3}")
        board.disc(self.food, drawing.RED, 0.5)
        for a, b in zip(self.body, self.body[1:], strict=False):
            for place in (b, ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2)):
                board.square(place, drawing.GREEN)
        board.disc(self.body[0], drawing.BLUE, 0.85)
        return board.picture()
