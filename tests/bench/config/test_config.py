import codecs
from pathlib import Path

import pytest

from sr_agents.bench.config.schema import read_suite, suite_names, suite_path
from sr_agents.bench.running.runner import Benchmark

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
        ('"SR/Open4x4-v0"', '{ id = "SR/Open4x4-v0", arguments = { slipp = 0.1 } }', "Did you mean 'slip'"),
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
        ("steps = 100", "steps = 100\nretrained_goals = 2", "give goals"),
    ],
)
def test_a_faulty_config_is_refused_before_any_run(configured, tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message) as refusal:
        benchmark = configured(GOOD.replace(old, new))
        benchmark.run(benchmark.missing())
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "results").exists()


GRID, MAZE = '"SR/Open4x4-v0"', '"SR/pointmaze-medium-v0"'
REPAID = 'wrapper = "sr_agents.bench.new_tasks:Repaid"'


def one_run(env, agent, task):
    return f'seeds = [0]\n[[experiments]]\nname = "a"\nenvs = [{env}]\nagents = [{agent}]\nsteps = 9\n{task}'


@pytest.mark.parametrize(
    ("env", "agent", "score", "message"),
    [
        (GRID, "PPO", "far_goals", "far_goals needs an agent of sr-agents with set_task"),
        (GRID, "SR", "switching", "with switching_advantage"),
        (GRID, "SR", "measure_error", "with successor_density"),
        (GRID, "SR", "official_goals", "from OGBench"),
        ('"SR/Walls5x5-v0"', "SR", "grid_goals", "goal that ends episodes"),
        ('"CartPole-v1"', "SF", "far_goals", "gridworlds or mazes"),
        ('"CartPole-v1"', "SF", "grid_rewards", "gridworlds"),
        (f"{{ id = {GRID}, {REPAID} }}", "SR", "far_goals", "cannot have a wrapper"),
        (MAZE, "PPO", "official_goals", "an agent that takes goals"),
        (MAZE, "HER", "official_goals_as_rewards", "an agent of sr-agents with set_task"),
        (MAZE, "SF", "regions", "large or giant"),
        (f"{{ id = {MAZE}, arguments = {{ max_episode_steps = 5 }} }}", "SF", "far_goals", "max_episode_steps"),
    ],
)
def test_a_score_that_would_fail_or_mislead_is_refused_before_training(configured, env, agent, score, message):
    benchmark = configured(one_run(env, f'"{agent}"', f"scores = {{ {score} = 1 }}"))
    with pytest.raises(ValueError, match=message):
        benchmark.check(benchmark.missing())


def test_new_goals_refuse_what_they_would_ignore(configured):
    with pytest.raises(ValueError, match="variants take the scores again"):
        configured(one_run(GRID, '{ class = "SR", variants = { x = { planning = false } } }', "goals = 1"))
    benchmark = configured(one_run(f"{{ id = {GRID}, {REPAID} }}", '"SR"', "goals = 1"))
    with pytest.raises(ValueError, match="no wrapper"):
        benchmark.check(benchmark.missing())


def test_her_gets_the_goal_conditioned_env_for_scores_too(configured):
    benchmark = configured(one_run(MAZE, '"HER"', "scores = { official_goals = 1 }"))
    benchmark.check(runs := benchmark.missing())
    assert len(runs) == 1


def test_an_agents_env_arguments_are_its_alone(configured):
    own = '{ class = "SR", env_arguments = { slip = 0.5 } }, "QLearning"'
    runs = configured(one_run(f"{{ id = {GRID}, arguments = {{ goal = [1, 1] }} }}", own, "scores = { return = 1 }"))
    assert [run.env.arguments for run in runs.missing()] == [{"goal": [1, 1], "slip": 0.5}, {"goal": [1, 1]}]


def test_an_infinite_setting_reaches_the_agent(configured):
    benchmark = configured(GOOD.replace("gamma = 0.9", "initial_value = inf"))
    assert benchmark.files.located(benchmark.missing()[1]).agent.settings == {"initial_value": float("inf")}


def test_a_seed_that_the_config_lacks_is_refused(configured):
    with pytest.raises(ValueError, match=r"no seed 2; choose from \[0, 1\]"):
        configured(GOOD).missing(seeds=[2])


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
    page = (Path(__file__).parents[3] / "docs/benchmarks.md").read_text("utf-8")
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
