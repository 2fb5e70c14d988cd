"""Options carry their own rules, and a user's agent can declare more."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import torch
from helpers import small, trained
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

import rlbook as rl
from rlbook.rules import Count, Fraction
from rlbook.schedules import Linear, Scheduled


@dataclass(kw_only=True, frozen=True)
class MyOptions(rl.Options):
    horizon: int = 4
    alpha: float = 0.0  # SAC's must be above 0
    noise: float = 0.25  # DDPG's is a name
    mix: Annotated[Scheduled, Fraction] = 0.5
    heads: Annotated[int | None, Count] = None
    kind: Literal["mean", "max"] = "mean"
    td_target: object = rl.hook(rl.estimators.td_target)


class Mine(rl.RandomAgent):
    options_type = MyOptions

    def update(self, batch):
        target = self.options.td_target(batch.reward, torch.ones_like(batch.reward), batch.discount(0.5))
        return {"target": target.max(), "mix": self.now(self.options.mix)}


def test_an_option_is_judged_by_its_own_rule_and_by_no_other_agents():
    options = Mine(rl.envs.Counter(), alpha=-1.0, noise=0.0, heads=3.0).options
    assert (options.alpha, options.noise, options.heads, options.horizon) == (-1.0, 0.0, 3, 4)


@pytest.mark.parametrize(
    "wrong",
    [{"mix": 2}, {"mix": Linear(0, 2, 9)}, {"heads": 0}, {"kind": "sum"}, {"horizon": 0}, {"td_target": lambda x: x}],
)
def test_a_users_rules_are_enforced_and_a_new_default_keeps_the_old_rule(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Mine(rl.envs.Counter(), **wrong)


def test_a_users_options_take_schedules_hooks_and_checkpoints(tmp_path):
    env = rl.make("CartPole-v1")
    agent = Mine(env, seed=0, td_target=lambda reward, next_value, discount: 7 * reward)
    agent.set_options(mix=Linear(0, 1, 8))
    history = rl.train(agent, env, 8, progress=False)
    assert history["mix"].values.tolist() == [0, 0.5] and history["target"].values.tolist() == [7, 7]
    rl.save(agent, tmp_path / "agent")
    assert rl.load(tmp_path / "agent", into=Mine(env)).steps == 8
    with pytest.raises(TypeError, match="cannot change 'alpha'"):
        agent.set_options(alpha=1.0)


def test_options_whose_defaults_would_be_ignored_are_refused():
    class Undecorated(rl.Options):
        horizon: int = 4

    @dataclass(kw_only=True, frozen=True)
    class Untyped(rl.Options):
        horizon = 4

    for options, words in ((Undecorated, "@dataclasses.dataclass"), (Untyped, "horizon has no type")):
        with pytest.raises(TypeError, match=words):
            type("Agent", (rl.Agent,), {"options_type": options})(rl.envs.Counter())


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [(rl.PPO, "learning_rate", "lr"), (rl.PPO, "batch_size", "minibatch_size"), (rl.DQN, "buffer_size", "capacity")],
)
def test_another_librarys_name_for_an_option_leads_to_ours(kind, theirs, ours):
    with pytest.raises(TypeError, match=f"no option '{theirs}'. Here it is called '{ours}'"):
        kind(rl.make("CartPole-v1"), **{theirs: 1})


def test_a_default_hook_is_the_equation_itself():
    assert rl.PPO(rl.envs.Counter()).options.advantage is rl.estimators.gae


def test_tab_completion_offers_what_is_for_users():
    shell = InteractiveShell(user_ns={"agent": trained(rl.PPO, **small(rl.PPO))[0]})
    with provisionalcompleter():
        offered = {x.text.split(".")[-1] for x in shell.Completer.completions("agent.", 6)}
    assert {"predict", "value", "history", "options", "model", "set_options", "parameters"} <= offered
    assert not offered & {"register_forward_hook", "bfloat16", "train", "options_type", "_loss"}
    assert len(offered) < 40
