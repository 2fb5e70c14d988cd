"""The interaction loop: act, step, reset, record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from rlbook._utils import seeding
from rlbook._utils.checks import name_of, whole_number
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.info_numbers import numbers_in
from rlbook.runner.backlog import Backlog
from rlbook.runner.calls import Calls
from rlbook.runner.cap import Cap, cap_for
from rlbook.runner.infos import InfoReader, as_extras
from rlbook.runner.rows import Choice, Outcome, Row, Situation, end_to_end, stack
from rlbook.runner.selection import copies_of
from rlbook.trees import Tree, flatten, tree_map

LARGEST_REWARD = float(np.finfo(np.float32).max)  # a Batch would hold a larger one as infinity

Act = Callable[..., tuple]


class EpisodeEnd(NamedTuple):
    """A finished episode."""

    step: int  # the runner's step count at its end
    copy: int
    total: float  # its return, in raw rewards
    length: int
    info: dict[str, float]  # the numbers in its last step's info


class Runner:
    """Steps an env with a policy, and keeps its place from one call to the next.

    A policy is a function `act(obs, memory, *, explore)` of observations [B, ...]. It returns
    `(action, memory)`, or `(action, memory, extras)` with a dict of tensors [B, ...] to store.
    Memory starts as None; once it is a tensor [B, ...], a copy's row is zeroed when its episode
    ends.

    `steps` counts the transitions taken, and `episodes` lists those that ended during the latest
    call. If anyone else has stepped or reset the env between two calls, the runner starts new
    episodes, and counts one of `outside_uses`. Set `keeps_infos` to have each number in the env's
    infos among the extras, as "info/NAME".
    """

    def __init__(self, env: Env, *, seed: int | None = None) -> None:
        self.env = env
        self.spaces = Spaces.of(env)
        self.seed = seeding.resolve(seed)
        self._copies = copies_of(env, self.spaces)
        self.n = self._copies.n
        self.packing = self._copies.packing  # turns the env's observations into tensors
        self.steps = 0
        self.episodes: list[EpisodeEnd] = []
        self.outside_uses = 0
        self.keeps_infos = False

        self._starts = 0
        self._can_resume = False
        self._calls = Calls(env)
        self._infos = InfoReader(self._copies.name)
        self._cap: Cap | None = None  # kept between calls, so that an env proves endless only once

    def collect(
        self, act: Act, horizon: int, *, explore: bool = True, off_policy: bool = False
    ) -> Batch:
        """The next `horizon` steps of every copy, as a Batch [horizon, n].

        Some vector envs cannot reset one copy on request, and spend that copy's next step on it:
        gymnasium's next-step autoreset. There the copies drift apart. The extra rows of those that
        get ahead are dropped, since the policy may change before the next call. With `off_policy`,
        the next call starts with them.
        """
        horizon = whole_number("horizon", horizon)
        with self._resumed(), torch.no_grad():
            if self._copies.drifts:
                return self._collect_drifting(act, horizon, explore, off_policy)
            rows = [self._step(act, explore) for _ in range(horizon)]
            return self._stack(rows)

    def _start(self) -> None:
        """Begin a new episode in every copy."""
        seeds = [seeding.derive(self.seed, "env", self._starts, copy) for copy in range(self.n)]
        obs = self._copies.start(seeds)
        self._starts += 1
        self._now = Situation(obs, first=np.ones(self.n, bool), memory=None)
        self._total = np.zeros(self.n)  # of each copy's episode so far
        self._length = np.zeros(self.n, int)
        self._backlog = Backlog(self.n)
        self._require_finite(obs)

    def _step(self, act: Act, explore: bool) -> Row:
        """One transition of every copy."""
        choice = self._act(act, explore)
        outcome = self._step_copies(choice.action)
        following = self._reset(outcome, choice.memory)
        return self._record(choice, outcome, following)

    def _act(self, act: Act, explore: bool) -> Choice:
        """Ask the policy. Its inputs and outputs are cloned, in case it changes them in place."""
        obs = self.packing.tensors(self._now.obs.copy())
        result = act(obs, _clone(self._now.memory), explore=explore)
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise ValueError(
                f"{name_of(act)} must return (action, memory). "
                "With no memory, `return action, None`."
            )
        action = self._action_arrays(result[0], act)
        extras = {name: x.clone() for name, x in result[2].items()} if len(result) == 3 else {}
        return Choice(action, _clone(result[1]), extras)

    def _step_copies(self, action: Tree) -> Outcome:
        """Take the action in every copy, and count the step."""
        outcome = self._copies.step(self.spaces.to_env(action))
        self.steps += self.n
        self._length += 1
        if outcome.idle is not None:  # under next-step autoreset: the copies that only reset
            self._uncount(outcome.idle)

        self._require_finite(outcome.next_obs)
        self._require_usable_reward(outcome.reward)
        if outcome.infos or self._infos.are_required:
            self._read_infos(outcome)
        if self.keeps_infos:
            outcome.extras |= as_extras([self._copies.info_of(copy) for copy in range(self.n)])
        self._total += outcome.reward if outcome.raw_reward is None else outcome.raw_reward
        return outcome

    def _reset(self, outcome: Outcome, memory: Tensor | None) -> Situation:
        """Begin a new episode in each copy whose episode has ended."""
        obs = outcome.next_obs
        ended = outcome.terminated | outcome.truncated
        if np.count_nonzero(ended):  # quicker than any()
            for copy in ended.nonzero()[0].tolist():
                self._end_episode(copy)
            obs = obs.copy()  # the row keeps the true successor
            self._copies.reset(ended, obs)
            self._require_finite(obs)

        first = ended if outcome.idle is None else ended | outcome.idle
        if memory is not None and np.count_nonzero(first):
            memory[torch.from_numpy(first)] = 0
        return Situation(obs, first, memory)

    def _record(self, choice: Choice, outcome: Outcome, following: Situation) -> Row:
        """Write the step down, and move on."""
        before = self._now
        self._now = following
        return Row(
            obs=before.obs,
            action=choice.action,
            reward=outcome.reward,
            next_obs=outcome.next_obs,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            first=before.first,
            memory=before.memory,
            reset_obs=following.obs,
            extras=choice.extras | outcome.extras,
            elapsed=outcome.elapsed,
            idle=outcome.idle,
            raw_reward=outcome.raw_reward,
        )

    def _end_episode(self, copy: int) -> None:
        total = float(self._total[copy])
        length = int(self._length[copy])
        info = numbers_in(self._copies.info_of(copy))
        self.episodes.append(EpisodeEnd(self.steps, copy, total, length, info))
        self._total[copy] = 0
        self._length[copy] = 0

    def _stack(self, rows: list[Row]) -> Batch:
        return stack(rows, self.packing.tensors, timed=self._infos.are_timed)

    # That was the whole loop. Next come the checks on what the policy and the env give.

    def _action_arrays(self, action: Tree, act: Act) -> Tree:
        """A copy of the policy's action in NumPy, with a row for each copy in every part."""
        if isinstance(action, Tensor):
            action = _to_array(action)
            parts = [action]
        else:
            action = tree_map(_to_array, action)
            parts = list(flatten(action).values())
        for part in parts:
            if part is None or part.shape[:1] != (self.n,):
                raise ValueError(
                    f"{name_of(act)} returned shape {list(np.shape(part))}: "
                    f"give {self.n} actions, one per copy."
                )
        return action

    def _require_finite(self, obs: np.ndarray) -> None:
        for part in self.packing.floats(obs):
            is_finite = np.isfinite(part)
            if np.count_nonzero(is_finite) < is_finite.size:  # quicker than all()
                self._refuse("observation", part, is_finite)

    def _require_usable_reward(self, reward: np.ndarray) -> None:
        if sum(map(abs, reward.tolist())) <= LARGEST_REWARD:  # quicker than NumPy, on a few copies
            return
        is_usable = np.abs(reward) <= LARGEST_REWARD
        if not is_usable.all():
            self._refuse("reward", reward, is_usable)

    def _refuse(self, what: str, values: np.ndarray, is_usable: np.ndarray) -> NoReturn:
        copy = int(np.argwhere(~is_usable)[0, 0])
        raise FloatingPointError(
            f"{self._copies.name} gave the {what} {values[copy]} in copy {copy}, "
            f"at step {self._length[copy]} of its episode. Nothing was learned from it. "
            "Look in the env for an overflow or a division by zero."
        )

    # Keeping the place from one call to the next.

    def restart(self) -> None:
        """Abandon the open episodes: the next step starts new ones."""
        self._can_resume = False

    @contextmanager
    def _resumed(self) -> Iterator[None]:
        """Around each call: go on with the open episodes if they still stand, or start new ones."""
        was_used = self._can_resume and self._calls.have_changed()
        if was_used:
            self.outside_uses += 1
        must_start = was_used or not self._can_resume or self._copies.lost_episodes()

        self._can_resume = False  # and so it stays, if an error cuts this call short
        self.episodes = []
        if must_start:
            self._start()
        yield
        self._can_resume = True
        self._calls.note()

    # Whole episodes.

    def collect_episodes(self, act: Act, horizon: int = 1, *, explore: bool = True) -> Batch:
        """Whole episodes only, laid end to end as a Batch [T, 1].

        Every copy starts afresh, and finishes each episode that it begins within `horizon` steps.
        Stopping at a fixed time would lose the long episodes. Steps that a copy takes while it
        waits for the others are dropped.
        """
        horizon = whole_number("horizon", horizon)
        rows: list[Row] = []
        kept: list[EpisodeEnd] = []
        row_counts = np.zeros(self.n, int)  # how many rows count for each copy; 0 until it is done
        self.restart()
        with self._resumed(), torch.no_grad():
            self._cap = self._cap or cap_for(self.env, self._copies, max_steps=None)
            while not row_counts.all():
                rows.append(self._capped_step(act, explore, self._cap))
                for episode in self.episodes:
                    if not row_counts[episode.copy]:
                        kept.append(episode)
                        if len(rows) >= horizon:
                            row_counts[episode.copy] = len(rows)
                self.episodes = []

        # One policy played them all. Dated by their own ends, the short ones would come first, and
        # the learning curve would be a sawtooth.
        self.episodes = [episode._replace(step=self.steps) for episode in kept]
        return end_to_end(self._stack(rows), rows, row_counts)

    def play(
        self, act: Act, episodes: int, *, explore: bool, max_steps: int | None = None
    ) -> Iterator[Row]:
        """Start afresh and yield a row per step, until `self.episodes` holds `episodes` episodes.

        Each copy has a fixed share of them: taking the first to finish would favour short ones.
        """
        if max_steps is not None:
            max_steps = whole_number("max_steps", max_steps)
        wanted = shares(episodes, self.n)
        kept: list[EpisodeEnd] = []
        self.restart()
        with self._resumed():
            cap = cap_for(self.env, self._copies, max_steps)
            while any(wanted):
                with torch.no_grad():
                    row = self._capped_step(act, explore, cap)
                yield row
                for episode in self.episodes:
                    if wanted[episode.copy]:
                        wanted[episode.copy] -= 1
                        kept.append(episode)
                self.episodes = []
        self.episodes = kept

    def _capped_step(self, act: Act, explore: bool, cap: Cap | None) -> Row:
        """`_step`, in which an episode that has run too long is cut off."""
        if cap is None:
            return self._step(act, explore)
        choice = self._act(act, explore)
        outcome = self._step_copies(choice.action)
        cut = cap.cut(outcome, self._length, self._total)
        following = self._reset(outcome, choice.memory)
        row = self._record(choice, outcome, following)
        row.cut = cut
        return row

    # The rest is for envs that spend a step on each reset, or that report more in their infos.

    def _collect_drifting(self, act: Act, horizon: int, explore: bool, off_policy: bool) -> Batch:
        self._backlog.trim(keep=off_policy)
        while self._backlog.ready() < horizon:
            self._backlog.add(self._step(act, explore))
        return self._backlog.take(horizon, self._stack)

    def _read_infos(self, outcome: Outcome) -> None:
        infos = outcome.infos or [{}] * self.n
        outcome.elapsed = self._infos.elapsed(infos)
        outcome.raw_reward = self._infos.raw_rewards(infos, outcome.reward)
        absorbed = self._infos.absorbed(infos)
        if absorbed is not None:
            outcome.extras["absorbing"] = torch.from_numpy(absorbed)
            self._uncount(absorbed)
        outcome.extras |= self._infos.components(infos, outcome.reward)

    def _uncount(self, skipped: np.ndarray) -> None:
        """Take the step back from the counts of these copies, whose env did not really take one."""
        self.steps -= int(skipped.sum())
        self._length -= skipped


def info_columns(episodes: list[EpisodeEnd]) -> dict[str, np.ndarray]:
    """By key of their infos, a number for each episode. It is NaN where one lacked the key."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    return {key: np.array([episode.info.get(key, np.nan) for episode in episodes]) for key in keys}


def shares(episodes: int, copies: int) -> list[int]:
    """How many of the episodes each copy plays, as evenly as can be."""
    return [len(range(copy, episodes, copies)) for copy in range(copies)]


def _clone(memory: Tensor | None) -> Tensor | None:
    return None if memory is None else memory.clone()


def _to_array(action: Tree) -> np.ndarray:
    if not isinstance(action, Tensor):
        return np.array(action)
    if action.requires_grad or not action.is_cpu:
        action = action.detach().cpu()
    return action.numpy().copy()
