import copy
import dataclasses
import inspect
import math
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import LEARNERS, TASKS, CellAgent, close, same, small, snapshot, tasks_of, trained

import rlbook as rl
from rlbook.schedules import Linear
from rlbook.state.tensors import tensors_of

HOOKS = [
    pytest.param(kind, x.name, x.default, task, id=f"{kind.__name__}-{x.name}-{task}")
    for kind in LEARNERS
    for task in tasks_of(kind)
    for x in dataclasses.fields(kind.options_type)
    if "hook" in x.metadata
]


@pytest.mark.parametrize(("kind", "name", "default", "task"), HOOKS)
def test_a_wrapped_hook_gives_identical_weights_and_a_sabotaged_one_does_not(kind, name, default, task):
    plain = snapshot(trained(kind, task)[0])
    assert same(plain, snapshot(trained(kind, task, **{name: lambda *x: default(*x)})[0]))
    assert not same(plain, snapshot(trained(kind, task, **{name: lambda *x: -default(*x)})[0]))


@pytest.mark.parametrize(("kind", "name", "default", "task"), HOOKS)
def test_a_hook_of_the_wrong_shape_is_named_with_both_shapes(kind, name, default, task):
    def my_answer(*arguments):
        return default(*arguments)[..., None]

    with pytest.raises(ValueError, match=rf"{name}=my_answer returned shape \[(.+), 1\], but the agent needs \[\1\]"):
        trained(kind, task, **{name: my_answer})


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda ratio, advantage, clip: None, "`return` missing"),
        (lambda ratio, advantage, clip: advantage, "no gradient"),
        (lambda ratio, advantage: ratio, r"function of \(ratio, advantage, clip\)"),
        (0.2, "must be a function"),
    ],
)
def test_other_bad_hooks(hook, message):
    with pytest.raises(ValueError, match=message):
        trained(policy_loss=hook)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 1.5},
        {"gamma": math.nan},
        {"gamma": "0.9"},
        {"lam": Linear(0.1, 1.2, 10)},
        {"lr": 0},
        {"gamma": lambda step: 0.1},
        {"clip": -1},
        {"epochs": 2.5},
        {"epochs": True},
        {"horizon": 0},
        {"hidden": 64},
        {"hidden": (64, 0)},
        {"seed": -1},
        {"normalize_obs": "no"},
        {"device": "abacus"},
        {"entropy_weight": math.inf},
        {"tau": 0},
        {"warmup": -1},
        {"capacity": 0},
        {"gradient_steps": 0},
        {"epsilon": 1.5},
        {"noise": "pink"},
        {"alpha": 0},
        {"alpha": "auto"},
        {"max_kl": -0.1},
        {"activation": "ReLU"},
        {"orthogonal": 1},
        {"initial_log_std": math.inf},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_named(options):
    (name,) = options
    owners = [kind for kind in LEARNERS if name in inspect.signature(kind).parameters]
    assert owners
    for kind in owners:
        with pytest.raises(ValueError, match=name):
            kind(rl.make(tasks_of(kind)[0]), **options)


def test_an_unknown_option_gets_a_suggestion():
    with pytest.raises(TypeError, match=r"PPO has no option 'gama'. Did you mean 'gamma'"):
        rl.PPO(rl.envs.Counter(), gama=0.9)


@pytest.mark.parametrize("kind", [rl.RandomAgent, *LEARNERS])
def test_every_option_is_checked_and_shown_in_the_signature(kind):
    options = kind(rl.make(tasks_of(kind)[0])).options
    assert len(vars(options)) - len(options.settings()) <= 3  # the hooks
    assert list(inspect.signature(kind).parameters) == ["env", *vars(options)]
    for name in vars(options):
        with pytest.raises(ValueError, match=name):
            kind(rl.make(tasks_of(kind)[0]), **{name: -math.inf})


