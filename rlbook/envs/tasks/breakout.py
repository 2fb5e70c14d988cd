"""A small Breakout, in which a brick falls long after the move that earned it.

Chapter 08 and project P3 learn it from its pixels.
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlbook.envs.tasks import drawing

HEIGHT = 12
WIDTH = 8
BRICK_ROWS = slice(1, 4)
PADDLE_WIDTH = 2
MOST_STEPS = 600

# The observation's channels.
BALL, PADDLE, BRICKS = range(3)
TRAIL = 100  # the brightness of the ball's last place, where the ball has 255

ROW_COLORS = (drawing.PURPLE, drawing.ORANGE, drawing.GREEN)


class Breakout(gym.Env):
    """Keep a ball in play with a paddle, until it has broken a wall of 24 bricks.

    Actions       0 to 2 move the paddle, in the bottom row, left, nowhere or right.
    Observation   uint8 [12, 8, 3], a pixel for each cell. The ball is red, and leaves a dim trail
                  that shows its direction. The paddle is green, and the bricks are blue.
    Start         The ball falls from below the wall, in a random column and direction.
    Moves         The ball moves diagonally, and bounces off the sides, the top and the bricks. The
                  paddle's left half sends it left, and its right half right.
    Reward        1 for each brick.
    Termination   The ball gets past the paddle, or no brick is left.
    Truncation    After 600 steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = drawing.checked_render_mode(render_mode)
        self.observation_space = Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        self.action_space = Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.bricks = np.zeros((HEIGHT, WIDTH), bool)
        self.bricks[BRICK_ROWS] = True
        self.paddle = (WIDTH - PADDLE_WIDTH) // 2  # its left cell
        self.down = 1
        self.right = int(self.np_random.choice([-1, 1]))
        self.ball = (BRICK_ROWS.stop + 1, int(self.np_random.integers(1, WIDTH - 1)))
        self.trail = (self.ball[0] - self.down, self.ball[1] - self.right)
        self.score = 0
        self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(3):
            raise ValueError(f"The action must be 0, 1 or 2, not {action!r}.")
        self.paddle = min(max(self.paddle + int(action) - 1, 0), WIDTH - PADDLE_WIDTH)
        broken = self._move_ball()
        self.score += broken
        self.steps += 1

        terminated = self.ball[0] == HEIGHT - 1 or not self.bricks.any()
        truncated = not terminated and self.steps >= MOST_STEPS
        return self._observe(), float(broken), terminated, truncated, {}

    def _move_ball(self) -> bool:
        """Returns whether it broke a brick."""
        row, column = self.trail = self.ball
        if 0 <= column + self.right < WIDTH:
            column += self.right
        else:  # it slides along the side for a step, and so can reach every cell
            self.right = -self.right

        ahead = row + self.down
        is_brick = ahead >= 0 and bool(self.bricks[ahead, column])
        is_paddle = ahead == HEIGHT - 1 and 0 <= column - self.paddle < PADDLE_WIDTH
        if is_brick:
            self.bricks[ahead, column] = False
        if is_paddle:
            self.right = -1 if column == self.paddle else 1
        if is_brick or is_paddle or ahead < 0:
            self.down = -self.down
            ahead = row + self.down
        if self.bricks[ahead, column]:  # it is between two bricks, and the second one waits
            ahead = row
        self.ball = (ahead, column)
        return is_brick

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        board = drawing.Board(HEIGHT, WIDTH, f"bricks: {self.score}")
        corner = (WIDTH * board.side, HEIGHT * board.side)
        board.draw.rectangle(((0, 0), corner), drawing.FLOOR, drawing.WALL)  # over the grid's lines
        for row, column in np.argwhere(self.bricks):
            board.square((row, column), ROW_COLORS[row - BRICK_ROWS.start], 0.9)
        for column in range(self.paddle, self.paddle + PADDLE_WIDTH):
            board.square((HEIGHT - 1, column), drawing.BLUE, 1.0)
        board.disc(self.trail, drawing.SHADE, 0.45)
        board.disc(self.ball, drawing.RED, 0.7)
        return board.picture()

    def _observe(self) -> np.ndarray:
        frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        frame[self.bricks, BRICKS] = 255
        frame[-1, self.paddle : self.paddle + PADDLE_WIDTH, PADDLE] = 255
        frame[*self.trail, BALL] = TRAIL
        frame[*self.ball, BALL] = 255
        return frame
