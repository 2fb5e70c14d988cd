"""A grid whose reward has two parts, with an exact model of each."""

from collections.abc import Sequence

import numpy as np

from rlbook._utils.checks import whole_number
from rlbook.envs.grid import GridWorld
from rlbook.envs.tasks.drawing import BLUE, GREEN, RED, SHADE, WALL, YELLOW, Board
from rlbook.tabular import MDP

__all__ = ["GoalAndFire"]

LAYOUT = (
    ".....",
    ".###.",
    ".S..G",
    "..FF#",
)
REWARDS = {"G": 1.0, "F": -1.0}
PARTS = {"goal": "G", "fire": "F"}  # each part of the reward, and the cell that it comes from


class GoalAndFire(GridWorld):
    """Reach the goal, by a short path along a fire or by a long and safe one.

    The observation is row × width + column, and actions 0 to 3 go up, right, down and left. With
    chance `slip` a move goes to its left or right instead. In `layout`, "." is floor, "S" a start
    and "#" a wall. The reward is +1 for entering a goal "G" and −1 for entering a fire "F", and
    both terminate. An episode is truncated after `max_steps` steps.

    Every step reports `info["reward_components"] = {"goal": ..., "fire": ...}`, which sum to the
    reward. `mdp` is the exact model of the whole reward, and `components` holds one for each part.
    They know nothing of the time limit.
    """

    def __init__(
        self,
        layout: Sequence[str] = LAYOUT,
        *,
        slip: float = 0.1,
        max_steps: int = 50,
        render_mode: str | None = None,
    ) -> None:
        unknown = set("".join(layout)) - set(".S#GF")
        if unknown:
            raise ValueError(f"The layout uses {sorted(unknown)}. Draw it with . S # G and F.")
        super().__init__(layout, rewards=REWARDS, slip=slip, render_mode=render_mode)
        self.max_steps = whole_number("max_steps", max_steps)
        self.time = 0

    @property
    def components(self) -> dict[str, MDP]:
        """For each part, the same task with the other part set to 0.

        So a fire ends the goal's episode too.
        """
        models = {}
        for name, cell in PARTS.items():
            rewards = dict.fromkeys(REWARDS, 0.0)
            rewards[cell] = REWARDS[cell]
            models[name] = GridWorld(self.layout, rewards=rewards, slip=self.slip).mdp
        return models

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        self.time = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        state, reward, terminated, _, _ = super().step(action)
        entered = self.cells[state]
        parts = {name: reward if entered == cell else 0.0 for name, cell in PARTS.items()}

        self.time += 1
        truncated = not terminated and self.time >= self.max_steps
        return state, reward, terminated, truncated, {"reward_components": parts}

    def render(self) -> np.ndarray:
        height, width = self.shape
        board = Board(height, width, f"step {self.time}")
        for place, cell in zip(np.ndindex(height, width), self.cells, strict=True):
            if cell == "#":
                board.fill(place, WALL)
            elif cell == "S":
                board.fill(place, SHADE)
            elif cell == "G":
                board.fill(place, GREEN)
                board.label(place, "G", "white")
            elif cell == "F":
                row, column = place
                board.triangle(place, RED, 0.85)
                board.triangle((row + 0.2, column), YELLOW, 0.35)
        board.disc(divmod(self.state, width), BLUE)
        return board.picture()
