"""Stored studies: each is what its recipe makes, and a fresh seed still clears its floor."""

import numpy as np
import pytest

import rlbook as rl
from data.make import recipes
from rlbook.course import book, stored

RECIPES = recipes()


def test_every_stored_study_has_a_recipe():
    assert {path.stem for path in book.STUDIES.iterdir()} == set(RECIPES)


def test_every_expert_and_set_of_demonstrations_has_a_recipe_and_opens():
    assert {path.stem for path in book.EXPERTS.iterdir()} == set(recipes(kind="EXPERTS"))
    assert {path.name for path in book.DEMONSTRATIONS.iterdir()} == set(recipes(kind="DEMONSTRATIONS"))
    for name in recipes(kind="EXPERTS"):
        assert rl.course.expert(name).steps > 0
    for name in recipes(kind="DEMONSTRATIONS"):
        assert all(episode.source for episode in rl.course.demonstrations(name))


def test_every_network_has_a_recipe():
    assert {path.stem for path in book.WEIGHTS.iterdir()} == set(recipes(kind="WEIGHTS"))


def test_every_folder_of_logs_has_a_recipe_and_opens():
    assert {path.name for path in book.LOGS.iterdir()} == set(recipes(kind="LOGS"))
    for name in recipes(kind="LOGS"):
        runs = list(rl.course.log_folder(name).iterdir())
        assert runs and all(len(rl.read_history(run)["episode_return"]) for run in runs)


@pytest.mark.parametrize("name", RECIPES)
def test_stored_study_is_complete_and_matches_its_recipe(name, tmp_path, monkeypatch):
    study = stored(name)
    study.save(tmp_path / "copy.json")
    monkeypatch.setattr("rlbook.studies.pool.run", lambda *run: pytest.fail(f"{run[:2]} is not stored"))
    resumed = rl.study(**RECIPES[name], path=tmp_path / "copy.json", jobs=1, progress=False)
    assert (resumed.arms, resumed.runs, resumed.floors) == (study.arms, study.runs, study.floors)  # or it refuses
    assert study.floors.keys() == set(study.arms)
    for arm in study.arms:
        assert len(study.scores(arm)) >= 5 and study.settings[arm].get("episodes", 100) == 100
        assert np.median(study.scores(arm)) >= study.floors[arm]


@pytest.mark.parametrize(
    ("name", "arm"),
    [pytest.param(name, arm, marks=pytest.mark.full(name[:2])) for name in RECIPES for arm in RECIPES[name]["floors"]],
)
def test_a_fresh_seed_clears_the_floor(name, arm):
    recipe = dict(RECIPES[name])
    floor = recipe.pop("floors")[arm]
    if "arms" in recipe:
        recipe["arms"] = {arm: recipe["arms"][arm]}

    def scores(*seeds):
        return list(rl.study(**recipe | {"seeds": seeds}, jobs=1, progress=False).scores(arm))

    first = scores(1000)
    assert first[0] >= floor or np.median(first + scores(1001, 1002)) >= floor
