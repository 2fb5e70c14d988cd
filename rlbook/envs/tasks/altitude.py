"""A map with a third dimension."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, ORANGE, Board

# Up, down, north, south, west and east, as changes of (level, row, column). Level 0 is the highest.
MOVES = ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1))
VIEWS = {"volume": ("volume",), "two": ("side", "top"), "top": ("top",)}  # each one's pictures
HIDDEN_AXIS = {"top": 1, "side": 2}  # the axis of the volume that a flat picture looks along
DRONE, BALLOON = range(2)  # the channels of a picture


class Altitude(gym.Env):
    """Fly a drone to a balloon, in a cube of cells. A new balloon then appears somewhere else.

    The six actions move it one cell: up, down, north, south, west and east. The reward is 1 if a
    move brings the drone nearer to the balloon, and otherwise −1, also when a wall stops it.
    Episodes are truncated after `max_steps` steps, which is thus the best return.

    The observation is a dict of pictures, each with a channel for the drone and one for the
    balloon. `view` picks them:

    "volume"  "volume" [2, level, row, column]
    "two"     "top" [2, row, column], from above, and "side" [2, level, column], from the south
    "top"     "top" alone, which hides the altitudes
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, view: str = "two", size: int = 4, max_steps: int = 10, render_mode: str | None = None
    ) -> None:
        if view not in VIEWS:
            raise ValueError(f"There is no view {view!r}. {suggest(view, VIEWS)}")
        self.view = view
        self.size = whole_number("size", size, least=3)
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = render_mode

        flat = (2, self.size, self.size)
        shapes = {"volume": (*flat, self.size), "top": flat, "side": flat}
        self.observation_space = Dict({name: MultiBinary(shapes[name]) for name in VIEWS[view]})
        self.action_space = Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.caught = 0
        self.drone = self._random_cell()
        self._release_balloon()
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        distance_before = self._distance()
        self.drone = [
            min(max(coordinate + change, 0), self.size - 1)
            for coordinate, change in zip(self.drone, MOVES[action], strict=True)
        ]
        reward = 1.0 if self._distance() < distance_before else -1.0
        if self.drone == self.balloon:
            self.caught += 1
            self._release_balloon()

        self.time += 1
        truncated = self.time >= self.max_steps
        return self._observe(), reward, False, truncated, {}

    def render(self) -> np.ndarray:
        """Both views, whatever the agent is shown. The drone is the triangle."""
        side_view = self.size + 1  # its first column
        caption = f"from above | from the south      {self.caught} caught"
        board = Board(self.size, side_view + self.size, caption)

        # Erase the column between the views.
        left, _, right, bottom = board.box((self.size - 1, self.size))
        board.draw.rectangle((left + 1, 0, right - 1, bottom), FLOOR)

        level, row, column = self.balloon
        board.disc((row, column), ORANGE, 0.85)
        board.disc((level, side_view + column), ORANGE, 0.85)

        level, row, column = self.drone
        board.triangle((row, column), BLUE, 0.55)
        board.triangle((level, side_view + column), BLUE, 0.55)
        return board.picture()

    def _random_cell(self) -> list[int]:
        return self.np_random.integers(self.size, size=3).tolist()

    def _release_balloon(self) -> None:
        self.balloon = self._random_cell()
        while self.balloon == self.drone:
            self.balloon = self._random_cell()

    def _distance(self) -> int:
        """The fewest moves from the drone to the balloon."""
        return sum(abs(a - b) for a, b in zip(self.drone, self.balloon, strict=True))

    def _observe(self) -> dict[str, np.ndarray]:
        volume = np.zeros((2, self.size, self.size, self.size), np.int8)
        volume[DRONE, *self.drone] = 1
        volume[BALLOON, *self.balloon] = 1
        if self.view == "volume":
            return {"volume": volume}
        return {name: volume.max(HIDDEN_AXIS[name]) for name in VIEWS[self.view]}
