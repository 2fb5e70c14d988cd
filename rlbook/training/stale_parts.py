"""After `agent.critic = ...`, an optimiser or target left with the old one would fail silently."""

import torch
from torch import Tensor, nn

from rlbook.nets import Adam, Target
from rlbook.state import attributes

Optimizer = Adam | torch.optim.Optimizer


def require_no_stale_parts(agent: nn.Module) -> None:
    """Refuse an agent with an optimiser or a target whose network has been replaced."""
    present: set[Tensor] = set(agent.parameters())
    optimizers = {
        prefix.removesuffix("."): holder
        for prefix, holder in attributes.holders(agent).items()
        if isinstance(holder, Optimizer)
    }
    held = {name: _parameters_of(optimizer) for name, optimizer in optimizers.items()}
    never_stepped = {weight for weight in present if weight.requires_grad}.difference(
        *held.values()
    )

    for name, parameters in held.items():
        holds_old = any(isinstance(x, nn.Parameter) and x not in present for x in parameters)
        if holds_old and never_stepped:
            raise ValueError(
                "This agent's optimiser still holds a network that was replaced, so the new one "
                f"would not learn. Build it again too: agent.{name} = {_call(optimizers[name])}, "
                "with the parameters to step."
            )
    for name, module in agent.named_modules():
        if isinstance(module, Target) and module.is_stale(present):
            raise ValueError(
                "This agent's target still follows a network that was replaced or pruned. "
                f"Build it again too: agent.{name} = rl.nets.Target(the_new_network)."
            )


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    if isinstance(optimizer, Adam):
        return optimizer.parameters
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _call(optimizer: Optimizer) -> str:
    """How to build an optimiser like this one. Its clipping and decay would be easy to forget."""
    if not isinstance(optimizer, Adam):
        return f"torch.optim.{type(optimizer).__name__}(...)"
    plain = Adam([torch.zeros(())])
    keywords = ""
    for name in ("lr", "max_grad_norm", "weight_decay", "betas", "eps", "decoupled"):
        if getattr(optimizer, name) != getattr(plain, name):
            keywords += f", {name}={getattr(optimizer, name)}"
    return f"rl.nets.Adam(...{keywords})"
