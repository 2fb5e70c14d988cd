"""A target network: a copy that lags behind its source."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A frozen copy of `source`. Call it as you would call `source`, and move it with `follow`."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.net = _copy_of(source).requires_grad_(False).eval()
        # In plain lists, so that the source does not become a part of this module.
        self._source = [source]
        self._own: list[Tensor] = list(self.net.parameters())
        self._followed: list[Tensor] = list(source.parameters())
        self._has_buffers = bool(list(source.buffers()))

    def forward(self, *inputs: Tensor) -> Any:
        return self.net(*inputs)

    def train(self, mode: bool = True) -> Self:
        """A target never uses dropout or a batch's statistics, whatever the mode of its agent."""
        return super().train(False)

    @torch.no_grad()
    def follow(self, tau: float = 1.0) -> None:
        """Polyak averaging: θ' ← (1 − τ) θ' + τ θ. Buffers, such as a batch norm's, are copied."""
        for own, followed in zip(self._own, self._followed, strict=True):
            own.lerp_(followed, tau)
        if self._has_buffers:
            (source,) = self._source
            for own, followed in zip(self.net.buffers(), source.buffers(), strict=True):
                own.copy_(followed)

    def is_stale(self, present: set[Tensor]) -> bool:
        """Whether its source was rebuilt or pruned, or has weights that are not among `present`."""
        (source,) = self._source
        same_layers = source.state_dict().keys() == self.net.state_dict().keys()
        return not (same_layers and present.issuperset(self._followed))


def _copy_of(source: nn.Module) -> nn.Module:
    """Pruning leaves a computed weight in a layer, which deepcopy refuses unless given a copy."""
    copies = {}
    for module in source.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
    return copy.deepcopy(source, copies)
