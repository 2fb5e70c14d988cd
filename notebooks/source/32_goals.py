# %% [markdown]
# # 32 · Goals and hindsight
#
# Tell a robot to put its fingertip on a dot, and reward it only when it does. It may wave about for
# days without one success, and until then every episode teaches the same thing: that was not it.
# But each of those episodes did end *somewhere*. Had that place been the goal, the episode would
# have been a fine demonstration. **Can an agent learn to reach the goals that we set from the goals
# that it reaches by accident?**
#
# By the end you will be able to
#
# - give values and policies a goal as an input, and write an env in the standard form for it;
# - relabel failed episodes as successes, with hindsight experience replay;
# - train an arm from a reward that says nothing but "there" or "not there";
# - say when hindsight teaches something false.
#
# You need DQN from chapter 08, SAC from 10, and wrappers from 14.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import gymnasium as gym
import numpy as np
import torch
from rlbook.envs.tasks.reacher import GAP, TIP

chapter = rl.course.Budget(budget)

# %% [markdown]
# In the diagram, an episode sets out for one goal and misses. We store it as it was. Then we store
# it again, with the goal replaced by a place that it really reached, and with the rewards that this
# goal would have given.

# %%
rl.course.diagram("32_hindsight")

# %% [markdown]
# ## Three bits by hand
#
# The state is a row of bits, and action $i$ flips bit $i$. The step that makes the row equal to the
# goal gives 0, and ends the episode. Any other step gives −1. Here is an episode that wanted 101,
# and what it becomes if we pretend that it wanted 110:
#
# | State | Flip | Next state | Reward for the goal 101 | Reward for the goal 110 |
# |---|---|---|---|---|
# | 000 | the second | 010 | −1 | −1 |
# | 010 | the first | 110 | −1 | **0**, and it terminates |
#
# The real rewards are all alike, so they cannot say which action is better. The last column can.
# From 010, flipping the first bit reaches 110. A network that learns many such facts finds the
# rule, which is to flip a bit that differs, and the rule holds for real goals too.
#
# With 15 bits there are 32,768 rows. An episode of 15 random steps meets its goal less than once in
# 2,000 tries. Exploring better, as in chapter 16, would not help much: there are too many states to
# visit.
#
# ## Goal-conditioned values
#
# Each episode draws a **goal** $g$, and the reward is a known function $r(s', g)$. A
# **goal-conditioned** policy $\pi(a \mid s, g)$ takes the goal as a further input. So does its
# critic, which is then called a **universal value function** (Schaul et al. 2015):
#
# $$Q^*(s, a, g) = \mathbb{E}\big[\, r(s', g) + \gamma_t \max_b Q^*(s', b, g) \mid s, a \,\big].$$
#
# As ever, $\gamma_t$ is 0 at a termination. This is an ordinary Bellman equation on the pair
# $(s, g)$, so every agent in the book applies. With our rewards, a goal that takes $d$ steps is
# worth $-(1 + \gamma + \dots + \gamma^{d - 2})$. The value is a learned distance.
#
# Now look at the expectation. It is over $s'$, given $s$ and $a$, and **the goal has no effect on
# where an action leads**. So one transition $(s, a, s')$ is a sample for the equation of *every*
# goal, as long as we work out the reward anew. The action was chosen for another goal, so the
# method must be off-policy.
#
# ### The convention
#
# Gymnasium-Robotics gives such envs a standard form, which this library follows:
#
# | Part | Holds |
# |---|---|
# | `obs["desired_goal"]` | $g$ |
# | `obs["achieved_goal"]` | The goal that the present state would satisfy, such as the fingertip's place |
# | `obs["observation"]` | Whatever else the policy needs |
# | `compute_reward(achieved, desired, info)` | The reward for arriving at `achieved`. `step` must give the same |
# | `compute_terminated(achieved, desired, info)` | Whether the episode ends there |
#
# Their base class, `GoalEnv`, asks for all of these, and for `compute_truncated`. Here you may
# leave out `observation` and `compute_terminated`.

# %% tags=["nbval-check-output"]
bits = gym.make("rlbook/BitFlip-v0", bits=3).unwrapped
obs, _ = bits.reset(seed=1)
print(obs)
for goal in obs.values():
    print(f"Reward for {goal}:", bits.compute_reward(obs["achieved_goal"], goal, {}))

