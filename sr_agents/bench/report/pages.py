"""A benchmark's report, in Markdown and CSV with PNG figures, from whatever records it has."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from sr_agents.bench.config.schema import Experiment
from sr_agents.bench.report.figures import figures_of
from sr_agents.bench.report.tables import Cell, Row, rows_of, summary
from sr_agents.bench.running.records import Record
from sr_agents.bench.running.runner import Benchmark
from sr_agents.common.files import atomic_write

_CSV_HEADER = ("experiment", "env", "data", "row", "measure", "seeds", "interquartile_mean", "low", "high")
#: These vary little between seeds, so the Markdown gives them no interval.
_PLAIN_COLUMNS = ("Steps", "Seconds", "Peak GB")
_CLOCKS = {"wall": "wall time", "cpu": "CPU time, which on one thread is the wall time on an idle core"}


def write_report(benchmark: Benchmark, figures: bool = True) -> str:
    """Write `report.md`, `report.csv` and the figures. Returns the Markdown."""
    suite, folder = benchmark.suite, benchmark.report_folder
    sections, records, table = [], [], io.StringIO()
    writer = csv.writer(table)
    writer.writerow(_CSV_HEADER)
    for stale in folder.glob("*.png") if figures else ():
        if re.fullmatch(r"\d+-(curves|costs|subgoals)", stale.stem):
            stale.unlink()
    for number, experiment in enumerate(suite.experiments, 1):
        cells, notes = cells_of(benchmark, experiment)
        rows = rows_of(experiment, cells)
        records += [record for cell in cells for record in cell.records]
        sections += [f"## {_escaped(experiment.name)}", experiment.about.strip(), markdown_table(rows), *notes]
        writer.writerows(line for row in rows for line in _csv_lines(experiment, row))
        for kind, draw in figures_of(experiment, cells) if cells else ():
            if figures:
                with atomic_write(folder / f"{number}-{kind}.png") as file:
                    draw().savefig(file, dpi=80)
            sections.append(f"![{kind.capitalize()}]({number}-{kind}.png)")
    method = (
        "Each figure is the interquartile mean over seeds, with a 95% bootstrap interval where they differ. "
        f"Seconds are {_CLOCKS[suite.clock]}. {_machines(records)}"
    )
    text = "\n\n".join(filter(None, [f"# {_escaped(suite.title)}", suite.about.strip(), method, *sections])) + "\n"
    _write(folder / "report.md", text, "utf-8")
    _write(folder / "report.csv", table.getvalue(), "utf-8-sig")  # the mark tells a spreadsheet the encoding
    return text


def cells_of(benchmark: Benchmark, experiment: Experiment) -> tuple[list[Cell], list[str]]:
    """The cells that have a finished run, and a note on each run that failed or is missing."""
    cells, notes, n_missing = [], [], 0
    for env, agent, runs in benchmark.cells(experiment):
        records = [benchmark.records.read(run) for run in runs]
        n_missing += records.count(None)
        named = [run.model_copy(update={"env": env, "agent": agent}) for run in runs]
        notes += [
            f"**Failed:** {_escaped(run.label)}. {_escaped(record['error'])}"
            for run, record in zip(named, records, strict=True)
            if record and "error" in record
        ]
        if finished := [record for record in records if record and "error" not in record]:
            cells.append(Cell(env, agent, finished))
    return cells, [*notes, f"Runs not yet made: {n_missing}." if n_missing else ""]


def markdown_table(rows: list[Row]) -> str:
    if not rows:
        return ""
    labels, columns = list(rows[0].labels), list(dict.fromkeys(name for row in rows for name in row.values))
    columns.sort(key=lambda name: name in _PLAIN_COLUMNS)
    lines = [[*map(_escaped, [*labels, *columns]), "Seeds"], ["---"] * len(labels) + ["--:"] * (len(columns) + 1)]
    for row in rows:
        figures = [_figure(row.values.get(name), name not in _PLAIN_COLUMNS) for name in columns]
        seeds = max(map(len, row.values.values()), default=0)
        lines.append([*map(_escaped, row.labels.values()), *figures, str(seeds)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figure(values: list[float] | None, with_interval: bool) -> str:
    if not values:
        return ""
    middle, low, high = map(number, summary(values))
    return f"{middle} ({low} to {high})" if with_interval and low != high else middle


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    if value == np.inf:
        return "never"
    return f"{value:,.0f}" if abs(value) >= 99.95 else np.format_float_positional(value, 3, fractional=False, trim="-")


def _csv_lines(experiment: Experiment, row: Row) -> list[list[str | float]]:
    labels = [experiment.name, row.labels.get("Env", ""), row.labels.get("Data", ""), [*row.labels.values()][-1]]
    return [[*map(_inert, [*labels, name]), len(values), *summary(values)] for name, values in row.values.items()]


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _escaped(text: str) -> str:
    """One line that Markdown shows as it is."""
    line = re.sub(r"[\\`*\[\]|~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
    return line.replace("&", "&amp;").replace("<", "&lt;")


def _machines(records: list[Record]) -> str:
    sentences = {
        "Measured on {cpu} with {cores} cores".format(**record["hardware"])
        + (f" and {record['hardware']['gpu']}" if record["hardware"]["gpu"] else "")
        + "; {}.".format(", ".join(f"{name} {version}" for name, version in record["versions"].items()))
        for record in records
    }
    threads = " or ".join(map(str, sorted({record["run"]["threads"] for record in records})))
    return " ".join([*sorted(sentences), f"Threads for each run: {threads}."]) if records else ""


def _write(path: Path, text: str, encoding: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(encoding))
