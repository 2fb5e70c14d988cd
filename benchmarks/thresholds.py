"""Trains every agent afresh on the task of its learning threshold, and leaves the stored studies as they are.

    python benchmarks/thresholds.py [NAME ...] [--seeds N] [--compile]

The settings and targets are those of the studies in data/. It fails if any seed, counting from 0, misses its target.
--compile trains with compile=True, and leaves out the agents that lack that option.
"""

import argparse
import runpy
import sys
from pathlib import Path

import rlbook as rl

STUDIES = {  # name: its arms that have a threshold, or None for all
    "05_a2c_cartpole": None,
    "06_defaults": None,
    "06_pendulum": ["both scaled"],
    "07_threshold": None,
    "08_threshold": None,
    "09_threshold": None,
    "10_threshold": None,
    "10_threshold_discrete": None,
    "11_threshold": None,
    "23_threshold": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(STUDIES):
        parser.error(f"There is no threshold {', '.join(unknown)}. Choose from {', '.join(STUDIES)}.")
    recipes, missed = runpy.run_path(str(Path(__file__).parents[1] / "data" / "make.py"))["recipes"], []
    print("| Study | Arm | Target | Each seed |\n|---|---|---|---|")
    for name in arguments.names or STUDIES:
        recipe = recipes(name[:2])[name] | {"seeds": arguments.seeds}
        if arms := STUDIES[name]:
            recipe |= {key: {arm: recipe[key][arm] for arm in arms} for key in ("arms", "floors")}
        if arguments.compile:
            options_type = getattr(recipe["agent"], "options_type", None)  # a plain function has none
            if not hasattr(options_type, "compile"):
                continue
            recipe["options"] = recipe.get("options", {}) | {"compile": True}
        study = rl.study(**recipe, jobs=arguments.jobs, progress=False)
        for arm, target in study.floors.items():
            scores = study.scores(arm)
            print(f"| {name} | {arm} | {target} | {', '.join(f'{x:.1f}' for x in scores)} |", flush=True)
            missed += [f"{name} ({arm})"] if study.failures or scores.min() < target else []
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
