"""Values and policies on a grid world."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes

from rlbook.envs.grid import MOVES, GridWorld
from rlbook.plots.canvas import axes


def grid_values(
    grid: GridWorld,
    values: Any,
    policy: Any = None,
    *,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour and print `values` [S]: blue above 0, red below, and full strength at ±`limit`.

    `policy` adds arrows. It is an action per state [S], or probabilities [S, 4], which set the arrows' lengths.
    """
    ax = ax or axes("", "", size=(4.6, 3.6))
    height, width = grid.shape
    values = torch.as_tensor(values).numpy(force=True)
    if values.shape != (height * width,):
        raise ValueError(
            f"values must have shape [{height * width}], one per state, not {list(values.shape)}."
        )
    floor = np.array([cell in ".S" for cell in grid.cells])
    limit = limit or float(np.abs(values[floor]).max()) or 1.0
    shown = np.ma.masked_where(~floor, values.clip(-limit, limit)).reshape(grid.shape)
    ax.imshow(shown, cmap="RdBu", vmin=-1.8 * limit, vmax=1.8 * limit)  # pale enough for black text
    if policy is not None:
        policy = torch.as_tensor(policy).numpy(force=True)
        policy = np.eye(4)[policy] if policy.ndim == 1 else policy
    for state, cell in enumerate(grid.cells):
        y, x = divmod(state, width)
        if not floor[state]:
            color = "#555555" if cell == "#" else "#B3E2D5" if grid.rewards[cell] > 0 else "#F7E2B3"
            ax.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color=color, linewidth=0)
            ax.text(
                x,
                y,
                "" if cell == "#" else f"{cell}\n{grid.rewards[cell]:+g}",
                ha="center",
                va="center",
                size=8,
            )
            continue
        text = f"{values[state]:.{2 if limit < 10 else 0}f}"
        ax.text(x, y + 0.36 * (policy is not None), text, ha="center", va="center", size=8)
        if cell == "S":
            ax.text(x - 0.44, y - 0.42, "S", va="top", size=8, weight="bold")
        for (down, right), chance in zip(
            MOVES, () if policy is None else policy[state], strict=False
        ):
            if chance > 0.05:
                length, head = 0.1 + 0.18 * chance, 0.05 + 0.09 * chance
                ax.arrow(
                    x, y - 0.15, right * length, down * length,
                    head_width=head, head_length=head, length_includes_head=True, color="black", linewidth=0.6,
                )  # fmt: skip
    ax.set(
        xlabel=ax.get_xlabel() or "column",
        ylabel=ax.get_ylabel() or "row",
        xticks=range(width),
        yticks=range(height),
    )
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.grid(False)
    return ax
