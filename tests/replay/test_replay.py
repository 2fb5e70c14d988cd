"""Each store against a plain list of everything that it was given."""

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from helpers import close, zeros

import rlbook as rl
from rlbook.envs import Counter
from rlbook.replay import PrioritizedReplay, Replay, SegmentReplay, SumTree
from rlbook.replay.prioritized import FLOOR


def stream(rng, horizon=None, batches=14):
    """Batches from copies that end in different ways, with broken-off episodes and changes in the number of copies."""
    runner, count = None, 0
    for _ in range(batches):
        if runner is None or rng.random() < 0.1:
            kinds = [(int(rng.integers(1, 9)), bool(rng.integers(2))) for _ in range(rng.integers(1, 4))]
            runner = rl.Runner(SyncVectorEnv([lambda kind=kind: Counter(*kind) for kind in kinds]), seed=0)
        elif rng.random() < 0.15:
            runner.restart()
        batch = runner.collect(zeros, horizon or int(rng.integers(1, 5)))
        batch.reward = torch.tensor(rng.normal(size=batch.shape), dtype=torch.float32)
        batch.action = count + torch.arange(batch.reward.numel()).view(batch.shape)  # a name for each row
        count += batch.reward.numel()
        yield batch


class Naive:
    def __init__(self):
        self.rows, self.latest = [], {}

    def add(self, batch):
        for t, copy in np.ndindex(batch.shape):
            row = {name: getattr(batch, name)[t, copy].item() for name in ("obs", "reward", "next_obs", "terminated")}
            if not batch.first[t, copy]:
                self.latest[copy]["next"] = row
            self.latest[copy] = row
            self.rows.append(row)

    def look_ahead(self, index, gamma, n_step):
        chain = [self.rows[index]]
        while len(chain) < n_step and "next" in chain[-1]:
            chain.append(chain[-1]["next"])
        reward = sum(gamma**k * row["reward"] for k, row in enumerate(chain))
        return chain[0]["obs"], reward, chain[-1]["next_obs"], 0 if chain[-1]["terminated"] else gamma ** len(chain)


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
@pytest.mark.parametrize("seed", range(24))
def test_transitions_match_a_list(kind, seed):
    rng, naive = np.random.default_rng(seed), Naive()
    capacity, n_step = [1, 3, 7, 16, 25, 1000][seed % 6], 1 + seed // 6
    replay = kind(capacity, gamma=0.9, n_step=n_step)
    for batch in stream(rng):
        replay.add(batch), naive.add(batch)
        sample = replay.sample(40 * len(replay), torch.Generator().manual_seed(0))
        assert sorted(set(sample.action.tolist())) == list(range(len(naive.rows)))[-capacity:]
        wanted = [naive.look_ahead(index, 0.9, n_step) for index in sample.action.tolist()]
        close(torch.stack([sample.obs[:, 0], sample.reward, sample.next_obs[:, 0], sample.discount], 1), wanted)
        assert (sample.weight == 1).all() and len(replay) == min(capacity, replay.added)


def test_three_steps_by_hand():
    for truncate, discount in [(False, (0.125, 0, 0, 0)), (True, (0.125, 0.125, 0.25, 0.5))]:
        replay = Replay(10, gamma=0.5, n_step=3)
        replay.add(rl.Runner(Counter(4, truncate)).collect(zeros, 6))
        sample = replay.read(np.arange(4))
        close(sample.reward, (1.75, 1.75, 1.5, 1)), close(sample.next_obs, (13, 14, 14, 14))
        close(sample.discount, discount)


def test_a_batch_that_was_left_out_is_not_bridged():
    runner, replay = rl.Runner(Counter(8)), Replay(10, n_step=3)
    first, _, third = (runner.collect(zeros, 2) for _ in range(3))
    replay.add(first), replay.add(third)
    close(replay.read(np.arange(4)).next_obs, (12, 12, 16, 16))


def test_elapsed_time_sets_the_discount():
    batch, replay = rl.Runner(Counter(8)).collect(zeros, 2), Replay(4, gamma=0.5, n_step=2)
    batch.elapsed = torch.tensor([[2], [1]])
    replay.add(batch)
    sample = replay.read(np.arange(2))
    close(sample.reward, (1.25, 1)), close(sample.discount, (0.125, 0.5))


