import functools
import itertools
import random

import numpy as np
from helpers import close
from scipy import stats

from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.envs.tasks.in_a_row import InARow
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("33", name)


GAME = InARow(3, 3, 3)


def after(*moves, game=GAME):
    return functools.reduce(game.play, moves, game.start)


@functools.cache
def minimax(position):
    if (result := GAME.result(position)) is not None:
        return result
    return max(-minimax(GAME.play(position, move)) for move in GAME.moves(position))


def test_the_numbers_by_hand():
    close(own("ucb_scores")(np.array([6.0, 0]), np.array([9.0, 1]), 1), (1.17, 1.52), 0.005)
    first, second = own("puct_scores")(np.zeros(2), np.array([8.0, 0]), np.array([0.9, 0.1]), 1.5)
    close(first, second)
    close(own("elo_gap")(np.repeat([1.0, 0], [7600, 2400])), 200, 0.5)


def test_uct_finds_minimaxs_moves_in_the_trap():
    trap = after(0, 4, 8)
    assert [minimax(GAME.play(trap, move)) for move in GAME.moves(trap)] == [0, 1, 0, 0, 1, 0]
    assert all(own("best_move")(own("uct")(GAME, trap, 800, random.Random(seed))) % 2 for seed in range(5))


def test_puct_takes_a_win_and_blocks_a_loss_with_an_untrained_network():
    assert own("searching")(own("AlphaZero")(GAME, 0), 100)([after(0, 3, 1, 4), after(0, 4, 1)]) == [2, 2]


def test_all_games_clears_minimax_and_finds_out_a_weaker_player():
    def perfect(positions):
        return [min(GAME.moves(x), key=lambda move: minimax(GAME.play(x, move))) for x in positions]

    def first_free(positions):
        return [GAME.moves(x)[0] for x in positions]

    assert own("all_games")(GAME, perfect).min() == 0 and own("all_games")(GAME, first_free).min() == -1
    assert (
        own("match")(GAME, perfect, perfect, 20, 0).mean()
        == 0.5
        < own("match")(GAME, perfect, first_free, 20, 0).mean()
    )


def test_self_play_labels_each_position_for_its_own_mover():
    rows = own("self_play")(own("AlphaZero")(GAME, 0), 1, 8, np.random.default_rng(1))
    positions, visits, outcomes = zip(*rows, strict=True)
    assert outcomes[-1] == 1 and all(a == -b for a, b in itertools.pairwise(outcomes))
    assert all(
        x.sum() == 8 and set(x.nonzero()[0]) <= set(GAME.moves(p)) for p, x in zip(positions, visits, strict=True)
    )


def test_the_board_ignores_a_full_column_and_a_finished_game():
    replies = iter([0, 0, 2, 2, 2, 5])
    board = own("Board")(own("FOUR"), lambda positions: [next(replies)])
    for column in (0, 0, 0, 0, 1, 1, 1, 1, 3):
        board.cells[0, column].click()
    assert board.status.value == "You win!"
    assert "".join(cell.description for cell in board.cells[:, :4].T.flat) == "●■●■●·●●●●··■■■·····"


def test_ucb_and_thompson_have_less_regret():
    study = stored("33_bandits")
    close([-study.scores(arm).mean() for arm in study.arms], (240, 86, 31, 38), 0.5)
    assert all(study.compare(arm, "ε-greedy").beats for arm in ("UCB", "Thompson"))


def test_no_stored_agent_loses_at_tic_tac_toe():
    study = stored("33_tic_tac_toe")
    close([study.scores("AlphaZero", name).mean() for name in (None, "alone", "untrained")], (0, 9, 31), 0.5)


def test_the_agent_beats_plain_search_at_32_simulations_but_not_at_256():
    study = stored("33_connect_four")
    points = study.scores("AlphaZero")
    assert stats.ttest_1samp(points, 0.5).confidence_interval().low > 0.6
    close(study.curves("AlphaZero", "elo")[1].mean(0)[[0, 2]], (-145, 120), 2)
    names = "alone", "256 simulations", "UCT, 256 simulations", "hopeful, 256 simulations"
    alone, searching, plain, hopeful = (study.scores("AlphaZero", name) for name in names)
    close([x.mean() for x in (alone, searching, plain, hopeful)], (-160, 310, 360, 110), 5)
    assert welch(plain, hopeful).beats and not welch(plain, searching).beats and not welch(searching, plain).beats
