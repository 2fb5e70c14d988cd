"""From a chapter's one source to its solved and exercise notebooks."""

import re
import shlex
from collections import Counter
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from rlbook._utils.tables import encoding_of
from rlbook.course.cells import SPACED, cell_id

MARKER = r"#+[ \t]*{}[ _-]*SOLUTIONS?\b[^\n]*"  # in any letter case, and with any remark after it
SOLUTION = re.compile(
    rf"^([ \t]*){MARKER.format('BEGIN')}\n(.*?)^[ \t]*{MARKER.format('END')}$\n?",
    re.MULTILINE | re.DOTALL | re.I,
)
# Whatever else looks like a marker, as in "# solution starts here", must not be taken for a plain comment.
NEAR_MARKER = re.compile(
    r"(BEGIN|END) SOLUTION|(?i:^[ \t]*#*\W*((begin|start|end)[ _-]*(of[ _-]*)?solutions?\b"
    r"|solutions?([ _-]*(begin|start|end)s?\b|\W*$))|\S.*#\W*solution\W*$)",
    re.MULTILINE,
)
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}
HOSTED = """<details><summary>On Colab or another hosted service? Install rlbook first.</summary>

{} Then restart the kernel. Download your notebook when you stop, since such a service may delete its files.

</details>"""
NO_ADDRESS = "Ask your instructor for the line that installs it, or see the page Installing in the book's manual."


def _quoted(word: str) -> str:
    """Windows knows only double quotes, which serve everywhere unless a shell would expand something in them."""
    is_plain = shlex.quote(word) == word
    return shlex.quote(word) if is_plain or re.search(r'["$`\\!]', word) else f'"{word}"'


def _blanked(code: str) -> tuple[str, list[str]]:
    """A cell without its solutions, and the function or class that held each."""
    names = []

    def blank(match: re.Match[str]) -> str:
        above = re.findall(r"^(?:async +def|def|class) +(\w+)", code[: match.start()], re.MULTILINE)
        if not above or not match[1]:
            raise ValueError(
                f"A solution must stand inside a function or class, but this one does not:\n{code}"
            )
        names.append(above[-1])
        return f'{match[1]}raise NotImplementedError("{above[-1]} is yours to write: replace this line.")\n'

    return SOLUTION.sub(blank, code), names


def generate(source: Path, *, solved: bool, install: str | None = None) -> NotebookNode:
    """The chapter with no outputs, with its solutions filled in or left blank. pip gets rlbook from `install`."""
    cells = jupytext.reads(source.read_text(encoding_of(source)), fmt="py:percent").cells
    if first := next(
        (i for i, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", ())), None
    ):
        how = f"Run `%pip install {_quoted(install)}` in a new cell." if install else NO_ADDRESS
        cells.insert(first, nbformat.v4.new_markdown_cell(HOSTED.format(how)))
    seen: Counter[str] = Counter()
    for cell in cells:
        seen[cell.source] += 1
        cell.id = cell_id(cell.source, seen[cell.source])
        tags = list(cell.metadata.get("tags", []))
        if cell.cell_type == "code" and SOLUTION.search(cell.source):
            blank, names = _blanked(cell.source)
            cell.source = (SOLUTION.sub(r"\2", cell.source) if solved else blank).rstrip()
            tags += [f"exercise:{name}" for name in dict.fromkeys(names)]
        if cell.cell_type == "markdown":
            cell.source = cell.source.replace("<details>", SPACED)
        if stray := NEAR_MARKER.search(cell.source):
            raise ValueError(
                f"{source.name} has {stray[0].strip()!r}, a solution marker with no partner, or the like. "
                "Put a solution inside a function, between the lines # BEGIN SOLUTION and # END SOLUTION. "
                f"It is in this cell:\n{cell.source}"
            )
        cell.metadata = NotebookNode({"tags": tags} if tags else {})
    return nbformat.v4.new_notebook(cells=cells, metadata=METADATA)


def to_bytes(notebook: NotebookNode) -> bytes:
    return (nbformat.writes(notebook) + "\n").encode()
