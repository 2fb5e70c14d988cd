"""What a diagnosis found."""

import textwrap
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["problem", "note", "skipped", "passed"]
MARKS: dict[Status, str] = {"problem": "✗", "note": "!", "skipped": "–", "passed": "✓"}


class Finding(NamedTuple):
    """The outcome of one check. A note is worth a look, and may well be as you meant it."""

    status: Status
    name: str
    message: str = ""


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
        count, lines = len(self.problems), []
        for status, mark in MARKS.items():
            alike: dict[str, list[str]] = {}
            for name, message in self.named(status).items():
                alike.setdefault(message, []).append(name)
            for message, names in alike.items():
                label = {"skipped": "Skipped: ", "passed": f"{self.passed}: "}.get(status, "")
                text = f"{mark} {label}{', '.join(names)}. {message}"
                lines.append(textwrap.fill(text.strip(), 100, subsequent_indent="  "))
        return "\n".join(
            [f"{self.subject}: {count or 'no'} problem{'s' * (count > 1)} found.", *lines]
        )
