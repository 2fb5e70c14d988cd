"""Where the time goes: in the env, in acting, in updating, or in the rest.

    python benchmarks/shares.py [NN ...]

With no argument, for each case of speed.py. With chapter numbers, for those chapters at full size, in which the rest
includes checks, figures and updates written in a cell. A timer samples the stack, which needs Linux or macOS.
"""

import argparse
import contextlib
import io
import os
import runpy
import signal
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import gymnasium as gym
import torch
from peers.cases import BATCHED, STEPS
from peers.ours import Learner

KINDS = ("env", "acting", "updating", "the rest")
SOURCES = Path(__file__).parents[1] / "notebooks" / "source"


def kind_of(frame: FrameType | None) -> str:
    """The innermost call that tells."""
    while frame is not None:
        name = frame.f_code.co_name
        if name in ("step", "reset") and isinstance(frame.f_locals.get("self"), gym.Env | gym.vector.VectorEnv):
            return "env"
        if name in ("act", "train_on"):
            return "acting" if name == "act" else "updating"
        frame = frame.f_back
    return "the rest"


def shares(work: Callable[[], Any]) -> str:
    spent, last = Counter(), [time.process_time()]

    def sample(_: int, frame: FrameType | None) -> None:
        spent[kind_of(frame)] += time.process_time() - last[0]  # one long call into torch may span several ticks
        last[0] = time.process_time()

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.004, 0.004)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            work()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return " | ".join(f"{spent[kind] / spent.total():.0%}" for kind in KINDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("chapters", nargs="*", metavar="NN")
    sources = {path.name[:2]: path for path in SOURCES.glob("[0-9][0-9]_*.py")}
    if unknown := set(chapters := parser.parse_args().chapters) - set(sources):
        parser.error(f"There is no chapter {', '.join(unknown)}. Give two digits, as in 06.")
    torch.set_num_threads(1)
    os.environ.update(MPLBACKEND="Agg", RLBOOK_BUDGET="full")
    print(f"| Work | {' | '.join(KINDS)} |\n{'|---' * 5}|")
    for number in chapters:
        run = partial(runpy.run_path, str(sources[number]), run_name="__main__")
        print(f"| Chapter {number} | {shares(run)} |", flush=True)
    for name, case in {} if chapters else (STEPS | {f"PPO, {name}": x for name, x in BATCHED.items()}).items():
        learner = Learner(case._replace(steps=4 * case.steps), seed=0)
        learner.train()
        print(f"| {name} | {shares(learner.train)} |", flush=True)


if __name__ == "__main__":
    main()
