"""Noting how an agent was built. By that, `rl.load` tells a setting from what was learned."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from rlbook.envs import Env, Spaces
from rlbook.state import attributes
from rlbook.state.outline import argument_of


def note(agent: nn.Module, arguments: dict[str, Any]) -> None:
    """Keep in the agent what its constructor was given, and what its attributes now hold."""
    given = {
        name: argument_of(value)
        for name, value in arguments.items()
        if name not in ("seed", "device") and not isinstance(value, Env | Spaces)
    }
    vars(agent).update(_arguments=given, _as_built=attributes.outlines(agent))


def noting(constructor: Callable[..., None]) -> Any:
    """A subclass's constructor, followed by `note`. The outermost one has the last word."""

    @functools.wraps(constructor)
    def construct(agent: nn.Module, *arguments: object, **keywords: object) -> None:
        constructor(agent, *arguments, **keywords)
        if "options" not in vars(agent):
            raise ValueError(
                f"{type(agent).__name__}.__init__ must start with super().__init__(env)."
            )
        names = list(inspect.signature(constructor).parameters)[1:]
        note(agent, dict(zip(names, arguments, strict=False)) | keywords)

    return construct
