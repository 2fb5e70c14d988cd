"""Whether an instructor's own task would go out with an answer still in it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from rlbook.course.exercise import all_exercises

ADVICE = "Put each solution between the lines # BEGIN SOLUTION and # END SOLUTION."
# Another tool's marker, such as "# BEGIN HIDDEN TESTS", or ours with a slip in it.
FOREIGN_MARKER = re.compile(r"^[ \t]*#+[ \t]*(BEGIN|END)[ _]+[A-Z]{3}.*", re.MULTILINE)
FOREIGN_TAG = re.compile("solution|hid", re.IGNORECASE)


class Definition(NamedTuple):
    """A function, class or method. It is blank if it is left for the student to write."""

    name: str
    is_blank: bool


def require_blanked(source: Path, cells: list[NotebookNode]) -> None:
    """Refuse a source if `cells`, those of its exercise notebook, may still hold an answer."""
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    text = "\n".join(code)

    foreign = [match[0].strip() for match in FOREIGN_MARKER.finditer(text)] + _foreign_tags(cells)
    if foreign:
        raise ValueError(
            f"{source.name} has {foreign[0]!r}, by which rlbook hides nothing. {ADVICE}"
        )
    if re.search(r"\bExercise\(|\.add_cases\b", text):
        raise ValueError(
            f"{source.name} holds an exercise's checks. "
            "Keep those in a file that you do not hand out."
        )
    if not any(definition.is_blank for definition in _definitions(code)):
        raise ValueError(
            f"{source.name} marks no solution, so students would get all of its code. {ADVICE}"
        )

    checked = re.findall(r"check\(\s*(\w+)\s*\)", text)
    exercises = {*checked, *_exercises_beside(source)}
    for name in given_whole(code):
        if name in exercises or name in all_exercises():
            raise ValueError(
                f"{name} is an exercise, but {source.name} would hand out its answer. {ADVICE}"
            )


def given_whole(code: list[str]) -> list[str]:
    """The functions, classes and methods that these cells hand out with their code."""
    return [definition.name for definition in _definitions(code) if not definition.is_blank]


def _foreign_tags(cells: list[NotebookNode]) -> list[str]:
    """The tags by which other tools hide a cell. rlbook's own, "exercise:NAME", have a colon."""
    tags = [tag for cell in cells for tag in cell.metadata.get("tags", ())]
    return [tag for tag in tags if FOREIGN_TAG.search(tag) and ":" not in tag]


def _exercises_beside(source: Path) -> list[str]:
    """The names of the private exercises in the Python files of the source's folder."""
    paths = [path for path in source.parent.glob("*.py") if path.is_file()]
    text = "\n".join(path.read_text("utf-8", "replace") for path in paths)
    return re.findall(r"""Exercise\(\s*(?:name=)?["'](\w+)""", text)


def _definitions(code: list[str]) -> Iterator[Definition]:
    for text in code:
        for node in _statements(text):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    yield Definition(node.name, _is_blank(node))
                case ast.ClassDef() if _is_blank(node):
                    yield Definition(node.name, is_blank=True)
                    for method in _methods(node):  # some of them may still be given
                        yield Definition(f"{node.name}.{method.name}", _is_blank(method))
                case ast.ClassDef():
                    yield Definition(node.name, is_blank=False)
                case ast.Assign([ast.Name(name)], ast.Lambda()):
                    yield Definition(name, is_blank=False)


def _statements(text: str) -> list[ast.stmt]:
    # IPython would turn all that follows a cell magic, such as %%time, into one string.
    without_cell_magics = re.sub(r"\A(\s*%%.*)+", "", text)
    try:
        return ast.parse(TransformerManager().transform_cell(without_cell_magics)).body
    except SyntaxError as error:
        raise ValueError(
            f"This cell has a syntax error, so it cannot be checked: {error}.\n{text}"
        ) from None


def _methods(node: ast.ClassDef) -> list[ast.FunctionDef]:
    return [child for child in node.body if isinstance(child, ast.FunctionDef)]


def _is_blank(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    if "is yours to write" in ast.unparse(node):
        return True
    if isinstance(node, ast.ClassDef):
        return any(_is_blank(method) for method in _methods(node))

    # An instructor may also write the blank by hand.
    last = ast.unparse(node.body[-1])
    if last in ("...", "pass"):
        return True
    returns = any(isinstance(child, ast.Return) for child in ast.walk(node))
    return last.startswith("raise NotImplementedError") and not returns
