"""A mini-game with StarCraft II's interface: choose a function, and click on screen or minimap."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Cell, Conditional
from rlbook.envs.tasks.drawing import BLUE, GREEN, LINE, ORANGE, RED, SHADE, SKY, WALL, Board

Place = tuple[int, int]

FUNCTIONS = ("wait", "train", "select", "send")
WAIT, TRAIN, SELECT, SEND = range(4)

UNIT, SELECTED = range(2)  # the screen's layers
MARK, CAMERA = range(2)  # the minimap's layers
SOLDIER, WORKER = 1, 2  # the units
FLAG, ENEMY = 1, 2  # the marks


class Muster(gym.Env):
    """Train a soldier, select it on the screen, and send it to the flag on the minimap.

    Each arrival has a reward of 1.

    Both pictures are [2, size, size] categories. The "screen" is a close view of the camp, with the
    layers unit (nothing, soldier, worker) and selected (no, yes). The "minimap" is the whole field,
    with the layers mark (nothing, flag, enemy) and camera (1 where the camp lies). The two workers
    and the two enemies are only distractions.

    | function | is available     | reads the pixel | and then                                    |
    | wait     | always           | no              | nothing happens                             |
    | train    | with no soldier  | no              | a soldier appears at random                 |
    | select   | with a soldier   | on the screen   | a hit selects the soldier                   |
    | send     | with it selected | on the minimap  | a hit sends it to the flag, which moves     |

    A click hits whatever is in its own cell or the eight around it. A miss does nothing, and so
    does a function that is not available. Episodes are truncated after `max_steps` steps, so the
    best return is `max_steps // 3`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, size: int = 6, max_steps: int = 15, render_mode: str | None = None) -> None:
        self.size = whole_number("size", size, least=4)
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = render_mode

        shape = (self.size, self.size)
        categories = np.stack([np.full(shape, 3), np.full(shape, 2)])  # how many, in each layer
        self.observation_space = Dict(
            action_mask=Dict(function=MultiBinary(len(FUNCTIONS))),
            minimap=MultiDiscrete(categories),
            screen=MultiDiscrete(categories),
        )
        self.action_space = Conditional(
            {"function": Discrete(len(FUNCTIONS)), "pixel": Cell(*shape)},
            used={"pixel": ("function", [SELECT, SEND])},
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.screen = np.zeros((2, self.size, self.size), np.int64)
        self.minimap = np.zeros((2, self.size, self.size), np.int64)
        self.minimap[CAMERA, -2:, :2] = 1  # the camp lies in the bottom left corner
        for _ in range(2):
            self._put(self.screen, WORKER)
            self._put(self.minimap, ENEMY)
        self.flag = self._put(self.minimap, FLAG)
        self.soldier: Place | None = None
        self.last: tuple[int, Place] | None = None  # the latest function and click, for the picture
        self.time = 0
        self.arrived = 0
        return self._observe(), {}

    def step(self, action: dict[str, int]) -> tuple[dict, float, bool, bool, dict]:
        function = int(action["function"])
        pixel = int(action["pixel"])
        if not (0 <= function < len(FUNCTIONS) and 0 <= pixel < self.size**2):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        click = divmod(pixel, self.size)
        self.last = (function, click)

        reward = 0.0
        if self.soldier is None:
            if function == TRAIN:
                self.soldier = self._put(self.screen, SOLDIER)
        elif function == SELECT and _hits(click, self.soldier):
            self.screen[SELECTED][self.soldier] = 1
        elif function == SEND and self._available()[SEND] and _hits(click, self.flag):
            self._send(self.soldier)
            reward = 1.0

        self.time += 1
        truncated = self.time >= self.max_steps
        return self._observe(), reward, False, truncated, {}

    def render(self) -> np.ndarray:
        """The screen on the left and the minimap on the right, with a cross at the last click."""
        caption = f"screen | minimap      {self.arrived} sent"
        if self.last is not None:
            function, _ = self.last
            caption += f", after {FUNCTIONS[function]}"

        minimap_left = self.size + 1
        board = Board(self.size, minimap_left + self.size, caption)
        for row, column in np.ndindex(self.size, self.size):
            board.fill((row, self.size), WALL)
            _draw_screen_cell(board, (row, column), *self.screen[:, row, column])
            _draw_minimap_cell(board, (row, minimap_left + column), *self.minimap[:, row, column])

        if self.last is not None:
            function, (row, column) = self.last
            if function == SELECT:
                board.cross((row, column), "black")
            elif function == SEND:
                board.cross((row, minimap_left + column), "black")
        return board.picture()

    def _send(self, soldier: Place) -> None:
        """The soldier leaves the camp, and the flag moves."""
        self.screen[UNIT][soldier] = 0
        self.screen[SELECTED][soldier] = 0
        self.soldier = None
        self.minimap[MARK][self.flag] = 0
        self.flag = self._put(self.minimap, FLAG)
        self.arrived += 1

    def _put(self, picture: np.ndarray, kind: int) -> Place:
        """Put a unit or a mark on a random cell that is empty in both layers."""
        while True:
            place = divmod(int(self.np_random.integers(self.size**2)), self.size)
            if not (picture[0][place] or picture[1][place]):
                picture[0][place] = kind
                return place

    def _available(self) -> list[bool]:
        """For each of wait, train, select and send, whether it can be used now."""
        if self.soldier is None:
            return [True, True, False, False]
        is_selected = bool(self.screen[SELECTED][self.soldier])
        return [True, False, True, is_selected]

    def _observe(self) -> dict:
        mask = {"function": np.array(self._available(), np.int8)}
        return {"action_mask": mask, "minimap": self.minimap.copy(), "screen": self.screen.copy()}


def _hits(click: Place, place: Place) -> bool:
    return abs(click[0] - place[0]) <= 1 and abs(click[1] - place[1]) <= 1


def _draw_screen_cell(board: Board, place: Place, unit: int, selected: int) -> None:
    if unit:
        board.disc(place, BLUE if unit == SOLDIER else LINE)
    if selected:
        board.ring(place, ORANGE, 1.2)


def _draw_minimap_cell(board: Board, place: Place, mark: int, camera: int) -> None:
    board.fill(place, SKY if camera else SHADE)
    if mark == FLAG:
        board.triangle(place, GREEN)
    elif mark == ENEMY:
        board.square(place, RED)
