"""What an agent's checkpoint holds, and how the agent is rebuilt from it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sr_agents import checkpoint
from sr_agents.agents.settings import from_plain, to_plain
from sr_agents.tasks import GoalTask, RewardTask, Task

if TYPE_CHECKING:
    from sr_agents.agents.base import Agent

_PROGRESS = ("num_timesteps", "_n_updates", "_episode_num", "offline_span", "data_label", "n_fitted")


def agent_name(cls: type[Agent]) -> str:
    """The agent of this package that `cls` is, or is derived from."""
    ours = (parent for parent in cls.__mro__ if "_build" in vars(parent))
    return next(ours).__name__


def contents_of(agent: Agent) -> dict[str, Any]:
    log = agent.tensorboard_log
    arguments = {"seed": agent.seed, "verbose": agent.verbose, "stats_window_size": agent._stats_window_size}
    return {
        "agent": agent_name(type(agent)),
        "policy": agent.policy_name,
        "arguments": to_plain(arguments | {"tensorboard_log": log and str(log)} | agent.settings.spelled_out()),
        "observation_space": agent.observation_space,
        "action_space": agent.action_space,
        "observation_statistics": agent.observation_statistics,
        "progress": {name.lstrip("_"): getattr(agent, name) for name in _PROGRESS},
        "generators": {
            "fit_seed": agent.fit_seed,
            "training": agent.rng.bit_generator.state,
            "acting": agent.acting_rng.bit_generator.state,
            "sampling": {agent.device.type: agent.generator.get_state()},
        },
        "parameters": agent.get_parameters(),
    }


def restore[AnyAgent: Agent](
    cls: type[AnyAgent],
    contents: dict[str, Any],
    env: Any,
    device: torch.device | str,
    keywords: dict[str, Any],
    custom_objects: dict[str, Any],
) -> AnyAgent:
    if contents["agent"] != agent_name(cls):
        raise ValueError(f"The checkpoint holds a {contents['agent']} model; use {contents['agent']}.load.")
    overrides = custom_objects | keywords
    reseeded = "seed" in overrides
    arguments = from_plain(contents["arguments"], overrides)
    arguments |= {name: value for name, value in overrides.items() if name in keywords}
    agent = cls(contents["policy"], None, device=device, _init_setup_model=False, **arguments)
    agent.observation_space, agent.action_space = contents["observation_space"], contents["action_space"]
    agent._statistics = contents["observation_statistics"]
    agent._setup_model()
    for name in (custom_objects | keywords).keys() & vars(agent.settings).keys():
        setattr(agent, name, getattr(agent, name))  # so that it counts as given
    agent.set_parameters(contents["parameters"])
    for name in _PROGRESS:
        setattr(agent, name, contents["progress"][name.lstrip("_")])
    if not reseeded:
        generators = contents["generators"]
        agent.fit_seed = generators["fit_seed"]
        agent.rng.bit_generator.state = generators["training"]
        agent.acting_rng.bit_generator.state = generators["acting"]
        if agent.device.type in generators["sampling"]:  # each kind of device has its own kind of generator
            agent.generator.set_state(generators["sampling"][agent.device.type])
    if env is not None:
        agent.set_env(env)
        if agent.seed is not None and agent.env is not None:
            agent.env.seed(agent.seed + agent.num_timesteps)  # repeatable, yet not the first run's episodes again
    return agent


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
