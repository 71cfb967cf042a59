import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from sr_agents import ChainSwitch, Dataset
from sr_agents.agents.chain.learner import ChainLearner
from sr_agents.cli import main

TRAIN = "train ChainSwitch SR/FourRooms-v0 --data data.npz --steps 20 --set batch_size=8"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives its exit status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", warnings.formatwarning)  # restored afterwards

    def run(line):
        monkeypatch.setattr(sys, "argv", ["sr-agents", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_collect_train_evaluate_and_plot(run):
    assert run("data collect SR/FourRooms-v0 --steps 20000")[0] == 0
    assert "collected: 20,000 transitions in 100 episodes" in run("data info data.npz")[1]
    assert run(TRAIN)[0] == 0 and ChainSwitch.load("model").batch_size == 8
    status, output = run("eval model.zip SR/FourRooms-v0 --episodes 5 --gif run.gif")
    assert status == 0 and "trained on collected data" in output and "far goals: 100.0% success" in output
    assert Image.open("run.gif").n_frames > 10
    assert "100.0% success, mean return 1.00" in run("eval model SR/FourRooms-v0 --env-arg goal=(1,1) --episodes 3")[1]
    assert run("plot paths model SR/FourRooms-v0 --goal 11,11 --out plots/a") == (0, "Saved plots/a.png\n")
    assert np.asarray(Image.open("plots/a.png")).std() > 0


def test_an_existing_checkpoint_is_kept_and_ctrl_c_can_be_resumed(run, monkeypatch):
    Dataset.collect("SR/FourRooms-v0", 500, seed=0).save("data")
    run(f"{TRAIN} --out whole")
    assert "exists; pass --resume or --overwrite" in run(f"{TRAIN} --out whole")[0]
    update, calls = ChainLearner.update, iter(range(100))

    def update_then_interrupt(self, batch):
        if next(calls) == 6:
            os.kill(os.getpid(), signal.SIGINT)
        return update(self, batch)

    monkeypatch.setattr(ChainLearner, "update", update_then_interrupt)
    assert run(TRAIN)[0] == 130 and ChainSwitch.load("model").num_timesteps == 7
    assert run(f"{TRAIN} --resume")[0] == 0
    whole, resumed = (ChainSwitch.load(name).policy.state_dict() for name in ("whole", "model"))
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)


def test_ambiguous_terminals_can_be_settled(run):
    np.savez("log.npz", observations=[0, 1, 2] * 2, actions=[1] * 6, rewards=[0, 1, 0] * 2, terminals=[0, 0, 1] * 2)
    assert "ambiguous" in run("data info log.npz")[0]
    assert "2 terminations" in run("data info log.npz --terminals-mean termination")[1]
    assert run("train SR SR/Open4x4-v0 --data log.npz --terminals-mean timeout")[0] == 0


def test_online_training_resumes_with_its_data(run):
    line = "train ChainSwitch SR/Walls5x5-v0 --steps"
    assert run(f"{line} 100")[0] == 0 and run(f"{line} 250 --resume")[0] == 0
    assert ChainSwitch.load("model").num_timesteps == len(Dataset.load("model.buffer.npz")) == 250


def test_names_with_a_dot_keep_their_own_files(run):
    line = "train SR SR/Walls5x5-v0 --steps"
    for ending in ("300 --out gamma_0.9", "100 --out gamma_0.5", "400 --out gamma_0.9 --resume"):
        assert run(f"{line} {ending}")[0] == 0
    assert [len(Dataset.load(f"gamma_{gamma}.buffer.npz")) for gamma in (0.9, 0.5)] == [400, 100]
    assert run("plot values gamma_0.9 SR/Walls5x5-v0 --out values_0.9") == (0, "Saved values_0.9.png\n")
    assert Image.open("values_0.9.png").format == "PNG"


def test_a_finished_model_is_not_trained_again_and_asks_for_a_goal_to_draw(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Dataset.collect("SR/Open4x4-v0", 500, seed=0).save("data")
    assert run("train SR SR/Open4x4-v0 --data data")[0] == 0
    assert "give more --steps" in run("train SR SR/Open4x4-v0 --data data --resume")[0]
    assert "--goal row,col" in run("plot paths model SR/Open4x4-v0")[0]
    assert run("eval model SR/Open4x4-v0 --episodes 1 --gif=~/walk")[0] == 0
    assert Image.open("home/walk.gif").format == "GIF"


def test_env_arguments_that_would_be_ignored_are_refused(run):
    maze = "SR/pointmaze-medium-v0"
    ChainSwitch("MlpPolicy", maze).save("model")
    assert "leave out --env-arg" in run(f"eval model {maze} --far --env-arg max_episode_steps=5")[0]
    assert "leave out goal_conditioned" in run(f"plot paths model {maze} --goal 1,6 --env-arg goal_conditioned=true")[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train ChainSwich SR/FourRooms-v0 --steps 9", "Did you mean 'ChainSwitch'"),
        ("train ChainSwitch SR/pointmaze-gaint-v0 --steps 9", "Did you mean 'SR/pointmaze-giant-v0'"),
        ("train ChainSwitch SR/FourRooms-v0", "--data"),
        ("train ChainSwitch SR/FourRooms-v0 --steps 9 --set gama=0.9", "Did you mean 'gamma'"),
        ("train ChainSwitch SR/FourRooms-v0 --steps 9 --env-arg slop=1", "slop"),
        ("train ChainSwitch SR/FourRooms-v0 --data missing.npz", "no file missing.npz"),
        ("train ChainSwitch Pendulum-v1 --data data.npz", "does not fit the env's spaces"),
        ("train SF CartPole-v1 --steps 9 --set verbose=abc", "verbose must be a whole number"),
        ("train SF CartPole-v1 --steps 9 --set policy=CnnPolicy", "use --policy"),
        ("train SF CartPole-v1 --steps 9 --set policy_kwargs=3", "must be a dict"),
        ("train SF CartPole-v1 --steps 9 --set policy_kwargs={'net_arch':64}", "list of layer widths"),
        ("train FB CartPole-v1 --steps 9 --set policy_kwargs={'net_arch':{'pi':[8]}}", "list of layer widths"),
        ("train SF CartPole-v1 --steps 9 --set policy_kwargs={'activation_fn':'relu'}", "module's class"),
        ("train SF no_such_package:Maze-v0 --steps 9", "No module named 'no_such_package'"),
        ("data generate pointmaze-giant-navigat-v0", "Did you mean 'pointmaze-giant-navigate-v0'"),
        ("data generate antmaze-giant-navigate-v0 --episodes 1 --out data.npz/copy", "Cannot write"),
        ("data collect SR/FourRooms-v0 --out /", "Cannot write"),
        ("data collect SR/FourRooms-v0 --steps 100000000000 --overwrite", "past the limit of 64 GiB"),
        ("data collect FrozenLake-v1 --env-arg map_name=9x9 --overwrite", "9x9"),
        ("data info .", "is a folder"),
        ("eval data.npz SR/FourRooms-v0", "not an sr-agents checkpoint"),
    ],
)
def test_bad_input_gets_one_line(run, line, cause):
    Dataset.collect("SR/FourRooms-v0", 50, seed=0).save("data")
    message, _ = run(line)
    assert message.startswith("error: ") and cause in message and "\n" not in message
    assert os.listdir() == ["data.npz"]


def test_the_demo_prints_scores_and_saves_one_picture(run):
    status, output = run("demo --data-episodes 20 --steps 30 --episodes 1")
    assert status == 0 and "generated" in output and "Goal 5: " in output and "Region task: return" in output
    assert os.listdir() == ["demo.png"]


def test_without_ogbench_the_demo_runs_on_our_own_maze_and_says_so(run, monkeypatch):
    monkeypatch.setattr(sys.modules["sr_agents.cli.demo"], "is_installed", lambda _: False)
    status, output = run("demo --data-episodes 200 --steps 500 --episodes 2")
    assert status == 0 and "OGBench is not installed" in output and output.count("100% success") == 5
    assert os.listdir() == ["demo.png"]


def test_help_and_making_an_env_do_not_import_torch():
    script = """
import sys, gymnasium
from sr_agents.cli import app
app(["--help"], standalone_mode=False)
gymnasium.make("SR/pointmaze-medium-v0").reset()
sys.exit("torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "demo" in result.stdout


def test_data_is_replaced_only_when_asked(run):
    line = "data collect SR/Open4x4-v0 --steps"
    assert run(f"{line} 50")[0] == 0 and "--overwrite" in run(f"{line} 5")[0] and len(Dataset.load("data")) == 50
    assert run(f"{line} 5 --overwrite")[0] == 0 and len(Dataset.load("data")) == 5


def test_a_new_run_leaves_no_buffer_of_the_old_one(run):
    Dataset.collect("SR/Open4x4-v0", 50, seed=0).save("data")
    assert run("train SR SR/Open4x4-v0 --steps 50")[0] == 0 and os.path.exists("model.buffer.npz")
    assert run("train SR SR/Open4x4-v0 --data data.npz --overwrite")[0] == 0 and not os.path.exists("model.buffer.npz")


def test_sigterm_saves_a_checkpoint_and_a_bad_loss_leaves_it(run, monkeypatch):
    Dataset.collect("SR/FourRooms-v0", 500, seed=0).save("data")
    monkeypatch.setattr(ChainLearner, "update", lambda *_: signal.raise_signal(signal.SIGTERM) or {})
    assert run(TRAIN)[0] == 128 + signal.SIGTERM and ChainSwitch.load("model").num_timesteps == 1

    def diverge(*_):
        raise FloatingPointError("The loss became NaN.")

    monkeypatch.setattr(ChainLearner, "update", diverge)
    assert "NaN" in run(f"{TRAIN} --overwrite")[0] and ChainSwitch.load("model").num_timesteps == 1
