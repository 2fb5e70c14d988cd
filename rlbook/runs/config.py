"""A run's settings, from a TOML file and overrides. Every key is either used or refused."""

import copy
import difflib
import inspect
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import gymnasium as gym
import tomli_w
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from rlbook._utils import seeding
from rlbook._utils.checks import suggest, whole_number
from rlbook._utils.files import check_format
from rlbook._utils.tables import encoding_of
from rlbook.agents import AGENTS
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.options import FAMILIAR
from rlbook.envs import make
from rlbook.rules import Rule
from rlbook.runs import references
from rlbook.schedules import Linear, arguments_of

VERSION, LARGEST = 1, 1_000_000
LOGS = ("stdout", "csv", "tensorboard")
CODE = (
    "model",
    "torso",
    "memory",
    "cost",
)  # with the hooks, the options that may name the user's own code


def _typed(kind: type, wanted: str) -> Rule:
    def rule(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(f"{name} must be {wanted}, not {value!r}.")
        return value

    return rule


def _logs(name: str, value: Any) -> list[str]:
    chosen = value if isinstance(value, list) else [value]
    for log in chosen:
        if log not in LOGS:
            raise ValueError(f"{name} has {log!r}, which is no kind of log. {suggest(log, LOGS)}")
    return list(dict.fromkeys(chosen))


def _count(name: str, value: Any) -> int:
    return whole_number(name, value, least=0)


_text, _flag = _typed(str, "text in quotes"), _typed(bool, "true or false")
# key: its rule, and its default. The keys of [agent] and [env.options] are those of the agent and the env.
KEYS: dict[str, tuple[Rule, Any]] = {
    "version": (whole_number, VERSION),
    "steps": (whole_number, None),
    "seed": (lambda name, value: seeding.resolve(value), None),
    "env.id": (_text, None),
    "env.n": (whole_number, 1),
    "env.backend": (_text, "sync"),
    "env.max_episode_steps": (whole_number, None),
    "agent.name": (_text, None),
    "evaluation.every": (_count, 10_000),
    "evaluation.episodes": (whole_number, 20),
    "evaluation.explore": (_flag, False),
    "evaluation.max_steps": (whole_number, None),
    "checkpoints.every": (whole_number, 10_000),
    "checkpoints.keep": (_count, 3),
    "checkpoints.replay": (_flag, True),
    "log.to": (_logs, ["stdout", "csv"]),
    "log.every": (whole_number, 10_000),
}
REQUIRED = {
    "steps": "steps = 50_000",
    "env.id": '[env] id = "CartPole-v1"',
    "agent.name": '[agent] name = "PPO"',
}
OPEN = ("agent.", "env.options.", "evaluation.options.")


class Config(Mapping[str, Any]):
    """Checked settings by dotted key, as in `config["agent.lr"]`, with the defaults filled in.

    `source` is a TOML file, or a dict of the same form. `overrides` is a dict by dotted key, or a list of "key=value".
    """

    def __init__(
        self, source: str | os.PathLike | Mapping[str, Any], overrides: Iterable[str] | Mapping = ()
    ) -> None:
        self.name = "The config" if isinstance(source, Mapping) else str(source)
        if isinstance(source, Mapping):
            data = references.absolute(_nested(_plain(source)), Path())
        else:
            data = references.absolute(_read(path := Path(source).expanduser()), path.parent)
        overrides = [overrides] if isinstance(overrides, str) else overrides
        for key, value in (
            overrides.items() if isinstance(overrides, Mapping) else map(_override, overrides)
        ):
            _place(data, key, references.absolute(_plain(value), Path()))
        self._values = _flat(data)
        check_format(
            Path(self.name),
            {"format": "rlbook config", "version": self.get("version", 1)},
            "config",
            VERSION,
        )
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from error.__cause__

    def _check(self) -> None:
        self._refuse([key for key in self if key not in KEYS and not key.startswith(OPEN)])
        for key, example in REQUIRED.items():
            if key not in self:
                self._refuse(
                    [x for x in self if difflib.get_close_matches(x.lower(), [key], cutoff=0.85)]
                )
                raise ValueError(f"{key} is missing. Add it, as in: {example}")
        for key, (rule, default) in KEYS.items():
            if (value := self.get(key, default)) is not None:
                self._values[key] = rule(key, value)
        self._refuse([key for key in self if key.startswith("agent.") and key not in self._known()])

    def _known(self) -> list[str]:
        """Every key that could be meant."""
        known = list(KEYS)
        if isinstance(self.get("agent.name"), str):
            parameters = inspect.signature(kind := self.agent_class()).parameters
            names = [name for name, x in list(parameters.items())[1:] if x.kind != x.VAR_KEYWORD]
            if any(x.kind == x.VAR_KEYWORD for x in parameters.values()):
                names += [option.name for option in fields(kind.options_type)]
            known += [f"agent.{name}" for name in names if name != "seed"]
        return known

    def _refuse(self, unused: list[str]) -> None:
        if not unused:
            return
        key, known = unused[0], self._known()
        elsewhere = [name for name in known if name.split(".")[-1] == key.lower().split(".")[-1]]
        beside = [name for name in known if name.split(".")[:-1] == key.lower().split(".")[:-1]]
        near = difflib.get_close_matches(key.lower(), elsewhere, 1, 0)
        near = near or [
            x for x in known if x.split(".")[-1] == _FAMILIAR.get(key.lower().split(".")[-1])
        ]
        near = near or difflib.get_close_matches(key.lower(), known, 1, 0.75)
        mend = (
            f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(beside or known)}."
        )
        if not near and key.startswith("env."):
            mend += f" A keyword for the env itself is {key.replace('env.', 'env.options.', 1)!r}."
        others = f" Nor does anything use {', '.join(map(repr, unused[1:]))}." if unused[1:] else ""
        raise ValueError(f"nothing uses the key {key!r}. {mend}{others}")

    def agent_class(self) -> type[Agent]:
        name = self["agent.name"]
        kind = (
            references.resolve(name)
            if ":" in name
            else {x.lower(): y for x, y in AGENTS.items()}.get(name.lower())
        )
        if not (isinstance(kind, type) and issubclass(kind, Agent)):
            raise ValueError(
                f"agent.name is {name!r}, which is no agent. {suggest(name.upper(), AGENTS)}"
            )
        return kind

    def under(self, prefix: str) -> dict[str, Any]:
        """The settings whose keys start with `prefix`, by the rest of the key."""
        return {
            key.removeprefix(prefix): value for key, value in self.items() if key.startswith(prefix)
        }

    def env(self, *, evaluation: bool = False) -> VectorEnv:
        """A new training env, or one to evaluate on."""
        source = references.resolve(self["env.id"]) if ":" in self["env.id"] else self["env.id"]
        options = self.under("env.options.") | (
            self.under("evaluation.options.") if evaluation else {}
        )
        self._require_options(source, options)
        if "env.max_episode_steps" in self:
            options.setdefault("max_episode_steps", self["env.max_episode_steps"])
        n = min(self["env.n"], self["evaluation.episodes"]) if evaluation else self["env.n"]
        try:
            return make(source, n, backend=self["env.backend"], **options)
        except ValueError as error:
            if not isinstance(source, str) or source in gym.registry:
                raise
            raise ValueError(
                f'{self.name}: {error} For an env of your own, write "my_file.py:MyEnv".'
            ) from None

    def _require_options(self, source: Any, options: dict[str, Any]) -> None:
        entry: Any = (
            gym.registry[source].entry_point
            if isinstance(source, str) and source in gym.registry
            else source
        )
        if not options or (entry is source and not callable(source)):
            return
        parameters = inspect.signature(
            load_env_creator(entry) if isinstance(entry, str) else entry
        ).parameters
        if all(x.kind != x.VAR_KEYWORD for x in parameters.values()):
            for name in options.keys() - parameters.keys() - {"max_episode_steps"}:
                raise ValueError(
                    f"{self.name}: {self['env.id']} has no option {name!r}. {suggest(name, parameters)}"
                )

    def agent(self, env: VectorEnv) -> Agent:
        """A new agent for `env`."""
        kind, options = self.agent_class(), self.under("agent.")
        hooks = [option.name for option in fields(kind.options_type) if "hook" in option.metadata]
        del options["name"]
        try:
            for name, value in options.items():
                coded = name in (*hooks, *CODE) and isinstance(value, str) and ":" in value
                options[name] = references.resolve(value) if coded else _scheduled(name, value)
            return kind(env, seed=self.get("seed"), **options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name}: {error}") from error

    def seeded(self, seed: int | None) -> "Config":
        """A copy with this seed, or with a fresh one."""
        config = copy.copy(self)
        config._values = self._values | {"seed": seeding.resolve(seed)}
        return config

    def toml(self, folder: Path) -> str:
        """The text of a config file that lies in `folder`."""
        data = _nested({key: self[key] for key in [*KEYS, *self] if key in self})
        try:
            return tomli_w.dumps(references.relative(data, folder))
        except TypeError as error:
            raise ValueError(
                f"{self.name} holds what TOML cannot: {error}. Name code as 'my_file.py:name'."
            ) from None

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Any:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return self.toml(Path())


