"""The entry point of the `SR/<OGBench id>` envs: it picks the adapter."""

from typing import Any

import gymnasium as gym

from sr_agents.common.names import require_known
from sr_agents.envs.arguments import require_render_mode, require_task_number
from sr_agents.envs.ogbench_adapters import FlatEnv, GoalEnv, OGBenchEnv
from sr_agents.envs.ogbench_core import has_ball, is_maze, make_bare, maze_walls
from sr_agents.envs.ogbench_mazes import FlatMaze, GoalMaze, RegionMaze
from sr_agents.envs.regions import load_region_task, region_definitions

SETTINGS = ("task", "goal_conditioned", "render_mode", "terminate_at_goal", "width", "height")
GOAL_NOISE = {"add_noise_to_goal": ("maze", "soccer"), "permute_blocks": ("cube", "scene")}  # by family


def make_ogbench(
    env_id: str,
    task: int | str | None = None,
    goal_conditioned: bool = False,
    render_mode: str | None = None,
    **kwargs: Any,
) -> OGBenchEnv:
    """Make one of OGBench's state-based envs.

    :param task: 1 to 5, or in large and giant mazes "regions-1" to "regions-5". Flat envs default to 1, and
        goal-conditioned ones draw a task at each reset.
    :param goal_conditioned: Give Dict observations that hold the goal.
    :param kwargs: OGBench's `terminate_at_goal`, `width` and `height`; when goal-conditioned, also its
        `add_noise_to_goal` or `permute_blocks`.
    """
    require_render_mode(render_mode)
    noise = [name for name, families in GOAL_NOISE.items() if env_id.split("-")[0].endswith(families)]
    for name in kwargs:
        require_known("setting", name, [*SETTINGS, *noise])
        if name in noise and kwargs[name] and not goal_conditioned:
            raise ValueError(f"{name} moves the goal, which a flat observation hides. Pass goal_conditioned=True.")
    bare = make_bare(env_id, **kwargs if goal_conditioned else kwargs | dict.fromkeys(noise, False))

    if isinstance(task, str):
        return _make_region_maze(env_id, bare, task, goal_conditioned, render_mode)
    if task is not None:
        require_task_number("task", task, bare.num_tasks)
    if goal_conditioned:
        return (GoalMaze if is_maze(bare) else GoalEnv)(bare, {"task_id": task} if task else {}, render_mode)
    return (FlatMaze if is_maze(bare) else FlatEnv)(bare, {"task_id": task or 1}, render_mode)


def _make_region_maze(env_id: str, bare: Any, task: str, goal_conditioned: bool, render_mode: str | None) -> RegionMaze:
    definitions = region_definitions(gym.spec(env_id).kwargs["maze_type"]) if is_maze(bare) else {}
    if not definitions or has_ball(bare) or task.isdigit():
        raise ValueError(
            f"{env_id} has no task {task!r}. Use an integer from 1 to {bare.num_tasks}, "
            "or 'regions-1' to 'regions-5' in a large or giant maze."
        )
    require_known("task", task, definitions)
    if goal_conditioned:
        raise ValueError(f"The task {task!r} has no goal. Leave out goal_conditioned, or choose a numbered task.")
    return RegionMaze(bare, load_region_task(definitions[task], maze_walls(bare)), render_mode)
