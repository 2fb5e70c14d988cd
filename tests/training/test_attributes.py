"""What an agent keeps in plain attributes is saved, loaded and rolled back."""

import collections
import copy
import dataclasses
import enum
import math
import pickle
import random
import threading
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Spy, same, snapshot, trained, zeros

import rlbook as rl
from rlbook.envs import Counter
from rlbook.state import backup, classes
from rlbook.training.digests import digests

pytestmark = pytest.mark.filterwarnings("error")
Pair = collections.namedtuple("Pair", "count mean")
Phase = enum.Enum("Phase", "EARLY LATE")


@dataclasses.dataclass
class Tally:
    count: int = 0
    seen: list = dataclasses.field(default_factory=list)


class Slotted:
    __slots__ = ("total",)

    def __init__(self, total):
        self.total = total


class Keeper(rl.Agent):
    """It starts with the attributes that `start` gives, and each update is `change(self)`."""

    start, change = staticmethod(dict), staticmethod(lambda self: None)

    def __init__(self, env, seed=0):
        super().__init__(env, seed=seed, horizon=2)
        for name, value in self.start().items():
            setattr(self, name, value)

    def act(self, obs, memory, *, explore):
        return zeros(obs, memory, explore=explore)

    def update(self, batch):
        self.change(self)
        return {}


def keeper(start=dict, change=lambda self: None):
    return type("Kept", (Keeper,), {"start": staticmethod(start), "change": staticmethod(change)})


def reloaded(agent, into, tmp_path):
    rl.save(agent, tmp_path / "agent")
    return rl.load(tmp_path / "agent", into=into)


def content(value):
    """It differs wherever a type, a number, an order or a sharing does."""
    return digests({"value": [value, Tally]})


def draw(rng, depth=3):
    leaves = [
        *(None, True, -3, 2**70, 0.1, math.inf, math.nan, "é=", b"\0x", 1j, range(2, 9), slice(1, None)),
        *(np.float32(0.5), np.int8(-2), np.bool_(True), Phase.LATE, Path("a/b"), torch.Size([2, 3])),
        *(rng.normal(size=(2, 3)).T, np.zeros((0, 2), np.uint16), np.array(["a", "bc"]), np.array([None, {}])),
        *(torch.tensor(rng.normal()), torch.tensor(rng.normal(size=(3, 2))).T.bfloat16(), torch.zeros(0, 2).bool()),
        *(rl.schedules.Linear(1, 0, 5, 2), np.random.default_rng(3), torch.Generator().manual_seed(4)),
        *(random.Random(5), np.random.RandomState(6), {1, "a", (2, 3)}, frozenset([4])),
    ]
    if not depth or rng.random() < 0.2:
        return leaves[rng.integers(len(leaves))]
    a, b = draw(rng, depth - 1), draw(rng, depth - 1)
    containers = [
        *([a, b], (a, b), Pair(a, b), {"kind": a, (1, 2): b, 3: None}, Tally(a, [b]), Slotted(a)),
        *(collections.deque([a, b], 5), collections.OrderedDict(x=a), collections.defaultdict(list, x=b)),
        *(collections.Counter("aab"), types.SimpleNamespace(a=a), [shared := [a], shared]),
    ]
    return containers[rng.integers(len(containers))]


@pytest.mark.parametrize("seed", range(60))
def test_any_plain_data_comes_back_as_it_was(seed, tmp_path):
    rng, agent = np.random.default_rng(seed), Keeper(Counter())
    agent.data, agent._private = draw(rng), draw(rng)
    into = Keeper(Counter(), seed=1)
    into.data = draw(rng)  # what it holds beforehand does not matter
    loaded = reloaded(agent, into, tmp_path)
    assert content([loaded.data, loaded._private]) == content([agent.data, agent._private])


def held():
    net = torch.nn.Linear(1, 1)
    net.weight.data.fill_(1), net.bias.data.fill_(0)
    return {
        "number": 0,
        "stats": (0, torch.zeros(2)),
        "table": collections.defaultdict(lambda: collections.defaultdict(float)),
        "array": np.zeros(3),
        "tally": Tally(),
        "slotted": Slotted(0),
        "recent": collections.deque(maxlen=2),
        "noise": np.random.default_rng(0),
        "unregistered": [net],
        "_optimizers": [rl.nets.Adam(net.parameters(), 0.1), torch.optim.Adam(net.parameters(), 0.1)],
    }


