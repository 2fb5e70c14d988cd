"""The tasks that are timed from a cold start. Each library has the settings that its own authors publish.

Those are rlbook's tuned configs, the RL Baselines3 Zoo's for Stable-Baselines3 and SBX, and rejax's configs/gymnax.
"""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from peers import BASELINE, OURS, Case, Falling

ZOO = Path(__file__).parents[1] / "zoo"
UNSCALED = {"normalize_obs": False, "scale_reward": False}


class Task(NamedTuple):
    goal: float  # the return that counts as solved
    entries: list[tuple[str, Case, int]]  # a library, its case, and the steps that its settings allow


def zoo(agent: str, env: str, n: int, turn: int, limit: int, options: dict[str, Any]) -> list[tuple[str, Case, int]]:
    return [(library, Case(agent, env, n, turn, options), limit) for library in (BASELINE, "SBX")]


def zoo_file(name: str, turn: int) -> list[tuple[str, Case, int]]:
    config = tomllib.loads((ZOO / f"{name}.toml").read_text(encoding="utf-8"))
    env = config["env"]
    options = config["agent"]
    return zoo(options.pop("name"), env["id"], env.get("n", 1), turn, config["steps"], options)


def tuned(agent: str, env: str, turn: int, limit: int, config: str) -> tuple[str, Case, int]:
    return OURS, Case(agent, env, 1, turn, {}, config=config), limit


def rejax(agent: str, env: str, turn: int, limit: int, keywords: dict[str, Any]) -> tuple[str, Case, int]:
    return "rejax", Case(agent, env, 1, turn, {}, rejax_keywords=keywords), limit


ZOO_CARTPOLE = UNSCALED | {"horizon": 32, "minibatch_size": 256, "epochs": 20, "gamma": 0.98, "lam": 0.8}
ZOO_CARTPOLE |= {"lr": Falling(1e-3, 100_000), "clip": Falling(0.2, 100_000)}
ZOO_PENDULUM = UNSCALED | {"horizon": 1024, "gamma": 0.9, "lr": 1e-3, "use_sde": True, "sde_sample_freq": 4}

REJAX_CARTPOLE = {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5, "learning_rate": 7.5e-4}
REJAX_CARTPOLE |= {"max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}}
REJAX_PENDULUM_PPO = {"num_envs": 100, "num_steps": 100, "num_epochs": 10, "num_minibatches": 10, "gamma": 0.995}
REJAX_PENDULUM_PPO |= {"learning_rate": 1e-3, "max_grad_norm": 10, "ent_coef": 0.0, "normalize_observations": True}
REJAX_PENDULUM_SAC = {"num_envs": 1, "buffer_size": 10_000, "fill_buffer": 256, "batch_size": 256, "polyak": 0.98}
REJAX_PENDULUM_SAC |= {"learning_rate": 1e-2, "normalize_observations": True, "agent_kwargs": {"activation": "swish"}}

# The goals are gymnasium's thresholds. Pendulum has none, and −200 is the book's.
TASKS = {
    "CartPole": Task(
        475,
        [
            tuned("PPO", "CartPole-v1", 2048, 30_720, "ppo_cartpole"),
            *zoo("PPO", "CartPole-v1", 8, 2048, 100_000, ZOO_CARTPOLE),
            rejax("PPO", "CartPole-v1", 2000, 100_000, REJAX_CARTPOLE),
        ],
    ),
    "Pendulum": Task(
        -200,
        [
            tuned("SAC", "Pendulum-v1", 500, 6000, "sac_pendulum"),
            *zoo_file("sac_pendulum", 500),
            *zoo("PPO", "Pendulum-v1", 4, 4096, 100_000, ZOO_PENDULUM),
            rejax("SAC", "Pendulum-v1", 500, 10_000, REJAX_PENDULUM_SAC),
            rejax("PPO", "Pendulum-v1", 10_000, 150_000, REJAX_PENDULUM_PPO),
        ],
    ),
    "LunarLander": Task(
        200,
        [tuned("PPO", "LunarLander-v3", 16_384, 307_200, "ppo_lunarlander"), *zoo_file("ppo_lunarlander", 16_384)],
    ),
    "HalfCheetah": Task(
        4800,
        [tuned("PPO", "HalfCheetah-v5", 20_480, 409_600, "ppo_halfcheetah"), *zoo_file("ppo_halfcheetah", 20_480)],
    ),
}
