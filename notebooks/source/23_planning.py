# %% [markdown]
# # 23 · Planning with a learned model
#
# The deep RL agents so far were model-free: they learned *what to do*, from rewards or from an
# expert. Yet each transition holds another lesson. It says what an action did to the state, and
# that is as true of a clumsy step as of a good one. **Can an agent learn how the env works, and
# then think ahead?**
#
# That is model-based RL. Its promise is **sample efficiency**: a good policy from few real
# steps, which matters when those are slow or costly, as on a robot. Our agent will swing a
# pendulum up after just two episodes. By the end you will be able to
#
# - choose actions by trying many plans in a model, at random or by the cross-entropy method;
# - learn that model from transitions, and measure how far ahead it can be trusted;
# - control with it, even towards a goal that it was never trained for;
# - distil the slow planner into a fast policy, with no further real steps.
#
# You need chapters 00 to 03, and from 21 maximum likelihood, DAgger and `rl.fit`. We compare with
# the library's SAC (chapter 10).

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import math
import timeit
from functools import partial

import numpy as np
import torch
from rlbook.schedules import Linear
from torch.nn.functional import binary_cross_entropy_with_logits

chapter = rl.course.Budget(budget)
torch.set_num_threads(1)  # the fastest, for networks this small

# %% [markdown]
# ## Two plans by hand
#
# A **dynamics model** takes a state and an action, and predicts the next state. Unlike chapter 02's
# model, it need not list every outcome with its probability. Ours also predicts the reward, and the
# probability $e$ that the episode terminates at this step. A *plan* is a list of $H$ actions, and
# $H$ is the **planning horizon**.
#
# The diagram has two loops. In the upper one, a planner tries plans in the model, which costs only
# computation. In the lower one, it acts in the env, and the model learns from what happened.

# %%
rl.course.diagram("23_loops")

# %% [markdown]
# First, how should the planner score a plan? Say that the model predicts these rewards, and that
# $\gamma = 0.9$:
#
# | | $r_0$ | $r_1$ | $r_2$ | value |
# |---|---|---|---|---|
# | take it now | 1 | 0 | 0 | 1 |
# | wait for more | 0 | 0 | 1.1 | $0.9 \cdot 0.9 \cdot 1.1 = 0.891$ |
#
# The first plan wins, because a reward two steps away is discounted twice. Code that multiplies
# every reward by γ just once gets 0.9 and 0.99, and picks the wrong plan with no error message.
#
# A termination acts like a discount, since later rewards come only if the episode goes on. So let
# $\gamma_t = \gamma \, (1 - e_t)$. The value of a plan is
#
# $$J = r_0 + \gamma_0 r_1 + \gamma_0 \gamma_1 r_2 + \dots = r_0 + \gamma_0 \big(r_1 + \gamma_1 (r_2 + \dots)\big).$$
#
# It stops after $H$ rewards. There is no critic, and what comes later counts for nothing.
#
# ### Write it: `plan_value`


# %%
def plan_value(reward, discount):
    """J [...], from reward and discount [..., H]. Time is the last dimension."""
    # BEGIN SOLUTION
    reached = torch.cat(
        [torch.ones_like(discount[..., :1]), discount[..., :-1]], -1
    ).cumprod(-1)
    return (reached * reward).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(plan_value)

# %% [markdown]
# ## Planning when the model is known
#
# We begin with a perfect model, and learn one later. Pendulum's observation is
# $(\cos\theta, \sin\theta, \omega)$, where θ is an angle here, not a policy's weights. It is 0 at
# the top, and ω is its rate of change. The motor is too weak to lift the pendulum straight up, so
# it must swing. Here are the env's own equations, for actions on $[-1, 1]$. They work on any batch
# of states.


# %%
def observe(theta, omega):
    return torch.stack([theta.cos(), theta.sin(), omega], -1)


def angle(obs):
    return torch.atan2(obs[..., 1], obs[..., 0])


def pendulum(obs, action):
    theta, omega, torque = angle(obs), obs[..., 2], 2 * action[..., 0].clamp(-1, 1)
    reward = -(theta**2 + 0.1 * omega**2 + 0.001 * torque**2)
    omega = (omega + 0.05 * (15 * theta.sin() + 3 * torque)).clamp(-8, 8)
    return observe(theta + 0.05 * omega, omega), reward, torch.zeros_like(reward)


def start_states(count, rng):
    theta, omega = 2 * torch.rand(2, count, generator=rng) - 1
    return observe(math.pi * theta, omega)


# %% [markdown]
# To *imagine* a plan, give the model the first action, then its own prediction with the second
# action, and so on. The result is a **model rollout**. We will do so for $N$ plans from each of $B$
# states. Time must be a loop, but all $B \times N$ plans go through the model together, so it is
# called only $H$ times. A state has $F$ entries, and an action $D$.
#
# ### Write it: `imagine`


