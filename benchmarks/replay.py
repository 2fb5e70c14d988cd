"""Memory and sampling time of replay, filled with CartPole's transitions.

    python benchmarks/replay.py

The sizes take turns, and each time is the median over rounds. Run nothing else meanwhile.
"""

import statistics
import timeit
from functools import partial

import torch

import rlbook as rl
from rlbook.replay import PrioritizedReplay, Replay, SegmentReplay
from rlbook.replay.store import Store

SIZES = 100_000, 1_000_000
KINDS = {  # how to build one, and what to ask for to get 256 transitions
    "Uniform": (Replay, 256),
    "Uniform, 3 steps": (partial(Replay, n_step=3), 256),
    "Prioritised": (PrioritizedReplay, 256),
    "Segments of 16": (partial(SegmentReplay, length=16), 16),
}


def filled(store: Store, batch: rl.Batch) -> Store:
    while len(store) < store.capacity:
        store.add(batch)
    return store


def main() -> None:
    torch.set_num_threads(1)
    env = rl.make("CartPole-v1", 625)
    batch = rl.Runner(env, seed=0).collect(rl.ACER(env, seed=0).act, 16)
    print("| Replay | MB for a million | µs to draw 256 from 100,000 | From a million |\n|---|---|---|---|")
    for name, (build, count) in KINDS.items():
        stores = [filled(build(size), batch) for size in SIZES]
        rounds = [[timeit.timeit(partial(store.sample, count), number=100) for store in stores] for _ in range(15)]
        small, large = (statistics.median(times) * 1e4 for times in zip(*rounds, strict=True))
        print(f"| {name} | {stores[1].nbytes / 1e6:.0f} | {small:.0f} | {large:.0f} |")


if __name__ == "__main__":
    main()
