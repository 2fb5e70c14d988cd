"""Adding late work to a grading, whose rows stay as the instructor has left them."""

from collections.abc import Iterable

from rlbook_tools.grader.files import NOTEBOOK, File
from rlbook_tools.grader.grades import ABSENT, Grades, Result
from rlbook_tools.grader.matches import Matching
from rlbook_tools.grader.names import is_anonymous, owner
from rlbook_tools.grader.record import Earlier, row_name
from rlbook_tools.grader.reports import name_pages
from rlbook_tools.grader.submissions import Submission


def still_to_mark(
    earlier: Earlier, grades: Grades, submissions: list[Submission], is_named: bool
) -> list[Submission]:
    """The submissions that are new or have changed. `grades` gets everyone else's earlier results.

    `is_named` says that the instructor has given the student's name, with --student.
    """
    _require_alike(earlier.grades, grades)
    name_pages(earlier.grades.results, taken=set())  # version 1 did not record their names
    kept = {old.student: old for old in earlier.grades.results if old.status not in ABSENT}

    fresh = []
    for submission in submissions:
        old = kept.get(submission.student)
        if old is None:
            fresh.append(submission)
            continue
        if old.digest == submission.digest():
            continue
        if old.marks:
            files = submission.opened(errors=[])
            if not any(file.is_notebook for file in files):
                grades.remarks.append(
                    f"{old.student} keeps the earlier marks, since what came now has no notebook."
                )
                continue
            if not is_named and not submission.id:
                _require_same_student(old, files)
        grades.remarks.append(
            f"{old.student} is marked anew, in place of the earlier {old.total:g}."
        )
        del kept[old.student]
        fresh.append(submission)

    grades.results += kept.values()
    return fresh


def absent(matching: Matching, earlier: Earlier | None) -> list[Result]:
    """The rows of those on the roster who have sent nothing. An earlier such row is kept.

    For someone whose work has come since, what the instructor typed into their row is passed on to
    the row of that work.
    """
    if earlier is None:
        return matching.absent()
    was_absent = {old.student: old for old in earlier.grades.results if old.status in ABSENT}

    for person, results in matching.sent.items():
        typed = earlier.rows.get(row_name(person.label))
        if person.label in was_absent and typed is not None:
            earlier.rows.setdefault(row_name(results[0].student), typed)

    rows = []
    for new in matching.absent():
        old = was_absent.get(new.student)
        rows.append(old if old and old.status == new.status else new)
    return rows


def _require_alike(before: Grades, now: Grades) -> None:
    """All of a class must be marked in the same way."""
    # Version 1 recorded neither the roster, the layout nor `is_secret`.
    had_roster = before.roster or any(result.status in ABSENT for result in before.results)
    secrecy_differs = before.layout and before.is_secret != now.is_secret

    if had_roster and not now.roster:
        raise ValueError(
            "The earlier grading had a roster. Give --roster again, so that nobody stays missing."
        )
    if before.chapter.upper() != now.chapter.upper():
        raise _other_setting("--chapter", before.chapter.upper())
    if before.seed != now.seed:
        raise _other_setting("--seed", before.seed)
    if before.points != now.points or secrecy_differs:
        raise ValueError(
            "The earlier grading had other exercises, points or cases. "
            "Give the same --private files."
        )


def _other_setting(flag: str, value: object) -> ValueError:
    return ValueError(f"The earlier grading had {flag} {value}. Give the same, or another --out.")


def _require_same_student(old: Result, files: list[File]) -> None:
    """Refuse to replace a row named for a folder such as "late", or that held other names."""
    owners_before = _folder_owners(old.files)
    owners_now = _folder_owners(file.path for file in files)
    has_other_names = owners_before and owners_before.isdisjoint(owners_now)
    if is_anonymous(old.student) or has_other_names:
        raise ValueError(
            f"There is a row {old.student} already, and the names do not say that this work is "
            "the same student's. Add it by itself, with --student NAME."
        )


def _folder_owners(paths: Iterable[str]) -> set[tuple[str, ...]]:
    """Whom the folders of the notebooks among these paths are named for."""
    return {owner(path.rpartition("/")[0]) for path in paths if NOTEBOOK.search(path)}
