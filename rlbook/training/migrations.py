"""Brings a checkpoint of version 1 to the present layout. Its agent acts and learns as it did."""

import torch
from torch import Tensor

from rlbook.agents import SAC, DiscreteSAC
from rlbook.agents.base.agent import Agent
from rlbook.normalizers import EPSILON, RunningMoments
from rlbook.state import attributes
from rlbook.state.tensors import adams_of


def tensors_from_version_1(agent: Agent, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """A file's weights and moments, named and shaped as `tensors_of(agent)` now has them."""
    tensors = dict(stored)
    for prefix, holder in attributes.holders(agent).items():
        if isinstance(holder, SAC | DiscreteSAC):
            _give_alpha_its_optimizer(holder, tensors, prefix)
    _give_each_parameter_its_count(agent, tensors)
    _keep_scale_of_normalizers(agent, tensors)
    return tensors


def restore_attributes_from_version_1(agent: Agent, tensors: dict[str, Tensor]) -> None:
    """Version 1 held the agent's public tensors and arrays, and its torch optimisers' moments."""
    # By the optimiser's prefix, then by the parameter's index, as its `state_dict` has them.
    moments: dict[str, dict[int, dict[str, Tensor]]] = {}
    for key, tensor in tensors.items():
        match key.split("/"):
            case ["tensor", name]:
                _restore_tensor(agent, name, tensor)
            case ["array", name]:
                setattr(agent, name, tensor.numpy())
            case ["optim", name, index, entry]:
                of_optimizer = moments.setdefault(f"{name}.", {})
                of_optimizer.setdefault(int(index), {})[entry] = tensor

    for prefix, holder in attributes.holders(agent).items():
        if isinstance(holder, torch.optim.Optimizer):
            holder.load_state_dict(holder.state_dict() | {"state": moments.get(prefix, {})})


def _give_alpha_its_optimizer(
    agent: SAC | DiscreteSAC, tensors: dict[str, Tensor], prefix: str
) -> None:
    """In version 1, ln α is the last parameter of the actor's optimiser."""
    old = f"{prefix}actor_optimizer"
    new = f"{prefix}temperature_optimizer"
    last = len(list(agent.actor.parameters()))
    for moment in ("mean", "square"):
        # It is missing if the user built that optimiser again without it.
        tensors[f"{new}.{moment}.0"] = tensors.pop(f"{old}.{moment}.{last}", torch.zeros(()))
    tensors[f"{new}.count"] = tensors.get(f"{old}.count", torch.zeros(()))


def _give_each_parameter_its_count(agent: Agent, tensors: dict[str, Tensor]) -> None:
    """In version 1, Adam has one count for all. A parameter with no gradient yet starts from 0."""
    for name, adam in adams_of(agent).items():
        count = tensors.pop(f"{name}.count", None)
        if count is None:
            continue
        squares = [
            tensors.get(f"{name}.square.{index}", torch.zeros(()))
            for index in range(len(adam.parameters))
        ]
        has_had_gradient = torch.stack([square.any() for square in squares])
        tensors[f"{name}.counts"] = count * has_had_gradient


def _keep_scale_of_normalizers(agent: Agent, tensors: dict[str, Tensor]) -> None:
    """Version 1 divides every input by √(var + EPSILON), even one that hardly varies.

    The weights have learned that scale, so it must stay.
    """
    for name, module in agent.named_modules(remove_duplicate=False):
        var = tensors.get(f"{name}.var")
        if isinstance(module, RunningMoments) and var is not None:
            tensors[f"{name}.unit"] = torch.full_like(var, EPSILON**0.5)
            tensors[f"{name}.padding"] = torch.full_like(var, EPSILON)


def _restore_tensor(agent: Agent, name: str, tensor: Tensor) -> None:
    present = vars(agent).get(name)
    if isinstance(present, Tensor) and present.shape == tensor.shape:
        present.data.copy_(tensor)  # an optimiser may hold it
    else:
        setattr(agent, name, tensor.to(agent.device))
