"""Undoing an update that fails, so that the agent stays whole."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from rlbook.agents.base.agent import Agent
from rlbook.batch import Batch
from rlbook.nets import Target
from rlbook.state import attributes
from rlbook.state.backup import Backup
from rlbook.state.tensors import tensors_of
from rlbook.training.stale_parts import require_no_stale_parts


class Snapshot:
    """Copies of many small tensors, in one call per dtype: a call costs more than its copying."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        groups: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for tensor in tensors:
            # The memory under a tensor is flat, whatever its strides.
            flat = tensor.new_empty(0).set_(tensor.untyped_storage())
            groups.setdefault((tensor.device, tensor.dtype), []).append(flat)
        self.groups = [(parts, torch.cat(parts)) for parts in groups.values()]

    def take(self) -> list[Tensor]:
        """Copy the tensors as they are now, and return the copies, end to end by dtype."""
        return [torch.cat(parts, out=copied) for parts, copied in self.groups]

    def restore(self) -> None:
        """Put back what `take` copied."""
        for parts, copied in self.groups:
            pieces = copied.split([len(part) for part in parts])
            for part, piece in zip(parts, pieces, strict=True):
                part.copy_(piece)


class Rollback:
    """Makes an update all or nothing: after an error, Ctrl-C or a NaN, the agent is as it was."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._layout: list[tuple[str, int]] = []
        self.refresh()

    def refresh(self) -> bool:
        """Take note of any network or optimiser that has been replaced, and say whether one has."""
        agent = self.agent
        parts = attributes.holders(agent) | dict(agent.named_parameters())
        layout = [(name, id(part)) for name, part in parts.items()]
        if layout == self._layout:
            return False
        require_no_stale_parts(agent)
        self._layout = layout
        self._parts = parts  # held, so that nothing new gets one of their ids

        self.tensors = Snapshot(tensors_of(agent).values())
        self.attributes = Backup(agent)
        self.optimizers = [x for x in parts.values() if isinstance(x, torch.optim.Optimizer)]
        self.weights = Snapshot(_learned_weights(agent))  # only to look for NaN in one pass
        return True

    def train_on(self, batch: Batch) -> dict[str, float]:
        """`agent.train_on(batch)`, with its metrics as plain numbers."""
        self.tensors.take()
        self.attributes.take()
        # The state of one of torch's optimisers grows as it goes, so it is copied whole.
        states = [copy.deepcopy(optimizer.state_dict()) for optimizer in self.optimizers]
        try:
            metrics = _as_numbers(self.agent.train_on(batch))
            self._require_finite_weights()
            return metrics
        except BaseException as error:
            self.tensors.restore()
            self.attributes.restore()
            for optimizer, state in zip(self.optimizers, states, strict=True):
                optimizer.load_state_dict(state)
            self._note_leftovers(error)
            if isinstance(error, FloatingPointError):
                raise FloatingPointError(f"{error} {self._advice()}") from error
            raise

    def _require_finite_weights(self) -> None:
        for flat in self.weights.take():
            if flat.is_floating_point() and not math.isfinite(flat.dot(flat).item()):
                raise FloatingPointError("A weight is no longer finite.")

    def _note_leftovers(self, error: BaseException) -> None:
        if self.attributes.too_large:
            names = ", ".join(sorted(self.attributes.too_large))
            error.add_note(
                "The update was undone, apart from what it changed inside these attributes, "
                f"which are too large to copy before each one: {names}."
            )

    def _advice(self) -> str:
        hooks = self.agent.options.replaced_hooks().values()
        suspects = "".join(f"the hook {hook}, " for hook in hooks)
        return (
            f"Training stopped in the update after step {self.agent.steps:,}, and the weights are "
            f"as they were before it. Check {suspects}the learning rate and the scale of rewards "
            "and observations."
        )


def _learned_weights(agent: Agent) -> list[Tensor]:
    """All but those of target networks, which only follow the others."""
    targets = [module for module in agent.modules() if isinstance(module, Target)]
    copied = {weight for target in targets for weight in target.parameters()}
    return [weight.detach() for weight in agent.parameters() if weight not in copied]


def _as_numbers(metrics: Any) -> dict[str, float]:
    if metrics is None:
        return {}
    try:
        return {
            name: float(value.item() if isinstance(value, Tensor) else value)
            for name, value in metrics.items()
        }
    except (AttributeError, RuntimeError, TypeError, ValueError):
        shown = list(metrics) if isinstance(metrics, Mapping) else type(metrics).__name__
        raise ValueError(
            f"update must return a dict with one number per name, but it gave {shown}."
        ) from None
