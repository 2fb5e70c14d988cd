# %% [markdown]
# # 22 · Adversarial imitation
#
# Chapter 21's clone copies its teacher, whom we now call the **expert**, in the states that the expert
# visited. Once it strays, its data says nothing. DAgger mends that by asking the expert again, but often
# the expert has gone, and only the recordings are left. We still have the env. **Can an agent practise
# until its episodes look like the expert's, with no reward to guide it?**
#
# It can, if a second network learns to tell the two apart, and pays the agent for fooling it. This is
# **generative adversarial imitation learning**, or GAIL. By the end you will be able to
#
# - turn a classifier into a reward, and say what that reward makes the agent minimise;
# - train a policy from demonstrations alone, and prove that it never read the env's reward;
# - explain why such an agent may refuse to finish a task, and cure it with an absorbing state;
# - do the same from a replay.
#
# You need chapters 00 to 06 and 21, and chapter 10's SAC for one section.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import math
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from PIL import Image, ImageDraw
from rlbook.batch import minibatches
from rlbook.normalizers import RunningMoments
from rlbook.schedules import Linear
from torch.nn.functional import pad, softplus

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## A guessing game by hand
#
# There is one state, with two actions. The expert goes left three times in four, and the agent goes left
# half of the time. Put four of the expert's steps and four of the agent's in a bag, and draw one. What
# is the chance $D$ that it is the expert's?
#
# | action | expert's steps | agent's steps | $D$ | $-\ln(1 - D)$ |
# |---|---|---|---|---|
# | left | 3 | 2 | 3/5 | 0.92 |
# | right | 1 | 2 | 1/3 | 0.41 |
#
# Pay the agent the last column, and it will go left more often. Then count again. Once it goes left three
# times in four, $D = \tfrac12$ for both actions. Both pay $\ln 2$, and it has no reason to change.
#
# ## From a classifier to a reward
#
# In this chapter, all that matters of a row is its pair $(s, a)$. A policy's **occupancy**
# $\rho(s, a)$ is the share of its steps that have that pair. It says where the policy goes, as well
# as what it does there. (The letter is the paper's, and this ρ is no ratio.) We want the agent's
# $\rho_\pi$ to equal the expert's $\rho_E$.
#
# Real rows are too many to count, so a network estimates $D(s, a)$. It is called the **discriminator**.
# It sees equally many rows of each kind, and minimises the cross-entropy
#
# $$L = \mathbb{E}_{\rho_E}\big[-\ln D\big] + \mathbb{E}_{\rho_\pi}\big[-\ln(1 - D)\big].$$
#
# One row adds $-\rho_E \ln D - \rho_\pi \ln(1 - D)$ to this. Set the derivative to 0, and the best
# discriminator is the one that we found by counting:
#
# $$D^* = \frac{\rho_E}{\rho_E + \rho_\pi}, \qquad L^* = \ln 4 - 2 \, \mathrm{JS}(\rho_E, \rho_\pi).$$
#
# JS is the **Jensen-Shannon divergence**: the mean of the two KL divergences, from each occupancy to
# their even mixture. It is 0 only if they are equal. So an agent that *raises* the best discriminator's
# loss moves towards the expert. With $D$ held still, it can change only the second term, which is a mean
# over its own steps. To raise a mean over one's own steps is reinforcement learning, with the reward
#
# $$r(s, a) = -\ln\big(1 - D(s, a)\big).$$
#
# Take care when you read Ho and Ermon's paper. Its $D$ is the chance of the *agent*, which is our $1 - D$.
#
# ### Write it: `gail_loss`
#
# The network gives a **logit** $f$, and $D = 1 / (1 + e^{-f})$. Do not compute $D$: in float32 it is
# exactly 1 by $f = 17$, and $\ln(1 - D)$ is then infinite. Write both terms with `softplus`, which is
# $\ln(1 + e^x)$.


# %%
def gail_loss(expert_logit, agent_logit):
    """−ln D(expert's row) − ln(1 − D(agent's row)), for each of N pairs of rows."""
    # BEGIN SOLUTION
    return softplus(-expert_logit) + softplus(agent_logit)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(gail_loss)

