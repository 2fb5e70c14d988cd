"""Keeping a car on a winding road, and a scripted driver. Units are metres, seconds and radians. Left is positive."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, RED, SKY, WALL, YELLOW

__all__ = ["Lane", "driver"]

DT, WHEELBASE, HALF_WIDTH = 0.1, 2.5, 2.0
SPEEDS = (4.0, 10.0)
LOCK = 0.3  # the largest steering angle
ANGLES = tuple(LOCK * k / 3 for k in range(-3, 4))
WAVES = (
    (0.035, 9.0),
    (0.025, 4.0),
)  # the road's curvature is a sum of height × sin(distance / scale + phase)
DASH = 4.0  # from the start of one dash to the next: over twice the longest step, so two frames give the speed
FIELDS = ("distance", "offset", "heading", "speed", "long_phase", "short_phase")

SIDE, ROW, COLUMN = 16, 0.5, 0.5
AHEAD = ROW * (SIDE - 0.5 - np.arange(SIDE))[:, None]
LEFT = COLUMN * (SIDE / 2 - 0.5 - np.arange(SIDE))
VIEWS = {
    "state": ((6,), np.float32),
    "grid": ((1, SIDE, SIDE), np.uint8),
    "raw": ((len(FIELDS),), np.float64),
}


def curvature(state: Any, ahead: float = 0.0) -> float:
    """The road's curvature, `ahead` metres on from the car."""
    (long, wide), (short, narrow), at = *WAVES, state[0] + ahead
    return long * math.sin(at / wide + state[4]) + short * math.sin(at / narrow + state[5])


def driver(state: Any, continuous: bool = False) -> Any:
    """A scripted driver's action in a raw state: follow the bend, and aim for the centre line 4 metres ahead."""
    _, offset, heading, speed = state[:4]
    turn = curvature(state, speed * DT / 2) - 2 * (offset + 4 * math.sin(heading)) / 4**2
    share = min(max(math.atan(WHEELBASE * turn) / LOCK, -1.0), 1.0)
    return np.array([share], np.float32) if continuous else round(3 * share) + 3


