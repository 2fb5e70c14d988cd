"""Adding late work to a grading, whose rows stay as the instructor has left them."""

from collections.abc import Iterable

from rlbook_tools.grader.grades import ABSENT, Grades, Result
from rlbook_tools.grader.names import is_anonymous, owner
from rlbook_tools.grader.output import Earlier, row_name
from rlbook_tools.grader.reports import name_pages
from rlbook_tools.grader.roster import Matching
from rlbook_tools.grader.sent import NOTEBOOK, File
from rlbook_tools.grader.submissions import Submission


def still_to_mark(
    earlier: Earlier, grades: Grades, sent: list[Submission], is_named: bool
) -> list[Submission]:
    """Those that are new or have changed. `grades` gets the earlier results of everyone else."""
    _require_alike(earlier.grades, grades)
    name_pages(earlier.grades.results, taken=set())  # version 1 did not record them
    before = {
        result.student: result for result in earlier.grades.results if result.status not in ABSENT
    }
    fresh = []
    for submission in sent:
        old = before.get(submission.student)
        if old and old.digest == submission.digest():
            continue
        files = submission.opened([])
        if old and old.marks and not any(file.is_notebook for file in files):
            grades.remarks.append(
                f"{old.student} keeps the earlier marks, since what came now has no notebook."
            )
            continue
        if (
            old
            and old.marks
            and not (is_named or submission.id or _could_be_one(old, submission, files))
        ):
            raise ValueError(
                f"There is a row {old.student} already, and the names do not say that this work is the same student's. "
                "Add it by itself, with --student NAME."
            )
        if old:
            grades.remarks.append(
                f"{old.student} is marked anew, in place of the earlier {old.total:g}."
            )
            del before[old.student]
        fresh.append(submission)
    grades.results += before.values()
    return fresh


def _could_be_one(old: Result, new: Submission, files: list[File]) -> bool:
    """Not if the row is named after a folder such as "late", or holds other people's names than it did."""

    def names(paths: Iterable[str]) -> set[tuple[str, ...]]:
        return {owner(path.rpartition("/")[0]) for path in paths if NOTEBOOK.search(path)}

    before = names(old.files)
    return not is_anonymous(new.student) and (
        not before or bool(before & names(file.path for file in files))
    )


def _require_alike(before: Grades, now: Grades) -> None:
    """All of a class must be marked in the same way."""
    if not now.roster and (before.roster or any(x.status in ABSENT for x in before.results)):
        raise ValueError(
            "The earlier grading had a roster. Give --roster again, so that nobody stays missing."
        )
    for flag, then, given in [
        ("--chapter", before.chapter.upper(), now.chapter.upper()),
        ("--seed", before.seed, now.seed),
    ]:
        if then != given:
            raise ValueError(
                f"The earlier grading had {flag} {then}. Give the same, or another --out."
            )
    if before.points != now.points or (before.layout and before.is_secret != now.is_secret):
        raise ValueError(
            "The earlier grading had other exercises, points or cases. Give the same --private files."
        )


def absent(matching: Matching, earlier: Earlier | None) -> list[Result]:
    """Whoever is still missing keeps their row. Otherwise what the instructor typed in it follows their work."""
    before = {x.student: x for x in earlier.grades.results if x.status in ABSENT} if earlier else {}
    for person, results in matching.sent.items():
        if earlier and person.label in before and row_name(person.label) in earlier.rows:
            earlier.rows.setdefault(
                row_name(results[0].student), earlier.rows[row_name(person.label)]
            )
    rows = matching.absent()
    return [
        old if (old := before.get(row.student)) and old.status == row.status else row
        for row in rows
    ]
