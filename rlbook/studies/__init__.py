"""Many seeds and settings: run in parallel, stored, and compared."""

from rlbook.studies.results import Comparison, Study, welch
from rlbook.studies.statistics import Estimate, estimate, improvement, iqm
from rlbook.studies.sweep import study

__all__ = ["Comparison", "Estimate", "Study", "estimate", "improvement", "iqm", "study", "welch"]
