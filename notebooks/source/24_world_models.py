# %% [markdown]
# # 24 · World models
#
# Chapters 15 and 17 learned to see and to remember from the reward alone, which is one number a
# step. The frames themselves say far more, and they come free with any episode, however badly it was
# played. **Can an agent learn to see and to remember first, with no reward at all?**
#
# Ha and Schmidhuber (2018) split the agent in three. **Vision**, V, squeezes a frame into a few numbers,
# its **code**. **Memory**, M, predicts the next code. Together they are a **world model**. Only the
# **controller**, a small policy that reads both, ever hears of the reward. The letters are theirs, and
# this V is no value function. By the end you will be able to
#
# - train a variational autoencoder as V, and a mixture-density LSTM as M;
# - find out what a network has learned, with a probe, and rule out the ways that a probe can mislead;
# - let the model dream, at a temperature of your choice;
# - hand the code and the memory to any agent, through a wrapper;
# - say what a moving background costs.
#
# You need the PPO of chapter 06 and the recurrent networks of 17. The task is the lane of chapters
# 14 and 21.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from rlbook.envs.tasks.lane import driver
from rlbook.schedules import Linear
from torch import nn

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## A dash by hand
#
# A car drives along a dashed line at 4 or at 10 metres a second, with equal chances. Its camera takes
# ten frames a second. In this frame, the car is 1.0 m past the start of a dash. Where will it be in the
# next? At 1.4 or at 2.0, and the frame cannot say which.
#
# Let a model answer with a density $p$, and charge it $-\ln p$ of what really happens. The unit of this
# loss is the **nat**. For a Gaussian it is
#
# $$-\ln \mathcal{N}(y; \mu, \sigma) = \tfrac12 \Big(\frac{y - \mu}{\sigma}\Big)^2 + \ln \sigma + \tfrac12 \ln 2\pi.$$
#
# Say that no Gaussian may be narrower than $\sigma = 0.1$. Here are the best answers of three models:
#
# | The model | Its answer | Loss |
# |---|---|---|
# | One Gaussian | $\mu = 1.7$, $\sigma = 0.3$ | $0.5 - 1.204 + 0.919 = 0.215$ |
# | Two Gaussians, half each | $\mu = 1.4$ and $2.0$, $\sigma = 0.1$ | $\ln 2 - 2.30 + 0.92 = -0.69$ |
# | One that recalls that the last frame showed 0.6 | $\mu = 1.4$, $\sigma = 0.1$ | $-2.30 + 0.92 = -1.38$ |
#
# The first bets most on 1.7, which never happens. The second keeps both futures apart. The third has
# worked out the speed, and saves another $\ln 2$ nats at every step. Nobody asked it for the speed. **A
# model that is paid to predict is paid to remember whatever the future depends on.**
#
# ## The road as frames
#
# With `view="grid"`, the lane task shows the markings ahead of the car as 16 × 16 pixels. The action
# steers, and a step pays up to 1 for staying near the centre, for at most 100 steps. The speed is drawn
# for each episode, evenly between 4 and 10. It is in `info`, which no network here will read.
#
# The paper records a random policy. Ours would soon leave the road, so we record the task's scripted
# driver, with a random push on the wheel that drifts from step to step. Each **drive** lasts 30 steps.
# The few that leave the road are dropped.


# %%
def lane(**options):
    return gym.make("rlbook/Lane-v0", view="grid", continuous=True, scatter=1.0, **options)


class Drives(NamedTuple):
    frame: torch.Tensor  # [N, T, channels, 16, 16], from 0 to 1
    action: torch.Tensor  # [N, T, 1], taken after seeing that frame
    speed: torch.Tensor  # [N, T]


# %%
def record(env, count, seed, steer=driver, steps=30):
    rng, kept = np.random.default_rng(seed), []
    while len(kept) < count:
        frame, info = env.reset(seed=int(rng.integers(2**31)))
        rows, push, off_road = [], 0.0, False
        while len(rows) < steps and not off_road:
            push = 0.8 * push + 0.3 * rng.normal()
            action = (steer(env.unwrapped.state, continuous=True) + push).clip(-1, 1)
            rows.append((frame / np.float32(255), action, info["speed"]))
            frame, _, off_road, _, info = env.step(action)
        if not off_road:
            kept.append(list(zip(*rows, strict=True)))
    return Drives(*(torch.tensor(np.array(x, np.float32)) for x in zip(*kept, strict=True)))


