"""Markdown and notebooks as HTML. Maths becomes MathML, which browsers draw by themselves."""

import base64
import html
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from rlbook_tools.notebooks import HOSTED

MARK = "<!--cell-->"


@dataclass
class Page:
    """`files` are the pictures that it shows, by their paths from its own folder."""

    body: str
    files: dict[str, bytes] = field(default_factory=dict)


def from_markdown(text: str) -> Page:
    parser = MarkdownIt(
        "commonmark", {"highlight": lambda code, language, _: _coloured(code, language or "text")}
    )
    parser.enable("table").use(anchors_plugin, max_level=3).use(
        dollarmath_plugin, renderer=_maths, double_inline=True
    )
    body = parser.render(text)
    return Page(
        body.replace("<table>", '<div class="wide"><table>').replace("</table>", "</table></div>")
    )


def from_notebook(path: Path) -> Page:
    """Its prose is parsed as one text, so that no two headings get one anchor."""
    prose, blocks, files = [], [], dict[str, bytes]()
    for cell in nbformat.read(path, 4).cells:
        if (
            cell.cell_type == "markdown"
            and HOSTED.split("</summary>")[0].split("<summary>")[1] not in cell.source
        ):
            prose.append(cell.source)
        elif cell.cell_type == "code":
            code = f'<pre class="code"><code>{_coloured(cell.source, "python")}</code></pre>'
            if any(tag.startswith("exercise:") for tag in cell.metadata.get("tags", ())):
                code = f"<details><summary>The worked answer. Try it yourself first.</summary>{code}</details>"
                stub = re.match(r'(?s).*?"""(?:.*?)"""', cell.source)
                code = (
                    f'<pre class="code"><code>{_coloured(stub[0], "python")}</code></pre>{code}'
                    if stub
                    else code
                )
            blocks.append(
                code + "".join(_output(output, path.stem, files) for output in cell.outputs)
            )
            prose.append(MARK)
    parts = from_markdown("\n\n".join(prose)).body.split(MARK)
    return Page(
        "".join(part + block for part, block in zip(parts, [*blocks, ""], strict=True)), files
    )


def _output(output: Any, stem: str, files: dict[str, bytes]) -> str:
    if "image/png" not in (data := output.get("data", {})):
        return f'<pre class="output">{html.escape(output.get("text") or data.get("text/plain", ""))}</pre>'
    files[name := f"{stem}/{len(files) + 1}.png"] = base64.b64decode(data["image/png"])
    shown = output.metadata["image/png"]
    return f'<img src="{name}" alt="{html.escape(shown["alt"])}" width="{shown["width"]}" loading="lazy">'


def _coloured(code: str, language: str) -> str:
    return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))


def _maths(latex: str, options: dict[str, Any]) -> str:
    latex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", latex)  # the converter lacks it
    latex = re.sub(
        r"(\\(?:ln|log|exp|tanh|sin|cos)) (?=\w|\\(?!big|Big|left))", r"\1\\,", latex
    )  # and leaves no gap here
    return convert(latex, display="block" if options["display_mode"] else "inline")
