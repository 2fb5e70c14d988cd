"""Reading a notebook's cells. Nothing else in the file matters, so lost metadata does no harm."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

ANALYSIS = "## Your analysis"  # how the markdown cell with a written answer starts
SPACED = '<details style="margin-bottom: 1em">'  # JupyterLab leaves no gap under a folded answer
MOST_OCCURRENCES = 8  # of cells with the same text, in one hand-out


class Cell(NamedTuple):
    """One cell of a notebook. `kind` is "code", "markdown" or "raw"."""

    kind: str
    text: str
    id: str = ""
    tags: tuple[str, ...] = ()

    @property
    def is_as_handed_out(self) -> bool:
        """A handed-out cell's id is a digest of its text, so an edit shows."""
        text = self.text.replace(SPACED, "<details>")
        occurrences = range(1, MOST_OCCURRENCES + 1)
        return any(self.id == cell_id(text, occurrence) for occurrence in occurrences)


def cell_id(text: str, occurrence: int) -> str:
    """An id made from the cell's text, so that editing one cell leaves the others' as they are.

    `occurrence` counts from 1, and tells apart cells with the same text.
    """
    return hashlib.sha256(f"{occurrence} {text}".encode(errors="replace")).hexdigest()[:12]


def read_cells(content: bytes, name: str) -> list[Cell]:
    """The cells in a notebook file's `content`. The file's `name` is for the error, if any."""
    try:
        notebook = json.loads(content, strict=False)
        return [_from_json(cell) for cell in notebook["cells"]]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name} cannot be read as a notebook ({error}). Open and save it in Jupyter."
        ) from None


def _from_json(cell: dict[str, Any]) -> Cell:
    source = cell.get("source") or ""  # a string, or a list of lines
    metadata = cell.get("metadata") or {}
    return Cell(
        kind=cell.get("cell_type", "code"),
        text="".join(source).replace("\r\n", "\n"),
        id=cell.get("id", ""),
        tags=tuple(metadata.get("tags") or ()),
    )


def in_source(source: Path) -> list[Cell]:
    """The cells of one of the book's own sources.

    jupytext reads any source, but it imports nbformat, which takes seconds.
    """
    # Each cell begins with a line such as: # %% [markdown] tags=["run"]
    _, *parts = re.split(r"^# %%(.*)\n", source.read_text("utf-8"), flags=re.MULTILINE)
    headings = parts[::2]
    texts = parts[1::2]
    return [_from_source(heading, text) for heading, text in zip(headings, texts, strict=True)]


def _from_source(heading: str, text: str) -> Cell:
    tags = tuple(re.findall('"(.*?)"', heading))
    if "[markdown]" not in heading:
        return Cell("code", text.strip(), tags=tags)
    prose = re.sub(r"^# ?", "", text, flags=re.MULTILINE)
    return Cell("markdown", prose.replace("<details>", SPACED).strip(), tags=tags)


def is_hosted_note(text: str) -> bool:
    """Whether it is the note on installing, which differs from one hand-out to another."""
    return bool(re.match("<details.*On Colab", text))
