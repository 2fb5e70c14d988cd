"""Text and tables as people and spreadsheets save them."""

import codecs
import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import charset_normalizer

DELIMITERS = ",;\t|"
HEAD = 50  # lines in which the header must lie, empty ones aside
LONGEST_LINE = 1_000_000
SPACES = "'’ \u00a0\u202f"  # what may stand between thousands, apart from a point or a comma
FORMULA = r'[\s"]*[=+\-@＝＋－＠]'  # how one starts
FOREIGN = {
    b"PK\x03\x04": "a zip or a spreadsheet's own file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet's own file",
}


def encoding_of(path: Path, flag: str | None = None) -> str:
    """UTF-8, UTF-16 or Windows-1252. `flag` is how a user can name another."""
    content = path.read_bytes()
    if content[:4] in FOREIGN:
        raise ValueError(
            f"{path} is {FOREIGN[content[:4]]}, not text. Unpack it, or save it as plain text or CSV."
        )
    # Given more to choose from, the library misreads short files. UTF-16 has a zero byte in each end of line.
    choices = (
        ["utf_8", "utf_16", "utf_16_le", "utf_16_be"]
        if b"\0" in content.rstrip(b"\0")
        else ["utf_8", "cp1252"]
    )
    readings = charset_normalizer.from_bytes(content, cp_isolation=choices, threshold=math.inf)
    found = min(
        readings, key=lambda reading: reading.encoding == "cp1252", default=None
    )  # almost any bytes fit that
    if found is None or "\0" in str(found).rstrip("\0") or (content and not content.strip(b"\0")):
        other = f", or give its encoding, as in {flag} cp1250" if flag else ""
        raise ValueError(
            f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8{other}."
        )
    return "utf-8-sig" if found.encoding == "utf_8" else found.encoding


