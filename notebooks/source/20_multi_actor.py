# %% [markdown]
# # 20 · Several actors
#
# So far one policy has seen one observation, taken one action, and time has moved on. Many tasks are
# not like that. A workshop first *chooses* a board and then *cuts* it, and the second decision
# depends on the first. In an orchard, three pickers each decide before the day is over.
# **Who acts, what does each one see, and who gets the credit?**
#
# We will lay all the turns end to end, so that the runner, GAE and PPO carry on as before. By the
# end you will be able to
#
# - write an env in which actors take turns, and record what happens in it;
# - discount by the env's time, and not by the number of decisions;
# - train a policy for each kind of decision, on the team's reward or on each actor's own;
# - say when own rewards help, and when they ruin everyone;
# - learn the same task off-policy, and bring in a PettingZoo game.
#
# You need your `gae` from chapter 04, PPO from chapter 06, and Q-learning from chapter 08.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import functools

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete
from rlbook.envs import Actor, Move
from rlbook.envs.tasks.cutting import CATALOGUE, SHEETS, offcuts
from rlbook.schedules import Linear

chapter = rl.course.Budget(budget)
gae = rl.recall("gae")  # your own, from the saved notebook of chapter 04

# %% [markdown]
# ## Two cakes by hand
#
# Two children share a cake of six slices. One divides it into a left and a right part. The other
# then sees the parts and picks one. Both eat, and the next day there is another cake.
#
# Each turn is a **sub-step**. A **step** is all the sub-steps up to the one at which the env's time
# moves: here, one day. Whoever has the turn is the **actor**. An actor's id has two parts, the name
# of the sub-step and the number of the agent that takes it, since several agents may make the same
# kind of decision. So here an actor is a player, and not the policy's half of an actor-critic.
#
# | Row | Actor | Does | Time that passes | Divider gets | Picker gets |
# |---|---|---|---|---|---|
# | 0 | divide | puts 2 on the left | 0 | | |
# | 1 | pick | takes the right | 1 | 2 | 4 |
# | 2 | divide | puts 3 on the left | 0 | | |
# | 3 | pick | takes the left | 1 | 3 | 3 |
#
# With γ = ½ a day, the divider's return from row 0 is $2 + \tfrac12 \cdot 3 = 3.5$. Two things about
# that sum are new.
#
# - **Rows are not days.** Discounting each row would give
#   $\tfrac12 \cdot 2 + \tfrac18 \cdot 3 = 1.375$, as if deciding took as long as waiting.
# - **The reward arrives in someone else's row.** Nothing is paid when the divider acts. And the
#   *team's* reward, the sum of the two columns, is 6 whatever anyone does.
#
# ## An env with turns
#
# A `TurnEnv` declares an observation space and an action space for each sub-step. You write three
# methods. `move` returns a `Move`, which says who is next, what was paid to whom, and how much time
# passed.

# %%
DIVIDE, PICK = Actor("divide", 0), Actor("pick", 0)


class Cake(rl.envs.TurnEnv):
    def __init__(self):
        observations = {"divide": Discrete(1), "pick": Dict(left=Discrete(7))}
        super().__init__(observations, actions={"divide": Discrete(7), "pick": Discrete(2)})

    def begin(self):
        self.day = 0
        return DIVIDE

    def observe(self, actor):
        return {"left": self.left} if actor == PICK else 0

    def move(self, actor, action):
        if actor == DIVIDE:
            self.left = int(action)
            return Move(PICK)  # no reward, and no time passes
        taken, self.day = (self.left, 6 - self.left)[action], self.day + 1
        paid = {DIVIDE: 6 - taken, PICK: taken}
        return Move(DIVIDE, paid, elapsed=1, terminated=self.day == 2)


# %% [markdown]
# From outside it is an ordinary Gymnasium env, and each call of `step` is one sub-step. The
# observation says whose turn it is, as an index into `actors`. It has a slot for every sub-step, and
# only the acting one's slot means anything. The same goes for the action.
#
# A `Recorder` is a wrapper that puts the sub-steps back together into steps. Here is the table above.

# %% tags=["nbval-check-output"]
cake = rl.records.Recorder(Cake())
cake.reset(seed=0)
for action in ({"divide": 2}, {"pick": 1}, {"divide": 3}, {"pick": 0}):
    cake.step(action)

trajectory = cake.take()
for step in trajectory.steps:
    turns = [f"{s.actor} did {s.action} and got {s.own_reward:g}" for s in step.substeps]
    print(f"{', '.join(turns)}. The team got {step.reward:g}.")
print(trajectory.episodes)

