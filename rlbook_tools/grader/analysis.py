"""A student's written analysis, apart from the prose that was handed out."""

import re

from rlbook.course.cells import ANALYSIS, Cell, is_hosted_note

LONGEST = 50_000


def is_asked(given: list[Cell]) -> bool:
    return any(cell.kind == "markdown" and cell.text.startswith(ANALYSIS) for cell in given)


def written(cells: list[Cell], given: list[Cell]) -> str:
    """Where an analysis is asked for, every paragraph of prose that is not in `given`, the hand-out.

    Without the hand-out, a cell's id still tells how much of its start was handed out.
    """
    if not is_asked(given) and not is_asked(cells):
        return ""
    known = {line.strip() for cell in given for line in cell.text.splitlines()} - {""}
    own = [
        x
        for x in cells
        if x.kind in ("markdown", "raw") and not x.is_as_handed_out and not is_hosted_note(x.text)
    ]
    if not is_asked(given) and not any(
        cell.is_as_handed_out for cell in cells
    ):  # the ids are lost too
        own = (
            own[next(index for index, cell in enumerate(own) if is_asked([cell])) :]
            if is_asked(own)
            else own
        )
    texts = (
        "\n".join(x for x in _added_to(cell).splitlines() if x.strip() not in known) for cell in own
    )
    return "\n\n".join(filter(None, (text.removeprefix(ANALYSIS).strip() for text in texts)))[
        :LONGEST
    ]


def _added_to(cell: Cell) -> str:
    """What follows the text whose digest is the cell's id."""
    ends = [match.start() for match in re.finditer(r"(?<=\S)\s", cell.text[:3000])]
    return next(
        (cell.text[end:] for end in ends if cell._replace(text=cell.text[:end]).is_as_handed_out),
        cell.text,
    )
