"""Whose files are whose. Where the names allow a reading in which two students are one, it asks."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from rlbook_tools.grader.doubts import doubt
from rlbook_tools.grader.names import is_anonymous, owner, without_chapter, words
from rlbook_tools.grader.sent import File
from rlbook_tools.grader.submissions import Submission

LAYOUTS = ("files", "folders", "canvas", "moodle")
MOST_STUDENTS = 2_000
CANVAS = re.compile(
    r"(?!\d)(?:(?P<name>[\w\x80-\U0010ffff]*?)_)??(?P<late>LATE_)?(?P<id>[1-9]\d*|anon_\w{5})"
    r"_(?:[1-9]\d{2,}_(?P<file>.+)|(?P<page>text\.html|link\.html))"
)
MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<file>.*)")
NOTE = re.compile(
    r"readme.*|.*\.(txt|md|csv|xlsx?|json|ya?ml)", re.I
)  # beside a class, these are seldom work


def students(
    files: list[File],
    layout: str | None,
    has_answers: Callable[[File], bool],
    people: set[str],
    remarks: list[str],
) -> tuple[str, list[Submission]]:
    """The layout, and the submissions by student. `people` are a roster's names. `remarks` gets stray files."""
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"There is no layout {layout!r}. Choose from: {', '.join(LAYOUTS)}.")
    files = _unwrapped(files, layout, remarks)
    chosen = layout or _likeliest(files)
    found = _read(files, chosen, remarks)
    if layout in ("canvas", "moodle") and not any(x.name or x.id for x in found):
        raise ValueError(
            f"No file is named as {layout.title()} names them. Check the path, or give another --layout."
        )
    if len(found) > MOST_STUDENTS:
        raise ValueError(
            f"There are {len(found):,} submissions, and the limit is {MOST_STUDENTS:,}. Split them up."
        )
    if layout is None and (why := doubt(found, has_answers, people)):
        readings = (
            f"  --layout {x:8} {_listed(_read(files, x, []))}"
            for x in dict.fromkeys([chosen, "files"])
        )
        raise ValueError(
            f"It is not clear whose notebooks are whose: {why}. The readings are:\n"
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
    if deeper is inner and not _is_a_class(top, inner, layout):
        return files
    remarks += notes + [_nobodys(file) for file in files if file.parts[0] != top]
    return deeper


def _is_a_class(top: str, files: list[File], layout: str | None) -> bool:
    """Whether a lone folder with these in it holds students' things, and is not itself a student's."""
    if any(MOODLE.fullmatch(file.parts[0]) or CANVAS.fullmatch(file.parts[0]) for file in files):
        return True
    loose = [file for file in files if len(file.parts) == 1 and (file.is_notebook or file.is_zip)]
    folders = {
        x.parts[0] for x in files if len(x.parts) > 1 and (x.is_notebook or x.is_zip or not loose)
    }
    if is_anonymous(top.removesuffix(".zip")):
        if not all(map(is_anonymous, [*folders, *(file.stem for file in loose)])):
            return True
    elif (
        not folders
        and all(owner(x.stem) and set(owner(x.stem)) <= set(words(top)) for x in loose)
        and layout != "files"
    ):
        return False  # its notebooks bear its own name
    if layout == "folders":
        return len(folders) > 1 or (bool(folders) and bool(loose))
    return (
        len(folders) + sum(bool(without_chapter(file.stem).strip("/ ")) for file in loose) > 1
        or layout == "files"
    )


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
            named.setdefault(file.parts[0], Submission(file.parts[0])).files.append(
                file._replace(parts=file.parts[1:])
            )
        elif _is_note(file) and (
            layout != "files"
            or not re.fullmatch(r"(?!readme|requirements).*\.txt", file.name, re.I)
        ):
            remarks.append(_nobodys(file))
        else:
            loose.append(file)
    found = [*named.values(), *_one_each(loose, taken=set(named))]
    return sorted(found, key=lambda x: (x.student.casefold(), x.student))


def _from_system(match: re.Match[str], layout: str) -> Submission:
    name, number = match["name"] or "", match["id"] or ""
    known_as = (
        f"Participant {number}" if layout == "moodle" and number else number
    )  # as its own roster has it
    student = "_".join(filter(None, [name, number]))
    return Submission(student, name=name, id=known_as, late=bool(match.groupdict().get("late")))


def _one_each(files: list[File], taken: set[str]) -> list[Submission]:
    """A student for each notebook and zip. Any other file goes with those of its name, or else gets a row too."""
    main = [file for file in files if file.is_notebook or file.is_zip]
    others = defaultdict(list)
    for file in (file for file in files if not file.is_notebook and not file.is_zip):
        # Blackboard puts a receipt beside each attempt, whose files' names start as the receipt's does.
        sent = (
            (x.stem for x in main if x.stem.startswith(f"{file.stem}_"))
            if "_attempt_" in file.stem
            else iter(())
        )
        others[*file.parts[:-1], next(sent, file.stem)].append(file)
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
        numbered = (f"{own[0].path} ({number})" for number in itertools.count(2))
        student = next(
            name for name in itertools.chain([first, own[0].path], numbered) if name not in taken
        )
        taken.add(student)
        found.append(Submission(student, own, shared=python[key[:-1]]))
    return found
