"""What the agents with a replay must get right, beyond learning the probes."""

import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward
from helpers import OFF_POLICY, Scripted, close, same, small, snapshot, tasks_of, trained

import rlbook as rl
from rlbook.envs import Counter, Probe
from rlbook.schedules import Linear

STEPPERS = [kind for kind in OFF_POLICY if kind is not rl.ACER]


def weights(module):
    return {name: weight.detach().clone() for name, weight in module.named_parameters()}


def reloaded(agent, tmp_path, replay=False, **options):
    rl.save(agent, tmp_path / "agent", replay=replay)
    return rl.load(tmp_path / "agent", **options)


def spy(calls):
    def td_target(*arguments):
        calls.append(arguments)
        return rl.estimators.td_target(*arguments)

    return td_target


@pytest.mark.parametrize("kind", OFF_POLICY)
def test_a_budget_below_the_warm_up_warns_and_learns_nothing(kind):
    env = rl.make(tasks_of(kind)[0], 2)
    agent = kind(env, **small(kind, warmup=90, capacity=32))
    before = weights(agent)
    with pytest.warns(UserWarning, match="nothing in 64 steps: its warm-up needs 90"):
        rl.train(agent, env, 64, progress=False)
    assert same(before, weights(agent))
    with warnings.catch_warnings(action="error"):
        rl.train(agent, env, 1, progress=False)  # one whole update is enough
    assert not same(before, weights(agent))


@pytest.mark.parametrize(("n", "given", "right"), [(1, None, 8), (3, None, 24), (3, 5, 10)])
@pytest.mark.parametrize("kind", STEPPERS)
def test_td_target_is_called_once_per_gradient_step(kind, n, given, right):
    calls = []
    options = {"horizon": 4, "warmup": 0, "gradient_steps": given, "gradient_period": 1}
    trained(kind, n=n, steps=8 * n, td_target=spy(calls), **options)
    assert len(calls) == right and all(len(x) == 8 and not x.requires_grad for call in calls for x in call)
    assert {x.ndim for call in calls for x in call} == {2 if kind is rl.QRDQN else 1}


@pytest.mark.parametrize("kind", OFF_POLICY)
def test_the_scale_of_the_rewards_changes_only_the_units(kind):
    def run(factor):
        env = TransformReward(Probe("action", kind.actions == "bounded"), lambda reward: factor * reward)
        agent = kind(env, **small(kind))
        rl.train(agent, env, 48, progress=False)
        return agent.value(torch.ones(1)) / factor

    close(run(1024), run(1 / 1024), 1e-3)


@pytest.mark.parametrize("kind", STEPPERS)
def test_the_warm_up_covers_the_actions_evenly(kind):
    env = Probe(continuous=kind.actions == "bounded")
    action = kind(env, seed=0).act(torch.zeros(4000, 1), None, explore=True)[0].float()
    close([action.mean(), action.std()], (0, 3**-0.5) if env.continuous else (0.5, 0.5), 0.03)


@pytest.mark.parametrize("kind", OFF_POLICY)
def test_an_agent_loaded_without_its_replay_refills_it_first(kind, tmp_path):
    agent, env = trained(kind, warmup=64, **{"target_period": 1000} if kind in (rl.DQN, rl.QRDQN) else {})
    assert len(reloaded(agent, tmp_path, replay=True).replay) == 64
    assert len(rl.load(tmp_path / "agent", replay=False).replay) == 0
    loaded = reloaded(agent, tmp_path)
    with pytest.warns(UserWarning, match="warm-up needs 64"):
        rl.train(loaded, env, 32, progress=False)
    assert same(weights(agent), weights(loaded)) and not getattr(loaded, "warming_up", False)
    rl.train(loaded, env, 32, progress=False)
    assert not same(weights(agent), weights(loaded))


def test_a_replay_that_does_not_fit_changes_nothing(tmp_path):
    rl.save(trained(rl.ACER)[0], tmp_path / "agent", replay=True)
    other = trained(rl.ACER, horizon=8, seed=1)[0]
    before = snapshot(other)
    with pytest.raises(ValueError, match="replay=False"):
        rl.load(tmp_path / "agent", into=other)
    assert same(before, snapshot(other)) and len(other.replay) == 64


def test_dqn_with_everything_trains_on_alike_after_loading(tmp_path):
    agent = trained(rl.DQN, steps=96, dueling=True, n_step=3, prioritized=True, target_period=50)[0]
    loaded = reloaded(agent, tmp_path, replay=True)
    for each in (agent, loaded):
        rl.train(each, rl.make("CartPole-v1", 2), 128, progress=False)
    assert same(snapshot(agent), snapshot(loaded))