# %% [markdown]
# ## Hindsight experience replay
#
# Any goal is allowed, but a random one would fail as the real one did. **Hindsight experience
# replay** (HER; Andrychowicz et al. 2017) **relabels** each transition with goals that its own
# episode achieved.
#
# - **Final:** the goal is what the episode's last step achieved.
# - **Future:** it is what a step achieved that is drawn uniformly from this one and the rest of the
#   episode. Each transition gets $k$ such goals, and the paper finds 4 or 8 best.
#
# Future goals lie at all distances. The nearest are reached at once, so their values need no
# bootstrapping, and the further ones build on those.
#
# Our episodes come end to end, in one column of $T$ rows. `last` is True on each episode's final
# row, and so also on the last row of all.
#
# ### Write it: `final_rows`
#
# For `last` = (False, True, False, False, True), the answer is (1, 1, 4, 4, 4).


# %%
def final_rows(last):
    """For each row of episodes laid end to end, the row that ends its episode [T]."""
    # BEGIN SOLUTION
    ends = last.nonzero()[:, 0]
    return ends[torch.searchsorted(ends, torch.arange(len(last)))]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(final_rows)

# %% [markdown]
# ### Write it: `future_rows`
#
# Each of the rows from $t$ to `final[t]` must be equally likely, both ends included. A draw of 0
# gives $t$, and higher draws give later rows. Return integers.


# %%
def future_rows(final, uniform):
    """For each row t, one from t to `final[t]`, by a draw `uniform[t]` from [0, 1)."""
    # BEGIN SOLUTION
    now = torch.arange(len(final))
    return now + (uniform * (final - now + 1)).long()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(future_rows)

# %% [markdown]
# ### Write it: `relabel`
#
# Three things go wrong here in real code. What a step *achieved* is in its `next_obs`. The new goal
# goes into both observations, or the target would be the value of another task. And the ending
# changes with the reward: a step that reaches its new goal gives 0 and terminates, and any other
# gives −1 and does not.


# %%
def relabel(obs, next_obs, rows, reached):
    """`(obs, next_obs, reward, terminated)` for new goals. Change no argument.

    Both observations are dicts of tensors [T, ...]. Row t's goal is what step `rows[t]`
    achieved. `reached(achieved, desired)` gives bools [T].
    """
    # BEGIN SOLUTION
    goal = next_obs["achieved_goal"][rows]
    success = reached(next_obs["achieved_goal"], goal)
    new = {"desired_goal": goal}
    return obs | new, next_obs | new, success.float() - 1, success
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(relabel)

# %% [markdown]
# > **Algorithm: hindsight experience replay**
# >
# > Take any off-policy agent whose networks read $(s, g)$. Repeat:
# >
# > 1. Play some episodes, each for a goal $g$ from the env, and store their transitions.
# > 2. For each transition, $k$ times over: take a goal $g'$ that this step or a later one of its
# >    episode achieved. Store the transition again with $g'$, and with the reward and the termination
# >    that $g'$ gives.
# > 3. Take the agent's usual gradient steps on minibatches from the buffer.
#
# Only `store` changes. Each relabelled transition is stored as an episode of its own, which is cut
# off unless it terminates. Targets have one step, since the steps that followed were chosen for
# another goal.

# %%
FLIPPING = {
    "gamma": 0.9,
    "n_step": 1,
    "scale_reward": False,
    "normalize_obs": False,
    "epsilon": 0.2,
    "hidden": (256,),
    "horizon": 1,  # an episode from each copy
    "gradient_steps": 20,
    "batch_size": 128,
    "lr": 3e-3,
    "target_period": 1,
    "tau": 1.0,
}


# %%
def same_bits(achieved, desired):
    return (achieved == desired).all(-1)


class MyHER(rl.DQN):
    whole_episodes = True  # so `store` gets finished episodes, as a Batch [T, 1]

    def __init__(self, env, seed, strategy="future", goals=4, **options):
        super().__init__(env, seed=seed, **FLIPPING | options)
        self.strategy, self.goals = strategy, goals

    def store(self, batch):
        super().store(batch)
        final = final_rows(batch.last[:, 0])
        for _ in range(self.goals):
            uniform = torch.rand(len(final), generator=self.rng)
            rows = final if self.strategy == "final" else future_rows(final, uniform)
            super().store(self.relabelled(batch, rows))

    def relabelled(self, batch, rows):
        obs, next_obs, reward, won = relabel(batch.obs, batch.next_obs, rows, same_bits)
        fields = {"obs": obs, "action": batch.action, "next_obs": next_obs}
        return rl.Batch(**fields, reward=reward, terminated=won, truncated=~won)


