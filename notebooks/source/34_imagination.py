# %% [markdown]
# # 34 · Learning in imagination
#
# Chapter 23's planner learned Pendulum from a few episodes, but it had to search before every
# action. SAC acts at once, but needs many more steps of a real system, which may be slow, costly or
# fragile. A model's steps are free. **Can an agent train a policy on experience that it has only
# imagined?**
#
# By the end you will be able to
#
# - write Dyna-Q, and choose what to imagine by prioritised sweeping;
# - train SAC on short rollouts from an ensemble of models, as MBPO does;
# - see a policy exploit its model, and say why rollouts are kept short;
# - teach a car to drive from pixels entirely inside a latent model, as Dreamer does.
#
# You need Q-learning from chapter 02, λ-returns from 04, SAC from 10, learned dynamics from 23, and
# the world model from 24. "Dreaming in a latent model" is a good place to begin a second sitting.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from rlbook.schedules import Linear
from torch import nn
from torch.nn.utils.rnn import pad_sequence

chapter = rl.course.Budget(budget)
sample_code = rl.recall("sample_code")  # your own, from the notebook of chapter 24
code_kl = rl.recall("code_kl")

# %% [markdown]
# All three methods have the shape of the diagram, which Sutton (1991) called **Dyna**. Real
# experience trains a model. The model makes imagined experience, and an ordinary learner trains on
# that. This is **background planning**: the thinking is done before it is needed, and is stored in
# a policy. Chapters 23 and 33 planned at decision time.

# %%
rl.course.diagram("34_dyna")

# %% [markdown]
# ## A corridor by hand
#
# An agent has walked once through $s_1, s_2, s_3$ into a goal, with a reward of 1 on the last step.
# Take $\gamma = 0.9$ and a step size of 1. Q-learning now has the values (0, 0, 1), and needs two
# more episodes to get (0.81, 0.9, 1).
#
# But the agent has also seen where each action leads. That is a model, and it can ask the model in
# place of the env. For each pair that it has tried, the error of a Q-learning update would be
#
# $$\delta(s, a) = \hat r(s, a) + \gamma \max_b Q\big(\hat s'(s, a), b\big) - Q(s, a).$$
#
# Here those are (0, 0.9, 0). **Dyna-Q** updates $n$ tried pairs, drawn at random, after every real
# step. Two draws in three would change nothing, and it takes six on average to get the values
# right. **Prioritised sweeping** always updates the pair with the largest $|\delta|$, and takes
# two: $s_2$, which makes $s_1$'s error 0.81, and then $s_1$.
#
# ### Write it: `model_errors`
#
# The env is deterministic, so the model is two tables: the last reward and the last successor of
# each pair. A pair that was never tried has the successor −1, and must get the error 0. A terminal
# state is never updated, so its values are 0 already.


# %%
def model_errors(q, reward, successor, gamma):
    """δ [S, A]. The first three arguments are NumPy arrays [S, A]."""
    # BEGIN SOLUTION
    error = reward + gamma * q.max(-1)[successor] - q
    return np.where(successor >= 0, error, 0.0)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(model_errors)

# %% [markdown]
# > **Algorithm: Dyna-Q, and prioritised sweeping**
# >
# > At each real step:
# >
# > 1. Act ε-greedily in $Q$. Write the reward and the successor into the model.
# > 2. Add $\delta(s, a)$ to $Q(s, a)$, for the pair that was just tried.
# > 3. Do the same $n$ times more, for a tried pair at random, or for the one with the largest
# >    $|\delta|$.
#
# We work out all the errors afresh for each update. In a large table, you would keep them in a
# priority queue. An update in $s$ changes only its own error and those of the pairs that lead into
# $s$, so the work sweeps backwards from wherever there was a surprise.

# %%
MAZE = (".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", ".........")