def sync_times(agent, env, steps):
    times = []
    agent.target.follow = lambda tau: times.append((agent.steps, tau))
    rl.train(agent, env, steps, progress=False)
    return times


def test_a_sync_need_not_fall_on_an_update(tmp_path):
    agent = rl.DQN(Counter(), **small(rl.DQN, horizon=4, target_period=10))
    # The syncs of steps 10, 20 and 30 copy the weights that were learned at steps 8, 16 and 28.
    assert sync_times(agent, Counter(), 32) == [(8, 1), (16, 1), (28, 1)]
    assert sync_times(reloaded(agent, tmp_path), rl.make(Counter, 2), 32) == [(32, 1), (48, 1), (56, 1)]


def test_polyak_averaging_runs_per_transition_whatever_the_copies():
    env = rl.make(Counter, 3)
    close(sync_times(rl.DQN(env, **small(rl.DQN, horizon=1, tau=0.5, warmup=0)), env, 3), (0, 0.875))


def test_epsilon_goes_on_after_loading(tmp_path):
    agent, env = trained(rl.DQN, n=1, horizon=100, steps=500, epsilon=Linear(1, 0.1, 1000))
    loaded = reloaded(agent, tmp_path)
    close(rl.train(loaded, env, 1, progress=False)["epsilon"].values[-1], 0.55)
    obs = torch.zeros(4000, 4)
    close((loaded.act(obs, None)[0] != loaded.predict(obs[0])).float().mean(), 0.46 / 2, 0.03)


@pytest.mark.parametrize(("double", "right"), [(True, 3.0), (False, 7.0)])
def test_double_q_lets_the_online_network_choose(double, right):
    calls = []
    agent = rl.DQN(Counter(), **small(rl.DQN, hidden=(), target_period=100, double=double, td_target=spy(calls)))
    for net, values in [(agent.critic, [2.0, 1]), (agent.target.net, [3.0, 7])]:
        net.layers[0].weight.data.zero_(), net.layers[0].bias.data.copy_(torch.tensor(values))
    rl.train(agent, Counter(), 1, progress=False)
    close(calls[0][1], [right] * 8)


def test_n_step_returns_do_not_cross_an_evaluation():
    env = Counter(8)
    agent = rl.DQN(env, **small(rl.DQN, horizon=3, n_step=3, warmup=0, gamma=1))
    rl.train(agent, env, 3, progress=False), rl.evaluate(agent, env, 1), rl.train(agent, env, 3, progress=False)
    close(agent.replay.read(torch.arange(6).numpy()).reward, (3, 2, 1, 3, 2, 1))


def test_each_copy_has_its_own_ornstein_uhlenbeck_state():
    env = SyncVectorEnv([lambda length=length: Scripted(action=Box(-1, 1, (1,)), length=length) for length in (1, 9)])
    agent, runner = rl.DDPG(env, noise="ou", noise_std=0, warmup=0), rl.Runner(env)
    runner.collect(lambda obs, memory, explore: (torch.zeros(2, 1), torch.ones(2, 1)), 1)
    batch = runner.collect(agent.act, 1)
    close(batch.action - agent.act(batch.obs[0], None, explore=False)[0], (0, 0.85))


@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_noise_has_its_deviation_and_its_memory(noise, correlation):
    agent, obs = rl.DDPG(Probe(continuous=True), seed=0, noise=noise, noise_std=0.1, warmup=0), torch.zeros(4000, 1)
    now = None
    for _ in range(30):
        before, now = now, agent.act(obs, now)[1]
    close(now.std(), 0.1 / math.sqrt(1 - correlation**2), 0.01)
    close(torch.corrcoef(torch.cat([before, now], 1).T)[0, 1], correlation, 0.05)


def test_td3s_delay_runs_on_across_calls_and_checkpoints(tmp_path):
    agent, env = trained(rl.TD3, n=1, steps=1, horizon=1, gradient_steps=1, warmup=0)
    assert same(weights(agent.target_critics), weights(rl.TD3(env, **vars(agent.options)).target_critics))
    for _ in range(5):
        agent = reloaded(agent, tmp_path)
        rl.train(agent, env, 1, progress=False)
    assert (agent.critic_optimizer.count, agent.actor_optimizer.count) == (6, 3)


@pytest.mark.parametrize("kind", [rl.SAC, rl.DiscreteSAC])
def test_a_tuned_alpha_moves_on_after_loading_and_a_fixed_one_stays(kind, tmp_path):
    agent, env = trained(kind)
    loaded = reloaded(agent, tmp_path)
    rl.train(loaded, env, 32, progress=False)
    assert loaded.temperature.log_alpha < agent.temperature.log_alpha < math.log(agent.options.initial_alpha)
    close(trained(kind, alpha=0.3)[0].history["alpha"].values, (0.3, 0.3))


