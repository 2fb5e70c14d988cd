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
from typing import IO, NamedTuple, NoReturn

from rlbook._utils.files import ZIP_ERRORS
from rlbook_tools.grader import output

MOST_FILES = 100_000
LARGEST = 50_000_000  # bytes in a notebook, or in a zip that a student sent
NOTEBOOK = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)  # a browser may add an ending
LITTER = {"__MACOSX", "__pycache__", "site-packages", "Thumbs.db", "desktop.ini"}
UNREADABLE = (OSError, EOFError, ValueError, *ZIP_ERRORS)
UTF8_FLAG = 0x800  # on a zip's member, it says that the name is UTF-8 and not cp437


class TooLarge(ValueError):
    """A submission is over a limit. Its row says so, and the class is still marked."""


class File(NamedTuple):
    """A file on disk or in a zip. `parts` are its path among the submissions.

    An empty folder stands as a file in it with no name, so that its student still gets a row.
    """

    parts: tuple[str, ...]
    open: Callable[[], IO[bytes]] = io.BytesIO
    size: int = 0

    @classmethod
    def at(cls, path: Path, folders: tuple[str, ...] = ()) -> "File":
        """One on disk, in these folders of the submissions."""
        size = path.stat().st_size if path.exists() else 0  # `read` reports a broken link
        return cls((*folders, path.name), lambda: path.open("rb"), size)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def folders(self) -> tuple[str, ...]:
        return self.parts[:-1]

    @property
    def top(self) -> str:
        """Its outermost folder, or its own name if it is in none."""
        return self.parts[0]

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

    @property
    def is_work(self) -> bool:
        """Whether it may hold something to mark."""
        return self.is_notebook or self.is_zip

    def without_top(self) -> "File":
        """The same file, as seen from inside its outermost folder."""
        return self._replace(parts=self.parts[1:])

    def read(self) -> bytes:
        """Its content. A failure is a ValueError, whose text is meant for the student."""
        try:
            with self.open() as file:
                content = file.read(LARGEST + 1)  # the size that a zip states may be wrong
        except UNREADABLE as error:
            raise ValueError(f"{self.name} cannot be read: {error}. Send it again.") from None
        if len(content) > LARGEST:
            raise TooLarge(
                f"{self.name} is over {LARGEST // 10**6} MB. Clear its outputs, and send it again."
            )
        return content

    def unzipped(self) -> list["File"]:
        """A zip's members, as if it were a folder."""
        archive = _open_zip(io.BytesIO(self.read()), self.name)  # in memory, so it is never closed
        members = _members(archive, self.name)
        return [member._replace(parts=(*self.parts, *member.parts)) for member in members]


def files_at(path: Path, stack: ExitStack, skipped: list[Path], remarks: list[str]) -> list[File]:
    """The files of the submissions.

    Args:
        path: A notebook, a folder or a zip.
        stack: A zip stays open until this closes.
        skipped: The instructor's own files and folders, which may lie among the submissions.
        remarks: It gets a remark on each link, and on each earlier grading.
    """
    if not path.exists():
        raise FileNotFoundError(f"There are no submissions at {path.absolute()}. Check the path.")
    if path.is_dir():
        return list(_walk(path, [own.resolve() for own in skipped], remarks))
    if NOTEBOOK.search(path.name):
        return [File.at(path)]
    archive = stack.enter_context(_open_zip(path, str(path)))
    return _members(archive, str(path))


def _is_wanted(name: str) -> bool:
    if name in LITTER or name.startswith("._"):  # macOS keeps a file's attributes in ._NAME
        return False
    return not name.startswith(".") or bool(NOTEBOOK.search(name))


def _walk(root: Path, skipped: list[Path], remarks: list[str]) -> Iterator[File]:
    count = 0
    for folder, subfolders, filenames in os.walk(root, onerror=_raise):
        names = sorted([*subfolders, *filenames])
        count += len(names)
        if count > MOST_FILES:
            raise ValueError(f"{root} holds over {MOST_FILES:,} files. Check the path.")

        here = Path(folder)
        parts = here.relative_to(root).parts
        paths = [here / name for name in names if _is_wanted(name)]
        paths = [path for path in paths if path.resolve() not in skipped]
        if parts and not paths:
            is_instructors = any(own.is_relative_to(here.resolve()) for own in skipped)
            if not is_instructors:
                yield _empty_folder(parts)

        subfolders.clear()  # os.walk enters only those that are put back
        for path in paths:
            shown = path.relative_to(root)
            if path.is_symlink():  # it could lead to someone else's work
                remarks.append(f"{shown} is a link, which is not followed. Put a copy there.")
                yield File((*parts, path.name), partial(_raise, OSError("it is a link")))
            elif _is_a_grading(path):
                remarks.append(f"{shown} is an earlier grading, and no submission.")
            elif path.is_dir():
                subfolders.append(path.name)
            elif path.is_file():
                yield File.at(path, parts)


def _raise(error: OSError) -> NoReturn:
    raise error


def _empty_folder(parts: tuple[str, ...]) -> File:
    return File((*parts, ""))


def _is_a_grading(folder: Path) -> bool:
    """Whether it holds a grading and nothing else. A student's folder may hold one among more."""
    try:
        record = json.loads((folder / "grading.json").read_bytes())
        if record["format"] != "rlbook grading":
            return False
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return (folder / "grades.csv").exists() and names <= {*output.OURS, output.EARLIER}


def _open_zip(source: Path | IO[bytes], name: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source)
    except UNREADABLE as error:
        raise ValueError(
            f"{name} is damaged, or is neither a zip nor a notebook ({error})."
        ) from None


def _members(archive: zipfile.ZipFile, name: str) -> list[File]:
    if len(archive.infolist()) > MOST_FILES:
        raise TooLarge(f"{name} holds over {MOST_FILES:,} files. Leave out all but the notebooks.")
    files = []
    folders = []
    for member in archive.infolist():
        parts = _parts_of(member)
        if not parts or not all(map(_is_wanted, parts)):
            continue
        if member.filename.endswith(("/", "\\")):
            folders.append(parts)
        else:
            files.append(File(parts, partial(archive.open, member), member.file_size))

    paths = folders + [file.parts for file in files]
    parents = {parts[:end] for parts in paths for end in range(len(parts))}
    return files + [_empty_folder(parts) for parts in folders if parts not in parents]


def _parts_of(member: zipfile.ZipInfo) -> tuple[str, ...]:
    """A member's path, with nothing in it that could lead out of a folder."""
    parts = re.split(r"[/\\]", _decoded_name(member))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _decoded_name(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & UTF8_FLAG:
        return member.filename
    try:  # many programs write UTF-8 names without the flag that says so
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename
