"""A student's written analysis, apart from the prose that was handed out."""

import re

from rlbook.course.cells import ANALYSIS, Cell, is_hosted_note

LONGEST = 50_000  # characters of an analysis that are kept
LONGEST_PROMPT = 3000  # characters of a cell in which the end of its handed-out text is sought


def is_asked(cells: list[Cell]) -> bool:
    """Whether a notebook has a cell for an analysis."""
    return any(map(_is_prompt, cells))


def written(cells: list[Cell], given: list[Cell]) -> str:
    """All the prose that a student added to a notebook, if it asks for an analysis.

    `given` are the hand-out's cells. There are none for a private chapter, but then a cell's id
    still tells how much of it was handed out.
    """
    if not is_asked(given) and not is_asked(cells):
        return ""
    own = [cell for cell in cells if _may_be_own_prose(cell)]
    has_ids = any(cell.is_as_handed_out for cell in cells)
    if not is_asked(given) and not has_ids:
        own = _from_the_prompt_on(own)  # nothing else tells the student's prose from the task's

    given_lines = {line.strip() for cell in given for line in cell.text.splitlines()} - {""}
    passages = []
    for cell in own:
        lines = [line for line in _added_to(cell).splitlines() if line.strip() not in given_lines]
        passage = "\n".join(lines).removeprefix(ANALYSIS).strip()
        if passage:
            passages.append(passage)
    return "\n\n".join(passages)[:LONGEST]


def _is_prompt(cell: Cell) -> bool:
    return cell.kind == "markdown" and cell.text.startswith(ANALYSIS)


def _may_be_own_prose(cell: Cell) -> bool:
    is_prose = cell.kind in ("markdown", "raw")
    return is_prose and not cell.is_as_handed_out and not is_hosted_note(cell.text)


def _from_the_prompt_on(cells: list[Cell]) -> list[Cell]:
    for index, cell in enumerate(cells):
        if _is_prompt(cell):
            return cells[index:]
    return cells


def _added_to(cell: Cell) -> str:
    """What follows the text whose digest is the cell's id. If there is no such text, all of it."""
    for word_end in re.finditer(r"(?<=\S)\s", cell.text[:LONGEST_PROMPT]):
        end = word_end.start()
        if cell._replace(text=cell.text[:end]).is_as_handed_out:
            return cell.text[end:]
    return cell.text
