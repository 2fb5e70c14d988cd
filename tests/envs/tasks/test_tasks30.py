"""The slalom, bit flipping and the board games."""

import random

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlbook as rl
from rlbook.envs.tasks.bit_flip import BitFlip
from rlbook.envs.tasks.in_a_row import InARow
from rlbook.envs.tasks.slalom import Pilot, Slalom


@pytest.mark.parametrize("kind", [Slalom, BitFlip])
def test_the_envs_keep_to_gymnasiums_rules(kind):
    env = kind(render_mode="rgb_array")
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.reset(seed=0)
    assert env.render().dtype == np.uint8
    with pytest.raises(ValueError, match="action"):
        env.step(np.nan)


def test_the_pilot_passes_on_both_sides_and_its_mean_action_hits_the_rock():
    episodes = rl.demonstrate(Pilot(0), rl.make(Slalom, 4), 100, seed=0)
    at_rocks = np.array([episode.obs[4::8, 0] for episode in episodes])
    assert (episodes.returns == 1).all() and 0.4 < (at_rocks > 0).mean() < 0.6
    straight = rl.evaluate(lambda obs: np.zeros(1), Slalom(), 10, seed=0)
    assert (straight.lengths == 4).all() and straight.mean == 0
    assert (rl.evaluate(lambda obs: np.ones(1), Slalom(), 10, seed=0).lengths == 8).all()  # it misses the gate


def test_flipping_the_wrong_bits_takes_a_step_for_each():
    def solver(obs):
        return int((obs["achieved_goal"] != obs["desired_goal"]).argmax())

    for episode in rl.demonstrate(solver, BitFlip(6), 30, seed=0):
        wrong = (episode.obs["achieved_goal"][0] != episode.obs["desired_goal"][0]).sum()
        assert episode.terminated and episode.reward.tolist() == [-1] * (wrong - 1) + [0]
    assert rl.evaluate(rl.RandomAgent(BitFlip(), seed=0), BitFlip(), 50, seed=0).mean == -15


def has_line(stones, length):
    rows, columns = stones.shape
    return any(
        all(0 <= r < rows and 0 <= c < columns and stones[r, c] for r, c in line)
        for row, column in np.argwhere(stones)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for line in [[(row + k * down, column + k * right) for k in range(length)]]
    )


@pytest.mark.parametrize(("shape", "gravity"), [((3, 3, 3), False), ((6, 7, 4), True), ((2, 5, 3), False)])
def test_the_rules_against_a_plain_board(shape, gravity):
    game, rng = InARow(*shape, gravity=gravity), random.Random(0)
    for _ in range(25):
        position, own, other, result = game.start, np.zeros(shape[:2]), np.zeros(shape[:2]), None
        while result is None:
            free = own + other == 0
            assert game.moves(position) == np.flatnonzero(free[0] if gravity else free).tolist()
            move = rng.choice(game.moves(position))
            own[(free[:, move].sum() - 1, move) if gravity else divmod(move, shape[1])] = 1
            position, own, other = game.play(position, move), other, own
            result = -1 if has_line(other, shape[2]) else 0 if (own + other).all() else None
            assert game.result(position) == result and (game.planes([position]) == [own, other]).all()


def test_tic_tac_toe_has_5478_positions_and_refuses_other_moves():
    game, found = InARow(3, 3, 3), {(0, 0)}
    layer = found
    while layer := {game.play(x, move) for x in layer if game.result(x) is None for move in game.moves(x)}:
        found = found | layer
    assert len(found) == 5478
    for move in (4, -1, 9):
        with pytest.raises(ValueError, match="is no move here"):
            game.play(game.play(game.start, 4), move)
    with pytest.raises(ValueError, match="smaller board"):
        InARow(8, 8, 4)
