# %% [markdown]
# # 10 · Soft actor-critic
#
# DQN explores with an ε that you schedule, and TD3 with noise whose size you choose. In both, the
# randomness is added from outside: it is the same in every state, whether a slip there is harmless
# or fatal. **Can the agent work out for itself how random to be, and where?**
#
# Soft actor-critic (SAC) does so by changing the goal. It is paid for entropy at every step, just as
# it is paid reward, and it plans for both. By the end you will be able to
#
# - derive soft values, and the policy that is best for them;
# - tune the price of entropy automatically;
# - differentiate through a random action, and keep it within bounds;
# - write SAC for discrete and for continuous actions, and test it against exact answers.
#
# You need the Gaussian policy of chapter 03, the entropy of 05, the replay and target networks of
# 08, and the twin critics of 09.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import math

import gymnasium as gym
import torch
from torch.nn.functional import softplus

chapter = rl.course.Budget(budget)
td_target = rl.recall("td_target")  # your own, from the saved notebook of chapter 08

# %% [markdown]
# ## Two arms by hand
#
# One arm pays 1 and the other 0. We also pay the agent $\alpha = 0.5$ for each nat of its policy's
# entropy $H$. With what probability $p$ should it pull the better arm?
#
# | $p$ | mean reward | entropy $H$ | reward $+ \alpha H$ |
# |---|---|---|---|
# | 0.50 | 0.50 | 0.693 | 0.847 |
# | 0.75 | 0.75 | 0.562 | 1.031 |
# | 0.88 | 0.88 | 0.367 | 1.063 |
# | 1.00 | 1.00 | 0 | 1.000 |
#
# The greedy policy is no longer the best. A little doubt costs little reward and earns much
# entropy, so the total peaks near $p = 0.88$. Had the worse arm paid −5, doubt would have been
# dear, and the peak would lie at 0.99999. So one price gives a policy that is loose where the
# choice matters little, and firm where it matters much. The price $\alpha$ is called the
# **temperature**. (It has nothing to do with chapter 02's step size.)
#
# ## Soft values
#
# So far this is chapter 05's entropy bonus. But that was a term in the actor's loss, of which the
# critic knew nothing. SAC puts the entropy into the return itself:
#
# $$J = \mathbb{E} \sum_t \gamma^t \big(r_t + \alpha H(\pi(\cdot \mid s_t))\big).$$
#
# Now a state is also worth the entropy that can be had *later*, so the agent steers towards places
# where many actions will do. The values of this return are called **soft**. Entropy is the mean of
# $-\ln \pi$, so chapter 02's Bellman equations gain one term:
#
# $$V(s) = \sum_a \pi(a \mid s) \big(Q(s, a) - \alpha \ln \pi(a \mid s)\big), \qquad
# Q(s, a) = r + \gamma \, \mathbb{E} \, V(s').$$
#
# $Q$ takes its first action as given, so it holds the entropy of every step but the first. Its
# equation has not changed, and your `td_target` will serve as it is.
#
# ### Write it: `expected_soft_value`
#
# For the table's second row it should give 1.031.


# %%
def expected_soft_value(q, log_probs, alpha):
    """V(s) [...], from the values and the log-probabilities [..., A] of all actions."""
    # BEGIN SOLUTION
    return (log_probs.exp() * (q - alpha * log_probs)).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(expected_soft_value)

# %% [markdown]
# ## The best policy is a softmax
#
# Given $Q$, which policy has the highest $V$? Take the softmax of $Q / \alpha$ as a candidate:
#
# $$\pi_Q(a) = \frac{e^{Q(a) / \alpha}}{Z}, \qquad Z = \sum_b e^{Q(b) / \alpha}.$$
#
# Taking logs gives $Q(a) = \alpha \ln \pi_Q(a) + \alpha \ln Z$. Put that into the value of *any*
# policy $\pi$:
#
# $$V = \sum_a \pi(a) \big(\alpha \ln Z + \alpha \ln \pi_Q(a) - \alpha \ln \pi(a)\big)
# = \alpha \ln Z - \alpha \, \text{KL}(\pi \,\|\, \pi_Q).$$
#
# The last term is the KL divergence of chapter 06,
# $\text{KL}(\pi \,\|\, \pi_Q) = \sum_a \pi(a) \, (\ln \pi(a) - \ln \pi_Q(a))$. It is 0 if the two
# policies are the same, and positive otherwise. And $Z$ does not depend on $\pi$. So this one line
# says three things.
#
# - **The best policy is $\pi_Q$.** For our two arms it is $e^2 / (e^2 + 1) = 0.881$.
# - **Its value is $\alpha \ln Z$**, here 1.063. This is a smooth version of $\max_a Q$, and becomes
#   the maximum as $\alpha \to 0$. Hence the word "soft".
# - **Any other policy falls short by $\alpha$ times its KL to $\pi_Q$.** So that KL is the actor's
#   loss. The table's second row has a KL of 0.065, and $1.063 - 0.5 \cdot 0.065 = 1.031$.
#
# ### Write it: `softmax_kl`
#
# With a small α, $Q / \alpha$ can be in the hundreds, and its exponential overflows. So stay in
# logarithms.


