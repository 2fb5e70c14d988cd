# %% [markdown]
# # 06 · Proximal policy optimisation
#
# A2C collects a batch, takes one gradient step, and throws the batch away. It has to: its gradient
# is valid only for the policy that collected the data, and after one step that policy is gone. But
# experience is usually the expensive part. **Can we take many steps on one batch without wrecking
# the policy?**
#
# PPO's answer is a loss that stops paying once the policy has moved far enough. It is the algorithm
# that you ran in the tour, and the one that most people try first on a new task. By the end you
# will be able to
#
# - derive its loss, and write each piece of its update, which project P2 then has you put together;
# - tell from two numbers whether an update was too large;
# - scale observations and rewards, so that the same code solves a continuous task;
# - schedule its settings, save and load the result, and teach a simulated cheetah to run.
#
# You need your `gae` from chapter 04, and the actor-critic loss from chapter 05.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

chapter = rl.course.Budget(budget)
gae = rl.recall("gae")  # your own, from the saved notebook of chapter 04

# %% [markdown]
# ## One sample by hand
#
# A state has two actions. The policy took "left" with probability 0.2, and it went well: the
# estimated advantage is $+1$. That is the whole batch.
#
# A2C's loss for this sample is $-\ln p$, where $p$ is the probability of left. One small step on it
# raises $p$ a little, which is sensible. But suppose we keep going. The loss falls all the way to
# $p = 1$, so with enough steps the policy will never go right again, on the word of one noisy
# sample. It then collects no data about going right, so it may never find out that it was wrong.
#
# We would like to say: *raise $p$ by up to a fifth, to 0.24, and then ask for new data.* Measure the
# change by the ratio $\rho = p / 0.2$, and pay for it only up to 1.2:
#
# | $p$ | ratio $\rho$ | $\rho A$ | $\min(\rho, 1.2) \, A$ |
# |---|---|---|---|
# | 0.10 | 0.5 | 0.5 | 0.5 |
# | 0.20 | 1.0 | 1.0 | 1.0 |
# | 0.24 | 1.2 | 1.2 | 1.2 |
# | 0.90 | 4.5 | 4.5 | 1.2 |
#
# The last column is flat beyond 0.24. There its gradient is zero, and further steps on this sample
# do nothing. That is all of PPO's idea. The rest of this chapter explains why the ratio is the
# right measure, and what to do when $A$ is negative.
#
# ## The ratio
#
# Call the policy that collected the batch $\pi_\text{old}$, and the one that we are changing
# $\pi_\theta$. In a given state, we want $\pi_\theta$ to pick actions of high advantage. We have no
# actions from $\pi_\theta$ to average over, but multiplying and dividing by $\pi_\text{old}$ turns
# the average into one over the actions that we do have:
#
# $$\sum_a \pi_\theta(a \mid s) \, A(s, a)
# = \sum_a \pi_\text{old}(a \mid s) \, \underbrace{\frac{\pi_\theta(a \mid s)}{\pi_\text{old}(a \mid s)}}_{\rho} \, A(s, a).$$
#
# This is **importance sampling**: an action that the new policy likes twice as much counts twice.
# The mean of $\rho A$ over the batch is called the **surrogate objective**, and we want it large.
#
# Its gradient is nearly one that we know. Only the top of the ratio depends on $\theta$, and
# chapter 03's identity says that $\nabla \pi_\theta = \pi_\theta \nabla \ln \pi_\theta$. So
#
# $$\nabla_\theta \, (\rho A) = \rho \, A \, \nabla_\theta \ln \pi_\theta(a \mid s).$$
#
# Before the first step $\rho = 1$, and this is exactly A2C's gradient.
#
# It is a surrogate, and not the real thing, because the ratio corrects only the *actions*. The
# states in the batch are still those that the old policy visited, and the advantages are still the
# old policy's. So it predicts the gain in return well while the two policies are close, and badly
# when they are not.
#
# ### Write it: `probability_ratio`
#
# Policies give log-probabilities, and these can be so low that the probability itself rounds to 0.
# The old policy is a fixed record, so no gradient may reach it.


# %%
def probability_ratio(log_prob, old_log_prob):
    """ρ = π(a|s) / π_old(a|s), one per sample, with the old policy held constant."""
    # BEGIN SOLUTION
    return (log_prob - old_log_prob.detach()).exp()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(probability_ratio)

