import csv
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest

from sr_agents import Dataset
from sr_agents.bench.config.lookup import new_model
from sr_agents.bench.config.schema import Run
from sr_agents.bench.new_tasks import Repaid
from sr_agents.bench.report.pages import write_report
from sr_agents.bench.running.measuring import measure
from sr_agents.bench.running.training import Stopwatch, train
from sr_agents.evaluation import Episode

USERS_MODULE = """
import os
import time

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return 0, {}

    def step(self, action):
        self.at += int(action)
        return self.at, 7.0 * (self.at == 3), self.at == 3, False, {}


gym.register("Corridor-v0", Corridor, max_episode_steps=5)


class Right:
    def __init__(self, policy, env, seed):
        self.num_timesteps = 0

    def learn(self, total_timesteps, callback=None):
        self.num_timesteps = total_timesteps

    def predict(self, observations, **_):
        return np.ones(len(observations), int), None


class Raises(Right):
    def learn(self, *_, **__):
        raise RuntimeError("out of <b>luck</b>")


class Crashes(Right):
    def learn(self, *_, **__):
        os._exit(3)


def slow_on_seed_1(seed):
    if seed == 1 and (path := os.environ.get("PID_FILE")):
        with open(path, "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)
    return {"row": {"seed": seed}}
"""
OWN_PARTS = """
seeds = [0, 1]
[[experiments]]
name = "=mine|yours"
envs = ["bench_parts:Corridor-v0"]
agents = [{agents}]
data = {{ file = "walk.npz" }}
steps = 10
scores = {{ return = 2 }}
"""


@pytest.fixture
def users_files(tmp_path):
    (tmp_path / "bench_parts.py").write_text(USERS_MODULE)
    steps = {"observations": [0, 0, 1, 2], "actions": [0, 1, 1, 1], "next_observations": [0, 1, 2, 3]}
    np.savez(tmp_path / "walk.npz", **steps, rewards=[0, 0, 0, 7], terminals=[0, 0, 0, 1], timeouts=[0, 0, 0, 0])


def command(*arguments):
    return [sys.executable, "-m", "sr_agents", "bench", "mine.toml", *arguments]


