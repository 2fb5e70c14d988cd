"""Lane's road, and the raw state that places a car on it. Units are metres, seconds and radians."""

import math
from collections.abc import Sequence

import numpy as np

FIELDS = ("distance", "offset", "heading", "speed", "long_phase", "short_phase")
DISTANCE, OFFSET, HEADING, SPEED, LONG_PHASE, SHORT_PHASE = range(len(FIELDS))

RawState = np.ndarray | Sequence[float]  # with the entries of FIELDS

HALF_WIDTH = 2.0

# From the start of one dash to the next. It is over twice the longest step, so that two frames
# give the speed.
DASH = 4.0

# The (height, scale) of a long wave and a short one. The curvature is their sum, and each is
# height × sin(distance / scale + phase).
WAVES = ((0.035, 9.0), (0.025, 4.0))


def curvature(state: RawState, ahead: float = 0.0) -> float:
    """The road's curvature, `ahead` metres on from the car. A bend to the left is positive."""
    long_height, long_scale = WAVES[0]
    short_height, short_scale = WAVES[1]
    distance = state[DISTANCE] + ahead
    long_wave = long_height * math.sin(distance / long_scale + state[LONG_PHASE])
    short_wave = short_height * math.sin(distance / short_scale + state[SHORT_PHASE])
    return long_wave + short_wave
