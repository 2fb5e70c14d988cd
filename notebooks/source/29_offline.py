# %% [markdown]
# # 29 · Offline reinforcement learning
#
# A fleet has logged years of driving. Nobody will let a new agent explore on the real road, and
# cloning the logs would copy the careless drivers with the careful ones. Q-learning can learn from
# any policy's transitions, so it looks like the answer. **Can an agent learn from a fixed dataset
# alone, and do better than whoever made it?**
#
# By the end you will be able to
#
# - say why off-policy methods fail on fixed data, and recognise it in a curve;
# - write three cures: TD3+BC, conservative Q-learning and implicit Q-learning;
# - join pieces of episodes into a route that none of them took;
# - estimate a policy's value without running it, and then go on learning online.
#
# You need DQN from chapter 08, TD3 from 09, and behaviour cloning and `rl.fit` from 21.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import functools
import importlib.util
import os
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

chapter = rl.course.Budget(budget)

# %% [markdown]
# In **offline RL**, some **behaviour policy** $\mu$ has filled a dataset, and the learner never
# meets the env. The diagram shows what is lost. Online, an agent that overrates an action goes and
# tries it, and the result corrects the error. Offline, nothing ever does.

# %%
rl.course.diagram("29_offline")

# %% [markdown]
# ## Twelve deliveries by hand
#
# A courier goes from S to G through a junction, J. Each half has a short road and a long one. Every
# step gives −1, apart from the last, which gives +1. There is also a taxi, which ends the job at a
# cost of 8. We take $\gamma = 1$.

# %%
rl.course.diagram("29_stitching")

# %% [markdown]
# | Episodes in the data | First half | Second half | Return |
# |---|---|---|---|
# | 6 | short, −4 | long, −6 | −10 |
# | 4 | long, −8 | short, −2 | −10 |
# | 2 | the taxi | | −8 |
#
# Cloning takes the commonest action in each state, and gets −10. Cloning only the best episodes
# takes the taxi. But the Bellman equation does not care which episode a transition came from. The
# best *tried* road from J is worth −2, so the short road to J is worth $-4 - 2 = -6$. No episode
# took that route. Joining pieces in this way is called **stitching**, and it is what offline RL can
# do that imitation cannot.
#
# Here is that map as a grid. A route is a list of moves: 0 to 3 are up, right, down and left.

# %% tags=["nbval-check-output"]
TOWN = (".....####", ".###.####", "S.......G", "T###.###.", "####.....")


def town(**options):
    rewards = {"G": 1.0, "T": -8.0}
    return rl.envs.GridWorld(TOWN, rewards=rewards, step_reward=-1.0, **options)


def deliveries():
    routes = 6 * ["1111" + "22111100"] + 4 * ["00111122" + "1111"] + 2 * ["2"]
    moves = map(int, "".join(routes))
    return rl.demonstrate(lambda _: next(moves), town(), 12, source="a script")


def route_return(policy):
    """The return of an action for each state [S]. A lost courier stops at 20 steps."""
    env = rl.make(town, max_episode_steps=20)
    return rl.evaluate(lambda state: int(policy[state]), env, 1).mean


print(deliveries())
TRIPS = deliveries().batch().map(lambda x: x.transpose(0, 1))  # a Batch [1, N]
STATE, ACTION, NEXT = TRIPS.obs[0], TRIPS.action[0], TRIPS.next_obs[0]
REWARD, DISCOUNT = TRIPS.reward[0], TRIPS.discount(1.0)[0]

# %% [markdown]
# ## Extrapolation error
#
# Q-learning's target is $r + \gamma \max_b Q(s', b)$. The maximum runs over *all* actions, but the
# loss only ever moves $Q$ at the pairs in the data. In a table of zeros, an action that was never
# tried keeps its 0, which here beats every true value. `descend` takes gradient steps on a loss
# over the whole dataset.


# %%
def descend(loss, *tables, steps=400):
    optimizer = rl.nets.Adam([table.requires_grad_() for table in tables])
    for step in range(steps):
        optimizer.minimize(loss(*tables), 0.5 * (1 - step / steps))
    return [table.detach() for table in tables]


