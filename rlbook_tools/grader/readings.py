"""A class's files as one submission for each student, read by a given layout.

files    each notebook or zip is a student
folders  each folder is a student
canvas   a download from Canvas, with names such as leesam_LATE_11_901_work.ipynb
moodle   one from Moodle, with names such as "Sam Lee_11_assignsubmission_file/work.ipynb"
"""

import itertools
import re
from collections import Counter, defaultdict

from rlbook_tools.grader.files import File
from rlbook_tools.grader.grades import alphabetical
from rlbook_tools.grader.names import owner
from rlbook_tools.grader.submissions import Submission

CANVAS = re.compile(
    r"(?!\d)(?:(?P<name>[\w\x80-\U0010ffff]*?)_)??"  # anonymous grading leaves the name out
    r"(?P<late>LATE_)?"
    r"(?P<id>[1-9]\d*|anon_\w{5})_"
    r"(?:[1-9]\d{2,}_(?P<file>.+)"  # an upload, after its own id
    r"|(?P<page>text\.html|link\.html))"  # or what was typed into Canvas
)
MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<file>.*)")
SYSTEMS = {"canvas": CANVAS, "moodle": MOODLE}

NOTE = re.compile(r"readme.*|.*\.(txt|md|csv|xlsx?|json|ya?ml)", re.IGNORECASE)
TEXT_ANSWER = re.compile(r"(?!readme|requirements).*\.txt", re.IGNORECASE)

Key = tuple[str, ...]  # a file's folders and its stem


def read(files: list[File], layout: str, remarks: list[str]) -> list[Submission]:
    """The submissions, in order of student. `remarks` gets each file that is nobody's."""
    by_student: dict[str, Submission] = {}
    loose = []
    for file in files:
        match = SYSTEMS[layout].fullmatch(file.top) if layout in SYSTEMS else None
        if match:
            named = _from_system(match, layout)
            submission = by_student.setdefault(named.student, named)
            submission.files.append(_under_own_name(file, match))
            submission.late |= named.late
        elif file.folders and layout != "files":
            submission = by_student.setdefault(file.top, Submission(file.top))
            submission.files.append(file.without_top())
        elif _is_nobodys(file, layout):
            remarks.append(not_marked(file))
        else:
            loose.append(file)
    submissions = [*by_student.values(), *_one_each(loose, taken=set(by_student))]
    return sorted(submissions, key=lambda submission: alphabetical(submission.student))


def is_from_system(name: str) -> bool:
    """Whether a file or folder is named as Canvas or Moodle names a submission."""
    return any(pattern.fullmatch(name) for pattern in SYSTEMS.values())


def is_note(file: File) -> bool:
    """Whether it lies beside the class, and is of a kind that is seldom a student's work."""
    return not file.folders and not file.is_notebook and bool(NOTE.fullmatch(file.name))


def not_marked(file: File) -> str:
    """The remark on a file that is nobody's."""
    return f"{file.path} is no student's, and was not marked."


def _is_nobodys(file: File, layout: str) -> bool:
    if layout == "files" and TEXT_ANSWER.fullmatch(file.name):
        return False  # alice.txt, among a file for each student, is Alice's
    return is_note(file)


def _from_system(match: re.Match[str], layout: str) -> Submission:
    name = match["name"] or ""
    number = match["id"] or ""
    student = "_".join(part for part in (name, number) if part)
    # Moodle's own roster writes an id in this way.
    known_as = f"Participant {number}" if layout == "moodle" and number else number
    return Submission(student, name=name, id=known_as, late=bool(match.groupdict().get("late")))


def _under_own_name(file: File, match: re.Match[str]) -> File:
    """The file without what the system has put in front of its name."""
    if file.folders:
        return file.without_top()
    name = match["file"] or match.groupdict().get("page") or file.name
    return file._replace(parts=(name,))


def _one_each(files: list[File], taken: set[str]) -> list[Submission]:
    """A student for each group of files, by a name that is not `taken`."""
    python_files = defaultdict(list)  # by folder
    for file in files:
        if file.name.endswith(".py"):
            python_files[file.folders].append(file)

    groups = _grouped(files)
    stem_counts = Counter(key[-1] for key, _ in groups)
    submissions = []
    for key, own in groups:
        stem = key[-1]
        if stem_counts[stem] == 1 and owner(stem):
            preferred = stem
        else:  # the stem does not say whose it is, but the folders may
            preferred = "/".join(part for part in key if part)
        student = _free_name(preferred, own[0].path, taken)
        taken.add(student)
        submissions.append(Submission(student, own, shared=python_files[key[:-1]]))
    return submissions


def _grouped(files: list[File]) -> list[tuple[Key, list[File]]]:
    """Each notebook or zip with the other files of its stem. Those left over are groups too."""
    work = [file for file in files if file.is_work]
    others: dict[Key, list[File]] = defaultdict(list)
    for file in files:
        if not file.is_work:
            others[*file.folders, _stem_to_join(file, work)].append(file)

    groups = []
    for file in work:
        key = (*file.folders, file.stem)
        groups.append((key, [file, *others.get(key, [])]))
    claimed = {key for key, _ in groups}
    return groups + [(key, own) for key, own in others.items() if key not in claimed]


def _stem_to_join(file: File, work: list[File]) -> str:
    # Blackboard puts a receipt beside each attempt, whose files' names start as the receipt's does.
    if "_attempt_" in file.stem:
        for sent in work:
            if sent.stem.startswith(f"{file.stem}_"):
                return sent.stem
    return file.stem


def _free_name(preferred: str, path: str, taken: set[str]) -> str:
    numbered = (f"{path} ({number})" for number in itertools.count(2))
    return next(name for name in itertools.chain([preferred, path], numbered) if name not in taken)
