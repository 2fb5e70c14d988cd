import csv
import io
import math
import re
import shutil

import numpy as np
import pytest
from helpers import close, trained

import rlbook as rl
from rlbook.logs import CSV, Stdout, TensorBoard


def logged(*watchers, steps=64, agent=None):
    env = rl.make("CartPole-v1", 2, max_episode_steps=12)
    agent = agent or rl.A2C(env, seed=0)
    rl.train(agent, env, steps, watch=watchers, progress=False)
    return agent


def late(agent):
    if agent.steps > 32:
        agent.history.record(agent.steps, {'late, "odd"; é': 1e-7, "absent": math.nan})


def alike(got, wanted, rtol=0):
    assert got.keys() == wanted.keys()
    for name, series in wanted.items():
        assert got[name].steps.tolist() == series.steps.tolist(), name
        np.testing.assert_allclose(got[name].values, series.values, rtol=rtol)


@pytest.mark.parametrize(("kind", "rtol"), [(CSV, 0), (TensorBoard, 1e-6)])
def test_a_log_is_the_history_also_when_reopened_and_with_late_metrics(kind, rtol, tmp_path):
    agent = logged()
    for _ in range(2):
        logged(late, kind(tmp_path), agent=agent)
    alike(rl.read_history(tmp_path), agent.history, rtol)
    assert not list(tmp_path.glob("log.csv.*"))


@pytest.mark.parametrize(("kind", "rtol"), [(CSV, 0), (TensorBoard, 1e-6)])
def test_going_on_from_an_earlier_checkpoint_supersedes_the_later_rows(kind, rtol, tmp_path):
    rl.save(first := logged(kind(tmp_path)), tmp_path / "early.safetensors")
    logged(kind(tmp_path), agent=first)
    second = logged(kind(tmp_path), agent=rl.load(tmp_path / "early.safetensors", seed=5), steps=32)
    alike(rl.read_history(tmp_path), second.history, rtol)
    assert kind is TensorBoard or rl.read_history(tmp_path / "log.csv.1") == first.history
    assert len(rl.read_history(tmp_path / "early.safetensors")["entropy"]) == 2


@pytest.mark.filterwarnings("ignore:.*middle of a row")
def test_a_log_cut_at_any_byte_of_a_row_gives_no_wrong_number_and_can_be_continued(tmp_path):
    agent = logged(CSV(tmp_path))
    whole = (tmp_path / "log.csv").read_bytes()
    for cut in range(1, 70):
        (tmp_path / "log.csv").write_bytes(whole[:-cut])
        for name, series in rl.read_history(tmp_path).items():
            assert series.values.tolist() == agent.history[name].values[: len(series)].tolist()
        CSV(tmp_path)(agent)
        assert rl.read_history(tmp_path) == agent.history


def test_an_event_file_whose_last_record_is_cut_off(tmp_path):
    agent = logged(TensorBoard(tmp_path))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert sum(map(len, rl.read_history(file).values())) == sum(map(len, agent.history.values())) - 1


def test_events_are_not_sampled_down(tmp_path):
    agent = rl.RandomAgent(rl.make("CartPole-v1"))
    agent.history.extend("x", rl.Series(np.arange(10_050), np.arange(10_050)))
    TensorBoard(tmp_path).finish(agent)
    assert rl.read_history(tmp_path)["x"].values.tolist() == list(range(10_050))


def test_stdout_prints_means_since_its_last_line(capsys):
    entropy = logged(Stdout("entropy", every=64), steps=160).history["entropy"].values
    found = re.findall(r"step +(\d+) .* entropy (\S+)", capsys.readouterr().out)
    close(np.array(found, float), [64, entropy[:2].mean(), 128, entropy[2:4].mean(), 160, entropy[4]], 1e-3)


def test_another_programs_log_is_not_overwritten(tmp_path):
    (tmp_path / "log.csv").write_text("my,notes\n")
    with pytest.raises(ValueError, match=r"log\.csv is not a log"):
        logged(CSV(tmp_path))
    assert (tmp_path / "log.csv").read_text() == "my,notes\n"


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """What the real Stable-Baselines3 writes."""
    from stable_baselines3 import PPO
    from stable_baselines3.common import callbacks, env_util, logger

    folder = tmp_path_factory.mktemp("sb3")
    model = PPO("MlpPolicy", env_util.make_vec_env("CartPole-v1", 2, 0, monitor_dir=str(folder)), n_steps=64, seed=0)
    model.set_logger(logger.configure(str(folder), ["csv", "tensorboard"]))
    model.learn(
        1100, callbacks.EvalCallback(env_util.make_vec_env("CartPole-v1"), None, None, 2, 150, str(folder), verbose=0)
    )
    model.env.close()
    model.logger.close()
    return folder


