"""What one student sent: their notebooks for a chapter, and the files beside them."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cache

from rlbook.course import book
from rlbook.course.rerun.task import helpers_among
from rlbook_tools.grader.files import File, TooLarge

MOST_NOTEBOOKS = 60
DOCUMENTS = (".pdf", ".html", ".docx")  # these cannot bear on a mark


@dataclass
class Submission:
    """One student's files, under the names that the student gave them."""

    student: str
    files: list[File] = field(default_factory=list)
    name: str = ""  # this, `id` and `late` are what Canvas or Moodle gave, if anything
    id: str = ""
    late: bool = False
    shared: list[File] = field(default_factory=list)  # Python files among the class's notebooks

    def opened(self, errors: list[ValueError]) -> list[File]:
        """Its files, with those of each zip in the zip's place. `errors` gets the faults."""
        found = []
        for file in self.files:
            if file.is_zip:
                try:
                    found += file.unzipped() or [file]
                except ValueError as error:
                    errors.append(error)
            elif file.name:  # one with no name is an empty folder
                found.append(file)
        return found

    def digest(self) -> str:
        """A digest of all that can bear on its marks, to tell whether it was marked before."""
        own = [_content(file) for file in self.files if not file.name.lower().endswith(DOCUMENTS)]
        # A shared file counts only if the student's files mention it, as an import would.
        mentioned = [
            _content(file)
            for file in self.shared
            if any(file.stem.encode() in content for content in own)
        ]
        digests = {hashlib.sha256(content).digest() for content in own + mentioned}
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def _content(file: File) -> bytes:
    try:
        return file.read()
    except ValueError:
        return b"unreadable"


def notebooks_for(chapter: str, files: list[File]) -> list[File]:
    """All notebooks but those that are named for another chapter, unless that leaves none."""
    notebooks = [file for file in files if file.is_notebook]
    fitting = [file for file in notebooks if chapter_of(file.name) in (None, chapter)]
    chosen = fitting or notebooks
    if len(chosen) > MOST_NOTEBOOKS:
        raise TooLarge(
            f"It has {len(chosen)} notebooks, and the limit is {MOST_NOTEBOOKS}. Send just one."
        )
    return chosen


def helpers_of(files: list[File]) -> dict[str, bytes]:
    """The files to put beside a notebook when it runs, by their paths in the scratch folder."""
    by_path = {scratch_path(file.parts): file for file in files}
    # Canvas and browsers number a file that is sent again, but the notebook imports the plain name.
    unnumbered = {
        re.sub(r"(-\d+| ?\(\d+\))\.py$", ".py", path): by_path[path] for path in sorted(by_path)
    }
    helpers = unnumbered | by_path
    return helpers_among((path, file.size, file.read) for path, file in helpers.items())


def scratch_path(parts: tuple[str, ...]) -> str:
    """A path inside a scratch folder, with no drive or ".." that could lead out of it."""
    names = [part for part in parts if part.strip(". ")]
    return "/".join(name.replace(":", "_").replace("\\", "_") for name in names)


def chapter_of(name: str) -> str | None:
    """The chapter that a file is named for: "04" for "my 04_advantages.ipynb"."""
    for stem in stems():
        if stem.lower() in name.lower():
            return stem[:2]
    return None


@cache
def stems() -> list[str]:
    """The names of the chapters, projects and transfer problems, such as "04_advantages"."""
    return [source.stem for source in book.all_sources()]