# %% [markdown]
# ## The clip
#
# To keep the policies close, PPO picks a range $[1 - \epsilon, 1 + \epsilon]$ for the ratio, usually
# with $\epsilon = 0.2$. (This is not the ε of ε-greedy. In code it is `clip`.) It scores each sample
# twice, with the ratio as it is and with the ratio clipped into that range, and **keeps the worse
# score**. The loss is the negative of that:
#
# $$L = -\min\big(\rho A, \; \operatorname{clip}(\rho, 1 - \epsilon, 1 + \epsilon) \, A\big).$$
#
# Inside the range the two scores agree. Outside it there are four cases:
#
# | The action was | and the policy has made it | The worse score is | So the gradient |
# |---|---|---|---|
# | good, $A > 0$ | much more likely, $\rho > 1 + \epsilon$ | the clipped one | is 0: far enough |
# | bad, $A < 0$ | much less likely, $\rho < 1 - \epsilon$ | the clipped one | is 0: far enough |
# | good | much less likely | the plain one | pulls it back up |
# | bad | much more likely | the plain one | pushes it back down |
#
# The last two lines are the reason for the minimum. All states share one network, so a step that
# helps one sample can drag another the wrong way. Progress is capped, but damage always counts in
# full.
#
# ### Write it: `clipped_surrogate`
#
# The formula's clip is `x.clamp(low, high)` in torch. The argument called `clip` is just a number.


# %%
def clipped_surrogate(ratio, advantage, clip):
    """−min(ρ A, clip(ρ, 1 − ε, 1 + ε) A): one loss per sample, with no mean. `clip` is ε."""
    # BEGIN SOLUTION
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratio * advantage, clipped * advantage)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(clipped_surrogate)

# %% [markdown]
# Let us run the example with it. `descend` takes small gradient steps on the one sample, with a
# single logit as the whole policy, and returns $p$ after each step.


# %% tags=["nbval-check-output"]
def descend(p, old_p, advantage, clip, steps, lr):
    logit, path = torch.tensor([p]).logit().requires_grad_(), [p]
    for _ in range(steps):
        ratio = probability_ratio(logit.sigmoid().log(), torch.tensor([old_p]).log())
        loss = clipped_surrogate(ratio, torch.tensor([advantage]), clip)
        (gradient,) = torch.autograd.grad(loss, logit)
        logit = (logit - lr * gradient).detach().requires_grad_()
        path.append(logit.sigmoid().item())
    return path


print(f"p ends at {descend(0.2, 0.2, 1.0, 0.2, steps=400, lr=0.002)[-1]:.2f}")

# %% [markdown]
# On the left is your loss against the ratio, for a good and a bad action. On the right is the path
# of $p$ in each case, with dotted lines at the ends of the range.
#
# **Move the sliders to answer this:** ε sets where the path stops. Now raise the learning rate. Does
# the clip *guarantee* that the ratio stays in the range?


# %%
def draw_clip(clip=0.2, lr=0.02):
    left, right = rl.plots.panels(("ratio ρ", "loss"), ("gradient step", "probability p"))
    ratio = torch.linspace(0, 2, 201)
    for advantage, style in ((1.0, "-"), (-1.0, "--")):
        loss = clipped_surrogate(ratio, torch.full_like(ratio, advantage), clip)
        left.plot(ratio, loss, style, label=f"A = {advantage:+g}")
        right.plot(descend(0.2, 0.2, advantage, clip, steps=80, lr=lr), style)
    left.axvspan(1 - clip, 1 + clip, color=rl.plots.GREY, alpha=0.15, label="the range")
    right.hlines([0.2 * (1 - clip), 0.2 * (1 + clip)], 0, 80, rl.plots.GREY, ":")
    right.set_ylim(0, 0.6)
    return left


