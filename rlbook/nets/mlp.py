"""Dense networks."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

# None works in place, which would alter the output that a layer's forward hook has been shown.
ACTIVATIONS: dict[str, Any] = {"tanh": torch.tanh, "relu": torch.relu, "silu": silu}


class MLP(nn.Module):
    """Linear layers with an `activation` between them, from `sizes[0]` inputs to `sizes[-1]` outputs.

    With `orthogonal`, weights start orthogonal and biases at 0, and otherwise as torch's do. That is the default only
    for "tanh", since ReLUs with no bias would all bend at the origin. `gain` scales the last layer: a small one starts
    the outputs near 0.
    """

    def __init__(
        self, *sizes: int, gain: float = 1.0, activation: str = "tanh", orthogonal: bool | None = None
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be 'tanh', 'relu' or 'silu', not {activation!r}.")
        self.activation = activation
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        if activation == "tanh" if orthogonal is None else orthogonal:
            for layer in layers:
                nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else 2**0.5)
                nn.init.zeros_(layer.bias)
        else:
            for parameter in layers[-1].parameters():
                parameter.data *= gain

    def forward(self, x: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation]
        for index, layer in enumerate(self.layers):
            x = layer(activate(x) if index else x)
        return x

    def hidden(self, x: Tensor) -> Tensor:
        """What the last layer reads."""
        for layer in self.layers[:-1]:
            x = ACTIVATIONS[self.activation](layer(x))
        return x
