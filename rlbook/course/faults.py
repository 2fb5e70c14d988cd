"""What is wrong with an answer's outcome on one case, in a learner's words."""

from torch import Tensor

from rlbook._utils.origin import users_frames
from rlbook.course.differences import difference, size, text
from rlbook.course.exercise import Case, Exercise
from rlbook.course.outcomes import Outcome

# What to do about the errors whose own messages help least, by a phrase that each contains.
ADVICE = {
    "`-` operator, with a bool tensor": (
        "The opposite of a bool tensor is ~mask. Multiplying by it counts True as 1."
    ),
    "Boolean value of Tensor": (
        "`if`, `not`, `and`, `or`, `min` and `max` need one number. On whole tensors use "
        "torch.where, ~, &, |, torch.minimum and torch.maximum."
    ),
    "truth value of an array": (
        "`if`, `not`, `and` and `or` need one number. On whole arrays use np.where, ~, & and |."
    ),
    "mean(): could not infer output dtype": (
        "Bools and integers have no mean in torch. Call .float() first."
    ),
    "object is not callable": (
        "Is a * missing before a bracket? Or does an argument hide a function of its name?"
    ),
    "NotImplementedError": "It calls a function that is still blank. Write that one first.",
}

GRADIENT_SLACK = 10  # the tolerance for gradients, as a multiple of that for values


def fault_in(exercise: Exercise, got: Outcome, wanted: Outcome) -> str | None:
    """The first way in which `got` is not like `wanted`, or None if there is none."""
    if got.error or wanted.error:
        return _error_fault(got.error, wanted.error)
    if fault := difference(got.result, wanted.result, exercise.tolerance):
        return fault
    if got.altered and not wanted.altered:
        return (
            f"The result is right, but your code changed its argument `{got.altered[0]}`, which "
            "the caller needs. Both x += y and x[i] = y work in place: write x = x + y, or start "
            "from a copy."
        )
    for name, right in wanted.gradients.items():
        given = got.gradients[name]
        if difference(given, right, GRADIENT_SLACK * exercise.tolerance):
            fault = _gradient_fault(name, given, right, is_weighted=size(wanted.result) > 1)
            return f"The values are right, but {fault}"
    return None


def _error_fault(got: Exception | None, wanted: Exception | None) -> str | None:
    """An error is wanted only when an answer is compared with a known mistake that raises one."""
    if got is None:
        return "It should have raised an error."
    if type(got) is type(wanted) and str(got) == str(wanted):
        return None
    return describe_error(got)


def _gradient_fault(name: str, given: Tensor, right: Tensor, is_weighted: bool) -> str:
    if not right.any():
        return f"a gradient reaches `{name}`, which should be held constant here."
    if not given.any():
        return f"no gradient reaches `{name}`. Look for detach, item or torch.tensor."
    weights = " (with the outputs weighted 1, 1.1, 1.2, ...)" if is_weighted else ""
    return f"the gradient for `{name}` is {text(given)} where it should be {text(right)}{weights}."


def describe_error(error: Exception, *, hide_case: bool = False) -> str:
    """The error, at the last line of the learner's own code, with any advice on it.

    `hide_case` leaves out what could give a private case away: the error's own message, and any
    line that is not in a notebook's cell.
    """
    frames = [frame for frame in users_frames(error) if frame.line]
    if hide_case:
        frames = [frame for frame in frames if frame.filename.startswith("<")]

    who = "Your code" if frames else "Calling your function, or using its result,"
    headline = f"{who} raised {type(error).__name__}"
    if not hide_case or isinstance(error, NameError):  # that one quotes only a name
        headline += f": {error}"

    lines = [headline]
    if frames:
        last = frames[-1]
        lines.append(f"    in {last.name}, line {last.lineno}:  {last.line}")
    lines += [advice for phrase, advice in ADVICE.items() if phrase in f"{error!r} {error}"]
    return "\n".join(lines)


def case_table(case: Case, got: Outcome, wanted: Outcome) -> list[str]:
    """The lines that show a case's arguments, and under them the right result and the answer's."""
    results = {"expected": wanted.result}
    if not got.error:
        results["you return"] = got.result
    width = max(map(len, [*case, *results]))

    def row(name: str, value: object) -> str:
        start = f"    {name:{width}} = "
        indent = " " * len(start + "{")  # a dict gets a line for each key
        return start + text(value, between=",\n" + indent)

    return [
        *(row(name, value) for name, value in case.items()),
        "",
        *(row(name, value) for name, value in results.items()),
    ]
