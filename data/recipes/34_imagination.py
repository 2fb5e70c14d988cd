"""Chapter 34: Dyna in a maze, MBPO beside SAC, a policy that exploits its model, and a car that learns in a dream."""

import numpy as np

import rlbook as rl
from rlbook._utils.seeding import derive
from rlbook.course.notebooks import from_chapter


def own(*names):
    return (from_chapter("34", name) for name in names)


dyna, mbpo, exploited = own("dyna", "mbpo", "exploited")
lanes, drives, Dreamer, fit_model, learn_in_dream = own("lanes", "drives", "Dreamer", "fit_model", "learn_in_dream")


def in_maze(seed, **options):
    """The score is minus the real steps after the first episode, in each of ten runs."""
    return {"score": [-dyna(10 * seed + run, **options)[0][1:].sum() for run in range(10)]}


def plain_sac(seed, rounds):
    """The library's defaults, but it starts to learn after 100 steps, as the others do."""
    env, tests = rl.make("Pendulum-v1", 4), rl.make("Pendulum-v1", 10)
    agent, curve = rl.SAC(env, seed=seed, warmup=100), rl.History()
    for _ in range(rounds):
        rl.train(agent, env, 100, progress=False)
        curve.record(agent.steps, rl.evaluate(agent, tests, 10, seed=0).summary())
    return agent, curve


def swung(seed, method=mbpo, **options):
    """A run that never passes −200 counts as doing so in the round after its last."""
    agent, curve = method(seed, **options)
    series = curve["evaluation_return"]
    return {
        "score": rl.evaluate(agent, rl.make("Pendulum-v1", 10), 100, seed=derive(seed, "evaluation")).returns,
        "evaluation_return": series,
        "steps to −200": 100 * (1 + np.append(series.values > -200, True).argmax()),
    }


def gap(seed, length):
    """The score is by how much more the model overrates the trained policy than a random one."""
    random, trained = exploited(seed, length)
    return {"score": trained - random, "random": random, "trained": trained}


def dreamt(seed):
    agent = Dreamer(lanes(), seed)
    starts = fit_model(agent, drives(agent, 400, seed), 500)
    before = rl.evaluate(agent, lanes(), 100, seed=derive(seed, "evaluation")).mean
    learn_in_dream(agent, starts, 300)
    after = rl.evaluate(agent, lanes(), 100, seed=derive(seed, "evaluation"))
    return {"score": after.returns, "before": before, "real steps": len(starts), "whole": np.mean(after.lengths == 100)}


STUDIES = {
    "34_maze": {
        "agent": in_maze,
        "arms": {
            "Q-learning": {"planning": 0},
            "Dyna-Q, n = 5": {"planning": 5},
            "prioritised sweeping, n = 5": {"planning": 5, "prioritised": True},
        },
        "floors": {"Q-learning": -8000, "Dyna-Q, n = 5": -800, "prioritised sweeping, n = 5": -400},
    },
    "34_pendulum": {
        "agent": swung,
        "arms": {
            "MBPO": {},
            "SAC, same gradient steps": {"length": 0, "rounds": 20},
            "SAC": {"method": plain_sac, "rounds": 40},
        },
        "floors": {"MBPO": -400, "SAC, same gradient steps": -400, "SAC": -400},
    },
    "34_exploit": {
        "agent": gap,
        "seeds": 20,  # what a policy finds to exploit differs widely from one model to the next
        "arms": {f"{length} steps": {"length": length} for length in (5, 50, 200)},
        "floors": {f"{length} steps": -5 for length in (5, 50, 200)},
    },
    "34_dream": {"agent": dreamt, "arms": {"Dreamer": {}}, "floors": {"Dreamer": 70}},
}
