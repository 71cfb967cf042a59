"""The checkpoint file, and its upgrade steps."""

from sr_agents.checkpoint.file import read, write
from sr_agents.checkpoint.upgrades import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "read", "write"]
