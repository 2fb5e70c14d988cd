"""Chapter 21: the scripted driver's demonstrations, and cloning against DAgger on the lane."""

import numpy as np
import torch

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.envs.tasks.lane import Lane

NAMES = ("roads", "Teacher", "dagger", "self_taught", "fitted", "road_test", "steering_error")
roads, Teacher, dagger, self_taught, fitted, road_test, steering_error = (from_chapter("21", name) for name in NAMES)
see = from_chapter("21", "see")
SOURCE = "the script rlbook.envs.tasks.lane.driver"


def driven(seed, scatter=0.0):
    env = roads(10, scatter=scatter)
    return rl.demonstrate(Teacher(env, seed=0), env, 10, seed=seed, source=SOURCE)


@torch.no_grad()
def pull(student, env):
    """How hard it steers towards the centre line from 0.3 m beside it, as the mean of the two sides."""
    beside = torch.tensor([[0, offset, 0, 7, 0, 0] for offset in (-0.3, 0.3)])
    right, left = student.act(see(beside, env), explore=False)[0]
    return (right - left).item() / 2


def tested(student, seed, steps, env=None):
    view = env or Lane(continuous=True)
    states, rewards, driving = road_test(student, seed, 100, steps, view)
    found = {"score": rewards[:100].sum(0).numpy(), "off the road": 1 - driving[-1].float().mean()}
    found["pull"] = pull(student, view)
    if env is None:
        ends, cost = np.arange(10, steps + 1, 10), (1 - rewards.double()).mean(1).cumsum(0).numpy()
        found["cost"] = rl.Series(ends, cost[ends - 1])
        found["teacher's states"] = steering_error(student, driven(2000 + seed).batch().obs[:, 0])
        found["own states"] = steering_error(student, states[:100][driving[:100]])
    return found


def by_chapter(seed, method=dagger, test_steps=300, **options):
    student, (_, labels) = method(seed, **options)
    return tested(student, seed, test_steps) | {"labels": len(labels)}


def by_library(seed, view="state", scatter=0.0, **options):
    env = Lane(view, continuous=True)
    return tested(fitted(driven(seed, scatter), env, seed, **options), seed, 100, env)


CLONING = {"rounds": 1, "copies": 10}
DEMONSTRATIONS = {"21_driver": lambda: driven(21)}
STUDIES = {
    "21_dagger": {
        "agent": by_chapter,
        "arms": {
            "cloning": CLONING,
            "DAgger": {},
            "cloning, more updates": CLONING | {"updates": 2500},
            "cloning, more of both": CLONING | {"updates": 2500, "copies": 100},
        },
        "floors": {"cloning": 60, "DAgger": 98, "cloning, more updates": 80, "cloning, more of both": 80},
    },
    "21_variants": {
        "agent": by_library,
        "arms": {
            "rl.BC, scattered starts": {"scatter": 1.0},
            "rl.BC, pictures": {"view": "grid"},
            "rl.BC, centre line": {},
            "rl.BC, not standardised": {"normalize_obs": False},
            "every input standardised": {"agent": by_chapter, "test_steps": 100, "least": 0.0} | CLONING,
            "self-taught": {"agent": by_chapter, "test_steps": 100, "method": self_taught},
            "DAgger to round 1": {"agent": by_chapter, "test_steps": 100, "rounds": 2},
            "DAgger to round 2": {"agent": by_chapter, "test_steps": 100, "rounds": 3},
        },
        "floors": {
            "rl.BC, scattered starts": 95,
            "rl.BC, pictures": 90,
            "rl.BC, centre line": 60,
            "rl.BC, not standardised": 60,
            "every input standardised": 5,
            "self-taught": 10,
            "DAgger to round 1": 30,
            "DAgger to round 2": 80,
        },
    },
}
