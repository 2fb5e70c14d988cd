"""Makes the book's data: studies, trained experts and networks, demonstrations and other libraries' logs.

    python data/make.py [NAME ...] [--again] [--jobs N]

What is there already costs nothing, and a study resumes from its file. --again starts afresh.
A file in data/recipes/ has up to five dicts. Each name starts with the number of its chapter.

    EXPERTS         name: a function that returns a trained agent
    WEIGHTS         name: a function that returns a trained network, where a whole agent would be too large to keep
    DEMONSTRATIONS  name: a function that returns Episodes
    LOGS            name: a function that runs another library, and has it write its logs into the given folder
    STUDIES         name: the arguments of rl.study
"""

import argparse
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

import rlbook as rl
from rlbook._utils.checks import suggest
from rlbook.course import book

DATA = Path(__file__).resolve().parent


def recipes(chapter: str = "", kind: str = "STUDIES") -> dict[str, Any]:
    """One chapter's recipes of a kind, or all chapters'."""
    found: dict[str, Any] = {}
    for path in sorted((DATA / "recipes").glob(f"{chapter}*.py")):
        if kind in path.read_text(encoding="utf-8"):
            found |= runpy.run_path(str(path)).get(kind, {})  # not a module, so workers get its classes by value
    return found


def make_expert(name: str, recipe: Any, again: bool, jobs: int) -> Any:
    if again or not (book.EXPERTS / f"{name}.safetensors").exists():
        agent = recipe()
        agent.history = rl.History()  # most of a small agent's file
        rl.save(agent, book.EXPERTS / f"{name}.safetensors")
    agent = rl.course.expert(name)
    return f"{type(agent).__name__} after {agent.steps:,} steps"


def make_weights(name: str, recipe: Any, again: bool, jobs: int) -> Any:
    path = book.WEIGHTS / f"{name}.safetensors"
    if again or not path.exists():
        weights = {key: tensor.half() for key, tensor in recipe().state_dict().items()}
        save_file(weights, path)
    return f"{sum(tensor.numel() for tensor in rl.course.weights(name).values()):,} weights"


def make_demonstrations(name: str, recipe: Any, again: bool, jobs: int) -> Any:
    if again or not (book.DEMONSTRATIONS / name).exists():
        episodes = recipe()
        shutil.rmtree(book.DEMONSTRATIONS / name, ignore_errors=True)
        rl.episodes.Folder(book.DEMONSTRATIONS / name, episodes.spaces).add(episodes)
    return rl.course.demonstrations(name)


def make_logs(name: str, recipe: Any, again: bool, jobs: int) -> Any:
    if again or not (book.LOGS / name).exists():
        with tempfile.TemporaryDirectory() as scratch:  # so that a run which is stopped leaves the old logs
            (made := Path(scratch) / name).mkdir()
            recipe(made)
            shutil.rmtree(book.LOGS / name, ignore_errors=True)
            shutil.copytree(made, book.LOGS / name)
    return f"{len(list(rl.course.log_folder(name).rglob('*.csv')))} files"


def make_study(name: str, recipe: Any, again: bool, jobs: int) -> Any:
    path = book.STUDIES / f"{name}.json"
    if again:
        path.unlink(missing_ok=True)
    study = rl.study(**recipe, path=path, jobs=jobs)
    if study.failures:
        sys.exit(study.failures[0]["traceback"])
    return study


# Each kind may need the ones before it.
MAKERS = {
    "EXPERTS": make_expert,
    "WEIGHTS": make_weights,
    "DEMONSTRATIONS": make_demonstrations,
    "LOGS": make_logs,
    "STUDIES": make_study,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    chapters = dict.fromkeys(name[:2] for name in arguments.names or [""])
    known = {name: (MAKERS[kind], x) for kind in MAKERS for c in chapters for name, x in recipes(c, kind).items()}
    for name in arguments.names:
        if name not in known:
            parser.error(f"There is no recipe for {name!r}. {suggest(name, known)}")
    for name in arguments.names or known:
        make, recipe = known[name]
        print(name, make(name, recipe, arguments.again, arguments.jobs), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
