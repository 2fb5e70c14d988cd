"""Torsos that turn each image into a vector."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlbook.envs import Spaces
from rlbook.nets.mlp import HIDDEN_GAIN

Shape = tuple[int, ...]


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int


ATARI_LAYERS = [Convolution(32, 8, 4, 0), Convolution(64, 4, 2, 0), Convolution(64, 3, 1, 0)]


class ImageEncoders(nn.Module):
    """An encoder for each image. The other features are passed along in front of their codes."""

    def __init__(
        self, spaces: Spaces, convolutions: Callable[[Shape], list[nn.Module]], width: int
    ) -> None:
        super().__init__()
        self.images = [(part.where, part.shape) for part in spaces.images]
        self.start = spaces.images[0].where.start  # images come last among the features
        self.encoders = nn.ModuleList()
        for _, shape in self.images:
            layers = nn.Sequential(*convolutions(shape), nn.Flatten())
            flat_size = layers(torch.zeros(1, *shape)).numel()
            self.encoders.append(layers.extend([nn.Linear(flat_size, width), nn.ReLU()]))
        initialize_orthogonally(self)

    def forward(self, features: Tensor) -> Tensor:
        codes = [
            encoder(features[:, where].unflatten(1, shape))
            for encoder, (where, shape) in zip(self.encoders, self.images, strict=True)
        ]
        return torch.cat([features[:, : self.start], *codes], 1)


def cnn(spaces: Spaces) -> nn.Module:
    """Convolutions sized to each image. From 64 × 64 up they are those of Mnih et al. (2015)."""
    has_large_image = any(is_large(part.shape) for part in spaces.images)
    return ImageEncoders(spaces, _cnn_layers, width=512 if has_large_image else 128)


def is_large(shape: Shape) -> bool:
    """Whether an image is of Atari's kind: 64 × 64 or more."""
    return len(shape) == 3 and min(shape[1:]) >= 64


def _cnn_layers(shape: Shape) -> list[nn.Module]:
    plan = ATARI_LAYERS if is_large(shape) else _small_plan(shape)
    kind = nn.Conv2d if len(shape) == 3 else nn.Conv3d  # a volume is [C, D, H, W]
    layers: list[nn.Module] = []
    channels = shape[0]
    for layer in plan:
        layers += [kind(channels, *layer), nn.ReLU()]
        channels = layer.channels
    return layers


def _small_plan(shape: Shape) -> list[Convolution]:
    """One layer at full size, and then as many as halve the longest side to at most 6."""
    first = Convolution(16, kernel=3, stride=1, padding=1)
    halvings = math.ceil(math.log2(max(shape[1:]) / 6))
    if halvings < 1:
        return [first, Convolution(32, kernel=3, stride=1, padding=1)]
    return [first, *[Convolution(32, kernel=3, stride=2, padding=1)] * halvings]


class Residual(nn.Sequential):
    """x + conv(relu(conv(relu(x))))."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def impala(spaces: Spaces) -> nn.Module:
    """Three stages of a convolution, max-pooling and two residual blocks (Espeholt et al. 2018)."""
    require_no_volume(spaces, "impala")
    torso = ImageEncoders(spaces, _impala_layers, width=256)
    # Each block starts as the identity, or the six of them would blow the code up.
    for block in torso.modules():
        if isinstance(block, Residual):
            nn.init.zeros_(block.get_parameter("3.weight"))
    return torso


def _impala_layers(shape: Shape) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in [(shape[0], 16), (16, 32), (32, 32)]:
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.MaxPool2d(3, stride=2, padding=1),
            Residual(outputs),
            Residual(outputs),
        ]
    return [*layers, nn.ReLU()]


def require_no_volume(spaces: Spaces, torso: str) -> None:
    if any(len(part.shape) > 3 for part in spaces.images):
        raise ValueError(
            f"torso={torso!r} cannot read the volume in {spaces.observation}. Use torso='cnn'."
        )


def initialize_orthogonally(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, HIDDEN_GAIN)
            nn.init.zeros_(layer.bias)