# %%
def softmax_kl(log_probs, q, alpha):
    """KL(π ‖ softmax(Q / α)) [...], from the log-probabilities and values [..., A] of all actions."""
    # BEGIN SOLUTION
    best = (q / alpha).log_softmax(-1)
    return (log_probs.exp() * (log_probs - best)).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(softmax_kl)

# %% [markdown]
# With a model of the task we can now solve it exactly. This is chapter 02's value iteration, with
# the softmax in place of the greedy choice.


# %%
def soft_solution(mdp, alpha, gamma):
    """The best soft values [S], and the policy [S, A] that has them."""
    value = torch.zeros_like(mdp.start)
    for _ in range(200):
        q = rl.tabular.action_values(mdp.transition, mdp.reward, value, gamma)
        log_probs = (q / alpha).log_softmax(-1)
        value = expected_soft_value(q, log_probs, alpha)
    return value, log_probs.exp()


def still_going(mdp, policy, steps):
    """The chance that an episode has not ended, after each number of steps from 0."""
    chain, where = torch.einsum("sa,sat->st", policy, mdp.transition), [mdp.start]
    for _ in range(steps):
        where.append(where[-1] @ chain)
    return torch.stack(where).sum(-1)


# %% [markdown]
# On this grid the goal `G` pays 1 and the pit `X` costs 1. Either ends the episode, and γ is 0.9.
# The left panel shows the soft values, with longer arrows for likelier actions. The right one shows
# how long episodes last, under this policy and under one that picks its actions uniformly.
#
# **Move the slider to answer this:** as α rises, the policy grows more random. Is that all that
# happens, or is there an α beyond which the agent does not even *want* to reach the goal?

# %%
grid = rl.envs.GridWorld()


def draw_soft_grid(alpha=0.03):
    mdp = grid.mdp
    left, right = rl.plots.panels(("", ""), ("step", "chance that the episode goes on"))
    value, policy = soft_solution(mdp, alpha, gamma=0.9)
    rl.plots.grid_values(grid, value, policy, ax=left)
    right.plot(still_going(mdp, policy, 60), label="best soft policy")
    right.plot(still_going(mdp, torch.full_like(policy, 0.25), 60), "--", label="uniform policy")
    right.set_ylim(-0.02, 1.02)
    return left


