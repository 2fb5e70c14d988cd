"""A case in rejax, which compiles the whole loop with gymnax's form of the env inside it."""

from typing import Any

import jax
import numpy as np
import rejax

from peers import Case


def keywords(case: Case) -> dict[str, Any]:
    if case.rejax_keywords:
        return {"env": case.env, **case.rejax_keywords}
    o = case.options
    shared = {"env": case.env, "learning_rate": o["lr"], "num_envs": case.n}
    if case.agent == "PPO":
        shared |= {"num_steps": o["horizon"], "num_minibatches": case.n * o["horizon"] // o["minibatch_size"]}
        shared |= {"num_epochs": o["epochs"], "vf_coef": o["value_weight"], "ent_coef": 0.0, "max_grad_norm": 0.5}
        return shared | {"agent_kwargs": {"activation": "tanh"}}
    # It updates after every step, so copies stand in for a horizon.
    shared |= {"num_envs": case.n * o["horizon"], "num_epochs": o["gradient_steps"], "batch_size": o["batch_size"]}
    shared |= {"buffer_size": o["capacity"], "fill_buffer": o["warmup"], "polyak": 1 - o["tau"]}
    if case.agent == "DQN":
        shared |= {"eps_start": o["epsilon"], "eps_end": o["epsilon"], "ddqn": o["double"]}
        return shared | {"target_update_freq": o["target_period"], "agent_kwargs": {"activation": "relu"}}
    if case.agent == "TD3":
        relu = {f"{net}_kwargs": {"activation": "relu"} for net in ("actor", "critic")}
        return shared | relu | {"exploration_noise": o["noise_std"]}
    return shared


class Learner:
    def __init__(self, case: Case, seed: int) -> None:
        turn = {"total_timesteps": case.steps, "eval_freq": case.steps, "skip_initial_evaluation": True}
        algorithm = getattr(rejax, case.agent).create(**keywords(case), **turn).replace(eval_callback=lambda *_: ())
        self.case, self.key = case, jax.random.PRNGKey(seed)
        state = jax.jit(algorithm.init_state)(self.key)
        # With the types that a turn gives back, or the second turn would compile again.
        self.state = jax.tree.map(lambda x: jax.numpy.array(x, dtype=x.dtype), state)
        self._train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
        self._act = jax.jit(lambda state, obs: greedy(algorithm, state, obs))

    def train(self) -> None:
        self.state = jax.block_until_ready(self._train(self.state))

    def critic_steps(self) -> int:
        return int((self.state.q_ts if self.case.agent == "DQN" else self.state.critic_ts).step)

    def act(self, obs: np.ndarray) -> np.ndarray:
        return np.asarray(self._act(self.state, obs))


def greedy(algorithm: Any, state: Any, obs: Any) -> Any:
    """For PPO and SAC. Its own `make_act` samples, which would be the harder test."""
    if algorithm.normalize_observations:
        obs = algorithm.normalize_obs(state.obs_rms_state, obs)
    actor = algorithm.actor.bind(state.actor_ts.params)
    action = actor._action_dist(obs).mode()
    if isinstance(algorithm, rejax.SAC):
        return actor.action_loc + actor.action_scale * jax.numpy.tanh(action)
    return action
