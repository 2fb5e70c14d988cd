"""Measures the tuned configs that `rlbook train` finds by name, and writes each result into its file's first line.

    pip install -e ".[box2d,mujoco]"
    python benchmarks/tuned.py [NAME ...] [--again] [--jobs N]

A seed's return is the mean over 100 greedy episodes with its final weights. The runs are stored in benchmarks/stored,
and only missing ones are made, unless --again. All of them take about an hour of one core.
"""

import argparse
from pathlib import Path

from published import settings

import rlbook as rl
from rlbook.runs import tuned

FOLDER = Path(__file__).parent / "stored"
SEEDS = 3


def path_of(name: str) -> Path:
    return FOLDER / f"tuned_{name}.json"


def result(name: str) -> str:
    study = rl.Study.load(path_of(name))
    (arm,) = study.arms
    returns = "; ".join(f"{x:,.0f}" for x in study.scores(arm))
    return f"Returns in seeds 0 to {SEEDS - 1}, after {study.settings[arm]['steps']:,} steps: {returns}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(tuned.results()):
        parser.error(f"There is no config {', '.join(unknown)}. Choose from {', '.join(tuned.results())}.")
    for name in arguments.names or tuned.results():
        config = tuned.FOLDER / f"{name}.toml"
        if arguments.again:
            path_of(name).unlink(missing_ok=True)
        rl.study(**settings(config), seeds=SEEDS, path=path_of(name), jobs=arguments.jobs, progress=False)
        rest = config.read_text(encoding="utf-8").partition("\n")[2]
        config.write_text(f"# {result(name)}\n{rest}", encoding="utf-8")
        print(f"{name:20}{result(name)}", flush=True)


if __name__ == "__main__":
    main()
