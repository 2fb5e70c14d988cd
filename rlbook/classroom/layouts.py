"""Whose files are whose. Where the names allow a reading in which two students are one, it asks."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from rlbook.classroom.names import owner, without_chapter
from rlbook.classroom.sent import File
from rlbook.classroom.submissions import Submission, chapter_of

LAYOUTS = ("files", "folders", "canvas", "moodle")
MOST_STUDENTS = 2_000
CANVAS = re.compile(
    r"(?!\d)(?:(?P<name>[\w\x80-\U0010ffff]*?)_)??(?P<late>LATE_)?(?P<id>[1-9]\d*|anon_\w{5})"
    r"_(?:[1-9]\d{2,}_(?P<file>.+)|(?P<page>text\.html|link\.html))"
)
MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<file>.*)")
NOTE = re.compile(r"readme.*|.*\.(txt|md|csv|xlsx?|json|ya?ml)", re.I)  # beside a class, these are seldom work


def students(
    files: list[File], layout: str | None, has_answers: Callable[[File], bool], remarks: list[str]
) -> tuple[str, list[Submission]]:
    """The layout, and the submissions by student. `remarks` gets the files that are nobody's."""
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"There is no layout {layout!r}. Choose from: {', '.join(LAYOUTS)}.")
    files = _unwrapped(files, layout, remarks)
    chosen = layout or _likeliest(files)
    found = _read(files, chosen, remarks)
    if layout in ("canvas", "moodle") and not any(x.name or x.id for x in found):
        raise ValueError(f"No file is named as {layout.title()} names them. Check the path, or give another --layout.")
    if len(found) > MOST_STUDENTS:
        raise ValueError(f"There are {len(found):,} submissions, and the limit is {MOST_STUDENTS:,}. Split them up.")
    if layout is None and (doubt := _doubt(found, has_answers)):
        readings = (f"  --layout {x:8} {_listed(_read(files, x, []))}" for x in dict.fromkeys([chosen, "files"]))
        raise ValueError(
            f"It is not clear whose notebooks are whose: {doubt}. The readings are:\n"
            + "\n".join(readings)
            + "\nGive the right one as --layout, or the folder that holds just the class. "
            "If it is all one student's, give --student NAME."
        )
    return chosen, found


def _listed(found: list[Submission]) -> str:
    names = ", ".join(x.student for x in found[:6]) + ", ..." * (len(found) > 6)
    return f"{len(found)} student{'s' * (len(found) != 1)}: {names}"


def _is_note(file: File) -> bool:
    return len(file.parts) == 1 and not file.is_notebook and bool(NOTE.fullmatch(file.name))


def _unwrapped(files: list[File], layout: str | None, remarks: list[str]) -> list[File]:
    """Without the folders, or the zip, that only wrap the class."""
    tops = {file.parts[0] for file in files if not _is_note(file)}
    if len(tops) != 1 or MOODLE.fullmatch(top := min(tops)) or CANVAS.fullmatch(top):
        return files
    inside = [file for file in files if file.parts[0] == top]
    if inside[0].is_zip and len(inside[0].parts) == 1:
        try:
            inside = inside[0].unzipped()
        except ValueError:
            return files  # its row will say so
    inner = [file._replace(parts=file.parts[1:]) for file in inside if any(file.parts[1:])]
    notes: list[str] = []
    deeper = _unwrapped(inner, layout, notes) if inner else inner
    if deeper is inner and not _is_a_class(inner, layout):
        return files
    remarks += notes + [_nobodys(file) for file in files if file.parts[0] != top]
    return deeper


def _is_a_class(files: list[File], layout: str | None) -> bool:
    """Whether a lone folder with these in it holds several students' things, and not one's."""
    if any(MOODLE.fullmatch(file.parts[0]) or CANVAS.fullmatch(file.parts[0]) for file in files):
        return True
    loose = [file for file in files if len(file.parts) == 1 and (file.is_notebook or file.is_zip)]
    folders = {x.parts[0] for x in files if len(x.parts) > 1 and (x.is_notebook or x.is_zip or not loose)}
    if layout == "folders":
        return len(folders) > 1 or (bool(folders) and bool(loose))
    return len(folders) + sum(bool(without_chapter(file.stem).strip("/ ")) for file in loose) > 1 or layout == "files"


def _likeliest(files: list[File]) -> str:
    tops = {file.parts[0] for file in files if not _is_note(file)}
    if any(MOODLE.fullmatch(top) for top in tops):
        return "moodle"
    if tops and 2 * sum(bool(CANVAS.fullmatch(top)) for top in tops) >= len(tops):
        return "canvas"
    return "folders" if any(len(file.parts) > 1 for file in files) else "files"


def _nobodys(file: File) -> str:
    return f"{file.path} is no student's, and was not marked."


