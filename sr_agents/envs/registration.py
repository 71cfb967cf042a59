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
    _register("GridWorld-v0", GRIDWORLD, 1000)
    for name, path in shipped_layouts().items():
        n_states = int((~load_layout(path).walls).sum())
        time_limit = max(100, round(2 * n_states, -2))
        _register(f"{name}-v0", GRIDWORLD, time_limit, layout=name)
    for library, time_limits in read_table("wrapped").items():
        for env_id, time_limit in time_limits.items():
            _register(env_id, ADAPTERS[library], time_limit, env_id=env_id)


def _register(name: str, entry_point: str, time_limit: int, **kwargs: str) -> None:
    # The tests run the full checker; the passive one would only add to every step's cost.
    gym.register(f"SR/{name}", entry_point, max_episode_steps=time_limit, disable_env_checker=True, kwargs=kwargs)
