"""Marking a class's notebooks, or one learner's whole workbook.

`whole_class.grade` is the place to start. In the order in which it uses them:

    files, submissions   what was sent
    layouts              whose files are whose, with `readings`, `doubts` and `names`
    tasks, analysis      running each notebook, and finding its prose
    grades               the marks
    roster, matches      who is missing, and `gradebook` for Canvas's or Moodle's importer
    reports, output      the files that are written, and how they replace earlier ones
    record, late         reading a grading back, to add late work to it
"""

from rlbook.course.rerun.task import Limits
from rlbook_tools.grader.whole_class import grade
from rlbook_tools.grader.workbook import progress

__all__ = ["Limits", "grade", "progress"]
