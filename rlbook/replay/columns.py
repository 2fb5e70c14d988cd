"""Trees of tensors as named arrays, which is all that a Store holds."""

import json
from collections.abc import Mapping
from functools import cache

import numpy as np
import torch

from rlbook.batch import as_array
from rlbook.trees import Path, Tree, flatten, unflatten


def to_columns(name: str, tree: Tree) -> dict[str, np.ndarray]:
    """A lone tensor keeps the name. Each leaf of a tree adds its path, as in obs["camera", 0]."""
    if isinstance(tree, torch.Tensor):
        return {name: as_array(tree)}
    return {name + json.dumps(path): as_array(leaf) for path, leaf in flatten(tree).items()}


def columns_of(name: str, arrays: Mapping[str, object]) -> list[str]:
    """The names that `to_columns` gave to the leaves of `name`."""
    if name in arrays:
        return [name]
    return [column for column in arrays if column.startswith(f"{name}[")]


def to_tree(columns: Mapping[str, np.ndarray]) -> Tree:
    """The inverse of `to_columns`."""
    return unflatten({_path(name): torch.from_numpy(array) for name, array in columns.items()})


def extras_in(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that are named "extras/NAME", by NAME."""
    return {
        name.removeprefix("extras/"): array
        for name, array in columns.items()
        if name.startswith("extras/")
    }


@cache
def _path(column: str) -> Path:
    if "[" not in column:
        return ()
    return tuple(json.loads(column[column.index("[") :]))
