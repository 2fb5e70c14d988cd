# %% [markdown]
# # 33 · Search and self-play
#
# In a board game we know the rules, so we have a perfect model. Chapter 23 planned by trying fixed
# sequences of actions, but here an opponent answers every move, and there are far too many lines to
# try. A strong player looks at only a few of them, and judges the positions at their ends by
# experience. **Can an agent learn that judgement from nothing but its own search?**
#
# By the end you will be able to
#
# - measure exploration by regret, and write UCB, which keeps it low;
# - grow a search tree with a bandit at every node;
# - guide the search with a network, and train the network on the search: AlphaZero;
# - rate players by Elo, and play Connect Four against your own agent.
#
# You need values and policy iteration from chapter 02, and the cross-entropy and `rl.fit` from 21.
# "AlphaZero" is a good place to begin a second sitting.

# %% tags=["parameters"]
import rlbook as rl

budget = rl.course.default_budget()  # "full", or "quick" for a run of a few seconds

# %%
import math
import random

import ipywidgets
import numpy as np
import torch
from rlbook.envs.tasks.in_a_row import InARow
from torch import nn

chapter = rl.course.Budget(budget)

# %% [markdown]
# The diagram shows where we are heading. A network suggests moves and judges positions. A search
# uses it, and plays better than the network alone. The network then learns to predict what the
# search chose and how the game ended, which makes the next search better still.

# %%
rl.course.diagram("33_loop")

# %% [markdown]
# ## Two arms by hand
#
# A search must decide which move to examine next: the one that looks best, or one that it knows
# little about. Without the tree, that is a **multi-armed bandit**. Each of several *arms* gives
# random rewards with an unknown mean $\mu_a$, and we pull one at a time. The **regret** after $t$
# pulls is what we have lost by not always pulling the best:
#
# $$t \max_a \mu_a - \sum_{i=1}^{t} \mu_{a_i}.$$
#
# Say that arm A has won 6 of 9 pulls, and arm B 0 of 1. A greedy player never tries B again. If B
# is in fact better, its regret grows in proportion to $t$. So does that of ε-greedy, which goes on
# pulling arms that it knows to be bad.
#
# Be optimistic instead, and rate each arm by the highest mean that it could plausibly have. For
# rewards between 0 and 1, Hoeffding's inequality says that a mean of $N$ pulls is too low by $x$ or
# more with a probability of at most $e^{-2 N x^2}$. Let that probability fall as a power of $t$,
# and solve for $x$. The result is the **upper confidence bound** (UCB):
#
# $$\frac{W_a}{N_a} + c \, \sqrt{\frac{\ln t}{N_a}},$$
#
# where $W_a$ is the arm's summed reward, $N_a$ its pulls, and $t$ the sum of all pulls. With
# $c = 1$, A scores $0.667 + 0.506 = 1.17$, and B scores $0 + 1.52$. So B gets another try. A poor
# arm is pulled only until its bonus is below its gap, which takes a multiple of $\ln t$ pulls. Auer
# et al. (2002) prove such a bound on the regret for $c = \sqrt 2$.
#
# ### Write it: `ucb_scores`
#
# An arm that has never been pulled scores infinity. This chapter's searches call their scores
# hundreds of thousands of times, so we use NumPy, which is quicker than torch on so few numbers.


# %%
def ucb_scores(total, visits, c):
    """Each arm's score [A], from its summed rewards and its pulls: NumPy arrays [A]."""
    # BEGIN SOLUTION
    pulls = np.maximum(visits, 1)
    bonus = c * np.sqrt(math.log(max(visits.sum(), 1)) / pulls)
    return np.where(visits > 0, total / pulls + bonus, np.inf)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(ucb_scores)

# %% [markdown]
# **Thompson sampling** explores by chance instead. It keeps a belief about each mean, draws one
# value from each belief, and pulls the arm with the highest. So it pulls each arm with the
# probability that this arm is the best. For wins and losses, and a uniform prior, the belief is
# $\mathrm{Beta}(1 + \text{wins}, 1 + \text{losses})$.


# %%
def greedy(total, visits, rng):
    return ucb_scores(total, visits, c=0.0)


def epsilon_greedy(total, visits, rng):
    return rng.random(len(total)) if rng.random() < 0.1 else greedy(total, visits, rng)


def ucb(total, visits, rng):
    return ucb_scores(total, visits, c=0.5)


