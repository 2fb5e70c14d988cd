"""Chapter 30: a Gaussian and flow policies, cloned from the slalom's pilot. A score is the share of successes."""

import numpy as np

import rlbook as rl
from rlbook._utils.seeding import derive
from rlbook.course.notebooks import from_chapter

recorded, cloned, fitted, success, variant, Noiseless = (
    from_chapter("30", name) for name in ("recorded", "cloned", "fitted", "success", "variant", "Noiseless")
)


def imitated(seed, chunk=None):
    data, tests = recorded(seed), derive(seed, "evaluation")
    if chunk is None:
        agent = cloned(data, seed)
        return {"score": success(agent, tests), "sampling": success(agent, tests, explore=True)}
    agent, steps = fitted(data, seed, chunk=chunk), np.array([1, 2, 3, 5, 10, 20])
    return {
        "score": success(agent, tests),
        "by steps": rl.Series(steps, np.array([success(variant(agent, euler_steps=k), tests) for k in steps])),
        "no noise": success(variant(agent, Noiseless), tests),
    }


class WideningGaussian(rl.Agent):
    """A Gaussian whose σ depends on the state, with the flow policy's layers and training."""

    def __init__(self, env, seed):
        super().__init__(env, seed=seed)
        with self.seeded():
            self.net = rl.nets.MLP(2, 128, 128, 2, activation="relu")

    def policy(self, obs):
        return rl.distributions.Gaussian(*self.net(4 * obs).chunk(2, -1))

    def loss(self, rows):
        return -self.policy(rows.obs).log_prob(rows.action)

    def act(self, obs, memory, *, explore):
        return self.policy(obs).sample(self.rng) if explore else self.policy(obs).mode(), None


def widening(seed):
    agent, tests = WideningGaussian(rl.make("rlbook/Slalom-v0"), seed), derive(seed, "evaluation")
    rl.fit(agent, recorded(seed), 400, lr=rl.schedules.Linear(1e-2, 0, 400 * 19), progress=False)
    return {"score": success(agent, tests), "sampling": success(agent, tests, explore=True)}


STUDIES = {
    "30_widening": {"agent": widening, "arms": {"Gaussian": {}}, "floors": {"Gaussian": 0}},
    "30_slalom": {
        "agent": imitated,
        "arms": {"Gaussian": {}, "no chunks": {"chunk": 1}, "chunks of 4": {"chunk": 4}, "chunks of 8": {"chunk": 8}},
        "floors": {"Gaussian": 0, "no chunks": 0.85, "chunks of 4": 0.85, "chunks of 8": 0.7},
    },
}
