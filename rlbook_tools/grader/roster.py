"""A list of the class, as a spreadsheet, Canvas, Moodle or Gradescope saves it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rlbook._utils.tables import Table, encoding_of, require_encoding
from rlbook_tools.grader.names import plain, spellings

LARGEST = 5_000_000  # bytes

# The keys of the columns that rlbook knows.
FULL_NAME = ("student", "name", "full_name", "student_name")
FIRST = ("first_name", "given_name", "firstname")
LAST = ("last_name", "surname", "family_name", "lastname")
IDS = (
    "id",
    "identifier",
    "sid",
    "student_id",
    "id_number",
    "sis_user_id",
    "username",
    "login",
    "sis_login_id",
    "email",
    "email_address",
)

# The `plain` names of the rows that exports and spreadsheets add.
NOBODY = ("", "pointspossible", "studenttest", "teststudent", "total")
SCIENTIFIC = re.compile(r"(?P<first>\d)[.,](?P<rest>\d+)[eE]\+?(?P<exponent>\d\d?)")


@dataclass(eq=False)  # two rows with one name are two people
class Person:
    """A row of the roster."""

    label: str  # what the reports call them
    names: frozenset[str]  # the spellings of their name
    ids: dict[str, str]  # by column
    cells: list[str]


@dataclass
class Roster:
    """`keys` are the names in the `header`, whatever their letter case and spacing."""

    path: Path
    header: list[str]
    keys: list[str]
    people: list[Person] = field(default_factory=list)
    other_rows: list[list[str]] = field(default_factory=list)
    assumed_encoding: str | None = None  # set if another would have fitted its bytes as well

    @property
    def is_canvas(self) -> bool:
        starts = (["student", "id"], ["lastname", "firstname", "id"])
        return any(self.keys[: len(start)] == start for start in starts)

    @property
    def spellings(self) -> set[str]:
        """Each spelling of everyone's name."""
        return {name for person in self.people for name in person.names}


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    """The roster in a CSV file. With no `encoding`, it is UTF-8, UTF-16 or Windows-1252."""
    table = _table(path, encoding)
    roster = Roster(path, table.names, [_key(key) for key in table.keys])
    if encoding is None and table.encoding == "cp1252":
        roster.assumed_encoding = table.encoding

    seen = set()
    for row in table:
        cells = _restored(row, roster.keys, table)
        person = _person(roster.keys, cells)
        if person is None:
            roster.other_rows.append(cells)
            continue
        identity = (person.names, *person.ids.values())
        if person.ids and identity in seen:
            continue  # one person may be listed in two sections
        seen.add(identity)
        roster.people.append(person)

    if not roster.people:
        raise ValueError(f"{path} lists nobody under its header. Check the path.")
    _tell_apart(roster.people)
    return roster


def _table(path: Path, encoding: str | None) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"There is no roster at {path.absolute()}. Check the path.")
    if path.stat().st_size > LARGEST:
        raise ValueError(
            f"{path} is over {LARGEST // 10**6} MB, which is too large for a roster. "
            "Check the path."
        )
    codec = require_encoding(path, encoding) if encoding else encoding_of(path, "--encoding")
    table = Table(path, _is_header, codec)
    if not table.names:
        raise ValueError(
            f"{path} has no header that rlbook knows, read as {table.encoding}. Call a column "
            "student, name, id, username or email, or two columns first name and last name. "
            "For another encoding, give --encoding."
        )
    return table


def _is_header(keys: set[str]) -> bool:
    return any(_key(key) in (*FULL_NAME, *LAST, *IDS) for key in keys)


def _key(key: str) -> str:
    return key.replace("e-mail", "email").replace("-", "_")


def _restored(row: list[str], keys: list[str], table: Table) -> list[str]:
    """A row with a cell for each column, and with its ids written out."""
    padded = row + [""] * (len(keys) - len(row))
    return [
        _written_out(cell, table) if key in IDS else cell
        for key, cell in zip(keys, padded, strict=False)
    ]


def _written_out(cell: str, table: Table) -> str:
    """An id as it was before a spreadsheet took it for a number, and wrote 77.0 or 1.234E+03."""
    number = SCIENTIFIC.fullmatch(cell)
    if number is None:
        return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)
    exponent = int(number["exponent"])
    if len(number["rest"]) < exponent:
        raise table.fault(
            f"has the id {cell}, whose last digits a spreadsheet has dropped. "
            "Export the roster again."
        )
    return number["first"] + number["rest"][:exponent]


def _person(keys: list[str], cells: list[str]) -> Person | None:
    row = {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
    first = _first_filled(row, FIRST)
    last = _first_filled(row, LAST)
    name = _first_filled(row, FULL_NAME)
    if not name or (first and last):
        name = f"{first} {last}".strip()

    label = name or _first_filled(row, IDS)
    if plain(label) in NOBODY:
        return None
    ids = {key: row[key] for key in IDS if key in row}
    return Person(label, spellings(name), ids, cells)


def _first_filled(row: dict[str, str], keys: tuple[str, ...]) -> str:
    return next((row[key] for key in keys if key in row), "")


def _tell_apart(people: list[Person]) -> None:
    """Put an id, or else a number, after the labels of namesakes."""
    counts = Counter(person.label for person in people)
    seen: Counter[str] = Counter()
    for person in people:
        if counts[person.label] > 1:
            seen[person.label] += 1
            suffix = _first_filled(person.ids, IDS) or seen[person.label]
            person.label += f" ({suffix})"
