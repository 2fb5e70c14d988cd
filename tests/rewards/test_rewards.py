"""Reward streams: their returns by hand, and what each of the library's pays for."""

from dataclasses import dataclass

import gymnasium as gym
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv
from helpers import Scripted, close, same, small, snapshot, zeros

import rlbook as rl
from rlbook.envs import Counter, Spaces
from rlbook.rewards import RND, Component, EnvReward, ForwardDynamics, Stream, Streams


@dataclass(kw_only=True, eq=False)
class Flat(Stream):
    amount: float = 1.0

    def reward(self, batch):
        return torch.full(batch.shape, self.amount)


class Split(Counter):
    """Pays 1 a step: 0.75 for living and 0.25 as a prize, but all of it as a prize at the end."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        parts = {"living": 0.0, "prize": 1.0} if terminated else {"living": 0.75, "prize": 0.25}
        return obs, reward, terminated, truncated, {"reward_components": parts}


@pytest.mark.parametrize(("horizon", "following"), [(3, (11, 12, 20)), (4, (11, 12, 20, 21))])
def test_a_stream_that_ignores_ends_bootstraps_from_the_observation_after_the_reset(horizon, following):
    batch = rl.Runner(Counter(3), seed=0).collect(zeros, horizon)
    streams = Streams({"on": Flat(episodic=False, gamma=0.5)}, Spaces.of(Counter()), 0.9, False)

    def value(obs):
        return torch.cat([-obs, obs], -1)

    env, on = streams.signals(batch, value(batch.obs), value(batch.next_obs), value)
    close(on.next_value, following)
    assert (on.discount == 0.5).all() and not on.last.any()
    close(env.next_value[:3], (-11, -12, -13))
    close(env.discount[:3], (0.9, 0.9, 0))


def test_advantages_add_up_by_weights_that_may_follow_a_schedule():
    given = {"env": EnvReward(weight=2), "bonus": Flat(weight=rl.schedules.Linear(1, 0, 100))}
    total, each = Streams(given, Spaces.of(Counter()), 0.9, True).mix([torch.ones(1, 1), torch.full((1, 1), 10.0)], 75)
    close(total, 4.5)
    close(each, (1, 10))


@pytest.mark.parametrize(("kind", "options"), [(rl.PPO, {"epochs": 6}), (rl.A2C, {})])
def test_each_head_finds_its_own_exact_value(kind, options):
    streams = {name: Component(name) for name in ("living", "prize")} | {"on": Flat(episodic=False, gamma=0.75)}

    def task():
        return gym.wrappers.TransformObservation(Split(2), lambda obs: obs % 10, Box(0, 9, (1,)))

    env, lr = rl.make(task, 4), rl.schedules.Linear(0.03, 0, 4000)
    agent = kind(env, seed=0, horizon=7, hidden=(16,), gamma=0.5, lr=lr, rewards=streams, **options)
    rl.train(agent, env, 4000, progress=False)
    right = {"env": (1.5, 1), "living": (0.75, 0), "prize": (0.75, 1), "on": (4, 4)}
    for name, value in agent.values(torch.tensor([[0.0], [1.0]])).items():
        close(value, right.pop(name), 0.1)
    assert not right and set(agent.history["episode_return"].values) == {2}


def test_without_the_envs_stream_its_reward_changes_nothing():
    agents = []
    for pay in (0.0, 7.0):
        env = gym.wrappers.TransformReward(Scripted(), lambda _, pay=pay: pay)
        agents.append(rl.PPO(env, **small(rl.PPO, rewards={"env": None, "rnd": RND(warmup=0)})))
        rl.train(agents[-1], env, 64, progress=False)
    assert same(*map(snapshot, agents))


def taught(stream, obs, next_obs):
    """A stream after 30 batches of these transitions [N, 1], and a function that asks what it pays for others."""

    def batch_of(obs, next_obs):
        rows = {"obs": obs, "next_obs": next_obs, "action": torch.zeros_like(obs), "reward": torch.zeros(obs.shape)}
        return rl.Batch(**rows, terminated=obs < 0, truncated=obs < 0)

    agent = rl.A2C(Scripted(Discrete(4)), seed=0, rewards={"x": stream})
    for _ in range(30):
        agent.rewards.named["x"].learn(batch_of(obs, next_obs), agent.rng)
    return lambda *pair: agent.rewards.named["x"].reward(batch_of(*(torch.tensor([[x]]) for x in pair))).item()


def test_rnd_tires_of_what_it_has_seen_even_by_chance_and_forward_dynamics_does_not():
    obs, next_obs = torch.tensor([[0, 1], [0, 2], [1, 0]]).repeat(40, 1).split(1, 1)  # 0 leads to 1 or 2
    rnd, model = (taught(kind(warmup=0, lr=0.003), obs, next_obs) for kind in (RND, ForwardDynamics))
    assert rnd(0, 3) > 100 * max(rnd(0, 1), rnd(0, 2), rnd(1, 0))
    assert min(model(0, 1), model(0, 2)) > 10 * model(1, 0)


def test_rnd_pays_and_learns_nothing_during_its_warm_up():
    agent = rl.A2C(Scripted(), **small(rl.A2C, rewards={"rnd": RND(warmup=32)}))
    history = rl.train(agent, Scripted(), 64, progress=False)
    assert (history["rnd/reward"].values > 0).tolist() == [False, False, True, True]
    assert history["rnd/loss"].steps.tolist() == [48, 64]


def test_agents_do_not_share_a_stream_and_a_failed_update_restores_it():
    stream, flat = RND(warmup=0), Flat()
    a, b = (rl.A2C(Scripted(), **small(rl.A2C, rewards={"rnd": stream, "flat": flat})) for _ in range(2))
    before = snapshot(b)
    rl.train(a, Scripted(), 32, progress=False)
    assert same(snapshot(b), before) and not list(stream.parameters())
    before, a.rewards.named["flat"].learn = snapshot(a), lambda batch, rng: 1 / 0
    with pytest.raises(ZeroDivisionError):
        rl.train(a, Scripted(), 16, progress=False)
    assert same(snapshot(a), before) and any("rewards.streams.1.optimizer" in name for name in before)


def test_a_stream_of_your_own_is_asked_for_on_loading(tmp_path):
    agent = rl.A2C(Scripted(), seed=0, rewards={"flat": Flat()})
    rl.save(agent, tmp_path / "agent")
    with pytest.raises(ValueError, match=r"'Flat \(custom\)'.*rewards="):
        rl.load(tmp_path / "agent")
    assert same(snapshot(rl.load(tmp_path / "agent", rewards={"flat": Flat()})), snapshot(agent))


def test_a_study_tells_streams_apart(tmp_path):
    def run(amount):
        options = small(rl.A2C, rewards={"flat": Flat(amount=amount)})
        del options["seed"]
        return rl.study(rl.A2C, Scripted, steps=16, seeds=1, episodes=1, options=options, path=tmp_path / "study.json")

    assert run(1.0) == run(1.0)
    with pytest.raises(ValueError, match="rewards was"):
        run(2.0)


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_components_reach_the_batch_from_any_vector_env(mode):
    builders = [lambda: Split(2), lambda: Split(3)]
    env = gym.vector.SyncVectorEnv(builders) if mode is None else AsyncVectorEnv(builders, autoreset_mode=mode)
    batch = rl.Runner(env, seed=0).collect(zeros, 6)
    env.close()
    close(batch.extras["reward/prize"], 0.25 + 0.75 * batch.terminated)
    close(batch.extras["reward/living"] + batch.extras["reward/prize"], batch.reward)


@pytest.mark.parametrize(
    ("env", "streams", "message"),
    [
        (gym.wrappers.TransformReward(Split(), lambda r: 2 * r), {}, "reward 2 in copy 0.*sum to 1"),
        (Split(), {"x": Component("prise")}, "Did you mean 'prize'"),
        (Counter(), {"x": Component("prize")}, "reports none"),
        (Counter(), {"x": RND}, "must be a stream"),
        (Counter(), RND(), "must name its streams"),
        (Counter(), {"env": None}, "nothing to learn from"),
        (Counter(), {"x": type("Odd", (Stream,), {"reward": lambda self, batch: batch.reward[0]})()}, "gave shape"),
    ],
)
def test_bad_streams(env, streams, message):
    with pytest.raises(ValueError, match=message):
        rl.train(rl.A2C(env, rewards=streams), env, 16, progress=False)


def test_a_streams_settings_are_checked():
    with pytest.raises(ValueError, match="share must be"):
        RND(share=0)


@pytest.mark.parametrize("whole", [EnvReward(), None])
def test_the_components_advantages_add_up_to_the_whole_rewards(whole):
    def advantages(streams):
        batch = rl.Runner(Split(3), seed=0).collect(zeros, 8)
        mixer = Streams(streams, Spaces.of(Split()), 0.9, True)
        value = torch.zeros(8, 1, len(mixer)).squeeze(-1)
        return [rl.estimators.gae(*signal, 0.8) for signal in mixer.signals(batch, value, value, None)]

    *_, living, prize = advantages({"env": whole, "living": Component("living"), "prize": Component("prize")})
    close(living + prize, advantages(None)[0])


def test_heads_keep_their_meaning_and_changed_settings_through_a_checkpoint(tmp_path):
    given, path = {"a": Component("living"), "b": Component("prize")}, tmp_path / "agent"
    agent = rl.A2C(Split(), seed=0, rewards=given)
    given["a"].weight, agent.rewards.named["b"].weight = 5, 2
    rl.save(agent, path)
    assert [stream.weight for stream in rl.load(path).rewards.streams] == [1, 0, 2]
    with pytest.raises(ValueError, match="value heads="):
        rl.load(path, rewards=dict(reversed(given.items())))


def test_a_stream_of_your_own_keeps_its_settings_or_is_refused():
    class Loud(Flat):
        def __init__(self, factor):
            super().__init__()
            self.factor, self.net = factor, torch.nn.Identity()

    class Untyped(Flat):
        weight = 0.1

    assert rl.A2C(Counter(), rewards={"x": Loud(5)}).rewards.named["x"].factor == 5
    with pytest.raises(ValueError, match="sets weight, which would be ignored"):
        Untyped()


def test_a_step_that_forgets_its_components_is_noticed():
    class Forgetful(Split):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {} if result[2] else info

    with pytest.raises(ValueError, match="sum to 0"):
        rl.Runner(Forgetful(3), seed=0).collect(zeros, 3)