def q_learning_loss(q):
    target = REWARD + DISCOUNT * q.detach()[NEXT].amax(-1)
    return 0.5 * (q[STATE, ACTION] - target).square().mean()


# %% tags=["run", "nbval-check-output"]
(q,) = descend(q_learning_loss, torch.zeros(45, 4))
print("Q at S:", *(f"{value:z.1f}" for value in q[18]))
print("Return of the greedy policy:", route_return(q.argmax(-1)))

# %% [markdown]
# The two roads from S seem to cost a single step, because the target reads an untried action in the
# next cell. And the greedy policy picks the one action that nobody tried at S, and walks into the
# edge of the map until its time is up.
#
# This is **extrapolation error** (Fujimoto, Meger and Precup 2019): the value of an
# **out-of-distribution action** is arbitrary, and maximising picks out just those that are
# arbitrarily high. A network makes it worse. Its guess at an unseen action moves with its fit to
# the seen ones, so each inflated target raises the next.
#
# ### A dataset of mixed quality
#
# We record 100 scripted drivers on chapter 14's lane, for one episode each. A step gives up to 1
# for being near the centre line, and an episode has 100 steps. Each driver holds its own distance
# to the left of the line, and few hold a small one. All steer with a little noise, so in any one
# state the data covers only some of the actions.


# %%
def roads(n=10):
    return rl.make("rlbook/Lane-v0", n, continuous=True, scatter=1.0)


def scripted_driver(aim, rng):
    """It keeps `aim` metres to the left of the centre line, with a shaky hand."""

    def drive(obs):
        offset, heading, _, bend = obs[:4]
        steer = 0.5 * bend - 2 * (offset - aim / 2 + heading)
        return np.clip([steer + 0.1 * rng.normal()], -1, 1)

    return drive


def mixed_data(seed, episodes=100):
    """An episode by each of many drivers, whose aims run from 0 to 1.5 metres."""
    rng, road, found = np.random.default_rng(seed), roads(1), []
    for aim in 1.5 * np.linspace(0, 1, episodes) ** 0.5:
        drive, start = scripted_driver(aim, rng), int(rng.integers(2**31))
        found += rl.demonstrate(drive, road, 1, seed=start, source="a scripted driver")
    return rl.Episodes(road, found)


# %%
data = mixed_data(seed=7, episodes=chapter.size(100, quick=5))
left, right = rl.plots.panels(("step", "metres to the left"), ("return", "episodes"))
for episode in data[::4]:
    left.plot(2 * episode.obs[:, 0], color=rl.plots.COLORS[0], alpha=0.4)
right.hist(data.returns, bins=range(0, 101, 5))
rl.plots.show(left, alt="Most drivers keep far from the centre, and score about 50.")
print(data)

# %% [markdown]
# State a dataset's quality whenever you report a result on it: who made it, how much there is, and
# how its returns are spread. A method that wins on expert data may lose on this.
#
# ## Cure 1: keep the policy near the data
#
# If the policy chooses only actions like those in the data, then so does the target. **TD3+BC**
# (Fujimoto and Gu 2021) adds a cloning term to the loss of TD3's actor:
#
# $$L = -\lambda \, \operatorname{mean}\, Q\big(s, \pi(s)\big) + \operatorname{mean}\, \big(\pi(s) - a\big)^2,
# \qquad \lambda = \frac{\alpha}{\operatorname{mean}\, |Q|}.$$
#
# Actions lie in $[-1, 1]$, but $Q$ has the units of the reward. Dividing by its size lets one
# $\alpha$, 2.5 in the paper, serve many tasks. $\lambda$ is a constant of the minibatch. If the
# gradient passed through it, the first term would be $\pm\alpha$ whatever the actor did.
#
# ### Write it: `td3bc_loss`
#
# The second mean is over the action's entries too, and $|Q|$ is that of the `q` that you are given.


