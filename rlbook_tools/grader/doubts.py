"""Whether a reading of the files' names may have made two students one."""

import re
from collections import Counter
from collections.abc import Callable

from rlbook_tools.grader.files import File
from rlbook_tools.grader.names import is_anonymous, owner, plain, without_chapter
from rlbook_tools.grader.submissions import Submission, chapter_of

Pooled = dict[str, list[File]]  # by student, the notebooks of which the best mark would count


def doubt(
    submissions: list[Submission], has_answers: Callable[[File], bool], people: set[str]
) -> str | None:
    """Why the reading cannot be trusted, if it cannot.

    `people` has each spelling of each name on the roster.
    """
    if len(submissions) > 1 and all(map(_is_a_chapters_folder, submissions)):
        first, second, *_ = submissions
        return f"{first.student} and {second.student} could be chapters or students"

    pooled = {submission.student: _pooled(submission, has_answers) for submission in submissions}
    for submission in submissions:
        student = submission.student
        is_on_roster = plain(submission.name or student) in people
        is_from_moodle = submission.id.startswith("Participant")
        if is_on_roster or is_from_moodle:
            continue
        if not submission.id and is_anonymous(student) and _holds_names(submission):
            return f"{student} could be a student, or hold the work of others"

        files = pooled[student]
        if len(files) < 2:
            continue
        are_one_students = _are_really_from_canvas if submission.id else _are_copies
        if not are_one_students(files, submissions, pooled):
            return (
                f"{files[0].path} and {files[1].path}, in {student}, "
                "could be one student's or two's"
            )
    return None


def _pooled(submission: Submission, has_answers: Callable[[File], bool]) -> list[File]:
    notebooks = [file for file in submission.opened(errors=[]) if file.is_notebook]
    if len(notebooks) < 2:
        return notebooks
    notebooks = [file for file in notebooks if has_answers(file)]

    # Several chapters may be graded at once, and each has its own notebook.
    by_chapter = Counter(chapter_of(file.name) for file in notebooks)
    if None in by_chapter:  # one that is named for no chapter competes with them all
        return notebooks
    rivals = [file for file in notebooks if by_chapter[chapter_of(file.name)] > 1]
    return rivals or notebooks[:1]


def _are_really_from_canvas(
    files: list[File], submissions: list[Submission], pooled: Pooled
) -> bool:
    """hw_4_1001_alice.ipynb has Canvas's form too, as if a student "hw" had sent alice.ipynb."""
    with_one_notebook = {
        other.name for other in submissions if other.id and len(pooled[other.student]) < 2
    }
    if len(with_one_notebook) > 1 and 2 * len(with_one_notebook) > len(submissions):
        return True  # these names set most of the class apart
    if len({file.path for file in files}) < len(files):
        return False  # Canvas would have numbered the second file of one name

    owners = {_owner(file) for file in files}
    if len(owners) == 1:
        return True
    # A word that others use too, such as "scratch", is no person's name.
    used_by: Counter[tuple[str, ...]] = Counter()
    for notebooks in pooled.values():
        used_by.update({_owner(file) for file in notebooks})
    return not any(name and used_by[name] == 1 for name in owners)


def _are_copies(files: list[File], submissions: list[Submission], pooled: Pooled) -> bool:
    """Whether the notebooks in a folder or zip are one student's versions of their work."""
    if len({file.folders for file in files}) > 1:
        return False
    owners = {_owner(file) for file in files}

    # If half of the class has one notebook with no name on it, it is folders that bear the names.
    named_by_folder = 0
    for other in submissions:
        notebooks = pooled[other.student]
        if len(notebooks) == 1 and not _owner(notebooks[0]) and _is_packed(other):
            named_by_folder += 1
    if 2 * named_by_folder >= len(submissions):
        return len([name for name in owners if name]) < 2

    # A browser numbers the downloads of a whole class in this way, which a few folders may hold.
    is_numbered = any(re.search(r"\(\d+\)", file.name) for file in files)
    if is_numbered and len(submissions) < 3:
        return False
    most_are_packed = 2 * sum(map(_is_packed, submissions)) > len(submissions)
    return len(owners) == 1 and most_are_packed


def _owner(file: File) -> tuple[str, ...]:
    return owner(re.sub(r"-\d$", "", file.stem))  # Canvas numbers a file that is sent again


def _is_packed(submission: Submission) -> bool:
    """Whether it is a folder or a zip, and no bare file."""
    first = submission.files[0]
    return first.is_zip or submission.student not in (first.stem, first.path)


def _holds_names(submission: Submission) -> bool:
    """Whether a folder holds what could be named for a student, or one chapter several times."""
    if not _is_packed(submission):
        return False
    folders = [folder for file in submission.files for folder in file.folders]
    notebooks = [file for file in submission.files if file.is_notebook]
    chapters = {chapter_of(file.name) for file in notebooks}
    return (
        not all(map(is_anonymous, folders))
        or any(map(_owner, notebooks))
        or len(notebooks) > len(chapters)
    )


def _is_a_chapters_folder(submission: Submission) -> bool:
    """As in 04/alice.ipynb, or 04_advantages/alice/work.ipynb."""
    name = submission.student
    is_number = re.fullmatch(r"\d\d|[PT]\d", name, re.IGNORECASE)
    is_title = not without_chapter(name).strip("/")
    if not (is_number or is_title) or not _is_packed(submission):
        return False
    notebooks = [file for file in submission.files if file.is_notebook]
    return any(file.folders or _owner(file) for file in notebooks)
