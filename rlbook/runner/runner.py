"""The interaction loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlbook._utils import seeding
from rlbook._utils.checks import name_of, whole_number
from rlbook.batch import Batch, as_array
from rlbook.envs import Env, Spaces
from rlbook.envs.structured import ABSORBING_KEY, COMPONENTS_KEY
from rlbook.runner.backlog import Backlog
from rlbook.runner.calls import Calls
from rlbook.runner.cap import Cap, declares_time_limit
from rlbook.runner.infos import components, elapsed
from rlbook.runner.packing import Packing
from rlbook.runner.vector_copies import copies_of
from rlbook.trees import flatten, tree_map

LARGEST_REWARD = float(np.finfo(np.float32).max)  # a Batch would hold a larger one as infinity

Act = Callable[..., tuple]
Row = dict[str, Any]


class EpisodeEnd(NamedTuple):
    """A finished episode: the runner's step count at its end, its copy, its raw return and its length."""

    step: int
    copy: int
    total: float
    length: int


class Runner:
    """Steps an env with a policy, and keeps its place from one call to the next.

    A policy is a function `act(obs, memory, *, explore)` of observations [B, ...]. It returns `(action, memory)`,
    or `(action, memory, extras)` with a dict of tensors [B, ...] to store. Memory starts as None; once it is a tensor
    [B, ...], a copy's row is zeroed when its episode ends.

    `steps` counts the transitions taken, and `episodes` lists those that ended during the latest call.
    If anyone else has stepped or reset the env between two calls, the runner starts new episodes, and counts one of
    `outside_uses`.
    """

    def __init__(self, env: Env, *, seed: int | None = None) -> None:
        self.env, self.spaces, self.seed = env, Spaces.of(env), seeding.resolve(seed)
        self.packing = Packing.of(self.spaces.observation)
        self._copies = copies_of(env, self.packing)
        self.n, self.steps, self._starts = self._copies.n, 0, 0
        self.episodes: list[EpisodeEnd] = []
        self.outside_uses, self._in_parts, self._timed = 0, False, False
        self._calls, self._placed = Calls(env), False
        self._left_at: list[int | None] = []  # the counts of calls, as the runner left them
        self._cap: Cap | None = (
            None  # kept from call to call, so that an env proves endless only once
        )

    def collect(
        self, act: Act, horizon: int, *, explore: bool = True, off_policy: bool = False
    ) -> Batch:
        """The next `horizon` steps of every copy, as a Batch [horizon, n].

        In a vector env that spends a step on each reset, some copies get ahead. Their extra rows are dropped, since
        the policy may change before the next call. With `off_policy`, the next call starts with them.
        """
        horizon = whole_number("horizon", horizon)
        with self._driving(), torch.no_grad():
            if not self._copies.drifts:
                return self._stack([self._step(act, explore) for _ in range(horizon)])
            self._backlog.trim(off_policy)
            while self._backlog.ready() < horizon:
                self._backlog.add(self._step(act, explore))
            return self._backlog.take(horizon, self._stack)

    def collect_episodes(self, act: Act, horizon: int = 1, *, explore: bool = True) -> Batch:
        """Whole episodes only, laid end to end as a Batch [T, 1].

        Every copy starts afresh, and finishes each episode that it begins within `horizon` steps. Stopping at a
        fixed time would lose the long episodes. Steps that a copy takes while it waits for the others are dropped.
        """
        horizon = whole_number("horizon", horizon)
        rows: list[Row] = []
        lengths = np.zeros(self.n, int)
        self.restart()
        with self._driving(), torch.no_grad():
            self._cap = self._cap or self._cap_for(None)
            while not lengths.all():
                known = len(self.episodes)
                rows.append(self._step(act, explore, self._cap))
                self.episodes[known:] = [
                    episode for episode in self.episodes[known:] if not lengths[episode.copy]
                ]
                if len(rows) >= horizon:
                    lengths[[episode.copy for episode in self.episodes[known:]]] = len(rows)
        # One policy played them all. Dated by their own ends, the short ones would come first and make a sawtooth.
        self.episodes = [episode._replace(step=self.steps) for episode in self.episodes]
        keep = torch.arange(len(rows)) < torch.from_numpy(lengths)[:, None]
        if self._copies.drifts:
            keep &= ~torch.from_numpy(np.array([row["idle"] for row in rows])).T
        return self._stack(rows).map(lambda x: x.transpose(0, 1)[keep].unsqueeze(1))

    def play(
        self, act: Act, episodes: int, *, explore: bool, max_steps: int | None = None
    ) -> Iterator[Row]:
        """Start afresh and yield a row per step, storing none, until `self.episodes` holds `episodes` episodes.

        Each copy has a fixed share of them: taking the first to finish would favour short ones.
        Where a row has "idle", that marks the copies for which it is no transition.
        """
        max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
        wanted = [len(range(copy, episodes, self.n)) for copy in range(self.n)]
        kept: list[EpisodeEnd] = []
        self.restart()
        with self._driving():
            cap = self._cap_for(max_steps)
            while any(wanted):
                with torch.no_grad():
                    row = self._step(act, explore, cap)
                yield row
                for episode in self.episodes:
                    if wanted[episode.copy]:
                        wanted[episode.copy] -= 1
                        kept.append(episode)
                self.episodes = []
        self.episodes = kept

    def restart(self) -> None:
        """Abandon the open episodes: the next step starts new ones."""
        self._placed = False

    def _cap_for(self, max_steps: int | None) -> Cap | None:
        if max_steps is None and declares_time_limit(self.env):
            return None
        return Cap(max_steps, self.n, self._copies.name)

    @contextmanager
    def _driving(self) -> Iterator[None]:
        # The observations held here are stale if anyone else has used the env, or if a call was cut short.
        used = self._placed and self._calls.counts() != self._left_at
        stale = used or not self._placed or self._copies.interrupted()
        self.outside_uses += used
        self._placed, self.episodes = False, []
        if stale:
            self._start()
        yield
        self._placed, self._left_at = True, self._calls.counts()

    def _start(self) -> None:
        self._obs = self._copies.start(
            [seeding.derive(self.seed, "env", self._starts, i) for i in range(self.n)]
        )
        self._starts += 1
        self._memory: Tensor | None = None
        self._backlog = Backlog(self.n)
        self._first, self._total, self._length = (
            np.ones(self.n, bool),
            np.zeros(self.n),
            np.zeros(self.n, int),
        )
        self._require_finite("observation", self._obs)

    def _step(self, act: Act, explore: bool, cap: Cap | None = None) -> Row:
        row: Row = {"obs": self._obs, "first": self._first, "memory": self._memory}
        row["action"], self._memory, row["extras"] = self._ask(act, explore)
        idle = self._copies.idle
        next_obs, reward, terminated, truncated, infos = self._copies.step(
            self.spaces.to_env(row["action"])
        )
        self.steps += self.n
        self._total += reward
        self._length += 1
        if idle is not None:
            row["idle"], self.steps, self._length = (
                idle,
                self.steps - int(idle.sum()),
                self._length - idle,
            )
            if self._memory is not None:
                self._memory[torch.from_numpy(idle)] = 0
        self._require_finite("observation", next_obs)
        if (
            not sum(map(abs, reward.tolist())) <= LARGEST_REWARD
        ):  # quicker than NumPy, on a few copies
            self._require("reward", reward, np.abs(reward) <= LARGEST_REWARD)
        if infos:
            row["elapsed"] = elapsed(infos, self._copies.name)
            self._timed |= row["elapsed"] is not None
            self._in_parts |= any(COMPONENTS_KEY in info for info in infos)
            if any(
                looped := [bool(info.get(ABSORBING_KEY)) for info in infos]
            ):  # the env itself took no step there
                row["extras"]["absorbing"] = torch.tensor(looped)
                self.steps, self._length = self.steps - sum(looped), self._length - looped
        if (
            self._in_parts
        ):  # once an env has reported components, every reward must be accounted for
            row["extras"] |= components(infos or [{}] * self.n, reward, self._copies.name)
        if cap is not None:
            row["cut"] = cap.cut(self._length, self._total, terminated | truncated).nonzero()[0]
            truncated[row["cut"]] = True
        self._obs, self._first = next_obs, terminated | truncated
        if np.count_nonzero(self._first):
            self._finish(self._first)
            row["reset_obs"] = self._obs
        if idle is not None:
            self._first = self._first | idle
        row.update(reward=reward, next_obs=next_obs, terminated=terminated, truncated=truncated)
        return row

    def _ask(self, act: Act, explore: bool) -> tuple[Any, Tensor | None, dict[str, Tensor]]:
        # Copies go in and come out, so that a policy that works in place cannot alter stored rows.
        memory = None if self._memory is None else self._memory.clone()
        result = act(self.packing.tensors(self._obs.copy()), memory, explore=explore)
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise ValueError(
                f"{name_of(act)} must return (action, memory). With no memory, `return action, None`."
            )
        action = tree_map(_copied, result[0])
        for part in (action,) if type(action) is np.ndarray else flatten(action).values():
            if part is None or part.shape[:1] != (self.n,):
                raise ValueError(
                    f"{name_of(act)} returned shape {list(np.shape(part))}: give {self.n} actions, one per copy."
                )
        extras = (
            {name: value.clone() for name, value in result[2].items()} if len(result) == 3 else {}
        )
        return action, None if result[1] is None else result[1].clone(), extras

    def _finish(self, last: np.ndarray) -> None:
        for copy in last.nonzero()[0].tolist():
            self.episodes.append(
                EpisodeEnd(self.steps, copy, float(self._total[copy]), int(self._length[copy]))
            )
            self._total[copy] = self._length[copy] = 0
            if self._memory is not None:
                self._memory[copy] = 0
        self._obs = self._obs.copy()  # the row keeps the true successor
        self._copies.reset(last, self._obs)
        self._require_finite("observation", self._obs)

    def _require_finite(self, what: str, values: np.ndarray) -> None:
        for part in self.packing.floats(values):
            self._require(what, part, np.isfinite(part))

    def _require(self, what: str, values: np.ndarray, usable: np.ndarray) -> None:
        if np.count_nonzero(usable) < usable.size:  # quicker than all()
            copy = int(np.argwhere(~usable)[0, 0])
            raise FloatingPointError(
                f"{self._copies.name} gave the {what} {values[copy]} in copy {copy}, at step {self._length[copy]} of "
                "its episode. Nothing was learned from it. Look in the env for an overflow or a division by zero."
            )

    def _stack(self, rows: list[Row]) -> Batch:
        def stacked(name: str, dtype: Any = None) -> np.ndarray:
            return np.array([row[name] for row in rows], dtype)

        fields: Row = {
            name: torch.from_numpy(stacked(name)) for name in ("terminated", "truncated", "first")
        }
        fields |= {name: self.packing.tensors(stacked(name)) for name in ("obs", "next_obs")}
        fields["action"] = tree_map(
            lambda *x: torch.from_numpy(np.array(x)), *(row["action"] for row in rows)
        )
        fields["reward"] = torch.from_numpy(stacked("reward", np.float32))
        if self._timed:
            times = [
                np.ones(self.n, np.float32) if (x := row.get("elapsed")) is None else x
                for row in rows
            ]
            fields["elapsed"] = torch.from_numpy(np.array(times))
        extras = {name: x for row in rows for name, x in row["extras"].items()}
        fields["extras"] = {
            name: _filled([row["extras"].get(name) for row in rows], x)
            for name, x in extras.items()
        }
        if (known := rows[-1]["memory"]) is not None:
            fields["memory"] = _filled([row["memory"] for row in rows], known)
        if "reset_obs" in rows[-1]:
            fields["reset_obs"] = self.packing.tensors(
                np.array([row.get("reset_obs", row["next_obs"]) for row in rows])
            )
        return Batch(**fields)


def _filled(rows: list[Tensor | None], like: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(like) if row is None else row for row in rows])


def _copied(action: Any) -> np.ndarray:
    return np.array(as_array(action) if isinstance(action, Tensor) else action)
