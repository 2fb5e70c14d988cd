"""Networks, and the optimiser that steps them."""

from rlbook.nets.actor_critic import ActorCritic
from rlbook.nets.critics import Critics, QNetwork, dueling
from rlbook.nets.dynamics import Dynamics
from rlbook.nets.memory import Memory
from rlbook.nets.mlp import MLP
from rlbook.nets.optimizer import Adam
from rlbook.nets.spatial import FullyConv, Relational
from rlbook.nets.target import Target
from rlbook.nets.temperature import Temperature
from rlbook.nets.torsos import TorsoMLP, build_torso

__all__ = [
    "MLP",
    "ActorCritic",
    "Adam",
    "Critics",
    "Dynamics",
    "FullyConv",
    "Memory",
    "QNetwork",
    "Relational",
    "Target",
    "Temperature",
    "TorsoMLP",
    "build_torso",
    "dueling",
]
