"""Successor-representation agents for Gymnasium. Importing this package registers the `SR/` envs."""

from sr_agents.envs import register_envs

register_envs()