rl.slider(
    draw_soft_grid,
    alpha=[0.001, 0.01, 0.03, 0.05, 0.06, 0.07, 0.08, 0.1, 0.2, 0.5],
    labels={"alpha": "α"},
    alt="Soft values and policy on a grid, and the chance that an episode is still going at each step.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# There is. At the smallest α the agent walks to the goal, and splits its choice only between routes
# that are equally short. But entropy is paid only while the episode lasts. Wandering for ever earns
# up to $\alpha \ln 4 / (1 - \gamma) = 13.9 \, \alpha$, which passes the goal's 1 at
# $\alpha = 0.072$. By 0.1 the agent *avoids* the goal, and its episodes last far longer than a
# random walker's.
#
# So α is not just a dial for exploration. It changes the task, and the right size for it depends on
# the rewards, on γ and on how episodes end.
#
# </details>
#
# ## Let the temperature tune itself
#
# α is in units of reward per nat, and so is hard to guess. An entropy is easier: "keep about half a
# nat" means the same whatever the rewards are. So we choose a **target entropy** $\bar H$, and ask
# for the highest return among policies whose mean entropy is at least that.
#
# α then works as a price does in a market. If the policy has more entropy than we asked for, we are
# paying too much, and lower it. If it has less, we raise it. (In the language of optimisation, α is
# the constraint's Lagrange multiplier.) We learn $\ln \alpha$, which keeps α positive, by descending
#
# $$L_\alpha = \ln \alpha \cdot \big(\operatorname{mean}(H) - \bar H\big).$$
#
# Its slope for $\ln \alpha$ is the bracket. With entropies of 0.6 and 0.8 and a target of 0.5, the
# slope is $+0.2$, so α falls. The target binds only the *mean* over states. The policy is still
# free to spend its entropy where it is cheapest.
#
# ### Write it: `temperature_loss`
#
# This loss is for α alone. No gradient may reach the policy through `entropy`.


# %%
def temperature_loss(log_alpha, entropy, target_entropy):
    """L_α as one number, from ln α and the policy's entropy [N] in each of N states."""
    # BEGIN SOLUTION
    return log_alpha * (entropy.detach().mean() - target_entropy)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(temperature_loss)

# %% [markdown]
# ## SAC for discrete actions
#
# Without a model, both halves of `soft_solution` become gradient steps on replayed transitions. The
# critics move towards $r + \gamma V(s')$, and the actor towards the softmax of the critics.
#
# First come the parts that this chapter's two agents share. `rl.nets.Critics` holds both twins, and
# stacks their outputs in a first dimension of size 2. They have a target copy, but the actor has
# none. A number for `alpha` fixes the temperature, and otherwise it is tuned towards
# `target_entropy`, starting from 0.2. All rewards will be divided by `unit`, which stays at 1 until
# we break things.

# %%
SETTINGS = {"horizon": 1, "gradient_steps": 2, "batch_size": 128, "warmup": 400, "capacity": 20_000}
SETTINGS |= {"hidden": (64, 64), "lr": 3e-3, "gamma": 0.97}
SETTINGS |= {"normalize_obs": False, "scale_reward": False}


# %%
class SoftAgent(rl.OffPolicyAgent):
    tau = 0.05

    def __init__(self, env, seed, alpha=None, target_entropy=-1.0, unit=1, **options):
        super().__init__(env, seed=seed, **SETTINGS | options)
        self.tuned, self.target_entropy, self.unit = alpha is None, target_entropy, unit
        spaces, hidden, lr = self.spaces, self.options.hidden, self.options.lr
        outputs = spaces.n_actions * (1 if spaces.discrete else 2)  # logits, or else μ and ln σ
        with self.seeded():
            self.actor = rl.nets.MLP(
                spaces.n_features, *hidden, outputs, gain=0.1, activation="relu"
            )
            self.critics = rl.nets.Critics(spaces, hidden, count=2)
        self.target_critics = rl.nets.Target(self.critics)
        self.log_alpha = torch.nn.Parameter(torch.tensor(math.log(alpha or 0.2)))
        self.actor_optimizer = rl.nets.Adam(self.actor.parameters(), lr)
        self.critic_optimizer = rl.nets.Adam(self.critics.parameters(), lr)
        self.alpha_optimizer = rl.nets.Adam([self.log_alpha], lr=0.01)

    def finish_step(self, entropy):
        """Move α and the target critics, and return the numbers to record."""
        if self.tuned:
            loss = temperature_loss(self.log_alpha, entropy, self.target_entropy)
            self.alpha_optimizer.minimize(loss)
        self.target_critics.follow(self.tau)
        return {"entropy": entropy.mean(), "alpha": self.log_alpha.exp()}


# %% [markdown]
# With discrete actions, each critic gives a value for every action, as DQN's network does. We take
# the lower twin for the target, as TD3 does, and for the actor too.


# %%
class MyDiscreteSAC(SoftAgent):
    def act(self, obs, memory, *, explore):
        if explore and self.warming_up:
            return self.random_action(len(obs)), None
        policy = rl.distributions.Categorical(self.actor(self.encode(obs)))
        return policy.sample(self.rng) if explore else policy.mode(), None

    def gradient_step(self, sample):
        alpha = self.log_alpha.exp().item()
        with torch.no_grad():
            next_q = self.target_critics(sample.next_obs).amin(0)
            log_probs = self.actor(sample.next_obs).log_softmax(-1)
            next_value = expected_soft_value(next_q, log_probs, alpha)
            target = td_target(sample.reward / self.unit, next_value, sample.discount)

        q = self.critics(sample.obs)  # [2, N, A]
        taken = q[:, torch.arange(len(target)), sample.action]
        self.critic_optimizer.minimize(0.5 * (taken - target).square().mean())

        policy = rl.distributions.Categorical(self.actor(sample.obs))
        loss = softmax_kl(policy.log_probs, q.detach().amin(0), alpha)
        self.actor_optimizer.minimize(loss.mean())
        return self.finish_step(policy.entropy())


# %% [markdown]
# Test it where we know the answer. This bandit has four arms with noisy rewards, and it never ends.
# Every pull leads back to the same state, so $Q(a) = r(a) + \gamma V$. Adding a constant changes no
# softmax, so the policy should be the softmax of $r / \alpha$. Its value is
# $V = \alpha \ln \sum_a e^{r(a) / \alpha} + \gamma V$, which we can solve for $V$.

# %%
PAYS = torch.tensor([1.0, 0.8, 0.5, 0.0])


class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(PAYS[action].item(), 0.1), False, False, {}


def pull(steps, seed=7, **options):
    """An agent that has trained on the bandit, with γ = 0.7."""
    env = rl.make(Bandit, n=4)
    puller = MyDiscreteSAC(env, seed, gamma=0.7, warmup=100, **options)
    rl.train(puller, env, steps, progress=False)
    return puller


# %% tags=["run"]
pulls = chapter.size(1_200, quick=120)
puller = pull(pulls, alpha=0.4)
with torch.no_grad():
    state = puller.encode(torch.tensor(0))
    learned = puller.actor(state).softmax(-1), puller.critics(state).amin(0)
exact = (PAYS / 0.4).softmax(-1), PAYS + 0.7 * 0.4 * (PAYS / 0.4).logsumexp(-1) / (1 - 0.7)

axes = rl.plots.panels(("arm", "probability"), ("arm", "soft Q"))
for ax, got, wanted in zip(axes, learned, exact, strict=True):
    ax.bar(range(4), got, color=rl.plots.COLORS[5], label="learned", tick_label=range(4))
    ax.plot(wanted, "ko", label="exact")
axes[1].plot(PAYS + 0.7 / (1 - 0.7), "kx", label="ordinary optimal Q")
axes[1].set_ylim(0, 5.5)
rl.plots.show(axes, alt="The four arms' learned probabilities and values match the exact ones.")
chapter.expect(
    "Largest error in a probability",
    (learned[0] - exact[0]).abs().max(),
    at_most=0.08,
    otherwise="The critics are still noisy. Train for longer, or with another seed.",
)

# %% [markdown]
# The bars are what the agent learned, and the dots are exact. The policy has settled on the
# softmax, and will not grow greedier however long it trains. The soft values lie above the crosses,
# which are the most that *any* policy can get from rewards alone. The gap is the pay for entropy to
# come, less the reward that is given up to earn it.
#
# Now let α tune itself. Four arms allow entropies from 0 to $\ln 4 = 1.39$, and we ask for three
# different ones.


# %% tags=["run"]
def draw_tuning(targets, scale="linear", pulls=pulls):
    runs = {f"target {h:g}": pull(pulls, target_entropy=h).history for h in targets}
    left, right = rl.plots.panels(("", ""), ("", ""))
    rl.plots.curves(runs, "entropy", ax=left)
    rl.plots.curves(runs, "alpha", ax=right).set_yscale(scale)
    left.hlines(targets, 100, pulls, rl.plots.GREY, linewidth=0.8)
    return left


rl.plots.show(draw_tuning([0.4, 0.8, 1.2]), alt="Each entropy meets its target, and α levels off.")

# %% [markdown]
# Each run's entropy finds its grey line, and then its α levels off. More entropy takes a higher
# price.
#
# ## Continuous actions
#
# With a continuous action, the sums over actions become integrals, which we cannot do. We cannot
# find $Z$, or draw from $\pi_Q$, either. So the agent needs three changes.
#
# The first is to replace each sum by **one action drawn from the policy**. For $a \sim \pi$, the
# quantity $Q(s, a) - \alpha \ln \pi(a \mid s)$ has the mean $V(s)$, and the many rows of a sample
# average its noise away. It serves twice. At $s'$ it is the next value in the critics' target. At
# $s$ it is what the actor climbs: since $V = \alpha \ln Z - \alpha \, \text{KL}$, raising $V$
# lowers the KL, and we never need $Z$.
#
# ### Write it: `soft_value`


# %%
def soft_value(q, log_prob, alpha):
    """An estimate of V(s) for each row, from the Q and ln π of one action drawn from π."""
    # BEGIN SOLUTION
    return q - alpha * log_prob
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(soft_value)

# %% [markdown]
# ## A gradient through a random draw
#
# The actor must climb a mean over its own random actions. Chapter 03 did that with the score
# function, which needs only the *value* of each action. But a critic is a network, so it can also
# give the *slope*, and chapter 09's actor followed that slope. Can a random policy do the same?
#
# It can, if we draw the randomness first. A draw $u$ from a Gaussian is
#
# $$u = \mu + \sigma \, \xi, \qquad \xi \sim \mathcal{N}(0, 1).$$
#
# The noise ξ does not depend on the weights. Once it is drawn, $u$ is an ordinary function of μ and
# σ, and the chain rule gives $\partial Q / \partial \mu = \partial Q / \partial u$ and
# $\partial Q / \partial \sigma = \xi \, \partial Q / \partial u$. This is **reparameterisation**,
# the second change.
#
# ### Write it: `reparameterized_draw`
#
# Take the noise from one call of `torch.randn`, with `generator=rng`.


# %%
def reparameterized_draw(mean, log_std, rng):
    """A Gaussian draw u for each entry, through which gradients reach `mean` and `log_std`."""
    # BEGIN SOLUTION
    return mean + log_std.exp() * torch.randn(mean.shape, generator=rng)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(reparameterized_draw)

# %% [markdown]
# Compare the two estimators on $Q(u) = -(u - 1)^2$, with $\mu = 0$ and $\sigma = 0.5$. The mean of
# $Q$ is $-(\mu - 1)^2 - \sigma^2$, so the true gradient for μ is 2. The score is
# $(u - \mu) / \sigma^2$, and to be fair to it we use that exact mean as its baseline.


# %%
def gradient_estimates(std, count):
    """`count` estimates of the gradient for μ by each method, each from one draw."""
    mean, rng = torch.zeros(count, requires_grad=True), torch.Generator().manual_seed(0)
    u = reparameterized_draw(mean, torch.full((count,), math.log(std)), rng)
    q = -((u - 1) ** 2)
    (through,) = torch.autograd.grad(q.sum(), mean)
    advantage, score = q + 1 + std**2, (u - mean) / std**2
    return {"reparameterised": through, "score function": (advantage * score).detach()}


ax = rl.plots.axes("estimate of the gradient, from one draw", "density")
for name, estimates in gradient_estimates(0.5, 100_000).items():
    ax.hist(estimates, 70, range=(-2, 12), density=True, alpha=0.6, label=name)
    print(f"{name}: mean {estimates.mean():.1f}, standard deviation {estimates.std():.1f}")
ax.axvline(2, color="black", linewidth=1, label="true gradient")
rl.plots.show(
    ax, alt="Reparameterised estimates cluster at 2. The score function's have a long tail."
)

# %% [markdown]
# Both are right on average. But the score function's estimates pile up near 0, with a long tail
# that runs off the figure. Here their variance is about ten times as large, so they need ten times
# the draws for the same accuracy. The price of reparameterisation is trust: the critic's slope must
# be right, and not only its height.
#
# ## Squash it into the bounds
#
# Chapter 03 let the runner clip a Gaussian's draws. That will not do once entropy is paid for. A
# density's entropy is again the mean of $-\ln \pi$, which for a Gaussian is
# $\ln \sigma + \frac12 \ln 2\pi + \frac12 = \ln \sigma + 1.42$. So the policy could earn without
# limit by raising σ, while all that reached the env was $-1$ or $+1$. The third change is to make
# the bounds a part of the policy, with $a = \tanh u$, and pay for the entropy of $a$.
#
# That takes the density of $a$. A short stretch $du$ maps to a stretch $da = (1 - \tanh^2 u) \, du$,
# and both hold the same probability. So the density is divided by the slope of the tanh. For an
# action of $D$ entries,
#
# $$\ln \pi(a \mid s) = \sum_{i=1}^{D} \Big[ -\frac12 \Big(\frac{u_i - \mu_i}{\sigma_i}\Big)^2 -
# \ln \sigma_i - \frac12 \ln 2\pi - \ln (1 - \tanh^2 u_i) \Big].$$
#
# The last term cannot be computed as it stands. In 32-bit numbers $\tanh 10$ is exactly 1, and the
# log of 0 is $-\infty$. But $1 - \tanh^2 u = 4 e^{-2u} / (1 + e^{-2u})^2$, and so
#
# $$\ln (1 - \tanh^2 u) = 2 \, \big(\ln 2 - u - \operatorname{softplus}(-2u)\big),$$
#
# where $\operatorname{softplus}(x) = \ln (1 + e^x)$, which torch computes safely for any $x$.
#
# Take $u = \mu = 20$ and $\sigma = 1$. Then $\ln \pi = -0.92 + 38.61 = 37.69$. A common patch is to
# add $10^{-6}$ inside the log, which gives 12.9. Worse, it gives the same for $u = \mu = 19$ or 21,
# so the gradient that should pull μ back from the flat part of the tanh is gone.
#
# ### Write it: `squashed_log_prob`


# %%
def squashed_log_prob(u, mean, log_std):
    """ln π(a) [...] for a = tanh u. All three arguments are [..., D]."""
    # BEGIN SOLUTION
    z = (u - mean) / log_std.exp()
    gaussian = -0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - u - softplus(-2 * u))
    return (gaussian - log_slope).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(squashed_log_prob)

