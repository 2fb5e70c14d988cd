"""What happened in an env with actors, in its own terms: sub-steps, steps and trajectories.

Agents train on a Batch, whose rows are sub-steps. These records are for reading, and for learners of your own.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.on_policy import OnPolicyAgent
from rlbook.distributions import Categorical
from rlbook.envs.structured import COMPONENTS_KEY, ELAPSED_KEY, Actor, ByActor
from rlbook.runner import Runner
from rlbook.trees import tree_map, unflatten

__all__ = ["Recorder", "Step", "SubStep", "Trajectory", "rollouts", "stack"]


@dataclass
class SubStep:
    """One actor's turn: what it saw, with its mask, and what it did, both as the env has them.

    `own_reward` is what the whole step paid this actor, or the team's reward if the env pays only that. It is known
    when the step is over. An actor that takes several turns in a step is paid at the last.
    `logits` are the log-probabilities of its discrete options, in the form of the action, if they were asked for.
    """

    actor: Actor
    obs: Any
    action: Any
    own_reward: Any = 0.0
    logits: Any = None


@dataclass
class Step:
    """The sub-steps up to the one at which env time moved. `stats` sums the numbers in their infos.

    What it paid each actor is among those, as "reward/ACTOR", also for an actor that had no turn in it.
    On an episode's last step, `episode` holds its "return", its "length" in steps, and the sums of its `stats`.
    """

    substeps: list[SubStep] = field(default_factory=list)
    reward: Any = 0.0
    elapsed: Any = 0.0
    first: Any = False
    terminated: Any = False
    truncated: Any = False
    stats: dict[str, Any] = field(default_factory=dict)
    episode: dict[str, float] | None = None


@dataclass
class Trajectory:
    """Steps in order of time. It may cross the ends of episodes."""

    steps: list[Step]

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def episodes(self) -> list[dict[str, float]]:
        """The statistics of the episodes that ended in it. Each covers its whole episode."""
        return [step.episode for step in self.steps if step.episode is not None]

    def __repr__(self) -> str:
        turns = sum(len(step.substeps) for step in self.steps)
        return f"<Trajectory of {len(self)} steps and {turns} sub-steps; episodes ended: {len(self.episodes)}>"


def stack(trajectories: Sequence[Trajectory]) -> Step:
    """B trajectories of T steps as one Step, in which every number has become a tensor [T, B, ...]."""
    lengths = [len(trajectory) for trajectory in trajectories]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(
            f"Only trajectories of one length above 0 can be stacked, and these have {lengths} steps. "
            "Take rollouts that do not stop at the episode's end, or cut them to one length."
        )
    steps = [
        step
        for row in zip(*(trajectory.steps for trajectory in trajectories), strict=True)
        for step in row
    ]
    turns = [[str(substep.actor) for substep in step.substeps] for step in steps]
    if other := next((order for order in turns if order != turns[0]), None):
        raise ValueError(
            f"Only steps with the same sub-steps can be stacked, but one has {turns[0]} and another {other}. "
            "rl.Runner gives a Batch with a row for each sub-step, whatever their order."
        )

    def joined(records: Sequence[Any], *names: str) -> list[Any]:
        columns = [[getattr(record, name) for record in records] for name in names]
        if any(len({x is None for x in column}) > 1 for column in columns):
            raise ValueError(
                "Some of these trajectories have logits and some do not. Record them all alike."
            )
        return [tree_map(tensor, *column) for column in columns]

    def tensor(*values: Any) -> torch.Tensor:
        x = torch.from_numpy(np.array(values)).unflatten(0, (lengths[0], len(lengths)))
        return x.float() if isinstance(values[0], float) else x

    by_turn = zip(*(step.substeps for step in steps), strict=True)
    substeps = [
        SubStep(same[0].actor, *joined(same, "obs", "action", "own_reward", "logits"))
        for same in by_turn
    ]
    names = dict.fromkeys(name for step in steps for name in step.stats)
    stats = {name: tensor(*(step.stats.get(name, 0.0) for step in steps)) for name in names}
    return Step(
        substeps,
        *joined(steps, "reward", "elapsed", "first", "terminated", "truncated"),
        stats=stats,
    )  # type: ignore[misc]


class Recorder(gym.Wrapper):
    """Notes everything that passes through a `TurnEnv`, whoever steps it. `take` hands over the finished steps."""

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env, gym.Env) or not isinstance(env.action_space, ByActor):
            raise ValueError(
                f"Records need one env with actors, such as gym.make('rlbook/Cutting-v0'), not {env}."
            )
        super().__init__(env)
        self.turns: ByActor = env.action_space
        self.steps: list[Step] = []
        self.logits: Any = None  # a policy may leave them here before each sub-step

    def take(self) -> Trajectory:
        """The steps that have finished since the last call."""
        taken, self.steps = self.steps, []
        return Trajectory(taken)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._seen, self._open = copy.deepcopy(self.turns.own(obs)), Step(first=True)
        self._totals: Counter[str] = Counter()
        return obs, info

    def step(self, action: Any) -> Any:
        chosen = copy.deepcopy(action)
        obs, reward, terminated, truncated, info = result = self.env.step(action)
        (actor, seen), step = self._seen, self._open
        step.substeps.append(SubStep(actor, seen, chosen[actor.substep], logits=self.logits))
        self._seen, self.logits = copy.deepcopy(self.turns.own(obs)), None
        step.reward, step.elapsed = step.reward + float(reward), float(info.get(ELAPSED_KEY, 1.0))
        step.terminated, step.truncated = bool(terminated), bool(truncated)
        paid = {f"reward/{name}": amount for name, amount in info.get(COMPONENTS_KEY, {}).items()}
        for name, value in (info | paid).items():
            if isinstance(value, Real | np.bool_) and name != ELAPSED_KEY:
                step.stats[name] = step.stats.get(name, 0.0) + float(value)
        if step.elapsed or terminated or truncated:
            self._close(step)
        return result

    def _close(self, step: Step) -> None:
        for actor, last in {substep.actor: substep for substep in step.substeps}.items():
            last.own_reward = step.stats.get(f"reward/{actor}", step.reward)
        self._totals.update({**step.stats, "return": step.reward, "length": 1})
        step.episode = dict(self._totals) if step.terminated or step.truncated else None
        self.steps.append(step)
        self._open = Step()


def rollouts(
    agent: Agent,
    env: gym.Env,
    steps: int,
    *,
    stop_at_end: bool = False,
    logits: bool = False,
    explore: bool = True,
    seed: int | None = None,
) -> Iterator[Trajectory]:
    """Trajectories of `steps` whole steps, for as long as they are asked for. Each resumes where the last stopped.

    With `stop_at_end`, one also stops when an episode does. The agent, which may be trained in between, is not changed.
    """
    steps, recorder = whole_number("steps", steps), Recorder(env)
    runner = Runner(recorder, seed=seed)
    agent.spaces.require(runner.spaces, "this env")
    if logits and not isinstance(agent, OnPolicyAgent):
        raise ValueError(
            f"{type(agent).__name__} has no logits to record. Use rl.PPO or rl.A2C, or logits=False."
        )

    def act(obs: Any, memory: Any, *, explore: bool) -> tuple:
        recorder.logits = _logits(agent, obs) if logits else None
        return agent.act(obs, memory, explore=explore)

    def generate() -> Iterator[Trajectory]:  # apart, so that bad arguments are refused at the call
        while True:
            with agent.frozen(seeding.derive(runner.seed, "actions", runner.steps)):
                while len(done := recorder.steps) < steps and not (
                    stop_at_end and done and done[-1].episode
                ):
                    runner.collect(act, 1, explore=explore)
            yield recorder.take()

    return generate()


def _logits(agent: Any, obs: Any) -> Any:
    policy = agent.model.policy(agent.encode(obs))
    acting = {
        path[1:]: getattr(part, "each", part)
        for path, part in policy.parts.items()
        if policy.active[path]
    }
    chances = {
        path: x.log_probs[0].numpy(force=True)
        for path, x in acting.items()
        if isinstance(x, Categorical)
    }
    return unflatten({path: chances.get(path) for path in acting})