def advance(self):
    self.number += 1
    self.stats = (self.stats[0] + 1, self.stats[1].add_(1))
    self.table[self.number]["a"] += 0.5
    self.array += self.noise.normal()
    self.tally.count, self.slotted.total = self.number, self.number
    self.tally.seen.append(self.number), self.recent.append(torch.tensor(self.number))
    setattr(self, f"new_{self.number}", self.number)
    (net,), (ours, theirs) = self.unregistered, self._optimizers
    ours.minimize(net(torch.ones(1)).square().sum())
    theirs.zero_grad(), net(torch.ones(1)).square().sum().backward(), theirs.step()


def state(agent):
    names = [name for name in vars(agent) if name in held() or name.startswith("new_")]
    return content({name: getattr(agent, name) for name in sorted(names)})


def test_an_agent_with_state_of_every_kind_trains_on_alike_after_loading(tmp_path):
    kind = keeper(held, advance)
    agent = kind(Counter())
    rl.train(agent, Counter(), 6, progress=False)
    loaded = reloaded(agent, kind(Counter(), seed=1), tmp_path)
    for each in (agent, loaded):
        rl.train(each, Counter(), 4, progress=False)
    assert loaded.number == 5 and loaded.table[1]["a"] == 0.5 and state(loaded) == state(agent)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_state_of_every_kind_is_rolled_back(error):
    def fail(self):
        advance(self)
        if self.number == 3:
            raise error

    failed, twin = keeper(held, fail)(Counter()), keeper(held, advance)(Counter())
    with pytest.raises(error):
        rl.train(failed, Counter(), 20, progress=False)
    rl.train(twin, Counter(), 4, progress=False)
    assert failed.number == 2 and state(failed) == state(twin)


def test_a_modules_attributes_and_a_buffer_that_is_assigned_anew_are_rolled_back_and_saved(tmp_path):
    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))
            self.seen, self.dropout = [], torch.nn.Dropout(0.5)

    def change(self):
        self.part.total = self.part.total + 1
        self.part.seen.append(self.steps)
        self.part.dropout.p /= 2
        assert self.steps < 4

    kind = keeper(lambda: {"part": Running()}, change)
    agent = kind(Counter())
    with pytest.raises(AssertionError):
        rl.train(agent, Counter(), 20, progress=False)
    for part in (agent.part, reloaded(agent, kind(Counter()), tmp_path).part):
        assert (part.total, part.seen, part.dropout.p) == (2, [0, 2], 0.125)


def test_buffers_that_a_failed_update_fills_adds_or_removes_are_rolled_back():
    def start():
        part = type("Part", (torch.nn.Module,), {})()
        part.register_buffer("lazy", None)
        part.register_buffer("removed", torch.ones(()))
        part.register_buffer("scratch", torch.ones(()), persistent=False)
        return {"part": part}

    def fail(self):
        self.part.lazy = torch.ones(())
        self.part.scratch = self.part.scratch + 1
        self.part.register_buffer("added", torch.ones(()))
        self.register_buffer("first", torch.ones(()))
        del self.part.removed
        raise RuntimeError("failed")

    agent = keeper(start, fail)(Counter())
    with pytest.raises(RuntimeError, match="failed"):
        rl.train(agent, Counter(), 2, progress=False)
    assert (agent.part.lazy, agent.part.removed, agent.part.scratch) == (None, 1, 1)
    assert list(agent.part.state_dict()) == ["removed"]
    assert not hasattr(agent.part, "added") and not hasattr(agent, "first")


def test_what_is_too_large_to_copy_is_named_and_still_saved(tmp_path):
    def change(self):
        self.rows.append(np.zeros(1)), self.few.append(0)
        assert self.steps < 2

    kind = keeper(lambda: {"rows": [np.ones(1) for _ in range(backup.MOST_OBJECTS)], "few": []}, change)
    agent = kind(Counter())
    with pytest.raises(AssertionError, match=r"too large to copy before each one: rows\."):
        rl.train(agent, Counter(), 20, progress=False)
    assert agent.few == [0] and len(reloaded(agent, kind(Counter()), tmp_path).rows) == backup.MOST_OBJECTS + 2


