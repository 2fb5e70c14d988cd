"""Chapter 17: a memory against none on the blind pole, and a learned strategy for a bandit."""

import gymnasium as gym

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.schedules import Linear

POLE = "rlbook/BlindCartPole-v0"
GRU, LSTM = ({"memory": name, "memory_size": 32} for name in ("gru", "lstm"))
RUNS = {"sequence_length": 8}
WHOLE = {"sequence_length": 20}  # a bandit's episode
pull_many, cleared_every_five, never_cleared = (
    from_chapter("17", name) for name in ("pull_many", "cleared_every_five", "never_cleared")
)


def two_frames():
    return gym.wrappers.FrameStackObservation(gym.make(POLE), 2)


def bandit_with_inputs():
    return rl.envs.LastActionReward(gym.make("rlbook/MetaBandit-v0"))


def bandit_without_reward():
    return gym.wrappers.FilterObservation(bandit_with_inputs(), ["obs", "last_action"])


def bandit_returns(agent):
    """Over 4,000 episodes: on its own arms, on two other pairs, and with its memory mishandled."""
    pairs = (0.9, 0.1), (0.3, 0.1), (0.9, 0.7)
    return {f"{good} and {bad}": pull_many(agent.act, good, bad).sum() for good, bad in pairs} | {
        "cleared every 5": pull_many(cleared_every_five(agent.act)).sum(),
        "never cleared": pull_many(never_cleared(agent.act)).sum(),
    }


# Every arm is evaluated as it samples, since a policy with no memory does better with some noise.
STUDIES = {
    "17_pole_ppo": {
        "agent": rl.PPO,
        "env": POLE,
        "n": 32,
        "steps": 61_440,
        "explore": True,
        "options": {
            "hidden": (32,),
            "gamma": 0.95,
            "lam": 0.9,
            "entropy_weight": 0.0,
            "horizon": 32,
            "epochs": 4,
            "minibatch_size": 256,
            "lr": Linear(1e-2, 0, 61_440),
        },
        "arms": {
            "GRU": GRU | RUNS,
            "no memory": {},
            "LSTM": LSTM | RUNS,
            "two frames": {"env": two_frames},
            "runs of 1": GRU | {"sequence_length": 1},
            "blank starts": GRU | RUNS | {"agent": from_chapter("17", "BlankStarts")},
        },
        "floors": {"GRU": 120, "no memory": 30, "LSTM": 120, "two frames": 120, "runs of 1": 100, "blank starts": 20},
    },
    "17_pole_a2c": {
        "agent": rl.A2C,
        "env": POLE,
        "n": 32,
        "steps": 81_920,
        "explore": True,
        "options": {"hidden": (32,), "gamma": 0.95, "lam": 1.0, "horizon": 8, "lr": Linear(1e-2, 0, 81_920)},
        "arms": {"GRU": GRU, "no memory": {}, "LSTM": LSTM},
        "floors": {"GRU": 100, "no memory": 30, "LSTM": 80},
    },
    "17_bandit": {
        "agent": rl.PPO,
        "env": bandit_with_inputs,
        "n": 32,
        "steps": 38_400,
        "explore": True,
        "measure": bandit_returns,
        "options": {
            "hidden": (32, 32),
            "gamma": 0.8,
            "lam": 0.5,
            "entropy_weight": 0.0,
            "horizon": 20,
            "epochs": 3,
            "minibatch_size": 160,
            "lr": Linear(1e-2, 0, 38_400),
        },
        "arms": {
            "GRU": GRU | WHOLE,
            "no memory": {},
            "LSTM": LSTM | WHOLE,
            "no reward input": GRU | WHOLE | {"env": bandit_without_reward},
        },
        "floors": {"GRU": 16, "no memory": 12, "LSTM": 15, "no reward input": 7},
    },
}
