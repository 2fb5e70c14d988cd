"""Which layout a class's files have. If two students could be read as one, it asks."""

from collections.abc import Callable

from rlbook_tools import terminal
from rlbook_tools.grader import readings
from rlbook_tools.grader.doubts import doubt
from rlbook_tools.grader.files import File
from rlbook_tools.grader.names import is_anonymous, owner, without_chapter, words
from rlbook_tools.grader.submissions import Submission

LAYOUTS = ("files", "folders", "canvas", "moodle")
MOST_STUDENTS = 2_000
MOST_NAMED = 6  # students, where a reading is shown


def students(
    files: list[File],
    layout: str | None,
    has_answers: Callable[[File], bool],
    people: set[str],
    remarks: list[str],
) -> tuple[str, list[Submission]]:
    """The layout, and a submission for each student.

    Args:
        files: All that was sent.
        layout: One of `LAYOUTS`, or None to take the one that the names show beyond doubt.
        has_answers: Whether a notebook answers any exercise that is being marked.
        people: Each spelling of each name on the roster, if there is one.
        remarks: It gets a remark on each file that is nobody's.
    """
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"There is no layout {layout!r}. Choose from: {', '.join(LAYOUTS)}.")
    files = _unwrapped(files, layout, remarks)
    chosen = layout or _likeliest(files)
    submissions = readings.read(files, chosen, remarks)

    has_system_names = any(submission.name or submission.id for submission in submissions)
    if layout in ("canvas", "moodle") and not has_system_names:
        raise ValueError(
            f"No file is named as {layout.title()} names them. "
            "Check the path, or give another --layout."
        )
    if len(submissions) > MOST_STUDENTS:
        raise ValueError(
            f"There are {len(submissions):,} submissions, and the limit is {MOST_STUDENTS:,}. "
            "Split them up."
        )
    if layout is None:
        why = doubt(submissions, has_answers, people)
        if why:
            raise ValueError(_question(why, files, chosen))
    return chosen, submissions


def _question(why: str, files: list[File], likeliest: str) -> str:
    lines = [f"It is not clear whose notebooks are whose: {why}. The readings are:"]
    for layout in dict.fromkeys([likeliest, "files"]):
        names = [submission.student for submission in readings.read(files, layout, remarks=[])]
        shown = ", ".join(names[:MOST_NAMED])
        if len(names) > MOST_NAMED:
            shown += ", ..."
        lines.append(f"  --layout {layout:8} {terminal.counted(len(names), 'student')}: {shown}")
    lines.append(
        "Give the right one as --layout, or the folder that holds just the class. "
        "If it is all one student's, give --student NAME."
    )
    return "\n".join(lines)


def _likeliest(files: list[File]) -> str:
    tops = _tops(files)
    if any(readings.MOODLE.fullmatch(top) for top in tops):
        return "moodle"
    # Other names can have Canvas's form by chance, so it takes half of the class.
    from_canvas = [top for top in tops if readings.CANVAS.fullmatch(top)]
    if tops and 2 * len(from_canvas) >= len(tops):
        return "canvas"
    return "folders" if any(file.folders for file in files) else "files"


def _tops(files: list[File]) -> set[str]:
    """The names of the outermost files and folders, notes aside."""
    return {file.top for file in files if not readings.is_note(file)}


def _unwrapped(files: list[File], layout: str | None, remarks: list[str]) -> list[File]:
    """The files without the folders or zips that only wrap the class. If none does, this list."""
    tops = _tops(files)
    if len(tops) != 1:
        return files
    [top] = tops
    if readings.is_from_system(top):
        return files

    wrapped = [file for file in files if file.top == top]
    if wrapped[0].is_zip and not wrapped[0].folders:
        try:
            wrapped = wrapped[0].unzipped()
        except ValueError:
            return files  # its row will say that it is damaged
    inside = [file.without_top() for file in wrapped if any(file.parts[1:])]

    inner_remarks: list[str] = []
    innermost = _unwrapped(inside, layout, inner_remarks)
    wraps_a_wrapper = innermost is not inside
    if not wraps_a_wrapper and not _is_a_class(top, inside, layout):
        return files
    remarks += inner_remarks
    remarks += [readings.not_marked(file) for file in files if file.top != top]
    return innermost


def _is_a_class(name: str, files: list[File], layout: str | None) -> bool:
    """Whether a lone folder with these files holds students' work, and is no student's own."""
    if layout == "files" or any(readings.is_from_system(file.top) for file in files):
        return True
    loose = [file for file in files if file.is_work and not file.folders]
    # Beside loose notebooks, a folder with none in it is only their data.
    folders = {file.top for file in files if file.folders and (file.is_work or not loose)}

    if is_anonymous(name.removesuffix(".zip")):
        inner_names = [*folders, *(file.stem for file in loose)]
        if not all(map(is_anonymous, inner_names)):
            return True  # as in late/Cy.ipynb
    elif not folders and all(_is_named_after(name, file) for file in loose):
        return False  # as in Flo/hw3_flo.ipynb and Flo/hw4_flo.ipynb

    if layout == "folders":
        return len(folders) > 1 or bool(folders and loose)
    renamed = [file for file in loose if without_chapter(file.stem).strip("/ ")]
    return len(folders) + len(renamed) > 1


def _is_named_after(folder: str, file: File) -> bool:
    owners_words = set(owner(file.stem))
    return bool(owners_words) and owners_words <= set(words(folder))
