"""The keys of a config file, and what to say about one that is none of them."""

from difflib import get_close_matches
from typing import NamedTuple

from rlbook._utils import seeding
from rlbook._utils.checks import suggest, whole_number
from rlbook.agents.base.options import FAMILIAR
from rlbook.rules import Rule

VERSION = 1
LOGS = ("stdout", "csv", "tensorboard")


class Key(NamedTuple):
    rule: Rule
    default: object = None  # None leaves the key out


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text in quotes, not {value!r}.")
    return value


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return value


def _zero_or_more(name: str, value: object) -> int:
    return whole_number(name, value, least=0)


def _seed(name: str, value: object) -> int:
    return seeding.resolve(value)


def _logs(name: str, value: object) -> list[str]:
    chosen: list = value if isinstance(value, list) else [value]
    for log in chosen:
        if log not in LOGS:
            raise ValueError(f"{name} has {log!r}, which is no kind of log. {suggest(log, LOGS)}")
    return list(dict.fromkeys(chosen))  # each once


KEYS = {
    "version": Key(whole_number, VERSION),
    "steps": Key(whole_number),
    "seed": Key(_seed),
    "data": Key(_text),
    "env.id": Key(_text),
    "env.n": Key(whole_number, 1),
    "env.backend": Key(_text, "sync"),
    "env.max_episode_steps": Key(whole_number),
    "agent.name": Key(_text),
    "evaluation.every": Key(_zero_or_more, 10_000),
    "evaluation.episodes": Key(whole_number, 20),
    "evaluation.explore": Key(_flag, False),
    "evaluation.max_steps": Key(whole_number),
    "checkpoints.every": Key(whole_number, 10_000),
    "checkpoints.keep": Key(_zero_or_more, 3),
    "checkpoints.replay": Key(_flag, True),
    "log.to": Key(_logs, ["stdout", "csv"]),
    "log.every": Key(whole_number, 10_000),
}

# Each with an example, for the message if it is missing.
REQUIRED = {
    "steps": "steps = 50_000",
    "env.id": '[env] id = "CartPole-v1"',
    "agent.name": '[agent] name = "PPO"',
}

# The tables whose keys are the agent's or the env's own options.
OPTION_TABLES = ("agent.", "env.options.", "evaluation.options.")

# What other libraries call a key, and what it is called here.
OTHER_NAMES = FAMILIAR | {"total_timesteps": "steps", "n_envs": "n", "num_envs": "n", "copies": "n"}


def is_misspelling(word: str, key: str) -> bool:
    return bool(get_close_matches(word.lower(), [key], cutoff=0.85))


def advice_on(key: str, known: list[str]) -> str:
    """What to write in place of a key that nothing uses."""
    meant = _meant_by(key.lower(), known)
    if meant is not None:
        return f"Did you mean {meant!r}?"
    neighbors = [name for name in known if _table(name) == _table(key.lower())]
    advice = f"Choose from: {', '.join(neighbors or known)}."
    if key.startswith("env."):
        as_option = key.replace("env.", "env.options.", 1)
        advice += f" A keyword for the env itself is {as_option!r}."
    return advice


def _meant_by(key: str, known: list[str]) -> str | None:
    """The same name in another table, or our word for another library's, or a close spelling."""
    same_name = [name for name in known if _last(name) == _last(key)]
    guesses = [
        *get_close_matches(key, same_name, n=1, cutoff=0),
        *(name for name in known if _last(name) == OTHER_NAMES.get(_last(key))),
        *get_close_matches(key, known, n=1, cutoff=0.75),
    ]
    return guesses[0] if guesses else None


def _table(key: str) -> list[str]:
    return key.split(".")[:-1]


def _last(key: str) -> str:
    return key.split(".")[-1]
