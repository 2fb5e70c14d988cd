"""Bugs to plant in the solutions of benchmarks/projects, each as edits to one file's text."""

from typing import NamedTuple


class Bug(NamedTuple):
    solution: str
    name: str
    named_by: str | None  # words of a message that point to this very cause; None if no message does
    edits: dict[str, str]


REINFORCE = [
    Bug("script_reinforce", "no discount", "no discount", {"+ gamma * running": "+ running"}),
    Bug("minimal_reinforce", "0.99 in place of gamma", "in place of `gamma`", {"+ gamma * g": "+ 0.99 * g"}),
    Bug("script_reinforce", "flipped sign", "flipped sign", {"loss = -(advantages": "loss = (advantages"}),
    Bug("script_reinforce", "a time limit is ignored", "episode is over", {"terminated or truncated": "terminated"}),
    Bug("script_reinforce", "one seed for all resets", "same seed", {"seed if taken == 0 else None": "seed"}),
    Bug("script_reinforce", "episodes counted as steps", "Count every step", {"taken += length": "taken += 1"}),
    Bug("script_reinforce", "returns summed forward", "wrong way", {"reversed(range(length))": "range(length)"}),
    Bug("minimal_reinforce", "returns left reversed", "another order", {"returns[::-1]": "returns"}),
    Bug("minimal_reinforce", "baseline [B, 1]", "[B, 1]", {"baseline(s).squeeze(-1)": "baseline(s)"}),
    Bug("minimal_reinforce", "advantage not detached", "not detached", {"error.detach()": "error"}),
    Bug("minimal_reinforce", "no zero_grad", "zero_grad", {"optimizer.zero_grad()": "pass"}),
    Bug(
        "minimal_reinforce",
        "the reward in place of the return",
        "reward alone",
        {
            "returns = [], [], [], []": "returns, own = [], [], [], [], []",
            "rewards.append(float(reward))": "rewards.append(float(reward)); own.append(float(reward))",
            "error.detach()": "tensor(own)",
        },
    ),
    Bug(
        "classes_reinforce",
        "returns run across episodes",
        "across episodes",
        {
            "        buffer.end_episode()\n": "",
            "        return buffer\n": "        buffer.end_episode()\n        return buffer\n",
        },
    ),
    Bug(
        "classes_reinforce",
        "act samples",
        "should be greedy",
        {"return agent.act, agent.value": "return agent.sample, agent.value"},
    ),
    Bug(
        "classes_reinforce",
        "log-probabilities [B, 1]",
        "[B, 1]",
        {".log_prob(actions)).mean()": ".log_prob(actions)[:, None]).mean()"},
    ),
    Bug("classes_reinforce", "no baseline subtracted", None, {"returns - self.baseline(obs).squeeze(-1)": "returns"}),
]

PPO = [
    Bug("script_ppo", "a time limit taken for an end", "limit for an end", {"(1 - terminals)": "(1 - lasts)"}),
    Bug("script_ppo", "bootstrap across a reset", "across the reset", {"np.flatnonzero(last)": "()"}),
    Bug("minimal_ppo", "bootstrap after a termination", "after a termination", {" * (1 - term)": ""}),
    Bug("minimal_ppo", "trace across episodes", "across episodes", {" * (1 - last)": ""}),
    Bug(
        "classes_ppo",
        "trace through a time limit",
        "across episodes",
        {"delta, rollout.last": "delta, rollout.terminated"},
    ),
    Bug("classes_ppo", "flipped sign", "flipped sign", {"return -torch.min(": "return torch.min("}),
    Bug("minimal_ppo", "value [B, 1]", "[B, 1]", {"critic(s[i]).squeeze(-1)": "critic(s[i])"}),
    Bug("minimal_ppo", "no discount", "no discount", {"r + gamma * (1": "r + (1", "gamma * 0.95": "0.95"}),
    Bug("minimal_ppo", "target without the value", "no value added", {"y = adv + v": "y = adv"}),
    Bug("classes_ppo", "value not scaled back", "undo the scaling", {" * self.reward_scaler.scale\n": "\n"}),
    Bug(
        "script_ppo",
        "old log-probabilities recomputed in each minibatch",
        "recompute the old",
        {"- b_log_probs[idx]": "- dist.log_prob(b_actions[idx]).detach()"},
    ),
    Bug(
        "minimal_ppo",
        "old log-probabilities recomputed in each epoch",
        "recompute the old",
        {
            "for _ in range(4):\n": "for _ in range(4):\n"
            "            old_log_prob = torch.distributions.Categorical(logits=policy(s)).log_prob(a).detach()\n"
        },
    ),
    Bug("minimal_ppo", "old log-probabilities not shuffled", "another order", {"old_log_prob[i]": "old_log_prob[:64]"}),
    Bug(
        "script_ppo",
        "a vector env's reset step is stored",
        "must not be stored",
        {"AutoresetMode.SAME_STEP": "AutoresetMode.NEXT_STEP", "np.flatnonzero(last)": "()"},
    ),
    Bug("classes_ppo", "steps counted for one env", "Count every step", {"horizon * self.config.num_envs": "horizon"}),
    Bug("minimal_ppo", "max in place of min", "swapped", {"torch.min(": "torch.max("}),
]

