"""Exercise notebooks on their way to a learner, whose own work is never written over."""

import io
import itertools
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rlbook._utils.files import ZIP_ERRORS, write_atomically
from rlbook.course import book
from rlbook_tools import editions, leaks
from rlbook_tools.notebooks import generate, to_bytes

LARGEST = 20_000_000  # bytes of notebooks in a zip
README = "README.txt"
NOTE = (
    b"These are exercise notebooks for rlbook. Once it is installed, open them with\n\n"
    b"    rlbook start workbook --from THIS_FOLDER_OR_ZIP\n\n"
    b"That copies them into the folder workbook. Do the same with each later hand-out: "
    b"it never writes over your answers,\n"
    b"as unpacking a zip on top of them would. `rlbook progress` shows which exercises pass.\n"
)
# What the manual writes where an address belongs, or nothing at all.
PLACEHOLDER = re.compile(r"(git\+)?(URL|ADDRESS|SOURCE|<.*>|)", re.IGNORECASE)

Notebooks = dict[str, bytes]  # by file name


@dataclass
class Delivery:
    """The notebooks that `hand_out` put into a folder.

    written  It was not there, or was an older edition that nobody had touched.
    updated  An older edition has work in it. That stays, and this one beside it has a copy.
    """

    written: list[Path] = field(default_factory=list)
    updated: list[Path] = field(default_factory=list)


def blank(chosen: Iterable[str] = (), install: str | None = None) -> Notebooks:
    """Exercise notebooks, with no solutions.

    Args:
        chosen: Chapters, projects, transfer problems or your own source files. By default, all
            chapters and projects.
        install: Where pip gets rlbook on a hosted service, as in git+URL.
    """
    sources = _sources(chosen)
    if install is not None and PLACEHOLDER.fullmatch(install.strip()):
        raise ValueError(
            f"--install {install!r} would fail when run. "
            "Give the address from which pip gets rlbook."
        )
    books_own = book.all_sources()
    notebooks = {}
    for source in sources:
        notebook = generate(source, solved=False, install=install)
        if source not in books_own:
            leaks.require_blanked(source, notebook.cells)
        name = f"{source.stem}.ipynb"
        if name in notebooks:
            raise ValueError(f"Two notebooks would be called {name}. Rename {source}.")
        editions.stamp(notebook)
        notebooks[name] = to_bytes(notebook)
    return notebooks


def _sources(chosen: Iterable[str]) -> list[Path]:
    sources = []
    for name in chosen:
        sources += [Path(name)] if name.endswith(".py") else book.sources([name])
    return list(dict.fromkeys(sources)) or [*book.sources(), *book.projects()]


def received(path: Path) -> Notebooks:
    """The notebooks in a hand-out's folder or zip."""
    if not path.exists():
        raise FileNotFoundError(f"There is no hand-out at {path.absolute()}. Check the path.")
    if path.is_dir():
        notebooks = {file.name: file.read_bytes() for file in sorted(path.glob("*.ipynb"))}
    else:
        try:
            notebooks = _notebooks_in_zip(path)
        except ZIP_ERRORS as error:
            raise ValueError(
                f"{path} is damaged, or is no zip ({error}). Download it again."
            ) from None
    if not notebooks:
        raise ValueError(f"{path} holds no notebook. Check the path.")
    return notebooks


def _notebooks_in_zip(path: Path) -> Notebooks:
    with zipfile.ZipFile(path) as archive:
        members = {}
        for member in archive.infolist():
            name = PurePosixPath(member.filename.replace("\\", "/")).name
            if name.endswith(".ipynb") and not name.startswith("."):
                members[name.replace(":", "_")] = member  # on Windows, a colon would name a drive
        if sum(member.file_size for member in members.values()) > LARGEST:
            raise ValueError(
                f"{path} holds over {LARGEST // 10**6} MB of notebooks, so it is no hand-out. "
                "Check the path."
            )
        return {name: archive.read(member) for name, member in members.items()}


def pack(notebooks: Notebooks, path: Path) -> list[str]:
    """Write a zip. If there is one, all else in it stays. Returns the names of what stayed."""
    new = notebooks | {README: NOTE}
    held = _members_of(path)
    for member, content in held:
        if member.filename in notebooks and not editions.is_untouched(content):
            raise ValueError(
                f"The {member.filename} in {path} is not a fresh hand-out. "
                "Give another name for the zip."
            )
        if member.filename == README and content != NOTE:
            del new[README]  # the instructor has written their own
    kept = [(member, content) for member, content in held if member.filename not in new]

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in new.items():
            undated = zipfile.ZipInfo(name)  # so that the same notebooks give the same bytes
            archive.writestr(undated, content, zipfile.ZIP_DEFLATED)
        for member, content in kept:
            archive.writestr(member, content)
    write_atomically(path, packed.getvalue())
    return [member.filename for member, _ in kept if not member.is_dir()]


def _members_of(path: Path) -> list[tuple[zipfile.ZipInfo, bytes]]:
    if not path.exists():
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return [(member, archive.read(member)) for member in archive.infolist()]
    except ZIP_ERRORS as error:
        raise ValueError(
            f"{path} is there already, and cannot be added to ({error}). Give another name."
        ) from None


def hand_out(notebooks: Notebooks, folder: Path) -> Delivery:
    """Bring `folder` up to date with these notebooks, and keep all work that is in it."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder for the notebooks.")
    _refuse_later_formats(notebooks, folder)  # first, so that a refusal changes nothing
    folder.mkdir(parents=True, exist_ok=True)

    delivery = Delivery()
    for name, content in notebooks.items():
        path = folder / name
        if create(path, content):
            delivery.written.append(path)
            continue

        copies = _copies_of(path)
        readable = [copy for copy in copies if editions.cells_in(copy)]
        if not readable or not editions.edition_of(content):
            continue  # there is no telling whether it is out of date
        if any(editions.is_current(copy, content) for copy in readable):
            continue

        if len(copies) == 1 and editions.is_untouched(copies[0]):
            write_atomically(path, content)
            delivery.written.append(path)
        else:
            update = _update_path(path, len(copies))
            if create(update, editions.with_work(content, held=readable[-1])):
                delivery.updated.append(update)
    return delivery


def _refuse_later_formats(notebooks: Notebooks, folder: Path) -> None:
    for name, content in notebooks.items():
        editions.refuse_later_format(Path(name), content)
        updates = folder.glob(f"{Path(name).stem}.update*.ipynb")
        for path in [folder / name, *updates]:
            if path.is_file():
                editions.refuse_later_format(path, path.read_bytes())


def _copies_of(path: Path) -> list[bytes]:
    """The contents of a notebook and of its updates so far, with the latest saved last."""
    updates = (_update_path(path, number) for number in itertools.count(1))
    paths = [path, *itertools.takewhile(Path.exists, updates)]
    paths.sort(key=lambda copy: copy.lstat().st_mtime)
    return [copy.read_bytes() if copy.is_file() else b"" for copy in paths]


def _update_path(path: Path, number: int) -> Path:
    return path.with_suffix(f".update{number}.ipynb")


def create(path: Path, content: bytes) -> bool:
    """Write a file, unless anything has its name. Returns whether it did."""
    try:
        file = path.open("xb")  # there is no gap between looking and writing
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # half a notebook would be kept for ever, as if it were the learner's
        raise
    return True
