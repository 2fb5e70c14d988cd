"""A run's settings, from a TOML file and overrides. Every key is either used or refused."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from inspect import Parameter
from pathlib import Path
from typing import Any

import gymnasium as gym
import tomli_w
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from rlbook._utils import seeding
from rlbook._utils.checks import suggest
from rlbook._utils.files import check_format
from rlbook.agents import AGENTS
from rlbook.agents.base.agent import Agent
from rlbook.envs.factory import Source, make
from rlbook.runs import references, toml_data, tuned
from rlbook.runs.keys import KEYS, OPTION_TABLES, REQUIRED, VERSION, advice_on, is_misspelling
from rlbook.runs.toml_data import Overrides

CODE_OPTIONS = ("model", "torso", "memory", "cost")  # like hooks, they may name the user's own code

ConfigSource = str | os.PathLike | Mapping[str, object]


class Config(Mapping[str, Any]):
    """Checked settings by dotted key, as in `config["agent.lr"]`, with the defaults filled in.

    Args:
        source: A TOML file, the name of a tuned config, or a dict of the same form.
        overrides: A dict by dotted key, or a list of "key=value".
    """

    def __init__(self, source: ConfigSource, overrides: Overrides = ()) -> None:
        # A path to the user's code counts from the config file, or else from the working folder.
        if isinstance(source, Mapping):
            self.name = "The config"
            data = references.absolute(toml_data.nested(toml_data.from_python(source)), Path())
        else:
            self.name = str(source)
            path = tuned.path_of(source)
            data = references.absolute(toml_data.read(path), path.parent)
        for key, value in toml_data.parse_overrides(overrides):
            toml_data.place(data, key, references.absolute({key: value}, Path())[key])
        self._values = toml_data.flat(data)

        header = {"format": "rlbook config", "version": self.get("version", 1)}
        check_format(Path(self.name), header, "config", VERSION)
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from error.__cause__

    def under(self, prefix: str) -> dict[str, Any]:
        """The settings whose keys start with `prefix`, by the rest of the key."""
        return {key.removeprefix(prefix): self[key] for key in self if key.startswith(prefix)}

    def env(self, *, evaluation: bool = False) -> VectorEnv:
        """A new training env, or one to evaluate on."""
        source = self["env.id"]
        if ":" in source:
            source = references.resolve(source)
        n = self["env.n"]
        options = self.under("env.options.")
        if evaluation:
            n = min(n, self["evaluation.episodes"])
            options |= self.under("evaluation.options.")
        self._check_env_options(source, options)
        if "env.max_episode_steps" in self:
            options.setdefault("max_episode_steps", self["env.max_episode_steps"])

        try:
            return make(source, n, backend=self["env.backend"], **options)
        except ValueError as error:
            if isinstance(source, str) and source not in gym.registry:
                raise ValueError(
                    f'{self.name}: {error} For an env of your own, write "my_file.py:MyEnv".'
                ) from None
            raise

    def agent(self, env: VectorEnv) -> Agent:
        """A new agent for `env`."""
        kind = self.agent_class()
        hooks = [option.name for option in fields(kind.options_type) if "hook" in option.metadata]
        options = self.under("agent.")
        del options["name"]
        try:
            for name, value in options.items():
                may_be_code = name in (*hooks, *CODE_OPTIONS, *kind.options_type.schedulable())
                if may_be_code and isinstance(value, str) and ":" in value:
                    options[name] = references.resolve(value)
                else:
                    options[name] = toml_data.with_schedules(name, value)
            return kind(env, seed=self.get("seed"), **options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name}: {error}") from error

    def agent_class(self) -> type[Agent]:
        """The user's own class, or one of the library's in any letter case."""
        name = self["agent.name"]
        if ":" in name:
            kind = references.resolve(name)
        else:
            kind = {known.lower(): agent for known, agent in AGENTS.items()}.get(name.lower())
        if not (isinstance(kind, type) and issubclass(kind, Agent)):
            raise ValueError(
                f"agent.name is {name!r}, which is no agent. {suggest(name.upper(), AGENTS)}"
            )
        return kind

    def seeded(self, seed: int | None) -> "Config":
        """A copy with this seed, or with a fresh one."""
        config = copy.copy(self)
        config._values = self._values | {"seed": seeding.resolve(seed)}
        return config

    def toml(self, folder: Path) -> str:
        """The text of a config file that lies in `folder`."""
        ordered = {key: self[key] for key in [*KEYS, *self] if key in self}
        data = references.relative(toml_data.nested(ordered), folder)
        try:
            return tomli_w.dumps(data)
        except TypeError as error:
            raise ValueError(
                f"{self.name} holds what TOML cannot: {error}. Name code as 'my_file.py:name'."
            ) from None

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return self.toml(Path())

    def _check(self) -> None:
        """Refuse what is unknown, missing or wrong, and fill in the defaults."""
        self._refuse([key for key in self if key not in KEYS and not key.startswith(OPTION_TABLES)])
        for key, example in REQUIRED.items():
            if key not in self:
                self._refuse([given for given in self if is_misspelling(given, key)])
                raise ValueError(f"{key} is missing. Add it, as in: {example}")
        for key, (rule, default) in KEYS.items():
            value = self.get(key, default)
            if value is not None:
                self._values[key] = rule(key, value)
        known = self._known_keys()
        self._refuse([key for key in self if key.startswith("agent.") and key not in known])

    def _known_keys(self) -> list[str]:
        if not isinstance(self.get("agent.name"), str):
            return list(KEYS)
        names = _keywords_of(self.agent_class())
        return [*KEYS, *(f"agent.{name}" for name in names if name != "seed")]

    def _refuse(self, unused: list[str]) -> None:
        if not unused:
            return
        first, *others = unused
        message = f"nothing uses the key {first!r}. {advice_on(first, self._known_keys())}"
        if others:
            message += f" Nor does anything use {', '.join(map(repr, others))}."
        raise ValueError(message)

    def _check_env_options(self, source: Source, options: Mapping[str, object]) -> None:
        creator = _creator_of(source) if options else None
        if creator is None:
            return
        parameters = inspect.signature(creator).parameters
        if _takes_any_keyword(parameters.values()):
            return
        for name in options:
            if name not in parameters and name != "max_episode_steps":
                raise ValueError(
                    f"{self.name}: {self['env.id']} has no option {name!r}. "
                    f"{suggest(name, parameters)}"
                )


def _keywords_of(kind: type[Agent]) -> list[str]:
    """What an agent takes after the env."""
    parameters = list(inspect.signature(kind).parameters.values())
    names = [x.name for x in parameters[1:] if x.kind != Parameter.VAR_KEYWORD]
    if _takes_any_keyword(parameters):
        names += [option.name for option in fields(kind.options_type)]
    return names


def _takes_any_keyword(parameters: Iterable[Parameter]) -> bool:
    return any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters)


def _creator_of(source: Source) -> Callable[..., object] | None:
    """The class or function that builds an env. If there is none, `make` will say so."""
    if callable(source):
        return source
    if not isinstance(source, str) or source not in gym.registry:
        return None
    entry_point = gym.registry[source].entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
