"""A map with a third dimension."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, ORANGE, Board

# up, down, north, south, west, east, as changes of (level, row, column). Level 0 is the highest.
MOVES = ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1))
VIEWS = {"volume": ("volume",), "two": ("side", "top"), "top": ("top",)}


class Altitude(gym.Env):
    """Fly a drone to a balloon, in a cube of cells. When it gets there, a new balloon appears somewhere else.

    The six actions move it one cell: up, down, north, south, west and east. A move pays 1 if it brings the drone
    nearer to the balloon, and otherwise −1, also when a wall stops it. Episodes are truncated after `max_steps` steps,
    which is thus the best return.

    The observation is a dict of pictures, each with a channel for the drone and one for the balloon. `view` picks them:

    "volume"  "volume" [2, level, row, column]
    "two"     "top" [2, row, column], seen from above, and "side" [2, level, column], seen from the south
    "top"     "top" alone, which hides the altitudes
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, view: str = "two", size: int = 4, max_steps: int = 10, render_mode: str | None = None
    ) -> None:
        if view not in VIEWS:
            raise ValueError(f"There is no view {view!r}. {suggest(view, VIEWS)}")
        self.size, self.max_steps = (
            whole_number("size", size, least=3),
            whole_number("max_steps", max_steps),
        )
        self.view, self.render_mode = view, render_mode
        shapes = {name: (2, *[size] * (3 if name == "volume" else 2)) for name in VIEWS[view]}
        self.observation_space = Dict({name: MultiBinary(shape) for name, shape in shapes.items()})
        self.action_space = Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.time = self.caught = 0
        self.drone = self._anywhere()
        self._release()
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        before, self.time = self._distance(), self.time + 1
        self.drone = [
            min(max(x + dx, 0), self.size - 1)
            for x, dx in zip(self.drone, MOVES[action], strict=True)
        ]
        reward = 1.0 if self._distance() < before else -1.0
        if self.drone == self.balloon:
            self.caught += 1
            self._release()
        return self._observe(), reward, False, self.time >= self.max_steps, {}

    def _anywhere(self) -> list[int]:
        return self.np_random.integers(self.size, size=3).tolist()

    def _release(self) -> None:
        self.balloon = self._anywhere()
        while self.balloon == self.drone:
            self.balloon = self._anywhere()

    def _distance(self) -> int:
        return sum(abs(a - b) for a, b in zip(self.drone, self.balloon, strict=True))

    def _observe(self) -> dict[str, np.ndarray]:
        volume = np.zeros((2, self.size, self.size, self.size), np.int8)
        volume[0, *self.drone] = volume[1, *self.balloon] = 1
        return {
            name: volume if name == "volume" else volume.max(1 if name == "top" else 2)
            for name in VIEWS[self.view]
        }

    def render(self) -> Any:
        """Both views, whatever the agent is shown. The drone is the triangle."""
        right = self.size + 1
        board = Board(
            self.size, right + self.size, f"from above | from the south      {self.caught} caught"
        )
        left, _, end, bottom = board.box((self.size - 1, self.size))
        board.draw.rectangle((left + 1, 0, end - 1, bottom), FLOOR)
        for draw, (level, row, column), colour, size in (
            (board.disc, self.balloon, ORANGE, 0.85),
            (board.triangle, self.drone, BLUE, 0.55),
        ):
            draw((row, column), colour, size)
            draw((level, right + column), colour, size)
        return board.picture()
