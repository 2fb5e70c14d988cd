"""Cutting and Orchard: their rules by hand, and that each needs what its actors see."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import close

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.envs.tasks.cutting import Cutting, offcuts
from rlbook.envs.tasks.orchard import Orchard


def test_offcuts_by_hand():
    assert offcuts((5, 8), (2, 3), 0, 0) == [(3, 8), (2, 5)]
    assert offcuts((5, 8), (2, 3), 0, 1) == [(3, 3), (5, 5)]
    assert offcuts((5, 8), (2, 3), 1, 0) == [(2, 8), (3, 6)]
    assert offcuts((2, 8), (2, 3), 1, 0) is None


def test_no_area_is_lost_and_only_sheets_cost():
    env = Cutting(sheets=[(5, 8)], slots=2)
    generator = rl.records.rollouts(rl.RandomAgent(env, seed=0), env, 23, seed=0)
    steps = next(generator).steps
    delivered = sum(np.prod(env.catalogue[step.substeps[1].obs["order"]]) for step in steps)
    sheets, scrap = (sum(step.stats[name] for step in steps) for name in ("sheets", "scrap"))
    assert 40 * sheets == delivered + scrap + sum(a * b for a, b in env.rack)
    assert [step.reward for step in steps] == [-float(step.substeps[0].action == 2) for step in steps]
    assert not any(step.truncated for step in steps) and next(generator).steps[0].truncated


def test_the_cutter_needs_to_see_the_sheet():
    used = from_chapter("20", "sheets_used")
    greedy, blind, planner = (used(from_chapter("20", name), 60) for name in ("greedy", "blind", "planner"))
    assert planner + 0.3 < blind < greedy


def harvest(rule, fences=True, episodes=60):
    env, total = Orchard(fences), 0.0
    for seed in range(episodes):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            obs, reward, _, over, _ = env.step({"picker": rule(obs["picker"], env.day)})
            total += reward
    return total / episodes


def from_stage(least):
    return lambda trees, day: trees.argmax() if trees.max() >= least else 3


def test_a_picker_needs_to_see_its_trees():
    rounds = (lambda trees, day, period=period: min(day % period, 3) for period in (3, 5, 7, 10))
    assert harvest(from_stage(3)) > 1.4 * max(map(harvest, rounds))


def test_the_commons_is_a_dilemma():
    def earned(*stages):
        env, total = Orchard(fences=False, days=1500), np.zeros(3)
        obs = env.reset(seed=0)[0]
        for least in stages * 1500:
            obs, *_, info = env.step({"picker": from_stage(least)(obs["picker"], 0)})
            total += list(info.get("reward_components", {"": 0}).values())
        return total

    patient, defecting, hasty = earned(3, 3, 3), earned(2, 3, 3), earned(2, 2, 2)
    assert defecting[0] > 1.5 * patient[0] and patient.sum() > 1.1 * hasty.sum()


def test_pickers_split_a_tree_and_are_paid_after_the_last_has_chosen():
    env, paid = Orchard(fences=False), []
    env.reset(seed=0)
    for _ in range(400):
        env.stages[:] = 3, 2, 0
        results = [env.step({"picker": tree}) for tree in (0, 1, 0)]
        assert [result[1] for result in results[:2]] == [0, 0]
        paid.append(list(results[2][4]["reward_components"].values()))
    close(np.mean(paid, 0), [0.5, 0.45, 0.5], 0.07)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Cutting", {"catalogue": [(6, 6)]}, "fit on each of the sheets"),
        ("Cutting", {"sheets": (5, 8)}, "two whole numbers"),
        ("Cutting", {"slots": 0}, "slots must be"),
        ("Orchard", {"fences": "no"}, "True or False"),
        ("Orchard", {"pickers": 0}, "pickers must be"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(f"rlbook/{name}-v0", **settings)
