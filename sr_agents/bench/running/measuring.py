"""One run, from its description to the figures in its record."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sr_agents.agents.base import Agent
from sr_agents.bench.config.lookup import agent_class, env_for, imported, new_model, open_env
from sr_agents.bench.config.schema import Run
from sr_agents.bench.config.sources import describe, is_lone_maze, open_data
from sr_agents.bench.new_tasks import NewTask, new_tasks
from sr_agents.bench.running.scrambling import Scrambler
from sr_agents.bench.running.training import Stopwatch, train
from sr_agents.bench.running.warming import compile_kernels
from sr_agents.bench.scores.episodes import subgoal_trace, take_scores
from sr_agents.data.codec import is_goal_conditioned
from sr_agents.data.dataset import Dataset

_CHECKS_PER_TASK = 50


def measure(run: Run) -> dict[str, Any]:
    """`scores` has a row for the model, named "", and one for each of its variants."""
    if run.measure:
        rows = imported(run.measure)(run.seed)
        return {"scores": {str(row): {str(name): float(value) for name, value in rows[row].items()} for row in rows}}
    assert run.agent
    compile_kernels(run.agent, online=not uses_data(run))
    return _train_and_score(run) if run.scores else _solve_new_tasks(run)


def retrains(run: Run) -> bool:
    assert run.agent
    return not run.scores and (run.agent.retrain or not hasattr(agent_class(run.agent), "set_task"))


def uses_data(run: Run) -> bool:
    assert run.agent
    return run.data is not None and hasattr(agent_class(run.agent), "learn_offline") and not retrains(run)


def _data_of(run: Run, cache_dir: str | None = None) -> Dataset | None:
    return open_data(run.data, run.env, run.seed, cache_dir) if run.data and run.env and uses_data(run) else None


def _train_and_score(run: Run) -> dict[str, Any]:
    assert run.agent and run.env
    spec = env_for(run.agent, run.env)
    env, data = open_env(spec), _data_of(run)
    needs_rewards = "return" in run.scores and not is_goal_conditioned(env.observation_space)
    if needs_rewards and data and not data.rewards.any() and hasattr(agent_class(run.agent), "set_task"):
        raise ValueError("The data has no rewards, so there is no task for the score return; use a score of goals.")
    record: dict[str, Any] = {"data": data and describe(data), "curve": []}
    if scrambler := Scrambler(env, run.seed) if spec.scrambled else None:
        assert data
        env, data = scrambler.env, scrambler.dataset(data)

    def score(model: Any, asked: dict[str, int]) -> dict[str, float]:
        if scrambler:
            scrambler.model = model
        return take_scores(scrambler or model, spec, asked, run.seed)

    def note(model: Any, seconds: float) -> bool:
        first = score(model, dict(list(run.scores.items())[:1]))
        record["curve"].append([int(model.num_timesteps), round(seconds, 3), next(iter(first.values()))])
        return False

    watch = Stopwatch(run.clock)
    model = train(run, partial(new_model, run.agent, env, run.seed), data, watch, run.curve, note)
    record |= {"seconds": watch.seconds, "steps": int(model.num_timesteps), "scores": {"": score(model, run.scores)}}
    has_subgoals = isinstance(model, Agent) and hasattr(model, "subgoal")
    if has_subgoals and "official_goals" in run.scores and is_lone_maze(env):
        record["trace"] = subgoal_trace(model, spec)
    for name, settings in run.agent.variants.items():
        with _changed(model, settings):
            record["scores"][name] = score(model, run.scores)
    return record


@contextmanager
def _changed(model: Any, settings: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(model, name) for name in settings}
    for name, value in settings.items():
        setattr(model, name, value)
    yield
    for name, value in before.items():
        setattr(model, name, value)


def _solve_new_tasks(run: Run) -> dict[str, Any]:
    """`costs` are the seconds spent once each task was ready, data and training included, and scoring not."""
    assert run.agent and run.env
    tasks, watch = new_tasks(run), Stopwatch(run.clock)
    data = _data_of(run, cache_dir=".")  # an empty cache, since making the data is part of the cost
    if retrains(run):
        tasks, shared = tasks[: run.retrained_goals], None
    else:
        shared = train(run, partial(new_model, run.agent, open_env(run.env), run.seed), data, watch)
    found, costs, steps = defaultdict(list), [], shared.num_timesteps if shared else 0
    for task in tasks:
        model = shared.set_task(**task.arguments) if shared else _specialist(run, task, watch)
        steps += 0 if shared else model.num_timesteps
        costs.append(watch.seconds)
        with watch.paused():
            found[task.name].append(task.score(model))
    scores = {name: float(np.mean(values)) for name, values in found.items()}
    if run.goals:
        scores["Tasks"] = len(tasks)
    return {
        "data": data and describe(data),
        "seconds": costs[-1],
        "steps": int(steps),
        "costs": costs,
        "scores": {"": scores},
    }


def _specialist(run: Run, task: NewTask, watch: Stopwatch) -> Any:
    assert run.agent
    build, n_checks = partial(new_model, run.agent, task.training_env(), run.seed), _CHECKS_PER_TASK * (run.goals > 0)
    return train(run, build, None, watch, n_checks, lambda model, _: task.score(model) >= task.enough)
