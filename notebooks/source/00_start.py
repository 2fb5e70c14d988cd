# %% [markdown]
# # 00 · Start here
#
# In **reinforcement learning** (RL), a program learns what to do from rewards alone. Nobody shows
# it the right action. It tries things, sees what they earn, and does more of what earned more.
#
# In this book you write the algorithms that do this. You derive an equation, write it as a small
# function and have it checked, and then *your function* trains an agent, within a minute, on the
# computer in front of you.
#
# You need Python, derivatives, expected values, matrix products, and a little PyTorch: what a
# layer, a loss and a gradient step are. The review at the end lets you test yourself.
#
# This first notebook is a five-minute tour, with nothing to fill in. Run each cell with
# **Shift + Enter**.
#
# ## Does it work?
#
# Every chapter starts with these two cells. You can leave `budget` as it is. Where a later cell
# says `chapter.size(30_000, quick=1_000)`, read it as 30,000: the second number is for the quick
# budget.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import gymnasium as gym
import torch

chapter = rl.course.Budget(budget)
for package in (rl, torch, gym):
    print(package.__name__, package.__version__)

# %% [markdown]
# If you see three versions, the installation works. If you see `No module named 'rlbook'`, this
# notebook is running on another Python: close Jupyter, and open it with `python bootstrap.py start`
# or `rlbook start`.
#
# ## A task
#
# Every RL problem is the same loop. An **agent** receives an **observation** and chooses an
# **action**, by a rule called its **policy**. The **environment**, or env, answers with a number,
# the **reward**, and the next observation.

# %%
rl.course.diagram("00_loop")

# %% [markdown]
# The labels in brackets are those of our first env, CartPole. A pole stands on a cart, which the
# agent pushes left or right. One attempt, an *episode*, ends when the pole tips too far, when the
# cart leaves the track, or after 500 steps. Its total reward is its *return*, and the agent's goal
# is a high return.
#
# Here is an agent that pushes at random. Press ▶ to watch it, or drag the slider to see the numbers
# at one step.

# %%
env = rl.make("CartPole-v1", n=8)  # eight envs in parallel, to gather data faster
rl.play(rl.RandomAgent(env, seed=0), env, seed=0)

# %% [markdown]
# Such an agent lasts about 20 steps on average.
#
# ## Train an agent
#
# There is usually no dataset in RL. The agent makes its own data, so training alternates between
# acting and learning.
#
# > **Algorithm: the training loop**
# >
# > Start with a policy that acts at random. Then repeat:
# >
# > 1. *Collect.* Let the policy act for some steps. Record the observations, actions and rewards.
# > 2. *Update.* Use the record to change the policy towards actions that lead to more reward.
#
# `rl.train` runs this loop, and algorithms differ mainly in step 2. Proximal policy optimisation
# (PPO) is one of the most widely used, and by chapter 06 you will have written it. The plot redraws
# as it learns: each dot is an episode, and the line is their running mean.

# %% tags=["run"]
agent = rl.PPO(env, seed=0)
steps = chapter.size(30_000, quick=1_000)
history = rl.train(agent, env, steps, watch=[rl.plots.Live()])

# %% [markdown]
# The returns climb towards 500, the most that there is. They are noisy on the way, partly because
# the agent takes some random actions on purpose while it learns. `rl.evaluate` tests it with that
# switched off. `chapter.expect` prints the score, and adds advice if it is unusually low.

# %%
result = rl.evaluate(agent, env, episodes=chapter.size(16, quick=1), seed=1)
chapter.expect(
    "Mean return",
    result.mean,
    at_least=200,
    otherwise="Training is random too. Train again, with another seed.",
)
rl.play(agent, env, seed=1, max_steps=chapter.size(500, quick=5))

