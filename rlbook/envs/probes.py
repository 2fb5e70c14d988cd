"""Tasks so small that their values and best actions are known. Each one that an agent fails points at one part."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from rlbook._utils.checks import suggest


@dataclass(frozen=True)
class Rules:
    """`moves` maps each observation to its reward and its successor, which is None where the episode terminates."""

    starts: tuple[float, ...]
    moves: dict[float, tuple[float, float | None]]
    limit: float = math.inf
    wants_action: bool = False


PROBES = {
    "constant": Rules((0,), {0: (1, None)}),
    "observation": Rules((-1, 1), {-1: (-1, None), 1: (1, None)}),
    "delayed": Rules((-1,), {-1: (0, 1), 1: (1, None)}),
    "action": Rules((-1, 1), {-1: (1, None), 1: (1, None)}, wants_action=True),
    "time_limit": Rules((-1,), {-1: (0, 1), 1: (1, 1)}, limit=3),
}


class Probe(gym.Env):
    """One of five probes, with two actions or, if `continuous`, one on [−1, 1]. The observation is one number.

    constant     One step that pays 1. Can the critic fit a number?
    observation  One step that pays the observation, −1 or 1. Does the critic read its input?
    delayed      From −1 to 1, and only the second step pays 1. Does value flow back, discounted?
    action       One step. It pays 1 for `best_action`; a wrong one gets 0, or loses 4 × its squared distance.
    time_limit   From −1 to 1, which pays 1 for ever, but is cut off after three steps. Does the critic look beyond?
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, kind: str = "constant", continuous: bool = False, render_mode: str | None = None
    ) -> None:
        if kind not in PROBES:
            raise ValueError(f"There is no probe {kind!r}. {suggest(kind, PROBES)}")
        self.kind, self.rules, self.continuous, self.render_mode = (
            kind,
            PROBES[kind],
            continuous,
            render_mode,
        )
        self.observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = (
            gym.spaces.Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(2)
        )
        self.state, self.time = self.rules.starts[0], 0

    @property
    def observations(self) -> np.ndarray:
        """Every observation that an agent acts on, [S, 1]."""
        return np.array(list(self.rules.moves), np.float32)[:, None]

    def best_action(self, obs: Any) -> float | None:
        """0 at −1 and 1 at 1, or a quarter of the observation if continuous. None where no action is better."""
        state = np.asarray(obs).item()
        return (
            None
            if not self.rules.wants_action
            else state / 4
            if self.continuous
            else int(state > 0)
        )

    def values(self, gamma: float, alpha: float = 0.0) -> np.ndarray:
        """The best policy's value at each of `observations`. With α > 0, the soft value: α × entropy counts too."""
        states = list(self.rules.moves)
        chain = np.array(
            [[successor == state for state in states] for _, successor in self.rules.moves.values()]
        )
        gain = [self._best_gain(state, alpha) for state in states]
        return np.linalg.solve(np.eye(len(states)) - gamma * chain, gain)

    def _best_gain(self, state: float, alpha: float) -> float:
        """The most that reward plus α × entropy can be in one step: α ln ∫ exp(r / α)."""
        most = self.rules.moves[state][0]
        if not alpha:
            return most
        actions, width = (
            ((np.arange(2000) + 0.5) / 1000 - 1, 1e-3) if self.continuous else (np.arange(2), 1.0)
        )
        shortfall = np.array([self._reward(state, action) for action in actions]) - most
        return most + alpha * float(np.logaddexp.reduce(shortfall / alpha) + math.log(width))

    def _reward(self, state: float, action: Any) -> float:
        best = self.best_action(state)
        miss = 0.0 if best is None else (np.asarray(action).item() - best) ** 2
        return float(self.rules.moves[state][0] - (4 if self.continuous else 1) * miss)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = (
            self.rules.starts[self.np_random.integers(len(self.rules.starts))],
            0,
        )
        return np.array([self.state], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, successor = self._reward(self.state, action), self.rules.moves[self.state][1]
        self.state, self.time = self.state if successor is None else successor, self.time + 1
        return (
            np.array([self.state], np.float32),
            reward,
            successor is None,
            self.time >= self.rules.limit,
            {},
        )

    def render(self) -> Any:
        image = Image.new("RGB", (240, 80), "white")
        ImageDraw.Draw(image).text(
            (120, 40), f"{self.kind}: {self.state}", "black", anchor="mm", font_size=24
        )
        return np.asarray(image)
