"""Keeping a car on a winding road, and a scripted driver.

Units are metres, seconds and radians. Left is positive.
"""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks import lane_pictures
from rlbook.envs.tasks.road import DASH, FIELDS, HALF_WIDTH, SPEED, RawState, curvature
from rlbook.trees import Tree

__all__ = ["Lane", "driver"]

DT = 0.1  # the length of a step
WHEELBASE = 2.5
SLOWEST, FASTEST = 4.0, 10.0
LOCK = 0.3  # the largest steering angle
NOTCHES = 3  # discrete actions on either side of straight ahead
ANGLES = tuple(LOCK * notch / NOTCHES for notch in range(-NOTCHES, NOTCHES + 1))
LOOK_AHEAD = 4  # the distance to the point that the driver aims for

VIEWS = {  # each one's shape and type
    "state": ((6,), np.float32),
    "grid": ((1, lane_pictures.SIDE, lane_pictures.SIDE), np.uint8),
    "raw": ((len(FIELDS),), np.float64),
}

# These scale the "state" view to about ±1.
HEADING_SCALE = 0.5
CURVATURE_SCALE = 0.06
MEAN_SPEED = (FASTEST + SLOWEST) / 2
SPEED_SCALE = (FASTEST - SLOWEST) / 2


def driver(state: RawState, continuous: bool = False) -> Tree:
    """A scripted driver's action in a raw state.

    It follows the bend, and aims for the centre line 4 metres ahead.
    """
    _, offset, heading, speed = state[:4]
    bend = curvature(state, speed * DT / 2)

    # Pure pursuit: an arc of curvature 2 y / L² moves the car y sideways over a length L.
    offset_ahead = offset + LOOK_AHEAD * math.sin(heading)
    wanted_curvature = bend - 2 * offset_ahead / LOOK_AHEAD**2
    angle = math.atan(WHEELBASE * wanted_curvature)

    share = min(max(angle / LOCK, -1.0), 1.0)
    if continuous:
        return np.array([share], np.float32)
    return NOTCHES + round(NOTCHES * share)


class Lane(gym.Env):
    """Steer a car, a kinematic bicycle, along the dashed centre line of a road 4 metres wide.

    The road and the car's speed are drawn for each episode, and `info["speed"]` gives the speed.
    Actions 0 to 6 steer from hard right to hard left. With `continuous`, the action is one number
    from −1 to 1, over the same range.

    A step's reward is 1 − |offset| / 2: 1 on the centre line and 0 at the edge. Crossing the edge
    terminates the episode. It is truncated after `max_steps` steps. The car starts straight, within
    `scatter` metres of the centre line.

    `state` is the raw state, an array with the entries of `FIELDS`: the distance along the road,
    the offset from its centre line, the heading relative to the road, the speed, and two phases
    that fix the road's bends. The observation is `encode(state)`, which depends on nothing else but
    `view`:

    "state"  offset, heading, speed, and the curvature 0, 3 and 6 metres ahead, each scaled to
             about ±1
    "grid"   [1, 16, 16], uint8: the markings on the 8 × 8 metres ahead of the car, which is at the
             bottom, facing up. The dashes are fixed to the road, so two frames show the speed and
             one does not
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
                f"scatter must be at least 0 and below {HALF_WIDTH}, the road's edge, "
                f"not {scatter!r}."
            )
        self.view = view
        self.continuous = continuous
        self.scatter = scatter
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = render_mode
        self.time = 0

        shape, dtype = VIEWS[view]
        low, high = (0, 255) if view == "grid" else (-np.inf, np.inf)
        self.observation_space = Box(low, high, shape, dtype)
        self.action_space = Box(-1, 1, (1,), np.float32) if continuous else Discrete(len(ANGLES))

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        low = (0, -self.scatter, 0, SLOWEST, 0, 0)  # in the order of FIELDS
        high = (DASH, self.scatter, 0, FASTEST, math.tau, math.tau)
        self.state = self.np_random.uniform(low, high)
        self.time = 0
        return self.encode(self.state), {"speed": float(self.state[SPEED])}

    def step(self, action: Tree) -> tuple[np.ndarray, float, bool, bool, dict]:
        state = self.state.tolist()  # Python's floats are faster than NumPy's, one at a time
        distance, offset, heading, speed, long_phase, short_phase = state
        travel = speed * DT
        bend = curvature(state, travel / 2)

        # On the inside of a bend, the same travel passes more of the centre line.
        progress = travel * math.cos(heading) / (1 - bend * offset)
        # The heading is relative to the road, so it changes by the car's turn less the road's.
        turn = travel * math.tan(self._steering_angle(action)) / WHEELBASE - bend * progress

        distance += progress
        offset += travel * math.sin(heading + turn / 2)  # by the heading halfway through the step
        heading += turn
        self.state = np.array([distance, offset, heading, speed, long_phase, short_phase])

        self.time += 1
        reward = max(1 - abs(offset) / HALF_WIDTH, 0.0)
        off_road = abs(offset) > HALF_WIDTH
        truncated = not off_road and self.time >= self.max_steps
        return self.encode(self.state), reward, off_road, truncated, {"speed": speed}

    def encode(self, state: ArrayLike) -> np.ndarray:
        """The observation of a raw state, which may come from any Lane."""
        raw = np.array(state, np.float64)
        if raw.shape != (len(FIELDS),):
            raise ValueError(
                f"A raw state has the entries {FIELDS}, but this has shape {list(raw.shape)}."
            )
        if self.view == "raw":
            return raw
        if self.view == "grid":
            return lane_pictures.grid_view(raw.tolist())
        return _state_view(raw.tolist())

    def render(self) -> np.ndarray:
        """The road from above and, beside it, the grid view, whatever the agent is shown."""
        return lane_pictures.overview(self.state, self.time)

    def _steering_angle(self, action: Tree) -> float:
        if self.continuous:
            if np.size(action) == 1:
                share = np.asarray(action).item()
                if math.isfinite(share):
                    return LOCK * min(max(share, -1.0), 1.0)
        elif 0 <= action < len(ANGLES) and action == int(action):
            return ANGLES[int(action)]
        raise ValueError(f"{action} is not an action of {self.action_space}.")


def _state_view(state: RawState) -> np.ndarray:
    _, offset, heading, speed = state[:4]
    car = [offset / HALF_WIDTH, heading / HEADING_SCALE, (speed - MEAN_SPEED) / SPEED_SCALE]
    bends = [curvature(state, ahead) / CURVATURE_SCALE for ahead in (0, 3, 6)]
    return np.array(car + bends, np.float32)
