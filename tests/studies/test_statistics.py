import itertools

import numpy as np
import pytest
from helpers import close
from scipy import stats

import rlbook as rl
from rlbook.studies import estimate, improvement, iqm


def test_by_hand():
    assert iqm([100, 1, 2, 3, 4, 5, 6, -100]) == 3.5 and iqm([[1, 2], [6, 3]]) == 2.5 and iqm([1, 2, 9]) == 4
    assert improvement([1, 2], [2, 0]).value == 0.625
    assert improvement([[1, 0], [2, 0]], [[0, 500], [0, 900], [0, 700]]).value == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_against_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(6, size=(rng.integers(2, 9), 3)), rng.integers(6, size=(rng.integers(2, 9), 3))
    close(iqm(a), stats.trim_mean(a, 0.25, axis=None))
    close(improvement(a, b, draws=1).value, stats.mannwhitneyu(a, b).statistic.mean() / len(a) / len(b))
    close(improvement(a, b, draws=1).value + improvement(b, a, draws=1).value, 1)


def test_the_interval_is_that_of_all_resamples_within_each_task():
    scores = np.array([[0.0, 10], [1, 14], [5, 11]])
    every = [np.mean(a + b) for a, b in itertools.product(*(itertools.product(x, repeat=3) for x in scores.T))]
    found = estimate(scores, np.mean, level=0.8, draws=10_000)
    close([found.low, found.high], np.quantile(every, [0.1, 0.9]), 0.17)
    apart = estimate([[0, 100]] * 3, np.mean)  # with the tasks mixed, this would vary
    assert (apart.low, apart.value, apart.high) == (50, 50, 50) and estimate(scores) == estimate(scores)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate([[1, 2, 3]]), "two seeds"),
        (lambda: estimate([1, np.nan]), "not finite"),
        (lambda: estimate([[1, 2], [3]]), "equally many seeds"),
        (lambda: estimate([1, 2], level=95), "between 0 and 1"),
        (lambda: iqm([]), "must be"),
        (lambda: improvement([[1, 2]] * 2, [1, 2]), "same tasks"),
    ],
)
def test_bad_scores(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def scored(seed, shift=0):
    return {"score": seed + shift}


def test_the_plots_show_the_numbers():
    study = rl.study(scored, seeds=4, arms={"high": {"shift": 2}, "low": {}}, jobs=1, progress=False)
    assert study.table(["high", "low"]).tolist() == [[2, 0], [3, 1], [4, 2], [5, 3]]
    ax, found = rl.plots.estimates(study), estimate(study.scores("high"))
    close([line.get_xdata()[0] for line in ax.lines], (3.5, 1.5))
    close(ax.collections[0].get_segments()[0][:, 0], (found.low, found.high))
    close(rl.plots.improvements(study).lines[0].get_xdata(), 0.875)
    close(rl.plots.profiles({"one": [1, 2, 3, 4]}).lines[0].get_ydata(), (1, 0.75, 0.5, 0.25, 0))
