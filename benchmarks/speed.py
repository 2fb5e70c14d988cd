"""rlbook beside Stable-Baselines3 (with sb3-contrib), SBX and rejax, on the same work.

    pip install -e ".[benchmark]"
    python benchmarks/speed.py [steps | compiled | batched | cold | study ...] [--only TEXT] [--repeats N]

steps    steps a second, and peak memory. After a turn that pays for compiling and the warm-up, the libraries take
         turns at training on. A turn must take the same number of gradient steps in each.
compiled rlbook with its normalisers on, eager and with compile=True, beside Stable-Baselines3 with none.
batched  the same for PPO on more copies and on gymnasium's batched env, beside the peers on 8 separate copies.
cold     seconds from starting Python to a solved task, less the evaluations that look for it. A seed for each repeat.
         A peer is given up after two minutes, or four times rlbook's median if that is longer, and shows as inf.
study    eight seeds on two cores, against running them in turn.

Each figure is a median, with its range. Run nothing else meanwhile.
"""

import argparse
import math
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from statistics import median

from peers import BASELINE, MODULES, OURS, Case
from peers.cases import BATCHED, STEPS
from peers.processes import Process
from peers.solving import TASKS

PACKAGES = ("torch", "gymnasium", "stable-baselines3", "sb3-contrib", "sbx-rl", "rejax", "jax")
STUDY = """
import time, rlbook as rl
start = time.perf_counter()
rl.study(rl.PPO, "CartPole-v1", n=8, steps=60_000, seeds=8, options=dict(epochs=10), jobs={jobs}, progress=False)
print(time.perf_counter() - start)
"""


def spread(values: Iterable[float], form: str = ".2f") -> str:
    values = list(values)
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def race(entries: Mapping[str, tuple[str, Case]], repeats: int) -> tuple[dict[str, list[float]], dict[str, float]]:
    """By entry, the steps a second of each turn, and the peak memory."""
    with ExitStack() as stack:
        running = {name: stack.enter_context(Process(*entry)) for name, entry in entries.items()}
        for process in running.values():
            process.turn()
        before = {name: process.critic_steps() for name, process in running.items()}
        turns = [{name: entries[name][1].steps / x.turn() for name, x in running.items()} for _ in range(repeats)]
        work = {name: process.critic_steps() - before[name] for name, process in running.items()}
        if len(set(work.values())) > 1:
            raise RuntimeError(f"They took different numbers of gradient steps: {work}. Fix the case's translation.")
        return {name: [x[name] for x in turns] for name in running}, {name: x.peak() for name, x in running.items()}


def over_baseline(speeds: Mapping[str, list[float]], name: str) -> str:
    return spread(a / b for a, b in zip(speeds[name], speeds[BASELINE], strict=True)) if name in speeds else ""


def steps(only: str, repeats: int = 7) -> None:
    others = [library for library in MODULES if library != BASELINE]
    header("Case", f"{OURS}, steps/s", BASELINE, *(f"{x}, times as fast" for x in others), "Peak MB, in that order")
    for name, case in STEPS.items():
        if only in name:
            speeds, peaks = race({library: (library, case) for library in MODULES if case.runs_in(library)}, repeats)
            rates = (f"{median(speeds[library]):,.0f}" for library in (OURS, BASELINE))
            ratios = (over_baseline(speeds, library) for library in others)
            row(name, *rates, *ratios, "; ".join(f"{peak:,.0f}" for peak in peaks.values()))


def compiled(only: str, repeats: int = 7) -> None:
    header("Case", f"{BASELINE}, steps/s", "Eager, times as fast", "Compiled", "Peak MB, in that order")
    for name, case in STEPS.items():
        if only in name and case.agent != "TRPO" and "memory" not in case.options:
            eager = case.options | {"normalize_obs": True, "scale_reward": True}
            entries = {
                BASELINE: (BASELINE, case),
                "eager": (OURS, case._replace(options=eager)),
                "compiled": (OURS, case._replace(options=eager | {"compile": True})),
            }
            speeds, peaks = race(entries, repeats)
            ratios = (over_baseline(speeds, entry) for entry in ("eager", "compiled"))
            row(name, f"{median(speeds[BASELINE]):,.0f}", *ratios, "; ".join(f"{x:,.0f}" for x in peaks.values()))


def batched(only: str, repeats: int = 7) -> None:
    entries = {f"{OURS}, {name}": (OURS, case) for name, case in BATCHED.items() if only in name}
    entries |= {BASELINE: (BASELINE, BATCHED["8 separate copies"])}
    entries |= {f"{BASELINE}, 64 separate copies": (BASELINE, BATCHED["64 separate copies"])}
    entries |= {f"rejax, {n} copies": ("rejax", BATCHED[f"{n} native copies"]) for n in (8, 64)}
    speeds, _ = race(entries, repeats)
    header("PPO", "Steps/s", f"Times as fast as {BASELINE} on 8 copies")
    for name, each in speeds.items():
        row(name, f"{median(each):,.0f}", over_baseline(speeds, name))


def solve(library: str, case: Case, limit: int, goal: float, seed: int, patience: float) -> tuple[float, float]:
    """The seconds and the steps that it took. Both are infinite if it ran out of either first."""
    with Process(library, case, seed) as process:
        seconds = process.ready
        for taken in range(case.steps, limit + case.steps, case.steps):
            seconds += process.turn()
            if process.score() >= goal:
                return seconds, taken
            if seconds > patience:
                break
    return math.inf, math.inf


def cold(only: str, repeats: int = 3) -> None:
    header("Task", "Library", "Agent", "Seconds", "Steps")
    for name, task in TASKS.items():
        patience = math.inf
        for library, case, limit in task.entries if only in name else []:
            runs = [solve(library, case, limit, task.goal, seed, patience) for seed in range(repeats)]
            seconds, taken = zip(*runs, strict=True)
            row(name, library, case.agent, spread(seconds, ".1f"), spread(taken, ",.0f"))
            if library == OURS:
                patience = max(120, 4 * median(seconds))


def study(only: str, repeats: int = 3) -> None:
    def seconds(jobs: int) -> float:  # in a new process, so that each study pays for starting its workers
        return float(subprocess.check_output([sys.executable, "-c", STUDY.format(jobs=jobs)]))

    pairs = [(seconds(1), seconds(2)) for _ in range(repeats)]
    header("In turn, seconds", "On two cores", "Times as fast")
    row(*(spread(column, ".1f") for column in zip(*pairs, strict=True)), spread(a / b for a, b in pairs))


def main() -> None:
    parts = {part.__name__: part for part in (steps, compiled, batched, cold, study)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose names contain this")
    parser.add_argument("--repeats", type=int, metavar="N")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    needed = PACKAGES[:3] if arguments.parts == ["compiled"] else PACKAGES
    try:
        versions = ", ".join(f"{name} {version(name)}" for name in needed)
    except PackageNotFoundError as error:
        parser.error(f'{error}. Install the peers: pip install -e ".[benchmark]"')
    print(f"{platform.machine()}, Python {platform.python_version()}, {versions}")
    for name in arguments.parts or parts:
        parts[name](arguments.only, *filter(None, [arguments.repeats]))


if __name__ == "__main__":
    main()
