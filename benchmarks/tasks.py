"""The tasks that agents' defaults are tried on. They differ in reward scale, episode length and how episodes end."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformAction, TransformReward

import rlbook as rl


class Reach(gym.Env):
    """Steer a point to a goal in 20 steps. Positions are in the hundreds, and rewards in the hundredths."""

    observation_space, action_space = Box(-500, 500, (4,)), Box(-20, 20, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-100, 100, 4).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state[:2] += action
        return self.state.copy(), -float(np.linalg.norm(self.state[:2] - self.state[2:])) / 10_000, False, False, {}


def reach() -> gym.Env:
    return TimeLimit(Reach(), 20)


def balance() -> gym.Env:
    """CartPole with a continuous force, and 100 for each step, for at most 200 steps."""
    env = gym.make("CartPole-v1", max_episode_steps=200)

    def push(action: np.ndarray) -> int:
        env.unwrapped.force_mag = 10 * float(action[0])
        return 1

    return TransformReward(TransformAction(env, push, Box(-1, 1, (1,))), lambda reward: 100 * reward)


def grid() -> gym.Env:
    """A slippery grid that rewards only at its end: 0.01 at the goal, and −0.01 in the pit."""
    return TimeLimit(rl.envs.GridWorld(rewards={"G": 0.01, "X": -0.01}, slip=0.1), 50)


TASKS = {
    "balance": balance,
    "reach": reach,
    "grid": grid,
    "CartPole": "CartPole-v1",
    "Acrobot": "Acrobot-v1",
    "LunarLander": "LunarLander-v3",
    "Pendulum": "Pendulum-v1",
    "LunarLanderContinuous": "LunarLanderContinuous-v3",
    "Hopper": "Hopper-v5",
    "HalfCheetah": "HalfCheetah-v5",
    # No default was chosen on these.
    "FrozenLake": "FrozenLake-v1",
    "Autoscaling": "rlbook/Autoscaling-v0",
    "InvertedDoublePendulum": "InvertedDoublePendulum-v5",
    "Reacher": "Reacher-v5",
}
