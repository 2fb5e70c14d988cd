"""Running a chapter under papermill, and keeping its outputs as the worked notebook."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from rlbook._utils import origin
from rlbook._utils.files import write_atomically
from rlbook.course import book
from rlbook.course.cells import cell_id, read_cells
from rlbook.course.exercise import find
from rlbook_tools import terminal
from rlbook_tools.notebooks import generate, to_bytes

WIDGET = "application/vnd.jupyter.widget-view+json"
SIZE_LIMIT = 1_000_000


def execute(
    notebook: NotebookNode, budget: str, watch: Callable[[NotebookNode], None] = lambda _: None
) -> NotebookNode:
    """Run a notebook in a scratch folder, beside the solved chapters that it may recall answers from.

    `watch` gets each code cell once it has run, and may stop the run by raising.
    """
    try:
        import papermill
    except ImportError:
        install = terminal.command(sys.executable, "-m", "pip", "install", "-e", ".[test]")
        raise ValueError(f"Running chapters needs papermill. In the checkout: {install}") from None

    with (
        tempfile.TemporaryDirectory() as scratch,
        _environment(RLBOOK_STRICT="1", JUPYTER_PREFER_ENV_PATH="1"),
    ):
        folder = Path(scratch)
        recalled = re.findall(
            r'rl\.recall\("(\w+)"',
            "".join(x.source for x in notebook.cells if x.cell_type == "code"),
        )
        for source in (book.sources([find(name).chapter])[0] for name in recalled):
            (folder / f"{source.stem}.ipynb").write_bytes(to_bytes(generate(source, solved=True)))
        (folder / "run.ipynb").write_bytes(to_bytes(notebook))
        return papermill.execute_notebook(
            folder / "run.ipynb",
            None,
            {"budget": budget},
            cwd=folder,
            progress_bar=False,
            request_save_on_cell_execute=False,
            execution_timeout=900,
            start_timeout=180,
            on_cell_executed=lambda cell, **_: watch(cell),
            extra_arguments=[
                "--log-level=CRITICAL"
            ],  # a kernel logs its plain-TCP socket and its own shutdown
        )


def seconds(executed: NotebookNode) -> list[float]:
    """How long each cell took."""
    return [cell.metadata.papermill.duration or 0.0 for cell in executed.cells]


def build(source: Path) -> list[float]:
    """Run a chapter at full size and rewrite its worked notebook. Returns each cell's seconds."""
    if not origin.IS_CHECKOUT:
        raise ValueError(
            "rlbook build rewrites the worked notebooks of a checkout. Clone the repository to use it."
        )
    worked, path = generate(source, solved=True), book.WORKED / f"{source.stem}.ipynb"
    _require_unedited(path, worked)
    executed = execute(worked, "full")
    _require_unedited(path, worked)  # it may have been open all the while
    # Every other cell's id is a digest of its text. An exercise's is that of its source, with the markers.
    worked.metadata = {
        **worked.metadata,
        "rlbook": {"built": [cell_id(x.source, 0) for x in worked.cells if _is_exercise(x)]},
    }
    outputs = {cell.id: cell.get("outputs") for cell in executed.cells}
    for count, cell in enumerate((cell for cell in worked.cells if cell.cell_type == "code"), 1):
        cell.execution_count, cell.outputs = count, static(outputs[cell.id], count)
    content = to_bytes(worked)
    if len(content) > SIZE_LIMIT:
        raise ValueError(
            f"{source.stem} would take {len(content):,} bytes, over {SIZE_LIMIT:,}. Show fewer figures."
        )
    write_atomically(path, content)
    return seconds(executed)


def _is_exercise(cell: NotebookNode) -> bool:
    return any(tag.startswith("exercise:") for tag in cell.metadata.get("tags", ()))


def _require_unedited(path: Path, new: NotebookNode) -> None:
    """Refuse to replace a cell that neither the last build wrote, nor this one will."""
    if not path.exists():
        return
    cells = read_cells(content := path.read_bytes(), path.name)
    ours = {*json.loads(content).get("metadata", {}).get("rlbook", {}).get("built", ())}
    ours |= {cell_id(cell.source, 0) for cell in new.cells}
    if typed := [
        x.text
        for x in cells
        if x.text.strip() and cell_id(x.text, 0) not in ours and not x.is_as_handed_out
    ]:
        raise ValueError(
            f"{path} has a cell that was typed or changed in it, starting {typed[0].strip()[:60]!r}. Building would "
            "erase that. Put it into the chapter's source, or move the notebook elsewhere, and build again."
        )


def static(outputs: list[NotebookNode], count: int) -> list[NotebookNode]:
    """Outputs without widgets, which need a kernel. A slider leaves its picture, and a progress bar nothing."""
    kept: list[NotebookNode] = []
    for output in outputs:
        if output.get("data", {}).pop(WIDGET, None) and "image/png" not in output.data:
            continue
        if "execution_count" in output:
            output.execution_count = count
        if output.output_type == "stream" and kept and kept[-1].get("name") == output.name:
            kept[-1].text += output.text  # where a stream is split depends on timing
        else:
            kept.append(nbformat.from_dict(output))
    return kept


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})
