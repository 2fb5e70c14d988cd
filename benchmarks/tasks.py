"""The tasks that agents' defaults are tried on. They differ in reward scale, episode length and how episodes end."""

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

import rlbook as rl


def grid() -> gym.Env:
    """A slippery grid that rewards only at its end: 0.01 at the goal, and −0.01 in the pit."""
    return TimeLimit(rl.envs.GridWorld(rewards={"G": 0.01, "X": -0.01}, slip=0.1), 50)


TASKS = {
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
