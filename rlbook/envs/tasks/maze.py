"""Mazes made from level seeds, and seen as pixels. Chapter 15 measures generalisation on them."""

from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

Place = tuple[int, int]

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
FLOOR, GOAL, WALKER = (0, 0, 255), (255, 255, 0), (255, 0, 255)


@lru_cache(maxsize=4096)
def generate(level: int, size: int) -> tuple[frozenset[Place], Place, Place]:
    """A level's floor, start and goal, by Kruskal's algorithm.

    The cells whose row and column are both even are rooms. Visit the walls between rooms in a random order, and open
    each that joins two separate regions.
    """
    rng = np.random.default_rng(level)
    region = {
        (row, column): (row, column) for row in range(0, size, 2) for column in range(0, size, 2)
    }
    walls = [(row, column) for row in range(size) for column in range(size) if (row + column) % 2]
    floor = list(region)
    for index in rng.permutation(len(walls)):
        row, column = walls[index]
        a, b = (
            region[row - row % 2, column - column % 2],
            region[row + row % 2, column + column % 2],
        )
        if a != b:
            region = {room: a if name == b else name for room, name in region.items()}
            floor.append((row, column))
    start, goal = rng.choice(len(floor), 2, replace=False)
    return frozenset(floor), floor[start], floor[goal]


class Maze(gym.Env):
    """Walk to the goal in a maze of `size` × `size` cells, with exactly one route between any two places.

    Start         Each episode draws one of `levels` levels, numbered from `first_level`. The number alone fixes the
                  walls, the start and the goal, whatever the env's seed. `info["level"]` gives it.
    Actions       0 to 3 move up, right, down or left. A move into a wall or off the edge does nothing.
    Observation   uint8 [view, view, 3], a pixel for each cell: blue floor, a yellow goal and a magenta walker, with
                  walls and the outside black. If `centred`, the walker is always in the middle and a distant goal is
                  out of sight. Otherwise the camera stands over the middle of the maze.
    Reward        1 on reaching the goal, which terminates the episode. So the mean return is the share solved.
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
        self.levels, self.first_level = (
            whole_number("levels", levels),
            whole_number("first_level", first_level, 0),
        )
        self.size, self.view = (
            whole_number("size", size, least=3),
            whole_number("view", view, least=5),
        )
        self.centred, self.max_steps, self.render_mode = (
            centred,
            whole_number("max_steps", max_steps),
            render_mode,
        )
        if not (self.size % 2 and self.view % 2):
            raise ValueError(f"size and view must both be odd, not {size} and {view}.")
        if not isinstance(centred, bool):
            raise ValueError(f"centred must be True or False, not {centred!r}.")
        if not centred and view < size:
            raise ValueError(
                f"A fixed camera must see the whole maze. Raise view={view} to at least size={size}."
            )
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.observation_space = gym.spaces.Box(0, 255, (self.view, self.view, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(4)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.level, self.time = self.first_level + int(self.np_random.integers(self.levels)), 0
        self.floor, self.place, self.goal = generate(self.level, self.size)
        margin = self.view // 2
        self._map = np.zeros((self.size + 2 * margin, self.size + 2 * margin, 3), np.uint8)
        inside = self._map[margin:, margin:]
        inside[tuple(zip(*self.floor, strict=True))] = FLOOR
        inside[self.goal] = GOAL
        return self._observe(), {"level": self.level}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in range(4):
            raise ValueError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        down, right = MOVES[int(action)]
        if (place := (self.place[0] + down, self.place[1] + right)) in self.floor:
            self.place = place
        self.time += 1
        found = self.place == self.goal
        return self._observe(), float(found), found, not found and self.time >= self.max_steps, {}

    def _camera(self) -> Place:
        return self.place if self.centred else (self.size // 2, self.size // 2)

    def _observe(self) -> np.ndarray:
        (row, column), margin = self._camera(), self.view // 2
        frame = self._map[row : row + self.view, column : column + self.view].copy()
        frame[self.place[0] - row + margin, self.place[1] - column + margin] = WALKER
        return frame

    def render(self) -> np.ndarray | None:
        """The whole maze for a person to watch. Floor that is out of the agent's sight is shaded."""
        if self.render_mode is None:
            return None
        board = drawing.Board(self.size, self.size, f"level {self.level}, step {self.time}")
        for place in np.ndindex(self.size, self.size):
            seen = np.abs(np.subtract(place, self._camera())).max() <= self.view // 2
            board.fill(
                place,
                drawing.WALL
                if place not in self.floor
                else drawing.FLOOR
                if seen
                else drawing.SHADE,
            )
        board.triangle(self.goal, drawing.ORANGE)
        board.disc(self.place, drawing.BLUE)
        return board.picture()
