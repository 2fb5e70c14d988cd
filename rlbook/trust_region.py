"""Steps that are limited by how far they move the policy, not the weights.

P counts the policy's weights, laid end to end as one vector.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

__all__ = [
    "conjugate_gradients",
    "fisher_product",
    "flat_gradient",
    "line_search",
    "natural_step",
    "project_gradient",
    "set_weights",
]

Product = Callable[[Tensor], Tensor]

HALVINGS = 10
KL_SLACK = 1.5  # the step aims at max_kl on a quadratic model, so the true KL may overshoot


def flat_gradient(
    output: Tensor, parameters: Sequence[Tensor], *, create_graph: bool = False
) -> Tensor:
    """The gradient of one number with respect to all `parameters`, [P]. The graph stays usable."""
    parts = torch.autograd.grad(
        output, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([part.reshape(-1) for part in parts])


@torch.no_grad()
def set_weights(parameters: Sequence[Tensor], vector: Tensor) -> None:
    """Copy a vector [P] into `parameters`. torch's `vector_to_parameters` would make them views."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.view_as(parameter))


def fisher_product(kl: Tensor, parameters: Sequence[Tensor], damping: float = 0.0) -> Product:
    """The function v ↦ (F + damping I) v, where F is the Fisher matrix.

    F is the Hessian of `kl` = KL(π_old ‖ π) at π = π_old. F v = ∇(∇kl · v), so F is never formed.
    """
    kl_gradient = flat_gradient(kl, parameters, create_graph=True)

    @torch.enable_grad()
    def product(v: Tensor) -> Tensor:
        return flat_gradient(kl_gradient @ v.detach(), parameters) + damping * v

    return product


def conjugate_gradients(product: Product, b: Tensor, iterations: int) -> Tensor:
    """Solve A x = b by conjugate gradients, as TRPO does for F x = g (Schulman et al. 2015).

    Args:
        product: The function v ↦ A v, for a symmetric positive definite A that is never formed.
        b: The right-hand side, [P].
        iterations: The most products to spend.

    Returns:
        x with A x ≈ b, [P].
    """
    x = torch.zeros_like(b)
    residual = b
    direction = b
    error = residual @ residual
    tolerance = 1e-12 * error
    for _ in range(iterations):
        if error <= tolerance:  # solved; going on would divide 0 by 0
            break
        a_direction = product(direction)
        step_size = error / (direction @ a_direction)
        x = x + step_size * direction
        residual = residual - step_size * a_direction

        # The next direction is conjugate to all before it, so it undoes none of their progress.
        new_error = residual @ residual
        direction = residual + new_error / error * direction
        error = new_error
    return x


def natural_step(x: Tensor, fisher_x: Tensor, max_kl: float) -> Tensor:
    """The natural gradient, scaled to the edge of the trust region (Schulman et al. 2015).

    s = √(2δ / xᵀFx) x, at which the quadratic model of the KL, ½ sᵀFs, equals δ.

    Args:
        x: F⁻¹ g, the natural gradient, [P].
        fisher_x: F x, [P].
        max_kl: δ.

    Returns:
        The step s, [P].
    """
    return (2 * max_kl / (x @ fisher_x)).sqrt() * x


@torch.no_grad()
def line_search(
    parameters: Sequence[Tensor],
    step: Tensor,
    measure: Callable[[], tuple[Tensor, Tensor]],
    max_kl: float,
) -> float:
    """Take the first of step, step / 2, ... that is safe, and return that share of it.

    `measure` gives the surrogate and the KL at the present weights. A safe step has a finite
    surrogate that is no worse than before, and a KL of at most 1.5 `max_kl`. If there is none, the
    weights are exactly as they were, and the result is 0.
    """
    if not step.isfinite().all():
        raise FloatingPointError("The policy's step is not finite.")
    start = torch.cat([parameter.reshape(-1) for parameter in parameters])
    old_surrogate = measure()[0].item()
    for halvings in range(HALVINGS + 1):
        share = 0.5**halvings
        set_weights(parameters, start + share * step)
        surrogate, kl = map(float, measure())
        improves = math.isfinite(surrogate) and surrogate >= old_surrogate
        if improves and kl <= KL_SLACK * max_kl:
            return share
    set_weights(parameters, start)
    return 0.0


def project_gradient(g: Tensor, k: Tensor, delta: float) -> Tensor:
    """ACER's trust region: the z nearest to g with k · z ≤ δ, state by state (Wang et al. 2017).

    z = g − max(0, (k · g − δ) / ‖k‖²) k.

    Args:
        g: The direction of ascent, with respect to the action probabilities, [N, A].
        k: The gradient of the KL from the average policy, with respect to the same, [N, A].
        delta: δ, how fast a step may raise that KL.

    Returns:
        z, [N, A].
    """
    excess = ((k * g).sum(-1, keepdim=True) - delta).clamp(min=0)
    squared_norm = k.square().sum(-1, keepdim=True).clamp(min=1e-20)
    return g - excess / squared_norm * k
