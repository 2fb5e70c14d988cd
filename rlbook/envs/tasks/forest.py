"""A few trees, a small window, and a reward only for a tree that falls. Chapter 16 explores it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

GRASS, TREE, FENCE = range(3)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
HIGH, LOW = 4, 5


class Forest(gym.Env):
    """Find trees in a fenced field of `size` × `size` cells, and fell them. Each episode scatters them, and you, anew.

    Observation  10 numbers: the 3 × 3 cells around you, row by row (0 grass, 1 tree, 2 fence), then the cut's depth.
    Actions      up, right, down, left, chop high, chop low. Trees and the fence block a move.
    Reward       1 for each tree that falls. The last one ends the episode, which is truncated after `max_steps` steps.

    A chop cuts a tree beside you: the first there is, in the order of the moves. That tree falls after `chops` chops
    in a row that go high, low, high, and so on. Any other action, even a blocked move, loses the cut.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(
        self,
        size: int = 7,
        trees: int = 3,
        chops: int = 8,
        max_steps: int = 60,
        render_mode: str | None = None,
    ) -> None:
        self.size, self.trees = whole_number("size", size, least=2), whole_number("trees", trees)
        self.chops, self.max_steps = (
            whole_number("chops", chops),
            whole_number("max_steps", max_steps),
        )
        if self.trees >= self.size**2:
            raise ValueError(
                f"A field of size {size} holds you and at most {self.size**2 - 1} trees, not {trees}."
            )
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.render_mode = render_mode
        self.observation_space = MultiDiscrete([3] * 9 + [self.chops])
        self.action_space = Discrete(LOW + 1)
        self.field = np.full((self.size + 2, self.size + 2), FENCE)
        self.place, self.cut, self.felled, self.time = (1, 1), 0, 0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        cells = self.np_random.permutation(self.size**2)[: self.trees + 1].tolist()
        self.place, *trees = [(cell // self.size + 1, cell % self.size + 1) for cell in cells]
        self.field[1:-1, 1:-1] = GRASS
        for tree in trees:
            self.field[tree] = TREE
        self.cut = self.felled = self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action <= LOW:
            raise ValueError(f"The action must be a whole number from 0 to {LOW}, not {action!r}.")
        falls = False
        if action < HIGH:
            ahead, self.cut = self._beside()[action], 0
            self.place = ahead if self.field[ahead] == GRASS else self.place
        elif tree := self._tree():
            self.cut = self.cut + 1 if action == HIGH + self.cut % 2 else 0
            if falls := self.cut == self.chops:
                self.field[tree], self.cut, self.felled = GRASS, 0, self.felled + 1
        self.time += 1
        cleared = self.felled == self.trees
        return (
            self._observe(),
            float(falls),
            cleared,
            not cleared and self.time >= self.max_steps,
            {},
        )

    def render(self) -> np.ndarray | None:
        """The whole field. What lies outside the window is shaded."""
        if self.render_mode is None:
            return None
        board = drawing.Board(
            self.size + 2, self.size + 2, f"step {self.time}, felled {self.felled} of {self.trees}"
        )
        for cell, kind in np.ndenumerate(self.field):
            seen = max(abs(cell[0] - self.place[0]), abs(cell[1] - self.place[1])) <= 1
            board.fill(
                cell, drawing.WALL if kind == FENCE else drawing.FLOOR if seen else drawing.SHADE
            )
            if kind == TREE:
                board.triangle(cell, drawing.GREEN, 0.85)
        if self.cut and (tree := self._tree()):
            board.triangle(tree, drawing.ORANGE, 0.85)
            board.label((tree[0] + 0.15, tree[1]), str(self.cut))
        board.disc(self.place, drawing.BLUE)
        return board.picture()

    def _beside(self) -> list[tuple[int, int]]:
        return [(self.place[0] + down, self.place[1] + right) for down, right in MOVES]

    def _tree(self) -> tuple[int, int] | None:
        return next((cell for cell in self._beside() if self.field[cell] == TREE), None)

    def _observe(self) -> np.ndarray:
        row, column = self.place
        return np.array(
            [*self.field[row - 1 : row + 2, column - 1 : column + 2].ravel().tolist(), self.cut]
        )
