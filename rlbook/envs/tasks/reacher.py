"""An arm with two joints, flaws that can be switched on, and a small camera.

Units are metres, seconds, kilograms and radians. A pair of the joints' values is (shoulder, elbow).
"""

import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, GREEN, LINE, ORANGE, SKY, WALL
from rlbook.trees import Tree

__all__ = ["GAP", "NEAR", "PIXEL", "TIP", "VIEW", "Reacher"]

Point = tuple[float, float]

DT = 0.05  # the length of a step
GRAVITY = 9.81
SHOULDER = (0.0, 0.0)
LINK = 0.5  # each link's length. The links weigh nothing, and the elbow and the tip 1 kg each.
TORQUE = (8.0, 3.0)  # N m, at an action of 1
FRICTION = (2.4, 0.9)  # N m per rad/s
STOPS = ((-0.5, 2.0), (0.2, 2.6))  # each joint's range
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
LEFT, RIGHT, BOTTOM, TOP = VIEW
ROWS, COLUMNS = 24, 32  # of the camera
PIXEL = (RIGHT - LEFT) / COLUMNS
"""The width of one of the camera's pixels, in metres."""

TARGET_RADIUS = 0.13
TIP_RADIUS = 0.07
LINK_RADIUS = 0.04


def joints(shoulder: float, elbow: float) -> tuple[Point, Point]:
    """Where the elbow and the tip are, at these angles. The shoulder is at the origin."""
    elbow_x = LINK * math.cos(shoulder)
    elbow_y = LINK * math.sin(shoulder)
    tip_x = elbow_x + LINK * math.cos(shoulder + elbow)
    tip_y = elbow_y + LINK * math.sin(shoulder + elbow)
    return (elbow_x, elbow_y), (tip_x, tip_y)


