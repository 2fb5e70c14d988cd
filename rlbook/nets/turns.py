"""A policy for each sub-step of a `TurnEnv`, and critics over them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from rlbook.distributions import Joint
from rlbook.envs import Spaces
from rlbook.envs.structured import ACTOR_KEY, MASK_KEY, STATE_KEY
from rlbook.nets.actor_critic import ActorCritic, checked_shares
from rlbook.nets.memory import MemoryChoice
from rlbook.nets.mlp import MLP
from rlbook.nets.torsos import TorsoChoice, build_torso
from rlbook.trees import Path


class View(nn.Module):
    """Picks some keys of the observation out of its features, as if they were all of it. `spaces` describes that."""

    columns: Tensor

    def __init__(self, whole: Spaces, keys: Sequence[str], substep: str) -> None:
        super().__init__()
        observation: Any = whole.observation
        sources: dict[str, Path] = {key: (key,) for key in keys if key in observation.spaces}
        seen = {key: observation[key] for key in sources}
        if MASK_KEY in seen and substep in seen.pop(MASK_KEY).spaces:
            seen[MASK_KEY], sources[MASK_KEY] = observation[MASK_KEY][substep], (MASK_KEY, substep)
        self.spaces = Spaces(Dict(seen), whole.action[substep])  # type: ignore[index]
        places = (whole.parts[*sources[str(path[0])], *path[1:]].where for path in self.spaces.parts)
        self.register_buffer("columns", torch.cat([torch.arange(x.start, x.stop) for x in places]), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return features.index_select(-1, self.columns)

    def torso(self, choice: TorsoChoice) -> TorsoChoice:
        """A named torso is for the views that hold an image."""
        return choice if self.spaces.images or callable(choice) else None


class Critic(nn.Module):
    def __init__(self, view: View, hidden: Sequence[int], torso: TorsoChoice, values: int, **style: Any) -> None:
        super().__init__()
        self.view = view
        self.torso, shape = build_torso(view.torso(torso), view.spaces)
        self.layers = MLP(math.prod(shape), *hidden, values, **style)

    def embed(self, features: Tensor) -> Tensor:
        x = self.view(features)
        return x if self.torso is None else self.torso(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


class TurnActorCritic(nn.Module):
    """What `ActorCritic` is, for an env with actors.

    Each sub-step has a policy, which reads only its own observation and the actor's id, so agents that take the same
    sub-step share one. The critic also reads the state. It serves every sub-step, unless `critic_per_substep`.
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
                "In an env with actors, each policy sees only its own observation, and a memory or a shared layer "
                "would show it the others'. Leave out `memory` and `shared`, and put what it needs in its observation."
            )
        if not (spaces.images or callable(torso)):
            build_torso(torso, spaces)  # refuses a name, as it would without actors
        self.spaces, self.entropy_shares = spaces, checked_shares(entropy_shares or {}, spaces)
        self.names = names = list(dict.fromkeys(actor.substep for actor in spaces.actors))
        views = [View(spaces, (name, ACTOR_KEY, MASK_KEY), name) for name in names]
        style: dict[str, Any] = {"activation": activation, "orthogonal": orthogonal}
        policies = [
            ActorCritic(view.spaces, hidden, torso=view.torso(torso), initial_log_std=initial_log_std, **style)
            for view in views
        ]
        for policy in policies:
            del policy.critic
        self.views, self.policies = nn.ModuleList(views), nn.ModuleList(policies)
        groups = [[name] for name in names] if critic_per_substep else [names]
        seen = (View(spaces, (*group, ACTOR_KEY, STATE_KEY), group[0]) for group in groups)
        self.critics = nn.ModuleList(Critic(view, hidden, torso, values, **style) for view in seen)

        member = torch.tensor([[actor.substep == name for name in names] for actor in spaces.actors]).float()
        visible = torch.ones(len(member), spaces.n_features)
        for path, part in spaces.parts.items():
            if path[0] in names:
                visible[:, part.where] = member[:, names.index(str(path[0])), None]
        self.register_buffer("member", member, persistent=False)
        self.register_buffer("visible", visible, persistent=False)

    def forward(self, features: Tensor) -> tuple[Joint, Tensor]:
        return self.policy(features), self.value(features)

    def policy(self, features: Tensor, memory: None = None) -> Joint:
        """Every sub-step's policy in every row. Only the acting one counts."""
        parts: dict[Path, Any] = {}
        active: dict[Path, Tensor] = {}
        acting = (self._actor(features) @ self.member).bool().unbind(-1)
        for name, view, network, rows in zip(self.names, self.views, self.policies, acting, strict=True):
            own = network.policy(view(features))  # type: ignore[operator]
            for path, part in (own.parts if isinstance(own, Joint) else {(): own}).items():
                parts[name, *path], active[name, *path] = part, rows
        return Joint(parts, self.spaces.used, self.entropy_shares, active)

    def step(self, features: Tensor, memory: None) -> tuple[Joint, None]:
        """The policy, and no memory."""
        return self.policy(features), None

    def value(self, features: Tensor, memory: None = None) -> Tensor:
        """The values, from the acting sub-step's critic."""
        return self._of_critics(features, MLP.__call__).squeeze(-1)

    def next_value(self, next_features: Tensor, features: Tensor) -> Tensor:
        """V(s')."""
        return self.value(next_features)

    def hidden(self, features: Tensor, memory: None = None) -> Tensor:
        """The critic's last hidden layer."""
        return self._of_critics(features, MLP.hidden)

    def policy_parameters(self) -> list[Tensor]:
        """The weights that the policies depend on, and that are not frozen."""
        return [weight for weight in self.policies.parameters() if weight.requires_grad]

    def _of_critics(self, features: Tensor, read: Any) -> Tensor:
        actor = self._actor(features)
        features = features * (actor @ self.visible)  # once normalised, an idle observation is no longer 0
        each = [read(critic.layers, critic.embed(features)) for critic in self.critics]  # type: ignore[operator]
        return each[0] if len(each) == 1 else (torch.stack(each, -1) * (actor @ self.member).unsqueeze(-2)).sum(-1)

    def _actor(self, features: Tensor) -> Tensor:
        return features[..., self.spaces.parts[ACTOR_KEY,].where]
