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
from typing import NamedTuple

# Bytecode operations.
LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_ATTR")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Import(NamedTuple):
    module: str  # with a dot in front for each level of a relative import
    names: tuple[str, ...]  # those after `from module import`


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, lambdas and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def operands(code: CodeType, *operations: str) -> list[str]:
    """The names that these bytecode operations use, sorted."""
    found: set[str] = set()
    for steps in _instructions(code):
        found.update(step.argval for step in steps if step.opname in operations)
    return sorted(found)


def used_whole(code: CodeType) -> set[str]:
    """The names that the code hands on as they are, and does not just take an attribute of."""
    found = set()
    for steps in _instructions(code):
        for step, following in itertools.pairwise(steps):
            if step.opname in LOADS and following.opname not in ATTRIBUTE_LOADS:
                found.add(step.argval)
    return found


def imports(code: CodeType) -> list[Import]:
    """The import statements inside the code, sorted."""
    found = []
    for steps in _instructions(code):
        # The two instructions before an import load its level and its names.
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(Import("." * level.argval + step.argval, names.argval or ()))
    return sorted(found)


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """The instructions of each nested piece of code."""
    for each in nested(code):
        # EXTENDED_ARG is a prefix, which only widens the next instruction's argument.
        yield [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]


def text_of(function: FunctionType) -> str:
    """A function's source, which is the same in every Python, or else its bytecode."""
    code = function.__code__
    with suppress(OSError, SyntaxError, ValueError):
        if _file_is_unchanged(code):
            return _source_in(_file_text(code), code)
    return repr([(each.co_code, each.co_names, _constants(each)) for each in nested(code)])


def tidied(source: str) -> str:
    """A function's source without its comments, its docstring and its layout."""
    try:
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError:  # a lambda's line may be half a statement
        return source
    node = tree.body[0]
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
        node.body[0] = ast.Pass()
    return ast.unparse(tree)


@lru_cache(maxsize=1024)  # for a notebook's function, `getsource` searches every module
def _source_in(file_text: str, code: CodeType) -> str:
    if code.co_name == "<lambda>":
        return _lambda_text(file_text, code)
    return tidied(inspect.getsource(code))


def _lambda_text(file_text: str, code: CodeType) -> str:
    """The source of just this lambda, whose line may hold others.

    It is the one whose body holds the most of the code's instructions, and of equals the innermost.
    """
    places = [
        (line, column)
        for line, _, column, end_column in code.co_positions()
        if line and column is not None and end_column
    ]

    def fit(node: ast.Lambda) -> tuple[int, int]:
        body = node.body
        start = (body.lineno, body.col_offset)
        end = (body.end_lineno or 0, body.end_col_offset or 0)
        inside = sum(start <= place < end for place in places)
        return inside, node.col_offset

    tree = ast.parse(file_text)
    on_its_line = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    return ast.unparse(max(on_its_line, key=fit))


def _constants(code: CodeType) -> list[str]:
    texts = []
    for constant in code.co_consts:
        if isinstance(constant, frozenset):  # its order differs from one process to the next
            texts.append(repr(sorted(map(repr, constant))))
        elif not isinstance(constant, CodeType):
            texts.append(repr(constant))
    return texts


def _file_is_unchanged(code: CodeType) -> bool:
    """A file that was edited after its import no longer says what runs."""
    if not os.path.isfile(code.co_filename):
        return True  # a notebook's cell, which gets a new name when it is edited
    linecache.checkcache(code.co_filename)
    return code in _compiled(_file_text(code))


def _file_text(code: CodeType) -> str:
    return "".join(linecache.getlines(code.co_filename))


@lru_cache(maxsize=32)
def _compiled(source: str) -> list[CodeType]:
    try:
        return list(nested(compile(source, "file", "exec", dont_inherit=True)))
    except SyntaxError:
        return []
