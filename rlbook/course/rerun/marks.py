"""From what became of each try at an exercise, to the one that counts."""

from rlbook.course.rerun.task import Message

MISHAPS = {
    "timeout": "It ran out of time. Look for an endless loop.",
    "memory": "It used too much memory.",
    "output": "It printed or wrote too much. Look for a print in an endless loop.",
    "input": "It asked for input, which nobody is there to give. Remove input() or breakpoint().",
    "exit": "It ended the program. Remove exit() or sys.exit().",
    "crashed": "It crashed Python.",
}
ORDER = [
    "passed",
    "borrowed",
    *MISHAPS,
    "wrong",
    "blank",
]  # among tries with equal marks, what to report


def ranked(messages: list[Message], name: str) -> list[Message]:
    """The tries at an exercise, best first. Among equals, that is the last one that the student checked."""
    tries = [x for x in reversed(messages) if x.get("exercise") == name]
    tries = [x | {"message": MISHAPS.get(x["status"]) or x["message"]} for x in tries]
    return sorted(
        tries, key=lambda x: (-x.get("share", 0), ORDER.index(x["status"]), not x.get("at_check"))
    )
