"""Refusing a faulty config before its first run."""

from contextlib import closing
from typing import Any

from sr_agents.bench.config import Run
from sr_agents.bench.measuring import retrains, uses_data
from sr_agents.bench.new_tasks import new_tasks
from sr_agents.bench.parts import imported, look_up, new_model, open_env
from sr_agents.bench.scores import SCORES
from sr_agents.bench.scrambling import Scrambler
from sr_agents.bench.sources import dataset_name, require_grid
from sr_agents.data.ogbench_names import require_generated, require_official
from sr_agents.names import require_known


def check(run: Run) -> None:
    """Look up every name in a run, and build its env and model."""
    try:
        _check(run)
    except Exception as error:  # a user's class, or SB3's, may refuse its arguments in any way
        raise ValueError(f"{run.label.rpartition(',')[0]}: {error}") from None


def _check(run: Run) -> None:
    if not (run.agent and run.env):
        imported(run.measure)
        return
    for name in run.scores:
        look_up("score", name, SCORES)
    tasks = [] if run.scores else new_tasks(run)
    with closing(tasks[0].training_env() if retrains(run) else open_env(run.env)) as env:
        model = new_model(run.agent, env, run.seed)
        _check_data(run, env)
    for settings in run.agent.variants.values():
        for name, value in settings.items():
            require_known("setting", name, [*vars(model), *getattr(vars(model).get("settings"), "__dict__", ())])
            setattr(model, name, value)
    if not (uses_data(run) or run.agent.steps or run.steps or run.seconds or run.same_time_as):
        raise ValueError("It trains online, so it needs steps, seconds or same_time_as.")
    if (run.curve or (run.goals and retrains(run))) and not (uses_data(run) or run.agent.steps or run.steps):
        raise ValueError("It is scored at shares of its training, so it needs steps.")


def _check_data(run: Run, env: Any) -> None:
    assert run.env
    if run.env.scrambled:
        if not uses_data(run) or not run.scores:
            raise ValueError("scrambled needs data, scores and an agent that trains offline.")
        Scrambler(env, run.seed)
    if run.data is None:
        return
    if run.data.generate:
        require_generated(dataset_name(run.env, run.data.generate))
    if run.data.official:
        require_official(dataset_name(run.env, run.data.official))
    if run.data.policy == "seeking":
        require_grid(env, 'policy = "seeking"')
