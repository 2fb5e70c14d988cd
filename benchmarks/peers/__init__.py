"""The same work in rlbook and in other libraries. Each module has a `Learner`, and imports its own library alone."""

from typing import Any, NamedTuple

OURS, BASELINE = "rlbook", "Stable-Baselines3"
MODULES = {OURS: "ours", BASELINE: "stable_baselines", "SBX": "stable_baselines_jax", "rejax": "compiled"}


class Falling(NamedTuple):
    """A schedule that reaches 0 after `steps` transitions. One of rlbook's would make a peer import rlbook."""

    start: float
    steps: int


class Case(NamedTuple):
    """`options` are in rlbook's names. One turn of training takes `steps` transitions."""

    agent: str
    env: str
    n: int
    steps: int
    options: dict[str, Any]
    native: bool = False  # rlbook steps gymnasium's batched form of the env
    # Either of these stands in for `n` and `options`.
    config: str | None = None  # the name of a tuned config of rlbook's
    rejax_keywords: dict[str, Any] | None = None

    def runs_in(self, library: str) -> bool:
        in_jax = self.agent in ("PPO", "DQN", "TD3", "SAC") and "memory" not in self.options
        return library in (OURS, BASELINE) or in_jax
