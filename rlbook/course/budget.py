"""How large a chapter's runs are, and what they should reach."""

import math
import os
from typing import TypeVar

T = TypeVar("T")


def default_budget() -> str:
    """The variable RLBOOK_BUDGET, or "full". nbval has no other way to pass a parameter."""
    return os.environ.get("RLBOOK_BUDGET", "full")


class Budget:
    """The size of a chapter's runs.

    "full" is the learner's size. On "quick", every cell runs but little is learned.
    """

    def __init__(self, budget: str) -> None:
        if budget not in ("full", "quick"):
            raise ValueError(
                f"budget must be 'full' or 'quick', not {budget!r}. Check RLBOOK_BUDGET too."
            )
        self.full = budget == "full"

    def size(self, full: T, *, quick: T) -> T:
        """The value for this budget."""
        return full if self.full else quick

    def expect(
        self,
        what: str,
        value: float,
        *,
        at_least: float = -math.inf,
        at_most: float = math.inf,
        otherwise: str,
    ) -> None:
        """Print a result, and on the full budget compare it with what a healthy run gives.

        If it is out of range, a learner is shown the advice in `otherwise`. A build of the book,
        which sets RLBOOK_STRICT, fails instead.
        """
        line = f"{what}: {float(value):.4g}"
        if not self.full:
            print(f"{line} (on the quick budget, so it means little)")
            return
        if at_least <= value <= at_most:
            print(line)
            return

        limit = f"at most {at_most:g}" if value > at_most else f"at least {at_least:g}"
        message = f"{line}, where a healthy run gives {limit}. {otherwise}"
        if os.environ.get("RLBOOK_STRICT"):
            raise AssertionError(message)
        print(message)
