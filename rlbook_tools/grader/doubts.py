"""Whether a reading of the files' names may have made two students one. In doubt, the instructor is asked."""

import re
from collections import Counter
from collections.abc import Callable

from rlbook_tools.grader.names import is_anonymous, owner, plain, without_chapter
from rlbook_tools.grader.sent import File
from rlbook_tools.grader.submissions import Submission, chapter_of


def doubt(
    found: list[Submission], has_answers: Callable[[File], bool], people: set[str]
) -> str | None:
    """Why the reading cannot be trusted, if it cannot. `people` has each spelling of each name on a roster."""
    if len(found) > 1 and all(map(_is_a_chapters_folder, found)):
        return f"{found[0].student} and {found[1].student} could be chapters or students"
    rivals = {x.student: _rivals(x, has_answers) for x in found}
    for submission in found:
        if plain(submission.name or submission.student) in people or submission.id.startswith(
            "Participant"
        ):
            continue
        if not submission.id and is_anonymous(submission.student) and _holds_names(submission):
            return f"{submission.student} could be a student, or hold the work of others"
        if len(files := rivals[submission.student]) < 2:
            continue
        if not (
            _is_canvas(files, found, rivals)
            if submission.id
            else _are_one_students(submission, found, rivals)
        ):
            return f"{files[0].path} and {files[1].path}, in {submission.student}, could be one student's or two's"
    return None


def _rivals(submission: Submission, has_answers: Callable[[File], bool]) -> list[File]:
    """The notebooks whose marks would be pooled."""
    notebooks = [file for file in submission.opened([]) if file.is_notebook]
    if len(notebooks) < 2:
        return notebooks
    notebooks = [file for file in notebooks if has_answers(file)]
    # Several chapters may be graded at once, and each has its own notebook.
    by_chapter = Counter(chapter_of(file.name) for file in notebooks)
    return [
        x for x in notebooks if by_chapter[chapter_of(x.name)] > 1 or None in by_chapter
    ] or notebooks[:1]


def _is_canvas(files: list[File], found: list[Submission], rivals: dict[str, list[File]]) -> bool:
    """hw_4_1001_alice.ipynb has the form of a Canvas name too, for a student hw who sent alice.ipynb."""
    alone = {x.name for x in found if x.id and len(rivals[x.student]) < 2}
    if len(alone) > 1 and 2 * len(alone) > len(found):  # these names set most of a class apart
        return True
    if len({file.path for file in files}) < len(files):  # Canvas would have numbered the second
        return False
    sent_by = Counter(name for own in rivals.values() for name in {_owner(file) for file in own})
    unique = {_owner(file) for file in files if _owner(file) and sent_by[_owner(file)] == 1}
    return not unique or len({_owner(file) for file in files}) == 1


def _are_one_students(
    submission: Submission, found: list[Submission], rivals: dict[str, list[File]]
) -> bool:
    files = rivals[submission.student]
    if len({file.parts[:-1] for file in files}) > 1:
        return False
    owners = {_owner(file) for file in files}
    # Others have just a notebook that is not named for them, so in this class it is the folder or zip that is.
    usual = sum(
        len(own) == 1 and not _owner(own[0]) and _is_packed(x)
        for x in found
        if (own := rivals[x.student])
    )
    if 2 * usual >= len(found):
        return len(owners - {()}) < 2
    is_copied = any(
        re.search(r"\(\d+\)", file.name) for file in files
    )  # as a browser numbers a class's downloads
    return (
        len(owners) == 1
        and 2 * sum(map(_is_packed, found)) > len(found)
        and not (is_copied and len(found) < 3)
    )


def _owner(file: File) -> tuple[str, ...]:
    return owner(re.sub(r"-\d$", "", file.stem))  # without the number of a second sending


def _is_packed(submission: Submission) -> bool:
    """Whether it is a folder or a zip, and no bare file."""
    first = submission.files[0]
    return first.is_zip or submission.student not in (first.stem, first.path)


def _holds_names(submission: Submission) -> bool:
    """Whether a folder has anything in it that could be named for a student, or several notebooks."""
    files = submission.files if _is_packed(submission) else []
    notebooks = [file for file in files if file.is_notebook]
    in_folders = [file for file in files if not all(map(is_anonymous, file.parts[:-1]))]
    return (
        bool(in_folders)
        or any(map(_owner, notebooks))
        or len(notebooks) > len({chapter_of(x.name) for x in notebooks})
    )


def _is_a_chapters_folder(submission: Submission) -> bool:
    name = submission.student
    is_chapter = re.fullmatch(r"\d\d|T\d", name, re.I) or not without_chapter(name).strip("/")
    return bool(is_chapter) and any(
        x.is_notebook and (x.parts[:-1] or _owner(x))
        for x in submission.files
        if _is_packed(submission)
    )