# %%
def td3bc_loss(q, action, data_action, alpha):
    """The actor's loss, one number, from Q(s, π(s)) [N], π(s) and a [N, D]."""
    # BEGIN SOLUTION
    weight = alpha / q.abs().mean().detach()
    return -weight * q.mean() + (action - data_action).square().mean()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(td3bc_loss)

# %% [markdown]
# This is chapter 09's gradient step with that one change. `rl.fit` gives it minibatches from the
# dataset, in standardised units. `PLAIN` switches off the library's own additions to TD3.

# %%
PLAIN = {"hidden": (64, 64), "layer_norm": False, "n_step": 1}
PLAIN |= {"batch_size": 128, "tau": 0.05}


# %%
class OfflineTD3(rl.TD3):
    """The library's networks and acting, with a gradient step of our own."""

    def __init__(self, env, seed, alpha=None, **options):
        super().__init__(env, seed=seed, **PLAIN | options)
        self.alpha = alpha  # None is plain TD3

    def gradient_step(self, sample):
        lr = self.now(self.options.lr)
        with torch.no_grad():
            action = self.target_actor(sample.next_obs).tanh()
            noise = 0.2 * torch.randn(action.shape, generator=self.rng)
            action = (action + noise.clamp(-0.5, 0.5)).clamp(-1, 1)
            next_value = self.target_critics(sample.next_obs, action).amin(0)
            target = sample.reward + sample.discount * next_value
        q = self.critics(sample.obs, sample.action)
        self.critic_optimizer.minimize((q - target).square().mean(), lr)

        if self.steps % 2:
            action = self.actor(sample.obs).tanh()
            own_q = self.critics.first(sample.obs, action)
            loss = -own_q.mean()
            if self.alpha is not None:
                loss = td3bc_loss(own_q, action, sample.action, self.alpha)
            self.actor_optimizer.minimize(loss, lr)
            self.target_actor.follow(self.options.tau)
            self.target_critics.follow(self.options.tau)
        return {"q": self.in_reward_units(q.mean())}


# %%
def learned(agent, data, epochs=45):
    rl.fit(agent, data, epochs, progress=False)
    return agent


# %% tags=["run"]
EPOCHS, TESTS = chapter.size(45, quick=2), chapter.size(30, quick=1)
study = rl.course.stored("29_lane")
agents = {
    "TD3": learned(OfflineTD3(roads(), 7), data, EPOCHS),
    "TD3+BC": learned(OfflineTD3(roads(), 7, alpha=2.5), data, EPOCHS),
}
own = {f"your {name}": agent.history for name, agent in agents.items()}
ax = rl.plots.bands(study, "q", arms=list(agents), own=own)
ax.axhline(100, color=rl.plots.GREY, linestyle=":", label="the most possible")
ax.set(xlabel="gradient steps", ylabel="mean Q on the data", ylim=(-200, 800))
rl.plots.show(ax, alt="Plain TD3's Q grows far past 100. That of TD3+BC stays below.")
for name, agent in agents.items():
    print(f"{name:7}", rl.evaluate(agent, roads(), TESTS, seed=0))

# %% [markdown]
# With $\gamma = 0.99$, no action can be worth more than 100. Plain TD3's values pass that several
# times over, on the *data's own* actions, and some then swing as wildly back. Its car is soon off
# the road. One added term keeps the values far lower, and the car drives better than most of its
# teachers.
#
# ## Cure 2: push down what was not tried
#
# **Conservative Q-learning** (CQL; Kumar et al. 2020) leaves the policy free, and makes the critic
# pessimistic. To the TD loss it adds $\alpha$ times a penalty:
#
# $$\ln \sum_b \exp Q(s, b) - Q(s, a).$$
#
# The first term is a soft maximum, so its gradient pushes down each action in proportion to its
# softmax probability, and the highest most. The second pushes up the action in the data. The two
# cancel only when the softmax of $Q$ equals the behaviour policy, so an action that was never taken
# keeps sinking. You have seen this loss before: it is the cross-entropy of cloning, with $Q$ as the
# logits. With continuous actions, the sum is estimated from sampled ones.
#
# ### Write it: `cql_penalty`
#
# Values can be in the hundreds, so use `logsumexp`.


