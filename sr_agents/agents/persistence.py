"""What an agent's checkpoint holds, and how the agent is rebuilt from it."""

from typing import Any

import numpy as np
import torch

from sr_agents.agents.core import AgentCore
from sr_agents.agents.plain_settings import from_plain, to_plain
from sr_agents.agents.settings import AUTO, left_after_giving

_PROGRESS = (
    "num_timesteps",
    "_n_updates",
    "_episode_num",
    "offline_span",
    "data_label",
    "n_fitted",
    "env_arguments",
    "has_logged_spaces",
    "_current_progress_remaining",
)


def agent_name(cls: type[AgentCore]) -> str:
    """The agent of this package that `cls` is, or is derived from."""
    ours = (parent for parent in cls.__mro__ if "_build" in vars(parent))
    return next(ours).__name__


def contents_of(agent: AgentCore) -> dict[str, Any]:
    log = agent.tensorboard_log
    arguments = {"seed": agent.seed, "verbose": agent.verbose, "stats_window_size": agent._stats_window_size}
    return {
        "agent": agent_name(type(agent)),
        "policy": agent.policy_name,
        "arguments": to_plain(arguments | {"tensorboard_log": log and str(log)} | agent.settings.spelled_out()),
        "observation_space": agent.observation_space,
        "action_space": agent.action_space,
        "goal_kind": agent.blueprint.observations.goal_kind,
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


def restore[AnyAgent: AgentCore](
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
    saved, wanted = contents["arguments"].get("achieved_goal"), overrides.get("achieved_goal")
    if (
        "achieved_goal" in overrides
        and not (callable(wanted) and saved)
        and not np.array_equal(to_plain(wanted), saved)
    ):
        raise ValueError("The model was trained for another achieved_goal; leave it out, or give it to set_task.")
    opened = [
        name
        for name, value in overrides.items()
        if isinstance(value, str) and value == AUTO and name in contents["arguments"]
    ]
    overrides = {name: value for name, value in overrides.items() if name not in opened}
    given, reseeded = list(overrides), "seed" in overrides
    arguments = from_plain(contents["arguments"], overrides)
    arguments |= {name: value for name, value in overrides.items() if name in keywords}
    arguments["left_to_data"] = left_after_giving(arguments.get("left_to_data", ()), given)
    agent = cls(contents["policy"], None, device=device, _init_setup_model=False, **arguments)
    agent._statistics = contents["observation_statistics"]
    agent._take_spaces(contents["observation_space"], contents["action_space"], contents["goal_kind"])
    agent._take_parameters(contents["parameters"], True)
    if not (custom_objects | keywords).get("limit_actions", True):
        agent._require_no_limits()
    for name in opened:
        setattr(agent, name, AUTO)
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
