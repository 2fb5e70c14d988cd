"""What one student sent: their notebooks for a chapter, and the files beside them."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cache

from rlbook.course import book
from rlbook.course.rerun.task import helpers_among
from rlbook_tools.grader.sent import File, TooLarge

MOST_NOTEBOOKS = 60


@dataclass
class Submission:
    """`files` have the names that the student gave them. `name` and `id` are what Canvas or Moodle gave, if any."""

    student: str
    files: list[File] = field(default_factory=list)
    name: str = ""
    id: str = ""
    late: bool = False
    shared: list[File] = field(
        default_factory=list
    )  # Python files that lie among the class's notebooks

    def opened(self, errors: list[ValueError]) -> list[File]:
        """Its files, with those of each zip in the zip's place. `errors` gets the faults."""
        found = []
        for file in (file for file in self.files if file.name):
            try:
                found += (file.unzipped() or [file]) if file.is_zip else [file]
            except ValueError as error:
                errors.append(error)
        return found

    def digest(self) -> str:
        """Of all that can bear on its marks. It tells whether the same work has been marked before."""
        contents = [
            _content(x)
            for x in self.files
            if not x.name.lower().endswith((".pdf", ".html", ".docx"))
        ]
        contents += [
            _content(x)
            for x in self.shared
            if any(x.stem.encode() in content for content in contents)
        ]
        return hashlib.sha256(
            b"".join(sorted({hashlib.sha256(x).digest() for x in contents}))
        ).hexdigest()[:16]


def _content(file: File) -> bytes:
    try:
        return file.read()
    except ValueError:
        return b"unreadable"


def notebooks_for(chapter: str, files: list[File]) -> list[File]:
    """All but those that are named for another chapter, unless that leaves none."""
    found = [file for file in files if file.is_notebook]
    found = [file for file in found if chapter_of(file.name) in (None, chapter)] or found
    if len(found) > MOST_NOTEBOOKS:
        raise TooLarge(
            f"It has {len(found)} notebooks, and the limit is {MOST_NOTEBOOKS}. Send just one."
        )
    return found


def helpers_of(files: list[File]) -> dict[str, bytes]:
    named = {place(file.parts): file for file in files}
    # Canvas and browsers number a file that is sent again, but the notebook imports it by its own name.
    renamed = {
        re.sub(r"(-\d+| ?\(\d+\))\.py$", ".py", path): file for path, file in sorted(named.items())
    }
    return helpers_among((path, file.size, file.read) for path, file in (renamed | named).items())


def place(parts: tuple[str, ...]) -> str:
    """A path inside a scratch folder, with no drive that could lead out of it."""
    return "/".join(part.replace(":", "_").replace("\\", "_") for part in parts if part.strip(". "))


def chapter_of(name: str) -> str | None:
    return next((stem[:2] for stem in stems() if stem.lower() in name.lower()), None)


@cache
def stems() -> list[str]:
    return [source.stem for source in [*book.sources(), *book.transfers()]]
