"""Registering the `SR/` ids. Entry points are strings, so OGBench, MuJoCo and MiniGrid load only when used."""

import gymnasium as gym

from sr_agents.envs.definitions import read_table, shipped_layouts
from sr_agents.envs.layout import load_layout

GRIDWORLD = "sr_agents.envs.gridworld:GridWorld"
ADAPTERS = {
    "ogbench": "sr_agents.envs.ogbench_envs:make_ogbench",
    "minigrid": "sr_agents.envs.minigrid_env:FixedMiniGrid",
}


def register_envs() -> None:
    """Add every `SR/` id to Gymnasium's registry. Calling it again changes nothing."""
    if "SR/GridWorld-v0" in gym.registry:
        return
    gym.register("SR/GridWorld-v0", GRIDWORLD, max_episode_steps=1000)
    for name, path in shipped_layouts().items():
        n_states = int((~load_layout(path).walls).sum())
        time_limit = max(100, round(2 * n_states, -2))
        gym.register(f"SR/{name}-v0", GRIDWORLD, max_episode_steps=time_limit, kwargs={"layout": name})
    for library, time_limits in read_table("wrapped").items():
        for env_id, time_limit in time_limits.items():
            gym.register(f"SR/{env_id}", ADAPTERS[library], max_episode_steps=time_limit, kwargs={"env_id": env_id})
