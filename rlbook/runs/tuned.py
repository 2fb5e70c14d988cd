"""The tuned configs that come with rlbook, which are found by name."""

import os
from pathlib import Path

from rlbook._utils.checks import suggest

FOLDER = Path(__file__).with_name("configs")


def results() -> dict[str, str]:
    """By name, what each config was measured to reach. That is its file's first line."""
    found = {}
    for path in sorted(FOLDER.glob("*.toml")):
        first_line = path.read_text(encoding="utf-8").partition("\n")[0]
        found[path.stem] = first_line.removeprefix("# ")
    return found


def path_of(source: str | os.PathLike) -> Path:
    """The file that `source` stands for. One of the user's own comes before a tuned config."""
    path = Path(source).expanduser()
    is_bare_name = os.fspath(source) == path.stem
    if path.exists() or not is_bare_name:
        return path

    own = path.with_suffix(".toml")
    if own.exists():  # it may be an edited copy, which is not to be passed over in silence
        raise FileNotFoundError(
            f"There is no config file at {path.absolute()}. Did you mean {own}?"
        )
    if path.name not in results():
        raise FileNotFoundError(
            f"There is no config file at {path.absolute()}, and no tuned config of that name. "
            f"{suggest(path.name, results())}"
        )
    return FOLDER / f"{path.name}.toml"