def test_their_logs_give_the_numbers_of_their_own_reader(theirs):
    import pandas
    from stable_baselines3.common import monitor, results_plotter

    history, table = rl.read_history(theirs), pandas.read_csv(theirs / "progress.csv")
    steps, returns = results_plotter.ts2xy(monitor.load_results(str(theirs)), "timesteps")
    alike({"": history["episode_return"]}, {"": rl.Series(steps, returns)})
    events = rl.read_history(next(theirs.glob("*tfevents*")))
    for name in table.columns.drop("time/total_timesteps"):
        rows = table.dropna(subset=name)
        wanted = {"": rl.Series(rows["time/total_timesteps"].to_numpy(), rows[name].to_numpy())}
        alike({"": history[name]}, wanted, 1e-12)
        if not name.startswith("time/") and name != "train/n_updates":  # they keep these out of TensorBoard
            alike({"": events[name]}, wanted, 1e-6)
    close(history["entropy"].values, -history["train/entropy_loss"].values)
    assert len(history["evaluation_return"]) == 3 and history["kl"].recent() == history["train/approx_kl"].recent()
    alike({"": rl.read_history(theirs / "progress.csv")["episode_return"]}, {"": history["rollout/ep_rew_mean"]})


def resaved(text, delimiter=",", comma=False, case=str, index=False, title="", gaps=False, grouped=False, **writing):
    rows = list(csv.reader(io.StringIO(text)))
    top = next(number for number, row in enumerate(rows) if not row[0].startswith("#"))
    rows[top] = [case(name) for name in rows[top]]
    for number, row in enumerate(rows[top:]):
        row[:] = [f"{int(x):,}".replace(",", "@") if grouped and x.isdigit() else x for x in row]
        row[:] = [x.replace(".", ",") if comma and re.fullmatch(r"[-\d.e]+", x) else x for x in row]
        row[:] = ["" if not number else str(number - 1)] * index + [x.replace("@", ".,"[not comma]) for x in row]
    rows = [[title]] * bool(title) + [line for row in rows for line in ([row, [""] * len(row), []] if gaps else [row])]
    csv.writer(out := io.StringIO(), delimiter=delimiter, **writing).writerows(rows)
    return out.getvalue()


HABITS = [
    ({"delimiter": ";", "comma": True}, "cp1252"),
    ({"delimiter": ";", "comma": True, "grouped": True, "title": "Läufe; März"}, "utf-8-sig"),
    ({"delimiter": ";"}, "utf-8"),
    ({"delimiter": "\t", "comma": True, "gaps": True}, "utf-16"),
    ({"delimiter": "\t", "case": str.upper, "lineterminator": "\r"}, "utf-16-be"),
    ({"comma": True, "index": True, "quoting": csv.QUOTE_ALL}, "utf-8"),
    ({"grouped": True, "case": str.title, "title": "sep=,"}, "utf-8"),
]


@pytest.mark.parametrize(("habits", "encoding"), HABITS)
@pytest.mark.parametrize("names", [["log.csv"], ["progress.csv"], ["0.monitor.csv", "1.monitor.csv"], ["export.csv"]])
def test_a_spreadsheet_changes_no_number(names, habits, encoding, theirs, tmp_path):
    (before := tmp_path / "before").mkdir(), (after := tmp_path / "after").mkdir()
    for name in names:
        if name == "log.csv":
            CSV(before)(logged(steps=1100))
        elif name == "export.csv":
            (before / name).write_text("Wall time,Step,Value\n1700000000.25,512,1.125\n1700000001.5,2048,-2500.5\n")
        else:
            shutil.copy(theirs / name, before)
        (after / name).write_bytes(resaved((before / name).read_text(), **habits).encode(encoding))
    alike(rl.read_history(after), rl.read_history(before))


def test_monitors_merge_by_their_clocks_and_baselines_names_are_known(tmp_path):
    (tmp_path / "0.monitor.csv").write_bytes(b'#{"t_start": 100.5}\nr,l,t\r\n1,10,1\r\n3,30,3\r\n9,9')
    (tmp_path / "1.monitor.csv").write_bytes(b'#{"t_start": 102}\nr,l,t\r\n2,20,0.5\r\n')
    (tmp_path / "progress.csv").write_text("eprewmean,env,misc/total_timesteps\nnan,pole,8\n,pole,16\n1.5,pole,24\n")
    with pytest.warns(UserWarning, match="middle of a row"):
        merged = rl.read_history(tmp_path)["episode_return"]
    close([*merged.steps, *merged.values], [10, 30, 60, 1, 2, 3])
    alone = rl.read_history(tmp_path / "progress.csv")
    assert (alone["episode_return"].steps.tolist(), "env" in alone) == ([24], False)


