# %% [markdown]
# # 30 · Flow policies
#
# Ask ten people to steer round a rock, and five will go left and five right. Chapter 21's Gaussian
# policy learns their mean, which goes straight into it. More data does not help, and neither does a
# larger network: the *shape* of the distribution is wrong. **How can a policy represent several
# good actions at once, and commit to one?**
#
# By the end you will be able to
#
# - recognise when cloning fails because the demonstrations are multimodal;
# - derive flow matching, which turns noise into actions and trains by plain regression;
# - sample from it with Euler steps, and say how it relates to a diffusion policy;
# - clone chunks of actions, as robot policies do.
#
# You need behaviour cloning and `rl.fit` from chapter 21. No reward is learned from here.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import math

import torch
from rlbook.envs.tasks import slalom
from rlbook.schedules import Linear

chapter = rl.course.Budget(budget)

# %% [markdown]
# A **flow policy** draws noise, and then pushes it along a learned **velocity field** until it has
# become an action. As the diagram shows, training never runs that process. It picks one point on a
# straight line from noise to a recorded action, and asks the network which way the line goes.

# %%
rl.course.diagram("30_flow")

# %% [markdown]
# ## A rock by hand
#
# In some state, half of the demonstrations steer −1 and half steer +1. Anything between −0.7 and
# +0.7 hits the rock. A distribution with several peaks is called **multimodal**.
#
# The Gaussian of highest likelihood has the data's mean and standard deviation, 0 and 1. Acting
# greedily, it always hits the rock. Sampling, it lands within ±0.7 in 52% of tries. It cannot do
# better, since a narrow Gaussian on one peak would give the other half of the data a likelihood
# near 0.
#
# Yet a simple rule does it: draw noise $\xi$ from a standard normal, and steer to its sign. A
# *nonlinear function of noise* can have any distribution. We need a way to learn that function.
#
# ## The slalom
#
# A boat drifts down a river, and the action moves it across. It must pass a rock and then a gate,
# three times over, to get a reward of 1. So the mean return is the share of successes. It sees its
# place across the river, and how far it is through the present section. The scripted pilot tosses a
# coin at each gate, for the side on which it will pass the next rock.


# %%
def rivers(n=10):
    return rl.make("rlbook/Slalom-v0", n)


def recorded(seed, episodes=200):
    pilot, source = slalom.Pilot(seed), "the script rlbook.envs.tasks.slalom.Pilot"
    return rl.demonstrate(pilot, rivers(), episodes, seed=seed, source=source)


# %%
def cloned(episodes, seed, epochs=400):
    agent = rl.BC(rivers(), seed=seed, hidden=(128, 128))
    lr = Linear(3e-3, 0, epochs * math.ceil(sum(map(len, episodes)) / 256))
    rl.fit(agent, episodes, epochs, lr=lr, progress=False)
    return agent


# %%
def draw_runs(ax, episodes):
    """Each episode's path over the course, with a cross where it crashed."""
    for time in range(slalom.STEPS + 1):
        for low, high in slalom.blocked(time):
            ax.plot([time, time], [low, high], color="black", linewidth=4, zorder=3)
    for episode in episodes:
        place = episode.obs[:, 0]
        ax.plot(place, color=rl.plots.COLORS[0], alpha=0.3, linewidth=1)
        if not episode.reward.any():
            ax.plot(len(episode), place[-1], "x", color=rl.plots.COLORS[1], zorder=4)


def runs_of(agent, **options):
    return rl.demonstrate(agent, rivers(), chapter.size(40, quick=2), seed=0, **options)


# %% tags=["run"]
data = recorded(seed=7, episodes=chapter.size(200, quick=10))
EPOCHS = chapter.size(400, quick=3)
gaussian = cloned(data, seed=7, epochs=EPOCHS)
runs = {"The pilot": data[:40], "Gaussian BC, greedy": runs_of(gaussian)}
runs["Gaussian BC, sampling"] = runs_of(gaussian, explore=True)
axes = rl.plots.panels(*[("step", "place across the river", name) for name in runs])
for ax, episodes in zip(axes, runs.values(), strict=True):
    draw_runs(ax, episodes)
rl.plots.show(axes, alt="The pilot goes round each rock. Its Gaussian clone hits one.")

