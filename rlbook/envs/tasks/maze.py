"""Mazes made from level seeds, and seen as pixels. Chapter 15 measures generalisation on them."""

from functools import lru_cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

Place = tuple[int, int]

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left

# The observation's colours.
FLOOR = (0, 0, 255)
GOAL = (255, 255, 0)
WALKER = (255, 0, 255)


class Level(NamedTuple):
    floor: frozenset[Place]
    start: Place
    goal: Place


@lru_cache(maxsize=4096)
def generate(level: int, size: int) -> Level:
    """A level's floor, start and goal, by Kruskal's algorithm.

    The cells whose row and column are both even are rooms. Visit the walls between rooms in a
    random order, and open each that joins two separate regions.
    """
    rng = np.random.default_rng(level)
    rooms = [(row, column) for row in range(0, size, 2) for column in range(0, size, 2)]
    walls = [(row, column) for row in range(size) for column in range(size) if (row + column) % 2]

    floor = list(rooms)
    region = {room: room for room in rooms}  # a region is named after one of its rooms
    for index in rng.permutation(len(walls)):
        # One of a wall's coordinates is odd, and its two rooms lie either way along that axis.
        row, column = walls[index]
        first = region[row - row % 2, column - column % 2]
        second = region[row + row % 2, column + column % 2]
        if first != second:
            region = {room: first if name == second else name for room, name in region.items()}
            floor.append((row, column))

    start, goal = rng.choice(len(floor), 2, replace=False)
    return Level(frozenset(floor), floor[start], floor[goal])


class Maze(gym.Env):
    """Walk to the goal in a maze of `size` × `size` cells, with one route between any two places.

    Start         Each episode draws one of `levels` levels, numbered from `first_level`. The number
                  alone fixes the walls, the start and the goal, whatever the env's seed.
                  `info["level"]` gives it.
    Actions       0 to 3 move up, right, down or left. A move into a wall or off the edge does
                  nothing.
    Observation   uint8 [view, view, 3], a pixel for each cell: blue floor, a yellow goal and a
                  magenta walker, with walls and the outside black. If `centred`, the walker is
                  always in the middle and a distant goal is out of sight. Otherwise the camera
                  stands over the middle of the maze.
    Reward        1 on reaching the goal, which terminates the episode. So the mean return is the
                  share solved.
    Truncation    After `max_steps` steps. The default allows the longest route at the default size.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        levels: int = 500,
        first_level: int = 0,
        size: int = 7,
        view: int = 9,
        centred: bool = True,
        max_steps: int = 32,
        render_mode: str | None = None,
    ) -> None:
        self.levels = whole_number("levels", levels)
        self.first_level = whole_number("first_level", first_level, least=0)
        self.size = whole_number("size", size, least=3)
        self.view = whole_number("view", view, least=5)
        self.max_steps = whole_number("max_steps", max_steps)
        if self.size % 2 == 0 or self.view % 2 == 0:
            raise ValueError(f"size and view must both be odd, not {size} and {view}.")
        if not isinstance(centred, bool):
            raise ValueError(f"centred must be True or False, not {centred!r}.")
        if not centred and view < size:
            raise ValueError(
                "A fixed camera must see the whole maze. "
                f"Raise view={view} to at least size={size}."
            )
        self.centred = centred
        self.render_mode = drawing.checked_render_mode(render_mode)
        self.observation_space = Box(0, 255, (self.view, self.view, 3), np.uint8)
        self.action_space = Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.level = self.first_level + int(self.np_random.integers(self.levels))
        self.floor, self.place, self.goal = generate(self.level, self.size)
        self._map = self._painted_map()
        return self._observe(), {"level": self.level}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(4):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        row, column = self.place
        down, right = MOVES[int(action)]
        ahead = (row + down, column + right)
        if ahead in self.floor:
            self.place = ahead

        self.time += 1
        found = self.place == self.goal
        truncated = not found and self.time >= self.max_steps
        return self._observe(), float(found), found, truncated, {}

    def render(self) -> np.ndarray | None:
        """The whole maze for a person to watch. Floor out of the agent's sight is shaded."""
        if self.render_mode is None:
            return None
        board = drawing.Board(self.size, self.size, f"level {self.level}, step {self.time}")
        for place in np.ndindex(self.size, self.size):
            is_seen = np.abs(np.subtract(place, self._camera())).max() <= self.view // 2
            if place not in self.floor:
                board.fill(place, drawing.WALL)
            elif not is_seen:
                board.fill(place, drawing.SHADE)
        board.triangle(self.goal, drawing.ORANGE)
        board.disc(self.place, drawing.BLUE)
        return board.picture()

    def _painted_map(self) -> np.ndarray:
        """The floor and the goal, in a black margin so wide that every view is a slice of it."""
        margin = self.view // 2
        side = self.size + 2 * margin
        painted = np.zeros((side, side, 3), np.uint8)
        inside = painted[margin:, margin:]
        rows, columns = zip(*self.floor, strict=True)
        inside[rows, columns] = FLOOR
        inside[self.goal] = GOAL
        return painted

    def _camera(self) -> Place:
        """The cell in the middle of the view."""
        return self.place if self.centred else (self.size // 2, self.size // 2)

    def _observe(self) -> np.ndarray:
        # The map's margin is half a view, so the camera's cell is also the view's corner in it.
        top, left = self._camera()
        frame = self._map[top : top + self.view, left : left + self.view].copy()

        row, column = self.place
        margin = self.view // 2
        frame[row + margin - top, column + margin - left] = WALKER
        return frame
