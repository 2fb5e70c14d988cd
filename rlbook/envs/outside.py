"""Envs from other packages, each an optional extra. Pass one to `rl.make`: rl.make(atari, 8, name="ALE/Pong-v5")."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiDiscrete
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TransformObservation

from rlbook._utils.checks import import_extra
from rlbook.envs.factory import Recipe


def atari(name: str, **options: Any) -> gym.Env:
    """An Atari game as [4, 84, 84] uint8 stacks of grey frames, with 4 emulator frames to a step.

    Each episode is a whole game, and starts after up to 30 idle frames. Rewards are the game's own, unclipped.
    Other keywords go to the emulator.
    """
    ale, _ = import_extra("ale_py", "atari"), import_extra("cv2", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each copy prints a banner
    game = Recipe(
        name, {"frameskip": 1} | options
    )()  # the preprocessing skips frames itself, to see the last two
    return FrameStackObservation(AtariPreprocessing(game), 4)


def minigrid(name: str, **options: Any) -> gym.Env:
    """A MiniGrid task as the agent's view alone: three categorical layers, for object, colour and state.

    Its own space calls those small codes pixels. The mission's text and the compass are left out.
    """
    import_extra("minigrid.core.constants", "minigrid")  # which registers its ids
    env = Recipe(name, options)()
    space, view = minigrid_view(env.observation_space)
    return TransformObservation(env, view, space)


def minigrid_view(space: Any) -> tuple[gym.Space, Callable[[Any], np.ndarray]]:
    """For MiniGrid's own space: that of the three layers, and the function that gives them for its observations."""
    codes = import_extra("minigrid.core.constants", "minigrid")
    counts = [len(codes.OBJECT_TO_IDX), len(codes.COLOR_TO_IDX), len(codes.STATE_TO_IDX)]
    layers = MultiDiscrete(
        np.array(counts)[:, None, None] * np.ones(space["image"].shape[:2], int), np.uint8
    )
    return layers, lambda obs: np.moveaxis(obs["image"], -1, -3)