# %%
def flipper(seed, bits=15, steps=24_000, **options):
    env = rl.make("rlbook/BitFlip-v0", n=16, bits=bits)
    agent = MyHER(env, seed, **options)
    rl.train(agent, env, steps, progress=False)
    return agent, env


def success(agent, env, episodes=100, seed=0):
    return rl.evaluate(agent, env, episodes, seed=seed).info["is_success"].mean()


# %% tags=["run"]
STEPS, TESTS = chapter.size(24_000, quick=1_100), chapter.size(100, quick=2)
agent, env = flipper(seed=7, steps=STEPS)
plain, _ = flipper(seed=7, steps=STEPS, goals=0)
runs = {"with hindsight": agent.history, "without": plain.history}
ax = rl.plots.axes("env steps", "share of training episodes that succeed", "15 bits")
rl.plots.curves(runs, "info/is_success", ax=ax)
rl.plots.show(ax, alt="With hindsight, successes rise from 0. Without, they stay at 0.")
chapter.expect(
    "Share of greedy episodes that succeed",
    success(agent, env, TESTS),
    at_least=0.8,
    otherwise="Check that some relabelled rewards are 0.",
)

# %%
rl.play(agent, env, seed=0, max_steps=chapter.size(15, quick=2))

# %% [markdown]
# For the first several thousand steps neither agent succeeds, but one of them is learning. Its
# training episodes stay below 100% only because a fifth of their actions are random. The stored
# study gives every size the same 24,000 steps.

# %%
sizes, study = (5, 10, 15, 20), rl.course.stored("32_bits")
ax = rl.plots.axes("bits", "share of greedy episodes that succeed")
for name, style in (("future", "o-"), ("final", "s--"), ("no hindsight", "^-.")):
    found = np.array([study.scores(f"{name}, {size} bits") for size in sizes])
    (line,) = ax.plot(sizes, found.mean(1), style, label=name)
    ax.fill_between(sizes, found.min(1), found.max(1), fc=line.get_c(), alpha=0.15)
ax.set_xticks(sizes)
rl.plots.show(ax, alt="Plain DQN fails from 10 bits on. With hindsight it solves 15.")
print(study.compare("future, 15 bits", "no hindsight, 15 bits"))

# %% [markdown]
# Plain DQN solves 5 bits, and never succeeds from 10 on. **With hindsight it solves 15.** The two
# strategies part only at 20 bits, where this budget is too short for either, and "future" has four
# goals for each transition where "final" has one.
#
# ## An arm with a sparse reward
#
# `rlbook/Reacher-v0` is an arm with two joints, driven by torques. Its own reward grows as the tip
# nears the target, which guides the agent there. Somebody had to design that. We replace it by a
# **sparse reward**, which only says whether the tip is within 2.5 cm of the target. The arm is a
# metre long.
#
# ### Write it: `sparse_reward`
#
# It must work for one pair of points, as `step` calls it, and for many at once. A distance of
# exactly `radius` counts as there.


# %%
def sparse_reward(achieved, desired, radius):
    """0 within `radius` of the goal, or else −1: a NumPy array [...], from [..., 2]."""
    # BEGIN SOLUTION
    return (np.linalg.norm(achieved - desired, axis=-1) <= radius) - 1.0
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(sparse_reward)

# %% [markdown]
# The wrapper puts the arm into the standard form. It leaves out the state's entries for the way
# from the tip to the target. They depend on the goal, so relabelling would make them false.
# Episodes do not end at the goal: the arm must stay there.


