"""A workbook for deep reinforcement learning, and the small library under it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

try:
    for _name in ("numpy", "torch", "gymnasium", "safetensors"):
        import_module(_name)
except (ImportError, OSError) as _error:  # not even `rlbook doctor` could run
    raise ImportError(
        f"rlbook needs {_name}, which does not load: {_error}. Install rlbook again with this "
        "Python's pip. In a clone, delete .venv and run: python bootstrap.py start"
    ) from _error

from rlbook import (
    batch,
    distributions,
    envs,
    episodes,
    estimators,
    exploration,
    losses,
    nets,
    normalizers,
    planning,
    replay,
    rewards,
    rules,
    schedules,
    tabular,
    trees,
    trust_region,
)
from rlbook.agents import (
    A2C,
    ACER,
    BC,
    DDPG,
    DQN,
    MPC,
    PPO,
    REINFORCE,
    SAC,
    TD3,
    TRPO,
    DiscreteSAC,
    RandomAgent,
)
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.hooks import hook
from rlbook.agents.base.off_policy import OffPolicyAgent
from rlbook.agents.base.on_policy import OnPolicyAgent
from rlbook.agents.base.options import Options
from rlbook.agents.base.q_learning import QLearningAgent
from rlbook.batch import Batch
from rlbook.envs import make
from rlbook.episodes import Episodes, read_episodes
from rlbook.history import History, Series
from rlbook.runner import Runner
from rlbook.training.checkpoint import load, save
from rlbook.training.demonstrate import demonstrate
from rlbook.training.evaluate import Evaluation, evaluate
from rlbook.training.fit import fit
from rlbook.training.loop import train

if TYPE_CHECKING:
    from rlbook import course, diagnosis, logs, plots, records, runs, studies, widgets
    from rlbook.course import borrow, check, hint, recall
    from rlbook.diagnosis import check_env, diagnose, probe
    from rlbook.logs import read_history
    from rlbook.runs import run
    from rlbook.studies import Study, study
    from rlbook.widgets import play, slider

__version__ = "1.1.0"

__all__ = [
    "A2C",
    "ACER",
    "BC",
    "DDPG",
    "DQN",
    "MPC",
    "PPO",
    "REINFORCE",
    "SAC",
    "TD3",
    "TRPO",
    "Agent",
    "Batch",
    "DiscreteSAC",
    "Episodes",
    "Evaluation",
    "History",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "Options",
    "QLearningAgent",
    "RandomAgent",
    "Runner",
    "Series",
    "Study",
    "batch",
    "borrow",
    "check",
    "check_env",
    "course",
    "demonstrate",
    "diagnose",
    "diagnosis",
    "distributions",
    "envs",
    "episodes",
    "estimators",
    "evaluate",
    "exploration",
    "fit",
    "hint",
    "hook",
    "load",
    "logs",
    "losses",
    "make",
    "nets",
    "normalizers",
    "planning",
    "play",
    "plots",
    "probe",
    "read_episodes",
    "read_history",
    "recall",
    "records",
    "replay",
    "rewards",
    "rules",
    "run",
    "runs",
    "save",
    "schedules",
    "slider",
    "studies",
    "study",
    "tabular",
    "train",
    "trees",
    "trust_region",
    "widgets",
]

# By module, the names that it adds. Each is loaded on first use, so that a script which only trains
# an agent never waits for matplotlib or IPython.
_LAZY = {
    "course": ("borrow", "check", "hint", "recall"),
    "diagnosis": ("check_env", "diagnose", "probe"),
    "logs": ("read_history",),
    "plots": (),
    "records": (),
    "runs": ("run",),
    "studies": ("Study", "study"),
    "widgets": ("play", "slider"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name == module or name in names:
            loaded = import_module(f"rlbook.{module}")
            return loaded if name == module else getattr(loaded, name)
    raise AttributeError(f"module 'rlbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
