"""Six rooms with one reward, too far away for chance to find. Chapter 16 explores them."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

__all__ = ["Rooms"]

PLAN = (
    "S..#ttt#...",
    "...#ttt....",
    "....ttt#...",
    "#########.#",
    "...#...#...",
    ".......#...",
    "G..#.......",
)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
SCREENS = (drawing.ORANGE, drawing.PURPLE, drawing.SKY, drawing.YELLOW, drawing.RED)


class Rooms(gym.Env):
    """Walk from the top left room, round through four others, to the goal in the bottom left one.

    Observation  (row, column, channel).
    Actions      up, right, down, left. A move into a wall changes nothing.
    Reward       1 on reaching the goal, which ends the episode, and otherwise 0. It is truncated at `max_steps`.

    With `channels` above 0, the second room has a noisy TV. At each step that ends in that room, the channel is drawn
    afresh from 1 to `channels`. Everywhere else it is 0. The TV changes neither moves nor rewards.

    For plots, shaping and exact solutions: `walls` and `tv_room` are masks [row, column], `distance` holds the fewest
    steps to the goal (0 in walls), and `successor[row, column, action]` the place that a move leads to.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, channels: int = 0, max_steps: int = 90, render_mode: str | None = None
    ) -> None:
        self.channels, self.max_steps = (
            whole_number("channels", channels, least=0),
            whole_number("max_steps", max_steps),
        )
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.render_mode = render_mode
        plan = np.array([list(row) for row in PLAN])
        self.walls, self.tv_room = plan == "#", plan == "t"
        self.start, self.goal = (tuple(np.argwhere(plan == mark)[0].tolist()) for mark in "SG")
        self.successor = np.array(
            [
                [self._moves(row, column) for column in range(len(PLAN[0]))]
                for row in range(len(PLAN))
            ]
        )
        self.distance = self._distances()
        self.observation_space = MultiDiscrete([*plan.shape, self.channels + 1])
        self.action_space = Discrete(len(MOVES))
        self.place, self.channel, self.time = self.start, 0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.time = self.start, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        self.place = tuple(self.successor[(*self.place, action)].tolist())
        self.time += 1
        arrived = self.place == self.goal
        return (
            self._observe(),
            float(arrived),
            arrived,
            not arrived and self.time >= self.max_steps,
            {},
        )

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        height, width = self.walls.shape
        board = drawing.Board(height, width, f"step {self.time}")
        for wall in np.argwhere(self.walls).tolist():
            board.fill(wall, drawing.WALL)
        if self.channels:
            for cell in np.argwhere(self.tv_room).tolist():
                board.fill(
                    cell, SCREENS[self.channel % len(SCREENS)] if self.channel else drawing.SHADE
                )
            board.label(np.argwhere(self.tv_room)[1].tolist(), f"TV {self.channel or ''}".strip())
        board.square(self.goal, drawing.GREEN)
        board.disc(self.place, drawing.BLUE)
        return board.picture()

    def _observe(self) -> np.ndarray:
        watching = self.channels and self.tv_room[self.place]
        self.channel = int(self.np_random.integers(self.channels)) + 1 if watching else 0
        return np.array([*self.place, self.channel])

    def _moves(self, row: int, column: int) -> list[tuple[int, int]]:
        height, width = self.walls.shape
        ahead = [(row + down, column + right) for down, right in MOVES]
        return [
            (r, c) if 0 <= r < height and 0 <= c < width and not self.walls[r, c] else (row, column)
            for r, c in ahead
        ]

    def _distances(self) -> np.ndarray:
        distance, frontier = np.zeros(self.walls.shape, int), deque([self.goal])
        while frontier:
            here = frontier.popleft()
            for place in map(tuple, self.successor[here].tolist()):
                if place != self.goal and not distance[place]:
                    distance[place] = distance[here] + 1
                    frontier.append(place)
        return distance
