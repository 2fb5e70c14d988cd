"""Chapter 06: PPO's learning thresholds, its clip, its scaling, and the λ schedule."""

import math

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.schedules import Linear

STUDIES = {
    "06_defaults": {
        "agent": rl.PPO,
        "env": "CartPole-v1",
        "n": 8,
        "steps": 59_392,  # the last whole update within 60,000
        "arms": {"PPO": {}},
        "floors": {"PPO": 475},
    },
    "06_clip": {
        "agent": from_chapter("06", "MyPPO"),
        "env": "CartPole-v1",
        "n": 8,
        "steps": 40_000,
        "arms": {
            "PPO": {},
            "no clip": {"clip": math.inf},
            "refreshed": {"epoch": from_chapter("06", "refreshing_epoch")},
            "1 epoch": {"epochs": 1},
        },
        "floors": {"PPO": 200, "no clip": 8, "refreshed": 8, "1 epoch": 50},  # a broken arm need only run
    },
    "06_pendulum": {
        "agent": rl.PPO,
        "env": "Pendulum-v1",
        "n": 8,
        "steps": 100_000,
        "options": from_chapter("06", "PLAIN") | {"gamma": 0.95, "lam": 0.95, "lr": Linear(2e-3, 0, 100_000)},
        "arms": {
            "both scaled": {},
            "neither scaled": {"normalize_obs": False, "scale_reward": False},
            "λ schedule": {"lam": Linear(0.1, 0.95, 50_000)},
            "observations only": {"scale_reward": False},
            "rewards only": {"normalize_obs": False},
        },
        "floors": {
            "both scaled": -200,
            "neither scaled": -1500,
            "λ schedule": -600,
            "observations only": -1500,
            "rewards only": -600,
        },
    },
}