def thompson(total, visits, rng):
    return rng.beta(1 + total, 1 + visits - total)


def regret(rule, rng, pulls=3_000):
    means = np.array([0.3, 0.4, 0.5, 0.6, 0.7])
    total, visits, losses = np.zeros(5), np.zeros(5), []
    for _ in range(pulls):
        arm = rule(total, visits, rng).argmax()
        total[arm] += rng.random() < means[arm]
        visits[arm] += 1
        losses.append(means.max() - means[arm])
    return np.cumsum(losses)


# %% tags=["run"]
ax, rng = rl.plots.axes("pulls", "mean regret"), np.random.default_rng(7)
rules = {"greedy": greedy, "ε = 0.1": epsilon_greedy, "UCB": ucb, "Thompson": thompson}
for (name, rule), style in zip(rules.items(), (":", "-.", "-", "--"), strict=True):
    runs = [regret(rule, rng) for _ in range(chapter.size(30, quick=1))]
    ax.plot(np.mean(runs, 0), style, label=name)
ax.set_ylim(0, 150)
rl.plots.show(ax, alt="UCB's and Thompson's regrets level off. The others' do not.")

# %% [markdown]
# Two curves go on rising in straight lines, and two bend over. In the stored study, the four end at
# about 240, 86, 31 and 38. With arms that are this far apart, a smaller $c$ than the theory's does
# well.
#
# ## Monte Carlo tree search
#
# `InARow` has the rules of our games. A position is always seen by the player who is to move.
# `game.moves(position)` lists the legal moves, and `game.play` makes one. `game.result` is None
# while the game goes on, 0 for a draw, and −1 if the other player has just won.
#
# What one player gains the other loses, so the value for the player to move is
#
# $$V(s) = \max_a \big[-V(s')\big].$$
#
# That is **minimax**. Tic-tac-toe has 5,478 positions, and we could solve it so. Connect Four has
# trillions. **Monte Carlo tree search** (MCTS) grows only the part of the tree that matters, by
# repeating the four steps in the diagram. One round of them is a **simulation**.

# %%
rl.course.diagram("33_mcts")

# %% [markdown]
# In **UCT** (Kocsis and Szepesvári 2006), each node selects by UCB, and a new node is evaluated by
# one game of random moves, a **playout**. Good moves get most of the visits, so each node's mean
# comes to be that of its best move, and the means tend to minimax.
#
# ### Write it: `mover_values`
#
# The backup must change the sign at every level. If the player to move at the end has lost, with
# the value −1, then the last move was worth +1 to whoever made it, and the move before that −1.


# %%
def mover_values(value, moves):
    """A list of what each of a line's `moves` was worth to the player who made it.

    `value` is that of the position at the end, for the player who is to move there.
    """
    # BEGIN SOLUTION
    return [value * (-1) ** (moves - index) for index in range(moves)]
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(mover_values)


# %%
class Node:
    def __init__(self, game, position):
        self.position, self.result = position, game.result(position)
        self.moves = game.moves(position)
        self.visits = np.zeros(len(self.moves))
        self.total = np.zeros(len(self.moves))  # for the player who is to move here
        self.children = {}  # by a move's place in `moves`


def descend(game, node, scores):
    """Select down to a new node or a finished game. It returns that, and the path."""
    path = []
    while node.result is None:
        index = scores(node).argmax()
        path.append((node, index))
        if index not in node.children:
            position = game.play(node.position, node.moves[index])
            node.children[index] = Node(game, position)
            return node.children[index], path
        node = node.children[index]
    return node, path


def back_up(path, value):
    for (node, index), worth in zip(path, mover_values(value, len(path)), strict=True):
        node.visits[index] += 1
        node.total[index] += worth


# %%
def playout(game, position, rng):
    """The result of random play from here, for the player who is to move."""
    sign = 1
    while (result := game.result(position)) is None:
        position, sign = game.play(position, rng.choice(game.moves(position))), -sign
    return sign * result


def uct(game, position, simulations, rng, c=1.0):
    root = Node(game, position)
    for _ in range(simulations):
        leaf, path = descend(game, root, lambda x: ucb_scores(x.total, x.visits, c))
        back_up(path, playout(game, leaf.position, rng))
    return root


def best_move(root):
    """The most visited. Among those, the one with the best results."""
    return max(zip(root.visits, root.total, root.moves, strict=True))[-1]


