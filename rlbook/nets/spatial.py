"""Torsos that keep the grid, so that a policy can score each of its cells."""

import torch
from torch import Tensor, nn

from rlbook._utils.checks import whole_number
from rlbook.envs import Spaces
from rlbook.nets.convolutions import initialize_orthogonally, require_no_volume

CHANNELS = 32  # of the map that these torsos give


class FullyConv(nn.Module):
    """Two convolutions that keep every cell in its place (Vinyals et al. 2017).

    They read all the images as one, with each other feature spread over the grid as a channel.
    """

    def __init__(self, spaces: Spaces, name: str = "fullyconv") -> None:
        super().__init__()
        require_no_volume(spaces, name)
        grids = {part.shape[1:] for part in spaces.images}
        if len(grids) > 1:
            raise ValueError(
                f"torso={name!r} needs images of one size, not {sorted(grids)}. "
                "Resize them, or use 'cnn'."
            )
        self.start = spaces.images[0].where.start  # images come last among the features
        self.grid = spaces.images[0].shape[1:]
        inputs = self.start + sum(part.shape[0] for part in spaces.images)
        self.layers = nn.Sequential(
            nn.Conv2d(inputs, 16, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(16, CHANNELS, 3, padding=1),
            nn.ReLU(),
        )
        initialize_orthogonally(self)

    def forward(self, features: Tensor) -> Tensor:
        spread = features[:, : self.start, None, None].expand(-1, -1, *self.grid)
        images = features[:, self.start :].unflatten(1, (-1, *self.grid))
        return self.layers(torch.cat([spread, images], 1))


def attention(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Scaled dot-product attention: W V, and the weights W = softmax(Q Kᵀ / √d).

    Queries are [..., I, d], keys [..., J, d] and values [..., J, E].
    """
    weights = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    return weights @ value, weights


class Relational(nn.Module):
    """Self-attention over the cells of a map, each tagged with its place (Zambaldi et al. 2019).

    Queries, keys and values are normalised. Otherwise the first attention would be almost even.
    """

    pooled = True  # what is not scored cell by cell reads each channel's maximum over the cells
    places: Tensor  # [cells, 2]: each cell's coordinates on [−1, 1]

    def __init__(self, spaces: Spaces, heads: int = 2, blocks: int = 1) -> None:
        super().__init__()
        self.heads = whole_number("heads", heads)
        self.blocks = whole_number("blocks", blocks)
        if heads not in (1, 2, 4, 8):
            raise ValueError(
                f"The heads share {CHANNELS} channels, so there must be 1, 2, 4 or 8 of them, "
                f"not {heads}."
            )
        self.cells = FullyConv(spaces, "relational")
        axes = [torch.linspace(-1, 1, side) for side in self.cells.grid]
        self.register_buffer("places", torch.cartesian_prod(*axes), persistent=False)

        self.embed = nn.Linear(CHANNELS + 2, CHANNELS)
        self.project = nn.Linear(CHANNELS, 3 * CHANNELS)  # to a query, a key and a value
        self.level = nn.LayerNorm(CHANNELS // self.heads)  # of each head's query, key and value
        self.mix = nn.Sequential(nn.Linear(CHANNELS, 64), nn.ReLU(), nn.Linear(64, CHANNELS))
        self.norm = nn.LayerNorm(CHANNELS)
        initialize_orthogonally(self.mix)

    def forward(self, features: Tensor) -> Tensor:
        grid, _ = self.relate(features)
        return grid

    def relate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The map, and each cell's attention to each other, [N, blocks, heads, cells, cells]."""
        x = self.cells(features).flatten(2).mT  # [N, cells, CHANNELS]
        x = self.embed(torch.cat([x, self.places.expand(len(x), -1, -1)], -1))
        weights_by_block = []
        for _ in range(self.blocks):  # every block uses the same layers
            projected = self.level(self.project(x).unflatten(-1, (3, self.heads, -1)))
            query, key, value = projected.permute(2, 0, 3, 1, 4)  # each [N, heads, cells, d]
            attended, weights = attention(query, key, value)
            x = self.norm(x + self.mix(attended.transpose(1, 2).flatten(2)))
            weights_by_block.append(weights)
        return x.mT.unflatten(2, self.cells.grid), torch.stack(weights_by_block, 1)
