"""Two real processes under gloo, on a file store and the loopback interface. Run as a script, this is one of them."""

import datetime
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import torch.distributed as dist

import rlbook as rl
from rlbook.state.tensors import tensors_of
from rlbook.trees import tree_map

# With one minibatch of everything, two ranks and one process see the same rows.
AGENTS = {
    "A2C": (rl.A2C, {"max_grad_norm": 1e-3}),
    "PPO": (rl.PPO, {"max_grad_norm": 1e-3, "epochs": 1, "minibatch_size": 10_000}),
}
SMALL = {"hidden": (8,), "horizon": 8}


def pole(n=2):
    return rl.make("CartPole-v1", n, max_episode_steps=6)


def watched(agent):
    """Keep each batch, and each gradient after the averaging and before the clipping."""
    seen, update, norm = {"batches": [], "gradients": []}, agent.update, rl.nets.optimizer.joint_norm

    def noted(slopes):
        seen["gradients"].append(torch.cat([x.flatten() for x in slopes]))
        return norm(slopes)

    def spied(batch):
        seen["batches"].append(vars(batch) | {"reset_obs": None})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rl.nets.optimizer, "joint_norm", noted)
            return update(batch)

    agent.update = spied
    return seen


def outcome(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def be_rank(rank, folder):
    store, found = dist.FileStore(str(folder / "store"), 2), {}
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=120))

    def trained(kind, env, steps=96, watch=(), **options):
        agent = kind(env, seed=rank, **SMALL | options)
        rl.train(agent, env, steps, watch=watch, progress=False)
        return agent

    for name, (kind, options) in AGENTS.items():
        agent, calls = kind(env := pole(), seed=rank, **SMALL | options), []
        found[name] = watched(agent) | {"calls": calls}
        for steps in (32, 64):
            rl.train(agent, env, steps, watch=[lambda agent, calls=calls: calls.append(agent.steps)], progress=False)
        found[name] |= {
            "weights": tensors_of(agent),
            "history": {k: x.values.tolist() for k, x in agent.history.items()},
        }
    curious = {"memory": "gru", "rewards": {"rnd": rl.rewards.RND(warmup=8)}, "minibatch_size": 8, "epochs": 2}
    found["everything"] = tensors_of(
        trained(rl.PPO, gym.make_vec("CartPole-v1", 2, max_episode_steps=5 + rank), **curious)
    )
    found["actors"] = tensors_of(trained(rl.PPO, rl.make("rlbook/Cutting-v0"), 12, horizon=3, minibatch_size=1))

    stopping = rl.PPO(env := pole(), seed=0, horizon=8, hidden=(8,), target_kl=1e-4, lr=0.003)
    rl.train(stopping, env, 640, until=lambda agent: rank == 0 and agent.steps >= 128, progress=False)
    found["stopped"] = stopping.steps, tensors_of(stopping)

    poisoned = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: float("nan") if rank else r)
    found["errors"] = [
        outcome(lambda: trained(rl.TRPO, pole())),
        outcome(lambda: trained(rl.PPO, pole(2 + rank))),
        outcome(lambda: trained(rl.PPO, poisoned)),
        outcome(lambda: trained(rl.PPO, pole(), 1, watch=[lambda agent: 1 / 0])),
        outcome(lambda: trained(rl.A2C, pole(), score_loss=lambda log_prob, advantage: log_prob / (1 - rank))),
    ]
    config = {"steps": 64, "env": {"id": "CartPole-v1"}, "agent": {"name": "A2C"}, "evaluation": {"episodes": 1}}
    rl.run(config, out=folder / "run")
    found["errors"].append(outcome(lambda: rl.run(config, out=folder / "run")))
    found["resumed"] = tensors_of(rl.run(config, ["steps=128"], out=folder / "run", resume=True))
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    variables = dict(os.environ, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    commands = [[sys.executable, "-P", __file__, str(rank), folder] for rank in (0, 1)]
    processes = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) for command in commands]
    printed = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") | {"printed": printed[rank], "folder": folder} for rank in (0, 1)]


def identical(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize("name", AGENTS)
def test_two_ranks_learn_as_one_process_does_from_the_joined_batches(name, found):
    (kind, options), (first, second) = AGENTS[name], (each[name] for each in found)
    assert identical(first["weights"], second["weights"]) and first["history"] == second["history"]
    alone = kind(pole(4), seed=0, **SMALL | options)
    own = watched(alone)
    for a, b in zip(first["batches"], second["batches"], strict=True):
        assert not torch.equal(a["obs"], b["obs"]) and not torch.equal(a["action"], b["action"])
        alone.train_on(rl.Batch(**tree_map(lambda x, y: torch.cat([x, y], 1), a, b)))
    assert len(own["gradients"]) == 3 and min(x.norm() for x in own["gradients"]) > 10 * options["max_grad_norm"]
    torch.testing.assert_close(first["gradients"], own["gradients"], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(first["weights"], tensors_of(alone), atol=1e-5, rtol=1e-4)


def test_steps_and_episodes_count_over_all_ranks_and_rank_0_alone_logs(found):
    assert [each["PPO"]["calls"] for each in found] == [[32, 64, 96], []]
    assert found[0]["PPO"]["history"]["episode_length"] == [6] * 16
    assert "evaluation_return" in found[0]["printed"]
    assert all(line.startswith("[Gloo]") for line in found[1]["printed"].splitlines())  # torch 2.8's own greeting
    assert rl.read_history(found[0]["folder"] / "run")["entropy"].steps.tolist() == [32, 64, 96, 128]


@pytest.mark.parametrize("name", ["everything", "actors", "resumed"])
def test_the_weights_stay_identical(name, found):
    assert identical(found[0][name], found[1][name])


def test_all_ranks_stop_an_update_and_a_run_together(found):
    (steps, weights), (other_steps, other_weights) = (each["stopped"] for each in found)
    assert steps == other_steps == 128 and identical(weights, other_weights)


def test_an_error_on_one_rank_reaches_both(found):
    causes = [
        "TRPO cannot train on 2",
        "number of copies: 2 and 3",
        "reward nan",
        "ZeroDivision",
        "loss is",
        "--resume",
    ]
    for each in found:
        assert all(cause in error for cause, error in zip(causes, each["errors"], strict=True)), each["errors"]


if __name__ == "__main__":
    be_rank(int(sys.argv[1]), Path(sys.argv[2]))
