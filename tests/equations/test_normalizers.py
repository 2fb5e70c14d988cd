import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import Scripted, close

import rlbook as rl
from rlbook.envs.tasks.lane import Lane
from rlbook.normalizers import RewardScaler, RewardSize, RunningMoments


@pytest.mark.parametrize("seed", range(5))
def test_moments_in_pieces_equal_those_of_the_whole(seed):
    data = torch.tensor(np.random.default_rng(seed).normal(1e4, 3, (60, 2)))
    moments = RunningMoments(2)
    for piece in data.split([1, 1, 30, 7, 21]):
        moments.update(piece)
    close(moments.mean, data.mean(0), 1e-9)
    close(moments.var, data.var(0, correction=0), 1e-9)
    close(moments(data), (data - data.mean(0)) / data.std(0, correction=0))
    assert moments.count == 60 and moments(data + 1e6).max() == 10


def test_returns_run_along_time_and_not_across_copies():
    scaler = RewardScaler(0.5)
    scaler(torch.tensor([[1.0, 10], [1, 10]]), torch.tensor([[True, True], [False, False]]))
    close(scaler.scale, np.std([[1, 10], [1.5, 15]]))


@pytest.mark.parametrize("seed", range(5))
def test_scaler_matches_a_naive_loop_across_batches_and_episodes(seed):
    rng = np.random.default_rng(seed)
    reward, first = torch.tensor(rng.normal(size=(24, 3))).float(), torch.tensor(rng.random((24, 3)) < 0.2)
    scaler, running, seen = RewardScaler(0.9), torch.zeros(3), []
    for rewards, firsts in zip(reward.split(6), first.split(6), strict=True):
        for r, starts in zip(rewards, firsts, strict=True):
            running = torch.where(starts, r, 0.9 * running + r)
            seen.append(running)
        close(scaler(rewards, firsts), rewards / torch.stack(seen).std(correction=0))


@pytest.mark.parametrize("reward", [0.0, 7.0])
def test_constant_returns_survive_the_round_trip(reward):
    scaler = RewardScaler(0.99)
    close(scaler(torch.full((4, 2), reward), torch.ones(4, 2, dtype=torch.bool)) * scaler.scale, [reward] * 8)


def test_reward_size_is_the_root_mean_square_once_there_is_one():
    size, idle = RewardSize(), RewardSize(active=False)
    size.update(torch.zeros(2, 1))
    assert size.scale == 1
    size.update(torch.tensor([[-6.0, 8]])), idle.update(torch.tensor([[-6.0, 8]]))
    assert (size.scale, idle.scale) == (5, 1)


@pytest.mark.parametrize(("level", "jitter"), [(0, 0), (0, 1e-9), (0.5, 2e-5), (80, 1e-3), (1e4, 1e-3)])
def test_a_small_change_in_a_near_constant_input_stays_small(level, jitter):
    moments = RunningMoments(2)
    moments.update(torch.tensor([[level - jitter, -1e-3], [level + jitter, 1e-3]] * 50))
    close(moments(torch.tensor([level + 0.125, 1e-3])), (0.125, 1), 0.01)  # the second is small, but does vary


def test_narrow_bounds_say_that_small_numbers_matter():
    space = gym.spaces.Box(np.float32([-1e-3, -np.inf, 2]), np.float32([1e-3, np.inf, 2]))
    agent = rl.A2C(Scripted(space), seed=0)
    agent.obs_moments.update(torch.tensor([[-5e-5, -5e-5, 2], [5e-5, 5e-5, 2]]))
    close(agent.encode(torch.tensor([5e-5, 5e-5, 2.5])), (5**-0.5, 5e-5, 0.5), 1e-6)


def test_default_cloning_drives_as_well_as_with_raw_inputs():
    lane = Lane(continuous=True)
    demonstrations = rl.course.demonstrations("21_driver").encoded(lane.encode, lane.observation_space)

    def score(seed, **options):
        rl.fit(student := rl.BC(lane, seed=seed, **options), demonstrations, 50, progress=False)
        return rl.evaluate(student, rl.make(Lane, 10, continuous=True), 10, seed=0).mean

    default, raw = (np.mean([score(seed, **x) for seed in range(3)]) for x in ({}, {"normalize_obs": False}))
    assert default > 0.95 * raw > 70


def test_moments_merge_with_samples_of_another_precision():
    mean, var = torch.tensor([[1.0], [1.0]], dtype=torch.float64)  # those of 0 and 2
    merged = rl.normalizers.merge_moments(2, mean, var, torch.tensor([[4.0], [6.0]]))
    assert (merged.samples, merged.mean.item(), merged.var.item()) == (4, 3, 5)
