"""Bringing a checkpoint of version 1 up to the present layout, so that its agent acts and learns as it did."""

from typing import Any

import torch
from torch import Tensor

from rlbook.agents import SAC, DiscreteSAC
from rlbook.agents.base.agent import Agent
from rlbook.normalizers import EPSILON, RunningMoments
from rlbook.state import attributes
from rlbook.state.tensors import adams_of


def tensors_from_version_1(agent: Agent, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """`stored` are the file's tensors by the names of `tensors_of(agent)`."""
    tensors = dict(stored)
    for prefix, holder in attributes.holders(agent).items():
        if isinstance(holder, SAC | DiscreteSAC):
            _give_alpha_its_optimizer(holder, tensors, prefix)

    # Adam had one count for all its parameters. One that has never had a gradient starts from 0.
    for name, adam in adams_of(agent).items():
        squares = [
            tensors.get(f"{name}.square.{index}", torch.zeros(()))
            for index in range(len(adam.parameters))
        ]
        if (count := tensors.pop(f"{name}.count", None)) is not None:
            tensors[f"{name}.counts"] = count * torch.stack([square.any() for square in squares])

    # Every input was divided by √(var + EPSILON), even one that hardly varied. The weights have learned that scale.
    for name, module in agent.named_modules(remove_duplicate=False):
        if isinstance(module, RunningMoments) and (var := tensors.get(f"{name}.var")) is not None:
            tensors[f"{name}.unit"] = torch.full_like(var, EPSILON**0.5)
            tensors[f"{name}.padding"] = torch.full_like(var, EPSILON)
    return tensors


def _give_alpha_its_optimizer(agent: Any, tensors: dict[str, Tensor], prefix: str) -> None:
    """ln α was the last parameter of the actor's optimiser, unless that had been built again without it."""
    last = len(list(agent.actor.parameters()))
    for moment in ("mean", "square"):
        stored = tensors.pop(f"{prefix}actor_optimizer.{moment}.{last}", torch.zeros(()))
        tensors[f"{prefix}temperature_optimizer.{moment}.0"] = stored
    tensors[f"{prefix}temperature_optimizer.count"] = tensors.get(
        f"{prefix}actor_optimizer.count", torch.zeros(())
    )


def restore_attributes_from_version_1(agent: Agent, tensors: dict[str, Tensor]) -> None:
    """Version 1 held the agent's public tensors and arrays, and the moments of its torch optimisers."""
    moments: dict[str, dict[int, dict[str, Tensor]]] = {}
    for key, tensor in tensors.items():
        match key.split("/"):
            case ["tensor", name] if (
                isinstance(old := vars(agent).get(name), Tensor) and old.shape == tensor.shape
            ):
                old.data.copy_(tensor)  # an optimiser may hold it
            case ["tensor", name]:
                setattr(agent, name, tensor.to(agent.device))
            case ["array", name]:
                setattr(agent, name, tensor.numpy())
            case ["optim", name, index, entry]:
                moments.setdefault(f"{name}.", {}).setdefault(int(index), {})[entry] = tensor
    for prefix, optimizer in attributes.holders(agent).items():
        if isinstance(optimizer, torch.optim.Optimizer):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments.get(prefix, {})})