# %% [markdown]
# On the left, your density is drawn over a histogram of squashed draws. On the right is the entropy
# against σ, estimated as the mean of $-\ln \pi$, with a dot at the present σ.
#
# **Move the sliders to answer this:** which σ gives the most entropy? And what does it cost to push
# the mean action towards a bound?


# %%
def squashed_draws(mean, std, count=20_000):
    """Actions [count] and their log-probabilities, from the same noise at every call."""
    mean, log_std = torch.full((count, 1), mean), torch.full((count, 1), math.log(std))
    u = reparameterized_draw(mean, log_std, torch.Generator().manual_seed(0))
    return u.tanh()[:, 0], squashed_log_prob(u, mean, log_std)


def draw_squashed(mean=0.5, std=0.5):
    left, right = rl.plots.panels(("action a", "density"), ("σ", "entropy (nats)"))
    action, log_prob = squashed_draws(mean, std)
    density = left.hist(action, 50, range=(-1, 1), density=True, color="lightgrey")[0]
    left.plot(action.sort().values, log_prob[action.argsort()].exp())
    left.set(ylim=(0, 1.2 * density.max()), xticks=[-1, 0, 1])
    stds = torch.logspace(-1, 0.5, 25)
    entropies = [-squashed_draws(mean, each)[1].mean() for each in stds]
    right.plot(stds, entropies, label="of a = tanh u")
    right.plot(stds, stds.log() + 1.42, "--", label="of u")
    right.plot(std, -log_prob.mean(), "ko")
    right.set_ylim(-4, 2.7)
    return left


