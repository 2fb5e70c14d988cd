"""The RL Baselines3 Zoo's settings, on today's envs, beside the Zoo's returns.

    pip install -e ".[benchmark,box2d,mujoco]"
    python benchmarks/published.py [NAME ...] [--peer] [--again]

Each NAME is a config in benchmarks/zoo, and its runs are stored beside it. Only missing runs are made, unless --again.
--peer also trains Stable-Baselines3 with the same settings. All of them take some hours of one core.
"""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

import rlbook as rl

FOLDER = Path(__file__).parent / "zoo"
ZOO = {  # the return of the Zoo's one run, on the version of the env that it used
    "ppo_halfcheetah": 5819,
    "ppo_hopper": 2410,
    "trpo_hopper": 3618,
    "ppo_lunarlander": 242,
    "dqn_mountaincar": -101,
    "sac_pendulum": -157,
    "td3_pendulum": -152,
}
OURS, PEER, RANDOM = "rlbook", "Stable-Baselines3", "random"


def settings(source: Path) -> dict[str, Any]:
    """A config as the arguments of a study."""
    config = rl.runs.Config(source)
    with closing(config.env()) as env:
        agent = config.agent(env)
    options = {key: getattr(agent.options, key) for key in config.under("agent.") if key != "name"}
    task = {"env": config["env.id"], "n": config["env.n"], "steps": config["steps"]}
    env_options = {}
    if "env.max_episode_steps" in config:
        env_options["max_episode_steps"] = config["env.max_episode_steps"]
    if config["env.backend"] != "sync":
        env_options["backend"] = config["env.backend"]
    if env_options:
        task["env_options"] = env_options
    return task | {"agent": type(agent), "options": options}


def run(name: str, peer: bool, **shared: Any) -> None:
    work, path = settings(FOLDER / f"{name}.toml"), FOLDER / f"{name}.json"
    rl.study(rl.RandomAgent, work["env"], steps=1, explore=True, arms={RANDOM: {}}, path=path, **shared)
    rl.study(**work, arms={OURS: {}}, path=path, **shared)
    if peer:
        from peers.stable_baselines import trained_returns, without_fixed

        for_peer = without_fixed(work["options"])
        task = {"name": work["agent"].__name__, "task": work["env"], "copies": work["n"], "budget": work["steps"]}
        rl.study(trained_returns, options=task | {"settings": for_peer}, arms={PEER: {}}, path=path, **shared)


def row(name: str) -> str:
    study = rl.Study.load(FOLDER / f"{name}.json")
    ours, random = study.scores(OURS), study.scores(RANDOM).mean()
    share = (ours.mean() - random) / (ZOO[name] - random)
    cells = [name, f"{random:,.0f}", f"{ZOO[name]:,}", "; ".join(f"{x:,.0f}" for x in ours), f"{share:.2f}", "", ""]
    if sum(run["arm"] == PEER for run in study.runs) > 1:
        gap = study.compare(OURS, PEER)
        cells[-2:] = "; ".join(f"{x:,.0f}" for x in study.scores(PEER)), f"{gap.low:,.0f} to {gap.high:,.0f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ZOO):
        parser.error(f"There is no config {', '.join(unknown)}. Choose from {', '.join(ZOO)}.")
    print(f"| Config | Random | The Zoo | {OURS} | Share | {PEER} | Ours minus theirs |\n{'|---' * 7}|")
    for name in arguments.names or ZOO:
        if arguments.again:
            (FOLDER / f"{name}.json").unlink(missing_ok=True)
        run(name, arguments.peer, seeds=arguments.seeds, jobs=arguments.jobs, progress=False)
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
