"""Six rooms with one reward, too far away for chance to find. Chapter 16 explores them."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

__all__ = ["Rooms"]

Place = tuple[int, int]

# S is the start, G the goal, # a wall, and t the room with the TV.
PLAN = (
    "S..#ttt#...",
    "...#ttt....",
    "....ttt#...",
    "#########.#",
    "...#...#...",
    ".......#...",
    "G..#.......",
)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
CHANNEL_COLORS = (drawing.ORANGE, drawing.PURPLE, drawing.SKY, drawing.YELLOW, drawing.RED)


class Rooms(gym.Env):
    """Walk from the top left room, round through four others, to the goal in the bottom left one.

    Observation  (row, column, channel).
    Actions      up, right, down, left. A move into a wall changes nothing.
    Reward       1 on reaching the goal, which ends the episode, and otherwise 0. It is truncated at
                 `max_steps`.

    With `channels` above 0, the second room has a noisy TV. At each step that ends in that room,
    the channel is drawn afresh from 1 to `channels`. Everywhere else it is 0. The TV changes
    neither moves nor rewards.

    For plots, shaping and exact solutions: `walls` and `tv_room` are masks [row, column],
    `distance` holds the fewest steps to the goal (0 in walls), and `successor[row, column, action]`
    the place that a move leads to.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, channels: int = 0, max_steps: int = 90, render_mode: str | None = None
    ) -> None:
        self.channels = whole_number("channels", channels, least=0)
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = drawing.checked_render_mode(render_mode)

        plan = np.array([list(row) for row in PLAN])
        self.walls = plan == "#"
        self.tv_room = plan == "t"
        self.start = _place_of("S", plan)
        self.goal = _place_of("G", plan)
        self.successor = _successors(self.walls)
        self.distance = _distances(self.successor, self.goal)
        self.observation_space = MultiDiscrete([*plan.shape, self.channels + 1])
        self.action_space = Discrete(len(MOVES))

        self.place = self.start
        self.channel = 0
        self.time = 0

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = self.start
        self.time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        row, column = self.place
        self.place = tuple(self.successor[row, column, action].tolist())

        self.time += 1
        arrived = self.place == self.goal
        truncated = not arrived and self.time >= self.max_steps
        return self._observe(), float(arrived), arrived, truncated, {}

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        height, width = self.walls.shape
        board = drawing.Board(height, width, f"step {self.time}")
        for wall in np.argwhere(self.walls).tolist():
            board.fill(wall, drawing.WALL)
        if self.channels:
            self._draw_tv_room(board)
        board.square(self.goal, drawing.GREEN)
        board.disc(self.place, drawing.BLUE)
        return board.picture()

    def _draw_tv_room(self, board: drawing.Board) -> None:
        if self.channel:
            color = CHANNEL_COLORS[self.channel % len(CHANNEL_COLORS)]
            label = f"TV {self.channel}"
        else:
            color = drawing.SHADE
            label = "TV"
        cells = np.argwhere(self.tv_room).tolist()
        for cell in cells:
            board.fill(cell, color)
        board.label(cells[1], label)  # in the middle of the room's top row

    def _observe(self) -> np.ndarray:
        """In the TV's room, this draws a new channel."""
        if self.channels and self.tv_room[self.place]:
            self.channel = int(self.np_random.integers(self.channels)) + 1
        else:
            self.channel = 0
        return np.array([*self.place, self.channel])


def _place_of(mark: str, plan: np.ndarray) -> Place:
    row, column = np.argwhere(plan == mark)[0].tolist()
    return row, column


def _successors(walls: np.ndarray) -> np.ndarray:
    """Where each move leads from each cell: [row, column, action, 2]."""
    height, width = walls.shape
    floor = {place for place in np.ndindex(height, width) if not walls[place]}
    successor = np.zeros((height, width, len(MOVES), 2), int)
    for row, column in np.ndindex(height, width):
        for action, (down, right) in enumerate(MOVES):
            ahead = (row + down, column + right)
            successor[row, column, action] = ahead if ahead in floor else (row, column)
    return successor


def _distances(successor: np.ndarray, goal: Place) -> np.ndarray:
    """By a breadth-first search from the goal, which works since every move can be undone."""
    distance = np.zeros(successor.shape[:2], int)
    frontier = deque([goal])
    while frontier:
        here = frontier.popleft()
        for place in map(tuple, successor[here].tolist()):
            is_new = place != goal and distance[place] == 0
            if is_new:
                distance[place] = distance[here] + 1
                frontier.append(place)
    return distance
