"""Policies for actions with parts or masks: which of an actor's outputs belongs to which part."""

from collections.abc import Mapping

from torch import Tensor

from rlbook._utils.checks import suggest
from rlbook.distributions import Categorical, Categoricals, Distribution, Gaussian, Joint
from rlbook.envs import Cell, Spaces
from rlbook.envs.actions import Amounts
from rlbook.trees import Path


class ActionParts:
    """How an actor that reads an embedding of this `shape` covers the action space.

    The actor gives `n_outputs` numbers, of which `n_continuous` are means that need a log σ. After
    a torso that keeps the grid, the parts in `cells` are scored cell by cell instead.
    """

    def __init__(self, spaces: Spaces, shape: tuple[int, ...]) -> None:
        self.spaces = spaces
        self.cells: list[Path] = []
        self.sizes: dict[Path, int] = {}
        self.continuous_sizes: dict[Path, int] = {}
        for path, part in spaces.actions.items():
            if isinstance(part.space, Cell) and len(shape) == 3:
                _require_same_grid(part.space, shape[1:])
                self.cells.append(path)
            else:
                self.sizes[path] = part.size
            if isinstance(part, Amounts):
                self.continuous_sizes[path] = part.size

        self.n_outputs = sum(self.sizes.values())
        self.n_continuous = sum(self.continuous_sizes.values())
        is_one_piece = spaces.discrete or () in self.continuous_sizes
        self.is_plain = is_one_piece and not spaces.masks and not self.cells

    def distribution(
        self,
        features: Tensor,
        outputs: Tensor | None,
        cell_scores: Tensor | None,
        log_std: Tensor | None,
        entropy_shares: Mapping[str, float],
    ) -> Distribution:
        """The policy, from the actor's outputs and the scores [..., H × W, len(cells)]."""
        by_part = _split(outputs, self.sizes)
        if cell_scores is not None:
            by_part |= zip(self.cells, cell_scores.unbind(-1), strict=True)
        log_stds = _split(log_std, self.continuous_sizes)
        masks = self.spaces.legal(features)

        parts: dict[Path, Distribution] = {}
        for path, part in self.spaces.actions.items():
            if isinstance(part, Amounts):
                # A copy, since a view would move with the weights, and change an old policy.
                parts[path] = Gaussian(by_part[path], log_stds[path].clone())
            elif part.single:
                parts[path] = Categorical(by_part[path], masks.get(path))
            else:
                parts[path] = Categoricals(by_part[path], part.sizes, masks.get(path))
        if () in parts:
            return parts[()]
        return Joint(parts, self.spaces.used, entropy_shares)


def checked_shares(shares: Mapping[str, float], spaces: Spaces) -> dict[str, float]:
    """`entropy_shares`, if it names only keys of the action."""
    keys = dict.fromkeys(str(key) for path in spaces.actions for key in path)
    for key in shares:
        if key not in keys:
            raise ValueError(
                f"entropy_shares names {key!r}, which is no key of {spaces.action}. "
                f"{suggest(key, keys)}"
            )
    return dict(shares)


def _split(x: Tensor | None, sizes: Mapping[Path, int]) -> dict[Path, Tensor]:
    if x is None:
        return {}
    return dict(zip(sizes, x.split(list(sizes.values()), -1), strict=True))


def _require_same_grid(space: Cell, grid: tuple[int, ...]) -> None:
    if space.grid != grid:
        raise ValueError(
            f"The action {space} does not match the torso's grid of {grid}. Make them agree."
        )
