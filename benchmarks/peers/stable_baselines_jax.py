"""A case in SBX, which has the interface of Stable-Baselines3 and computes in JAX."""

from typing import Any

import jax
import sbx

from peers import stable_baselines


class Learner(stable_baselines.Learner):
    def build(self, settings: dict[str, Any]) -> Any:
        if self.case.agent == "DQN":
            del settings["max_grad_norm"]  # it does not clip
        if "activation" in self.case.options:
            settings["policy_kwargs"]["activation_fn"] = getattr(jax.nn, self.case.options["activation"])
        return getattr(sbx, self.case.agent)("MlpPolicy", **settings)

    def critic_steps(self) -> int:
        policy = self.model.policy
        return int((policy.vf_state if self.case.agent == "PPO" else policy.qf_state).step)
