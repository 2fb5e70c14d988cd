"""Collecting experience. Nothing else in the library calls `env.step`."""

from rlbook.runner.runner import EpisodeEnd, Runner

__all__ = ["EpisodeEnd", "Runner"]