def require_encoding(path: Path, encoding: str) -> str:
    """The codec that reads this file in the encoding that a user has named."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        path.read_text(codec)
    except LookupError:
        raise ValueError(
            f"There is no encoding {encoding!r}. Give one such as utf-8, cp1250 or cp1251."
        ) from None
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not in {encoding} ({error}). Give another, or save it as UTF-8."
        ) from None
    return codec


def as_text(name: str) -> str:
    """A cell that no spreadsheet takes for a formula, also if it splits at semicolons. `from_text` undoes it."""
    return re.sub(f"(^|;)(?='*{FORMULA})", r"\1'", name)


def from_text(cell: str) -> str:
    return re.sub(f"(^|;)'(?='*{FORMULA})", r"\1", cell) if "'" in cell else cell


def key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "_".join(name.lower().split())


class Table:
    """A delimited file, read row by row. Its header is the first row whose keys `wanted` accepts.

    `names` is empty if there is none. `above` has the text before it, and `first` the file's first line.
    """

    def __init__(
        self, path: Path, wanted: Callable[[set[str]], bool], encoding: str | None = None
    ) -> None:
        self.path, self.encoding, self.line, self.unfinished = (
            path,
            encoding or encoding_of(path),
            0,
            False,
        )
        self.names: list[str] = []
        self.above, self.first, self._mark = "", "", ""
        filled = (
            (number, text)
            for number, text in enumerate(self._lines(), 1)
            if text.strip(DELIMITERS + " \r\n")
        )
        for number, text in itertools.islice(filled, HEAD):
            self.first = self.first or text.strip()
            for delimiter in DELIMITERS:
                cells = next(
                    csv.reader([text[:100_000]], delimiter=delimiter, skipinitialspace=True)
                )
                if wanted({key(cell) for cell in cells}):
                    self.names, self.delimiter, self._start = (
                        [cell.strip() for cell in cells],
                        delimiter,
                        number,
                    )
                    self.keys = [key(name) for name in self.names]
                    return
            self.above += text

    def column(self, name: str) -> int:
        if self.keys.count(name) > 1:
            raise ValueError(f"{self.path} has two columns called {name!r}. Delete or rename one.")
        return self.keys.index(name)

    def __iter__(self) -> Iterator[list[str]]:
        """The rows that are not empty. Meanwhile `line` is the row's number, and `unfinished` marks one with no end."""
        for line, unfinished, cells in self._rows():
            self.line, self.unfinished = line, unfinished
            if len(cells) > len(self.names) and any(cells[len(self.names) :]):
                raise self.fault(
                    f"has {len(cells)} cells under {len(self.names)} names. If those are decimal commas, "
                    "save it with semicolons between the cells."
                )
            yield cells

    def fault(self, what: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line}, {what}")

    def number(self, cell: str) -> float | None:
        """The number in a cell, or None if it holds something else."""
        if "," in cell or "." in cell:
            mark = self._mark = self._mark or self._decimal_mark()
            if (other := "," if mark == "." else ".") in cell:
                if not _grouped(other, mark).fullmatch(cell):
                    return None
                cell = cell.replace(other, "")
            cell = cell.replace(",", ".")
        try:
            return float(cell) if "_" not in cell else None
        except ValueError:
            cell = cell.replace("−", "-")
            plain = (
                re.sub(f"[{SPACES}]", "", cell) if _grouped(SPACES, ".").fullmatch(cell) else cell
            )
            return float(plain) if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", plain) else None

    def require(self, cells: list[str], column: int, whole: bool = False) -> float:
        """The number that a row must have in this column. If `whole`, it counts something."""
        cell = cells[column] if column < len(cells) else ""
        number = self.number(cell)
        if (
            whole
            and cell.endswith(f"{self._mark}000")
            and self._mark
            and _grouped(self._mark, "").fullmatch(cell)
        ):
            raise self.fault(
                f"has {cell!r} under {self.names[column]!r}, which could be thousands or decimals. Mend it."
            )
        if number is None or (whole and not (0 <= number < math.inf and number.is_integer())):
            wanted = "a whole number" if whole else "a number"
            if self._mark and re.fullmatch(r"[-\d]+[.,][\d.,]+", cell):
                wanted += (
                    f" where the decimal mark is {self._mark!r}, as it is elsewhere in this file"
                )
            raise self.fault(
                f"has {cell!r} under {self.names[column]!r}, which is not {wanted}. Mend or delete it."
            )
        return number

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            while text := file.readline(LONGEST_LINE):
                if len(text) == LONGEST_LINE:
                    raise ValueError(
                        f"{self.path} has a line of over a million characters, so it is no table."
                    )
                yield text.rstrip("\0")  # a crash may leave zeros at the end

    def _rows(self) -> Iterator[tuple[int, bool, list[str]]]:
        last = [""]

        def lines() -> Iterator[str]:
            for last[0] in itertools.islice(self._lines(), self._start, None):
                yield last[0]

        reader = csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]) and cells != self.names:
                    yield self._start + reader.line_num, not last[0].endswith(("\n", "\r")), cells
        except csv.Error as error:
            raise ValueError(
                f"{self.path} is damaged near line {self._start + reader.line_num}: {error}."
            ) from None

    def _decimal_mark(self) -> str:
        """Going by the first number that can be read in only one way: 1,024 could be either."""
        doubtful = set()
        for _, _, cells in self._rows():
            for cell in cells:
                if not re.fullmatch(r"[-+−]?[\d.,]*[.,]\d+([eE][-+]?\d+)?", cell):
                    continue
                mark = re.findall("[.,]", cell)[-1]
                if not _grouped(mark, "").fullmatch(cell):
                    if cell.count(mark) == 1:  # or it is a date, say
                        return mark
                elif cell.count(mark) > 1:
                    return "," if mark == "." else "."
                else:
                    doubtful.add(mark)
        if usual := {",": ".", ";": ","}.get(self.delimiter):
            if usual in doubtful or not doubtful:
                return usual
        elif doubtful != {","}:
            return "."
        raise ValueError(
            f"{self.path} has numbers such as 1{doubtful.pop()}024, which could be thousands or decimals. "
            "Save it with no separator of thousands, a decimal point, and commas between the cells."
        )


def _grouped(separators: str, mark: str) -> re.Pattern[str]:
    """Digits in threes, with any decimals after `mark`."""
    return re.compile(
        rf"[-+−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+" + (rf"([{mark}]\d*)?" if mark else "")
    )
