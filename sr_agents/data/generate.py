"""Maze datasets made locally by OGBench's recipe, cached apart from the official files."""

import os
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pooch
from filelock import FileLock
from joblib import Parallel, delayed
from numpy.typing import NDArray
from tqdm.auto import tqdm

from sr_agents.common.extras import require_ogbench
from sr_agents.common.files import atomic_write
from sr_agents.common.limits import whole_number
from sr_agents.data.sources.maze_recipe import BODIES, RECIPE_VERSION, Recipe, drive, start_states
from sr_agents.data.sources.ogbench_names import ogbench_env_id_of, require_generated
from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.ogbench_core import make_bare
from sr_agents.envs.walker import shipped_weights

CACHE_VARIABLE = "SR_AGENTS_CACHE"
MAX_ROWS = 50_000_000  # Fifty times OGBench's size: 7.4 GB for the ant.


def generated_file(
    name: str,
    seed: int = 0,
    *,
    episodes: int | None = None,
    validation: bool = False,
    cache_dir: str | Path | None = None,
    progress_bar: bool = False,
) -> Path:
    """The path of a generated `.npz` file in OGBench's layout, which is made unless the cache already has it.

    `episodes` is the number in the file. It defaults to OGBench's, a tenth as many for `validation`, whose episodes
    are independent of the training file's. `cache_dir` defaults to the variable `SR_AGENTS_CACHE`, else the user's
    cache folder. The data does not depend on the number of cores.
    """
    require_generated(name)
    require_ogbench()  # even for a cached file, so that a script does not work only while the cache lasts
    recipe = Recipe.of(name)
    if episodes is None:
        episodes = recipe.episodes // 10 if validation else recipe.episodes
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    recipe = replace(recipe, episodes=whole_number("episodes", episodes, 1, MAX_ROWS // recipe.steps))

    key = [name, "generated", f"recipe{RECIPE_VERSION}", f"episodes{recipe.episodes}", f"seed{seed}"]
    if recipe.body == "ant":
        key.append(f"walker{pooch.file_hash(str(shipped_weights()))[:8]}")
    if validation:
        key.append("val")
    folder = Path(cache_dir or os.environ.get(CACHE_VARIABLE) or pooch.os_cache("sr-agents")).expanduser()
    path = folder / f"{'-'.join(key)}.npz"
    if zipfile.is_zipfile(path):  # Before the lock, so that a read-only cache serves.
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not zipfile.is_zipfile(path):
            rng = np.random.default_rng([zlib.crc32(name.encode()), int(validation), seed])
            arrays = _generate(name, recipe, rng, progress_bar)
            with atomic_write(path) as file:
                np.savez(file, origin="generated", **arrays)
    return path


def _generate(name: str, recipe: Recipe, rng: np.random.Generator, progress_bar: bool) -> dict[str, Any]:
    with closing(make_bare(ogbench_env_id_of(name))) as maze:
        driver = MazeDriver(maze, rest_radius=0)
        starts = start_states(maze, recipe.episodes, rng)
        observations = np.empty((recipe.episodes, recipe.steps, starts.shape[1]), np.float32)
        actions = np.empty((recipe.episodes, recipe.steps, maze.model.nu), np.float32)
        size = BODIES[recipe.body].batch
        batches = [slice(first, first + size) for first in range(0, recipe.episodes, size)]
        # MuJoCo releases the GIL. Threads start at once and ask nothing of the calling script.
        results = Parallel(n_jobs=-1, backend="threading", return_as="generator")(
            delayed(drive)(recipe, maze, driver, starts[batch], stream)
            for batch, stream in zip(batches, rng.spawn(len(batches)), strict=True)
        )
        with tqdm(desc=f"Generating {name}", total=recipe.episodes, unit="episode", disable=not progress_bar) as bar:
            for batch, result in zip(batches, results, strict=True):
                observations[batch], actions[batch] = result
                bar.update(len(starts[batch]))
    terminals = np.zeros((recipe.episodes, recipe.steps), bool)
    terminals[:, -1] = True
    return {"observations": _rows(observations), "actions": _rows(actions), "terminals": terminals.ravel()}


def _rows(episodes: NDArray[np.float32]) -> NDArray[np.float32]:
    return episodes.reshape(-1, episodes.shape[-1])
