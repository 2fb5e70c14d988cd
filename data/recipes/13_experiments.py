"""Chapter 13: twenty seeds of one agent, two agents on three tasks, a sweep, and PPO in two libraries."""

import rlbook as rl

SIZE = {"n": 8, "steps": 10_000}
A2C = SIZE | {"agent": rl.A2C, "env": "CartPole-v1"}
THEIRS = {"lr": 3e-4, "epochs": 10, "gamma": 0.99, "lam": 0.95, "entropy_weight": 0.0}  # Stable-Baselines3's defaults
AGENTS = {
    "random": {"agent": rl.RandomAgent, "steps": 1000},
    "A2C": {"agent": rl.A2C},
    "PPO": {"agent": rl.PPO} | THEIRS,
}
TASKS = ["CartPole-v1", "FrozenLake-v1", "rlbook/GridWorld-v0"]
FLOORS = {"random": (15, 0, -1), "A2C": (80, 0, 0), "PPO": (150, 0, 0)}


def stable_baselines(folder):
    """PPO on CartPole in Stable-Baselines3, with a folder of its own logs for each of five seeds."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure

    for seed in range(5):
        out = str(folder / f"seed_{seed}")
        env = make_vec_env("CartPole-v1", 8, seed=100 * seed, monitor_dir=out)
        model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, seed=100 * seed, device="cpu")
        model.set_logger(configure(out, ["csv"]))
        model.learn(10_000)
        model.logger.close()
        env.close()


LOGS = {"13_sb3_ppo": stable_baselines}

STUDIES = {
    "13_seeds": A2C | {"seeds": 20, "floors": {"A2C": 80}},
    "13_tasks": A2C
    | {
        "arms": {f"{name} on {task}": own | {"env": task} for name, own in AGENTS.items() for task in TASKS},
        "floors": {f"{name} on {task}": x for name in AGENTS for task, x in zip(TASKS, FLOORS[name], strict=True)},
    },
    "13_sweep": A2C
    | {
        "grid": {"lr": [1e-4, 1e-3, 1e-2, 1e-1]},
        "floors": {"lr=0.0001": 15, "lr=0.001": 80, "lr=0.01": 30, "lr=0.1": 5},
    },
    "13_matched": A2C
    | {
        "agent": rl.PPO,
        # Stable-Baselines3 weights the whole squared error of the value by 0.5, and we weight half of it.
        "options": THEIRS,
        "arms": {"rlbook, matched": {"normalize_obs": False, "scale_reward": False, "value_weight": 1.0}},
        "floors": {"rlbook, matched": 50},
    },
}
