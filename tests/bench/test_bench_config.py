import codecs
from pathlib import Path

import pytest

from sr_agents.bench.config import read_suite, suite_names, suite_path
from sr_agents.bench.runner import Benchmark

GOOD = """
seeds = [0, 1]
[[experiments]]
name = "first"
envs = ["SR/Open4x4-v0"]
agents = ["SR", { class = "QLearning", settings = { gamma = 0.9 } }]
steps = 100
scores = { return = 1 }
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"SR",', '"Chainswitch",', "Did you mean 'ChainSwitch'"),
        ("Open4x4", "Open44", "Did you mean 'SR/Open4x4-v0'"),
        ("steps", "step", "experiments 1: Unknown key 'step'. Did you mean 'steps'"),
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("settings", "setings", "Did you mean 'settings'"),
        ("return", "retrun", "Did you mean 'return'"),
        ("gamma", "gama", "QLearning on Open4x4-v0: .*gama"),
        ('"SR",', '{ class = "SR", settings = { gama = 0.9 } },', "Did you mean 'gamma'"),
        ('"SR",', '{ class = "SR", variants = { x = { gama = 0.9 } } },', "Did you mean 'gamma'"),
        ('"SR",', '"nowhere:Agent",', "Cannot import 'nowhere:Agent'"),
        ('"SR",', '"SR", "SR",', "Two entries are called 'SR'"),
        ('"SR",', '"SAC",', "SAC on Open4x4-v0: .*Box"),
        ("steps = 100", "steps = -1", "experiments 1 steps: .*greater than 0"),
        ("steps = 100", "", "needs steps"),
        ("steps = 100", "steps = ", "not TOML"),
        ("steps = 100", 'same_time_as = "SF"', "Did you mean 'SR'"),
        ("steps = 100", 'steps = 1\ndata = { file = "none.npz" }', "no dataset .*none.npz"),
        ("steps = 100", 'steps = 1\ndata = { generate = "navigate" }', "Unknown dataset"),
        ("steps = 100", 'steps = 1\ndata = { generate = "navigate", collect = 5 }', "exactly one of file"),
        ("scores = { return = 1 }", "", "exactly one of scores"),
    ],
)
def test_a_faulty_config_is_refused_before_any_run(configured, tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message) as refusal:
        benchmark = configured(GOOD.replace(old, new))
        benchmark.run(benchmark.missing())
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "results").exists()


def test_an_unknown_suite_gets_the_nearest_name():
    with pytest.raises(ValueError, match="Did you mean 'drop-in'"):
        suite_path("dropin")


def test_a_config_saved_on_windows_is_the_same(configured, tmp_path):
    (windows := tmp_path / "windows.toml").write_bytes(codecs.BOM_UTF8 + GOOD.replace("\n", " \r\n").encode())
    assert read_suite(windows) == configured(GOOD).suite


def keys(benchmark):
    return {run.key for run in benchmark.missing()}


def test_only_what_decides_a_result_decides_its_record(configured):
    before = keys(configured(GOOD))
    assert len(before) == 4
    relabelled = GOOD.replace("first", "second").replace('"SR",', '{ class = "SR", name = "ours" },')
    assert keys(configured(relabelled)) == before
    assert len(keys(configured(GOOD.replace("0.9", "0.8"))) & before) == 2
    for old, new in [
        ("100", "101"),
        ("return = 1", "return = 2"),
        ("Open4x4", "Walls5x5"),
        ("seeds", "threads=2\nseeds"),
    ]:
        assert not keys(configured(GOOD.replace(old, new))) & before


def test_a_changed_map_or_module_makes_its_records_stale(configured, tmp_path):
    config = GOOD.replace('"SR/Open4x4-v0"', '{ id = "SR/GridWorld-v0", arguments = { layout = "map.txt" } }')
    config = config.replace('"SR",', '"my_agents:Mine",')
    seen = []
    for layout, code in [("..G", "a = 1"), ("...G", "a = 1"), ("...G", "a = 2")]:
        (tmp_path / "map.txt").write_text(layout)
        (tmp_path / "my_agents.py").write_text(code)
        seen.append(keys(configured(config)))
    assert not seen[0] & seen[1] and len(seen[1] & seen[2]) == 2


def test_the_manuals_config_can_be_built(configured, tmp_path):
    page = (Path(__file__).parents[2] / "docs/benchmarks.md").read_text("utf-8")
    (tmp_path / "maze.txt").write_text("...\n.#.")
    (tmp_path / "my_agents.py").write_text("from sr_agents import SF as Mine")
    benchmark = configured(page.split("```toml")[1].split("```")[0])
    benchmark.check(runs := benchmark.missing())
    assert len(runs) == 9


@pytest.mark.parametrize("name", suite_names())
def test_every_run_of_a_shipped_suite_can_be_built(name, tmp_path):
    benchmark = Benchmark(suite_path(name), tmp_path)
    benchmark.check(runs := benchmark.missing(seeds=[0]))
    assert runs
