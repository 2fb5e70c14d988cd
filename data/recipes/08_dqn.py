"""Chapter 08: the target network and the four additions on CartPole and Breakout, and the blind cliff."""

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.schedules import Linear

ALL_FOUR = from_chapter("08", "ALL_FOUR")
FOR_GAMES = from_chapter("08", "FOR_GAMES")

STUDIES = {
    "08_blind_cliff": {
        "agent": from_chapter("08", "CliffTable"),
        "env": from_chapter("08", "BlindCliff"),
        "steps": 2_000,
        "arms": {
            "uniform": {"exponent": 0.0, "beta": 0.0},
            "prioritised, β = 0": {"exponent": 0.6, "beta": 0.0},
            "prioritised, β annealed": {"exponent": 0.6, "beta": Linear(0.4, 1.0, 2_000)},
        },
        "floors": {
            "uniform": 1,
            "prioritised, β = 0": 1,
            "prioritised, β annealed": 1,
        },  # each finds the way in the end
    },
    "08_cartpole": {
        "agent": from_chapter("08", "MyRainbow"),
        "env": "CartPole-v1",
        "n": 8,
        "steps": 16_000,
        "options": from_chapter("08", "CARTPOLE") | {"period": 50},
        "arms": {
            "DQN": {},
            "no target": {"period": 1},
            "all four": ALL_FOUR,
            "double": {"double": True},
            "dueling": {"network": ALL_FOUR["network"]},
            "3 steps": {"n_step": 3},
            "prioritised": {"beta": ALL_FOUR["beta"]},
        },
        "floors": {
            "DQN": 50,
            "no target": 8,  # a broken arm need only run
            "all four": 100,
            "double": 50,
            "dueling": 50,
            "3 steps": 100,
            "prioritised": 50,
        },
    },
    "08_breakout": {
        "agent": from_chapter("08", "MyRainbow"),
        "env": "rlbook/Breakout-v0",
        "n": 16,
        "steps": 48_000,
        "options": from_chapter("08", "BREAKOUT") | {"network": from_chapter("08", "dense_network")},
        "arms": {
            "DQN": {},
            "double": {"double": True},
            "dueling": {"network": FOR_GAMES["network"]},
            "5 steps": {"n_step": 5},
            "prioritised": {"beta": FOR_GAMES["beta"]},
            "all four": FOR_GAMES,
        },
        "floors": {"DQN": 0.5, "double": 0.5, "dueling": 0.5, "5 steps": 6, "prioritised": 0.5, "all four": 6},
    },
    "08_no_clip": {
        "agent": from_chapter("08", "UnclippedDQN"),
        "env": "CartPole-v1",
        "n": 8,
        "steps": 16_000,
        "options": from_chapter("08", "CARTPOLE"),
        "arms": {"DQN": {"period": 50}, "no target": {"period": 1}},
        "floors": {"DQN": 50, "no target": 8},
    },
    "08_threshold": {
        "agent": rl.DQN,
        "env": "CartPole-v1",
        "n": 4,
        "steps": 50_000,
        "options": {"hidden": (64, 64), "layer_norm": False, "tau": 1.0, "epsilon": Linear(1.0, 0.05, 10_000)},
        "arms": {"DQN": {"n_step": 3, "gradient_steps": 4, "batch_size": 128, "lr": Linear(2e-3, 0, 50_000)}},
        "floors": {"DQN": 475},
    },
}
