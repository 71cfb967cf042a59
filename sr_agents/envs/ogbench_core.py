"""OGBench's own envs with their faults mended, and their mazes' geometry.

OGBench builds its maze classes inside a function, so the mends are mixed into each env's class after it is made.
OGBench is an extra, so only making an env imports it, or MuJoCo.
"""

import math
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Number
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from numpy.typing import ArrayLike

from sr_agents.common.extras import require_ogbench
from sr_agents.common.names import require_known
from sr_agents.envs.definitions import read_table

_PATCH_LOCK = threading.Lock()


def make_bare(env_id: str, **kwargs: Any) -> Any:
    """OGBench's unwrapped env for an id such as "antmaze-large-v0", with no time limit. `kwargs` go to OGBench.

    It leaks no file, draws only from its own `np_random`, shows a teleport in the step that makes it, and pickles.
    """
    require_known("OGBench env", env_id, read_table("wrapped")["ogbench"])
    require_ogbench()
    with _mended_construction():
        spec = gym.spec(env_id)
        env: Any = load_env_creator(str(spec.entry_point))(**spec.kwargs | kwargs)
    mends = _MazeMends if is_maze(env) else _ManipulationMends
    env.__class__ = type(type(env).__name__, (mends, type(env)), {})
    env.finish_construction(env_id, kwargs)
    return env


def is_maze(bare: Any) -> bool:
    """Whether this is a maze or ant soccer, as against a manipulation env."""
    return hasattr(bare, "maze_map")


def has_ball(bare: Any) -> bool:
    """Whether this is ant soccer."""
    return hasattr(bare, "get_agent_ball_xy")


def maze_walls(bare: Any) -> np.ndarray:
    """Booleans, (rows, cols)."""
    return bare.maze_map == 1


def maze_cell_centres(bare: Any, cells: ArrayLike) -> np.ndarray:
    """The (x, y) of each (row, col), (..., 2)."""
    return np.stack(bare.ij_to_xy(np.moveaxis(np.asarray(cells, dtype=float), -1, 0)), axis=-1)


def maze_positions(bare: Any, xy: ArrayLike) -> np.ndarray:
    """The fractional (row, col) of each (x, y), (..., 2): the inverse of `maze_cell_centres`."""
    return (np.asarray(xy, dtype=float) - bare.ij_to_xy((0, 0)))[..., ::-1] / bare._maze_unit


@contextmanager
def _mended_construction() -> Iterator[None]:
    import ogbench.locomaze.maze  # also registers all of OGBench's ids
    from ogbench.locomaze.humanoid import HumanoidEnv

    with _PATCH_LOCK, tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # importing dm_control probes for a display
        # OGBench neither closes nor deletes what `mkstemp` gives it, so it gets a path that is cleaned up here.
        files = SimpleNamespace(mkstemp=lambda **_: (None, str(Path(folder, "maze.xml"))))
        # Its humanoid lacks the materials that the teleport maze refers to, so that maze would not compile.
        humanoid, humanoid_path = ElementTree.parse(HumanoidEnv.xml_file), str(Path(folder, "humanoid.xml"))
        assets = ElementTree.SubElement(humanoid.getroot(), "asset")
        for name in {"teleport_in", "teleport_out"} - {material.get("name") for material in humanoid.iter("material")}:
            ElementTree.SubElement(assets, "material", name=name)
        humanoid.write(humanoid_path)
        with (
            patch.object(ogbench.locomaze.maze, "tempfile", files),
            patch.object(HumanoidEnv, "xml_file", humanoid_path),
        ):
            yield


def _restore(env_id: str, kwargs: dict[str, Any], state: dict[str, Any]) -> Any:
    env = make_bare(env_id, **kwargs)
    vars(env).update(state)
    return env


class _Mends(gym.Env):
    num_tasks: int

    def finish_construction(self, env_id: str, kwargs: dict[str, Any]) -> None:
        self._recipe = (env_id, kwargs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        gym.Env.reset(self, seed=seed)
        self.action_space.seed(int(self.np_random.integers(2**63)))  # OGBench settles the goal with sampled actions
        options = dict(options or {})
        if "task_id" not in options and "task_info" not in options and hasattr(self, "num_tasks"):
            options["task_id"] = int(self.np_random.integers(1, self.num_tasks + 1))
        return super().reset(options=options)

    def __reduce__(self) -> tuple[Any, ...]:
        import mujoco

        # What can change after construction. The rest (renderers, the model's XML elements) is rebuilt in a copy.
        kinds = (mujoco.MjModel, mujoco.MjData, np.ndarray, np.generic, np.random.Generator, Number, tuple, dict)
        state = {name: value for name, value in vars(self).items() if isinstance(value, kinds)}
        return _restore, (*self._recipe, state)


class _ManipulationMends(_Mends):
    def finish_construction(self, env_id: str, kwargs: dict[str, Any]) -> None:
        super().finish_construction(env_id, kwargs)
        self.reset()  # compiles the model

    @cached_property
    def action_space(self) -> gym.Space:  # type: ignore[override]
        """Built once: OGBench builds a new, unseeded space at each access."""
        return gym.spaces.Box(-1, 1, (5,), np.float32)


class _MazeMends(_Mends):
    def add_noise(self: Any, xy: tuple[float, float]) -> tuple[float, float]:
        x, y = xy + self.np_random.uniform(-self._noise, self._noise, 2) * self._maze_unit / 4
        return x, y

    def step(self: Any, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        teleports = self._teleport_info
        if teleports is None:
            return super().step(action)
        self._teleport_info = None  # OGBench's own jump draws from the global generator, so it is made here
        try:
            result = super().step(action)
        finally:
            self._teleport_info = teleports
        info = result[-1]
        xy, reach = info["xy"].tolist(), 1.5 * teleports["teleport_radius"]
        if all(math.dist(xy, entrance) > reach for entrance in teleports["teleport_in_xys"]):
            return result
        self.set_xy(self.np_random.choice(teleports["teleport_out_xys"]))
        success = self.compute_success()
        info.update(success=float(success), xy=self.get_xy(), qpos=self.data.qpos.copy())
        return self.get_ob(), float(success), success and self._terminate_at_goal, False, info
