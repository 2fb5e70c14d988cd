"""Every agent on every probe that its actions fit."""

import math

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import LEARNERS, close

import rlbook as rl
from rlbook.envs import Probe
from rlbook.envs.probes import PROBES
from rlbook.schedules import Linear

GAMMA, ALPHA = 0.5, 0.5


def fading(lr, steps):
    return {"steps": steps, "lr": Linear(lr, 0, steps)}


REPLAY = {"horizon": 2, "gradient_steps": 2, "warmup": 64, "batch_size": 64}
SETTINGS = {
    rl.REINFORCE: fading(0.03, 4800) | {"horizon": 6},
    rl.A2C: fading(0.03, 4800) | {"horizon": 6},
    rl.PPO: fading(0.03, 3200) | {"horizon": 16, "epochs": 6},
    rl.TRPO: fading(0.05, 3200) | {"horizon": 16, "epochs": 6, "max_kl": 0.05, "cg_iterations": 5},
    rl.DQN: fading(0.02, 1600) | REPLAY | {"target_period": 64},
    rl.QRDQN: fading(0.02, 1600) | REPLAY | {"target_period": 64, "quantiles": 4},
    rl.IQL: fading(0.02, 3200) | REPLAY | {"tau": 0.4, "expectile": 0.9, "beta": 10},
    rl.DDPG: fading(0.01, 2400) | REPLAY | {"tau": 0.2, "noise_std": 0.3},
    rl.TD3: fading(0.01, 2400) | REPLAY | {"tau": 0.4, "noise_std": 0.3},
    rl.SAC: fading(0.02, 2400) | REPLAY | {"tau": 0.2, "alpha": ALPHA, "n_step": 1},
    rl.DiscreteSAC: fading(0.02, 1600) | REPLAY | {"tau": 0.2, "alpha": ALPHA},
    rl.ACER: fading(0.05, 2400) | {"horizon": 6, "gradient_steps": 2, "warmup": 0, "tau": 0.2},
}
FORMS = {"discrete": (False,), "bounded": (True,)}
CASES = [
    pytest.param(kind, continuous, {}, id=f"{kind.__name__}-{'continuous' if continuous else 'discrete'}")
    for kind in LEARNERS
    for continuous in FORMS.get(kind.actions, (False, True))
] + [pytest.param(rl.DQN, False, {"dueling": True, "n_step": 3, "prioritized": True}, id="DQN-everything")]
CASES += [
    pytest.param(rl.DiscreteSAC, False, {"n_step": 1, "relative_entropy": False, "forward_kl": False}, id="paper")
]


def probed(kind, name, continuous, seed=0, **extra):
    options = SETTINGS[kind] | {"seed": seed, "gamma": GAMMA, "hidden": (32,)} | extra
    steps, env = options.pop("steps"), rl.make(Probe, 8, kind=name, continuous=continuous)
    agent = kind(env, **options)
    rl.train(agent, env, steps, progress=False)
    return agent


@pytest.mark.parametrize("name", PROBES)
@pytest.mark.parametrize(("kind", "continuous", "extra"), CASES)
def test_agents_find_the_known_values_and_actions(kind, continuous, extra, name):
    probe, agent = Probe(name, continuous), probed(kind, name, continuous, **extra)
    right = probe.values(GAMMA, SETTINGS[kind].get("alpha", 0))
    if kind is rl.REINFORCE and name == "time_limit":  # it never bootstraps, and meets 1 with two steps left or one
        right = [GAMMA + GAMMA**2, (1 + GAMMA + 1) / 2]
    if kind is rl.DiscreteSAC:  # its bonus counts from ln 2, at each step that is to come
        steps = {"delayed": [1 + GAMMA, 1], "time_limit": [1 / (1 - GAMMA)] * 2}.get(name, 1)
        right = right - ALPHA * math.log(2) * np.array(steps) * agent.options.relative_entropy
    if name == "action":
        close(
            np.ravel([agent.predict(obs) for obs in probe.observations]), (-0.25, 0.25) if continuous else (0, 1), 0.1
        )
        if continuous and kind is rl.IQL:  # its V is an upper expectile over the actions that it has tried
            tried = agent.replay.read(np.arange(len(agent.replay))).reward
            levels = torch.linspace(0, 1, 101)
            right = levels[rl.losses.expectile_loss(tried - levels[:, None], 0.9).mean(1).argmin()].repeat(2)
        elif continuous and "batch_size" not in SETTINGS[kind]:  # an on-policy critic counts the cost of exploring
            right = rl.evaluate(agent, probe, 200, seed=0, explore=True).mean * np.ones(2)
    close(agent.value(torch.from_numpy(probe.observations)), right, 0.1)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_probes_values_by_hand(continuous):
    hand = {"constant": [1], "observation": [-1, 1], "delayed": [0.9, 1], "action": [1, 1], "time_limit": [9, 10]}
    steps = {"constant": [1], "observation": [1, 1], "delayed": [1.9, 1], "time_limit": [10, 10]}
    for name in PROBES:
        close(Probe(name, continuous).values(0.9), hand[name])
    for name, count in steps.items():  # two actions, and a range of length 2, both hold ln 2 of entropy
        close(Probe(name, continuous).values(0.9, 0.2), np.add(hand[name], 0.2 * math.log(2) * np.array(count)))
    bonus = math.log(math.sqrt(math.pi * 0.1 / 4)) if continuous else math.log(1 + math.exp(-10))
    close(Probe("action", continuous).values(0.9, 0.1), [1 + 0.1 * bonus] * 2)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", PROBES)
def test_a_probe_pays_what_its_values_say(name, continuous):
    probe = Probe(name, continuous, render_mode="rgb_array")
    check_env(probe, skip_render_check=True)
    value = dict(zip(probe.observations[:, 0], probe.values(0.9), strict=True))

    def best(obs, memory, *, explore):
        action = probe.best_action(obs) or 0
        return torch.tensor([[float(action)]] if continuous else [action]), None

    batch = rl.Runner(probe, seed=0).collect(best, 12)
    here, there = (torch.tensor([[value[x]] for x in obs.flatten().tolist()]) for obs in (batch.obs, batch.next_obs))
    close(here, batch.reward + batch.discount(0.9) * there)
    assert batch.truncated.sum() == (4 if name == "time_limit" else 0)


def test_discrete_sac_divides_by_alpha():
    agent = probed(rl.DiscreteSAC, "action", False, alpha=0.2, **fading(0.005, 4000))
    close(agent.actor(agent.encode(torch.tensor([-1.0]))).softmax(-1), (0.9933, 0.0067), 0.003)


def test_acer_values_its_policy_and_not_the_behaviour():
    close(probed(rl.ACER, "action", False, epsilon=0.6).value(torch.tensor([[-1.0], [1.0]])), (1, 1), 0.05)


@pytest.mark.parametrize(("kind", "target"), [(rl.SAC, -0.3), (rl.DiscreteSAC, 0.4)])
def test_a_tuned_alpha_brings_the_entropy_to_its_target(kind, target):
    agent = probed(
        kind, "action", kind is rl.SAC, alpha=None, initial_alpha=1, target_entropy=target, **fading(0.01, 4000)
    )
    close(agent.history["entropy"].recent(30), target, 0.1)


def test_an_unknown_probe_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'delayed'"):
        Probe("delay")
