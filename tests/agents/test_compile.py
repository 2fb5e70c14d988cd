"""compile=True, with the eager step as the oracle.

Building a graph's kernels takes half a minute, so only one test does. The others trace the same graph, and run it as
it is. tests/agents/test_cuda.py builds them all.
"""

import pytest
import torch
from helpers import TASKS, recorded, same, small, snapshot
from structure import Everything
from torch._dynamo.utils import counters

import rlbook as rl
from rlbook.schedules import Cosine, Linear

CARTPOLE, PENDULUM = TASKS
FALLING = Linear(3e-3, 1e-4, 100)


def own_surrogate(ratio, advantage, clip):
    return -torch.min(ratio * advantage, torch.clamp(ratio, 1 - clip, 1 + clip) * advantage)


CASES = {
    "PPO": (
        rl.PPO,
        CARTPOLE,
        {"clip": Cosine(0.2, 0.01, 100), "entropy_weight": Linear(0.1, 0, 40), "policy_loss": own_surrogate},
    ),
    "PPO, structured": (rl.PPO, Everything, {"memory": "gru", "sequence_length": 2, "clip_per_key": True}),
    "A2C": (rl.A2C, PENDULUM, {"weight_decay": 0.1, "adamw": True, "entropy_weight": lambda step: int(step < 40)}),
    "DQN": (rl.DQN, CARTPOLE, {"prioritized": True, "dueling": True, "max_grad_norm": 0.01}),
    "QRDQN": (rl.QRDQN, CARTPOLE, {"quantiles": 5}),
    "IQL": (rl.IQL, PENDULUM, {}),
    "DDPG": (rl.DDPG, PENDULUM, {"weight_decay": 0.1}),
    "TD3": (rl.TD3, PENDULUM, {"critic_lr": Linear(1e-3, 1e-2, 100)}),
    "SAC": (rl.SAC, PENDULUM, {}),
    "DiscreteSAC": (rl.DiscreteSAC, CARTPOLE, {}),
    "ACER": (rl.ACER, CARTPOLE, {"lam": Linear(1, 0.5, 100), "max_kl_slope": 0.01}),
}


@pytest.fixture
def traced(monkeypatch):
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, options, **others: real(f, backend="eager", **others))


def run(agent, task, steps, **keywords):
    return rl.train(agent, rl.make(task, 2, max_episode_steps=12), steps, **{"progress": False} | keywords)


def pair(case, **more):
    kind, task, options = CASES[case]
    options = small(kind, lr=FALLING, **options | more)
    return [kind(rl.make(task), compile=compile, **options) for compile in (True, False)], task


def agree(ours, oracle):
    torch.testing.assert_close(snapshot(ours), snapshot(oracle), rtol=1e-3, atol=1e-4)
    assert ours.history.keys() == oracle.history.keys()
    for name, series in oracle.history.items():
        torch.testing.assert_close(ours.history[name].values, series.values, rtol=1e-2, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_eager_step_and_schedules_need_no_new_graph(case, traced):
    agents, task = pair(case)
    before = counters["stats"]["unique_graphs"]
    for agent in agents:
        run(agent, task, 128)
    agree(*agents)
    # TD3 steps with the actor and without. ACER's new rollout has another shape than its samples.
    assert counters["stats"]["unique_graphs"] - before == (2 if case in ("TD3", "ACER") else 1)


def test_real_kernels_agree_and_the_bar_says_that_they_are_being_built(capsys):
    agents, task = pair("DQN")
    for agent in agents:
        run(agent, task, 96, progress=True)
        assert ("compiling" in capsys.readouterr().err) == agent.options.compile
    agree(*agents)


def test_a_checkpoint_moves_between_the_two_and_so_does_fit(traced, tmp_path):
    (compiled, eager), task = pair("DDPG")
    for agent, name in ((compiled, "compiled"), (eager, "eager")):
        run(agent, task, 32)
        rl.save(agent, tmp_path / name, replay=True)
    loaded = [rl.load(tmp_path / "eager", compile=True), rl.load(tmp_path / "compiled", compile=False)]
    for agent in loaded:
        run(agent, task, 32)
        rl.fit(agent, recorded(rl.make(task)), 1, progress=False)
    agree(*loaded)
    assert rl.load(tmp_path / "compiled").options.compile


@pytest.mark.parametrize("through_train", [True, False])
def test_a_nan_leaves_the_weights_as_they_were(traced, through_train):
    env = rl.make(CARTPOLE, 2)
    agent = rl.A2C(env, **small(rl.A2C, compile=True, score_loss=lambda log_prob, advantage: log_prob * torch.nan))
    before = snapshot(agent)
    with pytest.raises(FloatingPointError, match="The loss is nan"):
        if through_train:
            run(agent, CARTPOLE, 32)
        else:
            agent.update(rl.Runner(env, seed=0).collect(agent.act, 4))
    assert same(snapshot(agent), before)


SCALE = 1.0


def scaled_score(log_prob, advantage):
    return -SCALE * advantage * log_prob


def test_a_change_to_what_a_hook_reads_is_followed(traced, monkeypatch):
    agents, task = pair("A2C", score_loss=scaled_score)
    for scale in (1.0, -5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for agent in agents:
            run(agent, task, 32)
    agree(*agents)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda log_prob, advantage: (log_prob * advantage).mean(), "returned shape"),
        (lambda log_prob, advantage: log_prob if advantage.sum() > 0 else -log_prob, "score_loss=.*compile=False"),
    ],
)
def test_a_hook_that_is_wrong_or_cannot_be_traced_is_named(traced, hook, message):
    agent = rl.A2C(rl.make(CARTPOLE), **small(rl.A2C, compile=True, score_loss=hook))
    before = snapshot(agent)
    with pytest.raises(ValueError, match=message):
        run(agent, CARTPOLE, 32)
    assert same(snapshot(agent), before)


def test_with_no_compiler_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    no_compiler = torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)})  # monkeypatch cannot undo this
    agent = rl.A2C(rl.make(CARTPOLE), **small(rl.A2C, compile=True))
    with no_compiler, pytest.raises(ValueError, match=r"needs a C\+\+ compiler.*compile=False"):
        run(agent, CARTPOLE, 32)


def test_a_failed_build_is_not_blamed_on_the_users_code(monkeypatch, tmp_path):
    def without_headers(*_):
        raise RuntimeError("Python.h: No such file or directory")

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.compile_to_module", without_headers)
    agent = rl.A2C(rl.make(CARTPOLE), **small(rl.A2C, compile=True))
    with pytest.raises(ValueError, match=r"could not build it: .*Python\.h.*header files.*compile=False"):
        run(agent, CARTPOLE, 32)
