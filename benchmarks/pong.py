"""Pong on a GPU, under the protocol of Mnih et al. (2015), with ale-py's vector env.

    pip install -e ".[atari]" stable-baselines3
    python benchmarks/pong.py speed [AGENT ...]
    python benchmarks/pong.py train AGENT [--minutes M] [--seed S] [--eager]

speed  steps a second beside Stable-Baselines3, with the same env, network, batches and gradient steps. After a turn
       for compiling and the warm-up, they take turns at training on. Each figure is the median of three.
train  until the last 20 games average 19, or the time is up. Then 32 greedy games.

Its settings are not known to win: docs/results.md has how far they have been run. For a run that wins on a CPU, see
data/recipes/15_pixels.py.
"""

import argparse
import os
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from gymnasium.vector import VectorEnv

import rlbook as rl

COPIES = 32
OPTIONS: dict[str, dict[str, Any]] = {
    "PPO": {"horizon": 64, "epochs": 4, "minibatch_size": 256, "lr": 4e-4, "clip": 0.1, "gamma": 0.99, "lam": 0.95},
    "DQN": {
        "horizon": 1,
        "gradient_steps": 1,
        "batch_size": 128,
        "lr": 2.5e-4,
        "n_step": 3,
        "warmup": 10_000,
        "target_period": 4_000,
        "epsilon": rl.schedules.Linear(1.0, 0.01, 100_000),
        "scale_reward": False,
    },
}
TURN = {"PPO": 16_384, "DQN": 10_240}
SOLVED = 18


def pong() -> VectorEnv:
    return rl.make(rl.envs.atari, COPIES, backend="batched", name="ALE/Pong-v5", protocol="mnih2015")


def ours(name: str, device: str, compile: bool) -> Callable[[int], object]:
    env = pong()
    agent = getattr(rl, name)(env, seed=0, device=device, compile=compile, **OPTIONS[name])
    return lambda steps: rl.train(agent, env, steps, progress=False)


def baseline(name: str, device: str) -> Callable[[int], object]:
    import stable_baselines3 as sb3
    from peers.vector_env import FromGymnasium

    o = OPTIONS[name]
    settings = {"learning_rate": o["lr"], "device": device, "seed": 0}
    if name == "PPO":
        settings |= {"n_steps": o["horizon"], "n_epochs": o["epochs"], "batch_size": o["minibatch_size"]}
        settings |= {"clip_range": o["clip"], "ent_coef": 0.01}
    else:
        settings |= {"train_freq": o["horizon"], "gradient_steps": o["gradient_steps"], "batch_size": o["batch_size"]}
        settings |= {"n_steps": o["n_step"], "learning_starts": o["warmup"], "buffer_size": 100_000}
        settings |= {"target_update_interval": o["target_period"], "exploration_initial_eps": 0.05}
    model = getattr(sb3, name)("CnnPolicy", FromGymnasium(pong()), **settings)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def speed(names: list[str], device: str) -> None:
    print("| Steps a second | Stable-Baselines3 | rlbook | With `compile=True` |\n|---|---|---|---|")
    for name in names:
        learners = [baseline(name, device), ours(name, device, compile=False), ours(name, device, compile=True)]
        rates: list[list[float]] = [[] for _ in learners]
        for _ in range(4):
            for learn, found in zip(learners, rates, strict=True):
                start = time.perf_counter()
                learn(TURN[name])
                found.append(TURN[name] / (time.perf_counter() - start))
        theirs, *own = (median(found[1:]) for found in rates)
        cells = [f"{rate:,.0f} ({rate / theirs:.1f} times)" for rate in own]
        print(f"| {name} | {theirs:,.0f} | {' | '.join(cells)} |", flush=True)


class Progress:
    """A watcher that prints the score every half minute, and when it first reaches `SOLVED`."""

    def __init__(self) -> None:
        self.began = time.perf_counter()
        self.printed = 0.0
        self.has_solved = False
        self.score = -21.0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def __call__(self, agent: rl.Agent) -> None:
        if agent.history.count("episode_return"):
            self.score = agent.history["episode_return"].recent(20)
        solves = self.score >= SOLVED and not self.has_solved
        self.has_solved |= solves
        if solves or self.seconds > self.printed + 30:
            self.printed = self.seconds
            print(f"{self.seconds:4.0f} s {agent.steps:>10,} steps: {self.score:5.1f}", flush=True)


def train(name: str, device: str, minutes: float, seed: int, eager: bool) -> None:
    progress = Progress()
    env = pong()
    agent = getattr(rl, name)(env, seed=seed, device=device, compile=not eager, **OPTIONS[name])

    def is_done(_: rl.Agent) -> bool:
        progress(agent)
        return progress.score >= SOLVED + 1 or progress.seconds > 60 * minutes

    rl.train(agent, env, 10**8, until=is_done, progress=False)
    print(f"It stopped after {progress.seconds:.0f} s and {agent.steps:,} steps, at {progress.score:.1f}.")
    print("Greedy:", rl.evaluate(agent, pong(), COPIES, seed=0), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", "train"])
    parser.add_argument("agents", nargs="*", metavar="AGENT")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--eager", action="store_true", help="train without compile=True")
    arguments = parser.parse_args()
    if set(arguments.agents) - set(OPTIONS) or (arguments.part == "train" and len(arguments.agents) != 1):
        parser.error(f"The agents are {' and '.join(OPTIONS)}, and train takes one.")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Give --device cpu, or for a win on the CPU run data/make.py 15_pong --again.")

    machine = torch.cuda.get_device_name() if arguments.device == "cuda" else arguments.device
    print(f"{machine}, {os.cpu_count()} cores, torch {torch.__version__}")
    if arguments.part == "speed":
        speed(arguments.agents or list(OPTIONS), arguments.device)
    else:
        train(*arguments.agents, arguments.device, arguments.minutes, arguments.seed, arguments.eager)


if __name__ == "__main__":
    main()
