"""The networks that every deep agent is built from."""

from sr_agents.networks.heads import Actor, mlp
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import TargetNetwork

__all__ = ["Actor", "Descent", "TargetNetwork", "mlp"]