@pytest.mark.parametrize("seed", range(12))
def test_segments_match_a_list(seed):
    rng, columns = np.random.default_rng(seed), {}
    length, slots = 1 + seed % 4 * 2, [1, 5, 100][seed // 4]
    replay = SegmentReplay(length * slots, length)
    for batch in stream(rng, length):
        batch.extras["behavior"] = torch.tensor(rng.random((*batch.shape, 2)))
        replay.add(batch)
        columns |= {batch.action[0, b].item(): (batch, b) for b in range(batch.shape[1])}
        sample = replay.sample(30 * replay.filled, torch.Generator().manual_seed(0))
        names = sample.action[0].tolist()
        assert sorted(set(names)) == list(columns)[-slots:]  # so each column drew its own
        for name in set(names):
            (source, b), column = columns[name], names.index(name)
            for field in ("obs", "action", "reward", "next_obs", "terminated", "truncated", "first"):
                assert torch.equal(getattr(sample, field)[:, column], getattr(source, field)[:, b]), field
            assert torch.equal(sample.extras["behavior"][:, column], source.extras["behavior"][:, b])


def test_segments_keep_a_successor_only_at_ends():
    replay = SegmentReplay(100, 7)
    replay.add(rl.Runner(Counter(3)).collect(zeros, 7))
    assert replay.ends[0]["obs"].ravel().tolist() == [13, 23, 31] and "next_obs" not in replay.arrays


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_matches_a_running_sum(seed):
    rng = np.random.default_rng(seed)
    size = [1, 2, 3, 8, 37][seed % 5]
    tree, naive = SumTree(size), np.zeros(size)
    for _ in range(20):
        index = rng.integers(size, size=5)  # with repeats
        value = rng.integers(0, 4, 5) + np.array([0, 0, 0, 0, 1.0])
        tree.set(index, value)
        naive[index] = value
        mass = np.arange(0, naive.sum(), 0.5)  # which lands on every boundary
        assert tree.total == naive.sum()
        assert tree.find(mass).tolist() == np.searchsorted(naive.cumsum(), mass, side="right").tolist()
        assert naive[tree.find(np.array([tree.total * 1.001]))] > 0


def prioritized(errors, exponent=1.0, capacity=None):
    replay = PrioritizedReplay(capacity or len(errors), priority_exponent=exponent)
    replay.add(rl.Runner(Counter(8)).collect(zeros, len(errors)))
    replay.reprioritize(torch.arange(len(errors)), torch.tensor(errors))
    return replay


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("errors", "exponent", "shares"),
    [
        ([1.0, 1, 2], 1, [0.25, 0.25, 0.5]),
        ([-9.0, 1, 0, 4, 16], 0.5, [0.3, 0.1, 0, 0.2, 0.4]),
        ([1.0, 5], 0, [0.5, 0.5]),
    ],
)
def test_frequencies_match_priorities(errors, exponent, shares, size):
    replay, rng = prioritized(errors, exponent, capacity=6), torch.Generator().manual_seed(0)
    slots = torch.cat([replay.sample(size, rng).slot for _ in range(2000 // size)])
    close(torch.bincount(slots) / len(slots), shares, 0.035)


def test_weights_undo_the_priorities():
    replay = prioritized([1.0, 1, 2])
    for beta, last in [(1, 0.5), (0.5, 0.5**0.5), (0, 1)]:
        sample = replay.sample(4, torch.Generator().manual_seed(0), beta)
        assert sample.slot.tolist() == [0, 1, 2, 2]
        close(sample.weight, (1, 1, last, last))


def test_a_new_row_gets_the_largest_priority_so_far():
    replay = prioritized([1.0, 7, 2])
    replay.reprioritize(torch.tensor([1]), torch.tensor([0.0]))
    replay.add(rl.Runner(Counter()).collect(zeros, 1))
    close(replay.tree.leaves - FLOOR, (7, 0, 2))


STORES = {
    "uniform": lambda capacity: Replay(capacity, n_step=3),
    "prioritized": lambda capacity: PrioritizedReplay(capacity, n_step=3),
    "segments": lambda capacity: SegmentReplay(capacity, 3),
}


def filled(kind, capacity):
    store = STORES[kind](capacity)
    for batch in stream(np.random.default_rng(0), 3):
        store.add(batch)
    if kind == "prioritized":
        store.reprioritize(torch.arange(len(store)), torch.from_numpy(store.arrays["action"][: len(store)] + 1.0))
    return store


@pytest.mark.parametrize(("old", "new"), [(21, 21), (500, 500), (21, 12), (21, 50), (500, 21)])
@pytest.mark.parametrize("kind", STORES)
def test_a_restored_store_holds_the_newest_rows_and_draws_alike(kind, old, new):
    restored, direct = STORES[kind](new), filled(kind, min(old, new))
    restored.restore(filled(kind, old).state())
    for name, wanted in direct.state().items():
        assert name in ("written", "largest") or torch.equal(restored.state()[name], wanted), name
    if new <= old:
        a, b = (store.sample(50, torch.Generator().manual_seed(0)) for store in (restored, direct))
        assert torch.equal(a.action, b.action) and torch.equal(a.next_obs, b.next_obs)


def test_an_interrupt_leaves_no_half_written_row():
    class Tripping(np.ndarray):
        def __setitem__(self, key, value):
            if trips and trips.pop():
                raise KeyboardInterrupt
            super().__setitem__(key, value)

    runner, replay, trips = rl.Runner(Counter(8)), Replay(3), [True]
    replay.add(runner.collect(zeros, 3))
    replay.arrays["reward"] = replay.arrays["reward"].view(Tripping)
    with pytest.raises(KeyboardInterrupt):
        replay.add(runner.collect(zeros, 2))
    close(replay.arrays["obs"], (13, 14, 12)), close(replay.arrays["next_obs"], (14, 15, 13))


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
def test_a_million_cartpole_transitions_take_under_100_mb(kind):
    batch = rl.Runner(rl.make("CartPole-v1")).collect(zeros, 10).map(lambda x: x.repeat_interleave(100_000, 1))
    replay = kind(1_000_000, n_step=3)
    replay.add(batch)
    assert len(replay) == 1_000_000 and 36e6 < replay.nbytes < 100e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Replay(0), "capacity must be"),
        (lambda: Replay(5, gamma=2), "gamma must be"),
        (lambda: Replay(5).sample(1), "is empty"),
        (lambda: PrioritizedReplay(5).sample(1), "is empty"),
        (lambda: filled("uniform", 5).sample(0), "size must be"),
        (
            lambda: filled("uniform", 5).add(rl.Runner(rl.make("CartPole-v1")).collect(zeros, 1)),
            r"obs is \[1\] float32",
        ),
        (lambda: SegmentReplay(5, 6), "cannot hold one segment"),
        (lambda: SegmentReplay(9, 3).add(rl.Runner(Counter()).collect(zeros, 2)), "segments of 3 steps"),
        (lambda: SumTree(2).set(np.arange(2), np.array([1.0, -1])), "at least 0"),
        (lambda: prioritized([1.0, 2]).reprioritize(torch.arange(2), torch.ones(2, 1)), "one error per slot"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_error_that_is_not_finite_leaves_the_priorities():
    replay = prioritized([1.0, 2])
    with pytest.raises(FloatingPointError):
        replay.reprioritize(torch.arange(2), torch.tensor([5, torch.nan]))
    close(replay.tree.leaves - FLOOR, (1, 2))


@pytest.mark.parametrize("horizon", [1, 3, 7])
def test_a_row_keeps_its_extras_and_its_place_in_its_episode(horizon):
    def act(obs, memory, *, explore):
        time = torch.zeros(len(obs), 1) if memory is None else memory  # the runner clears it with each episode
        return torch.zeros(len(obs), dtype=torch.long), time + 1, {"time": time[:, 0]}

    runner, replay = rl.Runner(rl.make("CartPole-v1", 3), seed=0), rl.replay.Replay(50)
    for _ in range(42 // horizon):
        replay.add(runner.collect(act, horizon))
    slot = torch.arange(50)
    episode, step = replay.place(slot)
    assert step.tolist() == replay.extras(slot)["time"].tolist() and step.max() > 5
    assert len(set(zip(episode.tolist(), step.tolist(), strict=True))) == 50

    rows = replay.read(slot.numpy())
    follows = (episode[:, None] == episode) & (step[:, None] + 1 == step)
    before, after = follows.nonzero().T
    assert len(before) > 35 and torch.equal(rows.next_obs[before], rows.obs[after])
