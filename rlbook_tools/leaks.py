"""Whether an instructor's own task would go out with an answer still in it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from rlbook.course.exercise import all_exercises

MARKERS = "Put each solution between the lines # BEGIN SOLUTION and # END SOLUTION."
# What other tools hide or blank, and a marker with a slip in it.
FOREIGN = re.compile(r"^[ \t]*#+[ \t]*(BEGIN|END)[ _]+[A-Z]{3}.*", re.MULTILINE)


def require_blanked(source: Path, cells: list[Any]) -> None:
    """`cells` are those of its exercise notebook."""
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    text = "\n".join(code)
    tags = [
        tag
        for cell in cells
        for tag in cell.metadata.get("tags", ())
        if re.search("solution|hid", tag, re.I)
    ]
    if strange := [
        *(match[0].strip() for match in FOREIGN.finditer(text)),
        *(x for x in tags if ":" not in x),
    ]:
        raise ValueError(
            f"{source.name} has {strange[0]!r}, by which rlbook hides nothing. {MARKERS}"
        )
    if re.search(r"\bExercise\(|\.add_cases\b", text):
        raise ValueError(
            f"{source.name} holds an exercise's checks. Keep those in a file that you do not hand out."
        )
    if not any(is_blank for _, is_blank in _definitions(code)):
        raise ValueError(
            f"{source.name} marks no solution, so students would get all of its code. {MARKERS}"
        )
    beside = "\n".join(
        x.read_text("utf-8", "replace") for x in source.parent.glob("*.py") if x.is_file()
    )
    asked = {
        *re.findall(r"check\(\s*(\w+)\s*\)", text),
        *re.findall(r"""Exercise\(\s*(?:name=)?["'](\w+)""", beside),
    }
    if shown := [name for name in given_whole(code) if name in asked or name in all_exercises()]:
        raise ValueError(
            f"{shown[0]} is an exercise, but {source.name} would hand out its answer. {MARKERS}"
        )


def given_whole(code: list[str]) -> list[str]:
    """The functions, classes and methods that these cells hand out with their code."""
    return [name for name, is_blank in _definitions(code) if not is_blank]


def _definitions(code: list[str]) -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it is left for the student to write."""
    for text in code:
        try:
            nodes = ast.parse(
                TransformerManager().transform_cell(re.sub(r"\A(\s*%%.*)+", "", text))
            ).body
        except SyntaxError as error:
            raise ValueError(
                f"This cell has a syntax error, so it cannot be checked: {error}.\n{text}"
            ) from None
        for node in nodes:
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    yield node.name, _is_blank(node)
                case ast.ClassDef():
                    yield node.name, (is_blank := _is_blank(node))
                    methods = (x for x in node.body if isinstance(x, ast.FunctionDef) and is_blank)
                    yield from ((f"{node.name}.{x.name}", _is_blank(x)) for x in methods)
                case ast.Assign([ast.Name(name)], ast.Lambda()):
                    yield name, False


def _is_blank(node: Any) -> bool:
    if "is yours to write" in ast.unparse(node):
        return True
    if isinstance(node, ast.ClassDef):
        return any(_is_blank(x) for x in node.body if isinstance(x, ast.FunctionDef))
    last = ast.unparse(node.body[-1])  # an instructor may also write the blank by hand
    return last in ("...", "pass") or (
        last.startswith("raise NotImplementedError")
        and not any(isinstance(x, ast.Return) for x in ast.walk(node))
    )
