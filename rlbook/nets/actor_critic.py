"""A policy and a value function over the same features."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from rlbook.distributions import Categorical, Distribution, Gaussian
from rlbook.envs import Spaces
from rlbook.nets.action_parts import ActionParts, checked_shares
from rlbook.nets.memory import MemoryChoice, build_memory
from rlbook.nets.mlp import ACTIVATIONS, HIDDEN_GAIN, MLP
from rlbook.nets.torsos import TorsoChoice, apply_torso, build_torso

ACTOR_GAIN = 0.01  # a small last layer makes a first policy that tries everything


class ActorCritic(nn.Module):
    """Features [..., F] in; a distribution over actions and a value [...] out.

    By default the actor and the critic are two separate MLPs of the widths `hidden`. The policy is
    categorical, or Gaussian with a learned log σ that is the same in every state. Options put
    layers in front of them, which then serve both:

        features → `torso` → `memory` → `shared` dense layers → actor, critic

    With several `values`, the value is [..., values]. An action with parts gets a joint policy, in
    whose entropy each key counts by its `entropy_shares`. `activation` and `orthogonal` are those
    of `rl.nets.MLP`. A recurrent model also takes `memory` and `first`, as `rl.nets.Memory` does.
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
        self.spaces = spaces
        self.entropy_shares = checked_shares(entropy_shares or {}, spaces)
        mlp = partial(MLP, activation=activation, orthogonal=orthogonal)

        # The layers in front. By default there are none, and `shape` is that of the features.
        self.torso, shape = build_torso(torso, spaces)
        self.memory = build_memory(memory, shape, memory_size)
        if self.memory is not None:
            shape = self.memory.outputs
        self.spatial = len(shape) == 3
        self.pooled = getattr(self.torso, "pooled", False)
        sizes = [shape[0] if self.pooled else math.prod(shape), *hidden]
        self.dense = None
        if shared and hidden:
            self.dense = mlp(*sizes, gain=HIDDEN_GAIN if orthogonal else 1.0)
            sizes = sizes[-1:]

        # A plain action has one part, so the actor gives its logits or its mean.
        parts = ActionParts(spaces, shape)
        self.action_parts = parts
        self.actor = mlp(*sizes, parts.n_outputs, gain=ACTOR_GAIN) if parts.n_outputs else None
        self.cell_actor = mlp(shape[0], len(parts.cells), gain=ACTOR_GAIN) if parts.cells else None
        self.critic = mlp(*sizes, values)
        self.log_std = None
        if parts.n_continuous:
            self.log_std = nn.Parameter(torch.full((parts.n_continuous,), float(initial_log_std)))

    def forward(
        self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> tuple[Distribution, Tensor]:
        vector, grid, _ = self.embed(features, memory, first)
        return self.distribution(features, vector, grid), self.critic(vector).squeeze(-1)

    def step(
        self, features: Tensor, memory: Tensor | None, first: Tensor | None = None
    ) -> tuple[Distribution, Tensor | None]:
        """The policy, and the memory to act with next."""
        vector, grid, memory = self.embed(features, memory, first)
        return self.distribution(features, vector, grid), memory

    def policy(
        self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> Distribution:
        """The distribution over actions alone."""
        policy, _ = self.step(features, memory, first)
        return policy

    def value(
        self, features: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> Tensor:
        """The values alone."""
        vector, _, _ = self.embed(features, memory, first)
        return self.critic(vector).squeeze(-1)

    def next_value(
        self, next_features: Tensor, features: Tensor, memory: Tensor | None = None, *_: Tensor
    ) -> Tensor:
        """V(s'). A recurrent model still remembers s, even where the episode was cut off there."""
        if self.memory is not None:
            memory = self.embed(features, memory)[-1]
        return self.value(next_features, memory)

    def hidden(self, features: Tensor, memory: Tensor | None = None) -> Tensor:
        """The critic's last hidden layer."""
        vector, _, _ = self.embed(features, memory)
        return self.critic.hidden(vector)

    def policy_parameters(self) -> list[Tensor]:
        """The weights that the policy depends on, and that are not frozen."""
        return [
            weight
            for name, weight in self.named_parameters()
            if weight.requires_grad and not name.startswith("critic.")
        ]

    def embed(
        self, x: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Features through the layers in front, of which there are none by default.

        Returns:
            The vector [..., E] that actor and critic read; the map [..., C, H, W] if the torso
            keeps the grid; and the new memory if there is one.
        """
        grid = None
        new_memory = None
        if self.torso is not None:
            x = apply_torso(self.torso, x)
        if self.memory is not None:
            x, new_memory = self.memory(x, memory, first)
        if self.spatial:
            grid = x
            x = grid.amax((-2, -1)) if self.pooled else grid.flatten(-3)
        if self.dense is not None:
            x = ACTIVATIONS[self.dense.activation](self.dense(x))
        return x, grid, new_memory

    def distribution(self, features: Tensor, vector: Tensor, grid: Tensor | None) -> Distribution:
        """The policy, from what `embed` gave. Any action masks are read from `features`."""
        actor = self.actor
        if self.action_parts.is_plain and actor is not None:
            log_std = self.log_std
            if log_std is None:
                return Categorical(actor(vector))
            return Gaussian(actor(vector), log_std)

        outputs = None if actor is None else actor(vector)
        cell_scores = None
        if self.cell_actor is not None and grid is not None:
            cell_scores = self.cell_actor(grid.flatten(-2).mT)  # the same layer in every cell
        return self.action_parts.distribution(
            features, outputs, cell_scores, self.log_std, self.entropy_shares
        )