CHANGES = {
    "horizon": 30, "hidden": (7,), "lr": 0.02, "gamma": 0.5, "lam": 0.3, "clip": 1e-4, "value_clip": 1e-4, "epochs": 2,
    "minibatch_size": 5, "entropy_weight": 0.5, "value_weight": 3.0, "max_grad_norm": 1e-3, "seed": 1,
    "max_kl": 0.1, "cg_iterations": 1, "damping": 1.0, "gradient_steps": 3, "batch_size": 20, "warmup": 40,
    "capacity": 32, "tau": 0.5, "epsilon": 0.3, "target_period": 10, "error_clip": 0.1, "n_step": 2,
    "priority_exponent": 1.0, "importance_exponent": 1.0, "noise": "gaussian", "noise_std": 0.5, "noise_theta": 0.5,
    "weight_decay": 0.1, "target_noise_std": 0.4, "target_noise_clip": 0.01, "policy_delay": 3, "alpha": 0.01,
    "initial_alpha": 0.01, "target_entropy": 0.68, "truncation": 0.5, "max_kl_slope": 1e-3,
    "torso": lambda spaces: torch.nn.Linear(spaces.n_features, 3), "memory": "lstm", "memory_size": 3,
    "model": lambda spaces, hidden, **design: rl.nets.ActorCritic(spaces, (7,), **design),
    "saturation_weight": 1.0, "entropy_fraction": 0.999, "pessimism": 1.0,
    "quantiles": 5, "kappa": 1.0, "expectile": 0.6, "beta": 0.5, "max_weight": 0.5,
    "target_kl": 1e-9, "critic_lr": 0.02, "adam_betas": (0.5, 0.9), "adam_eps": 0.1, "gradient_period": 3,
    "sequence_length": 4, "activation": "silu", "rewards": {"env": rl.rewards.EnvReward(weight=-1)},
}  # fmt: skip
# These are tested where an env has the structure.
FOR_STRUCTURE = ("entropy_shares", "clip_per_key", "critic_per_substep", "initial_log_std", "hindsight")
NEEDS = {  # without these, some options are idle
    "priority_exponent": {"prioritized": True}, "importance_exponent": {"prioritized": True},
    "noise": {"noise": "ou"}, "noise_theta": {"noise": "ou"}, "adamw": {"weight_decay": 0.1},
    "memory_size": {"memory": "gru"}, "sequence_length": {"memory": "gru"},
    "gradient_period": {"gradient_steps": None}, "double": {"lr": 0.1, "n_step": 1, "target_period": 100},
}  # fmt: skip


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_option_changes_the_weights(kind):
    def task():  # rewards of 1 would need no scaling, and would never lead ACER out of its trust region
        return gym.wrappers.TransformReward(gym.make(tasks_of(kind)[0]), lambda reward: -3 * reward)

    def weights(agent):
        return dict(agent.named_parameters())

    changes = CHANGES | ({"model": lambda spaces: torch.nn.Linear(4, 2)} if kind is rl.DQN else {})
    plain = trained(kind, task)[0]
    for name, value in plain.options.settings().items():
        if name not in ("device", "compile", *FOR_STRUCTURE):
            needs = NEEDS.get(name, {})
            before = trained(kind, task, **needs)[0] if needs else plain
            change = {name: not value if isinstance(value, bool) else changes[name]}
            assert not same(weights(before), weights(trained(kind, task, **needs | change)[0])), name


@pytest.mark.parametrize("kind", LEARNERS)
def test_seeds_repeat_and_leave_global_state_alone(kind, tmp_path):
    def global_state():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()

    before, env = global_state(), rl.make(tasks_of(kind)[0], 2, max_episode_steps=12)
    agents = [kind(env, **small(kind, seed=seed)) for seed in (5, np.int32(5))]
    for agent in agents:
        rl.train(agent, env, 64, progress=False)
    rl.save(agents[0], tmp_path / "agent")
    rl.evaluate(rl.load(tmp_path / "agent"), env, 2, explore=True)
    assert same(*map(snapshot, agents)) and global_state() == before


def test_an_optimiser_built_among_the_layers_moves_with_them():
    agent = rl.Agent(rl.envs.Counter())
    agent.device = torch.device("meta")  # a second device, on any machine
    with agent.seeded():
        agent.net = torch.nn.Linear(2, 1)
        agent.net.optimizer = rl.nets.Adam(agent.net.parameters())
    assert [x.device.type for x in tensors_of(agent).values()] == ["meta"] * 7


