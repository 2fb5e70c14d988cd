"""What a diagnosis found."""

import textwrap
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["problem", "note", "skipped", "passed"]
MARKS: dict[Status, str] = {"problem": "✗", "note": "!", "skipped": "–", "passed": "✓"}
LINE_WIDTH = 100


class Finding(NamedTuple):
    """The outcome of one check. A note is worth a look, and may well be as you meant it."""

    status: Status
    name: str
    message: str = ""


class Outcome(NamedTuple):
    """A finding without its name: what a check returns if a table of checks names it."""

    status: Status
    message: str = ""


PASSED = Outcome("passed")


@dataclass(repr=False)
class Report:
    """Print it, or end a cell with it. `ok` is true if it has no problem."""

    subject: str
    findings: list[Finding] = field(default_factory=list)
    passed: str = "Passed"  # what the list of passed checks is called

    def add(self, status: Status, name: str, message: str = "") -> None:
        """Add the outcome of one check."""
        self.findings.append(Finding(status, name, message))

    def named(self, status: Status) -> dict[str, str]:
        """The messages of this status, by the check's name."""
        return {x.name: x.message for x in self.findings if x.status == status}

    @property
    def problems(self) -> dict[str, str]:
        """The messages of the problems, by the check's name."""
        return self.named("problem")

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __repr__(self) -> str:
        count = len(self.problems)
        noun = "problems" if count > 1 else "problem"
        lines = [f"{self.subject}: {count or 'no'} {noun} found."]
        for status in MARKS:
            lines += self._paragraphs(status)
        return "\n".join(lines)

    def _paragraphs(self, status: Status) -> list[str]:
        """One for each message of this status, with the names of all the checks that gave it."""
        names_by_message: dict[str, list[str]] = {}
        for name, message in self.named(status).items():
            names_by_message.setdefault(message, []).append(name)

        label = {"skipped": "Skipped: ", "passed": f"{self.passed}: "}.get(status, "")
        paragraphs = []
        for message, names in names_by_message.items():
            text = f"{MARKS[status]} {label}{', '.join(names)}. {message}".strip()
            paragraphs.append(textwrap.fill(text, LINE_WIDTH, subsequent_indent="  "))
        return paragraphs
