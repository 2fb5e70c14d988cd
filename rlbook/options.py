"""Agents' options. A name means the same in every agent, so one table checks them all."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from rlbook import seeding
from rlbook.schedules import Linear, arguments_of
from rlbook.validation import name_of, suggest, whole_number

Rule = Callable[[str, Any], Any]


def _number(wanted: str, holds: Callable[[float], bool]) -> Rule:
    def rule(name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real) or not holds(float(value)):
            raise ValueError(f"{name} must be {wanted}, not {value!r}.")
        return float(value)

    return rule


def _scheduled(rule: Rule, *, may_end_at_zero: bool = False) -> Rule:
    def scheduled(name: str, value: Any) -> Any:
        if callable(value) and not isinstance(value, Linear):
            raise ValueError(f"{name} cannot be a function. Give a number or rl.schedules.Linear(start, end, steps).")
        if not isinstance(value, Linear):
            return rule(name, value)
        rule(f"The start of {name}'s schedule", value.start)
        if not (may_end_at_zero and value.end == 0):
            rule(f"The end of {name}'s schedule", value.end)
        return value

    return scheduled


def _optional(rule: Rule) -> Rule:
    return lambda name, value: None if value is None else rule(name, value)


def _one_of(*choices: str) -> Rule:
    def rule(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        return value

    return rule


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(f"{name} must list the layer widths, as in [64, 64], not {value!r}.")
    return tuple(whole_number(f"Each width in {name}", width) for width in value)


def _shares(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must give a number by name, as in {{'pixel': 0.1}}, not {value!r}.")
    return {key: _weight(f"{name}[{key!r}]", share) for key, share in value.items()}


def _device(name: str, value: Any) -> str:
    try:
        torch.zeros(1, dtype=torch.float64, device=torch.device(value)).item()
    except Exception as error:  # torch's error type differs from one backend to the next
        cause = str(error).splitlines()[0]
        raise ValueError(f"{name}={value!r} cannot be used here ({cause}). Use device='cpu'.") from None
    return str(value)


_fraction = _number("a number from 0 to 1", lambda x: 0 <= x <= 1)
_weight = _number("a finite number of at least 0", lambda x: 0 <= x < math.inf)
_share = _number("a number above 0 and at most 1", lambda x: 0 < x <= 1)
_positive = _number("a finite number above 0", lambda x: 0 < x < math.inf)
_limit = _number("a number above 0, or math.inf for no limit", lambda x: x > 0)

RULES: dict[str, Rule] = {
    "seed": lambda name, value: seeding.resolve(value),
    "device": _device,
    "hidden": _widths,
    "activation": _one_of("tanh", "relu", "silu"),
    "initial_log_std": _number("a number from -20 to 20", lambda x: -20 <= x <= 20),
    "noise": _one_of("gaussian", "ou"),
    "warmup": lambda name, value: whole_number(name, value, least=0),
    "alpha": _optional(_positive),
    "initial_alpha": _positive,
    "weight": _scheduled(_number("a finite number", math.isfinite)),
    "entropy_shares": _optional(_shares),
    "target_entropy": _optional(_number("a finite number", math.isfinite)),
    "clip": _scheduled(_limit, may_end_at_zero=True),
    **dict.fromkeys(["lr", "max_kl"], _scheduled(_positive, may_end_at_zero=True)),
    **dict.fromkeys(["gamma", "priority_exponent"], _fraction),
    **dict.fromkeys(["lam", "epsilon", "importance_exponent"], _scheduled(_fraction)),
    **dict.fromkeys(["tau", "noise_theta", "share"], _share),
    **dict.fromkeys(["entropy_weight", "noise_std"], _scheduled(_weight)),
    **dict.fromkeys(["value_weight", "damping", "weight_decay", "target_noise_std", "gradient_penalty"], _weight),
    **dict.fromkeys(["value_clip", "max_grad_norm", "error_clip", "target_noise_clip"], _limit),
    **dict.fromkeys(["truncation", "max_kl_slope"], _limit),
    **dict.fromkeys(["horizon", "epochs", "minibatch_size", "cg_iterations"], whole_number),
    **dict.fromkeys(["batch_size", "capacity", "n_step", "policy_delay", "outputs"], whole_number),
    **dict.fromkeys(["plan_length", "candidates", "iterations", "elites"], whole_number),
    **dict.fromkeys(["gradient_steps", "target_period", "memory_size", "sequence_length"], _optional(whole_number)),
    **dict.fromkeys(["double", "dueling", "prioritized", "episodic", "scale"], _flag),
    **dict.fromkeys(["critic_per_substep", "clip_per_key", "absorbing", "orthogonal"], _flag),
    **dict.fromkeys(["normalize_obs", "scale_reward", "standardize", "shared", "baseline"], _flag),
}


def hook(default: Callable[..., Tensor], *, like: str | None = None, over_actions: bool = False) -> Any:
    """Declare an option that is an equation, with the library's function as its default.

    Its result has the shape of the argument `like`, or of the first. With `over_actions`, less the last dimension.
    """
    return field(default=default, metadata={"hook": {"like": like, "over_actions": over_actions}})


class Hook:
    """A hook as the agent calls it: the result must be a tensor of the shape that `hook` declared."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Tensor],
        default: Callable[..., Tensor],
        like: str | None = None,
        over_actions: bool = False,
    ) -> None:
        self.name, self.function, self.is_default = name, function, function is default
        wanted = list(inspect.signature(default).parameters)
        self.like, self.over_actions = 0 if like is None else wanted.index(like), over_actions
        try:
            inspect.signature(function).bind(*wanted)
        except TypeError:
            raise ValueError(f"{name} must be a function of ({', '.join(wanted)}), but {self} is not.") from None
        except ValueError:
            pass  # a built-in function has no signature to check

    def __str__(self) -> str:
        return f"{self.name}={name_of(self.function) if callable(self.function) else repr(self.function)}"

    def __call__(self, *arguments: Any) -> Tensor:
        first = arguments[self.like]
        shape = first.shape[:-1] if self.over_actions else first.shape
        if not self.is_default:  # a hook that works in place must not alter what the agent still needs
            arguments = tuple(x.clone() if isinstance(x, Tensor) else x for x in arguments)
        result = self.function(*arguments)
        if not isinstance(result, Tensor):
            mend = "Is a `return` missing?" if result is None else "Compute it with torch operations."
            raise ValueError(f"The hook {self} returned {type(result).__name__}, not a tensor. {mend}")
        if result.shape != shape:
            raise ValueError(
                f"The hook {self} returned shape {list(result.shape)}, but the agent needs {list(shape)}. "
                "Return one value per sample: the agent takes the mean itself."
            )
        if first.requires_grad and not result.requires_grad:
            raise ValueError(
                f"The result of the hook {self} carries no gradient, so nothing could learn from it. "
                "Do not detach its first argument or pass it through NumPy."
            )
        return result if result.dtype == first.dtype else result.to(first.dtype)


