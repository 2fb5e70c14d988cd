# %% [markdown]
# # 16 · Exploration
#
# A policy gradient makes the actions that paid more likely. If nothing has ever paid, it has nothing
# to go on. So far, chance was enough to find some reward. But when the only reward lies dozens of
# right moves away, chance will not find it in any time that we can afford. Such a reward is called
# **sparse**. **What should an agent learn from, until it finds the reward?**
#
# There are two answers. If we know roughly where the reward is, we can pay for getting closer. If we
# do not, we can pay for seeing something new. By the end you will be able to
#
# - add a hint to a reward without changing which policy is best;
# - give PPO further rewards, each with its own critic, without touching its update;
# - build random network distillation (RND), and say what each of its details is for;
# - recognise an agent that has fallen for its own bonus.
#
# You need chapters 00 to 06: above all value iteration, GAE, and PPO's running statistics.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import copy
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from matplotlib.colors import LogNorm
from rlbook.envs.tasks.rooms import Rooms
from rlbook.normalizers import RunningMoments
from rlbook.rewards import EnvReward, Stream

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## Where chance does not reach
#
# `Rooms` has six rooms, joined by narrow doors. The agent starts at the top left, and moves up, right,
# down or left. The goal at the bottom left pays 1 and ends the episode. Nothing else pays, and the
# time limit is 90 steps. An observation is (row, column, channel), and the channel stays 0 until we
# install a television. The networks get each of the three as a **one-hot** vector, which has a 1 in
# that number's place and 0 elsewhere.
#
# A script that knows the way needs 28 steps. The chance that a random walk arrives in time can be
# found exactly: from each cell it is the mean of the chances from the four successors, with one step
# less to go.

# %% tags=["nbval-check-output"]
plan = Rooms()
GAMMA = 0.95
DISTANCE = torch.tensor(plan.distance, dtype=torch.float32)  # steps to the goal, [row, column]


def cell(obs):
    """The (row, column) of observations [..., 3], as an index into a map of the rooms."""
    return obs[..., 0], obs[..., 1]


chance = np.zeros(DISTANCE.shape)
for _ in range(plan.max_steps):
    chance[plan.goal] = 1
    chance = chance[cell(plan.successor)].mean(-1)
print(f"A random walk arrives in one episode of {round(1 / chance[plan.start], -3):,.0f}.")

# %% [markdown]
# That is three million steps for one success. A random walk keeps undoing its own moves, so it
# strays only about $\sqrt{n}$ cells in $n$ steps, and each door holds it back further. Neither
# ε-greedy nor an entropy bonus can help: the most that they can do is make the policy a random walk.
#
# ## Reward streams
#
# Everything in this chapter is an extra reward. We could add it to the env's, in a wrapper (chapter
# 14). But then the curve of returns would mix what we want with what we pay for, and we could not
# tell progress from cheating. So `rl.PPO` keeps them apart, as named **streams**. Stream $k$ has
# its own rewards, its own discount, and its own output of the critic, called a **value head**. GAE
# runs on each, and the policy follows a weighted sum of their advantages:
#
# $$A = \sum_k w_k A^{(k)}.$$
#
# The env's reward is the stream `"env"`, and `episode_return` is always that one alone.
#
# A stream has up to three methods. `build` makes its state, `reward` says what it pays for each row
# of a batch, and `learn` is called after the policy's update. Our first pays nothing. It counts the
# visits to each cell, so that we can see where an agent has been. A stream is a torch module, and
# `register_buffer` gives it a tensor that is saved with it but not trained.


# %%
class Visits(Stream):
    def build(self, spaces):
        self.register_buffer("visits", torch.zeros(DISTANCE.shape))

    def reward(self, batch):
        return torch.zeros(batch.shape)

    def learn(self, batch, rng):
        self.visits.index_put_(cell(batch.next_obs), torch.ones(batch.shape), accumulate=True)
        return {"cells": (self.visits > 0).sum()}


# %% [markdown]
# One function trains every agent in this chapter, and its `streams` are nearly all that will change.
# We give the env's reward a weight of 2 and each extra stream a weight of 1, as RND's authors do
# (Burda et al. 2019).


# %%
ROOMS = "rlbook/Rooms-v0"


def trained(steps, streams, task=ROOMS, watch=(), entropy_weight=0.03, **options):
    env, steps = rl.make(task, n=16), chapter.size(steps, quick=1_536)
    rewards = {"env": EnvReward(weight=2.0)}
    if isinstance(env.envs[0].unwrapped, Rooms):
        rewards["map"] = Visits(weight=0.0)
    options |= {"horizon": 32, "epochs": 4, "lr": rl.schedules.Linear(3e-3, 0, steps)}
    options |= {"gamma": GAMMA, "lam": 0.9, "normalize_obs": False, "scale_reward": False}
    agent = rl.PPO(
        env, seed=20, rewards=rewards | streams, entropy_weight=entropy_weight, **options
    )
    rl.train(agent, env, steps, watch=watch)
    return agent


