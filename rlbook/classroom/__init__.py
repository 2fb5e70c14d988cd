"""Marking a class's notebooks, or one learner's whole workbook."""

from rlbook.classroom.grading import grade, progress
from rlbook.course.rerun.task import Limits

__all__ = ["Limits", "grade", "progress"]
