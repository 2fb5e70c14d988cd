"""What an agent refuses, in errors that say what to do instead."""

from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box

from rlbook.agents.base.options import Options
from rlbook.envs import Spaces
from rlbook.envs.checked import can_hold
from rlbook.trees import Path, Tree, leaf_at, spell

Actions = Literal["any", "discrete", "bounded", "discrete or bounded"]

# These options share their name with the attribute that is built from them.
ALSO_ATTRIBUTES = ("device", "model", "rewards")


def require_actions(owner: str, actions: Actions, spaces: Spaces) -> None:
    """Refuse an env whose actions the agent `owner` cannot choose."""
    if actions == "any":
        return
    if spaces.masks:
        raise ValueError(f"{owner} cannot keep to this env's action_mask. Use rl.PPO or rl.A2C.")
    if actions == "discrete" and not spaces.discrete:
        needed = "Discrete actions"
    elif actions == "bounded" and not spaces.bounded:
        needed = "Box actions with finite bounds"
    elif not (spaces.discrete or spaces.bounded):
        needed = "Discrete actions, or Box actions with finite bounds"
    else:
        return
    raise ValueError(
        f"{owner} needs {needed}, but this env has {spaces.action}. Use {_able_agents(spaces)}."
    )


def _able_agents(spaces: Spaces) -> str:
    if spaces.discrete:
        return "rl.DQN, rl.DiscreteSAC or rl.PPO"
    if spaces.bounded:
        return "rl.SAC, rl.TD3 or rl.PPO"
    if isinstance(spaces.action, Box):
        return "rl.PPO or rl.TRPO, or give the space finite bounds"
    return "rl.PPO or rl.TRPO"


def refuse_option_as_attribute(owner: str, options: Options, name: str, value: object) -> None:
    """A library agent reads `options.lr`, so `agent.lr = 0.1` would do nothing."""
    if name not in options.__dataclass_fields__ or name in ALSO_ATTRIBUTES:
        return
    if name in options.schedulable():
        fix = f"Call agent.set_options({name}={value!r})."
    else:
        load = f"rl.load(path, {name}={value!r})"
        fix = f"Give it when you build the agent, or save it and call {load}."
    raise AttributeError(f"{owner} would ignore agent.{name}. {fix}")


def require_same_device(own: torch.device, wanted: torch.device) -> None:
    """torch would move the weights, and leave the rest of the agent behind."""
    if wanted != own:
        raise ValueError(
            f"This agent was built for {own}, and stays there. Build it with device='{wanted}', "
            f"or save it and call rl.load(path, device='{wanted}')."
        )


def checked_part(obs: Tree, path: Path, space: Space[Any]) -> np.ndarray:
    """One part of the observation that `predict` was given, in its space's dtype."""
    try:
        given = np.asarray(leaf_at(obs, path))
    except (IndexError, KeyError, TypeError, ValueError):
        lacks = f" It needs obs{spell(path)}." if path else ""
        raise ValueError(
            f"predict takes one observation, not {obs!r}.{lacks} Unpack `obs, info = env.reset()`."
        ) from None
    if given.shape != space.shape or given.dtype.kind not in "biuf":
        raise ValueError(
            f"predict takes one observation from {space}, but got shape {given.shape}: {obs!r}."
        )
    if not np.isfinite(given).all():
        raise FloatingPointError(
            f"predict got an observation that is not finite: {obs!r}. Check the env."
        )
    if not can_hold(space, given):
        raise ValueError(f"predict takes an observation from {space}, and {obs!r} is not one.")
    return given.astype(space.dtype)