# %% [markdown]
# The numbers for each step now include a `value`. That is the agent's own prediction of the reward
# still to come, with later rewards counting for less. Chapter 02 is about such predictions.
#
# ## Land on the moon
#
# The same algorithm can learn a much harder task. This craft has a main engine and two side
# engines, and must come down between the flags. It is rewarded for getting near them gently, and
# for coming to rest. Fuel costs a little reward, and a crash costs 100. A return of 200 counts as a
# landing.
#
# This takes about a minute. Watch the curve: it first learns not to crash, and only then to land.
# The settings are explained in chapter 06. (The lander needs the package Box2D. Where that is not
# installed, the task is Acrobot, a jointed arm that must swing its tip over a line.)

# %%
task, floor = "LunarLander-v3", 50
if not rl.envs.can_make(task):
    task, floor = "Acrobot-v1", -150

LANDER = {
    "horizon": 64,
    "epochs": 6,
    "lr": rl.schedules.Linear(3e-3, 0, 307_200),
    "entropy_weight": rl.schedules.Linear(0.01, 0, 307_200),
}

# %% tags=["run"]
moon = rl.make(task, n=16, max_episode_steps=400)
pilot = rl.PPO(moon, seed=0, **LANDER)
steps = chapter.size(307_200, quick=1_000)
flights = rl.train(pilot, moon, steps, watch=[rl.plots.Live()])

# %%
chapter.expect(
    "Mean return",
    rl.evaluate(pilot, moon, episodes=chapter.size(32, quick=1), seed=1).mean,
    at_least=floor,
    otherwise="It may have learned to hover. Train again, with another seed.",
)
rl.play(pilot, moon, seed=1, max_steps=chapter.size(400, quick=5))

# %% [markdown]
# Nobody told it what the engines do. In project P2 you will write every line of the program that
# does this.
#
# ## Move a slider
#
# Back to the pole. What has that agent learned? The figure shows its policy: the probability of
# pushing right, for each angle of the pole, with the cart at rest in the middle. You need not
# follow the code yet.
#
# **Move the slider to answer this:** when the pole leans a little to the right (0.05) but is
# already swinging back to the left (a turning speed of −0.5), which way does the agent push?


# %%
def draw_policy(turning=0.0):
    obs = torch.zeros(101, 4)
    obs[:, 2], obs[:, 3] = torch.linspace(-0.2, 0.2, 101), turning
    p_right = agent.model.policy(agent.encode(obs)).probs[:, 1].detach()
    ax = rl.plots.axes("the pole's angle (radians)", "probability of pushing right")
    ax.plot(obs[:, 2], p_right)
    ax.set_ylim(-0.03, 1.03)
    return ax


rl.slider(
    draw_policy,
    turning=(-0.5, 0.5, 0.1),
    labels={"turning": "turning speed"},
    alt="The probability of pushing right rises with the pole's angle to the right.",
)

# %% [markdown]
# <details><summary>Answer (click to open)</summary>
#
# To the left. When the pole is still, the agent pushes towards the side that it leans to, which
# brings the cart back under it. A negative turning speed moves the whole curve to the right: the
# agent reacts to where the pole is *going*.
#
# </details>
#
# ## How exercises work
#
# From chapter 01 on, some functions are blank, and hold only a `raise NotImplementedError` line for
# you to replace. The cell after each one calls `rl.check`. Here is an attempt at a small exercise,
# with a mistake in it. The task is to turn a list of scores into the best score so far, at each
# point.


# %% tags=["nbval-check-output"]
def first_try(scores):
    best, record = 0.0, []
    for score in scores:
        best = max(best, score)
        record.append(best)
    return record


rl.check(first_try, "best_so_far", stop=False)

# %% [markdown]
# The check shows the smallest case that fails, and if it knows your mistake, it names it. Normally
# it also stops the notebook, so that you never train with a wrong function by accident. When you
# are stuck, ask for a hint. Each call gives away a little more.

# %% tags=["nbval-check-output"]
rl.hint("best_so_far")


# %% tags=["nbval-check-output"]
def best_so_far(scores):
    best, record = scores[0], []
    for score in scores:
        best = max(best, score)
        record.append(best)
    return record


rl.check(best_so_far)

