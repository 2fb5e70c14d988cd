"""Stored work goes on with the defaults that it was begun under."""

import copy
import shutil

import gymnasium as gym
import pytest
import surface
import torch
from compat import write
from gymnasium.spaces import Box, Dict, Discrete

import rlbook as rl
from rlbook.agents.base import defaults
from rlbook.envs import Spaces
from rlbook.training import manifests

FIRST = surface.SNAPSHOT.with_name("1.0.0")
TASKS = {"PPO": "Pendulum-v1", "DQN": "CartPole-v1", "DiscreteSAC": "CartPole-v1", "SAC": "Pendulum-v1"}
TASKS["TD3"] = "Pendulum-v1"


def saved_under_the_first_edition(kind, env, path, **options):
    with defaults.of_edition(1):
        agent = kind(env, seed=0, **options)
    rl.train(agent, env, 16, progress=False)
    rl.save(agent, path)
    return agent


def small(name):
    return {"horizon": 8} if name == "PPO" else {"warmup": 8}


def same_weights(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.parameters(), b.parameters(), strict=True))


def test_the_first_edition_is_what_the_first_release_had():
    shared = {"hidden": (64, 64), "gamma": 0.99}
    released = {
        "PPO": {"horizon": 128, "epochs": 10, "minibatch_size": 256, "lr": 3e-4, "lam": 0.95, "entropy_weight": 0}
        | {"initial_log_std": 0, "target_kl": None},
        "DQN": {"batch_size": 64, "lr": 3e-4, "tau": 1, "n_step": 1, "gradient_period": 1, "layer_norm": False},
        "DiscreteSAC": {"batch_size": 64, "lr": 1e-3, "tau": 0.01, "forward_kl": False, "relative_entropy": False},
        "SAC": {"batch_size": 128, "lr": 2e-3, "tau": 0.01, "n_step": 1, "gradient_period": 1, "layer_norm": False},
        "TD3": {"lr": 2e-3, "tau": 0.02, "n_step": 1, "gradient_period": 1, "saturation_weight": 0},
    }
    for name, wanted in released.items():
        with defaults.of_edition(1):
            options = getattr(rl, name)(rl.make(TASKS[name])).options
        assert (shared | wanted).items() <= options.settings().items(), name


@pytest.mark.parametrize("name", ["PPO", "DQN", "DiscreteSAC", "SAC", "TD3"])
def test_a_released_checkpoint_gains_none_of_the_later_additions(name, tmp_path):
    agent = rl.load(FIRST / "agents" / f"{name}.safetensors")
    rl.save(agent, tmp_path / "again")
    off = {"layer_norm": False, "gradient_period": 1, "target_kl": None, "forward_kl": False}
    off |= {"relative_entropy": False, "saturation_weight": 0, "entropy_fraction": 0.5}
    for each in (agent, rl.load(tmp_path / "again")):
        settings = each.options.settings()
        assert {key: settings.get(key, value) for key, value in off.items()} == off


@pytest.mark.parametrize("name", TASKS)
def test_a_subclass_is_loaded_with_the_saved_defaults_and_trains_on_as_the_saved_one(name, tmp_path):
    class Mine(getattr(rl, name)):
        def __init__(self, env, seed=None):
            super().__init__(env, seed=seed, **small(name))
            self.extra = torch.nn.Linear(self.options.hidden[-1], 1)

    env = rl.make(TASKS[name], 2)
    saved = saved_under_the_first_edition(Mine, env, tmp_path / "a")
    into = Mine(env, seed=0)
    assert into.options != saved.options
    assert rl.load(tmp_path / "a", into=into) is into
    assert into.options == saved.options and same_weights(into, saved)

    rl.train(into, env, 16, progress=False)
    rl.save(into, tmp_path / "b")
    again = rl.load(tmp_path / "b", into=Mine(env, seed=0))
    assert again.options == saved.options and same_weights(again, into)
    assert Mine(env, seed=0).options != saved.options  # a new agent is still of today's edition


def test_what_was_given_or_set_outlives_the_rebuilding(tmp_path):
    env = rl.make("CartPole-v1")
    saved_under_the_first_edition(rl.DQN, env, tmp_path / "a", warmup=8)
    into = rl.DQN(env, seed=3, batch_size=7)
    into.set_options(lr=0.125)
    into.note = "mine"
    rl.load(tmp_path / "a", into=into)
    o = into.options
    assert (o.seed, o.batch_size, o.lr, into.note, o.n_step, into.replay.n_step) == (3, 7, 0.125, "mine", 1, 1)


