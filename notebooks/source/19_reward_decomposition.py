# %% [markdown]
# # 19 · Reward decomposition
#
# A critic says that a state is worth 0.5. Is a modest reward certain, or is a large one likely, with
# a chance of disaster? One number cannot say. Yet most rewards are built as a sum of parts, such as
# progress, damage and fuel, and the env knows each part before it adds them up. **Can the critic
# keep them apart, and tell us what the agent expects?**
#
# It can, with one more output for each part. By the end you will be able to
#
# - split a value into the values of its parts, exactly and from samples;
# - fit those to a trained agent, without changing one bit of it;
# - add random actions to reach more states, and undo the bias that they bring;
# - step through an episode, and read what the agent expected at each step.
#
# You need chapters 00 to 06, above all the policy evaluation of 02 and the GAE of 04.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import copy
import io

import torch
from PIL import Image
from rlbook.envs.tasks.goal_and_fire import GoalAndFire
from rlbook.exploration import epsilon_mix
from rlbook.schedules import Linear

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## A fork by hand
#
# A goal pays $+1$ and a fire pays $-1$, and either ends the episode. At a fork you can **dash**,
# which reaches the goal at once three times in four, and otherwise the fire. Or you can **go round**,
# which pays nothing now and reaches the goal for certain on the next step. Let $\gamma = 0.5$, and keep
# two accounts:
#
# | | from the goal | from the fire | total |
# |---|---|---|---|
# | dash | $\tfrac34 \cdot 1 = 0.75$ | $\tfrac14 \cdot (-1) = -0.25$ | 0.5 |
# | go round | $0.5 \cdot 1 = 0.5$ | 0 | 0.5 |
#
# An ordinary critic sees only the last column, where the two actions are the same. One of them burns
# every fourth robot. No amount of training will bring that out, because the critic is already right.
#
# ## Values add up
#
# Let the reward be a sum of $K$ **components**, $r = r_1 + \dots + r_K$. A return is a weighted sum of
# rewards, and a value is the mean of a return. Both steps are linear, so
#
# $$V^\pi(s) = \mathbb{E}_\pi \Big[\sum_t \gamma^t \sum_k r_{k,t}\Big]
# = \sum_k \mathbb{E}_\pi \Big[\sum_t \gamma^t r_{k,t}\Big] = \sum_k V^\pi_k(s).$$
#
# Each $V^\pi_k$ is an ordinary value function, for a task that has the same moves and endings but pays
# only $r_k$. The sum holds as long as all of them use **the same policy and the same γ**. So chapter
# 02's linear system serves for all, with one right-hand side for each:
#
# $$(I - \gamma P_\pi) \, V^\pi_k = r_{\pi, k}.$$
#
# ### Write it: `component_values`
#
# As before, $P_\pi$ and $r_{\pi, k}$ are the tables averaged over the policy's actions, in float64.


# %%
def component_values(transition, rewards, policy, gamma):
    """V^π [S, K], from transition [S, A, S], rewards [S, A, K] and policy [S, A]."""
    # BEGIN SOLUTION
    chain, paid = ((policy[:, :, None] * table).sum(1) for table in (transition, rewards))
    return torch.linalg.solve(torch.eye(len(chain), dtype=chain.dtype) - gamma * chain, paid)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(component_values)

# %% [markdown]
# ## Goal and fire
#
# `GoalAndFire` is the fork as a grid. The short way from S to G runs along a fire, and the long way
# goes round a wall. One move in ten slips to the left or right. The env's `mdp` is the model of the
# whole reward, and `components` holds one for each part.
#
# We write both routes down as arrows. `exact` gives three columns, and this order holds for the whole
# chapter: total, goal, fire. The total is solved from its own model, so that we can check the sum.

# %%
GAMMA, PARTS = 0.9, ["goal", "fire"]
HEADS = ["total", *PARTS]
grid = GoalAndFire()
START, STATES = grid.starts[0], torch.arange(len(grid.cells))


