"""Exploration where there are no rewards, against a random walk."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import SF, Dataset

NO_UPDATES = {"gradient_steps": 0, "learning_starts": 200, "seed": 0}


def n_cells(data, size=1):
    return len(np.unique(np.round(data.states / size), axis=0))


@pytest.mark.parametrize(("obs_type", "n_envs"), [("index", 1), ("coords", 3)])
def test_a_maze_with_one_start_is_covered(obs_type, n_envs):
    def maze():
        return gym.make("SR/SmallMaze-v0", obs_type=obs_type, start=(1, 1))

    model = SF("MlpPolicy", make_vec_env(maze, n_envs), **NO_UPDATES).learn(1500)
    assert n_cells(Dataset.collect(maze(), 1500, seed=0)) < n_cells(model.replay_buffer) == len(maze().unwrapped.cells)


def test_a_continuous_maze_is_covered_far_better_than_at_random():
    env = gym.wrappers.TransformReward(gym.make("SR/pointmaze-large-v0"), lambda reward: 0.0)
    model = SF("MlpPolicy", env, **NO_UPDATES).learn(4000)
    assert n_cells(model.replay_buffer, 4) > 3 * n_cells(Dataset.collect(env, 4000, seed=0), 4)


def test_roaming_covers_what_the_reward_would_never_show():
    def cells_seen(roaming):
        env = gym.make("SR/FourRooms-v0", start=(1, 1), rewards={(1, 1): 1.0}, max_episode_steps=200)
        settings = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 20}
        return len(
            np.unique(SF("MlpPolicy", env, seed=0, roaming=roaming, **settings).learn(2000).replay_buffer.states)
        )

    assert cells_seen(0) < 40 < 70 < cells_seen(0.5)


def test_a_body_with_many_joints_does_not_roam():
    runs = [SF("MlpPolicy", "Reacher-v5", roaming=share, **NO_UPDATES).learn(800) for share in (0, 1)]
    assert np.array_equal(*(model.replay_buffer.actions for model in runs))
