import collections
import dataclasses
import functools

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
from helpers import Scripted, close

import rlbook as rl
from rlbook.studies import welch
from rlbook.training.digests import digests


def identify(value):
    return digests({"it": value})


def small(**changes):
    settings = {"agent": rl.A2C, "env": "CartPole-v1", "steps": 64, "n": 2, "seeds": 2, "episodes": 3, "jobs": 1}
    return rl.study(**settings | {"progress": False} | changes)


@pytest.mark.parametrize("seed", range(5))
def test_welch_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(2, 3, 5), rng.normal(0, 1, 7)
    result, interval = welch(a, b), scipy.stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    close([result.low, result.high], interval)
    assert result.beats == (interval.low > 0)


def test_welch_without_spread_or_seeds():
    assert welch([2, 2], [1, 1]).beats and not welch([1, 1], [1, 1]).beats and not welch([1, 1], [2, 2]).beats
    with pytest.raises(ValueError, match="two seeds"):
        welch([1], [1, 2])


def test_arms_cross_with_a_grid():
    study = small(arms={"a": {}, "b": {"agent": rl.REINFORCE, "n": 1}}, grid={"gamma": [0.5, 0.9]})
    assert study.arms == ["a, gamma=0.5", "a, gamma=0.9", "b, gamma=0.5", "b, gamma=0.9"]
    assert study.settings["b, gamma=0.9"]["agent"] == "REINFORCE" and len(study.runs) == 8
    steps, values = study.curves("a, gamma=0.5", "entropy")
    assert steps[-1] == 64 and values.shape == (2, 50)
    with pytest.raises(ValueError, match="Did you mean"):
        study.scores("a, gama=0.5")


