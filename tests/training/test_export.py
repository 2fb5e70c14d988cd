"""An exported policy acts as its agent does, with no rlbook around."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import LEARNERS, Scripted, same, small, snapshot, tasks_of, trained

import rlbook as rl
from rlbook.trees import flatten, tree_map

IMAGE = Box(0, 255, (6, 6, 3), np.uint8)
SPACES = {
    "raw units": (Box(900, 1100, (3,), np.float64), Box(np.float32([[0, -9]]), np.float32([[1, 90]]))),
    "categories": (Discrete(4, start=-2), Discrete(3, start=5)),
    "parts": (
        Dict(image=IMAGE, pair=Tuple([MultiDiscrete([2, 3]), Box(-1, 1, ())])),
        Dict(switches=MultiBinary(2), count=Box(0, 9, (1,), np.int32), dials=MultiDiscrete([3, 4], start=[1, 2])),
    ),
}


def observations(agent, count):
    space = agent.spaces.observation
    space.seed(count)
    drawn = [space.sample() for _ in range(count)]
    return drawn, tree_map(lambda *x: torch.tensor(np.array(x)), *drawn)


def assert_acts_alike(agent, program):
    for count in (1, 5):
        drawn, batch = observations(agent, count)
        wanted = flatten(tree_map(lambda *x: np.array(x), *map(agent.predict, drawn)))
        for got, part in zip(program(batch), wanted.values(), strict=True):
            assert (got.shape, got.dtype) == (part.shape, part.dtype)
            np.testing.assert_allclose(got, part, atol=1e-4)


def pt2(agent, folder):
    rl.export(agent, folder / "policy.pt2")
    program = torch.export.load(folder / "policy.pt2").module()
    return lambda batch: [x.numpy() for x in flatten(program(batch)).values()]


def onnx(agent, folder):
    rl.export(agent, folder / "policy.onnx")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    names = [x.name for x in session.get_inputs()]
    return lambda batch: session.run(None, dict(zip(names, map(np.asarray, flatten(batch).values()), strict=True)))


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_agent_exports_and_is_left_as_it_was(kind, tmp_path):
    agent, env = trained(kind, tasks_of(kind)[-1], lr=0.05)
    before, rng = snapshot(agent), agent.rng.get_state()
    assert_acts_alike(agent, pt2(agent, tmp_path))
    assert same(snapshot(agent), before) and torch.equal(agent.rng.get_state(), rng) and agent.training
    assert rl.train(agent, env, 32, progress=False)


@pytest.mark.parametrize("export", [pt2, onnx])
@pytest.mark.parametrize("name", SPACES)
def test_any_space_goes_in_and_out_in_the_envs_terms(name, export, tmp_path):
    env = Scripted(*SPACES[name])
    agent = rl.PPO(env, **small(rl.PPO, lr=0.05))
    rl.train(agent, env, 32, progress=False)
    assert_acts_alike(agent, export(agent, tmp_path))


def test_masks_are_kept_to(tmp_path):
    agent = rl.PPO(Scripted(Dict(obs=Box(-1, 1, (2,)), action_mask=MultiBinary(3)), Discrete(3)), seed=0)
    (action,) = pt2(agent, tmp_path)({"action_mask": torch.eye(3, dtype=torch.int8), "obs": torch.zeros(3, 2)})
    assert action.tolist() == [0, 1, 2]


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_a_recurrent_policy_carries_its_memory(memory, tmp_path):
    agent, _ = trained(rl.PPO, "Pendulum-v1", memory=memory, lr=0.05)
    rl.export(agent, tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2")
    state = torch.zeros_like(program.example_inputs[0][1][:1])
    for obs in observations(agent, 4)[0]:
        action, state = program.module()(torch.tensor(obs)[None], state)
        np.testing.assert_allclose(action[0].detach(), agent.predict(obs), atol=1e-5)


def test_it_runs_without_rlbook_and_names_no_path(tmp_path):
    agent, _ = trained(rl.SAC)
    for name in ("policy.pt2", "policy.onnx"):
        rl.export(agent, tmp_path / name)
    code = "import sys; sys.modules['rlbook'] = None; import torch; "
    code += "print(torch.export.load('policy.pt2').module()(torch.ones(1, 3)).numpy().item())"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(agent.predict(np.ones(3)).item(), abs=1e-5)
    with zipfile.ZipFile(tmp_path / "policy.pt2") as archive:
        contents = [archive.read(name) for name in archive.namelist()] + [(tmp_path / "policy.onnx").read_bytes()]
    assert not [x for x in contents if str(Path(rl.__file__).parent).encode() in x]


class Branching(rl.Agent):
    def act(self, obs, memory, *, explore):
        return torch.full((obs.shape[0],), int(obs.sum() > 0)), None


def test_what_cannot_be_exported_is_refused(tmp_path):
    env = rl.make("Pendulum-v1")
    for agent in (Branching(Scripted()), rl.MPC(env, seed=0, warmup=0, plan_length=2), rl.RandomAgent(env, seed=0)):
        with pytest.raises(ValueError, match=r"cannot be exported.*rl\.BC"):
            rl.export(agent, tmp_path / "policy.pt2")
    with pytest.raises(ValueError, match=r"\.pt2 or \.onnx"):
        rl.export(rl.SAC(env), tmp_path / "policy.pt")
    assert not list(tmp_path.iterdir())
