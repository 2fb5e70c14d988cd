"""Chapter 32: bit flipping by size and strategy, the library's own hindsight on it, and the sparse arm."""

import rlbook as rl
from rlbook._utils.seeding import derive
from rlbook.course.notebooks import from_chapter

flipper, success, SparseArm, ARM = (from_chapter("32", name) for name in ("flipper", "success", "SparseArm", "ARM"))
STRATEGIES = {"future": {}, "final": {"strategy": "final", "goals": 1}, "no hindsight": {"goals": 0}}
ARMS = {f"{name}, {bits} bits": {"bits": bits} | x for name, x in STRATEGIES.items() for bits in (5, 10, 15, 20)}


def flipped(seed, **options):
    """The score is the share of successes."""
    return {"score": success(*flipper(seed, **options), seed=derive(seed, "evaluation"))}


STUDIES = {
    "32_bits": {
        "agent": flipped,
        "arms": ARMS,
        "floors": {arm: 0.8 if x["bits"] <= (5 if x.get("goals") == 0 else 15) else 0 for arm, x in ARMS.items()},
    },
    "32_arm": {
        "agent": rl.SAC,
        "env": SparseArm,
        "n": 8,
        "steps": 12_000,
        "options": ARM,
        "arms": {"hindsight": {"hindsight": 4}, "no hindsight": {}},
        "floors": {"hindsight": -25, "no hindsight": -40},
    },
    "32_defaults": {
        "agent": rl.DQN,
        "env": "rlbook/BitFlip-v0",
        "n": 4,
        "steps": 20_000,
        "arms": {"hindsight": {"hindsight": 4}, "no hindsight": {}},
        "floors": {"hindsight": -9, "no hindsight": -15},
    },
}
