"""The library, its tools and the checks in notebooks/checks are all ours, and none of them is the learner's code."""

import statistics

import nbformat
import pytest
import torch

import rlbook as rl
from rlbook._utils.origin import is_our_file, is_users, users_frames
from rlbook.course import Exercise, book, examine, find
from rlbook.course.book_checks import cases, ch04_advantages
from rlbook.course.checker import mark
from rlbook_tools.notebooks import generate, to_bytes

OURS = {"library": rl.estimators.td_target, "checks": ch04_advantages.td_errors, "tools": generate}


def own():
    pass


@pytest.mark.parametrize("where", OURS)
def test_our_code_is_not_the_users(where):
    assert is_our_file(OURS[where].__code__.co_filename) and not is_users(OURS[where])


def test_a_file_beside_the_checks_is_the_users():
    assert is_users(own) and not is_our_file(__file__)
    assert not is_our_file(str(book.WORKED / "helpers.py")) and not is_our_file(str(book.WORKED / "checks.py"))


FAILING = {
    "library": lambda: rl.estimators.td_target(None, None, None),
    "checks": lambda: cases.column(),
    "tools": lambda: generate(None, solved=True),
    "a package": lambda: torch.nn.Linear(2, 2)(torch.ones(3)),
    "python": lambda: statistics.mean([]),
}


@pytest.mark.parametrize("where", FAILING)
def test_an_error_is_placed_at_the_learners_line(where):
    def td_errors(reward, value, next_value, discount):
        return FAILING[where]()

    with pytest.raises((AttributeError, IndexError, RuntimeError, TypeError, ValueError)) as caught:
        td_errors(0, 0, 0, 0)
    assert caught.traceback[-1].path.name != "test_origin.py"
    assert {frame.filename for frame in users_frames(caught.value)} == {__file__}
    message = examine(find("td_errors"), td_errors).message
    assert "Your code raised" in message and f':  "{where}": lambda' in message


def test_an_error_in_a_checks_own_code_quotes_no_line():
    exercise = Exercise("constant", "private", lambda: 1.0, lambda rng: [{}], ["", ""])
    assert "in <lambda>" in examine(exercise, lambda: 1 / 0).message
    message = examine(exercise, cases.column).message
    assert "Calling your function, or using its result, raised IndexError" in message and ", line " not in message


@pytest.mark.parametrize(
    ("answer", "lender"),
    [
        (ch04_advantages.td_errors, "td_errors"),
        (lambda *arguments: ch04_advantages.td_errors(*arguments) + 0, "td_errors"),
        (lambda *arguments: rl.borrow("td_errors")(*arguments) + 0, "td_errors"),
        (lambda r, v, nv, d: ch04_advantages.n_step_returns(r, nv, d, d < 9, 1) - v, None),
    ],
    ids=["is the reference", "calls it", "calls a borrowed one", "has some help"],
)
def test_a_reference_in_the_checks_earns_nothing(answer, lender):
    verdict = mark(find("td_errors"), answer)
    assert verdict.status == ("borrowed" if lender else "passed")
    assert not lender or f"leaves its work to the library's {lender}" in verdict.message


def test_any_function_of_the_checks_that_does_all_the_work_is_its_lender():
    def pair(rng):
        return [{"value": cases.floats(rng, 3), "next_value": cases.floats(rng, 3)}]

    shifted = Exercise("shifted", "private", lambda v, nv: torch.cat([v[1:], nv[-1:]]), pair, ["", ""])
    assert "the library's _shifted" in mark(shifted, lambda v, nv: ch04_advantages._shifted(v, nv)).message


def test_a_function_of_the_tools_is_no_answer_of_ones_own():
    exercise = Exercise("encoded", "private", lambda notebook: to_bytes(notebook), empty_notebook, ["", ""])
    assert "the library's to_bytes" in mark(exercise, to_bytes).message


def empty_notebook(rng):
    return [{"notebook": nbformat.v4.new_notebook()}]
