"""A config's data before it is checked: read from TOML or Python, and nested or by dotted key."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlbook._utils.tables import encoding_of
from rlbook.runs.keys import KEYS, OPTION_TABLES
from rlbook.schedules import Cosine, Linear, Piecewise, Ramp, arguments_of, is_data

MAX_BYTES = 1_000_000

Data = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, object]


def read(path: Path) -> Data:
    if not path.is_file():
        raise FileNotFoundError(f"There is no config file at {path.absolute()}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is over 1 MB, which is too large for a config file. Check the path."
        )
    text = path.read_text(encoding_of(path), errors="replace")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if "“" in text or "‘" in text:
            fix = "Use straight quotes."
        else:
            fix = "Quote text, and write true, false and 0.5."
        raise ValueError(f"{path} is not valid TOML: {error}. {fix}") from None


def from_python(value: Any) -> Any:
    """Python's values as TOML would give them."""
    if isinstance(value, Mapping):
        return {key: from_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_python(item) for item in value]
    if is_data(value):
        return arguments_of(value) | ({"kind": "cosine"} if type(value) is Cosine else {})
    if isinstance(value, Ramp | Piecewise):
        raise ValueError(
            f"A config cannot hold the code of {type(value).__name__}. "
            "Use Linear itself, name your own as 'my_file.py:name', or use rl.train."
        )
    if hasattr(value, "dtype"):  # a number of NumPy's or torch's
        return value.item()
    return value


def with_schedules(name: str, value: Any) -> Any:
    """An agent's option, in which each table with a start, an end or points is now a schedule."""
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("points"), list):  # a reward stream may have that name too
        if value.keys() - {"points", "hold"}:
            raise ValueError(
                f"The schedule of {name} has points, and may have hold. It has {', '.join(value)}."
            )
        return Piecewise(**value)
    if "start" not in value and "end" not in value:
        return {key: with_schedules(f"{name}.{key}", item) for key, item in value.items()}

    arguments = dict(value)
    kind = arguments.pop("kind", "linear")
    if kind not in ("linear", "cosine"):
        raise ValueError(f'The kind of {name}\'s schedule is "linear" or "cosine", not {kind!r}.')
    if arguments.keys() - {"after"} != {"start", "end", "steps"}:
        raise ValueError(
            f"The schedule of {name} needs just start, end and steps, and may have after and kind. "
            f"It has {', '.join(value)}."
        )
    return Cosine(**arguments) if kind == "cosine" else Linear(**arguments)


def parse_overrides(overrides: Overrides) -> Iterator[tuple[str, object]]:
    """The dotted key and the value of each."""
    if isinstance(overrides, str):
        overrides = [overrides]
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    for key, value in pairs:
        yield key, from_python(value)


def _parse_override(text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise ValueError(f"An override is key=value, as in agent.lr=1e-3, not {text!r}.")
    if value in ("True", "False"):
        value = value.lower()
    try:
        return key, tomllib.loads(f"x = {value}")["x"]
    except tomllib.TOMLDecodeError:
        return key, value  # text, whose quotes the shell has taken


def place(data: Data, key: str, value: object) -> None:
    """Set a dotted key in nested data."""
    *tables, last = key.split(".")
    for table in tables:
        data = data.setdefault(table, {})
        if not isinstance(data, dict):
            raise ValueError(
                f"{key} cannot be set, because {table} is {data!r} and not a table. "
                f"Set {table} itself."
            )
    data[last] = value


def nested(values: Mapping[str, object]) -> Data:
    data: Data = {}
    for key, value in values.items():
        place(data, key, value)
    return data


def flat(data: Data, prefix: str = "") -> Data:
    """By dotted key. An option of the agent or the env stays whole, even if it is a table."""
    values: Data = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        is_table = isinstance(value, dict) and prefix not in OPTION_TABLES
        # An empty table that is none of ours stays as a key, so that it is refused.
        if is_table and (value or _is_known_table(key)):
            values |= flat(value, f"{key}.")
        else:
            values[key] = value
    return values


def _is_known_table(key: str) -> bool:
    return any(f"{key}." in known for known in (*KEYS, *OPTION_TABLES))
