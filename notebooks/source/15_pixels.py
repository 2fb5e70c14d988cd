# %% [markdown]
# # 15 · Learning from pixels
#
# So far a task has handed us a few well-chosen numbers: a position, an angle, a speed. A camera or
# a video game hands us a picture. It is large, it shows no speeds, and it has so much detail that a
# network can memorise each training scene. **How does an agent learn from pictures, and how do we
# know that it has learned more than those pictures?**
#
# PPO itself will not change by a line. All the work goes into a wrapper around the env, and into
# the first layers of the network. By the end you will be able to
#
# - build a small convolutional network, and the deeper residual one of IMPALA;
# - measure the generalisation gap, and close it;
# - shrink frames, and stack them so that they show motion;
# - keep stacks in a replay buffer at the cost of one frame each.
#
# You need chapters 00 to 06. Two sections also use chapter 08: its replay buffer, and its DQN.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import io

import gymnasium as gym
import numpy as np
import torch
from IPython.display import display
from PIL import Image
from torch import nn

chapter = rl.course.Budget(budget)

# %% [markdown]
# ## From a frame to an action
#
# One picture is a **frame**: an array `[H, W, 3]` with the red, green and blue **channels** of each
# pixel. Each entry is a whole number from 0 to 255, of the type `uint8`, which takes one byte.
# Frames keep that type wherever they are stored, since a `float32` takes four. The diagram follows
# a frame of an Atari video game, a standard benchmark, to the actor and the critic. We will build
# the network first, and then the wrapper: an env that holds another, and changes what passes in or
# out.

# %%
rl.course.diagram("15_pipeline")

# %% [markdown]
# ## The convolution
#
# A dense layer has a weight for each pixel. What it learns about a shape in one place tells it
# nothing about that shape in another. A **convolution** has one small **kernel** of weights, and
# applies it at every place in the image.
#
# Here is one by hand. In the diagram, lay the 2 × 2 kernel on the image's top left window, multiply
# entry by entry, and add a bias of −2. That gives $1 + 1 + 1 - 0 - 2 = 1$. No other pattern of 0s
# and 1s gives more than 0. So after a ReLU, $\max(0, \cdot)$, four weights and a bias detect this
# corner wherever it is.

# %%
rl.course.diagram("15_convolution")

# %% [markdown]
# In general, with a kernel $w$ and a bias $b$,
#
# $$y_{d, i, j} = b_d + \sum_{c} \sum_{u, v} w_{d, c, u, v} \; x_{c, \, i + u, \, j + v}.$$
#
# Here $u$ and $v$ run over the window, and $c$ over the input's channels. Each output channel $d$
# has its own kernel, and is a **feature map** of where that kernel's pattern was found. The weights
# do not depend on $i$ or $j$, so shifting the image shifts the map. That is **translation
# equivariance**.
#
# Two hyperparameters decide the size of the output. **Padding** puts $p$ zeros at each end, so that
# the window can be centred on an edge. The **stride** $s$, which is no state here, is how far the
# window moves each time.
#
# Take a side of $n$ pixels, and a window of $k$. Once padded, the side has $n + 2p$. The first
# window covers $k$ of them, and each further one needs $s$ more. A remainder too small for a move
# is left out. So the number of windows is
#
# $$\left\lfloor \frac{n + 2p - k}{s} \right\rfloor + 1.$$
#
# With $k = 3$ and $p = 1$, a side of 5 stays 5 at stride 1, and becomes 3 at stride 2.
#
# ### Write it: `output_side`


# %%
def output_side(side, kernel, stride, padding):
    """The number of places for a window along one side of an image."""
    # BEGIN SOLUTION
    return (side + 2 * padding - kernel) // stride + 1
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(output_side)

# %% [markdown]
# A **convolutional neural network** (CNN) is a few such layers, and then a dense one that puts
# their findings together. The pixels that one unit depends on are its **receptive field**. Starting
# from one pixel, each layer widens it by $k - 1$, times the product of the strides before it. Ours
# has two layers with $k = 3$, the first at stride 1, so a unit of the second sees 5 × 5 pixels.
#
# The CNN is chapter 05's torso, also called the *encoder*: the actor and the critic both read its
# output. A library agent's option `torso` takes a function that builds one from the agent's
# `spaces`. Its input is flat and already divided by 255, so ours begins by folding it back into
# `[channels, H, W]`.
#
# Each layer starts with orthogonal weights: random rows of one length, at right angles to each
# other. That length, the gain, is $\sqrt 2$, since a ReLU drops half of the signal's mean square.


# %%
def initialised(layer, gain=2**0.5):
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def small_cnn(spaces):
    channels, side, _ = shape = spaces.images[0].shape  # our images are square
    layers = [nn.Unflatten(1, shape)]
    for width, stride in [(16, 1), (32, 2)]:
        layers += [
            initialised(nn.Conv2d(channels, width, 3, stride, padding=1)),
            nn.ReLU(),
        ]
        channels, side = width, output_side(side, 3, stride, 1)
    dense = initialised(nn.Linear(channels * side * side, 128))
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())


# %% [markdown]
# ## Generalisation
#
# Until now we have tested each agent on the task that it trained on. In supervised learning that
# would be testing on the training set. To do better we need a task with many layouts, or
# **levels**, and some that are **held out** of training.
#
# `Maze` gets them by **procedural generation**: a level's number seeds the random choice of its
# walls, start and goal. The env's own seed only decides which level comes next. Reaching the goal
# within 32 steps gives a reward of 1, so the mean return is the share of episodes solved. The upper
# row shows three levels, with a disc for the walker and a triangle for the goal. Light grey cells
# are out of sight. The lower row shows what the agent gets: 9 × 9 pixels, with itself in the centre
# in magenta, the floor in blue and the goal in yellow.

