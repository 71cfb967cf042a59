"""Successor-representation agents for Gymnasium. Importing this package registers the `SR/` envs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sr_agents.envs import register_envs

if TYPE_CHECKING:
    from sr_agents.agents.chain.agent import ChainSwitch as ChainSwitch
    from sr_agents.agents.fb.classic import FB as FB
    from sr_agents.agents.fb.pi_switch import FBPiSwitch as FBPiSwitch
    from sr_agents.agents.sf.agent import SF as SF
    from sr_agents.agents.sf.routing import Router as Router
    from sr_agents.agents.sr.agent import SR as SR
    from sr_agents.data.dataset import Dataset as Dataset

# Imported on first use, so that registering the envs does not import torch.
_AGENTS = {
    "SR": "agents.sr.agent",
    "SF": "agents.sf.agent",
    "FB": "agents.fb.classic",
    "FBPiSwitch": "agents.fb.pi_switch",
    "ChainSwitch": "agents.chain.agent",
}
_EXPORTS = _AGENTS | {"Router": "agents.sf.routing", "Dataset": "data.dataset"}
AGENT_NAMES = tuple(_AGENTS)
__all__ = [*_EXPORTS]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]


register_envs()
