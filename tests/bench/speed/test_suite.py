"""The speed suite's measurements run, on tiny inputs. No test here judges a time."""

import math
from dataclasses import replace
from pkgutil import resolve_name

import pytest

from sr_agents import Dataset
from sr_agents.agents.fb.settings import PAPER_PRESET
from sr_agents.bench.config.schema import read_suite, suite_path
from sr_agents.bench.speed import acting, commands, envs, files, inputs, scale, tabular, tasks, timing, training

MEASURES = sorted({experiment.measure for experiment in read_suite(suite_path("speed")).experiments})


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    maze = replace(inputs.POINT, data=lambda _: Dataset.generate("pointmaze-giant-navigate-v0", episodes=3))
    sizes = {
        timing: {"TURN_SECONDS": 0, "BUDGET_SECONDS": 0, "FEWEST_ROUNDS": 1},
        inputs: {"POINT": maze, "ANT": maze, "DEEP_AGENTS": ("ChainSwitch",)},
        acting: {"BATCH": 20},
        tasks: {"N_TASKS": (2, 1)},
        training: {"ONLINE_STEPS": 120, "MATMUL_SIDE": 8, "PAPER_EPISODES": 1},
        scale: {"COPIES": 2},
        envs: {"PAIRS": envs.PAIRS[:1]},
        files: {"COLLECTED_STEPS": [50], "GENERATED": [("pointmaze-large-stitch-v0", "pointmaze-large-v0", 1)]},
        tabular: {"SIDES": [4]},
        commands: {
            "STARTS": dict([*commands.STARTS.items()][:1]),
            "GRID_COMMANDS": commands.GRID_COMMANDS[:4],
            "MAZE_COMMANDS": [],
        },
    }
    for module, values in sizes.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setitem(PAPER_PRESET, "policy_kwargs", {"net_arch": [8]})


@pytest.mark.filterwarnings("ignore::UserWarning")  # such as of goals that so little data does not reach
@pytest.mark.parametrize("measure", MEASURES)
def test_every_measurement_gives_a_table(measure, tiny):
    rows = resolve_name(measure)(0)
    assert rows and all(rows.values())
    assert all(math.isfinite(value) and value >= 0 for row in rows.values() for value in row.values())


def test_calls_take_turns_and_a_slow_first_call_is_left_out(monkeypatch):
    now, log = [0.0], []
    monkeypatch.setattr(timing, "clock", lambda: now[0])

    def costing(name, seconds):
        def call():
            now[0] += seconds if name in log else 50
            log.append(name)

        return call

    assert timing.in_turn(costing("ours", 1), costing("peer", 4), rounds=3) == [1, 4]
    assert log == ["ours", "peer"] * 4
    assert timing.beside(1, 4) == {"Ours, ms": 1000, "Peer, ms": 4000, "Ours ÷ peer": 0.25}


def test_a_start_reports_what_it_imported():
    _, modules = commands.start_python(["-m", "sr_agents", "--help"])
    assert "gymnasium" in modules and "torch" not in modules


def test_a_command_that_fails_is_not_timed(tiny, monkeypatch):
    monkeypatch.setattr(commands, "GRID_COMMANDS", ["data info absent.npz"])
    with pytest.raises(RuntimeError, match=r"absent\.npz"):
        commands.commands(0)
