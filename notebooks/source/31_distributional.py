# %% [markdown]
# # 31 · Distributional reinforcement learning
#
# One road gets you there in ten minutes, unless it drops you off a cliff. Another always takes
# twenty. A value function reduces each to one number, its mean, and from that number nobody can
# tell a safe road from a gamble. **Can an agent learn the whole distribution of its return, and
# what is that good for?**
#
# By the end you will be able to
#
# - write the Bellman equation for distributions, and check its solution against the exact one;
# - learn a distribution in two ways: C51's projection, and quantile regression;
# - make an agent cautious, by acting on the worst of its outcomes;
# - combine it with chapter 08's additions, into a Rainbow-style agent that plays from pixels.
#
# You need DQN and its four additions, from chapter 08.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import torch
from rlbook.schedules import Linear
from torch import nn

chapter = rl.course.Budget(budget)

# %% [markdown]
# Write $Z(s, a)$ for the return itself, a random variable whose mean is $Q(s, a)$. The diagram
# shows one backup of its **return distribution**. The discount shrinks the next state's
# distribution towards 0, and the reward shifts it. A last step brings the result back into a form
# that we can store.

# %%
rl.course.diagram("31_backup")

# %% [markdown]
# ## A gamble by hand
#
# The last step of an episode gives 0 or 4, with equal probability. The step before it gives 1, and
# $\gamma = 0.5$. From there the return is $1 + 0.5 \cdot 0 = 1$ or $1 + 0.5 \cdot 4 = 3$. Its mean
# is 2, which never happens.
#
# We applied $r + \gamma z$ to each outcome $z$, and kept its probability. That is the
# **distributional Bellman equation**:
#
# $$Z(s, a) \overset{D}{=} R + \gamma \, Z(S', A'), \qquad A' \sim \pi(\cdot \mid S').$$
#
# The $D$ says that the two sides have the same distribution. The right side has three sources of
# randomness: the reward, the next state and action, and the return from there. If several next
# states are possible, we *mix* their distributions, by adding up probabilities. We do not average
# their values. Taking the mean of both sides gives the ordinary Bellman equation.
#
# Repeating this backup converges for a fixed policy, much as before. Measure the gap between two
# distributions by how far probability must be moved to turn one into the other, the **Wasserstein
# distance**. A shift by $R$ leaves that as it is, and the factor $\gamma$ shrinks it.
#
# But each backup can multiply the number of outcomes, and we can store only $K$ numbers. We may fix
# the values and learn their probabilities, or fix the probabilities and learn their values.

# %%
rl.course.diagram("31_forms")

# %% [markdown]
# ## Fixed values: C51
#
# **C51** (Bellemare, Dabney and Munos 2017) has $K$ evenly spaced values $z_k$, called **atoms**,
# with 51 in the paper. A backup moves each atom to $r + \gamma z_j$, which is usually between two
# others. The **categorical projection** shares its probability between those neighbours, and gives
# more to the nearer one.
#
# Take the atoms 0, 2 and 4, with a spacing of $\Delta = 2$. The gamble's outcome 1 is halfway
# between 0 and 2, and its outcome 3 is halfway between 2 and 4. So the projection is (0.25, 0.5,
# 0.25). The mean is still 2. In general,
#
# $$m_k = \sum_j p_j \, \max\Big(0, \; 1 - \frac{|y_j - z_k|}{\Delta}\Big),$$
#
# where $y_j$ is the moved value, clipped to the range of the atoms. Only that clip can change the
# mean.
#
# ### Write it: `project`
#
# Mind a value that falls exactly on an atom. Code that rounds down and up often loses it.


# %%
def project(values, probs, atoms):
    """Probabilities [N, K] on the evenly spaced `atoms` [K].

    Row n of the input puts `probs[n, j]` on the return `values[n, j]`. Both are [N, M].
    """
    # BEGIN SOLUTION
    spacing = atoms[1] - atoms[0]
    distance = (values.clamp(atoms[0], atoms[-1])[..., None] - atoms).abs()
    share = (1 - distance / spacing).clamp(min=0)
    return (probs[:, None] @ share)[:, 0]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(project)

# %% [markdown]
# ### Against the exact distribution
#
# On this grid, the short way from S to G runs along a cliff, X. One move in ten slips sideways.
# Reaching G gives +1, falling gives −1, and $\gamma = 0.8$. So a return is $\pm\gamma^k$, and
# following the probability of each cell from step to step gives the exact distribution.

