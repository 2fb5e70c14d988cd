"""MiniGrid's tasks, which are an optional extra.

Pass one to `rl.make`, as in `rl.make(minigrid, 8, name="MiniGrid-DoorKey-5x5-v0")`.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiDiscrete
from gymnasium.wrappers import TransformObservation

from rlbook._utils.checks import import_extra
from rlbook.envs.factory import Recipe
from rlbook.trees import Tree


def minigrid(name: str, **options: Any) -> gym.Env:
    """A MiniGrid task as the agent's view alone: categorical layers for object, colour and state.

    Its own space calls those small codes pixels. The mission's text and the compass are left out.
    """
    import_extra("minigrid.core.constants", "minigrid")  # which registers its ids
    env = Recipe(name, options)()
    space, view = minigrid_view(env.observation_space)
    return TransformObservation(env, view, space)


def minigrid_view(space: Any) -> tuple[gym.Space, Callable[[Tree], np.ndarray]]:
    """For MiniGrid's own space: that of the three layers, and the function that gives them."""
    codes = import_extra("minigrid.core.constants", "minigrid")
    counts = [len(codes.OBJECT_TO_IDX), len(codes.COLOR_TO_IDX), len(codes.STATE_TO_IDX)]
    view_shape = space["image"].shape[:2]
    layers = np.stack([np.full(view_shape, count) for count in counts])
    return MultiDiscrete(layers, np.uint8), lambda obs: np.moveaxis(obs["image"], -1, -3)
