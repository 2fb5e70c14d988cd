"""Torsos: the first part of a network, which reads the images among its features.

A torso is built from `Spaces`, and takes features [N, n_features]. It gives a vector [N, E], or
else a map [N, C, H, W], from which a policy can score each cell.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlbook._utils.checks import name_of, suggest
from rlbook.envs import Spaces
from rlbook.nets.convolutions import cnn, impala
from rlbook.nets.mlp import MLP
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
    shape = output_shape(torso, spaces)
    if len(shape) not in (1, 3):
        raise ValueError(
            f"{name_of(choice)} must build a module from features [N, F] to [N, E] or [N, C, H, W]."
        )
    return torso, shape


def output_shape(module: object, spaces: Spaces) -> tuple[int, ...]:
    """The shape of a module's output for one row of features, or () if it is no such module."""
    if not isinstance(module, nn.Module):
        return ()
    with torch.no_grad(), eval_mode(module):  # or a batch norm would take these zeros for data
        output = module(torch.zeros(2, spaces.n_features))
    if not isinstance(output, Tensor) or output.shape[:1] != (2,):
        return ()
    return tuple(output.shape[1:])


def apply_torso(torso: nn.Module, features: Tensor) -> Tensor:
    """A torso takes rows [N, F]. This takes features [..., F], and keeps their leading shape."""
    output = torso(features.reshape(-1, features.shape[-1]))
    return output.reshape(*features.shape[:-1], *output.shape[1:])


def flat_code(torso: nn.Module | None, features: Tensor) -> Tensor:
    """Features [..., F] as one vector each [..., E], for dense layers to read."""
    if torso is None:
        return features
    return apply_torso(torso, features).reshape(*features.shape[:-1], -1)


class TorsoMLP(MLP):
    """Features [..., F] through a torso, if there is one, and then an MLP, to [..., outputs].

    Further keywords are those of `rl.nets.MLP`.
    """

    def __init__(
        self,
        spaces: Spaces,
        hidden: Sequence[int],
        outputs: int,
        *,
        torso: TorsoChoice = None,
        **design: Any,
    ) -> None:
        module, shape = build_torso(torso, spaces)
        super().__init__(math.prod(shape), *hidden, outputs, **design)
        self.torso = module

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(flat_code(self.torso, x))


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
