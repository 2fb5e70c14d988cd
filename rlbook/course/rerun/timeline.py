"""What each statement of a notebook has done to its names."""

from collections import defaultdict
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from rlbook._utils.sources import operands
from rlbook.course.dependencies import Namespace

ABSENT = object()


class Moment(NamedTuple):
    """The notebook's names at one time, and the step that had set each."""

    names: Namespace
    origins: dict[str, str]


class Early(NamedTuple):
    """A statement that read `name` before it was set."""

    name: str
    code: CodeType
    cell: int


class Timeline:
    """Follows a notebook's live namespace, `names`, and keeps each definition of an exercise."""

    def __init__(self, names: Namespace, exercises: Iterable[str]) -> None:
        self.names = names
        self.exercises = set(exercises)
        self.last = Moment({}, {})  # after the latest statement
        self.definitions: dict[str, list[Moment]] = defaultdict(list)  # by exercise
        self.failures: dict[str, str] = {}  # why a name is not set
        self.early: list[Early] = []
        self.cut_short: set[str] = set()  # the names in statements that were stopped at slow work

    def note_changes(self, step: str) -> None:
        """Take the moment after a statement."""
        changed = [
            name
            for name, value in self.names.items()
            if self.last.names.get(name, ABSENT) is not value
        ]
        self.last = Moment(dict(self.names), self.last.origins | dict.fromkeys(changed, step))
        for name in self.exercises.intersection(changed):
            self.definitions[name].append(self.last)

    def note_failure(self, code: CodeType, cell: int, why: str) -> None:
        """Record why the names that a statement would have set are missing."""
        for name in operands(code, "STORE_NAME"):
            self.failures[name] = f"Code cell {cell} did not set {name}: {why}"

    def replace(self, name: str, value: object, origin: str) -> None:
        """Set a name from outside the notebook. That does not count as a definition."""
        self.names[name] = value
        self.last = Moment(dict(self.names), self.last.origins | {name: origin})

    def restore(self, moment: Moment) -> None:
        """Put the names back, in the very dict that the notebook's functions read them from."""
        self.names.clear()
        self.names.update(moment.names)

    def pop_ready(self) -> Early | None:
        """Take out the first early statement whose missing name has been set since, if any."""
        for early in self.early:
            if early.name in self.names:
                self.early.remove(early)
                return early
        return None

    def why_missing(self, names: Iterable[str]) -> list[str]:
        """For each of these names that a failed statement left unset, the reason."""
        missing = [name for name in sorted(names) if name not in self.names]
        return [self.failures[name] for name in missing if name in self.failures]
