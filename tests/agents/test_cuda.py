"""device="cuda", with the CPU as the oracle. These tests are skipped where there is no GPU."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from actors import Motley
from helpers import LEARNERS, TASKS, recorded, same, small, snapshot, tasks_of, trained
from structure import Everything

import rlbook as rl
from rlbook.rewards import RND, Component, Discriminator, ForwardDynamics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = "cuda"
CARTPOLE, PENDULUM = TASKS


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def imitating(task):
    return {"rewards": {"env": None, "gail": Discriminator(recorded(rl.make(task)))}}


STREAMS = {"rnd": RND(warmup=8), "model": ForwardDynamics(warmup=8), "goal": Component("goal")}
PLANS = {"plan_length": 3, "candidates": 16, "warmup": 8, "batch_size": 8, "gradient_steps": 4}
CASES = {f"{kind.__name__}-{task}": (kind, task, dict) for kind in LEARNERS for task in tasks_of(kind)} | {
    "rainbow": (rl.DQN, CARTPOLE, lambda: {"dueling": True, "n_step": 3, "prioritized": True}),
    "ou": (rl.DDPG, PENDULUM, lambda: {"noise": "ou"}),
    "fixed alpha": (rl.SAC, PENDULUM, lambda: {"alpha": 0.1}),
    "acer epsilon": (rl.ACER, CARTPOLE, lambda: {"epsilon": 0.3}),
    "mpc discrete": (rl.MPC, CARTPOLE, lambda: PLANS),
    "mpc bounded": (rl.MPC, PENDULUM, lambda: PLANS),
    "mpc cost": (rl.MPC, PENDULUM, lambda: PLANS | {"cost": lambda obs, action, next_obs: -next_obs[:, 0]}),
    "gail": (rl.PPO, CARTPOLE, lambda: imitating(CARTPOLE)),
    "gail off-policy": (rl.TD3, PENDULUM, lambda: imitating(PENDULUM)),
    "masks reinforce": (rl.REINFORCE, Everything, dict),
    "masks trpo": (rl.TRPO, Everything, lambda: {"torso": "cnn"}),
    "streams": (rl.PPO, Everything, lambda: {"torso": "cnn", "rewards": STREAMS, "clip_per_key": True}),
    "gru": (rl.PPO, Everything, lambda: {"torso": "impala", "memory": "gru", "sequence_length": 4}),
    "lstm": (rl.A2C, Everything, lambda: {"memory": "lstm", "entropy_weight": 0.1, "entropy_shares": {"pixel": 0.1}}),
    "convlstm": (rl.A2C, Everything, lambda: {"torso": "fullyconv", "memory": "convlstm"}),
    "relational": (rl.A2C, Everything, lambda: {"torso": "relational"}),
    "actors": (rl.PPO, Motley, dict),
    "own rewards": (rl.A2C, Motley, lambda: {"rewards": rl.rewards.own_rewards(Motley()), "critic_per_substep": True}),
}


def on_cpu(agent):
    return {name: tensor.cpu() for name, tensor in snapshot(agent).items()}


def agree(ours, oracle):
    assert {tensor.device.type for tensor in ours.parameters()} == {GPU}
    torch.testing.assert_close(on_cpu(ours), on_cpu(oracle), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_a_seed_trains_the_same_agent_on_either_device(case):
    kind, task, options = CASES[case]
    state = torch.cuda.get_rng_state()
    (ours, env), (oracle, _) = (trained(kind, task, device=device, **options()) for device in (GPU, "cpu"))
    agree(ours, oracle)
    assert not same(on_cpu(oracle), snapshot(kind(env, **small(kind, **options()))))
    returns = [rl.evaluate(agent, env, 2, seed=0, explore=True).returns for agent in (ours, oracle)]
    np.testing.assert_allclose(*returns, rtol=1e-2)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_moves_between_devices(case, tmp_path):
    kind, task, options = CASES[case]
    hooks = {name: x for name, x in options().items() if name == "cost"}
    agent, _ = trained(kind, task, device=GPU, **options())
    rl.save(agent, tmp_path / "from gpu", replay=True)
    oracle = rl.load(tmp_path / "from gpu", **hooks)
    assert oracle.device.type == "cpu" and same(snapshot(oracle), on_cpu(agent))
    rl.save(oracle, tmp_path / "from cpu", replay=True)
    ours = rl.load(tmp_path / "from cpu", device=GPU, **hooks)
    for twin in (ours, oracle):
        rl.train(twin, rl.make(task, 2, max_episode_steps=12), 32, progress=False)
    agree(ours, oracle)
    single = gym.make(task) if isinstance(task, str) else task()
    assert single.action_space.contains(ours.predict(single.reset(seed=0)[0], explore=True))


@pytest.mark.parametrize(("kind", "task"), [(rl.BC, CARTPOLE), (rl.BC, Everything), (rl.MPC, PENDULUM)])
def test_fitting_gives_the_same_agent(kind, task):
    env = rl.make(task)
    episodes, agents = recorded(env), [kind(env, seed=0, hidden=(8,), device=x) for x in (GPU, "cpu")]
    for agent in agents:
        rl.fit(agent, episodes, 2, held_out=episodes, progress=False)
    agree(*agents)


@pytest.mark.parametrize("kind", [rl.RandomAgent, *LEARNERS])
def test_an_agent_is_watched_and_recorded(kind):
    task = tasks_of(kind)[0]
    agents = [kind(rl.make(task), seed=0, device=device) for device in (GPU, "cpu")]
    ours, oracle = (rl.play(agent, task, seed=0, explore=True, max_steps=3).steps[-1] for agent in agents)
    assert ours.keys() == oracle.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], oracle[name], atol=1e-3, err_msg=name)
    ours, oracle = (rl.demonstrate(x, rl.make(task, max_episode_steps=5), 1, seed=0, explore=True) for x in agents)
    torch.testing.assert_close(ours.batch().action, oracle.batch().action, rtol=0, atol=1e-3)


def test_the_inspector_reads_a_structured_agent():
    options = small(rl.PPO, memory="lstm", rewards={"goal": Component("goal")})
    ours, oracle = (rl.play(rl.PPO(Everything(), device=x, **options), Everything, seed=0) for x in (GPU, "cpu"))
    for name, wanted in oracle.steps[0].items():
        np.testing.assert_allclose(ours.steps[0][name], wanted, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("kind", [rl.A2C, rl.DQN, rl.SAC])
def test_probes_read_the_agent(kind):
    ours, oracle = (rl.probe(lambda env, x=x: kind(env, **small(kind, device=x)), steps=64) for x in (GPU, "cpu"))
    assert repr(ours) == repr(oracle)


def test_a_failed_update_is_undone():
    def policy_loss(ratio, advantage, clip):
        calls.append(ratio.device.type)
        return ratio * advantage * (1 if len(calls) < 3 else torch.nan)

    calls, env = [], rl.make(CARTPOLE, 2)
    agent = rl.PPO(env, **small(rl.PPO, device=GPU, policy_loss=policy_loss))
    before = snapshot(agent)
    with pytest.raises(FloatingPointError, match="weights are as they were"):
        rl.train(agent, env, 32, progress=False)
    assert same(snapshot(agent), before) and set(calls) == {GPU}


def test_a_run_resumes(tmp_path):
    config = {"steps": 64, "seed": 0, "env": {"id": CARTPOLE}, "agent": {"name": "DQN", **small(rl.DQN)}}
    del config["agent"]["seed"]
    for device in (GPU, "cpu"):
        rl.run(config, [f"agent.device={device}"], out=tmp_path / device)
        rl.run(tmp_path / device, ["steps=128"], resume=True)
    latest = "checkpoints/latest.safetensors"
    ours = rl.load(tmp_path / GPU / latest, device=GPU)
    agree(ours, rl.load(tmp_path / "cpu" / latest))
    assert ours.steps == 128


def test_a_study_runs_in_workers():
    arms = {device: {"device": device} for device in (GPU, "cpu")}
    study = rl.study(rl.A2C, CARTPOLE, steps=64, seeds=2, arms=arms, episodes=2, explore=True, jobs=2, progress=False)
    assert list(study.scores(GPU)) == list(study.scores("cpu"))


@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C, rl.DQN, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC, rl.ACER])
def test_a_compiled_step_is_a_cuda_graph_that_agrees(kind):
    from torch._dynamo.utils import counters

    options = {"lr": rl.schedules.Linear(3e-3, 1e-4, 100)}
    skipped = counters["inductor"]["cudagraph_skips"]
    ours, env = trained(kind, tasks_of(kind)[0], device=GPU, compile=True, **options)
    oracle, other_env = trained(kind, tasks_of(kind)[0], **options)
    rl.train(ours, env, 128, progress=False)  # a graph is recorded at its second call, and replayed after that
    rl.train(oracle, other_env, 128, progress=False)
    agree(ours, oracle)
    assert counters["inductor"]["cudagraph_skips"] == skipped
