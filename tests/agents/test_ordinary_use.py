"""One ordinary day's use, for every agent, on seeded draws of spaces, episode lengths and horizons."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import LEARNERS, Scripted, same, small, snapshot
from spaces import ACTIONS, OBSERVATIONS

import rlbook as rl
from rlbook.envs import Counter, Spaces
from rlbook.state.tensors import tensors_of

KINDS = [*LEARNERS, rl.MPC]
PLANNING = {"warmup": 8, "plan_length": 2, "candidates": 8, "gradient_steps": 2}


def built(kind, env, **options):
    return kind(env, **small(kind) | (PLANNING if kind is rl.MPC else {}) | options)


def takes(kind, action):
    spaces = Spaces(Discrete(2), action)
    needs = {"any": True, "discrete": spaces.discrete, "bounded": spaces.bounded}
    return needs["discrete"] or needs["bounded"] if kind in (rl.MPC, rl.IQL) else needs[kind.actions]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_train_evaluate_save_and_go_on(kind, seed, tmp_path):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    seen = [x for x in OBSERVATIONS if isinstance(x, Box) and len(x.shape) == 1] if kind is rl.MPC else OBSERVATIONS
    spaces = [each[rng.integers(len(each))] for each in (seen, [x for x in ACTIONS if takes(kind, x)])]
    length, horizon, n = rng.integers(1, 6, 3).tolist()
    env = rl.make(lambda: Scripted(*copy.deepcopy(spaces), length=length), n)  # it asserts that each action is valid
    agent = built(kind, env, horizon=horizon, seed=np.int64(seed))
    rl.train(agent, env, 24, progress=False)
    before = snapshot(agent)
    assert rl.evaluate(agent, env, 3).returns.tolist() == [length] * 3 and same(before, snapshot(agent))
    rl.save(agent, tmp_path / "agent", replay=True)
    loaded, obs = rl.load(tmp_path / "agent"), env.envs[0].reset(seed=0)[0]
    assert repr(action := loaded.predict(obs)) == repr(agent.predict(obs)) and spaces[1].contains(action)
    assert set(rl.train(loaded, env, 8, progress=False)["episode_length"].values) == {length}


@pytest.mark.parametrize("kind", KINDS)
def test_an_interrupt_an_evaluation_and_a_nan_leave_no_false_row(kind):
    class Rough(Counter):
        calls = 0

        def __init__(self):
            super().__init__(5)
            self.action_space = Box(-1, 1, (1,)) if kind.actions == "bounded" else self.action_space

        def step(self, action):
            (obs, reward, *rest), self.calls = super().step(action), self.calls + 1
            if self.calls == 23:
                raise KeyboardInterrupt
            return obs, math.nan if self.calls == 42 else reward, *rest

    agent, batches = built(kind, env := Rough(), horizon=4), []
    update, agent.update = agent.update, lambda batch: batches.append(batch) or update(batch)
    with pytest.raises(KeyboardInterrupt):
        rl.train(agent, env, 100, progress=False)
    assert agent.steps == 20 and len(agent.history["episode_return"]) == 4
    rl.evaluate(agent, env, 1)
    with pytest.raises(FloatingPointError, match="reward nan in copy 0, at step 4"):
        rl.train(agent, env, 100, progress=False)
    rl.train(agent, env, 12, progress=False)
    obs, next_obs, first = (torch.cat([getattr(b, name) for b in batches]) for name in ("obs", "next_obs", "first"))
    assert torch.equal(next_obs, obs + 1) and torch.equal(first, obs[..., 0] % 10 == 0)
    assert all(x.isfinite().all() for x in tensors_of(agent).values())


@pytest.mark.parametrize("kind", [*KINDS, rl.BC])
def test_spaces_and_options_that_cannot_work_are_refused_at_construction(kind):
    for action in (x for x in ACTIONS if not takes(kind, x)):
        with pytest.raises(ValueError, match=f"{kind.__name__} needs"):
            kind(Scripted(action=action))
    env = Scripted(action=next(x for x in ACTIONS if takes(kind, x)))
    with pytest.raises(TypeError, match="Did you mean 'hidden'"):
        kind(env, hiden=(8,))
    with pytest.raises(ValueError, match="lr must be"):
        kind(env, lr=-1)
