"""Hooks: options that are equations, so that a learner's function can stand in for the book's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor

from rlbook._utils.checks import name_of

Equation = Callable[..., Tensor]


@dataclass(frozen=True)
class Declaration:
    """What `hook` was told."""

    default: Equation
    like: str | None
    over_actions: bool


def hook(default: Equation, *, like: str | None = None, over_actions: bool = False) -> Any:
    """Declare a field of `rl.Options` as an equation that a caller may replace.

    A replacement must take the arguments of `default`, by position. Each result is checked for its
    shape and its gradient.

    Args:
        default: The equation. Its first argument is a tensor.
        like: The name of the argument whose shape the result has, if that is not the first.
        over_actions: The result lacks that argument's last dimension.
    """
    return field(default=default, metadata={"hook": Declaration(default, like, over_actions)})


class Hook:
    """A user's function in place of an equation. It names mistakes that would pass in silence."""

    def __init__(self, name: str, function: Equation, declared: Declaration) -> None:
        self.name = name
        self.function = function
        self.over_actions = declared.over_actions
        wanted = list(inspect.signature(declared.default).parameters)
        self.like = 0 if declared.like is None else wanted.index(declared.like)
        try:
            inspect.signature(function).bind(*wanted)
        except TypeError:
            raise ValueError(
                f"{name} must be a function of ({', '.join(wanted)}), but {self} is not."
            ) from None
        except ValueError:
            pass  # a built-in function has no signature to check

    def __str__(self) -> str:
        shown = name_of(self.function) if callable(self.function) else repr(self.function)
        return f"{self.name}={shown}"

    def __call__(self, *arguments: Any) -> Tensor:
        # Copies, since a function that works in place must not alter what the agent still needs.
        copies = [x.clone() if isinstance(x, Tensor) else x for x in arguments]
        result = self.function(*copies)
        model = arguments[self.like]
        self._check(result, model)
        return result.to(model.dtype)

    def _check(self, result: object, model: Tensor) -> None:
        if not isinstance(result, Tensor):
            fix = (
                "Is a `return` missing?" if result is None else "Compute it with torch operations."
            )
            raise ValueError(
                f"The hook {self} returned {type(result).__name__}, not a tensor. {fix}"
            )
        shape = model.shape[:-1] if self.over_actions else model.shape
        if result.shape != shape:
            raise ValueError(
                f"The hook {self} returned shape {list(result.shape)}, but the agent needs "
                f"{list(shape)}. Return one value per sample: the agent takes the mean itself."
            )
        if model.requires_grad and torch.is_grad_enabled() and not result.requires_grad:
            raise ValueError(
                f"The result of the hook {self} carries no gradient, so nothing could learn from "
                "it. Do not detach its first argument or pass it through NumPy."
            )


class AbsentHook:
    """Stands for a function that a checkpoint knows only by name."""

    def __init__(self, option: str, name: str) -> None:
        self.option = option
        self.__name__ = name

    def __call__(self, *arguments: object) -> NoReturn:
        keyword = f"{self.option}={self.__name__}"
        raise ValueError(
            f"This agent was trained with {keyword}, and a checkpoint holds no code. "
            f"To train or explore with it, pass that function: rl.load(path, {keyword})."
        )
