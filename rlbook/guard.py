"""Keeping an agent whole through an update that fails."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from rlbook.agent import Agent
from rlbook.batch import Batch
from rlbook.nets import Adam, Target
from rlbook.state import attributes
from rlbook.state.backup import Backup


class Snapshot:
    """Copies of many small tensors, taken in one call for each dtype, since a call costs more than its copying."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        groups: dict[Any, list[Tensor]] = {}
        for x in tensors:  # the memory under a tensor is flat, whatever its strides
            groups.setdefault((x.device, x.dtype), []).append(x.new_empty(0).set_(x.untyped_storage()))
        self.groups = [(parts, torch.cat(parts)) for parts in groups.values()]

    def take(self) -> list[Tensor]:
        return [torch.cat(parts, out=kept) for parts, kept in self.groups]

    def restore(self) -> None:
        for parts, kept in self.groups:
            torch._foreach_copy_(parts, kept.split([len(part) for part in parts]))


class Guard:
    """Makes an update all or nothing: after an error, an interrupt or a NaN, the agent is as it was before."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._layout: list[tuple[str, int]] = []
        self.refresh()

    def refresh(self) -> bool:
        """Take note of any network or optimiser that has been replaced, as a watcher may do, and say if one has."""
        agent = self.agent
        parts = attributes.holders(agent) | dict(agent.named_parameters())
        layout = [(name, id(part)) for name, part in parts.items()]
        if layout == self._layout:
            return False
        _require_present_networks(agent)
        self._layout, self._parts = layout, parts  # held, so that nothing new gets one of their ids
        copied = {id(x) for module in agent.modules() if isinstance(module, Target) for x in module.parameters()}
        self.weights = Snapshot(weight.detach() for weight in agent.parameters() if id(weight) not in copied)
        self.tensors = Snapshot(agent.tensors().values())
        self.attributes = Backup(agent)
        self.optimizers = [x for x in parts.values() if isinstance(x, torch.optim.Optimizer)]
        return True

    def learn(self, batch: Batch) -> dict[str, float]:
        self.tensors.take()
        self.attributes.take()
        states = [copy.deepcopy(optimizer.state_dict()) for optimizer in self.optimizers]  # torch's grow as they go
        try:
            return self._checked(self.agent.take_in(batch))
        except BaseException as error:
            self.tensors.restore()
            self.attributes.restore()
            for optimizer, state in zip(self.optimizers, states, strict=True):
                optimizer.load_state_dict(state)
            if self.attributes.too_large:
                error.add_note(
                    "The update was undone, apart from what it changed inside these attributes, which are too large "
                    f"to copy before each one: {', '.join(sorted(self.attributes.too_large))}."
                )
            if not isinstance(error, FloatingPointError):
                raise
            suspects = "".join(f"the hook {hook}, " for hook in self.agent.options.replaced_hooks().values())
            raise FloatingPointError(
                f"{error} Training stopped in the update after step {self.agent.steps:,}, and the weights are as they "
                f"were before it. Check {suspects}the learning rate and the scale of rewards and observations."
            ) from error

    def _checked(self, metrics: Any) -> dict[str, float]:
        try:
            items = ({} if metrics is None else metrics).items()
            numbers = {name: float(x.item() if isinstance(x, Tensor) else x) for name, x in items}
        except (AttributeError, RuntimeError, TypeError, ValueError):
            shown = list(metrics) if isinstance(metrics, Mapping) else type(metrics).__name__
            raise ValueError(f"update must return a dict with one number per name, but it gave {shown}.") from None
        for name, number in numbers.items():
            if "loss" in name and not math.isfinite(number):
                raise FloatingPointError(f"The {name} is {number}.")
        if not all(math.isfinite(flat.dot(flat).item()) for flat in self.weights.take() if flat.is_floating_point()):
            raise FloatingPointError("A weight is no longer finite.")
        return numbers


def _require_present_networks(agent: Agent) -> None:
    """After `agent.critic = ...`, an optimiser or a target that is left with the old one would fail in silence."""
    own: set[Tensor] = set(agent.parameters())
    optimizers = {name[:-1]: x for name, x in attributes.holders(agent).items() if not isinstance(x, torch.nn.Module)}
    held = {name: _parameters_of(optimizer) for name, optimizer in optimizers.items()}
    unheld = {x for x in own if x.requires_grad}.difference(*held.values())
    for name, parameters in held.items():
        if unheld and any(isinstance(x, Parameter) and x not in own for x in parameters):
            raise ValueError(
                "This agent's optimiser still holds a network that was replaced, so the new one would not learn. "
                f"Build it again too: agent.{name} = {_call(optimizers[name])}, with the parameters to step."
            )
    for name, module in agent.named_modules():
        if isinstance(module, Target) and module.is_stale(own):
            raise ValueError(
                "This agent's target still follows a network that was replaced or pruned. "
                f"Build it again too: agent.{name} = rl.nets.Target(the_new_network)."
            )


def _parameters_of(optimizer: Adam | torch.optim.Optimizer) -> list[Tensor]:
    if isinstance(optimizer, Adam):
        return optimizer.parameters
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _call(optimizer: Adam | torch.optim.Optimizer) -> str:
    """How to build an optimiser like this one. Its clipping and decay would be easy to forget."""
    if not isinstance(optimizer, Adam):
        return f"torch.optim.{type(optimizer).__name__}(...)"
    plain = Adam([torch.zeros(())])
    names = [
        name for name in ("lr", "max_grad_norm", "weight_decay") if getattr(optimizer, name) != getattr(plain, name)
    ]
    return "rl.nets.Adam(..." + "".join(f", {name}={getattr(optimizer, name):g}" for name in names) + ")"