def route(*rows):
    actions = torch.tensor(["^>v<".find(cell) % 4 for cell in "".join(rows)])
    return torch.eye(4, dtype=torch.float64)[actions]


short = route(">>>>v", "^###v", ">>>>G", "^^FF#")
long = route(">>>>v", "^###v", "^<>>G", "^<FF#")


def exact(policy, grid=grid, gamma=GAMMA):
    models = [grid.mdp, *(grid.components[name] for name in PARTS)]
    rewards = torch.stack([model.reward for model in models], -1)
    return component_values(models[0].transition, rewards, policy.double(), gamma)


# %% tags=["run"]
v = exact(short)
axes = rl.plots.panels(*[("", "", name) for name in HEADS], size=(9.6, 2.9))
for ax, column in zip(axes, v.T, strict=True):
    rl.plots.grid_values(grid, column, short, limit=1, ax=ax)
rl.plots.show(axes, alt="The short route's values. Only the lower cells have a fire value below 0.")
print("The parts add up to the total:", torch.allclose(v[:, 1] + v[:, 2], v[:, 0]))

# %% [markdown]
# These are the values of the short route. On the left, S is worth 0.62, and so, to within 0.001, is
# the cell two above it. The other panels tell them apart. The upper cell is far from the goal and safe. S is
# near the goal, and pays for that with a fire value of −0.09.
#
# The next figure splits the value of S under each route. **Move the slider to answer this:** at what
# slip would an agent that sees only the total not care which way it went?


# %%
def draw_routes(slip=0.1):
    ax = rl.plots.axes("reward", "exact value of S")
    for shift, name, policy in ((-0.2, "short route", short), (0.2, "long route", long)):
        value = exact(policy, GoalAndFire(slip=slip))[START]
        ax.bar_label(ax.bar(torch.arange(3) + shift, value, 0.4, label=name), fmt="{:z.2f}")
    ax.set(xticks=range(3), xticklabels=HEADS, ylim=(-0.5, 1))
    return ax


