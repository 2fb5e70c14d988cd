"""An episode's observations or actions, as arrays that are known to suit their space."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlbook.envs.structured import leaves_of
from rlbook.trees import Tree, leaf_at, spell, unflatten

NUMERIC_KINDS = "biuf"  # NumPy's codes for bool, int, unsigned int and float


def checked_arrays(tree: Tree, space: gym.Space, count: int, name: str) -> Tree:
    """`count` members of `space`, as an array [count, ...] for each leaf. Errors call it `name`."""
    arrays = {}
    for path, leaf_space in leaves_of(space).items():
        leaf_name = f"{name}{spell(path)}"
        try:
            array = np.asarray(leaf_at(tree, path))
        except (IndexError, KeyError, TypeError, ValueError):
            raise ValueError(
                f"{leaf_name} is missing or ragged. Give one array, with time first."
            ) from None
        arrays[path] = _converted(array, leaf_space, count, leaf_name)
    return unflatten(arrays)


def _converted(array: np.ndarray, space: gym.Space, count: int, name: str) -> np.ndarray:
    """The array in the space's dtype."""
    shape = (count, *(space.shape or ()))
    if array.shape != shape or array.dtype.kind not in NUMERIC_KINDS:
        raise ValueError(
            f"{name} is {array.dtype} {list(array.shape)}, where {space} needs {list(shape)}. "
            "An episode of T rewards has T actions and T + 1 observations. "
            "If it was cut off, leave it out."
        )
    if not np.isfinite(array).all():
        raise FloatingPointError(
            f"{name} holds a number that is not finite. Leave that episode out."
        )

    converted = array.astype(space.dtype, copy=False)
    has_changed = converted.dtype.kind != "f" and (converted != array).any()  # floats may round
    if has_changed or not _in_range(array, space):
        raise ValueError(f"{name} holds values that {space} does not have. Check the env's spaces.")
    return converted


def _in_range(array: np.ndarray, space: gym.Space) -> bool:
    if isinstance(space, Box):
        return True  # many envs stray beyond their bounds, and clip the actions that do
    values = array.astype(np.int64)
    if isinstance(space, Discrete):
        return _are_indices(values - space.start, int(space.n))
    if isinstance(space, MultiDiscrete):
        return _are_indices(values - space.start, space.nvec)
    return _are_indices(values, 2)  # MultiBinary


def _are_indices(indices: np.ndarray, counts: np.ndarray | int) -> bool:
    return bool(((indices >= 0) & (indices < counts)).all())
