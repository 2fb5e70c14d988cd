"""Making envs, reading their spaces, and the book's own small tasks."""

import gymnasium as gym

from rlbook.envs import tasks
from rlbook.envs.adapters import Absorbing, LastActionReward
from rlbook.envs.arcade import atari
from rlbook.envs.counter import Counter
from rlbook.envs.factory import Env, can_make, make
from rlbook.envs.grid import GridWorld
from rlbook.envs.outside import minigrid
from rlbook.envs.petting_zoo import PettingZoo
from rlbook.envs.probes import Probe
from rlbook.envs.spaces import Spaces
from rlbook.envs.structured import Actor, Cell, Conditional
from rlbook.envs.turns import Move, TurnEnv

__all__ = [
    "Absorbing",
    "Actor",
    "Cell",
    "Conditional",
    "Counter",
    "Env",
    "GridWorld",
    "LastActionReward",
    "Move",
    "PettingZoo",
    "Probe",
    "Spaces",
    "TurnEnv",
    "atari",
    "can_make",
    "make",
    "minigrid",
    "tasks",
]

gym.register("rlbook/Counter-v0", "rlbook.envs.counter:Counter")
gym.register("rlbook/GridWorld-v0", "rlbook.envs.grid:GridWorld", max_episode_steps=100)
gym.register("rlbook/Probe-v0", "rlbook.envs.probes:Probe")