def test_a_users_env_data_and_classes_run_and_failures_stop_nothing_else(configured, users_files, tmp_path):
    benchmark = configured(
        OWN_PARTS.format(agents='"bench_parts:Raises", "bench_parts:Crashes", "bench_parts:Right", "SR"')
    )
    runs = benchmark.missing()
    failed = benchmark.run(runs)
    assert sorted(run.agent.label for run in failed) == ["Crashes", "Crashes", "Raises", "Raises"]
    assert benchmark.missing() == failed
    record = benchmark.records.read(runs[3])
    assert record["scores"] == {"": {"Return": 7.0}} and record["data"]["origin"] == "file"
    assert record["run"]["files"]["walk.npz"] == hashlib.sha256((tmp_path / "walk.npz").read_bytes()).hexdigest()
    assert 0.05 < record["peak_memory_gb"] < 5 and record["hardware"]["cores"] and record["versions"]["torch"]

    report = write_report(benchmark)
    assert "| online | Right | 7 |" in report and "| file | SR | 7 |" in report
    assert "exit code 3" in report and "out of &lt;b>luck" in report and r"## =mine\|yours" in report
    with (benchmark.report_folder / "report.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["experiment"], first["interquartile_mean"], first["seeds"]) == ("'=mine|yours", "7.0", "2")


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_a_stopped_benchmark_leaves_no_process_and_resumes(configured, users_files, tmp_path, how):
    benchmark = configured('jobs = 1\n[[experiments]]\nname = "a"\nmeasure = "bench_parts:slow_on_seed_1"')
    pid_file, records = tmp_path / "pid", benchmark.records.folder
    process = subprocess.Popen(command(), cwd=tmp_path, env=os.environ | {"PID_FILE": str(pid_file)}, process_group=0)
    wait_until(lambda: pid_file.exists() and pid_file.read_text() and any(records.glob("*.json")))
    process.kill() if how == "kill" else os.killpg(process.pid, signal.SIGINT)
    process.wait(60)
    wait_until(lambda: not is_running(int(pid_file.read_text())))
    (first,) = records.glob("*.json")
    kept = first.read_bytes()
    assert [run.seed for run in benchmark.missing()] == [1, 2]
    assert not benchmark.run(benchmark.missing())
    assert first.read_bytes() == kept and "| row | 1 (0 to 2) | 3 |" in write_report(benchmark)


def test_another_releases_records_are_reported_but_not_reused(configured):
    benchmark = configured('seeds = [0]\n[[experiments]]\nname = "a"\nmeasure = "old:measure"')
    saved = (Path(__file__).parent / "record-format-1.json").read_text()
    benchmark.records.folder.mkdir(parents=True)
    (benchmark.records.folder / "bc43c50072b2d8db-0.0.1.json").write_text(saved)
    assert len(benchmark.missing()) == 1
    assert "| row | 4.5 | 1 |" in write_report(benchmark)
    (benchmark.records.folder / "bc43c50072b2d8db-0.0.1.json").write_text(json.dumps(json.loads(saved) | {"format": 2}))
    with pytest.raises(ValueError, match="later release"):
        write_report(benchmark)


def test_runs_go_to_a_real_ray_cluster_whose_workers_lack_the_users_folder(configured, users_files, tmp_path):
    benchmark = configured(OWN_PARTS.format(agents='"SR"'))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as elsewhere:
        options = [f"--port={port}", f"--temp-dir={elsewhere}", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
        options += ["--include-dashboard=false", "--disable-usage-stats", "--object-store-memory=100000000"]
        # These keep Ray on loopback. With no such file it would ask the clouds' metadata hosts where it is running.
        (Path(elsewhere) / "ray_bootstrap_config.yaml").write_text("cluster_name: test")
        env = os.environ | {"HOME": elsewhere, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        env["RAY_ADDRESS"] = f"127.0.0.1:{port}"
        ray = Path(sys.executable).with_name("ray")
        subprocess.run([ray, "get-auth-token", "--generate"], env=env, check=True, capture_output=True)
        head = subprocess.Popen([ray, "start", "--head", "--block", *options], cwd=elsewhere, env=env, process_group=0)
        try:
            wait_until(lambda: head.poll() is not None or (Path(elsewhere) / "ray_current_cluster").exists())
            subprocess.run(command("--backend", "ray"), cwd=tmp_path, env=env, check=True, timeout=240)
        finally:
            head.terminate()
            head.wait(60)
    assert not benchmark.missing() and "| file | SR | 7 |" in write_report(benchmark)


def described(**fields):
    return Run(seed=0, threads=1, clock="cpu", **fields)


def test_a_curve_is_scored_at_even_shares_and_training_is_cut_off():
    agent = {"class": "QLearning", "steps": 4000, "stop_at": 2000}
    env = {"id": "SR/Open4x4-v0", "arguments": {"goal": [3, 3]}}
    record = measure(described(agent=agent, env=env, scores={"return": 5}, curve=4))
    assert [point[0] for point in record["curve"]] == [500, 1000, 1500, 2000]
    assert record["steps"] < 2010 and record["scores"][""]["Return"] == 1


class StepClock(Stopwatch):
    """Each step of `env` takes a second."""

    def __init__(self):
        self._start = self.steps = 0
        self._now = lambda: self.steps
        self.env = gym.wrappers.TransformReward(gym.make("SR/Open4x4-v0"), self.tick)

    def tick(self, reward):
        self.steps += 1
        return reward


@pytest.mark.parametrize("agent", ["DQN", "SR"])
def test_a_budget_of_time_drives_the_schedules_and_the_curve(agent):
    watch, seen = StepClock(), []
    # The experiment's steps are only for the agent that sets the pace.
    run = described(agent=agent, steps=5, seconds=40, same_time_as=described(agent="SR"))

    def note(model, seconds):
        seen.append([seconds, model._current_progress_remaining])
        return False

    model = train(run, lambda: new_model(run.agent, watch.env, 0), None, watch, 4, note)
    assert np.array(seen) == pytest.approx(np.array([[10, 0.75], [20, 0.5], [30, 0.25], [40, 0]]), abs=0.03)
    assert model.num_timesteps == 41


def test_a_run_that_never_met_a_reward_is_scored_and_data_without_any_is_refused():
    env = {"id": "SR/GridWorld-v0", "arguments": {"layout": "S.....G", "max_episode_steps": 5}}
    assert measure(described(agent="SR", env=env, steps=20, scores={"return": 2}))["scores"] == {"": {"Return": 0}}
    with pytest.raises(ValueError, match="The data has no rewards"):
        measure(described(agent="SR", env=env, data={"collect": 20}, scores={"return": 2}))


def test_a_curve_shows_a_reward_that_was_met_late():
    record = measure(described(agent="SR", env="SR/Walls5x5-v0", steps=400, scores={"return": 10}, curve=8))
    assert record["curve"][-1][2] == 1


def cells_and_episodes(model, env, episodes, seed):
    return {"Cells": env.observation_space.n, np.int64(1): episodes}


def test_a_users_score_gets_an_env_and_may_use_numpys_types():
    record = measure(
        described(agent="QLearning", env="SR/Open4x4-v0", steps=5, scores={f"{__name__}:cells_and_episodes": 3})
    )
    assert json.loads(json.dumps(record))["scores"] == {"": {"Cells": 16, "1": 3}}


def test_official_goals_keep_their_score_where_no_far_goal_can_be_drawn():
    agent = {"class": "HIQL", "steps": 1, "settings": {"policy_kwargs": {"net_arch": [8]}}}
    with patch("sr_agents.evaluation.official_goals", return_value={1: [Episode([], success=True)]}):
        run = described(agent=agent, env="SR/antsoccer-arena-v0", data={"collect": 20}, scores={"official_goals": 1})
        assert measure(run)["scores"] == {"": {"Official goals, %": 100}}


def test_a_new_reward_is_paid_on_dict_observations():
    env = gym.make("SR/Open4x4-v0", start=(0, 0))
    env = gym.wrappers.TransformObservation(
        env, lambda cell: {"cell": cell}, gym.spaces.Dict(cell=env.observation_space)
    )
    env = Repaid(env, lambda observations: 2.0 * observations["cell"])
    env.reset()
    assert env.step(2)[1] == 8


def test_new_goals_cost_a_zero_shot_agent_one_training_and_any_other_one_each():
    shared = {"env": "SR/Open4x4-v0", "data": {"collect": 3000}, "goals": 4}
    ours = measure(described(agent="SR", **shared))
    theirs = measure(described(agent={"class": "QLearning", "steps": 10_000}, retrained_goals=3, **shared))
    assert ours["scores"][""] == {"Success, %": 100, "Tasks": 4} and ours["data"]["transitions"] == 3000
    assert theirs["scores"][""] == {"Success, %": 100, "Tasks": 3} and theirs["data"] is None
    assert 0 < theirs["steps"] < 10_000, "each stops once its goal is reached"


def test_the_exact_agent_gets_full_marks_on_the_exact_scores():
    scores = {"grid_goals": 3, "grid_rewards": 3, "far_goals": 5}
    record = measure(described(agent="SR", env="SR/SmallMaze-v0", data={"collect": 20_000}, scores=scores))
    assert list(record["scores"][""].values()) == pytest.approx([100] * 4)


def test_scrambling_hides_the_coordinates_but_not_the_way(tmp_path):
    Dataset.generate("pointmaze-medium-navigate-v0", episodes=60).save(tmp_path / "maze.npz")
    agent = {"class": "ChainSwitch", "steps": 500, "settings": {"policy_kwargs": {"net_arch": [64, 64]}}}
    env = {"id": "SR/pointmaze-medium-v0", "scrambled": True}
    record = measure(described(agent=agent, env=env, data=str(tmp_path / "maze.npz"), scores={"official_goals": 1}))
    assert record["scores"][""]["Official goals, %"] >= 80


def test_a_run_needs_no_fork(configured, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: ["spawn"])  # as on Windows
    benchmark = configured("""
        seeds = [0]
        [[experiments]]
        name = "grid"
        envs = ["SR/Open4x4-v0"]
        agents = ["SR"]
        data = { collect = 2000 }
        scores = { far_goals = 3 }
    """)
    (run,) = benchmark.missing()
    assert not benchmark.run([run])
    assert benchmark.records.read(run)["scores"][""] == {"Far goals, %": 100}
