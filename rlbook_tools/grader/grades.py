"""A student's marks, and a class's."""

from collections import Counter
from dataclasses import dataclass, field

from rlbook.course.rerun.marks import MISHAPS, ranked
from rlbook.course.rerun.task import Limits, Message

ABSENT = (
    "missing",
    "unmatched",
)  # the statuses of rows that stand for a person on the roster, and for no file


@dataclass
class Mark:
    status: str = "absent"
    points: float = 0.0
    message: str = "The notebook defines nothing by this name. Keep the name that it gave you."
    mistake: str | None = None


@dataclass
class Result:
    """`status` is "ok", or the first thing that an instructor should look at."""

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
        return (
            round(sum(x.points for x in self.marks.values()), 2)
            if self.edited is None
            else self.edited
        )

    def take(self, messages: list[Message], points: dict[str, float]) -> None:
        """Each exercise gets its best try."""
        for name, worth in points.items():
            self.marks[name] = _best(ranked(messages, name), worth)
        # One that belongs to no exercise ended the notebook early.
        statuses = [x["status"] for x in messages if "exercise" not in x and "status" in x]
        if statuses and any(x.status != "passed" for x in self.marks.values()):
            self.remarks.append(
                f"Its cells were stopped too often for it to be run to the end. {MISHAPS[statuses[0]]}"
            )
        statuses += ["crashed" for x in messages if "broken" in x] + [
            x.status for x in self.marks.values()
        ]
        self.status = next((x for x in (*MISHAPS, "borrowed") if x in statuses), self.status)
        if self.status == "ok" and set(statuses) == {"blank"}:
            self.remarks.append("Every exercise is blank. Was the notebook saved?")
        if self.status == "ok" and set(statuses) == {"absent"}:
            self.status = "no answers"
            self.remarks.append(
                "It defines none of this chapter's exercises. Is it the right notebook?"
            )


def _best(tries: list[Message], worth: float) -> Mark:
    if not tries:
        return Mark()
    best = tries[0]
    mark = Mark(
        best["status"], round(worth * best.get("share", 0), 2), best["message"], best.get("mistake")
    )
    own = next((x for x in tries if x["status"] not in ("borrowed", "blank")), None)
    if own and best["status"] == "borrowed":
        mark.message += f"\n\nOn your own attempt:\n{own['message']}"
        mark.mistake = own.get("mistake")
    elif best["status"] != "passed" and own and any(x["status"] == "borrowed" for x in tries):
        mark.message += (
            "\n\nYou also borrowed the book's answer. These marks are for your own attempt."
        )
    return mark


@dataclass
class Grades:
    chapter: str
    seed: int
    limits: Limits
    points: dict[str, float]
    results: list[Result]
    remarks: list[str]
    layout: str = ""
    students: int = 0  # in what was given, which is not the whole class if it was late work
    is_secret: bool = False  # whether it has cases that students should neither see nor probe
    show_cases: bool = False
    roster: str | None = None  # its file's name
    column: str | None = None

    @property
    def most(self) -> float:
        return round(sum(self.points.values()), 2)

    def mistakes(self) -> list[tuple[int, str, str]]:
        """How many students made each mistake, in which exercise, commonest first."""
        marks = ((name, mark) for result in self.results for name, mark in result.marks.items())
        wrong = ((name, mark) for name, mark in marks if mark.status == "wrong" or mark.mistake)
        made = Counter((name, mark.mistake or "No known mistake fits.") for name, mark in wrong)
        return sorted(
            ((count, *key) for key, count in made.items()), key=lambda row: (-row[0], row[1:])
        )