# %%
rl.slider(
    draw_squashed,
    mean=(0.0, 2.0, 0.25),
    std=(0.1, 3.0, 0.1),
    labels={"mean": "μ", "std": "σ"},
    alt="The squashed density matches a histogram of draws. Its entropy peaks as σ grows, and then falls.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# With $\mu = 0$ the entropy peaks near $\sigma = 0.9$, at 0.68. That is just short of the uniform
# density's $\ln 2 = 0.69$, the most that $[-1, 1]$ allows. A larger σ piles the actions up at the
# two bounds, and the entropy *falls*. Moving μ outwards squeezes them against one bound: at
# $\sigma = 0.5$, going from $\mu = 0$ to 2 costs about 2.5 nats. So SAC uses full force only where
# that pays.
#
# </details>
#
# The entropy of a density can be negative, as the figure shows. It is the log of a width: a uniform
# density on a stretch of length $w$ has entropy $\ln w$. The usual target is **minus the number of
# entries in the action**, $\bar H = -D$. That is like leaving each entry free within a stretch of
# $e^{-1} = 0.37$, about a fifth of its range. It is a rule of thumb, not a theorem.
#
# ## The update
#
# The actor now gives μ and $\ln \sigma$, both depending on the state. The clamp keeps σ from
# overflowing or rounding to 0. To act greedily is to take $\tanh \mu$.
#
# Note which actions come from where. The critics are *fitted* at the replayed action. The two soft
# values use fresh draws from the present policy. No target depends on the policy that filled the
# replay, so old data needs no correction.


# %%
class MySAC(SoftAgent):
    def log_prob(self, u, mean, log_std):  # a method, so that we can plant a bug later
        return squashed_log_prob(u, mean, log_std)

    def draw(self, features):
        mean, log_std = self.actor(features).chunk(2, -1)
        log_std = log_std.clamp(-10, 2)
        u = reparameterized_draw(mean, log_std, self.rng)
        return u.tanh(), self.log_prob(u, mean, log_std)

    def act(self, obs, memory, *, explore):
        if not explore:
            return self.actor(self.encode(obs)).chunk(2, -1)[0].tanh(), None
        if self.warming_up:
            return self.random_action(len(obs)), None
        return self.draw(self.encode(obs))[0], None

    def gradient_step(self, sample):
        return sac_step(self, sample, self.log_alpha.exp().item())


# %%
def sac_step(agent, sample, alpha):
    with torch.no_grad():
        next_action, log_prob = agent.draw(sample.next_obs)
        next_q = agent.target_critics(sample.next_obs, next_action).amin(0)
        next_value = soft_value(next_q, log_prob, alpha)
        target = td_target(sample.reward / agent.unit, next_value, sample.discount)

    q = agent.critics(sample.obs, sample.action)  # [2, N]
    agent.critic_optimizer.minimize(0.5 * (q - target).square().mean())

    action, log_prob = agent.draw(sample.obs)
    value = soft_value(agent.critics(sample.obs, action).amin(0), log_prob, alpha)
    agent.actor_optimizer.minimize(-value.mean())  # passes through the critics, and moves the actor
    return agent.finish_step(-log_prob)


# %% [markdown]
# Set this beside TD3. The twin critics and their target copies are the same. But this actor has no
# target copy, steps every time, and climbs the lower twin, not the first. The exploration noise and
# the noise on the target action are both gone, because the policy's own randomness does both jobs.
#
# ## Train with it
#
# Pendulum has one torque, so the target entropy is −1. A random policy scores about −1,200, and a
# good one about −150. Behind your run are five stored runs of this same class. Their returns rise
# in stairs, because the four copies all end an episode at once, every 800 steps.

# %% tags=["run"]
study = rl.course.stored("10_temperature")
steps = chapter.size(4_800, quick=420)
pendulum = rl.make("Pendulum-v1", n=4)
agent = MySAC(pendulum, seed=7)
live = rl.plots.Live("episode_return", "entropy", "alpha", study=study, arms=["tuned"])
history = rl.train(agent, pendulum, steps, watch=[live])

# %%
chapter.expect(
    "Mean entropy over the last 200 updates",
    history["entropy"].recent(200),
    at_least=-1.3,
    at_most=-0.7,
    otherwise="α has not caught up yet. Train on for another 2,000 steps.",
)
chapter.expect(
    "Mean return of the greedy policy",
    rl.evaluate(agent, pendulum, episodes=chapter.size(20, quick=1), seed=0).mean,
    at_least=-500,
    otherwise="Some seeds find the swing late. Train on for another 2,000 steps.",
)
rl.play(agent, pendulum, seed=0, max_steps=chapter.size(100, quick=3))

# %% [markdown]
# The pendulum is up within a few thousand steps, where chapter 06's PPO was given 100,000. Each
# step costs far more computing, though. Read the other two panels together. A new critic is nearly
# flat, so the entropy starts high and α falls. As the critic learns that actions matter, the policy
# narrows, its entropy dips below −1, and α climbs to hold it there. **The entropy stays on its
# target, while α goes wherever that takes.**
#
# Only the mean is held, and we began by asking *where* the agent would be random. Here are its
# entropy and its greedy action in each state. The angle is 0 when the pendulum is upright. (Inside
# `agent.frozen`, our draws leave the agent's own random generator as it was.)

# %% tags=["run"]
angle, speed = torch.meshgrid(
    torch.linspace(-3.1, 3.1, 41), torch.linspace(-6, 6, 41), indexing="xy"
)
states = torch.stack([angle.cos(), angle.sin(), speed], -1)
with torch.no_grad(), agent.frozen(seed=0):
    draws = [agent.draw(states)[1] for _ in range(chapter.size(100, quick=2))]
    entropy = -torch.stack(draws).mean(0)
    greedy = agent.act(states, None, explore=False)[0][..., 0]

axes = rl.plots.panels(*[("angle (radians)", "speed (radians a second)")] * 2)
signed = {"cmap": "RdBu", "vmin": -1, "vmax": 1}  # white at 0
maps = (entropy, "entropy (nats)", {"cmap": "viridis"}), (greedy, "greedy action", signed)
for ax, (values, label, colours) in zip(axes, maps, strict=True):
    ax.figure.colorbar(ax.pcolormesh(angle, speed, values, **colours), label=label)
rl.plots.show(
    axes, alt="Entropy is low where the torque is at a bound, and high where it changes sign."
)

# %% [markdown]
# The entropy ranges over several nats. It is lowest where the agent insists on full torque, and the
# tanh squeezes its draws against a bound. It is highest in and around the pale parts of the right
# panel, where the torque changes sign: there a middling torque is best, or the critic sees little
# to choose. TD3 adds the same noise in all of these states.
#
# ## The library's SAC, on your own problem
#
# `rl.SAC` has this same update, once `plain` has taken out two of its defaults: 3-step targets, and
# layer normalisation in the critics. It can also standardise observations and scale rewards, and it
# maps $[-1, 1]$ onto any finite bounds.
#
# Here a heater of 0 to 3 kW must hold a room at 21 °C. At each
# step the room loses a tenth of its degrees, and gains one for each kW. Each degree away from 21
# costs 1. Three of your functions go in as hooks.


# %%
class Room(gym.Env):
    observation_space = gym.spaces.Box(0, 40, (1,), float)
    action_space = gym.spaces.Box(0, 3, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.degrees = self.np_random.uniform(15, 25, 1)
        return self.degrees, {}

    def step(self, action):
        self.degrees = 0.9 * self.degrees + action
        return self.degrees, -abs(self.degrees[0] - 21), False, False, {}


# %% tags=["run"]
room = rl.make(Room, n=4, max_episode_steps=30)
options = SETTINGS | {"gamma": 0.9, "tau": 0.05, "normalize_obs": True, "scale_reward": True}
hooks = {"td_target": td_target, "soft_value": soft_value, "log_prob": squashed_log_prob}
plain = {"n_step": 1, "layer_norm": False}
heater = rl.SAC(room, seed=7, **plain, **options, **hooks)
rl.train(heater, room, chapter.size(2_400, quick=420))

for degrees in (17.0, 21.0, 25.0):
    print(f"At {degrees:g} °C it gives {heater.predict([degrees])[0]:.1f} kW")
chapter.expect(
    "Mean return of the greedy policy",
    rl.evaluate(heater, room, episodes=chapter.size(20, quick=1), seed=0).mean,
    at_least=-30,
    otherwise="Random heating gets about −140. Train on for another 2,000 steps.",
)

# %% [markdown]
# At $T$ degrees the exact answer is $21 - 0.9 \, T$, cut to the heater's range: 3, 2.1 and 0 kW.
#
# Set `target_entropy` lower if your task needs finer control, or higher if the agent settles too
# soon. It refers to actions on $[-1, 1]$, whatever your bounds are. `alpha=` fixes α instead. For
# discrete actions there is `rl.DiscreteSAC`, whose hooks are `td_target`, `expected_soft_value` and
# `softmax_kl`. Its defaults add two cures that yours lacks. `relative_entropy` counts the bonus from
# its most, $\ln A$, so that it is no reason to put off reaching a goal. And `forward_kl` keeps a
# gradient on an action whose probability has fallen to almost 0.
#
# ## Break it
#
# ### Change the units
#
# A fixed α of 0.2 suits Pendulum. But suppose that someone rewrites the env and divides its rewards
# by 100, so that −16 becomes −0.16. The task is the same, and our plots still show the old units.
#
# **Predict first.** What does the agent with α fixed at 0.2 do now? And where does a tuned α end up,
# if it was near 0.2 before?

# %% tags=["run"]
changes = {"fixed, ÷ 100": {"alpha": 0.2, "unit": 100}, "tuned, ÷ 100": {"unit": 100}}
runs = {
    f"yours, {arm}": rl.train(MySAC(pendulum, seed=7, **change), pendulum, steps)
    for arm, change in changes.items()
}
axes = rl.plots.panels(*[("", "")] * 3, size=(9.6, 3.6))
for ax, metric in zip(axes, ("episode_return", "entropy", "alpha"), strict=True):
    rl.plots.bands(study, metric, arms=["tuned", *changes], own=runs, ax=ax)
ax.set_yscale("log")
ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=9)
rl.plots.show(axes, alt="With small rewards, the agent learns only if its α is tuned.")

# %%
print(study, "\n")
for a, b in (("tuned", "fixed"), ("tuned", "tuned, ÷ 100"), ("tuned, ÷ 100", "fixed, ÷ 100")):
    print(study.compare(a, b))

# %% [markdown]
# <details><summary>What happened</summary>
#
# The best policy depends on $Q / \alpha$, so dividing the rewards by 100 is the same as multiplying
# α by 100. With α fixed, entropy now outweighs all else. It stays at its ceiling of 0.68 (where
# your run hides the study's line), the policy is nearly uniform, and the pendulum never comes up.
# The tuned α follows the rewards down, a hundredfold or somewhat more. That brings the entropy back
# to its target, and the agent learns the task.
#
# The table gives final greedy returns, and adds the arm "fixed", with α = 0.2 in the original
# units. Tuning is not clearly better than that. What it saves you is the search for a good α.
#
# </details>
#
# ### Ask for the impossible
#
# Back on the bandit, we try two careless targets. One is −1, copied from the continuous case. The
# other is 1.5, for plenty of exploration. **Predict first:** what does α do in each?

# %% tags=["run"]
rl.plots.show(
    draw_tuning([-1.0, 1.5], "log", min(pulls, 600)),
    alt="No target is met. One α sinks, and one soars.",
)

# %% [markdown]
# <details><summary>What happened</summary>
#
# Four arms cannot have an entropy below 0 or above 1.39. The gap never closes, so $\ln \alpha$
# moves at a steady pace for ever: a straight line on this log scale. One policy turns greedy and
# stops exploring. The other turns uniform, and its soft values grow with α, so that in the end the
# rewards are lost in them.
#
# Neither raises an error here, so always plot α. The library's agents refuse a target that is out of
# reach. With $A$ discrete actions, choose a share of $\ln A$: `rl.DiscreteSAC` starts at half,
# and goes down to a quarter.
#
# </details>
#
# ### Forget the tanh's slope
#
# This bug squashes the action, but scores it with the plain Gaussian's log-density. We try it on a
# task of one step, which pays 1 whatever the action is. With nothing else to gain, an agent should
# be as random as it can. **Predict first:** what do the broken agent's actions look like?


# %% tags=["run"]
class Uncorrected(MySAC):
    def log_prob(self, u, mean, log_std):
        return rl.distributions.Gaussian(mean, log_std).log_prob(u)


flat = rl.make("rlbook/Probe-v0", n=4, kind="constant", continuous=True)
axes = rl.plots.panels(("action", "density"), ("action", "density"))
for ax, kind in zip(axes, (MySAC, Uncorrected), strict=True):
    idler = kind(flat, seed=7, alpha=0.2, warmup=100)
    rl.train(idler, flat, chapter.size(600, quick=120), progress=False)
    reported = idler.history["entropy"].recent(50)
    with torch.no_grad():
        ax.hist(idler.draw(torch.zeros(20_000, 1))[0][:, 0], 40, range=(-1, 1), density=True)
    ax.set(title=f"{kind.__name__} reports an entropy of {reported:.2f}", xticks=[-1, 0, 1])
rl.plots.show(
    axes, alt="The right agent's actions are nearly uniform. The broken one's are nearly all ±1."
)

# %% [markdown]
# <details><summary>What happened</summary>
#
# Your agent spreads its actions almost evenly. The broken one (note the scale of its panel) is paid
# for the entropy of $u$, so it raises σ until the clamp stops it, and most of its actions land on
# the two bounds. Nothing holds μ at 0, so one bound may get more. The agent believes that it is
# exploring widely while it tries little but full force. The number gives it away: no density on
# $[-1, 1]$ has an entropy above $\ln 2 = 0.69$.
#
# </details>
#
# ## Questions
#
# **1.** Two actions have $Q = 1$ and $0$, and $\alpha = 0.2$. A discrete SAC settles on the
# probabilities 0.731 and 0.269. Is that right?
#
# <details><summary>Answer</summary>
#
# No. The softmax of $Q / \alpha = (5, 0)$ is 0.9933 and 0.0067. This agent has found the softmax of
# $Q$ itself: its actor's loss has lost the α.
#
# </details>
#
# **2.** On CartPole the agent wants episodes to last, and in a maze it wants them to end. Which way
# does the entropy term push? Is it the same for continuous actions?
#
# <details><summary>Answer</summary>
#
# Discrete entropy is never negative, so it is a wage for staying alive. That agrees with CartPole's
# goal, and works against the maze's, as on our grid. A continuous policy at its target of $-D$
# *pays* $\alpha D$ at every step, so it has a small reason to end the episode.
#
# </details>
#
# **3.** Why does the critics' target use a fresh action at $s'$, and not the one that was really
# taken there?
#
# <details><summary>Answer</summary>
#
# We want the value of the present policy, and the stored action came from an older one. The reward
# and $s'$ depend only on $s$, $a$ and the env, so they never go stale. Everything after them is
# asked of the present policy. That is what makes SAC off-policy.
#
# </details>
#
# **4.** A critic has two equally tall, narrow peaks, at $a = -0.5$ and $a = 0.5$. What does $\pi_Q$
# look like, and what will SAC's policy do?
#
# <details><summary>Answer</summary>
#
# $\pi_Q$ has both peaks, but a narrow squashed Gaussian has only one. $\text{KL}(\pi \,\|\, \pi_Q)$
# is a mean over $\pi$'s own actions. It punishes actions in the valley heavily, and charges only
# $\ln 2$ for leaving a peak out. So the best that this policy can do is to pick one. With discrete
# actions, it would keep both.
#
# </details>
#
# **5.** After training, `rl.evaluate` gives a higher return than the last training episodes did.
# And the critic agrees with neither. Is something wrong?
#
# <details><summary>Answer</summary>
#
# No. Training episodes sample from a policy that is kept random on purpose, while evaluation takes
# $\tanh \mu$, unless you pass `explore=True`. The critic predicts a third thing: the *discounted*
# return of the random policy, with its entropy included.
#
# </details>
#
# ## References
#
# - Haarnoja, Zhou, Abbeel and Levine (2018). [Soft Actor-Critic: Off-Policy Maximum Entropy Deep
#   Reinforcement Learning with a Stochastic Actor](https://arxiv.org/abs/1801.01290). This first version
#   has a separate network for $V$, and sets the temperature by scaling the rewards.
# - Haarnoja et al. (2018). [Soft Actor-Critic Algorithms and
#   Applications](https://arxiv.org/abs/1812.05905). It adds the tuned temperature. The loss on $\ln \alpha$
#   and the target of $-D$ are as in the authors' code,
#   [softlearning](https://github.com/rail-berkeley/softlearning).
# - Christodoulou (2019). [Soft Actor-Critic for Discrete Action
#   Settings](https://arxiv.org/abs/1910.07207). It derives the discrete form, and tests it on Atari games.