# %%
def cql_penalty(q, action):
    """One penalty for each row [N], from Q(s, ·) [N, A] and the data's action [N]."""
    # BEGIN SOLUTION
    return q.logsumexp(-1) - q.gather(-1, action[:, None])[:, 0]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(cql_penalty)


# %% tags=["run"]
def conservative_table(alpha):
    def loss(q):
        return q_learning_loss(q) + alpha * cql_penalty(q[STATE], ACTION).mean()

    return descend(loss, torch.zeros(45, 4))[0]


q = conservative_table(alpha=0.3)
print("Q at S:", *(f"{value:.1f}" for value in q[18]))
print("Return of the greedy policy:", route_return(q.argmax(-1)))

# %% [markdown]
# The untried action has sunk below the rest, and the greedy policy takes both short roads.
#
# ## Cure 3: never ask
#
# We want the maximum of $Q$ over the actions *that the data holds* in a state. **Implicit
# Q-learning** (IQL; Kostrikov, Nair and Levine 2021) gets it by regression alone, without
# evaluating any other action.
#
# Regressing $V(s)$ on $Q(s, a)$ with the squared loss gives the mean over the data's actions. Now
# make an error cost more when the target is *above* the estimate. With $u = Q - V$,
#
# $$L_\tau(u) = \big|\tau - \mathbb{1}(u < 0)\big| \, u^2.$$
#
# The $V$ that minimises this is the **expectile** of level $\tau$. (This $\tau$ is not the target
# network's.) Setting the gradient to zero shows that it is a weighted mean, in which values above
# it count $\tau$ and those below it $1 - \tau$. At J, four episodes in ten have −2, and six have
# −6:
#
# $$V = \frac{0.4 \, \tau \cdot (-2) + 0.6 \, (1 - \tau) \cdot (-6)}{0.4 \, \tau + 0.6 \, (1 - \tau)}.$$
#
# That is the mean, −4.4, at $\tau = 0.5$. It is −2.57 at 0.9, and it tends to the maximum as
# $\tau \to 1$.
#
# $Q$ is then fitted to $r + \gamma V(s')$ with the *ordinary* squared loss. The split matters. An
# upper expectile of the whole target would count on lucky transitions as well as on good actions.
#
# ### Write it: `expectile_loss`


# %%
def expectile_loss(error, expectile):
    """One loss for each entry of `error`, which is u = Q − V."""
    # BEGIN SOLUTION
    return torch.where(error < 0, 1 - expectile, expectile) * error**2
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(expectile_loss)

# %% [markdown]
# The policy must not search $Q$ either. Ask instead for the best policy that stays near $\mu$, by
# maximising $\mathbb{E}_\pi[A] - \mathrm{KL}(\pi \,\|\, \mu) / \beta$ in each state, where
# $A = Q - V$. Up to a constant and a factor, that is minus the KL from $\pi$ to
#
# $$\pi^*(a \mid s) \propto \mu(a \mid s) \, e^{\beta A(s, a)},$$
#
# as you can see by writing both as one logarithm. So $\pi^*$ is the answer. We have samples from
# $\mu$, and weighting each by $e^{\beta A}$ turns them into samples from $\pi^*$.
# **Advantage-weighted regression** clones those:
#
# $$L = -w \ln \pi(a \mid s), \qquad w = \min\big(e^{\beta A}, \, w_{\max}\big).$$
#
# At $\beta = 0$ it is plain cloning. The cap keeps a few lucky actions from making up the whole
# loss.
#
# ### Write it: `advantage_weight`


# %%
def advantage_weight(advantage, beta, max_weight):
    """w, in the shape of `advantage`."""
    # BEGIN SOLUTION
    return (beta * advantage).exp().clamp(max=max_weight)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(advantage_weight)

