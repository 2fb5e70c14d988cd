"""A case in rlbook."""

import numpy as np
import torch

import rlbook as rl
from peers import Case
from rlbook.state.tensors import adams_of

PAPER = {"n_step": 1, "layer_norm": False}
PLAIN = {  # what takes out of our defaults all that the peers lack
    "PPO": {"gamma": 0.99, "lam": 0.95, "entropy_weight": 0.0},
    "DQN": PAPER,
    "SAC": PAPER | {"pessimism": 1, "target_entropy": None},
    "TD3": PAPER | {"saturation_weight": 0.0},
}


class Learner:
    def __init__(self, case: Case, seed: int) -> None:
        self.case = case
        if case.config:
            config = rl.runs.Config(case.config, [f"seed={seed}"])
            self.env = config.env()
            self.agent = config.agent(self.env)
            return
        self.env = rl.make(case.env, case.n, backend="batched" if case.native else "sync")
        options = PLAIN.get(case.agent, {}) | case.options
        self.agent = getattr(rl, case.agent)(self.env, seed=seed, **options)

    def train(self) -> None:
        rl.train(self.agent, self.env, self.case.steps, progress=False)

    def critic_steps(self) -> int:
        adams = adams_of(self.agent)
        return int((adams.get("critic_optimizer") or adams["optimizer"]).count)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.agent.spaces.to_env(self.agent.act(torch.from_numpy(obs), None, explore=False)[0].numpy())
