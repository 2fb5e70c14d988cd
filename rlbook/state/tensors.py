"""The tensors that an update changes."""

from torch import Tensor, nn

from rlbook.nets import Adam
from rlbook.state import attributes


def tensors_of(agent: nn.Module) -> dict[str, Tensor]:
    """The live tensors of an agent's `state_dict`, and of each `rl.nets.Adam`, by name."""
    tensors = {name: x for name, x in agent.state_dict().items() if isinstance(x, Tensor)}
    for name, adam in adams_of(agent).items():
        tensors |= {f"{name}.{key}": tensor for key, tensor in adam.tensors().items()}
    return tensors


def adams_of(agent: nn.Module) -> dict[str, Adam]:
    """Each `rl.nets.Adam` that is a public attribute of the agent, or of a module in it."""
    holders = attributes.holders(agent).items()
    return {prefix.removesuffix("."): x for prefix, x in holders if isinstance(x, Adam)}
