"""An arm with two joints, flaws to order, and a small camera."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from PIL import Image, ImageColor, ImageDraw

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, GREEN, LINE, ORANGE, SKY, WALL

__all__ = ["GAP", "NEAR", "PIXEL", "TIP", "VIEW", "Reacher"]

Point = tuple[float, float]

LINK, DT = 0.5, 0.05  # metres and seconds. The elbow and the tip each weigh 1 kg.
TORQUE, FRICTION = (
    (8.0, 3.0),
    (2.4, 0.9),
)  # of shoulder and elbow: N m at an action of 1, and N m per rad/s
STOPS = ((-0.5, 2.0), (0.2, 2.6))  # each joint's range, in radians
MARGIN = 0.3  # starts and targets keep this far from the stops
TOP_SPEED = 10.0
NEAR = 0.1
"""The distance at which the reward is 1/e, in metres."""

TIP = [4, 5]
"""The entries of the state that hold the tip's place."""
GAP = [6, 7]
"""The entries of the state that hold the way from the tip to the target."""
VIEW = (-1.2, 1.2, -0.6, 1.2)
"""The left, right, bottom and top edges of both pictures, in metres."""
PIXELS = (24, 32)
PIXEL = (VIEW[1] - VIEW[0]) / PIXELS[1]
"""The width of one of the camera's pixels, in metres."""
TARGET_RADIUS, TIP_RADIUS, LINK_RADIUS = 0.13, 0.07, 0.04

_X = (VIEW[0] + PIXEL * (np.arange(PIXELS[1]) + 0.5)).astype(np.float32)
_Y = (VIEW[3] - PIXEL * (np.arange(PIXELS[0]) + 0.5)).astype(np.float32)[:, None]
_PAINTS = np.array([ImageColor.getrgb(name) for name in (FLOOR, ORANGE, BLUE, GREEN)], np.float32)[
    ..., None, None
]


def joints(shoulder: float, elbow: float) -> tuple[Point, Point]:
    """Where the elbow and the tip are, at these angles. The shoulder is at the origin."""
    x, y = LINK * math.cos(shoulder), LINK * math.sin(shoulder)
    return (x, y), (x + LINK * math.cos(shoulder + elbow), y + LINK * math.sin(shoulder + elbow))


