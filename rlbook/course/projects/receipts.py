"""A line in a check's output that says which code was checked, and how that went.

`rlbook progress` reads it from the saved notebook, so that it need not train again.
"""

import hashlib
import re

from rlbook.course.exercise import Answer
from rlbook.training.digests import UNKNOWN, digests

RECEIPT = re.compile(rb"For rlbook progress: (\w+) (passed|wrong) ([0-9a-f]{12})")


def fingerprint(answer: Answer) -> str | None:
    """A digest of the answer and of all that it uses, or None if a part cannot be compared."""
    parts = digests({"answer": answer})
    if UNKNOWN in parts.values():
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def receipt(name: str, status: str, digest: str) -> str:
    return f"    (For rlbook progress: {name} {status} {digest})"


def receipts_in(notebook: bytes) -> dict[tuple[str, str], str]:
    """The statuses that a notebook's file records, by exercise and fingerprint."""
    found = RECEIPT.findall(notebook)
    return {(name.decode(), digest.decode()): status.decode() for name, status, digest in found}
