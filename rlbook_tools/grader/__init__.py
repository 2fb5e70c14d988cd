"""Marking a class's notebooks, or one learner's whole workbook."""

from rlbook.course.rerun.task import Limits
from rlbook_tools.grader.whole_class import grade, progress

__all__ = ["Limits", "grade", "progress"]
