"""What happened in an env with actors, in its own terms: sub-steps, steps and trajectories.

Agents train on a Batch, whose rows are sub-steps. These records are for reading, and for learners
of your own.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import cast

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.on_policy import OnPolicyAgent
from rlbook.distributions import Categorical, Joint
from rlbook.envs.structured import COMPONENTS_KEY, ELAPSED_KEY, Actor, ByActor
from rlbook.runner import Runner
from rlbook.trees import Path, Tree, tree_map, unflatten

__all__ = ["Recorder", "Step", "SubStep", "Trajectory", "rollouts", "stack"]


@dataclass
class SubStep:
    """One actor's turn: what it saw, with its mask, and what it did, both as the env has them.

    `own_reward` is this actor's reward for the whole step, or the team's if the env gives only
    that. It is known when the step is over. An actor that takes several turns in a step gets it at
    the last. `logits` are the log-probabilities of its discrete options, in the form of the action,
    if they were asked for.
    """

    actor: Actor
    obs: Tree
    action: Tree
    own_reward: float | Tensor = 0.0
    logits: Tree = None


@dataclass
class Step:
    """The sub-steps up to the one at which env time moved. `stats` sums the numbers in their infos.

    Each actor's reward is among those, as "reward/ACTOR", also if it had no turn in this step. On
    an episode's last step, `episode` holds its "return", its "length" in steps, and the sums of its
    `stats`. The numbers are tensors only in a Step that `stack` made.
    """

    substeps: list[SubStep] = field(default_factory=list)
    reward: float | Tensor = 0.0
    elapsed: float | Tensor = 0.0
    first: bool | Tensor = False
    terminated: bool | Tensor = False
    truncated: bool | Tensor = False
    stats: dict[str, float | Tensor] = field(default_factory=dict)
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
        return (
            f"<Trajectory of {len(self)} steps and {turns} sub-steps; "
            f"episodes ended: {len(self.episodes)}>"
        )


class Recorder(gym.Wrapper):
    """Notes everything that passes through a `TurnEnv`, whoever steps it.

    `take` hands over the finished steps.
    """

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env, gym.Env) or not isinstance(env.action_space, ByActor):
            raise ValueError(
                "Records need one env with actors, such as gym.make('rlbook/Cutting-v0'), "
                f"not {env}."
            )
        super().__init__(env)
        self.turns: ByActor = env.action_space
        self.steps: list[Step] = []
        self.logits: Tree = None  # a policy may leave them here before each sub-step

    def take(self) -> Trajectory:
        """The steps that have finished since the last call."""
        taken = Trajectory(self.steps)
        self.steps = []
        return taken

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Tree, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._note_turn(obs)
        self._open_step = Step(first=True)
        self._episode_totals: dict[str, float] = {}
        return obs, info

    def step(self, action: Tree) -> tuple:
        chosen = copy.deepcopy(action)  # the env or the caller may change it in place
        obs, reward, terminated, truncated, info = self.env.step(action)

        step = self._open_step
        actor = self._actor
        step.substeps.append(SubStep(actor, self._seen, chosen[actor.substep], logits=self.logits))
        self.logits = None
        self._note_turn(obs)

        step.reward += float(reward)
        step.elapsed = float(info.get(ELAPSED_KEY, 1.0))
        step.terminated = bool(terminated)
        step.truncated = bool(truncated)
        for name, value in _numbers_in(info).items():
            step.stats[name] = step.stats.get(name, 0.0) + value
        if step.elapsed or terminated or truncated:
            self._close(step)
        return obs, reward, terminated, truncated, info

    def _note_turn(self, obs: Tree) -> None:
        """Keep who acts next and a copy of what it sees, until its action is known."""
        self._actor, self._seen = copy.deepcopy(self.turns.own(obs))

    def _close(self, step: Step) -> None:
        last_turns = {substep.actor: substep for substep in step.substeps}
        for actor, substep in last_turns.items():
            substep.own_reward = step.stats.get(f"reward/{actor}", step.reward)

        totals = self._episode_totals
        amounts = {name: float(value) for name, value in step.stats.items()}
        amounts |= {"return": float(step.reward), "length": 1}
        for name, amount in amounts.items():
            totals[name] = totals.get(name, 0) + amount
        if step.terminated or step.truncated:
            step.episode = dict(totals)

        self.steps.append(step)
        self._open_step = Step()


def _numbers_in(info: dict) -> dict[str, float]:
    """What a sub-step adds to its step's `stats`."""
    rewards = {f"reward/{name}": amount for name, amount in info.get(COMPONENTS_KEY, {}).items()}
    return {
        name: float(value)
        for name, value in (info | rewards).items()
        if isinstance(value, Real | np.bool_) and name != ELAPSED_KEY
    }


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
    """Trajectories for as long as they are asked for. Each resumes where the last stopped.

    Args:
        agent: It is not changed, and may be trained in between.
        env: One env with actors.
        steps: The whole steps in each trajectory.
        stop_at_end: A trajectory also stops when an episode does.
        logits: Record the `logits` of each sub-step. It needs an on-policy agent, such as PPO.
        explore: Sample the actions. Otherwise they are greedy.
        seed: For the env and the actions.
    """
    steps = whole_number("steps", steps)
    recorder = Recorder(env)
    runner = Runner(recorder, seed=seed)
    agent.spaces.require(runner.spaces, "this env")
    if logits and not isinstance(agent, OnPolicyAgent):
        raise ValueError(
            f"{type(agent).__name__} has no logits to record. "
            "Use rl.PPO or rl.A2C, or logits=False."
        )

    def act(obs: Tree, memory: Tensor | None, *, explore: bool) -> tuple:
        if logits and isinstance(agent, OnPolicyAgent):
            recorder.logits = _logits(agent, obs)
        return agent.act(obs, memory, explore=explore)

    def is_complete(recorded: list[Step]) -> bool:
        if stop_at_end and recorded and recorded[-1].episode:
            return True
        return len(recorded) >= steps

    # The generator is a function of its own, so that bad arguments are refused at the call.
    def generate() -> Iterator[Trajectory]:
        while True:
            with agent.frozen(seeding.derive(runner.seed, "actions", runner.steps)):
                while not is_complete(recorder.steps):
                    runner.collect(act, 1, explore=explore)
            yield recorder.take()

    return generate()


