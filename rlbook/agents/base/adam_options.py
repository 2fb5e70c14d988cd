"""The options of an agent's optimisers, apart from their learning rates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from torch import Tensor

from rlbook.agents.base.options import Options
from rlbook.nets import Adam
from rlbook.rules import NonNegative, Number, Positive

Decay = Number("a number from 0 to below 1", lambda x: 0 <= x < 1)


def _betas(name: str, value: object) -> tuple[float, float]:
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, as in (0.9, 0.999), not {value!r}.")
    return Decay(f"{name}[0]", value[0]), Decay(f"{name}[1]", value[1])


@dataclass(kw_only=True, frozen=True)
class AdamOptions(Options):
    """What the agents take that learn by gradient steps."""

    adam_betas: Annotated[tuple[float, float], _betas] = (0.9, 0.999)
    """Adam's β₁ and β₂: how slowly its means of the gradient and of its square forget."""
    adam_eps: Annotated[float, Positive] = 1e-5
    """Adam's ε, which joins the root of the mean square."""
    weight_decay: Annotated[float, NonNegative] = 0.0
    """This times each weight joins its gradient, as in `torch.optim.Adam`."""
    adamw: bool = False
    """Shrink each weight by `lr` times `weight_decay` instead, as in `torch.optim.AdamW`."""

    def adam(self, parameters: Iterable[Tensor], **others: Any) -> Adam:
        """An `rl.nets.Adam` as these options describe it. Any of its own keywords come first."""
        described: dict[str, Any] = {
            "betas": self.adam_betas,
            "eps": self.adam_eps,
            "weight_decay": self.weight_decay,
            "decoupled": self.adamw,
        }
        return Adam(parameters, **described | others)