@pytest.mark.parametrize(
    ("kind", "target"), [(rl.DiscreteSAC, math.log(2)), (rl.DiscreteSAC, -1), (rl.DiscreteSAC, 0), (rl.SAC, 0.69)]
)
def test_an_entropy_target_out_of_reach_is_refused(kind, target):
    with pytest.raises(ValueError, match="out of the policy's reach"):
        kind(Probe(continuous=kind is rl.SAC), target_entropy=target)


@pytest.mark.parametrize("kind", STEPPERS)
def test_a_failed_gradient_step_is_undone_with_its_targets_and_counters(kind):
    calls = []

    def shaky(reward, next_value, discount):
        calls.append(None)
        return reward + discount * next_value * (math.nan if len(calls) == 11 else 1)

    agent, env = trained(kind, td_target=shaky, tau=0.5)
    before = snapshot(agent)
    with pytest.raises(FloatingPointError, match="td_target=shaky"):
        rl.train(agent, env, 32, progress=False)
    assert same(before, snapshot(agent))
    rl.train(agent, env, 32, progress=False)
    assert agent.steps == 96


def test_acer_stores_the_chances_that_it_acted_by():
    agent = rl.ACER(Probe(), seed=0, hidden=(), epsilon=0.2)
    agent.actor.layers[0].bias.data = torch.tensor([0.9, 0.1]).log()
    action, _, extras = agent.act(torch.zeros(4000, 1), None)
    close(extras["behavior"][0], (0.82, 0.18)), close(action.float().mean(), 0.18, 0.02)


def test_acer_survives_a_policy_that_has_become_certain():
    agent, env = trained(rl.ACER)
    agent.actor.layers[-1].bias.data.copy_(torch.tensor([200.0, -200]))
    assert rl.train(agent, env, 64, progress=False)["entropy"].values[-1] == 0


def test_a_target_left_with_a_replaced_network_is_refused():
    agent = rl.DQN(Counter(), **small(rl.DQN))
    agent.critic = rl.nets.QNetwork(agent.spaces, (3,))
    with pytest.raises(ValueError, match=r"agent\.optimizer = "):
        rl.train(agent, Counter(), 40, progress=False)
    agent.optimizer = rl.nets.Adam(agent.critic.parameters())
    with pytest.raises(ValueError, match=r"agent\.target = "):
        rl.train(agent, Counter(), 40, progress=False)
    agent.target = rl.nets.Target(agent.critic)
    assert "q" in rl.train(agent, Counter(), 40, progress=False)


@pytest.mark.parametrize(("kind", "hook"), [(rl.DQN, "td_target"), (rl.ACER, "retrace")])
def test_the_reward_scale_takes_in_the_batch_of_an_undone_update(kind, hook):
    default, pay = getattr(kind.options_type, hook), [0.01]
    env = TransformReward(Counter(), lambda _: pay[0])

    def interrupted(*arguments):
        if pay[0] == 100:
            raise KeyboardInterrupt
        return default(*arguments)

    agent = kind(env, **small(kind, **{hook: interrupted}))
    rl.train(agent, env, 40, progress=False)
    pay[0] = 100
    with pytest.raises(KeyboardInterrupt):
        rl.train(agent, env, 40, progress=False)
    assert agent.scaler.scale < 0.1
    pay[0] = 0.01
    rl.train(agent, env, 1, progress=False)
    assert agent.scaler.scale > 10


def test_updates_by_hand_end_the_warm_up_and_move_the_target():
    agent, runner = rl.DQN(Counter(), **small(rl.DQN, target_period=8)), rl.Runner(Counter(), seed=0)
    before = agent.target(torch.ones(1))
    for _ in range(10):
        agent.update(runner.collect(agent.act, 4))
    assert not agent.warming_up and not torch.equal(agent.target(torch.ones(1)), before)


@pytest.mark.parametrize("kind", [rl.DDPG, rl.TD3, rl.SAC])
def test_q_takes_arrays_and_refuses_the_envs_own_scale(kind):
    agent = kind(rl.make("Pendulum-v1"), **small(kind))
    assert agent.q(np.zeros(3), np.array([0.5])) == agent.q(torch.zeros(3), torch.tensor([0.5]))
    with pytest.raises(ValueError, match=r"on \[−1, 1\].*reach 2"):
        agent.q(np.zeros(3), [2.0])


