"""Where the chapters and their data are, in a checkout or in an installed package."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from rlbook._utils.checks import suggest
from rlbook._utils.origin import BOOK
from rlbook.agents.base.agent import Agent
from rlbook.course.cells import Cell, in_source
from rlbook.episodes import Episodes, read_episodes
from rlbook.studies import Study
from rlbook.training.checkpoint import load

ROOT = BOOK.resolve()

WORKED = ROOT / "notebooks"
SOURCES = ROOT / "notebooks" / "source"
TRANSFER = ROOT / "notebooks" / "transfer"
PROJECTS = ROOT / "notebooks" / "projects"
DIAGRAMS = ROOT / "notebooks" / "diagrams"
REVIEWS = ROOT / "notebooks" / "reviews"

STUDIES = ROOT / "data" / "studies"
EXPERTS = ROOT / "data" / "experts"
WEIGHTS = ROOT / "data" / "weights"
DEMONSTRATIONS = ROOT / "data" / "demonstrations"
LOGS = ROOT / "data" / "logs"


def sources(numbers: Iterable[str] = ()) -> list[Path]:
    """The sources of these chapters ("6", "06" or "06_ppo"), projects ("P1") or transfer problems.

    Given none, it returns those of all chapters.
    """
    chapters = sorted(SOURCES.glob("[0-9][0-9]_*.py"))
    known = {path.stem[:2]: path for path in [*chapters, *projects(), *transfers()]}
    chosen = []
    for number in numbers:
        key = number.split("_")[0].zfill(2).upper()
        if key not in known:
            raise ValueError(f"There is no chapter {number!r}. Choose from: {', '.join(known)}.")
        chosen.append(known[key])
    return chosen or chapters


def projects() -> list[Path]:
    """The sources of the projects. Each one's worked solution is a plain file beside it."""
    return sorted(PROJECTS.glob("P[0-9]_*.py"))


def all_sources() -> list[Path]:
    """Those of the chapters, the projects and the transfer problems."""
    return [*sources(), *projects(), *transfers()]


def transfers() -> list[Path]:
    """The sources of the transfer problems, which have no worked notebooks. Each part has one."""
    return sorted(TRANSFER.glob("T[0-9]_*.py"))


@cache
def cells_of(chapter: str) -> list[Cell]:
    """The cells of one of `all_sources`, or none if the chapter is not the book's."""
    for path in all_sources():
        if path.stem[:2] == chapter:
            return in_source(path)
    return []


def stored(name: str) -> Study:
    """One of the book's stored studies. `python data/make.py NAME` in a checkout runs it again."""
    return Study.load(_find(STUDIES, name, "study"))


def expert(name: str) -> Agent:
    """One of the book's trained agents. `python data/make.py NAME --again` trains it again."""
    return load(_find(EXPERTS, name, "expert"))


def weights(name: str) -> dict[str, Tensor]:
    """One of the book's trained networks, in half precision, for `load_state_dict`.

    `python data/make.py NAME --again` trains it again.
    """
    return load_file(_find(WEIGHTS, name, "network"))


def demonstrations(name: str) -> Episodes:
    """One of the book's sets of episodes, which says who made it.

    `python data/make.py NAME --again` records it again.
    """
    return read_episodes(_find(DEMONSTRATIONS, name, "set of demonstrations"))


def log_folder(name: str) -> Path:
    """Logs that another library wrote, with a folder for each run.

    `python data/make.py NAME --again` runs that library again.
    """
    return _find(LOGS, name, "folder of logs")


def _find(folder: Path, name: str, kind: str) -> Path:
    known = {path.stem: path for path in sorted(folder.glob("[0-9][0-9]_*"))}
    if name not in known:
        raise ValueError(f"There is no stored {kind} {name!r}. {suggest(name, known)}")
    return known[name]
