"""Chapter 20: stock cutting in two sub-steps, and three pickers with and without their own rewards."""

import gymnasium as gym

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.schedules import Linear

CUTTING = {"horizon": 32, "epochs": 4, "minibatch_size": 128, "entropy_weight": 0.02}
CUTTING |= {"gamma": 0.9, "lam": 0.95, "lr": Linear(3e-3, 0, 24_000)}
OWN = rl.rewards.own_rewards(gym.make("rlbook/Orchard-v0"))


def commons():
    return gym.make("rlbook/Orchard-v0", fences=False)


STUDIES = {
    "20_cutting": {
        "agent": rl.PPO,
        "env": "rlbook/Cutting-v0",
        "n": 16,
        "steps": 24_000,
        "arms": {
            "PPO": CUTTING,
            "two critics": CUTTING | {"critic_per_substep": True},
            "clip per key": CUTTING | {"clip_per_key": True},
            # Half the rows hold the same orders, in as many updates and gradient steps.
            "one action": CUTTING
            | {"env": from_chapter("20", "OneAction"), "steps": 12_000, "lr": Linear(3e-3, 0, 12_000)}
            | {"horizon": 16, "minibatch_size": 64},
            "Q, transitions": {"agent": from_chapter("20", "TurnQ")},
            "Q, rollouts": {"agent": from_chapter("20", "TurnQ"), "rollouts": True},
        },
        "floors": dict.fromkeys(["PPO", "two critics", "clip per key"], -7.3)
        | dict.fromkeys(["one action", "Q, transitions", "Q, rollouts"], -7.8),
    },
    "20_orchard": {
        "agent": rl.PPO,
        "env": "rlbook/Orchard-v0",
        "n": 16,
        "steps": 36_000,
        "options": {"horizon": 60, "epochs": 4, "minibatch_size": 160, "entropy_weight": 0.02}
        | {"gamma": 0.95, "lam": 0.9, "lr": Linear(3e-3, 0, 36_000)},
        "arms": {
            "fences, own": {"rewards": OWN},
            "fences, team": {},
            "commons, own": {"env": commons, "rewards": OWN},
            "commons, team": {"env": commons},
        },
        "floors": {"fences, own": 13, "fences, team": 12, "commons, own": 1.5, "commons, team": 4},
    },
}
