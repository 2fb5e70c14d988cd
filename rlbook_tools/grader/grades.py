"""A student's marks, and a class's. The fields of these classes are the keys of grading.json."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rlbook.course.rerun.marks import MISHAPS, ranked
from rlbook.course.rerun.task import Limits, Message

TOUR = "00"  # this chapter's one exercise is a demonstration, which comes with its answer
ABSENT = ("missing", "unmatched")  # the statuses of someone on the roster with no file of their own


@dataclass
class Mark:
    """What one exercise earned. The defaults are for one that the notebook does not define."""

    status: str = "absent"
    points: float = 0.0
    message: str = "The notebook defines nothing by this name. Keep the name that it gave you."
    mistake: str | None = None


@dataclass
class Result:
    """A student's row. `status` is "ok", or the first thing that an instructor should look at."""

    student: str
    status: str = "ok"
    remarks: list[str] = field(default_factory=list)
    marks: dict[str, Mark] = field(default_factory=dict)
    analysis: str = ""
    name: str = ""  # this and `id` are what Canvas or Moodle gave
    id: str = ""
    files: list[str] = field(default_factory=list)
    digest: str = ""
    page: str = ""  # the name of its feedback
    edited: float | None = None  # the total that the instructor has typed into grades.csv
    is_withheld: bool = False  # whether they have cleared it instead, or typed a word

    @property
    def total(self) -> float:
        """The sum of the marks, unless the instructor has typed another."""
        if self.edited is not None:
            return self.edited
        return round(sum(mark.points for mark in self.marks.values()), 2)

    def take(self, messages: list[Message], points: dict[str, float]) -> None:
        """Set the marks and the status from the workers' messages. The best try counts."""
        for name, worth in points.items():
            self.marks[name] = _best(ranked(messages, name), worth)
        statuses = {mark.status for mark in self.marks.values()}

        # A status that belongs to no exercise is a mishap that ended the notebook early.
        endings = [
            message["status"]
            for message in messages
            if "status" in message and "exercise" not in message
        ]
        if endings and statuses - {"passed"}:
            self.remarks.append(
                "Its cells were stopped too often for it to be run to the end. "
                + MISHAPS[endings[0]]
            )
        statuses.update(endings)
        if any("broken" in message for message in messages):
            statuses.add("crashed")

        for status in (*MISHAPS, "borrowed"):
            if status in statuses:
                self.status = status
                return
        if self.status == "ok" and statuses == {"blank"}:
            self.remarks.append("Every exercise is blank. Was the notebook saved?")
        if self.status == "ok" and statuses == {"absent"}:
            self.status = "no answers"
            self.remarks.append(
                "It defines none of this chapter's exercises. Is it the right notebook?"
            )


def _best(tries: list[Message], worth: float) -> Mark:
    """The mark for an exercise's tries, which come best first."""
    if not tries:
        return Mark()
    best = tries[0]
    points = round(worth * best.get("share", 0), 2)
    mark = Mark(best["status"], points, best["message"], best.get("mistake"))

    has_borrowed = any(attempt["status"] == "borrowed" for attempt in tries)
    own = [attempt for attempt in tries if attempt["status"] not in ("borrowed", "blank")]
    if not has_borrowed or not own:
        return mark
    if mark.status == "borrowed":
        mark.message += f"\n\nOn your own attempt:\n{own[0]['message']}"
        mark.mistake = own[0].get("mistake")
    elif mark.status != "passed":
        mark.message += (
            "\n\nYou also borrowed the book's answer. These marks are for your own attempt."
        )
    return mark


class CommonMistake(NamedTuple):
    students: int
    exercise: str
    mistake: str


@dataclass
class Grades:
    """A class's results, and how they were marked. `remarks` are for the instructor."""

    chapter: str
    seed: int
    limits: Limits
    points: dict[str, float]  # what each exercise is worth
    results: list[Result]
    remarks: list[str]
    layout: str = ""
    students: int = 0  # in what was given, which is not the whole class if it was late work
    is_secret: bool = False  # whether it has cases that students should neither see nor probe
    show_cases: bool = False
    roster: str | None = None  # its file's name
    column: str | None = None

    @property
    def max_points(self) -> float:
        return round(sum(self.points.values()), 2)

    def mistakes(self) -> list[CommonMistake]:
        """How many students made each mistake, commonest first."""
        made: Counter[tuple[str, str]] = Counter()
        for result in self.results:
            for exercise, mark in result.marks.items():
                if mark.status == "wrong" or mark.mistake:
                    made[exercise, mark.mistake or "No known mistake fits."] += 1
        rows = [CommonMistake(count, *key) for key, count in made.items()]
        return sorted(rows, key=lambda row: (-row.students, row.exercise, row.mistake))


def alphabetical(student: str) -> tuple[str, str]:
    """The key that sorts students. Letter case only breaks ties."""
    return student.casefold(), student
