"""An env whose observations show where they came from."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

LARGEST_COUNT = 2**24  # up to here, a float32 holds every whole number


class Counter(gym.Env):
    """The observation is 10 × episode + step, so `next_obs == obs + 1` in every real row.

    It goes 10, 11, 12, and then 20, 21, 22. Each step's reward is 1, whatever the action. After
    `length` steps the episode terminates, or with `truncate=True` is truncated. A seeded reset goes
    back to episode 1.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, length: int = 2, truncate: bool = False, render_mode: str | None = None
    ) -> None:
        if length not in range(1, 9):
            raise ValueError(
                f"length must be from 1 to 8, so that episodes stay apart, not {length!r}."
            )
        self.length = length
        self.truncate = truncate
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, LARGEST_COUNT, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.episode = 0
        self.time = 0

    def _observe(self) -> np.ndarray:
        return np.array([10 * self.episode + self.time], np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.episode = self.episode + 1 if seed is None else 1
        self.time = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        is_last = self.time >= self.length
        terminated = is_last and not self.truncate
        truncated = is_last and self.truncate
        return self._observe(), 1.0, terminated, truncated, {}

    def render(self) -> Any:
        image = Image.new("RGB", (160, 80), "white")
        label = f"{self._observe()[0]:.0f}"
        ImageDraw.Draw(image).text((80, 40), label, "black", anchor="mm", font_size=40)
        return np.asarray(image)