# %% [markdown]
# Every demonstration succeeds. The greedy clone goes straight on from the start, and by the time
# that it has drifted to one side it is too late. Sampling gets some boats past a rock, but hardly
# any past all three.
#
# ## Flow matching
#
# Fix the state, and leave it out of the notation for now. Take noise $\xi \sim \mathcal{N}(0, I)$
# and, independently, an action $a$ from the data. Join them by a straight line, along which a
# **flow time** $t$ runs from 0 to 1:
#
# $$x_t = (1 - t) \, \xi + t \, a, \qquad \frac{dx_t}{dt} = a - \xi.$$
#
# Picture a cloud of such points, each on its own line. At $t = 0$ the cloud is the noise, and at
# $t = 1$ it is the data. A sampler cannot follow these lines, because it would have to know $a$.
# Many lines pass through one place $x$ at time $t$, so let it move with their *mean* velocity:
#
# $$v(x, t) = \mathbb{E}\big[\, a - \xi \mid x_t = x \,\big].$$
#
# Why is that enough? The density of a cloud changes only by the net flow of points in and out of
# each small region. That flow is the density times the mean velocity there, whichever point goes
# which way. So points that follow $v$ have the same distribution as $x_t$ at every time, and at
# $t = 1$ they have the data's.
#
# And a conditional mean is just what the squared error finds. This is **flow matching** (Lipman et
# al. 2022), with the state $s$ put back as a further input:
#
# $$L = \big\| v_\theta(s, x_t, t) - (a - \xi) \big\|^2, \qquad t \sim \mathrm{Uniform}(0, 1).$$
#
# So we still learn a mean, but one that depends on $x$. For the rock, Bayes' rule gives it exactly.
# Given $a$, the point $x_t$ is Gaussian with mean $t a$ and standard deviation $1 - t$. Weighing
# $a = +1$ against $a = -1$,
#
# $$\mathbb{E}[a \mid x_t = x] = \tanh \frac{t x}{(1 - t)^2}, \qquad v(x, t) = \frac{\mathbb{E}[a \mid x_t = x] - x}{1 - t}.$$
#
# At $t = 0$ the expected action is 0, and every point heads for the rock. As $t$ grows, the tanh
# steepens, and a point that is a little to one side is drawn to that side's peak. The diagram has
# the straight lines of training, which cross, and the curves that follow $v$, which never do.

# %%
rl.course.diagram("30_paths")

# %% [markdown]
# ### Write it: `flow_loss`
#
# Take the mean of the squared error over the action's $D$ entries.