class Tuned(Spy):
    def __init__(self, env, seed=0, rate=0.1, epsilon=1.0):
        super().__init__(env, seed=seed)
        self.rate, self.half, self.epsilon, self.drawn = rate, rate / 2, epsilon, seed + 0.5
        self.net = torch.nn.Linear(1, 1)
        self.ours, self.theirs = rl.nets.Adam(self.parameters(), rate), torch.optim.SGD(self.parameters(), rate)

    def rates(self):
        return self.rate, 2 * self.half, self.ours.lr, self.theirs.param_groups[0]["lr"]


def test_into_keeps_its_settings_only_if_it_was_given_others(tmp_path):
    agent = Tuned(Counter(), 0, 0.3)
    agent.epsilon = 0.25  # as if it had decayed
    for into in (Tuned(Counter(), seed=1), Tuned(Counter(), 1, rate=0.3)):
        assert reloaded(agent, into, tmp_path).rates() == (0.3,) * 4 and (into.epsilon, into.drawn) == (0.25, 0.5)
    into = Tuned(Counter(), rate=0.01)
    into.rate = 7  # what counts is how it was built
    assert reloaded(agent, into, tmp_path).rates() == (0.01,) * 4 and into.epsilon == 0.25


def test_a_torch_scheduler_goes_on_where_it_was(tmp_path):
    class Scheduled(Tuned):
        def __init__(self, env):
            super().__init__(env)
            self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.theirs, lambda step: 0.5**step)

        def update(self, batch):
            self.theirs.step(), self.scheduler.step()

    agent = Scheduled(Counter())
    rl.train(agent, Counter(), 6, progress=False)
    rl.train(loaded := reloaded(agent, Scheduled(Counter()), tmp_path), Counter(), 3, progress=False)
    assert loaded.theirs.param_groups[0]["lr"] == 0.1 / 8


def test_views_stay_views_and_a_shared_default_is_not_written_to(tmp_path):
    default = torch.zeros(2)

    def start():
        flat = np.zeros(4)
        return {"flat": flat, "head": flat[:2], "a": default, "b": default}

    agent = keeper(start)(Counter())
    agent.flat += 1
    agent.a, agent.b = agent.a + 1, agent.b + 2
    loaded = reloaded(agent, type(agent)(Counter()), tmp_path)
    loaded.flat += 1
    assert (loaded.head.tolist(), loaded.a.tolist(), loaded.b.tolist()) == (
        [2, 2],
        [1, 1],
        [2, 2],
    ) and not default.any()


def test_a_pool_of_past_networks_and_a_table_in_the_class_body_are_stored(tmp_path):
    def kind():
        return type("League", (rl.PPO,), {"visits": {}})

    agent, env = trained(kind())
    agent.pool, agent.visits["a"] = [copy.deepcopy(agent.model)], 1
    loaded = reloaded(agent, kind()(env, hidden=(8,)), tmp_path)
    assert loaded.visits == {"a": 1} and torch.equal(*(x.pool[0].value(torch.ones(4)) for x in (agent, loaded)))


def test_attributes_given_to_a_library_agent_and_kept_by_a_stream_are_stored(tmp_path):
    class Counting(rl.rewards.Stream):
        def build(self, spaces):
            self.counts = collections.Counter()

        def reward(self, batch):
            self.counts["rows"] += batch.reward.numel()
            return batch.reward

    agent, _ = trained(rewards={"count": Counting()})
    agent.best, agent.model.note = 3.5, ("a", 1)
    rl.save(agent, tmp_path / "agent")
    loaded = rl.load(tmp_path / "agent", rewards={"count": Counting()})
    assert (loaded.best, loaded.model.note, loaded.rewards.named["count"].counts) == (3.5, ("a", 1), {"rows": 64})


@pytest.mark.parametrize("make", [threading.Lock, Counter, lambda: iter([1]), lambda: [1, Tally(seen=[lambda: 0])]])
def test_what_cannot_be_stored_is_named_on_saving_and_on_loading(make, tmp_path):
    agent = Keeper(Counter())
    agent.odd, agent.count = make(), 3
    with pytest.warns(UserWarning, match=r"cannot hold odd.*unsaved"):
        rl.save(agent, tmp_path / "agent")
    with pytest.warns(UserWarning, match="saved without odd"):
        assert rl.load(tmp_path / "agent", into=Keeper(Counter())).count == 3
    agent.unsaved = ("odd", "unsaved")
    with warnings.catch_warnings(action="error"):
        assert not hasattr(reloaded(agent, Keeper(Counter()), tmp_path), "odd")


