"""From what became of each try at an exercise, to the one that counts."""

from rlbook.course.rerun.task import Message

# What to tell a student whose code had to be stopped, by status.
MISHAPS = {
    "timeout": "It ran out of time. Look for an endless loop.",
    "memory": "It used too much memory.",
    "output": "It printed or wrote too much. Look for a print in an endless loop.",
    "input": "It asked for input, which nobody is there to give. Remove input() or breakpoint().",
    "exit": "It ended the program. Remove exit() or sys.exit().",
    "crashed": "It crashed Python.",
}

# Among tries with equal marks, the status to report first.
ORDER = ["passed", "borrowed", *MISHAPS, "wrong", "unchecked", "blank"]


def ranked(messages: list[Message], name: str) -> list[Message]:
    """The tries at an exercise, best first. Among equals, that is the last one that was checked."""
    latest_first = [
        _explained(message) for message in reversed(messages) if message.get("exercise") == name
    ]
    return sorted(latest_first, key=_rank)


def _explained(outcome: Message) -> Message:
    if outcome["status"] in MISHAPS:
        return outcome | {"message": MISHAPS[outcome["status"]]}
    return outcome


def _rank(outcome: Message) -> tuple[float, int, bool]:
    share = outcome.get("share", 0)
    return -share, ORDER.index(outcome["status"]), not outcome.get("at_check")
