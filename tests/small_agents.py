"""Quick agents and envs, for tests that hold for every agent."""

import gymnasium as gym
import pytest
import torch

import sr_agents
from sr_agents import Dataset

SMALL = {"policy_kwargs": {"net_arch": [16]}, "batch_size": 16, "learning_starts": 50, "train_freq": 10}
#: Settings that keep each agent quick.
AGENTS = {
    "SR": {},
    "FB": SMALL | {"latent_dim": 8},
    "FBPiSwitch": SMALL | {"latent_dim": 8},
    "SF": SMALL | {"rank": 8, "n_features": 8},
    "ChainSwitch": SMALL,
}
DEEP_AGENTS = [name for name, settings in AGENTS.items() if "policy_kwargs" in settings]
every_agent = pytest.mark.parametrize("name", AGENTS)
every_deep_agent = pytest.mark.parametrize("name", DEEP_AGENTS)


def grid(obs_type="index", **kwargs):
    return gym.make("SR/Open4x4-v0", obs_type=obs_type, rewards={(1, 2): 1.0}, max_episode_steps=20, **kwargs)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=20)


def build(name, env=None, policy="MlpPolicy", **kwargs):
    return getattr(sr_agents, name)(policy, env or grid(), **{"seed": 0} | AGENTS[name] | kwargs)


def trained(name, **kwargs):
    return build(name, **kwargs).learn_offline(Dataset.collect(grid(), 600, seed=0), 20)


def same_weights(first, second):
    ours, theirs = (model.get_parameters()["policy"] for model in (first, second))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