@pytest.mark.parametrize(
    ("name", "given", "metric"),
    [
        ("run-PPO_1-tag-rollout_ep_rew_mean.csv", None, "episode_return"),
        ("run-PPO_1-tag-train_loss.csv", None, "train_loss"),
        ("PPO_1.csv", None, "value"),
        ("PPO_1.csv", "kl", "kl"),
    ],
)
def test_an_export_is_named_by_its_file_or_its_reader(name, given, metric, tmp_path):
    (tmp_path / name).write_text("Wall time,Step,Value\n1.5,8,2\n")
    assert [x for x, series in rl.read_history(tmp_path / name, metric=given).items() if len(series)] == [metric]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"name,mark\nx,1\n", "starts with 'name,mark'"),
        (b"PK\x03\x04", "spreadsheet's own file"),
        (bytes(range(256)), "not a text file"),
        (b"x" * 1_000_001, "over a million"),
        (b"r;l;t\n1.500;20;2.250\n", "thousands or decimals"),
        (b"r,l,t\n1,5,20,0,3\n", "line 2, has 5 cells under 3 names"),
        (b"r,l,t\n1,2.5,0.3\n", "not a whole number"),
        (b"r;l;t\n1,5;2;0,3\n2.5;2;0,4\n", "line 3, has '2.5' under 'r'.*decimal mark is ','"),
        (b"r,l,t\n1.5,2.000,0.3\n", "'2.000' under 'l', which could be thousands"),
        (b"Wall time,Step,Value\n1.5,8,2\nTotal,8,2\n", "line 3, has 'Total'"),
        (b"r,l,t,R\n1,2,3,4\n", "two columns called 'r'"),
        (b"total_timesteps,x\n1,2\n2,oops\n", "line 3, has 'oops' under 'x'"),
        (b"step,metric,value\n0,rlbook/log_version,2\n", "Upgrade rlbook"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(content, message, tmp_path):
    (tmp_path / "given.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"given.csv.*{message}"):
        rl.read_history(tmp_path / "given.csv")


def test_a_folder_must_hold_one_run(tmp_path):
    with pytest.raises(FileNotFoundError, match="no log at"):
        rl.read_history(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no log"):
        rl.read_history(tmp_path)
    CSV(tmp_path / "one")(agent := trained()[0])
    assert rl.read_history(tmp_path) == agent.history
    CSV(tmp_path / "two")(agent)
    with pytest.raises(ValueError, match="2 logs or runs: one, two"):
        rl.read_history(tmp_path)
    (tmp_path / "events.out.tfevents.1").write_text("not events")
    with pytest.raises(ValueError, match="no TensorBoard event file"):
        rl.read_history(tmp_path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(257_000_000)
    with pytest.raises(ValueError, match="257 MB of logs, and the limit is 256"):
        rl.read_history(tmp_path)


def test_a_monitor_that_a_resumed_job_appended_to_keeps_its_order(tmp_path):
    rows = "1,1,1\n2,1,2\n3,1,3\n{}4,1,1.1\n5,1,2.1\n6,1,3.1\n"
    for again in ("", '#{"t_start": 900, "env_id": "x"}\nr,l,t\n'):
        (tmp_path / "0.monitor.csv").write_text('#{"t_start": 100}\nr,l,t\n' + rows.format(again))
        assert rl.read_history(tmp_path)["episode_return"].values.tolist() == [1, 2, 3, 4, 5, 6]
    (tmp_path / "1.monitor.csv").write_text('#{"t_start": 100}\nr,l,t\n1.5,1,1.5\n3.5,1,0.5\n4.5,1,1.6\n')
    assert rl.read_history(tmp_path)["episode_return"].values.tolist() == [1, 1.5, 2, 3, 3.5, 4, 4.5, 5, 6]


@pytest.mark.parametrize(
    ("name", "message"), [("0.monitor (2).csv", "second copy"), ("eval.monitor.csv", "evaluation")]
)
def test_a_monitor_that_may_not_belong_is_neither_merged_nor_dropped(name, message, tmp_path):
    for each in ("0.monitor.csv", name):
        (tmp_path / each).write_text('#{"t_start": 100}\nr,l,t\n1,1,1\n')
    with pytest.raises(ValueError, match=message):
        rl.read_history(tmp_path)


PROGRESS = {
    "baselines' DQN": "% time spent exploring,episodes,mean 100 episode reward,steps\n90,5,1.5,100\n80,9,2.5,200\n",
    "baselines' TRPO": "EpRewMean,TimestepsSoFar\n1.5,100\n2.5,200\n",
    "baselines' DDPG": "rollout/return,total/steps\n1.5,100\n2.5,200\n",
    "RLlib": "episode_reward_mean,timesteps_total,done,date,hist_stats/episode_reward\n"
    '1.5,100,False,2024-01-01_10-00-00,"[1.0, 2.0]"\n2.5,200,True,2024-01-01_10-00-09,[2.5]\n',
    "later RLlib": "num_env_steps_sampled_lifetime,env_runners/episode_return_mean,node_ip\n"
    "50.0,nan,127.0.0.1\n100.0,1.5,127.0.0.1\n200.0,2.5,127.0.0.1\n",
    "Spinning Up": "Epoch\tAverageEpRet\tTotalEnvInteracts\n0\t1.5\t100\n1\t2.5\t200\n",
}


@pytest.mark.parametrize("library", PROGRESS)
def test_other_libraries_progress_files(library, tmp_path):
    (tmp_path / ("progress.txt" if "Spin" in library else "progress.csv")).write_text(PROGRESS[library])
    alike({"": rl.read_history(tmp_path)["episode_return"]}, {"": rl.Series(np.array([100, 200]), [1.5, 2.5])})


def test_two_runs_in_one_progress_file_are_not_interleaved(tmp_path):
    (tmp_path / "progress.csv").write_text("total_timesteps,x\n10,1\n20,2\n10,3\n")
    with pytest.raises(ValueError, match="line 4, goes back from step 20 to 10"):
        rl.read_history(tmp_path)


def test_their_evaluations_npz(theirs, tmp_path):
    wanted = rl.read_history(theirs / "progress.csv")
    for path in (theirs, theirs / "evaluations.npz"):
        for name in ("evaluation_return", "evaluation_length"):
            alike({"": rl.read_history(path)[name]}, {"": wanted[name]})
    for arrays in ({"x": [1]}, {"timesteps": [1], "results": np.array([None])}):
        np.savez(tmp_path / "evaluations.npz", **arrays)
        with pytest.raises(ValueError, match=r"evaluations\.npz is damaged, or is not"):
            rl.read_history(tmp_path)
    np.savez_compressed(tmp_path / "evaluations.npz", timesteps=np.zeros(10**6))
    with pytest.raises(ValueError, match="unpacks to 8 MB"):
        rl.read_history(tmp_path, max_megabytes=1)


def shown_by_tensorboard(folder):
    """What its Python loader has read. Its faster one also keeps only the last point of a tag at each step."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    loader = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
    found = {
        tag: [(x.step, make_ndarray(x.tensor_proto).item()) for x in loader.Tensors(tag)]
        for tag in loader.Tags()["tensors"]
    }
    assert all(np.diff([step for step, _ in points]).min(initial=1) > 0 for points in found.values())
    return found


def test_tensorboard_shows_the_history_after_each_restart_and_where_episodes_end_together(tmp_path):
    env, folder = rl.make("Pendulum-v1", 8, max_episode_steps=4), tmp_path / "logs"
    agent = rl.A2C(env, seed=0)
    for seed, steps in enumerate([128, 384, 256, 128]):
        rl.train(agent, env, steps, watch=[late, TensorBoard(folder)], progress=False)
        shown = shown_by_tensorboard(folder)
        for name, series in agent.history.items():
            np.testing.assert_allclose([value for _, value in shown[name]], series.values, rtol=1e-6)
            assert all(0 <= true - step < 8 for (step, _), true in zip(shown[name], series.steps, strict=True))
        alike(rl.read_history(folder), agent.history, 1e-6)
        if not seed:
            rl.save(agent, tmp_path / "early")
        agent = rl.load(tmp_path / "early", seed=seed)
    assert len(shown["episode_return"]) == 64 and list(folder.glob("*superseded*"))


def test_another_writers_events_stay(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("mine", 3, 1000)
    for _ in range(2):
        agent = logged(TensorBoard(tmp_path))
    shown = shown_by_tensorboard(tmp_path)
    assert shown["mine"] == [(1000, 3)] and len(shown["entropy"]) == agent.history.count("entropy")


def test_a_metrics_name_is_text_in_the_log_and_comes_back(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", "'=a", "'a", "a;=b", " =a"]
    agent = logged(lambda agent: agent.history.record(agent.steps, dict.fromkeys(names, -1.0)), CSV(tmp_path))
    logged(CSV(tmp_path), agent=agent)
    cells = [row[1] for row in csv.reader((tmp_path / "log.csv").read_text().splitlines())]
    assert not [x for cell in cells for x in cell.split(";") if x.strip()[0] in "=+-@"]
    assert rl.read_history(tmp_path) == agent.history and not list(tmp_path.glob("log.csv.*"))


def test_a_monitor_file_that_was_sorted_by_return_is_no_string_of_restarts(tmp_path):
    times = np.random.default_rng(0).permutation(20)
    (tmp_path / "monitor.csv").write_text("r,l,t\n" + "".join(f"{r},1,{t}\n" for r, t in enumerate(times)))
    (tmp_path / "progress.txt").write_text("Tried a lower rate.\n")
    assert rl.read_history(tmp_path)["episode_return"].values.tolist() == np.argsort(times).tolist()
