"""Whole episodes as a dataset, and their files."""

from rlbook.episodes.dataset import Episode, Episodes
from rlbook.episodes.folder import Folder
from rlbook.episodes.formats import read_episodes

__all__ = ["Episode", "Episodes", "Folder", "read_episodes"]
