"""Training a saved agent further: on a task with other inputs, and on the same one.

    python benchmarks/further.py [changed | same]

The second needs the extra box2d. Each row sets the count that the observation normaliser keeps of its past.
"""

import math
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import rlbook as rl
from rlbook.training.continuity import resume_on

SEEDS = range(3)


class Battery(gym.Env):
    """Buy a unit, wait or sell one, at a price of `mean` ± half of it. The store holds six."""

    def __init__(self, mean: float) -> None:
        self.observation_space, self.action_space = gym.spaces.Box(0, np.inf, (2,)), gym.spaces.Discrete(3, start=-1)
        self.mean = mean

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.charge = 0
        return self.quote(), {}

    def quote(self) -> np.ndarray:
        self.price = self.mean * self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price, self.charge])

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        bought = min(max(self.charge + action, 0), 6) - self.charge
        self.charge += bought
        reward = -bought * self.price
        return self.quote(), float(reward), False, False, {}


def compare(first: Callable[[], Any], steps: int, second: Callable[[], Any], **options: Any) -> None:
    options = {"lr": 3e-4, "epochs": 10, "gamma": 0.99, "lam": 0.95, "entropy_weight": 0.0} | options
    returns: dict[str, list[float]] = {}
    for seed in SEEDS:
        rl.train(agent := rl.PPO(first(), seed=seed, **options), first(), steps, progress=False)
        with tempfile.TemporaryDirectory() as folder:
            rl.save(agent, path := f"{folder}/agent.safetensors")
            arms = {"a new agent": rl.PPO(second(), seed=seed, **options), "default": rl.load(path)}
            for count in (1_000, 10_000, math.inf):
                arms[f"at most {count:,}"] = loaded = rl.load(path)
                loaded.obs_moments.count.clamp_(max=count)
        for name, each in arms.items():
            env = second()
            if name.startswith("at most"):
                resume_on(each, env)  # so that training sets no bound of its own
            rl.train(each, env, 20_000, progress=False)
            returns.setdefault(name, []).append(rl.evaluate(each, env, 100, seed=seed).mean)
    for name, scores in returns.items():
        print(f"| {name} | {'; '.join(f'{score:,.0f}' for score in scores)} |", flush=True)


def battery(mean: float) -> Callable[[], Any]:
    return lambda: rl.make(Battery, 8, mean=mean, max_episode_steps=168)


def lander() -> Any:
    return rl.make("LunarLander-v3", 8)


if __name__ == "__main__":
    if sys.argv[1:] != ["same"]:
        print("Prices of 80 for 100,000 steps, and then of 300")
        compare(battery(80), 100_000, battery(300))
    if sys.argv[1:] != ["changed"]:
        print("LunarLander for 300,000 steps, and then again")
        compare(lander, 300_000, lander, lr=1e-3, gamma=0.999, lam=0.98)
