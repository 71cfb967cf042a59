"""Writes docs/results.md, its figures and the README's table from the records in this folder.

sr-agents bench SUITE --out benchmarks    # makes any missing records
python benchmarks/publish.py
"""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sr_agents.bench.config.schema import suite_path
from sr_agents.bench.report.pages import cells_of, markdown_table, write_report
from sr_agents.bench.report.tables import Row, rows_of
from sr_agents.bench.running.runner import Benchmark

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images/results"
SUITES = (
    "switching",
    "mazes",
    "regions",
    "equal-time",
    "drop-in",
    "benchmarks/lunar-lander.toml",
    "transfer",
    "users",
    "forward-backward",
    "tabular",
    "data",
    "speed",
)
#: The README's rows: a suite, and the start of some of its experiments' names.
HEADLINES = (
    ("switching", ("Point, medium", "Point, large", "Ant, medium", "Ant, large")),
    ("equal-time", ("Point", "Ant")),
)
HEADLINE_AGENTS, HEADLINE_COLUMNS = ("FBPiSwitch", "ChainSwitch", "HIQL"), ("Official goals, %", "Seconds")
INTRODUCTION = """# Results

Everything here is written by `benchmarks/publish.py` from the records in `benchmarks/records`. `sr-agents bench SUITE`
repeats a part; see [Benchmarks](benchmarks.md). Mind the Seeds column, and any part that says it lacks runs. Records
were made at different times, and the machine's speed varied by up to a factor of two, so seconds in different rows
are only roughly comparable. `SF` and SAC were timed together in Walker2d and Pusher.
"""


def benchmark(name):
    return Benchmark(ROOT / name if name.endswith(".toml") else suite_path(name), ROOT / "benchmarks")


def section(name, figures):
    with TemporaryDirectory() as folder:
        (suite := benchmark(name)).report_folder = Path(folder)
        report = write_report(suite, figures)
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, IMAGES / f"{name}-{picture.name}")
    title, rest = re.sub(r"^#", "##", report, flags=re.MULTILINE).split("\n", 1)
    rest = re.sub(r"\]\((\S+\.png)\)", rf"](images/results/{name}-\1)", rest)
    return f"{title}\n\n`sr-agents bench {name}`\n{rest}"


def headline():
    rows = {}
    for name, starts in HEADLINES:
        suite = benchmark(name)
        for experiment in suite.suite.experiments:
            for row in (
                rows_of(experiment, cells_of(suite, experiment)[0]) if experiment.name.startswith(starts) else ()
            ):
                if row.labels["Agent"] in HEADLINE_AGENTS:
                    values = {column: row.values[column] for column in HEADLINE_COLUMNS}
                    rows.setdefault((row.labels["Env"], row.labels["Agent"]), Row(row.labels, values))
    envs = list(dict.fromkeys(env for env, _ in rows))
    return markdown_table(sorted(rows.values(), key=lambda row: envs.index(row.labels["Env"])))


def pages(figures=False):
    table = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- /headline -->)", re.DOTALL)
    return {
        "docs/results.md": "\n".join([INTRODUCTION, *(section(name, figures) for name in SUITES)]),
        "README.md": table.sub(lambda _: headline() + "\n", (ROOT / "README.md").read_text("utf-8")),
    }


if __name__ == "__main__":
    shutil.rmtree(IMAGES, ignore_errors=True)
    IMAGES.mkdir(parents=True)
    for page, text in pages(figures=True).items():
        (ROOT / page).write_text(text, "utf-8")