class Lane(gym.Env):
    """Steer a car, a kinematic bicycle, along the dashed centre line of a road that is 4 metres wide.

    The road and the car's speed are drawn for each episode, and `info["speed"]` gives the speed. Actions 0 to 6 steer
    from hard right to hard left. With `continuous`, the action is one number from −1 to 1, over the same range.

    A step pays 1 − |offset| / 2: 1 on the centre line and 0 at the edge. Crossing the edge terminates the episode.
    It is truncated after `max_steps` steps. The car starts straight, within `scatter` metres of the centre line.

    `state` is the raw state, an array with the entries of `FIELDS`: the distance along the road, the offset from its
    centre line, the heading relative to the road, the speed, and two phases that fix the road's bends. The observation
    is `encode(state)`, which depends on nothing else but `view`:

    "state"  offset, heading, speed, and the curvature 0, 3 and 6 metres ahead, each scaled to about ±1
    "grid"   [1, 16, 16], uint8: the markings on the 8 × 8 metres ahead of the car, which is at the bottom, facing up.
             The dashes are fixed to the road, so two frames show the speed and one does not
    "raw"    the raw state itself
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        view: str = "state",
        *,
        continuous: bool = False,
        scatter: float = 0.1,
        max_steps: int = 100,
        render_mode: str | None = None,
    ) -> None:
        if view not in VIEWS:
            raise ValueError(f"There is no view {view!r}. {suggest(view, VIEWS)}")
        if not 0 <= scatter < HALF_WIDTH:
            raise ValueError(
                f"scatter must be at least 0 and below {HALF_WIDTH}, the road's edge, not {scatter!r}."
            )
        self.view, self.continuous, self.scatter, self.render_mode = (
            view,
            continuous,
            scatter,
            render_mode,
        )
        self.max_steps, self.time = whole_number("max_steps", max_steps), 0
        low, high = (0, 255) if view == "grid" else (-np.inf, np.inf)
        self.observation_space = Box(low, high, *VIEWS[view])
        self.action_space = Box(-1, 1, (1,), np.float32) if continuous else Discrete(len(ANGLES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        low, high = (
            (0, -self.scatter, 0, SPEEDS[0], 0, 0),
            (DASH, self.scatter, 0, SPEEDS[1], math.tau, math.tau),
        )
        self.state, self.time = self.np_random.uniform(low, high), 0
        return self.encode(self.state), {"speed": float(self.state[3])}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        state = self.state.tolist()
        distance, offset, heading, speed = state[:4]
        bend = curvature(state, speed * DT / 2)
        along = speed * DT * math.cos(heading) / (1 - bend * offset)
        turn = speed * DT * math.tan(self._angle(action)) / WHEELBASE - bend * along
        offset += speed * DT * math.sin(heading + turn / 2)
        self.state, self.time = (
            np.array([distance + along, offset, heading + turn, *state[3:]]),
            self.time + 1,
        )
        reward, off_road = max(1 - abs(offset) / HALF_WIDTH, 0.0), abs(offset) > HALF_WIDTH
        truncated = self.time >= self.max_steps and not off_road
        return self.encode(self.state), reward, off_road, truncated, {"speed": speed}

    def _angle(self, action: Any) -> float:
        if self.continuous:
            if np.size(action) == 1 and math.isfinite(share := np.asarray(action).item()):
                return LOCK * min(max(share, -1.0), 1.0)
        elif 0 <= action < len(ANGLES) and action == int(action):
            return ANGLES[int(action)]
        raise ValueError(f"{action} is not an action of {self.action_space}.")

    def encode(self, state: Any) -> np.ndarray:
        """The observation of a raw state, which may come from any Lane."""
        state = np.array(state, np.float64)
        if state.shape != (len(FIELDS),):
            raise ValueError(
                f"A raw state has the entries {FIELDS}, but this has shape {list(state.shape)}."
            )
        if self.view == "raw":
            return state
        if self.view == "grid":
            return _grid(state.tolist())
        _, offset, heading, speed, *_ = numbers = state.tolist()
        bends = [curvature(numbers, ahead) / 0.06 for ahead in (0, 3, 6)]
        return np.array([offset / HALF_WIDTH, heading / 0.5, (speed - 7) / 3, *bends], np.float32)

    def render(self) -> np.ndarray:
        """The road from above and, beside it, the grid view, whatever the agent is shown."""
        distance, offset, heading, speed = self.state[:4]
        image = Image.new("RGB", (720, 520), "#6DB565")  # twice the size, to be smoothed
        draw = ImageDraw.Draw(image)

        def pixels(places: np.ndarray) -> list[tuple[float, float]]:  # a place is ahead + i × left
            return [(220 - 18 * z.imag, 400 - 18 * z.real) for z in places]

        ahead = np.arange(-80, 300) / 10
        angle = np.cumsum([curvature(self.state, x) / 10 for x in ahead])
        forward = np.exp(1j * (angle - angle[80]))
        centre = np.cumsum(forward) / 10
        centre -= centre[80]
        left, right = (
            pixels(centre + 1j * HALF_WIDTH * forward),
            pixels(centre - 1j * HALF_WIDTH * forward),
        )
        draw.polygon(left + right[::-1], WALL)
        for edge in (left, right):
            draw.line(edge[::5], FLOOR, 4)
        for k in np.flatnonzero((distance + ahead[:-1]) % DASH < DASH / 2):
            draw.line(pixels(centre[k : k + 2]), YELLOW, 4)
        body = np.array([-1.4 - 0.7j, 1.1 - 0.7j, 1.5 - 0.4j, 1.5 + 0.4j, 1.1 + 0.7j, -1.4 + 0.7j])
        screen = np.array([0.2 - 0.5j, 0.8 - 0.55j, 0.8 + 0.55j, 0.2 + 0.5j])
        for shape, colour in ((body, RED if abs(offset) > HALF_WIDTH else BLUE), (screen, SKY)):
            draw.polygon(pixels(1j * offset + shape * np.exp(1j * heading)), colour, FLOOR, 2)

        image = image.reduce(2)
        draw = ImageDraw.Draw(image)
        draw.rectangle((220, 0, 360, 260), FLOOR)
        image.paste(Image.fromarray(_grid(self.state)[0].repeat(8, 0).repeat(8, 1)), (226, 26))
        draw.text((226, 6), "the grid view", "black", font_size=14)
        caption = f"step {self.time}\nspeed {speed:.1f} m/s\noffset {offset:+z.2f} m"
        draw.text((226, 170), caption, "black", font_size=14)
        return np.asarray(image)


def _grid(state: Any) -> np.ndarray:
    """The markings, with soft edges, so that a move of less than a pixel shows. Angles of the road count as small."""
    distance, offset, heading = state[:3]
    cos, sin = math.cos(heading), math.sin(heading)
    along = AHEAD * cos - LEFT * sin
    across = offset + AHEAD * sin + LEFT * cos
    near, far = curvature(state), curvature(state, 3.0)
    bend = near + (far - near) * along / 9  # the centre line as a cubic
    gap = np.abs(across - bend * along * along / 2)
    edges = 1 - np.abs(gap - HALF_WIDTH) / COLUMN
    inside = DASH / 4 - np.abs(
        (distance + along + DASH / 4) % DASH - DASH / 2
    )  # how far into a dash
    centre = np.maximum(1 - gap / COLUMN, 0) * np.minimum(inside / ROW + 0.5, 1)
    return (255 * np.maximum(np.maximum(edges, centre), 0)).astype(np.uint8)[None]
