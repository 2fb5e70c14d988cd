"""Networks for Q(s, a)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rlbook.envs import Spaces
from rlbook.nets.mlp import MLP
from rlbook.nets.torsos import TorsoChoice, apply_torso, build_torso


def dueling(value: Tensor, advantage: Tensor) -> Tensor:
    """Q(s, a) = V(s) + A(s, a) − mean_b A(s, b), for V [...] and A [..., A] (Wang et al. 2016)."""
    return value.unsqueeze(-1) + advantage - advantage.mean(-1, keepdim=True)


class QNetwork(MLP):
    """Features [..., F] in; a value for each discrete action [..., A] out.

    With `dueling`, it has one more output, and adds a state's value to the actions' advantages.
    """

    def __init__(
        self,
        spaces: Spaces,
        hidden: Sequence[int] = (64, 64),
        *,
        dueling: bool = False,
        torso: TorsoChoice = None,
    ) -> None:
        module, shape = build_torso(torso, spaces)
        outputs = spaces.n_actions + 1 if dueling else spaces.n_actions
        super().__init__(math.prod(shape), *hidden, outputs, activation="relu")
        self.dueling = dueling
        self.torso = module

    def forward(self, x: Tensor) -> Tensor:
        if self.torso is not None:
            x = apply_torso(self.torso, x).reshape(*x.shape[:-1], -1)
        output = super().forward(x)
        if self.dueling:
            return dueling(output[..., 0], output[..., 1:])
        return output


class Critics(nn.Module):
    """`count` independent ReLU networks for Q, computed together in one product per layer.

    For continuous actions, features [..., F] and actions [..., D] give [count, ...]. For discrete
    ones, features alone give [count, ..., A].
    """

    def __init__(self, spaces: Spaces, hidden: Sequence[int] = (64, 64), count: int = 2) -> None:
        super().__init__()
        self.count = count
        if spaces.discrete:
            sizes = (spaces.n_features, *hidden, spaces.n_actions)
        else:
            sizes = (spaces.n_features + spaces.n_actions, *hidden, 1)

        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for inputs, outputs in pairwise(sizes):
            bound = inputs**-0.5  # each network starts as one of torch's Linear layers does
            self.weights.append(torch.empty(count, outputs, inputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(count, outputs, 1).uniform_(-bound, bound))

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        x = features if action is None else torch.cat([features, action], -1)
        shape = x.shape[:-1]
        if x.ndim != 2:
            x = x.reshape(-1, x.shape[-1])

        # A column per sample: the narrow first and last layers are much quicker this way round.
        x = x.t().expand(self.count, -1, -1)
        *hidden_layers, (output_weight, output_bias) = self._layers()
        for weight, bias in hidden_layers:
            x = torch.baddbmm(bias, weight, x).relu_()  # bias + weight @ x, for all networks
        x = torch.baddbmm(output_bias, output_weight, x)

        if action is None:
            return x.mT.reshape(self.count, *shape, -1)
        return x.view(self.count, *shape)

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        """The first network's Q [N] alone, for features [N, F] and actions [N, D].

        The gradient reaches the actions, but not the weights.
        """
        x = torch.cat([features, action], -1).t()
        layers = [(weight.data[0], bias.data[0]) for weight, bias in self._layers()]
        *hidden_layers, (output_weight, output_bias) = layers
        for weight, bias in hidden_layers:
            x = torch.addmm(bias, weight, x).relu_()
        return torch.addmm(output_bias, output_weight, x).view(-1)

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        # By name, since indexing a ParameterList would cost as much as a small layer does.
        weights = self.weights
        biases = self.biases
        names = map(str, range(len(weights)))
        return [(getattr(weights, name), getattr(biases, name)) for name in names]
