"""Chapter 25: a base for the reacher, residuals on it against other uses of their steps, and a pose estimator."""

import numpy as np
import torch

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.schedules import Linear

TASK, TILTED, WORN, FAULTS, STEPS, SETTINGS, FIT = (
    from_chapter("25", name) for name in ("TASK", "TILTED", "WORN", "FAULTS", "STEPS", "SETTINGS", "FIT")
)
Residual, PoseEstimator, Seeing, returns, unchanged, random_poses, driven = (
    from_chapter("25", name)
    for name in ("Residual", "PoseEstimator", "Seeing", "returns", "unchanged", "random_poses", "driven")
)


def train_base():
    env = rl.make(TASK, 32)
    agent = rl.PPO(env, seed=0, **SETTINGS | {"lr": Linear(2e-3, 0, 200_000)})
    rl.train(agent, env, 200_000, progress=False)
    return agent


def adapt(seed, way):
    """One way to spend STEPS steps on the tilted table."""
    base, env = rl.course.expert("25_base"), rl.make(TASK, 16, **TILTED)
    if way == "base":
        return {"score": returns(base, seed, 100, **TILTED), "level": returns(base, seed, 100).mean()}
    agent = Residual(env, base, seed=seed, **SETTINGS) if way == "residual" else rl.PPO(env, seed=seed, **SETTINGS)
    if way == "fine-tuned":
        agent.load_state_dict(base.state_dict())
        torch.nn.init.zeros_(agent.model.log_std)
    history = rl.train(agent, env, STEPS, progress=False)
    return {
        "score": returns(agent, seed, 100, **TILTED),
        "episode_return": history["episode_return"].binned(np.linspace(0, STEPS, 26)[1:]),
        "base unchanged": unchanged(base, rl.course.expert("25_base").state_dict()),
    }


def stack(seed, stages):
    """A residual for the flaws of each stage in turn, on top of all before it. The score is on the worn arm."""
    agent, kept = rl.course.expert("25_base"), True
    for level, flaws in enumerate(stages):
        env, before = rl.make(TASK, 16, **flaws), {name: x.clone() for name, x in agent.state_dict().items()}
        agent = Residual(env, agent, seed=seed + 10_000 * level, **SETTINGS)
        rl.train(agent, env, STEPS, progress=False)
        kept = kept and unchanged(agent.base, before)
    return {"score": returns(agent, seed, 100, **WORN), "base unchanged": kept}


def perceive(seed):
    base, estimator = rl.course.expert("25_base"), PoseEstimator(seed)
    rl.fit(estimator, random_poses(2000, seed), **FIT, seed=seed, progress=False)
    eyes = {"true state": base, "target seen": Seeing(base, estimator), "both seen": Seeing(base, estimator, True)}
    played = {
        f"{fault}, {name}": returns(agent, seed, 100, camera=agent is not base, **flaws)
        for fault, flaws in FAULTS.items()
        for name, agent in eyes.items()
    }
    pictures = {"random poses": random_poses(400, 2000 + seed), "driving": driven(eyes["both seen"], 20, 3000 + seed)}
    errors = {f"error, {name}": estimator.loss(rows).mean().item() for name, rows in pictures.items()}
    return {"score": played["sound, target seen"]} | {name: x.mean() for name, x in played.items()} | errors


EXPERTS = {"25_base": train_base}

STUDIES = {
    "25_residual": {
        "agent": adapt,
        "arms": {way: {"way": way} for way in ("residual", "scratch", "fine-tuned", "base")},
        "floors": {"residual": 23, "scratch": 12, "fine-tuned": 22, "base": 18},
    },
    "25_stack": {
        "agent": stack,
        "arms": {
            "stacked": {"stages": [TILTED, WORN]},
            "replaced": {"stages": [WORN]},
            "first only": {"stages": [TILTED]},
            "base": {"stages": []},
        },
        "floors": {"stacked": 17, "replaced": 15, "first only": 10, "base": 10},
    },
    "25_perception": {"agent": perceive, "arms": {"estimator": {}}, "floors": {"estimator": 25}},
}
