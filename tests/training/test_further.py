"""Training an agent further: its schedules, its optimisers and its normaliser."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CellAgent, close, same, small, snapshot, trained

import rlbook as rl
from rlbook.schedules import Linear
from rlbook.training.continuity import PAST_SAMPLES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.safetensors"


@dataclasses.dataclass(frozen=True)
class Squared(Linear):
    def __call__(self, step):
        return super().__call__(step) ** 2


def test_a_schedule_of_ones_own_is_asked_for_again(path):
    schedule = Squared(0.1, 0.01, 1000)
    rl.save(trained(lr=schedule)[0], path)
    loaded = rl.load(path)
    with pytest.raises(ValueError, match=r"Squared.*rl\.load\(path, lr=\.\.\.\)"):
        rl.train(loaded, rl.make("CartPole-v1"), 16, progress=False)
    assert rl.load(path, lr=schedule).now(schedule) == schedule(64)
    rl.save(trained(rewards={"env": rl.rewards.EnvReward(weight=schedule)})[0], path)
    with pytest.raises(ValueError, match=r"Squared.*rl\.load\(path, rewards="):
        rl.train(rl.load(path), rl.make("CartPole-v1"), 16, progress=False)
    with pytest.raises(ValueError, match="cannot hold the code of Squared"):
        rl.runs.Config({"steps": 8, "env.id": "CartPole-v1", "agent": {"name": "PPO", "lr": schedule}})


def test_a_schedule_can_start_later_and_keeps_that(path):
    schedule = Linear(1, 0.5, 10, after=100)
    close([schedule(step) for step in (0, 100, 105, 110, 999)], (1, 1, 0.75, 0.5, 0.5))
    rl.save(trained(lam=schedule)[0], path)
    assert rl.load(path).options.lam == schedule and repr(Linear(1, 0, 5)) == "Linear(start=1.0, end=0.0, steps=5)"


@pytest.mark.parametrize(("kind", "name"), [(rl.PPO, "lr"), (rl.SAC, "lr"), (rl.TRPO, "max_kl")])
def test_a_spent_schedule_is_refused_with_a_line_that_works(kind, name, path):
    first, env = trained(kind)
    rl.save(first, path)
    agent = rl.load(path, **{name: Linear(3e-3, 0, 64)})
    with pytest.raises(ValueError, match=f"{name} has been 0 since step 64") as refusal:
        rl.train(agent, env, 64, progress=False)
    assert agent.steps == 64 and same(snapshot(agent), snapshot(first))
    exec(str(refusal.value).partition("from here: ")[2], {"agent": agent, "rl": rl})
    assert agent.now(getattr(agent.options, name)) == 3e-3
    rl.train(agent, env, 64, progress=False)
    assert not torch.equal(*(next(x.parameters()) for x in (agent, first)))


def test_a_schedule_that_runs_out_on_the_way_is_warned_of():
    with pytest.warns(UserWarning, match="lr is 0 from step 32"):
        trained(lr=Linear(1e-3, 0, 32))


def test_a_rate_that_would_be_ignored_is_refused_and_set_options_acts():
    agent, env = trained()
    with pytest.raises(ValueError, match=r"agent\.set_options\(lr=0\.5\)"):
        rl.train(agent, env, 64, watch=[lambda agent: setattr(agent.optimizer, "lr", 0.5)], progress=False)
    agent.optimizer = rl.nets.Adam(agent.model.parameters(), 0.25)
    with pytest.raises(ValueError, match=r"agent\.set_options\(lr=0\.25\)"):
        rl.train(agent, env, 32, progress=False)
    for name, fix in (("lr", "set_options"), ("gamma", r"rl\.load\(path, gamma=0\.5\)")):
        with pytest.raises(AttributeError, match=fix):
            setattr(agent, name, 0.5)
    with pytest.raises(TypeError, match="cannot change 'gamma'"):
        agent.set_options(gamma=0.5)
    history = rl.train(agent, env, 64, watch=[lambda agent: agent.set_options(lr=0.01)], progress=False)
    close(history["lr"].values[-2:], (1e-3, 0.01), 1e-9)


def test_a_rate_that_is_set_acts_where_the_steps_are_given_none():
    adam = rl.nets.Adam([weight := torch.zeros(())], 1.0)
    adam.lr = 0.25
    adam.step([torch.ones(())])
    close(weight, -0.25)


@pytest.mark.parametrize("build", [lambda x: rl.nets.Adam(x, 0.5), lambda x: torch.optim.SGD(x, 0.5)])
def test_fit_uses_a_models_own_optimiser_at_its_own_rate(build):
    model = torch.nn.Linear(1, 1, bias=False).requires_grad_()
    model.loss, model.optimizer, before = lambda x: model(x)[:, 0], build(model.parameters()), model.weight.item()
    rl.fit(model, torch.ones(4, 1), 1, progress=False)
    close(model.weight, before - 0.5)


@pytest.mark.parametrize("kind", [rl.SAC, rl.DiscreteSAC])
def test_alpha_is_still_tuned_after_the_actor_is_replaced(kind):
    agent, env = trained(kind)
    agent.actor = rl.nets.MLP(agent.spaces.n_features, 5, 2)
    with pytest.raises(ValueError, match=r"agent\.actor_optimizer = rl\.nets\.Adam\(\.\.\.\)"):
        rl.train(agent, env, 32, progress=False)
    agent.actor_optimizer, before = rl.nets.Adam(agent.actor.parameters()), agent.temperature.log_alpha.item()
    rl.train(agent, env, 32, progress=False)
    assert agent.temperature.log_alpha.item() != before


def test_a_network_that_a_watcher_replaces_is_noticed_with_any_optimiser():
    agent, env = trained()
    with pytest.raises(ValueError, match=r"Adam\(\.\.\., max_grad_norm=0\.5\)"):
        rl.train(agent, env, 64, watch=[lambda x: setattr(x.model, "critic", rl.nets.MLP(4, 1))], progress=False)
    agent = CellAgent(env)
    agent.net = torch.nn.Linear(4, 2)
    with pytest.raises(ValueError, match=r"torch\.optim\.SGD"):
        rl.train(agent, env, 8, progress=False)


def test_a_late_parameter_moves_as_in_torch():
    ours, theirs = ([torch.zeros(()), torch.zeros(())] for _ in range(2))
    adam, oracle = rl.nets.Adam(ours, 0.1), torch.optim.Adam(theirs, 0.1, eps=1e-5)
    for step in range(2010):
        theirs[0].grad, theirs[1].grad = gradients = torch.ones(()), torch.ones(()) if step >= 2000 else None
        adam.step(gradients), oracle.step()
    close([ours[1], theirs[1]], (-1, -1))


class Market(gym.Env):
    """Buy or pass, at a price of `mean` ± half of it. A unit is worth 0.8 of the mean."""

    def __init__(self, mean):
        self.observation_space, self.action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)
        self.mean = mean

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.quote(), {}

    def quote(self):
        self.price = self.mean * self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price])

    def step(self, action):
        reward = action * (0.8 * self.mean - self.price)
        return self.quote(), float(reward), False, False, {}


def market(mean):
    return rl.make(Market, 8, mean=mean, max_episode_steps=100)


def test_a_loaded_agent_learns_a_task_with_other_inputs_as_a_new_one_does(path):
    rl.train(agent := rl.PPO(market(80), seed=0), market(80), 100_000, progress=False)
    rl.save(agent, path)
    returns = []
    for each in (rl.load(path), rl.PPO(market(300), seed=0)):
        rl.train(each, market(300), 20_000, progress=False)
        returns.append(rl.evaluate(each, market(300), 16, seed=0).mean)
    assert returns[0] >= 0.9 * returns[1] > 1000  # the best is 1,350 on average


def changed(env):
    env.set_attr("mean", 300)
    return env


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (lambda: market(80), lambda: market(80), True),
        (lambda: rl.make("CartPole-v1", 2), lambda: gym.make("CartPole-v1"), True),
        (*[lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))] * 2, True),
        (*[lambda: gym.make_vec("CartPole-v1", 2, "sync")] * 2, True),
        (lambda: market(80), lambda: market(300), False),
        (lambda: market(80), lambda: changed(market(80)), False),
        (lambda: (mean := 80) and rl.make(lambda: Market(mean)), lambda: rl.make(lambda: Market(300)), False),
        (lambda: Market(80), lambda: Market(80), False),  # nothing says how these were made
    ],
)
def test_the_normaliser_keeps_its_whole_past_on_what_is_known_to_be_the_same_task(first, second, kept, path):
    rl.train(agent := rl.A2C(env := first(), **small(rl.A2C)), env, 1, progress=False)
    agent.obs_moments.count.fill_(1e6)
    rl.train(agent, env, 1, progress=False)
    rl.save(agent, path)
    loaded = rl.load(path)
    assert loaded.obs_moments.count > 1e6
    rl.train(loaded, second(), 1, progress=False)
    assert loaded.obs_moments.count - (loaded.steps - agent.steps) == (
        agent.obs_moments.count if kept else PAST_SAMPLES
    )