# %% [markdown]
# With an exercise called `gae` as the example:
#
# | To | Write |
# |---|---|
# | check an answer | `rl.check(gae)` |
# | get the next hint | `rl.hint("gae")` |
# | skip an exercise, and go on with the book's answer | `gae = rl.borrow("gae")`, in the check's cell and above it |
# | fetch your own answer from an earlier notebook | `gae = rl.recall("gae")` |
#
# Save your notebooks, and keep them in one folder under their own names, so that later chapters can
# find your answers. Starting rlbook again never overwrites them. For a fresh copy of a chapter,
# move yours to another folder first. In a terminal, `rlbook progress` shows which of your exercises
# pass, and `rlbook doctor` checks the installation.
#
# ## A map of the field
#
# Algorithms fall into families by what they learn, and from what data. The numbers are chapters.
# Come back to this picture as the names begin to mean something.

# %%
rl.course.diagram("00_map")

# %% [markdown]
# **Model-free** methods learn directly from experience, and never predict what the env will do. The
# *value-based* ones learn how good each action is, and take the best. *Policy gradient* methods
# adjust the policy directly. *Actor-critic* methods learn both a policy and values.
#
# The columns say which data a method can use. An *on-policy* method needs fresh data from its
# present policy. An *off-policy* method can also reuse old data, so it tends to need fewer steps of
# the env, but is harder to keep stable.
#
# **Model-based** methods have or learn a model of what the env will do, and use it to think ahead.
# **Imitation learning** needs no reward, and learns from an expert's demonstrations. *Offline RL*
# has rewards, but only a fixed dataset. A **language model** is a policy too, and is tuned by
# policy gradients and their relatives.
#
# ## The chapters
#
# Read 01 to 06 in order, and then choose. A chapter also builds on whatever those under "Needs"
# build on. One in brackets matters for a single section. To look up a word or a letter, see
# `docs/glossary.md` and `docs/symbols.md` in the repository. `docs/choosing.md` says which
# algorithm to try on a problem of your own.
#
# | Chapter | Its question | You write | Needs |
# |---|---|---|---|
# | [01 Environments](01_environments.ipynb) | How do we record what an agent does, with no false transition? | a runner | 00 |
# | [02 Values](02_values.ipynb) | What is a state worth? | value iteration, TD, Q-learning | 01 |
# | [03 Policy gradients](03_policy_gradients.ipynb) | How can a network learn to act? | REINFORCE | 01, 02 |
# | [04 Advantages](04_advantages.ipynb) | How good was that action? | GAE | 01–03 |
# | [05 A2C](05_a2c.ipynb) | How do an actor and a critic learn together? | A2C | 02–04 |
# | [06 PPO](06_ppo.ipynb) | How much can we learn from one rollout? | PPO | 03–05 |
# | [07 TRPO](07_trpo.ipynb) | How far may one update move the policy? | TRPO | 03–06 |
# | [08 DQN](08_dqn.ipynb) | Can a network learn values from old experience? | DQN | 02, 04, 06 |
# | [09 DDPG and TD3](09_ddpg_td3.ipynb) | What is the best action, if there are too many to try? | DDPG, TD3 | 08 |
# | [10 SAC](10_sac.ipynb) | What if randomness is part of the goal? | SAC | 05, 09 |
# | [11 ACER](11_acer.ipynb) | Can a policy gradient learn from another policy's steps? | Retrace, ACER | 05, 07, 08 |
# | [12 Debugging](12_debugging.ipynb) | Is it a bug, or just slow? | probes and checks | 06, 08, (10, 11) |
# | [13 Experiments](13_experiments.ipynb) | Is A really better than B? | statistics over seeds | 06 |
# | [14 Your own environment](14_your_own_environment.ipynb) | How do I pose my own problem? | an env, wrappers | 04, 06, (13) |
# | [15 Pixels](15_pixels.ipynb) | How do we learn from pictures, and does it carry over? | frame stacks, CNNs | 06, 08 |
# | [16 Exploration](16_exploration.ipynb) | What if random actions never find the reward? | shaping, RND | 02, 06 |
# | [17 Memory](17_memory.ipynb) | What if one observation is not enough? | a recurrent policy | 05, 06 |
# | [18 Spatial actions](18_spatial_actions.ipynb) | How does an agent click on a map? | masks, attention | 06, 15, (17) |
# | [19 Reward decomposition](19_reward_decomposition.ipynb) | What is a state's value made of? | a head per reward | 02, 04, 06 |
# | [20 Several actors](20_multi_actor.ipynb) | What if actors take turns? | a policy per sub-step | 06, 08, 14, 18 |
# | [21 Cloning](21_cloning.ipynb) | Can an agent learn by copying? | cloning, DAgger | 03, 14 |
# | [22 Adversarial imitation](22_gail.ipynb) | Can it practise until it looks like the expert? | GAIL | 06, 21, (08, 10) |
# | [23 Planning](23_planning.ipynb) | Can it learn how the env works, and think ahead? | a model, a planner | 03, 21, (10) |
# | [24 World models](24_world_models.ipynb) | Can it learn to see with no reward? | a VAE, an RNN | 10, 14, 17, 21, 23 |
# | [25 Residuals](25_residuals_and_perception.ipynb) | Can we correct a policy? | a residual, a pose net | 06, 14, 15, 21 |
# | [26 Adversarial models](26_adversarial_models.ipynb) | Where does a model fail? | a task gradient | 07, 10–12, 16, 21–23 |
# | [27 Language models](27_language_models.ipynb) | Can a reward teach a language model? | RLOO, GRPO | 03, 06 |
# | [28 Preferences](28_preferences.ipynb) | What if we can only compare answers? | RLHF, DPO | 04, 27 |
# | [29 Offline RL](29_offline.ipynb) | Can it beat its data, with no env? | TD3+BC, CQL, IQL | 09, 21 |
# | [30 Flow policies](30_flow_policies.ipynb) | What if the expert has two good ways? | flow matching | 21 |
# | [31 Distributional RL](31_distributional.ipynb) | How risky is an action? | C51, QR-DQN | 08 |
# | [32 Goals](32_goals.ipynb) | Can it learn from its failures? | hindsight replay | 08, (10, 14) |
# | [33 Search](33_search.ipynb) | Can it teach itself a game? | UCT, AlphaZero | 02, 21 |
# | [34 Imagination](34_imagination.ipynb) | Can it learn inside its own model? | Dyna, MBPO, Dreamer | 10, 23, (24) |
#
# In four **projects**, the notebooks P1 to P4, you write a whole agent from a blank page: REINFORCE
# after chapter 03, PPO after 06, DQN after 08, and SAC after 10.
#
# ## Summary
#
# - An agent acts in an environment, and is told only rewards. It looks for a policy with a high
#   expected return.
# - Training alternates between collecting data with the policy and updating the policy, so the data
#   changes as the agent learns.
# - One algorithm, PPO, learned both tasks here, with no knowledge of poles or engines.
# - Methods differ in what they learn (values, a policy, a model) and in whose data they learn from.
#
# ## Review
#
# This review is a self-test on the six things that the book leans on most: shapes, broadcasting,
# `gather`, `detach`, log-probabilities and KL. If some are new to you, the explanations teach what
# you need.
#
# The last two use these formulas. The *softmax* turns any real numbers $z$, called *logits*, into
# probabilities. The **Kullback-Leibler (KL) divergence** measures how far a distribution $q$ is
# from a distribution $p$, in a unit called the **nat**:
#
# $$\text{softmax}(z)_a = \frac{e^{z_a}}{\sum_k e^{z_k}}, \qquad
# \text{KL}(p \,\|\, q) = \sum_a p(a) \ln \frac{p(a)}{q(a)}.$$

# %%
rl.course.review("00")

# %% [markdown]
# Now open [chapter 01](01_environments.ipynb).
