"""Replay buffers: stores of past experience, for agents that learn from it more than once."""

from rlbook.replay.prioritized import PrioritizedReplay, SumTree
from rlbook.replay.segments import SegmentReplay
from rlbook.replay.transitions import Replay, Transitions

__all__ = ["PrioritizedReplay", "Replay", "SegmentReplay", "SumTree", "Transitions"]
