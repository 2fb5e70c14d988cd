"""Torsos: the first part of a network, which reads the images among its features.

A torso is built from `Spaces`, and takes features [N, n_features]. It gives a vector [N, E], or else a map
[N, C, H, W], from which a policy can score each cell.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlbook import seeding
from rlbook.envs import Spaces
from rlbook.validation import name_of, suggest, whole_number

TorsoChoice = str | Callable[[Spaces], nn.Module] | None


class Views(nn.Module):
    """An encoder of its own for each image, with the other features passed along beside their codes."""

    def __init__(self, spaces: Spaces, encoder: Callable[[tuple[int, ...]], list[nn.Module]], width: int) -> None:
        super().__init__()
        self.images = [(part.where, part.shape) for part in spaces.images]
        self.encoders = nn.ModuleList()
        for _, shape in self.images:
            layers = nn.Sequential(*encoder(shape), nn.Flatten())
            self.encoders.append(layers.extend([nn.Linear(layers(torch.zeros(1, *shape)).numel(), width), nn.ReLU()]))
        _initialize(self)

    def forward(self, features: Tensor) -> Tensor:
        images = (features[:, where].unflatten(1, shape) for where, shape in self.images)
        codes = [encoder(image) for encoder, image in zip(self.encoders, images, strict=True)]
        return torch.cat([features[:, : self.images[0][0].start], *codes], 1)


def cnn(spaces: Spaces) -> nn.Module:
    """Convolutions sized to each image. From 64 × 64 up they are those of Mnih et al. (2015). Volumes get 3-D ones."""
    large = any(_is_large(part.shape) for part in spaces.images)
    return Views(spaces, _convolutions, 512 if large else 128)


def _is_large(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1:]) >= 64


def _convolutions(shape: tuple[int, ...]) -> list[nn.Module]:
    if _is_large(shape):
        plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]  # channels, kernel, stride, padding
    else:  # halve the longest side until it is at most 6
        halvings = max(math.ceil(math.log2(max(shape[1:]) / 6)), 0)
        plan = [(16, 3, 1, 1), *([(32, 3, 2, 1)] * halvings or [(32, 3, 1, 1)])]
    layers: list[nn.Module] = []
    kind, channels = nn.Conv2d if len(shape) == 3 else nn.Conv3d, shape[0]
    for width, kernel, stride, padding in plan:
        layers, channels = [*layers, kind(channels, width, kernel, stride, padding), nn.ReLU()], width
    return layers


class Residual(nn.Sequential):
    """x + conv(relu(conv(relu(x))))."""

    def __init__(self, channels: int) -> None:
        super().__init__(*(x for _ in range(2) for x in (nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1))))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def impala(spaces: Spaces) -> nn.Module:
    """Three stages of a convolution, max-pooling and two residual blocks (Espeholt et al. 2018)."""
    _require_flat(spaces, "impala")

    def stages(shape: tuple[int, ...]) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for before, width in [(shape[0], 16), (16, 32), (32, 32)]:
            layers += [nn.Conv2d(before, width, 3, padding=1), nn.MaxPool2d(3, 2, 1), Residual(width), Residual(width)]
        return [*layers, nn.ReLU()]

    torso = Views(spaces, stages, 256)
    for block in torso.modules():
        if isinstance(block, Residual):  # each block starts as the identity, or six of them would blow the code up
            nn.init.zeros_(block.get_parameter("3.weight"))
    return torso


class FullyConv(nn.Module):
    """Two convolutions that keep every cell in its place (Vinyals et al. 2017).

    They read all the images as one, with each other feature spread over the grid as a further channel.
    """

    def __init__(self, spaces: Spaces, name: str = "fullyconv") -> None:
        super().__init__()
        _require_flat(spaces, name)
        self.start, self.grid = spaces.images[0].where.start, spaces.images[0].shape[1:]
        if len(grids := {part.shape[1:] for part in spaces.images}) > 1:
            raise ValueError(
                f"torso={name!r} needs images of one size, not {sorted(grids)}. Resize them, or use 'cnn'."
            )
        channels = self.start + sum(part.shape[0] for part in spaces.images)
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()
        )
        _initialize(self)

    def forward(self, features: Tensor) -> Tensor:
        spread = features[:, : self.start, None, None].expand(-1, -1, *self.grid)
        return self.layers(torch.cat([spread, features[:, self.start :].unflatten(1, (-1, *self.grid))], 1))


def attention(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """W V and the weights W = softmax(Q Kᵀ / √d), for queries [..., I, d], keys [..., J, d] and values [..., J, E]."""
    weights = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    return weights @ value, weights


class Relational(nn.Module):
    """Self-attention over the cells of a convolutional map, each tagged with its place (Zambaldi et al. 2019).

    Queries, keys and values are normalised. Otherwise the first attention would be almost even.
    """

    pooled = True  # what is not scored cell by cell reads each channel's maximum over the cells
    places: Tensor

    def __init__(self, spaces: Spaces, heads: int = 2, blocks: int = 1) -> None:
        super().__init__()
        self.heads, self.blocks = whole_number("heads", heads), whole_number("blocks", blocks)
        if heads not in (1, 2, 4, 8):
            raise ValueError(f"The heads share 32 channels, so there must be 1, 2, 4 or 8 of them, not {heads}.")
        self.cells = FullyConv(spaces, "relational")
        axes = (torch.linspace(-1, 1, side) for side in self.cells.grid)
        self.register_buffer("places", torch.cartesian_prod(*axes), persistent=False)
        self.embed, self.project, self.level = nn.Linear(34, 32), nn.Linear(32, 96), nn.LayerNorm(32 // self.heads)
        self.mix, self.norm = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32)), nn.LayerNorm(32)
        _initialize(self.mix)

    def relate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The map, and the attention [N, blocks, heads, cells, cells] that each cell pays to each other."""
        x = self.cells(features).flatten(2).mT
        x = self.embed(torch.cat([x, self.places.expand(len(x), -1, -1)], -1))
        weights: list[Tensor] = []
        for _ in range(self.blocks):  # the same weights each time
            roles = self.level(self.project(x).unflatten(-1, (3, self.heads, -1)))
            heard, paid = attention(*roles.permute(2, 0, 3, 1, 4))  # each is [N, heads, cells, 32 / heads]
            x, weights = self.norm(x + self.mix(heard.transpose(1, 2).flatten(2))), [*weights, paid]
        return x.mT.unflatten(2, self.cells.grid), torch.stack(weights, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.relate(features)[0]


TORSOS: dict[str, Callable[[Spaces], nn.Module]] = {
    "cnn": cnn,
    "impala": impala,
    "fullyconv": FullyConv,
    "relational": Relational,
}


def build_torso(choice: TorsoChoice, spaces: Spaces) -> tuple[nn.Module | None, tuple[int, ...]]:
    """A torso and the shape of what it gives. "dense" is no torso, and None picks "cnn" if there is an image."""
    if choice == "dense" or (choice is None and not spaces.images):
        return None, (spaces.n_features,)
    if choice is None or isinstance(choice, str):
        if (name := choice or "cnn") not in TORSOS:
            raise ValueError(f"There is no torso {name!r}. {suggest(name, ['dense', *TORSOS])}")
        if not spaces.images:
            raise ValueError(
                f"torso={name!r} needs an image, and {spaces.observation} has none. An image is at least 3 × 3, and "
                "is uint8, categorical, or a Box of three or four dimensions with finite bounds."
            )
        choice = TORSOS[name]
    if isinstance(choice, nn.Module) or not callable(choice):
        raise ValueError(
            f"torso must be a name, or a class or function that builds a module from `spaces`, not {choice!r}. "
            "To load an agent with a torso of your own, pass it again: rl.load(path, torso=MyTorso)."
        )
    torso = choice(spaces)
    output = None
    if isinstance(torso, nn.Module):
        with torch.no_grad(), seeding.evaluating(torso):  # or a batch norm would take these zeros for data
            output = torso(torch.zeros(2, spaces.n_features))
    if not isinstance(output, Tensor) or output.ndim not in (2, 4) or len(output) != 2:
        raise ValueError(f"{name_of(choice)} must build a module from features [N, F] to [N, E] or [N, C, H, W].")
    return torso, tuple(output.shape[1:])


def _require_flat(spaces: Spaces, name: str) -> None:
    if any(len(part.shape) > 3 for part in spaces.images):
        raise ValueError(f"torso={name!r} cannot read the volume in {spaces.observation}. Use torso='cnn'.")


def _initialize(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.bias)
