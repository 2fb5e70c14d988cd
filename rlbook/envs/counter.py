"""An env whose observations show where they came from."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw


class Counter(gym.Env):
    """The observation is 10 × episode + step (10, 11, 12, then 20, 21, 22), so `next_obs == obs + 1` in every real row.

    Each step pays 1, whatever the action. After `length` steps the episode terminates, or with `truncate=True`
    is truncated. A seeded reset goes back to episode 1.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, length: int = 2, truncate: bool = False, render_mode: str | None = None
    ) -> None:
        if length not in range(1, 9):
            raise ValueError(
                f"length must be from 1 to 8, so that episodes stay apart, not {length!r}."
            )
        self.length, self.truncate, self.render_mode = length, truncate, render_mode
        self.observation_space = gym.spaces.Box(0, 2**24, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.episode = self.time = 0

    def _observe(self) -> np.ndarray:
        return np.array([10 * self.episode + self.time], np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1 if seed is None else 1, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        last = self.time >= self.length
        return self._observe(), 1.0, last and not self.truncate, last and self.truncate, {}

    def render(self) -> Any:
        image = Image.new("RGB", (160, 80), "white")
        ImageDraw.Draw(image).text(
            (80, 40), f"{self._observe()[0]:.0f}", "black", anchor="mm", font_size=40
        )
        return np.asarray(image)
