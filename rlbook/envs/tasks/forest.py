"""A few trees, a small window, and a reward only for a tree that falls. Chapter 16 explores it."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

Place = tuple[int, int]

GRASS, TREE, FENCE = range(3)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
HIGH, LOW = 4, 5  # the two chops, which follow the moves


class Forest(gym.Env):
    """Find trees in a fenced field of `size` × `size` cells, and fell them.

    Start        Each episode scatters the trees, and you, anew.
    Observation  10 numbers: the 3 × 3 cells around you, row by row (0 grass, 1 tree, 2 fence), then
                 the cut's depth.
    Actions      up, right, down, left, chop high, chop low. Trees and the fence block a move.
    Reward       1 for each tree that falls. The last one ends the episode, which is truncated after
                 `max_steps` steps.

    A chop cuts a tree beside you: the first there is, in the order of the moves. That tree falls
    after `chops` chops in a row that go high, low, high, and so on. Any other action, even a
    blocked move, loses the cut.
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
        self.size = whole_number("size", size, least=2)
        self.trees = whole_number("trees", trees)
        self.chops = whole_number("chops", chops)
        self.max_steps = whole_number("max_steps", max_steps)
        if self.trees >= self.size**2:
            raise ValueError(
                f"A field of size {size} holds you and at most {self.size**2 - 1} trees, "
                f"not {trees}."
            )
        self.render_mode = drawing.checked_render_mode(render_mode)
        self.observation_space = MultiDiscrete([3] * 9 + [self.chops])
        self.action_space = Discrete(LOW + 1)

        # The fence is a ring of cells, so rows and columns inside it count from 1.
        self.field = np.full((self.size + 2, self.size + 2), FENCE)
        self.place = (1, 1)
        self.cut = 0  # the right chops in a row so far
        self.felled = 0
        self.time = 0

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        cells = self.np_random.permutation(self.size**2)[: self.trees + 1].tolist()
        places = [(cell // self.size + 1, cell % self.size + 1) for cell in cells]
        self.place = places[0]
        self.field[1:-1, 1:-1] = GRASS
        for tree in places[1:]:
            self.field[tree] = TREE
        self.cut = 0
        self.felled = 0
        self.time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action <= LOW:
            raise ValueError(f"The action must be a whole number from 0 to {LOW}, not {action!r}.")
        if action < HIGH:
            self._walk(action)
            reward = 0.0
        else:
            reward = self._chop(action)

        self.time += 1
        cleared = self.felled == self.trees
        truncated = not cleared and self.time >= self.max_steps
        return self._observe(), reward, cleared, truncated, {}

    def render(self) -> np.ndarray | None:
        """The whole field. What lies outside the window is shaded."""
        if self.render_mode is None:
            return None
        caption = f"step {self.time}, felled {self.felled} of {self.trees}"
        board = drawing.Board(self.size + 2, self.size + 2, caption)
        for cell, kind in np.ndenumerate(self.field):
            is_seen = np.abs(np.subtract(cell, self.place)).max() <= 1
            if kind == FENCE:
                board.fill(cell, drawing.WALL)
            elif not is_seen:
                board.fill(cell, drawing.SHADE)
            if kind == TREE:
                board.triangle(cell, drawing.GREEN, 0.85)

        tree = self._tree_beside()
        if tree is not None and self.cut:
            row, column = tree
            board.triangle(tree, drawing.ORANGE, 0.85)
            board.label((row + 0.15, column), str(self.cut))
        board.disc(self.place, drawing.BLUE)
        return board.picture()

    def _walk(self, action: int) -> None:
        row, column = self.place
        down, right = MOVES[action]
        ahead = (row + down, column + right)
        if self.field[ahead] == GRASS:
            self.place = ahead
        self.cut = 0

    def _chop(self, action: int) -> float:
        """Chop the tree beside you, if there is one, and return the reward."""
        tree = self._tree_beside()
        if tree is None:
            return 0.0
        due = LOW if self.cut % 2 else HIGH
        self.cut = self.cut + 1 if action == due else 0
        if self.cut < self.chops:
            return 0.0

        self.field[tree] = GRASS
        self.cut = 0
        self.felled += 1
        return 1.0

    def _tree_beside(self) -> Place | None:
        row, column = self.place
        for down, right in MOVES:
            cell = (row + down, column + right)
            if self.field[cell] == TREE:
                return cell
        return None

    def _observe(self) -> np.ndarray:
        row, column = self.place
        window = self.field[row - 1 : row + 2, column - 1 : column + 2]
        return np.array([*window.ravel().tolist(), self.cut])