def _logits(agent: OnPolicyAgent, obs: Tree) -> Tree:
    """The log-probabilities for the actor whose turn it is. A continuous part has None."""
    policy = cast(Joint, agent.model.policy(agent.encode(obs)))  # the actions form a dict
    leaves: dict[Path, np.ndarray | None] = {}
    for path, part in policy.parts.items():
        if not policy.active[path]:
            continue
        own_path = path[1:]  # without the name of the sub-step
        choice = getattr(part, "each", part)  # several choices at once keep theirs in `each`
        leaves[own_path] = None
        if isinstance(choice, Categorical):
            leaves[own_path] = choice.log_probs[0].numpy(force=True)
    return unflatten(leaves)


def stack(trajectories: Sequence[Trajectory]) -> Step:
    """B trajectories of T steps as one Step, in which every number is a tensor [T, B, ...]."""
    lengths = [len(trajectory) for trajectory in trajectories]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(
            "Only trajectories of one length above 0 can be stacked, and these have "
            f"{lengths} steps. Take rollouts that do not stop at the episode's end, or cut them to "
            "one length."
        )
    length = lengths[0]
    steps = [trajectory.steps[t] for t in range(length) for trajectory in trajectories]
    _require_same_turns(steps)

    def to_tensor(*values: object) -> Tensor:
        tensor = torch.from_numpy(np.array(values)).unflatten(0, (length, len(trajectories)))
        return tensor.float() if isinstance(values[0], float) else tensor

    def stacked(records: Sequence[Step | SubStep], name: str) -> Tree:
        return tree_map(to_tensor, *[getattr(record, name) for record in records])

    substeps = []
    for turn in zip(*[step.substeps for step in steps], strict=True):
        if len({substep.logits is None for substep in turn}) > 1:
            raise ValueError(
                "Some of these trajectories have logits and some do not. Record them all alike."
            )
        substep = SubStep(
            actor=turn[0].actor,
            obs=stacked(turn, "obs"),
            action=stacked(turn, "action"),
            own_reward=stacked(turn, "own_reward"),
            logits=stacked(turn, "logits"),
        )
        substeps.append(substep)

    stat_names = dict.fromkeys(name for step in steps for name in step.stats)
    return Step(
        substeps=substeps,
        reward=stacked(steps, "reward"),
        elapsed=stacked(steps, "elapsed"),
        first=stacked(steps, "first"),
        terminated=stacked(steps, "terminated"),
        truncated=stacked(steps, "truncated"),
        stats={name: to_tensor(*[x.stats.get(name, 0.0) for x in steps]) for name in stat_names},
    )


def _require_same_turns(steps: list[Step]) -> None:
    first, *others = [[str(substep.actor) for substep in step.substeps] for step in steps]
    for other in others:
        if other != first:
            raise ValueError(
                f"Only steps with the same sub-steps can be stacked, but one has {first} and "
                f"another {other}. rl.Runner gives a Batch with a row for each sub-step, whatever "
                "their order."
            )
