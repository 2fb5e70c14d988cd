"""Dense networks."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

Activation = Literal["tanh", "relu", "silu"]

# None works in place, which would alter the output that a layer's forward hook has been shown.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "silu": silu,
}
HIDDEN_GAIN = 2**0.5  # orthogonal weights at this scale keep a signal's size from layer to layer


class MLP(nn.Module):
    """Linear layers with an `activation` between them, from `sizes[0]` inputs to `sizes[-1]`.

    With `orthogonal`, weights start orthogonal and biases at 0, and otherwise as torch's do. That
    is the default only for "tanh", since ReLUs with no bias would all bend at the origin. `gain`
    scales the last layer: a small one starts the outputs near 0. With `layer_norm`, each hidden
    layer's units are standardised before the activation.
    """

    def __init__(
        self,
        *sizes: int,
        gain: float = 1.0,
        activation: str = "tanh",
        orthogonal: bool | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be 'tanh', 'relu' or 'silu', not {activation!r}.")
        if orthogonal is None:
            orthogonal = activation == "tanh"
        self.activation = activation
        self.layer_norm = layer_norm

        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        if orthogonal:
            for layer in layers:
                nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else HIDDEN_GAIN)
                nn.init.zeros_(layer.bias)
        else:
            for parameter in layers[-1].parameters():
                parameter.data *= gain
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            x = self._activate(layer(x))
        return output_layer(x)

    def hidden(self, x: Tensor) -> Tensor:
        """What the last layer reads."""
        for layer in self.layers[:-1]:
            x = self._activate(layer(x))
        return x

    def _activate(self, x: Tensor) -> Tensor:
        if self.layer_norm:
            x = standardize_units(x)
        return ACTIVATIONS[self.activation](x)


def standardize_units(x: Tensor) -> Tensor:
    """Layer normalisation, with no gain or bias: each row gets mean 0 and deviation 1.

    It bounds a network's output however far its input lies from the data. So a critic cannot chase
    its own targets to infinity.
    """
    return layer_norm(x, x.shape[-1:])
