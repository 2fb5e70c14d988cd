"""Exercise notebooks on their way to a learner, whose own work is never written over."""

import hashlib
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import nbformat

from rlbook._utils.files import ZIP_ERRORS, check_format, write_atomically
from rlbook.course import book
from rlbook.course.cells import ANALYSIS, Cell, is_hosted_note
from rlbook_tools import leaks
from rlbook_tools.notebooks import generate, to_bytes

VERSION, LARGEST = 1, 20_000_000
NOTE = """These are exercise notebooks for rlbook. Once it is installed, open them with

    rlbook start workbook --from THIS_FOLDER_OR_ZIP

That copies them into the folder workbook. Do the same with each later hand-out: it never writes over your answers,
as unpacking a zip on top of them would. `rlbook progress` shows which exercises pass.
"""

Notebooks = dict[str, bytes]  # by file name


def blank(chosen: Iterable[str] = (), install: str | None = None) -> Notebooks:
    """The exercise notebooks of these chapters, transfer problems or source files of your own; or of all chapters."""
    sources = [
        x
        for name in chosen
        for x in ([Path(name)] if name.endswith(".py") else book.sources([name]))
    ]
    if install is not None and re.fullmatch(
        r"(git\+)?(URL|ADDRESS|SOURCE|<.*>|)", install.strip(), re.I
    ):
        raise ValueError(
            f"--install {install!r} would fail when run. Give the address from which pip gets rlbook."
        )
    notebooks = {}
    for source in dict.fromkeys(sources or book.sources()):
        notebook = generate(source, solved=False, install=install)
        if source not in [*book.sources(), *book.transfers()]:
            leaks.require_blanked(source, notebook.cells)
        if f"{source.stem}.ipynb" in notebooks:
            raise ValueError(f"Two notebooks would be called {source.stem}.ipynb. Rename {source}.")
        notebook.metadata = {
            **notebook.metadata,
            "rlbook": {"version": VERSION, "edition": _digest(notebook)},
        }
        notebooks[f"{source.stem}.ipynb"] = to_bytes(notebook)
    return notebooks


def received(path: Path) -> Notebooks:
    """The notebooks in a hand-out's folder or zip."""
    if path.is_dir():
        found = {file.name: file.read_bytes() for file in sorted(path.glob("*.ipynb"))}
    elif not path.exists():
        raise FileNotFoundError(f"There is no hand-out at {path.absolute()}. Check the path.")
    else:
        try:
            with zipfile.ZipFile(path) as archive:
                members = {
                    PurePosixPath(x.filename.replace("\\", "/")).name: x for x in archive.infolist()
                }
                wanted = {
                    name: x
                    for name, x in members.items()
                    if name.endswith(".ipynb") and name[0] != "."
                }
                if sum(member.file_size for member in wanted.values()) > LARGEST:
                    raise ValueError(
                        f"{path} holds over 20 MB of notebooks, so it is no hand-out. Check the path."
                    )
                found = {
                    name.replace(":", "_"): archive.read(member) for name, member in wanted.items()
                }
        except ZIP_ERRORS as error:
            raise ValueError(
                f"{path} is damaged, or is no zip ({error}). Download it again."
            ) from None
    if not found:
        raise ValueError(f"{path} holds no notebook. Check the path.")
    return found


def pack(notebooks: Notebooks, path: Path) -> list[str]:
    """Write a zip. If there is one, all else in it stays. Returns the names of what stayed."""
    new = notebooks | {"README.txt": NOTE.encode()}
    try:
        with zipfile.ZipFile(
            path if path.exists() else io.BytesIO(), "r" if path.exists() else "w"
        ) as archive:
            held = [(member, archive.read(member)) for member in archive.infolist()]
    except ZIP_ERRORS as error:
        raise ValueError(
            f"{path} is there already, and cannot be added to ({error}). Give another name."
        ) from None
    for member, content in held:
        if member.filename in notebooks and not _untouched(content):
            raise ValueError(
                f"The {member.filename} in {path} is not a fresh hand-out. Give another name for the zip."
            )
        if member.filename == "README.txt" and content != NOTE.encode():
            del new["README.txt"]
    kept = [(member, content) for member, content in held if member.filename not in new]
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in new.items():
            archive.writestr(
                zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED
            )  # undated, so it repeats
        for member, content in kept:
            archive.writestr(member, content)
    write_atomically(path, packed.getvalue())
    return [member.filename for member, _ in kept if not member.is_dir()]


