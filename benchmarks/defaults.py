"""What agents learn with nothing but a seed.

    pip install -e ".[box2d,mujoco]"
    python benchmarks/defaults.py [AGENT ...] [--tasks TASK ...] [--again] [--jobs N]

Each figure is one seed's mean return over 50 greedy episodes with its final weights. The runs are stored in
benchmarks/stored, and only missing ones are made, unless --again. All of them take about four hours of one core.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tasks import TASKS

import rlbook as rl

FOLDER = Path(__file__).parent / "stored"
MUJOCO = ("Hopper", "HalfCheetah", "InvertedDoublePendulum", "Reacher")  # three seeds, where the others get five


class Case(NamedTuple):
    task: str
    steps: int
    solved: float | None  # None for a task that was kept out of the tuning
    copies: int | None = None  # None is 8 for PPO, and 4 for the others

    def name(self) -> str:
        return f"{self.task}, one copy" if self.copies == 1 else self.task


Q_LEARNERS = [
    Case("grid", 6000, 0.01),
    Case("CartPole", 100_000, 450),  # with the score at half way too
    Case("CartPole", 100_000, 450, copies=1),
    Case("Acrobot", 60_000, -110),
    Case("LunarLander", 200_000, 200),
    Case("FrozenLake", 30_000, None),
    Case("Autoscaling", 30_000, None),
]
ACTOR_CRITICS = [
    Case("Pendulum", 10_000, -200),
    Case("Pendulum", 10_000, -200, copies=1),
    Case("InvertedDoublePendulum", 20_000, None),
    Case("Reacher", 20_000, None),
]
CASES = {
    "PPO": [
        Case("CartPole", 50_000, 475),
        Case("CartPole", 50_000, 475, copies=1),
        Case("Acrobot", 100_000, -100),
        Case("LunarLander", 500_000, 200),
        Case("Pendulum", 150_000, -200),
        Case("Pendulum", 150_000, -200, copies=1),
        Case("Hopper", 1_000_000, 2000),
        Case("HalfCheetah", 1_000_000, 4000),
        Case("FrozenLake", 100_000, None),
        Case("Autoscaling", 100_000, None),
        Case("InvertedDoublePendulum", 150_000, None),
        Case("Reacher", 150_000, None),
    ],
    "DQN": Q_LEARNERS,
    "QRDQN": [Case("CartPole", 50_000, 475), Case("Acrobot", 60_000, -110), Case("LunarLander", 200_000, 200)],
    "DiscreteSAC": Q_LEARNERS,
    "SAC": [*ACTOR_CRITICS, Case("LunarLanderContinuous", 100_000, 200), Case("HalfCheetah", 100_000, 4000)],
    "TD3": [*ACTOR_CRITICS, Case("LunarLanderContinuous", 100_000, 200)],
}


def path_of(agent: str, case: Case) -> Path:
    return FOLDER / f"defaults_{agent}_{case.name().replace(', ', '_').replace(' ', '_')}.json"


def shows_half_way(agent: str, case: Case) -> bool:
    """Whether the question is also if the agent keeps what it has learned."""
    return agent != "PPO" and case.task == "CartPole"


def settings(agent: str, case: Case) -> dict:
    """The arguments of a case's study."""
    return {
        "agent": getattr(rl, agent),
        "env": TASKS[case.task],
        "n": case.copies or (8 if agent == "PPO" else 4),
        "steps": case.steps,
        "seeds": 3 if case.task in MUJOCO else 5,
        "episodes": 50,
        "evaluate_every": case.steps // 2 if shows_half_way(agent, case) else None,
    }


def row(agent: str, name: str, steps: int, solved: float | None, scores: np.ndarray) -> str:
    """A line of the table. A score that is below the mark stands in bold."""
    shown = [f"{x:,.0f}" if abs(x) >= 10 else f"{x:.2g}" for x in scores]
    if solved is not None:
        shown = [text if x >= solved - 1e-9 else f"**{text}**" for text, x in zip(shown, scores, strict=True)]
    mark = "" if solved is None else f"{solved:,}"
    return f"| {agent} | {name} | {steps:,} | {mark} | {'; '.join(shown)} |".replace("-", "−")


def rows(agent: str, case: Case) -> list[str]:
    study = rl.Study.load(path_of(agent, case))
    found = [row(agent, case.name(), case.steps, case.solved, study.scores(agent))]
    if shows_half_way(agent, case):
        half_way = study.curves(agent, "evaluation_return")[1][:, 1]
        found.insert(0, row(agent, case.name(), case.steps // 2, 475, half_way))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="*", metavar="AGENT")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="TASK")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if unknown := set(arguments.agents) - set(CASES):
        parser.error(f"There is no case for {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
    print("| Agent | Task | Steps | Solved at | Each seed |\n|---|---|---|---|---|")
    for agent in arguments.agents or CASES:
        for case in CASES[agent]:
            if case.task not in arguments.tasks:
                continue
            path = path_of(agent, case)
            if arguments.again:
                path.unlink(missing_ok=True)
            rl.study(**settings(agent, case), path=path, jobs=arguments.jobs, progress=False)
            print(*rows(agent, case), sep="\n", flush=True)


if __name__ == "__main__":
    main()