# %% [markdown]
# A **coverage map** colours each cell by its visits during training, on a log scale.


# %%
def draw_map(ax, values=None, limits=(1, 1e4)):
    ax.imshow(plan.walls, cmap="Greys", vmax=1.4)
    for letter, (row, column) in (("S", plan.start), ("G", plan.goal)):
        box = {"color": "white", "pad": 1}
        ax.text(column, row, letter, ha="center", va="center", size=8, weight="bold", bbox=box)
    ax.set(xticks=range(0, 11, 2), yticks=range(0, 7, 2))
    ax.grid(False)
    if values is not None:  # on a log scale, a 0 stays white
        return ax.imshow(np.where(plan.walls, 0, values), norm=LogNorm(*limits))


def show_coverage(agents, alt):
    axes = rl.plots.panels(*[("column", "row", name) for name in agents])
    for ax, agent in zip(axes, agents.values(), strict=True):
        image = draw_map(ax, agent.rewards.named["map"].visits.numpy())
    ax.figure.colorbar(image, ax=axes, label="visits (white: none)", shrink=0.7)
    rl.plots.show(axes, alt=alt)


# %% tags=["run"]
plain = trained(50_000, {})
show_coverage({"PPO with no help": plain}, alt="Most visits fall in the first rooms.")
print("Episodes that reached the goal:", int(plain.history["episode_return"].values.sum()))

# %% [markdown]
# The far rooms get few visits or none. With no reward, the advantages are only the critic's errors, so
# the policy drifts to no purpose, and may heap its visits on a few cells.
#
# ## Shaping
#
# Suppose that we know the distance to the goal: $d$ before a step, and $d'$ after it. Adding a reward
# $F$ that hints at the way is called **shaping**. The obvious hint pays for progress. Let us test it
# on two walks that achieve nothing, with $\gamma = 0.9$. One paces, through the distances 10, 8, 10.
# The other stands still at 10. A sound hint should not prefer the first.
#
# | $F$ | Pacing: $F_0 + \gamma F_1$ | Standing still |
# |---|---|---|
# | progress only, $\max(d - d', 0)$ | $2 + 0.9 \cdot 0 = 2$ | 0 |
# | the difference, $d - d'$ | $2 + 0.9 \cdot (-2) = 0.2$ | 0 |
# | $d - \gamma d'$ | $2.8 + 0.9 \cdot (-1) = 1.9$ | $1 + 0.9 \cdot 1 = 1.9$ |
#
# The first rule pays for each step forward and charges nothing for the step back. The second does
# charge, but later, and the discount makes that a cheap loan. Only the third scores both alike.
#
# It works for any function $\Phi$ of the state, called a **potential**. Ours is $\Phi = -b \, d$, where
# $b$ sets the size of the hint. **Potential-based shaping** pays
#
# $$F = \gamma \, \Phi(s') - \Phi(s).$$
#
# In a discounted sum of these, each potential comes once with a plus and once with a minus:
#
# $$\sum_{t=0}^{T-1} \gamma^t \big(\gamma \, \Phi(s_{t+1}) - \Phi(s_t)\big)
# = \gamma^T \Phi(s_T) - \Phi(s_0).$$
#
# If the first term on the right vanishes, every policy gets the same $-\Phi(s_0)$. All the action
# values of a state then move by one amount, and the best action stays the best. So we must take care
# at the ends of episodes, in just the way that chapter 04 did:
#
# - After a **termination**, $\Phi$ must count as 0. Otherwise the hint would pay for where and when
#   the episode ends.
# - At a **time limit**, $\Phi(s')$ is kept. The critic bootstraps there, as if the sum went on for
#   ever, and $\gamma^T$ then goes to 0.
#
# ### Write it: `shaping_reward`
#
# The arguments are $[T, B]$. `discount` is `batch.discount(gamma)`, which knows both rules.


# %%
def shaping_reward(potential, next_potential, discount):
    """F = γ Φ(s′) − Φ(s), one per row. `discount` is γ, or 0 where the episode terminated."""
    # BEGIN SOLUTION
    return discount * next_potential - potential
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(shaping_reward)

# %% [markdown]
# The rooms are small enough for chapter 02's value iteration, so we can ask what a *perfect* learner
# would do under each rule. `best_path` follows the optimal policy for the goal's reward, with its
# weight of 2, plus the hint.


# %%
def progress_only(potential, next_potential, discount):
    return (next_potential - potential).clamp(min=0)


def difference(potential, next_potential, discount):
    return next_potential - potential


