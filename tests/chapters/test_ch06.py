import numpy as np
import pytest
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter


def test_the_clip_holds_only_while_the_old_policy_stays_fixed():
    descend, fixed, refreshed = from_chapter("06", "descend"), 0.2, 0.2
    for _ in range(4):
        fixed = descend(fixed, 0.2, 1.0, 0.2, steps=500, lr=0.002)[-1]
        refreshed = descend(refreshed, refreshed, 1.0, 0.2, steps=500, lr=0.002)[-1]
    close([fixed, refreshed], (0.24, 0.4147), 0.002)
    assert descend(0.2, 0.2, 1.0, 0.2, steps=5, lr=2.0)[-1] > 0.5  # it is no wall


def test_the_sliders_slowest_paths_reach_the_ends_of_its_widest_range():
    descend = from_chapter("06", "descend")
    close([descend(0.2, 0.2, advantage, 0.5, steps=80, lr=0.02)[-1] for advantage in (1.0, -1.0)], (0.3, 0.1), 0.005)


def test_the_worked_examples():
    close(from_chapter("06", "kl_and_clip_fraction")(torch.tensor([2, 0.5, 1, 1]), 0.2), (0.125, 0.5))
    close(from_chapter("06", "merge_moments")(2, 1.0, 1.0, torch.tensor([4.0, 6.0])), (4, 3, 5))
    close(from_chapter("06", "clipped_value_loss")(torch.tensor([2.0, 0.0]), 1.0, 3.0, 0.5), (1.125, 4.5))


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("MyPPO", "CartPole-v1", {"normalize_obs": False, "scale_reward": False}),
        ("ScaledPPO", "Pendulum-v1", {"gamma": 0.95}),
    ],
)
def test_the_chapters_ppo_is_the_librarys(name, task, options):
    env = rl.make(task, 3)
    options = from_chapter("06", "PLAIN") | {"gamma": 0.99, "lam": 0.95, "entropy_weight": 0.0} | options
    agents = (
        from_chapter("06", name)(env, seed=0, epochs=2),
        rl.PPO(env, seed=0, epochs=2, lr=1e-3, value_clip=10, **options),
    )
    for agent in agents:
        rl.train(agent, env, 768, progress=False)
    torch.testing.assert_close(*(agent.model.state_dict() for agent in agents), atol=1e-4, rtol=0)


def test_ppo_reaches_its_thresholds():
    assert (stored("06_defaults").scores() >= 475).sum() >= 4
    assert (stored("06_pendulum").scores("both scaled") >= -200).sum() >= 4


def test_claims_on_epochs_and_the_clip():
    study = stored("06_clip")
    assert study.compare("PPO", "1 epoch", "episode_return").beats
    assert study.scores("PPO", "kl").max() < 0.01 and study.scores("PPO", "clip_fraction").max() < 0.1
    for bug in ("no clip", "refreshed"):
        during = study.compare("PPO", bug, "episode_return")
        assert study.compare("PPO", bug).beats and during.low < 0 < during.high
        assert study.scores(bug, "kl").mean() > 80 * study.scores("PPO", "kl").mean()
        early = (np.nanmean(study.curves(arm)[1][:, :5], axis=1) for arm in (bug, "PPO"))
        assert rl.studies.welch(*early).beats


def test_claims_on_scaling_and_the_lambda_schedule():
    study = stored("06_pendulum")
    for arm in ("neither scaled", "observations only", "λ schedule"):
        assert study.compare("both scaled", arm, "episode_return").beats
    for tie in (
        study.compare("both scaled", "rewards only", "episode_return"),
        study.compare("both scaled", "λ schedule"),
    ):
        assert tie.low < 0 < tie.high
