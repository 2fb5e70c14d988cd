import functools

import pytest
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("29", name)


def test_the_deliveries_and_what_each_table_makes_of_them():
    assert own("deliveries")().returns.tolist() == [-10] * 10 + [-8] * 2
    (q,) = own("descend")(own("q_learning_loss"), torch.zeros(45, 4))
    close(q[18], (-1, -1, -8, 0), 0.02)
    returns = [own("route_return")(own("conservative_table")(alpha).argmax(-1)) for alpha in (0.3, 30)]
    assert returns == [-6, -10]


@pytest.mark.parametrize(("expectile", "junction", "route"), [(0.5, -4.4, -8), (0.6, -4, -6), (0.9, -2.57, -6)])
def test_the_expectile_at_the_junction_decides_the_route(expectile, junction, route):
    value, policy = own("implicit_table")(expectile)
    close(value[22], junction, 0.02)
    assert own("route_return")(policy.argmax(-1)) == route


def test_the_weights_give_the_best_policy_near_the_data():
    behavior, advantage, beta = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([-1.0, 0.5, 2.0]), 0.8
    logits = (behavior * own("advantage_weight")(advantage, beta, 100.0)).log().requires_grad_()
    policy = logits.softmax(0)
    objective = policy @ advantage - policy @ (policy / behavior).log() / beta
    close(torch.autograd.grad(objective, logits)[0], (0, 0, 0))
    close(own("advantage_weight")(torch.tensor([2.0, -8.0]), 0.2, 100.0).log().softmax(0)[0], 0.88, 0.005)


def test_the_chapters_step_is_the_librarys():
    data = own("mixed_data")(0, episodes=2)
    ours, library = (kind(own("roads")(1), seed=0, **own("PLAIN")) for kind in (own("MyIQL"), rl.IQL))
    for agent in (ours, library):
        own("learned")(agent, data, 3)
    torch.testing.assert_close(ours.state_dict(), library.state_dict(), atol=1e-4, rtol=1e-3)
    assert all(episode.terminated is False for episode in data)


def test_the_cures_beat_cloning_and_plain_td3_explodes():
    study = stored("29_lane")
    close([study.scores(arm).mean() for arm in ("BC", "TD3+BC", "IQL", "BC, best tenth")], (54, 84, 90, 85), 0.5)
    assert study.compare("IQL", "BC").beats and study.compare("TD3+BC", "BC").beats
    assert (study.curves("TD3", "q")[1].max(1) > 300).all() and study.scores("TD3").max() < 15
    assert (study.scores("TD3, layer norm") > 80).sum() == 2


def test_fqe_ranks_the_policies_that_stay_near_the_data():
    study, arms = stored("29_lane"), ("IQL", "TD3+BC", "BC")
    close([study.scores(arm, "estimate").mean() for arm in arms], (9.1, 8.7, 7.1), 0.05)
    close([study.scores(arm, "truth").mean() for arm in arms], (8.4, 8.0, 7.2), 0.05)
    close([study.scores("TD3", name).mean() for name in ("estimate", "truth")], (26, 4), 0.5)


def test_only_iql_beats_every_episode_in_the_town():
    study = stored("29_town")
    assert [set(study.scores(arm)) for arm in study.arms] == [{-6}, {-10}, {-20}]


def test_going_online_dips_and_then_recovers():
    study = stored("29_online")
    before, lowest = (study.scores("IQL", name) for name in ("before", "lowest"))
    close([lowest.min(), before.mean(), study.scores("IQL").mean()], (21, 90, 93), 0.5)
    assert (lowest < before).all() and not welch(study.scores("IQL"), before).beats
