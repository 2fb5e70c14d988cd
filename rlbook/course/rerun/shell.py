"""An IPython that reads cells as Jupyter does, but shows nothing and runs no shell line."""

import ast
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import CodeType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

# Of the magics, only these can bear on an answer. The rest, such as %pip and %%bash, do nothing.
LINE_MAGICS = {"time", "run", "env", "set_env"}
WRITING = {"writefile", "file"}
WRAPPING = {"time", "timeit", "prun"}  # cell magics around ordinary code, which runs once


class OneImportEach(ast.NodeTransformer):
    """So that a package which only the student has spoils no other import on its line."""

    def visit_Import(self, node: ast.Import) -> list[ast.Import]:
        return [ast.copy_location(ast.Import([name]), node) for name in node.names]


class Shell(InteractiveShell):
    """Each top-level statement runs inside `statement(code)`, which says whether to run it and takes its error."""

    statement: Callable[[CodeType], AbstractContextManager[bool]]
    top: Path

    @classmethod
    def fresh(cls, top: Path) -> "Shell":
        """With an empty namespace, for a notebook whose files are in `top`. Its own go beside that."""
        cls.clear_instance()
        InteractiveShell.clear_instance()
        shell = cls.instance(
            config=Config(HistoryManager={"enabled": False}), ipython_dir=str(top.parent)
        )
        shell.top = top
        shell.ast_node_interactivity = "none"
        shell.ast_transformers.append(OneImportEach())
        formatter: Any = shell.display_formatter
        formatter.active_types = []
        formatter.ipython_display_formatter.enabled = False
        return shell

    async def run_code(
        self, code_obj: CodeType, result: Any = None, *, async_: bool = False
    ) -> bool:
        with self.statement(code_obj) as wanted:
            if wanted:
                outcome = eval(code_obj, self.user_ns)
                if async_:
                    await outcome
        return (
            False  # go on after an error: it may be ours, as when a package is not installed here
        )

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name in LINE_MAGICS:
            return super().run_line_magic(magic_name, line, _stack_depth + 1)
        if magic_name == "pylab":
            self.run_cell("import numpy as np\nfrom matplotlib.pylab import *")
        if magic_name == "cd" and (folder := self._inside(line)):
            os.chdir(folder)
        return None

    def _inside(self, path: str) -> Path | None:
        """A folder of the scratch folder. The student's other folders are not here, and ours are not theirs."""
        folder = Path(path.strip(" '\"")).resolve()
        if not folder.is_relative_to(self.top):
            return None
        folder.mkdir(parents=True, exist_ok=True)  # a shell line may have made it
        return folder

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        if magic_name in WRAPPING:
            self.run_cell(cell)
        elif magic_name == "capture" or (
            magic_name in WRITING and self._inside(os.path.dirname(line.split()[-1]))
        ):
            super().run_cell_magic(magic_name, line, cell)

    def ask_exit(self) -> None:
        raise SystemExit

    def _nothing(self, *arguments: Any, **keywords: Any) -> Any:
        return None

    system = getoutput = enable_gui = init_virtualenv = _nothing
    showtraceback = showsyntaxerror = showindentationerror = _nothing
