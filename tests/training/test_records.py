"""Records of sub-steps, steps and trajectories."""

import numpy as np
import pytest
import torch
from actors import ANSWER, ASK, Motley, Relay
from helpers import Scripted, close, same, snapshot

import rlbook as rl
from rlbook.records import Recorder, rollouts, stack


def taken(env, steps, count, kind=rl.RandomAgent, **options):
    generator = rollouts(kind(env, seed=0), env, steps, seed=0, **options)
    return [next(generator) for _ in range(count)]


def seen(trajectory):
    return [substep.obs.item() for step in trajectory.steps for substep in step.substeps]


@pytest.mark.parametrize(("by_actor", "own"), [(True, [1, 2]), (False, [3, 3])])
def test_a_step_by_hand(by_actor, own):
    env = Recorder(Relay(steps=1, by_actor=by_actor, elapsed=2))
    env.reset(seed=0), env.step({"ask": 1})
    assert not env.take()
    env.step({"answer": 2})
    (step,) = env.take().steps
    wanted = [(ASK, 10, 1, own[0]), (ANSWER, 11, 2, own[1])]
    assert [(x.actor, x.obs.item(), x.action, x.own_reward) for x in step.substeps] == wanted
    assert (step.reward, step.elapsed, step.first, step.terminated, step.truncated) == (3, 2, True, False, True)
    assert step.stats["turns"] == 2 and step.episode["return"] == 3


def test_a_reset_drops_the_step_that_was_under_way():
    env = Recorder(Relay())
    for actions in ([{"ask": 1}], [{"ask": 0}, {"answer": 0}]):
        env.reset(), [env.step(action) for action in actions]
    assert [substep.action for substep in env.take().steps[0].substeps] == [0, 0]


def test_rollouts_resume_across_calls_and_episodes():
    first, second = taken(Relay(), 2, 2)
    assert (seen(first), seen(second)) == ([10, 11, 20, 21], [30, 31, 10, 11])
    assert not first.episodes and [step.first for step in second.steps] == [False, True]
    (episode,) = second.episodes
    assert episode["return"] == sum(step.reward for step in [*first.steps, second.steps[0]])
    assert episode["return"] == episode["reward/ask_0"] + episode["reward/answer_0"]
    assert (episode["length"], episode["turns"]) == (3, 6)


def test_rollouts_can_stop_at_the_episodes_end():
    assert [len(trajectory) for trajectory in taken(Relay(), 2, 4, stop_at_end=True)] == [2, 1, 2, 1]


def test_rollouts_start_afresh_if_the_env_was_used_in_between():
    env = Relay()
    generator = rollouts(rl.RandomAgent(env, seed=0), env, 1, seed=0)
    next(generator), env.step({"ask": 0})
    assert seen(next(generator)) == [10, 11]


def test_logits_are_those_of_the_acting_policy_and_the_agent_is_left_alone():
    agent = rl.PPO(Motley(), seed=0)
    before, state = snapshot(agent), agent.rng.get_state()
    substeps = [x for step in next(rollouts(agent, Motley(), 20, logits=True, seed=0)).steps for x in step.substeps]
    assert same(before, snapshot(agent)) and torch.equal(state, agent.rng.get_state())
    assert {x.actor.substep for x in substeps} == {"click", "push"}
    for x in substeps:
        if x.actor.substep == "click":
            mask = x.obs["action_mask"]["function"]
            close(np.exp(x.logits["function"]), mask / mask.sum(), 0.02)
        else:
            assert x.logits is None


def test_stacking_puts_time_first_and_the_trajectory_second():
    trajectories = taken(Relay(), 2, 3, rl.PPO, logits=True)
    stacked = stack(trajectories)
    ask, answer = stacked.substeps
    assert (ask.actor, answer.actor, answer.logits.shape) == (ASK, ANSWER, (2, 3, 3))
    assert ask.obs[..., 0].tolist() == [[10, 30, 20], [20, 10, 30]]
    assert stacked.truncated.tolist() == [[False, True, False], [False, False, True]]
    assert torch.equal(answer.own_reward, answer.action.float()) and stacked.reward.dtype == torch.float32
    assert torch.equal(stacked.stats["reward/ask_0"], ask.own_reward)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stack(taken(Relay(), 2, 2, stop_at_end=True)), r"these have \[2, 1\] steps"),
        (lambda: stack([]), "one length above 0"),
        (lambda: stack(taken(Motley(), 4, 2)), "same sub-steps"),
        (lambda: stack(taken(Relay(), 1, 1) + taken(Relay(), 1, 1, rl.PPO, logits=True)), "Record them all alike"),
        (lambda: Recorder(Scripted()), "one env with actors"),
        (lambda: rollouts(rl.RandomAgent(Relay()), rl.make(Relay, 2), 1), "one env with actors"),
        (lambda: rollouts(rl.RandomAgent(Relay()), Relay(), 1, logits=True), "has no logits"),
        (lambda: rollouts(rl.RandomAgent(Relay()), Motley(), 1), "was built for"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
