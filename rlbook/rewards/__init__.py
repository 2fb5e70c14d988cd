"""Reward streams: signals to learn from beside the env's reward, or in its place.

In an on-policy agent each stream has a value head of its own. With none named, there is just one,
the env's reward.
"""

from rlbook.rewards.curiosity import RND, ForwardDynamics
from rlbook.rewards.discriminator import Discriminator
from rlbook.rewards.mixture import Signal, Streams
from rlbook.rewards.stream import Component, EnvReward, OwnReward, Stream, own_rewards

__all__ = [
    "RND",
    "Component",
    "Discriminator",
    "EnvReward",
    "ForwardDynamics",
    "OwnReward",
    "Signal",
    "Stream",
    "Streams",
    "own_rewards",
]
