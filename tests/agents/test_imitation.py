"""rl.fit, cloning, the discriminator's reward, and absorbing states."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import Scripted, close, recorded, same, small, snapshot, tasks_of
from structure import Everything

import rlbook as rl
from rlbook.envs import Absorbing
from rlbook.episodes import Episode
from rlbook.rewards import RND, Component, Discriminator, Stream

IMITATORS = [rl.PPO, rl.A2C, rl.TRPO, rl.DQN, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC]


def shown(env, action):
    """One long episode in which the demonstrator takes `action(obs)`."""
    obs = np.random.default_rng(0).uniform(1000, 1002, (401, 2))
    return rl.Episodes(env, [Episode(obs, action(obs[:-1] - 1001), np.zeros(400), False)])


class Line(torch.nn.Linear):
    def loss(self, rows):
        x, y = rows
        return {"error": (self(x)[:, 0] - y).square(), "nothing": 0 * y}


def test_fit_solves_least_squares_and_measures_held_out_rows():
    x, line, state = torch.linspace(-1, 1, 50)[:, None], Line(1, 1), torch.get_rng_state()
    options = {"lr": rl.schedules.Linear(0.2, 0, 400), "minibatch_size": 16, "seed": 0, "progress": False}
    history = rl.fit(line, (x, 2 * x[:, 0] + 1), 100, held_out=(x, 2 * x[:, 0]), **options)
    close([line.weight.item(), line.bias.item()], [2, 1], 0.01)
    close([history[name].values[-1] for name in ("error", "held_out_loss")], [0, 1], 0.02)
    assert history["loss"].steps[:2].tolist() == [4, 8] and torch.equal(state, torch.get_rng_state())


def test_cloning_finds_a_rule_far_from_the_origin_and_on_the_envs_scale(tmp_path):
    env = Scripted(action=Box(10, 20, (1,)))
    agent = rl.BC(env, seed=0, hidden=(16,), lr=rl.schedules.Linear(0.02, 0, 300))
    rl.fit(agent, shown(env, lambda x: 15 + 4 * x[:, :1]), 150, progress=False)
    rl.save(agent, tmp_path / "clone")
    close([rl.load(tmp_path / "clone").predict([x, 1001.0]) for x in (1000.5, 1001.5)], [13, 17], 0.2)


def test_cloning_learns_the_demonstrators_frequencies():
    agent = rl.BC(Scripted(), seed=0, hidden=())
    history = rl.fit(agent, shown(Scripted(), lambda x: np.arange(400) % 4 == 0), 60, lr=0.05, progress=False)
    close(history["loss"].values[-1], 0.5623, 0.01)


def test_cloning_takes_images_masks_and_conditional_actions_and_its_hook():
    def weights(**options):
        agent = rl.BC(Everything(), seed=0, **options)
        rl.fit(agent, recorded(Everything()), 2, progress=False)
        return snapshot(agent)

    assert same(weights(), weights(cloning_loss=lambda x: -x)) and not same(
        weights(), weights(cloning_loss=lambda x: x)
    )


@pytest.mark.parametrize(("form", "paid"), [("positive", np.log(4)), ("negative", np.log(0.75)), ("logit", np.log(3))])
def test_each_form_by_hand(form, paid):
    close(Discriminator(None, form=form).reward_from(torch.tensor(3.0).log()), paid)


def test_the_discriminator_finds_the_ratio_of_the_two_densities():
    env, rng = Scripted(), torch.Generator().manual_seed(0)
    stream = Discriminator(shown(env, lambda x: np.arange(400) % 4 > 0), form="logit", hidden=(), lr=0.01, epochs=150)
    stream = rl.PPO(env, seed=0, rewards={"gail": stream}).rewards.named["gail"]
    own = shown(env, lambda x: np.arange(400) % 4 == 0).batch()
    stream.learn(own, rng)
    close([stream.reward(own)[own.action == a].mean() for a in (0, 1)], [-np.log(3), np.log(3)], 0.2)


@pytest.mark.parametrize("kind", IMITATORS)
def test_imitation_never_reads_the_envs_reward_and_survives_a_checkpoint(kind, tmp_path):
    def task(noise=False):
        env, rng = gym.make(tasks_of(kind)[0], max_episode_steps=12), np.random.default_rng(0)
        return gym.wrappers.TransformReward(env, lambda r: rng.normal()) if noise else env

    rewards = {"env": None, "gail": Discriminator(recorded(task()), gradient_penalty=1.0, hidden=(8,))}
    agents = [kind(task(), **small(kind, rewards=rewards)) for _ in range(2)]
    before = snapshot(agents[0])
    honest, noisy = (rl.train(agent, task(noise), 32, progress=False) for noise, agent in enumerate(agents))
    assert same(*map(snapshot, agents)) and not same(before, snapshot(agents[0])) and "gail/accuracy" in honest
    assert honest["episode_return"].values[0] != noisy["episode_return"].values[0]
    rl.save(agents[0], tmp_path / "agent")
    rl.save(rl.load(tmp_path / "agent"), tmp_path / "again")
    assert same(snapshot(rl.load(tmp_path / "again")), snapshot(agents[0]))


def test_replayed_rows_are_paid_at_todays_rate():
    class Rate(Stream):
        def reward(self, batch):
            return torch.full(batch.shape, rate)

    def td_target(reward, next_value, discount):
        paid.append(reward.unique().tolist())
        return reward

    paid, env = [], Scripted()
    agent = rl.DQN(env, **small(rl.DQN, rewards={"x": Rate(weight=2)}, scale_reward=False, td_target=td_target))
    for rate in (1.0, 5.0):  # noqa: B007
        rl.train(agent, env, 16, progress=False)
    assert paid == [[3]] * 4 + [[11]] * 4


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_absorbing_rows_bootstrap_and_count_for_nothing(backend):
    env = rl.make(lambda: Absorbing(Scripted(length=2)), 2, backend=backend)
    runner = rl.Runner(env, seed=0)
    batch = runner.collect(rl.RandomAgent(env, seed=0).act, 4).map(lambda x: x[:, :1])
    env.close()
    close(batch.next_obs[..., -1], [0, 1, 1, 0]), close(batch.obs[2], [0, 0, 1])
    close(batch.extras["absorbing"], [0, 0, 1, 0]), close(batch.discount(0.9), [0.9] * 4)
    assert runner.steps == 6 and [(e.total, e.length) for e in runner.episodes] == [(2, 2)] * 2


@pytest.mark.parametrize("limit", [2, 3, 4])
def test_demonstrations_gain_the_states_that_the_wrapper_gives(limit):
    def bare():
        return gym.wrappers.TimeLimit(Scripted(length=3), limit)

    converted, wrapped = recorded(bare(), 1).absorbing()[0], recorded(Absorbing(bare()), 1)[0]
    assert len(wrapped) == (2 if limit == 2 else 4) and not (wrapped.terminated or converted.terminated)
    close(converted.obs, wrapped.obs), close(converted.reward, wrapped.reward)


@pytest.mark.parametrize(("length", "bare"), [(2, 1.317), (5, 2.8385)])
def test_a_positive_reward_stops_paying_for_delay(length, bare):
    def value(env):
        batch = recorded(env, 1).batch()
        reward, for_ever = torch.full(batch.shape, np.log(2)), torch.full(batch.shape, np.log(2) / 0.1)
        return rl.estimators.gae(reward, for_ever, for_ever, batch.discount(0.9), batch.last, 1.0)[0] + for_ever[0]

    close(value(Scripted(length=length)), bare), close(value(Absorbing(Scripted(length=length))), 6.9315)


class Flat(Stream):
    def reward(self, batch):
        return torch.full(batch.shape, np.log(2))


@pytest.mark.parametrize(
    ("kind", "steps", "options"),
    [
        (
            rl.PPO,
            320,
            {"gamma": 0.99, "lr": 0.05, "epochs": 10, "lam": 0.95},
        ),  # at one step of the loop per update, it would reach a fifth
        (rl.TRPO, 640, {"gamma": 0.99, "lr": 0.05}),
        (rl.DQN, 800, {"gamma": 0.9, "lr": 0.01, "horizon": 4, "target_period": 4}),
    ],
)
def test_the_absorbing_states_value_is_learned_as_the_endless_sum(kind, steps, options):
    env = Absorbing(Scripted(length=2))
    agent = kind(env, **small(kind, rewards={"env": None, "flat": Flat()}, **options))
    rl.train(agent, env, steps, progress=False)
    close(agent.value(torch.tensor([0.0, 0, 1])) * (1 - options["gamma"]), np.log(2), 0.03)


def test_the_discriminator_sees_no_action_in_the_absorbing_state():
    env = Absorbing(Scripted())
    agent = rl.PPO(env, rewards={"gail": Discriminator(recorded(Scripted()), absorbing=True)})
    close(agent.rewards.named["gail"].shown[3], [0, 0, 1, 0, 0])


class Mean(Line):
    def loss(self, rows):
        return self(rows).mean()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.fit(rl.BC(Scripted()), recorded(gym.make("CartPole-v1")), 1), "These episodes have"),
        (lambda: rl.fit(rl.PPO(Scripted()), recorded(Scripted()), 1), "a method loss"),
        (lambda: rl.fit(Line(1, 1), (torch.zeros(3, 1), torch.zeros(2)), 1), "same number of rows"),
        (lambda: rl.fit(Line(1, 1), [], 1), "fit needs Episodes"),
        (lambda: rl.fit(Mean(1, 1), torch.zeros(3, 1), 1, progress=False), "one number for each row"),
        (lambda: rl.train(rl.BC(Scripted()), Scripted(), 1, progress=False), "Use rl.fit"),
        (lambda: rl.PPO(Scripted(), rewards={"x": Discriminator("demos/")}), "rl.read_episodes"),
        (lambda: rl.PPO(Absorbing(Scripted()), rewards={"x": Discriminator(recorded(Scripted()))}), "same wrappers"),
        (lambda: rl.PPO(Scripted(), rewards={"x": Discriminator(None, form="logits")}), "Did you mean 'logit'"),
        (lambda: rl.PPO(Scripted(), rewards={"x": Discriminator(recorded(Scripted()), absorbing=True)}), "Wrap it"),
        (
            lambda: rl.PPO(Scripted(), rewards={"x": Discriminator(None, lr=rl.schedules.Linear(1, 0, 9))}),
            "lr must be a finite number",
        ),
        (lambda: rl.DQN(Scripted(), rewards={"x": RND()}), "one critic"),
        (lambda: rl.DQN(Scripted(), rewards={"x": Component("x")}), "no reward components"),
        (lambda: rl.DQN(Scripted(), rewards={}, n_step=3), "n_step=1"),
        (lambda: Absorbing(Everything()), "FlattenObservation"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
