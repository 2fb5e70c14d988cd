"""Networks for Q(s, a)."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlbook.envs import Spaces
from rlbook.nets.mlp import MLP
from rlbook.nets.torsos import TorsoChoice, build_torso


def dueling(value: Tensor, advantage: Tensor) -> Tensor:
    """Q(s, a) = V(s) + A(s, a) − mean_b A(s, b), for V [...] and A [..., A] (Wang et al. 2016)."""
    return value.unsqueeze(-1) + advantage - advantage.mean(-1, keepdim=True)


class QNetwork(MLP):
    """Features [..., F] in; a value for each discrete action [..., A] out. With `dueling`, as V plus advantages."""

    def __init__(
        self, spaces: Spaces, hidden: Sequence[int] = (64, 64), *, dueling: bool = False, torso: TorsoChoice = None
    ) -> None:
        module, shape = build_torso(torso, spaces)
        super().__init__(math.prod(shape), *hidden, spaces.n_actions + dueling, activation="relu")
        self.dueling, self.torso = dueling, module

    def forward(self, x: Tensor) -> Tensor:
        if self.torso is not None:
            x = self.torso(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        output = super().forward(x)
        return dueling(output[..., 0], output[..., 1:]) if self.dueling else output


class Critics(nn.Module):
    """`count` independent ReLU networks for Q, computed together in one product per layer.

    For continuous actions, features [..., F] and actions [..., D] give [count, ...]. For discrete ones, features
    alone give [count, ..., A].
    """

    def __init__(self, spaces: Spaces, hidden: Sequence[int] = (64, 64), count: int = 2) -> None:
        super().__init__()
        self.count = count
        inputs, outputs = (0, spaces.n_actions) if spaces.discrete else (spaces.n_actions, 1)
        layers = [  # each starts as torch's Linear does
            [nn.Parameter(torch.empty(count, n, width).uniform_(-(m**-0.5), m**-0.5)) for width in (m, 1)]
            for m, n in pairwise((spaces.n_features + inputs, *hidden, outputs))
        ]
        self.weights, self.biases = map(nn.ParameterList, zip(*layers, strict=True))

    def _layers(self) -> Iterator[tuple[Any, Any]]:
        # By name, since indexing a ParameterList would cost as much as a small layer does.
        weights, biases = self.weights, self.biases
        return ((getattr(weights, name), getattr(biases, name)) for name in map(str, range(len(weights))))

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        x = features if action is None else torch.cat([features, action], -1)
        shape = x.shape[:-1]
        # A column per sample: the narrow first and last layers are much quicker this way round.
        x = (x if x.ndim == 2 else x.reshape(-1, x.shape[-1])).t().expand(self.count, -1, -1)
        for index, (weight, bias) in enumerate(self._layers()):
            x = torch.baddbmm(bias, weight, x.relu_() if index else x)
        return x.mT.reshape(self.count, *shape, -1) if action is None else x.view(self.count, *shape)

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        """The first network's Q [N] alone, for features [N, F] and actions [N, D]. No gradient reaches its weights."""
        x = torch.cat([features, action], -1).t()
        for index, (weight, bias) in enumerate(self._layers()):
            x = torch.addmm(bias.data[0], weight.data[0], x.relu_() if index else x)
        return x.view(-1)
