"""A case in Stable-Baselines3, or in sb3-contrib for TRPO and recurrent PPO."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from peers import Case, Falling
from peers.scoring import returns

NAMES = {
    "lr": "learning_rate",
    "lam": "gae_lambda",
    "clip": "clip_range",
    "entropy_weight": "ent_coef",
    "minibatch_size": "batch_size",
    "max_kl": "target_kl",
    "cg_iterations": "cg_max_steps",
    "damping": "cg_damping",
    "capacity": "buffer_size",
    "warmup": "learning_starts",
    "target_period": "target_update_interval",
}
POLICY_NAMES = {"orthogonal": "ortho_init", "initial_log_std": "log_std_init", "memory_size": "lstm_hidden_size"}
# It has no option for these, or only for other values of them.
FIXED = {"double": False, "error_clip": 1.0, "initial_alpha": 1.0, "pessimism": 1, "target_kl": math.inf}
FIXED |= {"layer_norm": False, "n_step": 1, "gradient_period": 1, "saturation_weight": 0}


def without_fixed(options: dict[str, Any]) -> dict[str, Any]:
    """The options, less those that only ask for what it always does."""
    return {name: x for name, x in options.items() if name not in FIXED or x != FIXED[name]}


def keywords(case: Case) -> dict[str, Any]:
    """The case's options in its names. One that it does not know stays, and is refused when the model is built."""
    given, on_policy = dict(case.options), case.agent in ("A2C", "PPO", "TRPO")
    own = {
        "horizon": "n_steps" if on_policy else "train_freq",
        "epochs": "n_critic_updates" if case.agent == "TRPO" else "n_epochs",
    }
    policy = {theirs: given.pop(name) for name, theirs in POLICY_NAMES.items() if name in given}
    policy["net_arch"] = list(given.pop("hidden", (64, 64)))
    if "activation" in given:
        policy["activation_fn"] = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU}[given.pop("activation")]
    if given.pop("memory", None):
        policy |= {"shared_lstm": True, "enable_critic_lstm": False}
    if "value_weight" in given:
        given["vf_coef"] = given.pop("value_weight") / 2  # its value loss lacks our factor of one half
    if "noise_std" in given:
        size = gym.make(case.env).action_space.shape
        given["action_noise"] = NormalActionNoise(np.zeros(size), np.full(size, given.pop("noise_std")))
    if (epsilon := given.pop("epsilon", None)) is not None:
        given["exploration_initial_eps"] = getattr(epsilon, "start", epsilon)
        given["exploration_final_eps"] = getattr(epsilon, "end", epsilon)
        given["exploration_fraction"] = getattr(epsilon, "steps", case.steps) / case.steps
    if not on_policy:
        given.setdefault("gradient_steps", -1)
    if case.agent == "A2C":
        given["use_rms_prop"] = False
    kept = {name: x for name, x in given.items() if name not in ("normalize_obs", "scale_reward")}
    return {(NAMES | own).get(name, name): x for name, x in without_fixed(kept).items()} | {"policy_kwargs": policy}


class Learner:
    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.env = case, make_vec_env(lambda: gym.make(case.env), case.n, seed=seed)
        obs, reward = (case.options.get(name, True) for name in ("normalize_obs", "scale_reward"))
        if obs or reward:
            self.env = VecNormalize(self.env, norm_obs=obs, norm_reward=reward, gamma=case.options.get("gamma", 0.99))
        settings = {name: self._schedule(x) if isinstance(x, Falling) else x for name, x in keywords(case).items()}
        self.model = self.build(settings | {"env": self.env, "seed": seed, "device": "cpu"})

    def _schedule(self, line: Falling) -> Callable[[float], float]:
        """By all the steps so far. The progress that it is given counts to the end of one turn."""

        def value(_: float) -> float:
            steps = self.model.num_timesteps if hasattr(self, "model") else 0
            return line.start * max(1 - steps / line.steps, 0)

        return value

    def build(self, settings: dict[str, Any]) -> Any:
        if self.case.agent != "TRPO" and "memory" not in self.case.options:
            return getattr(sb3, self.case.agent)("MlpPolicy", **settings)
        from sb3_contrib import TRPO, RecurrentPPO

        return TRPO("MlpPolicy", **settings) if self.case.agent == "TRPO" else RecurrentPPO("MlpLstmPolicy", **settings)

    def train(self) -> None:
        self.model.learn(self.case.steps, reset_num_timesteps=False)

    def critic_steps(self) -> int:
        optimizer = getattr(self.model, "critic", self.model.policy).optimizer
        return int(max(state["step"] for state in optimizer.state.values()))

    def act(self, obs: np.ndarray) -> np.ndarray:
        obs = self.env.normalize_obs(obs) if isinstance(self.env, VecNormalize) else obs
        return self.model.predict(obs, deterministic=True)[0]


def trained_returns(seed: int, name: str, task: str, copies: int, budget: int, settings: dict[str, Any]) -> dict:
    """One run of a study: the returns of 100 greedy episodes, with the final weights."""
    learner = Learner(Case(name, task, copies, budget, settings), seed)
    learner.train()
    return {"score": returns(learner.act, task, 100, seed=1000 * (seed + 1))}
