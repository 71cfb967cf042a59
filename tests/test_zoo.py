"""rl_zoo3's own scripts, through the launcher."""

import sys
from copy import deepcopy

import pytest
import rl_zoo3

import sr_agents
from sr_agents import zoo

CONFIG = deepcopy(zoo.hyperparams)


@pytest.fixture
def launch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(zoo, "hyperparams", deepcopy(CONFIG))  # rl_zoo3 edits it
        monkeypatch.setattr(sys, "argv", ["zoo", *command.split()])
        zoo.main()

    return run


@pytest.mark.parametrize("name", sr_agents.AGENT_NAMES)
def test_train_resume_and_enjoy(name, launch, tmp_path, capsys):
    common = f"--algo {name.lower()} --env FrozenLake-v1 -f logs"
    train = f"train {common} -n 60 --seed 0 --eval-freq -1 --save-replay-buffer --env-kwargs desc:['SG','FF']"
    launch(train)
    folder = tmp_path / "logs" / name.lower()
    launch(f"{train} -i {folder}/FrozenLake-v1_1/FrozenLake-v1.zip")
    assert len(sr_agents.Dataset.load(folder / "FrozenLake-v1_2" / "replay_buffer.pkl")) == 120
    launch(f"enjoy {common} -n 101 --no-render")
    assert "Mean reward" in capsys.readouterr().out


def test_the_users_config_replaces_ours(launch, tmp_path):
    (tmp_path / "mine.yml").write_text("CartPole-v1: {policy: MlpPolicy, n_timesteps: 24, gamma: 0.5, n_envs: 2}")
    launch("train --algo sf --env CartPole-v1 --seed 0 --eval-freq 10 --eval-episodes 1 -conf mine.yml")
    model = rl_zoo3.ALGOS["sf"].load(tmp_path / "logs/sf/CartPole-v1_1/CartPole-v1.zip")
    assert model.gamma == 0.5 and model.num_timesteps == 24