def best_path(rule, potential):
    ahead = torch.tensor(np.ravel_multi_index(cell(plan.successor), DISTANCE.shape)).flatten(0, 1)
    goal, potential = np.ravel_multi_index(plan.goal, DISTANCE.shape), potential.flatten().double()
    goes_on = (ahead != goal).double()  # [S, A], like `ahead`
    reward = 2 * (1 - goes_on) + rule(potential[:, None], potential[ahead], GAMMA * goes_on)
    transition = torch.nn.functional.one_hot(ahead, len(ahead)) * goes_on[..., None]
    value = rl.tabular.optimal_values(transition, reward, GAMMA)
    best, path = rl.tabular.action_values(transition, reward, value, GAMMA).argmax(-1), [0]
    while path[-1] != goal and len(path) <= plan.max_steps:
        path.append(int(ahead[path[-1], best[path[-1]]]))
    return np.unravel_index(path, DISTANCE.shape), path[-1] == goal


# %% [markdown]
# Each panel shows that path, with a dot where it ends. The distance is either the true walking
# distance or the straight line through the walls, which is often all that one knows.
#
# **Move the sliders to answer this:** for each rule, can you find a size and a distance at which the
# perfect learner never reaches the goal?

# %%
RULES = {"progress only": progress_only, "difference": difference, "potential": shaping_reward}
STRAIGHT = torch.tensor(np.hypot(*(np.indices(DISTANCE.shape).T - plan.goal).T))


def draw_paths(size=1.0, distance="straight"):
    axes = rl.plots.panels(*[("column", "row")] * 3, size=(9.6, 2.6))
    potential = -size * (DISTANCE if distance == "walking" else STRAIGHT)
    for ax, (name, rule) in zip(axes, RULES.items(), strict=True):
        (rows, columns), arrives = best_path(rule, potential)
        draw_map(ax)
        ax.plot(columns, rows, "-o", color=rl.plots.COLORS[0 if arrives else 1], markevery=[-1])
        ax.set_title(f"{name}: {'arrives' if arrives else 'never arrives'}", fontsize=10.5)
    return axes