DQN = [
    Bug(
        "minimal_dqn",
        "a time limit taken for an end",
        "limit for an end",
        {"obs.copy(), terminated)": "obs.copy(), terminated or truncated)"},
    ),
    Bug(
        "minimal_dqn",
        "bootstrap across a reset",
        "across the reset",
        {
            "        replay.append((state, action, reward, obs.copy(), terminated))\n": "",
            "env.reset()\n": "env.reset()\n        replay.append((state, action, reward, obs.copy(), terminated))\n",
        },
    ),
    Bug("minimal_dqn", "the reset's observation is dropped", "not replaced", {"obs, _ = env.reset()": "env.reset()"}),
    Bug("script_dqn", "bootstrap after a termination", "after a termination", {" * (1 - terminal)": ""}),
    Bug("script_dqn", "inverted end mask", "inverted", {"(1 - terminal)": "terminal"}),
    Bug("script_dqn", "no discount", "no discount", {"r + gamma * ": "r + "}),
    Bug("script_dqn", "flipped sign", "sign of the next", {"r + gamma": "r - gamma"}),
    Bug("script_dqn", "Q [B, 1]", "[B, 1]", {".squeeze(1), y)": ", y)"}),
    Bug("script_dqn", "the target never moves", "never moves", {"q_target.load_state_dict(q.state_dict())": "pass"}),
    Bug("script_dqn", "mean in place of max", "their mean", {".amax(-1)": ".mean(-1)"}),
    Bug(
        "minimal_dqn",
        "target not detached",
        "Detach it",
        {"torch.no_grad()": "torch.enable_grad()", "target(s2)": "q(s2)"},
    ),
    Bug(
        "classes_dqn",
        "n-step returns across a time limit",
        "across",
        {"terminated or truncated else self.n": "terminated else self.n"},
    ),
    Bug("classes_dqn", "γⁿ for a shorter return", "γⁿ on a return", {"** len(self.pending)": "** self.n_step"}),
    Bug("classes_dqn", "no exploration", "does not explore", {"self.epsilon(step / steps)": "0"}),
    Bug("classes_dqn", "dueling head centred over the batch", None, {"mean(dim=-1, keepdim=True)": "mean(dim=0)"}),
    Bug("minimal_dqn", "ε never falls", None, {"max(0.05, 1 - 2 * t / steps)": "1.0"}),
]

SAC = [
    Bug(
        "script_sac",
        "a time limit taken for an end",
        "limit for an end",
        {"obs, terminated\n": "obs, terminated or truncated\n"},
    ),
    Bug("minimal_sac", "bootstrap after a termination", "after a termination", {" * (1 - term)": ""}),
    Bug("classes_sac", "no discount", "no discount", {"+ self.gamma * ": "+ "}),
    Bug("minimal_sac", "actions not rescaled", "Rescale", {"env.step(stretch(action))": "env.step(action)"}),
    Bug("classes_sac", "act not rescaled", "Rescale", {"return self.stretch(self.actor": "return (self.actor"}),
    Bug(
        "minimal_sac",
        "the replay holds rescaled actions",
        "rescaled in one place",
        {"(state, action, reward": "(state, stretch(action), reward"},
    ),
    Bug("minimal_sac", "no tanh correction", "tanh correction", {" - (1 - a.pow(2) + 1e-6).log()": ""}),
    Bug("script_sac", "tanh correction added", "tanh correction", {"- log_slope)": "+ log_slope)"}),
    Bug("minimal_sac", "sample in place of rsample", "rsample", {"normal.rsample()": "normal.sample()"}),
    Bug("minimal_sac", "flipped sign of Q", "flipped sign", {"log_prob - both_q": "log_prob + both_q"}),
    Bug("minimal_sac", "flipped entropy in the actor", "wrong sign", {"(alpha * log_prob -": "(-alpha * log_prob -"}),
    Bug(
        "minimal_sac", "flipped entropy in the target", "In the target", {"- alpha * log_prob2": "+ alpha * log_prob2"}
    ),
    Bug("script_sac", "Q [B, 1]", "[B, 1]", {"q1(sa).squeeze(-1)": "q1(sa)", "q2(sa).squeeze(-1)": "q2(sa)"}),
    Bug("classes_sac", "the target never moves", "never moves", {"        self.move_target()\n": ""}),
    Bug(
        "minimal_sac",
        "target not detached",
        "Detach it",
        {
            "torch.no_grad():\n            a2": "torch.enable_grad():\n            a2",
            "both_q(targets": "both_q(critics",
        },
    ),
    Bug("classes_sac", "the larger critic", None, {"torch.minimum": "torch.maximum"}),
]

BUGS = {"reinforce": REINFORCE, "ppo": PPO, "dqn": DQN, "sac": SAC}
