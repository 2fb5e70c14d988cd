"""Laying the pages out as the repository is, so that the links between them hold."""

import html
import json
import os
import re
from functools import partial
from pathlib import Path

import jinja2
from pygments.formatters import HtmlFormatter

from rlbook._utils import origin
from rlbook._utils.files import write_atomically
from rlbook.course import book
from rlbook_tools.site.render import Page, from_markdown, from_notebook

HERE = Path(__file__).parent
ANSWERS = book.ROOT / "docs" / "transfer.md"  # for instructors alone
LINK = re.compile(r'(<a href="|<img src=")([^"#]+)')
PARTS = {
    "00": "Foundations",
    "08": "Off-policy learning",
    "12": "Practice",
    "16": "Structure",
    "21": "Imitation and models",
}


def build(out: Path) -> Path:
    """Write the site into `out`, and return its first page."""
    if not origin.IS_CHECKOUT:
        raise ValueError(
            "rlbook site needs the worked notebooks of a checkout. Clone the repository to use it."
        )
    if out.is_file() or (any(out.glob("*")) and not (out / "search-index.js").exists()):
        raise ValueError(f"{out} holds something else than an earlier site. Give a new folder.")
    readme, chapters = book.ROOT / "README.md", sorted(book.WORKED.glob("[0-9][0-9]_*.ipynb"))
    manual = sorted(
        {*book.ROOT.glob("docs/*.md"), book.ROOT / "CONTRIBUTING.md", book.ROOT / "CHANGELOG.md"}
        - {ANSWERS},
        key=lambda path: readme.read_text("utf-8").rfind(path.relative_to(book.ROOT).as_posix()),
    )
    places = {
        path: path.relative_to(book.ROOT).with_suffix(".html") for path in [*chapters, *manual]
    }
    places = {readme: Path("index.html"), **places}
    pages = {
        x: from_notebook(x) if x in chapters else from_markdown(x.read_text("utf-8"))
        for x in places
    }
    titles = {
        path: _text(re.findall(r"<h1.*?</h1>", page.body, re.S)[0]) for path, page in pages.items()
    }
    groups = {path: PARTS.get(path.stem[:2]) for path in chapters} | {manual[0]: "Manual"}
    contents = [
        {"href": places[x].as_posix(), "title": titles[x], "group": groups.get(x)} for x in places
    ]
    index = [
        section for path in places for section in _sections(pages[path], places[path], titles[path])
    ]
    _write(out / "search-index.js", f"const SECTIONS = {json.dumps(index, ensure_ascii=False)};\n")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        (HERE / "page.html").read_text("utf-8")
    )
    for number, (path, place) in enumerate(places.items()):
        body = LINK.sub(partial(_linked, page=path, places=places, out=out), pages[path].body)
        headings = [
            (anchor, _text(text))
            for anchor, text in re.findall(r'<h2 id="(.*?)">(.*?)</h2>', body, re.S)
        ]
        root = "../" * (len(place.parts) - 1)
        _write(
            out / place,
            template.render(
                contents=contents, number=number, root=root, body=body, headings=headings
            ),
        )
        for name, content in pages[path].files.items():
            write_atomically(out / place.parent / name, content)
    light, dark = (
        HtmlFormatter(style=name).get_token_style_defs("code")
        for name in ("default", "github-dark")
    )
    colours = (
        f"@media (prefers-color-scheme: {x}) {{ {' '.join(y)} }}"
        for x, y in (("light", light), ("dark", dark))
    )
    _write(out / "site.css", "\n".join([(HERE / "site.css").read_text("utf-8"), *colours]))
    _write(out / "search.js", (HERE / "search.js").read_text("utf-8"))
    return out / "index.html"


def _linked(link: re.Match[str], page: Path, places: dict[Path, Path], out: Path) -> str:
    """A link, led to its place in the site. A file of the repository that is no page is copied in."""
    path = (page.parent / link[2]).resolve()
    if path not in places and (not path.is_file() or not path.is_relative_to(book.ROOT)):
        return link[0]
    if path == ANSWERS:
        return '<a title="In the repository, and not on this site'
    place = places.get(path) or path.relative_to(book.ROOT)
    if path not in places:
        place = (
            place if path.suffix == ".png" else place.with_name(f"{place.name}.txt")
        )  # so that a browser shows it
        write_atomically(out / place, path.read_bytes())
    return link[1] + Path(os.path.relpath(place, places[page].parent)).as_posix()


def _sections(page: Page, place: Path, title: str) -> list[list[str]]:
    """For the search: each section's address, page, heading and text."""
    _, *parts = re.split(r'<h[123] id="(.*?)">(.*?)</h[123]>', page.body)
    found = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return [
        [f"{place.as_posix()}#{anchor}", title, _text(heading), _text(text)]
        for anchor, heading, text in found
    ]


def _text(markup: str) -> str:
    spaced = re.sub(r"</(td|th|p|li|pre|summary)>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode())