# %% [markdown]
# ### Write it: `gail_reward`


# %%
def gail_reward(logit):
    """−ln(1 − D), for logits of any shape."""
    # BEGIN SOLUTION
    return softplus(logit)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(gail_reward)

# %% [markdown]
# The figure plays the guessing game with your functions, and the best logit $f^* = \ln(\rho_E / \rho_\pi)$.
# On the left is each action's reward, and on the right the best loss for every policy. **Move the slider
# to answer this:** what is paid to an agent that nearly always goes left, the expert's favourite?


# %%
def best_logit(left):
    return (torch.tensor([0.75, 0.25]) / torch.tensor([left, 1 - left])).log()


def best_loss(left):
    f = best_logit(left)
    pairs = gail_loss(*torch.meshgrid(f, f, indexing="ij"))
    return (torch.tensor([0.75, 0.25]) @ pairs @ torch.tensor([left, 1 - left])).item()


def draw_game(left=0.5):
    paid, loss = rl.plots.panels(("action", "reward"), ("agent's chance of left", "best loss"))
    paid.bar_label(paid.bar(["left", "right"], gail_reward(best_logit(left))), fmt="{:.2f}")
    paid.set_ylim(0, 3)
    chances = np.linspace(0.02, 0.98, 49).tolist()
    loss.plot(chances, [best_loss(chance) for chance in chances])
    loss.plot(left, best_loss(left), "o", label="this agent")
    loss.axhline(math.log(4), color=rl.plots.GREY, linestyle=":", label="ln 4: only guessing")
    return paid