def test_an_agent_is_never_half_moved():
    agent = trained()[0]
    before = snapshot(agent)
    with pytest.raises(ValueError, match=r"rl\.load\(path, device='meta'\)"):
        agent.to("meta")
    assert same(snapshot(agent.cpu()), before)


def test_a_drawn_seed_is_recorded():
    agent = trained(seed=None)[0]
    assert same(snapshot(agent), snapshot(trained(seed=agent.options.seed)[0]))


@pytest.mark.parametrize("task", TASKS)
def test_ppo_starts_each_update_from_the_distribution_that_acted(task):
    drawn, used = [], []

    class Watched(rl.PPO):
        def act(self, obs, memory, *, explore):
            action, _ = super().act(obs, memory, explore=explore)
            return action, None, {"log_prob": self.model.policy(self.encode(obs)).log_prob(action)}

        def update(self, batch):
            drawn.append(self.model.policy(self.encode(batch.obs)).log_prob(batch.action) - batch.extras["log_prob"])
            return super().update(batch)

    def loss(ratio, advantage, clip):
        used.append((ratio - 1).abs().max().item())
        return rl.losses.clipped_surrogate(ratio, advantage, clip)

    trained(Watched, task, 96, epochs=2, minibatch_size=16, lr=0.01, target_kl=None, policy_loss=loss)
    assert len(drawn) == 3 and torch.cat(drawn).abs().max() < 1e-5
    assert max(used[::4]) < 1e-5 < min(used[2::4])  # the old policy stays fixed over the epochs


def test_ppo_stops_at_the_clip_however_many_epochs():
    env = rl.envs.Counter()
    agent = rl.PPO(env, seed=0, hidden=(), epochs=1000, lr=5e-4, normalize_obs=False, value_weight=0, entropy_weight=0)
    agent.model.actor.layers[0].bias.data = torch.tensor([0.2, 0.8]).log()
    obs, ended = torch.zeros(2, 1, 1), torch.ones(2, 1, dtype=torch.bool)
    rows = {"obs": obs, "next_obs": obs, "terminated": ended, "truncated": ~ended, "action": torch.zeros(2, 1).long()}
    # Both rows favour the action, whose chance is 0.2.
    agent.options = agent.options.replaced(policy_loss=lambda r, a, c: rl.losses.clipped_surrogate(r, a.abs(), c))
    agent.update(rl.Batch(**rows, reward=torch.tensor([[1.0], [0.0]])))
    close(agent.model.policy(obs[0]).probs[0, 0], 0.24, 0.003)


def test_ppo_copes_with_a_batch_of_one():
    agent = trained(n=1, horizon=1, steps=3)[0]
    assert all(tensor.isfinite().all() for tensor in tensors_of(agent).values()) and agent.steps == 3


def test_schedules_run_on_absolute_steps():
    agent, env = trained(lam=Linear(0.1, 0.9, 128), lr=Linear(0.01, 0, 128))
    with pytest.warns(UserWarning, match="lr is 0 from step 128"):
        rl.train(agent, env, 128, progress=False)
    close(agent.history["lam"].values, (0.1, 0.3, 0.5, 0.7, 0.9, 0.9))
    close(agent.history["lr"].values, (0.01, 0.0075, 0.005, 0.0025, 0, 0))


def test_predict_switches_dropout_off_and_on_again():
    agent, obs = CellAgent(rl.make("CartPole-v1")), np.random.default_rng(0).normal(size=(40, 4))
    assert [agent.predict(x) for x in obs] == [agent.predict(x) for x in obs] and agent.net[1].training


def test_predict_samples_only_when_asked():
    agent = trained()[0]
    assert len({agent.predict(np.zeros(4)) for _ in range(40)}) == 1
    assert len({agent.predict([0, 0, 0, 0], explore=True) for _ in range(40)}) == 2


