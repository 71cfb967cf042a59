"""Running what a suite still lacks, through joblib, on local cores or a Ray cluster."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from tqdm.auto import tqdm

from sr_agents.bench.config.schema import AgentSpec, EnvSpec, Experiment, Run, read_suite
from sr_agents.bench.config.user_files import UserFiles
from sr_agents.bench.running.records import Records
from sr_agents.bench.running.worker import execute
from sr_agents.common.extras import import_extra
from sr_agents.common.names import require_known


class Benchmark:
    """A config file, and the folder that its records and report go to."""

    def __init__(self, path: Path, out: Path) -> None:
        self.suite, self.files = read_suite(path), UserFiles(path.resolve().parent)
        self.records, self.report_folder = Records(out / "records"), out / path.stem

    def cells(self, experiment: Experiment) -> Iterator[tuple[EnvSpec | None, AgentSpec | None, list[Run]]]:
        for env, agent, runs in self.suite.cells(experiment):
            yield env, agent, [self.files.stamped(run) for run in runs]

    def missing(self, only: Sequence[str] = (), agents: Sequence[str] = (), seeds: Sequence[int] = ()) -> list[Run]:
        """The runs with no finished record, a seed at a time, so that a benchmark cut short still covers every row."""
        experiments = self.suite.experiments
        for name in only:
            require_known("experiment", name, [experiment.name for experiment in experiments])
        for name in agents:
            require_known("agent", name, {agent.label: 0 for each in experiments for agent in each.agents} or [""])
        listed = sorted({seed for each in experiments for seed in each.seeds or self.suite.seeds})
        if unlisted := set(seeds) - set(listed):
            raise ValueError(f"The config has no seed {min(unlisted)}; choose from {listed}, or add it there.")
        chosen = [
            run
            for experiment in experiments
            if not only or experiment.name in only
            for _, agent, runs in self.cells(experiment)
            if not agents or (agent and agent.label in agents)
            for run in runs
            if not seeds or run.seed in seeds
        ]
        needed = {each.key: each for run in chosen for each in (run.same_time_as, run) if each}
        return sorted((run for run in needed.values() if not self.records.finished(run)), key=lambda run: run.seed)

    def run(self, runs: list[Run], backend: str = "local", jobs: int | None = None) -> list[Run]:
        """Check all of `runs`, then do them. Returns those that failed."""
        require_known("backend", backend, ("local", "ray"))
        if not runs:
            return []
        self.check(runs)
        joblib_backend, cores = _ray() if backend == "ray" else ("threading", cpu_count())
        with tqdm(total=len(runs), unit="run", desc=self.suite.title) as bar:
            # A run that takes its budget from another waits for it.
            for waits, threads in sorted({(run.same_time_as is not None, run.threads) for run in runs}):
                wave = [run for run in runs if (run.same_time_as is not None, run.threads) == (waits, threads)]
                with parallel_config(joblib_backend, n_jobs=jobs or self.suite.jobs or max(cores // threads, 1)):
                    parallel = Parallel(return_as="generator_unordered", batch_size=1, pre_dispatch="n_jobs")
                    for run, results in parallel(self._job(run) for run in wave):
                        self.records.write(run, results)
                        if "error" in results:
                            bar.write(f"{run.label} failed. {results['error']}", file=sys.stderr)
                        bar.update()
        return [run for run in runs if not self.records.finished(run)]

    def check(self, runs: list[Run]) -> None:
        """Raise a `ValueError` for the first run that could not start."""
        from sr_agents.bench.running.checks import check

        sys.path.insert(0, str(self.files.folder))
        try:
            with TemporaryDirectory() as scratch, chdir(scratch):  # MuJoCo leaves its warnings in a file
                for run in {run.model_copy(update={"seed": 0, "same_time_as": None}).key: run for run in runs}.values():
                    check(self.files.located(run))
        finally:
            sys.path.remove(str(self.files.folder))

    def _job(self, run: Run) -> Any:
        pace = run.same_time_as and self.records.finished(run.same_time_as)
        return delayed(_attempt)(run, self.files.contents(run), pace["seconds"] if pace else None)


def _attempt(run: Run, files: dict[str, bytes], seconds: float | None) -> tuple[Run, dict[str, Any]]:
    if run.same_time_as and seconds is None:
        return run, {"error": f"Its budget is the time of {run.same_time_as.label}, which failed."}
    return run, execute(run, files, seconds)


def _ray() -> tuple[Any, int]:
    """A joblib backend on the running Ray cluster, and its number of cores."""
    ray = import_extra("ray", "ray")
    from ray.util.joblib.ray_backend import RayBackend

    class Streaming(RayBackend):
        supports_return_generator = True  # so that each record is written when its run ends

    try:
        ray.init(address="auto", ignore_reinit_error=True, logging_level=logging.ERROR)
    except ConnectionError:
        raise ValueError("No Ray cluster was found; run `ray start --head`, or set RAY_ADDRESS.") from None
    return Streaming(), int(ray.cluster_resources()["CPU"])