# %% [markdown]
# In this position, the discs hold two opposite corners and the squares must move. Any edge draws,
# but taking a corner loses, since it forces the discs to make two threats at once. In the tree, a
# line's width shows its visits, and the red lines start with a corner.
#
# **Move the slider to answer this:** how many simulations does the search need to see the trap?
# Where does the tree grow deep?


# %%
def draw_subtree(ax, node, left, right, depth, color=None):
    """Each child gets a share of the width, by its visits."""
    middle, scale = (left + right) / 2, (right - left) / max(node.visits.sum(), 1)
    for index, child in sorted(node.children.items()):
        width = scale * node.visits[index]
        own = color or rl.plots.COLORS[node.moves[index] % 2 == 0]
        thickness = 0.3 + node.visits[index] ** 0.5 / 4
        ax.plot([middle, left + width / 2], [depth, depth + 1], c=own, lw=thickness)
        draw_subtree(ax, child, left, left + width, depth + 1, own)
        left += width


tic_tac_toe = InARow(3, 3, 3)
trap = tic_tac_toe.play(tic_tac_toe.play(tic_tac_toe.play(tic_tac_toe.start, 0), 4), 8)


# %% tags=["run"]
def draw_search(simulations=100):
    root = uct(tic_tac_toe, trap, simulations, random.Random(0))
    left, right = rl.plots.panels(("", "", "Visits"), ("", "moves ahead", "The tree"))
    left.imshow(tic_tac_toe.picture(trap), extent=(-0.5, 2.5, 2.5, -0.5))
    for move, visits in zip(root.moves, root.visits, strict=True):
        left.text(move % 3, move // 3, int(visits), ha="center", va="center", size=13)
    left.set_axis_off()
    draw_subtree(right, root, 0, 1, 0)
    right.set(xticks=[], xlim=(0, 1), ylim=(6.2, -0.2))
    return left


rl.slider(
    draw_search,
    simulations=[1, 3, 6, 12, 25, 50, 100, 200, 400, 800],
    alt="The search tree grows most under the edges, and the corners are given up.",
)

# %% [markdown]
# <details><summary>Answer</summary>
#
# Up to 100 simulations its favourite is a corner, which happened to win its first playouts. Only
# when the tree under that corner is deep enough to hold the discs' best reply does its mean fall.
# By 200 the edges lead, and by 800 the corners hardly get another visit. The tree is deepest under
# the moves that look best, and that is also how they get refuted.
#
# </details>
#
# ## AlphaZero
#
# Random playouts are poor judges, and UCB must try every move once before it can prefer any.
# **AlphaZero** (Silver et al. 2018) fixes both with one network. Its value $v(s)$ replaces the
# playout. Its policy gives each move a **prior** $P_a$, which steers the selection. The rule is
# called **PUCT**:
#
# $$\frac{W_a}{N_a} + c \, P_a \, \frac{\sqrt{1 + \sum_b N_b}}{1 + N_a}.$$
#
# The mean of an unvisited move counts as 0. At first the prior decides, and as the visits grow the
# results take over. (The 1 under the root counts the visit that made the node, so that the prior
# also orders the very first choice.)
#
# ### Write it: `puct_scores`


# %%
def puct_scores(total, visits, prior, c):
    """Each move's score [A]. The first three arguments are NumPy arrays [A]."""
    # BEGIN SOLUTION
    bonus = c * math.sqrt(1 + visits.sum()) * prior / (1 + visits)
    return total / np.maximum(visits, 1) + bonus
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(puct_scores)

# %% [markdown]
# The network reads the two players' stones. `judge` keeps a tenth of each prior uniform, so that a
# small network's blind spots are still searched in the end. In training, the root's prior is also
# mixed, three parts to one, with a random set of probabilities, called *Dirichlet noise*, so that
# each game looks into different moves.


# %%
class PolicyValue(nn.Module):
    def __init__(self, game):
        super().__init__()
        sizes = 2 * game.rows * game.columns, 128, 128, game.n_moves + 1
        self.game, self.layers = game, rl.nets.MLP(*sizes, activation="relu")

    def forward(self, planes):
        output = self.layers(planes.flatten(1))
        return output[:, :-1], output[:, -1].tanh()  # logits [N, moves], and v [N]

    @torch.no_grad()
    def judge(self, nodes):
        """Give each node its priors, and return the values."""
        planes = self.game.planes([node.position for node in nodes])
        logits, values = self(torch.from_numpy(planes))
        for node, probs in zip(nodes, logits.double().softmax(-1).numpy(), strict=True):
            if node.result is None:
                legal = probs[node.moves]
                node.prior = 0.9 * legal / legal.sum() + 0.1 / len(legal)
        return values.tolist()


# %%
def puct(net, positions, simulations, noise=None, c=1.5):
    """A tree for each position. They grow in step, to share each call of the net."""

    def scores(node):
        return puct_scores(node.total, node.visits, node.prior, c)

    roots = [Node(net.game, position) for position in positions]
    net.judge(roots)
    for root in roots if noise else ():
        root.prior = 0.75 * root.prior + 0.25 * noise.dirichlet([1.0] * len(root.moves))
    for _ in range(simulations):
        found = [descend(net.game, root, scores) for root in roots]
        values = net.judge([leaf for leaf, _ in found])
        for (leaf, path), value in zip(found, values, strict=True):
            back_up(path, value if leaf.result is None else leaf.result)
    return roots


# %% [markdown]
# ### Learning from the search
#
# The search's visits are a better policy than the prior that it started from: they are the prior,
# corrected by looking ahead. So this is chapter 02's policy iteration, with search as the
# improvement step. In **self-play** the search makes the moves of both sides, so the opponent is
# always just as strong. Each position gives two targets. One is the share of the visits,
# $\pi_a = N_a / \sum_b N_b$. The other is the game's outcome $z$, for the player to move:
#
# $$L = (z - v)^2 - \sum_a \pi_a \ln P_a.$$
#
# A policy gradient learns one noisy number about one move. Here every position teaches about all of
# its moves.
#
# ### Write it: `alphazero_loss`


# %%
def alphazero_loss(logits, value, visits, outcome):
    """One loss for each position [N]. `logits` and `visits` are [N, A]."""
    # BEGIN SOLUTION
    target = visits / visits.sum(-1, keepdim=True)
    return (outcome - value) ** 2 - (target * logits.log_softmax(-1)).sum(-1)
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(alphazero_loss)

# %% [markdown]
# > **Algorithm: AlphaZero**
# >
# > Start with a random network. Repeat:
# >
# > 1. Play games against yourself. In each position, add noise to the root's prior and run some
# >    simulations. Each selects by PUCT down to a new node, takes that node's priors and value from
# >    the network, and backs up the value with alternating signs. Then make the most visited move.
# > 2. Label each position with its visits, and with the outcome for the player to move there.
# > 3. Descend $L$ on the positions of the most recent games.
#
# The paper gets varied games by drawing each game's early moves in proportion to the visits. We
# have few games, and want to be ready for opponents who blunder, so ours begin with up to four
# random moves instead. Unlike the paper, we also learn from each position's mirror image.


# %%
def opening(game, moves, rng):
    position = game.start
    for _ in range(moves):
        position = game.play(position, int(rng.choice(game.moves(position))))
    return position


def self_play(net, games, simulations, rng):
    """Rows of (position, visits, outcome), from games that are played side by side."""
    game, rows = net.game, []
    playing = [(opening(game, rng.integers(5), rng), []) for _ in range(games)]
    while playing:
        positions, histories = zip(*playing, strict=True)
        roots, playing = puct(net, positions, simulations, noise=rng), []
        for root, history in zip(roots, histories, strict=True):
            visits = np.bincount(root.moves, root.visits, game.n_moves)
            history.append((root.position, visits))
            position = game.play(root.position, best_move(root))
            if (result := game.result(position)) is None:
                playing.append((position, history))
                continue
            outcomes = mover_values(result, len(history))
            rows += [(*row, z) for row, z in zip(history, outcomes, strict=True)]
    return rows


# %%
class AlphaZero(PolicyValue):
    def __init__(self, game, seed):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            super().__init__(game)
        self.optimizer = rl.nets.Adam(self.parameters(), 2e-3, weight_decay=1e-4)
        self.dice, self.recent = np.random.default_rng(seed), []

    def loss(self, rows):
        planes, visits, outcome = rows
        return alphazero_loss(*self(planes), visits, outcome)

    def improve(self, games=64, simulations=32, epochs=4):
        """One round: play, and then learn from the last four rounds' games."""
        new = self_play(self, games, simulations, self.dice)
        self.recent = [*self.recent[-3:], new]
        rows = [row for each in self.recent for row in each]
        positions, visits, outcome = zip(*rows, strict=True)
        planes = torch.from_numpy(self.game.planes(positions))
        visits, outcome = (torch.tensor(np.array(x)).float() for x in (visits, outcome))

        # A position's mirror image is as good a lesson.
        mirrored = visits.unflatten(1, (-1, self.game.columns)).flip(-1).flatten(1)
        pairs = (planes, planes.flip(-1)), (visits, mirrored), (outcome, outcome)
        data, seed = tuple(map(torch.cat, pairs)), int(self.dice.integers(2**31))
        rl.fit(self, data, epochs, minibatch_size=128, seed=seed, progress=False)


# %% [markdown]
# ### Tic-tac-toe, against every opponent
#
# Perfect play draws. One minimax player would test only the few lines that it happens to choose. So
# `all_games` answers our player with *every* legal move, at every turn. If none of those games is
# lost, then no opponent can ever beat it, exact minimax included.


# %%
def searching(net, simulations):
    """A player is a function from a list of positions to a move for each."""
    return lambda positions: list(map(best_move, puct(net, positions, simulations)))


def plain(game, simulations, seed):
    rng = random.Random(seed)
    return lambda positions: [
        best_move(uct(game, position, simulations, rng)) for position in positions
    ]


# %%
def all_games(game, player):
    """The player's results against every opponent, moving first and second."""
    results, openings = [], [game.play(game.start, x) for x in game.moves(game.start)]
    positions = [game.start, *openings]
    while positions:
        distinct = list(dict.fromkeys(positions))
        choice = dict(zip(distinct, player(distinct), strict=True))
        moved, positions = [game.play(x, choice[x]) for x in positions], []
        for position in moved:
            if (result := game.result(position)) is not None:
                results.append(-result)
                continue
            for move in game.moves(position):
                reply = game.play(position, move)
                if (result := game.result(reply)) is None:
                    positions.append(reply)
                else:
                    results.append(result)
    return np.array(results)


# %% tags=["run"]
ROUND = chapter.size({}, quick={"games": 2, "simulations": 4, "epochs": 1})
SIMULATIONS = chapter.size(200, quick=2)
net = AlphaZero(tic_tac_toe, seed=7)
for rounds in range(chapter.size(41, quick=2)):
    if rounds % 10 == 0:
        alone, searched = (
            (all_games(tic_tac_toe, searching(net, count)) < 0).sum()
            for count in (1, SIMULATIONS)
        )
        print(f"After {rounds:2} rounds it loses {alone} games alone,", end=" ")
        print(f"and {searched} with search")
        if rounds and not searched:
            break
    net.improve(**ROUND)
chapter.expect(
    "Games that any opponent can win",
    searched,
    at_most=2,
    otherwise="Train for more rounds. If it never improves, check the signs.",
)

# %% [markdown]
# The cell trains until no game is lost, or for 40 rounds. With one simulation, the move is simply
# the prior's favourite. **After 20 rounds and with 200 simulations, none of the five stored seeds
# loses a single game**, against any opponent. It takes both parts: their networks alone lose 9
# games on average, and the same search with an untrained network loses 31.
#
# ### Connect Four
#
# Our board has 5 rows and 6 columns. Here no test is exhaustive, so we compare players by matches.
# A win gives 1 point, and a draw ½. The **Elo rating** models a player's expected points against
# another by the gap $d$ between their ratings:
#
# $$p = \frac{1}{1 + 10^{-d / 400}}.$$
#
# So 400 points mean odds of ten to one. Only gaps mean anything, and we put plain UCT with 32
# simulations at 0.
#
# ### Write it: `elo_gap`
#
# Solve for $d$. A clean sweep would give infinity, so count one more game, a drawn one.


# %%
def elo_gap(points):
    """d, a float, from a NumPy array with the points of each game."""
    # BEGIN SOLUTION
    p = (points.sum() + 0.5) / (len(points) + 1)
    return 400 * math.log10(p / (1 - p))
    # END SOLUTION


# %% tags=["nbval-check-output"]
rl.check(elo_gap)


# %%
def match(game, player, opponent, pairs, seed):
    """The player's points [2 × pairs]. It plays both sides of each opening."""
    rng, openings, points = random.Random(seed), [game.start] * pairs, []
    for _ in range(2):
        openings = [game.play(x, rng.choice(game.moves(x))) for x in openings]
    for is_players_turn in (True, False):
        positions = openings
        while positions:
            moves = (player if is_players_turn else opponent)(positions)
            positions = list(map(game.play, positions, moves))
            for result in map(game.result, positions):
                if result is not None:  # it is −1 if whoever just moved has won
                    points.append((1 - result if is_players_turn else 1 + result) / 2)
            positions = [x for x in positions if game.result(x) is None]
            is_players_turn = not is_players_turn
    return np.array(points)


# %%
FOUR = InARow(5, 6, 4, gravity=True)


def rating(player, pairs=50, seed=0):
    return elo_gap(match(FOUR, player, plain(FOUR, 32, seed), pairs, seed))


# %% [markdown]
# Each of the next two cells trains for 16 rounds, which is about a thousand games.

# %% tags=["run"]
ROUNDS, PAIRS = chapter.size(16, quick=1), chapter.size(40, quick=1)
champion = AlphaZero(FOUR, seed=7)
ratings = [rating(searching(champion, 32), PAIRS)]
for _ in range(ROUNDS):
    champion.improve(**ROUND)
ratings.append(rating(searching(champion, 32), PAIRS))

# %% tags=["run"]
for _ in range(ROUNDS):
    champion.improve(**ROUND)
ratings.append(rating(searching(champion, 32), PAIRS))
study = rl.course.stored("33_connect_four")
ax = rl.plots.axes("games of self-play", "Elo, with 32 simulations")
rl.plots.bands(study, "elo", ax=ax)
ax.plot(64 * ROUNDS * np.arange(len(ratings)), ratings, "kx", label="your run")
ax.axhline(0, color=rl.plots.GREY, linestyle=":", label="plain UCT")
rl.plots.show(ax, alt="The agent starts below plain search, and ends well above it.")
ends = study.curves("AlphaZero", "elo")[1][:, -1]
print("Stored seeds, at the end:", *ends.round().astype(int))
chapter.expect(
    "Elo above plain search",
    ratings[-1],
    at_least=0,
    otherwise="A match of 80 games is good to about ±80. Run this cell again.",
)

# %% [markdown]
# With an untrained network, the search is 145 points *below* plain UCT, since a random value says
# less than a playout. After 2,000 games it is **120 above, and takes two thirds of the points**,
# with the same 32 simulations.
#
# The network alone rates about −160, so the search still does much of the work. And the lead does
# not last: with 256 simulations each, the agent and plain UCT both rate between 300 and 400, with
# no clear difference. Many playouts judge as well as a network that has seen so few games.
# AlphaZero played millions.
#
# ### Play against it
#
# Click any cell of a column to drop a stone there. You have the discs, and move first. This needs a
# running notebook.


# %%
class Board:
    def __init__(self, game, opponent):
        self.game, self.opponent, self.status = game, opponent, ipywidgets.Label()
        self.cells = np.empty((game.rows, game.columns), object)
        for row, column in np.ndindex(self.cells.shape):
            cell = ipywidgets.Button(tooltip=f"Row {row + 1}, column {column + 1}")
            cell.layout.width = cell.layout.height = "46px"
            cell.style.text_color = "black"
            cell.on_click(lambda _, column=column: self.drop(column))
            self.cells[row, column] = cell
        again = ipywidgets.Button(description="New game")
        again.on_click(lambda _: self.show(game.start))
        rows = [ipywidgets.HBox(list(row)) for row in self.cells]
        self.widget = ipywidgets.VBox([*rows, self.status, again])
        self.show(game.start)

    def drop(self, column):
        game, position = self.game, self.position
        if game.result(position) is None and column in game.moves(position):
            self.show(game.play(position, column), is_your_turn=False)
            if game.result(self.position) is None:
                self.show(game.play(self.position, *self.opponent([self.position])))

    def show(self, position, is_your_turn=True):
        self.position = position
        yours, its = self.game.planes([position])[0, :: 1 if is_your_turn else -1]
        for cell, stone in zip(self.cells.flat, (yours + 2 * its).flat, strict=True):
            cell.description = ("·", "●", "■")[int(stone)]
            cell.style.button_color = ("#EEEEEE", "#56B4E9", "#E69F00")[int(stone)]
        if is_your_turn:
            words = {None: "Your move.", -1: "The agent wins.", 0: "A draw."}
        else:
            words = {None: "It is thinking.", -1: "You win!", 0: "A draw."}
        self.status.value = words[self.game.result(position)]


# %%
board = Board(FOUR, searching(champion, simulations=400))
board.widget

# %% [markdown]
# ## Break it
#
# ### Forget the opponent
#
# This search backs up the same value at every level, as if both sides wanted the root's player to
# win. **Predict first.** How does it do against plain UCT? Do more simulations help?


# %%
def hopeful_move(game, position, simulations, rng):
    root = Node(game, position)
    for _ in range(simulations):
        leaf, path = descend(game, root, lambda x: ucb_scores(x.total, x.visits, 1.0))
        value = mover_values(playout(game, leaf.position, rng), len(path))[0]
        for node, index in path:
            node.visits[index] += 1
            node.total[index] += value  # the bug: the root's value, for both players
    return best_move(root)


def hopeful(simulations, seed):
    rng = random.Random(seed)
    return lambda positions: [
        hopeful_move(FOUR, x, simulations, rng) for x in positions
    ]


# %% tags=["run"]
FEW = chapter.size(25, quick=1)
for count in (32, chapter.size(256, quick=33)):
    right = rating(plain(FOUR, count, seed=1), FEW)
    wrong = rating(hopeful(count, seed=1), FEW)
    print(f"{count:3} simulations: Elo {right:4.0f}, and with the bug {wrong:4.0f}")

# %% [markdown]
# <details><summary>What happened</summary>
#
# It still plays, which makes this bug hard to notice: its first playouts are honest, and they say
# something. But it gains far less from thinking. With 256 simulations it rates about 110 in the
# stored seeds, where the right search rates 360. Its tree learns that the opponent will kindly step
# aside, so it sees little need to block. A search is only as good as its model of the other player,
# and minimax assumes the worst.
#
# </details>
#
# ## Summary
#
# - **Regret** measures the cost of exploring. **UCB** and **Thompson sampling** keep it
#   logarithmic, where ε-greedy's is linear.
# - **MCTS** selects, expands, evaluates and backs up, with a change of sign at each level. **UCT**
#   selects by UCB, and evaluates by playouts.
# - **PUCT** lets a network's **prior** steer the search, and its value replaces the playouts.
# - **AlphaZero** is policy iteration by **self-play**: the visits are the policy's target, and the
#   outcome the value's.
# - **Elo** turns the points of a match into a gap between ratings.
#
# ## Review

# %%
rl.course.review("33")

# %% [markdown]
# ## Questions
#
# **1.** A node has two moves, with the priors 0.9 and 0.1, and $c = 1.5$. Every visit to the first
# returns 0. How many does it get before the second has one?
#
# <details><summary>Answer</summary>
#
# Both means are 0, so the bonuses decide: $0.9 / (1 + N)$ against $0.1$. They tie at $N = 8$, so it
# gets eight or nine. With a prior of 0.001 it would take about a thousand visits. A confident,
# wrong prior can hide a move from any search that we can afford, which is what the noise is for.
#
# </details>
#
# **2.** A beats B in 76% of games, and B beats C in 76%. What does Elo predict for A against C?
# Must it be so?
#
# <details><summary>Answer</summary>
#
# Each gap is 200, so A is 400 above C, and should score 91%. It need not: strategies can form a
# circle, like rock, paper and scissors. Self-play can go round such a circle too, so rate an agent
# against fixed opponents, and not only against its last version.
#
# </details>
#
# **3.** What would you need to use this on an env whose rules you do not have?
#
# <details><summary>Answer</summary>
#
# A learned model for `game.play`, which also predicts rewards, and a backup of $r + \gamma v$ with
# no change of sign. MuZero (Schrittwieser et al. 2020) does that in a latent space. The search then
# finds the model's errors as well as its good moves, which chapter 34 comes back to.
#
# </details>
#
# ## References
#
# - Auer, Cesa-Bianchi and Fischer (2002). [Finite-time Analysis of the Multiarmed Bandit
#   Problem](https://doi.org/10.1023/A:1013689704352). UCB.
# - Kocsis and Szepesvári (2006). [Bandit Based Monte-Carlo
#   Planning](https://doi.org/10.1007/11871842_29). UCT.
# - Silver et al. (2018). [A General Reinforcement Learning Algorithm that Masters Chess, Shogi, and
#   Go through Self-play](https://doi.org/10.1126/science.aar6404). AlphaZero.
# - Schrittwieser et al. (2020). [Mastering Atari, Go, Chess and Shogi by Planning with a Learned
#   Model](https://arxiv.org/abs/1911.08265). MuZero.