class Reacher(gym.Env):
    """Bring the tip of an arm on a table to a target, and hold it there.

    The action is the two motors' torques, on [−1, 1]. A step's reward is exp(−distance / 0.1 m), so
    at most 1, and episodes are truncated after `max_steps` steps of 0.05 s. The start and the
    target are drawn for each, both within reach.

    The state has eight entries: the angles of shoulder and elbow, their speeds, the tip's x and y
    (`TIP`), and the target's x and y minus the tip's (`GAP`). With `camera`, the observation is a
    dict of that "state" and an "image" [3, 24, 32], which shows `VIEW` from above. The arm hides
    what lies under it.

    These make the arm differ from the one that a policy was trained on. None of them is observed.

    tilt          degrees by which the table slopes, so that gravity pulls towards −y
    payload       further kilograms at the tip
    offset        radians by which each joint's sensor reads too high. The state's tip is worked out
                  from those readings, so it is wrong, and the gap too. The reward and the pictures
                  follow the true tip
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
        self.tilt = _checked_number("tilt", tilt, -90, 90)
        self.payload = _checked_number("payload", payload, 0, 10)
        self.offset = _checked_pair("offset", offset)
        self.camera = camera
        self.camera_shift = _checked_pair("camera_shift", camera_shift)
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = render_mode
        self.gravity = GRAVITY * math.sin(math.radians(self.tilt))  # its part along the table

        bound = np.array([4, 4, TOP_SPEED, TOP_SPEED, 1, 1, 2, 2], np.float32)
        state = Box(-bound, bound)
        image = Box(0, 255, (3, ROWS, COLUMNS), np.uint8)
        self.observation_space = Dict(state=state, image=image) if camera else state
        self.action_space = Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Tree, dict]:
        super().reset(seed=seed)
        self.angles = self._random_angles()
        self.speeds = [0.0, 0.0]
        _, self.target = joints(*self._random_angles())  # so that it is within reach
        self.time = 0

        _, tip = joints(*self.angles)
        self.trail = [tip]  # for the picture
        return self._observe(), {}

    def step(self, action: ArrayLike) -> tuple[Tree, float, bool, bool, dict]:
        changes = self._speed_changes(*_torques(action))
        for joint, (low, high) in enumerate(STOPS):
            speed = min(max(self.speeds[joint] + changes[joint], -TOP_SPEED), TOP_SPEED)
            angle = self.angles[joint] + DT * speed
            if not low < angle < high:  # it has hit a stop
                angle = min(max(angle, low), high)
                speed = 0.0
            self.angles[joint] = angle
            self.speeds[joint] = speed

        _, tip = joints(*self.angles)
        self.trail.append(tip)
        reward = math.exp(-math.dist(tip, self.target) / NEAR)

        self.time += 1
        truncated = self.time >= self.max_steps
        return self._observe(), reward, False, truncated, {}

    def photograph(self) -> np.ndarray:
        """What the camera sees.

        A pixel on an edge gets a mix of colours, so a move of less than a pixel shows.
        """
        return _photograph(self.angles, self.target, self.camera_shift)

    def render(self) -> np.ndarray:
        """The arm, the target, and the path of the tip so far."""
        # It is drawn at twice the size and shrunk, for smooth edges.
        width = round(ZOOM * (RIGHT - LEFT))
        height = round(ZOOM * (TOP - BOTTOM))
        image = Image.new("RGB", (width, height), FLOOR)
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 0, width - 1, height - 1), outline=LINE, width=2)

        elbow, tip = joints(*self.angles)
        _draw_disc(draw, self.target, TARGET_RADIUS, ORANGE)
        _draw_disc(draw, self.target, TIP_RADIUS + 0.015, FLOOR)
        for point in self.trail:
            _draw_disc(draw, point, 0.012, SKY)
        _draw_arm(draw, elbow, tip)

        text_y = height - 28
        caption = f"step {self.time}    {100 * math.dist(tip, self.target):.0f} cm off"
        draw.text((16, text_y), caption, "black", anchor="lm", font_size=28)
        if self.tilt:
            note = f"table tilted {self.tilt:g}°"
            draw.text((width - 16, text_y), note, "black", anchor="rm", font_size=28)
        return np.asarray(image.reduce(2))

    def _random_angles(self) -> list[float]:
        shares = self.np_random.random(2).tolist()
        return [
            low + MARGIN + (high - low - 2 * MARGIN) * share
            for (low, high), share in zip(STOPS, shares, strict=True)
        ]

    def _speed_changes(self, torque_1: float, torque_2: float) -> tuple[float, float]:
        """Δv from (M + Δt B) Δv = Δt (τ − B v − Coriolis − gravity).

        M is the mass matrix. Friction B acts on the new speed, to be stable. Joint 1 is the
        shoulder, and joint 2 the elbow.
        """
        q1, q2 = self.angles
        v1, v2 = self.speeds
        tip_mass = 1 + self.payload
        inertia = tip_mass * LINK**2

        # The right side: the net torque on each joint.
        coriolis = inertia * math.sin(q2)
        gravity_2 = self.gravity * LINK * tip_mass * math.cos(q1 + q2)
        gravity_1 = self.gravity * LINK * (1 + tip_mass) * math.cos(q1) + gravity_2
        net_1 = torque_1 - FRICTION[0] * v1 + coriolis * v2 * (2 * v1 + v2) - gravity_1
        net_2 = torque_2 - FRICTION[1] * v2 - coriolis * v1 * v1 - gravity_2

        # The left side: M + Δt B, which is symmetric.
        m12 = inertia * (1 + math.cos(q2))
        m11 = LINK**2 + 2 * m12 + DT * FRICTION[0]
        m22 = inertia + DT * FRICTION[1]

        # Cramer's rule.
        scale = DT / (m11 * m22 - m12 * m12)
        return scale * (m22 * net_1 - m12 * net_2), scale * (m11 * net_2 - m12 * net_1)

    def _observe(self) -> Tree:
        shoulder = self.angles[0] + self.offset[0]  # as the sensors read them
        elbow = self.angles[1] + self.offset[1]
        _, (x, y) = joints(shoulder, elbow)
        gap = (self.target[0] - x, self.target[1] - y)
        state = np.array([shoulder, elbow, *self.speeds, x, y, *gap], np.float32)
        return {"state": state, "image": self.photograph()} if self.camera else state


def _torques(action: ArrayLike) -> tuple[float, float]:
    """The motors' torques for an action, which is checked, and clipped to [−1, 1]."""
    array = np.asarray(action)
    pushes = array.tolist()
    if array.shape != (2,) or not math.isfinite(sum(pushes)):
        raise ValueError(
            f"An action is two finite numbers, for the shoulder and the elbow, not {pushes}."
        )
    shoulder = TORQUE[0] * min(max(pushes[0], -1.0), 1.0)
    elbow = TORQUE[1] * min(max(pushes[1], -1.0), 1.0)
    return shoulder, elbow


