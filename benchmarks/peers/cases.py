"""The work that is timed: 64 × 64 networks, and no normalisers."""

from typing import Any

from peers import Case

PLAIN = {"hidden": (64, 64), "normalize_obs": False, "scale_reward": False}


def ppo(n: int, steps: int, horizon: int, epochs: int, size: int, **more: Any) -> Case:
    options = {"horizon": horizon, "epochs": epochs, "minibatch_size": size, "lr": 3e-4, "value_weight": 1.0}
    return Case("PPO", "CartPole-v1", n, steps, PLAIN | options | more)


def off_policy(agent: str, env: str, steps: int, **more: Any) -> Case:
    options = {"horizon": 1, "gradient_steps": 1, "batch_size": 256, "warmup": 100, "capacity": 100_000}
    return Case(agent, env, 1, steps, PLAIN | options | {"lr": 1e-3, "tau": 0.005} | more)


A2C = {"horizon": 5, "lr": 7e-4, "value_weight": 1.0}
TRPO = {"horizon": 128, "cg_iterations": 10, "epochs": 10, "minibatch_size": 256, "lr": 1e-3}
DQN = {"horizon": 4, "batch_size": 64, "tau": 1.0, "target_period": 250, "epsilon": 0.05}
DQN |= {"double": False, "error_clip": 1.0, "max_grad_norm": 10}

STEPS = {
    "PPO, 8 copies": ppo(8, 8192, 128, 4, 256),
    "PPO, 1 copy": ppo(1, 2048, 2048, 10, 64),
    "DQN": off_policy("DQN", "CartPole-v1", 1200, **DQN),
    "TD3": off_policy("TD3", "Pendulum-v1", 250, noise_std=0.1),
    "SAC": off_policy("SAC", "Pendulum-v1", 200, initial_alpha=1.0),
    "A2C": Case("A2C", "CartPole-v1", 8, 6000, PLAIN | A2C),
    "TRPO": Case("TRPO", "CartPole-v1", 8, 5120, PLAIN | TRPO),
    "Recurrent PPO": ppo(8, 1024, 128, 4, 256, memory="lstm", memory_size=64),
}
# Batches of 1,024 transitions and the updates of "PPO, 8 copies", from more copies or from a batched env.
BATCHED = {
    f"{n} {'native' if native else 'separate'} copies": ppo(n, 8192, 1024 // n, 4, 256)._replace(native=native)
    for n in (8, 64)
    for native in (False, True)
}
