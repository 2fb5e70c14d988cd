"""Chapter 33: bandits' regret, and AlphaZero on tic-tac-toe and Connect Four."""

import numpy as np

import rlbook as rl
from rlbook.course.notebooks import from_chapter
from rlbook.envs.tasks.in_a_row import InARow


def own(*names):
    return (from_chapter("33", name) for name in names)


regret, greedy, epsilon_greedy, ucb, thompson = own("regret", "greedy", "epsilon_greedy", "ucb", "thompson")
AlphaZero, searching, plain, hopeful, all_games = own("AlphaZero", "searching", "plain", "hopeful", "all_games")
FOUR, match, elo_gap, rating = own("FOUR", "match", "elo_gap", "rating")


def bandit(seed, rule):
    """The score is minus the regret, in each of 30 runs."""
    rng = np.random.default_rng(seed)
    return {"score": [-regret(rule, rng)[-1] for _ in range(30)]}


def tic_tac_toe(seed):
    """The score is minus the number of games that some opponent can win."""
    net = AlphaZero(InARow(3, 3, 3), seed)

    def lost(simulations):
        return (all_games(net.game, searching(net, simulations)) < 0).sum()

    untrained = lost(200)
    for _ in range(20):
        net.improve()
    return {"score": -lost(200), "untrained": untrained, "alone": lost(1)}


def connect_four(seed):
    """The score is the points of 100 games against UCT, with 32 simulations on both sides."""
    net = AlphaZero(FOUR, seed)
    ratings = []
    for _ in range(2):
        ratings.append(rating(searching(net, 32), seed=seed))
        for _ in range(16):
            net.improve()
    points = match(FOUR, searching(net, 32), plain(FOUR, 32, seed), 50, seed)
    return {
        "score": points,
        "elo": rl.Series(1024 * np.arange(3), np.array([*ratings, elo_gap(points)])),
        "alone": rating(searching(net, 1), seed=seed),
        "256 simulations": rating(searching(net, 256), 25, seed),
        "UCT, 256 simulations": rating(plain(FOUR, 256, seed + 1), 25, seed),
        "hopeful, 256 simulations": rating(hopeful(256, seed + 1), 25, seed),
    }


RULES = {"greedy": greedy, "ε-greedy": epsilon_greedy, "UCB": ucb, "Thompson": thompson}
STUDIES = {
    "33_bandits": {
        "agent": bandit,
        "arms": {name: {"rule": rule} for name, rule in RULES.items()},
        "floors": {"greedy": -700, "ε-greedy": -200, "UCB": -80, "Thompson": -80},
    },
    "33_tic_tac_toe": {"agent": tic_tac_toe, "arms": {"AlphaZero": {}}, "floors": {"AlphaZero": -2}},
    "33_connect_four": {"agent": connect_four, "arms": {"AlphaZero": {}}, "floors": {"AlphaZero": 0.55}},
}
