"""Rocks that can be passed on either side, and a scripted pilot. Chapter 30 imitates the pilot."""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from rlbook.envs.tasks import drawing

__all__ = ["ROCK", "SPEED", "STEPS", "Pilot", "blocked"]

SECTIONS = 3
SECTION = 8  # steps from one gate to the next
STEPS = SECTIONS * SECTION
"""The length of a whole run."""
SPEED = 0.2
"""How far an action of 1 moves the boat across."""
ROCK = 0.55
"""Half of a rock's width."""
GATE = 0.25  # half of a gate's width
BANK = 1.0

WIDE = 0.75  # how far from the middle the pilot passes a rock
TREMBLE = 0.1  # the standard deviation of the noise on its action


class Slalom(gym.Env):
    """Steer a boat that the current carries on: round a rock, and through a gate, three times.

    Action        How fast to move across the river, on [−1, 1]. At 1 that is 0.2 a step.
    Observation   The place across the river, on [−1, 1], and the share of the section behind it.
    Start         Within 0.1 of the middle.
    Course        A section is 8 steps long. After 4, a rock blocks the middle out to ±0.55. After
                  8, a gate is open out to ±0.25.
    Reward        1 for passing the last gate.
    Termination   There, or on hitting a rock or missing a gate.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = drawing.checked_render_mode(render_mode)
        self.observation_space = Box(*np.array([[-BANK, 0], [BANK, 1]], np.float32))
        self.action_space = Box(-1, 1, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.path = [self.np_random.uniform(-0.1, 0.1)]
        return self._observe(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict]:
        if np.size(action) != 1 or not math.isfinite(steer := np.asarray(action).item()):
            raise ValueError(f"{action!r} is not an action of {self.action_space}.")
        place = self.path[-1] + SPEED * min(max(steer, -1), 1)
        self.path.append(min(max(place, -BANK), BANK))

        time = len(self.path) - 1
        crashed = any(low <= self.path[-1] <= high for low, high in blocked(time))
        finished = time == STEPS and not crashed
        return self._observe(), float(finished), crashed or finished, False, {}

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None

        def pixel(time: float, place: float) -> tuple[float, float]:
            return 20 + 20 * time, 80 - 75 * place

        image = Image.new("RGB", (20 * STEPS + 40, 160), "#E3F2FB")
        draw = ImageDraw.Draw(image)
        for time in range(STEPS + 1):
            for low, high in blocked(time):
                draw.rectangle([pixel(time - 0.2, high), pixel(time + 0.2, low)], drawing.WALL)
        wake = [pixel(time, place) for time, place in enumerate(self.path)]
        draw.line(wake, drawing.BLUE, 2)
        draw.circle(wake[-1], 6, drawing.RED)
        return np.asarray(image)

    def _observe(self) -> np.ndarray:
        time = len(self.path) - 1
        return np.array([self.path[-1], time % SECTION / SECTION], np.float32)


def blocked(time: int) -> list[tuple[float, float]]:
    """The stretches across the river where a boat must not be after this many steps."""
    if time % SECTION == SECTION // 2:
        return [(-ROCK, ROCK)]
    if time % SECTION == 0 and time > 0:
        return [(-BANK, -GATE), (GATE, BANK)]
    return []


class Pilot:
    """A script, from an observation to an action. At each gate it tosses a coin for its side."""

    def __init__(self, seed: int | None = None) -> None:
        self.rng = np.random.default_rng(seed)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        place, share = obs
        side = self.rng.choice([-1, 1]) if share == 0 else np.sign(place)
        next_share = share + 1 / SECTION
        aim = side * WIDE * (1 - abs(2 * next_share - 1))  # out to the rock, and back again
        steer = (aim - place) / SPEED + TREMBLE * self.rng.normal()
        return np.array([steer], np.float32).clip(-1, 1)
