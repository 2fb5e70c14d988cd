"""The workbook around the library: exercises and their checks, chapters and their notebooks."""

from rlbook.course.aids import diagram, review
from rlbook.course.book import demonstrations, expert, log_folder, stored, weights
from rlbook.course.budget import Budget, default_budget
from rlbook.course.checker import examine
from rlbook.course.exercise import Exercise, find
from rlbook.course.hub import pretrained
from rlbook.course.learner import CheckFailed, borrow, check, hint, recall
from rlbook.course.verdict import Verdict

__all__ = [
    "Budget",
    "CheckFailed",
    "Exercise",
    "Verdict",
    "borrow",
    "check",
    "default_budget",
    "demonstrations",
    "diagram",
    "examine",
    "expert",
    "find",
    "hint",
    "log_folder",
    "pretrained",
    "recall",
    "review",
    "stored",
    "weights",
]