# %%
rl.slider(
    draw_game,
    left=(0.05, 0.95, 0.05),
    alt="The action that the agent takes too seldom pays more. The loss peaks at the expert's 0.75.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# At 0.95, left pays 0.58 and right pays 1.79. The reward does not say that an action is good. It says
# that the agent takes it less often than the expert does. So the reward moves whenever the policy moves,
# and the two networks must learn in turns.
#
# </details>
#
# ### Write it: `slope_penalty`
#
# Early on, the two kinds of row hardly overlap. The discriminator can then put a cliff between them, with
# a reward of almost 0 for all that the agent does, and no hint of the way up. A **gradient penalty** asks
# for a ramp instead. At points $x$ on the lines between the agent's rows and the expert's, it adds
#
# $$\big(\lVert \nabla_x f(x) \rVert - 1\big)^2$$
#
# to the loss. This gradient is with respect to the *input*, so make $x$ require one, and call
# `torch.autograd.grad`. The optimiser then differentiates the result again, with respect to the
# weights, so it needs `create_graph=True`, as chapter 07's Fisher-vector product did.


# %%
def slope_penalty(f, x):
    """(‖∇f(x)‖ − 1)² for each row of x [N, F]. The function f maps [N, F] to [N]."""
    # BEGIN SOLUTION
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    return (slope.norm(dim=-1) - 1) ** 2
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(slope_penalty)

# %% [markdown]
# ## GAIL assembled
#
# GAIL repeats three steps: collect a batch, improve the policy on the discriminator's rewards, and train
# the discriminator on that batch. Here is the third. Each minibatch of the agent's rows meets as many of
# the expert's. Both kinds must be standardised by the same moments, or the scaling would tell them apart.


# %%
def train_discriminator(judge, rows, rng):
    judge.moments.update(rows)
    for (own,) in minibatches([judge.moments(rows)], 128, rng):
        drawn = torch.randint(len(judge.expert), (len(own),), generator=rng)
        expert = judge.moments(judge.expert[drawn])
        expert_logit, own_logit = judge.logit(torch.stack([expert, own]))
        between = own.lerp(expert, torch.rand(len(own), 1, generator=rng))
        loss = gail_loss(expert_logit, own_logit).mean()
        judge.optimizer.minimize(loss + 0.1 * slope_penalty(judge.logit, between).mean())
    right = torch.cat([expert_logit > 0, own_logit < 0])
    return {"loss": loss, "accuracy": right.float().mean()}


# %% [markdown]
# The second step is any agent's usual update. A **reward stream**, as in chapter 16, is an object that
# pays for each row of a batch in `reward`, and may then `learn` from that batch. Ours is a `Judge`. A
# Gaussian policy's actions can lie beyond ±1, where the env clips them. The expert's never do, so
# `rows_of` clips them too.


# %%
@dataclass(eq=False)
class Judge(rl.rewards.Stream):
    demonstrations: rl.Episodes
    lr: float = 1e-2

    def build(self, spaces):
        self.register_buffer("expert", self.expert_rows())
        size = self.expert.shape[-1]
        self.moments, self.net = RunningMoments(size), rl.nets.MLP(size, 32, 32, 1, gain=0.1)
        self.moments.update(self.expert)
        self.optimizer = rl.nets.Adam(self.net.parameters(), self.lr)

    def rows_of(self, batch):
        return torch.cat([batch.obs, batch.action.clamp(-1, 1)], -1)

    def expert_rows(self):
        return self.rows_of(self.demonstrations.batch())[:, 0]

    def logit(self, x):
        return self.net(x)[..., 0]

    def reward(self, batch):
        return gail_reward(self.logit(self.moments(self.rows_of(batch)))).detach()

    def learn(self, batch, rng):
        return train_discriminator(self, self.rows_of(batch), rng)


# %% [markdown]
# `"env": None` takes the env's reward away from the agent. The history still logs it as `episode_return`,
# for our eyes only. The paper's policy step is TRPO's. We use PPO's, which is a little cheaper.


# %%
def gail(env, seed, judge, steps):
    settings = {"gamma": 0.95, "lam": 0.9, "horizon": 32, "epochs": 6, "lr": Linear(2e-3, 0, steps)}
    settings |= {"minibatch_size": 256, "initial_log_std": 0.0, "target_kl": None}  # plain PPO
    return rl.PPO(env, seed=seed, rewards={"env": None, "gail": judge}, **settings)


# %% [markdown]
# ## Imitation with episodes of one length
#
# The usual first test would be CartPole, and it would prove nothing. Our reward is always positive, so it
# pays for staying alive, and staying alive is all that CartPole asks. A discriminator that never learned
# would pay $\ln 2$ a step, which is CartPole's own reward in other units.
#
# Every episode of Pendulum lasts 200 steps, whatever the agent does. A constant reward teaches nothing
# there, so all progress must come from the demonstrations. Ours were recorded from a trained SAC agent.
# The bands are five stored seeds.

# %% tags=["run"]
swings, study = rl.course.demonstrations("22_pendulum"), rl.course.stored("22_imitation")
print(swings)
env, steps = rl.make("Pendulum-v1", n=16), chapter.size(100_000, quick=1_000)
agent = gail(env, 7, Judge(swings), steps)
live = rl.plots.Live("episode_return", "gail/accuracy", "gail/reward", study=study)
history = rl.train(agent, env, steps, watch=[live])

# %% [markdown]
# Read the three panels together. At first the discriminator is right nine times in ten, and it pays little.
# Between about 25,000 and 40,000 steps the agent learns to swing up. The accuracy then falls to about
# 0.6, where a coin gets 0.5, and the reward rises to about $\ln 2 = 0.69$. Both signs are there even when
# the env has no reward to log.
#
# Next we measure the **share**: the agent's gain over random actions, divided by the expert's gain,
# which is chapter 13's scaled score. GAIL matches the policy that acts, noise and all, so we
# evaluate sampled actions. For comparison, chapter 21's clone is fitted to the same episodes.

# %%
result = rl.evaluate(agent, env, chapter.size(48, quick=1), seed=1, explore=True)
random, expert = (study.scores("GAIL", name) for name in ("random", "expert"))
print(f"random {random.mean():.0f}, expert {expert.mean():.0f}")
for name, metric in (("GAIL", None), ("GAIL, greedy", "greedy"), ("clone", "clone")):
    share = (study.scores("GAIL", metric) - random) / (expert - random)
    print(f"{name:12}  share {share.mean():.2f}, by seed {share.round(2)}")
chapter.expect(
    "Your agent's share",
    (result.mean - random.mean()) / (expert.mean() - random.mean()),
    at_least=0.6,
    otherwise="The two networks may not have settled. Try another seed.",
)

# %% [markdown]
# GAIL gets 0.94 of the expert's gain, and at least 0.92 in each stored seed. The clone gets 0.99, and it
# took no env step at all. These twenty episodes start all round the circle, and the expert's noise shows
# how to recover, so the clone has little to stray into. Try cloning first. GAIL is for demonstrations that
# leave gaps.
#
# Did the env's reward leak in, perhaps through a normaliser or the critic? Replace it with noise, and
# train again from the same seed. A leak would change the weights.

# %% tags=["run"]
noise, twins = np.random.default_rng(0), []
for change in (lambda reward: reward, lambda reward: noise.normal()):
    short = gym.wrappers.TransformReward(gym.make("Pendulum-v1", max_episode_steps=32), change)
    twins.append(gail(short, 7, Judge(swings), 1_000))
    logged = rl.train(twins[-1], short, chapter.size(1_000, quick=64))["episode_return"]
    print(f"logged return: {logged.recent():.1f}")
honest, noisy = (twin.state_dict() for twin in twins)
print("The weights are the same:", all(torch.equal(honest[key], noisy[key]) for key in honest))

# %% [markdown]
# ## When the episode can end
#
# Suppose that imitation is perfect, so that every step pays $\ln 2$. Let $\gamma = 0.9$. The expert
# finishes its task in 2 steps. What would an agent get for taking 5?
#
# $$\ln 2 \, (1 + 0.9) = 1.317, \qquad \ln 2 \, (1 + 0.9 + 0.81 + 0.729 + 0.6561) = 2.8385.$$
#
# Delay pays. The discriminator will notice the extra steps and pay less for them, but never less than 0,
# which is what finishing pays from then on. This is **survival bias**.
#
# The fault is in that 0. A finished episode is as if it had moved to an **absorbing state**, one that
# every action leads back to. By stopping the return, we fix that state's reward at 0. Every other reward
# is learned, so learn this one too, and call it $r_a$. An episode that terminates after $T$ steps is worth
#
# $$G = \sum_{t=0}^{T-1} \gamma^t r_t + \gamma^T \frac{r_a}{1 - \gamma}.$$
#
# With perfect imitation $r_a = \ln 2$ as well, and both episodes are worth $\ln 2 / 0.1 = 6.9315$.
#
# ### Write it: `absorbed_return`


# %%
def absorbed_return(rewards, absorbing_reward, gamma):
    """G, a tensor with no dimensions, from one episode's rewards [T] and the number r_a."""
    # BEGIN SOLUTION
    steps = len(rewards)
    during = (gamma ** torch.arange(steps) * rewards).sum()
    return during + gamma**steps * absorbing_reward / (1 - gamma)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(absorbed_return)

# %% [markdown]
# The figure shows the return against the episode's length, when each real step pays $\ln 2$. **Move the
# slider to answer this:** how sure must the discriminator be that the absorbing state is the expert's,
# for the agent to hurry? Will it be, if the agent seldom finishes?


# %%
def draw_lengths(chance=0.5):
    ax, lengths = rl.plots.axes("steps until the episode terminates", "return"), range(1, 21)
    learned = gail_reward(torch.tensor(chance).logit()).item()
    for name, after, style in (("r_a = 0", 0.0, "o-"), (f"r_a = {learned:.2f}", learned, "s--")):
        returns = [absorbed_return(torch.full((n,), math.log(2)), after, 0.9) for n in lengths]
        ax.plot(lengths, returns, style, label=name.replace("r_a", "$r_a$"), markersize=4)
    ax.set(ylim=(0, 16), xticks=[1, 2, 5, 10, 15, 20])
    return ax


rl.slider(
    draw_lengths,
    chance=(0.1, 0.8, 0.05),
    labels={"chance": "D in the absorbing state"},
    alt="With no absorbing reward the return grows with the length. With ln 2 it is flat.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Above one half, a shorter episode is worth more. An agent that seldom finishes has fewer absorbing rows
# than the expert, so $D$ there is above one half, and it is pushed to finish. One that ends its episodes
# too soon has more, and is pushed to last longer. The demonstrations now decide what an ending is worth.
#
# </details>
#
# ## The ferry
#
# To see the bias, we need a task in which finishing early is best. A ferry starts at distance 1 from an
# island, and must reach it. It sees its place, and its action is its velocity. Each step costs 1, up to a
# limit of 50. The shore only stops it, until we add `rocks` at the end of the chapter.


# %%
class Ferry(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, rocks=False, render_mode=None):
        self.observation_space, self.action_space = Box(-1.25, 1.25, (2,)), Box(-1, 1, (2,))
        self.rocks, self.render_mode = rocks, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * math.pi)
        self.path = [np.float32([math.cos(angle), math.sin(angle)])]
        return self.path[-1], {}

    def step(self, action):
        self.path.append(place := (self.path[-1] + 0.1 * action).clip(-1.25, 1.25))
        arrived, wrecked = math.hypot(*place) < 0.2, self.rocks and bool(abs(place).max() == 1.25)
        return place, -50.0 if wrecked else -1.0, arrived or wrecked, len(self.path) > 50, {}

    def render(self):
        return lake_picture(self.path)


# %%
def lake_picture(path):
    pen = ImageDraw.Draw(picture := Image.new("RGB", (250, 250), "#DCEEF8"))
    points = [(125 + 100 * float(x), 125 - 100 * float(y)) for x, y in path]
    pen.circle((125, 125), 20, rl.plots.COLORS[2])
    pen.line(points, rl.plots.GREY, 2)
    pen.circle(points[-1], 5, rl.plots.COLORS[1])
    return np.asarray(picture)


# %% [markdown]
# The expert is a script that steers for the island, with some noise. We train exactly as before, and
# watch an episode. **Predict first:** where will the ferry go?

# %% tags=["run"]
crossings, ferries = rl.course.demonstrations("22_ferry"), rl.course.stored("22_survival")
print(crossings)
lake, steps = rl.make(Ferry, n=16), chapter.size(30_000, quick=500)
dawdler = gail(lake, 7, Judge(crossings), steps)
rl.train(dawdler, lake, steps)
rl.play(dawdler, lake, seed=1, explore=True, max_steps=chapter.size(50, quick=3))

# %% [markdown]
# It heads roughly the right way, and then hangs about off the island. In the stored seeds an episode lasts
# 39 steps, where the expert's lasts 10.6. Is the discriminator fooled? We ask what it pays each of them.

# %% tags=["run"]
own = rl.demonstrate(dawdler, lake, 16, seed=1, explore=True)
judge = dawdler.rewards.named["gail"]
for name, episodes in (("expert", crossings), ("agent", own)):
    paid = [judge.reward(episodes[i : i + 1].batch())[:, 0] for i in range(len(episodes))]
    total = torch.stack([absorbed_return(rewards, 0.0, 0.95) for rewards in paid]).mean()
    length, each = np.mean([len(rewards) for rewards in paid]), torch.cat(paid).mean()
    print(f"{name:6}  {length:4.1f} steps, paid {each:.2f} a step, discounted return {total:.1f}")

# %% [markdown]
# It is not fooled. It pays far less for a step of the agent's than for one of the expert's. But the agent
# collects for about four times as long, so its return comes close to the expert's. And the expert's pay
# is out of its reach. If it crossed as the expert does, the discriminator could only guess, and $\ln 2$
# for 10.6 steps is a return of just 5.8, with this agent's $\gamma = 0.95$. Dawdling pays more.
#
# ## The cure
#
# The discriminator can price the absorbing state only if it meets it, among both kinds of row.
# `rl.envs.Absorbing` is a wrapper (chapter 14) to that end:
#
# - Each observation gains a last entry, the **flag**. The absorbing state is all zeros with a flag of 1.
# - A step that would terminate leads there instead. One more step loops from there to there, and is
#   truncated. Nothing terminates any more, so every row bootstraps.
# - A time limit leads to no such state. The task did not end there.
#
# Here is the end of a crossing. The runner marks the loop in `batch.extras`. The env took no step there,
# so the loop counts in neither `steps` nor the episode's length and return.


# %% tags=["nbval-check-output"]
def absorbing_ferry(**options):
    return rl.envs.Absorbing(Ferry(**options))


def straight(obs, memory, *, explore):
    return -obs[:, :2].sign() * (obs[:, :2].abs() / 0.1).clamp(max=1), None


runner = rl.Runner(absorbing_ferry(), seed=0)
batch = runner.collect_episodes(straight)
print(f"{batch.shape[0]} rows, {runner.steps} steps, return {runner.episodes[0].total}")
for t in (-3, -2, -1):
    before, after = (x[t, 0].numpy().round(1) + 0 for x in (batch.obs, batch.next_obs))
    discount, loop = batch.discount(0.95)[t, 0], batch.extras["absorbing"][t, 0]
    print(f"{before!s:16} → {after!s:16}  discount {discount:.2f}  loop {loop.item()}")

# %% [markdown]
# ### Write it: `add_absorbing_state`
#
# The demonstrations were recorded without the wrapper, and need the same change. Give every observation
# a flag of 0. If the episode terminated, add one row: the absorbing state, with an action of zeros.


# %%
def add_absorbing_state(obs, action, terminated):
    """One episode's obs [T, F] and action [T, A] as ([T', F + 1], [T', A]). T' is T or T + 1."""
    # BEGIN SOLUTION
    obs = pad(obs, (0, 1))
    if terminated:
        obs, action = pad(obs, (0, 0, 0, 1)), pad(action, (0, 0, 0, 1))
        obs[-1, -1] = 1
    return obs, action
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(add_absorbing_state)

# %% [markdown]
# The agent goes on choosing actions in the absorbing state, where they mean nothing. They would give its
# rows away, so the judge sets them to zero too. Nothing else changes: the reward is still positive.


# %%
class AbsorbingJudge(Judge):
    def rows_of(self, batch):
        flag = batch.obs[..., -1:]
        return torch.cat([batch.obs, batch.action.clamp(-1, 1) * (1 - flag)], -1)

    def expert_rows(self):
        rows = []
        for i, episode in enumerate(self.demonstrations):
            steps = self.demonstrations[i : i + 1].batch()
            added = add_absorbing_state(steps.obs[:, 0], steps.action[:, 0], episode.terminated)
            rows.append(torch.cat(added, -1))
        return torch.cat(rows)


# %% [markdown]
# The loop's Bellman equation is $V = r_a + \gamma V$, so the critic should learn
# $V = r_a / (1 - \gamma)$ there. A function in `watch` records both sides as we train.


# %% tags=["run"]
def note_absorbing(agent, loop=batch.map(lambda x: x[-1:])):  # noqa: B008
    paid = agent.rewards.named["gail"].reward(loop).item()
    found = {"critic": agent.value(loop.obs).item(), "sum": paid / (1 - agent.options.gamma)}
    agent.history.record(agent.steps, found)


absorbing_lake = rl.make(absorbing_ferry, n=16)
cured = gail(absorbing_lake, 7, AbsorbingJudge(crossings), steps)
history = rl.train(cured, absorbing_lake, steps, watch=[note_absorbing])

# %%
lengths, values = rl.plots.panels(("", ""), ("", "value of the absorbing state"))
runs = {"yours, plain": dawdler.history, "yours, absorbing": history}
rl.plots.bands(ferries, "episode_length", own=runs, ax=lengths)
rl.plots.curves({"the critic's": history}, "critic", ax=values)
values.plot(history["sum"].steps, history["sum"].values, "--", label="$r_a / (1 - γ)$")
lengths.legend(loc="center right", bbox_to_anchor=(1, 0.33), fontsize=9)
values.legend(fontsize=9)
rl.plots.show(lengths, alt="Absorbing states shorten episodes. The critic follows the endless sum.")
print("Return:", ferries.compare("absorbing", "plain"))

# %%
cured_episodes = rl.demonstrate(cured, absorbing_lake, 16, seed=1, explore=True)
sets = {"expert": crossings, "plain": own, "absorbing": cured_episodes}
axes = rl.plots.panels(*[("x", "y", name) for name in sets])
for ax, episodes in zip(axes, sets.values(), strict=True):
    turn = np.linspace(0, 2 * math.pi)
    ax.fill(0.2 * np.cos(turn), 0.2 * np.sin(turn), color=rl.plots.COLORS[2], alpha=0.4)
    for episode in episodes[:8]:
        real = episode.obs[episode.obs[:, 2:].sum(-1) == 0]
        ax.plot(real[:, 0], real[:, 1], ".-", color=rl.plots.COLORS[0], linewidth=0.7, markersize=3)
    ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
rl.plots.show(axes, alt="Eight paths each. Only the plain agent lingers around the island.")
chapter.expect(
    "Return with absorbing states",
    cured_episodes.returns.mean(),
    at_least=-20,
    otherwise="The agent must reach the island by chance before it can learn what that is worth.",
)

# %% [markdown]
# With absorbing states the stored seeds cross in 10.6 steps, as the expert does. (Their paths stop just
# short of the island because the absorbing state replaces the last observation.) The value of that state
# shows how the cure works. While the agent seldom arrives, the state is almost always the expert's, and is
# worth far more than any time on the lake. Once the agent arrives as often, the value settles near $\ln 2 /
# 0.05 = 13.9$.
#
# ## From a replay: DAC
#
# PPO throws each batch away. **Discriminator-actor-critic** (DAC) keeps the steps in a replay, and trains
# an off-policy agent on them, with absorbing states and the gradient penalty. Two things change.
#
# - A stored reward would be stale, since the discriminator moves. So each row is paid anew when it is drawn.
# - The discriminator draws the agent's rows from the replay too. It compares the expert with a mixture
#   of all past policies. Importance weights could correct that, but DAC does without them.
#
# An off-policy agent's `rewards=` does both, so the same judge serves. The paper uses TD3, and pays the
# logit itself. We use SAC, and keep our reward, so that the absorbing state is again the only difference.


# %%
def dac(env, seed, judge):
    settings = {"gamma": 0.9, "gradient_steps": 1, "tau": 0.05, "lr": 3e-3}
    settings |= {"hidden": (64, 64), "layer_norm": False}  # plain SAC, and small
    return rl.SAC(env, seed=seed, rewards={"env": None, "gail": judge}, **settings)


# %% tags=["run"]
replays, few = rl.course.stored("22_replay"), rl.make(absorbing_ferry, n=8)
replayer = dac(few, 7, AbsorbingJudge(crossings, lr=3e-3))
live = rl.plots.Live("episode_length", "gail/accuracy", study=replays)
rl.train(replayer, few, chapter.size(8_000, quick=1_100), watch=[live])
print("Return:", replays.compare("absorbing", "plain"))

# %% [markdown]
# With absorbing states, the stored seeds cross in 12 steps after 8,000 steps of training. Without them the
# bias is even plainer than on PPO. The agent first learns to cross, by about step 3,000, and then
# *unlearns* it, as its critic finds that staying out pays more. It ends at 48 steps.
#
# The accuracy stays well above one half even with the cure. The replay still holds the clumsy early rows,
# and those are easy to tell from the expert's.
#
# ## The library's way
#
# `rl.rewards.Discriminator` is your judge, for any spaces, and it converts the demonstrations itself. It
# goes into PPO, A2C, TRPO, DQN, DDPG, TD3 and both SACs. Here it is on TRPO, as in the paper, with every
# other setting at its default. The stored study does the same on PPO, TRPO and SAC.

# %% tags=["run"]
stream = rl.rewards.Discriminator(crossings, absorbing=True)
trpo = rl.TRPO(few, seed=7, rewards={"env": None, "gail": stream})
rl.train(trpo, few, chapter.size(30_000, quick=1))
print("Yours:", rl.evaluate(trpo, few, 16, seed=1, explore=True))
print(rl.course.stored("22_defaults"))

# %% [markdown]
# The middle seed of each stored agent ends within a step of the expert's −10.6. SAC had 6,000 steps, and
# TRPO 30,000. PPO had 60,000, since its batches are twice as large and the discriminator learns once from
# each. One run can fall well short, as one of PPO's does, so yours may lie outside these five.
#
# ## Break it
#
# ### Change the sign instead
#
# If a positive reward makes the agent dawdle, why not pay $\ln D$? It too is highest for rows like the
# expert's, but it is always negative. We try it without absorbing states, on the same lake, and on one
# whose shore has rocks. They end the episode at a cost of 50, which the agent never sees. The expert
# never comes near them. **Predict first.** What happens on each lake?


# %%
class NegativeJudge(Judge):
    def reward(self, batch):
        return -gail_reward(-self.logit(self.moments(self.rows_of(batch)))).detach()


# %% tags=["run"]
rocky = rl.make(Ferry, n=16, rocks=True)
hasty = gail(rocky, 7, NegativeJudge(crossings), steps)
rl.train(hasty, rocky, steps)
print("Yours, with rocks:", rl.evaluate(hasty, rocky, 16, seed=1, explore=True))
endings = rl.course.stored("22_endings")
for arm in endings.arms:
    print(f"{arm:28}  wrecked, by seed: {endings.scores(arm, 'wrecked')}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# On the safe lake it looks like a success. The stored seeds cross in 8 steps. But the expert takes 10.6, so
# that is no imitation: a negative reward pays for ending, and the island is the only way to end. With
# rocks, the shore is a nearer way, and every stored episode ends in a wreck. The bias has only changed its
# sign.
#
# Absorbing states do not solve the rocky lake either. In the stored seeds, 23% to 68% of the episodes are
# wrecks. There is only one absorbing state, and a wreck leads to it just as an arrival does. While that
# state pays well, the rocks are a short cut to it. Absorbing states let the demonstrations say *when* to
# end. To say *how*, give each kind of ending a flag of its own.
#
# </details>
#
# ## Questions
#
# **1.** The accuracy is 0.5 from the first update to the last. Has the agent matched the expert?
#
# <details><summary>Answer</summary>
#
# Probably not. A new agent is nothing like the expert, so a working discriminator soon tells them apart.
# One that never could is not learning, and it pays $\ln 2$ for everything. Trust 0.5 only after a spell
# well above it.
#
# </details>
#
# **2.** Can you keep the trained discriminator, and use it as the reward for a new agent?
#
# <details><summary>Answer</summary>
#
# Hardly. At the end it pays about $\ln 2$ for whatever the expert does, and it has not seen a clumsy row
# for a long time. It measures the gap between two particular policies, and does not describe the task.
#
# </details>
#
# **3.** The expert was recorded with greedy actions, and the agent samples its own. What can the
# discriminator use?
#
# <details><summary>Answer</summary>
#
# The noise. The expert's rows lie on a thin sheet, with one action for each state, and almost none
# of the agent's do. A sharp enough discriminator wins by that alone, and says nothing about where
# to go. The gradient penalty limits how sharp it can be.
#
# </details>
#
# **4.** You have only the expert's states, and no actions. What would you change?
#
# <details><summary>Answer</summary>
#
# Let a row be $(s, s')$ in place of $(s, a)$. The agent then learns to bring about the same changes of
# state, by whatever actions it has. Cloning cannot do that, since it needs the actions as labels.
#
# </details>
#
# ## References
#
# - Ho and Ermon (2016). [Generative Adversarial Imitation Learning](https://arxiv.org/abs/1606.03476). A policy
#   straight from demonstrations, by an analogy with generative adversarial networks.
# - Kostrikov, Agrawal, Dwibedi, Levine and Tompson (2019). [Discriminator-Actor-Critic: Addressing Sample
#   Inefficiency and Reward Bias in Adversarial Imitation Learning](https://arxiv.org/abs/1809.02925). The bias of
#   each form of reward, absorbing states, and off-policy training, which needs about a tenth of the env steps.
