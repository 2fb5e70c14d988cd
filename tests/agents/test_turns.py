"""Envs with actors, under the one PPO and the one A2C."""

import copy
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from actors import ANSWER, ASK, Motley, Relay
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Scripted, close, same, small, snapshot
from structure import recording

import rlbook as rl
from rlbook.envs import Actor, Conditional, Move, Spaces, TurnEnv
from rlbook.envs.serialized import space_from_json, space_to_json
from rlbook.rewards import RND, OwnReward, own_rewards


def highest(obs, memory, *, explore):
    count = len(obs["actor"])
    return {"ask": torch.full((count,), 1), "answer": torch.full((count,), 2)}, None


def collected(env, horizon=16):
    return rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, horizon)


@pytest.mark.parametrize("kind", [None, "async", *AutoresetMode])
def test_a_row_is_a_substep_and_only_env_time_discounts(kind):
    def build():  # in same-step mode, gymnasium loses the final observation of an env that reuses its array
        return gym.wrappers.TransformObservation(Relay(steps=2, elapsed=2), copy.deepcopy, None)

    env = rl.make(build, 2, backend=kind or "sync") if kind in (None, "async") else None
    if env is None:
        env = (AsyncVectorEnv if kind == AutoresetMode.SAME_STEP else SyncVectorEnv)([build] * 2, autoreset_mode=kind)
    batch = rl.Runner(env, seed=0).collect(highest, 5).map(lambda x: x[:, 1:])
    env.close()
    close(batch.obs["actor"], [0, 1, 0, 1, 0])
    close(batch.obs["ask"], [10, 0, 20, 0, 10])
    close(batch.next_obs["ask"], [0, 20, 0, 30, 0])
    close(batch.discount(0.5), [1, 0.25, 1, 0.25, 1])
    close(batch.reward, [0, 3, 0, 3, 0])
    close(batch.extras["reward/ask_0"], [0, 1, 0, 1, 0])


def test_an_env_that_says_nothing_of_time_has_no_elapsed():
    assert collected(Scripted()).elapsed is None


@pytest.mark.parametrize(("own", "wanted"), [(False, [4.5, 4.5, 3, 3]), (True, [1.5, 3, 1, 2])])
def test_the_advantage_by_hand(own, wanted):
    env = Relay(steps=2, terminates=True)
    agent = rl.PPO(env, seed=0, gamma=0.5, scale_reward=False, rewards=own_rewards(env) if own else None)
    batch = rl.Runner(env, seed=0).collect(highest, 4)
    zero = torch.zeros_like(agent.model.value(agent.encode(batch.obs)))
    signals = agent.rewards.signals(batch, zero, zero, None)
    close(agent.rewards.mix([rl.estimators.gae(*signal, 1.0) for signal in signals], 0)[0], wanted)


@pytest.mark.parametrize("critic_per_substep", [False, True])
def test_a_probe_learns_each_actors_action_and_value(critic_per_substep):
    env = rl.make(Relay, 8, steps=1, terminates=True)
    options = {"horizon": 8, "lr": 0.01, "epochs": 4, "hidden": (16,), "critic_per_substep": critic_per_substep}
    agent = rl.PPO(env, seed=0, rewards=own_rewards(env), **options)
    rl.train(agent, env, 2048, progress=False)
    obs = Relay().reset()[0]
    assert rl.evaluate(agent, env, 2, seed=0).mean == 3
    close(list(agent.values(obs).values()), [3, 1, 2], 0.2)


@pytest.mark.parametrize("options", [{}, {"torso": "fullyconv", "critic_per_substep": True}, {"own": True}], ids=str)
@pytest.mark.parametrize(("kind", "per_key"), [(rl.PPO, False), (rl.PPO, True), (rl.A2C, None)])
def test_the_first_minibatch_has_the_log_probabilities_that_were_drawn_from(kind, per_key, options):
    env, options, gaps = rl.make(Motley, 3), dict(options), {}
    rewards = own_rewards(env) | {"rnd": RND(warmup=8)} if options.pop("own", False) else None

    def score_loss(log_prob, advantage):
        gaps[agent.steps] = (log_prob - agent.batch.extras["log_prob"]).abs().max()
        return rl.losses.score_loss(log_prob, advantage)

    def policy_loss(ratio, advantage, clip):
        gaps.setdefault(agent.steps, ratio.log().abs().max() + agent.gap)
        return rl.losses.clipped_surrogate(ratio, advantage, clip)

    class Watched(recording(kind)):
        def minibatches(self, data, *rest):
            old = data[-5] if data[-4] is None else sum(data[-4])  # the old log-probabilities, whole or by key
            self.gap = (old - self.batch.extras["log_prob"]).abs().max()
            return super().minibatches(data, *rest)

    hooks = {"policy_loss": policy_loss, "clip_per_key": per_key, "epochs": 2}
    hooks = hooks if kind is rl.PPO else {"score_loss": score_loss}
    agent = Watched(env, **small(kind, horizon=8, lr=0.003, rewards=rewards, **options, **hooks))
    for name, weight in agent.model.named_parameters():
        weight.data *= 30 if "actor" in name and weight.abs().max() < 0.011 else 1
    rl.train(agent, env, 72, progress=False)
    assert len(gaps) == 3 and max(gaps.values()) < 2e-4


