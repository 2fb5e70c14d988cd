"""What a function of the user's own says, and which names outside it it reads."""

import ast
import dis
import inspect
import itertools
import linecache
import os
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, lambdas and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """Those of each nested piece of code, without the prefixes that only widen the next one's argument."""
    for each in nested(code):
        yield [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]


def operands(code: CodeType, *operations: str) -> list[str]:
    """The names that these bytecode operations use, sorted."""
    return sorted(
        {
            step.argval
            for steps in _instructions(code)
            for step in steps
            if step.opname in operations
        }
    )


def used_whole(code: CodeType) -> set[str]:
    """The names that it hands on as they are, and does not just take an attribute of."""
    found = set()
    for steps in _instructions(code):
        for step, following in itertools.pairwise(steps):
            is_load = step.opname in (
                "LOAD_GLOBAL",
                "LOAD_NAME",
                "LOAD_DEREF",
                "LOAD_FAST",
                "LOAD_ATTR",
            )
            if is_load and following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                found.add(step.argval)
    return found


def imports(code: CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """Each module that it imports, with a dot in front for each level up, and the names that it takes from it."""
    found = []
    for steps in _instructions(code):
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(("." * level.argval + step.argval, names.argval or ()))
    return sorted(found)


def text_of(function: FunctionType) -> str:
    """Its source, which is the same in every Python, or else its bytecode."""
    code = function.__code__
    with suppress(OSError, SyntaxError, ValueError):
        if _file_is_unchanged(code):
            return (
                _lambda_text(code)
                if code.co_name == "<lambda>"
                else tidied(inspect.getsource(code))
            )
    return repr([(x.co_code, x.co_names, _constants(x)) for x in nested(code)])


def tidied(source: str) -> str:
    """Comments, the docstring and the layout do not count."""
    with suppress(SyntaxError):  # a lambda's line may be half a statement
        tree = ast.parse(textwrap.dedent(source))
        if isinstance(node := tree.body[0], ast.FunctionDef) and ast.get_docstring(node):
            node.body[0] = ast.Pass()
        return ast.unparse(tree)
    return source


def _lambda_text(code: CodeType) -> str:
    """Its line may hold other things, and its body may run on below. Its instructions say where that body lies."""
    places = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line and column is not None and end
    ]

    def fit(node: ast.Lambda) -> tuple[int, int]:
        body = node.body
        start, end = (
            (body.lineno, body.col_offset),
            (body.end_lineno or 0, body.end_col_offset or 0),
        )
        return sum(
            start <= place < end for place in places
        ), node.col_offset  # of equals, the innermost

    nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
    return ast.unparse(
        max(
            (x for x in nodes if isinstance(x, ast.Lambda) and x.lineno == code.co_firstlineno),
            key=fit,
        )
    )


def _constants(code: CodeType) -> list[str]:
    plain = (x for x in code.co_consts if not isinstance(x, CodeType))
    return [repr(sorted(map(repr, x)) if isinstance(x, frozenset) else x) for x in plain]


def _file_is_unchanged(code: CodeType) -> bool:
    """A file that was edited after its import no longer says what runs."""
    if not os.path.isfile(code.co_filename):
        return True
    linecache.checkcache(code.co_filename)
    return code in _compiled("".join(linecache.getlines(code.co_filename)))


@lru_cache(maxsize=32)
def _compiled(source: str) -> list[CodeType]:
    try:
        return list(nested(compile(source, "file", "exec", dont_inherit=True)))
    except SyntaxError:
        return []
