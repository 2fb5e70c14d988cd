import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from helpers import LEARNERS, CellAgent, Scripted, Spy, close, same, small, snapshot, trained

import rlbook as rl
from rlbook.envs import Counter
from rlbook.training.rollback import Snapshot


def all_real(agent):
    return all(torch.equal(batch.next_obs, batch.obs + 1) for batch in agent.batches)


def test_train_stops_at_the_first_update_boundary():
    env = rl.make(Counter, 2)
    agent = Spy(env)
    history = rl.train(agent, env, 7, progress=False)
    assert history is agent.history and agent.steps == 12
    assert history["episode_return"].steps.tolist() == [4, 4, 8, 8, 12, 12]


@pytest.mark.parametrize("kind", LEARNERS)
def test_two_calls_equal_one(kind):
    split, env = trained(kind, steps=32)
    rl.train(split, env, 64, progress=False)
    whole = trained(kind, steps=split.steps)[0]
    assert same(snapshot(split), snapshot(whole)) and split.history == whole.history


def test_history_holds_raw_rewards():
    history = trained(scale_reward=True)[0].history
    assert (
        len(history["episode_return"]) and (history["episode_return"].values == history["episode_length"].values).all()
    )


def test_progress_bar_and_watchers(capsys):
    env, seen = Counter(), []
    rl.train(Spy(env), env, 6, progress=False, watch=[lambda agent: seen.append(agent.steps)])
    assert seen == [3, 6] and capsys.readouterr().err == ""
    rl.train(Spy(env), env, 6)
    assert "step/s" in capsys.readouterr().err


@pytest.mark.parametrize(
    "intrude",
    [
        lambda agent, env: rl.evaluate(agent, env, 1),
        lambda agent, env: env.step(np.zeros(getattr(env, "num_envs", ()), int)),
        lambda agent, env: env.reset(),
    ],
    ids=["evaluate", "step", "reset"],
)
@pytest.mark.parametrize("backend", [None, "sync", "async"])
def test_using_the_training_env_stores_no_false_transition(backend, intrude):
    env = rl.make(Counter, 2, backend=backend, length=8) if backend else Counter(8)
    agent = Spy(env)
    rl.train(agent, env, 1, progress=False)
    intrude(agent, env)
    rl.train(agent, env, 1, progress=False)
    env.close()
    assert all_real(agent) and agent.batches[1].first[0].all()


@pytest.mark.parametrize("intrude", [lambda agent, env: rl.evaluate(agent, env, 1), lambda agent, env: env.reset()])
def test_a_watcher_that_uses_the_training_env_is_warned_and_stores_no_false_transition(intrude):
    env = Counter(8)
    agent = Spy(env)
    with pytest.warns(UserWarning, match="Give it its own"):
        rl.train(agent, env, 9, progress=False, watch=[lambda agent: intrude(agent, env)])
    assert all_real(agent) and len(agent.batches) == 3


def test_an_interrupt_keeps_the_history_and_stores_no_false_transition():
    class Interrupted(Counter):
        calls = 0

        def step(self, action):
            result, self.calls = super().step(action), self.calls + 1
            if self.calls == 5:
                raise KeyboardInterrupt
            return result

    env = Interrupted(3)
    agent = Spy(env)
    with pytest.raises(KeyboardInterrupt):
        rl.train(agent, env, 30, progress=False)
    rl.train(agent, env, 3, progress=False)
    assert all_real(agent) and agent.history["episode_return"].steps.tolist() == [3, 6]


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize(("index", "what"), [(0, "observation"), (1, "reward")])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_number_from_the_env_stops_training(kind, index, what, bad):
    class Healthy(Counter):
        def __init__(self, length):
            super().__init__(length)
            if kind.actions == "bounded":
                self.action_space = gym.spaces.Box(-1, 1, (1,))

    class Poisoned(Healthy):
        def step(self, action):
            result = list(super().step(action))
            if self.time == 3:
                result[index] *= bad
            return tuple(result)

    env = SyncVectorEnv([lambda: Healthy(2), lambda: Poisoned(5)])
    agent = kind(env, **small(kind, horizon=8))
    before = snapshot(agent)
    with pytest.raises(FloatingPointError, match=f"{what}.* in copy 1, at step 3"):
        rl.train(agent, env, 16, progress=False)
    assert same(before, snapshot(agent))


