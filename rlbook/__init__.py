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
    estimators,
    exploration,
    losses,
    normalizers,
    planning,
    rules,
    schedules,
    tabular,
    trees,
    trust_region,
)
from rlbook.batch import Batch
from rlbook.envs import make
from rlbook.history import History, Series

if TYPE_CHECKING:  # for editors and type checkers, what `_ON_FIRST_USE` gives
    from rlbook import (
        course,
        diagnosis,
        episodes,
        logs,
        nets,
        plots,
        records,
        replay,
        rewards,
        runs,
        studies,
        widgets,
    )
    from rlbook.agents import (
        A2C,
        ACER,
        BC,
        DDPG,
        DQN,
        IQL,
        MPC,
        PPO,
        QRDQN,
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
    from rlbook.course import borrow, check, hint, recall
    from rlbook.diagnosis import check_env, diagnose, probe
    from rlbook.episodes import Episodes, read_episodes
    from rlbook.logs import read_history
    from rlbook.runner import Runner
    from rlbook.runs import run
    from rlbook.studies import Study, study
    from rlbook.training.checkpoint import load, save
    from rlbook.training.demonstrate import demonstrate
    from rlbook.training.evaluate import Evaluation, evaluate
    from rlbook.training.export import export
    from rlbook.training.fit import fit
    from rlbook.training.loop import train
    from rlbook.widgets import play, slider

__version__ = "1.1.0"

__all__ = [
    "A2C",
    "ACER",
    "BC",
    "DDPG",
    "DQN",
    "IQL",
    "MPC",
    "PPO",
    "QRDQN",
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
    "export",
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

# Importing rlbook loads its core: the equations and the envs. Each of these modules is loaded when
# it or one of its names is first used, so a script that only trains never waits for matplotlib.
_ON_FIRST_USE = {
    "agents": (
        "A2C ACER BC DDPG DQN DiscreteSAC IQL MPC PPO QRDQN REINFORCE RandomAgent SAC TD3 TRPO"
    ),
    "agents.base.agent": "Agent",
    "agents.base.hooks": "hook",
    "agents.base.off_policy": "OffPolicyAgent",
    "agents.base.on_policy": "OnPolicyAgent",
    "agents.base.options": "Options",
    "agents.base.q_learning": "QLearningAgent",
    "course": "borrow check hint recall",
    "diagnosis": "check_env diagnose probe",
    "episodes": "Episodes read_episodes",
    "logs": "read_history",
    "nets": "",
    "plots": "",
    "records": "",
    "replay": "",
    "rewards": "",
    "runner": "Runner",
    "runs": "run",
    "studies": "Study study",
    "training.checkpoint": "load save",
    "training.demonstrate": "demonstrate",
    "training.evaluate": "Evaluation evaluate",
    "training.export": "export",
    "training.fit": "fit",
    "training.loop": "train",
    "widgets": "play slider",
}
_MODULE_OF = {name: module for module, names in _ON_FIRST_USE.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return import_module(f"rlbook.{name}")
    if name in _MODULE_OF:
        return getattr(import_module(f"rlbook.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'rlbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
