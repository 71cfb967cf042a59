"""The `SR/` environments: the gridworld, OGBench and MiniGrid. Nothing here imports torch."""

from sr_agents.envs.registration import register_envs

__all__ = ["register_envs"]
