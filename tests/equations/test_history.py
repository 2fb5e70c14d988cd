import numpy as np
import pytest
from helpers import close

import rlbook as rl
from rlbook.history import Series
from rlbook.schedules import Linear


def test_a_metric_may_appear_late():
    history = rl.History()
    history.record(1, {"a": 1.0})
    history.record(2, {"a": 2.0, "b, c": 5.0})
    assert history["a"].steps.tolist() == [1, 2] and history["b, c"].values.tolist() == [5]
    assert len(history["episode_return"]) == 0 and np.isnan(history["episode_return"].recent())
    with pytest.raises(KeyError, match="Did you mean 'episode_return'"):
        history["episode_returns"]


def test_series_summaries():
    series = Series(np.array([15, 18, 20, 45]), np.array([1.0, 2, 6, 10]))
    close(series.smoothed(5).values, (1, 1.5, 4, 10))
    close(series.binned(np.array([10, 20, 30, 40])).values, (np.nan, 3, 3, 10))
    assert series.recent(2) == 8


def test_linear_schedule():
    close([Linear(1, 0.1, 1000)(step) for step in (0, 500, 1000, 5000)], (1, 0.55, 0.1, 0.1))
    for bad in [(1, 0, 0), (float("nan"), 0, 5), ("1", 0, 5)]:
        with pytest.raises(ValueError, match="schedule"):
            Linear(*bad)
