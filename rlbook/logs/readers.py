"""From a log, or a folder that holds one run's logs, to a History."""

import os
import re
from pathlib import Path

from rlbook.history import History
from rlbook.logs import events, parsers
from rlbook.logs.monitors import read_monitors
from rlbook.logs.names import exported_name, with_our_names
from rlbook.logs.points import Found
from rlbook.logs.tables import Kind, is_log, open_table
from rlbook.training.checkpoint import stored_history

TABLE_SUFFIXES = (".csv", ".tsv")
HIDDEN = (".", "~$")  # the second starts the name of a spreadsheet's lock file
COPIED_MONITOR = r".*monitor( \(\d+\)| - copy| copy( \d+)?)\.csv"  # as browsers and systems name it
MAX_LISTED = 8  # names in a message

Group = list[Path]
"""Files that are read together: a run's monitor files, its event files, or any other one alone."""


def read_history(
    path: str | os.PathLike, *, metric: str | None = None, max_megabytes: float = 256
) -> History:
    """The history in a log file, or in a folder with one run's logs.

    It reads our log.csv and checkpoints, monitor.csv, progress files, evaluations.npz,
    TensorBoard's event files and its CSV export, also after a spreadsheet has saved them. Other
    libraries' returns and diagnostics are given our names too.

    Args:
        path: The file or the folder.
        metric: What an export from TensorBoard holds, since its columns do not say. By default the
            file's name tells, or else it is called "value".
        max_megabytes: Larger logs are refused.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no log at {path.absolute()}. Check the path.")
    groups = _logs_in(path) if path.is_dir() else [[path]]
    megabytes = sum(file.stat().st_size for files in groups for file in files) / 1e6
    if megabytes > max_megabytes:
        raise ValueError(
            f"{path} holds {megabytes:,.4g} MB of logs, and the limit is {max_megabytes:g} MB. "
            "If it is the right one, raise max_megabytes."
        )

    found: Found = {}
    for files in groups:  # what a later group has replaces what an earlier one has
        read = with_our_names(_read(files, path, metric, max_megabytes))
        found |= {name: series for name, series in read.items() if len(series)}
    history = History()
    for name in list(found):
        history.extend(name, found.pop(name))
    return history


def _read(files: Group, asked: Path, metric: str | None, max_megabytes: float) -> Found:
    first = files[0]
    if not first.is_file():
        raise ValueError(f"{first} is not an ordinary file. Check the path.")
    if "tfevents" in first.name:
        return events.read_events(first if first == asked else first.parent)
    if first.suffix == ".safetensors":
        return dict(stored_history(first))
    if first.suffix.lower() == ".npz":
        return parsers.read_evaluations(first, max_megabytes * 1e6)
    return _read_tables(files, metric)


def _read_tables(files: Group, metric: str | None) -> Found:
    opened = [open_table(file) for file in files]
    others = [table for kind, table in opened if kind is not Kind.MONITOR]
    if not others:
        return read_monitors([table for _, table in opened])
    if len(files) > 1:
        raise ValueError(
            f"{others[0].path} is named like a monitor file, but has no columns r, l and t. "
            "Move or rename it."
        )

    kind, table = opened[0]
    if kind is Kind.OWN:
        return parsers.read_own(table)
    if kind is Kind.EXPORT:
        return parsers.read_export(table, metric or exported_name(table.path))
    return parsers.read_progress(table)


def _logs_in(folder: Path) -> list[Group]:
    """The logs with the usual names, or else the folder's only table, or the only run inside it."""
    if groups := _usual_logs(folder):
        return groups

    choices = {file: [[file]] for file in _files(folder) if file.suffix.lower() in TABLE_SUFFIXES}
    for inner in sorted(folder.iterdir()):
        if not inner.is_dir() or inner.name.startswith("."):
            continue
        if groups := _usual_logs(inner):
            choices[inner] = groups

    if not choices:
        raise ValueError(
            f"{folder} holds no log: no CSV file and no TensorBoard events. Check the path."
        )
    if len(choices) > 1:
        names = ", ".join(path.name for path in list(choices)[:MAX_LISTED])
        raise ValueError(
            f"{folder} holds {len(choices)} logs or runs: {names}. Give the path of one."
        )
    (groups,) = choices.values()
    return groups


def _usual_logs(folder: Path) -> list[Group]:
    own = _named(folder, r"log\.csv")
    progress = _progress_file(folder)
    if own and progress:
        raise ValueError(
            f"{folder} holds both {own[0].name} and {progress[0].name}. Give the path of one."
        )
    if own:
        return [own]
    groups = [
        progress or _named(folder, ".*tfevents.*"),
        _monitor_files(folder),
        _named(folder, r"evaluations\.npz"),
    ]
    return [files for files in groups if files]


def _progress_file(folder: Path) -> Group:
    files = _named(folder, r"progress\.csv")
    if not files:
        # Spinning Up's log has a name that anyone's notes might have.
        files = [file for file in _named(folder, r"progress\.txt") if is_log(file)]
    return files[:1]


def _monitor_files(folder: Path) -> Group:
    """They will be merged, so one that may not belong with the others is refused."""
    copies = _named(folder, COPIED_MONITOR)
    if copies:
        raise ValueError(
            f"{copies[0]} may be a second copy of a monitor file, or more episodes. "
            "Move it out of the folder, or give it a name that ends in monitor.csv."
        )
    files = _named(folder, r".*monitor\.csv")
    evaluations = [file for file in files if re.search("eval|test|valid", file.name, re.IGNORECASE)]
    if 0 < len(evaluations) < len(files):
        raise ValueError(
            f"{evaluations[0]} seems to hold an evaluation's episodes, which would be merged with "
            "those of the training. Move it out of the folder, or rename it if they belong there."
        )
    return files


def _named(folder: Path, pattern: str) -> list[Path]:
    return [file for file in _files(folder) if re.fullmatch(pattern, file.name, re.IGNORECASE)]


def _files(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.is_file() and not path.name.startswith(HIDDEN)]
