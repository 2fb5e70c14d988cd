import functools

import numpy as np
import torch
from helpers import close
from scipy.stats import wasserstein_distance

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("31", name)


def test_the_cases_by_hand():
    close(
        own("project")(torch.tensor([[1.0, 3.0]]), torch.ones(1, 2) / 2, torch.tensor([0.0, 2, 4])), (0.25, 0.5, 0.25)
    )
    close(
        own("project")(torch.tensor([[0.5, 1.4, 2.3]]), torch.tensor([[0, 0.5, 0.5]]), torch.arange(3.0)), (0, 0.3, 0.7)
    )
    close([own("cvar")(torch.tensor([-4.0, 0, 2, 6]), x) for x in (1, 0.5, 0.375)], (1, -2, -2.667), 0.001)


def test_the_exact_distribution_is_that_of_real_episodes():
    values, probs = own("exact_returns")(bold := own("BOLD"))
    episodes = rl.demonstrate(lambda state: int(bold[state]), rl.make(own("cliff"), 8), 1500, seed=0)
    returns = np.array([x.reward @ 0.8 ** np.arange(len(x)) for x in episodes])
    close(
        [np.mean(returns < x) for x in (-0.7, 0, 0.45, 1)], [probs[values < x].sum() for x in (-0.7, 0, 0.45, 1)], 0.03
    )


def test_backups_keep_the_mean_and_more_atoms_bring_the_shape_nearer():
    values, probs = own("exact_returns")(own("BOLD"))
    gaps = []
    for count in (5, 11, 51, 201):
        atoms = torch.linspace(-1, 1, count)
        found = own("backups")(own("BOLD"), atoms, 40)
        close(found @ atoms, (values @ probs).item(), 1e-3)
        gaps.append(wasserstein_distance(atoms, values, found, probs))
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 0.01


def test_cvar_goes_round_and_one_to_one_learns_no_spread():
    study = stored("31_cliff")
    close([study.scores(arm, "falls").mean() for arm in study.arms], (0.147, 0.001, 0.148), 0.001)
    assert study.compare("on the mean", "on CVaR", "falls").beats and study.scores("one to one", "falls").min() > 0.1
    assert max(study.scores(arm, "error").max() for arm in study.arms[:2]) < 0.05
    assert study.scores("one to one", "spread").max() < 0.01


def test_rainbow_beats_dqn_but_the_distribution_alone_does_not():
    games, earlier = stored("31_breakout"), stored("08_breakout")
    close([games.scores("Rainbow").mean(), earlier.scores("DQN").mean()], (16, 6), 0.5)
    for plain in (earlier.scores("DQN"), games.scores("DQN, same learning rate")):
        assert welch(games.scores("Rainbow"), plain).beats and not welch(games.scores("C51"), plain).beats
    assert not welch(games.scores("Rainbow"), earlier.scores("all four")).beats
