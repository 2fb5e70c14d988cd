"""What a function of the user's own says, and which names outside it it reads."""

import ast
import dis
import inspect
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


def operands(code: CodeType, *operations: str) -> list[str]:
    """The names that these bytecode operations use, sorted."""
    steps = (step for each in nested(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in operations})


def text_of(function: FunctionType) -> str:
    """Its source, which is the same in every Python, or else its bytecode."""
    code = function.__code__
    with suppress(OSError):
        if _file_is_unchanged(code):
            return tidied(inspect.getsource(code)) + _columns(code)
    return repr([(x.co_code, x.co_names, _constants(x)) for x in nested(code)])


def tidied(source: str) -> str:
    """Comments, the docstring and the layout do not count."""
    with suppress(SyntaxError):  # a lambda's line may be half a statement
        tree = ast.parse(textwrap.dedent(source))
        if isinstance(node := tree.body[0], ast.FunctionDef) and ast.get_docstring(node):
            node.body[0] = ast.Pass()
        return ast.unparse(tree)
    return source


def _columns(code: CodeType) -> str:
    """A lambda's source is its whole line, on which there may be others."""
    if code.co_name != "<lambda>":
        return ""
    return str(min((start for _, _, start, end in code.co_positions() if start and end), default=0))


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