@pytest.mark.parametrize("change", ["copied", "replaced"])
def test_an_agent_that_cannot_be_rebuilt_is_refused_whole_and_the_advice_works(change, tmp_path):
    env = rl.make("CartPole-v1")
    saved = saved_under_the_first_edition(rl.DQN, env, tmp_path / "a", warmup=8)
    into = rl.DQN(env, seed=1)
    if change == "copied":
        into = copy.deepcopy(into)
    else:
        into.target = rl.nets.Target(into.critic)
    before = copy.deepcopy(into)
    with pytest.raises(ValueError, match="other defaults") as refusal:
        rl.load(tmp_path / "a", into=into)
    assert into.options == before.options and same_weights(into, before)

    keywords = str(refusal.value).partition("Build it with ")[2].removesuffix(".")
    advice = eval(f"dict({keywords})", {"Linear": rl.schedules.Linear})
    assert same_weights(rl.load(tmp_path / "a", into=copy.deepcopy(rl.DQN(env, **advice))), saved)


def test_a_load_that_fails_leaves_the_agent_of_its_own_edition(tmp_path):
    saved_under_the_first_edition(rl.DQN, env := rl.make("CartPole-v1"), tmp_path / "a", warmup=8, dueling=True)
    into = rl.DQN(env, seed=1)
    before = copy.deepcopy(into)
    with pytest.raises(ValueError, match=r"shape|fit"):
        rl.load(tmp_path / "a", into=into)
    assert into.options == before.options and same_weights(into, before)


def test_a_released_run_and_study_go_on_with_their_defaults(tmp_path):
    stored = shutil.copytree(FIRST, tmp_path / "stored")
    saved = rl.load(stored / "run" / "checkpoints" / "latest.safetensors").options
    assert rl.run(stored / "run", ["steps=96"], resume=True).options == saved

    def measured(seed):
        return {"score": rl.PPO(rl.make("CartPole-v1")).options.epochs}

    before = rl.Study.load(stored / "study.json").settings
    more = write.STUDY | {"seeds": 3, "path": stored / "study.json", "jobs": 1, "progress": False}
    for arm, settings in rl.study(rl.PPO, write.POLE, **more).settings.items():
        assert before[arm]["options"].items() <= settings["options"].items()

    with defaults.of_edition(1):
        rl.study(measured, seeds=1, path=tmp_path / "f.json", jobs=1, progress=False)
    assert list(rl.study(measured, seeds=3, path=tmp_path / "f.json", jobs=2, progress=False).scores()) == [10] * 3
    assert list(rl.study(measured, seeds=1, jobs=1, progress=False).scores()) == [4]


def test_a_later_edition_is_refused(tmp_path):
    agent = rl.PPO(rl.make("CartPole-v1"))
    agent._edition = 99
    rl.save(agent, tmp_path / "a")
    with pytest.raises(ValueError, match="Upgrade rlbook"):
        rl.load(tmp_path / "a")


def test_a_target_period_alone_means_a_hard_copy():
    env = rl.make("CartPole-v1")
    agent = rl.DQN(env, seed=0, target_period=24, warmup=8, gradient_steps=1)
    rl.train(agent, env, 20, progress=False)
    obs = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    learned = agent.critic(obs).detach()
    assert not torch.equal(agent.target(obs), learned)
    rl.train(agent, env, 4, progress=False)
    assert torch.equal(agent.target(obs), learned)
    assert rl.DQN(env, target_period=24, tau=0.5).options.tau == 0.5


@pytest.mark.parametrize("name", ["DQN", "DiscreteSAC", "SAC", "TD3"])
def test_reward_streams_get_one_step_targets_unasked(name):
    env, kind = rl.make(TASKS[name]), getattr(rl, name)
    assert kind(env).replay.n_step > 1 == kind(env, rewards={"env": rl.rewards.EnvReward()}).replay.n_step


def test_ppos_defaults_follow_the_kind_of_action_and_the_copies():
    def options(action):
        return rl.PPO(Spaces(Box(-1, 1, (2,)), action)).options

    mixed = options(Dict(a=Discrete(2), b=Box(-1, 1, (1,))))
    assert (options(Dict(a=Discrete(2))).target_kl, mixed.target_kl, mixed.initial_log_std) == (None, 0.02, -1)
    horizons = [rl.PPO(rl.make("Pendulum-v1", n)).options.horizon for n in (1, 3, 8, 16)]
    assert horizons == [2048, 512, 256, 256] and rl.PPO(gym.make("Pendulum-v1")).options.horizon == 2048


def test_a_model_of_ones_own_need_not_take_the_default_log_std():
    def model(spaces, hidden, values):
        return rl.nets.ActorCritic(spaces, hidden, values=values)

    agent = rl.PPO(rl.make("Pendulum-v1"), model=model)
    assert agent.model.log_std.item() == agent.options.initial_log_std == 0


def test_another_number_of_copies_is_no_other_setting():
    one, eight = (rl.PPO(rl.make("Pendulum-v1", n), seed=0) for n in (1, 8))
    manifest = {"options": manifests._options_of(eight) | {"hidden": [64, 64], "adam_betas": [0.9, 0.999]}}
    assert not manifests.is_built_otherwise(one, manifest | {"arguments": {}})
    assert manifests.is_built_otherwise(rl.PPO(rl.make("Pendulum-v1"), horizon=4), manifest | {"arguments": {}})
