# %% [markdown]
# # 25 · Residuals and perception
#
# A policy that was trained in a simulator meets two troubles on a real robot. The robot is not quite
# the one that was simulated, so the policy's actions are a little wrong. And nobody hands it the state:
# where the simulator said "the target is here", there is only a camera. **Can we mend both, without
# touching the policy?**
#
# We put one network after it, to correct its actions, and one before it, to supply its inputs. By the
# end you will be able to
#
# - train a correction on top of a frozen policy, and stack a second on the first;
# - say when that is better than training again, and when it is not;
# - fit a network that finds objects in a picture, to a fraction of a pixel;
# - turn its output into the state that a policy expects, and tell which errors cancel.
#
# You need chapters 00 to 06, above all PPO and its normaliser. Chapter 15 explains convolutions.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" to run every cell in a few seconds

# %%
import copy
import dataclasses
import math

import torch
from rlbook.envs.tasks.reacher import GAP, NEAR, PIXEL, TIP, VIEW
from rlbook.schedules import Linear
from torch import nn

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## A sag by hand
#
# A cart on a rail should stand at $x = 0$. A push $a$, on $[-1, 1]$, moves it by $a / 2$. The policy
# $a = -x$ halves the error at each step, and is all that we need.
#
# Now tilt the rail, so that a load of 0.3 works against the push: $x' = x + (a - 0.3) / 2$. The cart
# rests where $a = 0.3$, and the policy pushes that hard only at $x = -0.3$. It still does most of the
# job, but it **sags**. The mend is small: keep the policy, and add 0.3 to whatever it says.
#
# | policy | start | step 1 | step 2 | step 3 | at rest |
# |---|---|---|---|---|---|
# | $a = -x$ | −0.6 | −0.45 | −0.375 | −0.3375 | −0.3 |
# | $a = -x + 0.3$ | −0.6 | −0.3 | −0.15 | −0.075 | 0 |
#
# ## The residual policy
#
# Call the policy that we have the **base**, $\pi_0$. A **residual** is a second policy $f_\theta$,
# whose output is a **correction** to the base's action, as chapter 15's residual block corrects its
# input:
#
# $$a = \pi_0(s) + c, \qquad c \sim f_\theta(\cdot \mid s).$$
#
# The base never changes, so we may count it as part of the env. That gives a new task, with the same
# states and rewards, whose action is $c$ and whose moves are
#
# $$P_0(s' \mid s, c) = P\big(s' \mid s, \pi_0(s) + c\big).$$
#
# It is an ordinary task, and any method of this book can learn it. No gradient passes through the base,
# which may thus be a network, a planner, or a program that you cannot read.
#
# Motors have limits, and the order of clipping matters. A Gaussian policy that wants a full push may
# well ask for 2.5. Add a correction of −0.4 to that, and the motor still gets 1: the correction has no
# effect, and so nothing to learn from. Clip the base first, and the motor gets 0.6:
#
# $$a = \operatorname{clip}\big(\operatorname{clip}(\pi_0(s)) + c\big), \quad \text{both to } [-1, 1].$$
#
# ### Write it: `corrected_action`