# %%
titles = [f"level {level}" for level in range(3)] + ["the agent's view"] * 3
axes = rl.plots.panels(*[("", "", title) for title in titles], size=(7.5, 5.2))
for level in range(3):
    one_level = {"first_level": level, "levels": 1}
    maze = gym.make("rlbook/Maze-v0", render_mode="rgb_array", **one_level)
    view, _ = maze.reset(seed=0)
    for ax, image in zip(axes[level::3], (maze.render(), view), strict=True):
        ax.imshow(image)
        ax.set_axis_off()
rl.plots.show(axes, alt="Three mazes of 7 by 7 cells, each above the agent's view.")

# %% [markdown]
# Think of a player that keeps a table from each frame that it has met to the right move, and
# otherwise moves at random. Five levels have 31 floor cells each, so a table of at most 155 lines
# solves them all. On a new level it knows hardly a frame, and is no better than a random policy,
# which solves about one in six. A scripted policy that *reads* the frame, and follows the route to
# the goal when it can see one, solves 85% of new levels.
#
# On five levels, the reward cannot tell memorising from finding a route. So nothing stops the
# network from **overfitting**: learning what is peculiar to those five. Only held-out levels can
# show it.
#
# > **Algorithm: measuring the generalisation gap**
# >
# > 1. Choose $n$ training levels, and many held-out ones that are none of those.
# > 2. Train, drawing each episode's level from the $n$.
# > 3. Freeze the agent, and take its mean return on each of the two sets.
# > 4. The **generalisation gap** is the training score minus the held-out score.
#
# We train on levels from 0 up, and hold out a thousand from 10,000 up. We sample the policy's
# actions, since a greedy policy that once walks into a wall sees the same frame again, and walks
# into it for ever.


# %%
def held_out(agent, centred=True, episodes=300):
    unseen = rl.make(
        "rlbook/Maze-v0", n=25, first_level=10_000, levels=1000, centred=centred
    )
    result = rl.evaluate(agent, unseen, episodes, seed=agent.options.seed, explore=True)
    return {"held out": result.mean}


# %% [markdown]
# The agent is the library's PPO, as chapter 06 left it. These games are short, so γ is 0.9. Every
# pass through a CNN is costly, so we take only three epochs. Pixels and rewards are already of a
# good size, and need no running statistics.


# %%
def ppo_options(steps, entropy_weight, torso=small_cnn):
    return {
        "torso": torso,
        "hidden": (),  # the torso already ends in a dense layer
        "horizon": 16,
        "epochs": 3,
        "minibatch_size": 128,
        "lr": rl.schedules.Linear(3e-3, 0, steps),
        "gamma": 0.9,
        "lam": 0.8,
        "entropy_weight": entropy_weight,
        "normalize_obs": False,
        "scale_reward": False,
    }


# %% [markdown]
# Now train your CNN twice, for the same number of steps: on 5 levels, and on 500.

# %% tags=["run"]
study = rl.course.stored("15_maze")
maze_steps, tries = chapter.size((40_000, 300), quick=(512, 10))
walkers, mazes = {}, {}
for levels in (5, 500):
    mazes[levels] = rl.make("rlbook/Maze-v0", n=32, levels=levels)
    options = ppo_options(maze_steps, entropy_weight=0.05)
    walkers[levels] = rl.PPO(mazes[levels], seed=7, **options)
    rl.train(walkers[levels], mazes[levels], maze_steps)

own = {f"your run on {levels}": walker.history for levels, walker in walkers.items()}
ax = rl.plots.bands(study, arms=["5 levels", "50 levels", "500 levels"], own=own)
rl.plots.show(ax, alt="Training returns. The fewer the levels, the higher the curve.")

# %% [markdown]
# Ignore the spike at the start: until the first time limit, only a success can end an episode.
# Going by the rest of these curves, the fewer levels the better. Here are the same two agents on
# held-out levels, and then the second one plays five mazes that it has never seen. The animation
# shows its longest win.


# %%
def best_of_five(agent, env, **settings):
    games = [rl.play(agent, env, seed=seed, **settings) for seed in range(5)]
    print("Returns of five games:", *(f"{game.total:g}" for game in games))
    return max(games, key=lambda game: (game.total, len(game.steps)))


# %%
unseen = {n: held_out(walkers[n], episodes=tries)["held out"] for n in walkers}
print(f"Held-out levels solved after training on 5: {unseen[5]:.2f}")
chapter.expect(
    "Held-out levels solved after training on 500",
    unseen[500],
    at_least=0.4,
    otherwise="The curve should still be rising. Train again with more steps.",
)
new_mazes = rl.make("rlbook/Maze-v0", first_level=10_000, levels=1000)
best_of_five(walkers[500], new_mazes, explore=True, max_steps=chapter.size(32, quick=3))

# %% [markdown]
# Each run of the stored study has both scores. On the left is
# the training curve for one number of levels. On the right, each line joins one seed's two scores.
#
# **Move the slider to answer this:** as the training curve gets worse, what happens to the held-out
# score? At how many levels does the curve tell the truth?

# %%
MAZE_RULES = 0.85, 0.17  # the script and random moves, over 1,000 held-out episodes


