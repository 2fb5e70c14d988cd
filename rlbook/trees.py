"""Trees: dicts and tuples, nested to any depth, with anything else as their leaves.

An observation or an action is a tree of tensors, in the form of its space. A lone tensor is a tree
too, and is all that most envs need.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

__all__ = ["tree_map"]

Tree: TypeAlias = Any
"""A leaf, or a dict or tuple of trees. Only the env's spaces say which, so no type is narrower."""

Path = tuple[str | int, ...]
"""The keys and positions that lead to a leaf. A lone leaf's path is ()."""


def tree_map(function: Callable[..., Tree], tree: Tree, *others: Tree) -> Tree:
    """`function` of each leaf, and of the leaves at the same place in `others`. None stays None."""
    if isinstance(tree, dict):
        return {
            key: tree_map(function, part, *(other[key] for other in others))
            for key, part in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *parts) for parts in zip(tree, *others, strict=True))
    if tree is None:
        return None
    return function(tree, *others)


def flatten(tree: Tree, path: Path = ()) -> dict[Path, Tree]:
    """The leaves by their paths, in order."""
    if not isinstance(tree, dict | tuple):
        return {path: tree}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    leaves: dict[Path, Tree] = {}
    for key, part in parts:
        leaves |= flatten(part, (*path, key))
    return leaves


def unflatten(leaves: Mapping[Path, Tree]) -> Tree:
    """The inverse of `flatten`, for trees whose dicts have strings as keys."""
    if () in leaves:
        return leaves[()]
    by_first_key: dict[str | int, dict[Path, Tree]] = {}
    for path, leaf in leaves.items():
        by_first_key.setdefault(path[0], {})[path[1:]] = leaf
    parts = {key: unflatten(branch) for key, branch in by_first_key.items()}
    if 0 in parts:  # positions, and no names
        return tuple(parts[index] for index in sorted(parts))
    return parts


def leaf_at(tree: Tree, path: Path) -> Tree:
    """The part of a tree that `path` leads to."""
    for key in path:
        tree = tree[key]
    return tree


def spell(path: Path) -> str:
    """A path as one would type it: ['camera'][0]."""
    return "".join(f"[{key!r}]" for key in path)
