"""A policy and a value function over the same features."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlbook.distributions import Categorical, Categoricals, Distribution, Gaussian, Joint
from rlbook.envs import Cell, Spaces
from rlbook.envs.actions import Amounts
from rlbook.nets.memory import MemoryChoice, build_memory
from rlbook.nets.mlp import ACTIVATIONS, MLP
from rlbook.nets.torsos import TorsoChoice, build_torso
from rlbook.validation import suggest


class ActorCritic(nn.Module):
    """Features [..., F] in; a distribution over actions and a value [...] out, or [..., `values`] if there are several.

        features → torso → memory → dense layers → actor, critic

    The torso and the memory, where there are any, serve both. The dense layers, of the widths `hidden`, do so with
    `shared`; otherwise each has its own. The policy is categorical, or Gaussian with a learned log σ that is the same
    in every state, or a joint one of those, in whose entropy each key counts by its `entropy_shares`. `activation` and
    `orthogonal` are those of `rl.nets.MLP`, for the dense layers.

    A recurrent model also takes `memory` and `first`, as `rl.nets.Memory` does.
    """

    def __init__(
        self,
        spaces: Spaces,
        hidden: Sequence[int] = (64, 64),
        *,
        shared: bool = False,
        torso: TorsoChoice = None,
        memory: MemoryChoice = None,
        memory_size: int | None = None,
        values: int = 1,
        entropy_shares: Mapping[str, float] | None = None,
        activation: str = "tanh",
        orthogonal: bool = True,
        initial_log_std: float = 0.0,
    ) -> None:
        super().__init__()
        self.spaces, self.entropy_shares = spaces, checked_shares(entropy_shares or {}, spaces)
        if memory_size and memory is None:
            raise ValueError(f"memory_size={memory_size} needs a memory. Add memory='gru'.")
        self.torso, shape = build_torso(torso, spaces)
        self.memory = None if memory is None else build_memory(memory, shape, memory_size)
        shape = shape if self.memory is None else self.memory.outputs
        self.spatial, self.pooled = len(shape) == 3, getattr(self.torso, "pooled", False)
        self.cells = [path for path, x in spaces.actions.items() if self.spatial and isinstance(x.space, Cell)]
        if others := [space for path in self.cells if (space := spaces.actions[path].space).grid != shape[1:]]:
            raise ValueError(f"The action {others[0]} does not match the torso's grid of {shape[1:]}. Make them agree.")
        self.sizes = {path: part.size for path, part in spaces.actions.items() if path not in self.cells}
        self.amounts = {path: part.size for path, part in spaces.actions.items() if isinstance(part, Amounts)}

        sizes: Sequence[int] = (shape[0] if self.pooled else math.prod(shape), *hidden)
        dense = partial(MLP, activation=activation, orthogonal=orthogonal)
        self.dense = dense(*sizes, gain=2**0.5 if orthogonal else 1.0) if shared and hidden else None
        sizes = sizes[-1:] if shared else sizes
        # Small last layers make a first policy that tries everything.
        self.actor = dense(*sizes, sum(self.sizes.values()), gain=0.01) if self.sizes else None
        self.cell_actor = dense(shape[0], len(self.cells), gain=0.01) if self.cells else None
        self.critic = dense(*sizes, values)
        log_std = torch.full((sum(self.amounts.values()),), float(initial_log_std))
        self.log_std = nn.Parameter(log_std) if self.amounts else None
        self._simple = (spaces.discrete or () in self.amounts) and not (spaces.masks or self.cells)

    def forward(
        self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> tuple[Any, Tensor]:
        vector, grid, _ = self.embed(features, memory, first)
        return self.distribution(features, vector, grid), self.critic(vector).squeeze(-1)

    def policy(self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None) -> Any:
        """The distribution over actions alone."""
        return self.step(features, memory, first)[0]

    def step(self, features: Tensor, memory: Tensor | None, first: Tensor | None = None) -> tuple[Any, Tensor | None]:
        """The policy, and the memory to act with next."""
        vector, grid, memory = self.embed(features, memory, first)
        return self.distribution(features, vector, grid), memory

    def value(self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None) -> Tensor:
        """The values alone."""
        return self.critic(self.embed(features, memory, first)[0]).squeeze(-1)

    def next_value(self, next_features: Tensor, features: Tensor, memory: Tensor | None = None, *_: Any) -> Tensor:
        """V(s'), remembering s. At a time limit too, where the runner has since cleared that memory."""
        return self.value(next_features, None if self.memory is None else self.embed(features, memory)[2])

    def hidden(self, features: Tensor, memory: Tensor | None = None) -> Tensor:
        """The critic's last hidden layer."""
        return self.critic.hidden(self.embed(features, memory)[0])

    def policy_parameters(self) -> list[Tensor]:
        """The weights that the policy depends on, and that are not frozen."""
        return [x for name, x in self.named_parameters() if x.requires_grad and not name.startswith("critic.")]

    def embed(self, x: Tensor, memory: Tensor | None = None, first: Tensor | None = None) -> tuple[Tensor, Any, Any]:
        """What actor and critic read: a vector, and the map [..., C, H, W] if there is one. Then the new memory."""
        if self.torso is not None:
            output = self.torso(x.reshape(-1, x.shape[-1]))
            x = output.reshape(*x.shape[:-1], *output.shape[1:])
        x, memory = (x, None) if self.memory is None else self.memory(x, memory, first)
        vector = x if not self.spatial else x.amax((-2, -1)) if self.pooled else x.flatten(-3)
        if self.dense is not None:
            vector = ACTIVATIONS[self.dense.activation](self.dense(vector))
        return vector, x if self.spatial else None, memory

    def distribution(self, features: Tensor, vector: Tensor, grid: Any) -> Distribution:
        """The policy, from what `embed` gave. The masks are read from `features`."""
        actor, spaces = self.actor, self.spaces
        if self._simple and actor is not None:
            output, log_std = actor(vector), None if spaces.discrete else self.log_std
            return Categorical(output) if log_std is None else Gaussian(output, log_std)
        outputs = {} if actor is None else _split(actor(vector), self.sizes)
        if self.cell_actor is not None:  # one small layer, the same in every cell
            outputs |= zip(self.cells, self.cell_actor(grid.flatten(-2).mT).unbind(-1), strict=True)
        log_stds, masks = {} if self.log_std is None else _split(self.log_std, self.amounts), spaces.legal(features)
        parts: dict[Any, Distribution] = {}
        for path, part in spaces.actions.items():
            if path in log_stds:
                parts[path] = Gaussian(outputs[path], log_stds[path].clone())  # a view would move with the weights
            elif part.single:
                parts[path] = Categorical(outputs[path], masks.get(path))
            else:
                parts[path] = Categoricals(outputs[path], part.sizes, masks.get(path))
        return parts[()] if () in parts else Joint(parts, spaces.used, self.entropy_shares)


def _split(x: Tensor, sizes: Mapping[Any, int]) -> dict[Any, Tensor]:
    return dict(zip(sizes, x.split(list(sizes.values()), -1), strict=True))


def checked_shares(shares: Mapping[str, float], spaces: Spaces) -> dict[str, float]:
    keys = {str(key): None for path in spaces.actions for key in path}
    for key in shares:
        if key not in keys:
            raise ValueError(f"entropy_shares names {key!r}, which is no key of {spaces.action}. {suggest(key, keys)}")
    return dict(shares)
