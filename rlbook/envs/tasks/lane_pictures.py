"""Lane's two pictures: the grid that an agent may see, and the road from above, for a person."""

import math

import numpy as np
from PIL import Image, ImageDraw

from rlbook.envs.tasks.drawing import BLUE, FLOOR, RED, SKY, WALL, YELLOW
from rlbook.envs.tasks.road import DASH, DISTANCE, HALF_WIDTH, RawState, curvature

SIDE = 16  # of the grid, in pixels
PIXEL = 0.5  # the side of one of those, in metres

# How far the middle of each of the grid's pixels is ahead of the car, and to its left.
AHEAD = PIXEL * (SIDE - 0.5 - np.arange(SIDE))[:, None]
LEFT = PIXEL * (SIDE / 2 - 0.5 - np.arange(SIDE))


def grid_view(state: RawState) -> np.ndarray:
    """The markings ahead of the car: [1, SIDE, SIDE], uint8.

    Their edges are soft, so that a move of less than a pixel shows. The road's angles count as
    small.
    """
    distance, offset, heading = state[:3]

    # Where each pixel lies along and across the road's tangent at the car.
    cos = math.cos(heading)
    sin = math.sin(heading)
    along = AHEAD * cos - LEFT * sin
    across = offset + AHEAD * sin + LEFT * cos

    # With a curvature of κ + κ′ x, the centre line lies (κ + κ′ x / 3) x² / 2 off that tangent.
    near = curvature(state)
    far = curvature(state, 3.0)
    bend = near + (far - near) * along / 9  # κ′ is (far − near) / 3
    from_center = np.abs(across - bend * along * along / 2)

    # Each marking's brightness fades over one pixel. Dashes and gaps are equally long.
    edges = 1 - np.abs(from_center - HALF_WIDTH) / PIXEL
    center_line = np.maximum(1 - from_center / PIXEL, 0)
    from_mid_dash = np.abs((distance + along + DASH / 4) % DASH - DASH / 2)
    into_dash = DASH / 4 - from_mid_dash
    dashes = center_line * np.minimum(into_dash / PIXEL + 0.5, 1)

    brightness = np.maximum(np.maximum(edges, dashes), 0)
    return (255 * brightness).astype(np.uint8)[None]


# The rest is the picture from above. A place in it is the complex number ahead + i × left, in
# metres from the centre line beside the car, so that multiplying by exp(i × angle) turns it.

GRASS = "#6DB565"
ORIGIN = (220, 400)  # the pixel of the place 0, before the picture is shrunk
ZOOM = 18  # pixels to a metre
POINTS_PER_METER = 10  # along the centre line
POINTS_BEHIND = 80
POINTS_AHEAD = 300
CAR_BODY = np.array([-1.4 - 0.7j, 1.1 - 0.7j, 1.5 - 0.4j, 1.5 + 0.4j, 1.1 + 0.7j, -1.4 + 0.7j])
WINDSHIELD = np.array([0.2 - 0.5j, 0.8 - 0.55j, 0.8 + 0.55j, 0.2 + 0.5j])


def overview(state: RawState, step: int) -> np.ndarray:
    """The road from above, beside the grid view and a few numbers: [260, 360, 3], uint8."""
    _, offset, heading, speed = state[:4]

    # The road is drawn at twice the size and shrunk, for smooth edges.
    image = Image.new("RGB", (720, 520), GRASS)
    draw = ImageDraw.Draw(image)
    _draw_road(draw, state)
    _draw_car(draw, offset, heading)
    image = image.reduce(2)

    draw = ImageDraw.Draw(image)
    draw.rectangle((220, 0, 360, 260), FLOOR)
    left = 226
    enlarged_grid = grid_view(state)[0].repeat(8, 0).repeat(8, 1)
    image.paste(Image.fromarray(enlarged_grid), (left, 26))
    draw.text((left, 6), "the grid view", "black", font_size=14)
    caption = f"step {step}\nspeed {speed:.1f} m/s\noffset {offset:+z.2f} m"
    draw.text((left, 170), caption, "black", font_size=14)
    return np.asarray(image)


def _draw_road(draw: ImageDraw.ImageDraw, state: RawState) -> None:
    # The curvature sums to the road's direction, and the direction sums to its centre line.
    ahead = np.arange(-POINTS_BEHIND, POINTS_AHEAD) / POINTS_PER_METER
    angle = np.cumsum([curvature(state, x) / POINTS_PER_METER for x in ahead])
    forward = np.exp(1j * (angle - angle[POINTS_BEHIND]))
    center = np.cumsum(forward) / POINTS_PER_METER
    center -= center[POINTS_BEHIND]

    to_left_edge = 1j * HALF_WIDTH * forward
    left_edge = _pixels(center + to_left_edge)
    right_edge = _pixels(center - to_left_edge)
    draw.polygon(left_edge + right_edge[::-1], WALL)
    for edge in (left_edge, right_edge):
        draw.line(edge[::5], FLOOR, 4)

    distance = state[DISTANCE] + ahead[:-1]
    is_in_dash = distance % DASH < DASH / 2
    for point in np.flatnonzero(is_in_dash):
        draw.line(_pixels(center[point : point + 2]), YELLOW, 4)


def _draw_car(draw: ImageDraw.ImageDraw, offset: float, heading: float) -> None:
    paint = RED if abs(offset) > HALF_WIDTH else BLUE
    for shape, color in ((CAR_BODY, paint), (WINDSHIELD, SKY)):
        placed = 1j * offset + shape * np.exp(1j * heading)
        draw.polygon(_pixels(placed), color, FLOOR, 2)


def _pixels(places: np.ndarray) -> list[tuple[float, float]]:
    x, y = ORIGIN
    return [(x - ZOOM * place.imag, y - ZOOM * place.real) for place in places]