@pytest.mark.parametrize("critic_per_substep", [False, True])
def test_a_policy_reads_only_its_own_observation_and_a_critic_also_the_state(critic_per_substep):
    agent = rl.PPO(Motley(), seed=0, critic_per_substep=critic_per_substep)
    batch, parts = collected(Motley(), 40), agent.spaces.parts
    features = agent.encode(batch.obs).requires_grad_()
    policy, value = agent.model(features)

    def read(output, actor):
        (gradient,) = torch.autograd.grad(output[batch.obs["actor"] == actor].sum(), features, retain_graph=True)
        return {path[0] for path, part in parts.items() if gradient[..., part.where].any()} - {"actor", "action_mask"}

    for actor, substep in enumerate(["click", "push", "push"]):
        assert read(policy.log_prob(batch.action), actor) == {substep}
        assert read(value, actor) == {substep, "state"}


def test_only_the_acting_policy_and_its_used_arguments_count():
    agent, batch = rl.PPO(Motley(), seed=0, initial_log_std=0), collected(Motley(), 60)
    policy, clicks = agent.model.policy(agent.encode(batch.obs)), batch.obs["actor"] == 0
    terms = policy.log_probs(batch.action)
    assert torch.equal(terms["push",] != 0, ~clicks)
    assert torch.equal(terms["click", "pixel"] != 0, clicks & (batch.action["click"]["function"] == 1))
    close(policy.entropy()[~clicks].unique(), 1.4189)


def test_rivals_whose_rewards_sum_to_zero_keep_a_sane_scale():
    env = moving(Move(ASK, {ASK: 1.0, ANSWER: -1.0}, 1, terminated=True))
    agent, batch = rl.PPO(env, seed=0, rewards=own_rewards(env)), collected(env)
    signals = agent.signals(batch, (agent.encode(batch.obs),), torch.zeros(16, 1, 3))
    close([signal.reward.mean() for signal in signals], [0, 10, -10])


def test_each_key_gets_its_own_clip():
    seen = []

    def policy_loss(ratio, advantage, clip):
        seen.append(ratio.detach())
        return rl.losses.clipped_surrogate(ratio, advantage, clip)

    def weights(**options):
        seen.clear()
        agent = rl.PPO(
            Motley(), **small(rl.PPO, lr=0.03, horizon=32, target_kl=None, policy_loss=policy_loss, **options)
        )
        rl.train(agent, Motley(), 32, progress=False)
        return torch.cat([weight.flatten() for weight in agent.parameters()]).detach()

    # While every ratio is 1, the sum of the keys' gradients is the joint gradient.
    close(weights(epochs=1), weights(epochs=1, clip_per_key=True), 1e-4)
    assert len(seen) == 3
    assert (weights(epochs=4, clip=0.01) - weights(epochs=4, clip=0.01, clip_per_key=True)).abs().max() > 0.01


def test_the_normaliser_ignores_the_turns_that_a_substep_sat_out():
    agent = rl.A2C(Motley(), **small(rl.A2C, horizon=200))
    rl.train(agent, Motley(), 200, progress=False)
    where = agent.spaces.parts["push",].where
    close(agent.obs_moments.mean[where], [101, 101], 0.15)
    close(agent.obs_moments.var[where], [1 / 3, 1 / 3], 0.1)


