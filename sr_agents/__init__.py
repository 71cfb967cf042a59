"""Successor-representation agents for Gymnasium. Importing this package registers the `SR/` envs."""
