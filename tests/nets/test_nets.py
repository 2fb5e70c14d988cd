import copy
import math

import pytest
import torch
from helpers import Scripted, close

import rlbook as rl


@pytest.mark.parametrize("limit", [0.05, float("inf")])
def test_adam_matches_torch(limit):
    ours = rl.nets.MLP(3, 5, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
    adam, oracle = rl.nets.Adam(ours.parameters(), 0.01, limit), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for _ in range(5):
        norm = adam.minimize((ours(x) - 1).square().mean())
        oracle.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        close(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), limit))
        oracle.step()
    close(ours(x), theirs(x).detach())


def test_adam_follows_the_layout_of_transposed_gradients_and_weights():
    gradient = torch.tensor([[1.0, -1, 1], [1, -1, -1]]).T
    for weight in (torch.zeros(3, 2), torch.zeros(2, 3).T):
        rl.nets.Adam([weight], lr=1.0).step([gradient])
        close(weight, -gradient)


def test_adam_refuses_bad_input_before_it_steps():
    weight = torch.zeros(2, requires_grad=True)
    adam = rl.nets.Adam([weight])
    with pytest.raises(FloatingPointError, match="gradient"):
        adam.minimize(weight.sqrt().sum())
    with pytest.raises(ValueError, match="mean"):
        adam.minimize(weight + 1)
    with pytest.raises(ValueError, match="one gradient per parameter"):
        adam.step([torch.ones(3)])
    assert not weight.any() and adam.count == 0


@pytest.mark.parametrize("hidden", [(), (8,), (8, 4)])
@pytest.mark.parametrize("shared", [False, True])
def test_the_critic_moves_the_policy_only_through_a_shared_torso(shared, hidden):
    model, x = rl.nets.ActorCritic(rl.envs.Spaces.of(Scripted()), hidden, shared=shared), torch.ones(5, 3, 2)
    policy, value = model(x)
    assert value.shape == policy.entropy().shape == (5, 3)
    rl.nets.Adam(model.parameters(), 0.1).minimize(value.sum())
    assert torch.equal(model.policy(x).probs, policy.probs) != (shared and bool(hidden))


def test_the_moments_of_a_dead_unit_never_turn_subnormal():
    weight = torch.zeros(2)
    adam = rl.nets.Adam([weight])
    adam.step([torch.ones(2)])
    for _ in range(1100):  # 0.1 × 0.9^n is subnormal from n = 807 on
        adam.step([torch.tensor([0.0, 1e-20])])
        assert not 0 < adam.mean[0][0] < torch.finfo().tiny
    assert adam.mean[0].tolist() == [0, pytest.approx(1e-20, rel=1e-4, abs=0)]
    close(adam.square[0][0], 0.001 * 0.999**1100)


@pytest.mark.parametrize("kind", [rl.A2C, rl.PPO, rl.TRPO])
def test_the_style_of_the_networks_follows_the_options(kind, tmp_path):
    env, x = rl.make("Pendulum-v1"), torch.tensor([[0.5, -1.0, 2.0]])
    for orthogonal in (True, False):
        agent = kind(env, seed=0, hidden=(8,), activation="relu", orthogonal=orthogonal, initial_log_std=-2)
        close(agent.model.policy(x).std, [[math.exp(-2)]])
        for net in (agent.model.actor, agent.model.critic):
            first, last = net.layers
            close(net(x).detach(), last(first(x).clamp(min=0)).detach())
            assert torch.allclose(first.weight.T @ first.weight, 2 * torch.eye(3), atol=1e-5) == orthogonal
            assert first.bias.any() != orthogonal
    rl.save(agent, path := tmp_path / "agent.safetensors")
    close(rl.load(path).model.value(x).detach(), agent.model.value(x).detach())
    with pytest.raises(ValueError, match="trained with activation=relu"):
        rl.load(path, activation="tanh")


def test_the_style_reaches_shared_layers_and_every_actor():
    shared = rl.PPO(rl.make("CartPole-v1"), seed=0, shared=True, activation="relu").model
    assert shared.embed(torch.eye(4))[0].min() == 0
    turns = rl.PPO(rl.make("rlbook/Cutting-v0"), seed=0, activation="silu", orthogonal=False).model
    nets = [net for net in turns.modules() if isinstance(net, rl.nets.MLP)]
    assert len(nets) > 2 and all(net.activation == "silu" and net.layers[0].bias.any() for net in nets)


