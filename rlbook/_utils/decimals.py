"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps in thousands."""

import re
from collections.abc import Iterable

SPACES = "'’ \u00a0\u202f"  # what may stand between thousands, apart from a point or a comma
OTHER_MARK = {".": ",", ",": "."}
USUAL_MARK = {",": ".", ";": ","}  # the decimal mark, by the delimiter between cells

PLAIN = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
WITH_MARK = re.compile(r"[-+−]?[\d.,]*(?P<mark>[.,])\d+([eE][-+]?\d+)?")  # the last of its marks


class Ambiguous(ValueError):
    """The numbers do not show whether `mark` stands before decimals or between thousands."""

    def __init__(self, mark: str) -> None:
        super().__init__(f"numbers such as 1{mark}024, which could be thousands or decimals")


def has_mark(cell: str) -> bool:
    """Whether it has a point or a comma, so that reading it takes the decimal mark."""
    return "," in cell or "." in cell


def parse(cell: str, mark: str) -> float | None:
    """The number in a cell, where the decimal mark is `mark`. None if it holds something else."""
    if has_mark(cell):
        thousands = OTHER_MARK[mark]
        if thousands in cell:
            if not is_grouped(cell, thousands, mark):
                return None
            cell = cell.replace(thousands, "")
        cell = cell.replace(",", ".")

    if "_" in cell:  # Python would read 1_000, but in a table that is a name
        return None
    try:
        return float(cell)
    except ValueError:
        return _parse_typeset(cell)


def _parse_typeset(cell: str) -> float | None:
    """A number with a true minus sign, or with spaces between its thousands."""
    cell = cell.replace("−", "-")
    if is_grouped(cell, SPACES, "."):
        cell = re.sub(f"[{SPACES}]", "", cell)
    return float(cell) if PLAIN.fullmatch(cell) else None


def is_grouped(cell: str, separators: str, mark: str = "") -> bool:
    """Whether its digits are in threes between `separators`, with any decimals after `mark`."""
    pattern = rf"[-+−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+"
    if mark:
        pattern += rf"([{mark}]\d*)?"
    return re.fullmatch(pattern, cell) is not None


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """A table's decimal mark, by the first of its numbers that can be read in only one way.

    If there is none, the mark that is usual with this delimiter is taken, unless that is in doubt.
    """
    doubtful = set()
    for cell in cells:
        match = WITH_MARK.fullmatch(cell)
        if not match:
            continue
        mark = match["mark"]
        is_repeated = cell.count(mark) > 1
        if is_grouped(cell, mark):
            if is_repeated:  # 1,024,000
                return OTHER_MARK[mark]
            doubtful.add(mark)  # 1,024
        elif not is_repeated:  # 1,5, but not a date such as 1.5.2024
            return mark

    if delimiter not in USUAL_MARK:
        if doubtful == {","}:
            raise Ambiguous(",")
        return "."
    usual = USUAL_MARK[delimiter]
    if doubtful == {OTHER_MARK[usual]}:
        raise Ambiguous(OTHER_MARK[usual])
    return usual
