"""Values and policies on a grid world. A cell is 1 wide, and y grows downward."""

import numpy as np
import torch
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from torch import Tensor

from rlbook.envs.grid import MOVES, GridWorld
from rlbook.plots.canvas import labeled_axes

WALL_COLOR = "#555555"
GOAL_COLOR = "#B3E2D5"
TRAP_COLOR = "#F7E2B3"
HEADROOM = 1.8  # the colour scale goes this far past the limit, to stay pale enough for black text
LEAST_PROBABILITY = 0.05  # an action with no more than this gets no arrow


def grid_values(
    grid: GridWorld,
    values: Tensor | ArrayLike,
    policy: Tensor | ArrayLike | None = None,
    *,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour and print `values` [S]: blue above 0, red below, and full strength at ±`limit`.

    `policy` adds arrows. It is an action per state [S], or probabilities [S, 4], which set the
    arrows' lengths.
    """
    height, width = grid.shape
    values = _as_array(values)
    if values.shape != (height * width,):
        raise ValueError(
            f"values must have shape [{height * width}], one per state, not {list(values.shape)}."
        )
    probabilities = None if policy is None else _probabilities(_as_array(policy))
    is_floor = np.array([cell in ".S" for cell in grid.cells])
    limit = limit or float(np.abs(values[is_floor]).max()) or 1.0

    ax = labeled_axes(ax, "column", "row", size=(4.6, 3.6))
    shades = np.ma.masked_where(~is_floor, values.clip(-limit, limit)).reshape(grid.shape)
    ax.imshow(shades, cmap="RdBu", vmin=-HEADROOM * limit, vmax=HEADROOM * limit)

    decimals = 2 if limit < 10 else 0
    value_offset = 0 if policy is None else 0.36  # below the arrows
    for state, cell in enumerate(grid.cells):
        y, x = divmod(state, width)
        if cell == "#":
            _fill(ax, x, y, WALL_COLOR)
        elif not is_floor[state]:
            reward = grid.rewards[cell]
            _fill(ax, x, y, GOAL_COLOR if reward > 0 else TRAP_COLOR)
            _write(ax, x, y, f"{cell}\n{reward:+g}")
        else:
            _write(ax, x, y + value_offset, f"{values[state]:z.{decimals}f}")
            if cell == "S":
                ax.text(x - 0.44, y - 0.42, "S", va="top", size=8, weight="bold")
            if probabilities is not None:
                _draw_arrows(ax, x, y - 0.15, probabilities[state])

    ax.set(xticks=range(width), yticks=range(height))
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.grid(False)
    return ax


def _as_array(numbers: Tensor | ArrayLike) -> np.ndarray:
    return torch.as_tensor(numbers).numpy(force=True)


def _probabilities(policy: np.ndarray) -> np.ndarray:
    """[S, 4], also from an action per state."""
    return np.eye(len(MOVES))[policy] if policy.ndim == 1 else policy


def _fill(ax: Axes, x: int, y: int, color: str) -> None:
    ax.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color=color, linewidth=0)


def _write(ax: Axes, x: float, y: float, text: str) -> None:
    ax.text(x, y, text, ha="center", va="center", size=8)


def _draw_arrows(ax: Axes, x: float, y: float, probabilities: np.ndarray) -> None:
    for (down, right), probability in zip(MOVES, probabilities, strict=False):
        if probability > LEAST_PROBABILITY:
            length = 0.1 + 0.18 * probability
            head = 0.05 + 0.09 * probability
            ax.arrow(
                x,
                y,
                right * length,
                down * length,
                head_width=head,
                head_length=head,
                length_includes_head=True,
                color="black",
                linewidth=0.6,
            )
