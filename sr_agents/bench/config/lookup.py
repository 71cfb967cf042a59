"""From the names in a config to classes, envs and models."""

import pkgutil
from typing import Any

import gymnasium as gym

import sr_agents
from sr_agents.bench.config.schema import AgentSpec, EnvSpec
from sr_agents.common.names import make_env, require_known

AGENTS = {
    **{name: f"sr_agents:{name}" for name in sr_agents.AGENT_NAMES},
    **{name: f"stable_baselines3:{name}" for name in ("A2C", "DQN", "PPO", "SAC", "TD3")},
    "HER": "sr_agents.bench.baselines.her:HER",
    "QLearning": "sr_agents.bench.baselines.q_learning:QLearning",
    "GCBC": "sr_agents.bench.baselines.hiql:GCBC",
    "HIQL": "sr_agents.bench.baselines.hiql:HIQL",
}


def imported(reference: str) -> Any:
    """The object that "module:name" stands for."""
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {reference!r}: {error}. Write it as module:name.") from None


def needs_ogbench[Measure](measure: Measure) -> Measure:
    """Mark a `measure` function, so that without OGBench its suite is refused before the first run."""
    vars(measure)["needs_ogbench"] = True
    return measure


def look_up(kind: str, name: str, known: dict[str, str]) -> Any:
    """One of the `known` names, or the user's own "module:name"."""
    if ":" not in name:
        require_known(kind, name, known)
    return imported(known.get(name, name))


def agent_class(agent: AgentSpec) -> Any:
    return look_up("agent", agent.cls, AGENTS)


def env_for(agent: AgentSpec, env: EnvSpec) -> EnvSpec:
    """`env`, in its goal-conditioned form if the agent's class asks for that."""
    if not getattr(agent_class(agent), "goal_conditioned", False):
        return env
    return env.model_copy(update={"arguments": env.arguments | {"goal_conditioned": True}})


def open_env(spec: EnvSpec, **arguments: Any) -> gym.Env:
    env = make_env(spec.id, **spec.arguments | arguments)
    return imported(spec.wrapper)(env) if spec.wrapper else env


def new_model(agent: AgentSpec, env: gym.Env, seed: int) -> Any:
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    return agent_class(agent)(agent.policy or policy, env, **_with_classes(agent.settings), seed=seed)


def _with_classes(value: Any, name: str = "") -> Any:
    """A copy of some settings, with those that SB3 names `..._class` or `..._fn` imported."""
    if isinstance(value, dict):
        return {key: _with_classes(item, key) for key, item in value.items()}
    if isinstance(value, str) and name.endswith(("_class", "_fn")):
        return imported(value)
    return tuple(value) if name == "train_freq" and isinstance(value, list) else value