# %% [markdown]
# > **Algorithm: implicit Q-learning**
# >
# > Initialise $Q$, its target network $Q^-$, $V$ and $\pi$. For each minibatch of
# > $(s, a, r, s')$ from the dataset, take one gradient step on the sum of these:
# >
# > 1. For $V$: the expectile loss of $A = Q^-(s, a) - V(s)$.
# > 2. For $Q$: the squared error from the constant target $r + \gamma_t V(s')$.
# > 3. For $\pi$: $-w \ln \pi(a \mid s)$, with the constant weight $w$ from $A$.
# >
# > Then move $Q^-$ towards $Q$.
#
# Every arrow into $Q$ in the diagram carries an action from the data. The policy learns from the
# values, and they never learn from it.

# %%
rl.course.diagram("29_iql")

# %% [markdown]
# In the town, only $V$ needs gradient steps. The env is deterministic, so $Q$ is simply its target.
# And a table's policy is each action's share of the weights, which here need no cap.


# %%
@functools.cache
def implicit_table(expectile, beta=3.0):
    v, visits = torch.zeros(45, requires_grad=True), STATE.bincount(minlength=45)
    for _ in range(800):
        advantage = (REWARD + DISCOUNT * v[NEXT]).detach() - v[STATE]
        loss = (expectile_loss(advantage, expectile) / visits[STATE]).sum()
        v = v - 0.7 * torch.autograd.grad(loss, v)[0]
        v = v.detach().requires_grad_()
    weight = advantage_weight(advantage.detach(), beta, torch.inf)
    counts = torch.zeros(45, 4).index_put((STATE, ACTION), weight, accumulate=True)
    return v.detach(), counts / counts.sum(-1, keepdim=True).clamp(min=1e-30)


# %% [markdown]
# The figure shows $V$, with the policy as arrows. **Move the slider to answer this:** why does the
# courier take the taxi at a low expectile? From which $\tau$ is the short road *worth* more? The
# formula above gives the exact point.


# %% tags=["run"]
def draw_town(expectile=0.9):
    value, policy = implicit_table(expectile)
    title = f"Return of the likeliest actions: {route_return(policy.argmax(-1)):g}"
    ax = rl.plots.axes("column", "row", title, size=(7.0, 4.2))
    return rl.plots.grid_values(town(), value, policy, limit=9.9, ax=ax)


