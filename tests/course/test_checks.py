import cProfile
import math

import numpy as np
import pytest
import torch

import rlbook as rl
from rlbook.course import Budget, CheckFailed, Exercise, examine
from rlbook.course.book_checks.cases import floats
from rlbook.course.differences import difference

EXERCISE = Exercise(
    "weighted",
    "private",
    lambda x, weight: x * weight.detach(),
    lambda rng: (
        {"x": floats(rng, *shape, low=1), "weight": floats(rng, *shape, high=-1)} for shape in [(5, 2), (3, 1)]
    ),
    hints=["A nudge.", "A shove."],
    gradients=["x", "weight"],
)
EXERCISE.mistake("You add.")(lambda x, weight: x + weight.detach())


def in_place(x, weight):
    x *= weight.detach()
    return x


def crashes(x, weight):
    return x * (1 - (weight > 0))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x, w: w.detach() + x, "You add."),
        (lambda x, w: x + w.detach() if len(x) == 3 else x, "On the case below, your answer matches this mistake"),
        (lambda x, w: None, "`return` missing"),
        (lambda x, w: (x * w).mean(), "has shape [], but should have [3, 1]. Has a mean"),
        (lambda x, w: (x * w).flatten(), "dimension of size 1"),
        (lambda x, w: -x * w, "Every sign is flipped"),
        (lambda x, w: 2 * x * w, "2 times the answer"),
        (lambda x, w: x * w + 1, "off by +1"),
        (lambda x, w: x * math.nan, "division by zero"),
        (lambda x, w: (x * w).tolist(), "should be a torch tensor"),
        (lambda x, w: (x * w).long(), "holds integers"),
        (lambda x, w: x * w, "a gradient reaches `weight`"),
        (lambda x, w: (x * w).detach(), "no gradient reaches `x`"),
        (lambda x, w: (2 * x - x.detach()) * w.detach(), "the gradient for `x` is"),
        (in_place, "changed its argument `x`"),
        (crashes, "return x * (1 - (weight > 0))\nThe opposite of a bool tensor is ~mask"),
        (lambda x, w: (x > 0).mean(), "Call .float() first"),
        (lambda x, w: x or w, "~, &, |"),
        (lambda x: x, "TypeError"),
        (lambda x, w: print("rows:", len(x)), "printed, on this case:\nrows: 3"),
    ],
)
def test_feedback_names_the_fault(answer, message):
    report = examine(EXERCISE, answer)
    assert report.status == "wrong" and message in report.message


def test_a_right_answer_in_numpy_or_float64_passes_and_then_gives_the_tensors_that_the_chapter_needs(capsys):
    names = {"np": np}
    exec("def td_errors(r, v, n, d):\n    return np.asarray(r + d * n - v, float)[::-1][::-1]", names)
    assert rl.check(names["td_errors"]).status == "passed" and "converted" in capsys.readouterr().out
    result = names["td_errors"](*torch.tensor([[1.0], [2.0], [4.0], [0.5]]))
    assert result.dtype == torch.float32 and result.tolist() == [1.0]

    assert examine(EXERCISE, lambda x, w: (x * w.detach()).double()).status == "passed"
    assert "torch tensor" in examine(EXERCISE, lambda x, w: (x * w).numpy(force=True)).message  # x needs a gradient
    assert "You add." in examine(EXERCISE, lambda x, w: (x + w.detach()).double()).message


def test_torchs_own_kl_is_a_right_softmax_kl():
    def softmax_kl(log_probs, q, alpha):
        kind = torch.distributions.Categorical
        return torch.distributions.kl_divergence(kind(logits=log_probs), kind(logits=q / alpha))

    assert all(rl.check(softmax_kl, seed=seed).status == "passed" for seed in range(12))


