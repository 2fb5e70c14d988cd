"""Defaults that depend on the env, and those that stored work goes on with.

A checkpoint or a study records the edition of the defaults that it was begun under. When it goes
on, its agents are built under that edition, so that no run changes its settings half way.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from gymnasium.spaces import Box

from rlbook.envs import Spaces
from rlbook.envs.structured import leaves_of
from rlbook.nets.convolutions import is_large
from rlbook.schedules import Linear

FIRST_EDITION = 1  # that of rlbook 1.0.0, whose files name none
EDITION = 2

PLAIN: dict[str, Any] = {"hidden": (64, 64), "layer_norm": False, "n_step": 1, "gradient_period": 1}

# By class of options, what the first edition had where today's differs or had nothing.
FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "ActorCriticOptions": {"hidden": (64, 64)},
    "PPOOptions": {
        "horizon": 128,
        "epochs": 10,
        "minibatch_size": 256,
        "lr": 3e-4,
        "gamma": 0.99,
        "lam": 0.95,
        "entropy_weight": 0.0,
        "initial_log_std": 0.0,
        "target_kl": None,
    },
    "OffPolicyOptions": {"torso": "dense"},
    "QLearningOptions": {"torso": None},
    "DQNOptions": {
        **PLAIN,
        "batch_size": 64,
        "lr": 3e-4,
        "tau": 1.0,
        "epsilon": Linear(1.0, 0.05, 10_000),
    },
    "DiscreteSACOptions": {
        **PLAIN,
        "batch_size": 64,
        "lr": 1e-3,
        "tau": 0.01,
        "entropy_fraction": 0.5,
        "relative_entropy": False,
        "forward_kl": False,
    },
    "SACOptions": PLAIN | {"tau": 0.01, "target_entropy": None, "pessimism": 1.0},
    "TD3Options": PLAIN | {"tau": 0.02, "noise_std": 0.2, "saturation_weight": 0.0},
}

_edition: ContextVar[int] = ContextVar("edition", default=EDITION)


class Setting(NamedTuple):
    """What a default may depend on. The task and the budget are not among it."""

    spaces: Spaces
    copies: int
    given: Mapping[str, Any]  # the options that the caller chose


@dataclass(frozen=True, repr=False)
class Depends:
    """A default that is chosen as the agent is built. `agent.options` then holds the choice."""

    words: str  # for help() and the docs
    choose: Callable[[Setting], Any]

    def __repr__(self) -> str:
        return self.words


def by_actions(*, discrete: object, continuous: object) -> Any:
    """A default for each kind of action. One with any continuous part counts as continuous."""

    def choose(setting: Setting) -> object:
        parts = leaves_of(setting.spaces.action).values()
        is_continuous = any(isinstance(part, Box) for part in parts)
        return _chosen(continuous if is_continuous else discrete, setting)

    return Depends(f"{discrete}; if continuous, {continuous}", choose)


def for_copies(horizon: int, copies: int) -> Any:
    """A default for `horizon`. With fewer copies it is longer, so a rollout keeps its size."""

    def choose(setting: Setting) -> int:
        return horizon * max(copies // setting.copies, 1)

    return Depends(f"{horizon} × max({copies} // copies, 1)", choose)


def unless(option: str | tuple[str, ...], then: object, usual: object) -> Any:
    """A default that is `then` where the caller has set `option`, which `usual` would not suit."""
    names = (option,) if isinstance(option, str) else option

    def choose(setting: Setting) -> object:
        if any(setting.given.get(name) not in (None, 0) for name in names):
            return then
        return _chosen(usual, setting)

    return Depends(f"{usual}; {then} with {' or '.join(names)}", choose)


def widths(usual: tuple[int, ...]) -> Any:
    """A default for `hidden`. The torso for large images ends in a wide dense layer of its own."""

    def choose(setting: Setting) -> tuple[int, ...]:
        spaces = setting.spaces
        has_papers_torso = setting.given.get("torso") in (None, "cnn") and not spaces.n_plain
        if has_papers_torso and any(is_large(image.shape) for image in spaces.images):
            return ()
        return usual

    return Depends(f"{usual}; () on large images", choose)


def _chosen(default: object, setting: Setting) -> object:
    return default.choose(setting) if isinstance(default, Depends) else default


def present_edition() -> int:
    """The edition that an agent would be built under now."""
    return _edition.get()


@contextmanager
def of_edition(edition: int) -> Iterator[None]:
    """Agents that are built in this block get that edition's defaults."""
    if edition not in (FIRST_EDITION, EDITION):
        raise ValueError(f"This rlbook has no edition {edition!r} of the defaults. Upgrade rlbook.")
    token = _edition.set(edition)
    try:
        yield
    finally:
        _edition.reset(token)


def defaults_of(kind: Any, setting: Setting, edition: int | None = None) -> dict[str, Any]:
    """The defaults in a class of options that its fields do not simply state."""
    stated = {field.name: field.default for field in fields(kind)}
    chosen = {name: x.choose(setting) for name, x in stated.items() if isinstance(x, Depends)}
    if (edition or present_edition()) == FIRST_EDITION:
        return chosen | _first_defaults(kind)
    return chosen


def differences(kind: Any, setting: Setting) -> dict[int, dict[str, Any]]:
    """By edition, the values of the options that were not given and on which editions differ."""
    stated = {field.name: field.default for field in fields(kind)}
    first, latest = (stated | defaults_of(kind, setting, x) for x in (FIRST_EDITION, EDITION))
    names = [x for x in stated if x not in setting.given and first[x] != latest[x]]
    return {
        FIRST_EDITION: {name: first[name] for name in names},
        EDITION: {name: latest[name] for name in names},
    }


def _first_defaults(kind: type) -> dict[str, Any]:
    """A default that a user's subclass sets is theirs in any edition."""
    first: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("rlbook.agents."):
            first |= FIRST_DEFAULTS.get(base.__name__, {})
        else:
            first = {name: value for name, value in first.items() if name not in vars(base)}
    return first
