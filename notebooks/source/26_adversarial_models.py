# %% [markdown]
# # 26 · Adversarial models
#
# Chapters 23 and 24 fitted a model to predict one step. But a model is used for whole episodes, and
# for tasks that nobody had in mind when the data was collected. A small one-step error promises
# neither. **Can an opponent, whose job is to find the model's faults, make it a better model?**
#
# This chapter builds two opponents. The first tries to tell the model's episodes from real ones. The
# second looks for the task on which the model gives the worst advice. By the end you will be able to
#
# - turn an env inside out, so that a dynamics model is an agent and TRPO can train it;
# - write a return, from samples, as a function of both the policy and the task;
# - differentiate through "train a policy until it is the best", without unrolling the training;
# - use that gradient to choose which task to practise next.
#
# You need chapter 04's matrix form, chapter 07's conjugate gradients, and chapters 21 to 23.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import gymnasium as gym
import numpy as np
import torch
from rlbook.schedules import Linear
from rlbook.trust_region import flat_gradient

chapter = rl.course.Budget(budget)
trace_matrix = rl.recall("trace_matrix")  # your own, from the saved notebooks of chapters 04 and 07
conjugate_gradients = rl.recall("conjugate_gradients")

# %% [markdown]
# ## A boat on a lake
#
# The state $s$ is a boat's position, and the action $a$ is how far its motor moves it. The water adds a
# current $c(s)$, and the waves add noise:
#
# $$s' = s + a + c(s) + \text{waves}.$$
#
# We know all of this but the current, so that is what a model has to learn. A **world** is any function
# from $(s, a)$ to $s'$, whether it is the real lake or a model of it.
#
# The policy has just two weights, its **aim** $\theta$. It steers half of the way there at each step,
# with some noise: $a \sim \mathcal{N}\big(\tfrac12 (\theta - s),\ 0.2^2\big)$.

# %%
LENGTH, GAIN, SIGMA, WAVES, FUEL = 10, 0.5, 0.2, 0.1, 0.1


def stream(s):
    """The real current. It flows south-east, and is strongest at (2.5, 2.5)."""
    return torch.exp(-(s - 2.5).square().sum(-1, keepdim=True) / 8) * torch.tensor([0.4, -0.4])


def lake_with(current):
    return lambda s, a, rng: s + a + current(s) + WAVES * torch.randn(s.shape, generator=rng)


def policy(aim, s):
    return rl.distributions.Gaussian(GAIN * (aim - s), torch.tensor(SIGMA).log())


lake = lake_with(stream)

# %% [markdown]
# An episode starts at the origin and lasts ten steps, with no discount. A **task** $\psi$ is a place to
# be, such as a fishing spot. The reward has a **control term**, which is the same in every task, and a
# **state term**, which holds the task:
#
# $$r_\psi = -0.1 \, \lVert a \rVert^2 - \lVert s' - \psi \rVert^2.$$
#
# `sail` moves many boats at once, and stores only the control term. `task_reward` adds the other, so
# one batch can be scored for any task. The best aim is not $\psi$ itself, but somewhere upstream of it.


# %%
def sail(world, aim, boats, seed, steps=LENGTH):
    """A Batch [steps, boats]. Every boat starts again from the origin after LENGTH steps."""
    rng, rows = torch.Generator().manual_seed(seed), []
    for t in range(steps):
        s = rows[-1][2] if t % LENGTH else torch.zeros(boats, *aim.shape)
        a = policy(aim, s).sample(rng)
        rows.append((s, a, world(s, a, rng)))
    s, a, reached = map(torch.stack, zip(*rows, strict=True))
    clock = (torch.arange(steps) % LENGTH)[:, None].expand(-1, boats)
    ends = {"first": clock == 0, "terminated": clock == LENGTH - 1, "truncated": clock < 0}
    return rl.Batch(obs=s, action=a, next_obs=reached, reward=-FUEL * a.square().sum(-1), **ends)


def task_reward(batch, task):
    return batch.reward - (batch.next_obs - task).square().sum(-1)


def value(world, aim, task, boats, seed=0):
    """The mean return. Given aims and tasks [K, 2], it is [K]."""
    return task_reward(sail(world, aim, boats, seed), task).sum(0).mean(0)


# %%
SPOT, SHORE = torch.tensor([2.0, 2.0]), 3.0


def square_grid(side):
    return torch.cartesian_prod(*[torch.linspace(-SHORE, SHORE, side)] * 2)


ax, places = rl.plots.axes("east", "north", size=(4.8, 4.4)), square_grid(13)
ax.quiver(*places.T, *stream(places).T, color=rl.plots.GREY, scale=1, scale_units="xy", minlength=0)
fleet = sail(lake, SPOT, boats=5, seed=0)
tracks = torch.cat([fleet.obs[:1], fleet.next_obs])
ax.plot(*tracks.unbind(-1), ".-", color=rl.plots.COLORS[0], linewidth=0.8, markersize=3)
ax.plot(*SPOT, "*", color=rl.plots.COLORS[1], markersize=14, label="aim")
ax.set(aspect="equal", xlim=(-3.2, 3.6), ylim=(-3.2, 3.2))
ax.legend(loc="lower left")
rl.plots.show(
    ax, alt="Five boats aim into a current in the north-east, and end south-east of the aim."
)

