"""A long run: from a config file to a folder of logs and checkpoints, and the watchers it uses."""

from rlbook.runs import keys
from rlbook.runs.config import Config
from rlbook.runs.launcher import evaluate_run, run
from rlbook.runs.watchers import Checkpoints, Evaluator

__all__ = ["KEYS", "Checkpoints", "Config", "Evaluator", "evaluate_run", "run"]

KEYS = tuple(keys.KEYS)
"""A config file's own keys, dotted. The options of its agent and its env come on top."""