def draw_gap(*arms, ax):
    for arm in arms:
        both = np.stack([study.scores(arm), study.scores(arm, "held out")])
        index = study.arms.index(arm)
        style = {"color": rl.plots.COLORS[index], "marker": "osD^vP"[index]}
        ax.plot(["training", "held out"], both, alpha=0.7, **style)[0].set_label(arm)
    script, random = MAZE_RULES
    ax.axhline(script, color=rl.plots.GREY, linestyle="--", label="script, centred")
    ax.axhline(random, color=rl.plots.GREY, linestyle=":", label="random")
    ax.set(xlabel="levels (a line per seed)", ylabel="share solved")
    ax.set(xlim=(-0.3, 1.6), ylim=(0, 1.05))


# %%
def draw_levels(levels=5):
    left, right = rl.plots.panels(("", ""), ("", ""))
    rl.plots.bands(study, arms=[f"{levels} levels"], ax=left).set_ylim(0, 1.05)
    draw_gap(f"{levels} levels", ax=right)
    return left


rl.slider(
    draw_levels,
    levels=[5, 50, 500],
    alt="A training curve, beside each seed's training score and held-out score.",
)

# %% tags=["nbval-check-output"]
print(f"{'':10}  training  held out    gap")
for arm in ("5 levels", "50 levels", "500 levels"):
    trained, tested = study.scores(arm).mean(), study.scores(arm, "held out").mean()
    print(f"{arm:10}{trained:10.2f}{tested:10.2f}{trained - tested:7.2f}")
print(study.compare("50 levels", "5 levels", "held out"))
print(study.compare("500 levels", "50 levels", "held out"))

# %% [markdown]
# <details><summary>Answer</summary>
#
# It gets better. With 5 levels the agent solves every training episode, and does no better than a
# random policy on new levels: it might as well be the table. With 50, it solves about four fifths
# of its own and half of the new ones. With 500 the two scores agree, at about 0.6. **The agent with
# the worst training curve is the best**, and only its curve tells the truth.
#
# A gap of zero does not mean that the task is solved. The script does far better. It means that
# whatever was learned in these 40,000 steps carries over, and longer training may open a gap again.
#
# </details>
#
# Cobbe et al. (2020) ran this experiment on sixteen games, at 200 million steps a run. Their agents
# overfitted small sets of levels in almost every game, and some needed 10,000 levels to close the
# gap. So 500 is no general rule. The rule is to hold some levels out.
#
# ## A deeper torso
#
# Cobbe et al. also found that larger networks learned from fewer steps, and generalised better. The
# usual larger torso is that of the agent **IMPALA** (Espeholt et al. 2018), with fifteen
# convolutions.
#
# A plain chain of that length is hard to train, since the gradient is multiplied by each layer's
# derivative in turn, and may vanish. A **residual block** learns a correction $f$ to its input
# instead:
#
# $$y = x + f(x), \qquad \frac{\partial y}{\partial x} = I + \frac{\partial f}{\partial x}.$$
#
# The path that carries $x$ around $f$ is the **skip connection**. It gives the identity $I$, so the
# gradient has a way through however small $f$'s derivative is. Ten plain layers that each have the
# derivative 0.1 pass on $10^{-10}$ of the gradient. Ten blocks whose $f$ has that derivative pass
# on $1.1^{10} \approx 2.6$.
#
# In IMPALA's block $f$ is a ReLU, a convolution, a ReLU and another convolution. The ReLUs come
# first, so the correction can have either sign, and nothing stands on the skip connection.
#
# ### Write it: `residual_block`


# %%
def residual_block(x, conv1, conv2):
    """x + conv2(relu(conv1(relu(x)))). The two convolutions keep the shape of x."""
    # BEGIN SOLUTION
    inner = conv1(torch.relu(x))
    return x + conv2(torch.relu(inner))
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(residual_block)

# %% [markdown]
# The torso has three stages. Each is a convolution, then **max-pooling**, which halves the map's
# side by keeping the largest value in each window, and then two blocks. We start each block's
# second convolution at zero. The block is then the identity, and six of them do not blow the signal
# up.


# %%
class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = initialised(nn.Conv2d(width, width, 3, padding=1))
        self.conv2 = initialised(nn.Conv2d(width, width, 3, padding=1), gain=0)

    def forward(self, x):
        return residual_block(x, self.conv1, self.conv2)


def impala(spaces):
    channels, side, _ = shape = spaces.images[0].shape
    layers = [nn.Unflatten(1, shape)]
    for width in (16, 32, 32):
        layers += [initialised(nn.Conv2d(channels, width, 3, padding=1))]
        layers += [nn.MaxPool2d(3, stride=2, padding=1), Block(width), Block(width)]
        channels, side = width, output_side(side, 3, 2, 1)
    dense = initialised(nn.Linear(channels * side * side, 256))
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), dense, nn.ReLU())


# %% [markdown]
# It is slow, so your run is half as long as the study's. All the curves are on 500 levels, and the
# arm of that name is the small CNN. The arm "dense" has no convolution at all, only two dense
# layers of 128 units on the raw pixels.

# %% tags=["run"]
deep_steps = chapter.size(20_000, quick=512)
options = ppo_options(deep_steps, entropy_weight=0.05, torso=impala)
deep = rl.PPO(mazes[500], seed=7, **options)
live = rl.plots.Live(study=study, arms=["500 levels", "IMPALA", "dense"])
deep_history = rl.train(deep, mazes[500], deep_steps, watch=[live])

