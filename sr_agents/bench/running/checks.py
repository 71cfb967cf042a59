"""Refusing a faulty config before its first run."""

from contextlib import closing
from typing import Any

from sr_agents.agents.base import Agent
from sr_agents.bench.config.lookup import env_for, imported, look_up, new_model, open_env
from sr_agents.bench.config.schema import Run
from sr_agents.bench.config.sources import dataset_name, is_lone_maze, require_grid
from sr_agents.bench.new_tasks import new_tasks
from sr_agents.bench.running.measuring import retrains, uses_data
from sr_agents.bench.running.scrambling import Scrambler
from sr_agents.bench.scores.episodes import OGBENCH_SCORES, SCORES
from sr_agents.common.extras import require_ogbench
from sr_agents.common.names import make_env, require_known
from sr_agents.data.codec import is_goal_conditioned
from sr_agents.data.sources.ogbench_names import require_generated, require_official
from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.gridworld import GridWorld
from sr_agents.envs.ogbench_adapters import OGBenchEnv

#: What a score calls on a model, beyond what all of this package's agents have.
_CALLS = {"switching": "switching_advantage", "measure_error": "successor_density"}


def check(run: Run) -> None:
    """Look up every name in a run, and build its env and model."""
    try:
        _check(run)
    except Exception as error:  # a user's class, or SB3's, may refuse its arguments in any way
        raise ValueError(f"{run.label.rpartition(',')[0]}: {error}") from None


def _check(run: Run) -> None:
    if not (run.agent and run.env):
        if getattr(imported(run.measure), "needs_ogbench", False):
            require_ogbench()
        return
    for name in run.scores:
        look_up("score", name, SCORES)
    tasks = [] if run.scores else new_tasks(run)
    with closing(tasks[0].training_env() if retrains(run) else open_env(env_for(run.agent, run.env))) as env:
        model = new_model(run.agent, env, run.seed)
        _check_data(run, env)
        for name in run.scores:
            if name in SCORES and name != "return":
                _check_score(name, run, model, env)
    for settings in run.agent.variants.values():
        for name, value in settings.items():
            require_known("setting", name, [*vars(model), *getattr(vars(model).get("settings"), "__dict__", ())])
            setattr(model, name, value)
    if not (uses_data(run) or run.agent.steps or run.steps or run.seconds or run.same_time_as):
        raise ValueError("It trains online, so it needs steps, seconds or same_time_as.")


def _check_score(name: str, run: Run, model: Any, env: Any) -> None:
    """Refuse a score of new tasks that would fail after the training, or be for another env than the one named."""
    assert run.env
    spec, inner = run.env, env.unwrapped
    if spec.wrapper:
        raise ValueError(f"{name} scores the env itself, so it cannot have a wrapper.")
    if name in OGBENCH_SCORES or (name == "far_goals" and is_lone_maze(env)):
        if not isinstance(inner, OGBenchEnv):
            raise ValueError(f"{name} needs one of the SR/ envs from OGBench.")
        if ignored := spec.arguments.keys() - {"task", "goal_conditioned"}:
            raise ValueError(f"{name} follows OGBench's own protocol, so the env cannot have {min(ignored)}.")
        if name.endswith("goals"):
            if not (isinstance(model, Agent) or is_goal_conditioned(env.observation_space)):
                raise ValueError(f"{name} needs an agent that takes goals; use HER, or goal_conditioned = true.")
            return
        if name.startswith("regions"):
            make_env(spec.id, task="regions-1").close()
        if name == "regions_vs_driver":
            MazeDriver(inner.bare)
    elif name == "far_goals":
        if not isinstance(inner, GridWorld):
            raise ValueError("far_goals needs one of the SR/ gridworlds or mazes.")
    elif require_grid(env, name).terminal.any():
        raise ValueError(f"{name} sets its own tasks, so the grid cannot have a goal that ends episodes.")
    if spec.scrambled:
        raise ValueError(f"{name} cannot be scrambled; only return, official_goals and a maze's far_goals can.")
    call = _CALLS.get(name, "set_task")
    if not (isinstance(model, Agent) and hasattr(model, call)):
        raise ValueError(f"{name} needs an agent of sr-agents with {call}; use return, goals or rewards.")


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
    if run.data.generate or run.data.official:
        require_ogbench()
    if run.data.policy == "seeking":
        require_grid(env, 'policy = "seeking"')
