"""Chapter 29: offline learners on the lane's mixed data, and on the couriers' twelve episodes."""

import numpy as np

import rlbook as rl
from rlbook._utils.seeding import derive
from rlbook.course.notebooks import from_chapter


def own(*names):
    return (from_chapter("29", name) for name in names)


roads, mixed_data, learned, estimate_and_truth = own("roads", "mixed_data", "learned", "estimate_and_truth")
OfflineTD3, MyIQL, PLAIN, going_on = own("OfflineTD3", "MyIQL", "PLAIN", "going_on")
town, deliveries, route_return = own("town", "deliveries", "route_return")


def on_lane(seed, kind, best=None, judged=True, **options):
    """With `best`, it learns from that many of the best episodes, for as many gradient steps."""
    data = mixed_data(seed)
    chosen = data if best is None else rl.Episodes(data.spaces, [data[i] for i in np.argsort(data.returns)[-best:]])
    agent = learned(kind(roads(), seed=seed, **options), chosen, 45 * len(data) // len(chosen))
    returns = rl.evaluate(agent, roads(), 100, seed=derive(seed, "evaluation")).returns
    found = {"score": returns, "data": data.returns.mean()}
    if "q" in agent.history:
        found["q"] = agent.history["q"]
    if judged:
        found["estimate"], found["truth"] = estimate_and_truth(agent, data, seed)
    return found


def online(seed):
    data = mixed_data(seed)
    agent = learned(MyIQL(roads(), seed=seed, **PLAIN), data)
    before = rl.evaluate(agent, roads(), 100, seed=derive(seed, "evaluation")).mean
    curve = going_on(agent, data)["evaluation_return"]
    after = rl.evaluate(agent, roads(), 100, seed=derive(seed, "evaluation")).returns
    return {"score": after, "before": before, "lowest": curve.values.min(), "evaluation_return": curve}


def in_town(seed, kind):
    agent = learned(kind(town(), seed=seed), deliveries(), 600)
    return {"score": route_return([agent.predict(state) for state in range(45)])}


STUDIES = {
    "29_lane": {
        "agent": on_lane,
        "arms": {
            "TD3": {"kind": OfflineTD3},
            "TD3+BC": {"kind": OfflineTD3, "alpha": 2.5},
            "IQL": {"kind": MyIQL} | PLAIN,
            "BC": {"kind": rl.BC},
            "BC, best tenth": {"kind": rl.BC, "best": 10, "judged": False},
            "TD3, layer norm": {"kind": OfflineTD3, "layer_norm": True, "judged": False},
        },
        "floors": {"TD3": 0, "TD3+BC": 70, "IQL": 75, "BC": 30, "BC, best tenth": 60, "TD3, layer norm": 0},
    },
    "29_online": {"agent": online, "arms": {"IQL": {}}, "floors": {"IQL": 60}},
    "29_town": {
        "agent": in_town,
        "arms": {"rl.IQL": {"kind": rl.IQL}, "rl.BC": {"kind": rl.BC}, "rl.DQN": {"kind": rl.DQN}},
        "floors": {"rl.IQL": -6, "rl.BC": -10, "rl.DQN": -28},
    },
}