# %%
LAYOUT = (".....", ".###.", "S...G", "#XXX#")
GAMMA, START = 0.8, 10


def cliff(**options):
    return rl.envs.GridWorld(LAYOUT, slip=0.1, **options)


def one_step(policy):
    """For an action in each state: P(s'|s) [S, S], and those of G and of X [S]."""
    rows = torch.arange(len(policy)), policy
    win = cliff(rewards={"G": 1, "X": 0}).mdp.reward[rows]
    fall = cliff(rewards={"G": 0, "X": 1}).mdp.reward[rows]
    return cliff().mdp.transition[rows].float(), win.float(), fall.float()


def exact_returns(policy, steps=60):
    """Every return from S, in order, and its probability."""
    transition, win, fall = one_step(policy)
    where, values, probs = torch.eye(len(policy))[START], [], []
    for step in range(steps):
        values += [GAMMA**step, -(GAMMA**step)]
        probs += [where @ win, where @ fall]
        where = where @ transition
    values, order = torch.tensor([*values, 0.0]).sort()  # 0 if it has not ended by then
    return values, torch.stack([*probs, where.sum()])[order]


# %% [markdown]
# `backups` applies the projected equation to all states at once, starting from a return of 0
# everywhere. The policy `BOLD` takes the short way. The figure compares cumulative probabilities,
# so that any two sets of values can share it.
#
# **Move the sliders to answer this:** which outcomes appear first, and why? Do more sweeps make up
# for too few atoms?

# %%
BOLD = torch.tensor([1, 1, 1, 1, 2, 2, 0, 0, 0, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0])


def backups(policy, atoms, sweeps):
    transition, win, fall = one_step(policy)
    count = len(policy)
    probs = project(torch.zeros(count, 1), torch.ones(count, 1), atoms)
    values = torch.cat([GAMMA * atoms, torch.tensor([1.0, -1.0])]).expand(count, -1)
    for _ in range(sweeps):
        mixed = torch.cat([transition @ probs, win[:, None], fall[:, None]], -1)
        probs = project(values, mixed, atoms)
    return probs[START]


def draw_cumulative(ax, values, probs, *style, **label):
    values = torch.cat([torch.tensor([-1.0]), values, torch.tensor([1.0])])
    below = torch.cat([torch.zeros(1), probs.cumsum(0), torch.ones(1)])
    ax.step(values, below, *style, where="post", **label)
    ax.set_xticks([-1, -0.5, 0, 0.5, 1])


# %% tags=["run"]
def draw_backups(sweeps=12, count=51):
    atoms = torch.linspace(-1, 1, count)
    probs = backups(BOLD, atoms, sweeps)
    left, right = rl.plots.panels(
        ("return from S", "probability", f"Mean {probs @ atoms:z.3f}"),
        ("return from S", "probability of at most this"),
    )
    left.bar(atoms, probs, width=1.6 / count)
    left.set(xlim=(-1.1, 1.1), ylim=(0, 1), xticks=[-1, -0.5, 0, 0.5, 1])
    draw_cumulative(right, atoms, probs, label="projected")
    draw_cumulative(right, *exact_returns(BOLD), "k:", label="exact")
    return left