# %%
def flow_loss(velocity, obs, action, noise, time):
    """One loss for each row [N]. `action` and `noise` are [N, D], and `time` [N, 1].

    `velocity(obs, point, time)` gives [N, D].
    """
    # BEGIN SOLUTION
    point = (1 - time) * noise + time * action
    return (velocity(obs, point, time) - (action - noise)).square().mean(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(flow_loss)

# %% [markdown]
# To act, we solve $dx/dt = v_\theta(s, x, t)$ from $x_0 = \xi$. **Euler's method** takes $K$ equal
# steps, each with the velocity at its start:
#
# $$x_{t + 1/K} = x_t + \frac{1}{K} \, v_\theta(s, x_t, t), \qquad t = 0, \, \tfrac1K, \, \dots, \, \tfrac{K - 1}{K}.$$
#
# ### Write it: `euler_path`
#
# `velocity` takes a time for each row, [N, 1], as in `flow_loss`.


# %%
def euler_path(velocity, obs, noise, steps):
    """The points [steps + 1, N, D] at the times 0, 1 / steps, ..., 1."""
    # BEGIN SOLUTION
    points = [noise]
    for step in range(steps):
        time = torch.full((len(noise), 1), step / steps)
        points.append(points[-1] + velocity(obs, points[-1], time) / steps)
    return torch.stack(points)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(euler_path)

# %% [markdown]
# With the rock's exact velocity, your sampler should split the noise by its sign.


# %% tags=["run", "nbval-check-output"]
def rock_velocity(obs, point, time):
    return ((time * point / (1 - time) ** 2).tanh() - point) / (1 - time)


noise = torch.tensor([[-2.0], [-0.3], [0.3], [2.0]])
for steps in (1, 2, 20):
    ends = euler_path(rock_velocity, None, noise, steps)[-1, :, 0]
    print(f"{steps:2} steps:", *(f"{end:z5.2f}" for end in ends))

# %% [markdown]
# ## Action chunks
#
# Each action now costs $K$ passes through the network. So let one draw give a **chunk**: the next
# $H$ actions, as one vector, which the agent then carries out without looking. That divides the
# cost by $H$.
#
# It also keeps a choice. If the state does not yet show which side was chosen, a policy that draws
# afresh at each step may go left, then right, and end in the middle. A chunk is all left or all
# right, because every chunk in the data was. The price is that the agent reacts to nothing until
# its chunk is used up.
#
# ### Write it: `action_chunks`
#
# Chunk $t$ starts with action $t$. Past the episode's end, repeat its last action. With the actions
# 1, 2, 3 and a length of 2, the chunks are (1, 2), (2, 3) and (3, 3).


# %%
def action_chunks(action, length):
    """From one episode's actions [T, D], a chunk for each step [T, length, D]."""
    # BEGIN SOLUTION
    index = torch.arange(len(action))[:, None] + torch.arange(length)
    return action[index.clamp(max=len(action) - 1)]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(action_chunks)

# %% [markdown]
# ## The policy
#
# > **Algorithm: flow policy with action chunks**
# >
# > To train, pair each recorded state $s$ with the chunk $a$ that starts there. For each minibatch:
# >
# > 1. Draw $\xi \sim \mathcal{N}(0, I)$ and $t \sim \mathrm{Uniform}(0, 1)$, afresh for each pair.
# > 2. Descend the squared error between $v_\theta(s, (1 - t) \, \xi + t a, t)$ and $a - \xi$.
# >
# > To act, whenever no action of the last chunk is left:
# >
# > 1. Draw $x = \xi$, and take $K$ Euler steps along $v_\theta(s, \cdot, \cdot)$.
# > 2. Carry out the $H$ actions in $x$, one at each env step.
#
# The chunk waits in the agent's memory, which the runner sets to zero when an episode ends. The
# factors of 4 help the network to learn sharp changes with the state and the time. A flow has no
# cheap greedy action, so this policy samples in evaluation too.


# %%
class FlowPolicy(rl.Agent):
    def __init__(self, env, seed, chunk=4, euler_steps=20):
        super().__init__(env, seed=seed)
        self.chunk, self.euler_steps = chunk, euler_steps
        self.size = chunk * self.spaces.n_actions
        with self.seeded():
            inputs = self.spaces.n_features + self.size + 1
            self.net = rl.nets.MLP(inputs, 128, 128, self.size, activation="relu")

    def velocity(self, obs, point, time):
        return self.net(torch.cat([4 * self.encode(obs), point, 4 * time], -1))

    def loss(self, rows):
        obs, chunk = rows
        noise = torch.randn(chunk.shape, generator=self.rng)
        time = torch.rand(len(chunk), 1, generator=self.rng)
        return flow_loss(self.velocity, obs, chunk, noise, time)

    def draw(self, obs):
        noise = torch.randn(len(obs), self.size, generator=self.rng)
        return euler_path(self.velocity, obs, noise, self.euler_steps)[-1]

    def act(self, obs, memory, *, explore):
        """The memory is a chunk, and then how many of its actions are left."""
        if memory is None:
            memory = torch.zeros(len(obs), self.size + 1)
        plan, left = memory[:, :-1], memory[:, -1]
        if (used_up := left == 0).any():
            plan[used_up] = self.draw(obs[used_up])
            left[used_up] = self.chunk
        action = plan[:, : self.spaces.n_actions]
        rest = plan.roll(-self.spaces.n_actions, -1)
        return action, torch.cat([rest, left[:, None] - 1], -1)


# %%
def fitted(episodes, seed, epochs=400, **options):
    agent = FlowPolicy(rivers(), seed, **options)
    obs = torch.cat([torch.tensor(episode.obs[:-1]) for episode in episodes])
    chunks = [action_chunks(torch.tensor(x.action), agent.chunk) for x in episodes]
    lr = Linear(1e-2, 0, epochs * math.ceil(len(obs) / 256))
    rl.fit(agent, (obs, torch.cat(chunks).flatten(1)), epochs, lr=lr, progress=False)
    return agent


def success(agent, seed, episodes=100, **options):
    return rl.evaluate(agent, rivers(), episodes, seed=seed, **options).mean


# %% tags=["run"]
policy = fitted(data, seed=7, epochs=EPOCHS)
ax = rl.plots.axes("step", "place across the river", "Your flow policy")
draw_runs(ax, runs_of(policy))
rl.plots.show(ax, alt="The flow policy passes each rock on one side or the other.")
TESTS = chapter.size(100, quick=2)
chapter.expect(
    "Share of successes",
    success(policy, seed=0, episodes=TESTS),
    at_least=0.8,
    otherwise="Do the boats aim between the two ways? Train for more epochs.",
)

# %%
rl.play(policy, rivers(1), seed=0, max_steps=chapter.size(24, quick=2))

# %% [markdown]
# ### Watch the noise become a plan
#
# Here are 60 draws at the start of the course. On the left, each curve is the first action of a
# chunk, against flow time. On the right, each chunk is drawn as the path that it would give, if we
# stopped the flow at that time.
#
# **Move the slider to answer this:** when is the side decided? Do the draws move away from the rock
# from the start?

# %% tags=["run"]
with torch.no_grad():
    noise = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    path = euler_path(policy.velocity, torch.zeros(60, 2), noise, steps=20)


def draw_flow(time=0.8):
    left, right = rl.plots.panels(("flow time", "first action"), ("step", "place"))
    step = round(20 * time)
    plans = torch.cat([torch.zeros(60, 1), slalom.SPEED * path[step].cumsum(-1)], -1)
    for side, color in ((1, rl.plots.COLORS[0]), (-1, rl.plots.COLORS[1])):
        ends_there = path[-1].sum(-1).sign() == side
        first = path[: step + 1, ends_there, 0]
        left.plot(torch.arange(step + 1) / 20, first, color=color, alpha=0.4)
        left.plot([time] * first.shape[1], first[-1], ".", color=color)
        right.plot(plans[ends_there].T, color=color, alpha=0.4)
    right.plot([4, 4], [-slalom.ROCK, slalom.ROCK], color="black", linewidth=4)
    left.set(xlim=(-0.02, 1.02), ylim=(-3, 3))
    right.set(xticks=range(5), ylim=(-1.1, 1.1))
    return left


rl.slider(
    draw_flow,
    time=(0.0, 1.0, 0.1),
    labels={"time": "flow time t"},
    alt="A cloud of noise contracts, and then splits into two ways round the rock.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# The side is fixed by the noise, at $t = 0$: the flow is deterministic, and the colours show where
# each draw will end. But it hardly shows until about halfway. At first every draw shrinks towards
# the mean action, as the formula said, and only then do the two groups part. On the left the
# colours overlap at first, since the side depends on all four entries of the noise.
#
# </details>
#
# ### Against cloning, and against the sampler's steps
#
# The stored study has five seeds, each with its own 200 demonstrations. All policies have layers of
# the same width, and the same number of gradient steps.

# %%
study = rl.course.stored("30_slalom")
left, right = rl.plots.panels(("", "share of successes"), ("Euler steps", ""))
rl.plots.scores(study, ax=left)
rl.plots.bands(study, "by steps", arms=study.arms[1:], ax=right)
right.set(xscale="log", ylabel="share of successes")
right.set_xticks([1, 2, 3, 5, 10, 20], [1, 2, 3, 5, 10, 20], minor=False)
rl.plots.show(left, alt="Flow policies succeed, given several Euler steps. BC fails.")
print(study.compare("chunks of 4", "Gaussian"))
for name, each in (("one σ", study), ("σ by state", rl.course.stored("30_widening"))):
    greedy, sampling = (each.scores("Gaussian", x).mean() for x in (None, "sampling"))
    print(f"Gaussian with {name}: {greedy:.2f} greedy, and {sampling:.2f} sampling")

# %% [markdown]
# **The flow policy succeeds in 98% of episodes, and the greedy Gaussian in none.** `rl.BC` has one
# $\sigma$ for all states, which is too small at a gate and too large elsewhere. A Gaussian that
# learns a $\sigma$ for each state does better when it samples, but still only reaches 31%.
#
# Ten Euler steps do nearly as well as twenty, and fewer than five do not. Chunks bring no gain in
# success here, because the boat's place shows its side after a single step. They only save passes
# through the network.
#
# ## Diffusion policies
#
# A **diffusion policy** (Chi et al. 2023) is the same idea in other coordinates. It too mixes a
# recorded chunk with noise, as $x_t = \alpha_t a + \sigma_t \xi$, and trains by squared error. Ours
# is the case $\alpha_t = t$, $\sigma_t = 1 - t$. The usual diffusion model has
# $\alpha_t^2 + \sigma_t^2 = 1$, counts time the other way, and predicts the noise. Those
# predictions carry the same information: on our lines, the expected noise and the expected action
# are
#
# $$\hat\xi = x_t - t \, v, \qquad \hat a = x_t + (1 - t) \, v.$$
#
# Its original sampler also adds fresh noise at each step. Chi et al. carry out only the first part
# of each chunk before they draw again, which is chapter 23's receding horizon.
#
# Why not chapter 24's mixture of Gaussians? For one action and two peaks it would do. But a robot's
# chunk has a hundred entries that depend on each other, and nobody knows its number of peaks. The
# flow's loss stays a plain regression. What we give up is a cheap $\ln \pi(a \mid s)$, which policy
# gradients need. A *weighted* regression still works, so chapter 29's advantage weights can improve
# a flow.
#
# ## Break it
#
# ### Take one step
#
# **Predict first.** The network is the same, and so is the noise. With a single Euler step, where
# do the boats go?
#
# ### Take the noise away
#
# For a Gaussian, setting the noise to zero gives the likeliest action. **Predict first.** Is that
# so here?


# %%
class Noiseless(FlowPolicy):
    def draw(self, obs):
        zeros = torch.zeros(len(obs), self.size)
        return euler_path(self.velocity, obs, zeros, self.euler_steps)[-1]


def variant(policy, kind=FlowPolicy, **options):
    changed = kind(rivers(), seed=0, chunk=policy.chunk, **options)
    changed.net = policy.net
    return changed


# %% tags=["run"]
broken = {"One step": variant(policy, euler_steps=1)}
broken["No noise"] = variant(policy, Noiseless)
axes = rl.plots.panels(*[("step", "place across the river", name) for name in broken])
for ax, (name, agent) in zip(axes, broken.items(), strict=True):
    draw_runs(ax, runs_of(agent))
    print(f"{name}: {success(agent, seed=0, episodes=TESTS):.2f} succeed")
rl.plots.show(axes, alt="With one Euler step, every boat hits the first rock.")

# %% [markdown]
# <details><summary>What happened</summary>
#
# One step gives $\xi + v(\xi, 0) = \xi + (\mathbb{E}[a] - \xi)$, which is the mean action. We have
# rebuilt the greedy Gaussian. The lines of training are straight, but the field's own paths curve,
# and a sampler needs enough steps to follow them.
#
# Zero is the likeliest *noise*, but it lies on the ridge between the two sides. For the exact rock,
# $v(0, t) = 0$, and it would stay there. A network's ridge is never exactly at 0, so the boats slip
# off it to one side, and nearly always the same one. With luck that is soon enough. Over the stored
# flow policies, the share that succeed runs from 0 to 1. Either way, the variety of the
# demonstrations is gone.
#
# </details>
#
# ## Summary
#
# - A Gaussian policy averages **multimodal** demonstrations, and the mean of good actions can be a
#   bad one.
# - **Flow matching** regresses a **velocity field** on $a - \xi$, at random points of straight
#   lines from noise to actions.
# - Following that field by **Euler's method** turns noise into actions with the data's
#   distribution. Too few steps bring back the mean.
# - An action **chunk** saves passes through the network and keeps a choice, but does not react.
# - A **diffusion policy** differs in how it mixes in the noise, and in what its network predicts.
#
# ## Review

# %%
rl.course.review("30")

# %% [markdown]
# ## Questions
#
# **1.** All the demonstrations take the same action, $a = 0.6$. What is $v(x, t)$, and how many
# Euler steps does it need?
#
# <details><summary>Answer</summary>
#
# Only one line passes through each $(x, t)$, so $v = (0.6 - x) / (1 - t)$, which is constant along
# it. One step is exact. Paths curve only where lines cross, so the steps that a policy needs grow
# with the variety in its data.
#
# </details>
#
# **2.** The pilot goes left nine times in ten. What share of the flow's draws go left? What does
# the greedy Gaussian do?
#
# <details><summary>Answer</summary>
#
# Nine in ten: the flow matches the whole distribution, and the ridge moves to that quantile of the
# noise. The Gaussian steers 0.8 of the way left, which clears our rock by hand. Averaging does most
# harm when the peaks are equally likely.
#
# </details>
#
# **3.** A fifth of the demonstrations crash. Will the flow policy do better than they did?
#
# <details><summary>Answer</summary>
#
# No. It is cloning, and a better model of the data copies its faults more faithfully. To do better
# it needs rewards: filter the episodes, or weight the loss by an advantage, as in chapter 29.
#
# </details>
#
# ## References
#
# - Lipman, Chen, Ben-Hamu, Nickel and Le (2022). [Flow Matching for Generative
#   Modeling](https://arxiv.org/abs/2210.02747). Our lines are its optimal transport paths, with no
#   noise left at the end.
# - Chi et al. (2023). [Diffusion Policy: Visuomotor Policy Learning via Action
#   Diffusion](https://arxiv.org/abs/2303.04137).
# - Zhao, Kumar, Levine and Finn (2023). [Learning Fine-Grained Bimanual Manipulation with Low-Cost
#   Hardware](https://arxiv.org/abs/2304.13705). Action chunking.
