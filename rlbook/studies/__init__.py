"""Many seeds and settings: run in parallel, stored, and compared."""

from rlbook.studies.results import Study
from rlbook.studies.statistics import Comparison, Estimate, estimate, improvement, iqm, welch
from rlbook.studies.sweep import study

__all__ = ["Comparison", "Estimate", "Study", "estimate", "improvement", "iqm", "study", "welch"]
