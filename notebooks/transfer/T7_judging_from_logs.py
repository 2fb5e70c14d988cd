# %% [markdown]
# # T7 · Judging a policy from another's logs
#
# Fitted Q evaluation is only as good as its critic. If the logs also say how likely each action
# was, there are estimates that need no critic at all, and one that uses a critic without trusting
# it. **How do they work, and when does each fail?**
#
# You need chapter 29, and importance sampling from chapter 06. Write two functions, run the
# experiment, and explain what it shows.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import torch

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## The situation
#
# A behaviour policy $\mu$ has played $N$ episodes of exactly $T$ steps. We want the expected
# discounted return of another policy, $\pi$. For each logged action we know the ratio
# $\rho_t = \pi(a_t \mid s_t) / \mu(a_t \mid s_t)$.
#
# Weighting an episode's whole return by the product of all its ratios gives an unbiased estimate.
# But a reward cannot depend on what is done after it.
#
# ### Write it: `per_decision_return`
#
# Weigh each reward by the product of only those ratios that it needs for the estimate to stay
# unbiased. With the rewards (1, 1), the ratios (2, 0.5) and $\gamma = 1$, that gives 3.


# %%
def per_decision_return(reward, ratio, gamma):
    """An estimate from each episode [N]. `reward` and `ratio` are [N, T]."""
    # BEGIN SOLUTION
    return (ratio.cumprod(1) * reward) @ gamma ** torch.arange(reward.shape[1])
    # END SOLUTION


# %%
rl.check(per_decision_return)

# %% [markdown]
# ### Write it: `doubly_robust`
#
# Now you also have a critic, which may be wrong. `q` holds its $Q(s_t, a_t)$ for the logged
# actions, and `value` holds $\sum_a \pi(a \mid s_t) \, Q(s_t, a)$. Use it as a baseline at *every*
# step: subtract the critic's guess of whatever you weigh by $\rho_t$, and add back what that
# subtraction takes away on average.
#
# Your estimate must be unbiased for any critic, and must equal `per_decision_return` for a critic
# of zeros. With an exact critic in a deterministic env, every episode must give the exact answer.


# %%
def doubly_robust(reward, ratio, q, value, gamma):
    """An estimate from each episode [N]. The first four arguments are [N, T]."""
    # BEGIN SOLUTION
    later = torch.zeros(len(reward))
    for t in reversed(range(reward.shape[1])):
        later = value[:, t] + ratio[:, t] * (reward[:, t] + gamma * later - q[:, t])
    return later
    # END SOLUTION


# %%
rl.check(doubly_robust)

# %% [markdown]
# ## The experiment
#
# A machine has a wear from 0 to 3, and starts new. Running it (action 0) earns
# $1 - \text{wear} / 3$, and half of the time adds 1 to the wear. A repair (action 1) earns nothing,
# and makes it new. The logged policy repairs at random, half of the time. Ours mostly waits until
# the wear is 2. The wrong critic takes every value to be 70% of what it is.

# %%
GAMMA, WEAR = 0.95, torch.arange(4)
REWARD = torch.stack([1 - WEAR / 3, torch.zeros(4)], -1)
POLICY = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.1, 0.9]])


def exact_q(steps):
    """Q of our policy [T, wear, action], for each step of an episode."""
    tables, value = [], torch.zeros(4)
    for _ in range(steps):
        running = (value + value[(WEAR + 1).clamp(max=3)]) / 2
        q = REWARD + GAMMA * torch.stack([running, value[0].expand(4)], -1)
        tables, value = [q, *tables], (POLICY * q).sum(-1)
    return torch.stack(tables)


def logs(episodes, steps, rng):
    """The wear and the action at each step, both [N, T]."""
    action, worsens = torch.randint(2, (2, episodes, steps), generator=rng)
    wear = torch.zeros_like(action)
    for t in range(1, steps):
        worn = (wear[:, t - 1] + worsens[:, t]).clamp(max=3)
        wear[:, t] = worn * (action[:, t - 1] == 0)
    return wear, action


# %% tags=["run"]
def errors(steps, datasets):
    """By method, the error of the mean over each dataset of 100 episodes."""
    wear, action = logs(100 * datasets, steps, torch.Generator().manual_seed(0))
    reward, ratio = REWARD[wear, action], POLICY[wear, action] / 0.5
    time, tables = torch.arange(steps), exact_q(steps)
    q, value = tables[time, wear, action], (POLICY * tables).sum(-1)[time, wear]
    estimates = {
        "whole episode": ratio.prod(1) * (reward @ GAMMA**time),
        "per decision": per_decision_return(reward, ratio, GAMMA),
        "wrong critic alone": 0.7 * value[:, 0],
        "robust, wrong critic": doubly_robust(reward, ratio, 0.7 * q, 0.7 * value, GAMMA),
        "robust, exact critic": doubly_robust(reward, ratio, q, value, GAMMA),
    }
    return {k: x.view(-1, 100).mean(1) - value[0, 0] for k, x in estimates.items()}


for steps in (3, 10, 30):
    print(f"\nT = {steps:<18} mean error   median error   root mean square")
    for name, e in errors(steps, chapter.size(2_000, quick=2)).items():
        rms = e.square().mean().sqrt()
        print(f"{name:22} {e.mean():z10.2f} {e.median():z14.2f} {rms:18.2f}")

# %% [markdown]
# ## Your analysis
#
# Write 150 to 300 words in this cell, under the questions. Quote numbers from your run.
#
# 1. Why is `doubly_robust` unbiased even with the wrong critic? Why does the exact critic still
#    leave an error?
# 2. Work out the mean and the mean square of one ratio, and from those the variance of a product of
#    $T$. Use that to explain the rows for $T = 30$: how can an unbiased estimate be far too low in
#    most datasets?
# 3. Which method would you use at $T = 3$, and which at $T = 30$? What becomes of each if the
#    logged policy never repairs a machine of wear 2?

# %% [markdown]
# ## Rubric
#
# | Criterion | Points | Marked |
# |---|---|---|
# | `per_decision_return` is right on unseen cases | 1 | automatically |
# | `doubly_robust` is right on unseen cases | 1 | automatically |
# | Question 1 shows that the critic's terms cancel on average, and names what is left | 1 | by the instructor |
# | Question 2 finds the variance (1), and explains the skew (1) | 2 | by the instructor |
# | Question 3 chooses by the errors, and sees the need for coverage | 1 | by the instructor |