def test_workers_give_the_same_results_with_an_id_and_a_hook_from_this_process():
    gym.register("LocalPole-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=30)
    settings = {"env": "LocalPole-v0", "options": {"advantage": lambda *x: 2 * rl.estimators.gae(*x)}}
    serial, parallel = (sorted(small(**settings, jobs=jobs).runs, key=lambda run: run["seed"]) for jobs in (1, 2))
    assert serial == parallel and serial[0]["curves"] != serial[1]["curves"]


def test_a_stopped_study_resumes(tmp_path):
    built, path = collections.deque(), tmp_path / "study.json"

    def flaky(env, seed):
        built.append(seed)
        if built.count(2) == 1 and seed == 2:
            raise KeyboardInterrupt
        return rl.A2C(env, seed=seed)

    with pytest.raises(KeyboardInterrupt):
        small(agent=flaky, seeds=[1, 2], path=path)
    assert rl.Study.load(path).seeds() == [1]
    resumed = small(agent=flaky, seeds=[1, 2], path=path)
    assert built.count(1) == 1 and resumed == rl.Study.load(path)
    assert resumed.scores().tolist() == small(seeds=[1, 2]).scores().tolist()


def test_a_smaller_call_keeps_the_other_runs(tmp_path):
    small(seeds=3, grid={"lam": [0.0, 1.0]}, path=tmp_path / "s")
    assert len(small(seeds=1, grid={"lam": [0.0]}, path=tmp_path / "s").runs) == 1
    assert len(rl.Study.load(tmp_path / "s").runs) == 6


def test_other_settings_or_code_do_not_resume(tmp_path):
    def hook(*arguments):
        return rl.estimators.gae(*arguments)

    small(options={"advantage": hook}, path=tmp_path / "s")
    before = (tmp_path / "s").read_bytes()
    with pytest.raises(ValueError, match="steps was 64 and is now 32"):
        small(options={"advantage": hook}, steps=32, path=tmp_path / "s")

    def hook(*arguments):
        return -rl.estimators.gae(*arguments)

    with pytest.raises(ValueError, match="hook has changed"):
        small(options={"advantage": hook}, path=tmp_path / "s")
    assert (tmp_path / "s").read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes", "not an rlbook study"),
        ("[1]", "not an rlbook study"),
        ('{"format": "rlbook study", "version": 99}', "Upgrade"),
        ('{"format": "rlbook study", "version": 1, "settings": {}, "floors": {}, "runs": [3]}', "damaged"),
    ],
)
def test_another_file_is_refused_and_kept(content, message, tmp_path):
    (tmp_path / "s").write_text(content)
    with pytest.raises(ValueError, match=message):
        small(path=tmp_path / "s")
    assert (tmp_path / "s").read_text() == content


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": [1, 1]}, "different seeds"),
        ({"grid": {"lr": 0.1}}, "list of the values"),
        ({"grid": {"lr": [0.1, 0.1]}}, "both be called"),
        ({"grid": {"gamma": [0.5, 2]}}, "gamma must be"),
        ({"options": {"seed": 1}}, "seeds="),
        ({"floors": {"PPO": 1}}, "not an arm"),
        ({"agent": rl.RandomAgent(Scripted())}, "class"),
    ],
)
def test_bad_settings_fail_before_any_run(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        small(**changes, path=tmp_path / "s")
    assert not (tmp_path / "s").exists()


def variants(k):
    """Functions and classes whose own text is the same for every k."""
    table = {"k": k}

    def helper():
        return k

    class Base:
        factor = k

    class Child(Base):
        pass

    def default(x=k):
        return x

    return [default, lambda: table, lambda: helper(), Base, Child, functools.partial(max, k)]


def test_code_is_told_apart_by_all_that_it_relies_on():
    for one, again, other in zip(variants(1), variants(1), variants(2), strict=True):
        assert identify(one) == identify(again) != identify(other)
    assert identify(rl.PPO) == {}  # the library's own go by their names


def test_an_id_registered_anew_does_not_resume(tmp_path):
    gym.register("Changing-v0", rl.envs.Counter, kwargs={"length": 2})
    small(env="Changing-v0", path=tmp_path / "s")
    gym.registry["Changing-v0"].kwargs["length"] = 3
    with pytest.raises(ValueError, match="registered_as"):
        small(env="Changing-v0", path=tmp_path / "s")


def test_a_failing_run_is_named():
    with pytest.raises(FloatingPointError, match="seed 0 of the arm 'broken'"):
        small(arms={"broken": {"advantage": lambda reward, *rest: reward / 0}})


def test_measures_are_stored_and_compared(tmp_path):
    def measure(agent):
        return {"seed": agent.options.seed + agent.options.gamma, "steps": agent.steps}

    small(measure=measure, grid={"gamma": [0.5, 0.75]}, path=tmp_path / "study.json")
    study = rl.Study.load(tmp_path / "study.json")
    close(study.scores("gamma=0.5", "seed"), [0.5, 1.5])
    close(study.compare("gamma=0.75", "gamma=0.5", "seed").difference, 0.25)
    with pytest.raises(ValueError, match="Did you mean 'steps'"):
        study.scores("gamma=0.5", "step")
    with pytest.raises(ValueError, match="measure was"):
        small(grid={"gamma": [0.5]}, path=tmp_path / "study.json")


@pytest.mark.parametrize("measure", [3, lambda agent: 3.0, lambda agent: {"x": [1, 2]}])
def test_a_bad_measure_is_refused(measure):
    with pytest.raises(ValueError, match="measure must"):
        small(measure=measure)


def test_a_study_resumes_after_the_agent_has_gained_an_option(tmp_path):
    old, path = small(), tmp_path / "study.json"
    del old.settings["A2C"]["options"]["value_weight"]
    old.save(path)
    with pytest.raises(ValueError, match="value_weight was None"):
        small(options={"value_weight": 1.0}, path=path)
    assert small(path=path).runs == old.runs


def doubled(seed, offset=0):
    return {
        "score": [seed, seed + 2],
        "twice": 2 * seed + offset,
        "error": rl.Series(np.array([1, 4]), np.ones(2) * seed),
    }


def test_a_study_of_a_function_is_stored_resumed_and_compared(tmp_path):
    settings = {"grid": {"offset": [0, 10]}, "path": tmp_path / "study.json", "jobs": 1, "progress": False}
    rl.study(doubled, seeds=2, **settings), rl.study(doubled, seeds=3, **settings)
    study = rl.Study.load(tmp_path / "study.json")
    close(study.scores("offset=0"), [1, 2, 3])
    close(study.compare("offset=10", "offset=0", "twice").difference, 10)
    np.testing.assert_equal(study.curves("offset=0", "error"), ([1, 4], [[0, 0], [1, 1], [2, 2]]))
    with pytest.raises(ValueError, match="other settings"):
        rl.study(lambda seed, offset: {"score": 0}, **settings)


@pytest.mark.parametrize(
    ("function", "settings", "error", "message"),
    [
        (rl.PPO, {}, ValueError, "needs an env"),
        (doubled, {"steps": 5}, ValueError, "has no env"),
        (doubled, {"options": {"env": "CartPole-v1"}}, ValueError, "argument another name"),
        (doubled, {"options": {"ofset": 1}}, TypeError, "ofset"),
        (lambda seed: 1.0, {}, ValueError, 'a "score"'),
        (lambda seed: {"score": 1, "name": "text"}, {}, ValueError, "a number or an rl.Series"),
        (lambda seed: {"score": np.nan}, {}, FloatingPointError, "finite"),
    ],
)
def test_a_function_that_cannot_be_studied_is_refused(function, settings, error, message):
    with pytest.raises(error, match=message):
        rl.study(function, jobs=1, progress=False, **settings)


def test_a_dataclass_is_known_by_its_fields_and_not_by_generated_bytecode():
    def kind(default):
        return dataclasses.make_dataclass("Bonus", [("size", int, default)], namespace={"__module__": "__main__"})

    altered = kind(1)
    code = altered.__init__.__code__
    altered.__init__.__code__ = code.replace(co_consts=(*code.co_consts, "as another Python might"))
    assert identify(altered) == identify(kind(1)) != identify(kind(2))


def test_env_options_reach_training_and_evaluation_and_are_recorded(tmp_path):
    study = small(env_options={"max_episode_steps": 3}, path=tmp_path / "study.json")
    assert study.scores().tolist() == [3, 3] and np.nanmax(study.curves(metric="episode_length")[1]) == 3
    with pytest.raises(ValueError, match="env_options was"):
        small(path=tmp_path / "study.json")
    (ax := rl.plots.bands(study)).figure.savefig(tmp_path / "plot.png")
    assert "2 seeds" in ax.get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize("kind", [rl.A2C, rl.REINFORCE])
def test_evaluation_curves_leave_the_training_as_it_was(kind, tmp_path):
    settings = {"steps": 100, "n": 2, "seeds": 2, "episodes": 2, "options": {"horizon": 8}, "jobs": 1}
    plain = rl.study(kind, "CartPole-v1", **settings)
    rl.study(kind, "CartPole-v1", **settings, evaluate_every=40, path=tmp_path / "study")
    study = rl.Study.load(tmp_path / "study")
    steps, values = study.curves(metric="evaluation_return")
    assert steps.tolist() == [0, 40, 80, 100] and values.shape == (2, 4) and values.min() >= 8
    assert study.scores().tolist() == plain.scores().tolist()
    np.testing.assert_array_equal(study.curves()[1], plain.curves()[1])
    with pytest.raises(ValueError, match="evaluate_every"):
        plain.curves(metric="evaluation_return")
    with pytest.raises(ValueError, match=r"evaluation\.every was 40"):
        rl.study(kind, "CartPole-v1", **settings, evaluate_every=50, path=tmp_path / "study")


def test_an_arms_interval_and_its_band_are_students():
    def squares(seed):
        return {"score": seed**2, "curve": rl.Series(np.array([1, 2]), np.array([seed**2, 0]))}

    study = rl.study(squares, jobs=1)
    wanted = scipy.stats.ttest_1samp([0, 1, 4, 9, 16], 0).confidence_interval()
    interval = study.interval()
    close([interval.value, interval.low, interval.high], [6, *wanted])
    heights = rl.plots.bands(study, "curve", interval=True).collections[0].get_paths()[0].vertices[:, 1]
    close([heights.min(), heights.max()], wanted)