# %% [markdown]
# ## Discount by the clock
#
# Agents learn from a `Batch`, which has a row for each sub-step. Its field `elapsed` holds the time
# $\Delta_t$ that passed in each row. A reward that lies $\Delta$ further off is worth $\gamma^\Delta$ as
# much, so the Bellman equation from one row to the next is
#
# $$V(s_t) = \mathbb{E}\big[\, r_t + \gamma^{\Delta_t} \, V(s_{t+1}) \,\big].$$
#
# Inside a step $\Delta_t = 0$, and the value of the divider's turn is simply the expected value of the
# picker's. Your `gae` already takes a discount for each row, so it needs no change. It carries the
# reward from the picker's row back to the divider's.
#
# ### Write it: `substep_discount`
#
# Time need not pass in whole units, and an episode may terminate in a row where none passes.


# %%
def substep_discount(elapsed, terminated, gamma):
    """What the next row's value is worth: γ^Δ, or 0 where the episode terminated. All [T, B]."""
    # BEGIN SOLUTION
    return ~terminated * gamma**elapsed
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(substep_discount)

# %% [markdown]
# ## Whose advantage?
#
# If the actors are a team, we are done. There is one reward and one value, GAE runs over all the
# rows, and each row's advantage trains the policy that acted in it.
#
# If each wants its own reward, then each actor $i$ has a **stream** of its own, as in chapter 16:
# rewards $r^i$, a value $V^i$, and so an advantage $A^i$. The critic gets an output for each. Every
# stream runs over *all* the rows, because what the picker does changes what the divider can expect.
# But the policy gradient in a row uses only the advantage of the actor whose turn it was:
#
# $$\nabla J \approx \operatorname{mean}_t \; A^{i_t}_t \; \nabla \ln \pi_{i_t}(a_t \mid o_t),
# \qquad i_t = \text{the actor in row } t.$$
#
# Here $o_t$ is what that actor sees. In the table, with all values 0, γ = ½ and λ = 1, the divider's
# stream gives the advantages 3.5, 3.5, 3, 3, and the picker's 5.5, 5.5, 3, 3. The policies learn from
# 3.5, 5.5, 3, 3.
#
# ### Write it: `own_advantage`


