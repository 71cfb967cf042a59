"""`sr-agents eval`."""

from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

from sr_agents.cli.arguments import (
    EnvArguments,
    EnvId,
    ModelPath,
    Seed,
    goal_in,
    open_env,
    open_model,
    require_writable,
)
from sr_agents.data.codec import is_goal_conditioned

Task = Annotated[str | None, typer.Option(help="An OGBench task, 1 to 5 or regions-1 to regions-5.")]


def evaluate(
    model_path: ModelPath,
    env_id: EnvId,
    task: Task = None,
    far: Annotated[bool, typer.Option("--far", help="Far starts and goals, in a maze or a gridworld.")] = False,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes for each task.")] = 50,
    gif: Annotated[Path | None, typer.Option(help="Save the first episode, seen from above.")] = None,
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
) -> None:
    """Score a model: on OGBench's five goals, on far goals in a grid with no reward, or else on the env's reward."""
    from sr_agents import evaluation
    from sr_agents.envs.gridworld import GridWorld
    from sr_agents.envs.ogbench_adapters import OGBenchEnv
    from sr_agents.plots.animation import save_gif
    from sr_agents.plots.paths import top_down

    if far and task:
        raise ValueError("--far picks its own goals; leave out --task.")
    arguments = with_task(env_arguments, task)
    env = open_env(env_id, arguments)
    if gif:
        top_down(env)
        require_writable(gif := (gif if gif.suffix.lower() == ".gif" else Path(f"{gif}.gif")).expanduser())
    model, inner = open_model(model_path, env), env.unwrapped
    if isinstance(inner, GridWorld) and (far or not pays(inner)):
        results = {"far goals": evaluation.far_grid_goals(model, env, episodes, seed)}
    elif far:
        if not (isinstance(inner, OGBenchEnv) and hasattr(inner, "walls")):
            raise ValueError(f"{env_id} has no far goals; use --far with an SR/ gridworld or maze.")
        if arguments:
            raise ValueError("In a maze, --far keeps to OGBench's own protocol; leave out --env-arg.")
        results = {"far goals": evaluation.far_maze_goals(model, env_id, episodes, seed)}
    elif isinstance(inner, OGBenchEnv) and not arguments:
        by_task = evaluation.official_goals(model, env_id, episodes, seed)
        results = {f"goal {number}": runs for number, runs in by_task.items()}
        results["all goals"] = [run for runs in by_task.values() for run in runs]
    else:
        adopt_task(model, env)
        results = {env_id: evaluation.run_episodes(model, lambda: open_env(env_id, arguments), [None] * episodes, seed)}
    print(f"{type(model).__name__}, trained on {model.data_label} data")
    for name, runs in results.items():
        success = "" if runs[0].success is None else f"{evaluation.success_rate(runs):.1%} success, "
        print(f"{name}: {success}mean return {evaluation.mean_return(runs):.2f}, {len(runs)} episodes")
    if gif:
        save_gif(gif, env, next(iter(results.values()))[0])
        print(f"Saved {gif}")


def with_task(env_arguments: list[str] | None, task: str | None) -> list[str]:
    return [*(env_arguments or []), *([f"task={task}"] if task else [])]


def pays(grid: Any) -> bool:
    return bool(grid.reward_function([grid.observation_of(cell) for cell in grid.cells]).any())


def adopt_task(model: Any, env: gym.Env) -> None:
    """Set the env's own task where the env states one. Elsewhere the model keeps its task."""
    from sr_agents.envs.gridworld import GridWorld

    inner: Any = env.unwrapped
    if getattr(inner, "goal_observation", None) is not None:
        model.set_task(goal=inner.goal_observation)
    elif getattr(inner, "region_task", None) or (isinstance(inner, GridWorld) and pays(inner)):
        model.set_task(reward=inner.reward_function)


def adopt_drawn_task(model: Any, env: gym.Env, goal: str | None) -> None:
    """Set the `goal` cell, or else do as `adopt_task`."""
    if is_goal_conditioned(env.observation_space):
        raise ValueError("A picture shows one task, but this env has many; leave out goal_conditioned.")
    if goal is not None:
        model.set_task(goal=goal_in(env, goal))
        return
    adopt_task(model, env)
    if model.task is None and not model.trained_samples().rewards.any():
        raise ValueError("Neither the model nor the env has a task to draw; give one with --goal row,col.")