# %%
def imagine(model, obs, plans):
    """The next states [B, N, H, F], with the rewards and the e of each step [B, N, H].

    obs is [B, F] and plans [B, N, H, D]. `model(state, action)` takes [B, N, F] and
    [B, N, D], and returns the next state [B, N, F], the reward [B, N] and e [B, N].
    """
    # BEGIN SOLUTION
    state, steps = obs[:, None].expand(-1, plans.shape[1], -1), []
    for action in plans.unbind(2):
        state, reward, ends = model(state, action)
        steps.append((state, reward, ends))
    return tuple(torch.stack(column, 2) for column in zip(*steps, strict=True))
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(imagine)

# %% [markdown]
# ### Random shooting
#
# The simplest search draws $N$ plans at random, called *candidates*, and keeps the one of highest
# value. This is **random shooting**. It needs no gradient, and it does not care what is inside the
# model.
#
# ### Write it: `best_plan`


# %%
def best_plan(plans, value):
    """Each state's best plan [B, H, D], from plans [B, N, H, D] and value [B, N]."""
    # BEGIN SOLUTION
    return plans[torch.arange(len(plans)), value.argmax(1)]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(best_plan)

# %% [markdown]
# ### The cross-entropy method
#
# Shooting is blind. A plan that pushes left for all of 20 steps turns up once in $2^{20}$ draws,
# which is about a million. The **cross-entropy method** (CEM) searches in iterations, and lets each
# one's draws guide the next. It draws the plans from a Gaussian, with a mean μ and a standard
# deviation σ for each of a plan's $H \times D$ entries. It keeps the $K$ of highest value, called
# the **elites**, and refits the Gaussian to those.
#
# To refit is to minimise the negative log-likelihood of the elites $a_k$, or cross-entropy, hence
# the name. For one entry that is, up to a constant,
#
# $$-\frac1K \sum_k \ln \mathcal{N}(a_k; \mu, \sigma^2) = \ln \sigma + \frac1K \sum_k \frac{(a_k - \mu)^2}{2 \sigma^2}.$$
#
# Set the derivatives with respect to μ and σ to zero, and you get the elites' own mean and
# variance:
#
# $$\mu = \frac1K \sum_k a_k, \qquad \sigma^2 = \frac1K \sum_k (a_k - \mu)^2.$$
#
# Say that three plans each hold a single action, 1, 2 or 4, and that their values are 0, 1 and 2.
# With $K = 2$ the elites are 2 and 4, so $\mu = 3$ and $\sigma = 1$. Only the order of the values
# matters, and not their size.
#
# ### Write it: `fit_elites`


# %%
def fit_elites(plans, value, count):
    """μ and σ [B, H, D] of the best `count` plans [B, N, H, D], by value [B, N]."""
    # BEGIN SOLUTION
    elites = plans[torch.arange(len(plans))[:, None], value.topk(count, 1).indices]
    mean = elites.mean(1)
    return mean, (elites - mean[:, None]).square().mean(1).sqrt()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(fit_elites)

# %% [markdown]
# `search` puts your four functions together. With one iteration it is random shooting. The best
# plan so far, `kept`, is always a candidate, so a further iteration can never lower its value.
# Actions beyond ±1 are clipped when they are used.
#
# > **Algorithm: planning by the cross-entropy method**
# >
# > Given a model, a state and a plan to keep, set $\mu = 0$ and $\sigma = 1$. Then repeat:
# >
# > 1. Draw $N$ plans from $\mathcal{N}(\mu, \sigma^2)$, and replace one by the kept plan.
# > 2. Roll each out in the model, and compute its value $J$.
# > 3. Keep the best plan. Set μ and σ to the mean and standard deviation of the best $K$.
# >
# > Return the kept plan.

# %%
GAMMA, LENGTH = 0.99, 20


def worth(model, obs, plans):
    _, reward, ends = imagine(model, obs, plans)
    return plan_value(reward, GAMMA * (1 - ends))


@torch.no_grad()
def search(value_of, kept, rng, iterations=2, candidates=32, elites=6):
    mean, std = torch.zeros_like(kept), torch.ones_like(kept)
    for _ in range(iterations):
        noise = torch.randn(len(kept), candidates, *kept.shape[1:], generator=rng)
        plans = mean[:, None] + std[:, None] * noise
        plans[:, 0] = kept
        value = value_of(plans)
        kept, (mean, std) = best_plan(plans, value), fit_elites(plans, value, elites)
    return kept


# %% [markdown]
# The figure follows one search, for a pendulum at rest 0.3 radians from the top. The left panel
# shows where each candidate would take it, and the right one the spread of their actions. **Move
# the slider to answer this:** on which steps of the plan do the candidates first agree, and why
# those?

# %% tags=["run"]
tilted, rounds = observe(torch.tensor([0.3]), torch.zeros(1)), []


