"""A policy for each sub-step of a `TurnEnv`, and critics over them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from rlbook.distributions import Distribution, Joint
from rlbook.envs import Spaces
from rlbook.envs.structured import ACTOR_KEY, MASK_KEY, STATE_KEY
from rlbook.nets.action_parts import checked_shares
from rlbook.nets.actor_critic import ActorCritic
from rlbook.nets.memory import MemoryChoice
from rlbook.nets.mlp import MLP
from rlbook.nets.torsos import TorsoChoice, apply_torso, build_torso
from rlbook.trees import Path


class View(nn.Module):
    """Picks some keys of the observation out of its features. `spaces` describes what is left."""

    columns: Tensor

    def __init__(self, whole: Spaces, keys: Sequence[str], substep: str) -> None:
        super().__init__()
        observation = cast(Dict, whole.observation).spaces
        visible = {key: observation[key] for key in keys if key in observation}
        sources: dict[str, Path] = {key: (key,) for key in visible}
        if MASK_KEY in visible:  # of the masks, only the sub-step's own
            masks = cast(Dict, visible.pop(MASK_KEY)).spaces
            if substep in masks:
                visible[MASK_KEY] = masks[substep]
                sources[MASK_KEY] = (MASK_KEY, substep)
        self.spaces = Spaces(Dict(visible), cast(Dict, whole.action)[substep])

        columns = []
        for key, *rest in self.spaces.parts:
            where = whole.parts[*sources[str(key)], *rest].where
            columns.append(torch.arange(where.start, where.stop))
        self.register_buffer("columns", torch.cat(columns), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return features.index_select(-1, self.columns)

    def torso(self, choice: TorsoChoice) -> TorsoChoice:
        """A named torso is only for the views that hold an image."""
        return choice if self.spaces.images or callable(choice) else None


class Critic(nn.Module):
    """A value function over one view."""

    def __init__(self, view: View, torso: TorsoChoice, head: Callable[[int], MLP]) -> None:
        super().__init__()
        self.view = view
        self.torso, shape = build_torso(view.torso(torso), view.spaces)
        self.layers = head(math.prod(shape))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(self._embed(features))

    def hidden(self, features: Tensor) -> Tensor:
        return self.layers.hidden(self._embed(features))

    def _embed(self, features: Tensor) -> Tensor:
        x = self.view(features)
        if self.torso is None:
            return x
        return apply_torso(self.torso, x).reshape(*x.shape[:-1], -1)


class TurnActorCritic(nn.Module):
    """What `ActorCritic` is, for an env with actors.

    Each sub-step has a policy, which reads only its own observation and the actor's id. So agents
    that take the same sub-step share one. The critic also reads the state. It serves every
    sub-step, unless `critic_per_substep`.
    """

    memory = None
    member: Tensor  # [actors, sub-steps]: 1 where the actor takes that sub-step
    visible: Tensor  # [actors, features]: 0 in the observations of the other sub-steps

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
        critic_per_substep: bool = False,
        activation: str = "tanh",
        orthogonal: bool = True,
        initial_log_std: float = 0.0,
    ) -> None:
        super().__init__()
        if shared or memory or memory_size:
            raise ValueError(
                "In an env with actors, each policy sees only its own observation, and a memory or "
                "a shared layer would show it the others'. Leave out `memory` and `shared`, and "
                "put what it needs in its observation."
            )
        if not (spaces.images or callable(torso)):
            build_torso(torso, spaces)  # refuses a name, as it would without actors
        self.spaces = spaces
        self.entropy_shares = checked_shares(entropy_shares or {}, spaces)
        self.names = list(dict.fromkeys(actor.substep for actor in spaces.actors))

        views = [View(spaces, (name, ACTOR_KEY, MASK_KEY), name) for name in self.names]
        self.views = nn.ModuleList(views)
        self.policies = nn.ModuleList()
        for view in views:
            policy = ActorCritic(
                view.spaces,
                hidden,
                torso=view.torso(torso),
                activation=activation,
                orthogonal=orthogonal,
                initial_log_std=initial_log_std,
            )
            del policy.critic
            self.policies.append(policy)

        def head(inputs: int) -> MLP:
            return MLP(inputs, *hidden, values, activation=activation, orthogonal=orthogonal)

        groups = [[name] for name in self.names] if critic_per_substep else [self.names]
        self.critics = nn.ModuleList()
        for group in groups:
            view = View(spaces, (*group, ACTOR_KEY, STATE_KEY), group[0])
            self.critics.append(Critic(view, torso, head))
        self._register_tables()

    def _register_tables(self) -> None:
        takes = [[actor.substep == name for name in self.names] for actor in self.spaces.actors]
        member = torch.tensor(takes).float()
        visible = torch.ones(len(member), self.spaces.n_features)
        for (key, *_), part in self.spaces.parts.items():
            if key in self.names:
                visible[:, part.where] = member[:, self.names.index(str(key)), None]
        self.register_buffer("member", member, persistent=False)
        self.register_buffer("visible", visible, persistent=False)

    def forward(self, features: Tensor) -> tuple[Joint, Tensor]:
        return self.policy(features), self.value(features)

    def policy(self, features: Tensor, memory: None = None) -> Joint:
        """Every sub-step's policy in every row. Only the acting one counts."""
        acting = (self._actor(features) @ self.member).bool()  # [..., sub-steps]
        parts: dict[Path, Distribution] = {}
        active: dict[Path, Tensor] = {}
        for index, name in enumerate(self.names):
            network = cast(ActorCritic, self.policies[index])
            policy = network.policy(self.views[index](features))
            own_parts = policy.parts if isinstance(policy, Joint) else {(): policy}
            for path, part in own_parts.items():
                parts[name, *path] = part
                active[name, *path] = acting[..., index]
        return Joint(parts, self.spaces.used, self.entropy_shares, active)

    def step(self, features: Tensor, memory: None) -> tuple[Joint, None]:
        """The policy, and no memory."""
        return self.policy(features), None

    def value(self, features: Tensor, memory: None = None) -> Tensor:
        """The values, from the acting sub-step's critic."""
        return self._of_acting_critic(Critic.__call__, features).squeeze(-1)

    def next_value(self, next_features: Tensor, features: Tensor) -> Tensor:
        """V(s')."""
        return self.value(next_features)

    def hidden(self, features: Tensor, memory: None = None) -> Tensor:
        """The critic's last hidden layer."""
        return self._of_acting_critic(Critic.hidden, features)

    def policy_parameters(self) -> list[Tensor]:
        """The weights that the policies depend on, and that are not frozen."""
        return [weight for weight in self.policies.parameters() if weight.requires_grad]

    def _of_acting_critic(self, read: Callable[..., Tensor], features: Tensor) -> Tensor:
        actor = self._actor(features)
        # The idle sub-steps' observations come as 0, but are no longer 0 once normalised.
        features = features * (actor @ self.visible)
        outputs = [read(critic, features) for critic in self.critics]
        if len(outputs) == 1:
            return outputs[0]
        acting = (actor @ self.member).unsqueeze(-2)
        return (torch.stack(outputs, -1) * acting).sum(-1)

    def _actor(self, features: Tensor) -> Tensor:
        """Whose turn it is, one-hot."""
        return features[..., self.spaces.parts[ACTOR_KEY,].where]
