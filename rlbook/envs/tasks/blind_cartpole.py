"""CartPole without its velocities. Chapter 17 solves it with a memory."""

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

from rlbook._utils.checks import whole_number

SEEN = [0, 2]  # of CartPole's position, velocity, angle and angular velocity


class BlindCartPole(CartPoleEnv):
    """gymnasium's CartPole, but the agent sees where the cart and pole are, and not how they move.

    Observation  [the cart's position, the pole's angle].
    Action       0 pushes the cart to the left, and 1 to the right.
    Reward       1 for each step.
    End          Terminated when the pole leans by more than 12 degrees, or the cart is more than
                 2.4 from the centre. Truncated after `max_steps` steps.

    A pole that is falling looks the same as one that is rising, so no rule of one observation keeps
    it up for long. Two observations in a row give both velocities. The physics and the picture are
    gymnasium's.
    """

    def __init__(self, *, max_steps: int = 200, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(
                f"render_mode must be None, 'rgb_array' or 'human', not {render_mode!r}."
            )
        super().__init__(render_mode=render_mode)
        self.max_steps = whole_number("max_steps", max_steps)
        self.time = 0

        # Twice the limits, as in CartPole, so that an episode's last observation is in the space.
        high = np.array([2 * self.x_threshold, 2 * self.theta_threshold_radians], np.float32)
        self.observation_space = Box(-high, high)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        state, info = super().reset(seed=seed, options=options)
        self.time = 0
        return state[SEEN], info

    def step(self, action: int | np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        state, reward, terminated, _, info = super().step(action)
        self.time += 1
        truncated = self.time >= self.max_steps
        return state[SEEN], reward, terminated, truncated, info