def recorded(plans):
    rounds.append(plans)
    return worth(pendulum, tilted, plans)


rng = torch.Generator().manual_seed(7)
first_plan = torch.zeros(1, LENGTH, 1)
_ = search(recorded, first_plan, rng, iterations=8, candidates=100, elites=15)


# %%
def draw_search(iteration=3):
    step = "step of the plan"
    left, right = rl.plots.panels((step, "angle θ"), (step, "action"))
    plans, steps = rounds[iteration - 1], range(1, LENGTH + 1)
    paths = np.unwrap(angle(imagine(pendulum, tilted, plans)[0][0]))
    value, best = worth(pendulum, tilted, plans)[0].max(0)
    left.plot(steps, paths.T, color=rl.plots.GREY, linewidth=0.5, alpha=0.5)
    left.plot(steps, paths[best], linewidth=2, label=f"best, of value {value:.1f}")
    actions = plans[0, :, :, 0].clamp(-1, 1)
    low, middle, high = actions.quantile(torch.tensor([0.1, 0.5, 0.9]), 0)
    right.fill_between(steps, low, high, alpha=0.2, label="80% of the candidates")
    right.plot(steps, middle, label="median")
    left.set(ylim=(-2, 4), xticks=[1, 5, 10, 15, 20])
    right.set(ylim=(-1.1, 1.7), xticks=[1, 5, 10, 15, 20], yticks=[-1, 0, 1])
    return left


