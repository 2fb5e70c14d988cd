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
    """Splits `import a, b`, so that a package which only the student has spoils no other."""

    def visit_Import(self, node: ast.Import) -> list[ast.Import]:
        return [ast.copy_location(ast.Import([name]), node) for name in node.names]


class Shell(InteractiveShell):
    """Runs each top-level statement inside the context `statement(code)`.

    That context says whether to run the statement, and takes its error. `top` is the scratch folder
    with the notebook's files.
    """

    statement: Callable[[CodeType], AbstractContextManager[bool]]
    top: Path

    @classmethod
    def fresh(cls, top: Path) -> "Shell":
        """A shell with an empty namespace. IPython's own files go beside `top`."""
        cls.clear_instance()
        InteractiveShell.clear_instance()
        config = Config(HistoryManager={"enabled": False})
        shell = cls.instance(config=config, ipython_dir=str(top.parent))
        shell.top = top
        shell.ast_transformers.append(OneImportEach())

        # Show nothing: neither a cell's last value, nor what is passed to display().
        shell.ast_node_interactivity = "none"
        formatter: Any = shell.display_formatter  # IPython's types leave out its traits
        formatter.active_types = []
        formatter.ipython_display_formatter.enabled = False
        return shell

    async def run_code(
        self, code_obj: CodeType, result: object = None, *, async_: bool = False
    ) -> bool:
        with self.statement(code_obj) as wanted:
            if wanted:
                outcome = eval(code_obj, self.user_ns)
                if async_:
                    await outcome
        # Report no error, so that the cell goes on. It may not be the student's fault, as when a
        # package is not installed here.
        return False

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> object:
        if magic_name in LINE_MAGICS:
            return super().run_line_magic(magic_name, line, _stack_depth + 1)
        if magic_name == "pylab":
            self.run_cell("import numpy as np\nfrom matplotlib.pylab import *")
        elif magic_name == "cd":
            folder = self._scratch_folder(line)
            if folder:
                os.chdir(folder)
        return None

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        if magic_name in WRAPPING:
            self.run_cell(cell)
        elif magic_name == "capture":
            super().run_cell_magic(magic_name, line, cell)
        elif magic_name in WRITING:
            filename = line.split()[-1]
            if self._scratch_folder(os.path.dirname(filename)):
                super().run_cell_magic(magic_name, line, cell)

    def _scratch_folder(self, path: str) -> Path | None:
        """The folder at `path`, made if need be. None if it lies outside the scratch folder."""
        folder = Path(path.strip(" '\"")).resolve()
        if not folder.is_relative_to(self.top):
            return None  # it names a place on the student's machine
        folder.mkdir(parents=True, exist_ok=True)  # a shell line may have made it there
        return folder

    def ask_exit(self) -> None:
        raise SystemExit

    def _nothing(self, *arguments: object, **keywords: object) -> Any:
        """It overrides methods with several types of result."""

    system = getoutput = enable_gui = init_virtualenv = _nothing
    showtraceback = showsyntaxerror = showindentationerror = _nothing
