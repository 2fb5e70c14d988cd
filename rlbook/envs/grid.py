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
LEFT, STRAIGHT, RIGHT = -1, 0, 1  # what a slip adds to a move's place in MOVES

CELL_COLORS = {"#": "#555555", "G": "#009E73", "X": "#D55E00"}
LINE_COLOR = "#BBBBBB"
AGENT_COLOR = "#0072B2"
SIDE = 40  # of a cell, in pixels
MARGIN = 8  # around the agent, in pixels


class GridWorld(gym.Env):
    """Walk from S to a goal.

    The observation is row × width + column, and actions 0 to 3 go up, right, down and left. `mdp`
    holds the exact model, in which walls and ends are states of value 0.

    Args:
        layout: Rows of cells, in which "." is floor, "S" a start and "#" a wall.
        rewards: By letter, the reward for entering such a cell, which terminates the episode.
        step_reward: The reward for any other step.
        slip: The chance that a move goes to its left or right instead.
        render_mode: "rgb_array" to draw it.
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
        _require_layout(layout, rewards)
        if not 0 <= slip <= 1:
            raise ValueError(f"slip is a chance, from 0 to 1, not {slip!r}.")
        self.cells = "".join(layout)
        self.layout = tuple(layout)
        self.shape = (len(layout), len(layout[0]))
        self.rewards = dict(rewards)
        self.step_reward = step_reward
        self.slip = slip
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(len(self.cells))
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.starts = [state for state, cell in enumerate(self.cells) if cell == "S"]
        self.state = self.starts[0]

    @property
    def mdp(self) -> MDP:
        """The exact model, for `rl.tabular`."""
        n_states = len(self.cells)
        n_actions = len(MOVES)
        chances = {STRAIGHT: 1 - self.slip, LEFT: self.slip / 2, RIGHT: self.slip / 2}

        transition = np.zeros((n_states, n_actions, n_states))
        expected_reward = np.zeros((n_states, n_actions))
        for state, action in np.ndindex(n_states, n_actions):
            if self.cells[state] not in ".S":
                continue  # nothing follows a wall or an end
            for turn, chance in chances.items():
                successor, reward, terminated = self._move(state, action + turn)
                expected_reward[state, action] += chance * reward
                if not terminated:
                    transition[state, action, successor] += chance

        start = np.zeros(n_states)
        start[self.starts] = 1 / len(self.starts)
        return MDP(*map(torch.from_numpy, (transition, expected_reward, start)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = self.starts[self.np_random.integers(len(self.starts))]
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        direction = int(action) + self._draw_turn()
        self.state, reward, terminated = self._move(self.state, direction)
        return self.state, reward, terminated, False, {}

    def render(self) -> Any:
        height, width = self.shape
        image = Image.new("RGB", (width * SIDE + 1, height * SIDE + 1))
        draw = ImageDraw.Draw(image)
        for state, cell in enumerate(self.cells):
            row, column = divmod(state, width)
            x = column * SIDE
            y = row * SIDE
            draw.rectangle((x, y, x + SIDE, y + SIDE), CELL_COLORS.get(cell, "white"), LINE_COLOR)
            if cell not in ".#":
                draw.text((x + SIDE / 2, y + SIDE / 2), cell, "black", anchor="mm", font_size=18)
            if state == self.state:
                box = (x + MARGIN, y + MARGIN, x + SIDE - MARGIN, y + SIDE - MARGIN)
                draw.ellipse(box, AGENT_COLOR)
        return np.asarray(image)

    def _draw_turn(self) -> int:
        draw = self.np_random.random()
        if draw >= self.slip:
            return STRAIGHT
        return RIGHT if draw < self.slip / 2 else LEFT

    def _move(self, state: int, direction: int) -> tuple[int, float, bool]:
        """The next state, the reward, and whether the episode terminates."""
        height, width = self.shape
        down, right = MOVES[direction % len(MOVES)]
        row = state // width + down
        column = state % width + right
        is_inside = 0 <= row < height and 0 <= column < width
        if is_inside and self.layout[row][column] != "#":
            state = row * width + column
        cell = self.cells[state]
        return state, float(self.rewards.get(cell, self.step_reward)), cell in self.rewards


def _require_layout(layout: Sequence[str], rewards: Mapping[str, float]) -> None:
    cells = "".join(layout)
    widths = {len(row) for row in layout}
    if isinstance(layout, str) or len(widths) != 1 or "S" not in cells:
        raise ValueError(
            "layout must be a list of rows of equal length, with an S to start from, "
            f"not {layout!r}."
        )
    unknown = set(cells) - set(".S#") - set(rewards)
    if unknown:
        raise ValueError(
            f"The layout uses {sorted(unknown)}. Give each a reward in `rewards`, or use . S or #."
        )
