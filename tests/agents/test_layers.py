"""Networks with torch's ordinary layers and tools: dropout, batch norm, hooks and pruning."""

import pytest
import torch
from helpers import close, same, small, snapshot, trained
from torch import nn
from torch.nn.utils import prune

import rlbook as rl

WITH_TORSO = [rl.A2C, rl.PPO, rl.TRPO, rl.DQN]


def noisy(spaces):
    return nn.Sequential(nn.Linear(spaces.n_features, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))


def readings(agent):
    obs = torch.linspace(-1, 1, 3 * agent.spaces.n_features).view(3, -1)
    found = {"value": agent.value(obs), "one": agent.value(obs[:1])}
    if hasattr(agent, "q"):
        found["q"] = agent.q(obs) if agent.spaces.discrete else agent.q(obs, torch.zeros(3, 1))
    return found | (agent.values(obs) | agent.inspect(obs) if hasattr(agent, "values") else {})


@pytest.mark.parametrize("kind", [*WITH_TORSO, rl.REINFORCE, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC, rl.ACER])
def test_reading_changes_nothing(kind):
    agent, _ = trained(kind, **{"torso": noisy} if kind in WITH_TORSO else {})
    for net in [x for x in agent.modules() if type(x) is rl.nets.MLP]:
        net.layers[0] = nn.Sequential(net.layers[0], nn.Dropout(0.5))
    before, state = snapshot(agent), torch.get_rng_state()
    assert same(readings(agent), readings(agent))
    assert same(before, snapshot(agent)) and torch.equal(state, torch.get_rng_state()) and agent.training


@pytest.mark.parametrize("kind", WITH_TORSO)
@pytest.mark.parametrize("n", [1, 2])
def test_a_seed_repeats_the_run_in_one_call_or_two_and_leaves_torch_alone(kind, n):
    torch.manual_seed(1)
    state, whole = torch.get_rng_state(), trained(kind, n=n, torso=noisy)[0]
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    split, env = trained(kind, n=n, steps=32, torso=noisy)
    rl.train(split, env, 32, watch=[lambda agent: torch.rand(1), readings], progress=False)
    assert same(snapshot(whole), snapshot(split))
    assert any(x.running_mean.any() for x in whole.modules() if isinstance(x, nn.BatchNorm1d))


def test_dropout_is_on_for_ppos_loss_and_off_for_the_policy_that_acts():
    modes = {}

    def note(layer, inputs):
        modes.setdefault(torch.is_grad_enabled(), set()).add(layer.training)

    agent = rl.PPO(env := rl.make("CartPole-v1", 2), **small(rl.PPO, torso=noisy))
    agent.model.torso[2].register_forward_pre_hook(note)
    rl.train(agent, env, 32, progress=False)
    assert modes == {True: {True}, False: {False}}


def test_trpo_takes_its_steps_despite_dropout():
    history = trained(rl.TRPO, torso=noisy)[0].history
    assert history["step_size"].values.all() and history["kl"].values.max() < 0.015


def test_a_target_and_a_fixed_network_never_use_dropout():
    agent, env = trained(rl.DQN, torso=noisy)
    assert torch.equal(*(agent.train().target(torch.ones(2, 4)) for _ in range(2)))
    stream = trained(rewards={"rnd": rl.rewards.RND(torso=noisy, warmup=8)})[0].rewards.named["rnd"]
    batch = rl.Runner(env, seed=0).collect(agent.act, 4)
    assert torch.equal(stream.reward(batch), stream.reward(batch)) and not stream.fixed[0][1].num_batches_tracked


def test_an_agent_that_draws_from_torchs_own_generator_repeats_too():
    class Careless(rl.RandomAgent):
        def act(self, obs, memory, *, explore):
            return torch.randint(2, (len(obs),)), None

    def returns():
        agent = Careless(env := rl.make("CartPole-v1"), seed=0)
        history = rl.train(agent, env, 256, progress=False)
        return [*history["episode_return"].values, *rl.evaluate(agent, env, 3, seed=0).returns]

    state = torch.get_rng_state()
    assert returns() == returns() and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("kind", "task"), [(rl.PPO, None), (rl.DQN, None), (rl.TD3, None), (rl.PPO, "rlbook/Cutting-v0")]
)
def test_every_networks_forward_hook_fires(kind, task):
    agent, env = trained(kind, task)
    kinds = nn.Linear, rl.nets.MLP, rl.nets.Critics, rl.normalizers.RunningMoments
    silent = {x for name, x in agent.named_modules() if isinstance(x, kinds) and "scaler" not in name}
    for module in list(silent):
        module.register_forward_hook(lambda module, inputs, output: silent.discard(module))
    rl.train(agent, env, 32, progress=False)
    assert not silent


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_hook_keeps_the_output_of_its_own_layer(activation):
    net, x, kept = rl.nets.MLP(2, 8, 1, activation=activation), torch.ones(2), []
    net.layers[0].register_forward_hook(lambda module, inputs, output: kept.append(output))
    net(x)
    close(kept[0], (net.layers[0].weight @ x + net.layers[0].bias).detach())


def test_a_pruned_network_trains_and_its_target_must_be_pruned_too(tmp_path):
    agent, env = trained(rl.DQN)
    prune.l1_unstructured(agent.critic.layers[0], "weight", 0.5)
    with pytest.raises(ValueError, match="replaced or pruned"):
        rl.train(agent, env, 32, progress=False)
    agent.target = rl.nets.Target(agent.critic)
    rl.train(agent, env, 128, progress=False)
    agent.target.follow()
    close(agent.target(torch.ones(4)), agent.critic(torch.ones(4)).detach())
    assert (agent.critic.layers[0].weight == 0).sum() == 16
    rl.save(agent, tmp_path / "agent")
    with pytest.raises(ValueError, match="does not fit"):
        rl.load(tmp_path / "agent")
