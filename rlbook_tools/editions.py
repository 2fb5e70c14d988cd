"""Which edition of a hand-out a notebook is, and how a learner's work moves into a newer one.

An edition is the digest of a notebook's cells as they were handed out, kept in its metadata.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from rlbook._utils.files import check_format
from rlbook.course.cells import ANALYSIS, Cell, is_hosted_note
from rlbook_tools.notebooks import to_bytes

VERSION = 1
MALFORMED = (AttributeError, KeyError, TypeError, ValueError)  # from reading a damaged notebook
BLANK = re.compile(r'NotImplementedError\("(\w+) is yours to write')


def stamp(notebook: NotebookNode) -> None:
    """Record the edition in a notebook that is about to be handed out."""
    record = {"version": VERSION, "edition": _digest(notebook)}
    notebook.metadata = {**notebook.metadata, "rlbook": record}


def edition_of(content: bytes) -> str | None:
    """The edition of a notebook's file. None if it is damaged, or does not say."""
    try:
        notebook = json.loads(content)
        _digest(notebook)  # raises if the cells are damaged
        return notebook["metadata"]["rlbook"]["edition"]
    except MALFORMED:
        return None


def is_untouched(content: bytes) -> bool:
    """Whether a notebook is as it was handed out: neither edited nor run."""
    edition = edition_of(content)
    return edition is not None and edition == _digest(json.loads(content))


def is_current(held: bytes, new: bytes) -> bool:
    """Whether the notebook that a learner holds is of the new one's edition."""
    if edition := edition_of(held):
        return edition == edition_of(new)
    # One that has lost its metadata is current as long as it has all of the new prose.
    new_prose = {cell.text for cell in cells_in(new) if cell.kind == "markdown"}
    lacking = new_prose - {cell.text for cell in cells_in(held)}
    return all(text.startswith(ANALYSIS) or is_hosted_note(text) for text in lacking)


def refuse_later_format(path: Path, content: bytes) -> None:
    """Refuse a notebook from a later rlbook, which this one would take to be out of date."""
    try:
        version = json.loads(content)["metadata"]["rlbook"]["version"]
    except MALFORMED:
        return
    if type(version) is int and version > VERSION:
        check_format(path, {"format": "rlbook notebook", "version": version}, "notebook", VERSION)


def cells_in(content: bytes) -> list[Cell]:
    """A notebook's cells, with their text exactly as saved. None at all if it is damaged."""
    try:
        return [
            Cell(cell.get("cell_type", "code"), "".join(cell["source"]), cell.get("id", ""))
            for cell in json.loads(content)["cells"]
        ]
    except MALFORMED:
        return []


def with_work(new: bytes, held: bytes) -> bytes:
    """The new notebook, with each cell that the learner changed or added in the one they hold.

    An added cell goes as near to its old place as can be.
    """
    notebook = nbformat.reads(new.decode(), 4)
    cells = notebook.cells
    places = _Places(cells)
    added_after: list[list[NotebookNode]] = [[] for _ in cells]

    place = 0  # the new cell that the walk through the learner's cells has reached
    for old in cells_in(held):
        if old.id in places.by_id:  # the hand-out's text is unchanged here, so theirs replaces it
            place = places.by_id[old.id]
            cells[place].source = old.text
        elif old.text in places.by_text:
            place = max(place, places.by_text[old.text])
        elif _is_learners_own(old):
            place = max(place, places.earliest_for(old.text))
            added_after[place].append(_new_cell(old))

    notebook.cells = []
    for cell, added in zip(cells, added_after, strict=True):
        notebook.cells += [cell, *added]
    return to_bytes(notebook)


class _Places:
    """Where the cells of a new edition are, by index."""

    def __init__(self, cells: list[NotebookNode]) -> None:
        self.by_id: dict[str, int] = {}
        self.by_text: dict[str, int] = {}
        self.by_exercise: dict[str, int] = {}
        for index, cell in enumerate(cells):
            self.by_id[cell.id] = index
            self.by_text.setdefault(cell.source, index)
            if blank := BLANK.search(cell.source):
                self.by_exercise[blank[1]] = index
        analyses = (index for index, cell in enumerate(cells) if cell.source.startswith(ANALYSIS))
        self.analysis = next(analyses, 0)

    def earliest_for(self, text: str) -> int:
        """An answer must follow its blank, which would otherwise replace it when both are run."""
        defined = re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE)
        must_follow = [self.by_exercise[name] for name in defined if name in self.by_exercise]
        if text.startswith(ANALYSIS):
            must_follow.append(self.analysis)
        return max(must_follow, default=0)


def _is_learners_own(cell: Cell) -> bool:
    return bool(cell.text.strip()) and not BLANK.search(cell.text) and not cell.is_as_handed_out


def _new_cell(cell: Cell) -> NotebookNode:
    if cell.kind == "code":
        return nbformat.v4.new_code_cell(cell.text)
    return nbformat.v4.new_markdown_cell(cell.text)


def _digest(notebook: dict[str, Any]) -> str:
    cells = []
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if not is_hosted_note(text):  # another --install makes no new edition
            cells.append([text, cell.get("outputs", [])])
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16]
