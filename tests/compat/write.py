"""Writes a small file of each stored format, into a new folder that is named after the version.

    python tests/compat/write.py

Run it for a release that changes a format. Leave earlier folders as they are: test_compat.py opens them all.
"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import nbformat
import numpy as np
import torch

import rlbook as rl
from rlbook.agents import AGENTS
from rlbook.course import book
from rlbook.trees import flatten
from rlbook_tools import handout
from rlbook_tools.grader import grade
from rlbook_tools.notebooks import generate, to_bytes

POLE, PENDULUM, CHAPTER = "CartPole-v1", "Pendulum-v1", "04"
REPLAY = {"warmup": 8, "batch_size": 8, "gradient_steps": 2, "capacity": 48}
CONFIG = {
    "steps": 64,
    "seed": 0,
    "env": {"id": POLE, "n": 2},
    "agent": {"name": "PPO", "horizon": 16, "hidden": [4], "lr": {"start": 1e-3, "end": 1e-4, "steps": 100}},
    "evaluation": {"every": 32, "episodes": 2},
    "checkpoints": {"every": 32, "keep": 0},
    "log": {"to": ["csv"]},
}
STUDY = {"steps": 64, "n": 2, "seeds": 2, "episodes": 2, "options": {"horizon": 16}, "grid": {"lam": [0.5, 1.0]}}


def halved(ratio, advantage, clip):
    return -0.5 * ratio * advantage


def recipes(episodes):
    """By the checkpoint's name: agent, env and options. Every agent is there, and every kind of part that is stored."""
    plain = {name: (kind, PENDULUM if kind.actions == "bounded" else POLE, {}) for name, kind in AGENTS.items()}
    return plain | {
        "MPC": (rl.MPC, PENDULUM, {"plan_length": 3, "candidates": 8}),
        "QRDQN": (rl.QRDQN, POLE, {"quantiles": 3}),
        "DQN-prioritized": (rl.DQN, POLE, {"prioritized": True, "dueling": True, "n_step": 3}),
        "DQN-frames": (rl.DQN, "rlbook/Snake-v0", {"torso": "dense", "hidden": (1,), "capacity": 16}),
        "DQN-hindsight": (rl.DQN, "rlbook/BitFlip-v0", {"hindsight": 4}),
        "PPO-hook": (rl.PPO, PENDULUM, {"policy_loss": halved, "lr": rl.schedules.Linear(1e-3, 1e-4, 100)}),
        "PPO-gru-rnd": (rl.PPO, POLE, {"memory": "gru", "memory_size": 3, "rewards": {"rnd": tiny(rl.rewards.RND)}}),
        "A2C-lstm": (rl.A2C, POLE, {"memory": "lstm", "memory_size": 3, "shared": True}),
        "PPO-spatial": (rl.PPO, "rlbook/Muster-v0", {"torso": "fullyconv", "hidden": ()}),
        "PPO-actors": (rl.PPO, "rlbook/Cutting-v0", {"critic_per_substep": True}),
        "SAC-gail": (rl.SAC, PENDULUM, {"rewards": {"env": None, "gail": tiny(rl.rewards.Discriminator, episodes)}}),
    }


def tiny(stream, *given):
    return stream(*given, hidden=(4,), **({"warmup": 8, "outputs": 2} if stream is rl.rewards.RND else {}))


def behaviour(agent, obs):
    """What an agent makes of these observations, in order, as plain lists."""
    agent.reset()
    found = {
        "actions": [np.concatenate([np.ravel(x) for x in flatten(agent.predict(x)).values()]).tolist() for x in obs]
    }
    if hasattr(agent, "value"):
        found["values"] = [agent.value(rl.trees.tree_map(lambda x: torch.as_tensor(x)[None], x)).item() for x in obs]
    return found


def totals(history):
    return {name: [len(x), int(x.steps.sum()), float(x.values.sum())] for name, x in history.items()}


def write_agent(path, kind, task, options):
    env = rl.make(task, 2, max_episode_steps=8)
    known = kind.options_type.__dataclass_fields__
    small = {name: x for name, x in ({"horizon": 16, "hidden": (4,)} | REPLAY).items() if name in known}
    agent = kind(env, seed=0, **small | options)
    if kind is rl.BC:
        rl.fit(agent, rl.demonstrate(rl.RandomAgent(env, seed=0), env, 2, seed=0), 2, progress=False)
    else:
        rl.train(agent, env, 64, progress=False)
    rl.save(agent, path, replay=True)
    space = env.single_observation_space
    obs = [gym.make(task).reset(seed=seed)[0] for seed in range(1 if "Snake" in task else 3)]
    return {
        "agent": kind.__name__,
        "env": task,
        "steps": agent.steps,
        "history": totals(agent.history),
        "replay": len(getattr(agent, "replay", ())),
        "obs": space.to_jsonable(obs),
        **behaviour(agent, obs),
    }


def write_notebook(folder):
    """The exercise notebook as it is handed out, with the book's answers typed into its blanks."""
    ((name, content),) = handout.blank([CHAPTER]).items()
    notebook, solved = nbformat.reads(content.decode(), 4), generate(*book.sources([CHAPTER]), solved=True)
    for cell, answer in zip(notebook.cells, solved.cells, strict=True):
        cell.source = answer.source
    (folder / name).write_bytes(to_bytes(notebook))
    grade(folder / name, CHAPTER, folder / "grading", student="alice")


def write(folder):
    env = rl.make(PENDULUM, max_episode_steps=5)
    episodes = rl.demonstrate(rl.RandomAgent(env, seed=0), env, 2, path=folder / "episodes", seed=0)
    agents = {name: write_agent(folder / "agents" / f"{name}.safetensors", *x) for name, x in recipes(episodes).items()}
    history = rl.run(CONFIG, out=folder / "run").history
    (folder / "run" / ".lock").unlink(missing_ok=True)
    study = rl.study(rl.PPO, POLE, **STUDY, path=folder / "study.json", jobs=1, progress=False)
    write_notebook(folder)
    expected = {
        "agents": agents,
        "episodes": [[x.obs.tolist(), x.action.tolist(), x.reward.tolist(), x.source] for x in episodes],
        "log": totals(history),
        "study": {arm: study.scores(arm).tolist() for arm in study.arms},
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    if (release := Path(__file__).parent / rl.__version__).exists():
        sys.exit(f"{release} is there already, and must stay as it is. Raise the version first.")
    write(release)
