"""The parts of `get_parameters` as plain data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sr_agents import checkpoint
from sr_agents.tasks.task import GoalTask, RewardTask, Task


def parameters_in(source: Any) -> dict[str, Any]:
    """What `get_parameters` gave, or the same from a checkpoint file."""
    return source if isinstance(source, dict) else checkpoint.read(source)["parameters"]


def task_to_plain(task: Task | None) -> dict[str, np.ndarray]:
    return {name: array for name, array in vars(task).items() if array is not None} if task else {}


def task_from_plain(arrays: dict[str, np.ndarray]) -> Any:
    if not arrays:
        return None
    return GoalTask(**arrays) if "goal" in arrays else RewardTask(**arrays)


def require_same_shapes(own: Mapping[str, torch.Tensor], given: Mapping[str, torch.Tensor], all_of_them: bool) -> None:
    """Refuse weights of another architecture before any is copied."""
    for name in own.keys() | given.keys() if all_of_them else own.keys() & given.keys():
        if not name.startswith(("tables.", "over_cells.")) and not (
            name in own and name in given and own[name].shape == given[name].shape
        ):
            raise ValueError(f"The weights {name} do not fit this model; build it with the saved spaces and sizes.")
