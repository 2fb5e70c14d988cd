"""One PPO and one A2C serve every combination of torso, memory, masks and reward streams."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from helpers import OFF_POLICY, Scripted, close, same, small, snapshot
from structure import Everything, recording

import rlbook as rl
from rlbook.nets.memory import GRU
from rlbook.rewards import RND, Component, ForwardDynamics

MODELS = [(torso, memory) for torso in ("dense", "cnn", "impala") for memory in (None, "gru", "lstm")]
MODELS += [(torso, memory) for torso in ("fullyconv", "relational") for memory in (None, "convlstm")]
STREAMS = {"rnd": RND(warmup=8, gamma=0.9), "model": ForwardDynamics(warmup=8), "goal": Component("goal")}


@pytest.mark.parametrize("streams", [None, STREAMS], ids=["plain", "streams"])
@pytest.mark.parametrize(("torso", "memory"), MODELS)
@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C])
def test_the_first_minibatch_has_the_log_probabilities_that_were_drawn_from(kind, torso, memory, streams):
    gaps, env = {}, rl.make(Everything, 3, masked=streams is not None)

    def score_loss(log_prob, advantage):
        gaps[agent.steps] = (log_prob - agent.batch.extras["log_prob"]).abs().max()
        return rl.losses.score_loss(log_prob, advantage)

    def policy_loss(ratio, advantage, clip):
        gaps.setdefault(agent.steps, ratio.log().abs().max() + agent.gap)
        return rl.losses.clipped_surrogate(ratio, advantage, clip)

    class Watched(recording(kind)):
        def minibatches(self, data, *rest):  # the ratio is taken against data[-5], the old log-probabilities
            self.gap = (data[-5] - self.batch.extras["log_prob"]).abs().max()
            return super().minibatches(data, *rest)

    own = {"policy_loss": policy_loss, "epochs": 2, "minibatch_size": 12, "sequence_length": memory and 4}
    own = own if kind is rl.PPO else {"score_loss": score_loss}
    agent = Watched(env, **small(kind, horizon=8, lr=0.003, torso=torso, memory=memory, rewards=streams), **own)
    for name, weight in agent.model.named_parameters():  # a nearly uniform policy would hide a wrong input
        weight.data *= 30 if "actor" in name and weight.abs().max() < 0.011 else 1
    rl.train(agent, env, 72, progress=False)
    assert len(gaps) == 3 and max(gaps.values()) < 2e-4
    assert agent.batch.extras["log_prob"].std() > 0.1


@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C])
def test_everything_at_once_trains_saves_loads_and_trains_on(kind, tmp_path):
    env, weight = rl.make(Everything, 2), rl.schedules.Linear(1, 0, 500)
    options = {"memory": "gru", "entropy_weight": 0.01, "entropy_shares": {"pixel": 0.1}}
    agent = kind(env, **small(kind, rewards=STREAMS | {"rnd": RND(warmup=8, weight=weight)}, **options))
    before = snapshot(agent)
    history = rl.train(agent, env, 96, progress=False)
    moved = {name for name, x in snapshot(agent).items() if not torch.equal(x, before[name])}
    assert all((name in moved) == x.requires_grad for name, x in agent.named_parameters())
    assert {"rnd/reward", "rnd/loss", "model/loss", "goal/reward"} <= set(history)

    rl.save(agent, tmp_path / "agent")
    twins = [agent, rl.load(tmp_path / "agent")]
    assert same(*map(snapshot, twins)) and twins[1].rewards.named["rnd"].weight == weight
    single = Everything()
    obs, _ = single.reset(seed=0)
    for _ in range(4):
        actions = [twin.predict(obs) for twin in twins]
        np.testing.assert_equal(*actions)
        obs = single.step(actions[0])[0]
    for twin in twins:
        for scaler in twin.rewards.scalers.values():
            scaler.running = torch.zeros(0)  # a return that is under way is not saved
        rl.train(twin, rl.make(Everything, 2), 64, progress=False)
    assert same(*map(snapshot, twins))


@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C])
def test_entropy_shares_reach_the_loss(kind):
    agents = [kind(Everything(), **small(kind, entropy_weight=1, entropy_shares={"pixel": x})) for x in (1, 0)]
    for agent in agents:
        rl.train(agent, Everything(), 32, progress=False)
    assert not same(*map(snapshot, agents))


@pytest.mark.parametrize("kind", [rl.RandomAgent, rl.REINFORCE, rl.TRPO])
def test_the_other_on_policy_agents_keep_to_masks_too(kind):
    env = rl.make(Everything, 2)
    agent = kind(env, seed=0, horizon=16)
    rl.train(agent, env, 64, progress=False)
    assert len(rl.evaluate(agent, env, 4, seed=0).returns) == 4  # the env asserts that each action is legal


@pytest.mark.parametrize("kind", OFF_POLICY)
def test_an_agent_that_would_ignore_a_mask_is_refused(kind):
    with pytest.raises(ValueError, match=r"action_mask\. Use rl\.PPO"):
        kind(Scripted(Dict(x=Box(0, 1), action_mask=MultiBinary(2))))


def test_the_inspector_shows_values_components_chances_and_features():
    agent = rl.PPO(Everything(), **small(rl.PPO, memory="lstm", rewards={"goal": Component("goal")}))
    playback = rl.play(agent, Everything, seed=0, max_steps=3)
    step = playback.steps[0]
    assert {"value", "value of goal", "reward/goal", "action pixel", "observation speed"} <= step.keys()
    close(step["chances function"].sum(), 1)
    assert len(step["hidden features"]) == 8 and "an array [4, 4, 3]" in playback.widget().children[1].children[1].value


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Everything, {"torso": "impla"}, "Did you mean 'impala'"),
        (Everything, {"memory": "rnn"}, "Choose from: gru, lstm, convlstm"),
        (Everything, {"torso": "fullyconv", "memory": "gru"}, "Use memory='convlstm'"),
        (Everything, {"memory": "convlstm"}, "Use torso='fullyconv'"),
        (Everything, {"torso": torch.nn.Identity()}, "builds a module from `spaces`"),
        (Everything, {"torso": lambda spaces: torch.nn.Flatten(0)}, r"to \[N, E\]"),
        (Everything, {"entropy_shares": {"pixl": 1}}, "Did you mean 'pixel'"),
        (Everything, {"memory_size": 4}, "needs a memory"),
        (lambda: Scripted(Dict(action_mask=MultiBinary((5, 3))), rl.envs.Cell(3, 5)), {}, "Transpose it"),
        (Everything, {"sequence_length": 4}, "needs a memory"),
        (Everything, {"memory": "gru", "sequence_length": 5}, "must divide the horizon"),
        (Scripted, {"torso": "cnn"}, "needs an image"),
        (lambda: Scripted(MultiBinary((3, 3)), rl.envs.Cell(2, 2)), {"torso": "fullyconv"}, "does not match"),
        (lambda: Scripted(Dict(a=MultiBinary((3, 3)), b=MultiBinary((4, 4)))), {"torso": "relational"}, "one size"),
        (lambda: Scripted(Box(0, 1, (1, 3, 3, 3))), {"torso": "impala"}, "volume"),
        (lambda: Scripted(Dict(action_mask=MultiBinary(3))), {}, "has 3 entries"),
        (lambda: Scripted(Dict(action_mask=Discrete(2))), {}, "Make it MultiBinary"),
        (lambda: Scripted(Dict(action_mask=MultiBinary(2)), Dict(a=Discrete(2))), {}, r"\['action_mask'\]\['a'\]"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(env, options, message):
    with pytest.raises(ValueError, match=message):
        rl.PPO(env(), **options)


@pytest.mark.parametrize("kind", [rl.PPO, rl.RandomAgent])
def test_a_mask_with_no_legal_action_is_an_error_only_where_the_agent_must_act(kind):
    class Stuck(Scripted):
        def reset(self, **_):
            return {"action_mask": [1, 1]}, {}

        def step(self, action):
            return {"action_mask": [0, 0]}, 0.0, self.length == 1, False, {}

    space = Dict(action_mask=MultiBinary(2))
    agent = kind(Stuck(space), horizon=4)
    assert len(rl.train(agent, Stuck(space, length=1), 4, progress=False)["episode_return"]) == 4
    with pytest.raises(ValueError, match=r"obs\['action_mask'\] allows no action"):
        rl.train(agent, Stuck(space), 4, progress=False)


def linear(spaces):
    return torch.nn.Linear(spaces.n_features, 5)


@pytest.mark.parametrize(
    ("option", "own"),
    [("torso", linear), ("memory", type("Mine", (GRU,), {})), ("model", type("Mine", (rl.nets.ActorCritic,), {}))],
)
def test_a_network_of_your_own_is_asked_for_on_loading(option, own, tmp_path):
    agent = rl.PPO(Scripted(), seed=0, **{"memory": "gru", option: own})
    rl.save(agent, tmp_path / "agent")
    with pytest.raises(ValueError, match=f"{option}=My{option.title()}"):
        rl.load(tmp_path / "agent")
    assert same(snapshot(rl.load(tmp_path / "agent", **{option: own})), snapshot(agent))
