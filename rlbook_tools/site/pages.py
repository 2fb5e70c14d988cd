"""Laying the pages out as the repository is, so that the links between them hold."""

import html
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import jinja2
from pygments.formatters import HtmlFormatter

from rlbook._utils import origin
from rlbook._utils.files import write_atomically
from rlbook.course import book
from rlbook_tools.site.render import Page, from_markdown, from_notebook

HERE = Path(__file__).parent
README = book.ROOT / "README.md"
ANSWERS = book.ROOT / "docs" / "transfer.md"  # for instructors alone
SEARCH_INDEX = "search-index.js"
LINK = re.compile(r'(?P<opening><a href="|<img src=")(?P<target>[^"#]+)')
PARTS = {  # by their first chapter
    "00": "Foundations",
    "08": "Off-policy learning",
    "12": "Practice",
    "16": "Structure",
    "21": "Imitation and models",
}
CODE_STYLES = {"light": "default", "dark": "github-dark"}


class Entry(NamedTuple):
    """A page in the contents. `group` is the title of the part that it opens, if it opens one."""

    source: Path
    href: str  # its path in the site
    title: str
    group: str | None
    page: Page


def build(out: Path) -> Path:
    """Write the site into `out`, and return its first page."""
    if not origin.IS_CHECKOUT:
        raise ValueError(
            "rlbook site needs the worked notebooks of a checkout. Clone the repository to use it."
        )
    is_earlier_site = (out / SEARCH_INDEX).exists()
    if out.is_file() or (any(out.glob("*")) and not is_earlier_site):
        raise ValueError(f"{out} holds something else than an earlier site. Give a new folder.")

    contents = _contents()
    # The index comes first, so that a half-written site is known for one too.
    sections = [section for entry in contents for section in _sections(entry)]
    _write(out / SEARCH_INDEX, f"const SECTIONS = {json.dumps(sections, ensure_ascii=False)};\n")
    _write_pages(contents, out)
    _write(out / "site.css", _stylesheet())
    _write(out / "search.js", (HERE / "search.js").read_text("utf-8"))
    return out / "index.html"


def _contents() -> list[Entry]:
    """Every page, in the order of reading: the README, the chapters and the manual."""
    contents = [_entry(README)]
    for chapter in sorted(book.WORKED.glob("[0-9][0-9]_*.ipynb")):
        contents.append(_entry(chapter, PARTS.get(chapter.stem[:2])))
    first, *rest = _manual()
    return [*contents, _entry(first, "Manual"), *map(_entry, rest)]


def _manual() -> list[Path]:
    """Its sources, in the order in which the README last names them."""
    paths = [
        *book.ROOT.glob("docs/*.md"),
        book.ROOT / "CONTRIBUTING.md",
        book.ROOT / "CHANGELOG.md",
    ]
    readme = README.read_text("utf-8")
    return sorted(
        (path for path in paths if path != ANSWERS),
        key=lambda path: readme.rfind(path.relative_to(book.ROOT).as_posix()),
    )


def _entry(source: Path, group: str | None = None) -> Entry:
    if source.suffix == ".ipynb":
        page = from_notebook(source)
    else:
        page = from_markdown(source.read_text("utf-8"))
    if source == README:
        href = "index.html"
    else:
        href = source.relative_to(book.ROOT).with_suffix(".html").as_posix()
    title = _text(re.findall(r"<h1.*?</h1>", page.body, re.DOTALL)[0])
    return Entry(source, href, title, group, page)


def _write_pages(contents: list[Entry], out: Path) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    template = environment.from_string((HERE / "page.html").read_text("utf-8"))
    hrefs = {entry.source: entry.href for entry in contents}
    for number, entry in enumerate(contents):
        body = _with_site_links(entry, hrefs, out)
        headings = re.findall(r'<h2 id="(.*?)">(.*?)</h2>', body, re.DOTALL)
        text = template.render(
            contents=contents,
            number=number,
            root="../" * entry.href.count("/"),
            body=body,
            headings=[(anchor, _text(heading)) for anchor, heading in headings],
        )
        path = out / entry.href
        _write(path, text)
        for name, content in entry.page.files.items():
            write_atomically(path.parent / name, content)


def _with_site_links(entry: Entry, hrefs: dict[Path, str], out: Path) -> str:
    """A page's body, with each link into the repository leading to its place in the site."""

    def relinked(link: re.Match[str]) -> str:
        target = (entry.source.parent / link["target"]).resolve()
        if target in hrefs:
            place = Path(hrefs[target])
        elif not target.is_file() or not target.is_relative_to(book.ROOT):
            return link[0]
        elif target == ANSWERS:
            return '<a title="In the repository, and not on this site'  # the link's quote ends it
        else:
            place = _copy_in(target, out)
        relative = os.path.relpath(place, Path(entry.href).parent)
        return link["opening"] + Path(relative).as_posix()

    return LINK.sub(relinked, entry.page.body)


def _copy_in(path: Path, out: Path) -> Path:
    """Copy a file of the repository that is no page, and return its path in the site."""
    place = path.relative_to(book.ROOT)
    if path.suffix not in (".png", ".gif"):
        place = place.with_name(f"{place.name}.txt")  # so that a browser shows it
    write_atomically(out / place, path.read_bytes())
    return place


def _sections(entry: Entry) -> list[list[str]]:
    """For the search: each section's address, page, heading and text."""
    _, *parts = re.split(r'<h[123] id="(.*?)">(.*?)</h[123]>', entry.page.body)
    return [
        [f"{entry.href}#{anchor}", entry.title, _text(heading), _text(text)]
        for anchor, heading, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def _stylesheet() -> str:
    parts = [(HERE / "site.css").read_text("utf-8")]
    for scheme, style in CODE_STYLES.items():
        rules = " ".join(HtmlFormatter(style=style).get_token_style_defs("code"))
        parts.append(f"@media (prefers-color-scheme: {scheme}) {{ {rules} }}")
    return "\n".join(parts)


def _text(markup: str) -> str:
    """HTML as one line of plain text."""
    spaced = re.sub(r"</(td|th|p|li|pre|summary)>", " ", markup)
    without_tags = re.sub(r"<[^>]*>", "", spaced)
    return " ".join(html.unescape(without_tags).split())


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode())
