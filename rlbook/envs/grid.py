"""A grid world that can be both sampled and solved."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from PIL import Image, ImageDraw

from rlbook.tabular import MDP

LAYOUT = ("....G", ".#.#.", ".#...", "S..X.")
REWARDS = {"G": 1.0, "X": -1.0}
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
COLOURS = {"#": "#555555", "G": "#009E73", "X": "#D55E00"}


class GridWorld(gym.Env):
    """Walk from S to a goal. The observation is row × width + column; actions 0 to 3 go up, right, down and left.

    In `layout`, "." is floor, "S" a start and "#" a wall. Entering a cell whose letter is in `rewards` pays that
    reward and terminates; any other step pays `step_reward`. With chance `slip` a move goes to its left or right
    instead. `mdp` holds the exact model, in which walls and ends are states of value 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        layout: Sequence[str] = LAYOUT,
        *,
        rewards: Mapping[str, float] = REWARDS,
        step_reward: float = 0.0,
        slip: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self.cells = "".join(layout)
        if (
            isinstance(layout, str)
            or len({len(row) for row in layout}) != 1
            or "S" not in self.cells
        ):
            raise ValueError(
                f"layout must be a list of rows of equal length, with an S to start from, not {layout!r}."
            )
        if unknown := set(self.cells) - set(".S#") - set(rewards):
            raise ValueError(
                f"The layout uses {sorted(unknown)}. Give each a reward in `rewards`, or use . S or #."
            )
        if not 0 <= slip <= 1:
            raise ValueError(f"slip is a chance, from 0 to 1, not {slip!r}.")
        self.layout, self.shape = tuple(layout), (len(layout), len(layout[0]))
        self.rewards, self.step_reward, self.slip, self.render_mode = (
            dict(rewards),
            step_reward,
            slip,
            render_mode,
        )
        self.observation_space = gym.spaces.Discrete(len(self.cells))
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.starts = [state for state, cell in enumerate(self.cells) if cell == "S"]
        self.state = self.starts[0]

    def _move(self, state: int, direction: int) -> tuple[int, float, bool]:
        (height, width), (down, right) = self.shape, MOVES[direction % 4]
        row, column = state // width + down, state % width + right
        if 0 <= row < height and 0 <= column < width and self.layout[row][column] != "#":
            state = row * width + column
        cell = self.cells[state]
        return state, float(self.rewards.get(cell, self.step_reward)), cell in self.rewards

    @property
    def mdp(self) -> MDP:
        """The exact model, for `rl.tabular`."""
        size = len(self.cells)
        transition, reward, start = np.zeros((size, 4, size)), np.zeros((size, 4)), np.zeros(size)
        for state, action in np.ndindex(size, 4):
            if self.cells[state] in ".S":
                for turn, chance in ((0, 1 - self.slip), (-1, self.slip / 2), (1, self.slip / 2)):
                    successor, paid, terminated = self._move(state, action + turn)
                    reward[state, action] += chance * paid
                    transition[state, action, successor] += chance * (not terminated)
        start[self.starts] = 1 / len(self.starts)
        return MDP(*map(torch.from_numpy, (transition, reward, start)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = self.starts[self.np_random.integers(len(self.starts))]
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        draw = self.np_random.random()
        turn = 0 if draw >= self.slip else 1 if draw < self.slip / 2 else -1
        self.state, reward, terminated = self._move(self.state, int(action) + turn)
        return self.state, reward, terminated, False, {}

    def render(self) -> Any:
        (height, width), side = self.shape, 40
        image = Image.new("RGB", (width * side + 1, height * side + 1))
        draw = ImageDraw.Draw(image)
        for state, cell in enumerate(self.cells):
            x, y = state % width * side, state // width * side
            draw.rectangle((x, y, x + side, y + side), COLOURS.get(cell, "white"), "#BBBBBB")
            if cell not in ".#":
                draw.text((x + side / 2, y + side / 2), cell, "black", anchor="mm", font_size=18)
            if state == self.state:
                draw.ellipse((x + 8, y + 8, x + side - 8, y + side - 8), "#0072B2")
        return np.asarray(image)
