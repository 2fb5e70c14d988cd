import functools
import math

import numpy as np
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("30", name)


def test_the_rocks_velocity_is_the_mean_of_the_lines_through_a_point():
    rng = torch.Generator().manual_seed(0)
    noise, action = torch.randn(400_000, generator=rng), 2.0 * torch.randint(2, (400_000,), generator=rng) - 1
    for time, place in ((0.2, 1.0), (0.5, 0.2), (0.7, -0.4)):
        is_there = (torch.lerp(noise, action, time) - place).abs() < 0.02
        close((action - noise)[is_there].mean(), own("rock_velocity")(None, torch.tensor(place), time).item(), 0.07)
    close(math.erf(0.7 / math.sqrt(2)), 0.52, 0.005)


def test_one_step_gives_the_mean_and_many_give_the_sign():
    noise = torch.tensor([[-2.0], [-0.3], [0.3], [2.0]])
    close(own("euler_path")(own("rock_velocity"), None, noise, 1)[-1], (0, 0, 0, 0))
    close(own("euler_path")(own("rock_velocity"), None, noise, 20)[-1], (-1, -1, 1, 1), 0.01)


def test_a_chunk_is_played_in_order_and_dropped_when_its_episode_ends():
    agent, draws = own("FlowPolicy")(own("rivers")(1), seed=0, chunk=3), iter(range(1, 9))
    agent.draw = lambda obs: (next(draws) + torch.tensor([[0.0, 0.1, 0.2]])) / 100
    batch = rl.Runner(own("rivers")(1), seed=0).collect(agent.act, 7)  # it hits the rock in its fourth step
    close(100 * batch.action, (1, 1.1, 1.2, 2, 3, 3.1, 3.2))


def test_flows_succeed_where_gaussians_do_not_and_need_several_steps():
    study = stored("30_slalom")
    assert study.scores("Gaussian").max() == 0 and study.scores("Gaussian", "sampling").max() < 0.1
    for arm in study.arms[1:]:
        by_steps = study.curves(arm, "by steps")[1]
        assert study.scores(arm).min() > 0.9 and by_steps[:, 0].max() < 0.1
    assert not study.compare("chunks of 4", "no chunks").beats
    noiseless = np.concatenate([study.scores(arm, "no noise") for arm in study.arms[1:]])
    assert (noiseless.min(), noiseless.max()) == (0, 1)


def test_a_gaussian_that_widens_at_the_gates_still_fails():
    study = stored("30_widening")
    close([study.scores("Gaussian").max(), study.scores("Gaussian", "sampling").mean()], (0, 0.31), 0.005)
    assert welch(stored("30_slalom").scores("chunks of 4"), study.scores("Gaussian", "sampling")).beats
