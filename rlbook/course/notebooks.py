"""One definition out of a chapter's own source, for a study or a test to use without running the chapter.

It runs just the statements that the definition rests on. That suits the book's plain code, and not a learner's
notebook, which `rerun` runs whole.
"""

import ast
import linecache
import re
import symtable
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rlbook.course import book
from rlbook.course.cells import in_source


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the global names that it sets and reads."""

    node: ast.stmt
    cell: int
    source: str
    sets: frozenset[str]
    reads: frozenset[str]


def from_chapter(number: str, name: str) -> Any:
    """A function or class as a chapter's source defines it, for a study or a test to use."""
    (source,) = book.sources([number])
    cells = [cell.text for cell in in_source(source) if cell.kind == "code"]
    # There is no learner's notebook to recall from, so earlier answers are the references.
    cells = [
        re.sub(r"rl\.recall\((.+?)\)", r"rl.course.find(\1).reference", cell) for cell in cells
    ]
    return definition(cells, name)


def definition(cells: Iterable[str], name: str) -> Any:
    """The last definition of `name`, with the imports, helpers and constants that it uses."""
    statements = list(_statements(cells))
    if not (
        places := [index for index, statement in enumerate(statements) if name in statement.sets]
    ):
        raise ValueError(f"No cell defines {name!r}.")
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for statement in (statements[index] for index in _needs(statements, places[-1])):
        filename = f"<notebook cell {statement.cell + 1} {hash(statement.source):x}>"
        linecache.cache[filename] = (
            0,
            None,
            statement.source.splitlines(keepends=True),
            filename,
        )  # for tracebacks
        exec(compile(ast.Module([statement.node], []), filename, "exec"), namespace)
    return namespace[name]


def _is_definition(statement: Statement) -> bool:
    return isinstance(statement.node, ast.FunctionDef | ast.ClassDef)


def _statements(cells: Iterable[str]) -> Iterator[Statement]:
    for cell, source in enumerate(cells):
        for node in ast.parse(source).body:
            changes = set(_changed(node))
            if isinstance(node, ast.Expr | ast.For | ast.While | ast.With) and not changes:
                continue  # these do a cell's work, and their variables are no constants
            table = symtable.symtable(ast.unparse(node), "cell", "exec")
            sets = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
            yield Statement(
                node,
                cell,
                source,
                frozenset(sets | changes),
                frozenset(_globals_read(table)) | changes,
            )


def _changed(node: ast.stmt) -> Iterator[str]:
    """The names that a statement such as `x += 1`, `x[0] = 1` or `x.append(1)` builds on."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if method in (
            "update",
            "append",
            "extend",
        ):
            yield name
    targets = [node.target] if isinstance(node, ast.AugAssign) else getattr(node, "targets", [])
    for target in targets:
        base = target
        while isinstance(base, ast.Subscript | ast.Attribute):
            base = base.value
        if isinstance(base, ast.Name) and (base is not target or isinstance(node, ast.AugAssign)):
            yield base.id


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_referenced() and s.is_global())
    for child in table.get_children():
        yield from _globals_read(child)


def _needs(statements: list[Statement], target: int) -> list[int]:
    """A statement and those that it rests on, in the order to run them."""
    queue = [target]
    for reader in queue:
        for name in statements[reader].reads:
            setters = [
                index for index, statement in enumerate(statements) if name in statement.sets
            ]
            if setters and (found := _in_force(statements, setters, reader, target)) not in queue:
                queue.append(found)
    return sorted(
        queue, key=lambda i: (not isinstance(statements[i].node, ast.Import | ast.ImportFrom), i)
    )


def _in_force(statements: list[Statement], setters: list[int], reader: int, target: int) -> int:
    before = [index for index in setters if index < reader]
    if _is_definition(statements[reader]):
        if reader in setters:
            return reader
        # A function reads its globals when called, which is after the target's cell has run.
        before = [
            index
            for index in setters
            if index < reader or statements[index].cell <= statements[target].cell
        ]
    return before[-1] if before else setters[0]
