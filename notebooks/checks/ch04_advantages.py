"""Chapter 04: TD errors, n-step returns, GAE, its matrix form, and what the two losses are given."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from rlbook import estimators
from rlbook.course.exercise import Case, Exercise
from rlbook.estimators import discounted_sum
from torch import Tensor

from .cases import column, endings, floats


def _steps(rng: np.random.Generator, *names: str) -> Iterator[Case]:
    """One step, an episode that terminates, one that hits a time limit, then random batches."""
    keys = ("reward", "value", "next_value", "discount", "last")
    by_hand: list[list[tuple[float, ...]]] = [
        [(1,), (2,), (3,), (0.9,), (False,)],
        [(0, 1), (1, 2), (2, 4), (0.5, 0.5), (False, False)],
        [(1, 1, 1), (2, 3, 4), (3, 4, 5), (0.9, 0.9, 0), (False, False, True)],
        [(1, 1, 1), (5, 6, 0), (6, 7, 2), (0.9, 0.9, 0.9), (False, True, False)],
        [(0, 1, -1), (0.5, 0.8, 0.5), (0.8, 2, 1), (0.9, 0, 0.9), (False, True, False)],
    ]
    cases = [
        {key: column(*values) for key, values in zip(keys, case, strict=True)} for case in by_hand
    ]
    for steps, copies in ((2, 2), (4, 1), (4, 3), (6, 2), (12, 4)):
        cases.append(
            {key: floats(rng, steps, copies) for key in keys[:3]} | endings(rng, steps, copies)
        )
    return ({name: case[name] for name in names} for case in cases)


def _shifted(value: Tensor, next_value: Tensor) -> Tensor:
    return torch.cat([value[1:], next_value[-1:]])


NEXT_ROW = (
    "You take V(s') from the next row of `value`. After an episode's last step, that row belongs to a new episode. "
    "`next_value` holds the value of the true successor."
)
NO_TIME_LIMIT_BOOTSTRAP = (
    "You stop bootstrapping at a time limit. The task would have gone on there, so V(s') still counts. "
    "`discount` is already 0 where nothing follows; `last` only says that the next row is another episode."
)


def td_errors(reward: Tensor, value: Tensor, next_value: Tensor, discount: Tensor) -> Tensor:
    return estimators.td_target(reward, next_value, discount) - value


td = Exercise(
    "td_errors",
    "04",
    td_errors,
    lambda rng: _steps(rng, "reward", "value", "next_value", "discount"),
    hints=[
        "No loop is needed: row t of the result uses only row t of each argument.",
        "Form the one-step target first, the reward plus the discounted next value. The error is how far that "
        "target lies above `value`.",
    ],
)
td.mistake("You return the one-step target. The error is that target minus V(s).")(
    lambda r, v, nv, d: r + d * nv
)
td.mistake(
    "You subtract the target from V(s). A step that went better than expected should have δ > 0."
)(lambda r, v, nv, d: v - r - d * nv)
td.mistake("You leave out `discount`, so a terminal state's value is counted too.")(
    lambda r, v, nv, d: r + nv - v
)
td.mistake("You discount V(s) as well. Only V(s') lies a step ahead.")(
    lambda r, v, nv, d: r + d * (nv - v)
)
td.mistake(
    "You use a fixed γ of 0.99. Each step has its own in `discount`, which is 0 at a termination."
)(lambda r, v, nv, d: r + 0.99 * nv - v)
td.mistake(NEXT_ROW)(lambda r, v, nv, d: r + d * _shifted(v, nv) - v)


def n_step_returns(
    reward: Tensor, next_value: Tensor, discount: Tensor, last: Tensor, n: int
) -> Tensor:
    returns = reward + discount * next_value
    for _ in range(n - 1):
        returns = reward + discount * torch.where(last, next_value, _shifted(returns, next_value))
    return returns


def _n_step_cases(rng: np.random.Generator) -> Iterator[Case]:
    steps = _steps(rng, "reward", "next_value", "discount", "last")
    yield from (
        case | {"n": n} for case, n in zip(steps, (1, 2, 2, 3, 3, 1, 2, 3, 20, 4), strict=True)
    )
    unbroken = {
        "discount": torch.full((6, 1), 0.5),
        "last": torch.zeros(6, 1, dtype=torch.bool),
        "n": 2,
    }
    yield {"reward": floats(rng, 6, 1, low=1), "next_value": floats(rng, 6, 1, high=-1)} | unbroken


n_step = Exercise(
    "n_step_returns",
    "04",
    n_step_returns,
    _n_step_cases,
    hints=[
        "Start from the one-step return of every row, `reward + discount * next_value`. Then lengthen all of them by "
        "one step, n − 1 times.",
        "To lengthen: what follows row t is the shorter return of row t + 1. `torch.cat([returns[1:], "
        "next_value[-1:]])` lines those up, and lets the final row fall back on the critic.",
        "Where `last` is True the next row is another episode, so fall back on the critic there too: "
        "`torch.where(last, next_value, following)`.",
    ],
)
n_step.mistake(
    "Your return runs on into the next episode at a time limit. Where `last` is True, use `next_value`."
)(lambda r, nv, d, last, n: n_step_returns(r, nv, d, torch.zeros_like(last), n))
n_step.mistake(NO_TIME_LIMIT_BOOTSTRAP)(
    lambda r, nv, d, last, n: n_step_returns(r, nv, d * ~last, last, n)
)
n_step.mistake(
    "You take n + 1 rewards. The one-step return already holds one, so lengthen it n − 1 times."
)(lambda r, nv, d, last, n: n_step_returns(r, nv, d, last, n + 1))
n_step.mistake(
    "You ignore n, and run to the end of the episode or the batch. Bootstrap after at most n rewards."
)(lambda r, nv, d, last, n: n_step_returns(r, nv, d, last, len(r)))
n_step.mistake(
    "You sum the rewards but never bootstrap. Where the sum stops, add the discounted `next_value`."
)(lambda r, nv, d, last, n: n_step_returns(r, torch.zeros_like(nv), d, last, n))
n_step.mistake(
    "You always return the one-step return. Each lengthening must build on the previous one."
)(lambda r, nv, d, last, n: r + d * nv)


def _lengthened(
    reward: Tensor, next_value: Tensor, discount: Tensor, n: int, following: Callable[..., Tensor]
) -> Tensor:
    """The n-step recursion, with `following` saying what comes after each row, given the shorter returns."""
    returns = reward + discount * next_value
    for _ in range(n - 1):
        returns = reward + discount * following(returns)
    return returns


def _stops(last: Tensor) -> Tensor:
    return torch.cat([last[:-1], torch.ones_like(last[-1:])])


n_step.mistake(
    "You count nothing beyond the batch's final row. Its episode goes on, so use `next_value` there."
)(
    lambda r, nv, d, last, n: _lengthened(
        r, nv, d, n, lambda g: torch.where(last, nv, _shifted(g, 0 * nv))
    )
)
n_step.mistake(
    "Your final row wraps round to row 0, as `roll` does. No row follows it, so use `next_value` there."
)(
    lambda r, nv, d, last, n: _lengthened(
        r, nv, d, n, lambda g: torch.where(last, nv, g.roll(-1, 0))
    )
)
n_step.mistake(
    "You continue row t with the return of row t − 1. Shift the other way, so that it gets row t + 1."
)(
    lambda r, nv, d, last, n: _lengthened(
        r, nv, d, n, lambda g: torch.where(_stops(last), nv, g.roll(1, 0))
    )
)
n_step.mistake(
    "You shift the flattened tensor, which mixes the copies. Give `roll` the dimension of time, 0."
)(
    lambda r, nv, d, last, n: _lengthened(
        r, nv, d, n, lambda g: torch.where(_stops(last), nv, g.roll(-1))
    )
)
n_step.mistake(
    "You put 0 where the episode or the batch ends. Use `next_value`: `discount` says what it is worth."
)(lambda r, nv, d, last, n: _lengthened(r, nv, d, n, lambda g: ~_stops(last) * _shifted(g, nv)))
n_step.mistake(
    "Your two cases are swapped. Where `last` is True use `next_value`, and elsewhere the next row."
)(
    lambda r, nv, d, last, n: _lengthened(
        r, nv, d, n, lambda g: torch.where(last, _shifted(g, nv), nv)
    )
)
n_step.mistake(
    "Every n above 1 gives you the longest return. A backward loop that writes in place does that: row t reads a "
    "row t + 1 that is already lengthened. Build each round from the previous round's returns."
)(lambda r, nv, d, last, n: n_step_returns(r, nv, d, last, len(r) if n > 1 else 1))


def _with_lam(cases: Iterator[Case]) -> Iterator[Case]:
    lams = (0.5, 0.5, 0.5, 0.5, 1.0, 0.0, 0.8, 1.0, 0.3, 0.95)
    return (case | {"lam": lam} for case, lam in zip(cases, lams, strict=True))


gae = Exercise(
    "gae",
    "04",
    estimators.gae,
    lambda rng: _with_lam(_steps(rng, "reward", "value", "next_value", "discount", "last")),
    hints=[
        "Compute every δ first, in one line. Then walk from the last row to the first, since A_t needs A_{t+1}.",
        "Keep a `tail` that holds A_{t+1}, and starts at 0. A row is a vector over the copies, so you need no loop "
        "over them.",
        "The tail is multiplied by `discount[t] * lam * ~last[t]`. δ itself uses `discount` but not `last`.",
    ],
)
gae.mistake(
    "Your trace runs through a time limit into the next episode. `discount` is not 0 there, so the factor on "
    "A_{t+1} needs `~last` as well."
)(lambda r, v, nv, d, last, lam: discounted_sum(td_errors(r, v, nv, d), d * lam))
gae.mistake(NO_TIME_LIMIT_BOOTSTRAP)(
    lambda r, v, nv, d, last, lam: estimators.gae(r, v, nv, d * ~last, last, lam)
)
gae.mistake(NEXT_ROW)(
    lambda r, v, nv, d, last, lam: estimators.gae(r, v, _shifted(v, nv), d, last, lam)
)
gae.mistake(
    "Your trace decays by λ alone. A TD error k steps ahead is weighted (γλ)^k: include `discount`."
)(lambda r, v, nv, d, last, lam: discounted_sum(td_errors(r, v, nv, d), lam * ~last))
gae.mistake("You never use `lam`, so this is GAE with λ = 1. The trace decays by γλ.")(
    lambda r, v, nv, d, last, lam: estimators.gae(r, v, nv, d, last, 1.0)
)
gae.mistake(
    "You return the TD errors alone. Each row must add the decayed advantage of the row after it."
)(lambda r, v, nv, d, last, lam: td_errors(r, v, nv, d))
gae.mistake(
    "You loop forwards in time, so an action is credited with what came before it. Start at the last row."
)(
    lambda r, v, nv, d, last, lam: discounted_sum(
        td_errors(r, v, nv, d).flip(0), (d * lam * ~last).flip(0)
    ).flip(0)
)
gae.mistake(
    "Your mask is inverted. `last` is True where the trace must stop, so multiply by `~last`."
)(lambda r, v, nv, d, last, lam: discounted_sum(td_errors(r, v, nv, d), d * lam * last))
gae.mistake(
    "You stop the trace a step early. Whether row t sees row t + 1 depends on last[t], not last[t + 1]."
)(lambda r, v, nv, d, last, lam: estimators.gae(r, v, nv, d, _shifted(last, last), lam))
gae.mistake("You return A + V, which is the critic's target. Return the advantage itself.")(
    lambda r, v, nv, d, last, lam: estimators.gae(r, v, nv, d, last, lam) + v
)
gae.mistake("Your δ lacks its last term. It is r + γ V(s') − V(s).")(
    lambda r, v, nv, d, last, lam: estimators.gae(r, 0 * v, nv, d, last, lam)
)


@gae.mistake(
    "You add the next row's δ, so the sum stops after two terms. Add the next row's advantage."
)
def _two_terms(
    reward: Tensor, value: Tensor, next_value: Tensor, discount: Tensor, last: Tensor, lam: float
) -> Tensor:
    delta = td_errors(reward, value, next_value, discount)
    return delta + discount * lam * ~last * _shifted(delta, 0 * delta)


@gae.mistake(
    "Your loop misses row 0. `range(T - 1, 0, -1)` stops at 1; `reversed(range(T))` visits every row."
)
def _misses_first_row(*arguments: Tensor) -> Tensor:
    advantage = estimators.gae(*arguments)  # type: ignore[arg-type]
    return torch.cat([0 * advantage[:1], advantage[1:]])


@gae.mistake(
    "Your loop misses the final row. Nothing follows it, but it has a δ of its own, and that is its advantage."
)
def _misses_final_row(
    r: Tensor, v: Tensor, nv: Tensor, d: Tensor, last: Tensor, lam: float
) -> Tensor:
    delta = td_errors(r, v, nv, d)
    return discounted_sum(torch.cat([delta[:-1], 0 * delta[-1:]]), d * lam * ~last)


def trace_matrix(decay: Tensor) -> Tensor:
    return discounted_sum(torch.eye(len(decay)), decay[:, None])


def _matrix_cases(rng: np.random.Generator) -> Iterator[Case]:
    for decay in ([0.5, 0.2], [0.5, 0.2, 0.9], [0.5, 0.0, 0.5, 0.5]):
        yield {"decay": torch.tensor(decay)}
    for steps in (5, 9):
        yield {"decay": floats(rng, steps, low=0, high=1) * torch.tensor(rng.random(steps) > 0.2)}
    yield {"decay": torch.full((64,), 0.1)}  # a quotient of cumulative products underflows here


matrix = Exercise(
    "trace_matrix",
    "04",
    trace_matrix,
    _matrix_cases,
    hints=[
        "Write it out for T = 3. Row 0 is 1, d_0, d_0 d_1, and row 1 is 0, 1, d_1. How does row 0 follow from row 1?",
        "Start from `torch.eye(T)`. From t = T − 2 down to 0, add `decay[t]` times row t + 1 to row t.",
    ],
)
matrix.mistake(
    "Your matrix is transposed. Row t weights the present and future errors, so it is upper triangular."
)(lambda decay: trace_matrix(decay).T)
matrix.mistake(
    "Your products are a step late. The link from row t to row t + 1 is decay[t], not decay[t + 1]."
)(lambda decay: trace_matrix(decay.roll(-1)))
matrix.mistake(
    "You have 1s below the diagonal, as an empty product gives. A_t takes in no earlier error: put 0 there."
)(lambda decay: trace_matrix(decay) + torch.ones(len(decay), len(decay)).tril(-1))
matrix.mistake("Your diagonal is 0. A_t starts with δ_t itself, whose weight is 1.")(
    lambda decay: trace_matrix(decay).triu(1)
)


@matrix.mistake(
    "You raise one row's decay to a power. Each step has its own, and a 0 on the way must cut the sum."
)
def _powers(decay: Tensor) -> Tensor:
    index = torch.arange(len(decay))
    return (decay[:, None] ** (index - index[:, None]).clamp(min=0)).triu()


@matrix.mistake(
    "You divide cumulative products, which is 0 / 0 after an episode's end or an underflow. Only multiply."
)
def _quotient(decay: Tensor) -> Tensor:
    product = torch.cat([torch.ones(1), decay[:-1].cumprod(0)])
    return (product / product[:, None]).triu()


def targets_and_weights(advantage: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    return advantage + value, estimators.standardize(advantage)


def _target_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"advantage": column(1, 5), "value": column(10, 30)}
    yield {"advantage": torch.full((2, 2), 2.0), "value": floats(rng, 2, 2)}
    for shape in ((3, 2), (5, 3), (16, 4)):
        yield {"advantage": 4 * floats(rng, *shape) + 1, "value": floats(rng, *shape)}


targets = Exercise(
    "targets_and_weights",
    "04",
    targets_and_weights,
    _target_cases,
    hints=[
        "The advantage is the λ-return minus the value, so adding the value back gives the critic's target.",
        "Take one mean and one deviation over all entries: `advantage.mean()` and `advantage.std(correction=0)`.",
    ],
)
targets.mistake(
    "You form the target from the standardised advantage. The critic predicts in reward units: use the raw one."
)(lambda a, v: (estimators.standardize(a) + v, estimators.standardize(a)))
targets.mistake("You return the pair in the other order. The target comes first.")(
    lambda a, v: targets_and_weights(a, v)[::-1]
)
targets.mistake(
    "Your deviation divides by N − 1, which is NaN for one sample. Pass `correction=0`."
)(lambda a, v: (a + v, (a - a.mean()) / (a.std() + 1e-8)))
targets.mistake(
    "You divide by 0 when all advantages are equal. Add 1e-8 to the deviation, before you divide."
)(lambda a, v: (a + v, (a - a.mean()) / a.std(correction=0)))
targets.mistake(
    "You standardise each copy by itself, which hides that one did better than another. Use all entries."
)(lambda a, v: (a + v, (a - a.mean(0)) / (a.std(0, correction=0) + 1e-8)))
targets.mistake("You divide by the variance. Divide by its square root, the deviation.")(
    lambda a, v: (a + v, (a - a.mean()) / (a.var(correction=0) + 1e-8))
)