def test_borrowing_over_a_right_answer_says_that_there_is_no_need(capsys):
    for body, is_told in (("x * w.detach()", True), ("x + w", False)):
        exec(f"def weighted(x, w): return {body}\nweighted = rl.borrow('weighted')", {"rl": rl})
        assert ("Your own weighted passes" in capsys.readouterr().out) == is_told


def test_the_smallest_failing_case_is_shown_and_passes_are_counted():
    def right_only_when(rows):
        return examine(EXERCISE, lambda x, w: x * w.detach() * (len(x) == rows))

    assert (right_only_when(5).passed, right_only_when(5).total) == (1, 2)
    assert "of 3 entries" in right_only_when(0).message and "of 10 entries" in right_only_when(3).message


def test_check_stops_the_notebook_without_a_traceback(capsys):
    def weighted(x, weight):
        raise NotImplementedError

    with pytest.raises(CheckFailed, match="not written yet") as caught:
        rl.check(weighted)
    assert '    weighted = rl.borrow("weighted")' in caught.value._render_traceback_()
    assert rl.check(weighted, stop=False).status == "blank"
    assert rl.check(lambda x, w: w.detach() * x, "weighted", seed=3).status == "passed"
    assert "✓ weighted passes all 2 cases" in capsys.readouterr().out


def test_a_check_under_a_profiler_passes_and_leaves_it_running():
    def weighted(x, weight):
        return x * weight.detach()

    def afterwards():
        pass

    with cProfile.Profile() as profile:
        report = rl.check(weighted)
        afterwards()
    assert report.passed == report.total
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]


def test_borrowing_says_so_and_earns_nothing(capsys):
    gae = rl.borrow("gae")
    assert "earns no marks" in capsys.readouterr().out
    assert (rl.check(gae).status, rl.check(gae).passed) == ("borrowed", 0)
    assert rl.PPO(rl.envs.Counter(), advantage=gae).options.replaced_hooks().keys() == {"advantage"}


def test_hints_come_one_at_a_time(capsys):
    for number in (None, None, None, 1):
        rl.hint("weighted", number)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Hint")]
    assert [line.split(": ")[1] for line in lines] == ["A nudge.", "A shove.", "A shove.", "A nudge."]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.hint("td_error_s"), "Did you mean 'td_errors'"),
        (lambda: rl.check("gae"), "without quotes"),
        (lambda: rl.check(torch.ones(1)), "function itself"),
        (lambda: Exercise("gae", "private", abs, list, ["a", "b"]), "another name"),
        (lambda: Exercise("new", "private", abs, list, ["a"]), "two hints"),
        (lambda: Budget("fast"), "'full' or 'quick'"),
        (lambda: rl.course.stored("04_lamda"), "Did you mean"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_missed_floor_explains_to_a_learner_and_fails_a_build(value, capsys, monkeypatch):
    Budget("full").expect("Return", value, at_least=2, otherwise="Try another seed.")
    assert "at least 2. Try another seed." in capsys.readouterr().out
    monkeypatch.setenv("RLBOOK_STRICT", "1")
    Budget("quick").expect("Return", value, at_least=2, otherwise="")
    with pytest.raises(AssertionError, match="at least 2"):
        Budget("full").expect("Return", value, at_least=2, otherwise="")


def test_a_change_inside_a_list_is_noticed():
    exercise = Exercise(
        "doubled", "private", lambda xs: [2 * x for x in xs], lambda rng: [{"xs": [torch.ones(2)]}], ["", ""]
    )
    assert "changed its argument `xs`" in examine(exercise, lambda xs: [x.mul_(2) for x in xs]).message


@pytest.mark.filterwarnings("error")
def test_an_infinite_answer_is_compared_without_a_warning():
    assert "should be" in difference(torch.tensor([1.0, 2, 3]), torch.tensor([math.inf, 2, 3]), 1e-4)


def test_the_pair_from_min_is_named():
    assert "such as .values" in difference(torch.ones(2, 3).min(0), torch.ones(3), 1e-4)