def _read(files: list[File], layout: str, remarks: list[str]) -> list[Submission]:
    pattern = {"canvas": CANVAS, "moodle": MOODLE}.get(layout)
    named: dict[str, Submission] = {}
    loose = []
    for file in files:
        if pattern and (match := pattern.fullmatch(file.parts[0])):
            new = _from_system(match, layout)
            own = file.parts[1:] or (match["file"] or match.groupdict().get("page") or file.name,)
            named.setdefault(new.student, new).files.append(file._replace(parts=own))
            named[new.student].late |= new.late
        elif len(file.parts) > 1 and layout != "files":
            named.setdefault(file.parts[0], Submission(file.parts[0])).files.append(file._replace(parts=file.parts[1:]))
        elif _is_note(file) and (
            layout != "files" or not re.fullmatch(r"(?!readme|requirements).*\.txt", file.name, re.I)
        ):
            remarks.append(_nobodys(file))
        else:
            loose.append(file)
    found = [*named.values(), *_one_each(loose, taken=set(named))]
    return sorted(found, key=lambda x: (x.student.casefold(), x.student))


def _from_system(match: re.Match[str], layout: str) -> Submission:
    name, number = match["name"] or "", match["id"] or ""
    known_as = f"Participant {number}" if layout == "moodle" and number else number  # as its own roster has it
    student = "_".join(filter(None, [name, number]))
    return Submission(student, name=name, id=known_as, late=bool(match.groupdict().get("late")))


def _one_each(files: list[File], taken: set[str]) -> list[Submission]:
    """A student for each notebook and zip. Any other file goes with those of its name, or else gets a row too."""
    main = [file for file in files if file.is_notebook or file.is_zip]
    others = defaultdict(list)
    for file in (file for file in files if not file.is_notebook and not file.is_zip):
        others[*file.parts[:-1], file.stem].append(file)
    python = defaultdict(list)
    for file in (file for file in files if file.name.endswith(".py")):
        python[file.parts[:-1]].append(file)
    keys = [(*file.parts[:-1], file.stem) for file in main]
    groups = [(key, [file, *others.get(key, [])]) for key, file in zip(keys, main, strict=True)]
    claimed = set(keys)
    groups += [(key, own) for key, own in others.items() if key not in claimed]
    stems, found = Counter(key[-1] for key, _ in groups), []
    for key, own in groups:
        path = "/".join(filter(None, key))
        first = key[-1] if stems[key[-1]] == 1 and owner(key[-1]) else path
        names = (
            [first, own[0].path, *(f"{own[0].path} ({n})" for n in range(2, len(taken) + 3))]
            if first in taken
            else [first]
        )
        taken.add(student := next(name for name in names if name not in taken))
        found.append(Submission(student, own, shared=python[key[:-1]]))
    return found


def _doubt(found: list[Submission], has_answers: Callable[[File], bool]) -> str | None:
    """Why this reading may have made two students one, or may have taken chapters for students."""
    if len(found) > 1 and all(_is_a_chapters_folder(x) for x in found):
        return f"{found[0].student} and {found[1].student} could be chapters or students"
    rivals = {x.student: _rivals(x, has_answers) for x in found if not x.id.startswith("Participant")}
    sent_by = Counter(name for files in rivals.values() for name in {owner(file.stem) for file in files})
    # Names that Canvas gave are trusted if they set most of a class apart, one from another.
    alone = {x.name for x in found if x.id and len(rivals.get(x.student, ())) < 2}
    is_canvas = len(alone) > 1 and 2 * len(alone) > len(found)
    for submission in (x for x in found if len(rivals.get(x.student, ())) > 1):
        files = rivals[submission.student]
        owners = {(file.parts[:-1], owner(re.sub(r"-\d$", "", file.stem))) for file in files}
        if submission.id and (is_canvas or all(sent_by[owner(x.stem)] > 1 or not owner(x.stem) for x in files)):
            continue
        are_most_like_it = 2 * sum(bool(x.id) or not _is_loose(x) for x in found) > len(found)
        is_copied = any(re.search(r"\(\d+\)", file.name) for file in files)
        if len(owners) > 1 or (not are_most_like_it and not _is_loose(submission)) or (is_copied and len(found) < 3):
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
    return [x for x in notebooks if by_chapter[chapter_of(x.name)] > 1 or None in by_chapter] or notebooks[:1]


def _is_loose(submission: Submission) -> bool:
    """Whether it is named after a file, and not after a folder."""
    return submission.student in (submission.files[0].stem, submission.files[0].path)


def _is_a_chapters_folder(submission: Submission) -> bool:
    is_chapter = re.fullmatch(r"\d\d|T\d", submission.student, re.I) or not without_chapter(submission.student).strip(
        "/"
    )
    has_owners = any(file.is_notebook and (file.parts[:-1] or owner(file.stem)) for file in submission.files)
    return bool(is_chapter and has_owners) and not _is_loose(submission)