rl.slider(
    draw_clip,
    clip=(0.05, 0.5, 0.05),
    lr=[0.02, 0.1, 0.3, 1.0, 2.0],
    labels={"clip": "ε", "lr": "learning rate"},
    alt="The loss goes flat on one side of the range, and p stops moving at the range's end.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# No. With a learning rate of 2, the first step jumps far beyond the range, lands on the flat part,
# and stays there. The clip removes the *reason* to go further. It is not a wall, and it pulls
# nothing back from the flat side. PPO still needs a modest learning rate, and we will have to
# measure how far each update really went.
#
# </details>
#
# ## Epochs and minibatches
#
# With the clip, we can afford many small steps. The batch's $T \times B$ rows are shuffled and cut
# into **minibatches**, with one gradient step on each. One pass over all the rows is an **epoch**.
# With 1,024 rows, minibatches of 256 and 10 epochs, a batch gives 40 steps where A2C took one.
#
# Shuffling destroys the order of time, so the advantages must be computed before it, once.
#
# ### Write it: `shuffled_minibatches`
#
# `torch.randperm` draws a random order. Give it `generator=rng`, so that the agent's seed repeats
# the run.


# %%
def shuffled_minibatches(count, size, rng):
    """Index tensors that hold 0 … count − 1 once each, in a new random order at every call.

    Each holds `size` indices, except that the last may hold fewer. Return them as a list.
    """
    # BEGIN SOLUTION
    return list(torch.randperm(count, generator=rng).split(size))
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(shuffled_minibatches)

# %% [markdown]
# ## The same idea for the critic
#
# The critic also takes 40 steps towards one set of noisy targets $y$. Many implementations hold it
# back in the same way. Let $V_\text{clip}$ be the new value, held within a limit $c$ of the old one
# (this is not chapter 05's weight $c$), and keep the worse of two squared errors:
#
# $$V_\text{clip} = V_\text{old} + \operatorname{clip}(V - V_\text{old}, -c, c), \qquad
# L_V = \tfrac12 \max\big((V - y)^2, \; (V_\text{clip} - y)^2\big).$$
#
# Say the old value is 1, the target 3 and $c = 0.5$. A new value of 2 is scored as if it were 1.5,
# so its loss is $\tfrac12 \cdot 1.5^2 = 1.125$, with no gradient. A new value of 0 has gone the
# wrong way, and pays its full $\tfrac12 \cdot 3^2 = 4.5$.
#
# The ratio has no units, but $c$ is in units of reward. A $c$
# that suits one task can freeze the critic in another. **Value clipping** is not in the PPO paper,
# and `rl.PPO` leaves it off, with $c = \infty$, unless you ask for it.
#
# ### Write it: `clipped_value_loss`


# %%
def clipped_value_loss(value, old_value, target, clip):
    """½ max((V − y)², (V_clip − y)²): one loss per sample. `clip` is c."""
    # BEGIN SOLUTION
    held = old_value + (value - old_value).clamp(-clip, clip)
    return 0.5 * torch.maximum((value - target) ** 2, (held - target) ** 2)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(clipped_value_loss)

# %% [markdown]
# ## How far did the policy move?
#
# Two numbers tell you. The **clip fraction** is the share of samples whose ratio ended outside the
# range. The other is the **KL divergence** from the old policy to the new,
# $\sum_a \pi_\text{old} \ln (\pi_\text{old} / \pi_\theta)$. That is the mean of $-\ln \rho$ over actions
# drawn from the old policy, which are just what the batch holds.
#
# The terms $-\ln \rho$ are of both signs and nearly cancel, so their mean over a batch is noisy, and
# can even be negative. But $\rho - 1$ has mean 0, because
# $\sum_a \pi_\text{old} \, \rho = \sum_a \pi_\theta = 1$. So adding it leaves the expected value
# alone. It also cancels most of the noise, since $\ln \rho \approx \rho - 1$ near 1:
#
# $$\text{KL} \approx \operatorname{mean}(\rho - 1 - \ln \rho).$$
#
# No term of this is negative. For the ratios 2, 0.5, 1 and 1 the terms are 0.307, 0.193, 0 and 0,
# so the estimate is 0.125, and the clip fraction is one half.
#
# ### Write it: `kl_and_clip_fraction`


# %%
def kl_and_clip_fraction(ratio, clip):
    """Two numbers: the estimate of the KL, and the share of ratios outside [1 − ε, 1 + ε]."""
    # BEGIN SOLUTION
    kl = (ratio - 1 - ratio.log()).mean()
    return kl, ((ratio - 1).abs() > clip).float().mean()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(kl_and_clip_fraction)

# %% [markdown]
# ## The update
#
# It has two phases. First, before any weight moves, we record all that the old policy and critic
# have to say about the batch, and flatten $[T, B]$ into one dimension of rows. This record stays
# fixed through every epoch. As in chapter 04, the targets are formed before the advantages are
# standardised, and λ is 0.95. `rl.estimators.standardize` is the second half of your
# `targets_and_weights`.


# %%
@torch.no_grad()
def record(agent, batch):
    x = agent.encode(batch.obs)
    policy, value = agent.model(x)
    next_value = agent.model.value(agent.encode(batch.next_obs))
    advantage = gae(batch.reward, value, next_value, batch.discount(agent.gamma), batch.last, 0.95)
    old = {
        "x": x,
        "action": batch.action,
        "log_prob": policy.log_prob(batch.action),
        "value": value,
        "target": advantage + value,
        "weight": rl.estimators.standardize(advantage),
    }
    return {name: tensor.flatten(0, 1) for name, tensor in old.items()}


# %% [markdown]
# Second, the epochs. The loss is chapter 05's, with your two clipped losses in place of the plain
# ones. The tasks here need no entropy bonus, so we leave that term out. `max_grad_norm` is chapter
# 05's gradient clipping, which is a separate thing from both of this chapter's clips.
#
# We leave CartPole's rewards as they are, so values reach 100, and $c = 10$ lets each update move
# them by a tenth of that. The argument `epoch` is there so that we can plant a bug later.


# %%
def run_epoch(agent, old):
    for rows in shuffled_minibatches(len(old["x"]), 256, agent.rng):
        policy, value = agent.model(old["x"][rows])
        ratio = probability_ratio(policy.log_prob(old["action"][rows]), old["log_prob"][rows])
        actor = clipped_surrogate(ratio, old["weight"][rows], agent.clip)
        critic = clipped_value_loss(
            value, old["value"][rows], old["target"][rows], agent.value_clip
        )
        agent.optimizer.minimize((actor + 0.5 * critic).mean())


# %%
class MyPPO(rl.Agent):
    gamma, value_clip = 0.99, 10.0

    def __init__(self, env, seed, epochs=10, clip=0.2, lr=1e-3, epoch=run_epoch):
        super().__init__(env, seed=seed, horizon=128)
        self.epochs, self.clip, self.epoch = epochs, clip, epoch
        with self.seeded():
            self.model = rl.nets.ActorCritic(self.spaces)
        self.optimizer = rl.nets.Adam(self.model.parameters(), lr, max_grad_norm=0.5)

    def act(self, obs, memory, *, explore):
        policy = self.model.policy(self.encode(obs))
        return policy.sample(self.rng) if explore else policy.mode(), None

    def update(self, batch):
        old = record(self, batch)
        for _ in range(self.epochs):
            self.epoch(self, old)
        log_prob = self.model.policy(old["x"]).log_prob(old["action"]).detach()
        # Always measure against 0.2, so that runs with different clips can be compared.
        kl, outside = kl_and_clip_fraction(probability_ratio(log_prob, old["log_prob"]), 0.2)
        return {"kl": kl, "clip_fraction": outside}


# %% [markdown]
# ## Train with it
#
# Your `gae` and your five functions now train CartPole. Behind your run is a stored study of this
# same class, with 10 epochs and with 1.

# %% tags=["run"]
study = rl.course.stored("06_clip")
steps = chapter.size(40_000, quick=1_000)
env = rl.make("CartPole-v1", n=8)
agent = MyPPO(env, seed=7)
live = rl.plots.Live("episode_return", "kl", "clip_fraction", study=study, arms=["PPO", "1 epoch"])
history = rl.train(agent, env, steps, watch=[live])

# %%
result = rl.evaluate(agent, env, episodes=chapter.size(16, quick=1), seed=0)
chapter.expect(
    "Mean return of the greedy policy",
    result.mean,
    at_least=120,
    otherwise="A run can end in a dip. Look at the curve, and train again with another seed.",
)
print("Mean return during training:", study.compare("PPO", "1 epoch", "episode_return"))

# %% [markdown]
# On the same number of env steps, ten epochs learn much sooner than one. The other two panels show
# how: each update moves the policy further, yet the KL is mostly 0.01 or less, and typically under a
# tenth of the samples leave the range. Remember those sizes. They are what a healthy run looks
# like.
#
# ## Numbers of the right size
#
# Chapter 01's Pendulum asks for a torque that swings a pendulum up and holds it there. The action
# is continuous, and `MyPPO` is ready for that: `ActorCritic` then gives chapter 03's Gaussian
# policy, and the ratio of two densities works like the ratio of two probabilities. The runner maps
# $[-1, 1]$ onto the real range of torques, and clips what falls outside. The batch keeps the
# *unclipped* sample, since that is what the density was computed for.
#
# The trouble is scale. The angle's cosine and sine lie within ±1, and its speed within ±8. Rewards
# go down to −16 a step, so values can be in the hundreds, while a new critic's outputs are near 0
# and move only a little with each gradient step. We could rescale by hand, as chapters 04 and 05
# did, but every task would need its own numbers. Instead we keep running statistics: a mean and a
# variance, or **moments**. The part of an agent that keeps and applies them is its **normaliser**.
#
# - **Observations** are standardised, entry by entry: $(s - \mu) / \sigma$, with the mean and
#   deviation of the observations so far. We clamp the result to ±10, in case $\sigma$ is tiny.
# - **Rewards** are divided by the standard deviation of $R_t = \gamma R_{t-1} + r_t$. This is a
#   discounted sum of the episode's *past* rewards. It is about as large as the return, but unlike
#   the return it is known at once. The mean is *not* subtracted.
#
# Both need the mean and variance of all the data seen, without storing that data. Suppose that $n$
# old samples had mean $\mu$ and variance $\sigma^2$, and $m$ new ones have $\mu_x$ and $\sigma_x^2$.
# With the new samples' share $w = m / (n + m)$ and the gap $\Delta = \mu_x - \mu$,
#
# $$\mu' = \mu + w \Delta, \qquad
# \sigma'^2 = (1 - w) \, \sigma^2 + w \, \sigma_x^2 + w (1 - w) \, \Delta^2.$$
#
# The last term is the spread *between* the groups. The samples 0 and 2 have variance 1, and so do 4
# and 6. All four together have variance $1 + \tfrac14 \cdot 4^2 = 5$.
#
# ### Write it: `merge_moments`


# %%
def merge_moments(count, mean, var, x):
    """The (count, mean, var) after the samples x [m, F] join `count` earlier ones.

    `mean` and `var` are [F]. Variances divide by the number of samples: correction=0.
    """
    # BEGIN SOLUTION
    total = count + len(x)
    share, gap = len(x) / total, x.mean(0) - mean
    within = (1 - share) * var + share * x.var(0, correction=0)
    return total, mean + share * gap, within + share * (1 - share) * gap**2
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(merge_moments)

# %% [markdown]
# `ScaledPPO` keeps a (count, mean, var) for the observations, and another for $R$.
# `replace(batch, reward=...)` makes a copy of the batch with other rewards.
#
# Watch the order in `update`. The observation statistics move only *after* the epochs. They are part
# of the policy: if they moved first, `record` would see other inputs than `act` saw, and its "old
# policy" would be one that never acted.


# %%
class ScaledPPO(MyPPO):
    gamma = 0.95  # a swing takes few steps, so a short look ahead will do
    running = 0.0  # R, for each copy
    obs_stats = return_stats = (0, torch.tensor(0.0), torch.tensor(1.0))

    def encode(self, obs):
        _, mean, var = self.obs_stats
        return ((obs - mean) / (var + 1e-8).sqrt()).clamp(-10, 10)

    def update(self, batch):
        returns = []
        for reward, first in zip(batch.reward, batch.first, strict=True):
            self.running = self.gamma * self.running * ~first + reward  # R restarts with an episode
            returns.append(self.running)
        self.return_stats = merge_moments(*self.return_stats, torch.cat(returns)[:, None])
        deviation = (self.return_stats[2] + 1e-8).sqrt()
        metrics = super().update(replace(batch, reward=batch.reward / deviation))
        self.obs_stats = merge_moments(*self.obs_stats, batch.obs.flatten(0, 1))
        return metrics


# %% [markdown]
# The bands behind this run come from the library's PPO, with both kinds of scaling and with neither.
# The plot shows raw returns: only the update sees scaled rewards. A random policy scores about
# −1,200, and a good one about −150.

# %% tags=["run"]
swings = rl.course.stored("06_pendulum")
swing_steps = chapter.size(100_000, quick=2_000)
pendulum = rl.make("Pendulum-v1", n=8)
scaled = ScaledPPO(pendulum, seed=7)
live = rl.plots.Live(study=swings, arms=["both scaled", "neither scaled"])
swing_history = rl.train(scaled, pendulum, swing_steps, watch=[live])

# %%
chapter.expect(
    "Mean return of the last 40 episodes",
    swing_history["episode_return"].recent(40),
    at_least=-600,
    otherwise="Some seeds find the swing late. Train on for another 50,000 steps.",
)
rl.play(scaled, pendulum, seed=0, max_steps=chapter.size(100, quick=3))

# %% [markdown]
# Which of the two mattered? The study has an arm for each.

# %%
print(swings, "\n\nMean return during training:")
for arm in ("neither scaled", "observations only", "rewards only"):
    print(swings.compare("both scaled", arm, "episode_return"))

# %% [markdown]
# It was the rewards. Without their scaling, learning takes about twice as long, whatever we do to the
# observations. Scaling the observations makes no clear difference here, where they are already within
# a factor of 8 of each other. Keep it for tasks that mix, say, metres with millions.
#
# ## Schedules, and the library's PPO
#
# `rl.PPO` is what you have just built, with `normalize_obs` and `scale_reward` switched on. For
# continuous actions its defaults add three things: larger batches, a narrower first policy, and a brake,
# `target_kl`, which ends an update once the policy has moved that far. `PLAIN` takes them out again.
#
# Its hooks `advantage`, `policy_loss` and `value_loss` take your own functions. Its `lr`, `clip` and `lam` each
# take a number or a **schedule**: `Linear(start, end, steps)` moves in a straight line over that many
# env steps, and then stays at its end.
#
# - A **learning rate** that falls to 0 lets the policy settle, where a constant one keeps shaking it.
# - A **clip** that narrows has the same aim: large updates early, and careful ones late.
# - **λ** can rise from 0.1 to its final value. The hope is that a short trace gives a young, erratic
#   policy less noise. But chapter 04 argues the other way: a young critic is poor, and a low λ leans
#   on it. No benefit is established, so we will measure it.

# %%
PLAIN = {"horizon": 128, "minibatch_size": 256, "initial_log_std": 0.0, "target_kl": None}

# %% tags=["run"]
Linear = rl.schedules.Linear
ppo = rl.PPO(
    pendulum,
    seed=7,
    **PLAIN,
    gamma=0.95,
    lr=Linear(2e-3, 0, 100_000),
    clip=Linear(0.3, 0.1, 100_000),
    lam=Linear(0.1, 0.95, 50_000),
    advantage=gae,
    policy_loss=clipped_surrogate,
    value_loss=clipped_value_loss,
)
live = rl.plots.Live("episode_return", "lam", "kl")
ppo_history = rl.train(ppo, pendulum, swing_steps, watch=[live])
# %% [markdown]
# λ climbs for the first half of the run. The KL starts above CartPole's 0.01, with this larger
# learning rate and wider clip, and dwindles as they do. One run cannot tell us whether the λ schedule
# helped. The study can: its arm "λ schedule" differs from "both scaled" in that alone.

# %%
ax = rl.plots.bands(swings, arms=["both scaled", "λ schedule"])
rl.plots.show(ax, alt="Pendulum returns of five seeds with a constant λ, and five with a rising λ.")
print("During training:", swings.compare("λ schedule", "both scaled", "episode_return"))
print("At the end:     ", swings.compare("λ schedule", "both scaled"))

# %% [markdown]
# On this task the schedule does harm. Its runs learn next to nothing while λ is low, and catch up only
# later. By the end there is no clear difference. That is one task and one schedule, but it is a reason
# to leave λ constant until a study of your own says otherwise.
#
# ## Save, load and evaluate
#
# The observation statistics are as much a part of this policy as its weights, so `rl.save` stores
# them too, with the optimiser and the step count that the schedules run on. `rl.evaluate` leaves the
# statistics alone, takes the policy's most likely action, and reports raw returns.

# %% tags=["run"]
with tempfile.TemporaryDirectory() as folder:  # to keep the agent, give a path of your own
    rl.save(ppo, Path(folder) / "ppo.safetensors")
    loaded = rl.load(Path(folder) / "ppo.safetensors")

episodes = chapter.size(100, quick=1)
before, after = (rl.evaluate(each, pendulum, episodes, seed=0) for each in (ppo, loaded))
print("The loaded agent gets the same returns:", (before.returns == after.returns).all())
chapter.expect(
    "Mean return of the greedy policy",
    after.mean,
    at_least=-500,
    otherwise="This seed found the swing too late for its learning rate. Try another.",
)

# %% [markdown]
# The file holds no code, only the names of your hooks. The loaded agent can act anywhere. To train
# it further, hand them back. It also needs a new learning rate, since the old one has reached 0, and
# `rl.train` refuses to run at a rate of 0. `after` starts a schedule from a later step:
#
# ```python
# hooks = {"advantage": gae, "policy_loss": clipped_surrogate, "value_loss": clipped_value_loss}
# loaded = rl.load(path, **hooks)
# loaded.set_options(lr=Linear(3e-4, 0, 20_000, after=loaded.steps))
# rl.train(loaded, pendulum, 20_000)
# ```
#
# An agent of your own class is saved in the same way, with all that it keeps in attributes, such as
# `ScaledPPO`'s statistics. To load it, build one: `rl.load(path, into=ScaledPPO(pendulum, seed=7))`.
#
# ## A body that runs
#
# Nothing in your functions is about poles or pendulums. HalfCheetah is a body with six motors, in the
# physics engine MuJoCo. It sees 17 angles and speeds, and its reward is its forward speed, less a
# little for effort. A return of 3,000 is about 3 metres a second. Here your `gae` and your two losses teach
# it to run, in about a minute. (Where MuJoCo is not installed, the task is Pendulum once more.)

# %%
has_mujoco = rl.envs.can_make("HalfCheetah-v5")
task, floor = ("HalfCheetah-v5", 800) if has_mujoco else ("Pendulum-v1", -500)
CHEETAH = {
    "horizon": 128,
    "minibatch_size": 256,
    "gamma": 0.98,
    "target_kl": 0.04,
    "lr": rl.schedules.Linear(1e-3, 0, 245_760),
}

# %% tags=["run"]
track = rl.make(task, n=16)
yours = {"advantage": gae, "policy_loss": clipped_surrogate, "value_loss": clipped_value_loss}
cheetah = rl.PPO(track, seed=7, **CHEETAH, **yours)
laps = rl.train(cheetah, track, chapter.size(245_760, quick=2_000), watch=[rl.plots.Live()])

# %%
chapter.expect(
    "Mean return of the greedy policy",
    rl.evaluate(cheetah, rl.make(task), episodes=chapter.size(5, quick=1), seed=0).mean,
    at_least=floor,
    otherwise="Train again, with another seed.",
)
rl.play(cheetah, track, seed=0, max_steps=chapter.size(60, quick=3))

# %% [markdown]
# The gait is its own invention, and differs from seed to seed. Now and then a seed flips over, and learns
# to slide on its back. PPO improves the policy that it has, and every small change to that one is worse.
#
# ## Break it
#
# Back to `MyPPO` on CartPole, with two ways to lose the clip. The first is plain: set $\epsilon$ to
# infinity. The second looks harmless, even careful. It keeps the clip, but refreshes the "old"
# log-probabilities at the start of each epoch.
#
# **Predict first.** In the one-sample example, $p$ started at 0.2 and stopped at 0.24. With the
# refresh, where is it after four epochs? And what will each bug do to the KL of an update: double it,
# or more?

# %% tags=["nbval-check-output"]
p = 0.2
for epoch in range(1, 5):
    p = descend(p, p, 1.0, 0.2, steps=500, lr=0.002)[-1]  # the old policy is the present one
    print(f"after epoch {epoch}: p = {p:.3f}")


# %% tags=["run"]
def refreshing_epoch(agent, old):
    log_prob = agent.model.policy(old["x"]).log_prob(old["action"]).detach()
    run_epoch(agent, old | {"log_prob": log_prob})  # the record, with one entry replaced


bugs = {"no clip": {"clip": math.inf}, "refreshed": {"epoch": refreshing_epoch}}
axes = rl.plots.panels(*[("", "", bug) for bug in bugs], ("", "final return", "each seed"))
for ax, (bug, options) in zip(axes[:2], bugs.items(), strict=True):
    run = rl.train(MyPPO(env, seed=7, **options), env, steps)
    rl.plots.bands(study, "kl", arms=["PPO", bug], own={"your run, with the bug": run}, ax=ax)
    ax.set(yscale="log", ylabel="KL (nats)", ylim=(1e-4, 10))
rl.plots.scores(study, arms=["PPO", *bugs], ax=axes[2])
rl.plots.show(axes, alt="With either bug, the KL is many times PPO's, and most seeds end lower.")

# %%
for bug in bugs:
    factor = study.scores(bug, "kl").mean() / study.scores("PPO", "kl").mean()
    print(f"{bug}: {factor:.0f} times PPO's KL")
    print("    during training:", study.compare("PPO", bug, "episode_return"))
    print("    at the end:     ", study.compare("PPO", bug))

# %% [markdown]
# <details><summary>What happened</summary>
#
# With the refresh, the range is centred anew in each epoch, so the limits compound:
# $0.2 \cdot 1.2^4 \approx 0.415$. Over ten epochs a probability may grow sixfold, and the clip limits
# next to nothing.
#
# The first two panels have a log scale: with either bug, an update moves the policy nearly a hundred times
# as far, measured by the KL. The third shows what that does. The broken agents start *faster*,
# and may even reach 500, but single updates keep wrecking what they have learned. Averaged over
# training there is no clear difference, and yet over five seeds their final policies are clearly
# worse. A single run can still end on a high, so judged by its returns alone, either bug might
# have passed. The KL gives them away at the first update.
#
# </details>
#
# ## Questions
#
# **1.** With one epoch, and one minibatch that holds the whole batch, what does the clip do?
#
# <details><summary>Answer</summary>
#
# Nothing. The only gradient is taken at $\rho = 1$, inside the range, where the surrogate's gradient
# is A2C's. PPO is then A2C with standardised advantages. This gives a good test of any
# implementation: in the first minibatch of an update, every ratio must be 1.
#
# </details>
#
# **2.** A sample has $A = -2$ and $\rho = 3$, with $\epsilon = 0.2$. What is its loss? What if
# $A = +2$?
#
# <details><summary>Answer</summary>
#
# For $A = -2$ the scores are −6 and −2.4, so the loss is 6, and it has a gradient: a bad action has
# become more likely, and there is no cap on that. For $A = +2$ they are 6 and 2.4, so the loss is
# −2.4, with no gradient.
#
# </details>
#
# **3.** Your run shows a clip fraction of 0.5 and a KL of 0.2. What would you change? What if they
# were 0 and 0.00001?
#
# <details><summary>Answer</summary>
#
# In the first case the updates are far too large: lower the learning rate or the number of epochs,
# and check that the old log-probabilities stay fixed. In the second the policy hardly moves, so
# unless it is already good, raise the learning rate or take more steps on each batch.
#
# </details>
#
# **4.** We standardise observations, but only divide rewards. Why not subtract their mean too?
#
# <details><summary>Answer</summary>
#
# Dividing all rewards by a positive number keeps the best policy the best. Shifting them does not,
# if episodes can end. CartPole pays 1 at every step: subtract the mean, and every reward is 0, with
# no reason left to stay up.
#
# </details>
#
# **5.** If the ratio corrects for the old policy, why not keep all the old batches and train on them
# too?
#
# <details><summary>Answer</summary>
#
# It corrects only the actions. The states and the advantages belong to the old policy, and go stale
# as the new one moves away. The ratios also spread out, until a few samples carry all the weight.
# Reusing old data well takes other methods, which are the subject of chapters 08 to 11.
#
# </details>
#
# ## References
#
# - Schulman, Wolski, Dhariwal, Radford and Klimov (2017). [Proximal Policy Optimization
#   Algorithms](https://arxiv.org/abs/1707.06347). The clipped objective is in its section 3.
# - Engstrom et al. (2020). [Implementation Matters in Deep Policy Gradients: A Case Study on PPO and
#   TRPO](https://arxiv.org/abs/2005.12729). It finds that details which the paper leaves out account
#   for much of PPO's performance.
