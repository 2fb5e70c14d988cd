"""Text and tables as people and spreadsheets save them."""

import codecs
import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from rlbook._utils import decimals

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # lines, empty ones aside
LONGEST_LINE = 1_000_000  # characters
LONGEST_HEADER = 100_000  # below the csv module's limit on one cell
FORMULA = r'[\s"]*[=+\-@＝＋－＠]'  # how a spreadsheet's formula starts

# What a file is, by its first four bytes.
NOT_TEXT = {
    b"PK\x03\x04": "a zip or a spreadsheet's own file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet's own file",
}


def encoding_of(path: Path, flag: str | None = None) -> str:
    """A text file's codec: UTF-8, UTF-16 or Windows-1252.

    `flag` is the option by which a user can name another, for the error to suggest.
    """
    content = path.read_bytes()
    if kind := NOT_TEXT.get(content[:4]):
        raise ValueError(f"{path} is {kind}, not text. Unpack it, or save it as plain text or CSV.")
    encoding = _detect_encoding(content)
    if encoding is None:
        other = f", or give its encoding, as in {flag} cp1250" if flag else ""
        raise ValueError(
            f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8{other}."
        )
    return "utf-8-sig" if encoding == "utf_8" else encoding


def _detect_encoding(content: bytes) -> str | None:
    written = content.rstrip(b"\0")  # a crash may leave zeros at the end
    if content and not written:
        return None

    # Given more to choose from, the library misreads short files.
    if b"\0" in written:  # UTF-16 has a zero byte in each end of line
        choices = ["utf_8", "utf_16", "utf_16_le", "utf_16_be"]
    else:
        choices = ["utf_8", "cp1252"]
    readings = charset_normalizer.from_bytes(content, cp_isolation=choices, threshold=math.inf)

    # Almost any bytes fit Windows-1252, so it comes last.
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if best is None or "\0" in str(best).rstrip("\0"):
        return None
    return best.encoding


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
    """A cell that no spreadsheet takes for a formula, even one that splits it at semicolons."""
    return re.sub(f"(^|;)(?='*{FORMULA})", r"\1'", name)


def from_text(cell: str) -> str:
    """The name that `as_text` was given."""
    if "'" not in cell:  # the usual case, and a log has many rows
        return cell
    return re.sub(f"(^|;)'(?='*{FORMULA})", r"\1", cell)


def key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "_".join(name.lower().split())


class Row(NamedTuple):
    cells: list[str]
    line: int
    unfinished: bool  # the file ends in it, with no end of line


class Table:
    """A delimited file, read row by row. Its header is the first row whose keys `wanted` accepts.

    names, keys  the header's cells, as written and as `key` gives them. Empty if there is none.
    above        the text before the header.
    first        the file's first line that is not empty.
    line         during iteration, the number of the row's line.
    unfinished   during iteration, whether the file ends in the row, with no end of line.
    """

    def __init__(
        self, path: Path, wanted: Callable[[set[str]], bool], encoding: str | None = None
    ) -> None:
        self.path = path
        self.encoding = encoding or encoding_of(path)
        self.names: list[str] = []
        self.keys: list[str] = []
        self.delimiter = ","
        self.above = ""
        self.first = ""
        self.line = 0
        self.unfinished = False
        self._header_line = 0
        self._mark = ""  # the decimal mark, once a number has needed it
        self._find_header(wanted)

    def column(self, name: str) -> int:
        """The index of the column with this key."""
        if self.keys.count(name) > 1:
            raise ValueError(f"{self.path} has two columns called {name!r}. Delete or rename one.")
        return self.keys.index(name)

    def __iter__(self) -> Iterator[list[str]]:
        """The cells of each row under the header that is not empty."""
        width = len(self.names)
        for row in self._rows():
            self.line = row.line
            self.unfinished = row.unfinished
            if any(row.cells[width:]):
                raise self.fault(
                    f"has {len(row.cells)} cells under {width} names. If those are decimal commas, "
                    "save it with semicolons between the cells."
                )
            yield row.cells

    def fault(self, what: str) -> ValueError:
        """An error to raise, which names the file and the present line."""
        return ValueError(f"{self.path}, line {self.line}, {what}")

    def number(self, cell: str) -> float | None:
        """The number in a cell, or None if it holds something else."""
        if not self._mark and decimals.has_mark(cell):
            self._mark = self._decimal_mark()
        return decimals.parse(cell, self._mark)

    def require(self, cells: list[str], column: int, whole: bool = False) -> float:
        """The number that a row must have in this column. If `whole`, it counts something."""
        cell = cells[column] if column < len(cells) else ""
        number = self.number(cell)
        if whole and self._could_be_thousands(cell):
            raise self._cell_fault(cell, column, "could be thousands or decimals. Fix it.")
        if number is not None and (not whole or _is_count(number)):
            return number

        wanted = "a whole number" if whole else "a number"
        if self._mark and re.fullmatch(r"[-\d]+[.,][\d.,]+", cell):
            wanted += f" where the decimal mark is {self._mark!r}, as it is elsewhere in this file"
        raise self._cell_fault(cell, column, f"is not {wanted}. Fix or delete it.")

    def _cell_fault(self, cell: str, column: int, what: str) -> ValueError:
        return self.fault(f"has {cell!r} under {self.names[column]!r}, which {what}")

    def _could_be_thousands(self, cell: str) -> bool:
        """2.000 is a whole number whether it means two or two thousand."""
        if not self._mark:
            return False
        return cell.endswith(f"{self._mark}000") and decimals.is_grouped(cell, self._mark)

    def _decimal_mark(self) -> str:
        cells = (cell for row in self._rows() for cell in row.cells)
        try:
            return decimals.decimal_mark(cells, self.delimiter)
        except decimals.Ambiguous as numbers:
            raise ValueError(
                f"{self.path} has {numbers}. Save it with no separator of thousands, a decimal "
                "point, and commas between the cells."
            ) from None

    def _find_header(self, wanted: Callable[[set[str]], bool]) -> None:
        numbered = enumerate(self._lines(), 1)
        filled = ((line, text) for line, text in numbered if text.strip(DELIMITERS + " \r\n"))
        for line, text in itertools.islice(filled, HEADER_WITHIN):
            self.first = self.first or text.strip()
            start = text[:LONGEST_HEADER]
            for delimiter in DELIMITERS:
                cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
                keys = [key(cell) for cell in cells]
                if wanted(set(keys)):
                    self.names = [cell.strip() for cell in cells]
                    self.keys = keys
                    self.delimiter = delimiter
                    self._header_line = line
                    return
            self.above += text

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            while text := file.readline(LONGEST_LINE):
                if len(text) == LONGEST_LINE:
                    raise ValueError(
                        f"{self.path} has a line of over a million characters, so it is no table."
                    )
                yield text.rstrip("\0")  # a crash may leave zeros at the end

    def _rows(self) -> Iterator[Row]:
        """The rows under the header, but for empty ones and repeats of the header."""
        latest = ""  # the line that the reader has taken last, whose ending it does not report

        def lines() -> Iterator[str]:
            nonlocal latest
            for text in itertools.islice(self._lines(), self._header_line, None):
                latest = text
                yield text

        reader = csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and cells != self.names:
                    line = self._header_line + reader.line_num
                    yield Row(cells, line, unfinished=not latest.endswith(("\n", "\r")))
        except csv.Error as error:
            line = self._header_line + reader.line_num
            raise ValueError(f"{self.path} is damaged near line {line}: {error}.") from None


def _is_count(number: float) -> bool:
    return 0 <= number < math.inf and number.is_integer()
