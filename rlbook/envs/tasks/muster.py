"""A mini-game with the interface of StarCraft II: choose a function, and click on a screen or a minimap."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell, Conditional
from rlbook.envs.tasks.drawing import BLUE, GREEN, LINE, ORANGE, RED, SHADE, SKY, WALL, Board

FUNCTIONS = ("wait", "train", "select", "send")
WAIT, TRAIN, SELECT, SEND = range(4)
SOLDIER, WORKER = 1, 2
FLAG, ENEMY = 1, 2


class Muster(gym.Env):
    """Train a soldier, select it on the screen, and send it to the flag on the minimap. Each arrival pays 1.

    Both pictures are [2, size, size] categories. The "screen" is a close view of the camp, with the layers unit
    (nothing, soldier, worker) and selected (no, yes). The "minimap" is the whole field, with the layers mark (nothing,
    flag, enemy) and camera (1 where the camp lies). The two workers and the two enemies are only in the way of the eye.

    | function | is available     | reads the pixel | and then                                             |
    | wait     | always           | no              | nothing happens                                      |
    | train    | with no soldier  | no              | a soldier appears at random                          |
    | select   | with a soldier   | on the screen   | a hit selects the soldier                            |
    | send     | with it selected | on the minimap  | a hit on the flag sends it there, and the flag moves |

    A click hits whatever is in its own cell or the eight around it. A miss does nothing, and so does a function that
    is not available. Episodes are truncated after `max_steps` steps, so the best return is `max_steps // 3`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, size: int = 6, max_steps: int = 15, render_mode: str | None = None) -> None:
        self.size, self.max_steps = (
            whole_number("size", size, least=4),
            whole_number("max_steps", max_steps),
        )
        self.render_mode = render_mode
        layers = np.array([3, 2])[:, None, None] * np.ones((size, size), int)
        mask = Dict(function=MultiBinary(len(FUNCTIONS)))
        self.observation_space = Dict(
            action_mask=mask, minimap=MultiDiscrete(layers), screen=MultiDiscrete(layers)
        )
        self.action_space = Conditional(
            {"function": Discrete(len(FUNCTIONS)), "pixel": Cell(size, size)},
            used={"pixel": ("function", [SELECT, SEND])},
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.screen, self.minimap = np.zeros((2, 2, self.size, self.size), np.int64)
        self.minimap[1, -2:, :2] = 1
        for _ in range(2):
            self._put(self.screen, WORKER)
            self._put(self.minimap, ENEMY)
        self.flag = self._put(self.minimap, FLAG)
        self.soldier: tuple[int, int] | None = None
        self.last: tuple[int, tuple[int, int]] | None = None
        self.time = self.arrived = 0
        return self._observe(), {}

    def step(self, action: dict[str, Any]) -> tuple[dict, float, bool, bool, dict]:
        function, pixel = int(action["function"]), int(action["pixel"])
        if not (0 <= function < len(FUNCTIONS) and 0 <= pixel < self.size**2):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        click, reward = divmod(pixel, self.size), 0.0
        self.time, self.last = self.time + 1, (function, click)
        if self.soldier is None:
            self.soldier = self._put(self.screen, SOLDIER) if function == TRAIN else None
        elif function == SELECT and _hits(click, self.soldier):
            self.screen[1][self.soldier] = 1
        elif function == SEND and self._available()[SEND] and _hits(click, self.flag):
            self.screen[0][self.soldier] = self.screen[1][self.soldier] = self.minimap[0][
                self.flag
            ] = 0
            self.soldier, self.flag, reward = None, self._put(self.minimap, FLAG), 1.0
            self.arrived += 1
        return self._observe(), reward, False, self.time >= self.max_steps, {}

    def _put(self, picture: np.ndarray, kind: int) -> tuple[int, int]:
        """Put a thing on a random cell that is empty in both layers."""
        while True:
            place = divmod(int(self.np_random.integers(self.size**2)), self.size)
            if not (picture[0][place] or picture[1][place]):
                picture[0][place] = kind
                return place

    def _available(self) -> list[bool]:
        soldier = self.soldier
        return [
            True,
            soldier is None,
            soldier is not None,
            soldier is not None and bool(self.screen[1][soldier]),
        ]

    def _observe(self) -> dict[str, Any]:
        mask = {"function": np.array(self._available(), np.int8)}
        return {"action_mask": mask, "minimap": self.minimap.copy(), "screen": self.screen.copy()}

    def render(self) -> Any:
        """The screen on the left and the minimap on the right, with a cross at the last click."""
        last = "" if self.last is None else f", after {FUNCTIONS[self.last[0]]}"
        board = Board(
            self.size, 2 * self.size + 1, f"screen | minimap      {self.arrived} sent{last}"
        )
        right = self.size + 1
        for row, column in np.ndindex(self.size, self.size):
            board.fill((row, self.size), WALL)
            board.fill((row, right + column), SKY if self.minimap[1, row, column] else SHADE)
            if unit := self.screen[0, row, column]:
                board.disc((row, column), BLUE if unit == SOLDIER else LINE)
            if self.screen[1, row, column]:
                board.ring((row, column), ORANGE, 1.2)
            if mark := self.minimap[0, row, column]:
                (board.triangle if mark == FLAG else board.square)(
                    (row, right + column), GREEN if mark == FLAG else RED
                )
        if self.last is not None and self.last[0] in (SELECT, SEND):
            function, (row, column) = self.last
            left, top, end, bottom = board.box((row, column + right * (function == SEND)), 0.5)
            board.draw.line([left, top, end, bottom], "black", 2)
            board.draw.line([left, bottom, end, top], "black", 2)
        return board.picture()


def _hits(click: tuple[int, int], place: tuple[int, int]) -> bool:
    return abs(click[0] - place[0]) <= 1 and abs(click[1] - place[1]) <= 1
