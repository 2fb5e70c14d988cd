import functools

import numpy as np
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter


@functools.cache
def own(name):
    return from_chapter("32", name)


def test_what_the_agent_stores_is_what_the_env_would_have_given():
    env = rl.make("rlbook/BitFlip-v0", 3, bits=4)
    agent = own("MyHER")(env, seed=0)
    batch = rl.Runner(env, seed=0).collect_episodes(agent.act)
    agent.store(batch)
    stored_rows = agent.replay.read(np.arange(len(agent.replay)))
    goals = (stored_rows.next_obs[key].numpy() for key in ("achieved_goal", "desired_goal"))
    close(stored_rows.reward, env.envs[0].unwrapped.compute_reward(*goals, {}))
    close(stored_rows.discount, -0.9 * stored_rows.reward)
    assert len(agent.replay) == 5 * len(batch.reward)
    assert torch.equal(stored_rows.obs["desired_goal"], stored_rows.next_obs["desired_goal"])


def test_the_share_of_successes_under_future():
    final = own("final_rows")(torch.tensor([False, False, False, True]).repeat(5000))
    rows = own("future_rows")(final, torch.rand(20_000, generator=torch.Generator().manual_seed(0)))
    close((rows == torch.arange(20_000)).float().mean(), 0.52, 0.01)


def test_the_arm_keeps_its_goal_and_its_reward_follows_the_convention():
    (episode,) = rl.demonstrate(rl.RandomAgent(env := own("SparseArm")(radius=0.4), seed=0), env, 1, seed=0)
    achieved, desired = episode.obs["achieved_goal"][1:], episode.obs["desired_goal"][1:]
    close(episode.reward, env.compute_reward(achieved, desired, {}))
    assert (desired == desired[0]).all()
    close(env.reset(seed=0)[0]["desired_goal"], env.unwrapped.target)


def test_hindsight_solves_what_the_same_agents_cannot_without_it():
    bits, success = stored("32_bits"), "evaluation_info/is_success"
    assert min(bits.scores(f"{name}, 15 bits").min() for name in ("future", "final")) > 0.95
    assert bits.scores("no hindsight, 5 bits").min() == 1 and bits.scores("no hindsight, 10 bits").max() == 0
    assert bits.compare("future, 20 bits", "final, 20 bits").beats and bits.scores("future, 20 bits").max() < 0.8
    for name, shares in (("32_arm", (0.97, 0.03)), ("32_defaults", (1, 0))):
        study = stored(name)
        close([study.scores(arm, success).mean() for arm in study.arms], shares, 0.005)
        assert study.compare(*study.arms, success).beats
