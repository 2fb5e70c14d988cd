"""A copy of a network that lags behind it."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A frozen copy of `source`. Call it as you would call `source`, and move it with `follow`."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        # Pruning leaves a computed weight in a layer, which deepcopy refuses. The copy computes its own when called.
        held = (x for module in source.modules() for x in vars(module).values())
        computed = {id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf}
        self.net = copy.deepcopy(source, computed).requires_grad_(False).eval()
        # In plain lists, so that the source does not become a part of this module.
        self._source = [source]
        self._own: list[Tensor] = list(self.net.parameters())
        self._followed: list[Tensor] = list(source.parameters())
        self._buffered = bool(list(source.buffers()))

    def forward(self, *inputs: Any) -> Any:
        return self.net(*inputs)

    def train(self, mode: bool = True) -> Self:
        """A target never uses dropout or a batch's statistics, whatever the mode of its agent."""
        return super().train(False)

    @torch.no_grad()
    def follow(self, tau: float = 1.0) -> None:
        """θ' ← (1 − τ) θ' + τ θ. Buffers, such as a batch norm's statistics, are copied whole."""
        torch._foreach_lerp_(self._own, self._followed, tau)
        if self._buffered:
            for own, theirs in zip(self.net.buffers(), self._source[0].buffers(), strict=True):
                own.copy_(theirs)

    def is_stale(self, present: set[Tensor]) -> bool:
        """Whether its source has been rebuilt or pruned, or has weights that are no longer among `present`."""
        (source,) = self._source
        same_layers = source.state_dict().keys() == self.net.state_dict().keys()
        return not (same_layers and present.issuperset(self._followed))