rl.slider(
    draw_paths,
    size=[0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.0],
    distance=["straight", "walking"],
    labels={"size": "size b"},
    alt="Under a large straight-line hint, only the potential's best path reaches the goal.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Progress fails even with the true distance. Next to the goal, the last step earns $2 + b$. Pacing
# earns $b$ on every second step for ever, which is worth $\gamma b / (1 - \gamma^2)$ if it starts with
# the step back. That is more once $b$ exceeds 0.23. The difference is safe with the true distance. With
# the straight line and a large $b$, it walks to the wall nearest the goal and stays there. The
# potential arrives at every setting: even a misleading one cannot change the answer.
#
# </details>
#
# PPO is no perfect learner, so let us train it too. As a stream, the hint reads both potentials from
# one row, so it can never pair the end of one episode with the start of the next.


# %%
class Shaping(Stream):
    def __init__(self, rule, size):
        super().__init__()
        self.rule, self.size = rule, size

    def reward(self, batch):
        potential = -self.size * DISTANCE
        here, there = potential[cell(batch.obs)], potential[cell(batch.next_obs)]
        return self.rule(here, there, batch.discount(GAMMA))


# %% tags=["run"]
hints = rl.course.stored("16_shaping")
pacer = trained(30_000, {"shaping": Shaping(progress_only, 0.5)}, entropy_weight=0.05)

axes = rl.plots.panels(("", "raw return"), ("", "hint per step"))
for ax, metric in zip(axes, ("episode_return", "shaping/reward"), strict=True):
    rl.plots.bands(hints, metric, arms=["progress 0.5"], own=pacer.history, ax=ax)
rl.plots.show(
    axes, alt="Paid for progress, the raw return rises and falls, and the hint stays high."
)

# %% [markdown]
# This agent is paid for progress, with $b = 0.5$. The left panel is what we want: the share of
# episodes that reach the goal. The right panel is what we pay. The hint leads the agent to the goal,
# and then it learns to stay out. The hint remains above 0.25 a step, which is what pacing earns, so on
# that curve alone the run would look healthy. Watch what it has learned.

# %%
rl.play(pacer, ROOMS, seed=0, explore=True, max_steps=chapter.size(60, quick=3))

# %% [markdown]
# A potential cannot be cheated like that, but it has a weakness of its own. Its stream's true value is
# $-\Phi(s)$ under every policy, so its true advantage is 0 for every action. It guides the policy only
# *until its value head has learned that*. It is a first guess at the values, and no more (Wiewiora
# 2003). From then on, all that it adds to the advantage is that head's error. With $b = 0.5$ its
# values reach 14, and a small error in those can drown the goal's reward.
#
# Pacing and this noise both do their harm late, once the hint has shown the way. So one cure serves
# for both: let the hint's weight fall to 0.

# %% tags=["run"]
hint = Shaping(shaping_reward, 0.5)
hint.weight = rl.schedules.Linear(1, 0, 20_000)
live = rl.plots.Live(study=hints, arms=["potential 0.5", "potential 0.5, fading"])
guided = trained(30_000, {"shaping": hint}, watch=[live], entropy_weight=0.05)

# %% [markdown]
# Both arms find the goal early. Where the hint fades, most seeds keep it, and where it stays, nearly
# all lose it. Here is the whole study, with actions sampled from each final policy. The number in an
# arm's name is $b$. Most runs end near 0 or near 1, so the studies in the rooms have ten seeds, and
# your own run may land on either side.

# %%
print(hints, "\n")
for arm in hints.arms[1:]:
    print(hints.compare(arm, "no shaping"))

# %% [markdown]
# With no hint, no seed learns the way. A large hint that stays is of no clear use in the end, under
# either rule, while one that fades solves the task in eight or nine seeds of ten. A small hint for
# progress, too small to make pacing pay, solves it in half. The small potential shows no clear gain.
# So the theorem says which policy is best, and nothing about how soon PPO will find it.
#
# ## Paying for novelty
#
# Usually we have no distance: not knowing where the reward lies is the whole problem. But the agent
# does know where it has *been*. A reward that it computes for itself is called **intrinsic**, or a
# **bonus**, and the env's is called **extrinsic**.
#
# The uncertainty of a mean of $N$ samples falls as $1 / \sqrt{N}$, so the classic bonus does the same.
# If $s'$ was visited $N$ times before, it pays $1 / \sqrt{N + 1}$. That is 1 for a new cell, 0.5
# after three visits, and 0.1 after 99. The critic carries these payments backwards as it would any
# reward, so the agent will cross many dull cells to reach a new one. Random actions cannot do that.
#
# A bonus is no potential, and it does change the best policy. It is meant to. What makes it safe is
# that it fades by itself.
#
# ### Write it: `count_bonus`


# %%
def count_bonus(visits):
    """1 / √(N + 1), for a tensor of counts N."""
    # BEGIN SOLUTION
    return (visits + 1).rsqrt()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(count_bonus)

# %% [markdown]
# The stream takes two settings, `episodic` and `scale`, that the next section explains.


# %% tags=["run"]
class Counts(Visits):
    def reward(self, batch):
        return count_bonus(self.visits[cell(batch.next_obs)])


counter = trained(50_000, {"bonus": Counts(episodic=False, scale=True)})
print("Cells visited, of 59:", int(counter.history["map/cells"].values[-1]))
print(f"Mean return of the last 50 episodes: {counter.history['episode_return'].recent(50):.2f}")

# %% [markdown]
# ## Counting with a network
#
# Counts need a table. With images or real numbers, hardly any observation comes twice, and every
# count is 0. We need something that falls with the number of *similar* observations. A network's
# error does that: it is low on inputs like those that it was trained on, and high on others.
#
# So we set a network a task, any task. **Random network distillation** takes a network $f$ with random
# weights, and never changes it. A second one, the **predictor** $\hat f$, learns to copy $f$ on the
# observations that the agent meets. Over their $K$ outputs, the bonus and the predictor's loss are
# the same number:
#
# $$r^\text{bonus} = \frac1K \sum_k \big(\hat f_k(s') - f_k(s')\big)^2.$$
#
# Why so odd a task? An error has three main causes: too few examples, a target that is partly chance,
# or a target too hard for the network. We want only the first. $f$ is a fixed function of the input,
# which removes the second, and the predictor is at least as large as $f$, which removes the third.
#
# ### Write it: `prediction_error`


# %%
def prediction_error(prediction, target):
    """The mean squared error of each row: [..., K] in, [...] out. The target is held constant."""
    # BEGIN SOLUTION
    return (prediction - target.detach()).square().mean(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(prediction_error)

# %% [markdown]
# That is the idea. Four details turn it into a method.
#
# **1. Whiten the inputs.** A network that learns can adapt to the scale of its inputs, but $f$ cannot.
# If they vary little, its output is nearly constant, and easy to predict everywhere. So each entry is
# standardised by its running mean and variance, which the paper calls **whitening**, and clipped:
#
# $$x = \operatorname{clip}\Big(\frac{s' - \mu}{\sqrt{\sigma^2 + 10^{-8}}}, \, -5, \, 5\Big).$$
#
# A one-hot entry that is on a fifth of the time has mean 0.2 and variance 0.16, so it becomes 2 when
# on and −0.5 when off. One that has *never* been on has variance 0. It would become 10,000 at its first
# appearance, and the clip makes that 5.
#
# The statistics need data before they mean anything. The paper runs a random agent for a while first.
# Our stream cannot choose actions, so it has a **warm-up** of 1,000 steps in which it gathers
# statistics and pays nothing. Nothing forces those actions to be random, and PPO is already updating.
# But a new policy is nearly uniform, and the warm-up lasts only two batches.
#
# ### Write it: `whiten`


# %%
def whiten(x, mean, var):
    """x [..., F], standardised by `mean` and `var` [F] with 1e-8 under the root, then clipped to ±5."""
    # BEGIN SOLUTION
    return ((x - mean) / (var + 1e-8).sqrt()).clamp(-5, 5)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(whiten)

# %% [markdown]
# **2. Train on a share of the samples.** With many copies of the env, a predictor that trains on every
# row may learn a new room before the policy has learned the way there. Ours trains on a random
# quarter of each batch.
#
# **3. Ignore the ends of episodes.** A bonus is positive, so if its return stopped at a termination,
# ending an episode would cost all the bonus to come. Say that it is 0.2 a step, with $\gamma = 0.95$.
# Staying alive is then worth 4, and the goal, with its weight, only 2. The agent would shun any risk,
# and the goal too. Yet all that really follows an end is a new episode. So the bonus's stream is **not
# episodic**: its return runs on into the next episode, whose first observation it bootstraps from. The
# env's return must still stop, or the agent could gain by dying to collect an early reward again. One
# value cannot do both, which is why each stream has its own head.
#
# **4. Scale the bonus.** The error's size is an accident of $f$'s weights. As in chapter 06, we divide
# by the deviation of a discounted sum over the past, $R_t = \gamma R_{t-1} + r_t$. Here it never
# restarts, and it runs on from one batch to the next.
#
# Each copy has its own sum. If one gets 1 at each of two steps and another gets 10, with
# $\gamma = 0.5$, the rows of $R$ are (1, 10) and (1.5, 15). A loop over the wrong dimension gives
# (1, 10.5) twice, and no error message.
#
# ### Write it: `intrinsic_returns`


# %%
def intrinsic_returns(reward, running, gamma):
    """R_t = γ R_{t−1} + r_t, as [T, B]. `running` is R before the first row: [B], or the number 0."""
    # BEGIN SOLUTION
    rows = []
    for row in reward:
        running = gamma * running + row
        rows.append(running)
    return torch.stack(rows)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(intrinsic_returns)

# %% [markdown]
# ## The stream
#
# `Surprise` pays for a predictor's error, whatever it predicts. `RunningMoments` holds what chapter
# 06's `merge_moments` computes. A sum that never restarts may hardly vary, so a tenth of its mean
# serves as a floor under its deviation.


# %%
class Surprise(Stream):
    def build(self, spaces):
        self.spaces, self.running = spaces, 0.0
        self.inputs, self.returns = RunningMoments(spaces.n_features), RunningMoments()
        self.make_networks(spaces.n_features)
        self.optimizer = rl.nets.Adam(self.predictor.parameters(), lr=3e-3)

    def white(self, obs):
        return whiten(self.spaces.features(obs), self.inputs.mean, self.inputs.var).float()

    def reward(self, batch):
        x, target = self.example(batch)
        error = prediction_error(self.predictor(x), target) * (self.inputs.count >= 1000)
        returns = intrinsic_returns(error, self.running, self.gamma or GAMMA)
        self.running = returns[-1]
        self.returns.update(returns)
        return error / max(self.returns.var.sqrt(), self.returns.mean / 10, 1e-8)

    def learn(self, batch, rng):
        if self.inputs.count >= 1000:
            fit(self, *self.example(batch), rng)
        self.inputs.update(self.spaces.features(batch.next_obs))
        return {}


# %% [markdown]
# The order matters: a batch is paid for *before* the predictor trains on it. `fit` takes four epochs
# over a quarter of the rows. RND itself is then two networks, and an example for each row.


# %%
def fit(stream, x, target, rng, share=0.25):
    x, target = x.flatten(0, 1), target.flatten(0, 1)
    chosen = torch.randperm(len(x), generator=rng)[: round(share * len(x))]
    for _ in range(4):
        for rows in chosen[torch.randperm(len(chosen), generator=rng)].split(64):
            error = prediction_error(stream.predictor(x[rows]), target[rows])
            stream.optimizer.minimize(error.mean())


class MyRND(Surprise):
    def make_networks(self, size):
        self.fixed = rl.nets.MLP(size, 64, 32, activation="relu").requires_grad_(False)
        self.predictor = rl.nets.MLP(size, 64, 64, 32, activation="relu")

    def example(self, batch):
        x = self.white(batch.next_obs)
        return x, self.fixed(x)


# %% [markdown]
# Does the error really behave like a count? Before any policy depends on it, we let the stream learn
# from a random walk, and keep a copy of it after each batch. The left panel shows the walk's visits so
# far, and the right panel your error in every cell.
#
# **Move the slider to answer this:** the error falls where the walk goes. Does it also fall in rooms
# that the walk has never entered? What does that mean for a bonus?

# %%
env = rl.make(ROOMS, n=16)
walker = rl.PPO(env, seed=0, rewards={"map": Visits(), "bonus": MyRND()})  # it is never updated
runner, snapshots, BATCHES = rl.Runner(env, seed=0), [], chapter.size(30, quick=3)
for _ in range(BATCHES):
    batch = runner.collect(walker.act, 32)
    for stream in walker.rewards.streams:
        stream.learn(batch, walker.rng)
    snapshots.append(copy.deepcopy(walker.rewards.named))
EVERY_CELL = torch.tensor([[(row, column, 0) for column in range(11)] for row in range(7)])


# %%
@torch.no_grad()
def draw_novelty(batches=BATCHES):
    streams = snapshots[batches - 1]
    rnd, axes = streams["bonus"], rl.plots.panels(("column", "row"), ("column", "row"))
    x = rnd.white(EVERY_CELL)
    error = prediction_error(rnd.predictor(x), rnd.fixed(x))
    maps = {"visits": (streams["map"].visits, (1, 1e4)), "error": (error, (1e-5, 1))}
    for ax, (name, (values, limits)) in zip(axes, maps.items(), strict=True):
        ax.figure.colorbar(draw_map(ax, values.numpy(), limits), label=name, shrink=0.7)
    return axes


rl.slider(
    draw_novelty,
    batches=(1, BATCHES, 1),
    alt="The predictor's error is lowest in the rooms that a random walk visits most.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Yes, but far less. In 30 batches it falls about a thousandfold in the first room, and only a few times
# over in the last. In between, it rises as the visits fall. That slope is what the policy will climb.
# But it is rougher than a count: a new cell shares its row and its column with known ones, so it
# inherits some of their dullness. And the error in a known room falls much faster than
# $1 / \sqrt{N}$ does.
#
# </details>
#
# ## Train with it
#
# Your three functions now pay the bonus, and PPO is unchanged. Behind your run are stored studies of
# PPO with no bonus and with the library's RND, which computes the same thing.

# %% tags=["run"]
study = rl.course.stored("16_rooms")
live = rl.plots.Live("episode_return", "map/cells", study=study, arms=["no bonus", "RND"])
live.axes[1].set_ylabel("cells visited, of 59")
curious = trained(50_000, {"bonus": MyRND(episodic=False)}, watch=[live])

# %%
chapter.expect(
    "Cells visited",
    curious.history["map/cells"].values[-1],
    at_least=38,
    otherwise="The bonus faded before the agent found the next door. Try another seed.",
)
agents = {"no bonus": plain, "counts": counter, "your RND": curious}
show_coverage(agents, alt="With a bonus, visits spread through all six rooms.")
for arm in ("counts", "RND"):
    print("Cells: ", study.compare(arm, "no bonus", "cells"))
    print("Return:", study.compare(arm, "no bonus"))
print(
    "Seeds that end above 0.5:",
    {arm: int((study.scores(arm) > 0.5).sum()) for arm in study.arms[:3]},
)

# %% [markdown]
# The maps show where each of your agents went. With a bonus, the visits reach the far rooms. If an
# agent has learned the way, one path stands out. In the study, no seed without a bonus ever reaches
# the goal. RND covers far more of the rooms, and half of its seeds end up solving the task. So your
# own run may well have missed the goal, or found it and lost it again.
#
# Exact counts solve it every time. Where you can count, count. In a typical run RND's error falls
# about a thousandfold, while its divisor remembers the large early errors. If the goal has not taken
# hold by then, little is left to follow but the critic's errors. A count bonus falls only fivefold.
#
# ### Two heads at an episode's end
#
# Here is what PPO does with the streams, spelled out for one batch of the agent with counts. `signals`
# gives the arguments of GAE for each. We print the row on which the first episode ends.

# %%
batch = rl.Runner(rl.make(ROOMS), seed=0).collect(counter.act, 100)
with torch.no_grad():
    inputs = counter.inputs(batch)
    signals = counter.signals(batch, inputs, counter.model.value(*inputs))
end, advantage = int(batch.last.flatten().nonzero()[0]), 0
print("The episode was", "terminated." if batch.terminated[end] else "truncated.")
for (name, stream), signal in zip(counter.rewards.named.items(), signals, strict=True):
    advantage = advantage + stream.weight * rl.estimators.gae(*signal, 0.9)
    row = {field: round(float(x[end]), 3) for field, x in signal._asdict().items()}
    if stream.weight:
        print(f"{name:6} weight {stream.weight:g}", row)
print(f"The policy's advantage: {float(advantage[end]):.3f}")

# %% [markdown]
# For the env's stream `last` is 1, which stops the trace, and after a termination its discount is 0.
# The bonus's stream sees an ordinary step, whose `next_value` is that of the start cell.
#
# ## The forest
#
# In the rooms we could have counted. `Forest` is closer to the games that RND was made for. Three trees
# stand at new places in every episode, and the agent sees only the 3 × 3 cells around it, and the depth
# of the cut that it is making. A tree falls, and pays 1, after eight chops in a row that go high, low,
# high, low. Any other of the six actions loses the cut. Standing at a tree, a random policy gets
# those eight right once in $6^8$ tries, or 1.7 million.
#
# But each deeper cut is an observation that the agent has not seen, so the bonus can lead it on one
# chop at a time. And since the window shows so little, it may help to remember where one has looked.
# A scripted woodcutter that remembers fells all 3 trees in the 60 steps. One that wanders at random until
# it sees a tree fells about 2.
#
# `memory="gru"` gives the policy a small recurrent network, which carries a vector from each step to the
# next and learns what to keep in it. Chapter 17 builds one. The stream needs no change.

# %% tags=["run"]
forest, FOREST = rl.course.stored("16_forest"), "rlbook/Forest-v0"
live = rl.plots.Live(study=forest)
live.axes[0].axhline(3, color=rl.plots.GREY, linewidth=1, label="script with a memory")
streams = {"bonus": MyRND(episodic=False)}
woodcutter = trained(40_000, streams, FOREST, watch=[live], memory="gru", memory_size=32)

# %%
chapter.expect(
    "Trees felled in each of the last 50 episodes",
    woodcutter.history["episode_return"].recent(50),
    at_least=1,
    otherwise="This seed found the last chop late. Try another.",
)
print(forest.compare("GRU, RND", "GRU, no bonus"))
print(forest.compare("GRU, RND", "no memory, RND"))
rl.play(woodcutter, FOREST, seed=0, explore=True, max_steps=chapter.size(60, quick=3))

# %% [markdown]
# In the animation the white cells are the agent's window. The triangles are trees, and a number on
# one is the depth of its cut.
#
# With no bonus, no seed learns to fell a tree. With RND, every seed does, and comes near the script.
# The GRU makes no clear difference within this budget. So small a field can be searched well without
# a memory: the agent that has none fells about 2.5 trees. It is the bonus that this task cannot do
# without.
#
# ## On your own problem
#
# The library's streams take any observation space, and use a convolutional network on images. They work
# with `rl.A2C` too. Each stream may have its own discount. A bonus is stale within a few updates, so
# there is little sense in looking far ahead for it, while a distant reward needs a high γ. A weight may
# be a schedule, which is a sure way to end the exploring.

# %%
bonus = rl.rewards.RND(
    gamma=0.9, weight=rl.schedules.Linear(1, 0, 100_000), warmup=1000, share=0.25
)
car = rl.make("MountainCar-v0", n=8)
agent = rl.PPO(car, seed=0, gamma=0.99, rewards={"env": EnvReward(weight=2), "rnd": bonus})
history = rl.train(agent, car, 2_048)
print("Recorded:", [name for name in history if name.startswith("rnd/")])
print("Value heads:", list(agent.values(torch.zeros(1, 2))))

# %% [markdown]
# ## Break it
#
# Predicting a random network seems a waste. Why not predict something useful, such as what will happen
# next? A **forward-dynamics** bonus pays for the error in predicting the change in the observation,
# from the observation and the action. It is `rl.rewards.ForwardDynamics`, and only its example differs.


# %%
class MyDynamics(Surprise):
    def make_networks(self, size):
        self.predictor = rl.nets.MLP(size + self.spaces.n_actions, 64, 64, size, activation="relu")

    def example(self, batch):
        x, action = self.white(batch.obs), self.spaces.action_features(batch.action)
        return torch.cat([x, action], -1), self.white(batch.next_obs) - x


# %% [markdown]
# Now we put a television in the second room, at the top middle. While the agent is in there, the channel
# is drawn afresh from 1, 2 and 3 at every step. It changes nothing else.
#
# **Predict first.** Both predictors will see each channel thousands of times. Which error goes to 0?
# Where will each agent spend its time?

# %% tags=["run"]
with_tv = partial(gym.make, ROOMS, channels=3)
viewers = {
    "forward dynamics, TV": trained(50_000, {"bonus": MyDynamics(episodic=False)}, with_tv),
    "RND, TV": trained(50_000, {"bonus": MyRND(episodic=False)}, with_tv),
}
show_coverage(viewers, alt="The forward-dynamics agent's visits gather in the room with the TV.")

# %%
axes = rl.plots.panels(("", "mean error, before scaling"), ("", "share of steps in second room"))
arms = ["RND", "dynamics", "RND, TV", "dynamics, TV"]
rl.plots.bands(study, "bonus/reward", arms=arms, ax=axes[0]).set(yscale="log", xlim=(3e3, 5e4))
rl.plots.scores(study, "second room", ax=axes[1]).tick_params(axis="x", rotation=30)
rl.plots.show(axes, alt="Only the dynamics bonus with a TV stays high, and that agent stays there.")
for metric in ("second room", None):
    print("Time in the room:" if metric else "Return:")
    for pair in (("dynamics, TV", "dynamics"), ("RND, TV", "RND"), ("dynamics, TV", "RND, TV")):
        print("   ", study.compare(*pair, metric))

# %% [markdown]
# <details><summary>What happened</summary>
#
# The next channel is pure chance, so the best that a forward model can predict is the average, and its
# error has a floor. The left panel shows it: with the TV, that error levels off near 0.2, while the
# other three go on falling. A bonus that never fades is simply a reward, and the agent collects it.
# It spends about 60% of its steps in front of the TV, against 20% in the same room with no TV, and no
# seed learns the task. Without the TV, the same bonus does about as well as RND. This is the
# **noisy-TV problem**, and dice or rustling leaves will do as well as a television.
#
# RND is not asked which channel comes next. It is shown the channel, and asked for $f$ of it. The room
# now holds three times as many observations, each of which can be learned. Its share of steps there
# goes from 21% to 28%, a rise that just fails to be clear, and its return shows no clear change.
#
# </details>
#
# ## Questions
#
# **1.** A task has a pit that ends the episode, with $\Phi = -10$ there. What does a step into it from
# $\Phi = -9$ pay under potential-based shaping? Does that make the pit attractive?
#
# <details><summary>Answer</summary>
#
# It pays $0 - (-9) = 9$, since $\Phi$ counts as 0 after a termination. That looks alarming, but every
# other future from that state also adds up to 9. It does mislead a critic that has not yet learned so,
# which is one more reason to keep potentials small.
#
# </details>
#
# **2.** With $\Phi = -d$, standing still at distance 10 earns 1 at every step when $\gamma = 0.9$. Why
# does the agent not stand still for ever?
#
# <details><summary>Answer</summary>
#
# For ever, that is worth $1 / (1 - \gamma) = 10$, which is $-\Phi$: just what the hint pays for walking
# to the goal. The env's reward breaks the tie. Note that this holds only for the *discounted* sum. The
# plain sum over an episode does favour standing still, so never report a shaped return as the score.
#
# </details>
#
# **3.** The television now shows fresh static, a thousand random pixels at each step. Is RND still safe?
#
# <details><summary>Answer</summary>
#
# Not for a long time. Its target is still a fixed function of the input, so the error could reach 0 in
# the end. But every picture is new, and the predictor must learn $f$ over that whole space before it
# tires of them. RND is immune to chance in *which* familiar thing comes next, and not to an endless
# supply of new things. Pathak et al. predict in features that are trained to tell which action was
# taken, and so have no reason to hold the static.
#
# </details>
#
# **4.** Why does PPO suit these bonuses better than a method that stores rewards in a replay?
#
# <details><summary>Answer</summary>
#
# The bonus for a transition keeps falling, so a stored one soon says that a dull place is new. PPO
# throws each batch away. A method with a replay has to compute the bonus again whenever it samples.
#
# </details>
#
# **5.** Could the env's reward and the bonus share one value head, if both were episodic?
#
# <details><summary>Answer</summary>
#
# Yes, if they also had the same γ. GAE is linear in rewards and values, so the advantage of a weighted
# sum is the weighted sum of the advantages. Separate heads are needed only once the streams differ in
# their discounts or their ends. They also let you read each value by itself.
#
# </details>
#
# ## References
#
# - Ng, Harada and Russell (1999). Policy Invariance under Reward Transformations: Theory and
#   Application to Reward Shaping. Potential-based shaping.
# - Wiewiora (2003). [Potential-Based Shaping and Q-Value Initialization are
#   Equivalent](https://arxiv.org/abs/1106.5267).
# - Grześ (2017). Reward Shaping in Episodic Reinforcement Learning.
# - Bellemare et al. (2016). [Unifying Count-Based Exploration and Intrinsic
#   Motivation](https://arxiv.org/abs/1606.01868). Count bonuses, and their extension beyond tables.
# - Pathak, Agrawal, Efros and Darrell (2017). [Curiosity-driven Exploration by Self-supervised
#   Prediction](https://arxiv.org/abs/1705.05363). A forward-dynamics bonus in learned features.
# - Burda, Edwards, Storkey and Klimov (2019). [Exploration by Random Network
#   Distillation](https://arxiv.org/abs/1810.12894), and [its
#   code](https://github.com/openai/random-network-distillation).
