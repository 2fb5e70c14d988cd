"""What `rl.nets.Adam` gains by calling torch's fused kernel itself, against `torch.optim.Adam`.

    python benchmarks/optimizer.py

The kernel is private to torch, so its use needs a reason. This trains agents with each form in turn, and prints the
CPU time of each against ours. Only the step of Adam differs: the checks and the clipping are the same.
"""

import statistics
import time
from functools import partialmethod
from unittest import mock

import torch

import rlbook as rl

TURNS = 5
SMALL = {"warmup": 100, "hidden": (64, 64), "layer_norm": False, "n_step": 1, "gradient_period": 1}
CASES = {
    "PPO, CartPole": (rl.PPO, "CartPole-v1", 8, 8192, {"epochs": 10}),
    "DQN, CartPole": (rl.DQN, "CartPole-v1", 1, 1500, SMALL | {"batch_size": 64, "tau": 1.0}),
    "SAC, Pendulum": (rl.SAC, "Pendulum-v1", 1, 600, SMALL),
}
FORMS = {"torch.optim.Adam(fused=True)": {"fused": True}, "torch.optim.Adam()": {}}


def public_step(adam, gradients, lr, *, form, optimizers):
    if adam not in optimizers:
        optimizers[adam] = torch.optim.Adam(adam.parameters, eps=1e-5, **form)
    optimizers[adam].param_groups[0]["lr"] = lr
    for index, parameter in enumerate(adam.parameters):
        parameter.grad = gradients.get(index)
    optimizers[adam].step()


def seconds(kind, task, copies, steps, options):
    env = rl.make(task, copies)
    agent = kind(env, seed=0, **options)
    start = time.process_time()
    rl.train(agent, env, steps, progress=False)
    return time.process_time() - start


def main():
    print("| Training | " + " | ".join(FORMS) + " |\n|---|---|---|")
    for name, case in CASES.items():
        ratios = {label: [] for label in FORMS}
        for _ in range(TURNS):
            ours = seconds(*case)
            for label, form in FORMS.items():
                step = partialmethod(public_step, form=form, optimizers={})
                with mock.patch.object(rl.nets.Adam, "_apply_adam", step):
                    ratios[label].append(seconds(*case) / ours)
        print(f"| {name} | " + " | ".join(f"{statistics.median(x) - 1:+.0%}" for x in ratios.values()) + " |")


if __name__ == "__main__":
    main()