def datasets(env, seed, count=400, **options):
    """Drives to learn from, and a quarter as many that are held out."""
    return record(env, count, (seed, 0), **options), record(env, count // 4, (seed, 1), **options)


# %%
def film(rows, x="step", first=0):
    """A strip of frames [T, 16, 16] for each name."""
    ax = rl.plots.axes(x, "", size=(9.0, 0.7 + 0.8 * len(rows)))
    strips = [torch.cat(list(F.pad(row, (1, 1, 1, 1), value=1)), 1) for row in rows.values()]
    count = strips[0].shape[1] // 18
    extent = (first - 0.5, first + count - 0.5, len(rows) - 0.5, -0.5)
    ax.imshow(torch.cat(strips), cmap="gray", vmin=0, vmax=1, extent=extent, interpolation="none")
    ax.set(xticks=range(first, first + count), yticks=range(len(rows)), yticklabels=list(rows))
    ax.grid(False)
    return ax


COUNT = chapter.size(400, quick=16)
drives, held = datasets(lane(), seed=7, count=COUNT)
extremes = held.speed[:, 0].argmin(), held.speed[:, 0].argmax()
rl.plots.show(
    film({f"{held.speed[i, 0]:.1f} m/s": held.frame[i, 10:20, 0] for i in extremes}, first=10),
    alt="Ten frames of a slow drive and of a fast one. The dashes move down faster in the second.",
)

# %% [markdown]
# These are the slowest and the fastest of the held-out drives. The car is at the bottom of each frame,
# facing up. Follow a dash along a row, and you can tell which is which. No single frame tells you.
#
# ## Vision: a variational autoencoder
#
# An **encoder** turns a frame $x$ into a code $z$, and a **decoder** turns $z$ back into a frame $\hat x$.
# If that were all, the codes could lie anywhere, and a code that M got slightly wrong might decode to
# nonsense. A **variational autoencoder** (VAE) adds two things. The encoder gives a Gaussian
# $q(z \mid x)$, from which the code is drawn, so nearby codes must mean similar frames. And it pays for
# straying from a fixed **prior** $p(z) = \mathcal{N}(0, 1)$, so the codes stay together.
#
# Both come from one bound. For any $q$, since the logarithm of a mean is at least the mean of the logarithms,
#
# $$-\ln p(x) = -\ln \mathbb{E}_q \Big[\frac{p(x \mid z) \, p(z)}{q(z \mid x)}\Big]
# \le \underbrace{\mathbb{E}_q \big[-\ln p(x \mid z)\big]}_{\text{reconstruction}} +
# \underbrace{\mathrm{KL}\big(q(z \mid x) \,\|\, p(z)\big)}_{\text{the code's cost}}.$$
#
# We lower the right side. Its first term needs a draw of $z$ that gradients can pass through. So draw
# standard normal noise $\xi$ first, and compute $z = \mu + \sigma \xi$, as chapter 10's
# SAC did for its actions.
#
# ### Write it: `sample_code`


# %%
def sample_code(mean, log_std, normal):
    """z [..., Z], from μ, ln σ and standard normal noise, all of that shape."""
    # BEGIN SOLUTION
    return mean + log_std.exp() * normal
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(sample_code)

# %% [markdown]
# The second term is the mean of $\ln q - \ln p$ under $q$. Put in the Gaussian's formula twice, with
# $\mathbb{E}[\xi^2] = 1$ and $\mathbb{E}[z^2] = \mu^2 + \sigma^2$, and for a code of $Z$ entries
#
# $$\mathrm{KL} = \sum_{i=1}^{Z} \Big[\tfrac12 (\mu_i^2 + \sigma_i^2 - 1) - \ln \sigma_i\Big].$$
#
# An entry that ignores the frame, with $\mu = 0$ and $\sigma = 1$, is free. One with $\mu = 1$ and
# $\sigma = 0.1$ costs 2.31 nats. Precision has a price, so the encoder describes only what is worth it.
#
# ### Write it: `code_kl`


# %%
def code_kl(mean, log_std):
    """The KL from the prior for each frame [...], from μ and ln σ [..., Z]."""
    # BEGIN SOLUTION
    return (0.5 * (mean**2 + (2 * log_std).exp() - 1) - log_std).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(code_kl)

# %% [markdown]
# For $p(x \mid z)$ we take a Gaussian of deviation 0.2 round each pixel of $\hat x$. Up to a constant, the
# first term is then the squared error divided by $2 \cdot 0.2^2$. The paper's V has convolutions, but
# dense layers do for frames this small.
#
# `rl.fit` trains any module that has a `loss`, with one number for each row of the data. If the loss is
# a dict of terms, it adds them up, and records each.


# %%
class Vision(nn.Module):
    def __init__(self, channels, size):
        super().__init__()
        self.encoder = rl.nets.MLP(channels * 256, 64, 2 * size, activation="relu")
        self.decoder = rl.nets.MLP(size, 128, channels * 256, activation="relu")

    def forward(self, frame):
        return self.encoder(frame.flatten(-3)).chunk(2, -1)  # μ and ln σ

    def encode(self, frame):
        return self(frame)[0]

    def decode(self, code):
        return self.decoder(code).unflatten(-1, (-1, 16, 16))

    def loss(self, frame):
        mean, log_std = self(frame)
        code = sample_code(mean, log_std, torch.randn_like(mean))
        error = (self.decode(code) - frame).square().sum((-3, -2, -1))
        return {"reconstruction": error / (2 * 0.2**2), "kl": code_kl(mean, log_std)}


# %%
def seeded(kind, seed, *sizes):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return kind(*sizes)


def fit_vision(drives, seed, epochs=15, size=8):
    frames = drives.frame.flatten(0, 1)
    vision = seeded(Vision, seed, frames.shape[1], size)
    lr = Linear(4e-3, 0, epochs * math.ceil(len(frames) / 128))
    rl.fit(vision, frames, epochs, minibatch_size=128, lr=lr, seed=seed, progress=False)
    return vision.requires_grad_(False)


def road_kept(vision, drives):
    """The share of the road's variance, over all its pixels, that survives the code."""
    road, back = drives.frame[:, :, 0], vision.decode(vision.encode(drives.frame))[:, :, 0]
    return 1 - (back - road).square().mean() / road.var((0, 1)).mean()


# %% tags=["run"]
V_EPOCHS = chapter.size(15, quick=1)
vision = fit_vision(drives, seed=7, epochs=V_EPOCHS)
frames = held.frame.flatten(0, 1)[:: COUNT * 3 // 4]
drawn = torch.randn(10, 8, generator=torch.Generator().manual_seed(7))
rows = {"frame": frames, "decoded": vision.decode(vision.encode(frames))}
rows["from the prior"] = vision.decode(drawn)
rl.plots.show(
    film({name: row[:, 0] for name, row in rows.items()}, x="example"),
    alt="Ten held-out frames, their close reconstructions, and ten roads decoded from random codes.",
)
print(f"The code costs {code_kl(*vision(held.frame)).mean():.1f} nats a frame.")
chapter.expect(
    "Share of the road that the code keeps",
    road_kept(vision, held),
    at_least=0.8,
    otherwise="Compare the first two rows. If all the decoded frames are alike, the code is unused.",
)

# %% [markdown]
# The second row is the first after a trip through 8 numbers, the mean of its code. The third row is
# decoded from codes drawn from the prior, with no frame behind them. Some look like roads, and others
# are smears: real codes fill only a part of the prior. M will learn which part.
#
# ## Memory: a mixture-density LSTM
#
# V is now frozen. M is an LSTM that reads each code with the action that followed it. Its state is a
# pair $(h, c)$, which starts at zero, and we call its output $h$ **the memory**:
#
# $$(h_{t+1}, c_{t+1}) = \mathrm{LSTM}\big([z_t, a_t], (h_t, c_t)\big).$$
#
# So $h_t$ sums up all that came *before* frame $t$, where chapter 17's had read step $t$ too. From
# $h_{t+1}$, a linear layer predicts $z_{t+1}$. As in the table, it answers with a **mixture**: $K$
# Gaussians, called components, with weights $w_k$ that are a softmax of logits. Each entry of the
# code has a mixture of its own, and the loss is
#
# $$L = -\sum_{i=1}^{Z} \ln \sum_{k=1}^{K} w_{ik} \, \mathcal{N}(z_i; \mu_{ik}, \sigma_{ik}).$$
#
# The sum over $k$ is *inside* the logarithm. It is enough for one component to be near the target, so
# the others are free to cover other futures.
#
# ### Write it: `mixture_loss`
#
# Stay with logarithms throughout. Fifteen deviations from its mean, a density rounds to 0 in float32.


# %%
def mixture_loss(logits, mean, log_std, target):
    """L [...], from logits, μ and ln σ [..., Z, K], and the code that really came [..., Z]."""
    # BEGIN SOLUTION
    gap = (target[..., None] - mean) / log_std.exp()
    log_density = -0.5 * gap**2 - log_std - 0.5 * math.log(2 * math.pi)
    return -(logits.log_softmax(-1) + log_density).logsumexp(-1).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(mixture_loss)

# %% [markdown]
# A row of M's data is a whole drive, so that gradients run back through all its steps. As in the paper,
# we keep each frame's μ and σ, and draw fresh codes for every minibatch. Everywhere else we use the
# mean. `cell` is one step of the same LSTM, for when frames come one at a time.


# %%
class Memory(nn.Module):
    def __init__(self, size, units=64, components=3):
        super().__init__()
        self.lstm = nn.LSTM(size + 1, units, batch_first=True)
        self.head, self.size = nn.Linear(units, 3 * size * components), size

    def forward(self, code, action):
        """h_t for each step [N, T, units], with h_0 = 0."""
        return F.pad(self.lstm(torch.cat([code, action], -1)[:, :-1])[0], (0, 0, 1, 0))

    def blank(self, count):
        return tuple(torch.zeros(2, count, self.lstm.hidden_size))

    def cell(self, x, state):
        return torch.lstm_cell(x, state, *self.lstm.all_weights[0])

    def mixture(self, h):
        return self.head(h).unflatten(-1, (3, self.size, -1)).unbind(-3)  # logits, μ and ln σ

    def loss(self, rows):
        mean, log_std, action = rows
        code = sample_code(mean, log_std, torch.randn_like(mean))
        return mixture_loss(*self.mixture(self(code, action)[:, 1:]), code[:, 1:]).mean(1)


# %%
def fit_memory(vision, drives, held, seed, epochs=40, kind=Memory):
    rows, spare = ((*vision(each.frame), each.action) for each in (drives, held))
    memory = seeded(kind, seed, rows[0].shape[-1])
    lr = Linear(1e-2, 0, epochs * math.ceil(len(drives.frame) / 16))
    options = {"minibatch_size": 16, "lr": lr, "held_out": spare, "seed": seed, "progress": False}
    history = rl.fit(memory, rows, epochs, **options)
    return memory.requires_grad_(False), history


# %% tags=["run"]
M_EPOCHS = chapter.size(40, quick=2)
memory, history = fit_memory(vision, drives, held, seed=7, epochs=M_EPOCHS)
ax = rl.plots.axes("gradient steps", "loss of the next code (nats)")
for name, label, style in (("loss", "training drives", "-"), ("held_out_loss", "held out", "--")):
    ax.plot(history[name].steps, history[name].values, style, label=label)
rl.plots.show(ax, alt="M's loss falls on the training drives, and almost as far on held-out ones.")

# %% [markdown]
# A model that always answered with the prior would lose about $8 \cdot 1.42 = 11.4$ nats. M does far
# better, also on drives that it never trained on. The loss can be negative, because a density can exceed 1.
#
# ## What does the memory know?
#
# A **linear probe** is a linear regression from a frozen network's features to some fact. (Chapter
# 12's probes were tasks.) It is too weak to work the fact out for itself, so if it succeeds, the
# network has done the work. Its score is the share of the fact's variance that it explains, on rows
# that it was not fitted to:
#
# $$R^2 = 1 - \frac{\text{mean}\,(\hat y - y)^2}{\text{mean}\,(y - \bar y)^2}.$$
#
# A perfect probe scores 1. Guessing the held-out mean $\bar y$ scores 0, and a worse guess scores less.
#
# ### Write it: `probe_score`
#
# Return a tensor with no dimensions. Fit with `torch.linalg.pinv`, which copes with features that are
# constant or repeated.


# %%
def probe_score(x, y, held_x, held_y):
    """Fit y [N] ≈ x w + b by least squares, with x [N, F]. Return R² on the held-out rows."""
    # BEGIN SOLUTION
    x, held_x = F.pad(x, (0, 1), value=1), F.pad(held_x, (0, 1), value=1)
    guess = held_x @ (torch.linalg.pinv(x) @ y)
    return 1 - (guess - held_y).square().mean() / held_y.var(correction=0)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(probe_score)

# %% [markdown]
# We hold out whole drives, since all the steps of one drive have the same speed. And we probe from step
# 10 on, when M has seen the dashes move. Three controls guard the result:
#
# - The car's **pose**, its offset and heading, might give the speed away, if fast cars swerve more.
#   Swerves go both ways, so a linear probe would miss that. We add all products of two entries of the
#   code, squares included.
# - M also reads the **actions**, and a fast car meets bends more often. We probe the last ten actions,
#   again with their products.
# - The memory has 64 features against the code's 8, and *any* LSTM keeps a trace of its inputs. We probe
#   one that is **untrained**.


# %%
def with_products(x):
    i, j = torch.triu_indices(x.shape[-1], x.shape[-1])
    return torch.cat([x, x[..., i] * x[..., j]], -1)


def features(vision, memory, drives, seed):
    code, untrained = vision.encode(drives.frame), seeded(Memory, seed, memory.size)
    recent = F.pad(drives.action[:, :-1, 0], (10, 0)).unfold(1, 10, 1)
    return {
        "code": code,
        "code, with products": with_products(code),
        "actions, with products": with_products(recent),
        "untrained memory": untrained(code, drives.action).detach(),
        "memory": memory(code, drives.action),
    }


def read_speed(x, drives, held_x, held, steps=slice(10, None)):
    parts = (x, drives.speed, held_x, held.speed)
    return probe_score(*(part[:, steps].flatten(0, 1).double() for part in parts)).item()


def probes(vision, memory, drives, held, seed):
    x, held_x = (features(vision, memory, each, seed) for each in (drives, held))
    return {name: read_speed(x[name], drives, held_x[name], held) for name in x}


# %% tags=["run"]
models, found = rl.course.stored("24_models"), probes(vision, memory, drives, held, seed=7)
left, right = rl.plots.panels(("R² for the speed", ""), ("step", "R² for the speed"))
for row, name in enumerate(found):
    left.plot(models.scores("clear", name), [row] * 5, "o", color=rl.plots.COLORS[0], alpha=0.4)
left.plot(list(found.values()), list(found), "kx", label="your run (dots: five stored seeds)")
x, held_x = (features(vision, memory, each, seed=7) for each in (drives, held))
for name, style in (("memory", "-"), ("code", "--")):
    steps = [slice(t, t + 1) for t in range(1, 30)]  # at step 0 the memory is all zeros
    scores = [read_speed(x[name], drives, held_x[name], held, t) for t in steps]
    right.plot(range(1, 30), scores, style, label=name)
rl.plots.show(left, alt="Only the trained memory gives the speed, and it needs a few steps for it.")
for name in ("code", "untrained memory"):
    pair = (models.scores("clear", each) for each in ("memory", name))
    print(rl.studies.welch(*pair, ("memory", name)))
chapter.expect(
    "R² of the speed, from the memory",
    found["memory"],
    at_least=0.5,
    otherwise="M learns the speed late. Train it for more epochs, or try another seed.",
)

# %% [markdown]
# In the stored seeds, the memory explains 0.90 of the speed's variance, and the code none of it. Neither do
# the pose and the actions, and an untrained LSTM gets to about 0.1. So the speed is there because M was
# trained to predict. The right panel fits a probe for each step: M needs about five frames to be sure.
# In the first steps a score can fall below 0, where the probe has fitted noise.
#
# ## Dreams
#
# M predicts a code, and reads a code. Draw from its prediction and feed the draw back in, and it runs on
# with no env at all. The paper calls this a **dream**.
#
# To draw from a mixture, choose a component by its weight, and then draw from that Gaussian. A
# **temperature** τ (the paper's letter, and no target network's rate) sets how wild the draws are. It
# divides the logits, and multiplies the variance:
#
# $$k = \arg\max_j \, (\text{logit}_j / \tau + g_j), \qquad z = \mu_k + \sqrt{\tau} \, \sigma_k \, \xi.$$
#
# Each $g_j$ is **Gumbel noise**, $-\ln(-\ln u)$ for a uniform $u$. Adding it and taking the largest picks
# $k$ with exactly the softmax's chances. At $\tau = 1$ we draw from the model as it was trained. As τ goes
# to 0, we get the mean of the heaviest component.
#
# ### Write it: `sample_mixture`


# %%
def sample_mixture(logits, mean, log_std, temperature, gumbel, normal):
    """A code [..., Z]. logits, μ, ln σ and gumbel are [..., Z, K], and normal is [..., Z]."""
    # BEGIN SOLUTION
    chosen = (logits / temperature + gumbel).argmax(-1, keepdim=True)
    mean, log_std = mean.gather(-1, chosen)[..., 0], log_std.gather(-1, chosen)[..., 0]
    return mean + math.sqrt(temperature) * log_std.exp() * normal
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(sample_mixture)

# %% [markdown]
# M watches frames 0 to 9 of a held-out drive. After that it gets only the recorded actions. V's decoder
# lets us look at what it dreams, and compare that with what really happened.


# %%
def dream(vision, memory, drives, temperature, seed, awake=10):
    """The dreamed frames [N, T - awake, channels, 16, 16]."""
    rng, seen = torch.Generator().manual_seed(seed), vision.encode(drives.frame[:, :awake])
    codes, state = list(seen.unbind(1)), memory.blank(len(seen))
    for t, action in enumerate(drives.action.unbind(1)[:-1]):
        state = memory.cell(torch.cat([codes[t], action], -1), state)
        if t + 1 >= awake:
            logits, mean, log_std = memory.mixture(state[0])
            gumbel = -(-torch.rand(logits.shape, generator=rng).log()).log()
            normal = torch.randn(codes[t].shape, generator=rng)
            codes.append(sample_mixture(logits, mean, log_std, temperature, gumbel, normal))
    return vision.decode(torch.stack(codes[awake:], 1))


def dream_errors(vision, memory, drives, seed):
    guesses = {f"τ = {t:g}": dream(vision, memory, drives, t, seed) for t in (0.1, 1, 2)}
    guesses["frame 9, held still"] = drives.frame[:, 9:10]
    guesses["the mean frame"] = drives.frame.mean((0, 1))
    truth = drives.frame[:, 10:]
    return {name: (x - truth).square().sum((2, 3, 4)).mean(0) for name, x in guesses.items()}


# %% [markdown]
# Below, one drive is dreamed three times. **Move the slider to answer this:** at what temperature do the
# three dreams agree? Are they then right?


# %%
def draw_dreams(temperature=1.0):
    thrice = Drives(*(part[[0, 0, 0]] for part in held))
    dreams = dream(vision, memory, thrice, temperature, seed=7)[:, :12, 0]
    rows = {f"dream {i + 1}": frames for i, frames in enumerate(dreams)}
    return film({"real": held.frame[0, 10:22, 0]} | rows, first=10)


rl.slider(
    draw_dreams,
    temperature=[0.01, 0.1, 0.3, 0.5, 1.0, 1.5, 2.0, 3.0],
    labels={"temperature": "τ"},
    alt="Twelve real frames above three dreams of them, which start alike and drift apart.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Near 0, where hardly any noise is left. They agree with each other, but that does not make them right.
# The bends that come into view later were never seen, and a cold dream just picks one road. It hides the
# model's doubt, and does not remove it.
#
# </details>

# %% tags=["run"]
ax = rl.plots.axes("steps dreamed", "squared error of a frame")
errors = dream_errors(vision, memory, held, seed=7)
for (name, error), style in zip(errors.items(), ("-", "--", "-.", ":", ".-"), strict=True):
    (line,) = ax.plot(range(1, 21), error, style, label=name)
    steps, stored = models.curves("clear", name)
    ax.fill_between(steps, stored.min(0), stored.max(0), color=line.get_color(), alpha=0.15, lw=0)
ax.set(xticks=[1, 5, 10, 15, 20], xlim=(0.5, 27))
rl.plots.show(ax, alt="A dream's error grows with its length, and faster at a higher temperature.")

# %% [markdown]
# The bands are the stored seeds. For the first few steps a dream is close to the truth, and far better than
# the last frame held still. After about ten, it is worse than the blurred mean of all frames. By then the
# car has driven past the road that M saw. The dream still shows a sharp road, but another one, and a
# sharp line in the wrong place is charged twice: where it is, and where it should be. Squared error asks
# whether the dream comes true, and not whether it is plausible.
#
# ## The controller
#
# The controller's observation is $[z_t, h_t]$: what it sees now, and what it remembers. A wrapper can
# supply that, and then any agent will do, with no memory of its own. The order within a step matters.
# M reads the *old* code with the action just taken, as in training. Only then is the new frame encoded.
#
# ### Write it: `perceive`
#
# `cell(x, state)` returns the next state $(h, c)$. Its input `x` is a code followed by an action, and $h$
# has $H$ entries. `encode(frame)` returns a code.


# %%
def perceive(encode, cell, code, state, action, frame):
    """`action` [B, 1] led to `frame`. Return (observation [B, Z + H], new code, new state)."""
    # BEGIN SOLUTION
    state = cell(torch.cat([code, action], -1), state)
    code = encode(frame)
    return torch.cat([code, state[0]], -1), code, state
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(perceive)


# %%
class ThroughModel(gym.Wrapper):
    """Shows the code and the memory in place of the frame. Without `remember`, just the code."""

    def __init__(self, env, vision, memory, remember=True):
        super().__init__(env)
        self.vision, self.memory = vision, memory
        self.width = memory.size + remember * memory.lstm.hidden_size
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.width,))

    def reset(self, *, seed=None, options=None):
        frame, info = self.env.reset(seed=seed, options=options)
        self.code = self.vision.encode(torch.from_numpy(frame[None]) / 255)
        self.state = self.memory.blank(1)
        return torch.cat([self.code, self.state[0]], -1).numpy()[0, : self.width], info

    def step(self, action):
        frame, *outcome = self.env.step(action)
        new = torch.tensor(action[None]), torch.from_numpy(frame[None]) / 255
        model = self.vision.encode, self.memory.cell
        obs, self.code, self.state = perceive(*model, self.code, self.state, *new)
        return obs.numpy()[0, : self.width], *outcome


# %% [markdown]
# The paper's controller is one linear layer, trained by an evolution strategy: a search among weights,
# much like chapter 23's among plans. We use the library's PPO. V and M stay frozen, so the reward never
# reaches them.


# %%
def train_controller(task, vision, memory, seed, remember=True, steps=16_000):
    env = rl.make(lambda **options: ThroughModel(task(**options), vision, memory, remember), n=8)
    settings = {"gamma": 0.9, "horizon": 64, "epochs": 6, "minibatch_size": 128}
    settings |= {"lam": 0.95, "initial_log_std": 0.0, "target_kl": None}  # plain PPO
    agent = rl.PPO(env, seed=seed, lr=Linear(3e-3, 0, steps), **settings)
    rl.train(agent, env, steps, progress=False)
    return agent, env


# %% tags=["run"]
STEPS, EPISODES = chapter.size(16_000, quick=500), chapter.size(24, quick=1)
agent, env = train_controller(lane, vision, memory, seed=7, steps=STEPS)
chapter.expect(
    "Return on code and memory",
    rl.evaluate(agent, env, EPISODES, seed=1).mean,
    at_least=80,
    otherwise="Look at the decoded frames first. The policy can use only what the code keeps.",
)

# %%
rl.play(agent, env, seed=1, max_steps=chapter.size(50, quick=2))


# %% [markdown]
# It drives, and all that it sees was learned with no reward. But did it need the memory? On this road,
# perhaps not: a bend needs the same steering angle at any speed, and one frame shows the bend.
#
# So we also try a camera that **blinks**. Seven frames in ten, at random, are black. That is a new world,
# and it gets a V and an M of its own.


# %%
class Blinking(gym.ObservationWrapper):
    def observation(self, frame):
        return frame if self.np_random.random() < 0.3 else np.zeros_like(frame)


def blinking_lane(**options):
    return Blinking(lane(**options))


# %% tags=["run"]
dark_drives, dark_held = datasets(blinking_lane(), seed=7, count=COUNT)
dark_vision = fit_vision(dark_drives, seed=7, epochs=V_EPOCHS)
dark_memory, _ = fit_memory(dark_vision, dark_drives, dark_held, seed=7, epochs=M_EPOCHS)
dark_agent, _ = train_controller(blinking_lane, dark_vision, dark_memory, seed=7, steps=STEPS)

# %%
policies = rl.course.stored("24_controllers")
INPUTS = {"code and memory": "-", "code": "--", "code and untrained memory": "-."}
axes = rl.plots.panels(*[("env steps", "episode return", arm) for arm in policies.arms])
for ax, arm, own in zip(axes, policies.arms, (agent, dark_agent), strict=True):
    for name, style in INPUTS.items():
        steps, returns = policies.curves(arm, f"curve, {name}")
        (line,) = ax.plot(steps, returns.mean(0), style, label=name)
        ax.fill_between(steps, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.25)
    yours = own.history["episode_return"].binned(steps[steps <= max(own.steps, steps[0])])
    ax.plot(yours.steps, yours.values, "k", linewidth=1, label="your run, on code and memory")
    ax.set(ylim=(0, 100), xticks=range(0, 16_001, 4_000))
rl.plots.show(axes, alt="With a clear view the code is enough. With a blinking one, memory helps.")
for arm in policies.arms:
    final = {name: policies.scores(arm, name) for name in INPUTS}
    print(f"{arm}:", ", ".join(f"{name} {x.mean():.1f}" for name, x in final.items()))
    for name in list(INPUTS)[1:]:
        pair = ("code and memory", name)
        print("   ", rl.studies.welch(*map(final.get, pair), pair))


# %% [markdown]
# The curves are training episodes, which explore. The printed scores are from greedy actions at the end.
# With a clear view, all three inputs reach about 97, and five seeds cannot tell them apart. With the
# blinking camera, the code alone gets 42, and code and memory 78. An untrained LSTM gets 55, since it
# keeps a trace of the last frame that was lit. The trained one beats it.
#
# The probe finds no speed in this second M. It helps by holding on to the road through the dark, so a
# memory can be useful in other ways than the one that you probed for.
#
# ## Distractors
#
# V does not know what the task is. It describes whatever saves the most squared error, and a real
# camera sees clouds and trees too. A **distractor** is a part of the observation that has nothing to do
# with the actions or the reward. Ours is a video of three bouncing blobs, in a second channel.
#
# The wrapper plays it in one of two ways. **Ordered**, it runs on from a random start, so the next frame
# can be predicted. **Shuffled**, every frame is drawn afresh. The road's channel is untouched, and a
# network that ignored the other would lose nothing.


# %%
def make_video(length=3000, blobs=3):
    """Frames [length, 16, 16] of blobs that bounce off the walls, each at a steady pace."""
    rng = np.random.default_rng(0)
    start, pace = rng.uniform(0, 30, (blobs, 2)), rng.uniform(0.3, 1, (blobs, 2))
    centre = np.abs((start + pace * np.arange(length)[:, None, None]) % 30 - 15)
    rows, columns = np.exp(-0.5 * ((np.arange(16) - centre.T[..., None]) / 2) ** 2)
    return (255 * (rows[..., :, None] * columns[..., None, :]).max(0)).astype(np.uint8)


# %%
class Distracted(gym.ObservationWrapper):
    def __init__(self, env, video, shuffled=False):
        super().__init__(env)
        self.video, self.shuffled = video, shuffled
        channels, *shape = env.observation_space.shape
        self.observation_space = gym.spaces.Box(0, 255, (channels + 1, *shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.place = None
        return super().reset(seed=seed, options=options)

    def observation(self, frame):
        jump = self.shuffled or self.place is None
        self.place = self.np_random.integers(len(self.video)) if jump else self.place + 1
        return np.concatenate([frame, self.video[None, self.place % len(self.video)]])


# %% tags=["run"]
busy_drives, busy_held = datasets(Distracted(lane(), make_video()), seed=7, count=COUNT)
busy_vision = fit_vision(busy_drives, seed=7, epochs=V_EPOCHS)
frames = busy_held.frame[0, 10:20]
back = busy_vision.decode(busy_vision.encode(frames))
rows = {"video": frames[:, 1], "video, decoded": back[:, 1]}
rows |= {"road": frames[:, 0], "road, decoded": back[:, 0]}
rows["with no video"] = vision.decode(vision.encode(frames[:, :1]))[:, 0]
rl.plots.show(
    film(rows, first=10),
    alt="The code keeps blurred blobs and the road's edges, but not the dashes.",
)

# %%
print(f"{'':26}  road kept   M's loss   R² for the speed, by seed")
for arm in models.arms:
    kept, loss = models.scores(arm).mean(), models.scores(arm, "M's loss").mean()
    speeds = " ".join(f"{x:z5.2f}" for x in models.scores(arm, "memory"))
    print(f"{arm:26}  {kept:9.2f}  {loss:9.1f}   {speeds}")
print("Road kept:", models.compare("clear", "ordered video"))
print("Road kept:", models.compare("ordered video", "shuffled video"))
print("M's loss: ", models.compare("shuffled video", "ordered video", "M's loss"))


# %% [markdown]
# The video takes its share of the code. In the stored seeds, the share of the road's variance that the
# code keeps falls from 0.94 to 0.78, and the picture shows what goes first: the dashes, which are few
# pixels. They were the clearest sign of the speed, and the probe now finds nothing. A code of 24 entries
# brings the road back to 0.88, but not the speed. (M's loss then sums over three times as many entries,
# so do not compare it with the others.)
#
# Ordered or shuffled makes no clear difference to V, which sees one frame at a time. It matters to M, whose
# loss is over 10 nats higher for the shuffled video. With the ordered one, M's loss is as low as with no
# video at all. So a good loss does not show that a model has learned what *you* need. It may be predicting
# the blobs.
#
# ## Break it
#
# ### Predict the wrong step
#
# Slip by one index, so that M's target is the code that it has just read. **Predict first.** Will its
# loss be higher or lower? What will the probe find?


# %%
class Copying(Memory):
    def loss(self, rows):
        mean, log_std, action = rows
        code = sample_code(mean, log_std, torch.randn_like(mean))
        return mixture_loss(*self.mixture(self(code, action)[:, 1:]), code[:, :-1]).mean(1)


# %% tags=["run"]
copying, copied = fit_memory(vision, drives, held, seed=7, epochs=M_EPOCHS, kind=Copying)
for name, model, losses in (("next code", memory, history), ("same code", copying, copied)):
    score = probes(vision, model, drives, held, seed=7)["memory"]
    print(f"{name}: held-out loss {losses['held_out_loss'].values[-1]:5.1f}, R² {score:z.2f}")


# %% [markdown]
# <details><summary>What happened</summary>
#
# The loss is far lower, and most of the speed is gone. To copy its input, M needs no past. In the stored
# seeds the loss is −25 and the probe scores 0.16, little more than on an untrained LSTM. A loss that looks
# too good is a reason to check the indices.
#
# </details>
#
# ### Change the driver
#
# This driver keeps further left the faster it goes. V and the camera are the same as before.
# **Predict first.** What will the probe read from one frame's code?


# %%
def overtaker(state, continuous):
    aim = 0.25 * (state[3] - 7)  # metres to the left of the centre line
    return driver(state - [0, aim, 0, 0, 0, 0], continuous)


# %% tags=["run"]
leaky = datasets(lane(), seed=7, count=COUNT, steer=overtaker)
for name, score in probes(vision, memory, *leaky, seed=7).items():
    print(f"{name:23} R² {score:z5.2f}, where it was {found[name]:z5.2f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# One frame now gives away much of the speed, on held-out drives too: 0.42 in the stored seeds. Nothing in
# a frame moves. The probe reads where the car is, and this driver has tied that to the speed. A probe finds
# what goes with a fact *in your data*, whatever the cause. That is why the main result needed its controls.
#
# </details>
#
# ## Questions
#
# **1.** Why can the memory know nothing of the speed at step 1, and something at step 2?
#
# <details><summary>Answer</summary>
#
# $h_1$ has read only $z_0$, and $h_2$ is the first to have read two frames. The controller is a step
# ahead of that, since it gets $z_t$ beside $h_t$.
#
# </details>
#
# **2.** The dashes repeat every 4 m. What if cars could go at up to 50 m/s?
#
# <details><summary>Answer</summary>
#
# At 45 m/s the car moves 4.5 m between frames, which the dashes cannot tell from 0.5 m, or 5 m/s. M
# would have to use the bends and the response to steering. A memory can hold only what the frames show.
#
# </details>
#
# **3.** Two futures have the codes (−1, −1) and (+1, +1). What else will M dream?
#
# <details><summary>Answer</summary>
#
# (−1, +1) and (+1, −1), half of the time. Each entry has its own mixture and chooses its own component.
# To tie them, give the whole code one set of weights, and sum the entries' log-densities *before* the
# `logsumexp`.
#
# </details>
#
# **4.** What would it take to train the controller in the dream alone? Which τ would you use?
#
# <details><summary>Answer</summary>
#
# M must also predict the reward and the end of an episode, and then it can be wrapped as an env. A cold
# dream has the lowest error, but it is a poor teacher: it leaves out whatever is unlikely, and a policy
# learns to count on that. The paper trains a Doom agent in a dream at $\tau = 1.15$, a little more
# uncertain than the model itself, to make the model's flaws harder to exploit.
#
# </details>
#
# ## References
#
# - Ha and Schmidhuber (2018). [World Models](https://worldmodels.github.io). V, M and the controller. On
#   a car-racing task, the code alone scores 632, or 788 with a hidden layer, and code and memory 906.
# - Kingma and Welling (2014). [Auto-Encoding Variational Bayes](https://arxiv.org/abs/1312.6114). The
#   bound, and the draw that gradients can pass through.
# - Zhang, McAllister, Calandra, Gal and Levine (2021). [Learning Invariant Representations for
#   Reinforcement Learning without Reconstruction](https://arxiv.org/abs/2006.10742). Codes that are
#   trained to keep only what matters to the task, so that distractors cost less.