rl.slider(
    draw_backups,
    sweeps=[1, 2, 3, 4, 6, 12],
    count=[5, 11, 51, 201],
    labels={"count": "atoms"},
    alt="The distribution has a peak near 0.5, and a small group of falls below −0.5.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# The falls come first. After $n$ sweeps the distribution holds what can happen in $n$ steps, and
# the cliff is two steps away where the goal is four. More sweeps do not make up for few atoms. Each
# projection spreads the probability a little, and the result settles on a blurred picture. Its
# *mean* is right for any number of atoms.
#
# </details>
#
# ## Fixed probabilities: quantile regression
#
# Atoms need a range, which we must know in advance. **QR-DQN** (Dabney et al. 2018) instead learns
# $K$ values $\theta_i$, each with probability $1 / K$. In the Wasserstein distance, the best such
# values are the **quantiles** at the levels $\tau_i = (i + \tfrac12) / K$, for
# $i = 0, \dots, K - 1$. A share $\tau_i$ of the returns lies below $\theta_i$.
#
# The squared loss finds a mean. Which loss finds a quantile? Let each sample $y$ above $\theta$
# pull it up with a force $\tau$, and each sample below pull it down with $1 - \tau$, however far
# away they are. If a share $F$ lies below, the net pull is
# $\tau (1 - F) - (1 - \tau) F = \tau - F$, which is zero just at the quantile. With
# $u = y - \theta$, the loss with those gradients is that of **quantile regression**:
#
# $$\rho_\tau(u) = \big(\tau - \mathbb{1}(u < 0)\big) \, u.$$
#
# For the gamble and $K = 2$, the levels are 0.25 and 0.75, and the quantiles are 1 and 3. The
# target of a transition is a set of $M$ equally likely values,
# $y_j = r + \gamma \, \theta^-_j(s', a')$. Each is a sample for *every* quantile:
#
# $$L = \sum_i \frac{1}{M} \sum_j \rho_{\tau_i}(y_j - \theta_i).$$
#
# The paper's best version on Atari rounds the corner at $u = 0$, as the Huber loss does, within
# $\pm\kappa$. Near targets then pull less, so what it finds are no longer quite the quantiles. We
# leave that out.
#
# ### Write it: `quantile_loss`
#
# Build all the pairs, [N, K, M]. Do not sort: the level belongs to the output's place.


# %%
def quantile_loss(quantiles, target):
    """One loss for each row [N], from θ [N, K] and samples y [N, M]."""
    # BEGIN SOLUTION
    count = quantiles.shape[-1]
    level = (torch.arange(count) + 0.5) / count
    error = target[:, None, :] - quantiles[:, :, None]
    return ((level[:, None] - (error < 0).float()) * error).mean(-1).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(quantile_loss)

# %% [markdown]
# ## Acting on risk
#
# With a distribution in hand, the agent need not rank actions by their mean. The **conditional
# value at risk**, $\mathrm{CVaR}_\alpha$, is the mean of the worst share $\alpha$ of the outcomes.
# At $\alpha = 1$ it is the mean, and as $\alpha$ falls it nears the worst case.
#
# For the equally likely values −4, 0, 2 and 6, the mean is 1, and $\mathrm{CVaR}_{0.5}$ is −2. A
# share that ends inside a value takes a part of it: $\alpha = 0.375$ covers one and a half values,
# and gives $(-4 + 0.5 \cdot 0) / 1.5 = -2.67$.
#
# ### Write it: `cvar`
#
# A network's quantiles can come out of order, so here you must sort.


# %%
def cvar(quantiles, share):
    """The mean [...] of the worst `share` of K equally likely values [..., K]."""
    # BEGIN SOLUTION
    count = share * quantiles.shape[-1]
    weight = (count - torch.arange(quantiles.shape[-1])).clamp(0, 1)
    return (weight * quantiles.sort(-1).values).sum(-1) / count
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(cvar)

# %% [markdown]
# > **Algorithm: QR-DQN, acting on CVaR**
# >
# > Run DQN with a network that gives $K$ quantiles for each action. Act ε-greedily in their
# > $\mathrm{CVaR}_\alpha$. For each minibatch:
# >
# > 1. Choose the $a'$ with the highest $\mathrm{CVaR}_\alpha$ under the target network.
# > 2. Compute the $K$ constant targets $y_j = r + \gamma_t \, \theta^-_j(s', a')$.
# > 3. Descend the quantile loss between the $\theta_i(s, a)$ and the $y_j$.
# >
# > With $\alpha = 1$ this is plain QR-DQN.
#
# `rl.QLearningAgent` acts ε-greedily in `action_values`, and moves the target network.


# %%
class MyQRDQN(rl.QLearningAgent):
    def __init__(self, env, seed, share=1.0, count=32, **options):
        super().__init__(env, seed=seed, scale_reward=False, **options)
        self.share, shape = share, (self.spaces.n_actions, count)
        with self.seeded():
            sizes = self.spaces.n_features, *self.options.hidden, shape[0] * count
            network = rl.nets.MLP(*sizes, activation="relu")
        self.critic = nn.Sequential(network, nn.Unflatten(-1, shape))  # [..., A, K]
        self.target = rl.nets.Target(self.critic)
        self.optimizer = rl.nets.Adam(self.critic.parameters())

    def action_values(self, features):
        return cvar(self.critic(features), self.share)

    def distance(self, quantiles, target):
        return quantile_loss(quantiles, target)

    def gradient_step(self, sample):
        rows = torch.arange(len(sample.reward))
        with torch.no_grad():
            following = self.target(sample.next_obs)
            best = cvar(following, self.share).argmax(-1)
            discounted = sample.discount[:, None] * following[rows, best]
            target = sample.reward[:, None] + discounted
        quantiles = self.critic(sample.obs)[rows, sample.action]
        loss = self.distance(quantiles, target).mean()
        self.optimizer.minimize(loss, self.now(self.options.lr))
        return {"loss": loss}


# %%
def walker(seed, share, steps=48_000, kind=MyQRDQN):
    env = rl.make(cliff, n=16, max_episode_steps=40)
    settings = {"gamma": GAMMA, "epsilon": Linear(1.0, 0.4, steps), "tau": 0.002}
    settings |= {"gradient_period": 16, "batch_size": 128, "normalize_obs": False}
    agent = kind(env, seed, share, lr=Linear(3e-3, 0, steps), **settings)
    rl.train(agent, env, steps, progress=False)
    return agent


@torch.no_grad()
def inspected(agent):
    """Its greedy policy [S], its quantiles at S [K], and that policy's exact ones."""
    features = agent.encode(torch.arange(len(BOLD)))
    policy = agent.action_values(features).argmax(-1)
    learned = agent.critic(features)[START, policy[START]].sort().values
    values, probs = exact_returns(policy)
    level = (torch.arange(len(learned)) + 0.5) / len(learned)
    return policy, learned, values[torch.searchsorted(probs.cumsum(0), level)]


# %% tags=["run"]
STEPS = chapter.size(48_000, quick=1_200)
walkers = {share: walker(7, share, STEPS) for share in (1.0, 0.2)}
maps = [("", "", f"Acting on CVaR at α = {share}") for share in walkers]
curves = 2 * [("return from S", "probability of at most this")]
axes = rl.plots.panels(*maps, *curves, size=(8.8, 6.2))
for column, agent in enumerate(walkers.values()):
    policy, learned, exact = inspected(agent)
    value = agent.value(torch.arange(len(policy)))
    rl.plots.grid_values(cliff(), value, policy, limit=1, ax=axes[column])
    below = axes[2 + column]
    draw_cumulative(below, learned, torch.ones(32) / 32, label="learned")
    draw_cumulative(below, *exact_returns(policy), "k:", label="exact")
rl.plots.show(axes, alt="On the mean it walks by the cliff, and on CVaR it goes round.")
chapter.expect(
    "Mean error of the cautious agent's quantiles",
    (learned - exact).abs().mean(),
    at_most=0.08,
    otherwise="If all the quantiles are alike, check each one's level.",
)

# %%
routes = rl.course.stored("31_cliff")
print(f"{'':22} mean return   falls   error of the quantiles")
for arm in routes.arms[:2]:
    mean, falls, error = (
        routes.scores(arm, x).mean() for x in (None, "falls", "error")
    )
    print(f"{arm:22} {mean:11.3f} {falls:7.1%} {error:14.3f}")
print("Falls:", routes.compare(*routes.arms[:2], "falls"))
rl.play(walkers[0.2], rl.make(cliff, max_episode_steps=20), seed=0)

# %% [markdown]
# Each map shows the number that its agent acts on. Below it, the 32 learned quantiles follow the
# exact distribution of that agent's policy, though it has only ever seen single transitions. The
# mean chooses the short way, and falls in 15% of episodes. **CVaR goes round, and falls in 0.1%.**
# That safety costs nearly half of the mean return, and which is right depends on what a fall means
# to you.
#
# One caution: this agent takes the best CVaR *afresh in every state*. That is not always the policy
# with the best CVaR of the whole return, which may need to remember how the episode has gone so
# far.
#
# ## Rainbow
#
# Most agents that learn a distribution go on to act on its mean. Bellemare et al. found that C51
# still beat DQN on Atari games by a wide margin. Why is not settled. One likely reason is that a
# network which must predict many things learns better features.
#
# **Rainbow** (Hessel et al. 2018) joins C51 to chapter 08's additions. Each needs a small change:
#
# | Part | With distributions |
# |---|---|
# | Loss | The KL from the projected target to the prediction |
# | Double Q-learning | The online network's *mean* chooses $a'$, and the target network gives its distribution |
# | Dueling | Value and advantage are added as *logits*, for each atom |
# | n-step targets | The atoms move to $r_1 + \dots + \gamma^{n-1} r_n + \gamma^n z_j$ |
# | Priorities | The KL takes the place of the TD error |
#
# Its sixth part explores by noise on the weights. We keep ε-greedy.


# %%
class DuelingAtoms(nn.Module):
    """Features [..., F] in, and log-probabilities [..., A, K] out."""

    def __init__(self, spaces, hidden, count, dueling):
        super().__init__()
        self.dueling, self.shape = dueling, (spaces.n_actions + dueling, count)
        outputs = self.shape[0] * count
        self.net = rl.nets.MLP(spaces.n_features, *hidden, outputs, activation="relu")

    def forward(self, features):
        logits = self.net(features).unflatten(-1, self.shape)
        if self.dueling:
            value, advantage = logits[..., :1, :], logits[..., 1:, :]
            logits = value + advantage - advantage.mean(-2, keepdim=True)
        return logits.log_softmax(-1)


# %%
class Rainbow(rl.QLearningAgent):
    def __init__(self, env, seed, double=False, dueling=False, **options):
        super().__init__(env, seed=seed, scale_reward=False, **options)
        self.double_q, self.atoms = double, torch.linspace(0, 5, 31)
        with self.seeded():
            self.critic = DuelingAtoms(self.spaces, self.options.hidden, 31, dueling)
        self.target = rl.nets.Target(self.critic)
        self.optimizer = rl.nets.Adam(self.critic.parameters())

    def action_values(self, features):
        return self.critic(features).exp() @ self.atoms

    def gradient_step(self, sample):
        rows = torch.arange(len(sample.reward))
        with torch.no_grad():
            following = self.target(sample.next_obs).exp()
            chooser = self.critic(sample.next_obs).exp() if self.double_q else following
            best = (chooser @ self.atoms).argmax(-1)
            moved = sample.reward[:, None] + sample.discount[:, None] * self.atoms
            target = project(moved, following[rows, best], self.atoms)
        log_probs = self.critic(sample.obs)[rows, sample.action]
        kl = (target.xlogy(target) - target * log_probs).sum(-1)
        self.optimizer.minimize((sample.weight * kl).mean(), self.now(self.options.lr))
        self.replay.reprioritize(sample.slot, kl.detach())
        return {"loss": kl.mean()}


# %% [markdown]
# The game is chapter 08's Breakout, with its layers, batches and budget. With $\gamma = 0.97$ and a
# brick every ten steps or more, returns seldom pass 5. The learning rate is three times DQN's, so
# the study also has DQN at that rate.

# %%
BREAKOUT = {
    "epsilon": Linear(1.0, 0.02, 6_000),
    "target_period": 416,  # env steps, in which there are 39 gradient steps
    "gamma": 0.97,
    "lr": Linear(6e-3, 0, 48_000),
    "hidden": (128, 64),
    "horizon": 2,
    "gradient_steps": 3,
    "batch_size": 128,
    "warmup": 2_000,
    "capacity": 48_000,
    "normalize_obs": False,
}
ADDITIONS = {"double": True, "dueling": True, "n_step": 5, "prioritized": True}
ADDITIONS["importance_exponent"] = Linear(0.4, 1, 48_000)

# %% tags=["run"]
games, earlier = rl.course.stored("31_breakout"), rl.course.stored("08_breakout")
arcade = rl.make("rlbook/Breakout-v0", n=16)
player = Rainbow(arcade, seed=7, **BREAKOUT, **ADDITIONS)
live = rl.plots.Live(study=games)
history = rl.train(player, arcade, chapter.size(48_000, quick=2_100), watch=[live])

# %%
chapter.expect(
    "Bricks in a game",
    rl.evaluate(player, arcade, episodes=chapter.size(32, quick=1), seed=0).mean,
    at_least=5,
    otherwise="Train again, with another seed.",
)
for arm, other in (("Rainbow", "DQN"), ("C51", "DQN"), ("Rainbow", "all four")):
    names = arm, f"chapter 08's {other}"
    print(rl.studies.welch(games.scores(arm), earlier.scores(other), names))
for arm in ("Rainbow", "C51"):
    print(games.compare(arm, "DQN, same learning rate"))
rl.play(player, arcade, seed=0, max_steps=chapter.size(120, quick=3))

# %% [markdown]
# The combined agent breaks about **16 bricks, where plain DQN breaks 6**. But give the credit where
# it is due. C51 alone is no clear gain on this small game, and chapter 08's four additions did as
# well without it, at their own learning rate. Here the distribution is worth having for what it
# tells you, as on the cliff.
#
# In the library, `rl.QRDQN(env)` trains as `rl.DQN` does. `agent.return_quantiles(obs)` gives each
# action's distribution in the env's units.
#
# ## Break it
#
# ### Match the quantiles one to one
#
# The targets are $K$ quantiles, and so are the outputs. It is tempting to pull each output towards
# the target in the same place, by the squared error. **Predict first.** What distribution will the
# agent learn? Will CVaR still avoid the cliff?


# %%
class OneToOne(MyQRDQN):
    def distance(self, quantiles, target):
        return (quantiles - target).square().sum(-1)


# %% tags=["run"]
policy, learned, exact = inspected(walker(7, 0.2, STEPS, kind=OneToOne))
print(f"Learned: from {learned[0]:.2f} to {learned[-1]:.2f}")
print(f"Exact:   from {exact[0]:.2f} to {exact[-1]:.2f}")
print("From S it goes", ("up", "right", "down", "left")[policy[START]])

# %% [markdown]
# <details><summary>What happened</summary>
#
# Each output is now an ordinary Q-learner, so all 32 end at the mean. The agent believes that the
# return is certain, and walks by the cliff. All five stored seeds do. Squared error *averages* over
# the next states, where the equation *mixes* them.
#
# </details>
#
# ### Give the atoms too small a range
#
# **Predict first.** We back up the bold policy on atoms from 0 to 1, as if there were no cliff. Is
# the mean too high or too low?

# %% tags=["run", "nbval-check-output"]
for low in (-1, 0):
    atoms = torch.linspace(low, 1, 51)
    print(f"Atoms from {low:2} to 1: mean {backups(BOLD, atoms, 40) @ atoms:.3f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# Too high. Every fall is clipped to 0, so the agent would take the cliff for harmless, and nothing
# in its loss would show it. Check how much probability lies on the two end atoms. Quantiles have no
# range, but they have a blind spot too: an outcome rarer than $1 / 2K$ lies beyond the outermost
# level, and drops out of their mean.
#
# </details>
#
# ## Summary
#
# - The **distributional Bellman equation** scales, shifts and mixes **return distributions**. Its
#   mean is the ordinary one.
# - **C51** learns probabilities on fixed **atoms**, with a **projection** after each backup.
# - **QR-DQN** learns values at fixed probabilities, by **quantile regression** over all pairs of
#   outputs and targets.
# - Acting on **CVaR**, the mean of the worst outcomes, gives up some expected return for safety.
# - **Rainbow** combines C51 with double Q-learning, dueling, n-step targets and priorities.
#
# ## Review

# %%
rl.course.review("31")

# %% [markdown]
# ## Questions
#
# **1.** The atoms are 0, 1 and 2. The next state has the probabilities (0, 0.5, 0.5), and
# $r = 0.5$, $\gamma = 0.9$. What is the target, and what has become of its mean?
#
# <details><summary>Answer</summary>
#
# The values move to 1.4 and 2.3, and the second is clipped to 2. The first gives 0.3 to the atom 1,
# and 0.2 to the atom 2. So the target is (0, 0.3, 0.7). Its mean is 1.7, where it should be 1.85.
#
# </details>
#
# **2.** An action gives 1, except one time in a hundred, when it gives −1,000. What does QR-DQN
# with 32 quantiles make of it?
#
# <details><summary>Answer</summary>
#
# The lowest level is 1/64, and only 1/100 of the outcomes are bad. So every quantile is 1, and the
# agent values the action at 1, where its mean is −9. Plain DQN with a squared loss gets it right.
# Rare disasters need more quantiles.
#
# </details>
#
# **3.** Does a wide distribution show that the agent should explore there?
#
# <details><summary>Answer</summary>
#
# No. It shows the randomness of the env and the policy, which more data will not remove.
# Exploration needs the agent's doubt about its own estimate, as an ensemble or chapter 16's bonuses
# measure it. A coin that has been tossed a million times still has two outcomes.
#
# </details>
#
# ## References
#
# - Bellemare, Dabney and Munos (2017). [A Distributional Perspective on Reinforcement
#   Learning](https://arxiv.org/abs/1707.06887). C51.
# - Dabney, Rowland, Bellemare and Munos (2018). [Distributional Reinforcement Learning with
#   Quantile Regression](https://arxiv.org/abs/1710.10044).
# - Dabney, Ostrovski, Silver and Munos (2018). [Implicit Quantile Networks for Distributional
#   Reinforcement Learning](https://arxiv.org/abs/1806.06923). It acts on CVaR and other measures of
#   risk.
# - Hessel et al. (2018). [Rainbow: Combining Improvements in Deep Reinforcement
#   Learning](https://arxiv.org/abs/1710.02298).
