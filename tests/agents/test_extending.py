"""The places where an agent can be taken apart: its losses, its replay, its storing and learning, its Q-learning."""

import pytest
import torch
from helpers import close, same, small, snapshot, tasks_of, trained

import rlbook as rl
from rlbook.replay import PrioritizedReplay

REPLAYING = [rl.DQN, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC]


def batch_for(agent, env, horizon=16):
    return rl.Runner(env, seed=1).collect(agent.act, horizon)


def losses_of(agent, env):
    """Each loss of a gradient step, with arguments for it."""
    if isinstance(agent, rl.PPO):
        return [(agent._loss, (agent._rollout(batch_for(agent, env)), 0.2, 0.01))]
    sample = agent._prepared(agent.sample())
    noise = torch.ones_like(sample.action)
    arguments = {
        rl.DQN: {"_critic_loss": (sample,)},
        rl.DDPG: {"_critic_loss": (sample,), "_actor_loss": (sample.obs,)},
        rl.TD3: {"_critic_loss": (sample, noise), "_actor_loss": (sample.obs,)},
        rl.SAC: {"_critic_loss": (sample, noise, 0.1), "_actor_loss": (sample.obs, noise, 0.1)},
        rl.DiscreteSAC: {
            "_target": (sample, 0.1),
            "_critic_loss": (sample, sample.reward),
            "_actor_loss": (sample.obs, torch.ones(8, 2), 0.1),
        },
    }
    return [(getattr(agent, name), given) for name, given in arguments[type(agent)].items()]


@pytest.mark.parametrize("kind", [rl.PPO, *REPLAYING])
def test_each_loss_is_one_graph_of_its_arguments_and_draws_nothing(kind):
    agent, env = trained(kind)
    for loss, arguments in losses_of(agent, env):
        state, wanted = agent.rng.get_state(), loss(*arguments)
        agent.steps += 10**6  # a schedule that it read for itself would have moved on
        torch.testing.assert_close(torch.compile(loss, fullgraph=True, backend="eager")(*arguments), wanted)
        assert torch.equal(agent.rng.get_state(), state)


@pytest.mark.parametrize("kind", REPLAYING[1:])
def test_an_update_is_store_and_then_learn(kind):
    env = rl.make(tasks_of(kind)[0], 2)
    whole, parts = (kind(env, **small(kind)) for _ in range(2))
    batch = batch_for(rl.RandomAgent(env, seed=0), env)
    whole.update(batch)
    weights = [x.clone() for x in parts.parameters()]
    parts.store(batch)
    assert len(parts.replay) == 32 and all(map(torch.equal, weights, parts.parameters()))
    parts.learn(4)
    assert same(snapshot(whole), snapshot(parts))


@pytest.mark.parametrize("kind", REPLAYING)
def test_a_replaced_replay_gets_td_errors_and_its_weights_count(kind):
    env = rl.make(tasks_of(kind)[0], 2)
    agent = kind(env, **small(kind))
    agent.replay = PrioritizedReplay(80)
    rl.train(agent, env, 64, progress=False)
    assert len(set(agent.replay.tree.leaves[:64])) > 10

    sample = agent._prepared(agent.sample())
    assert agent.gradient_step(sample._replace(weight=torch.zeros(8)))["value_loss"] == 0


def test_a_replay_that_was_set_by_hand_comes_back_from_a_checkpoint(tmp_path):
    env = rl.make("Pendulum-v1", 2)
    agent = rl.SAC(env, **small(rl.SAC))
    agent.replay = PrioritizedReplay(70, n_step=2, priority_exponent=0.5)
    rl.train(agent, env, 64, progress=False)
    rl.save(agent, tmp_path / "agent", replay=True)
    replay = rl.load(tmp_path / "agent", gamma=0.5).replay
    assert (replay.capacity, replay.n_step, replay.priority_exponent, replay.gamma) == (70, 2, 0.5, 0.5)
    assert replay.tree.total == pytest.approx(agent.replay.tree.total)

    agent.replay = type("Hindsight", (rl.replay.Replay,), {})(70)
    rl.save(agent, tmp_path / "agent")
    with pytest.warns(UserWarning, match="a replay of your own, .*Hindsight"):
        rl.load(tmp_path / "agent")


