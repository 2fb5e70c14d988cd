"""Switching dropout off, and batch norms to their stored statistics, for a while."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

from torch import nn

Method = TypeVar("Method", bound=Callable[..., Any])


def eval_mode(model: nn.Module) -> AbstractContextManager[None]:
    """As `model.eval()` for one block, after which each layer is back in its own mode."""
    return layers_in_eval_mode(model.modules())


@contextmanager
def layers_in_eval_mode(layers: Iterable[nn.Module]) -> Iterator[None]:
    """As `eval_mode`, for these modules alone and not those inside them."""
    # This runs around every env step of an off-policy agent, and a module's own setattr is slow.
    switched = [vars(layer) for layer in layers if layer.training]
    try:
        for attributes in switched:
            attributes["training"] = False
        yield
    finally:
        for attributes in switched:
            attributes["training"] = True


def in_eval_mode(method: Method) -> Method:
    """Decorates a module's method that only reads its networks, such as `value`."""

    @functools.wraps(method)
    def call(self: nn.Module, *arguments: object, **keywords: object) -> object:
        with eval_mode(self):
            return method(self, *arguments, **keywords)

    return cast(Method, call)
