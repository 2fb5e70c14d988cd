"""Markdown and notebooks as HTML. Maths becomes MathML, which browsers draw by themselves."""

import base64
import html
import re
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from rlbook_tools.notebooks import HOSTED_TITLE, is_exercise

CODE_CELL = "<!--cell-->"  # it holds a code cell's place while the prose is parsed


@dataclass
class Page:
    """A page's HTML. `files` are the pictures that it shows, by their paths from its own folder."""

    body: str
    files: dict[str, bytes] = field(default_factory=dict)


def from_markdown(text: str) -> Page:
    """Markdown with tables and $maths$. Headings get anchors, down to the third level."""
    parser = MarkdownIt("commonmark", {"highlight": _fenced_code})
    parser.enable("table")
    parser.use(anchors_plugin, max_level=3)
    parser.use(dollarmath_plugin, renderer=_math, double_inline=True)
    body = parser.render(text)
    # On a narrow screen, a table scrolls inside this box.
    body = body.replace("<table>", '<div class="wide"><table>')
    return Page(body.replace("</table>", "</table></div>"))


def from_notebook(path: Path) -> Page:
    """A worked notebook with its outputs, and with its answers folded away."""
    prose = []
    code_cells = []
    files: dict[str, bytes] = {}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "markdown" and HOSTED_TITLE not in cell.source:
            prose.append(cell.source)
        elif cell.cell_type == "code":
            code = _exercise(cell.source) if is_exercise(cell) else _code(cell.source)
            outputs = [_output(output, path.stem, files) for output in cell.outputs]
            code_cells.append(code + "".join(outputs))
            prose.append(CODE_CELL)

    # The prose is parsed as one text, so that no two headings get one anchor.
    body, *passages = from_markdown("\n\n".join(prose)).body.split(CODE_CELL)
    for code_cell, passage in zip(code_cells, passages, strict=True):
        body += code_cell + passage
    return Page(body, files)


def _exercise(source: str) -> str:
    summary = "<summary>The worked answer. Try it yourself first.</summary>"
    answer = f"<details>{summary}{_code(source)}</details>"
    up_to_docstring_end = re.match(r'.*?""".*?"""', source, re.DOTALL)
    return _code(up_to_docstring_end[0]) + answer if up_to_docstring_end else answer


def _output(output: NotebookNode, folder: str, files: dict[str, bytes]) -> str:
    """An output as HTML. A picture is added to `files`, in `folder`."""
    data = output.get("data", {})
    if "image/png" not in data:
        text = output.get("text") or data.get("text/plain", "")
        return f'<pre class="output">{html.escape(text)}</pre>'
    name = f"{folder}/{len(files) + 1}.png"
    files[name] = base64.b64decode(data["image/png"])
    picture = output.metadata["image/png"]
    alt = html.escape(picture["alt"])
    return f'<img src="{name}" alt="{alt}" width="{picture["width"]}" loading="lazy">'


def _code(source: str) -> str:
    return f'<pre class="code"><code>{_colored(source, "python")}</code></pre>'


def _fenced_code(code: str, language: str, attributes: str) -> str:
    return _colored(code, language or "text")


def _colored(code: str, language: str) -> str:
    return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))


def _math(latex: str, options: dict[str, bool]) -> str:
    # The converter lacks \arg, and leaves no gap between a function and an argument such as x.
    latex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", latex)
    latex = re.sub(r"(\\(?:ln|log|exp|tanh|sin|cos)) (?=\w|\\(?!big|Big|left))", r"\1\\,", latex)
    return convert(latex, display="block" if options["display_mode"] else "inline")
