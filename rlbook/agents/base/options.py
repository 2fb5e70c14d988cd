"""The base of every agent's options: a frozen dataclass whose fields check themselves."""

import inspect
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Self

import torch

from rlbook import rules
from rlbook._utils import seeding
from rlbook._utils.checks import suggest
from rlbook.agents.base.defaults import Setting, defaults_of
from rlbook.agents.base.hooks import AbsentHook, Hook
from rlbook.agents.base.option_values import AbsentSchedule
from rlbook.rules import Count
from rlbook.trees import flatten

# What other libraries call an option, and what it is called here.
FAMILIAR = {
    "learning_rate": "lr",
    "n_steps": "horizon",
    "gae_lambda": "lam",
    "clip_range": "clip",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "buffer_size": "capacity",
    "learning_starts": "warmup",
    "n_epochs": "epochs",
    "net_arch": "hidden",
    "batch_size": "minibatch_size",
}


def _seed(name: str, value: object) -> int:
    return seeding.resolve(value)


def _device(name: str, value: Any) -> str:
    try:
        torch.zeros(1, dtype=torch.float64, device=torch.device(value)).item()
    except Exception as error:  # torch's error type differs from one backend to the next
        cause = str(error).splitlines()[0]
        raise ValueError(
            f"{name}={value!r} cannot be used here ({cause}). Use device='cpu'."
        ) from None
    return str(value)


@dataclass(kw_only=True, frozen=True)
class Options:
    """What every agent takes. To declare more, extend it and name it as the agent's `options_type`.

    A subclass needs the decorator `@dataclass(kw_only=True, frozen=True)`. Each field may carry a
    rule from `rl.rules`, or be an `rl.hook`. One that only gives a new default keeps its rule.
    """

    seed: Annotated[int, _seed] = None  # type: ignore[assignment]
    """The seed of the first weights, the actions and the training env. None draws one."""
    device: Annotated[str, _device] = "cpu"
    """Where the networks are."""
    horizon: Annotated[int, Count] = 128
    """Steps of each copy of the env between updates."""
    normalize_obs: bool = False
    """Standardise observations by running moments, and clip to ±10. Not images or masks."""

    @classmethod
    def parse(cls, owner: str, setting: Setting) -> Self:
        """The options for the keywords that the agent `owner` was given, checked."""
        _require_dataclass(cls)
        known = [option.name for option in fields(cls)]
        for name in setting.given:
            if name not in known:
                raise TypeError(f"{owner} has no option {name!r}. {_instead_of(name, known)}")
        unchecked = cls(**{**defaults_of(cls, setting), **setting.given})
        return unchecked.replaced(**{name: getattr(unchecked, name) for name in known})

    def replaced(self, **changes: Any) -> Self:
        """A copy with these values, each checked by its field's rule."""
        annotations = rules.annotations_of(type(self))
        checked = {}
        for name, value in changes.items():
            declared = self.__dataclass_fields__[name].metadata.get("hook")
            if declared is None:
                checked[name] = rules.checked(name, value, annotations[name])
                continue
            function = value.function if isinstance(value, Hook) else value
            is_default = function is declared.default
            checked[name] = function if is_default else Hook(name, function, declared)
        return replace(self, **checked)

    def settings(self) -> dict[str, Any]:
        """The options that are no hooks, by name."""
        names = [option.name for option in fields(self) if "hook" not in option.metadata]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def schedulable(cls) -> list[str]:
        """The names of the options that may follow a schedule."""
        annotations = rules.annotations_of(cls)
        return [x.name for x in fields(cls) if rules.takes_schedule(annotations[x.name])]

    def replaced_hooks(self) -> dict[str, Hook]:
        """The hooks that were given another function than their default."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Hook)}

    def require_hooks(self) -> None:
        """Ask for any hook or schedule that a checkpoint could not bring along."""
        for value in flatten(self.settings()).values():
            for schedule in (value, getattr(value, "weight", None)):  # a reward stream has one
                if isinstance(getattr(schedule, "function", None), AbsentSchedule):
                    schedule(0)  # type: ignore[misc]
        for replaced in self.replaced_hooks().values():
            if isinstance(replaced.function, AbsentHook):
                replaced.function()  # it raises the error that says what to pass


def _instead_of(name: str, known: list[str]) -> str:
    if FAMILIAR.get(name) in known:
        return f"Here it is called {FAMILIAR[name]!r}."
    return suggest(name, known)


def _require_dataclass(kind: type) -> None:
    """Without the decorator, a class's new defaults would be ignored."""
    for base in kind.__mro__:
        if inspect.get_annotations(base) and "__dataclass_fields__" not in vars(base):
            raise TypeError(
                f"{base.__name__} declares options, so it needs a line above it: "
                "@dataclasses.dataclass(kw_only=True, frozen=True)"
            )
        for name in vars(base).keys() & kind.__dataclass_fields__:  # type: ignore[attr-defined]
            if name not in inspect.get_annotations(base):
                raise TypeError(
                    f"{base.__name__}.{name} has no type, so its default would be ignored. "
                    f"Write it as in `{name}: float = ...`."
                )