class AbsentHook:
    """Stands for a function that a checkpoint knows only by name."""

    def __init__(self, option: str, name: str) -> None:
        self.option, self.__name__ = option, name

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"This agent was trained with {self.option}={self.__name__}, and a checkpoint holds no code. "
            f"To train or explore with it, pass that function: rl.load(path, {self.option}={self.__name__})."
        )


@dataclass(frozen=True)
class AbsentSchedule:
    """Stands for a subclass of `Linear` that a checkpoint knows only by name."""

    name: str


@dataclass(kw_only=True, frozen=True)
class Options:
    """What every agent takes. An agent's own options extend this class."""

    seed: int = None  # type: ignore[assignment]  # None draws a fresh one
    device: str = "cpu"
    horizon: int = 128
    normalize_obs: bool = False

    @classmethod
    def parse(cls, owner: str, given: dict[str, Any]) -> Self:
        """Check the keywords given to the agent `owner`."""
        known = {option.name: option for option in fields(cls)}
        for name in given:
            if name not in known:
                raise TypeError(f"{owner} has no option {name!r}. {suggest(name, known)}")
        values = dict(vars(cls(**given)))
        for name, value in values.items():
            if declared := known[name].metadata.get("hook"):
                function = value.function if isinstance(value, Hook) else value
                values[name] = Hook(name, function, known[name].default, **declared)  # type: ignore[arg-type]
            elif name in RULES:
                values[name] = RULES[name](name, value)
        return cls(**values)

    def replaced_hooks(self) -> dict[str, Hook]:
        """The hooks that are not the library's own."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Hook) and not value.is_default}

    def require_hooks(self) -> None:
        """Ask for any hook that a checkpoint could not bring along."""
        for replaced in self.replaced_hooks().values():
            if isinstance(replaced.function, AbsentHook):
                replaced.function()


def to_json(value: Any) -> Any:
    """An option's value as JSON data. A function or class is reduced to its name, and cannot be read back."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        value = value.tolist()
    if hasattr(value, "to_json") and not isinstance(value, type):
        value = value.to_json()
    if type(value) is Linear:
        return {"linear": arguments_of(value)}
    if isinstance(value, Linear):  # a subclass is code
        return {"own schedule": name_of(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}  # JSON has no infinity
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    return value if isinstance(value, str | int | float | None) else {"name": name_of(value)}


def from_json(value: Any) -> Any:
    """The inverse of `to_json`, for numbers, lists, dicts and schedules."""
    match value:
        case {"linear": {"start": _} as arguments}:
            return Linear(**arguments)
        case {"own schedule": str(name)}:
            return AbsentSchedule(name)
        case {"float": str(text)}:
            return float(text)
        case list():
            return [from_json(item) for item in value]
        case dict():
            return {key: from_json(item) for key, item in value.items()}
    return value
