"""A list of the class, as a spreadsheet, Canvas, Moodle or Gradescope saves it, and who on it sent what."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from rlbook._utils.tables import Table, encoding_of, require_encoding
from rlbook_tools.grader.grades import Result
from rlbook_tools.grader.names import is_filler, plain, spellings, without_chapter, words

LARGEST = 5_000_000
NAMES = ("student", "name", "full_name", "student_name")
FIRST, LAST = (
    ("first_name", "given_name", "firstname"),
    ("last_name", "surname", "family_name", "lastname"),
)
IDS = [
    "id",
    "identifier",
    "sid",
    "student_id",
    "id_number",
    "sis_user_id",
    "username",
    "login",
    "sis_login_id",
]
IDS += ["email", "email_address"]
NOBODY = (
    "pointspossible",
    "studenttest",
    "teststudent",
    "total",
)  # rows that exports and spreadsheets add


@dataclass(eq=False)
class Person:
    """Two rows with one name are two people."""

    label: str
    names: frozenset[str]
    ids: dict[str, str]  # by column
    cells: list[str]


@dataclass
class Roster:
    path: Path
    header: list[str]
    keys: list[str]
    people: list[Person]
    other_rows: list[list[str]]
    assumed: (
        str | None
    )  # the encoding, if its letters beyond ASCII could as well be those of another

    @property
    def is_canvas(self) -> bool:
        return self.keys[:2] == ["student", "id"] or self.keys[:3] == [
            "lastname",
            "firstname",
            "id",
        ]


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    if not path.is_file():
        raise FileNotFoundError(f"There is no roster at {path.absolute()}. Check the path.")
    if path.stat().st_size > LARGEST:
        raise ValueError(
            f"{path} is over {LARGEST // 10**6} MB, which is too large for a roster. Check the path."
        )
    codec = require_encoding(path, encoding) if encoding else encoding_of(path, "--encoding")
    table = Table(path, lambda keys: bool(set(map(_key, keys)) & {*NAMES, *LAST, *IDS}), codec)
    if not table.names:
        raise ValueError(
            f"{path} has no header that rlbook knows, read as {table.encoding}. Call a column student, name, id, "
            "username or email, or two columns first name and last name. For another encoding, give --encoding."
        )
    is_doubtful = encoding is None and table.encoding == "cp1252"
    roster = Roster(
        path,
        table.names,
        list(map(_key, table.keys)),
        [],
        [],
        table.encoding if is_doubtful else None,
    )
    seen = set()
    for cells in table:
        cells += [""] * (len(roster.keys) - len(cells))
        cells = [
            _written_out(x, table) if key in IDS else x
            for key, x in zip(roster.keys, cells, strict=False)
        ]
        person = _person(roster.keys, cells)
        if person is None:
            roster.other_rows.append(cells)
        elif not person.ids or (identity := (person.names, *person.ids.values())) not in seen:
            roster.people.append(person)
            seen.add(identity if person.ids else None)  # one person may be listed in two sections
    if not roster.people:
        raise ValueError(f"{path} lists nobody under its header. Check the path.")
    _tell_apart(roster.people)
    return roster


def _key(key: str) -> str:
    return key.replace("e-mail", "email").replace("-", "_")


def _written_out(cell: str, table: Table) -> str:
    """An id as it was before a spreadsheet took it for a number."""
    if not (match := re.fullmatch(r"(\d)[.,](\d+)[eE]\+?(\d\d?)", cell)):
        return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)
    if len(match[2]) < int(match[3]):
        raise table.fault(
            f"has the id {cell}, whose last digits a spreadsheet has dropped. Export the roster again."
        )
    return match[1] + match[2][: int(match[3])]


def _person(keys: list[str], cells: list[str]) -> Person | None:
    row = {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
    first, last, whole = (
        next((row[key] for key in group if key in row), "") for group in (FIRST, LAST, NAMES)
    )
    name = whole if whole and not (first and last) else f"{first} {last}".strip()
    ids = {key: row[key] for key in IDS if key in row}
    label = name or next(iter(ids.values()), "")
    return None if plain(label) in ("", *NOBODY) else Person(label, spellings(name), ids, cells)


def _tell_apart(people: list[Person]) -> None:
    count, seen = Counter(x.label for x in people), Counter[str]()
    for person in (x for x in people if count[x.label] > 1):
        seen[person.label] += 1
        person.label += f" ({next(iter(person.ids.values()), seen[person.label])})"


def _id(text: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", plain(text))  # a spreadsheet drops the zeros of a number


class Matching:
    """Which person each submission is. Nobody gets a submission that could as well be another's."""

    def __init__(self, roster: Roster, results: list[Result]) -> None:
        self.roster = roster
        self.by_name: dict[str, list[Person]] = defaultdict(list)
        self.by_id: dict[str, list[Person]] = defaultdict(list)
        for person in roster.people:
            for name in person.names:
                self.by_name[name].append(person)
            for key in {
                _id(x) for text in person.ids.values() for x in (text, text.split("@")[0])
            } - {""}:
                self.by_id[key].append(person)
        self.sent: dict[Person, list[Result]] = defaultdict(list)
        self.unsure: dict[tuple[Person, ...], list[Result]] = defaultdict(
            list
        )  # under () if it fits nobody
        for result in results:
            fits = self._fits(result)
            (self.sent[fits[0]] if len(fits) == 1 else self.unsure[tuple(fits)]).append(result)

    def _fits(self, result: Result) -> list[Person]:
        column = (
            "id" if self.roster.is_canvas else "identifier"
        )  # these are the ids in that system's downloads
        if result.id and (
            same := [
                x
                for x in self.by_id[_id(result.id)]
                if _id(x.ids.get(column, "")) == _id(result.id)
            ]
        ):
            return same
        text = result.name or result.student
        named = self.by_name[plain(text)] or self._among([self.by_name[x] for x in _phrases(text)])
        numbers = [x for x in words(without_chapter(text)) if len(x) > 2 and not x.isalpha()]
        keys = [text, *_phrases(text), *numbers, result.id]
        numbered = self.by_id[_id(text)] or self._among([self.by_id[_id(x)] for x in keys])
        if both := [x for x in named if x in numbered]:
            return both
        # A system's own id means nothing on a roster from elsewhere, so a name outweighs it.
        return named if named and result.id else self._among([named, numbered])

    def _among(self, groups: list[list[Person]]) -> list[Person]:
        found = {person for group in groups for person in group}
        return [person for person in self.roster.people if person in found] if found else []

    def absent(self) -> list[Result]:
        """A row for each person who has no submission of their own."""
        is_doubtful = self.roster.assumed and self.unsure.get(())
        rows = {}
        for person in (x for x in self.roster.people if x not in self.sent):
            rows[person] = Result(person.label, "missing")
            if is_doubtful and not person.label.isascii():
                rows[person] = Result(
                    person.label, "unmatched", ["The roster's encoding may have garbled this name."]
                )
        for people in filter(None, self.unsure):
            for person in (x for x in people if x in rows):
                others = ", ".join(x.student for x in self.unsure[people])
                rows[person] = Result(
                    person.label, "unmatched", [f"{others} may be theirs, or a namesake's."]
                )
        return list(rows.values())

    def remarks(self) -> list[str]:
        found = [f"{x.student} is not on the roster." for x in self.unsure.get((), [])]
        for people in filter(None, self.unsure):
            whom = " and ".join(x.label for x in people)
            found += [
                f"{x.student} fits {whom}, and counts for neither. Put an id in its name."
                for x in self.unsure[people]
            ]
        for person, results in self.sent.items():
            if len(results) > 1:
                found.append(
                    f"{person.label} has {len(results)} rows: {', '.join(x.student for x in results)}."
                )
        if self.roster.assumed:
            found.append(
                f"{self.roster.path.name} is not UTF-8, and was assumed to be Windows-1252 ({self.roster.assumed}). "
                "If its names look wrong, give its encoding, as in --encoding cp1250 or --encoding cp1251."
            )
        return found


def _phrases(text: str) -> list[str]:
    """The stretches of a file's name that could be a whole name, so that Mary Ann Lee is not taken for Ann Lee."""
    found = []
    for piece in re.split(r" - | – |__|[/()\[\]]", without_chapter(text)):
        parts = words(piece)[:12]
        spare = [is_filler(word) or word.isdigit() for word in parts]
        for start in (x for x in range(len(parts)) if all(spare[:x])):
            ends = (x for x in range(start + 1, len(parts) + 1) if all(spare[x:]))
            found += [
                "".join(parts[start:end])
                for end in ends
                if not all(map(is_filler, parts[start:end]))
            ]
    return found