class Reacher(gym.Env):
    """Bring the tip of an arm on a table to a target, and hold it there.

    The action is the two motors' torques, on [−1, 1]. A step pays exp(−distance / 0.1 m), so at most 1, and episodes
    are truncated after `max_steps` steps of 0.05 s. The start and the target are drawn for each, both within reach.

    The state has eight entries: the angles of shoulder and elbow, their speeds, the tip's x and y (`TIP`), and the
    target's x and y minus the tip's (`GAP`). With `camera`, the observation is a dict of that "state" and an "image"
    [3, 24, 32], which shows `VIEW` from above. The arm hides what lies under it.

    These make the arm differ from the one that a policy was trained on. None of them is observed.

    tilt          degrees by which the table slopes, so that gravity pulls towards −y
    payload       further kilograms at the tip
    offset        radians by which each joint's sensor reads too high. The state's tip is worked out from those
                  readings, so it is wrong, and the gap too. The reward and the pictures follow the true tip
    camera_shift  metres by which the camera has moved along x and y
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        *,
        tilt: float = 0.0,
        payload: float = 0.0,
        offset: Sequence[float] = (0.0, 0.0),
        camera: bool = False,
        camera_shift: Sequence[float] = (0.0, 0.0),
        max_steps: int = 40,
        render_mode: str | None = None,
    ) -> None:
        self.tilt, self.payload = _within("tilt", tilt, -90, 90), _within("payload", payload, 0, 10)
        self.offset, self.camera_shift = (
            _pair("offset", offset),
            _pair("camera_shift", camera_shift),
        )
        self.camera, self.max_steps, self.render_mode = (
            camera,
            whole_number("max_steps", max_steps),
            render_mode,
        )
        self.gravity = 9.81 * math.sin(math.radians(self.tilt))
        bound = np.array([4, 4, TOP_SPEED, TOP_SPEED, 1, 1, 2, 2], np.float32)
        state = Box(-bound, bound)
        self.observation_space = (
            Dict(state=state, image=Box(0, 255, (3, *PIXELS), np.uint8)) if camera else state
        )
        self.action_space = Box(-1, 1, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict]:
        super().reset(seed=seed)
        start, goal = (
            [
                low + MARGIN + (high - low - 2 * MARGIN) * share
                for (low, high), share in zip(STOPS, pose, strict=True)
            ]
            for pose in self.np_random.random((2, 2)).tolist()
        )
        self.angles, self.speeds, self.target, self.time = start, [0.0, 0.0], joints(*goal)[1], 0
        self.trail = [joints(*start)[1]]
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        action = np.asarray(action)
        if action.shape != (2,) or not math.isfinite(sum(pushes := action.tolist())):
            raise ValueError(
                f"An action is two finite numbers, for the shoulder and the elbow, not {action.tolist()}."
            )
        changes = self._speed_changes(*(TORQUE[j] * min(max(pushes[j], -1.0), 1.0) for j in (0, 1)))
        for j, (low, high) in enumerate(STOPS):
            speed = min(max(self.speeds[j] + changes[j], -TOP_SPEED), TOP_SPEED)
            angle = self.angles[j] + DT * speed
            self.angles[j], self.speeds[j] = (
                (angle, speed) if low < angle < high else (min(max(angle, low), high), 0.0)
            )
        self.time += 1
        self.trail.append(tip := joints(*self.angles)[1])
        return (
            self._observe(),
            math.exp(-math.dist(tip, self.target) / NEAR),
            False,
            self.time >= self.max_steps,
            {},
        )

    def _speed_changes(self, torque_1: float, torque_2: float) -> tuple[float, float]:
        """Δv from (M + Δt B) Δv = Δt (τ − B v − Coriolis − gravity). Friction B acts on the new speed, to be stable."""
        (q1, q2), (v1, v2), mass = self.angles, self.speeds, 1 + self.payload
        inertia = mass * LINK**2
        swing, coupling = inertia * math.sin(q2), inertia * (1 + math.cos(q2))
        sag_2 = self.gravity * LINK * mass * math.cos(q1 + q2)
        sag_1 = self.gravity * LINK * (1 + mass) * math.cos(q1) + sag_2
        f1 = torque_1 - FRICTION[0] * v1 + swing * v2 * (2 * v1 + v2) - sag_1
        f2 = torque_2 - FRICTION[1] * v2 - swing * v1 * v1 - sag_2
        m1, m2 = LINK**2 + 2 * coupling + DT * FRICTION[0], inertia + DT * FRICTION[1]
        share = DT / (m1 * m2 - coupling * coupling)
        return share * (m2 * f1 - coupling * f2), share * (m1 * f2 - coupling * f1)

    def _observe(self) -> Any:
        read = self.angles[0] + self.offset[0], self.angles[1] + self.offset[1]
        x, y = joints(*read)[1]
        state = np.array(
            [*read, *self.speeds, x, y, self.target[0] - x, self.target[1] - y], np.float32
        )
        return {"state": state, "image": self.photograph()} if self.camera else state

    def photograph(self) -> np.ndarray:
        """What the camera sees. A pixel on an edge gets a mix of colours, so a move of less than a pixel shows."""
        x, y = _X + self.camera_shift[0], _Y + self.camera_shift[1]

        def from_link(start: Point, end: Point) -> np.ndarray:
            dx, dy, along_x, along_y = (
                x - start[0],
                y - start[1],
                end[0] - start[0],
                end[1] - start[1],
            )
            share = np.minimum(
                np.maximum(dx * (along_x / LINK**2) + dy * (along_y / LINK**2), 0), 1
            )
            return (dx - share * along_x) ** 2 + (dy - share * along_y) ** 2

        elbow, tip = joints(*self.angles)
        layers = (  # squared distances from each shape's middle, from the lowest shape up
            ((x - self.target[0]) ** 2 + (y - self.target[1]) ** 2, TARGET_RADIUS),
            (np.minimum(from_link((0.0, 0.0), elbow), from_link(elbow, tip)), LINK_RADIUS),
            ((x - tip[0]) ** 2 + (y - tip[1]) ** 2, TIP_RADIUS),
        )
        image = _PAINTS[0]
        for (squared, radius), paint in zip(layers, _PAINTS[1:], strict=True):
            covered = np.minimum(np.maximum(0.5 + (radius - np.sqrt(squared)) / PIXEL, 0), 1)
            image = image + covered * (paint - image)
        return image.round().astype(np.uint8)

    def render(self) -> np.ndarray:
        """The arm, the target, and the path of the tip so far. It is drawn large and shrunk, for smooth edges."""
        zoom, (left, right, bottom, top) = 300, VIEW
        image = Image.new(
            "RGB", (round(zoom * (right - left)), round(zoom * (top - bottom))), FLOOR
        )
        draw = ImageDraw.Draw(image)

        def at(point: Point) -> Point:
            return zoom * (point[0] - left), zoom * (top - point[1])

        def disc(point: Point, radius: float, colour: str) -> None:
            x, y = at(point)
            draw.ellipse(
                (x - zoom * radius, y - zoom * radius, x + zoom * radius, y + zoom * radius), colour
            )

        elbow, tip = joints(*self.angles)
        draw.rectangle((0, 0, image.width - 1, image.height - 1), outline=LINE, width=2)
        for radius, colour in ((TARGET_RADIUS, ORANGE), (TIP_RADIUS + 0.015, FLOOR)):
            disc(self.target, radius, colour)
        for point in self.trail:
            disc(point, 0.012, SKY)
        disc((0.0, 0.0), 0.1, WALL)
        draw.line([at((0.0, 0.0)), at(elbow), at(tip)], BLUE, round(2 * zoom * LINK_RADIUS))
        for point in ((0.0, 0.0), elbow):
            disc(point, 0.06, BLUE)
            disc(point, 0.02, FLOOR)
        disc(tip, TIP_RADIUS, GREEN)
        caption = f"step {self.time}    {100 * math.dist(tip, self.target):.0f} cm off"
        draw.text((16, image.height - 28), caption, "black", anchor="lm", font_size=28)
        if self.tilt:
            slope = f"table tilted {self.tilt:g}°"
            draw.text(
                (image.width - 16, image.height - 28), slope, "black", anchor="rm", font_size=28
            )
        return np.asarray(image.reduce(2))


def _within(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise ValueError(f"{name} must be a number from {low} to {high}, not {value!r}.")
    return float(value)


def _pair(name: str, value: Any) -> Point:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be two numbers, as in (0.1, -0.2), not {value!r}.")
    return _within(f"Each entry of {name}", value[0], -1, 1), _within(
        f"Each entry of {name}", value[1], -1, 1
    )
