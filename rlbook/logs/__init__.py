"""Writing a history as it grows, and reading ours and other libraries' logs."""

from rlbook.logs.readers import read_history
from rlbook.logs.tensorboard import TensorBoard
from rlbook.logs.writers import CSV, Stdout

__all__ = ["CSV", "Stdout", "TensorBoard", "read_history"]
