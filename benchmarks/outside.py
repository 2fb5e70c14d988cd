"""Agents on envs from other packages.

    pip install -e ".[atari,minigrid,pettingzoo]"
    python benchmarks/outside.py doorkey [--steps N] | spread | pong | stored_pong | robotics

doorkey trains five seeds, and counts the greedy episodes that reach the goal. spread trains five seeds on
simple_spread, and gives each one's share of a rule's gain over random play. pong times a short run on one thread, and
then fills a replay with 100,000 transitions of random play. Run nothing else meanwhile. stored_pong plays 30 games
with chapter 15's network, without sticky actions and with them. robotics trains with and without hindsight, and needs
`pip install gymnasium-robotics "mujoco<3.4"`.
"""

import argparse
import time

import gymnasium as gym
import numpy as np

import rlbook as rl
from rlbook.course.notebooks import from_chapter


def doorkey(steps: int = 299_008) -> None:
    def task():
        return rl.envs.minigrid("MiniGrid-DoorKey-5x5-v0")

    options = {"gamma": 0.99, "lam": 0.95, "lr": rl.schedules.Linear(1e-3, 0, steps)}
    study = rl.study(rl.PPO, task, n=8, steps=steps, options=options)
    for run in sorted(study.runs, key=lambda run: run["seed"]):
        returns = np.array(run["returns"])
        print(f"Seed {run['seed']}: {(returns > 0).mean():.0%} succeed, mean return {returns.mean():.3f}")


class Nearest(rl.Agent):
    """Each agent steers for the landmark nearest to it, and brakes as it gets there."""

    def act(self, obs, memory, *, explore):
        speed, landmarks = obs["agent"][:, :2], obs["agent"][:, 4:10].view(-1, 3, 2)
        gap = landmarks[range(len(speed)), landmarks.norm(dim=-1).argmin(-1)] - 0.3 * speed
        size, axis = gap.abs().max(-1)
        return {"agent": (size > 0.05) * (1 + 2 * axis + (gap[range(len(gap)), axis] > 0))}, None


def spread() -> None:
    def task():  # each agent sees all the others, so the state would add little
        return rl.envs.PettingZoo("mpe2.simple_spread_v4", state=False)

    env, steps = rl.make(task, 10), 144_000
    random, rule = (rl.evaluate(kind(env, seed=0), env, 500, seed=0).mean for kind in (rl.RandomAgent, Nearest))
    print(f"The three agents' summed return: random {random:.1f}, nearest landmark {rule:.1f}", flush=True)
    options = {"gamma": 0.9, "lam": 0.95, "horizon": 75, "epochs": 6, "minibatch_size": 300, "entropy_weight": 0.01}
    study = rl.study(rl.PPO, task, n=16, steps=steps, options=options | {"lr": rl.schedules.Linear(3e-3, 0, steps)})
    for seed, score in zip(study.seeds(), study.scores(), strict=True):
        print(f"Seed {seed}: {score:.1f}, a share of {(score - random) / (rule - random):.2f}")


def pong() -> None:
    env = rl.make(rl.envs.atari, 8, name="ALE/Pong-v5")
    ppo = rl.PPO(env, seed=0)
    dqn = rl.DQN(env, seed=0, n_step=1, batch_size=32, gradient_steps=8, warmup=0)
    for agent in (rl.RandomAgent(env, seed=0), ppo, dqn):
        start = time.process_time()
        rl.train(agent, env, 2048, progress=False)
        print(f"{type(agent).__name__}: {agent.steps / (time.process_time() - start):.0f} steps/s")
    runner, player, replay = rl.Runner(env, seed=0), rl.RandomAgent(env, seed=0), rl.replay.Replay(100_000)
    while len(replay) < replay.capacity:
        replay.add(runner.collect(player.act, 4))
    print(f"{len(replay):,} transitions take {replay.nbytes / 1e6:.0f} MB")


def stored_pong() -> None:
    stored_player = from_chapter("15", "stored_player")
    for protocol in ("mnih2015", "gymnasium"):
        env = rl.make(rl.envs.atari, 10, name="ALE/Pong-v5", protocol=protocol)
        scores = rl.evaluate(stored_player(env), env, 30, seed=0)
        print(f"{protocol}: {(scores.returns > 0).sum()} won, with {scores}")


def robotics() -> None:
    def reach():
        return gym.make("gymnasium_robotics:FetchReach-v4")

    arms = {"hindsight": {"hindsight": 4}, "no hindsight": {"n_step": 1, "scale_reward": False}, "defaults": {}}
    study = rl.study(rl.SAC, reach, n=4, steps=3_000, arms=arms, episodes=50, jobs=1, progress=False)
    for arm in arms:
        print(f"FetchReach, {arm}:", *study.scores(arm, "evaluation_info/is_success"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tasks = {task.__name__: task for task in (doorkey, spread, pong, stored_pong, robotics)}
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--steps", type=int, metavar="N", help="for doorkey")
    arguments = parser.parse_args()
    if arguments.steps is None:
        tasks[arguments.task]()
    elif arguments.task == "doorkey":
        doorkey(arguments.steps)
    else:
        parser.error("--steps goes with doorkey")