# %%
def own_advantage(advantages, actor):
    """From the advantages [T, B, N] of N actors, that of the one in `actor` [T, B]. Returns [T, B]."""
    # BEGIN SOLUTION
    return advantages.gather(-1, actor.unsqueeze(-1)).squeeze(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(own_advantage)

# %% [markdown]
# ## One clip, or one for each key
#
# An actor's action can have several **keys**. The cutter below picks both a `turn` and a `saw`. They
# are drawn independently, so the joint ratio is the product $\rho = \rho_1 \rho_2 \cdots \rho_K$, and PPO
# normally clips that. It can also clip each key's ratio, and add up the losses:
#
# $$L = -\sum_k \min\big(\rho_k A, \; \operatorname{clip}(\rho_k, 1 - \epsilon, 1 + \epsilon) \, A\big).$$
#
# Before the first gradient step all ratios are 1, and both losses have the gradient
# $-A \sum_k \nabla \ln \pi_k$. They part later. Take $A = 1$, $\epsilon = 0.2$ and the ratios 1.5 and 1.1.
# The joint ratio is 1.65, so the sample teaches nothing more. By key the loss is $-(1.2 + 1.1)$, and
# the second key still learns. The keys of an idle actor have log-probability 0 and ratio 1, so they
# only add a constant.
#
# ### Write it: `per_key_loss`
#
# The old log-probabilities are already constants.


# %%
def per_key_loss(log_probs, old_log_probs, advantage, clip):
    """The loss above, one for each row. Log-probabilities are [rows, K], and `advantage` is [rows]."""
    # BEGIN SOLUTION
    ratio, weight = (log_probs - old_log_probs).exp(), advantage.unsqueeze(-1)
    return -torch.minimum(ratio * weight, ratio.clamp(1 - clip, 1 + clip) * weight).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(per_key_loss)

# %% [markdown]
# Given one column that holds the sum of the keys' log-probabilities, your function is the joint
# loss. So it serves for both. The figure shows, for two keys, where the *first* key still gets a
# gradient (blue).
#
# **Move the sliders to answer this:** with $A = +1$, can the joint clip let the first key's ratio
# grow far beyond $1 + \epsilon$? And which clip lets the whole action move further?


# %%
def draw_keys(clip=0.2, advantage=1.0):
    side = torch.linspace(0.5, 1.8, 131) + 0.003
    log_ratios = torch.cartesian_prod(side, side).log().requires_grad_()
    labels = "ratio of key 1", "ratio of key 2"
    axes = rl.plots.panels((*labels, "one joint clip"), (*labels, "a clip for each key"))
    for ax, new in zip(axes, (log_ratios.sum(-1, keepdim=True), log_ratios), strict=True):
        loss = per_key_loss(new, torch.zeros_like(new), torch.full((len(new),), advantage), clip)
        (gradient,) = torch.autograd.grad(loss.sum(), log_ratios)
        learns = (gradient[:, 0] != 0).view(len(side), -1).T.float()
        ax.contourf(side, side, learns, [0.5, 1.5], colors=rl.plots.COLORS[:1], alpha=0.4)
        ax.plot(1, 1, "ko", label="the old policy")
    return axes


rl.slider(
    draw_keys,
    clip=(0.05, 0.4, 0.05),
    advantage=[-1.0, 1.0],
    labels={"clip": "ε", "advantage": "A"},
    alt="The joint clip's edge is a curve that depends on both ratios. By key, it is a straight line.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Yes. If the second ratio falls to 0.7, the first may rise to $1.2 / 0.7 \approx 1.7$: the joint clip
# lets one key hide behind another. A clip for each key forbids that. But it lets every key reach 1.2
# at once, and so the whole action reach $1.2^K$. With many keys it is the looser of the two.
#
# </details>
#
# ## The update
#
# For an env with actors, `rl.PPO` builds **a policy for each sub-step**. Each reads only its own
# observation and the actor's id, so agents that take the same sub-step share a policy, and pool their
# experience. The critic may know more. It is needed only in training, so it also reads the env's
# `state`, if there is one.
#
# We keep that model and write the update again, with your functions in it. `agent.signals` gives
# each stream's scaled rewards and values: the team's first, and then each actor's, if we asked for
# those with `rewards=`.


# %%
def by_key(policy, action):
    """Log-probabilities [..., K], with 0 for the keys of the actors that were idle."""
    return torch.stack(list(policy.log_probs(action).values()), -1)


@torch.no_grad()
def record(agent, batch):
    o, x = agent.options, agent.encode(batch.obs)
    policy, value = agent.model(x)
    discount = substep_discount(batch.elapsed, batch.terminated, o.gamma)
    streams = agent.signals(batch, (x,), value)
    each = [gae(s.reward, s.value, s.next_value, discount, s.last, o.lam) for s in streams]
    each = torch.stack(each, -1)
    advantage = own_advantage(each[..., 1:], batch.obs["actor"]) if o.rewards else each[..., 0]
    weight, target = rl.estimators.standardize(advantage), value + each.squeeze(-1)
    return x, batch.action, by_key(policy, batch.action), weight, target


# %%
class MyPPO(rl.PPO):
    def update(self, batch):
        o, data = self.options, record(self, batch)
        for _ in range(o.epochs):
            for x, action, old, weight, target in self.minibatches(data, o.minibatch_size):
                policy, value = self.model(x)
                new = by_key(policy, action)
                if not o.clip_per_key:
                    new, old = new.sum(-1, keepdim=True), old.sum(-1, keepdim=True)
                actor = per_key_loss(new, old, weight, o.clip) - o.entropy_weight * policy.entropy()
                critic = 0.5 * (value - target).square().mean()
                self.optimizer.minimize(actor.mean() + o.value_weight * critic, self.now(o.lr))
        return self.means(batch, entropy=self.model.policy(data[0]).entropy())


# %% [markdown]
# `self.now` gives a schedule's present value. `self.means` records a number over all rows, and again
# over each actor's own, as `"divide_0/entropy"`. One mean would hide an actor that has stopped
# exploring beside one that has learned nothing.
#
# First the cake. **What will the divider learn, with its own reward and with the team's?**

# %% tags=["run"]
cakes = rl.make(Cake, n=16)
ax = rl.plots.axes("slices on the left", "the divider's probability")
for shift, name in ((-0.2, "own rewards"), (0.2, "team reward")):
    rewards = rl.rewards.own_rewards(cakes) if name == "own rewards" else None
    settings = {"gamma": 0.5, "horizon": 16, "epochs": 4, "lr": 1e-3, "entropy_weight": 0.1}
    child = MyPPO(cakes, seed=7, rewards=rewards, lam=0.95, **settings)
    rl.train(child, cakes, chapter.size(6_000, quick=256), progress=False)
    chances = child.inspect(Cake().reset()[0])["chances divide"]
    ax.bar(np.arange(7) + shift, chances, 0.4, label=name)
rl.plots.show(ax, alt="With own rewards the divider nearly always halves the cake.")

# %% [markdown]
# With own rewards the picker learns to take the larger part, and that teaches the divider to cut
# fairly. The team's reward never varies, so any preference that it leaves is noise from the critic.
#
# ## Choose, then cut
#
# In `Cutting`, a workshop fills 24 orders for rectangles of 2 × 3, 2 × 4 or 3 × 4. Each new sheet
# costs 1. It is 4 × 8 or 5 × 8, and nobody knows which until it is on the saw. An order is cut from a
# board's corner, which leaves up to two offcuts. They go on a rack with four places, and are free to
# use. One that fits no order is scrap, as is the smallest when the rack overflows. Each order is a step:
#
# | Sub-step | Sees | Picks |
# |---|---|---|
# | choose | the order and the rack | one of the four offcuts, or a new sheet |
# | cut | the order and *that board* | `turn`: which way the order lies. `saw`: whether the first cut runs across or down |
#
# Each also gets a **mask**, which gives probability 0 to the boards and turns that do not fit
# (chapter 18). The rack is the env's `state`, so the critic sees it in both sub-steps.
#
# Before we train, let us see what rules can do. All three choose the smallest board that fits. The
# **greedy** rule then cuts so as to leave the largest offcut. The **planner** works out, by trying
# every sequence of cuts, how much area each offcut could still supply. The **blind** planner has to
# decide both things at once, so it cuts a new sheet in the way that is best on average over its
# sizes. In the loop that plays them, `action_space.own` picks out of an observation whose turn it is,
# and what that actor sees.


# %%
def cuts(board, order):
    """The offcuts that each possible (turn, saw) would leave."""
    left = {(turn, saw): offcuts(board, order, turn, saw) for turn in (0, 1) for saw in (0, 1)}
    return {cut: pieces for cut, pieces in left.items() if pieces}


@functools.cache
def worth(board):
    ways = [(order, pieces) for order in CATALOGUE for pieces in cuts(board, order).values()]
    return max((a * b + sum(map(worth, pieces)) for (a, b), pieces in ways), default=0)


# %%
def greedy(board, order):
    ways = cuts(board, order)
    return max(ways, key=lambda cut: max(a * b for a, b in ways[cut]))


def planner(board, order, could_be=None):
    def merit(cut):
        pieces = [piece for guess in could_be or [board] for piece in offcuts(guess, order, *cut)]
        return sum(map(worth, pieces)), max(a * b for a, b in pieces)

    return max(cuts(board, order), key=merit)


def blind(board, order):
    return planner(board, order, could_be=SHEETS if board in SHEETS else None)


# %%
def sheets_used(rule, episodes):
    env = rl.records.Recorder(gym.make("rlbook/Cutting-v0"))
    for seed in range(episodes):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            actor, seen = env.action_space.own(obs)
            if actor.substep == "choose":
                action = seen["action_mask"].argmax()  # the rack is sorted, smallest first
            else:
                turn, saw = rule(tuple(seen["board"].tolist()), CATALOGUE[seen["order"]])
                action = {"turn": turn, "saw": saw}
            obs, _, _, over, _ = env.step({actor.substep: action})
    return np.mean([episode["sheets"] for episode in env.take().episodes])


episodes = chapter.size(200, quick=2)
used = {rule.__name__: sheets_used(rule, episodes) for rule in (greedy, blind, planner)}
print("Sheets for 24 orders:", ", ".join(f"{name} {x:.2f}" for name, x in used.items()))

# %% [markdown]
# Seeing the sheet before cutting it saves the planner almost half a sheet, so the task does need two
# sub-steps. Planning saves more: a large offcut is not always a useful one.
#
# Now your PPO, on the team's reward, so the return is minus the number of sheets. `rl.train` counts
# sub-steps, and 24,000 of them are 12,000 orders. The band is a stored study of `rl.PPO`, whose update is
# the same as yours.

# %% tags=["run"]
study = rl.course.stored("20_cutting")
steps = chapter.size(24_000, quick=512)
workshop = rl.make("rlbook/Cutting-v0", n=16)
settings = {"horizon": 32, "epochs": 4, "minibatch_size": 128, "entropy_weight": 0.02}
cutter = MyPPO(workshop, seed=7, gamma=0.9, lam=0.95, lr=Linear(3e-3, 0, steps), **settings)
metrics = "episode_return", "choose_0/entropy", "cut_0/entropy"
live = rl.plots.Live(*metrics, study=study, arms=["PPO"])
for name, style in (("greedy", "--"), ("planner", ":")):
    live.axes[0].axhline(-used[name], color=rl.plots.GREY, linestyle=style, label=name)
live.axes[1].set_ylabel("the chooser's entropy")
live.axes[2].set_ylabel("the cutter's entropy")
history = rl.train(cutter, workshop, steps, watch=[live])

# %%
chapter.expect(
    "Sheets that your agent uses",
    -rl.evaluate(cutter, workshop, episodes=chapter.size(100, quick=1), seed=0).mean,
    at_most=7.3,
    otherwise="Look at the cutter's entropy. If it fell early, train again with another seed.",
)
rl.play(cutter, workshop, seed=0, max_steps=chapter.size(48, quick=2))

# %% [markdown]
# The agent passes the greedy rule, and ends near the planner without ever having searched. The
# chooser's entropy starts well below $\ln 5 = 1.6$, because the mask rules out most of the rack.
#
# ### Records
#
# A return says little about *why*. `rollouts` plays an agent and yields trajectories of whole steps.
# Each resumes where the last one stopped, unless you ask it to stop at the end of an episode. `stack`
# turns several into one step, whose numbers are tensors $[T, B, \ldots]$, as in a batch but with the
# sub-steps kept apart.

# %%
one = gym.make("rlbook/Cutting-v0")
generator = rl.records.rollouts(cutter, one, steps=16, logits=True, seed=0)
trajectories = [next(generator) for _ in range(3)]
stacked = rl.records.stack(trajectories)
choose, cut = stacked.substeps
print(trajectories[1])
print("racks:", list(choose.obs["rack"].shape), " saw logits:", list(cut.logits["saw"].shape))
print(f"scrap per order: {stacked.stats['scrap'].mean():.2f}")
print("episodes:", [episode for t in trajectories for episode in t.episodes])

# %% [markdown]
# Stopping at the episode's end gives trajectories of unequal length. Those cannot be stacked
# without padding, and padding that went unnoticed would be learned from. So they are refused.

# %% tags=["nbval-check-output"]
generator = rl.records.rollouts(cutter, one, steps=16, stop_at_end=True, seed=0)
try:
    rl.records.stack([next(generator), next(generator)])
except ValueError as error:
    print(error)

# %% [markdown]
# ## The same task from replay
#
# Sub-steps are ordinary transitions, so chapter 08's replay can hold them, and Q-learning can learn
# from them. Give one network nine outputs: five for choosing, and four for the pairs of `turn` and
# `saw`. In each state the legal ones are those of the actor whose turn it is, less what its mask
# forbids. The target bootstraps from the best action of the *next* actor:
#
# $$y = r + \gamma^{\Delta} \max_{a' \text{ legal in } s'} Q(s', a').$$
#
# ### Write it: `best_legal_value`
#
# Every state has a legal action. Mind that all the true values here are negative.


# %%
def best_legal_value(q, legal):
    """The largest of the values q [..., A] among the actions where `legal` (bool) is True."""
    # BEGIN SOLUTION
    return q.masked_fill(~legal, -torch.inf).amax(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(best_legal_value)


# %%
def legal(obs):
    cutting, masks = obs["actor"].bool().unsqueeze(-1), obs["action_mask"]
    pairs = masks["cut"]["turn"].repeat_interleave(2, -1)
    return torch.cat([masks["choose"].bool() & ~cutting, pairs.bool() & cutting], -1)


def q_taken(agent, obs, action):
    pair = 5 + 2 * action["cut"]["turn"] + action["cut"]["saw"]
    index = torch.where(obs["actor"].bool(), pair, action["choose"])
    return agent.critic(agent.encode(obs)).gather(-1, index.unsqueeze(-1)).squeeze(-1)


def state_value(agent, obs):
    return best_legal_value(agent.target(agent.encode(obs)), legal(obs))


# %% [markdown]
# A replay can hold single transitions, or chapter 11's segments, which the code below calls
# rollouts. From a segment we can form a λ-return with your `gae`, with the best legal value as $V$.
# That moves the cost of a sheet back over many rows at once. It is biased, since it does not
# correct for the random actions in the segment, as chapter 11's Retrace would.


# %%
def from_transitions(agent):
    s = agent.replay.sample(128, agent.rng)  # its `discount` is γ^Δ already
    return s.obs, s.action, s.reward + s.discount * state_value(agent, s.next_obs)


def from_rollouts(agent):
    b = agent.replay.sample(16, agent.rng)  # 16 rollouts of 8 sub-steps
    value, next_value = state_value(agent, b.obs), state_value(agent, b.next_obs)
    discount = substep_discount(b.elapsed, b.terminated, 0.9)
    return b.obs, b.action, value + gae(b.reward, value, next_value, discount, b.last, 0.5)


# %%
class TurnQ(rl.Agent):
    def __init__(self, env, seed, rollouts=False):
        super().__init__(env, seed=seed, horizon=8)
        with self.seeded():
            self.critic = rl.nets.MLP(self.spaces.n_features, 64, 64, 9, activation="relu")
        self.target, self.draw = rl.nets.Target(self.critic), from_transitions
        self.optimizer = rl.nets.Adam(self.critic.parameters(), 2e-3)
        self.replay = rl.replay.Replay(24_000, gamma=0.9)
        if rollouts:
            self.replay, self.draw = rl.replay.SegmentReplay(24_000, 8), from_rollouts

    def act(self, obs, memory, *, explore):
        q = self.critic(self.encode(obs))
        at_random = torch.rand(len(q), 1, generator=self.rng) < 0.1 * explore
        q = torch.where(at_random, torch.rand(q.shape, generator=self.rng), q)
        best = q.masked_fill(~legal(obs), -torch.inf).argmax(-1)
        pair = (best - 5).clamp(min=0)  # the idle actor's keys only need to be in range
        return {"choose": best.clamp(max=4), "cut": {"turn": pair // 2, "saw": pair % 2}}, None

    def update(self, batch):
        self.replay.add(batch)
        for _ in range(8):
            obs, action, target = self.draw(self)
            self.optimizer.minimize((q_taken(self, obs, action) - target).square().mean())
        self.target.follow(0.5)
        return {}


# %% tags=["run"]
learner = TurnQ(workshop, seed=7)
rl.train(learner, workshop, chapter.size(24_000, quick=256))
chapter.expect(
    "Sheets that your Q-learner uses",
    -rl.evaluate(learner, workshop, episodes=chapter.size(100, quick=1), seed=0).mean,
    at_most=7.8,
    otherwise="Q-learning's last weights vary. Train again with another seed.",
)

# %% [markdown]
# ### Which choices matter?
#
# The stored study tries each choice on five seeds, with the same number of orders:
#
# - `critic_per_substep=True` gives each sub-step a critic of its own;
# - `clip_per_key=True` is your `per_key_loss`;
# - "one action" does without sub-steps, through the wrapper below. A single policy sees the order and
#   the rack, and names the board and the cut together, like the blind planner;
# - the last two are `TurnQ`, with each kind of replay.


# %%
class OneAction(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("rlbook/Cutting-v0"))
        seen = self.env.observation_space
        masks = Dict(choose=seen["action_mask"]["choose"])
        self.observation_space = Dict(choose=seen["choose"], action_mask=masks)
        self.action_space = Dict(self.env.action_space.spaces)

    def chooser(self, obs):
        return {"choose": obs["choose"], "action_mask": {"choose": obs["action_mask"]["choose"]}}

    def reset(self, *, seed=None, options=None):
        return self.chooser(self.env.reset(seed=seed)[0]), {}

    def step(self, action):
        self.env.step(action)
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return self.chooser(obs), reward, terminated, truncated, {}


# %%
ax = rl.plots.scores(study, ax=rl.plots.axes("", "", size=(8.8, 3.2)))
for name, style in (("greedy", "--"), ("blind", "-."), ("planner", ":")):
    ax.axhline(-used[name], color=rl.plots.GREY, linestyle=style, label=name)
rl.plots.show(ax, alt="Five seeds of each variant, against lines for the three rules.")
for arm in study.arms[1:]:
    print(study.compare("PPO", arm))

# %% [markdown]
# **The sub-steps are what matters.** With one action, PPO needs 0.45 more sheets, which is about
# what it costs the planner to be blind. A second critic and a clip for each key make no clear difference.
# This task is a poor test of the clip, since its action has only two keys.
#
# Both Q-learners beat the greedy rule on every seed. The one that replays single transitions ends a
# little behind PPO, and the one that replays segments cannot be told from it. Neither was tuned much.
#
# ## Three pickers
#
# In `Orchard`, three agents take the same sub-step, so they share a policy. Each has three trees
# behind its own fence. On each of 20 days it picks one of them, or rests. A fruit is worth 0.1, 0.45 or
# 1 as it ripens, and then it falls. Each stage lasts about three days. A coin is tossed for each fruit
# that is picked, and doubles its price or wipes it out. All three are paid after the last has chosen.
#
# With fences, nothing that one picker does can affect another. So the team's reward and a picker's
# own lead to the same best policy. But they are not equally easy to learn from. To see why, hand each
# row the reward that its actor got once the step was over. This is only for us to look at: in `MyPPO`,
# GAE carries the reward back.
#
# ### Write it: `reward_after_step`
#
# `paid` is 0 except in the last row of each step, where `elapsed` is above 0. The batch ends with such
# a row. For the two cakes the answer is 2, 4, 3, 3.


# %%
def reward_after_step(paid, actor, elapsed):
    """What each row's step paid that row's actor, [T, B].

    `paid` [T, B, N] is what each row paid each of N actors. `actor` and `elapsed` are [T, B].
    """
    # BEGIN SOLUTION
    own, carried = torch.zeros_like(elapsed), paid[-1]
    for t in reversed(range(len(paid))):
        carried = torch.where(elapsed[t, :, None] > 0, paid[t], carried)
        own[t] = carried.gather(-1, actor[t, :, None])[:, 0]
    return own
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(reward_after_step)

# %% [markdown]
# Random pickers now work for a while. For each turn, the figure sets the reward that followed against
# the ripeness of what was picked: a dot for the mean, and a bar for one standard deviation each way.
#
# **Move the slider to answer this:** as pickers join, what happens to the difference that a ripe fruit
# makes, and what to the noise around it?


# %% tags=["run"]
@functools.cache
def random_days(pickers):
    env = rl.make("rlbook/Orchard-v0", n=chapter.size(40, quick=2), pickers=pickers)
    batch = rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 20 * pickers)
    paid = torch.stack([batch.extras[f"reward/picker_{i}"] for i in range(pickers)], -1)
    own = reward_after_step(paid, batch.obs["actor"], batch.elapsed)
    team = paid.sum(-1)[batch.elapsed > 0].view(20, -1).repeat_interleave(pickers, 0)
    trees = torch.nn.functional.pad(batch.obs["picker"], (0, 1))  # resting picks stage 0
    return trees.gather(-1, batch.action["picker"].unsqueeze(-1)).squeeze(-1), own, team


def draw_credit(pickers=3):
    stage, *rewards = random_days(pickers)
    ax = rl.plots.axes("stage of the fruit picked (0 is none)", "reward after the step")
    for shift, name, reward in zip((-0.08, 0.08), ("own", "team"), rewards, strict=True):
        groups = [reward[stage == k].numpy() for k in stage.unique()]
        means, spreads = [x.mean() for x in groups], [x.std() for x in groups]
        ax.errorbar(stage.unique() + shift, means, spreads, fmt="o", capsize=4, label=name)
    ax.set(xticks=range(4), ylim=(-0.6, 4))
    return ax


rl.slider(
    draw_credit,
    pickers=[1, 2, 3, 5, 8],
    alt="Both rewards rise alike with ripeness, but the team's is noisy even where nothing was picked.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# The difference stays at about 1. The team's mean rises, which does no harm, since the critic
# subtracts it. Its noise grows too, and no critic can foresee the others' luck. The team's reward is
# a sum of $N$ independent parts, so over all turns its variance is $N$ times that of one part. It
# takes about $N$ times as many samples to see the same difference. This is the problem of
# **credit assignment** among agents.
#
# </details>
#
# So own rewards should learn sooner.


# %% tags=["run"]
def train_pickers(fences, arms):
    steps = chapter.size(36_000, quick=480)
    env = rl.make("rlbook/Orchard-v0", n=chapter.size(16, quick=8), fences=fences)
    settings = {"horizon": 60, "epochs": 4, "minibatch_size": 160, "entropy_weight": 0.02}
    settings |= {"gamma": 0.95, "lam": 0.9, "lr": Linear(3e-3, 0, steps)}
    agent = MyPPO(env, seed=7, rewards=rl.rewards.own_rewards(env), **settings)
    rl.train(agent, env, steps, watch=[rl.plots.Live(study=orchards, arms=arms)])
    return agent, env


orchards = rl.course.stored("20_orchard")
pickers, orchard = train_pickers(fences=True, arms=["fences, own", "fences, team"])

# %%
chapter.expect(
    "The three pickers' return",
    rl.evaluate(pickers, orchard, episodes=chapter.size(100, quick=1), seed=0).mean,
    at_least=13,
    otherwise="The prices make this task noisy. Train again with another seed.",
)
print("During training:", orchards.compare("fences, own", "fences, team", "episode_return"))
print("At the end:", orchards.compare("fences, own", "fences, team"))
rl.play(pickers, orchard, seed=0, max_steps=chapter.size(45, quick=2))

# %% [markdown]
# In the animation a fruit grows as it ripens, and the ring marks whose turn it is.
#
# Own rewards do learn sooner, but not by much. Averaged over training, they lead by about 0.6, and by
# the end the difference is no longer clear. Three pickers triple the variance, and this task is easy
# enough to learn through that. Both kinds end near 17, where a rule that picks only ripe fruit gets
# about 18.
#
# ## With the library, and with PettingZoo
#
# `rl.PPO` and `rl.A2C` do all of this as they stand:
#
# ```python
# rl.PPO(env)                                       # a policy for each sub-step, and the team's reward
# rl.PPO(env, rewards=rl.rewards.own_rewards(env))  # each actor for itself
# rl.PPO(env, critic_per_substep=True, clip_per_key=True)
# ```
#
# PettingZoo is the common library of games with several agents, and its **AEC** envs (for "agent
# environment cycle") also take turns. `rl.envs.PettingZoo` makes one into a `TurnEnv`. Agents with
# names like `agent_0` and `agent_1` share a sub-step, and time moves when the turn comes round again.
#
# It has to step round a trap. In PettingZoo's own loop, the reward that comes with an agent's
# observation is for its *previous* action, and the final reward comes on an extra turn in which it
# may not act. Storing that reward beside the action that follows gives every action the wrong pay.
#
# This cell needs the optional extra `pettingzoo`. It only shows that the pieces fit.
# `docs/results.md` has a full run on this game, in which three agents must cover three landmarks.

# %%
try:
    spread = rl.make(rl.envs.PettingZoo, n=2, game="mpe2.simple_spread_v4")
except ImportError as error:
    print(error)
else:
    history = rl.train(rl.PPO(spread, seed=7, horizon=75, epochs=1), spread, 150, progress=False)
    print([name for name in history if name.endswith("/kl")])

# %% [markdown]
# ## Break it
#
# Take the fences down. All three pickers now share *the same* three trees, and those who choose the
# same tree split its fruit. Everything else stays, and each still learns from its own reward.
#
# **Predict first.** Own rewards were the cleaner signal. Will they still beat the team's reward? And
# will they beat picking at random?

# %% tags=["run"]
rivals, commons = train_pickers(fences=False, arms=["commons, own", "commons, team"])

# %%
days = chapter.size(2_000, quick=20)
for name, agent in (("random", rl.RandomAgent(commons, seed=0)), ("your pickers", rivals)):
    shared = gym.make("rlbook/Orchard-v0", fences=False)
    episodes = next(rl.records.rollouts(agent, shared, days, seed=0)).episodes
    total, ripe, unripe = (np.mean([e[k] for e in episodes]) for k in ("return", "ripe", "unripe"))
    print(f"{name}: return {total:.2f}, from {ripe:.1f} ripe and {unripe:.1f} unripe fruit")
print(orchards.compare("commons, team", "commons, own"))

# %% [markdown]
# <details><summary>What happened</summary>
#
# The order is reversed, and the gap is large. On the team's reward the pickers learn to wait, and earn
# 5.6. On their own rewards they earn 3.4, about what picking at random earns. They strip the trees of
# unripe fruit, so that hardly any ripens.
#
# Nothing is wrong with the gradient. Say that the other two wait for ripe fruit. A picker that waits
# with them gets a third of 1. By picking a stage early it gets all of 0.45, and sooner. Once all three
# do that, each gets 0.15. The next temptation is to take 0.1 alone, which is less, but comes twice as
# often. The loss falls on the others, so it is no part of that picker's advantage. This is the
# **tragedy of the commons**.
#
# Own rewards cut the noise by leaving out the others' rewards. That is free only if an actor has no
# effect on those. Otherwise it changes what is being optimised.
#
# </details>
#
# ## Questions
#
# **1.** A step has three sub-steps, and you discount each by γ = 0.99. What is the discount for a step?
# When is that more than a matter of retuning γ?
#
# <details><summary>Answer</summary>
#
# $0.99^3 \approx 0.97$, so the agent looks a third as far ahead as you meant. It is worse if the number
# of sub-steps depends on the actions. An agent that pays costs can then shrink them by taking more
# turns, with no time passing at all.
#
# </details>
#
# **2.** Your `gae` applies λ in every row, also where no time passes. Is that a fault too?
#
# <details><summary>Answer</summary>
#
# No. γ defines what the return is, while λ only says how far to trust the critic. With exact values,
# every λ gives the same expected advantage. But with $k$ sub-steps the trace fades by $\lambda^k$ in a
# step, so an env with many of them may want a λ nearer to 1.
#
# </details>
#
# **3.** A picker does not see what the earlier pickers chose, but the orchard's state holds it. Why
# does the critic need it?
#
# <details><summary>Answer</summary>
#
# The first picker's TD error is the value after its choice less the value before. If the critic
# cannot see the choice, that difference says nothing about it. The news then reaches the picker only
# through the trace, two rows later and weakened by $\lambda^2$. With λ = 0 it would never learn.
#
# </details>
#
# **4.** The three pickers share one network. Why does that not make them cooperate in the commons?
#
# <details><summary>Answer</summary>
#
# Each row's gradient asks what would happen if *this* picker changed and the others did not. Sharing
# the weights applies that change to all three, but it never enters the question. So all three move
# together towards what pays a lone defector.
#
# </details>
#
# ## References
#
# - Terry et al. (2021). [PettingZoo: Gym for Multi-Agent Reinforcement
#   Learning](https://papers.nips.cc/paper/2021/hash/7ed2d3454c5eea71148b11d0c25104ff-Abstract.html).
#   The AEC model of taking turns.
# - [Maze](https://github.com/enlite-ai/maze), "Structured Environments" in its documentation. This
#   library names an actor by a policy and an agent, and uses stock cutting as its example.
# - Yu et al. (2021). [The Surprising Effectiveness of PPO in Cooperative, Multi-Agent
#   Games](https://arxiv.org/abs/2103.01955). PPO with a critic that sees more than the policies do.
# - Song, Jin, Slabaugh and Lucas (2023). [Joint action loss for proximal policy
#   optimization](https://arxiv.org/abs/2301.10919). A clip for each part of an action.
# - Perolat et al. (2017). [A multi-agent reinforcement learning model of common-pool resource
#   appropriation](https://arxiv.org/abs/1707.06600). Independent learners on a shared resource.