@pytest.mark.parametrize("error", [FloatingPointError, KeyboardInterrupt])
def test_an_update_that_fails_half_way_is_undone(error):
    calls = []

    def shaky(ratio, advantage, clip):
        calls.append(None)
        if len(calls) == 25 and error is KeyboardInterrupt:
            raise KeyboardInterrupt
        return rl.losses.clipped_surrogate(ratio, advantage, clip) * (math.nan if len(calls) == 25 else 1)

    agent, env = trained(policy_loss=shaky, epochs=10)
    before = snapshot(agent)
    with pytest.raises(error, match="policy_loss=shaky" if error is FloatingPointError else None):
        rl.train(agent, env, 32, progress=False)
    assert same(before, snapshot(agent)) and agent.steps == 64
    rl.train(agent, env, 32, progress=False)
    assert agent.steps == 96 and agent.history["kl"].values.size == 3


def test_a_learners_own_agent_is_guarded_too():
    env = rl.make("CartPole-v1")
    agent = CellAgent(env)
    poison = agent.net[0].weight.register_hook(lambda gradient: gradient * math.nan)
    before = snapshot(agent)
    with pytest.raises(FloatingPointError, match="weight is no longer finite"):
        rl.train(agent, env, 8, progress=False)
    assert same(before, snapshot(agent))
    poison.remove()
    rl.train(agent, env, 8, progress=False)  # the optimiser's momentum was put back too
    assert agent.steps == 8


def test_a_replaced_network_is_noticed_and_a_frozen_one_stays():
    agent, env = trained()
    before = snapshot(agent)
    agent.model.critic.requires_grad_(False)
    rl.train(agent, env, 32, progress=False)
    moved = {name.split(".")[1] for name, x in agent.named_parameters() if not torch.equal(x, before[name])}
    assert moved == {"actor"}
    agent.model = rl.nets.ActorCritic(agent.spaces)
    with pytest.raises(ValueError, match="was replaced"):
        rl.train(agent, env, 32, progress=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent, env: rl.train(agent, env, 0), "steps must be"),
        (lambda agent, env: agent.train(1000), "rl.train"),
        (lambda agent, env: rl.train(env, agent, 10), "agent first"),
        (lambda agent, env: rl.train(agent, rl.make("Pendulum-v1"), 10), "was built for"),
        (lambda agent, env: rl.train(agent, env, 10, watch=[rl.plots.Live]), "watch takes"),
        (lambda agent, env: rl.evaluate(agent, rl.make("Acrobot-v1")), "was built for"),
        (lambda agent, env: rl.evaluate(agent, env, 0), "episodes must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(*trained())


def test_evaluation_does_not_favour_short_episodes():
    env = SyncVectorEnv([lambda: Scripted(length=1), lambda: Scripted(length=10)])
    result = rl.evaluate(rl.RandomAgent(env), env, episodes=4, seed=0)
    assert result.mean == 5.5 and sorted(result.lengths) == [1, 1, 10, 10]
    assert [len(rl.evaluate(rl.RandomAgent(env), env, count).returns) for count in (1, 3)] == [1, 3]


@pytest.mark.parametrize("explore", [False, True])
def test_evaluation_repeats_and_changes_nothing(explore):
    agent, env = trained()[0], gym.make("CartPole-v1")
    before, state = snapshot(agent), agent.rng.get_state()
    one, two, other = (rl.evaluate(agent, env, 8, seed=seed, explore=explore).returns.tolist() for seed in (1, 1, 2))
    assert one == two != other
    assert same(before, snapshot(agent)) and torch.equal(state, agent.rng.get_state())


def test_evaluation_without_a_time_limit_ends_at_a_stated_cap():
    env = Scripted(length=math.inf)
    with pytest.warns(UserWarning, match="cap of 50 steps"):
        close(rl.evaluate(rl.RandomAgent(env), env, 2, max_steps=50).returns, (50, 50))


def test_a_snapshot_restores_tensors_of_any_dtype_and_layout():
    grid = torch.arange(24.0).view(2, 3, 4)
    tensors = [grid.clone().permute(2, 0, 1), grid.double()[:, 1, ::2], torch.tensor(7), grid > 5, torch.zeros(0)]
    kept = Snapshot(tensors)
    tensors[0].mul_(2)
    expected = [x.clone() for x in tensors]
    kept.take()
    for x in tensors:
        x.fill_(1)
    kept.restore()
    assert all(map(torch.equal, tensors, expected))


def test_until_stops_after_the_watchers_and_training_can_go_on():
    env, seen = rl.make("CartPole-v1", 2), []
    agent = rl.RandomAgent(env, seed=0, horizon=4)
    watch = [lambda agent: seen.append(agent.steps)]
    rl.train(agent, env, 800, watch=watch, until=lambda agent: agent.steps >= 20, progress=False)
    rl.train(agent, env, 8, watch=watch, until=lambda agent: False, progress=False)
    assert seen == [8, 16, 24, 32]
    with pytest.raises(ValueError, match="until takes a function"):
        rl.train(agent, env, 8, until=agent.steps > 20)
