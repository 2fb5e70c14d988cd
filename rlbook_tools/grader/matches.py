"""Who on the roster sent what."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rlbook_tools.grader.grades import Result
from rlbook_tools.grader.names import is_filler, plain, without_chapter, words
from rlbook_tools.grader.roster import Person, Roster

SEPARATOR = re.compile(r" - | – |__|[/()\[\]]")  # in a file's name, no person's name spans one
MOST_WORDS = 12  # that are read between two separators


class Matching:
    """Which person each submission is. Nobody gets a submission that could as well be another's.

    sent       by person, the results that fit them alone
    ambiguous  by several people, the results that fit them all
    strangers  the results that fit nobody
    """

    def __init__(self, roster: Roster, results: list[Result]) -> None:
        self.roster = roster
        self._by_name: dict[str, list[Person]] = defaultdict(list)
        self._by_id: dict[str, list[Person]] = defaultdict(list)
        for person in roster.people:
            for name in person.names:
                self._by_name[name].append(person)
            for key in _ids_of(person):
                self._by_id[key].append(person)

        self.sent: dict[Person, list[Result]] = defaultdict(list)
        self.ambiguous: dict[tuple[Person, ...], list[Result]] = defaultdict(list)
        self.strangers: list[Result] = []
        for result in results:
            match self._people_for(result):
                case []:
                    self.strangers.append(result)
                case [person]:
                    self.sent[person].append(result)
                case several:
                    self.ambiguous[tuple(several)].append(result)

    def absent(self) -> list[Result]:
        """A row for each person who has no submission of their own."""
        doubts = {}  # why someone may have sent work after all
        if self.roster.assumed_encoding and self.strangers:
            for person in self.roster.people:
                if not person.label.isascii():
                    doubts[person] = "The roster's encoding may have garbled this name."
        for people, results in self.ambiguous.items():
            for person in people:
                doubts[person] = f"{_students(results)} may be theirs, or a namesake's."

        rows = []
        for person in self.roster.people:
            if person in self.sent:
                continue
            if person in doubts:
                rows.append(Result(person.label, "unmatched", [doubts[person]]))
            else:
                rows.append(Result(person.label, "missing"))
        return rows

    def remarks(self) -> list[str]:
        """What the instructor should look into."""
        remarks = [f"{result.student} is not on the roster." for result in self.strangers]
        for people, results in self.ambiguous.items():
            whom = " and ".join(person.label for person in people)
            for result in results:
                remarks.append(
                    f"{result.student} fits {whom}, and counts for neither. Put an id in its name."
                )
        for person, results in self.sent.items():
            if len(results) > 1:
                remarks.append(f"{person.label} has {len(results)} rows: {_students(results)}.")
        if encoding := self.roster.assumed_encoding:
            remarks.append(
                f"{self.roster.path.name} is not UTF-8, and was assumed to be Windows-1252 "
                f"({encoding}). If its names look wrong, give its encoding, "
                "as in --encoding cp1250 or --encoding cp1251."
            )
        return remarks

    def _people_for(self, result: Result) -> list[Person]:
        """Everyone whose submission it could be."""
        if certain := self._with_system_id(result.id):
            return certain
        text = result.name or result.student
        by_name = self._named_in(text)
        by_id = self._numbered_in(text, result.id)
        if both := [person for person in by_name if person in by_id]:
            return both
        # A system's own id means nothing on a roster from elsewhere, so a name outweighs it.
        if by_name and result.id:
            return by_name
        return self._union([by_name, by_id])

    def _with_system_id(self, system_id: str) -> list[Person]:
        """Whoever has this id in the column that Canvas or Moodle names its downloads by."""
        if not system_id:
            return []
        column = "id" if self.roster.is_canvas else "identifier"
        key = _id(system_id)
        return [person for person in self._by_id[key] if _id(person.ids.get(column, "")) == key]

    def _named_in(self, text: str) -> list[Person]:
        if exact := self._by_name[plain(text)]:
            return exact
        return self._union(self._by_name[phrase] for phrase in _phrases(text))

    def _numbered_in(self, text: str, system_id: str) -> list[Person]:
        if exact := self._by_id[_id(text)]:
            return exact
        # A number of one or two digits is more likely a week's or a copy's than an id.
        numbers = [
            word for word in words(without_chapter(text)) if len(word) > 2 and not word.isalpha()
        ]
        candidates = [*_phrases(text), *numbers, system_id]
        return self._union(self._by_id[_id(candidate)] for candidate in candidates)

    def _union(self, groups: Iterable[list[Person]]) -> list[Person]:
        """Everyone in any of the groups, in the roster's order."""
        found = {person for group in groups for person in group}
        return [person for person in self.roster.people if person in found]


def _students(results: list[Result]) -> str:
    return ", ".join(result.student for result in results)


def _id(text: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", plain(text))  # a spreadsheet drops a number's leading zeros


def _ids_of(person: Person) -> set[str]:
    """An email address also counts without its domain."""
    ids = set()
    for text in person.ids.values():
        ids |= {_id(text), _id(text.split("@")[0])}
    return ids - {""}


def _phrases(text: str) -> list[str]:
    """The stretches of a file's name that could be a whole name, each run together.

    Only fillers and numbers may be left off its ends, so Mary Ann Lee is not taken for Ann Lee.
    """
    phrases = []
    for piece in SEPARATOR.split(without_chapter(text)):
        parts = words(piece)[:MOST_WORDS]
        is_spare = [is_filler(word) or word.isdigit() for word in parts]
        starts = [start for start in range(len(parts)) if all(is_spare[:start])]
        ends = [end for end in range(1, len(parts) + 1) if all(is_spare[end:])]
        for start in starts:
            for end in ends:
                stretch = parts[start:end]
                if stretch and not all(map(is_filler, stretch)):
                    phrases.append("".join(stretch))
    return phrases