rl.slider(
    draw_search,
    iteration=list(range(1, 9)),
    alt="Imagined angles and actions. The first actions settle on a full push back.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# On the first few. They decide whether the pendulum is caught, and they affect every later reward,
# so the elites all push back hard. The last action affects no state that counts in the plan's
# value, and nothing much selects it. That suits us: the first action is the only one that we are
# going to take.
#
# </details>
#
# Is CEM better than shooting at the same cost? We let each try 64 or 256 plans, from the same 100
# start states. CEM draws 32 in each iteration.


# %%
def found_value(seed, iterations, candidates):
    value_of = partial(
        worth, pendulum, start_states(100, torch.Generator().manual_seed(23))
    )
    rng = torch.Generator().manual_seed(seed)
    plan = search(value_of, torch.zeros(100, LENGTH, 1), rng, iterations, candidates)
    return value_of(plan[:, None]).mean().item()


# %% tags=["run"]
searches = rl.course.stored("23_search")
for total in (64, 256):
    shooting, cem = found_value(7, 1, total), found_value(7, total // 32, 32)
    print(f"{total} plans: mean value {shooting:.1f} by shooting, {cem:.1f} by CEM")
    print("  Five seeds:", searches.compare(f"CEM, {total}", f"shooting, {total}"))

# %% [markdown]
# CEM beats shooting at both budgets, and its lead grows with the budget. With 64 plans, CEM does
# about as well as shooting with 256. We will use those 64.
#
# ## Learning the model
#
# Now we put the equations away. Learning a model is supervised learning: the input is $(s, a)$, and
# the env has supplied the answer. Three choices make it work well.
#
# - **Predict the change** $s' - s$. One step moves the state only a little. A network that predicts
#   $s'$ spends its effort on copying its input, and its errors scale with the state instead of the
#   change.
# - **Standardise the inputs and the targets**, entry by entry. Otherwise the entry with the largest
#   units rules the loss, and here that would be the reward.
# - **Give the reward and the termination a head each.** Then the model is all that a planner needs.
#
# With $m$ and $d$ for the mean and standard deviation of $(s' - s, r)$ over the data, the target is
#
# $$y = \big((s' - s, \; r) - m\big) / d.$$
#
# Say that a state goes from 3 to 3.5 with a reward of −9, and that $m = (0.1, -5)$ and
# $d = (0.2, 4)$. Then $y = (2, -1)$.
#
# ### Write it: `model_target`


# %%
def model_target(obs, reward, next_obs, mean, std):
    """y [..., F + 1], from states [..., F], reward [...], mean and std [F + 1]."""
    # BEGIN SOLUTION
    return (torch.cat([next_obs - obs, reward[..., None]], -1) - mean) / std
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(model_target)

# %% [markdown]
# The network has $F + 2$ outputs: its prediction of $y$, and then a logit, whose sigmoid is $e$.
# The planner wants the env's own units, so the way back undoes each step, as in the diagram's lower
# half.

# %%
rl.course.diagram("23_model")

# %% [markdown]
# ### Write it: `model_step`


# %%
def model_step(obs, output, mean, std):
    """The next state [..., F], reward [...] and e [...], from output [..., F + 2]."""
    # BEGIN SOLUTION
    predicted = output[..., :-1] * std + mean
    return obs + predicted[..., :-1], predicted[..., -1], output[..., -1].sigmoid()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(model_step)

# %% [markdown]
# The loss is the squared error in $y$, plus the cross-entropy of the termination. `rl.fit` calls
# `prepare` once with all the transitions (`rows`), to store their means and standard deviations.
# Then it lowers `loss` on minibatches. The `1e-6` is for an entry that never varies, such as
# CartPole's reward. The activation `silu` is a smooth form of ReLU.


# %%
class Model(torch.nn.Module):
    def __init__(self, spaces):
        super().__init__()
        size = spaces.n_features
        self.net = rl.nets.MLP(
            size + spaces.n_actions, 64, 64, size + 2, gain=0.1, activation="silu"
        )
        self.optimizer = rl.nets.Adam(self.parameters())
        self.register_buffer("inputs", torch.ones(2, size))  # means, and then stds
        self.register_buffer("targets", torch.ones(2, size + 1))

    def prepare(self, rows):
        obs, _, reward, next_obs, _ = rows
        for moments, x in (
            (self.inputs, obs),
            (self.targets, model_target(obs, reward, next_obs, 0, 1)),
        ):
            moments[0], moments[1] = x.mean(0), x.std(0) + 1e-6

    def output(self, obs, action):
        return self.net(
            torch.cat([(obs - self.inputs[0]) / self.inputs[1], action], -1)
        )

    def forward(self, obs, action):
        return model_step(obs, self.output(obs, action), *self.targets)

    def loss(self, rows):
        obs, action, reward, next_obs, terminated = rows
        output = self.output(obs, action)
        target = model_target(obs, reward, next_obs, *self.targets)
        logit = output[:, -1]
        ending = binary_cross_entropy_with_logits(logit, terminated, reduction="none")
        return (output[:, :-1] - target).square().mean(-1) + ending


# %% [markdown]
# `rows_of` flattens a rollout into transitions. It makes a discrete action one-hot, so the same
# model serves both kinds. It keeps `terminated` and drops `truncated`: a time limit is no part of
# the physics. `train_on` takes about `steps` gradient steps, however much data there is.


# %%
def rows_of(batch, spaces):
    action, ended = spaces.action_features(batch.action), batch.terminated.float()
    return tuple(
        x.flatten(0, 1)
        for x in (batch.obs, action, batch.reward, batch.next_obs, ended)
    )


def train_on(learner, data, count, steps, seed):
    epochs, lr = max(steps // math.ceil(count / 200), 1), Linear(1e-2, 0, steps)
    return rl.fit(
        learner, data, epochs, minibatch_size=200, lr=lr, seed=seed, progress=False
    )


# %%
def from_random_steps(count, seed, kind=Model, steps=1_000):
    env = rl.make("Pendulum-v1")
    agent = rl.RandomAgent(env, seed=seed)
    rows = rows_of(rl.Runner(env, seed=seed).collect(agent.act, count), agent.spaces)
    with agent.seeded():
        model = kind(agent.spaces)
    train_on(model, rows, count, steps, seed)
    return model


# %% [markdown]
# ### How far ahead can it see?
#
# The loss measures one step from a true state. A planner asks for 20, each from the last
# prediction. To test that, we give the same random actions to the model and to the true equations,
# from 200 new start states, and measure the mean distance between their observations after each
# step. We try two models, fitted to 200 and to 2,000 steps of random actions.


# %%
@torch.no_grad()
def drift(model, seed):
    rng = torch.Generator().manual_seed(seed)
    obs = start_states(200, rng)
    plans = 2 * torch.rand(200, 1, 40, 1, generator=rng) - 1
    imagined, true = (imagine(each, obs, plans)[0] for each in (model, pendulum))
    return (imagined - true).norm(dim=-1).mean((0, 1))


# %% tags=["run"]
errors, fit_steps = rl.course.stored("23_models"), chapter.size(1_000, quick=10)
models = {}
ax = rl.plots.axes("steps imagined", "distance from the true observation")
rl.plots.bands(errors, "error", arms=["200 steps", "2,000 steps"], ax=ax)
for n, style in ((200, "k-"), (2_000, "k--")):
    models[n] = from_random_steps(chapter.size(n, quick=n // 10), 7, steps=fit_steps)
    ax.plot(range(1, 41), drift(models[n], 7), style, lw=1, label=f"yours, {n:,} steps")
ax.set_yscale("log")
rl.plots.show(ax, alt="The error grows with each imagined step. More data lowers it.")

# %% [markdown]
# This is chapter 21's compounding error again. Each step starts from the last one's error, and a
# pendulum magnifies errors: near the top, a small push decides which way it falls. With 2,000
# transitions, the stored models are off by 0.003 after one step, by 0.07 after 20, and by 0.4
# after 40. With 200, one of the five leaves the states that it knows and diverges, which is why
# that band is so wide.
#
# A planner makes matters worse, because it seeks out the plans that the model overrates. This is
# **model exploitation**.
#
# ## Plan, act, refit
#
# Two things guard against those errors. The first is **model-predictive control** (MPC), or
# receding-horizon control: search for a plan, take *only its first action*, and search again from
# the state that really follows. So errors cannot pile up unseen. The diagram shows three such
# steps. The rest of each plan is a *warm start*: shifted by one step, and with its last action
# repeated, it is the plan to keep in the next search.

# %%
rl.course.diagram("23_mpc")

# %% [markdown]
# The second is the choice of data. Random actions seldom hold the pendulum up, so a model fitted to
# them knows least about the place that matters most. We therefore collect with the planner itself.
# Where the model is wrong in a tempting way, the planner goes there, and the new data corrects it.
# We refit four times in an episode, so that one poor model cannot waste a whole episode.
#
# > **Algorithm: model-based RL with MPC**
# >
# > Start a dataset $\mathcal{D}$ with 50 steps of random actions. Then repeat:
# >
# > 1. Fit the model to all of $\mathcal{D}$, starting from its last weights.
# > 2. For 50 steps:
# >    - search by CEM from the current state, keeping the last plan, shifted by one step;
# >    - take the best plan's first action, and add the transition to $\mathcal{D}$.
#
# In the code, the shifted plan travels in the agent's `memory`, which is cleared between episodes.
# `horizon` is the number of real steps between fits, and $H$ is `LENGTH`. For discrete actions, a
# plan holds a score for each action, and the highest is taken, so the same search serves both
# kinds.


# %%
class Planner(rl.Agent):
    def __init__(self, env, seed, horizon=50, fit_steps=100):
        super().__init__(env, seed=seed, horizon=horizon)
        with self.seeded():
            self.model = Model(self.spaces)
        self.fit_steps, self.rows = fit_steps, None

    def decode(self, plans):
        return plans.argmax(-1) if self.spaces.discrete else plans.clamp(-1, 1)

    def plan(self, obs, memory=None, **effort):
        def value_of(plans):
            return worth(
                self.model, obs, self.spaces.action_features(self.decode(plans))
            )

        shape = len(obs), LENGTH, self.spaces.n_actions
        kept = torch.zeros(shape) if memory is None else memory.view(shape)
        return search(value_of, kept, self.rng, **effort)

    def act(self, obs, memory, *, explore):
        if self.rows is None:
            return self.random_action(len(obs)), None
        plan = self.plan(obs, memory)
        return (
            self.decode(plan[:, 0]),
            torch.cat([plan[:, 1:], plan[:, -1:]], 1).flatten(1),
        )

    def update(self, batch):
        return refit(self, rows_of(batch, self.spaces))


# %%
def refit(planner, new):
    old = planner.rows
    planner.rows = rows = (
        new if old is None else tuple(map(torch.cat, zip(old, new, strict=True)))
    )
    seed = planner.options.seed + planner.steps
    history = train_on(planner.model, rows, len(rows[0]), planner.fit_steps, seed)
    return {"model_loss": history["loss"].recent(1)}


# %% [markdown]
# ## How few steps does it need?
#
# We train for 2,000 steps, which is ten episodes. Behind your run are five stored seeds of this
# planner, and of SAC, a sample-efficient model-free method. By default SAC acts at random for its
# first 1,000 steps, which would be an unfair comparison. "SAC, matched" starts to learn after 50,
# as the planner does, and takes about as many gradient steps.

# %% tags=["run"]
study, limit = rl.course.stored("23_pendulum"), chapter.size(200, quick=10)
env = rl.make("Pendulum-v1", max_episode_steps=limit)
planner = Planner(env, 7, **chapter.size({}, quick={"horizon": 10, "fit_steps": 10}))
live = rl.plots.Live(study=study)
history = rl.train(planner, env, chapter.size(2_000, quick=30), watch=[live])

# %%
episodes = chapter.size(20, quick=2)
trial = rl.make("Pendulum-v1", episodes, max_episode_steps=limit)
planned = rl.evaluate(planner, trial, episodes, seed=1).mean
chapter.expect(
    "The planner's return",
    planned,
    at_least=-400,
    otherwise="If history['model_loss'] ends above 0.01, train for longer.",
)
rl.play(planner, env, seed=0, max_steps=chapter.size(80, quick=2))

# %% [markdown]
# The planner's curve rises first. But each point is one episode from a random start, and so is
# noisy. A second study stops the planner and matched SAC after **two episodes**, and evaluates each
# seed on 100 episodes. That is the left panel. On the right are the agents after ten.

# %%
early, arms = rl.course.stored("23_two_episodes"), ["planner", "SAC, matched"]
studies = {"after 400 steps": early, "after 2,000 steps": study}
axes = rl.plots.panels(*[("", "evaluation return", title) for title in studies])
for ax, (title, each) in zip(axes, studies.items(), strict=True):
    rl.plots.scores(each, arms=arms, ax=ax).set_ylim(-1700, 0)
    print(f"{title}:", each.compare(*arms))
rl.plots.show(axes, alt="The planner leads after 400 steps. By 2,000 both are good.")

# %% [markdown]
# After 400 real steps, the planner's mean return is −226, and all five seeds score above −400.
# SAC's mean is −963, and only one of its seeds does. The interval of the gap is 217 to 1258.
#
# A likely reason is that each transition gives the model an exact target, and the search then looks
# 20 steps ahead at once. SAC's critic must pass values backwards by bootstrapping, from targets
# that are themselves guesses.
#
# The planner also spends computation on its search, and its lead is brief on so small a task.
# Matched SAC is two or three episodes behind, and after ten the gap has shrunk to 33. **Here the
# model buys mostly a faster start.** It also buys something else.
#
# ### A new goal, with no new data
#
# Often you know the reward, because you wrote it. Then give the planner a **cost function**, the
# negative of a reward, and leave the reward head unused. The physics does not depend on what we
# want, so the cost may be one that the agent never trained on. Here we ask it to lean by 0.2
# radians, to either side.


# %%
def with_cost(model, cost):
    def step(obs, action):
        next_obs, _, ends = model(obs, action)
        return next_obs, -cost(obs, action, next_obs), ends

    return step


def lean(goal):
    def cost(obs, action, next_obs):
        return (angle(next_obs) - goal) ** 2 + 0.1 * next_obs[..., 2] ** 2

    return cost


def using(model, planner, kind=Planner):
    other = kind(planner.spaces, planner.options.seed)
    del other.model  # torch would let only a module take its place
    other.model, other.rows = model, planner.rows
    return other


# %% tags=["run"]
ax = rl.plots.axes("step", "angle θ")
for goal, style in ((0.2, "-"), (0.0, "--"), (-0.2, "-.")):
    model = with_cost(planner.model, lean(goal)) if goal else planner.model
    runner = rl.Runner(rl.make("Pendulum-v1"), seed=7)
    path = runner.collect(using(model, planner).act, limit)
    label = f"cost: lean to {goal}" if goal else "reward head"
    ax.plot(angle(path.obs[:, 0]), style, label=label)
ax.set(xlim=(25, 200), ylim=(-0.6, 0.6), yticks=[-0.4, -0.2, 0, 0.2, 0.4])
rl.plots.show(ax, alt="One model holds the pendulum upright, or leaning either way.")

# %% [markdown]
# After the swing up, one model holds the pendulum in three places, with no further training. It
# wobbles, and may lean a little less than we asked: the model is not exact, and each search tries
# only 64 plans. SAC's policy could not do this without training again: its goal is built into its
# weights.
#
# ## Distilling the planner
#
# The planner saves real steps by spending computation. Each action takes
# $2 \times 32 \times 20 = 1{,}280$ imagined steps, in 40 calls of the network. A policy needs one
# call. **Policy distillation** trains a fast policy, the *student*, to copy a slow or large one.
#
# That is imitation learning, and a planner is an ideal expert for DAgger, since it can label any
# state. The student needs somewhere to act, and we have a model. So it acts *in the model*, and
# distilling takes no real steps at all.
#
# > **Algorithm: distilling a planner by DAgger**
# >
# > In each round:
# >
# > 1. Draw real states from the planner's data. After the first round, extend each into a model
# >    rollout of $H$ states, with the student's actions.
# > 2. Label every state with the first action of the planner's plan from there.
# > 3. Add the pairs to those of earlier rounds, and fit the student to them all.
#
# A label has no warm start, so it gets four iterations of search.


# %%
@torch.no_grad()
def student_states(student, planner, starts, length):
    real = planner.rows[0]
    path = [real[torch.randint(len(real), (starts,), generator=planner.rng)]]
    for _ in range(length - 1):
        action = student.spaces.action_features(student.act(path[-1], explore=False)[0])
        path.append(planner.model(path[-1], action)[0])
    return torch.cat(path)


def as_batch(obs, action):
    """For `rl.BC`, which reads only these two fields."""
    obs, never = obs[:, None], torch.zeros(len(obs), 1, dtype=torch.bool)
    unused = {
        "reward": never.float(),
        "next_obs": obs,
        "terminated": never,
        "truncated": never,
    }
    return rl.Batch(obs=obs, action=action[:, None], **unused)


# %%
def distil(planner, seed, rounds=4, starts=40, steps=500):
    student, states, labels = rl.BC(planner.spaces, seed=seed), [], []
    for index in range(rounds):
        shape = (starts, LENGTH) if index else (starts * LENGTH, 1)
        states.append(student_states(student, planner, *shape))
        for obs in states[-1].split(100):
            labels.append(planner.decode(planner.plan(obs, iterations=4)[:, 0]))
        data = as_batch(torch.cat(states), torch.cat(labels))
        train_on(student, data, len(data.obs), steps, seed + index)
    return student


# %% tags=["run"]
sizes = chapter.size({}, quick={"rounds": 2, "starts": 2, "steps": 10})
student = distil(planner, 7, **sizes)
copied = rl.evaluate(student, trial, episodes, seed=1).mean
random = rl.evaluate(rl.RandomAgent(env, seed=7), trial, episodes, seed=1).mean
print(f"Returns: random {random:.0f}, planner {planned:.0f}, student {copied:.0f}")

# %% [markdown]
# We normalise the student's score, so that random actions get 0 and the planner 1. We also time one
# action of each.

# %%
chapter.expect(
    "The student's normalised score",
    (copied - random) / (planned - random),
    at_least=0.7,
    otherwise="Try more rounds, or more starts in each.",
)
planners = study.scores("planner")
students, floor = study.scores("planner", "student"), study.scores("planner", "random")
print("In the five stored seeds:", ((students - floor) / (planners - floor)).round(3))

calls = [partial(agent.predict, tilted[0].numpy()) for agent in (planner, student)]
repeats = range(chapter.size(30, quick=2))
times = [[timeit.timeit(call, number=5) / 5 for call in calls] for _ in repeats]
slow, fast = 1000 * np.min(times, 0)
print(f"One action: planner {slow:.2f} ms, student {fast:.2f} ms")
print(f"The student is {slow / fast:.0f} times faster.")

# %% [markdown]
# In every stored seed the student keeps at least 99% of the planner's gain, and it acts many times
# faster. But it has no model and reads no cost: for a new goal, you must distil
# again.
#
# ## Discrete actions
#
# The same `Planner` runs CartPole. There every reward is 1, so all that it has to go on is the
# termination head: a good plan is one that is unlikely to end.

# %% tags=["run"]
carts = rl.make("CartPole-v1", 4, max_episode_steps=chapter.size(500, quick=8))
horizon = chapter.size(50, quick=4)  # of each of the four copies
balancer = Planner(carts, seed=7, horizon=horizon, fit_steps=4 * planner.fit_steps)
rl.train(balancer, carts, chapter.size(2_000, quick=32))
balanced = rl.evaluate(balancer, carts, 4, seed=1)
chapter.expect(
    "The return on CartPole",
    balanced.mean,
    at_least=80,
    otherwise="The head may have seen too few falls. Train for longer.",
)

# %% [markdown]
# Random actions last about 22 steps. The planner lasts many times as long, but do not count on the
# full 500. Its 20 steps are 0.4 seconds, and a slow drift towards the end of the track shows up in
# them too late.
#
# The library's version is `rl.MPC(env, cost=...)`. With no cost it uses the reward head, and after
# 2,000 steps of Pendulum its five stored seeds score between −192 and −165.
#
# ## Break it
#
# ### Follow the plan to its end
#
# It seems wasteful to plan 20 steps and take one. To act without looking is **open-loop** control,
# where MPC is **closed-loop**. `OpenLoop` takes all 20 steps before it looks again, and spends what
# it saves on a search that is 20 times as large. It has your trained model.
#
# **Predict first.** Which is worth more: a better plan, or a fresh look?


# %%
class OpenLoop(Planner):
    def act(self, obs, memory, *, explore):
        # The memory is the plan's remaining actions, and then zeros.
        if memory is None or not memory.any():
            memory = self.plan(obs, iterations=8, candidates=160, elites=16)[:, :, 0]
        return self.decode(memory[:, :1]), torch.cat(
            [memory[:, 1:], 0 * memory[:, :1]], 1
        )


# %% tags=["run"]
open_loop = using(planner.model, planner, OpenLoop)
print("Open loop:", rl.evaluate(open_loop, trial, episodes, seed=1))
blind = study.scores("planner", "open loop")
print("Five seeds:", rl.studies.welch(blind, planners, ("open loop", "planner")))

# %% [markdown]
# <details><summary>What happened</summary>
#
# The fresh look, by far. In the stored seeds the open loop scores −734, against −173. Balancing is
# unstable: the least error in a plan, or in the model, grows for a whole second before anything
# answers it. And the end of a plan is its worst part, because it was chosen as if nothing came
# after it.
#
# </details>
#
# ### Predict the state, not its change
#
# `WholeState` has the same network and loss, but its target is the standardised $s'$. To reuse
# `Model`, it passes $s' + s$ as the next state, so that the "change" is $s'$. It then subtracts $s$
# from each prediction.
#
# **Predict first.** The two targets hold the same information. Does it matter which we use?


# %%
class WholeState(Model):
    def prepare(self, rows):
        super().prepare((*rows[:3], rows[3] + rows[0], rows[4]))

    def loss(self, rows):
        return super().loss((*rows[:3], rows[3] + rows[0], rows[4]))

    def forward(self, obs, action):
        next_obs, reward, ends = super().forward(obs, action)
        return next_obs - obs, reward, ends


# %% tags=["run"]
whole = from_random_steps(chapter.size(2_000, quick=200), 7, WholeState, fit_steps)
for name, model in (("the change", models[2_000]), ("the whole state", whole)):
    print(f"Error after 20 steps, predicting {name}: {drift(model, 7)[19]:.3f}")
pair = (-errors.scores(arm) for arm in ("whole state", "2,000 steps"))
print("Five seeds:", rl.studies.welch(*pair, ("whole state", "change")))

# %% [markdown]
# <details><summary>What happened</summary>
#
# It matters. In the stored seeds, the error after 20 steps is three times as large: 0.21 against
# 0.07. The loss treats both targets alike, as numbers with a standard deviation of 1. But the state
# varies far more than its change in one step does, so the same error in $y$ is a larger error in
# the state.
#
# </details>
#
# ### Forget that episodes end
#
# We keep CartPole's trained model, with its states and rewards, and set only its probability of
# termination to 0.
#
# **Predict first.** The model still knows that the pole will fall. How long will the planner keep
# it up?


# %% tags=["run"]
def endless(obs, action):
    next_obs, reward, ends = balancer.model(obs, action)
    return next_obs, reward, torch.zeros_like(ends)


print("With the termination head:", balanced)
print("Without it:", rl.evaluate(using(endless, balancer), carts, 4, seed=1))

# %% [markdown]
# <details><summary>What happened</summary>
#
# About as long as random actions would. The reward is 1 in every transition that the model has
# seen, even the last of an episode. So every plan is worth
# $1 + \gamma + \dots + \gamma^{19} = 18.2$, and the search has nothing to choose by. In a tie it
# keeps its old plan, so it may push one way throughout, and fall even sooner. The model predicts
# the fall, and nothing says that a fall is bad.
#
# </details>
#
# ## Summary
#
# - **Model-based RL** learns a **dynamics model** by supervised learning, from any policy's
#   transitions. Predict the standardised change of state.
# - The **cross-entropy method** searches for a plan by refitting a Gaussian to its best draws, the
#   **elites**.
# - Model errors compound, and a planner exploits them. **MPC** replans at every step, and refitting
#   on the planner's own data corrects the errors that it finds.
# - A model gives **sample efficiency**, and serves new goals without new data. Measure that against
#   a baseline with as many gradient steps.
# - Planning is slow. **Policy distillation** gives a fast policy, but for one goal only.
#
# ## Review

# %%
rl.course.review("23")

# %% [markdown]
# ## Questions
#
# **1.** At a junction, the env sends you left or right with equal probability. What does this
# chapter's model predict?
#
# <details><summary>Answer</summary>
#
# Straight on, where you never go. A squared error is lowest at the mean. A stochastic env needs a
# model that gives a distribution, as in chapter 24, and a plan's value must then be averaged over
# draws from it.
#
# </details>
#
# **2.** The pendulum hangs at rest. A swing to the left is as good as one to the right. What does
# the student learn there?
#
# <details><summary>Answer</summary>
#
# The labels are split between the two, so it learns about their mean, which is no push at all. Here
# that does little harm: the least motion breaks the tie, and the labels then agree. With an
# obstacle straight ahead, the mean of left and right is a crash.
#
# </details>
#
# **3.** Two plans are both truly worth 0. The model is wrong about each by +1 or −1, with equal
# probability and independently, so it is unbiased. What is the expected prediction for the plan
# that wins?
#
# <details><summary>Answer</summary>
#
# 0.5. The winner's prediction is +1 unless both errors are −1, which happens one time in four. This
# is model exploitation at its simplest, and the same effect as chapter 08's maximisation bias. So
# judge a planner in the real env, and never by its own predictions.
#
# </details>
#
# ## References
#
# - Nagabandi, Kahn, Fearing and Levine (2018). [Neural Network Dynamics for Model-Based Deep
#   Reinforcement Learning with Model-Free Fine-Tuning](https://arxiv.org/abs/1708.02596). MPC in a
#   learned network, and a policy trained to copy it. They go on to improve that policy with a
#   model-free method.
# - Chua, Calandra, McAllister and Levine (2018). [Deep Reinforcement Learning in a Handful of
#   Trials using Probabilistic Dynamics Models](https://arxiv.org/abs/1805.12114). PETS: CEM in an
#   ensemble of probabilistic models, which can tell where they are unsure.
# - Pinneri et al. (2020). [Sample-efficient Cross-Entropy Method for Real-time
#   Planning](https://arxiv.org/abs/2008.06389). Memory and actions that are correlated in time let
#   CEM do with fewer candidates.
# - Ross, Gordon and Bagnell (2011). [A Reduction of Imitation Learning and Structured Prediction to
#   No-Regret Online Learning](https://arxiv.org/abs/1011.0686). DAgger.