def dyna(seed, planning, prioritised=False, episodes=12):
    """The length of each episode, and the table after each."""
    env, rng = rl.envs.GridWorld(MAZE), np.random.default_rng(seed)
    q, reward, successor = np.zeros((54, 4)), np.zeros((54, 4)), np.full((54, 4), -1)
    lengths, tables = np.zeros(episodes), []
    for episode in range(episodes):
        (state, _), ended = env.reset(seed=seed), False
        while not ended:
            ties = np.flatnonzero(q[state] == q[state].max())
            action = rng.integers(4) if rng.random() < 0.1 else rng.choice(ties)
            after, reward[state, action], ended, *_ = env.step(action)
            successor[state, action] = after
            pair, tried = 4 * state + action, np.flatnonzero(successor >= 0)
            for _ in range(1 + planning):
                q.flat[pair] += model_errors(q, reward, successor, 0.95).flat[pair]
                pair = tried[rng.integers(len(tried))]
                if prioritised:
                    pair = abs(model_errors(q, reward, successor, 0.95)).argmax()
            state = after
            lengths[episode] += 1
        tables.append(q.copy())
    return lengths, tables


# %% [markdown]
# The maps show the values after just two episodes. The first is a random walk for everyone.
#
# **Move the slider to answer this:** how many imagined updates for each real step does each method
# need, for the values to have reached the start?


# %% tags=["run"]
@functools.cache
def draw_dyna(planning=5):
    names = {"Dyna-Q": False, "Prioritised sweeping": True}
    axes = rl.plots.panels(*[("", "", name) for name in names], size=(9.6, 3.6))
    for ax, prioritised in zip(axes, names.values(), strict=True):
        q = dyna(7, planning, prioritised, episodes=2)[1][-1]
        best = np.eye(4)[q.argmax(-1)] * q.any(-1, keepdims=True)
        rl.plots.grid_values(rl.envs.GridWorld(MAZE), q.max(-1), best, limit=1, ax=ax)
    return axes


rl.slider(
    draw_dyna,
    planning=[0, 1, 2, 5, 10, 20],
    labels={"planning": "imagined updates n"},
    alt="After two episodes, prioritised sweeping has a value in far more cells.",
)

# %%
mazes = rl.course.stored("34_maze")
for arm in mazes.arms:
    print(f"{arm:28} {-mazes.scores(arm).mean():5.0f} real steps in episodes 2 to 12")

# %% [markdown]
# <details><summary>Answer</summary>
#
# Prioritised sweeping needs two. Dyna-Q has not reached the start even with twenty, since most of
# its updates copy one 0 onto another. With none, each episode adds just one cell. In episodes 2 to
# 12 of the stored study, Q-learning takes about 2,900 real steps. With five imagined updates for
# each, Dyna-Q takes 380 and prioritised sweeping 200.
#
# </details>
#
# Replaying stored transitions would have done as much here, since this model only repeats what it
# saw. A model earns its keep when it *generalises*, to actions and states that were never tried.
#
# ## Short rollouts from real states
#
# A learned model is a little wrong at each step, and chapter 23 showed how its errors compound. A
# whole imagined episode ends up far from anything real. **Model-based policy optimisation** (MBPO;
# Janner et al. 2019) therefore uses **branched rollouts**. Each starts from a state in the real
# data, and follows the present policy in the model for only $k$ steps. Late parts of the task are
# reached by starting there, and the critic's bootstrapping joins the pieces.

# %%
rl.course.diagram("34_branches")

# %% [markdown]
# It also trains an **ensemble** of models, and picks one at random for each step. Where there is
# data they agree. Elsewhere their errors differ, so the policy cannot count on any one of them.
# (The paper's models also predict a variance. Pendulum is deterministic, and ours do not.)
#
# ### Write it: `branch`
#
# Ask every model about all the rollouts, and then pick each rollout's own answer.


# %%
def branch(models, policy, obs, members):
    """`(obs, action, reward, next_obs)` [k, B, ...], imagined from the states [B, F].

    `policy(obs)` gives actions, and each of `models` gives `(next_obs, reward)` for
    `(obs, action)`. At step t, rollout b follows the model `members[t, b]`.
    """
    # BEGIN SOLUTION
    steps, rollouts = [], torch.arange(len(obs))
    for member in members:
        action = policy(obs)
        guesses = zip(*(model(obs, action) for model in models), strict=True)
        next_obs, reward = (torch.stack(x)[member, rollouts] for x in guesses)
        steps.append((obs, action, reward, next_obs))
        obs = next_obs
    return tuple(map(torch.stack, zip(*steps, strict=True)))
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(branch)

# %% [markdown]
# > **Algorithm: MBPO**
# >
# > Repeat:
# >
# > 1. Take some real steps with the policy, and add them to the data.
# > 2. Fit each model of the ensemble to all the real data.
# > 3. Draw many states from the real data. From each, imagine $k$ steps of the policy.
# > 4. Take many gradient steps of SAC, on the imagined transitions.
#
# The models are chapter 23's, as `rl.nets.Dynamics`. `rl.fit` trains them, and it also takes SAC's
# gradient steps on a given `Batch`.


