"""Reading a notebook's cells. Nothing else in the file matters, so lost metadata does no harm."""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

ANALYSIS = "## Your analysis"  # how the markdown cell with a written answer starts
SPACED = '<details style="margin-bottom: 1em">'  # JupyterLab leaves no gap under a folded answer


class Cell(NamedTuple):
    kind: str
    text: str
    id: str = ""
    tags: tuple[str, ...] = ()

    @property
    def is_as_handed_out(self) -> bool:
        """A handed-out cell's id is a digest of its text, so an edit shows."""
        text = self.text.replace(SPACED, "<details>")
        return any(self.id == cell_id(text, occurrence) for occurrence in range(1, 9))


def cell_id(text: str, occurrence: int) -> str:
    """It comes from the cell's text, so that editing one cell leaves the others as they are."""
    return hashlib.sha256(f"{occurrence} {text}".encode(errors="replace")).hexdigest()[:12]


def read_cells(content: bytes, name: str) -> list[Cell]:
    """The cells of the file called `name`."""
    try:
        return [
            Cell(
                kind=cell.get("cell_type", "code"),
                text="".join(cell.get("source") or "").replace("\r\n", "\n"),
                id=cell.get("id", ""),
                tags=tuple((cell.get("metadata") or {}).get("tags") or ()),
            )
            for cell in json.loads(content, strict=False)["cells"]
        ]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name} cannot be read as a notebook ({error}). Open and save it in Jupyter."
        ) from None


def in_source(source: Path) -> list[Cell]:
    """The cells of one of the book's own sources. jupytext reads any, but takes seconds to load with nbformat."""
    _, *parts = re.split(r"^# %%(.*)\n", source.read_text("utf-8"), flags=re.MULTILINE)
    cells = []
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        if is_prose := "[markdown]" in heading:
            text = re.sub(r"^# ?", "", text, flags=re.MULTILINE).replace("<details>", SPACED)
        cells.append(
            Cell(
                "markdown" if is_prose else "code",
                text.strip(),
                tags=tuple(re.findall('"(.*?)"', heading)),
            )
        )
    return cells


def is_hosted_note(text: str) -> bool:
    """Whether it is the note on installing, which differs from one hand-out to another."""
    return bool(re.match("<details.*On Colab", text))