# %%
chapter.expect(
    "Held-out levels solved by your IMPALA torso",
    held_out(deep, episodes=tries // 2)["held out"],
    at_least=0.3,
    otherwise="It starts slowly on some seeds. Train again with 40,000 steps.",
)
for arm in ("IMPALA", "dense"):
    print(study.compare(arm, "500 levels", "held out"))

# %% [markdown]
# IMPALA and the dense layers each solve about half of the held-out levels, and the small CNN 60%.
# So **here IMPALA's torso is worse**, as well as much slower. Our pictures are probably too small
# for it: its poolings take a side of 9 down to 5, 3 and 2, and blur a maze that has one pixel to a
# cell. Cobbe et al. had 64 × 64 pixels, and five thousand times our steps. All three torsos had the
# same hyperparameters, from a brief search, so none of this ranks them in general. Start small, and
# let a study tell you when to grow.
#
# ## Preprocessing
#
# The maze's frames were tiny. A frame of an Atari game has 210 × 160 × 3 = 100,800 numbers, and
# most say nothing new. So we shrink frames before the agent sees them.
#
# Colour goes first. The usual **greyscale** weights each colour by how bright it looks to the eye:
#
# $$Y = 0.299 \, R + 0.587 \, G + 0.114 \, B.$$
#
# Our example is Snake, where you steer a snake up, right, down or left. Food gives a reward of 1,
# and makes the snake longer. The game ends if its head hits the edge or its own body, and is cut
# off after 50 steps. The food is (213, 94, 0), so $Y = 63.7 + 55.2 = 118.9$, which rounds to 119.
# The snake becomes 241 and the floor 0, so all three can still be told apart.
#
# ### Write it: `greyscale`
#
# Frames come from the env, so these are NumPy arrays.


# %%
def greyscale(frame):
    """uint8 [H, W, 3] to uint8 [H, W]: 0.299 R + 0.587 G + 0.114 B, rounded."""
    # BEGIN SOLUTION
    return (frame @ np.array([0.299, 0.587, 0.114])).round().astype(np.uint8)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(greyscale)

# %% [markdown]
# Next, resolution. To **downsample** by a factor $k$, cut the frame into blocks of $k \times k$
# pixels and keep each block's mean. With $k = 2$,
#
# $$\begin{pmatrix} 0 & 0 & 200 & 200 \\ 0 & 100 & 200 & 200 \end{pmatrix}
# \quad \text{becomes} \quad \begin{pmatrix} 25 & 200 \end{pmatrix}.$$
#
# It would be quicker to keep one pixel of each block. But the lone 100 might be the ball, which
# would then vanish in three of its four positions. The mean always keeps a trace of it.
#
# ### Write it: `downsample`
#
# You may assume that `factor` divides both sides. Beware of sums in `uint8`, where 200 + 200
# is 144.


# %%
def downsample(frame, factor):
    """uint8 [H, W] to uint8 [H / factor, W / factor]: each block's mean, rounded."""
    # BEGIN SOLUTION
    height, width = frame.shape
    blocks = frame.reshape(height // factor, factor, width // factor, factor)
    return blocks.mean((1, 3)).round().astype(np.uint8)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(downsample)

# %% [markdown]
# Here is a frame of Snake on its way through your two functions. The board has 5 × 5 cells.
#
# **Move the slider to answer this:** what is the largest factor that loses nothing? What goes wrong
# just beyond it?


# %%
def draw_shrinking(factor=2):
    frame, _ = gym.make("rlbook/Snake-v0").reset(seed=0)
    grey = greyscale(frame)
    images = {"colour": frame, "grey": grey, "downsampled": downsample(grey, factor)}
    titles = [f"{name}: {image.nbytes:,} bytes" for name, image in images.items()]
    labels = [("column", "row", title) for title in titles]
    axes = rl.plots.panels(*labels, size=(8.4, 3.2))
    for ax, image in zip(axes, images.values(), strict=True):
        ax.imshow(image, cmap="gray", vmin=0, vmax=255)
        ax.locator_params(integer=True)
        ax.grid(False)
    return axes


rl.slider(
    draw_shrinking,
    factor=[1, 2, 4, 5, 10],
    alt="A snake and its food: in colour, in grey, and with fewer pixels.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Four. Each cell is 4 pixels wide, so 25 bytes then say all that 1,200 did. At 5 the blocks
# straddle the cells, and a piece of the snake can be as dim as the food. Real pictures have no such
# neat factor, so look at the frames that your agent gets, and ask whether you could play from them.
#
# </details>
#
# ## Frame stacking
#
# A frame shows where things are, but not how they move. Here is one row of Snake's board, with 1
# for snake and 0 for floor. Which way is it going?
#
# | cell | 0 | 1 | 2 | 3 | 4 |
# |---|---|---|---|---|---|
# | now | 0 | 1 | 1 | 1 | 0 |
#
# There is no telling. If the head is in cell 3, "right" is safe and "left" is death. If it is in
# cell 1, it is the other way round. Two different states give one observation, so the observation
# lacks the Markov property, and no network, however large, can tell them apart. Now add the frame
# from one step earlier:
#
# | cell | 0 | 1 | 2 | 3 | 4 |
# |---|---|---|---|---|---|
# | before | 1 | 1 | 1 | 0 | 0 |
# | now | 0 | 1 | 1 | 1 | 0 |
# | now − before | −1 | 0 | 0 | **1** | 0 |
#
# The head is in cell 3, going right. A convolution can find that, if the two frames are its two
# channels. Give it the weights (1, −1, 0) for "before", (0, 1, 0) for "now" and a bias of −1. The
# sum is then positive only where the middle cell is newly filled and the cell to its left was
# filled already.

# %% tags=["nbval-check-output"]
kernel, bias = torch.tensor([[[1.0, -1, 0], [0, 1, 0]]]), torch.tensor([-1.0])
now = [0.0, 1, 1, 1, 0]
for heading, before in {"right": [1, 1, 1, 0, 0], "left": [0, 0, 1, 1, 1]}.items():
    frames = torch.tensor([before, now])
    found = nn.functional.conv1d(frames, kernel, bias, padding=1).relu()
    print(f"going {heading:5}:", *found[0].int().tolist())

# %% [markdown]
# **Frame stacking** gives the agent the last few frames, oldest first, as the channels of one
# observation `[depth, H, W]`. Each step drops the oldest and adds the newest.
#
# An episode's first frame has no past. The frames left in the stack belong to another game, and
# together they would show a jump that never happened. So we fill the stack with copies of the first
# frame. With frames numbered as in chapter 01's counter, and a depth of 3:
#
# | frame | 10 | 11 | 12 | 13 | 20 | 21 |
# |---|---|---|---|---|---|---|
# | stack | 10, 10, 10 | 10, 10, 11 | 10, 11, 12 | 11, 12, 13 | 20, 20, 20 | 20, 20, 21 |
#
# ### Write it: `push_frame`
#
# Return a new array. The old stack was the last observation, and someone may have kept it.


# %%
def push_frame(stack, frame, first):
    """The next stack [depth, H, W], oldest first. If `first`, an episode starts."""
    # BEGIN SOLUTION
    kept = [frame] * (len(stack) - 1) if first else stack[1:]
    return np.array([*kept, frame])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(push_frame)

# %% [markdown]
# Our wrapper, `Pixels`, sends each
# frame through your three functions. Each of the parallel envs gets its own, so each stack restarts
# when its own episode does.
#
# > **Algorithm: preprocessing and frame stacking**
# >
# > For each frame that `reset` or `step` returns:
# >
# > 1. Make it grey, and downsample it.
# > 2. After a `reset`, fill the whole stack with it. After a `step`, drop the stack's oldest frame and
# >    append this one.
# > 3. Return the stack as the observation, in a new `uint8` array.


# %%
class Pixels(gym.Wrapper):
    def __init__(self, env, factor, depth):
        super().__init__(env)
        height, width, _ = env.observation_space.shape
        self.factor = factor
        self.stack = np.zeros((depth, height // factor, width // factor), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, self.stack.shape, np.uint8)

    def see(self, frame, first):
        self.stack = push_frame(
            self.stack, downsample(greyscale(frame), self.factor), first
        )
        return self.stack

    def reset(self, **settings):
        frame, info = self.env.reset(**settings)
        return self.see(frame, True), info

    def step(self, action):
        frame, *rest = self.env.step(action)
        return self.see(frame, False), *rest


def snake(depth=2, factor=4, **settings):
    return Pixels(gym.make("rlbook/Snake-v0", **settings), factor, depth)


# %% [markdown]
# ### One frame against two
#
# In Catch, a ball falls for four steps, with a steady drift to the left, to the right or not at
# all. If it leaves one side, it enters at the other. The reward is 1 if the paddle is under it when
# it lands. In our version the paddle waits in the middle, and at the last step jumps to the column
# that the action names.
#
# The ball's column says nothing about its drift, so from one frame three landing places are equally
# likely. **No policy with one frame can expect to catch more than a third of the balls.** Two
# frames show the drift.


# %%
class OneJump(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Discrete(5)

    def action(self, column):
        game = self.unwrapped
        if game.row == 3:  # the ball lands in this step
            game.paddle = int(column)
        return 1  # Catch's action for standing still


def jump(depth=2):
    return Pixels(OneJump(gym.make("rlbook/Catch-v0")), 1, depth)


# %% tags=["run"]
jumps, jump_steps = rl.course.stored("15_jump"), chapter.size(20_000, quick=512)
balls = rl.make(jump, n=32)
jumper = rl.PPO(balls, seed=7, **ppo_options(jump_steps, entropy_weight=0.02))
jump_history = rl.train(jumper, balls, jump_steps, watch=[rl.plots.Live(study=jumps)])
chapter.expect(
    "Share of the last 200 balls caught",
    jump_history["episode_return"].recent(200),
    at_least=0.7,
    otherwise="This seed started slowly. Train again with more steps.",
)
print(jumps.compare("2 frames", "1 frame"))

# %% [markdown]
# The agents with one frame stop at their ceiling of a third. With your stack, the same network
# catches nearly every ball.
#
# ### Snake from pixels
#
# The same code plays Snake. The dashed line is a script that reads two frames, heads for the food
# and avoids what it can see.

# %% tags=["run"]
SNAKE_RULES = 9.2, 3.3  # the script over 1,000 games, with two frames and with one
stacks, snake_steps = rl.course.stored("15_snake"), chapter.size(80_000, quick=512)
snakes = rl.make(snake, n=32)
eater = rl.PPO(snakes, seed=7, **ppo_options(snake_steps, entropy_weight=0.02))
live = rl.plots.Live(study=stacks, arms=["2 frames"])
live.axes[0].axhline(SNAKE_RULES[0], color=rl.plots.GREY, ls="--", label="script")
snake_history = rl.train(eater, snakes, snake_steps, watch=[live])

# %%
chapter.expect(
    "Mean food in the last 100 games",
    snake_history["episode_return"].recent(100),
    at_least=2,
    otherwise="Some seeds find the food late. Train again with another.",
)
best_of_five(eater, snakes, max_steps=chapter.size(50, quick=3))

# %% [markdown]
# The animation is the best of those five games, and marks the head for your sake. From grey frames
# alone, the study's agents learn to eat four or five times a game, which is half of what the script
# does. Five more seeds with only one frame, which are not drawn, eat 3.4 against 4.6, and that is
# no clear difference. Nor is there one with `slip=0.3`, which makes some moves random. Yet without
# its second frame the script falls from 9.2 to 3.3. "Break it" suggests how an agent gets by.
#
# ## Store each frame once
#
# PPO throws each rollout away, but chapter 08's DQN keeps its transitions in a replay buffer. On
# Atari an observation is usually four frames of 84 × 84. A transition holds `obs` and `next_obs`,
# so it takes 2 × 4 × 7,056 = 56,448 bytes, and a million take 56 GB.
#
# Yet each step brings only one new frame. The other seven are duplicates. So keep a table of
# frames, and let a transition hold just two numbers for them: the position of the `newest` frame of
# its `obs`, and its `age`, the number of steps since its episode began.

# %%
rl.course.diagram("15_table")

# %% [markdown]
# The diagram has two episodes. A stack of depth 3 looks back by 2, 1 and 0 frames, but never by
# more than its age. The stack that ends at position 2 has the positions (0, 1, 2). The one that
# ends at position 5, with age 1, has (4, 4, 5). That gives the frames 20, 20 and 21, just as
# `push_frame` did.
#
# ### Write it: `frame_indices`


# %%
def frame_indices(newest, age, depth):
    """Each stack's positions [N, depth], oldest first. `newest` and `age` are [N]."""
    # BEGIN SOLUTION
    back = np.arange(depth - 1, -1, -1)
    return newest[:, None] - np.minimum(back, age[:, None])
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(frame_indices)

# %% [markdown]
# `frame_table` takes a rollout from one env. Each step adds the frame that its action led to, and
# an episode's first step also adds the frame that it started from. So an episode's final frame is
# kept too, and `next_obs` is always the stack that is one position on and one step older.


# %%
def frame_table(batch):
    frames, newest, age = [], [], []
    for t, first in enumerate(batch.first[:, 0]):
        if first:
            frames.append(batch.obs[t, 0, -1])
        newest.append(len(frames) - 1)
        age.append(0 if first else age[-1] + 1)
        frames.append(batch.next_obs[t, 0, -1])
    return np.stack(frames), np.array(newest), np.array(age)


# %% [markdown]
# Let us try it at nearly Atari's size. Your agent plays Snake drawn with 80 × 80 pixels, in stacks
# of four. We rebuild every stack from the table, and count the bytes.


# %% tags=["run"]
def act_on_large(obs, memory, *, explore):
    small = obs[:, -2:, ::16, ::16]  # the two small frames that it was trained on
    return eater.act(small, explore=explore)


large = rl.make(snake, depth=4, factor=1, pixels=16)
horizon = chapter.size(1000, quick=40)
batch = rl.Runner(large, seed=0).collect(act_on_large, horizon)
frames, newest, age = frame_table(batch)
for name, ahead in (("obs", 0), ("next_obs", 1)):
    rebuilt = frames[frame_indices(newest + ahead, age + ahead, 4)]
    is_exact = np.array_equal(rebuilt, getattr(batch, name)[:, 0])
    print(f"Every {name} comes back exactly:", is_exact)

# %% tags=["run"]
replay = rl.replay.Replay(capacity=100_000)
replay.add(batch)
sizes = {
    "whole stacks": batch.obs.nbytes + batch.next_obs.nbytes,
    "your table": frames.nbytes + newest.nbytes + age.nbytes,
    "rl.replay.Replay": replay.nbytes,
}
for name, size in sizes.items():
    print(f"{name:17}{size:12,} bytes, or {size / len(replay):6,.0f} a transition")

# %% [markdown]
# The table is nearly eight times smaller, and loses nothing. It costs a little more than one frame
# of 6,400 bytes a transition, because each episode has one frame more than it has steps. The
# library's replay buffer does this by itself, and also merges frames that happen to be equal, so it
# comes out smaller still.
#
# ## Optional: a real Atari game
#
# On your own problem, Gymnasium's `GrayscaleObservation`, `ResizeObservation` and
# `FrameStackObservation` do what `Pixels` does, and the library's agents take `torso="cnn"` or
# `"impala"`.
#
# `rl.envs.atari` gives a game with its customary preprocessing. Each action is held for four of the
# emulator's frames, which is called **frame skipping**. The agent gets the brighter of the last
# two, pixel by pixel, since some objects are drawn only in every other frame. That is made grey,
# resized to 84 × 84 and stacked four deep. Papers differ in the rest, such as reward clipping
# (chapter 14), and *sticky actions*, by which the previous action is sometimes repeated. To compare
# your score with a paper's, ask for its rules: `protocol="mnih2015"` or `protocol="machado2018"`.
#
# If the optional extra is installed, your functions now shrink a real screen and store real stacks,
# and PPO makes a few updates.


# %%
def try_pong(pong, steps):
    agent = rl.PPO(pong, seed=7, **ppo_options(steps, entropy_weight=0.01, torso="cnn"))
    rl.train(agent, pong, steps, progress=False)
    batch = rl.Runner(pong, seed=0).collect(agent.act, horizon=2 * steps)
    frames, newest, age = frame_table(batch)
    exact = np.array_equal(frames[frame_indices(newest, age, 4)], batch.obs[:, 0])
    print(f"Stacks {list(batch.obs.shape[2:])}, rebuilt from your table: {exact}")
    screen = pong.envs[0].unwrapped.ale.getScreenRGB()
    images = {
        "the screen": screen,
        "your grey, downsampled by 2": downsample(greyscale(screen), 2),
        "the mean of the agent's stack": batch.next_obs[-1, 0].float().mean(0),
    }
    axes = rl.plots.panels(*[("column", "row", title) for title in images])
    for ax, image in zip(axes, images.values(), strict=True):
        ax.imshow(image, cmap="gray")
        ax.grid(False)
    rl.plots.show(axes, alt="Pong in colour, in grey, and as a stack with trails.")


# %%
try:
    pong = rl.make(rl.envs.atari, name="ALE/Pong-v5")
except ImportError:
    pong = None
    print("Skipping Atari. To try it, run this in rlbook's folder:")
    print('    pip install -e ".[atari]"')
else:
    try_pong(pong, steps=chapter.size(64, quick=16))

# %% [markdown]
# In the mean of a stack, whatever moves leaves a trail: that is the information that one frame
# lacks. This run shows that the pieces fit, and says nothing about the score. On one CPU thread PPO
# takes about 90 steps of Pong a second, so each million steps would take three hours.
#
# ### A game won
#
# A win takes longer than you should wait for a cell, so the book stores one trained network. It is
# chapter 08's DQN with a dueling head, on a CNN with half the usual channels. It played 919,000
# steps, which is 17 hours of the game, in a little over an hour on one CPU thread. Its only input
# was the stack of frames, and its only reward a point won or lost. To train it again, run
# `python data/make.py 15_pong --again` in a clone of rlbook.


# %%
def narrow_cnn(spaces):
    return nn.Sequential(
        nn.Unflatten(1, (4, 84, 84)),
        nn.Conv2d(4, 16, 8, stride=4),  # to 20 × 20
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2),  # to 9 × 9
        nn.ReLU(),
        nn.Conv2d(32, 32, 3),  # to 7 × 7
        nn.ReLU(),
        nn.Flatten(),
    )


pong_network = {"torso": narrow_cnn, "hidden": (128,), "dueling": True}


# %%
def stored_player(env):
    agent = rl.DQN(env, seed=7, **pong_network)
    agent.critic.load_state_dict(rl.course.weights("15_pong"))
    return agent


# %% [markdown]
# It has the green paddle, on the right, and the first to 21 points wins. We play one whole game,
# and draw its last screen and the network's value, $\max_a Q(s, a)$, over the first points.


# %%
def draw_game(game, steps=500):
    screen, values = rl.plots.panels(
        ("column", "row", "the last screen"), ("step", "value", "the first points")
    )
    screen.imshow(Image.open(io.BytesIO(game.ending)))
    screen.grid(False)
    first = game.steps[:steps]
    values.plot([step["value"] for step in first], label="value")
    won = [t for t, step in enumerate(first) if step["reward"] > 0]
    values.plot(won, [first[t]["value"] for t in won], "ko", label="a point won")
    rl.plots.show(values, alt="The winning point. The value climbs up to each point.")


# %%
if pong is not None:
    court = rl.make(rl.envs.atari, name="ALE/Pong-v5", protocol="mnih2015")
    player = stored_player(court)
    game = rl.play(player, court, seed=0, max_steps=chapter.size(10_000, quick=4))
    print(game)
    draw_game(game)
    display(rl.play(player, court, seed=0, max_steps=chapter.size(180, quick=2)))

# %% [markdown]
# On the last screen the ball is past the opponent, for the 21st point. The value climbs as a point
# comes nearer, since its reward is discounted less, and drops by about 1 once the reward has come.
# The replay shows only the start, since a saved notebook keeps too few frames for a whole game. To
# step through all of it, run `game` in a cell of its own.
#
# The network trained under `"mnih2015"`, where nothing is random after a game's first idle frames.
# There its mean lead over 30 games is 20.8 points. With sticky actions, as in `pong`, the same
# network leads by only 10.6. That is a generalisation gap too, and the reason why a score means
# little without its protocol.
#
# ## Break it
#
# ### Hold the camera still
#
# With `centred=False` the camera stands still above the maze, and the walker moves about in the
# picture. The frame is as large as before, and now always shows the goal. The script that reads it
# solves every level, where it managed 85%.
#
# **Predict first.** With more information, the same CNN and the same 500 levels, does PPO do
# better?

# %%
left, right = rl.plots.panels(("", ""), ("", ""))
rl.plots.bands(study, arms=["500 levels", "fixed camera"], ax=left).set_ylim(0, 1.05)
draw_gap("500 levels", "fixed camera", ax=right)
right.set_xlim(-0.3, 2.2)  # room for the legend
rl.plots.show(left, alt="With a fixed camera, both scores are far lower.")
print(study.compare("500 levels", "fixed camera", "held out"))

# %% [markdown]
# <details><summary>What happened</summary>
#
# It does far worse, and stays near the random policy even on its training levels. With the centred,
# or **egocentric**, view, "is the way to my right open?" is always the same pixel, so one weight
# can learn it from every step of every level. With the fixed camera it may be any pixel. The
# network must first learn to find the walker and to read the cells around it, and 40,000 steps of
# rare rewards are not enough.
#
# Moving the camera was worth more here than any choice of torso. Ye et al. (2020) found that
# centred, cropped and turned views also help on unseen levels of arcade games.
#
# </details>
#
# ### Take a frame away, but let the paddle move
#
# In ordinary Catch the paddle moves one cell at each step, so it has to set off early. That should
# be harder than a jump.
#
# **Predict first.** With one frame, does the agent catch more or fewer than a third of the balls?


# %% tags=["run"]
def catch(depth=2):
    return Pixels(gym.make("rlbook/Catch-v0"), 1, depth)


catches, catch_steps = rl.course.stored("15_catch"), chapter.size(30_000, quick=512)
balls = rl.make(catch, n=32, depth=1)
catcher = rl.PPO(balls, seed=7, **ppo_options(catch_steps, entropy_weight=0.02))
live = rl.plots.Live(study=catches)
catch_history = rl.train(catcher, balls, catch_steps, watch=[live])

# %% [markdown]
# <details><summary>What happened</summary>
#
# Far more: 87% in the study, against 97% with two frames. The only trace of the past in a frame is
# the paddle, whose place is the sum of the earlier moves. So these agents use it as a memory of
# where the ball has been. A snake may do likewise: if it always circles clockwise, its place tells
# its heading. An observation that is not Markov need not doom an agent, so measure what a stack is
# worth.
#
# </details>
#
# ### Forget where the episode began
#
# A frame table is tempting to write without `age`: a stack is just the last four frames. No shape
# is wrong, and no error is raised.
#
# **Predict first.** Your agent's games of Snake last about 45 steps. What share of the replayed
# stacks will differ from what it saw? And in a game of 1,000 steps?

# %% tags=["run"]
right = frames[frame_indices(newest, age, 4)]
wrong = frames[frame_indices(newest, newest, 4)]  # as if it were all one episode
spoilt = (right != wrong).any((1, 2, 3))
length = 1 / (age == 0).mean()
print(f"{spoilt.mean():.0%} of the stacks are wrong, in games of {length:.0f} steps.")

t = (spoilt & (age == 1)).argmax()  # the second step of a later game
titles = "what the agent saw", "what is replayed"
axes = rl.plots.panels(*[("", "", title) for title in titles], size=(9, 1.6))
for ax, stack in zip(axes, (right[t], wrong[t]), strict=True):
    bordered = np.pad(stack, ((0, 0), (2, 2), (2, 2)), constant_values=255)
    ax.imshow(np.hstack(bordered), cmap="gray")
    ax.set_axis_off()
rl.plots.show(axes, alt="Two stacks. The replayed one begins in another game.")

# %% [markdown]
# <details><summary>What happened</summary>
#
# The first three stacks of each game are spoilt, so the share is about 3 divided by a game's
# length. In the figure, time runs from left to right, and the replayed snake leaps across the
# board. A learner would train on pictures that it never meets when it plays, and never on the
# openings that it does meet.
#
# In games of 1,000 steps the share is 0.3%, and no learning curve would give the bug away. Test for
# it as we did above: every replayed stack must equal the one that the agent saw.
#
# </details>
#
# ## Summary
#
# - A **convolution** shares one kernel over all places, so it is translation equivariant. Depth and
#   strides widen its **receptive field**, and **residual blocks** let a deep CNN train.
# - An agent overfits to few levels. Only held-out levels show the **generalisation gap**, and more
#   training levels close it.
# - One frame shows no motion. **Frame stacking** restores it, and a stack must never cross
#   episodes.
# - Keep frames as `uint8`, and store each only once in a replay buffer.
# - How an observation is presented can matter more than the network that reads it.
#
# ## Review

# %%
rl.course.review("15")

# %% [markdown]
# ## Questions
#
# **1.** A game draws friends in (255, 0, 0) and enemies in (0, 130, 0), with the same shape. What
# does `greyscale` do to it?
#
# <details><summary>Answer</summary>
#
# Both become 76, and no agent can tell them apart. Greyscale is a bet that brightness is enough.
# Where it is not, keep the three channels, as we did for the maze. That makes only the first layer
# larger.
#
# </details>
#
# **2.** The library's CNN for 84 × 84 frames has kernels of 8, 4 and 3, strides of 4, 2 and 1, and
# no padding. Its last convolution has 64 channels. How many numbers does its dense layer read, and
# what is the receptive field of each?
#
# <details><summary>Answer</summary>
#
# The side goes from 84 to 20, 9 and 7, so it reads 64 × 7 × 7 = 3,136. With 512 units, that one
# layer has 1.6 million weights, which is some twenty times as many as the three convolutions
# together. The receptive field has a side of 8 + 3 × 4 + 2 × 8 = 36 pixels.
#
# </details>
#
# **3.** Make the frame table a ring buffer, so that new frames overwrite the oldest. What new bug
# can appear?
#
# <details><summary>Answer</summary>
#
# The oldest transitions look back to frames that have just been overwritten, so their stacks mix in
# the newest game. A transition must leave the buffer as soon as the *oldest* frame of its stack
# does.
#
# </details>
#
# ## References
#
# - Mnih et al. (2013). [Playing Atari with Deep Reinforcement
#   Learning](https://arxiv.org/abs/1312.5602). A CNN learns from stacks of four grey, downsampled
#   frames.
# - Espeholt et al. (2018). [IMPALA: Scalable Distributed Deep-RL with Importance Weighted
#   Actor-Learner Architectures](https://arxiv.org/abs/1802.01561). We take only its torso, and not
#   its algorithm.
# - Cobbe, Hesse, Hilton and Schulman (2020). [Leveraging Procedural Generation to Benchmark
#   Reinforcement Learning](https://arxiv.org/abs/1912.01588). The Procgen games, the gap against
#   the number of levels, and the effect of larger networks.
# - Ye, Khalifa, Bontrager and Togelius (2020). [Rotation, Translation, and Cropping for Zero-Shot
#   Generalization](https://arxiv.org/abs/2001.09908). Cropping, shifting and turning the view helps
#   on unseen levels.