def _checked_number(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise ValueError(f"{name} must be a number from {low} to {high}, not {value!r}.")
    return float(value)


def _checked_pair(name: str, value: Sequence[float]) -> Point:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be two numbers, as in (0.1, -0.2), not {value!r}.")
    first, second = (_checked_number(f"Each entry of {name}", entry, -1, 1) for entry in value)
    return first, second


# The camera's picture.

# Where the middle of each pixel is, if the camera has not moved.
PIXEL_X = (LEFT + PIXEL * (np.arange(COLUMNS) + 0.5)).astype(np.float32)
PIXEL_Y = (TOP - PIXEL * (np.arange(ROWS) + 0.5)).astype(np.float32)[:, None]
PAINTS = {  # each [3, 1, 1]
    color: np.array(ImageColor.getrgb(color), np.float32)[:, None, None]
    for color in (FLOOR, ORANGE, BLUE, GREEN)
}


def _photograph(angles: Sequence[float], target: Point, shift: Point) -> np.ndarray:
    x = PIXEL_X + shift[0]
    y = PIXEL_Y + shift[1]
    elbow, tip = joints(*angles)

    # Each pixel's squared distance from each shape's middle, which for a link is a line.
    from_target = (x - target[0]) ** 2 + (y - target[1]) ** 2
    from_links = np.minimum(_from_link(x, y, SHOULDER, elbow), _from_link(x, y, elbow, tip))
    from_tip = (x - tip[0]) ** 2 + (y - tip[1]) ** 2

    image = PAINTS[FLOOR]
    image = _painted(image, from_target, TARGET_RADIUS, ORANGE)
    image = _painted(image, from_links, LINK_RADIUS, BLUE)
    image = _painted(image, from_tip, TIP_RADIUS, GREEN)
    return image.round().astype(np.uint8)


def _from_link(x: np.ndarray, y: np.ndarray, start: Point, end: Point) -> np.ndarray:
    """The squared distance from each (x, y) to the nearest point of a link."""
    dx = x - start[0]
    dy = y - start[1]
    link_x = end[0] - start[0]
    link_y = end[1] - start[1]
    projection = dx * (link_x / LINK**2) + dy * (link_y / LINK**2)
    nearest = _clipped_to_unit(projection)  # as a share of the way along the link
    return (dx - nearest * link_x) ** 2 + (dy - nearest * link_y) ** 2


def _painted(
    image: np.ndarray, squared_distance: np.ndarray, radius: float, color: str
) -> np.ndarray:
    """The image with a shape on top, whose edge fades over one pixel."""
    covered = _clipped_to_unit(0.5 + (radius - np.sqrt(squared_distance)) / PIXEL)
    return image + covered * (PAINTS[color] - image)


def _clipped_to_unit(array: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(array, 0), 1)  # on small arrays, faster than np.clip


# The picture for a person.

ZOOM = 300  # pixels to a metre, before it is shrunk


def _draw_arm(draw: ImageDraw.ImageDraw, elbow: Point, tip: Point) -> None:
    _draw_disc(draw, SHOULDER, 0.1, WALL)
    links = [_pixel_at(point) for point in (SHOULDER, elbow, tip)]
    draw.line(links, BLUE, round(2 * ZOOM * LINK_RADIUS))
    for joint in (SHOULDER, elbow):
        _draw_disc(draw, joint, 0.06, BLUE)
        _draw_disc(draw, joint, 0.02, FLOOR)
    _draw_disc(draw, tip, TIP_RADIUS, GREEN)


def _draw_disc(draw: ImageDraw.ImageDraw, center: Point, radius: float, color: str) -> None:
    x, y = _pixel_at(center)
    reach = ZOOM * radius
    draw.ellipse((x - reach, y - reach, x + reach, y + reach), color)


def _pixel_at(point: Point) -> Point:
    x, y = point
    return ZOOM * (x - LEFT), ZOOM * (TOP - y)
