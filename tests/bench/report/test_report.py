import runpy
from pathlib import Path

from sr_agents.bench.report.figures import figures_of
from sr_agents.bench.report.pages import cells_of, write_report
from sr_agents.bench.report.tables import summary

ROOT = Path(__file__).parents[3]
MACHINE = {"versions": {"torch": "2"}, "hardware": {"cpu": "A CPU", "cores": 2, "gpu": None}, "peak_memory_gb": 1}


def test_the_interquartile_mean_drops_the_outer_quarters():
    middle, low, high = summary([1000, 1, 2, 3, 4, 5, 6, -50])
    assert middle == (2 + 3 + 4 + 5) / 4 and low < middle < high
    assert summary([4.0]) == (4, 4, 4)


def test_arrival_is_against_the_best_of_the_first_agents_curve(configured):
    benchmark = configured("""
        seeds = [0]
        [[experiments]]
        name = "a"
        envs = ["CartPole-v1"]
        agents = ["DQN", "SF", { class = "PPO", name = "$x^$" }]
        steps = 30
        curve = 3
        scores = { return = 1 }
        """)
    for run, scores in zip(
        benchmark.missing(), [(-200, -100, -150), (-104, -90, -80), (-300, -106, -106)], strict=True
    ):
        curve = [[10 * n, n / 2, score] for n, score in enumerate(scores, 1)]
        results = {"data": None, "curve": curve, "steps": 30, "seconds": 1.5, "scores": {"": {"Return": scores[-1]}}}
        benchmark.records.write(run, results | MACHINE)
    report = write_report(benchmark)
    for row in ("DQN | -150 | -100 | 20 | 1 |", "SF | -80 | -80 | 10 | 0.5 |", "| -106 | -106 | never | never |"):
        assert row in report
    assert (benchmark.report_folder / "1-curves.png").read_bytes().startswith(b"\x89PNG")


def test_empty_curves_and_odd_names_spoil_nothing_else(configured):
    benchmark = configured("""
        seeds = [0]
        [[experiments]]
        name = "a"
        envs = ["CartPole-v1"]
        agents = ["DQN", { class = "SF", name = "_mine" }, { class = "PPO", name = "broken" }]
        steps = 30
        curve = 3
        scores = { "mine:score" = 1 }
        """)
    *finished, failed = benchmark.missing()
    for run, curve in zip(finished, [[], [[10, 1, 5]]], strict=True):
        scores = {"": {"$x^$": float("nan"), "Steps": 7}}
        benchmark.records.write(
            run, {"data": None, "curve": curve, "steps": 30, "seconds": 2, "scores": scores} | MACHINE
        )
    benchmark.records.write(failed, {"error": "Oh."})
    report = write_report(benchmark)
    assert "| Steps (score) | Steps | Seconds |" in report and "| DQN | nan | 7 | 30 | 2 |" in report
    assert "**Failed:** broken on CartPole-v1" in report
    (experiment,) = benchmark.suite.experiments
    ((_, draw),) = figures_of(experiment, cells_of(benchmark, experiment)[0])
    assert [text.get_text().strip() for text in draw().axes[0].get_legend().get_texts()] == ["DQN", "_mine"]


def test_the_published_figures_are_those_of_the_records():
    for page, text in runpy.run_path(str(ROOT / "benchmarks/publish.py"))["pages"]().items():
        assert text == (ROOT / page).read_text("utf-8"), "run benchmarks/publish.py"
