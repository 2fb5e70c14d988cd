"""Chapter 23: shooting against CEM, a model's error by horizon, and the planner beside SAC and its own student."""

import numpy as np

import rlbook as rl
from rlbook._utils import seeding
from rlbook.course.notebooks import from_chapter

found_value, from_random_steps, drift, WholeState, Planner, OpenLoop, using, distil = (
    from_chapter("23", name)
    for name in ("found_value", "from_random_steps", "drift", "WholeState", "Planner", "OpenLoop", "using", "distil")
)


def searched(seed, iterations, candidates):
    return {"score": found_value(seed, iterations, candidates)}


def fitted(seed, count, **options):
    """The score is minus the error after 20 imagined steps."""
    error = drift(from_random_steps(count, seed, **options), seed).numpy()
    return {"score": -error[19], "error": rl.Series(np.arange(1, len(error) + 1), error)}


def returns(agent, seed):
    """All 100 episodes at once, which is fastest for a planner. Agents of one seed get the same start states."""
    return rl.evaluate(agent, rl.make("Pendulum-v1", 100), 100, seed=seeding.derive(seed, "evaluation")).returns


def trained(seed, kind, **options):
    env = rl.make("Pendulum-v1")
    agent = kind(env, seed=seed, **options)
    history = rl.train(agent, env, 2_000, progress=False)
    found = {"score": returns(agent, seed), "episode_return": history["episode_return"], "real steps": agent.steps}
    if kind is Planner:
        found["student"] = returns(distil(agent, seed), seed).mean()
        found["open loop"] = returns(using(agent.model, agent, OpenLoop), seed).mean()
        found["random"] = returns(rl.RandomAgent(env, seed=seed), seed).mean()
    return found


def after_two_episodes(seed, kind, **options):
    env = rl.make("Pendulum-v1")
    agent = kind(env, seed=seed, **options)
    rl.train(agent, env, 400, progress=False)
    return {"score": returns(agent, seed), "real steps": agent.steps}


# As the planner does, it starts with 50 random steps, and takes two gradient steps for each real one.
MATCHED = {"kind": rl.SAC, "warmup": 50, "gradient_steps": 2}
SEARCHES = {
    "shooting, 64": {"iterations": 1, "candidates": 64},
    "CEM, 64": {"iterations": 2, "candidates": 32},
    "shooting, 256": {"iterations": 1, "candidates": 256},
    "CEM, 256": {"iterations": 8, "candidates": 32},
}
STUDIES = {
    "23_search": {"agent": searched, "arms": SEARCHES, "floors": dict.fromkeys(SEARCHES, -150)},
    "23_models": {
        "agent": fitted,
        "arms": {
            "200 steps": {"count": 200},
            "2,000 steps": {"count": 2_000},
            "whole state": {"count": 2_000, "kind": WholeState},
        },
        "floors": {"200 steps": -10, "2,000 steps": -0.5, "whole state": -2},
    },
    "23_pendulum": {
        "agent": trained,
        "arms": {
            "planner": {"kind": Planner},
            "SAC, matched": MATCHED,
            "SAC": {"kind": rl.SAC},
        },
        "floors": {"planner": -300, "SAC, matched": -600, "SAC": -1600},  # the last is just finding the swing
    },
    "23_two_episodes": {
        "agent": after_two_episodes,
        "arms": {
            "planner": {"kind": Planner},
            "SAC, matched": MATCHED,
        },
        "floors": {"planner": -900, "SAC, matched": -1700},
    },
    "23_threshold": {"agent": trained, "arms": {"MPC": {"kind": rl.MPC}}, "floors": {"MPC": -300}},
}