rl.slider(
    draw_town,
    expectile=[0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95],
    labels={"expectile": "expectile τ"},
    alt="With a high expectile, the arrows join the two short roads.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# The short road beats the taxi once $-4 + V(J) > -8$, which the formula gives for $\tau > 0.6$. At
# $\tau = 0.5$, IQL values the *behaviour* policy, which usually goes the long way from J. A higher
# $\tau$ values what the best of it could do. The arrows switch sooner, at about 0.51, since
# $\pi^*$ also follows $\mu$, and the short road was taken three times as often as the taxi.
#
# </details>
#
# ### With networks
#
# `rl.IQL` has the networks: twin critics, `state_value` and a Gaussian `policy`. We write its
# gradient step.


# %%
class MyIQL(rl.IQL):
    def gradient_step(self, sample):
        o = self.options
        with torch.no_grad():
            slow_q = self.target_critics(sample.obs, sample.action).amin(0)
            next_value = self.state_value(sample.next_obs)[:, 0]
            target = sample.reward + sample.discount * next_value
        advantage = slow_q - self.state_value(sample.obs)[:, 0]
        weight = advantage_weight(advantage.detach(), o.beta, o.max_weight)
        q = self.critics(sample.obs, sample.action)

        loss = expectile_loss(advantage, o.expectile).mean()
        loss += 0.5 * (q - target).square().mean()
        loss -= (weight * self.policy(sample.obs).log_prob(sample.action)).mean()
        self.optimizer.minimize(loss, self.now(o.lr))
        self.target_critics.follow(o.tau)
        return {"q": self.in_reward_units(q.mean())}


# %% tags=["run"]
agents["IQL"] = learned(MyIQL(roads(), seed=7, **PLAIN), data, EPOCHS)
agents["BC"] = learned(rl.BC(roads(), seed=7), data, EPOCHS)
scores = {name: rl.evaluate(x, roads(), TESTS, seed=0) for name, x in agents.items()}
ax = rl.plots.scores(study, ax=rl.plots.axes("", "return", size=(7.5, 3.4)))
places = [study.arms.index(name) for name in scores]
ax.plot(places, [score.mean for score in scores.values()], "kx", label="your run")
ax.set_ylim(0, 100)
ax.axhline(data.returns.mean(), color=rl.plots.GREY, ls=":", label="the data's mean")
ax.legend(loc="lower center")
rl.plots.show(ax, alt="IQL and TD3+BC score far above cloning, and plain TD3 near 0.")
for name in ("IQL", "TD3+BC"):
    print(study.compare(name, "BC"))
chapter.expect(
    "Return of your IQL",
    scores["IQL"].mean,
    at_least=72,
    otherwise="Near 55 it is only cloning. Are the weights all alike?",
)

# %%
rl.play(agents["IQL"], roads(1), seed=1, max_steps=chapter.size(50, quick=2))

# %% [markdown]
# Each dot is a stored seed with a dataset of its own. Cloning scores 54, as its teachers do on
# average. TD3+BC scores 84, and **IQL 90**. Two simpler things are worth trying first on data of
# your own. Cloning only the best tenth of the episodes scores 85 here, where a few drivers are good
# from start to end, and there is little to stitch. And layer normalisation, which `rl.TD3` has by
# default, limits how far a critic can extrapolate. It rescues two seeds of the five.
#
# The library's own `rl.IQL` also takes discrete actions, and your two functions as hooks. With
# networks in place of the tables, it stitches too.

# %% tags=["run"]
courier = rl.IQL(
    town(), seed=7, expectile_loss=expectile_loss, advantage_weight=advantage_weight
)
learned(courier, deliveries(), chapter.size(600, quick=5))
print("Your run:", route_return([courier.predict(state) for state in range(45)]))
towns = rl.course.stored("29_town")
for arm in towns.arms:
    print(f"Stored seeds of {arm}:", *towns.scores(arm))

# %% [markdown]
# ## Which policy should go on the road?
#
# We have been cheating: every score above came from the env. A real project must choose among
# policies, and hyperparameters, before it may run any. That is **off-policy evaluation**. The
# training losses cannot do it, and the highest $Q$ belonged to the worst policy.
#
# **Fitted Q evaluation** (FQE) trains a fresh critic for a *fixed* policy $\pi$, on the dataset's
# transitions:
#
# $$y = r + \gamma \, Q^-\big(s', \pi(s')\big).$$
#
# The estimate is the mean of $Q(s_0, \pi(s_0))$ over the first states of the episodes. Nothing is
# maximised, so nothing hunts for the critic's errors. We use $\gamma = 0.9$, so that it settles
# quickly, and values go up to 10.


# %%
class FQE(rl.OffPolicyAgent):
    def __init__(self, env, seed, agent):
        raw = {"normalize_obs": False, "scale_reward": False}
        super().__init__(env, seed=seed, gamma=0.9, lr=3e-3, **raw)
        self.policy = lambda obs: agent.act(obs, None, explore=False)[0].clamp(-1, 1)
        with self.seeded():
            self.critic = rl.nets.Critics(self.spaces, count=1)
        self.target = rl.nets.Target(self.critic)
        self.optimizer = rl.nets.Adam(self.critic.parameters())

    def gradient_step(self, sample):
        with torch.no_grad():
            next_q = self.target(sample.next_obs, self.policy(sample.next_obs))
            target = sample.reward + sample.discount * next_q
        loss = (self.critic(sample.obs, sample.action) - target).square().mean()
        self.optimizer.minimize(loss, self.now(self.options.lr))
        self.target.follow(0.1)
        return {}


# %%
def estimate_and_truth(agent, data, seed, epochs=15, tests=100):
    fqe = learned(FQE(roads(), seed, agent), data, epochs)
    starts = torch.tensor(np.array([episode.obs[0] for episode in data]))
    drives = rl.demonstrate(agent, roads(), tests, seed=seed)
    truth = np.mean([x.reward @ 0.9 ** np.arange(len(x)) for x in drives])
    return fqe.critic(starts, fqe.policy(starts)).mean().item(), truth


# %% tags=["run"]
for name in ("IQL", "TD3+BC", "BC"):
    found = estimate_and_truth(agents[name], data, 7, max(EPOCHS // 3, 1), TESTS)
    print("{:7} FQE says {:.1f}, and the road says {:.1f}".format(name, *found))

# %% [markdown]
# On average over the stored seeds, FQE says 9.1, 8.7 and 7.1, where the road says 8.4, 8.0 and 7.2.
# So it tells the two cures from cloning, but overrates them, since they have moved away from the
# data. A single estimate can be far out, and even above 10. Fit several, and use them to choose
# among policies, not as a promise.
#
# ## Going on online
#
# Once a policy is safe to run, it can collect data of its own. Put the dataset into its replay
# buffer first, or it will forget all that the first few new episodes do not show. IQL's losses suit
# any data, so they stay as they are.


# %%
def going_on(agent, data, rounds=10, steps=2_000):
    env, curve = roads(), rl.History()
    agent.replay.add(data.batch())
    for done in range(rounds + 1):
        if done:
            rl.train(agent, env, steps, progress=False)
        curve.record(done * steps, rl.evaluate(agent, roads(), 10, seed=0).summary())
    return curve


# %% tags=["run"]
sizes = chapter.size({}, quick={"rounds": 1, "steps": 540})
curve, online = going_on(agents["IQL"], data, **sizes), rl.course.stored("29_online")
ax = rl.plots.bands(online, "evaluation_return")
yours = curve["evaluation_return"]
ax.plot(yours.steps, yours.values, "k", linewidth=1.2, label="your run")
rl.plots.show(ax, alt="The return dips as online training begins, and then recovers.")
pair = online.scores("IQL"), online.scores("IQL", "before")
print(rl.studies.welch(*pair, ("after", "before")))

# %% [markdown]
# Expect a dip. The new episodes go where the data never did, the critics have to learn those
# states, and meanwhile the weights are noise. In one stored seed the return falls to 21 before it
# comes back. After 20,000 steps the seeds average 93, which is no clear gain on 90. So keep the
# offline policy in service until its successor has beaten it.
#
# ## Other people's datasets
#
# Public offline datasets come in Minari's format. After `minari download NAME` in a terminal, give
# the dataset's folder to `rl.read_episodes`, and the rest is as above. To need no download, we have
# Minari write our own data, much as in chapter 21.


# %%
def write_minari(episodes, root):
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = []
    for index, x in enumerate(episodes):
        last = np.arange(len(x)) == len(x) - 1
        steps = {"observations": x.obs, "actions": x.action, "rewards": x.reward}
        steps["terminations"] = last & x.terminated
        steps["truncations"] = last & (not x.terminated)
        buffers.append(EpisodeBuffer(index, infos={}, **steps))
    spaces = {"observation_space": episodes.spaces.observation}
    spaces["action_space"] = episodes.spaces.action
    quietly = warnings.catch_warnings(action="ignore")  # it asks for an author's name
    with quietly, patch.dict(os.environ, MINARI_DATASETS_PATH=root):
        minari.create_dataset_from_buffers("lane/mixed-v0", buffers, **spaces)
    return Path(root, "lane", "mixed-v0")


# %% tags=["run"]
if importlib.util.find_spec("minari"):
    with tempfile.TemporaryDirectory() as root:
        episodes = rl.read_episodes(write_minari(data, root))
    agent = learned(MyIQL(episodes.spaces, seed=7, **PLAIN), episodes, EPOCHS)
    print(episodes, rl.evaluate(agent, roads(), TESTS, seed=0), sep="\n")
else:
    print('Skipped, and nothing below needs it. To try it: pip install -e ".[minari]"')

# %% [markdown]
# ## Break it
#
# ### Be very conservative
#
# **Predict first.** If a little pessimism is good, what does the courier do with a great deal?

# %% tags=["run"]
for alpha in (0.01, 0.3, 30):
    policy = conservative_table(alpha).argmax(-1)
    print(f"α = {alpha:<4}: return {route_return(policy):g}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# With a large $\alpha$ the penalty is nearly the whole loss, and the penalty is cloning. The
# courier takes the commonest road at each fork, and gets −10. Each cure has such a dial between
# cloning and plain RL: $\alpha$ here, $\tau$ and $\beta$ in IQL, and $\alpha$ in TD3+BC, where a
# *small* one means cloning. The hard part of offline RL is to set it with no env to try it in.
#
# </details>
#
# ### Evaluate a policy that leaves the data
#
# **Predict first.** Plain TD3's car is soon off the road. What will FQE say of it?

# %% tags=["run"]
found = estimate_and_truth(agents["TD3"], data, 7, max(EPOCHS // 3, 1), TESTS)
print("FQE says {:.1f}, and the road says {:.1f}".format(*found))

# %% [markdown]
# <details><summary>What happened</summary>
#
# In the stored seeds it says 26 on average, where 10 is the most possible and the truth is 4. By
# FQE, this is our best policy. No driver in the data ever left the road, so nothing there says that
# it ends the episode. FQE asks its critic about the policy's actions, and is as open to
# extrapolation error as any other. Trust it only for policies that stay where the data is.
#
# </details>
#
# ## Summary
#
# - **Offline RL** learns from a fixed dataset. By **stitching** transitions from different
#   episodes, it can beat all of them.
# - Plain off-policy methods suffer **extrapolation error**: they maximise over actions whose values
#   no data can correct.
# - **TD3+BC** keeps the policy near the data. **CQL** pushes down the values of other actions.
# - **IQL** evaluates only the data's actions. An upper **expectile** stands in for the maximum, and
#   **advantage-weighted regression** gives the policy.
# - **Fitted Q evaluation** estimates a policy's value from the data, as long as the data covers
#   that policy.
#
# ## Review

# %%
rl.course.review("29")

# %% [markdown]
# ## Questions
#
# **1.** In one state the data has two actions, equally often, with $Q = 0$ and $Q = 10$. What is
# $V$ at $\tau = 0.8$? With $\beta = 0.2$, how likely does the policy make the better action?
#
# <details><summary>Answer</summary>
#
# $V = 0.8 \cdot 10 + 0.2 \cdot 0 = 8$. The weights are $e^{0.4}$ and $e^{-1.6}$, so the probability
# is $1 / (1 + e^{-2}) = 0.88$. $V$ cancels within a state. It only decides how much that state
# counts beside others.
#
# </details>
#
# **2.** A lottery ticket costs 2, and wins 10 one time in ten. Why does IQL not buy it, even with
# $\tau = 0.99$?
#
# <details><summary>Answer</summary>
#
# $Q$ is fitted with the squared loss, so it is the mean over outcomes, −1. The expectile is taken
# over *actions*, after luck has been averaged out. Cloning the best episodes has no such step: it
# keeps the winners, and buys every time.
#
# </details>
#
# **3.** Nobody in the data ever took the short road from J. What would each cure do?
#
# <details><summary>Answer</summary>
#
# Each would take the taxi, at best. They are built to distrust what was not tried, and no method
# can know that an unseen road is good. Offline RL finds the best policy *that the data supports*.
#
# </details>
#
# ## References
#
# - Fujimoto, Meger and Precup (2019). [Off-Policy Deep Reinforcement Learning without
#   Exploration](https://arxiv.org/abs/1812.02900). Extrapolation error.
# - Fujimoto and Gu (2021). [A Minimalist Approach to Offline Reinforcement
#   Learning](https://arxiv.org/abs/2106.06860). TD3+BC.
# - Kumar, Zhou, Tucker and Levine (2020). [Conservative Q-Learning for Offline Reinforcement
#   Learning](https://arxiv.org/abs/2006.04779). Our penalty is that of its CQL(H).
# - Kostrikov, Nair and Levine (2021). [Offline Reinforcement Learning with Implicit
#   Q-Learning](https://arxiv.org/abs/2110.06169).
# - Le, Voloshin and Yue (2019). [Batch Policy Learning under
#   Constraints](https://arxiv.org/abs/1903.08738). Fitted Q evaluation.