# %%
def corrected_action(base_action, correction):
    """The action [..., A] for the motors, from two tensors of that shape."""
    # BEGIN SOLUTION
    return (base_action.clamp(-1, 1) + correction).clamp(-1, 1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(corrected_action)

# %% [markdown]
# Here is the cart, with the base $a = -kx$. The number $k$ is its **gain**. **Move the sliders to answer
# this:** can a higher gain remove the sag, with no correction?


# %%
def cart(gain, correction, steps=20):
    path = [torch.tensor(-0.6)]
    for _ in range(steps):
        path.append(path[-1] + (corrected_action(-gain * path[-1], correction) - 0.3) / 2)
    return torch.stack(path)


def draw_cart(gain=1.0, correction=0.2):
    ax = rl.plots.axes("step", "position x")
    ax.axhline(0, color=rl.plots.GREY, linewidth=1)
    ax.plot(cart(gain, 0.0), "o-", label="base")
    ax.plot(cart(gain, correction), "^--", label="base + correction")
    ax.set(ylim=(-0.7, 0.5), xticks=range(0, 21, 5))
    return ax


rl.slider(
    draw_cart,
    gain=(0.5, 5.0, 0.5),
    correction=(0.0, 0.6, 0.05),
    alt="The base comes to rest below 0. With a correction, the cart rests closer to it.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# No. The cart rests at $(c - 0.3) / k$, so a higher gain only shrinks the sag. Each step multiplies the
# distance from that place by $1 - k / 2$, and from $k = 4$ on the cart swings for ever. A correction of
# 0.3 is right for every gain below that.
#
# </details>
#
# ## An arm on a table
#
# `Reacher` is an arm with two links of half a metre, and a motor at the shoulder and at the elbow. It
# must bring its tip to a target, and hold it there. Each of an episode's 40 steps pays
# $\exp(-d / 0.1)$ at a distance of $d$ metres, so being 7 cm off halves the pay. The state is
#
# | entries | 0, 1 | 2, 3 | `TIP` = 4, 5 | `GAP` = 6, 7 |
# |---|---|---|---|---|
# | hold | the joints' angles | their speeds | the tip's x and y | the **gap**: the target minus the tip |
#
# Our base is a stored PPO agent, trained for 200,000 steps on a level table. We tilt the table by 25°.
# `returns` evaluates an agent on an arm with the flaws that we name.

# %%
TASK, TILTED = "rlbook/Reacher-v0", {"tilt": 25}
EPISODES = chapter.size(100, quick=2)


def returns(agent, seed, episodes, **flaws):
    env = rl.make(TASK, min(episodes, 50), **flaws)
    return rl.evaluate(agent, env, episodes, seed=1000 + seed).returns


def report(name, agent, **flaws):
    print(f"{name:42} {returns(agent, 7, EPISODES, **flaws).mean():5.1f}")


# %%
base = rl.course.expert("25_base")
report("base, level table", base)
report("base, tilted table", base, **TILTED)
report("no training, tilted table", rl.PPO(rl.make(TASK), seed=7), **TILTED)
rl.play(base, rl.make(TASK, **TILTED), seed=3, max_steps=chapter.size(40, quick=2))

# %% [markdown]
# The base is good but flawed. It goes the right way, and then hangs a little downhill of the target.
#
# ## Start as the base
#
# A new network has random outputs, and adding those to a good policy makes it worse. We want the mean
# correction to start at exactly 0 in every state. It is enough to zero the last layer. For an output
# $W h + b$, the gradient of $W$ is proportional to the hidden features $h$, which are not 0. So $W$ moves
# at the first step, and from then on the layers before it get a gradient too.
#
# ### Write it: `zero_last_layer`
#
# The network's linear layers are in the list `network.layers`. An optimiser already holds their
# parameters, so change them in place.


# %%
def zero_last_layer(network):
    """Make an rl.nets.MLP give 0 for every input, and leave it able to learn."""
    # BEGIN SOLUTION
    for parameter in network.layers[-1].parameters():
        nn.init.zeros_(parameter)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(zero_last_layer)

# %% [markdown]
# The residual is a PPO agent that holds its base. Three things need care.
#
# - **PPO must learn from the correction,** since that is what it drew. `act` sends the sum to the env,
#   and stores the correction among the batch's extras. `update` puts it in the action's place.
# - **The base acts greedily.** The residual does the exploring, with a deviation that starts at 0.25.
# - **Each keeps its own normaliser.** The base gets the raw observation, and standardises it by the
#   statistics that it was trained with. `rl.train` moves only those of the agent that it is given.
#
# PPO's optimiser is built before the base is attached, so it holds none of the base's weights.


# %%
class Residual(rl.PPO):
    def __init__(self, env, base, std=0.25, **options):
        super().__init__(env, **options)
        self.base = base
        zero_last_layer(self.model.actor)
        nn.init.constant_(self.model.log_std, math.log(std))

    def act(self, obs, memory=None, *, explore=True):
        base_action = self.base.act(obs, None, explore=False)[0]
        correction = super().act(obs, None, explore=explore)[0]
        return corrected_action(base_action, correction), None, {"correction": correction}

    def update(self, batch):
        return super().update(dataclasses.replace(batch, action=batch.extras["correction"]))


STEPS = 32_000
SETTINGS = {"gamma": 0.95, "lam": 0.9, "horizon": 40, "epochs": 6, "lr": Linear(5e-3, 0, STEPS)}
SETTINGS |= {"minibatch_size": 256, "initial_log_std": 0.0, "target_kl": None}  # plain PPO

# %% [markdown]
# Before training, the residual should earn just what its base does, in every episode. Then it gets
# 32,000 steps on the tilted table, about a sixth of what the base had. The bands are five stored seeds,
# of a residual and of a new PPO agent that learns **from scratch**.

# %% tags=["run"]
study, steps = rl.course.stored("25_residual"), chapter.size(STEPS, quick=640)
env, before = rl.make(TASK, 16, **TILTED), copy.deepcopy(base.state_dict())
first = Residual(env, base, seed=7, **SETTINGS)
alike = returns(first, 7, EPISODES, **TILTED) == returns(base, 7, EPISODES, **TILTED)
print("The new residual acts as its base:", alike.all())
history = rl.train(first, env, steps, watch=[rl.plots.Live(study=study, arms=study.arms[:2])])


# %%
def unchanged(agent, before):
    return all(torch.equal(tensor, before[name]) for name, tensor in agent.state_dict().items())


print("The base's weights and statistics are unchanged:", unchanged(first.base, before))
chapter.expect(
    "Gain over the base",
    (returns(first, 7, EPISODES, **TILTED) - returns(base, 7, EPISODES, **TILTED)).mean(),
    at_least=1.0,
    otherwise="Train again with another seed, and see whether the curve leaves the band.",
)

# %% [markdown]
# The residual's curve starts above 20, since the base already does most of the job. The agent from
# scratch needs nearly the whole budget to get that far. On a real robot, those early episodes are spent
# flailing.
#
# What did the residual mend? The next figure follows the distance to the target through an episode, on
# a log scale. On the tilted table, the base comes to rest about a centimetre off, and the residual
# removes most of that sag. Both arrive later than the base does on a level table.

# %%
ax = rl.plots.axes("step", "median distance to the target (cm)")
for name, agent, flaws, style in (
    ("residual, tilted", first, TILTED, "-"),
    ("base, tilted", base, TILTED, "--"),
    ("base, level", base, {}, ":"),
):
    runner = rl.Runner(rl.make(TASK, EPISODES, **flaws), seed=7)
    distance = -NEAR * runner.collect(agent.act, 40, explore=False).reward.log()
    ax.semilogy(range(1, 41), 100 * distance.median(1).values, style, label=name)
ax.yaxis.set_major_formatter("{x:g}")
rl.plots.show(ax, alt="On the tilted table the base stops short, and the residual gets closer.")

# %% [markdown]
# ### Against the other ways
#
# There is a third way to use 32,000 steps. **Fine-tuning** copies the base, and trains the copy's own
# weights further. Each of the three got the best of the same six settings, tried on two other seeds: a
# learning rate of 0.0015 or 0.005, and a first deviation of 0.25, 0.5 or 1. All seeds share the one
# stored base, whose scores differ only by the episodes that it meets.

# %%
ax = rl.plots.scores(study, ax=rl.plots.axes("policy (a dot per seed)", "return, tilted table"))
rl.plots.show(ax, alt="The residual and fine-tuning lie above the other two.")
for other in ("base", "scratch", "fine-tuned"):
    print(study.compare("residual", other))

# %% [markdown]
# The residual beats its base, with 26.4 against 23.9. It also beats learning from scratch, which reaches
# 22.1 on this budget. That is a head start and no more: the base itself was learned from scratch, with
# more steps.
#
# Fine-tuning reaches 26.7, and five seeds cannot tell it from the residual. So if the base is a network
# that you may change, the return gives no reason here to prefer a residual. Its merits lie elsewhere.
# It works on any base, and it leaves that base intact: take the correction off, and you have the old
# policy back, bit for bit.
#
# ## Stack another
#
# Time passes, and the arm is serviced. Now both joint sensors read 0.06 radians too high, which is about
# 3°. The tip in the state is worked out from those readings, so the arm believes that it is on the target
# when it is some centimetres off. The table is still tilted.
#
# A `Residual` is an agent like any other, so it can be the base of the next:
#
# $$a = \operatorname{clip}\Big(\operatorname{clip}\big(\operatorname{clip}(\pi_0(s)) + f_1(s)\big) +
# c\Big), \qquad c \sim f_2(\cdot \mid s).$$
#
# Here $f_1(s)$ is the first residual's mean, since a base acts greedily. That takes no new code. The
# **stack** has three levels, and each has a normaliser of its own.

# %% tags=["run"]
MISREAD = {"offset": (0.06, 0.06)}
WORN = TILTED | MISREAD
env, before = rl.make(TASK, 16, **WORN), copy.deepcopy(first.state_dict())
second = Residual(env, first, seed=8, **SETTINGS)
rl.train(second, env, steps)
print("Both lower levels are unchanged:", unchanged(second.base, before))
for name, level in (("base", base), ("+ first", first), ("+ second", second)):
    mean_gap = ", ".join(f"{100 * x:+.1f}" for x in level.obs_moments.mean[GAP])
    report(f"{name:8}  (its mean gap: {mean_gap} cm)", level, **WORN)

# %% [markdown]
# Each row is the stack up to that level, on the worn arm. The mean gap comes from that level's
# normaliser, and the three differ: each remembers the arm that it was trained on.
#
# The stored study repeats this for five seeds. It also tries throwing the first residual away, and
# spending the same 32,000 steps on a new one, directly on the base.

# %%
stack = rl.course.stored("25_stack")
ax = rl.plots.scores(stack, ax=rl.plots.axes("policy (a dot per seed)", "return, worn arm"))
rl.plots.show(ax, alt="On the worn arm, both new residuals lie above the old.")
for other in ("first only", "replaced"):
    print(stack.compare("stacked", other))

# %% [markdown]
# The first residual was made for another flaw, and leaves the worn arm at 14.9. The second lifts it to
# 18.9. One new residual on the base reaches 17.8, and the difference from the stack is not clear.
# Stacking keeps the earlier work, at the price of one more network to run at each step.
#
# Neither comes near the 26.4 that we had before the sensors went wrong. This flaw is in the base's
# *input*. The base pulls firmly towards the wrong place, and a correction must work against that pull.
# It would be better to mend the input, and a camera can do that.
#
# ## From a picture to a state
#
# So far the simulator has told the policy where the target is. Joint sensors cannot know that. With
# `camera=True` the env adds a picture of 24 × 32 pixels, each 7.5 cm wide. That is coarse: to be one
# pixel off would cost more than half of the pay.
#
# We could train a new policy on pixels, as in chapter 15. But we have a policy, and lack only a few
# numbers. A **pose estimator** is a network that finds them in the picture. Ours finds two points, the
# tip and the target. The simulator knows the right answer for every picture, so this is supervised
# learning, with no rewards and no exploring. Episodes of one step give a new pose for each picture.


# %%
def labelled(obs):
    """Pictures [N, 3, H, W] and the true points [N, 2, 2] in them: the tip, then the target."""
    image, state = obs["image"].flatten(0, 1), obs["state"].flatten(0, 1)
    return image, torch.stack([state[:, TIP], state[:, TIP] + state[:, GAP]], 1)


def random_poses(count, seed):
    env = rl.make(TASK, 20, camera=True, max_steps=1)
    batch = rl.Runner(env, seed=seed).collect(rl.RandomAgent(env, seed=seed).act, count // 20)
    return labelled(batch.obs)


def draw_picture(ax, image):
    ax.imshow(image.permute(1, 2, 0), extent=VIEW)
    ax.grid(False)


# %%
data, held_out = random_poses(chapter.size(2000, quick=60), seed=7), random_poses(200, seed=8)
axes = rl.plots.panels(*[("x (m)", "y (m)")] * 3, size=(9.6, 2.6))
for ax, image in zip(axes, data[0], strict=False):
    draw_picture(ax, image)
rl.plots.show(
    axes, alt="Three coarse pictures of a blue arm with a green tip, and an orange target."
)

# %% [markdown]
# The tip is green and the target orange. A pixel on an edge has a mixed colour, so a picture holds more
# than whole pixels can say.
#
# ### Where, in the picture?
#
# Convolutions are good at saying how much each pixel looks like a target. Such a grid of scores $z$ is a
# **heat map**. Taking its best pixel would give no gradient, and nothing finer than a pixel. The
# **spatial softmax** turns the scores into chances, and takes the mean place:
#
# $$p_{ij} = \frac{e^{z_{ij}}}{\sum_{i'j'} e^{z_{i'j'}}}, \qquad
# u = \sum_{ij} p_{ij} \frac{j + \frac12}{W}, \qquad v = \sum_{ij} p_{ij} \frac{i + \frac12}{H}.$$
#
# Here $i$ counts the $H$ rows from the top, and $j$ the $W$ columns from the left, both from 0. Take a map
# of 2 × 2 whose top right score is $\ln 5$, and the rest 0. That pixel has the chance $\frac58$ and the
# others $\frac18$ each. So $u = \frac28 \cdot 0.25 + \frac68 \cdot 0.75 = 0.625$, and $v = 0.375$.
#
# ### Write it: `spatial_softmax`
#
# Use torch's `softmax` for the chances. Written out, $e^z$ overflows in float32 from $z = 89$.


# %%
def spatial_softmax(maps):
    """The place (u, v) on [0, 1] of each heat map: [N, K, H, W] to [N, K, 2]."""
    # BEGIN SOLUTION
    chances = maps.flatten(-2).softmax(-1).reshape(maps.shape)
    down, across = ((torch.arange(size) + 0.5) / size for size in maps.shape[-2:])
    return torch.stack([chances.sum(-2) @ across, chances.sum(-1) @ down], -1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(spatial_softmax)

# %% [markdown]
# ### Where, on the table?
#
# The policy wants metres, so the place must be **rescaled**. `VIEW` gives the edges of the picture on the
# table: left −1.2, right 1.2, bottom −0.6 and top 1.2. Mind that $v$ runs down and $y$ runs up. The place
# above becomes $x = -1.2 + 0.625 \cdot 2.4 = 0.3$ and $y = 1.2 - 0.375 \cdot 1.8 = 0.525$.
#
# ### Write it: `to_metres`


# %%
def to_metres(places, view):
    """Points (x, y) [..., 2], from places (u, v) [..., 2] and view = (left, right, bottom, top)."""
    # BEGIN SOLUTION
    (u, v), (left, right, bottom, top) = places.unbind(-1), view
    return torch.stack([left + u * (right - left), top - v * (top - bottom)], -1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(to_metres)

# %% [markdown]
# A picture's loss is the distance from each estimated point to the true one, averaged over the $K$
# points. We do not square it. So it reads in metres, and its gradient does not fade as the errors get
# small. If the tip is off by $(0.3, -0.4)$ and the target by $(0, 0.1)$, it is $(0.5 + 0.1) / 2 = 0.3$.
#
# ### Write it: `pose_loss`


# %%
def pose_loss(estimate, truth):
    """One loss per picture [N], from two sets of points [N, K, 2]."""
    # BEGIN SOLUTION
    return (estimate - truth).norm(dim=-1).mean(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(pose_loss)

# %% [markdown]
# The estimator is two convolutions and your functions, with 370 weights in all. It reads how dark each
# colour is, so that the white table is 0, like the padding round the picture. `rl.fit` takes any module
# with a method `loss`, and lowers its mean over shuffled minibatches.


# %%
class PoseEstimator(nn.Module):
    def __init__(self, seed):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.hidden, self.scores = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 2, 3, padding=1)

    def heat_maps(self, image):
        return self.scores(self.hidden(1 - image / 255).relu())

    def forward(self, image):
        return to_metres(spatial_softmax(self.heat_maps(image)), VIEW)

    def loss(self, rows):
        image, truth = rows
        return pose_loss(self(image), truth)


FIT = {"epochs": 10, "minibatch_size": 32, "lr": Linear(3e-2, 0, 630)}

# %% tags=["run"]
estimator = PoseEstimator(seed=7)
losses = rl.fit(estimator, data, **FIT, held_out=held_out, seed=7)
ax = rl.plots.axes("gradient steps", "mean error (cm)")
for name, label, style in (("loss", "training", "o-"), ("held_out_loss", "held out", "^--")):
    ax.semilogy(losses[name].steps, 100 * losses[name].values, style, label=label)
ax.axhline(100 * PIXEL, color=rl.plots.GREY, linestyle=":", label="one pixel")
ax.set_yticks([0.1, 0.3, 1, 3, 10])
ax.yaxis.set_major_formatter("{x:g}")
rl.plots.show(
    ax, alt="The error falls far below one pixel, on training and held-out pictures alike."
)

# %%
chapter.expect(
    "Error on held-out pictures, in cm",
    100 * losses["held_out_loss"].values[-1],
    at_most=1.0,
    otherwise="One heat map may have settled on the wrong object. Fit again with another seed.",
)

# %% [markdown]
# On pictures that it has not trained on, the estimator is right to a millimetre or two, where a pixel is
# 75 mm. (An epoch's training error is a mean over weights that were still improving, so it starts
# higher.)
#
# ## Fill in the state
#
# The policy does not read the target's position. It reads the gap, which is **relative** to the tip. So
# the last step writes a point into chosen entries of the state, after subtracting the entries that are its
# origin. With the tip at $(0.2, 0.5)$ and the target seen at $(0.3, 0.1)$, the gap is $(0.1, -0.4)$.
#
# ### Write it: `fill_in`


# %%
def fill_in(state, entries, point, origin):
    """A copy of state [..., S] with point [..., 2] in `entries`, a list of two indices.

    If `origin` is such a list too, the point is made relative to those entries. It may be None.
    """
    # BEGIN SOLUTION
    filled = state.clone()
    filled[..., entries] = point if origin is None else point - state[..., origin]
    return filled
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(fill_in)

# %% [markdown]
# `Seeing` puts the estimator in front of any policy. The gap is always overwritten, so the true target
# never reaches the policy. The tip may come from the joint sensors, as before, or from the camera too.


# %%
class Seeing(rl.Agent):
    def __init__(self, policy, estimator, see_tip=False):
        super().__init__(rl.make(TASK, camera=True), seed=0, normalize_obs=False)
        self.policy, self.estimator, self.see_tip = policy, estimator, see_tip

    @torch.no_grad()
    def perceive(self, obs):
        tip, target = self.estimator(obs["image"]).unbind(1)
        state = fill_in(obs["state"], TIP, tip, None) if self.see_tip else obs["state"]
        return fill_in(state, GAP, target, TIP)

    def act(self, obs, memory, *, explore):
        return self.policy.act(self.perceive(obs), None, explore=False)[0], None


def driven(agent, episodes, seed):
    runner = rl.Runner(rl.make(TASK, episodes, camera=True), seed=seed)
    return labelled(runner.collect(agent.act, 40, explore=False).obs)


# %% [markdown]
# Now the base drives by the camera, on the level table. The left panel holds the estimated gap against the
# true one, at every step of some episodes. The right one shows each point's error, by how far the tip was
# from the target.

# %% tags=["run"]
images, truth = driven(Seeing(base, estimator, see_tip=True), chapter.size(20, quick=1), seed=9)
estimate = estimator(images).detach()
gap, seen_gap = (100 * (points[:, 1] - points[:, 0]) for points in (truth, estimate))
left, right = rl.plots.panels(
    ("true gap (cm)", "estimated gap (cm)"), ("distance from tip to target (cm)", "error (cm)")
)
for k, marker in enumerate("ox"):
    look = {"fillstyle": "none", "markersize": 4, "alpha": 0.6}
    left.plot(gap[:, k], seen_gap[:, k], marker, label="xy"[k], **look)
    error = 100 * (estimate - truth)[:, k].norm(dim=-1)
    look |= {"label": ("tip", "target")[k], "color": rl.plots.COLORS[2 + k]}
    right.semilogx(gap.norm(dim=-1), error, marker, **look)
right.xaxis.set_major_formatter("{x:g}")
rl.plots.show(left, alt="The estimates lie on the diagonal. Errors are largest near the target.")

# %% [markdown]
# At the scale of the table, the estimates lie on the diagonal. The right panel shows where they are
# weakest: close to the target, where the two shapes overlap. That is rare among random poses, and it is
# where a good policy spends most of its time. So measure an estimator on the states that the policy
# visits.
#
# The next figure steps through the first of those episodes. **Move the slider to answer this:** when
# the tip arrives, it hides the middle of the target. Does the target's heat map lose it?


# %%
def draw_seeing(step=20):
    axes = rl.plots.panels(
        *[("x (m)", "y (m)", name) for name in ("camera", "tip's chances", "target's chances")],
        size=(9.6, 3.2),
    )
    row = step * len(images) // 40
    draw_picture(axes[0], images[row])
    for k, scores in enumerate(estimator.heat_maps(images[row]).detach()):
        ax, (x, y) = axes[1 + k], truth[row, k].tolist()
        ax.imshow(scores.flatten().softmax(0).view_as(scores), extent=VIEW, cmap="Greys", vmax=0.8)
        ax.plot(x, y, "o", color=rl.plots.COLORS[5], fillstyle="none", markersize=11, label="true")
        ax.plot(*estimate[row, k], "+", color=rl.plots.COLORS[1], markersize=9, label="estimated")
        ax.set(xlim=(x - 0.3, x + 0.3), ylim=(y - 0.225, y + 0.225))
        ax.grid(False)
    return axes


rl.slider(draw_seeing, step=(0, 39, 1), alt="A picture, and close views of its two heat maps.")

# %% [markdown]
# <details><summary>Answer</summary>
#
# No. The convolutions also read the pixels around each one, and a rim of orange is enough. Notice too
# that each map shares its chances among a few neighbouring pixels. As a point moves, the shares change
# smoothly, and so the mean follows it between the pixels' middles.
#
# </details>
#
# What counts in the end is the return. Here is the same policy on the same episodes, with the true state
# and with each estimate. Below your run are the five seeds of a stored study, each with its own pictures
# and estimator.

# %% tags=["run"]
eyes = {
    "true state": base,
    "target seen": Seeing(base, estimator),
    "both seen": Seeing(base, estimator, see_tip=True),
}
for name, agent in eyes.items():
    report(name, agent, camera=agent is not base)
sight = rl.course.stored("25_perception")
for name in eyes:
    print(f"{name:12} stored seeds:", sight.scores(metric=f"sound, {name}").round(1))
for name in ("random poses", "driving"):
    print(f"Stored error, {name}: {100 * sight.scores(metric=f'error, {name}').mean():.2f} cm")

# %% [markdown]
# The policy was never trained with a camera, and keeps nearly all of its return: 29.9 with the target
# seen and 29.5 with both points seen, against 30.5 on the true state. The drop is small, but five seeds
# do show it. And the estimator's error while the policy drives is twice its error on random poses.
#
# ## Break it
#
# ### Keep the weights, and lose the statistics
#
# It is tempting to think that a frozen policy is its weights. Here the base keeps every weight, but
# standardises by the statistics of a new agent, as it would if a stack had only one normaliser, at the
# top. **Predict first.** A new normaliser has mean 0 and variance 1, and the state's entries are of about
# that size. Will it matter?

# %% tags=["run"]
shared = Residual(env, copy.deepcopy(base), seed=7, **SETTINGS)
report("a new residual, on the level table", shared)
shared.base.obs_moments = shared.obs_moments
report("the same, with one normaliser for both", shared)
print("The deviations that the base expects:", base.obs_moments.var.sqrt().numpy().round(2))

# %% [markdown]
# <details><summary>What happened</summary>
#
# The return halves, with not one weight changed. The gap's deviations were 0.25 and 0.12, so the base
# now sees its errors at a quarter and an eighth of their size. The angles are shifted too. Training
# would move a shared normaliser towards better values, but then the base would keep changing under the
# residual. A frozen policy is its weights *and* its statistics.
#
# </details>
#
# ### Knock the camera
#
# Someone moves the camera 10 cm sideways, and nobody fits the estimator again. **Predict first.** Which
# suffers more: the agent that takes one point from the camera, or the one that takes both? And which copes
# with the joint sensors that read too high?

# %% tags=["run"]
FAULTS = {"sound": {}, "camera moved": {"camera_shift": (0.1, 0.0)}, "joints misread": MISREAD}
ax = rl.plots.axes("", "return (bars: your run; dots: stored seeds)", size=(7.2, 3.6))
looks = (-0.27, ""), (0, "//"), (0.27, "x")
for (shift, hatch), (name, agent) in zip(looks, eyes.items(), strict=True):
    own = [
        returns(agent, 7, EPISODES, camera=agent is not base, **x).mean() for x in FAULTS.values()
    ]
    label = "state from the env" if agent is base else name
    ax.bar(torch.arange(3) + shift, own, 0.25, label=label, hatch=hatch)
    for place, fault in enumerate(FAULTS):
        seeds = sight.scores(metric=f"{fault}, {name}")
        ax.plot(place + shift + torch.linspace(-0.07, 0.07, len(seeds)), seeds, "k.")
ax.set(xticks=range(3), xticklabels=list(FAULTS), ylim=(0, 42))
ax.legend(ncols=3, fontsize=9, loc="upper center")
rl.plots.show(ax, alt="Either fault ruins the agent that sees only the target, but not the other.")

# %% [markdown]
# <details><summary>What happened</summary>
#
# The agent that trusts the camera *more* suffers less. In the stored study, the moved camera takes the
# agent that sees only the target from 29.9 to 12.6. The one that sees both points keeps 29.3. Both of
# its points are 10 cm off in the same direction, so their difference is still right, and it is mainly
# by the gap that the policy steers.
#
# The joint sensors tell the same story. A gap from the camera's target to the joints' tip holds all of
# their error, and earns 16.5. With both points seen, the return is 29.5. An error that two points share
# cancels in their difference, so take both from the same sensor. A camera that was turned or zoomed
# would still distort the gap.
#
# </details>
#
# So each flaw has its own mend. Here is the worn arm once more, with the first residual for the tilt, and
# the camera in place of the second. Neither was trained with the other.

# %% tags=["run"]
report("two residuals, worn arm", second, **WORN)
report("one residual and the camera, worn arm", Seeing(first, estimator, True), camera=True, **WORN)

# %% [markdown]
# ## Questions
#
# **1.** Why not zero *every* layer of the residual?
#
# <details><summary>Answer</summary>
#
# The hidden features would be $\tanh 0 = 0$, so the last weights would get no gradient. While those are 0,
# no earlier layer gets one. Only the last bias could learn, and the correction would be the same in every
# state. That would do for the cart, but the torque that holds up an arm depends on its pose.
#
# </details>
#
# **2.** The base was trained with another reward, and you have only a program that gives its actions. Which
# of fine-tuning and a residual is still open to you?
#
# <details><summary>Answer</summary>
#
# The residual. It uses neither the base's weights nor its critic, and learns its own values from the new
# reward. To fine-tune, you would first have to clone the program into a network, as in chapter 21.
#
# </details>
#
# **3.** Is a residual safe to train on a real robot, since it starts as its base?
#
# <details><summary>Answer</summary>
#
# Only its mean starts there. Its exploring does not, and a correction of size 2 can overrule the
# base entirely. Bounding the correction keeps each action near the base's, but also bounds what can
# be mended. A new critic is a further risk, since its first advice is noise. Silver et al., who use
# DDPG, hold the residual still while the critic learns the base's values.
#
# </details>
#
# **4.** Two targets lie on the table. What does the estimator report?
#
# <details><summary>Answer</summary>
#
# A place between them, where there is nothing. The spatial softmax gives a mean, which suits a heat map with
# one peak. The spread of the chances around that mean would give the trouble away.
#
# </details>
#
# **5.** Could this estimator fill in the joints' speeds?
#
# <details><summary>Answer</summary>
#
# No. One picture looks the same at any speed. It would take two frames, as in chapter 15, or a memory, as in
# chapter 17. And differences are noisy: an error of 3 mm over a step of 0.05 s is 6 cm a second.
#
# </details>
#
# ## References
#
# - Silver, Allen, Tenenbaum and Kaelbling (2018). [Residual Policy
#   Learning](https://arxiv.org/abs/1812.06298). The residual, its task and its start at zero. Their bases
#   are hand-designed controllers and planners, and their learner is DDPG with hindsight replay. With sparse
#   rewards, they solve tasks on which learning from scratch fails.
# - Finn, Tan, Duan, Darrell, Levine and Abbeel (2015). [Deep Spatial Autoencoders for Visuomotor
#   Learning](https://arxiv.org/abs/1509.06113). Points from a spatial softmax as a robot's state, learned
#   with no labels.
# - Ren et al. (2019). [Domain Randomization for Active Pose
#   Estimation](https://arxiv.org/abs/1903.03953). A pose estimator for a real camera, trained on simulated
#   pictures whose textures and lighting vary. Our pictures are far cleaner than a real camera's.