@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C])
def test_metrics_by_actor_and_a_checkpoint(kind, tmp_path):
    env = rl.make(Relay, 2)
    agent = kind(env, **small(kind, lr=1e-9, rewards=own_rewards(env), critic_per_substep=True))
    history = rl.train(agent, env, 32, progress=False)
    close([history[f"{actor}/entropy"].values[0] for actor in (ASK, ANSWER)], np.log([2, 3]), 0.01)
    close(history["entropy"].values, np.log(6) / 2, 0.01)
    close(history["ask_0/reward"].values, 0.25, 0.2)
    rl.save(agent, tmp_path / "agent")
    loaded, obs = rl.load(tmp_path / "agent"), Relay().reset()[0]
    assert same(snapshot(loaded), snapshot(agent)) and loaded.predict(obs) == agent.predict(obs)
    assert rl.train(loaded, env, 32, progress=False)["answer_0/reward"].steps.tolist() == [32, 64]


def test_the_spaces_survive_json():
    read = space_from_json(json.loads(json.dumps(space_to_json(Motley().action_space))))
    assert read == Motley().action_space and read.actors == Motley().actors and read["click"].used


def test_the_inspector_shows_only_the_acting_policy():
    steps = rl.play(rl.PPO(gym.make("rlbook/Cutting-v0"), seed=0), "rlbook/Cutting-v0", seed=0, max_steps=2).steps
    shown = [{name for name in step if name.startswith("chances")} for step in steps]
    assert shown == [{"chances choose"}, {"chances cut saw", "chances cut turn"}]


@pytest.mark.parametrize("kind", [rl.REINFORCE, rl.TRPO])
def test_the_other_on_policy_agents_run_too(kind):
    env = rl.make(Motley, 2)
    assert len(rl.train(kind(env, **small(kind)), env, 64, progress=False)["episode_return"])


def test_replay_keeps_env_time():
    batch = rl.Runner(Relay(elapsed=2), seed=0).collect(highest, 4)
    transitions, segments = rl.replay.Replay(8, gamma=0.5, n_step=2), rl.replay.SegmentReplay(8, 4)
    transitions.add(batch), segments.add(batch)
    read = transitions.read(np.arange(2))
    close(read.reward, [3, 3]), close(read.discount, [0.25, 0.25])
    close(segments.sample(1).discount(0.5), [1, 0.25, 1, 0.25])


def test_a_nested_conditional_counts():
    inner = Conditional({"kind": Discrete(2), "size": Discrete(3)}, used={"size": ("kind", [1])})
    assert Spaces(Discrete(1), Dict(arm=inner)).used["arm", "size"][0] == ("arm", "kind")
    with pytest.raises(ValueError, match="itself a Conditional"):
        Spaces(Discrete(1), Conditional({"go": Discrete(2), "arm": inner}, used={"arm": ("go", [1])}))


def moving(move):
    return type("Odd", (Relay,), {"move": lambda self, actor, action: move})()


def training(env, **options):
    return rl.train(rl.A2C(env, **options), env, 16, progress=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: collected(moving(Move(Actor("ask", 1)))), r"agent=1\) is not an actor.*Actor\('ask', 0\)"),
        (lambda: collected(moving(Move("ask"))), "'ask' is not an actor"),
        (lambda: collected(moving(Move(ASK, {Actor("tell"): 1}))), "'tell'.* is not an actor"),
        (lambda: collected(moving((ASK, 1.0))), "must return rl.envs.Move"),
        (lambda: collected(moving(Move(ASK, elapsed=-1))), "took the time -1"),
        (lambda: Relay().step(1), r"turn of ask_0, so step needs \{'ask': action\}"),
        (lambda: TurnEnv({"a": Discrete(2)}, {"b": Discrete(2)}), "one space of each kind"),
        (lambda: TurnEnv({"state": Discrete(2)}, {"state": Discrete(2)}), "a string other than"),
        (lambda: TurnEnv({"ask": Discrete(2)}, {"ask": Discrete(2)}, {"asc": 2}), "Did you mean 'ask'"),
        (lambda: TurnEnv({"a": Dict(action_mask=MultiBinary(2))}, {"a": Discrete(2)}), "only a mask"),
        (lambda: rl.PPO(gym.wrappers.FlattenObservation(Relay())), "whose turn it is"),
        (lambda: rl.PPO(Relay(), memory="gru"), "Leave out `memory`"),
        (lambda: rl.PPO(Relay(), torso="cnn"), "needs an image"),
        (lambda: rl.PPO(Relay(), rewards={"x": OwnReward("ask")}), "Did you mean 'ask_0'"),
        (lambda: rl.PPO(Scripted(), critic_per_substep=True), "needs an env with actors"),
        (lambda: own_rewards(Scripted(Box(0, 1))), "need an env with actors"),
        (lambda: training(Relay(by_actor=False), rewards=own_rewards(Relay())), "rewards only the team"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
