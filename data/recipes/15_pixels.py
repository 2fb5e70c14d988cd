"""Chapter 15: the frame stack on Snake and Catch, Maze's levels, camera and torso, and a network that wins Pong."""

from functools import partial

import gymnasium as gym
from torch import nn

import rlbook as rl
from rlbook.course.notebooks import from_chapter

snake, ppo_options, held_out = (from_chapter("15", name) for name in ("snake", "ppo_options", "held_out"))
catch, jump = (from_chapter("15", name) for name in ("catch", "jump"))
maze = partial(gym.make, "rlbook/Maze-v0")


def pong_critic() -> nn.Module:
    """DQN plays Pong until its last 20 games average 19. It needs the extra "atari"."""
    pong = rl.make(rl.envs.atari, 8, backend="batched", name="ALE/Pong-v5", protocol="mnih2015", num_threads=1)
    agent = rl.DQN(
        pong,
        seed=0,
        **from_chapter("15", "pong_network"),
        horizon=1,
        batch_size=64,
        lr=3e-4,
        warmup=10_000,
        target_period=2_000,
        epsilon=rl.schedules.Linear(1.0, 0.01, 100_000),
        scale_reward=False,
    )

    def wins(agent: rl.Agent) -> bool:
        return agent.history.count("episode_return") >= 20 and agent.history["episode_return"].recent(20) >= 19

    rl.train(agent, pong, 1_200_000, until=wins)
    print(f"{agent.steps:,} steps, and {agent.history['episode_return'].recent(20):.1f} in the last 20 games")
    return agent.critic


WEIGHTS = {"15_pong": pong_critic}

STUDIES = {
    "15_snake": {
        "agent": rl.PPO,
        "env": snake,
        "n": 32,
        "steps": 80_000,
        "explore": True,
        "options": ppo_options(80_000, entropy_weight=0.02),
        "arms": {
            "2 frames": {"env": partial(snake, depth=2)},
            "1 frame": {"env": partial(snake, depth=1)},
            "2 frames, slippery": {"env": partial(snake, depth=2, slip=0.3)},
            "1 frame, slippery": {"env": partial(snake, depth=1, slip=0.3)},
        },
        "floors": {"2 frames": 2, "1 frame": 0.3, "2 frames, slippery": 0.6, "1 frame, slippery": 0.3},
    },
    "15_catch": {
        "agent": rl.PPO,
        "env": catch,
        "n": 32,
        "steps": 30_000,
        "explore": True,
        "options": ppo_options(30_000, entropy_weight=0.02),
        "arms": {"2 frames": {}, "1 frame": {"env": partial(catch, depth=1)}},
        "floors": {"2 frames": 0.9, "1 frame": 0.6},
    },
    "15_jump": {
        "agent": rl.PPO,
        "env": jump,
        "n": 32,
        "steps": 20_000,
        "explore": True,
        "options": ppo_options(20_000, entropy_weight=0.02),
        "arms": {"2 frames": {}, "1 frame": {"env": partial(jump, depth=1)}},
        "floors": {"2 frames": 0.8, "1 frame": 0.2},
    },
    "15_maze": {
        "agent": rl.PPO,
        "env": partial(maze, levels=500),
        "n": 32,
        "steps": 40_000,
        "explore": True,
        "measure": held_out,
        "options": ppo_options(40_000, entropy_weight=0.05),
        "arms": {
            "5 levels": {"env": partial(maze, levels=5)},
            "50 levels": {"env": partial(maze, levels=50)},
            "500 levels": {},
            "fixed camera": {
                "env": partial(maze, levels=500, centred=False),
                "measure": partial(held_out, centred=False),
            },
            "IMPALA": {"torso": from_chapter("15", "impala")},
            "dense": {"torso": "dense", "hidden": (128, 128), "shared": True},
        },
        "floors": {
            "5 levels": 0.6,
            "50 levels": 0.5,
            "500 levels": 0.4,
            "fixed camera": 0.05,
            "IMPALA": 0.35,
            "dense": 0.35,
        },
    },
}
