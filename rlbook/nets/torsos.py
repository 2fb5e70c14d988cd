"""Torsos: the first part of a network, which reads the images among its features.

A torso is built from `Spaces`, and takes features [N, n_features]. It gives a vector [N, E], or
else a map [N, C, H, W], from which a policy can score each cell.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlbook._utils.checks import name_of, suggest
from rlbook.envs import Spaces
from rlbook.nets.convolutions import cnn, impala
from rlbook.nets.modes import eval_mode
from rlbook.nets.spatial import FullyConv, Relational

TorsoBuilder = Callable[[Spaces], nn.Module]
TorsoChoice = str | TorsoBuilder | None

TORSOS: dict[str, TorsoBuilder] = {
    "cnn": cnn,
    "impala": impala,
    "fullyconv": FullyConv,
    "relational": Relational,
}


def build_torso(choice: TorsoChoice, spaces: Spaces) -> tuple[nn.Module | None, tuple[int, ...]]:
    """A torso and the shape of its output. "dense" is no torso, and None is "cnn" for images."""
    if choice is None:
        choice = "cnn" if spaces.images else "dense"
    if choice == "dense":
        return None, (spaces.n_features,)
    if isinstance(choice, str):
        choice = _named(choice, spaces)
    if isinstance(choice, nn.Module) or not callable(choice):
        raise ValueError(
            "torso must be a name, or a class or function that builds a module from `spaces`, not "
            f"{choice!r}. To load an agent with a torso of your own, pass it again: "
            "rl.load(path, torso=MyTorso)."
        )

    torso = choice(spaces)
    output = None
    if isinstance(torso, nn.Module):
        with torch.no_grad(), eval_mode(torso):  # or a batch norm would take these zeros for data
            output = torso(torch.zeros(2, spaces.n_features))
    if not isinstance(output, Tensor) or output.ndim not in (2, 4) or len(output) != 2:
        raise ValueError(
            f"{name_of(choice)} must build a module from features [N, F] to [N, E] or [N, C, H, W]."
        )
    return torso, tuple(output.shape[1:])


def apply_torso(torso: nn.Module, features: Tensor) -> Tensor:
    """A torso takes rows [N, F]. This takes features [..., F], and keeps their leading shape."""
    output = torso(features.reshape(-1, features.shape[-1]))
    return output.reshape(*features.shape[:-1], *output.shape[1:])


def _named(name: str, spaces: Spaces) -> TorsoBuilder:
    if name not in TORSOS:
        raise ValueError(f"There is no torso {name!r}. {suggest(name, ['dense', *TORSOS])}")
    if not spaces.images:
        raise ValueError(
            f"torso={name!r} needs an image, and {spaces.observation} has none. An image is at "
            "least 3 × 3, and is uint8, categorical, or a Box of three or four dimensions with "
            "finite bounds."
        )
    return TORSOS[name]
