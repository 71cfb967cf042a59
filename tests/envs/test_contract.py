"""What every `SR/` env promises."""

import copy
import os
import pickle
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.env_checker import check_env as check_sb3
from stable_baselines3.common.vec_env import SubprocVecEnv

from sr_agents.envs import register_envs
from sr_agents.envs.definitions import read_table
from sr_agents.envs.topdown import TopDown

pytestmark = pytest.mark.filterwarnings("ignore:.*infinity")  # OGBench's observations are unbounded

TOP_DOWN = [
    *[("FourRooms-v0", {"obs_type": kind, "slip": 0.3}) for kind in ("index", "coords", "onehot", "image")],
    *[("MiniGrid-DoorKey-5x5-v0", {"obs_type": kind}) for kind in ("index", "onehot", "image")],
    ("MiniGrid-Dynamic-Obstacles-6x6-v0", {}),
    ("pointmaze-teleport-v0", {}),
    ("pointmaze-large-v0", {"task": "regions-2"}),
    ("pointmaze-medium-v0", {"goal_conditioned": True}),
    ("antmaze-large-v0", {"goal_conditioned": True}),
    ("humanoidmaze-teleport-v0", {"task": 3}),
    ("antsoccer-arena-v0", {"goal_conditioned": True}),
]
MANIPULATION = [
    ("cube-single-v0", {"goal_conditioned": True}),
    pytest.param("scene-v0", {}, marks=pytest.mark.slow),
    pytest.param("puzzle-3x3-v0", {}, marks=pytest.mark.slow),
]


def make(name, **kwargs):
    return gym.make(f"sr_agents:SR/{name}", **kwargs)


def play(env, seed):
    env.action_space.seed(0)
    return [env.reset(seed=seed)[0], *(env.step(env.action_space.sample())[:4] for _ in range(8)), env.reset()[0]]


@pytest.mark.parametrize(("name", "kwargs"), TOP_DOWN + MANIPULATION)
def test_both_checkers_pass(name, kwargs):
    env = make(name, **kwargs).unwrapped
    check_env(env)
    check_sb3(env)
    assert isinstance(env, TopDown) == ((name, kwargs) in TOP_DOWN)


@pytest.mark.parametrize(("name", "kwargs"), TOP_DOWN + MANIPULATION)
def test_a_seed_reproduces_and_the_global_generator_is_untouched(name, kwargs):
    np.random.seed(0)
    np.random.standard_normal()  # leaves a cached Gaussian
    before = np.random.get_state()
    env = make(name, **kwargs)
    first = play(env, 1)
    play(env, 2)
    assert data_equivalence(first, play(env, 1), exact=True)
    assert data_equivalence(before, np.random.get_state(), exact=True)


@pytest.mark.parametrize(("name", "kwargs"), TOP_DOWN + MANIPULATION)
def test_copies_carry_on_from_the_same_state(name, kwargs):
    env = make(name, **kwargs)
    play(env, 0)
    action = env.action_space.sample()
    env.step(action)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = [env.step(action)[:4], env.reset()[0]]
    for other in copies:
        assert data_equivalence(expected, [other.step(action)[:4], other.reset()[0]], exact=True)


def test_workers_start_apart_and_as_a_lone_env_would():
    makers = [partial(gym.make, "sr_agents:SR/pointmaze-medium-v0", goal_conditioned=True)] * 2
    workers = SubprocVecEnv(makers, start_method="fork")
    try:
        unseeded = workers.reset()["observation"]
        workers.seed(5)
        seeded = workers.reset()
        workers.step(np.zeros((2, 2)))
    finally:
        workers.close()
    assert not np.array_equal(*unseeded)
    np.testing.assert_array_equal(seeded["desired_goal"][1], makers[0]().reset(seed=6)[0]["desired_goal"])


def test_her_relabels_with_the_envs_reward():
    env = make("pointmaze-medium-v0", goal_conditioned=True, max_episode_steps=20)
    model = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=100, learning_starts=40)
    assert model.learn(42).replay_buffer.sample(64).rewards.max() == 1


@pytest.mark.parametrize("name", ["Open4x4-v0", "MiniGrid-KeyCorridorS3R1-v0"])
@pytest.mark.parametrize(("policy", "obs_type"), [("MlpPolicy", "onehot"), ("CnnPolicy", "image")])
def test_stock_dqn_trains_and_its_actions_are_taken(name, policy, obs_type):
    env = make(name, obs_type=obs_type)
    model = DQN(policy, env, buffer_size=50, learning_starts=4, batch_size=4, seed=0).learn(8)
    action, _ = model.predict(env.reset()[0])
    assert env.step(action)[0] in env.observation_space


def test_registering_is_light_and_making_needs_no_torch_gl_or_display(tmp_path):
    script = """
import sys, gymnasium as gym
gym.make("sr_agents:SR/FourRooms-v0").reset()
assert not {"torch", "ogbench", "mujoco", "minigrid"} & set(sys.modules)
for name in "pointmaze-medium", "MiniGrid-FourRooms":
    env = gym.make(f"SR/{name}-v0", render_mode="rgb_array")
    env.reset()
    assert env.render().ndim == 3
gym.make("SR/cube-single-v0").reset()
assert "torch" not in sys.modules
"""
    environment = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "MUJOCO_GL")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.filterwarnings("error")
def test_registering_again_changes_nothing():
    spec = gym.spec("SR/FourRooms-v0")
    register_envs()
    assert gym.spec("SR/FourRooms-v0") is spec


def test_our_ogbench_ids_and_time_limits_are_the_real_registrys():
    import ogbench  # noqa: F401

    theirs = {
        name: spec.max_episode_steps
        for name, spec in gym.registry.items()
        if str(spec.entry_point).startswith("ogbench.")
        and not any(word in name for word in ("visual", "singletask", "powderworld"))
    }
    assert {name: gym.spec(f"SR/{name}").max_episode_steps for name in read_table("wrapped")["ogbench"]} == theirs


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_our_minigrid_ids_and_time_limits_are_the_real_registrys():
    import minigrid  # noqa: F401

    names = [name for name in gym.registry if name.startswith("MiniGrid-") and "-WFC-" not in name]
    theirs = {name: gym.make(name).unwrapped.max_steps for name in names}
    assert {name: gym.spec(f"SR/{name}").max_episode_steps for name in read_table("wrapped")["minigrid"]} == theirs
