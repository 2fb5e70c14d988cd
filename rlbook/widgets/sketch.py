"""Pictures of a MuJoCo env from its bodies' positions, with no graphics driver and no display."""

import math
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from rlbook.envs.tasks import drawing

WIDTH = 360
HEIGHT = 240
OVERSAMPLING = 2  # Pillow draws no smooth edges, so the picture is drawn larger and shrunk
ROOM = 1.6  # the picture's size, as a multiple of what the body takes up at the start
BODY_COLORS = (drawing.SKY, drawing.BLUE)  # in turn, so that joints show

# MuJoCo's numbers for the kinds of shape and of joint.
PLANE, CAPSULE, CYLINDER = 0, 3, 5
FREE, SLIDE, HINGE = 0, 2, 3


def is_mujoco(env: gym.Env) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")  # such an env has imported it
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


class Sketch(gym.Wrapper):
    """Draws each shape as a rod or a ball: from the side, or from above if all turns are level."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        physics: Any = env.unwrapped
        self.model = model = physics.model
        self.data = physics.data
        hinge_axes = model.jnt_axis[model.jnt_type == HINGE]
        self.from_above = len(hinge_axes) > 0 and bool((np.abs(hinge_axes[:, 2]) > 0.99).all())
        self.axes = [0, 1] if self.from_above else [0, 2]

        # The camera follows a body that can go anywhere.
        is_endless = (model.jnt_type == SLIDE) & ~model.jnt_limited.astype(bool)
        self.follows = bool((is_endless | (model.jnt_type == FREE)).any())
        self.shapes = np.flatnonzero(model.geom_type != PLANE)
        self.scale = 0.0  # pixels to a metre
        self.middle = np.zeros(2)

    def render(self) -> np.ndarray:
        rods = self._rods()
        if not self.scale:
            self._frame(rods.reshape(-1, 2))
        if self.follows:
            moving = slice(None) if self.from_above else slice(1)
            self.middle[moving] = rods.mean((0, 1))[moving]

        image = Image.new("RGB", (OVERSAMPLING * WIDTH, OVERSAMPLING * HEIGHT), drawing.FLOOR)
        pen = ImageDraw.Draw(image)
        if self.follows:
            self._draw_ground(pen, image.size)
        model = self.model
        for shape, rod in zip(self.shapes, rods, strict=True):
            body = model.geom_bodyid[shape]
            color = drawing.LINE if body == 0 else BODY_COLORS[body % 2]
            self._draw_rod(pen, rod, model.geom_size[shape, 0], color)
        return np.asarray(image.reduce(OVERSAMPLING))

    def _rods(self) -> np.ndarray:
        """Both ends of each shape, [shapes, 2, 2], in metres. A ball's ends are the same."""
        model = self.model
        data = self.data
        is_long = np.isin(model.geom_type, (CAPSULE, CYLINDER))
        direction = data.geom_xmat.reshape(-1, 3, 3)[:, :, 2]  # each is long along its own z
        half = direction * (is_long * model.geom_size[:, 1])[:, None]
        ends = np.stack([data.geom_xpos - half, data.geom_xpos + half], 1)
        return ends[self.shapes][..., self.axes]

    def _frame(self, points: np.ndarray) -> None:
        """Aim the camera, and zoom it, once."""
        low = points.min(0)
        high = points.max(0)
        if self.follows and not self.from_above:
            low[1] = 0  # so that the ground is in view
        self.middle = (low + high) / 2
        self.scale = OVERSAMPLING / (ROOM * max((high - low) / (WIDTH, HEIGHT)))

    def _pixel(self, point: np.ndarray) -> tuple[float, float]:
        right, up = (point - self.middle) * self.scale
        return OVERSAMPLING * WIDTH / 2 + right, OVERSAMPLING * HEIGHT / 2 - up

    def _draw_ground(self, pen: ImageDraw.ImageDraw, size: tuple[int, int]) -> None:
        """With a mark at each metre, since nothing else shows the speed."""
        _, top = self._pixel(np.zeros(2))
        if self.from_above:
            top = size[1] - 50
        pen.rectangle((0, top, size[0], max(top, size[1])), drawing.SHADE)
        reach = math.ceil(size[0] / self.scale)
        for metre in range(int(self.middle[0]) - reach, int(self.middle[0]) + reach + 1):
            x, _ = self._pixel(np.array([metre, 0]))
            pen.line((x, top, x, top + 14), drawing.WALL, 3)
            pen.text((x, top + 30), f"{metre} m", drawing.WALL, anchor="mm", font_size=24)

    def _draw_rod(
        self, pen: ImageDraw.ImageDraw, rod: np.ndarray, radius: float, color: str
    ) -> None:
        ends = [self._pixel(end) for end in rod]
        radius = max(radius * self.scale, 1)
        pen.line(ends, color, round(2 * radius))
        for end in ends:
            pen.circle(end, radius, color)