def test_weight_decay_matches_torch():
    ours, theirs = (torch.tensor([1.0, -2], requires_grad=True) for _ in range(2))
    adam, oracle = rl.nets.Adam([ours], 0.1, weight_decay=2), torch.optim.Adam([theirs], 0.1, eps=1e-5, weight_decay=2)
    for _ in range(3):
        adam.minimize(ours.sum())
        theirs.grad = torch.ones(2)
        oracle.step()
    close(ours, theirs.detach())


def test_the_dueling_head_centres_over_actions():
    close(rl.nets.dueling(torch.zeros(2), torch.tensor([[1.0, 3], [5, 7]])), [[-1, 1], [-1, 1]])


@pytest.mark.parametrize("continuous", [False, True])
def test_twin_critics_equal_two_networks(continuous):
    critics = rl.nets.Critics(rl.envs.Spaces.of(rl.envs.Probe(continuous=continuous)), (5, 4))
    inputs = torch.randn(1 + continuous, 3, 2, 1).unbind()
    for twin, got in enumerate(critics(*inputs)):
        x = torch.cat(inputs, -1)
        for depth, (weight, bias) in enumerate(zip(critics.weights, critics.biases, strict=True)):
            x = (x.relu() if depth else x) @ weight[twin].T + bias[twin].T
        assert got.shape == ((3, 2) if continuous else (3, 2, 2))
        close(got, x.detach())
    assert not torch.equal(*critics(*inputs))


def test_the_first_critic_alone_gives_the_same_values_and_slopes():
    critics = rl.nets.Critics(rl.envs.Spaces.of(rl.envs.Probe(continuous=True)), (5, 4))
    obs, action = torch.linspace(-1, 1, 6)[:, None], torch.linspace(1, -1, 6)[:, None].requires_grad_()
    alone, together = critics.first(obs, action), critics(obs, action)[0]
    close(alone, together.detach())
    close(*(torch.autograd.grad(q.sum(), action)[0] for q in (alone, together)))


def test_a_target_follows_weights_by_tau_and_copies_buffers():
    source = torch.nn.BatchNorm1d(1)
    target = rl.nets.Target(source)
    source.weight.data.fill_(3), source(torch.tensor([[10.0], [30.0]]))
    target.follow(0.25)
    close([target.net.weight.item(), target.net.running_mean.item()], (1.5, 2))
    target.follow()
    assert target.net.weight == 3 and not target(torch.ones(2, 1)).requires_grad
    assert all(name.startswith("net.") for name in target.state_dict())


def test_a_replaced_layer_is_the_one_that_is_used():
    net = rl.nets.MLP(2, 3, 1)
    for layer in (torch.nn.Linear(3, 4, bias=False), torch.nn.Softmax(-1)):
        net.layers[-1] = layer
        close(net(torch.ones(2)), layer(net.layers[0](torch.ones(2)).tanh()).detach())


@pytest.mark.parametrize("adamw", [False, True])
def test_an_agents_adam_options_are_torchs(adamw):
    options = rl.SAC.options_type(adam_betas=(0.5, 0.8), adam_eps=0.01, weight_decay=0.3, adamw=adamw)
    ours, theirs = (torch.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    adam = options.adam([ours], lr=0.1)
    oracle = (torch.optim.AdamW if adamw else torch.optim.Adam)([theirs], 0.1, (0.5, 0.8), 0.01, 0.3)
    for _ in range(5):
        adam.minimize(ours.sin().sum())
        theirs.grad = theirs.detach().cos()
        oracle.step()
    close(ours, theirs.detach(), 1e-6)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh", "silu"])
def test_critics_computed_together_equal_plain_networks(activation, layer_norm):
    spaces = rl.envs.Spaces.of(rl.make("Pendulum-v1"))
    design = {"activation": activation, "layer_norm": layer_norm}
    critics = rl.nets.Critics(spaces, (5, 4), torso=lambda spaces: torch.nn.Linear(3, 2), **design)
    features, action = torch.linspace(-2, 2, 18).view(6, 3), torch.linspace(-1, 1, 6).view(6, 1)
    for index in range(2):
        plain = rl.nets.MLP(3, 5, 4, 1, **design)
        for layer, weight, bias in zip(plain.layers, critics.weights, critics.biases, strict=True):
            layer.weight.data, layer.bias.data = weight[index], bias[index, :, 0]
        close(critics(features, action)[index], plain(torch.cat([critics.torso(features), action], -1)).detach())
    close(critics.first(features, action), critics(features, action)[0].detach())


def test_layer_norm_bounds_a_networks_output():
    network = rl.nets.MLP(2, 16, 1, activation="relu", layer_norm=True)
    last = network.layers[-1]
    assert network(torch.full((1, 2), 1e6)).abs() <= 4 * last.weight.norm() + last.bias.abs()  # 16 units have length 4
