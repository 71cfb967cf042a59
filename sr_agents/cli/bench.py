"""`sr-agents bench`."""

from pathlib import Path
from typing import Annotated

import typer

from sr_agents.cli.arguments import require_writable


def bench(
    suite: Annotated[
        str, typer.Argument(help="A .toml config, or a suite: quick, drop-in, transfer, mazes, regions, speed, ...")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the records and the report.")] = Path("results"),
    only: Annotated[list[str] | None, typer.Option(help="Run just this experiment. Repeatable.")] = None,
    agent: Annotated[list[str] | None, typer.Option(help="Run just this agent. Repeatable.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Run just this one of its seeds. Repeatable.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at once; default: as many as fill the cores.")] = None,
    backend: Annotated[str, typer.Option(help="local, or ray for a running Ray cluster.")] = "local",
    report_only: Annotated[bool, typer.Option("--report-only", help="Run nothing; report the records.")] = False,
) -> None:
    """Benchmark agents against baselines. Finished runs are kept, so the same command resumes."""
    from sr_agents.bench.config.schema import suite_path
    from sr_agents.bench.running.runner import Benchmark

    benchmark = Benchmark(suite_path(suite), out.expanduser())
    report = benchmark.report_folder / "report.md"
    require_writable(report)
    failed = [] if report_only else benchmark.run(benchmark.missing(only or (), agent or (), seed or ()), backend, jobs)

    from sr_agents.bench.report.pages import write_report

    print(write_report(benchmark), f"Saved {report}, with report.csv and the figures.", sep="\n")
    if failed:
        raise ValueError(f"Failed runs: {len(failed)}. Their records hold the tracebacks; run again to retry them.")