rl.slider(
    draw_routes,
    slip=(0.0, 0.4, 0.02),
    alt="The short route has the higher goal value, and the only fire value below 0.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Near 0.26. The cell below finds the place by halving the interval. There the totals are equal, and
# the parts are nothing alike. With $\gamma = 1$, the fire value is minus the chance of ending in the
# fire: over a quarter one way, and none the other.
#
# </details>

# %% tags=["nbval-check-output"]
low, high = 0.0, 0.4
for _ in range(20):
    tied = GoalAndFire(slip=(low + high) / 2)
    ahead = exact(short, tied)[START, 0] > exact(long, tied)[START, 0]
    low, high = (tied.slip, high) if ahead else (low, tied.slip)
for name, policy in (("short", short), ("long", long)):
    total, goal, fire = exact(policy, tied)[START]
    burns = -exact(policy, tied, gamma=1.0)[START, 2]
    print(f"slip {low:.3f}, {name:>5}: {total:.3f} = {goal:.3f} {fire:+z.3f}, burns {burns:z.0%}")

# %% [markdown]
# ## A head for each part
#
# Most tasks have no model, so the values must be learned. We give the critic $H = 1 + K$ outputs,
# or **heads** (chapter 05): one for the total, and one for each component. They share the hidden layer.
#
# The env reports the parts of each reward as `info["reward_components"]`, here a dict with the keys
# `"goal"` and `"fire"`. The runner checks that the parts sum to the reward, and stores them in
# `batch.extras`, as `"reward/goal"` and `"reward/fire"`, each $[T, B]$.
#
# ### Write it: `component_rewards`
#
# `names` holds the bare names, such as `"goal"`, with no `"reward/"` in front.


# %%
def component_rewards(reward, extras, names):
    """What each head is paid, [T, B, 1 + K]: the whole reward, then the K parts in `names`."""
    # BEGIN SOLUTION
    return torch.stack([reward] + [extras[f"reward/{name}"] for name in names], -1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(component_rewards)

# %% [markdown]
# Each head gets chapter 04's target, from its own reward and its own values:
#
# $$\delta_{k,t} = r_{k,t} + \gamma_t V_k(s'_t) - V_k(s_t), \qquad
# A_{k,t} = \delta_{k,t} + \gamma_t \lambda (1 - \text{last}_t) A_{k,t+1}, \qquad y_{k,t} = V_k(s_t) + A_{k,t}.$$
#
# The heads share the endings. `discount` is $\gamma_t$, which is 0 after a termination, and `last` stops
# the sum at the end of any episode. A fire ends the goal's future too.
#
# Take two steps that end in the fire, with $\gamma = \lambda = 0.5$:
#
# | head | rewards | values | $\delta$ | targets |
# |---|---|---|---|---|
# | total | 0, −1 | 0.4, 0.6 | −0.1, −1.6 | −0.1, −1 |
# | goal | 0, 0 | 0.6, 0.8 | −0.2, −0.8 | 0.2, 0 |
# | fire | 0, −1 | −0.2, −0.2 | 0.1, −0.8 | −0.3, −1 |
#
# GAE is linear too, so where the values add up, the targets do. The total had a shock of −1.6 on the
# last step. The parts say that half of it was the burn, and half was the goal that it lost.
#
# ### Write it: `component_targets`
#
# Mind the shapes. If there are as many copies as heads, a mask $[T, B]$ can broadcast against the wrong
# dimension with no error.


# %%
def component_targets(reward, value, next_value, discount, last, lam):
    """y [T, B, H], from reward, value and next_value [T, B, H]. discount and last are [T, B]."""
    # BEGIN SOLUTION
    delta = reward + discount[..., None] * next_value - value
    decay = (discount * lam * ~last)[..., None]
    advantage, tail = torch.empty_like(delta), 0.0
    for t in reversed(range(len(delta))):
        advantage[t] = tail = delta[t] + decay[t] * tail
    return value + advantage
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(component_targets)

# %% [markdown]
# The loss is the squared error of each head, summed, with the targets held constant:
#
# $$L = w \cdot \tfrac12 \sum_k (V_k - y_k)^2.$$
#
# Square first, and then sum. If the goal's head is 2 too high and the fire's is 2 too low, their sum is
# perfect, yet $L = 4 w$. The sample's weight $w$ is 1 until the next section.
#
# ### Write it: `component_loss`


# %%
def component_loss(value, target, weight):
    """One loss per sample [...], from value and target [..., H] and weight [...]."""
    # BEGIN SOLUTION
    return 0.5 * weight * ((value - target.detach()) ** 2).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(component_loss)

# %% [markdown]
# ## Random actions change the question
#
# A head learns only about the states that the policy visits, and a good policy visits few. We may well
# want to ask about the others. The usual cure is to replace the policy's action, with chance ε, by one
# drawn evenly from all $A$ actions. (Here $A$ is their number, and no advantage.) But then the policy
# that acts is no longer π. It is the **behaviour policy**
#
# $$\mu(a \mid s) = (1 - \epsilon) \, \pi(a \mid s) + \epsilon / A,$$
#
# which chapter 11's `epsilon_mix` computes, and the heads learn the values of
# whatever acts. Say that two actions end the episode and pay 1 and 0, and π takes them with chances
# 0.9 and 0.1. Its value is 0.9. With $\epsilon = 0.2$ the chances become 0.82 and 0.18, and a
# perfectly trained head says 0.82.
#
# The figure does this exactly for the short route. The left panel counts visits, which are values too:
# give each cell a component that pays 1 for a step taken from there, and set $\gamma = 1$.
#
# **Move the slider to answer this:** how large must ε be for a cell of the top row to get ten visits in
# 1,000 episodes? What has become of the value of S by then?


# %%
def draw_mixing(epsilon=0.1):
    left, right = rl.plots.panels(
        ("", "", "visits in 1,000 episodes"), ("reward", "exact value of S")
    )
    mixed, here = epsilon_mix(short, epsilon), torch.eye(len(STATES)).double()
    visits = component_values(grid.mdp.transition, here[:, None].expand(-1, 4, -1), mixed, 1.0)
    rl.plots.grid_values(grid, 1000 * visits[START], limit=100, ax=left)
    for shift, name, policy in ((-0.2, "π", short), (0.2, "μ", mixed)):
        bars = right.bar(torch.arange(3) + shift, exact(policy)[START], 0.4, label=name)
        right.bar_label(bars, fmt="{:z.2f}")
    right.set(xticks=range(3), xticklabels=HEADS, ylim=(-0.6, 0.9))
    return left


rl.slider(
    draw_mixing,
    epsilon=(0.0, 1.0, 0.05),
    labels={"epsilon": "ε"},
    alt="Random actions bring a few visits to the top row, but lower both parts of the value of S.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# About 0.2, where without random actions it gets one visit in 5,000 episodes. By then the total has
# fallen from 0.62 to 0.41, and the fire value has nearly doubled. Heads fitted to this data would
# report a reckless agent, and the recklessness would be ours.
#
# </details>
#
# Chapter 06's importance sampling can undo this. With $\lambda = 0$, a target depends on just one
# action. Weight its loss by $\rho = \pi(a \mid s) / \mu(a \mid s)$, and in each state the mean gradient is
# what it would be if π had chosen:
#
# $$\sum_a \mu(a \mid s) \, \rho \, \big(V_k(s) - y_k\big) = \sum_a \pi(a \mid s) \, \big(V_k(s) - y_k\big).$$
#
# So μ decides where we learn, and π what we learn. In the example the ratios are $0.9 / 0.82$ and
# $0.1 / 0.18$, and the weighted mean of the rewards is 0.9 again.
#
# ### Write it: `mixed_ratio`


# %%
def mixed_ratio(probs, action, epsilon):
    """ρ = π(a|s) / μ(a|s) for the actions [...] that μ took. `probs` [..., A] is π."""
    # BEGIN SOLUTION
    chance = probs.gather(-1, action[..., None])[..., 0]
    return chance / ((1 - epsilon) * chance + epsilon / probs.shape[-1])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(mixed_ratio)

# %% [markdown]
# ## Two phases
#
# The heads play no part in choosing actions, so they can wait. **Phase one** trains a policy in the
# usual way. **Phase two** freezes it, and fits the heads to it. Their values then stand still while they
# are learned, and we can explain an agent that someone else trained.
#
# Phase one is the library's PPO, which knows nothing of components. The bands are five stored seeds.

# %% tags=["run"]
study = rl.course.stored("19_heads")
env = rl.make("rlbook/GoalAndFire-v0", n=32)
steps = chapter.size(50_000, quick=1_000)
settings = {"gamma": GAMMA, "lam": 0.95, "horizon": 32, "epochs": 4, "entropy_weight": 0.0}
settings["lr"] = Linear(2e-3, 0, 50_000)
agent = rl.PPO(env, seed=7, **settings)
history = rl.train(agent, env, steps, watch=[rl.plots.Live(study=study, arms=["two phases"])])


# %% [markdown]
# The return settles near 0.8, as it should for a route that burns one time in ten. A run may touch 1
# first, on the long route, and then fall. That is progress: the plot shows the plain return, but the
# agent pursues the discounted one.
#
# Phase two is an agent of its own, an `Explainer`. It holds the trained agent, asks it for its chances,
# and learns only `heads`, at the rate that `now` reads from its schedule. To freeze a policy takes
# two things. Its weights are in no optimiser that we step. And its observation statistics, which are
# part of the policy too, stay put: `rl.train` moves only those of the agent that it is given.
# `inspect` is for the inspector, further on.


# %%
@torch.no_grad()
def chances(agent, obs):
    return agent.model.policy(agent.encode(obs)).probs


def fit_heads(learner, batch):
    x, weight = learner.encode(batch.obs), torch.ones_like(batch.reward)
    with torch.no_grad():
        reward = component_rewards(batch.reward, batch.extras, PARTS)
        value, next_value = learner.heads(x), learner.heads(learner.encode(batch.next_obs))
        ends = batch.discount(GAMMA), batch.last
        target = component_targets(reward, value, next_value, *ends, learner.lam)
    if learner.correct:
        weight = mixed_ratio(chances(learner.agent, batch.obs), batch.action, learner.epsilon)
    for _ in range(4):
        loss = component_loss(learner.heads(x), target, weight).mean()
        learner.optimizer.minimize(loss, learner.now(learner.lr))
    return {"value_loss": loss}


# %%
class Explainer(rl.Agent):
    def __init__(self, env, agent, seed, epsilon=0.0, lam=0.8, correct=False):
        super().__init__(env, seed=seed, horizon=16)
        self.agent, self.epsilon, self.lam, self.correct = agent, epsilon, lam, correct
        with self.seeded():
            self.heads = rl.nets.MLP(self.spaces.n_features, 64, len(HEADS), gain=0.01)
        self.optimizer, self.lr = rl.nets.Adam(self.heads.parameters()), Linear(1e-2, 0, 30_000)

    def act(self, obs, memory, *, explore):
        mixed = epsilon_mix(chances(self.agent, obs), self.epsilon)
        drawn = torch.multinomial(mixed, 1, generator=self.rng)[:, 0]
        return drawn if explore else mixed.argmax(-1), None

    def update(self, batch):
        return fit_heads(self, batch)

    @torch.no_grad()
    def inspect(self, obs, memory=None):
        x = self.encode(obs)
        shown = {"values": self.heads(x), "chances": chances(self.agent, obs)}
        return shown | {"hidden features": self.heads.hidden(x)}


# %% [markdown]
# We fit three sets of heads to the one policy: with no random actions, with $\epsilon = 0.5$, and with
# the same ε and your ratio. Then we compare every tensor of the agent with a copy made before.

# %% tags=["run"]
fit_steps = chapter.size(30_000, quick=500)
before = copy.deepcopy(agent.state_dict())
explainers = {
    "ε = 0": Explainer(env, agent, seed=7),
    "ε = 0.5": Explainer(env, agent, seed=7, epsilon=0.5),
    "ε = 0.5, corrected": Explainer(env, agent, seed=7, epsilon=0.5, lam=0.0, correct=True),
}
for explainer in explainers.values():
    rl.train(explainer, env, fit_steps)
unchanged = all(torch.equal(tensor, before[name]) for name, tensor in agent.state_dict().items())
print("The agent's weights and statistics are unchanged:", unchanged)

# %% [markdown]
# ## Each head against the truth
#
# The network's policy is a table too, once we ask it about every cell. So `exact` gives the true values
# of the very policy that was trained. Each mark below is one floor cell, and a right answer lies on the
# diagonal. `error` is the root mean square of the gap, over all floor cells and heads.

# %%
FLOOR = torch.tensor([cell in ".S" for cell in grid.cells])


def error(values, policy):
    return (values - exact(policy))[FLOOR].square().mean().sqrt().item()


# %% tags=["run"]
pi = chances(agent, STATES)
learned = {name: each.inspect(STATES)["values"] for name, each in explainers.items()}
axes = rl.plots.panels(*[("exact value under π", "the head's value", name) for name in HEADS])
for head, (ax, truth) in enumerate(zip(axes, exact(pi)[FLOOR].T, strict=True)):
    ax.plot(truth.sort().values, truth.sort().values, color=rl.plots.GREY, linewidth=1)
    for (name, values), marker in zip(learned.items(), "ox+", strict=True):
        ax.plot(truth, values[FLOOR, head], marker, fillstyle="none", label=name)
    ax.locator_params("x", nbins=4)
rl.plots.show(
    axes, alt="The heads lie on the diagonal, but for uncorrected ε, which lies far below."
)

# %%
for name, values in learned.items():
    mu = epsilon_mix(pi, explainers[name].epsilon)
    print(
        f"{name:18}  error against π: {error(values, pi):.3f}   against μ: {error(values, mu):.3f}"
    )
chapter.expect(
    "Error of the corrected heads",
    error(learned["ε = 0.5, corrected"], pi),
    at_most=0.1,
    otherwise="Some cell may have had few visits. Look for the marks that are off the diagonal.",
)

# %% [markdown]
# The uncorrected heads lie far below the diagonal, and yet they have learned well: against the values of
# μ, their error is small. They give the right answer to another question. The ratio brings them back.
#
# Did the random actions buy anything? The stored study repeats both phases for five seeds. It counts
# the visits to the rarest cell, and adds a fit with $\lambda = 0$ and no random actions, which differs
# from the corrected one in ε alone.


# %%
def measured(name):
    return study.scores("two phases", name)


for name in ("ε = 0", "ε = 0, λ = 0", "ε = 0.5", "ε = 0.5, corrected"):
    errors, visits = measured(f"error, {name}"), measured(f"fewest visits, {name}")
    print(f"{name:18}  error {errors.mean():.3f}   fewest visits, by seed: {visits.astype(int)}")
for name in ("ε = 0.5", "ε = 0, λ = 0", "ε = 0"):
    pair = (f"error, {name}", "error, ε = 0.5, corrected")
    print(rl.studies.welch(*map(measured, pair), pair))

# %% [markdown]
# They bought visits: the rarest cell gets hundreds, where it had as few as 11. Uncorrected, they also
# make the error about eight times as large. Corrected, they give the lowest mean error, but five seeds
# show no clear gain over leaving them out. On this small grid, slips and the policy's own sampling
# reach every cell. So start with $\epsilon = 0$, and add random actions if the states that you care
# about go unvisited.
#
# ## The inspector
#
# `rl.play` records whatever an agent's `inspect` returns, and the components that each step paid. In a
# running notebook, it shows them in a table beside the picture.

# %%
plays = [
    rl.play(explainers["ε = 0"], env, seed=seed, explore=True, max_steps=chapter.size(15, quick=2))
    for seed in range(chapter.size(6, quick=1))
]
plays[0]

# %% [markdown]
# The same records, in each playback's `steps`, can be drawn. Here are six episodes end to end, with
# dotted lines between them, and a solid one at the step shown. **Move the slider to answer this:** at
# S no single slip can burn the agent, and in the last cell before the goal one can. Where is the fire
# value lower?

# %%
rows = [row for play in plays for row in play.steps]
frames = [Image.open(io.BytesIO(frame)) for play in plays for frame in play.frames]
breaks = torch.tensor([len(play.steps) for play in plays]).cumsum(0)[:-1] - 0.5


def by_step(name):
    return torch.stack([torch.as_tensor(row[name]) for row in rows])


# %%
def draw_inspector(step=1):
    view, policy, hidden, value, paid = rl.plots.panels(
        ("", ""),
        ("action", "chance", "policy"),
        ("step", "unit", "hidden features: −1 red, +1 blue"),
        ("step", "value", "expected"),
        ("step", "reward", "paid"),
    )
    view.imshow(frames[step]).axes.set_axis_off()
    view.set_title("total {:.2f}, goal {:.2f}, fire {:.2f}".format(*rows[step]["values"]), size=10)
    policy.bar(["up", "right", "down", "left"], rows[step]["chances"], color=rl.plots.GREY)
    policy.set_ylim(0, 1)
    hidden.imshow(by_step("hidden features").T, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    for head, (name, style) in enumerate(zip(HEADS, ("o-", "^--", "v:"), strict=True)):
        look = {"color": rl.plots.COLORS[(0, 2, 1)[head]], "label": name, "markersize": 4}
        value.plot(by_step("values")[:, head], style, **look)
        paid.plot(by_step(f"reward/{name}" if head else "reward"), style, **look)
    for ax in (hidden, value, paid):
        ax.axvline(step, color="black", linewidth=1)
        ax.vlines(breaks, 0, 1, rl.plots.GREY, ":", transform=ax.get_xaxis_transform())
        ax.grid(False)
    return view


# %%
rl.slider(
    draw_inspector,
    step=list(range(len(rows))),
    alt="The grid, the policy's chances, and by step the hidden features, values and rewards.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# At S, with about −0.09 against −0.05. A value counts all that lies ahead, and from S that is two risky
# steps. If one of the episodes ends in the fire, look at the step before. The values are those of any
# other visit to that cell: the heads know the odds, but not the outcome.
#
# The hidden features have no names, but they show what the heads can tell apart. Steps in the same cell
# have the same column here. If two situations that should differ have the same features, no head can
# give them different values, and the fault lies in the observation or the layers before.
#
# </details>
#
# ## The library's way
#
# If you know the components before training, declare them, and one phase will do. A `Component` is a
# **reward stream**, which is a reward with a value head of its own (chapter 16 has others). Its `weight`
# in the policy's advantage is 0 by default, so it is predicted but not pursued. `agent.values` reads all
# the heads in units of reward, with the total as `"env"`, and `rl.play` shows them.

# %% tags=["run"]
streams = {name: rl.rewards.Component(name) for name in PARTS}
declared = rl.PPO(env, seed=7, rewards=streams, **settings)
rl.train(declared, env, steps)
truth = exact(chances(declared, STATES))[START]
for (name, values), wanted in zip(declared.values(STATES).items(), truth, strict=True):
    print(f"{name:4} at S: {values[START]:+.3f}, exactly {wanted:+.3f}")
print("Return:", study.compare("declared", "two phases"))
pair = study.scores("declared", "error"), measured("error, ε = 0")
print("Error: ", rl.studies.welch(*pair, ("declared", "two phases")))

# %% [markdown]
# At S, where every episode starts, the declared heads are close to the truth. They cost the policy
# nothing here. The evaluation returns are even identical, since the greedy policies take the same route
# and meet the same slips. Over all cells the mean error is higher than after a second phase, mostly
# through one seed, and the difference is not clear.
#
# For a task of your own, return `{"reward_components": {...}}` as the info of every step, with every
# name, as floats that sum to the reward. `rl.A2C` takes the same option. Heads cannot be added to an
# agent that is already trained: that is what the `Explainer` is for.
#
# ## Break it
#
# ### Let each head choose for itself
#
# Chapter 02 found optimal values by taking a maximum over actions. It is tempting to do that for each
# component, and add up the results. **Predict first.** What is the best possible fire value of S? Will
# the sum be above, below or equal to the best total?

# %% tags=["nbval-check-output"]
best = {
    name: rl.tabular.optimal_values(model.transition, model.reward, GAMMA)[START]
    for name, model in ({"total": grid.mdp} | grid.components).items()
}
print(
    f"each for itself: {best['goal']:.3f} {best['fire']:+z.3f} = {best['goal'] + best['fire']:.3f}"
)
print(f"the best policy: {best['total']:.3f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# The goal's head plans to take the short route, and the fire's head plans to stay away from it. Each is
# right about its own plan, but no agent can follow both. The sum promises 0.706 where 0.618 is the most
# that can be had, and it reports no risk at all. To split a method that takes a maximum, choose one
# action by the *sum* of the heads, and let every head evaluate that action.
#
# </details>
#
# ### Train only the sum
#
# The goal's and the fire's heads should add up to the total. So why not train just their sum, on the
# whole reward? Then the env need not report any parts. **Predict first.** Will the sum be right at S?
# And what will the fire's head say?


# %% tags=["run"]
class SumOnly(Explainer):
    def summed(self, obs):
        return self.heads(self.encode(obs))[..., 1:].sum(-1, keepdim=True)

    def update(self, batch):
        value, ends = self.summed(batch.obs), (batch.discount(GAMMA), batch.last)
        with torch.no_grad():
            next_value = self.summed(batch.next_obs)
            target = component_targets(batch.reward[..., None], value, next_value, *ends, self.lam)
        self.optimizer.minimize(component_loss(value, target, 1.0).mean(), self.now(self.lr))
        return {}


broken = SumOnly(env, agent, seed=7)
rl.train(broken, env, fit_steps)
for name, values in (("sum only", broken.inspect(STATES)["values"]), ("exact", exact(pi))):
    _, goal, fire = values[START]
    print(f"{name:8}  goal {goal:+.2f}   fire {fire:+.2f}   sum {goal + fire:+.2f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# The sum is right, and the parts are nonsense: the fire is now something to look forward to. Both heads
# get the same error at every step, so each takes about half of the total. Any two numbers with the right
# sum would do as well. A head gets its meaning from its own reward, and from nothing else.
#
# </details>
#
# ## Questions
#
# **1.** At S, the short route has a goal value of 0.706 and a fire value of −0.088. The long one has
# 0.381 and 0. You decide that a fire should cost 5. What can you say without training again?
#
# <details><summary>Answer</summary>
#
# The short route is then worth $0.706 - 5 \cdot 0.088 = 0.27$, so the long one is better. Components give
# the value of a *fixed* policy under any weights. They do not give the best policy for those weights.
# To train for it, pass `rewards={"env": None, "goal": Component("goal", weight=1), "fire":
# Component("fire", weight=5)}`.
#
# </details>
#
# **2.** A fire value is −0.09. Is the chance of burning 9%?
#
# <details><summary>Answer</summary>
#
# It is at least that. The value is discounted, so it could also be a certain fire about 23 steps away,
# since $0.9^{23} \approx 0.09$. For the chance itself, give that head $\gamma = 1$, as in
# `Component("fire", gamma=1.0)`. It then no longer adds up with the others.
#
# </details>
#
# **3.** The total's head agrees with the sum of the others in every state. Are the heads right?
#
# <details><summary>Answer</summary>
#
# Not necessarily. Errors in the parts can cancel, and the uncorrected heads above add up nicely, to the
# values of the wrong policy. Disagreement proves an error, but agreement proves nothing. With no model,
# hold each head against the discounted sums that π really collects.
#
# </details>
#
# **4.** Why did the corrected fit need $\lambda = 0$?
#
# <details><summary>Answer</summary>
#
# With $\lambda > 0$ a target also holds the TD errors of later steps, whose actions μ chose too. One
# ratio corrects only the first. Each later step needs its own ratio in the decay, which is the idea of
# Retrace in chapter 11.
#
# </details>
#
# ## References
#
# - Russell and Zimdars (2003). [Q-Decomposition for Reinforcement Learning
#   Agents](https://people.eecs.berkeley.edu/~russell/papers/ml03-qdecomp.pdf). One learner per reward,
#   with actions chosen by their sum. If each takes its own maximum, the result is not optimal.
# - van Seijen, Fatemi, Romoff, Laroche, Barnes and Tsang (2017). [Hybrid Reward Architecture for
#   Reinforcement Learning](https://arxiv.org/abs/1706.04208). A value function per component, used to
#   learn more easily where each depends on few features. This chapter makes no such claim.
# - MacGlashan et al. (2022). [Value Function Decomposition for Iterative Design of Reinforcement
#   Learning Agents](https://arxiv.org/abs/2206.13901). Component values in actor-critic methods, as a
#   tool for finding faults in agents and their tasks.