@pytest.mark.parametrize("known", [{}, {f"{__name__}.Tally": threading.Thread}])
def test_a_class_that_is_unknown_or_not_for_data_is_refused_and_changes_nothing(known, tmp_path, monkeypatch):
    agent, env = trained()
    agent.first, agent.tally = 1, Tally()
    monkeypatch.setattr(classes, "by_label", lambda: known)
    before = snapshot(into := type("Own", (rl.PPO,), {})(env, hidden=(8,)))
    with pytest.raises(ValueError, match=r"tally is a .*Tally, and that class is not defined"):
        reloaded(agent, into, tmp_path)
    assert same(before, snapshot(into)) and not hasattr(into, "first")
    with pytest.warns(UserWarning, match="lacks tally"):  # no code of the library's own could miss it
        assert rl.load(tmp_path / "agent").first == 1


def test_an_agent_still_copies_and_pickles_and_a_missing_super_call_is_named():
    agent = trained()[0]
    assert all(same(snapshot(x), snapshot(agent)) for x in (copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))))
    with pytest.raises(ValueError, match=r"must start with super\(\).__init__"):
        type("Hasty", (rl.Agent,), {"__init__": lambda self, env: None})(Counter())


class Given(Keeper):
    def __init__(self, env, setting=1e-3):
        super().__init__(env)
        self.setting = setting


class Dotted(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize(
    ("saved", "asked"),
    [
        (rl.schedules.Linear(1e-3, 0, 100), 1e-4),
        (1e-3, rl.schedules.Linear(1e-3, 0, 100)),
        (np.float64(1e-2), np.float64(1e-3)),
        (1e-2, np.float64(1e-3)),
        ((1, 2), (3, 4, 5)),
        ({"a": 1}, {"b": 1}),
        (None, torch.tanh),
        (Path("one"), Path("two")),
        pytest.param(Dotted(lr=1), Dotted(lr=2), id="dotted"),
        (np.zeros(3), np.ones(3)),
        pytest.param(torch.zeros(1, 3)[:, 0], torch.ones(1, 3)[:, 0], id="column of one row"),
        (list(range(100)), list(range(1, 101))),
    ],
)
def test_a_new_argument_of_any_kind_is_kept_also_after_a_second_save(saved, asked, tmp_path):
    env = rl.make(Counter)
    assert reloaded(Given(env, saved), Given(env, asked), tmp_path).setting is asked
    child = reloaded(Given(env, saved), Given(env), tmp_path)
    assert content(child.setting) == content(saved)
    assert reloaded(child, Given(env, asked), tmp_path).setting is asked


def test_an_argument_that_the_agent_has_changed_is_state(tmp_path):
    agent = Given(env := rl.make(Counter), np.zeros(3))
    agent.setting += 5
    assert reloaded(agent, Given(env, np.ones(3)), tmp_path).setting.tolist() == [5, 5, 5]


def test_a_list_that_the_caller_holds_is_filled_in_place(tmp_path):
    agent, log = Given(env := rl.make(Counter), []), []
    agent.setting.append(1)
    assert reloaded(agent, Given(env, log), tmp_path).setting is log and log == [1]


def test_flags_and_deleted_fields_come_back_and_a_replaced_fixture_is_named(tmp_path):
    flag = enum.Flag("Flag", "A B")
    kind = keeper(lambda: {"flag": flag.A, "box": types.SimpleNamespace(a=1, b=2), "dtype": torch.float32})
    agent = kind(env := rl.make(Counter))
    agent.flag |= flag.B
    del agent.box.a
    loaded = reloaded(agent, kind(env), tmp_path)
    assert loaded.flag == flag.A | flag.B and vars(loaded.box) == {"b": 2}
    agent.dtype = torch.float64
    with pytest.warns(UserWarning, match="cannot hold dtype"):
        rl.save(agent, tmp_path / "agent")


def test_what_is_unsaved_is_not_rolled_back():
    def fail(self):
        self.failures += 1
        raise RuntimeError

    kind = keeper(lambda: {"failures": 0}, fail)
    kind.unsaved = ("failures",)
    with pytest.raises(RuntimeError):
        rl.train(agent := kind(env := rl.make(Counter)), env, 2, progress=False)
    assert agent.failures == 1