def test_the_weighted_squared_error_by_hand():
    q, target, weight = torch.tensor([[1.0, 2.0], [3.0, 0.0]]), torch.tensor([0.0, 2.0]), torch.tensor([1.0, 0.5])
    close(rl.losses.weighted_squared_error(q, target, weight), 0.5 * (1 + 0 + 9 + 0.5 * 4) / 4)


@pytest.mark.parametrize("kind", [rl.SAC, rl.ACER])
def test_rewards_that_a_failed_update_left_in_the_replay_are_counted_once(kind):
    class Fragile(kind):
        unsaved = ("breaks",)
        breaks = False

        def update(self, batch):
            metrics = super().update(batch)
            if self.breaks:
                raise ZeroDivisionError
            return metrics

    agent, env = trained(Fragile, tasks_of(kind)[0], **small(kind))
    agent.breaks = True
    with pytest.raises(ZeroDivisionError):
        rl.train(agent, env, 32, progress=False)
    agent.breaks = False
    rl.train(agent, env, 64, progress=False)
    count = agent.scaler.totals[0] if kind is rl.SAC else agent.scaler.moments.count
    assert count == agent.replay.added == 160


class QuantileDQN(rl.QLearningAgent):
    """QR-DQN with four quantiles: a Q-learner whose network gives something other than Q."""

    def __init__(self, env, **options):
        super().__init__(env, **options)
        with self.seeded():
            self.critic = rl.nets.MLP(self.spaces.n_features, 16, 4 * self.spaces.n_actions)
            self.target = rl.nets.Target(self.critic)
        self.optimizer = rl.nets.Adam(self.critic.parameters())

    def action_values(self, features):
        return self.critic(features).unflatten(-1, (-1, 4)).mean(-1)

    def gradient_step(self, sample):
        rows = torch.arange(len(sample.reward))
        following = self.target(sample.next_obs).unflatten(-1, (-1, 4))
        best = following[rows, following.mean(-1).argmax(-1)]
        target = sample.reward[:, None] + sample.discount[:, None] * best
        quantiles = self.critic(sample.obs).unflatten(-1, (-1, 4))[rows, sample.action]
        error = target[:, None, :] - quantiles[:, :, None]
        share = (torch.arange(4)[:, None] + 0.5) / 4
        loss = (error * (share - (error < 0).float())).mean()
        self.optimizer.minimize(loss, self.now(self.options.lr))
        return {"value_loss": loss}


def test_another_q_learner_needs_only_its_network_and_its_loss():
    env = rl.make("rlbook/Probe-v0", 4, kind="time_limit")
    agent = QuantileDQN(env, seed=0, gamma=0.5, lr=0.01, warmup=16, gradient_steps=2, target_period=32, n_step=2)
    history = rl.train(agent, env, 2400, progress=False)
    close(agent.value(torch.tensor([[-1.0], [1.0]])), [1, 2], 0.15)  # γ / (1 − γ), and 1 / (1 − γ)
    assert history["epsilon"].values[-1] < 0.8 and agent.replay.n_step == 2


def test_asking_for_signals_moves_no_scale_and_an_update_moves_it_once():
    class Asking(rl.PPO):
        def update(self, batch):
            inputs = self.inputs(batch)
            first, second = (self.signals(batch, inputs, self.model.value(*inputs))[0].reward for _ in range(2))
            assert torch.equal(first, second)
            return {}

    for kind in (rl.PPO, Asking):
        agent, env = trained(kind, "CartPole-v1", 64)
        (scaler,) = agent.rewards.scalers.values()
        assert scaler.moments.count == 64
        before, batch = snapshot(agent), batch_for(agent, env)
        agent.signals(batch, agent.inputs(batch), agent.model.value(*agent.inputs(batch)))
        assert same(snapshot(agent), before)

    agent, env = trained(rl.PPO, "CartPole-v1", 64)
    agent.update(batch_for(agent, env))  # as a loop of one's own may call it
    assert next(iter(agent.rewards.scalers.values())).moments.count == 96


def test_a_metric_is_only_recorded_whatever_its_name():
    class Quiet(rl.RandomAgent):
        def update(self, batch):
            return {"loss_streak": float("nan")}

    env = rl.make("CartPole-v1")
    assert len(rl.train(Quiet(env, horizon=4), env, 8, progress=False)["loss_streak"]) == 2
