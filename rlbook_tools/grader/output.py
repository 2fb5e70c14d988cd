"""The folder that a grading goes into. An earlier one moves aside whole: the two are never mixed.

A new grading reaches its place by renames alone. The folders that exist say how far it has got, so
whichever run comes next can finish the move.

    DRAFT     the new grading, while it is written. It is thrown away if the run stops.
    READY     it is complete, and the old files are moving into LEAVING.
    ARRIVING  they are all out of the way, and the new files are moving in.
    LEAVING   the old grading, until it is renamed to earlier/N.
"""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlbook._utils.files import locked

OURS = [  # all that a grading may consist of
    "grades.csv",
    "mistakes.csv",
    "canvas.csv",
    "moodle.csv",
    "results.json",
    "index.html",
    "feedback",
    "gradescope",
    "grading.json",
]
DRAFT = ".draft"
READY = ".ready"
ARRIVING = ".arriving"
LEAVING = ".leaving"
EARLIER = "earlier"
SCRATCH = ".scratch"


@contextmanager
def held(out: Path) -> Iterator[Path]:
    """Keep other graders out of `out`, and yield a scratch folder in it."""
    if out.is_file():
        raise ValueError(f"{out} is a file. Give a folder for --out.")
    refusal = f"Another rlbook grade is writing into {out}. Wait for it, or give another --out."
    with _removed_if_unused(out), locked(out / ".lock", refusal):
        _move_in(out)  # finishes what a stopped run left half done
        _refuse_others_files(out)
        _clear(out)
        try:
            (out / SCRATCH).mkdir()
            yield out / SCRATCH
        finally:
            _clear(out)


def publish(out: Path) -> Path | None:
    """Put the finished draft in place. Returns where an earlier grading now is, if anywhere."""
    (out / DRAFT).rename(out / READY)
    return _move_in(out)


@contextmanager
def _removed_if_unused(out: Path) -> Iterator[None]:
    """Afterwards, remove the folders that were made for `out` and are still empty."""
    new_folders = [path for path in (out, *out.parents) if not path.exists()]
    try:
        yield
    finally:
        for path in new_folders:
            if not path.is_dir() or any(path.iterdir()):
                break
            path.rmdir()


def _refuse_others_files(out: Path) -> None:
    if (out / "grading.json").exists():
        return
    for name in OURS:
        if (out / name).exists():
            raise ValueError(
                f"{out} has a {name} that rlbook did not write. Give another folder for --out."
            )


def _clear(out: Path) -> None:
    for name in (SCRATCH, DRAFT):
        shutil.rmtree(out / name, ignore_errors=True)


def _move_in(out: Path) -> Path | None:
    """Take each step that is still to be taken. Returns where it has put an earlier grading."""
    earlier = None
    try:
        if (out / READY).exists():
            _move_old_files_out(out)
            (out / READY).rename(out / ARRIVING)
        if (out / LEAVING).exists():
            earlier = _next_earlier_folder(out)
            (out / LEAVING).rename(earlier)
        if (out / ARRIVING).exists():
            for path in sorted((out / ARRIVING).iterdir()):
                path.rename(out / path.name)
            (out / ARRIVING).rmdir()
    except OSError as error:
        raise ValueError(
            f"The new marks could not be moved into {out} ({error}). Nothing is lost. "
            "Close any of its files that a spreadsheet has open, and grade again."
        ) from None
    return earlier


def _move_old_files_out(out: Path) -> None:
    for name in OURS:
        if (out / name).exists():
            (out / LEAVING).mkdir(exist_ok=True)
            (out / name).rename(out / LEAVING / name)


def _next_earlier_folder(out: Path) -> Path:
    (out / EARLIER).mkdir(exist_ok=True)
    numbered = (out / EARLIER / str(number) for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())
