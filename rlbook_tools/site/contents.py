"""Sphinx's sources, laid out as the repository is, so that the links between them hold."""

import re
from pathlib import Path

from rlbook._utils.files import write_atomically
from rlbook_tools.notebooks import to_bytes
from rlbook_tools.site import chapters

PARTS = {  # by their first chapter
    "00": "Foundations",
    "08": "Off-policy learning",
    "12": "Practice",
    "16": "Structure",
    "21": "Imitation and models",
    "27": "Language models",
    "29": "Further methods",
}
ANSWERS = "docs/transfer.md"  # for instructors alone
GLOSSARY = "docs/glossary.md"
LINK = re.compile(r"\[(?P<text>[^][]*)\]\((?P<target>[^()#\s]+)(?P<anchor>#[^()\s]*)?\)")
TERM = re.compile(r"^- \*\*(.+?)\.\*\* (.+)$", re.MULTILINE)


def stage(clone: Path, sources: Path, *, pictures: Path) -> None:
    """Write a source for each page. The chapters' pictures go straight to where the pages will."""
    groups: dict[str, list[str]] = {}
    part = ""
    for path in sorted(clone.glob("notebooks/[0-9][0-9]_*.ipynb")):
        part = PARTS.get(path.stem[:2], part)
        page = f"notebooks/{path.name}"
        write_atomically(sources / page, to_bytes(chapters.chapter(path, pictures / "notebooks")))
        groups.setdefault(part, []).append(page)

    for path in sorted(clone.glob("notebooks/projects/P[0-9]_*.py")):
        page = f"notebooks/{path.stem}.ipynb"
        write_atomically(sources / page, to_bytes(chapters.project(path)))
        groups.setdefault("Projects", []).append(page)

    groups["Manual"] = _manual(clone)
    for page in groups["Manual"]:
        text = _with_linked_files(clone, page, sources)
        if page == GLOSSARY:
            text = TERM.sub(r"```{glossary}\n\1\n  \2\n```", text)
        write_atomically(sources / page, text.encode())

    front = _with_linked_files(clone, "README.md", sources)
    for caption, pages in groups.items():
        front += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```\n"])
    write_atomically(sources / "index.md", front.encode())


def _manual(clone: Path) -> list[str]:
    """Its pages, in the order in which the README last names them."""
    pages = {f"docs/{path.name}" for path in clone.glob("docs/*.md")} - {ANSWERS}
    readme = (clone / "README.md").read_text("utf-8")
    return sorted([*pages, "CHANGELOG.md", "CONTRIBUTING.md"], key=readme.rfind)


def _with_linked_files(clone: Path, page: str, sources: Path) -> str:
    """A page's Markdown. The pictures and the code that it links to are copied in."""

    def relinked(link: re.Match[str]) -> str:
        target = ((clone / page).parent / link["target"]).resolve()
        if not (target.is_file() and target.is_relative_to(clone)):
            return link[0]
        name = target.relative_to(clone).as_posix()
        if name == ANSWERS:
            return link["text"]
        if name == "README.md":
            return link[0].replace("README.md", "index.md")
        if target.suffix not in (".md", ".ipynb"):
            write_atomically(sources / name, target.read_bytes())
        return link[0]

    return LINK.sub(relinked, (clone / page).read_text("utf-8"))
