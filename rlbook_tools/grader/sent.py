"""The files in a folder or a zip of submissions."""

import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from rlbook._utils.files import ZIP_ERRORS
from rlbook_tools.grader.output import OURS

MOST_FILES = 100_000
LARGEST = 50_000_000  # bytes in a notebook, or in a zip that a student sent
NOTEBOOK = re.compile(r"\.ipynb(\.json|\.txt)?$", re.I)  # a browser may add an ending
LITTER = {"__MACOSX", "__pycache__", "site-packages", "Thumbs.db", "desktop.ini"}
UNREADABLE = (OSError, EOFError, ValueError, *ZIP_ERRORS)


class TooLarge(ValueError):
    pass


class File(NamedTuple):
    """An empty folder stands as a file in it with no name."""

    parts: tuple[str, ...]
    open: Callable[[], IO[Any]] = io.BytesIO
    size: int = 0

    @classmethod
    def at(cls, path: Path, folders: tuple[str, ...] = ()) -> "File":
        """One on disk, in these folders of the submissions. A broken link is left for `read` to report."""
        return cls(
            (*folders, path.name),
            partial(path.open, "rb"),
            path.stat().st_size if path.exists() else 0,
        )

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def stem(self) -> str:
        return NOTEBOOK.sub("", self.name) if self.is_notebook else PurePosixPath(self.name).stem

    @property
    def is_notebook(self) -> bool:
        return bool(NOTEBOOK.search(self.name))

    @property
    def is_zip(self) -> bool:
        return self.name.lower().endswith(".zip")

    def read(self) -> bytes:
        try:
            with self.open() as file:
                content = file.read(
                    LARGEST + 1
                )  # a zip's own word on the size is not to be trusted
        except UNREADABLE as error:
            raise ValueError(f"{self.name} cannot be read: {error}. Send it again.") from None
        if len(content) > LARGEST:
            raise TooLarge(
                f"{self.name} is over {LARGEST // 10**6} MB. Clear its outputs, and send it again."
            )
        return content

    def unzipped(self) -> list["File"]:
        """A zip's members, as if it were a folder."""
        members = _members(io.BytesIO(self.read()), self.name, ExitStack())
        return [member._replace(parts=(*self.parts, *member.parts)) for member in members]


def files_at(path: Path, stack: ExitStack, own: list[Path], remarks: list[str]) -> list[File]:
    """A zip stays open until `stack` closes. The instructor's `own` files and folders are passed over."""
    if not path.exists():
        raise FileNotFoundError(f"There are no submissions at {path.absolute()}. Check the path.")
    if path.is_dir():
        return list(_walk(path, [x.resolve() for x in own], remarks))
    if NOTEBOOK.search(path.name):
        return [File.at(path)]
    return _members(path, str(path), stack)


def _is_wanted(name: str) -> bool:
    return name not in LITTER and (
        not name.startswith(".") or (name[:2] != "._" and bool(NOTEBOOK.search(name)))
    )


def _walk(root: Path, own: list[Path], remarks: list[str]) -> Iterator[File]:
    count = 0
    for folder, inner, names in os.walk(root, onerror=_refuse):
        here = Path(folder)
        parts = here.relative_to(root).parts
        if (count := count + len(names) + len(inner)) > MOST_FILES:
            raise ValueError(f"{root} holds over {MOST_FILES:,} files. Check the path.")
        kept = [
            x for x in sorted([*inner, *names]) if _is_wanted(x) and (here / x).resolve() not in own
        ]
        inner.clear()
        if parts and not kept and not any(x.is_relative_to(here.resolve()) for x in own):
            yield File((*parts, ""))
        for path in (here / name for name in kept):
            if path.is_symlink():  # it could lead to someone else's work
                remarks.append(
                    f"{path.relative_to(root)} is a link, which is not followed. Put a copy there."
                )
                yield File((*parts, path.name), partial(_refuse, OSError("it is a link")))
            elif _is_a_grading(path):
                remarks.append(
                    f"{path.relative_to(root)} is an earlier grading, and no submission."
                )
            elif path.is_dir():
                inner.append(path.name)
            elif path.is_file():
                yield File.at(path, parts)


def _refuse(error: OSError) -> Any:
    raise error


def _is_a_grading(folder: Path) -> bool:
    """A student's folder may hold one too, among other things."""
    try:
        record = json.loads((folder / "grading.json").read_bytes())
        return (
            record["format"] == "rlbook grading"
            and (folder / "grades.csv").exists()
            and all(x.name in [*OURS, "earlier"] or x.name[0] == "." for x in folder.iterdir())
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _members(source: Path | IO[bytes], name: str, stack: ExitStack) -> list[File]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(source))
    except UNREADABLE as error:
        raise ValueError(
            f"{name} is damaged, or is neither a zip nor a notebook ({error})."
        ) from None
    if len(archive.infolist()) > MOST_FILES:
        raise TooLarge(f"{name} holds over {MOST_FILES:,} files. Leave out all but the notebooks.")
    files, folders = [], []
    for member in archive.infolist():
        parts = tuple(
            part for part in re.split(r"[/\\]", _name(member)) if part not in ("", ".", "..")
        )
        if not parts or not all(map(_is_wanted, parts)):
            continue
        if member.filename.endswith(("/", "\\")):
            folders.append(parts)
        else:
            files.append(File(parts, partial(archive.open, member), member.file_size))
    filled = {
        parts[:end] for parts in [*folders, *(x.parts for x in files)] for end in range(len(parts))
    }
    return files + [File((*parts, "")) for parts in folders if parts not in filled]


def _name(member: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 names without the flag that says so."""
    try:
        return (
            member.filename
            if member.flag_bits & 0x800
            else member.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return member.filename
