"""Telling a bug from slow learning: in an agent, in a run's curves, and in an env."""

from rlbook.diagnosis.agent_checks import probe
from rlbook.diagnosis.env_checks import check_env
from rlbook.diagnosis.report import Finding, Report
from rlbook.diagnosis.symptoms import diagnose

__all__ = ["Finding", "Report", "check_env", "diagnose", "probe"]
