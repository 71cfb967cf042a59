"""Train the ant's direction-following walker with SB3's SAC, and export it for `sr_agents.envs.walker`.

python examples/train_ant_walker.py --output envs/ant_walker.safetensors
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from ogbench.locomaze.ant import AntEnv
from safetensors.torch import save_file
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

from sr_agents.envs.walker import uprightness, walker_inputs

WALKING_STEPS, STEADYING_STEPS, SNAPSHOT_STEPS = 190_000, 100_000, 10_000
STEPS_PER_DIRECTION = 40
ACTION_NOISE = 0.2  # As in OGBench's datasets.


class FollowDirection(gym.Wrapper):
    """OGBench's ant on an open floor, paid for its speed along a direction that changes now and then."""

    def __init__(self):
        super().__init__(AntEnv())
        self.steadying = False
        self.direction = np.array([1.0, 0.0])
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.inputs().shape, np.float32)

    def start_steadying(self):
        """Add the datasets' action noise, and penalties for whatever ends with the ant on its back."""
        self.steadying = True

    def inputs(self):
        return walker_inputs(self.env.get_ob(), self.direction).astype(np.float32)

    def turn(self):
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.direction = np.array([np.cos(angle), np.sin(angle)])

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        self.turn()
        return self.inputs(), {}

    def step(self, action):
        if self.steadying:
            action = np.clip(action + self.np_random.normal(0, ACTION_NOISE, action.shape), -1, 1)
        before = self.env.get_xy()
        state, *_ = self.env.step(action)
        reward = (state[:2] - before) @ self.direction / self.env.dt
        upright, height = uprightness(state), state[2]
        fallen = bool(upright < 0)
        if self.steadying:
            reward -= 4 * (1 - upright) + 4 * max(height - 0.75, 0) + 20 * fallen
        if self.np_random.random() < 1 / STEPS_PER_DIRECTION:
            self.turn()
        return self.inputs(), float(reward), fallen, False, {}


def export(model, path):
    """Save the deterministic actor: ReLU layers, then tanh."""
    layers = [layer for layer in model.actor.latent_pi if isinstance(layer, torch.nn.Linear)] + [model.actor.mu]
    save_file(torch.nn.ModuleList(layers).state_dict(), path)


def train(output, tiny=False, seed=0):
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(FollowDirection(), 400), n_envs=4, seed=seed)
    model = SAC(
        "MlpPolicy",
        env,
        learning_rate=6e-4,
        buffer_size=STEADYING_STEPS,  # By the end, no reward from before the penalties is left.
        learning_starts=100 if tiny else 4_000,
        batch_size=128,
        tau=0.01,
        gamma=0.96,
        n_steps=3,
        train_freq=4,
        gradient_steps=8,
        ent_coef="auto_0.1",
        policy_kwargs={"net_arch": {"pi": [128, 128], "qf": [256, 256]}, "optimizer_kwargs": {"fused": True}},
        stats_window_size=24,
        seed=seed,
        device="cpu",
    )
    for snapshot in range(0, WALKING_STEPS + STEADYING_STEPS, SNAPSHOT_STEPS):
        if snapshot == WALKING_STEPS:
            env.env_method("start_steadying")
        model.learn(16 if tiny else SNAPSHOT_STEPS, reset_num_timesteps=False)
        export(model, output)
        episodes = model.ep_info_buffer
        if episodes:
            reward = sum(episode["r"] for episode in episodes) / sum(episode["l"] for episode in episodes)
            length = np.mean([episode["l"] for episode in episodes])
            print(f"{model.num_timesteps} steps: reward {reward:.2f} a step, episodes of {length:.0f}", flush=True)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("ant_walker.safetensors"), help="rewritten as it trains")
    parser.add_argument("--tiny", action="store_true", help="a run of seconds, which learns nothing")
    parser.add_argument("--seed", type=int, default=0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments of idle units decay into denormals, which are slow.
    torch.distributions.Distribution.set_default_validate_args(False)
    train(**vars(parser.parse_args()))