# What other libraries call our keys.
_FAMILIAR = FAMILIAR | {"total_timesteps": "steps", "n_envs": "n", "num_envs": "n", "copies": "n"}


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no config file at {path.absolute()}. Check the path.")
    if path.stat().st_size > LARGEST:
        raise ValueError(
            f"{path} is over 1 MB, which is too large for a config file. Check the path."
        )
    text = path.read_text(encoding_of(path), errors="replace")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        mend = (
            "Use straight quotes."
            if "“" in text or "‘" in text
            else "Quote text, and write true, false and 0.5."
        )
        raise ValueError(f"{path} is not valid TOML: {error}. {mend}") from None


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise ValueError(f"An override is key=value, as in agent.lr=1e-3, not {text!r}.")
    try:
        return key, tomllib.loads(f"x = {value.lower() if value in ('True', 'False') else value}")[
            "x"
        ]
    except tomllib.TOMLDecodeError:
        return key, value  # the shell has taken its quotes


def _place(data: dict[str, Any], key: str, value: Any) -> None:
    *tables, last = key.split(".")
    for table in tables:
        if not isinstance(data := data.setdefault(table, {}), dict):
            raise ValueError(
                f"{key} cannot be set, because {table} is {data!r} and not a table. Set {table} itself."
            )
    data[last] = value


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in values.items():
        _place(data, key, value)
    return data


def _flat(data: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. An option of the agent or the env stays whole, even if it is a table."""
    flat: dict[str, Any] = {}
    for name, value in data.items():
        if (
            isinstance(value, dict)
            and prefix not in OPEN
            and (value or any(f"{prefix}{name}." in x for x in (*KEYS, *OPEN)))
        ):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _plain(value: Any) -> Any:
    """Python's values as TOML would give them."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) is Linear:
        return arguments_of(value)
    if isinstance(value, Linear):
        raise ValueError(
            f"A config cannot hold the code of {type(value).__name__}. Use Linear itself, or rl.train."
        )
    return value.item() if hasattr(value, "dtype") else value


def _scheduled(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if not value.keys() & {"start", "end"}:
        return {key: _scheduled(f"{name}.{key}", item) for key, item in value.items()}
    if value.keys() - {"after"} != {"start", "end", "steps"}:
        raise ValueError(
            f"The schedule of {name} needs just start, end and steps, and may have after. It has {', '.join(value)}."
        )
    return Linear(**value)
