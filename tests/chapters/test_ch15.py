import functools
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import rlbook as rl
from rlbook.course import book, stored
from rlbook.course.notebooks import from_chapter
from rlbook_tools.notebooks import generate

chapter = functools.cache(functools.partial(from_chapter, "15"))


def random_batch(env, horizon):
    return rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, horizon)


def test_the_worked_examples():
    colours = np.array([[[213, 94, 0], [255, 255, 128], [255, 0, 0], [0, 130, 0]]], np.uint8)
    assert chapter("greyscale")(colours).tolist() == [[119, 241, 76, 76]]
    assert chapter("downsample")(np.array([[0, 0, 200, 200], [0, 100, 200, 200]], np.uint8), 2).tolist() == [[25, 200]]
    assert chapter("frame_indices")(np.array([2, 5]), np.array([2, 1]), 3).tolist() == [[0, 1, 2], [4, 4, 5]]


@pytest.mark.parametrize("numbers", [(5, 3, 1, 1), (5, 3, 2, 1), (84, 8, 4, 0), (20, 4, 2, 0), (9, 3, 1, 0)])
def test_output_side_is_torchs(numbers):
    side, kernel, *rest = numbers
    output = nn.functional.conv1d(torch.zeros(1, side), torch.zeros(1, 1, kernel), None, *rest)
    assert chapter("output_side")(*numbers) == output.shape[-1]


def test_the_chapters_stack_is_gymnasiums():
    ours, theirs = (
        random_batch(rl.make(env, 3), 20)
        for env in (
            functools.partial(chapter("snake"), depth=3),
            lambda: gym.wrappers.FrameStackObservation(
                gym.wrappers.TransformObservation(
                    gym.make("rlbook/Snake-v0", pixels=1),
                    chapter("greyscale"),
                    gym.spaces.Box(0, 255, (5, 5), np.uint8),
                ),
                3,
            ),
        )
    )
    assert ours.first[1:].any() and torch.equal(ours.obs, theirs.obs) and torch.equal(ours.next_obs, theirs.next_obs)


@pytest.mark.parametrize(("name", "torso"), [("small_cnn", "cnn"), ("impala", "impala")])
def test_the_chapters_torsos_are_the_librarys(name, torso):
    library = rl.PPO(rl.make("rlbook/Maze-v0"), seed=0, torso=torso)
    own, rng = chapter(name)(library.spaces), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for ours, theirs in zip(own.parameters(), library.model.torso.parameters(), strict=True):
            assert ours.any() == theirs.any()  # the same layers start at zero
            ours.copy_(theirs.normal_(0, 0.1, generator=rng))
    features = torch.rand(4, library.spaces.n_features, generator=rng)
    torch.testing.assert_close(own(features), library.model.torso(features))


def test_the_frame_table_gives_what_the_librarys_replay_does():
    batch = random_batch(rl.make(chapter("snake"), depth=4, factor=1, max_steps=3), 60)
    frames, newest, age = chapter("frame_table")(batch)
    (replay := rl.replay.Replay(60)).add(batch)
    held = replay.read(np.arange(60))
    assert batch.terminated.any() and batch.truncated.any() and len(frames) == 60 + batch.first.sum()
    assert np.array_equal(frames[chapter("frame_indices")(newest, age, 4)], held.obs)
    assert np.array_equal(frames[chapter("frame_indices")(newest + 1, age + 1, 4)], held.next_obs)


def test_atari_is_skipped_with_a_note_where_it_is_missing(monkeypatch, capsys):
    (cell,) = (c.source for c in generate(*book.sources(["15"]), solved=True).cells if "except ImportError" in c.source)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    exec(cell, {"rl": rl})
    note = capsys.readouterr().out
    assert "Skipping Atari" in note and "pip install" in note


def test_the_stored_network_wins_pong():
    env = rl.make(rl.envs.atari, name="ALE/Pong-v5", protocol="mnih2015")
    assert rl.evaluate(chapter("stored_player")(env), env, 1, seed=0).mean >= 18


def test_a_second_frame_makes_no_clear_final_difference_on_either_board():
    study, (_, one_frame_script) = stored("15_snake"), chapter("SNAKE_RULES")
    tie = study.compare("2 frames", "1 frame")
    assert tie.low < 0 < tie.high and 4 < study.scores("2 frames").mean() < 5
    one = study.scores("1 frame")
    assert (one > one_frame_script).sum() >= 2
    assert np.allclose(
        [study.scores("2 frames").mean(), one.mean(), one.min(), one.max()], [4.6, 3.4, 1.5, 4.7], 0, 0.06
    )
    slippery = study.compare("2 frames, slippery", "1 frame, slippery")
    assert slippery.low < 0 < slippery.high and study.scores("2 frames, slippery").max() < 1.5
    assert study.compare("2 frames, slippery", "1 frame, slippery", "episode_return").beats


def test_before_the_jump_one_frame_leaves_three_landing_places_and_two_leave_one():
    for depth, places in ((1, 3), (2, 1)):
        env, landings = chapter("jump")(depth), {}
        for seed in range(150):
            env.reset(seed=seed)
            for _ in range(3):
                obs, *_ = env.step(seed % 5)
            _, reward, terminated, *_ = env.step(seed % 5)
            assert terminated and reward == (env.unwrapped.column == seed % 5)
            landings.setdefault(obs.tobytes(), set()).add(env.unwrapped.column)
        assert {len(columns) for columns in landings.values()} == {places}


def test_the_jump_needs_two_frames():
    study = stored("15_jump")
    assert study.compare("2 frames", "1 frame").beats and study.scores("2 frames").mean() > 0.95
    assert study.scores("1 frame").mean() == pytest.approx(1 / 3, abs=0.05)


def test_a_second_frame_helps_where_the_ball_moves_by_itself():
    study = stored("15_catch")
    assert all(study.compare("2 frames", "1 frame", metric).beats for metric in (None, "episode_return"))
    assert [study.scores(arm).mean().round(2) for arm in study.arms] == [0.97, 0.87]


def test_more_levels_close_the_gap():
    study, arms = stored("15_maze"), ("5 levels", "50 levels", "500 levels")
    few, some, many = (study.scores(arm) - study.scores(arm, "held out") for arm in arms)
    assert rl.studies.welch(few, some).beats and rl.studies.welch(some, many).beats and abs(many.mean()) < 0.1
    for fewer, more in (arms[:2], arms[1:]):
        assert study.compare(more, fewer, "held out").beats and study.compare(fewer, more).beats
    assert study.scores("5 levels").min() == 1 and study.scores("5 levels", "held out").max() < 0.2


def test_claims_on_the_torsos_and_the_camera():
    study, (_, chance) = stored("15_maze"), chapter("MAZE_RULES")
    for arm in ("IMPALA", "dense", "fixed camera"):
        assert study.compare("500 levels", arm, "held out").beats
    assert study.scores("IMPALA", "held out").mean() > 3 * chance
    assert study.scores("fixed camera").mean() < chance + 0.1