# %%
class SparseArm(gym.Wrapper):
    def __init__(self, radius=0.025, **options):
        super().__init__(gym.make("rlbook/Reacher-v0", **options))
        self.radius, point = radius, gym.spaces.Box(-2, 2, (2,))
        joints = gym.spaces.Box(-10, 10, (4,))  # two angles, and their speeds
        self.observation_space = gym.spaces.Dict(
            observation=joints, achieved_goal=point, desired_goal=point
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return sparse_reward(achieved_goal, desired_goal, self.radius)

    def reset(self, *, seed=None, options=None):
        state, info = self.env.reset(seed=seed, options=options)
        self.goal = state[TIP] + state[GAP]
        return self.observe(state), info

    def step(self, action):
        state, _, terminated, truncated, _ = self.env.step(action)
        reward = float(self.compute_reward(state[TIP], self.goal, {}))
        info = {"is_success": reward == 0}
        return self.observe(state), reward, terminated, truncated, info

    def observe(self, state):
        goals = {"achieved_goal": state[TIP], "desired_goal": self.goal}
        return {"observation": state[:4], **goals}


# %% [markdown]
# The library's off-policy agents take `hindsight=k`. They keep only the real transitions, and
# relabel $k$ in every $k + 1$ as they are drawn, so that each draw gets a new goal. They also check
# the env's rewards against its `compute_reward`.

# %%
ARM = {"gamma": 0.9, "gradient_period": 4, "n_step": 1, "scale_reward": False}

# %% tags=["run"]
arms, reaching = rl.make(SparseArm, n=8), rl.course.stored("32_arm")
robot = rl.SAC(arms, seed=7, hindsight=4, **ARM)
live = rl.plots.Live(study=reaching)
history = rl.train(robot, arms, chapter.size(12_000, quick=1_100), watch=[live])

# %%
chapter.expect(
    "Share of episodes that end on the target",
    success(robot, arms, TESTS),
    at_least=0.6,
    otherwise="Train for longer, or try another seed.",
)
print(reaching.compare("hindsight", "no hindsight", "evaluation_info/is_success"))
rl.play(robot, arms, seed=3, max_steps=chapter.size(40, quick=2))

# %% [markdown]
# A return of −40 means that the tip was never on the target. In the stored seeds, **97% of the
# episodes end on the target with hindsight, and 3% without.** The arm does sometimes cross the
# target by luck, so with far more steps plain SAC might get there too.
#
# The critic has learned about all goals at once. Here is its value for one pose of the arm, against
# the goal, beside the only reward that it was ever given.

# %%
obs, _ = SparseArm().reset(seed=3)
x, y = np.meshgrid(np.linspace(-1, 1, 81), np.linspace(-0.2, 1, 49))
goals = np.stack([x, y], -1, dtype=np.float32)
pose = {key: torch.tensor(part).expand(*x.shape, -1) for key, part in obs.items()}
pose["desired_goal"] = torch.tensor(goals)
with torch.no_grad():
    value = robot.q(pose, robot.act(pose, explore=False)[0])
pictures = {"Reward": sparse_reward(obs["achieved_goal"], goals, 0.025), "Q": value}
axes = rl.plots.panels(*[("goal's x (m)", "goal's y (m)", name) for name in pictures])
for ax, picture in zip(axes, pictures.values(), strict=True):
    ax.figure.colorbar(ax.pcolormesh(x, y, picture), ax=ax, shrink=0.7)
    ax.set_aspect("equal")
rl.plots.show(axes, alt="The reward is one dot. The value falls away smoothly from it.")

# %% [markdown]
# The value falls with the time that it would take to get there. That is the shaped reward which we
# declined to design.
#
# ## Break it
#
# ### Let luck choose the goal
#
# There are ten goals, and one step. A taxi takes you to your goal for certain, at a cost of 0.25.
# Or you can throw a die with ten faces, for free, and land where it says. Missing the goal gives
# −1, so the die is worth −0.9. We throw it 5,000 times, relabel, and take the mean reward, which is
# what $Q$ would learn.
#
# **Predict first, and then move the slider:** what does hindsight make of the die? From which $k$
# does the agent prefer it to the taxi?

# %% tags=["run"]
rng = torch.Generator().manual_seed(0)
wanted, landed = torch.randint(10, (2, 5_000, 1), generator=rng)
before = {"achieved_goal": torch.full_like(landed, -1), "desired_goal": wanted}
after = {"achieved_goal": landed, "desired_goal": wanted}
real = same_bits(landed, wanted).float() - 1
rows = final_rows(torch.ones(5_000, dtype=torch.bool))
relabelled = relabel(before, after, rows, same_bits)[2]


def draw_die(k=4):
    learned = torch.cat([real, *k * [relabelled]]).mean()
    ax = rl.plots.axes("value", "", size=(6.4, 2.2))
    names = ["the die, in truth", "the die, in hindsight", "the taxi"]
    bars = ax.barh(names, [-0.9, learned, -0.25], color=rl.plots.COLORS[:3])
    ax.bar_label(bars, fmt="%.2f", padding=3)
    ax.set(xlim=(-1, 0))
    return ax


rl.slider(
    draw_die,
    k=[0, 1, 2, 3, 4, 8, 16],
    labels={"k": "relabelled goals k"},
    alt="With four relabelled goals, the die looks better than the taxi.",
)

# %% [markdown]
# <details><summary>What happened</summary>
#
# In hindsight, the die always lands on its goal. Its value becomes $-0.9 / (1 + k)$, which beats
# the taxi from $k = 3$ on.
#
# We said that a transition is a sample for every goal. That holds if the goal is chosen *without
# looking at $s'$*, and hindsight looks. Among the transitions that are stored with the goal $g'$,
# those that happened to lead towards $g'$ are far too common. This is **hindsight bias**. In a
# deterministic env an action has one outcome, so there is nothing to distort. In a random one the
# agent mistakes luck for skill, and takes risks that it should not.
#
# </details>
#
# ### Relabel the goal, and keep the reward
#
# **Predict first.** This agent puts in the new goals, but keeps each step's old reward, which is
# nearly always −1. It still terminates at the goal. Does it learn?


# %%
class OldReward(MyHER):
    def relabelled(self, batch, rows):
        changed = super().relabelled(batch, rows)
        changed.reward = batch.reward
        return changed


# %% tags=["run"]
env = rl.make("rlbook/BitFlip-v0", n=16)
forgetful = OldReward(env, seed=7)
rl.train(forgetful, env, STEPS, progress=False)
print(f"Share that succeed: {success(forgetful, env, TESTS):.2f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# It learns all the same. When every step costs 1, ending the episode is itself the prize, so the
# termination carries the lesson. This bug would pass any test on bit flipping, and then fail on the
# arm, whose episodes never terminate. Test `relabel` on a case by hand, and not by whether the
# agent learns.
#
# </details>
#
# ## Summary
#
# - A **goal-conditioned** value $Q(s, a, g)$ learns about many goals with one network.
# - The goal does not affect the dynamics, so an off-policy agent may **relabel** a transition, if
#   it works out the reward and the termination anew.
# - **Hindsight experience replay** uses goals that the episode achieved. Failures then teach, and a
#   **sparse reward** is enough.
# - `achieved_goal`, `desired_goal` and `compute_reward` are all that it needs of an env.
# - Choosing goals by the outcome gives **hindsight bias** where the env is random.
#
# ## Review

# %%
rl.course.review("32")

# %% [markdown]
# ## Questions
#
# **1.** An episode has 4 steps, and never repeats a state. What share of its relabelled transitions
# have the reward 0 under "final", and what share under "future"?
#
# <details><summary>Answer</summary>
#
# Under "final" only the last step does: 1/4. Under "future" a step succeeds when it draws itself,
# so the share is $(1/4 + 1/3 + 1/2 + 1) / 4 = 0.52$.
#
# </details>
#
# **2.** An arm must push a box to a goal, and random actions never touch the box. What does
# hindsight teach?
#
# <details><summary>Answer</summary>
#
# The achieved goal is the box's place, which never changes. So every relabelled step succeeds,
# whatever the action, and nothing is learned about pushing. Hindsight spreads out from what the
# agent already achieves. It does not replace exploration.
#
# </details>
#
# **3.** Why can PPO not use relabelled episodes as they are?
#
# <details><summary>Answer</summary>
#
# Its gradient needs actions that were drawn from $\pi(\cdot \mid s, g')$, and these came from
# $\pi(\cdot \mid s, g)$. It would need importance weights for the whole episode. Q-learning's
# one-step target does not depend on how the action was chosen.
#
# </details>
#
# ## References
#
# - Andrychowicz et al. (2017). [Hindsight Experience Replay](https://arxiv.org/abs/1707.01495). Bit
#   flipping, and the strategies.
# - Schaul, Horgan, Gregor and Silver (2015). [Universal Value Function
#   Approximators](https://proceedings.mlr.press/v37/schaul15.html).
# - Gymnasium-Robotics. [Multi-goal API](https://robotics.farama.org/content/multi-goal_api/). The
#   convention.
