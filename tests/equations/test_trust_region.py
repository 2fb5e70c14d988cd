import math

import pytest
import torch
from helpers import TASKS, close, same, trained
from torch.func import functional_call

import rlbook as rl
from rlbook.trust_region import conjugate_gradients, fisher_product, line_search, natural_step, project_gradient


@pytest.mark.parametrize("size", [1, 2, 5, 12])
def test_conjugate_gradients_match_a_dense_solve(size):
    rng = torch.Generator().manual_seed(size)
    root, b = torch.randn(size, size, generator=rng).double(), torch.randn(size, generator=rng).double()
    matrix = root @ root.T + 0.5 * torch.eye(size)
    for scale in (1, 1e-9):
        for iterations in (size, 100):
            close(conjugate_gradients(matrix.mv, scale * b, iterations) / scale, torch.linalg.solve(matrix, b), 1e-3)


def test_conjugate_gradients_by_hand():
    product = torch.tensor([[4.0, 1], [1, 3]]).mv
    close(conjugate_gradients(product, torch.tensor([1.0, 2]), 1), (0.25, 0.5))
    close(conjugate_gradients(product, torch.tensor([1.0, 2]), 2), (1 / 11, 7 / 11))
    close(conjugate_gradients(product, torch.zeros(2), 5), (0, 0))


@pytest.mark.parametrize("task", TASKS)
def test_fisher_products_match_the_hessian_of_the_kl(task):
    model = trained(rl.TRPO, task, hidden=(3,))[0].model.double()
    rng, weights = torch.Generator().manual_seed(0), model.policy_parameters()
    x = torch.randn(6, model.actor.layers[0].in_features, generator=rng).double()
    with torch.no_grad():
        old = model.policy(x)
    names = [name for name, _ in model.named_parameters() if not name.startswith("critic")]

    def kl_at(vector):
        parts = vector.split([weight.numel() for weight in weights])
        given = {name: part.view_as(weight) for name, part, weight in zip(names, parts, weights, strict=True)}
        return old.kl(functional_call(model, given, (x,))[0]).mean()

    hessian = torch.autograd.functional.hessian(kl_at, torch.cat([weight.detach().flatten() for weight in weights]))
    product = fisher_product(old.kl(model.policy(x)).mean(), weights, 0.1)
    assert hessian.abs().max() > 0.1
    for v in torch.randn(3, len(hessian), generator=rng).double():
        close(product(v), hessian @ v + 0.1 * v, 1e-9)


def test_the_step_reaches_the_limit_on_the_quadratic_model():
    fisher, x = torch.tensor([[4.0, 1], [1, 3]]), torch.tensor([1.0, -2])
    step = natural_step(x, fisher @ x, 0.01)
    close(0.5 * step @ fisher @ step, 0.01, 1e-7), close(step / step.norm(), x / x.norm())


@pytest.mark.parametrize(
    ("surrogate", "kl", "share"),
    [
        (lambda w: w, lambda w: 0.015 * w, 1),
        (lambda w: w, lambda w: 0.016 * w, 0.5),
        (lambda w: w * (0.3 - w), lambda w: 0, 0.25),
        (lambda w: math.inf if w > 0.3 else w, lambda w: 0, 0.25),
        (lambda w: w, lambda w: math.nan if w > 0.6 else 0, 0.5),
        (lambda w: w, lambda w: 15 * w, 2**-10),
        (lambda w: w, lambda w: 16 * w, 0),
        (lambda w: -w, lambda w: 0, 0),
    ],
)
def test_the_line_search_takes_the_first_safe_step(surrogate, kl, share):
    weight = torch.zeros(1, dtype=torch.float64)

    def measure():
        return torch.tensor([surrogate(weight.item()), kl(weight.item())], dtype=torch.float64).unbind()

    assert line_search([weight], torch.ones(1), measure, 0.01) == share == weight.item()


def policy_of(agent):
    return dict(enumerate(weight.detach().clone() for weight in agent.model.policy_parameters()))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "spoiler",
    [
        {"natural_step": lambda x, fisher_x, max_kl: 1e9 * x},
        {"natural_step": lambda x, fisher_x, max_kl: -natural_step(x, fisher_x, max_kl)},
        {"advantage": lambda reward, *rest: torch.zeros_like(reward)},
    ],
    ids=["too long", "downhill", "zero gradient"],
)
def test_a_rejected_step_leaves_the_weights_bit_identical(task, spoiler):
    agent, env = trained(rl.TRPO, task, **spoiler)
    assert same(policy_of(agent), policy_of(rl.TRPO(env, **vars(agent.options))))
    for metric in ("step_size", "kl", "improvement"):
        assert agent.history[metric].values.tolist() == [0, 0]


@pytest.mark.parametrize("task", TASKS)
def test_the_logged_kl_is_the_true_one_and_within_the_limit(task):
    agent, env = trained(rl.TRPO, task, normalize_obs=False)
    batch = rl.Runner(env, seed=0).collect(agent.act, 32)
    twin = rl.TRPO(env, **vars(agent.options))
    twin.load_state_dict(agent.state_dict())
    metrics = agent.update(batch)
    close(metrics["kl"], twin.model.policy(batch.obs).kl(agent.model.policy(batch.obs)).mean().item(), 1e-6)
    assert 0.001 < metrics["kl"] <= 0.015 and metrics["improvement"] > 0


def test_a_step_that_is_not_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="conjugate_gradients"):
        trained(rl.TRPO, conjugate_gradients=lambda product, b, iterations: b * math.nan)


def test_projection_by_hand():
    g, k = torch.tensor([[3.0, 1], [0.2, 9], [3, 1]]), torch.tensor([[2.0, 0], [2, 0], [0, 0]])
    close(project_gradient(g, k, 1.0), [[0.5, 1], [0.2, 9], [3, 1]])
