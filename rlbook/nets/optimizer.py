"""One gradient step, from a loss to new weights."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from rlbook import ranks

SWEEP, NEGLIGIBLE = 100, 1e-25  # every so many steps, moments this small become 0


class Adam:
    """torch's fused Adam, with gradient clipping and a guard against numbers that are not finite.

    It calls the kernel directly. `torch.optim.Adam` imports torch's compiler, which takes a second, and its
    bookkeeping costs more than the step of a small network does. `weight_decay` times each weight joins its
    gradient, after the clipping.

    `lr` is the rate of the steps that are given none. If you set it, a next step with another rate is refused.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float = 3e-4, max_grad_norm: float = math.inf, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.max_grad_norm = max_grad_norm
        self.weight_decay = weight_decay
        self._lr = lr
        self._lr_was_set = False
        self.mean = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.square = [torch.zeros_like(parameter) for parameter in self.parameters]
        # Each parameter corrects its moments' bias by its own steps, since it may get its first gradient late.
        self.counts = torch.zeros(len(self.parameters), device=self.parameters[0].device)
        self._one = torch.ones(())  # a Python number would be converted at each step

    @property
    def count(self) -> int:
        """The number of steps taken, by the parameter that has taken most."""
        return int(max(self.counts.tolist()))

    @property
    def lr(self) -> float:
        """The learning rate, unless a step is given its own."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = lr
        self._lr_was_set = True

    def minimize(self, loss: Tensor, lr: float | None = None) -> float:
        """Step down the gradient of `loss`, and return that gradient's norm before clipping."""
        if loss.ndim:
            raise ValueError(f"The loss must be one number, but it has shape {list(loss.shape)}. Take its .mean().")
        if not math.isfinite(value := ranks.mean(loss).item()):
            raise FloatingPointError(f"The loss is {value}.")
        if not loss.requires_grad:
            raise ValueError(
                "The loss carries no gradient. Look for detach, item or no_grad on its way from the weights."
            )
        free = [parameter for parameter in self.parameters if parameter.requires_grad]
        found = iter(torch.autograd.grad(loss, free, allow_unused=True))
        return self.step([next(found) if parameter.requires_grad else None for parameter in self.parameters], lr)

    def step(self, gradients: Iterable[Tensor | None], lr: float | None = None) -> float:
        """Step against `gradients`, one per parameter, and return their joint norm before clipping.

        A parameter whose gradient is None stays as it is. On several ranks, the gradients are first averaged.
        """
        given = list(gradients)
        if len(given) != len(self.parameters):
            raise ValueError(f"step needs one gradient per parameter: {len(self.parameters)}, not {len(given)}.")
        if ranks.sharing():
            given = ranks.mean_gradients(self.parameters, given)
        with torch.no_grad():
            return self._descend(given, self._rate(lr))

    def _rate(self, given: float | None) -> float:
        was_set, self._lr_was_set = self._lr_was_set, False
        if given is None:
            return self._lr
        if was_set and given != self._lr:
            raise ValueError(
                f"This optimiser's lr was set to {self._lr:g}, but its owner gives each step a rate, now {given:g}. "
                f"To change an agent's rate, call agent.set_options(lr={self._lr:g})."
            )
        return given

    def _descend(self, given: list[Tensor | None], lr: float) -> float:
        rows = zip(self.parameters, given, self.mean, self.square, self.counts.unbind(), strict=True)
        used = [(p, _laid_out_like(p, g), m, s, n) for p, g, m, s, n in rows if g is not None]
        if not used:
            raise ValueError(
                "The loss depends on none of this optimiser's parameters. Build it from those that you use."
            )
        parameters, slopes, mean, square, counts = map(list, zip(*used, strict=True))
        if not math.isfinite(size := joint_norm(slopes)):
            raise FloatingPointError(f"The gradient's norm is {size}.")
        if size > self.max_grad_norm:
            slopes = list(torch._foreach_mul(slopes, torch.tensor(self.max_grad_norm / size)))
        everyone = len(used) == len(given)
        self.counts.add_(self._one if everyone else self.counts.new_tensor([g is not None for g in given]))
        torch._fused_adam_(
            parameters, slopes, mean, square, [], counts,
            lr=lr, beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=self.weight_decay, amsgrad=False, maximize=False,
        )  # fmt: skip
        if self.count % SWEEP == 0:
            # A dead ReLU's moments decay into subnormal numbers and stay there, on which a CPU is many times slower.
            for moment in (*mean, *square):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)
        return size

    def tensors(self) -> dict[str, Tensor]:
        """Its state, by name. These are the live tensors, not copies."""
        groups = {"mean": self.mean, "square": self.square}
        moments = {f"{name}.{index}": tensor for name, group in groups.items() for index, tensor in enumerate(group)}
        return moments | {"counts": self.counts}

    def _move(self, device: torch.device) -> None:
        self.mean, self.square = [x.to(device) for x in self.mean], [x.to(device) for x in self.square]
        self.counts = self.counts.to(device)


def joint_norm(tensors: list[Tensor]) -> float:
    """The length of all the tensors, taken as one vector."""
    flat = torch._utils._flatten_dense_tensors(tensors)
    return math.sqrt(flat.dot(flat).item())


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks raw memory, and would pair the wrong entries in silence."""
    if gradient.shape != parameter.shape:
        raise ValueError(f"step needs one gradient per parameter, and got {gradient.shape} for {parameter.shape}.")
    alike = gradient.stride() == parameter.stride() and gradient.dtype == parameter.dtype
    return gradient if alike else torch.empty_like(parameter).copy_(gradient)