# %% [markdown]
# The arrows show the current, to scale. These five boats aim at the star, and the stream holds them
# well to the south-east of it. The south-west of the lake is calm.
#
# ## A small error, many times
#
# Take a boat on a line, which is paid its position at each step. Its model has one fault: it believes
# in a current of $\epsilon = 0.01$ that is not there. If nobody steers, the model's boat is off by
# 0.01, then 0.02, then 0.03. After $T$ steps, the return is off by $\epsilon \, T (T + 1) / 2$. That
# is 0.55 for ten steps, and 50.5 for a hundred. The difference between a policy's value in the model
# and in the real world is the model's **value error**.
#
# Now suppose that we could hold the model to another standard: the *positions that it visits* are
# right to within $\epsilon$. Then the value error is at most $\epsilon T$. Xu, Li and Yu prove
# bounds of these two shapes, with the horizon $1 / (1 - \gamma)$ in place of $T$. Fitting single
# steps is behaviour cloning of the env, and its bound grows with the square of the episode's
# length. Matching the distribution of visited steps is GAIL, and its bound grows linearly.
#
# A bound is a worst case. A policy that steers a share $k$ of the way back at each step turns an
# error $e$ into $(1 - k) \, e + \epsilon$. **Move the slider to answer this:** with our policy's
# $k = 0.5$, which of the two shapes does the one-step model follow?


# %%
def compounded(k, steps, epsilon=0.01):
    """The value error after 1, 2, ... steps."""
    return (epsilon * (1 - k) ** torch.arange(steps)).cumsum(0).cumsum(0)


def draw_compounding(k=0.0):
    ax, steps = rl.plots.axes("steps in an episode", "value error"), torch.arange(1, 101)
    ax.plot(steps, compounded(k, 100), label="each step is off by ε")
    ax.plot(steps, 0.01 * steps, "--", label="each position is off by ε")
    ax.set(ylim=(0, 10))
    return ax