# %%
def seeded(kind, seed, *arguments):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return kind(*arguments)


def descend(model, data, rows, steps, seed, lr=1e-2, size=128):
    """About `steps` gradient steps on data with this many rows."""
    per_epoch = math.ceil(rows / size)
    epochs = math.ceil(steps / per_epoch)
    lr = Linear(lr, lr / 10, epochs * per_epoch)
    rl.fit(model, data, epochs, minibatch_size=size, lr=lr, seed=seed, progress=False)


@torch.no_grad()
def imagined(agent, ensemble, starts, length):
    """Branches from these states, as a Batch. Pendulum never terminates."""
    models = [lambda *inputs, net=net: net(*inputs)[:2] for net in ensemble]
    members = torch.randint(len(models), (length, len(starts)), generator=agent.rng)
    obs, action, reward, next_obs = branch(
        models, lambda obs: agent.act(obs, None, explore=True)[0], starts, members
    )
    never = torch.zeros_like(reward, dtype=torch.bool)
    fields = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
    return rl.Batch(**fields, terminated=never, truncated=never)


# %%
def joined(rollouts):
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    return rl.Batch(
        **{x: torch.cat([vars(each)[x] for each in rollouts]) for x in names}
    )


def mbpo(seed, rounds=10, length=15, updates=300):
    """A round has 100 real steps. With a `length` of 0, SAC learns from those alone."""
    env, tests = rl.make("Pendulum-v1", 4), rl.make("Pendulum-v1", 10)
    agent, runner = rl.SAC(env, seed=seed, warmup=1), rl.Runner(env, seed=seed)
    ensemble = [seeded(rl.nets.Dynamics, 3 * seed + i, agent.spaces) for i in range(3)]
    rollouts, curve = [], rl.History()
    for _ in range(rounds):
        rollouts.append(runner.collect(agent.act, 25))
        data = real = joined(rollouts)
        if length:
            for index, model in enumerate(ensemble):
                descend(model, real, runner.steps, 2 * updates // 3, 3 * seed + index)
            count = 32 * updates // length
            rows = torch.randint(runner.steps, (count,), generator=agent.rng)
            data = imagined(agent, ensemble, real.obs.flatten(0, 1)[rows], length)
        epochs = round(updates / math.ceil(data.reward.numel() / 128))
        rl.fit(agent, data, epochs, progress=False)
        curve.record(runner.steps, rl.evaluate(agent, tests, 10, seed=0).summary())
    return agent, curve


# %% [markdown]
# Our MBPO takes three gradient steps for each real step, where `rl.SAC` takes one for every two.
# Part of any gain could come from that alone, so the study has a control: SAC with MBPO's gradient
# steps, on the real data.

# %% tags=["run"]
UPDATES = chapter.size(300, quick=6)
agent, curve = mbpo(seed=7, rounds=chapter.size(10, quick=2), updates=UPDATES)
swings = rl.course.stored("34_pendulum")
ax = rl.plots.axes("real steps", "return of the greedy policy", size=(7.5, 3.8))
rl.plots.bands(swings, "evaluation_return", ax=ax)
yours = curve["evaluation_return"]
ax.plot(yours.steps, yours.values, "k", linewidth=1.2, label="your run")
ax.set_xlim(0, 2_000)
rl.plots.show(
    ax, alt="MBPO swings the pendulum up after far fewer real steps than SAC."
)
print("Real steps until the return first passes −200")
for other in swings.arms[1:]:
    print(swings.compare(other, "MBPO", "steps to −200"))
chapter.expect(
    "Your best return",
    yours.values.max(),
    at_least=-400,
    otherwise="It has not yet seen the top. Give it more rounds.",
)

# %% [markdown]
# **MBPO first passes −200 after 440 real steps on average, and SAC after 1,140.** That is about two
# episodes' worth. The control needs 840, so some of the gain is simply more gradient steps, and the
# model halves what is left. The price is computation, and a policy that can still be misled: one
# MBPO seed passed the mark and then fell back, to −533.
#
# ## Dreaming in a latent model
#
# With a camera, imagining frames would be slow, and most of their pixels do not matter. **Dreamer**
# (Hafner et al. 2020) imagines only *model states*: chapter 24's latent $z$ and hidden state $h$,
# side by side. Its world model predicts the next latent, the reward, and whether the episode goes
# on. An actor and a critic read model states, and never see a real reward.
#
# That model is a network, so we can do what no env allows: differentiate through it. The actions
# and the latents are drawn by reparameterisation, so an imagined return is a differentiable
# function of the actor's weights. The actor climbs that gradient directly. It needs no score
# function, and the diagram shows the way back.

# %%
rl.course.diagram("34_dream")

# %% [markdown]
# A dream has $H$ steps, and the critic stands in for the rest. As in chapter 04, the **λ-return**
# mixes all the places at which it could take over:
#
# $$G_t = r_t + \gamma_t \big[(1 - \lambda) \, V(s_{t+1}) + \lambda \, G_{t+1}\big], \qquad G_H = V(s_H).$$
#
# A dream never really ends, so $\gamma_t$ is $\gamma$ times the predicted *probability* of going
# on. With rewards of 1 and 1, next values of 4 and 2, and $\gamma_t = \lambda = 0.5$, we get
# $G_1 = 1 + 0.5 \cdot 2 = 2$, and $G_0 = 1 + 0.5 \cdot (2 + 1) = 2.5$.
#
# ### Write it: `lambda_returns`
#
# In chapter 04 a return was a constant target. This one is the actor's objective, so detach
# nothing.


# %%
def lambda_returns(reward, next_value, discount, lam):
    """G^λ [H, B]. All three are [H, B], and the result must carry their gradients."""
    # BEGIN SOLUTION
    later, returns = next_value[-1], []
    for t in reversed(range(len(reward))):
        mixed = (1 - lam) * next_value[t] + lam * later
        later = reward[t] + discount[t] * mixed
        returns.append(later)
    return torch.stack(returns[::-1])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(lambda_returns)

# %% [markdown]
# After a likely crash the dream goes on, into states that would never be reached. So each step's
# losses are weighted by the discounted probability of getting that far:
#
# $$w_0 = 1, \qquad w_t = \gamma_0 \, \gamma_1 \cdots \gamma_{t-1}.$$
#
# ### Write it: `step_weights`


# %%
def step_weights(discount):
    """w [H, B], from the discounts [H, B] of the imagined steps, with no gradient."""
    # BEGIN SOLUTION
    earlier = torch.cat([torch.ones_like(discount[:1]), discount[:-1]])
    return earlier.cumprod(0).detach()
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(step_weights)

# %% [markdown]
# > **Algorithm: Dreamer**
# >
# > 1. Record real episodes. Fit the world model to their frames, rewards and terminations.
# > 2. Repeat, with the model frozen:
# >    - Draw the model states of some real steps. From each, imagine $H$ steps of the actor.
# >    - Compute the λ-returns $G_t$, and the constant weights $w_t$.
# >    - The actor ascends the mean of $w_t G_t$, by the gradient through the model.
# >    - The critic descends the mean of $w_t \big(V(s_t) - G_t\big)^2$, with $s_t$ and $G_t$ constant.
#
# The paper goes back to step 1 with the improved actor, again and again, and trains all the model's
# parts together. We go through once, and fit vision and then memory, as in chapter 24. So our car's
# only experience is of steering at random, for at most 30 steps at a time.


# %%
def lanes(n=10, **options):
    options = {"view": "grid", "continuous": True, "scatter": 1.0} | options
    return rl.make("rlbook/Lane-v0", n, **options)


def drives(agent, count, seed):
    """Frames [N, 31, 256], and actions, rewards, endings and a mask [N, 30, 1]."""
    env, rows = lanes(max_steps=30), []
    for x in rl.demonstrate(agent, env, count, seed=seed, explore=True):
        ended = (np.arange(len(x)) == len(x) - 1) & x.terminated
        arrays = x.obs / 255, x.action, x.reward, ended, np.ones(len(x))
        rows.append([torch.tensor(a).float().reshape(len(a), -1) for a in arrays])
    return [pad_sequence(x, batch_first=True) for x in zip(*rows, strict=True)]


# %%
class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = rl.nets.MLP(256, 64, 2 * CODE, activation="relu")
        self.decoder = rl.nets.MLP(CODE, 128, 256, activation="relu")

    def forward(self, frame):
        return self.encoder(frame)[..., :CODE]  # the latent's mean

    def loss(self, frame):
        mean, log_std = self.encoder(frame).chunk(2, -1)
        back = self.decoder(sample_code(mean, log_std, torch.randn_like(mean)))
        return (back - frame).square().sum(-1) / (2 * 0.2**2) + code_kl(mean, log_std)


# %% [markdown]
# The memory is a GRU, with one Gaussian for the next latent. The mask leaves out the padding after
# an episode's end.

# %%
CODE, HIDDEN = 8, 48  # a model state is a latent and a hidden state, side by side


class World(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(CODE + 1, HIDDEN, batch_first=True)
        self.head = rl.nets.MLP(HIDDEN, 64, 2 * CODE + 2, activation="silu")

    def remember(self, state, action):
        code, hidden = state.split([CODE, HIDDEN], -1)
        inputs = torch.cat([code, action], -1)
        return torch.gru_cell(inputs, hidden, *self.gru.all_weights[0])

    def predict(self, hidden):
        """μ and ln σ of the next latent, the reward, and the logit of termination."""
        return self.head(hidden).split([CODE, CODE, 1, 1], -1)

    def states(self, code, action):
        hidden = self.gru(torch.cat([code[:, :-1], action], -1))[0]
        return torch.cat([code, F.pad(hidden, (0, 0, 1, 0))], -1)

    def loss(self, rows):
        code, action, reward, ended, mask = rows
        hidden = self.states(code, action)[:, 1:, CODE:]
        mean, log_std, guess, logit = self.predict(hidden)
        surprise = 0.5 * ((code[:, 1:] - mean) / log_std.exp()) ** 2 + log_std
        loss = surprise.sum(-1, keepdim=True) + (guess - reward) ** 2 / (2 * 0.05**2)
        loss += F.binary_cross_entropy_with_logits(logit, ended, reduction="none")
        return (mask * loss).mean((1, 2))


# %% [markdown]
# The agent holds all four networks. `act` keeps the hidden state as its memory, and takes each
# latent from the camera. `dream` takes it from the model's own prediction.


# %%
class Dreamer(rl.Agent):
    def __init__(self, env, seed):
        super().__init__(env, seed=seed)
        with self.seeded():
            self.vision, self.world = Vision(), World()
            self.actor = rl.nets.MLP(CODE + HIDDEN, 64, 1, gain=0.1, activation="silu")
            self.critic = rl.nets.MLP(CODE + HIDDEN, 64, 1, activation="silu")
        self.actor_optimizer = rl.nets.Adam(self.actor.parameters(), 2e-3)
        self.critic_optimizer = rl.nets.Adam(self.critic.parameters(), 5e-3)

    def policy(self, state, std):
        noise = torch.randn(len(state), 1, generator=self.rng)
        return (self.actor(state) + std * noise).tanh()

    def act(self, obs, memory, *, explore):
        hidden = torch.zeros(len(obs), HIDDEN) if memory is None else memory
        state = torch.cat([self.vision(obs.flatten(1) / 255), hidden], -1)
        action = self.policy(state, 1.0 if explore else 0.0)
        return action, self.world.remember(state, action)

    def dream(self, state, horizon):
        """States [H + 1, B, ·], and rewards and probabilities of going on [H, B]."""
        states, rewards, going = [state], [], []
        for _ in range(horizon):
            hidden = self.world.remember(state, self.policy(state, 0.3))
            mean, log_std, reward, logit = self.world.predict(hidden)
            noise = torch.randn(mean.shape, generator=self.rng)
            state = torch.cat([sample_code(mean, log_std, noise), hidden], -1)
            states.append(state)
            rewards.append(reward[:, 0])
            going.append((-logit[:, 0]).sigmoid())
        return torch.stack(states), torch.stack(rewards), torch.stack(going)


# %%
def fit_model(agent, data, steps):
    """Vision, and then memory. It returns the model states of all the real steps."""
    frame, action, *_, mask = data
    is_real, seed = mask[..., 0] > 0, agent.options.seed
    frames = frame[:, :-1][is_real]
    descend(agent.vision, frames, len(frames), 2 * steps, seed, lr=4e-3)
    code = agent.vision.requires_grad_(False)(frame)
    descend(agent.world, (code, *data[1:]), len(code), steps, seed, size=32)
    return agent.world.requires_grad_(False).states(code, action)[:, :-1][is_real]


def learn_in_dream(agent, starts, updates, horizon=12, gamma=0.9, lam=0.9):
    for _ in range(updates):
        rows = torch.randint(len(starts), (64,), generator=agent.rng)
        states, reward, going = agent.dream(starts[rows], horizon)
        next_value = agent.critic(states[1:])[..., 0]
        returns = lambda_returns(reward, next_value, gamma * going, lam)
        weight = step_weights(gamma * going)
        agent.actor_optimizer.minimize(-(weight * returns).mean())

        error = agent.critic(states[:-1].detach())[..., 0] - returns.detach()
        agent.critic_optimizer.minimize((weight * error**2).mean())


# %% tags=["run"]
data_size, TESTS = chapter.size(400, quick=10), chapter.size(30, quick=1)
dreamer = Dreamer(lanes(), seed=7)
starts = fit_model(dreamer, drives(dreamer, data_size, 7), chapter.size(500, quick=4))
before = rl.evaluate(dreamer, lanes(), TESTS, seed=0).mean
print(f"{len(starts):,} real steps. Return before it dreams: {before:.1f}")
learn_in_dream(dreamer, starts, updates=chapter.size(300, quick=2))
chapter.expect(
    "Return on the real lane, after dreaming",
    rl.evaluate(dreamer, lanes(), TESTS, seed=0).mean,
    at_least=60,
    otherwise="Do your returns carry the gradients of the rewards and the values?",
)

# %%
rl.play(dreamer, lanes(1), seed=1, max_steps=chapter.size(60, quick=2))

# %%
with torch.no_grad():
    states = dreamer.dream(starts[torch.arange(3) * (len(starts) // 3)], 12)[0]
    frames = dreamer.vision.decoder(states[..., :CODE]).unflatten(-1, (16, 16))
sheet = F.pad(frames, (1, 1, 1, 1), value=1).permute(1, 2, 0, 3).reshape(54, -1)
ax = rl.plots.axes("imagined step", "dream", size=(9.0, 2.7))
ax.imshow(sheet, cmap="gray", vmin=0, vmax=1, extent=(-0.5, 12.5, 3.5, 0.5))
ax.set(xticks=range(13), yticks=[1, 2, 3])
ax.grid(False)
rl.plots.show(ax, alt="Three decoded dreams: rough, streaked pictures of a road.")
dreams = rl.course.stored("34_dream")
pair = dreams.scores("Dreamer"), dreams.scores("Dreamer", "before")
print(rl.studies.welch(*pair, ("after dreaming", "before")))

# %% [markdown]
# The animation is the real lane. The strips are three dreams, decoded only for us to look at. They
# are rough, and need not be better, since the actor learns from the predicted rewards and never
# from the pictures. From about 8,000 random steps, **the stored seeds score 94 on the real lane,
# and finish every episode.** None of them had seen an episode of more than 30 steps, or taken one
# real step with a trained actor.
#
# ## Break it
#
# ### Trust the model for too long
#
# We fit one model to 200 random steps of Pendulum, and train SAC inside it, on rollouts of a given
# length. Then we run that policy from the same starts for the same length, in the model and in the
# true dynamics. As a control, we do the same with random actions.
#
# **Predict first.** As the rollouts grow, will the model be too hopeful, too gloomy, or right on
# average? No real step gives more than 0.


# %%
def true_pendulum(obs, action):
    angle, speed = obs[:, 1].atan2(obs[:, 0]), obs[:, 2]
    torque = 2 * action[:, 0]
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = (speed + 0.05 * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
    angle = angle + 0.05 * speed
    return torch.stack([angle.cos(), angle.sin(), speed], -1), reward


def overrating(agent, model, starts, length):
    """The mean reward of a step in the model, minus that in the true dynamics."""
    dreamt, real = (
        imagined(agent, [x], starts, length) for x in (model, true_pendulum)
    )
    return (dreamt.reward - real.reward).mean().item()


def exploited(seed, length, rounds=4):
    """How far the model overrates random actions, and a policy trained inside it."""
    env = rl.make("Pendulum-v1", 4)
    agent = rl.SAC(env, seed=seed, warmup=1)
    real = rl.Runner(env, seed=seed).collect(agent.act, 50)
    model, starts = seeded(rl.nets.Dynamics, seed, agent.spaces), real.obs.flatten(0, 1)
    descend(model, real, 200, 75 * rounds, seed, size=200)
    before = overrating(agent, model, starts, length)
    for _ in range(rounds):
        rows = torch.randint(200, (6_400 // length,), generator=agent.rng)
        data = imagined(agent, [model], starts[rows], length)
        rl.fit(agent, data, rounds + 1, progress=False)
    return before, overrating(agent, model, starts, length)


# %% tags=["run"]
gaps = rl.course.stored("34_exploit")
yours = np.array([exploited(7, k, chapter.size(4, quick=1)) for k in (5, 50, 200)])
titles = {"random": "Random actions", "trained": "The policy that trained in it"}
axes = rl.plots.panels(
    *[("", "imagined minus real reward", x) for x in titles.values()]
)
for ax, name, own in zip(axes, titles, yours.T, strict=True):
    rl.plots.scores(gaps, name, ax=ax).plot(own, "kx", label="your run")
    ax.axhline(0, color=rl.plots.GREY, linewidth=1)
axes[1].sharey(axes[0])
axes[0].autoscale()
rl.plots.show(axes, alt="Over 50 steps, the model overrates the trained policy.")
print(gaps.compare("50 steps", "5 steps", "trained"))

# %% [markdown]
# <details><summary>What happened</summary>
#
# Over 5 steps the model is right about both. Over 50 it is still right on average about random
# actions, but it overrates the trained policy in 18 of the 20 stored seeds, by 0.6 a step. Its
# errors have no preferred sign, but the policy has one: it seeks out the places where the model is
# too kind. That is *model exploitation*, which is chapter 29's extrapolation error, in states as
# well as in actions.
#
# Over 200 steps the model is simply lost, whoever acts. Its errors are large in both directions.
# Short rollouts, an ensemble and fresh real data all work against both faults.
#
# </details>
#
# ## Summary
#
# - **Dyna** trains an ordinary learner on a model's transitions. **Prioritised sweeping** spends
#   those updates where the errors are largest.
# - **MBPO** imagines short **branched rollouts** from real states, with an **ensemble**. It saves
#   real steps, and spends computation.
# - **Dreamer** imagines in a latent space. Its actor ascends **λ-returns** by the gradient through
#   the model.
# - Given long enough rollouts, a policy **exploits** its model's errors. Judge it in
#   the real env.
#
# ## Review

# %%
rl.course.review("34")

# %% [markdown]
# ## Questions
#
# **1.** After Dyna-Q has learned the maze, a shortcut opens in a wall. Will it find it?
#
# <details><summary>Answer</summary>
#
# Only by luck. Its model says that the wall is there, and planning makes the policy ever surer of
# the old route. A model that is too hopeful gets corrected, since the agent goes and looks. One
# that is too gloomy does not. The cure is an exploration bonus in the model, for pairs that have
# not been tried for a long time.
#
# </details>
#
# **2.** With $H = 1$, what is left of Dreamer's actor update?
#
# <details><summary>Answer</summary>
#
# It ascends $\hat r(s, a) + \gamma V(\hat s'(s, a))$. That is a critic $Q(s, a)$, built from the
# model and $V$, so the update is much like SAC's. Longer dreams lean less on the critic, and more
# on the model.
#
# </details>
#
# **3.** Why must the critic's loss not reach the actor, and the actor's loss not reach the model?
#
# <details><summary>Answer</summary>
#
# The actor would learn to go where the critic is accurate, whatever the reward. And the model would
# learn to predict high rewards, whatever the truth. Gradients pass *through* the model and the
# critic, but each optimiser holds only its own network's weights.
#
# </details>
#
# ## References
#
# - Sutton (1991). [Dyna, an Integrated Architecture for Learning, Planning, and
#   Reacting](https://doi.org/10.1145/122344.122377).
# - Sutton and Barto (2018). [Reinforcement Learning: An
#   Introduction](http://incompleteideas.net/book/the-book-2nd.html), chapter 8. Dyna-Q, prioritised
#   sweeping, and the layout of our maze.
# - Janner, Fu, Zhang and Levine (2019). [When to Trust Your Model: Model-Based Policy
#   Optimization](https://arxiv.org/abs/1906.08253).
# - Hafner, Lillicrap, Ba and Norouzi (2020). [Dream to Control: Learning Behaviors by Latent
#   Imagination](https://arxiv.org/abs/1912.01603).
