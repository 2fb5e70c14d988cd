"""A workbook for deep reinforcement learning, and the small library under it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

try:
    for _name in ("numpy", "torch", "gymnasium", "safetensors", "PIL", "filelock", "tomli_w"):
        import_module(_name)
except (ImportError, OSError) as _error:  # not even `rlbook doctor` could run
    raise ImportError(
        f"rlbook needs {_name}, which does not load: {_error}. Install rlbook again with this Python's pip. "
        "In a clone, delete .venv and run: python bootstrap.py start"
    ) from _error

from rlbook import (
    batch,
    diagnosis,
    distributions,
    envs,
    episodes,
    estimators,
    exploration,
    logs,
    losses,
    nets,
    normalizers,
    planning,
    records,
    replay,
    rewards,
    runs,
    schedules,
    seeding,
    studies,
    tabular,
    trees,
    trust_region,
)
from rlbook.agent import Agent
from rlbook.agents import A2C, ACER, BC, DDPG, DQN, MPC, PPO, REINFORCE, SAC, TD3, TRPO, DiscreteSAC, RandomAgent
from rlbook.batch import Batch
from rlbook.checkpoint import load, save
from rlbook.demonstrating import demonstrate
from rlbook.diagnosis import check_env, diagnose, probe
from rlbook.envs import make
from rlbook.episodes import Episodes, read_episodes
from rlbook.evaluation import Evaluation, evaluate
from rlbook.fitting import fit
from rlbook.history import History, Series
from rlbook.logs import read_history
from rlbook.off_policy import OffPolicyAgent
from rlbook.on_policy import OnPolicyAgent
from rlbook.runner import Runner
from rlbook.runs import run
from rlbook.studies import Study, study
from rlbook.training import train

if TYPE_CHECKING:
    from rlbook import course, plots, widgets
    from rlbook.course import borrow, check, hint, recall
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
    "run",
    "runs",
    "save",
    "schedules",
    "seeding",
    "slider",
    "studies",
    "study",
    "tabular",
    "train",
    "trees",
    "trust_region",
    "widgets",
]

# Loaded on first use, so that a training script never pays for matplotlib or IPython.
_LAZY = {"course": ("borrow", "check", "hint", "recall"), "plots": (), "widgets": ("play", "slider")}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name == module or name in names:
            loaded = import_module(f"rlbook.{module}")
            return loaded if name == module else getattr(loaded, name)
    raise AttributeError(f"module 'rlbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