def hand_out(notebooks: Notebooks, folder: Path) -> dict[str, list[Path]]:
    """Bring `folder` up to date, and return its notebooks by what became of them.

    written   It was not there, or was an older edition that nobody had touched.
    updated   An older edition has work in it. That file stays, and this new one beside it has a copy of that work.
    kept      Anything else.
    """
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder for the notebooks.")
    for name, content in notebooks.items():  # first, so that a refusal changes nothing
        _refuse_later(Path(name), content)
        for path in filter(
            Path.is_file, [folder / name, *folder.glob(f"{Path(name).stem}.update*.ipynb")]
        ):
            _refuse_later(path, path.read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    done: dict[str, list[Path]] = {"written": [], "updated": [], "kept": []}
    for name, content in notebooks.items():
        path = folder / name
        if create(path, content):
            done["written"].append(path)
            continue
        names = (path.with_suffix(f".update{number}.ipynb") for number in itertools.count(1))
        copies = [path, *itertools.takewhile(Path.exists, names)]
        held = [
            x.read_bytes() if x.is_file() else b""
            for x in sorted(copies, key=lambda x: x.lstat().st_mtime)
        ]
        older = [x for x in held if _cells(x)]
        if not older or not _edition(content) or any(_is_current(x, content) for x in older):
            done["kept"].append(path)
        elif len(held) == 1 and _untouched(held[0]):
            write_atomically(path, content)
            done["written"].append(path)
        elif create(
            beside := path.with_suffix(f".update{len(held)}.ipynb"),
            _with_work(content, _cells(older[-1])),
        ):
            done["updated"].append(beside)
    return done


def create(path: Path, content: bytes) -> bool:
    """Write a file, unless anything has its name."""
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


def _refuse_later(path: Path, content: bytes) -> None:
    """An older rlbook would take a later notebook for one that needs its update."""
    try:
        version = json.loads(content)["metadata"]["rlbook"]["version"]
    except (KeyError, TypeError, ValueError):
        return
    if type(version) is int and version > VERSION:
        check_format(path, {"format": "rlbook notebook", "version": version}, "notebook", VERSION)


def _with_work(content: bytes, old: list[dict[str, Any]]) -> bytes:
    """The new notebook with each cell that the learner changed or added, as near to its old place as can be."""
    notebook = nbformat.reads(content.decode(), 4)
    new, place = notebook.cells, 0
    by_text = {cell.source: index for index, cell in reversed(list(enumerate(new)))}
    by_id = {cell.id: index for index, cell in enumerate(new)}
    exercises = {name: index for index, cell in enumerate(new) if (name := _exercise(cell.source))}
    analysis = next(
        (index for index, cell in enumerate(new) if cell.source.startswith(ANALYSIS)), 0
    )
    added: list[list[Any]] = [[] for _ in new]
    for cell in old:
        text, kind = cell["source"], cell.get("cell_type", "code")
        if (known := by_id.get(cell.get("id"))) is not None:
            place, new[known].source = known, text
        elif text in by_text:
            place = max(place, by_text[text])
        elif (
            text.strip()
            and not _exercise(text)
            and not Cell(kind, text, cell.get("id", "")).is_as_handed_out
        ):
            defined = re.findall(r"^(?:def|class) (\w+)", text, re.M)
            place = max([place, *(exercises[name] for name in defined if name in exercises)])
            place = max(place, analysis) if text.startswith(ANALYSIS) else place
            added[place].append(
                (nbformat.v4.new_code_cell if kind == "code" else nbformat.v4.new_markdown_cell)(
                    text
                )
            )
    notebook.cells = [
        cell for first, rest in zip(new, added, strict=True) for cell in (first, *rest)
    ]
    return to_bytes(notebook)


def _exercise(text: str) -> str | None:
    """The exercise whose blank this is."""
    return (
        match[1]
        if (match := re.search(r'NotImplementedError\("(\w+) is yours to write', text))
        else None
    )


def _cells(content: bytes) -> list[dict[str, Any]]:
    """None at all if the file is damaged."""
    try:
        return [cell | {"source": "".join(cell["source"])} for cell in json.loads(content)["cells"]]
    except (KeyError, TypeError, ValueError):
        return []


def _is_current(held: bytes, content: bytes) -> bool:
    """If a notebook has lost its metadata, it is current as long as it has all of the new prose."""
    if _edition(held):
        return _edition(held) == _edition(content)
    prose = {x["source"] for x in _cells(content) if x["cell_type"] == "markdown"} - {
        x["source"] for x in _cells(held)
    }
    return all(text.startswith(ANALYSIS) or is_hosted_note(text) for text in prose)


def _digest(notebook: Any) -> str:
    cells = [["".join(cell["source"]), cell.get("outputs", [])] for cell in notebook["cells"]]
    cells = [
        cell for cell in cells if not is_hosted_note(cell[0])
    ]  # --install makes no new edition
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16]


def _edition(content: bytes) -> str | None:
    """What the notebook's digest was when it was handed out. None if it is damaged, or does not say."""
    try:
        notebook = json.loads(content)
        return _digest(notebook) and notebook["metadata"]["rlbook"]["edition"]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _untouched(content: bytes) -> bool:
    return (edition := _edition(content)) is not None and edition == _digest(json.loads(content))