def test_loading_keeps_the_critics_units_and_a_replay_that_it_does_not_replace(tmp_path):
    agent, path = rl.DQN(Counter(), **small(rl.DQN)), tmp_path / "agent"
    rl.train(agent, Counter(), 40, progress=False)
    rl.save(agent, path, replay=True)
    with pytest.raises(ValueError, match="trained with scale_reward=True"):
        rl.load(path, scale_reward=False)
    with pytest.raises(ValueError, match="does not fit this ACER"):
        rl.load(path, into=rl.ACER(Counter()))
    rl.train(agent, Counter(), 40, progress=False)
    assert rl.load(path, into=agent, replay=False).replay.added == 2 * agent.steps
    assert rl.load(path, into=agent).replay.added == agent.steps


def test_a_replay_takes_memory_only_as_rows_come():
    agent = rl.DQN(Counter(), **small(rl.DQN, capacity=10**12))
    rl.train(agent, Counter(), 40, progress=False)
    assert len(pickle.dumps(agent.replay)) < 10_000


@pytest.mark.parametrize("kind", [rl.DQN, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC])
def test_images_go_through_a_torso_that_learns_and_is_saved(kind, tmp_path):
    env = Scripted(Box(0, 255, (1, 6, 6), np.uint8), Box(-1, 1, (2,)) if kind.actions == "bounded" else None)
    agent = kind(env, **small(kind))
    before = {name: x.clone() for name, x in agent.named_parameters() if "torso" in name and x.ndim == 4}
    rl.train(agent, env, 128, progress=False)
    assert before and not [name for name, x in before.items() if torch.equal(x, agent.get_parameter(name))]
    rl.save(agent, tmp_path / "agent")
    assert same(snapshot(rl.load(tmp_path / "agent")), snapshot(agent))


@pytest.mark.parametrize(("copies", "horizon", "period"), [(1, 1, 8), (4, 4, 8), (3, 1, 2), (5, 2, 1)])
def test_gradient_steps_keep_their_period_on_any_number_of_copies(copies, horizon, period):
    options = {"horizon": horizon, "gradient_steps": None, "gradient_period": period, "warmup": 0}
    assert trained(rl.DQN, steps=240, n=copies, **options)[0].optimizer.count == 240 // period


def test_dqn_with_a_network_of_ones_own(tmp_path):
    def network(spaces):
        return torch.nn.Linear(spaces.n_features, spaces.n_actions)

    agent, env = trained(rl.DQN, model=network)
    rl.save(agent, tmp_path / "agent")
    assert same(snapshot(rl.load(tmp_path / "agent", model=network)), snapshot(agent))
    with pytest.raises(ValueError, match="pass it again"):
        rl.load(tmp_path / "agent")
    for options, words in [
        ({"model": network(agent.spaces)}, "a class or function"),
        ({"model": lambda spaces: torch.nn.Linear(4, 3)}, r"Q \[N, 2\]"),
        ({"model": network, "dueling": True}, "whole network"),
    ]:
        with pytest.raises(ValueError, match=words):
            rl.DQN(env, **options)


def test_the_forward_kl_revives_an_action_that_the_policy_has_dropped():
    def gradient(forward_kl):
        agent = rl.DiscreteSAC(Counter(), **small(rl.DiscreteSAC, hidden=(), forward_kl=forward_kl))
        bias = agent.actor.layers[0].bias
        bias.data.copy_(torch.tensor([30.0, 0.0]))
        loss, _ = agent._actor_loss(
            torch.zeros(1, agent.spaces.n_features), torch.tensor([[0.0, 2 * math.log(3)]]), 2.0
        )
        return torch.autograd.grad(loss, bias)[0]

    close(gradient(False), (0, 0))
    close(gradient(True), (0.75, -0.75))  # π − softmax(Q / α) = (1, 0) − (¼, ¾)


def test_td3s_pull_reaches_an_actor_that_the_tanh_hides_from_the_critic():
    def gradient(weight):
        agent = rl.TD3(Probe(continuous=True), **small(rl.TD3, hidden=(), saturation_weight=weight))
        bias = agent.actor.layers[0].bias
        bias.data.fill_(20.0)
        return torch.autograd.grad(agent._actor_loss(torch.zeros(3, 1)), bias)[0]

    close(gradient(0), 0)
    close(gradient(0.25), 2 * 0.25 * 20)


def test_discrete_sacs_target_entropy_follows_its_fraction_unless_it_is_given():
    def target_after(steps, **options):
        agent = rl.DiscreteSAC(env := rl.make("Acrobot-v1"), warmup=8, seed=0, **options)
        agent.steps = steps
        rl.train(agent, env, 16, progress=False)
        return agent.temperature.target_entropy / np.log(3)

    assert [target_after(steps) for steps in (0, 50_000, 200_000)] == pytest.approx([0.5, 0.375, 0.25], abs=1e-3)
    assert target_after(200_000, target_entropy=0.9 * np.log(3)) == pytest.approx(0.9)
    with pytest.raises(ValueError, match="below 1"):
        target_after(0, entropy_fraction=1.0)
