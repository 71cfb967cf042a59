"""Numba compiles on first use, which can take many times as long as a short run, so that is done off its clock."""

import numpy as np
from gymnasium import spaces

from sr_agents import SR, ChainSwitch, Dataset
from sr_agents.agents.environments import SpacesOnly
from sr_agents.bench.config.lookup import agent_class, new_model
from sr_agents.bench.config.schema import AgentSpec
from sr_agents.common.names import make_env

_STEPS = 200


def compile_kernels(agent: AgentSpec, online: bool) -> None:
    """Use each kernel that training `agent` would, on a model that is thrown away."""
    if agent_class(agent) is SR:
        env = make_env("SR/Open4x4-v0")
        model = new_model(agent, env, 0).learn_offline(Dataset.collect(env, _STEPS, seed=0), 1)
        model.learn(_STEPS).set_task(goal=0).predict(0)
    elif agent_class(agent) is ChainSwitch and online:  # its kernels are for acting
        moves = np.random.default_rng(0).uniform(-1, 1, (_STEPS, 2))
        places = moves.cumsum(0)
        walk = Dataset.from_arrays(
            observations=places - moves, actions=moves, next_observations=places, terminals=np.zeros(_STEPS, bool)
        )
        plane = SpacesOnly(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (2,)))
        ChainSwitch("MlpPolicy", plane, seed=0).learn_offline(walk, 1).set_task(goal=places[-1]).predict(places[0])