rl.slider(
    draw_compounding,
    k=(0.0, 1.0, 0.05),
    alt="With no steering, an error in each step makes a parabola, and one in each position a line.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# The line. The error in the position levels off at $\epsilon / k$, so 100 steps give 11 times the value
# error of 10 steps. With no steering they give 92 times. Feedback stops errors from compounding. Keep
# that in mind when you guess which method will win on the lake.
#
# </details>
#
# ## The model as an agent
#
# To use GAIL on a model, freeze the policy and swap the roles. We call the result the **flipped env**.
#
# | | the lake | the flipped env |
# |---|---|---|
# | the agent | the policy | the model |
# | it observes | $s$ | $(s, a)$ |
# | it chooses | $a$ | $s'$ |
# | the env answers with | $s'$, from the water | $a'$, from the frozen policy |
# | the expert | | the real lake |
#
# GAIL's discriminator sees an observation and an action. Here that makes it $D(s, a, s')$, the chance
# that a transition is real. Nothing in the library has to change.
#
# A new Gaussian policy has a mean of 0 and a deviation of 1, which would be a wild guess at $s'$. So
# the agent names $s'$ by a **push** $z$, the part that the water adds: $s' = s + a + 0.25 \, z$. It
# then starts as a lake with no current and rough waves.
#
# The next observation is $(s', a')$, so a step must draw the **next action** at once, and record it.
# The critic's $V(s', a')$ needs it, and it is the action that the model must answer on its next turn.
#
# ### Write it: `flipped_step`


# %%
def flipped_step(obs, push, scale, steer):
    """The next observation [4], from the arrays obs = (s, a) and push [2]. `steer(s)` draws an a."""
    # BEGIN SOLUTION
    reached = obs[:2] + obs[2:] + scale * push
    return np.concatenate([reached, steer(reached)])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(flipped_step)

# %% [markdown]
# The frozen policy aims at the star, and its task is to be there. The flipped env never calls the lake.
# It pays the *boat's* reward, which the model must not pursue. But it is useful to watch: the model's
# `episode_return` is then its own opinion of the policy's value.

# %%
SCALE = 0.25


class Flipped(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    spot = SPOT.numpy()

    def steer(self, s):
        return GAIN * (self.spot - s) + SIGMA * self.np_random.standard_normal(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = np.zeros(2, np.float32)
        self.obs = np.concatenate([start, self.steer(start)])
        return self.obs, {}

    def step(self, push):
        a, self.obs = self.obs[2:], flipped_step(self.obs, push, SCALE, self.steer)
        miss = self.obs[:2] - self.spot
        return self.obs, -float(FUEL * a @ a + miss @ miss), False, False, {}


# %% [markdown]
# The demonstrations are real episodes, retold from the water's side. An episode of $T$ steps has
# $T + 1$ observations, so it needs $T + 1$ actions of the boat. The last one is drawn, but never
# taken.
#
# ### Write it: `flipped_episode`


# %%
def flipped_episode(states, actions, scale):
    """Observations [T + 1, 4] and pushes [T, 2], from the arrays states and actions [T + 1, 2]."""
    # BEGIN SOLUTION
    pushes = (states[1:] - states[:-1] - actions[:-1]) / scale
    return np.concatenate([states, actions], -1), pushes
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(flipped_episode)


# %%
def logbook(seed, boats=50):
    batch = sail(lake, SPOT, boats, seed)
    unused = policy(SPOT, batch.next_obs[-1:]).sample(torch.Generator().manual_seed(seed + 1000))
    states, actions = torch.cat([batch.obs, batch.next_obs[-1:]]), torch.cat([batch.action, unused])
    by_boat = (x.transpose(0, 1).numpy() for x in (states, actions, task_reward(batch, SPOT)))
    episodes = [
        rl.episodes.Episode(*flipped_episode(s, a, SCALE), reward, False, "the lake")
        for s, a, reward in zip(*by_boat, strict=True)
    ]
    return rl.Episodes(Flipped(), episodes)


# %% [markdown]
# Both methods get the same 50 real episodes, and the same Gaussian network. One-step regression is
# `rl.BC` on them. The adversarial model is `rl.TRPO`, with the env's reward switched off and a
# discriminator's in its place. Its steps are all imagined, so they cost no real data. The trust region
# shrinks over the run, to let the two players settle.


# %%
def regression(data, seed, epochs=300):
    model = rl.BC(data.spaces, seed=seed, hidden=(32,), lr=Linear(3e-2, 0, 600))
    rl.fit(model, data, epochs, progress=False)
    return model


def adversarial(data, seed, steps=100_000, env_reward=None, **watching):
    env = rl.make(Flipped, 50, max_episode_steps=LENGTH)
    judge = rl.rewards.Discriminator(data, hidden=(32, 32), lr=3e-3)
    settings = {"hidden": (32,), "horizon": 20, "epochs": 2, "gamma": 0.9, "lam": 0.5}
    rewards, max_kl = {"env": env_reward, "judge": judge}, Linear(0.01, 1e-4, 100_000)
    model = rl.TRPO(env, seed=seed, rewards=rewards, max_kl=max_kl, **settings)
    rl.train(model, env, steps, **watching)
    return model


# %% tags=["run"]
data, steps = logbook(seed=7), chapter.size(100_000, quick=1_000)
print(data)
models = {
    "regression": regression(data, 7, chapter.size(300, quick=5)),
    "adversarial": adversarial(
        data, 7, steps, watch=[rl.plots.Live("episode_return", "judge/accuracy")]
    ),
}

# %% [markdown]
# On the left, the model's opinion of the policy swings, and then settles near the mean return of the
# real episodes, although it is never paid for that. On the right, the discriminator's accuracy swings
# too, and falls towards a half, which is guessing.
#
# To measure the value error, we turn each agent back into a world, and sail many boats in it. We also
# ask about a policy that neither model has seen, which aims at the opposite corner.


# %%
def as_world(model):
    def world(s, a, rng):
        push = model.model.policy(model.encode(torch.cat([s, a], -1))).sample(rng)
        return s + a + SCALE * push

    return world


@torch.no_grad()
def value_error(model, spot=SPOT, boats=20_000):
    return float(value(as_world(model), spot, spot, boats) - value(lake, spot, spot, boats))


# %% tags=["run"]
many = chapter.size(20_000, quick=200)
print(f"The frozen policy's real value: {value(lake, SPOT, SPOT, many):.2f}")
for name, model in models.items():
    own, other = value_error(model, SPOT, many), value_error(model, -SPOT, many)
    print(f"{name:12} value error {own:+.2f}, and for the other policy {other:+.2f}")
chapter.expect(
    "Size of the adversarial model's value error",
    abs(value_error(models["adversarial"], SPOT, many)),
    at_most=2.0,
    otherwise="The two players may not have settled. Look at the curves above, and try another seed.",
)

# %%
imitation, arm = rl.course.stored("26_imitation"), "a dot per seed"
axes = rl.plots.panels(
    *[(arm, "size of the value error", x) for x in ("frozen policy", "other policy")]
)
for ax in axes:
    rl.plots.scores(imitation, ax.get_title(), ax=ax).set_ylim(0)
    print(f"{ax.get_title()}:", imitation.compare("adversarial", "regression", ax.get_title()))
rl.plots.show(
    axes, alt="Both models' value errors are small for the frozen policy, and larger for the other."
)

# %% [markdown]
# Neither method wins. Over five stored seeds, both miss the frozen policy's value of about −10.6 by
# 0.14 on average. The adversarial model never saw a target for any step, and yet it ties with
# regression. But it took 100,000 imagined steps, where regression took 600 gradient steps. With ten
# steps and feedback, there was little compounding for it to cure.
#
# The right panel, with its wider scale, holds the larger lesson. For the other policy, both mean errors
# are about seven times as large, and a seed's error is a matter of luck. No loss can teach a model about
# water that is not in its data.
#
# ## The gap
#
# The second opponent chooses where the data comes from. All tasks share one lake, so a model that is
# good enough could solve a new task with no real steps at all: train a policy in the model, and
# launch it. Write $J(\theta, \psi)$ for the real value and $\hat J(\theta, \psi)$ for the model's.
# Two policies matter:
#
# $$\theta^\star(\psi) = \arg\max_\theta J(\theta, \psi), \qquad
# \hat\theta(\psi) = \arg\max_\theta \hat J(\theta, \psi).$$
#
# The **gap** is what we really lose by trusting the model:
#
# $$L(\psi) = J(\theta^\star, \psi) - J(\hat\theta, \psi).$$
#
# Lin, Thomas, Yang and Ma want the model whose largest gap is smallest. Their method, AdMRL, takes
# turns. The model learns from real episodes of one task, and then the task takes a step *up* the
# gradient of $L$.
#
# ### One step by hand
#
# A boat on a line makes one move, $a = \theta$, and is paid $-(s' - \psi)^2$. The model says
# $s' = a$. The real motor is twice as strong, so $s' = 2a$. Then $\hat\theta = \psi$, and the boat
# overshoots to $2\psi$. The best policy, $\theta^\star = \psi / 2$, would have lost nothing. So
# $L = \psi^2$, and at $\psi = 1$ its slope is 2: tasks further out are worse.
#
# Now hold both policies still, and move only the target. The best boat stands on it, where the slope
# of its reward is 0. The other stands at 2, and a target that moves out comes *closer* to it. This
# gives a slope of $-2$, which has the wrong sign. It misses that the model's policy would move too.
#
# ### The gradient
#
# The chain rule has four terms, but one is zero: $\theta^\star$ is at a maximum of $J$, so a small
# move of it changes nothing. $\hat\theta$ is at a maximum of $\hat J$, and not of $J$, so its term
# stays:
#
# $$\frac{dL}{d\psi} =
# \underbrace{\frac{\partial J}{\partial \psi}\Big|_{\theta^\star} -
# \frac{\partial J}{\partial \psi}\Big|_{\hat\theta}}_{\text{direct}}
# \; \underbrace{- \; \Big(\frac{d\hat\theta}{d\psi}\Big)^{\!\top} g}_{\text{implicit}}, \qquad
# g = \frac{\partial J}{\partial \theta}\Big|_{\hat\theta}.$$
#
# Here $g$ is the real policy gradient of the model's policy. And how does $\hat\theta$ move? We have
# no formula for it, only a condition: $\partial \hat J / \partial \theta = 0$ at $\hat\theta(\psi)$,
# for every $\psi$. Differentiate that condition, which is the **implicit function theorem**:
#
# $$H \, \frac{d\hat\theta}{d\psi} + M = 0, \qquad H = \frac{\partial^2 \hat J}{\partial \theta^2}, \qquad
# M = \frac{\partial^2 \hat J}{\partial \theta \, \partial \psi}.$$
#
# The Hessian $H$ is symmetric, so the **implicit term** is $M^\top x$, where $H x = g$. In the example,
# $H = -2$, $M = 2$ and $g = -4$. So $x = 2$, the implicit term is 4, and $-2 + 4 = 2$, as it should be.
#
# ### Write it: `implicit_term`
#
# As in chapter 07, no matrix is ever formed. Let $u = \partial \hat J / \partial \theta$, with its
# graph kept. Then $H v$ is the gradient of $u \cdot v$ with respect to $\theta$, and $M^\top x$ is
# the gradient of $u \cdot x$ with respect to $\psi$. `flat_gradient(output, [tensor],
# create_graph=...)` takes each of them.
#
# Conjugate gradients needs a positive definite matrix, one that curves upwards in every direction. At a
# maximum $H$ curves downwards, and an estimate of it may curve both ways. But $H H$ will do, since
# $v^\top H H v = \lVert H v \rVert^2$. So solve $H H x = H g$, which has the same solution, with one
# iteration for each entry of $\theta$.


# %%
def implicit_term(g, imagined, theta, task, solve):
    """Mᵀ H⁻¹ g, shaped like `task`. `imagined(theta, task)` is Ĵ.

    `theta` and `task` already require gradients. `solve(product, b, iterations)` is conjugate
    gradients, where `product(v)` is the matrix times v.
    """
    # BEGIN SOLUTION
    u = flat_gradient(imagined(theta, task), [theta], create_graph=True)

    def hessian(v):
        return flat_gradient(u @ v, [theta])

    x = solve(lambda v: hessian(hessian(v)), hessian(g), len(theta))
    return flat_gradient(u @ x, [task])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(implicit_term)

# %% [markdown]
# `gap_gradient` is the whole formula. It takes three value functions of $(\theta, \psi)$, each of
# which needs to be right only near one policy: $J$ near $\theta^\star$, $J$ near $\hat\theta$, and
# $\hat J$ near $\hat\theta$.


# %%
def gap_gradient(best, real, imagined, best_aim, aim, task):
    """The direct and the implicit term of dL/dψ."""
    aim, task = aim.detach().requires_grad_(), task.detach().requires_grad_()
    got = real(aim, task)
    direct, g = flat_gradient(best(best_aim, task) - got, [task]), flat_gradient(got, [aim])
    return torch.stack([direct, implicit_term(g, imagined, aim, task, conjugate_gradients)])


def one_move(motor):
    return lambda theta, task: -(motor * theta - task).square().sum()


# %% tags=["run", "nbval-check-output"]
one = torch.ones(1)
direct, implicit = gap_gradient(one_move(2), one_move(2), one_move(1), one / 2, one, one)
print(f"direct {direct.item():+.2f}, implicit {implicit.item():+.2f}")

# %% [markdown]
# ## A value that we can differentiate
#
# On the lake we have no formula for $J$, only batches of steps. We need to turn a batch into a
# function of $(\theta, \psi)$ whose first and second derivatives are right on average. That takes
# three pieces.
#
# ### Write it: `episode_marks`
#
# $J$ is the mean return of whole episodes, but a batch stops where its horizon does. Ours will have
# 32 steps: three episodes, and two steps of a fourth. That stub has not paid its costs yet, and would
# flatter the policy. So **mark** the first row of each episode that also ends within the batch.
#
# Write it for any batch. A runner's may begin in the middle of an episode. It may also abandon one,
# and then a `first` row comes with no `last` before it. The marks are the starts of chapter 21's
# `episode_spans`.


# %%
def episode_marks(first, last):
    """True [T, B] on the first row of each complete episode, from the bools first and last [T, B]."""
    # BEGIN SOLUTION
    marks, ends = torch.zeros_like(first), torch.zeros_like(first[0])
    for t in reversed(range(len(first))):
        ends = ends | last[t]  # does the episode of row t end in this batch?
        marks[t], ends = first[t] & ends, ends & ~first[t]
    return marks
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(episode_marks)

# %% [markdown]
# ### Write it: `matrix_advantages`
#
# So far an advantage has been a constant. Now it depends on the task, through the rewards, and $M$
# needs that gradient. Chapter 04's matrix form gives it in one product. With no discount and
# $\lambda = 1$, the matrix $C$ has a 1 at $[t, k]$ if row $k$ is row $t$, or comes later in the same
# episode. It does not depend on the task, and our boats keep in step, so one matrix serves for all:
#
# $$G(\psi) = C \, r_\psi, \qquad A(\psi) = G(\psi) - b(\psi).$$
#
# The baseline $b$ is each row's mean return over the $B$ boats, of which there must be many. Do not
# detach it, since it must cancel noise in the derivatives too. Do not standardise the result either:
# this time its size matters.


# %%
def matrix_advantages(reward, matrix):
    """The returns G and the advantages A, each [T, B], from reward [T, B] and C [T, T]."""
    # BEGIN SOLUTION
    returns = matrix @ reward
    return returns, returns - returns.mean(1, keepdim=True)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(matrix_advantages)

# %% [markdown]
# ### Write it: `episode_surrogate`
#
# The policy enters by importance sampling. Let $\rho_t$ be chapter 06's ratio of $\pi_\theta$ to the
# policy that sailed. A reward depends on every action of its episode so far, so its weight is the
# product $w_t = \rho_0 \cdots \rho_t$, and $J$ is the mean of $\sum_t w_t r_t$. Put in
# $r_t = G_t - G_{t+1}$, and collect the terms of each $G_t$, with $w_{-1} = 1$:
#
# $$\sum_t w_t r_t = G_0 + \sum_t (w_t - w_{t-1}) \, G_t.$$
#
# Whatever came before, $\rho_t$ has a mean of 1, and so $w_t - w_{t-1}$ has a mean of 0. A baseline
# therefore changes nothing on average, and we may put $A_t$ for $G_t$ in the sum. With $n$ marks in the
# batch,
#
# $$J(\theta, \psi) \approx \frac{1}{n} \sum_{\text{complete episodes}}
# \Big[ G_0(\psi) + \sum_t \big(w_t(\theta) - w_{t-1}(\theta)\big) \, A_t(\psi) \Big].$$
#
# At the policy that sailed, every $w$ is 1. There the value is the mean return, and the slope in
# $\theta$ is the usual policy gradient. Unlike TRPO's surrogate, it also has the right second
# derivatives.
#
# $C$ sums over an episode's later rows, so its transpose sums over the earlier ones.
# $C^\top \ln \rho$ is $\ln w$. Each episode starts again from $w_{-1} = 1$, so get $w_{t-1}$ as
# $w_t / \rho_t$, and not from the row above. And $C^\top$ times `marks.float()` is 1 on every row of a
# complete episode, and 0 on the others.


# %%
def episode_surrogate(log_ratio, returns, advantage, matrix, marks):
    """The estimate of J, one number. `matrix` is C [T, T], and the others are [T, B]."""
    # BEGIN SOLUTION
    log_w, complete = matrix.T @ log_ratio, matrix.T @ marks.to(matrix.dtype)
    change = log_w.exp() - (log_w - log_ratio).exp()
    return (marks * returns + complete * change * advantage).sum() / marks.sum()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(episode_surrogate)


# %%
def estimated(batch, surrogate=episode_surrogate):
    """J(θ, ψ) from a batch. Call it with the aim that sailed, and take derivatives there."""
    matrix = trace_matrix(1.0 - batch.last[:, 0].float())
    marks = episode_marks(batch.first, batch.last)

    def estimate(aim, task):
        log_prob = policy(aim, batch.obs).log_prob(batch.action)
        returns, advantage = matrix_advantages(task_reward(batch, task), matrix)
        return surrogate(log_prob - log_prob.detach(), returns, advantage, matrix, marks)

    return estimate


# %% [markdown]
# It remains to find the policies. The implicit term does not care how, as long as they are at a
# maximum. Our models are differentiable, so `train_in` simply climbs the gradient of the imagined
# return, through the model. A `trial` trains in a model and then sails in a world. `sampled_gradient`
# needs two trials, and a third batch, which is imagined and so can be larger.

# %%
HORIZON = 32


def train_in(model, task, boats, seed=0):
    aim = task
    for _ in range(15):
        aim = aim.detach().requires_grad_()
        aim = aim + 0.05 * torch.autograd.grad(value(model, aim, task, boats, seed).sum(), aim)[0]
    return aim.detach()


def trial(model, world, task, boats, seed):
    aim = train_in(model, task, boats, seed)
    return aim, sail(world, aim, boats, seed + 1, HORIZON)


def sampled_gradient(model, task, model_trial, best_trial, seed):
    (aim, real), (best_aim, best) = model_trial, best_trial
    imagined = sail(model, aim, 4 * real.shape[1], seed + 2, HORIZON)
    return gap_gradient(*map(estimated, (best, real, imagined)), best_aim, aim, task)


# %% [markdown]
# ## Against finite differences
#
# A wrong gradient would still move the task somewhere, and nobody would notice. So we test it where
# the truth is known. Let the current be linear, $c(s) = F s$, with one $F$ for the lake and another
# for the model. The mean position is then a matrix times the aim, $S_t \, \theta$, and the value is a
# quadratic:
#
# $$J(\theta, \psi) = -\theta^\top P \, \theta + 2 \, \psi^\top Q \, \theta - 10 \, \lVert \psi \rVert^2 - \text{constant}.$$
#
# $P$ and $Q$ are 2 × 2 matrices, which `LinearLake` adds up step by step, so this $Q$ is no action value.
# The constant comes from the noise, and drops out of the gap. The best aim is $P^{-1} Q^\top \psi$. So we
# can compute $L$ exactly, and take **finite differences**:
# $\big(L(\psi + h) - L(\psi - h)\big) / 2h$, along each axis. That uses none of your functions.


# %%
class LinearLake:
    def __init__(self, *flow):
        flow, eye = torch.tensor(flow), torch.eye(2).double()
        self.world, mean, self.p, self.q = lake_with(lambda s: s @ flow.T), 0 * eye, 0, 0
        for _ in range(LENGTH):
            action = GAIN * (eye - mean)
            mean = mean + action + flow.double() @ mean
            self.p, self.q = self.p + mean.T @ mean + FUEL * action.T @ action, self.q + mean

    def value(self, aim, task):
        return -aim @ self.p @ aim + 2 * task @ self.q @ aim - LENGTH * task @ task

    def best(self, task):
        return torch.linalg.solve(self.p, self.q.T @ task)


TRUE, BELIEVED = LinearLake([0.15, -0.15], [0.05, -0.2]), LinearLake([-0.1, 0.1], [0.0, 0.0])


# %%
def finite_differences(task, h=1e-3):
    def gap(task):
        return TRUE.value(TRUE.best(task), task) - TRUE.value(BELIEVED.best(task), task)

    return torch.stack([gap(task + e) - gap(task - e) for e in h * torch.eye(2).double()]) / (2 * h)


def exact_terms(task):
    aims = TRUE.best(task), BELIEVED.best(task)
    return gap_gradient(TRUE.value, TRUE.value, BELIEVED.value, *aims, task)


def sampled_terms(task, boats, seed):
    task, worlds = task.float(), (BELIEVED.world, TRUE.world)
    trials = [trial(model, TRUE.world, task, boats, seed) for model in worlds]
    return sampled_gradient(BELIEVED.world, task, *trials, seed)


# %% tags=["run"]
degrees = torch.linspace(0, 360, chapter.size(13, quick=3)).double()
ring = 2 * torch.stack([degrees.deg2rad().cos(), degrees.deg2rad().sin()], -1)
truth, exact = (torch.stack([f(task) for task in ring]) for f in (finite_differences, exact_terms))
boats = chapter.size(2_000, quick=20)
sampled = torch.stack([sampled_terms(task, boats, 10 * i).sum(0) for i, task in enumerate(ring)])
found = {"exact values": exact.sum(1), "sampled": sampled, "direct term only": exact[:, 0]}

label = "direction of the task (degrees)"
axes = rl.plots.panels((label, "dL/dψ", "east"), (label, "dL/dψ", "north"))
for axis, ax in enumerate(axes):
    ax.plot(degrees, truth[:, axis], color=rl.plots.GREY, label="finite differences")
    for (name, slopes), style in zip(found.items(), ("o", "x", "^:"), strict=True):
        ax.plot(degrees, slopes[:, axis], style, fillstyle="none", label=name)
rl.plots.show(
    axes, alt="The whole gradient follows the finite differences. The direct term is far off."
)
errors = {name: (slopes - truth).norm() / truth.norm() for name, slopes in found.items()}
print("Relative error:", ", ".join(f"{name} {error:.1%}" for name, error in errors.items()))

# %%
chapter.expect(
    "Relative error of the sampled gradient",
    errors["sampled"],
    at_most=0.25,
    otherwise="If the exact values agree, look at the three functions that `estimated` calls.",
)

# %% [markdown]
# The tasks lie on a circle of radius 2, and each panel is one component of the gradient. With exact
# values, your formula matches the finite differences. The crosses come from the code that the search
# will use, with policies from `train_in` and 2,000 boats. They lie close to the truth.
#
# The direct term alone is no approximation to it. Its east component has the wrong sign nearly all
# the way round. The two terms are large and partly cancel, which is also why the estimate needs so
# many episodes.
#
# ## The search
#
# Back to the real lake. The model is refitted after every batch, so we use one that fits at once: a
# **chart**. Its current is a weighted sum of 225 small bumps, and the weights come from least
# squares, with a penalty on their size. Where no boat has been, it says that the water is calm.


# %%
def bumps(s):
    east, north = torch.exp(-4 * (s[..., None] - torch.linspace(-3.5, 3.5, 15)) ** 2).unbind(-2)
    return (east[..., :, None] * north[..., None, :]).flatten(-2)


class Chart:
    def __init__(self, xx=0.0, xy=0.0):
        self.xx, self.xy = xx, xy + torch.zeros(225, 2)
        self.weights = torch.linalg.solve(xx + 30 * torch.eye(225), self.xy)

    def __call__(self, s):
        return bumps(s) @ self.weights

    def plus(self, batch):
        """A new chart, from all the data so far and this batch."""
        x, y = (
            bumps(batch.obs).flatten(0, 1),
            (batch.next_obs - batch.obs - batch.action).flatten(0, 1),
        )
        return Chart(self.xx + x.T @ x, self.xy + x.T @ y)


# %% [markdown]
# Each round of AdMRL works on one task:
#
# 1. Train $\hat\theta$ in the model as it stands, and sail it on the real lake.
# 2. Add that batch to the model, train again and sail again. Do this twice. The model is now good for this
#    task, so the last policy stands in for $\theta^\star$.
# 3. Estimate the gradient of the gap, for the model of step 1. Move the task that way, and keep it on the lake.
#
# The gradient's size varies a great deal, so we use only its direction, and take a step of length 1.
# The rule for the next task is an argument, so that we can try others.


# %%
def search(rule, seed, rounds=10, boats=300):
    """The task of each round, and the chart before each round and after the last."""
    rng, tasks, charts = torch.Generator().manual_seed(seed), [torch.zeros(2)], [Chart()]
    for luck in torch.randint(2**31, (rounds,), generator=rng).tolist():
        task, chart, trials = tasks[-1], charts[-1], []
        for _ in range(3):  # one seed for all three, so that their noise cancels in differences
            trials.append(trial(lake_with(chart), lake, task, boats, luck))
            chart = chart.plus(trials[-1][1])
        terms = sampled_gradient(lake_with(charts[-1]), task, trials[0], trials[-1], luck)
        tasks.append(rule(task, *terms, rng).clamp(-SHORE, SHORE))
        charts.append(chart)
    return torch.stack(tasks[:-1]), charts


def ascend(task, direct, implicit, rng):
    return task + torch.nn.functional.normalize(direct + implicit, dim=0)


# %% tags=["run"]
sizes = chapter.size({"rounds": 10, "boats": 300}, quick={"rounds": 2, "boats": 10})
tasks, charts = search(ascend, seed=7, **sizes)
print("Tasks:", " ".join(f"({east:z.1f}, {north:z.1f})" for east, north in tasks))

# %% [markdown]
# The figure shades the chart's error, which is the distance between its current and the real one. The
# search never sees this map. **Move the slider to answer this:** does the task head for the strongest
# current, or for the largest error? When do the two differ?


# %%
def chart_error(chart, places):
    return (chart(places) - stream(places)).norm(dim=-1)


def draw_search(rounds=2):
    ax = rl.plots.axes("east", "north", size=(5.6, 4.4))
    error = chart_error(charts[rounds], square_grid(61)).view(61, 61).T
    look = {"cmap": "Oranges", "vmin": 0, "vmax": 0.6, "extent": (-SHORE, SHORE) * 2}
    ax.figure.colorbar(
        ax.imshow(error, origin="lower", **look), label="error of the chart's current"
    )
    ax.plot(*tasks.T, ":", color="black", clip_on=False, label="the whole search")
    ax.plot(*tasks[:rounds].T, "o-", clip_on=False, label="tasks so far")
    ax.plot(*tasks[rounds : rounds + 1].T, "k*", markersize=13, clip_on=False, label="next task")
    ax.legend(loc="lower left", fontsize=9)
    ax.grid(False)
    return ax


rl.slider(
    draw_search,
    rounds=list(range(len(charts))),
    alt="The tasks move north-east into the chart's largest errors, and leave a pale track behind.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# For the largest error, as far as the slope of the gap reveals it. At first the two are the same,
# since the empty chart is wrong by the whole current, and the tasks climb towards the heart of the
# stream. But each visit wipes out the error around it. Once the heart is charted, the task has little
# gradient to follow, and mostly lingers. An error that is left on the far side of a charted stretch
# does not pull on it: the search is local.
#
# </details>
#
# Is that better than luck? The stored study has two controls, with as many rounds and real steps. One
# takes **random steps** of the same length. The other draws **uniform tasks** from the whole lake. To
# score a chart, `gaps` trains in the real lake too, which no method may do.


# %%
def gaps(chart, tasks, boats=100):
    best, trusting = (train_in(world, tasks, boats // 5) for world in (lake, lake_with(chart)))
    return value(lake, best, tasks, boats) - value(lake, trusting, tasks, boats)


def wander(task, direct, implicit, rng):
    return task + torch.nn.functional.normalize(torch.randn(2, generator=rng), dim=0)


def anywhere(task, direct, implicit, rng):
    return SHORE * (2 * torch.rand(2, generator=rng) - 1)


# %%
before, after = (gaps(charts[i], square_grid(chapter.size(7, quick=2))).max() for i in (0, -1))
print(f"The worst gap on a grid of tasks, before the search: {before:.4g}")
chapter.expect(
    "And after it",
    after,
    at_most=4.0,
    otherwise="The search may have missed a part of the stream. Look at the last chart above.",
)

# %%
study, arms = rl.course.stored("26_search"), ["adversarial", "random steps", "uniform tasks"]
shown = {
    "first error at the task": "empty chart's error",
    "error at the task": "latest chart's error",
    "worst gap": "worst gap over 49 tasks",
}
axes = rl.plots.panels(*[("rounds done", label) for label in shown.values()])
for ax, metric in zip(axes, shown, strict=True):
    rl.plots.bands(study, metric, arms=arms, ax=ax)
rl.plots.show(axes, alt="Adversarial tasks go to the model's errors, and the worst gap falls fast.")
for metric in ("first error at the task", "error at the task", "final worst gap"):
    comparisons = (study.compare("adversarial", other, metric) for other in arms[1:])
    print(f"{shown.get(metric, metric)}:", *comparisons, sep="\n  ")

# %% [markdown]
# The first two panels measure the error at each round's task: that of the empty chart, and that of the
# latest one, before the boats go there. The bands run from the lowest seed to the highest. On the left,
# the adversarial tasks drift to where the model began most wrong, and neither control does. The middle
# panel follows the chart as it learns. For the first rounds, the adversary keeps finding errors, and over
# the whole run it meets twice as much error as random steps do. That pays off on the right. The worst gap
# falls from 8.5 to 1.7, where random steps leave 6.7.
#
# Uniform tasks leave 3.9, and five seeds show no clear difference from the adversary. They can jump,
# and on a lake of two dimensions, ten jumps often land in the stream. Try them first on a small
# family of tasks. Note the price, too: every round here sailed 28,800 real steps, because the
# gradient needs them.
#
# ## Break it
#
# ### Leave out the implicit term
#
# It takes a Hessian and a third batch, and the direct term is so simple. **Predict first.** The boats
# of a model that misses a current end up downstream of their task. Which way does the direct term
# move the task?


# %% tags=["run"]
def direct_only(task, direct, implicit, rng):
    return ascend(task, direct, 0, rng)


astray, _ = search(direct_only, seed=7, **sizes)
print("Tasks:", " ".join(f"({east:z.1f}, {north:z.1f})" for east, north in astray))
print("Final worst gap:", study.compare("direct only", "adversarial", "final worst gap"))

# %% [markdown]
# <details><summary>What happened</summary>
#
# Upstream, which is north-west, and out of the stream. With both policies held still, the way to hurt
# the model's boat is to move the task away from it. But the model's policy would move along with the
# task, and the direct term does not know that. In five stored seeds this rule leaves a worst gap of
# 8.0, hardly better than the empty chart's 8.5.
#
# </details>
#
# ### Use TRPO's surrogate
#
# Chapter 07 maximised the mean of $\rho_t A_t$, with no product of ratios. **Predict first.** On the
# linear lake, will it give the right slope in $\theta$? And the right curvature?


# %% tags=["run"]
def stepwise(log_ratio, returns, advantage, matrix, marks):
    return (log_ratio.exp() * advantage).sum() / marks.sum()


def slope_and_curvature(estimate, aim, task):
    """The first and second derivative in the aim's first weight."""
    aim = aim.clone().requires_grad_()
    slope = flat_gradient(estimate(aim, task), [aim], create_graph=True)[0]
    return slope.item(), flat_gradient(slope, [aim])[0].item()


at = torch.tensor([[0.5, 0.5], [0.0, 0.0]])  # an aim and a task
batch = sail(TRUE.world, at[0], many, seed=7)
for name, estimate, point in (
    ("exact", TRUE.value, at.double()),
    ("episode surrogate", estimated(batch), at),
    ("TRPO's surrogate", estimated(batch, stepwise), at),
):
    slope, curvature = slope_and_curvature(estimate, *point)
    print(f"{name:18} slope {slope:+.1f}   curvature {curvature:+.1f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# The slope is right, but the curvature is only a third of the truth. TRPO's surrogate changes one
# action at a time, and misses how changes at different steps add up. TRPO never minded, since it
# takes its curvature from the KL. The implicit term divides by this one, so it would come out far too
# large.
#
# </details>
#
# ### Let the model have the boat's reward
#
# Go back to the flipped env, and forget `"env": None`. The model is then paid by the boat as well as
# by the discriminator. **Predict first.** What sign will its value error have?

# %% tags=["run"]
flatterer = adversarial(data, 7, steps, env_reward=rl.rewards.EnvReward())
print(f"The discriminator's accuracy: {flatterer.history['judge/accuracy'].recent():.2f}")
chapter.expect(
    "Value error",
    value_error(flatterer, SPOT, many),
    at_least=2.0,
    otherwise="The discriminator held this run back. Try EnvReward(weight=3).",
)

# %% [markdown]
# <details><summary>What happened</summary>
#
# Positive: the model says that the policy is far better than it is. It controls the water, so it
# pushes the boat onto the star. The discriminator sees through that, but the least that it can pay is
# 0, and the boat pays more for the lie. A model must be paid only for looking real.
#
# </details>
#
# ## Questions
#
# **1.** The adversarial model is trained by TRPO, with a critic and a discount. Why not just move each
# predicted step towards a higher $D$?
#
# <details><summary>Answer</summary>
#
# That would ask only whether this step looks real, given where it starts. A push also decides where
# all the later steps start. With a return, the model is blamed now for drifting to places where real
# boats never go. That is the difference between matching steps and matching the distribution of
# visits.
#
# </details>
#
# **2.** Why does the search climb the gap? It would be simpler to look for the task with the lowest
# return.
#
# <details><summary>Answer</summary>
#
# A low return may be nobody's fault. The calm south-west corner is far from the start, so every
# policy does badly there, yet an empty chart gives nearly the best one. Real episodes there would
# teach nothing. Subtracting the best policy's value leaves only what a better model could win.
#
# </details>
#
# **3.** A lake has the same current everywhere, and its chart is empty. What are the two terms?
#
# <details><summary>Answer</summary>
#
# Its policy misses every task by the same amount, so the gap is the same everywhere, and its gradient
# is zero. The direct term is not zero, and points upstream. The implicit term cancels it exactly. The
# search follows the *growth* of the gap, and has nothing to follow on a plateau, however high.
#
# </details>
#
# **4.** Our episodes all have ten steps. Suppose that they ended at random times. Would the mean
# return of the marked episodes still be right?
#
# <details><summary>Answer</summary>
#
# Not quite. A long episode is more likely to be cut by the end of the batch, so the marked ones are
# too short on average. Use a horizon of many episodes, or let each one finish, as
# `Runner.collect_episodes` does. Each copy would also need a matrix $C$ of its own.
#
# </details>
#
# ## References
#
# - Xu, Li and Yu (2020). [Error Bounds of Imitating Policies and
#   Environments](https://arxiv.org/abs/2010.11876). The model as a second agent, and the two bounds. [Their
#   code](https://github.com/tianxusky/Code-for-Error-Bounds-of-Imitating-Policies-and-Environments) trains it
#   by TRPO on MuJoCo tasks, where the model learns the whole step and episodes are far longer than ours.
# - Lin, Thomas, Yang and Ma (2020). [Model-based Adversarial Meta-Reinforcement
#   Learning](https://arxiv.org/abs/2006.08875). The gap, and its gradient by the implicit function theorem and
#   conjugate gradients. [Their code](https://github.com/LinZichuan/AdMRL) has neural policies and models,
#   trains the policies by TRPO, and takes its baseline from a critic. It solves one system for each dimension
#   of the task, where this chapter solves one in all.