def test_predict_keeps_memory_until_reset():
    class Counting(rl.Agent):
        def act(self, obs, memory, *, explore):
            memory = torch.zeros(1) if memory is None else memory + 1
            return memory.long(), memory

    agent = Counting(rl.envs.GridWorld())
    assert [agent.predict(0), agent.predict(0), agent.reset(), agent.predict(0)] == [0, 1, None, 0]
    with pytest.raises(ValueError, match="is not one"):
        agent.predict(99)


def test_predict_refuses_bad_observations():
    agent = trained()[0]
    for obs in (np.zeros((8, 4)), (np.zeros(4), {}), "left"):
        with pytest.raises(ValueError, match="one observation"):
            agent.predict(obs)
    with pytest.raises(FloatingPointError):
        agent.predict([0, 0, math.nan, 0])


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_copied_agent_learns_by_itself_as_the_original_would(kind):
    agent, env = trained(kind)
    twin, before = copy.deepcopy(agent), snapshot(agent)
    rl.train(twin, env, 256, progress=False)
    assert same(before, snapshot(agent)) and not same(before, snapshot(twin))
    rl.train(agent, rl.make(tasks_of(kind)[0], 2, max_episode_steps=12), 256, progress=False)
    assert same(snapshot(agent), snapshot(twin))


@pytest.mark.parametrize("kind", LEARNERS)
def test_the_number_of_copies_may_change(kind):
    agent = trained(kind, n=3, **{"n_step": 3, "prioritized": True} if kind is rl.DQN else {})[0]
    for n in (1, 7):
        before = snapshot(agent)
        rl.train(agent, rl.make(tasks_of(kind)[0], n, max_episode_steps=12), 32, progress=False)
        assert not same(before, snapshot(agent))


@pytest.mark.parametrize("kind", LEARNERS)
def test_value_takes_any_leading_shape_and_draws_nothing(kind):
    agent, env = trained(kind)
    obs, state = rl.Runner(env, seed=0).collect(rl.RandomAgent(env).act, 3).obs, agent.rng.get_state()
    values = agent.value(obs)
    assert values.shape == (3, 2) and not values.requires_grad and agent.value(obs[1, 1]).shape == ()
    close(agent.value(obs[1, 1]), values[1, 1], 1e-3)
    assert torch.equal(state, agent.rng.get_state())


@pytest.mark.parametrize("kind", [rl.A2C, rl.PPO])
def test_a_hook_that_works_in_place_does_no_harm(kind):
    def messy(reward, value, *rest):
        advantage = rl.estimators.gae(reward, value, *rest)
        value.zero_()
        return advantage

    assert same(snapshot(trained(kind)[0]), snapshot(trained(kind, advantage=messy)[0]))


def test_float64_observations_are_centred_before_they_are_rounded():
    space = Box(0, 2e9, (1,), np.float64)
    env = gym.wrappers.TransformObservation(rl.envs.Counter(), lambda obs: 1e9 + obs.astype(float) % 10, space)
    agent = rl.A2C(env, seed=0)
    rl.train(agent, env, 16, progress=False)
    close(agent.encode(torch.tensor([[1e9], [1e9 + 1]], dtype=torch.float64)), (-1, 1))


def test_target_kl_stops_after_the_first_epoch_beyond_it():
    def update(**options):
        return trained(rl.PPO, "CartPole-v1", 32, lr=0.01, **options)[0]

    kls = [update(epochs=epochs).history["kl"].values[0] for epochs in (1, 2, 3)]
    assert kls == sorted(kls)
    assert same(snapshot(update(target_kl=(kls[1] + kls[2]) / 2)), snapshot(update(epochs=3)))
    assert same(snapshot(update(target_kl=1e9)), snapshot(update()))


@pytest.mark.parametrize("kind", [rl.SAC, rl.TD3, rl.DDPG])
def test_critic_lr_moves_the_critics_alone(kind):
    agent, env = trained(kind, critic_lr=1e-30)
    fresh = dict(kind(env, **small(kind)).named_parameters())
    moved = {name.split(".")[0] for name, x in agent.named_parameters() if not torch.equal(x, fresh[name])}
    assert "actor" in moved and not moved & {"critic", "critics"}
