# %% [markdown]
# # Assignment: learning without a discount
#
# Some tasks never end, and what matters in them is the **average reward** per step, $\bar r$. A
# state's *differential value* is how much more than that average is to come from it, in all:
#
# $$V(s) = \mathbb{E}\Big[\sum_{k \ge 0} (r_{t+k} - \bar r) \;\Big|\; s_t = s\Big].$$
#
# You need chapter 04. There is no `rl.check` here, so test your functions on the examples, and on
# cases of your own. Keep their names and arguments, and hand in this notebook, saved.

# %% tags=["parameters"]
import torch

import rlbook as rl

# %% [markdown]
# ## 1. The differential TD error
#
# Derive the Bellman equation of $V$, and write the error by which one step misses it.


# %%
def differential_errors(reward, value, next_value, average):
    """δ_t for tensors [T, B], and the number `average`."""
    # BEGIN SOLUTION
    return reward - average + next_value - value
    # END SOLUTION


# %%
reward = torch.tensor([[1.0], [3.0]])
value, next_value = torch.tensor([[0.0], [2.0]]), torch.tensor([[2.0], [1.0]])
differential_errors(reward, value, next_value, 2.0).flatten()  # should be [1, 0]

# %% [markdown]
# ## 2. Advantages
#
# Sum the errors as GAE does, with weights $\lambda^k$ and no discount. Where `last` is true the copy
# was reset after that step, so the sum stops there.


# %%
def differential_advantages(delta, last, lam):
    """A_t for `delta` and the bool `last`, both [T, B]."""
    # BEGIN SOLUTION
    advantage, tail = torch.zeros_like(delta), 0.0
    for t in reversed(range(len(delta))):
        tail = delta[t] + lam * ~last[t] * tail
        advantage[t] = tail
    return advantage
    # END SOLUTION


# %%
delta, last = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[False], [True], [False]])
differential_advantages(delta, last, 0.5).flatten()  # should be [2, 2, 4]

# %% [markdown]
# ## 3. A wrong average
#
# Every reward below is 1, and the critic is right. Only the estimate of $\bar r$ is off.

# %% tags=["run"]
ones, zeros = torch.ones(200, 1), torch.zeros(200, 1)
errors = differential_errors(ones, zeros, zeros, 0.9)
ax = rl.plots.axes("step", "advantage")
for lam in (0.9, 0.99, 1.0):
    ax.plot(differential_advantages(errors, zeros.bool(), lam), label=f"λ = {lam:g}")
rl.plots.show(ax, alt="The advantage levels off for λ under 1, and is a straight line for λ = 1.")

# %% [markdown]
# ## Your analysis
#
# In about 100 words, in this cell: derive the level at which each curve starts. What does that say
# about choosing λ when there is no discount?
