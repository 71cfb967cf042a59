import os
import tempfile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sr_agents.envs.definitions import read_table
from sr_agents.envs.drawing import AGENT, GOAL, WALL
from sr_agents.envs.ogbench_core import make_bare, maze_cell_centres

STILL = np.zeros(2, np.float32)
REGION_TASKS = [(size, f"regions-{number}") for size in ("large", "giant") for number in range(1, 6)]


def cells(start, goal):
    return {"task_info": {"init_ij": start, "goal_ij": goal}}


@pytest.fixture(autouse=True)
def temporary_files(tmp_path, monkeypatch):
    """The unmended envs that stand as the reference leave their files here."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize("name", ["pointmaze-large-v0", "antmaze-medium-v0", "antsoccer-arena-v0"])
def test_steps_equal_ogbenchs_own(name):
    ours, theirs = gym.make(f"SR/{name}"), gym.make(name)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    theirs.unwrapped.set_state(ours.unwrapped.bare.data.qpos, ours.unwrapped.bare.data.qvel)
    for action in np.random.default_rng(0).uniform(-1, 1, (20, *ours.action_space.shape)):
        np.testing.assert_allclose(ours.step(action)[0], theirs.step(action)[0], atol=1e-5)


def test_the_goal_env_follows_ogbenchs_protocol():
    env = gym.make("SR/pointmaze-giant-v0", goal_conditioned=True)
    resets = [env.reset(seed=seed, options={"task_id": 2})[0] for seed in range(200)]
    for key, centre in ("observation", (52, 0)), ("desired_goal", (0, 36)):
        offsets = np.array([observation[key] for observation in resets]) - centre
        assert 0.95 < np.abs(offsets).max() <= 1
        assert np.abs(offsets.mean(axis=0)).max() < 0.15
    assert len({env.unwrapped.cell_of(env.reset()[0]["desired_goal"]) for _ in range(60)}) == 5


def test_a_terminal_observation_keeps_the_old_goal():
    envs = DummyVecEnv([lambda: gym.make("SR/pointmaze-medium-v0", goal_conditioned=True, max_episode_steps=1)])
    envs.seed(0)
    before = envs.reset()["desired_goal"][0]
    after, _, _, (info,) = envs.step(np.zeros((1, 2)))
    assert info["terminal_observation"]["desired_goal"].tolist() == before.tolist() != after["desired_goal"][0].tolist()


def test_a_flat_goal_stays_put_pays_one_and_ends_on_arrival():
    env = gym.make("SR/pointmaze-medium-v0", task=2)
    for seed in range(3):
        assert env.reset(seed=seed)[1]["goal"].tolist() == env.unwrapped.goal_observation.tolist() == [20, 0]
    env.unwrapped.bare.set_xy((18.7, 0))
    steps = [env.step(np.array([1.0, 0.0])) for _ in range(2)]
    assert [(step[1], step[2], step[4]["is_success"]) for step in steps] == [(0, False, False), (1, True, True)]
    assert env.unwrapped.reward_function([step[0] for step in steps]).tolist() == [0, 1]


def test_reset_options_change_a_flat_task_for_one_episode():
    env = gym.make("SR/antmaze-medium-v0").unwrapped
    usual = env.goal_observation
    observation, _ = env.reset(options=cells((6, 1), (1, 2)))
    assert (env.cell_of(observation), env.cell_of(env.goal_observation)) == ((6, 1), (1, 2))
    assert env.reward_function([env.observation_of((1, 2)), usual]).tolist() == [1, 0]
    env.reset()
    np.testing.assert_array_equal(env.goal_observation, usual)


@pytest.mark.parametrize("name", ["pointmaze-medium-v0", "antmaze-medium-v0", "antsoccer-arena-v0"])
def test_compute_reward_agrees_with_the_success_flag_in_mazes(name):
    env = gym.make(f"SR/{name}", goal_conditioned=True).unwrapped
    rng, flags = np.random.default_rng(0), []
    for seed in range(30):
        goal = env.reset(seed=seed)[0]["desired_goal"]
        near = env.bare.cur_goal_xy + rng.uniform(-1, 1, 2)
        if "soccer" in name:
            env.bare.set_agent_ball_xy(env.bare.get_xy(), near)
        else:
            env.bare.set_xy(near)
        observation, reward, _, _, info = env.step(np.zeros(env.action_space.shape))
        np.testing.assert_array_equal(observation["desired_goal"], goal)
        assert env.compute_reward(observation["achieved_goal"], goal, info) == reward == info["is_success"]
        flags.append(info["is_success"])
    assert set(flags) == {False, True}


@pytest.mark.parametrize("name", ["cube-double-v0", "scene-v0", "puzzle-3x3-v0"])
def test_compute_reward_agrees_with_the_success_flag_in_manipulation(name):
    env = gym.make(f"SR/{name}", goal_conditioned=True).unwrapped
    bare, rng, flags = env.bare, np.random.default_rng(0), []
    for seed in range(40):
        if seed % 10 == 0:
            env.reset(seed=seed)
        for cube, marker in enumerate(getattr(bare, "_cube_target_mocap_ids", [])):
            offset = [*rng.uniform(-0.035, 0.035, 2), 0]
            bare.data.joint(f"object_joint_{cube}").qpos[:3] = bare.data.mocap_pos[marker] + offset
        if "cube" not in name:
            bare._cur_button_states = bare._target_button_states ^ (rng.random(bare._num_buttons) < 0.1)
        if "scene" in name:
            bare.data.joint("drawer_slide").qpos = np.clip(bare._target_drawer_pos + rng.normal(0, 0.04), -0.16, 0)
            bare.data.joint("window_slide").qpos = np.clip(bare._target_window_pos + rng.normal(0, 0.04), 0, 0.2)
        observation, _, _, _, info = env.step(np.zeros(5))
        assert env.compute_reward(observation["achieved_goal"], observation["desired_goal"]) == info["success"]
        flags.append(info["is_success"])
    assert set(flags) == {False, True}


def test_a_teleport_shows_in_its_own_step_and_follows_the_seed():
    env = gym.make("SR/pointmaze-teleport-v0")

    def exit_cell(seed):
        env.reset(seed=seed, options=cells((4, 6), (1, 1)))
        observation, _, _, _, info = env.step(STILL)
        np.testing.assert_array_equal(info["xy"], observation)
        return env.unwrapped.cell_of(observation)

    before = np.random.get_state()[2]
    exits = [exit_cell(seed) for seed in range(20)]
    assert set(exits) == {(1, 7), (6, 1), (6, 10)}
    assert exits == [exit_cell(seed) for seed in range(20)]
    assert np.random.get_state()[2] == before


def test_actions_are_clipped():
    env = gym.make("SR/pointmaze-medium-v0")
    start, _ = env.reset(seed=0)
    np.testing.assert_allclose(env.step([50, -0.5])[0] - start, [0.2, -0.1])


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts open files through /dev/fd")
def test_mazes_leak_no_file(tmp_path):
    make_bare("pointmaze-medium-v0").close()
    before = len(os.listdir("/dev/fd"))
    for _ in range(3):
        gym.make("SR/pointmaze-medium-v0").close()
    assert len(os.listdir("/dev/fd")) <= before
    assert not list(tmp_path.iterdir())


def test_geometry():
    env = gym.make("SR/pointmaze-large-v0").unwrapped
    assert env.walls.shape == (9, 12)
    assert maze_cell_centres(env.bare, [(1, 1), (7, 10)]).tolist() == [[0, 0], [36, 24]]
    assert env.positions_of([[36, 24], [2, -1]]).tolist() == [[7, 10], [0.75, 1.5]]


def test_region_rewards_on_paper():
    env = gym.make("SR/pointmaze-large-v0", task="regions-1").unwrapped
    points = {(0, 0): 0, (0, 1.9): 0, (0, 2.1): 1, (2.1, 0): -1, (36, 24): 10, (36.4, 24): 10, (36.4, 24.4): 5}
    assert env.reward_function(list(points)).tolist() == list(points.values())
    assert env.goal_observation is None


@pytest.mark.parametrize(("size", "task"), REGION_TASKS)
def test_region_steps_pay_the_reward_function_and_never_end(size, task):
    env = gym.make(f"SR/pointmaze-{size}-v0", task=task).unwrapped
    assert env.cell_of(env.reset(seed=0)[0]) == env.region_task.start
    visits = [*np.argwhere(~env.walls), *[env.region_task.best_cell] * 40]
    steps = []
    for xy in maze_cell_centres(env.bare, visits) + np.random.default_rng(0).uniform(-1, 1, (len(visits), 2)):
        env.bare.set_xy(xy)
        steps.append(env.step(STILL))
    rewards = [step[1] for step in steps]
    assert env.reward_function([step[0] for step in steps]).tolist() == rewards
    assert set(rewards) == {0, 10, *env.region_task.cell_rewards.values()}
    assert not any(step[2] for step in steps)


def test_a_maze_is_drawn_from_above():
    env = gym.make("SR/antmaze-medium-v0", render_mode="rgb_array")
    observation, info = env.reset(seed=0, options={"render_goal": True})
    frame = env.render()

    def colour(picture, position):
        return tuple(picture[tuple(((np.array(position) + 0.5) * len(picture) / 8).astype(int))])

    assert colour(frame, env.unwrapped.positions_of(observation)[0]) == AGENT
    assert (colour(frame, (6, 6)), colour(frame, (1, 3))) == (GOAL, WALL)
    assert colour(info["goal_rendered"], (6, 6)) == AGENT


def test_rendering_manipulation_without_gl_names_the_remedy(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    env = gym.make("SR/cube-single-v0", render_mode="rgb_array")
    env.reset()
    with pytest.raises(ValueError, match="Set MUJOCO_GL"):
        env.render()


def large(**kwargs):
    return gym.make("SR/pointmaze-large-v0", **kwargs).unwrapped


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: large(task=0), "from 1 to 5"),
        (lambda: large(task="2"), "Use an integer"),
        (lambda: large(task="region-1"), "Did you mean 'regions-1'"),
        (lambda: large(task="regions-1", goal_conditioned=True), "has no goal"),
        (lambda: gym.make("SR/pointmaze-medium-v0", task="regions-1"), "large or giant"),
        (lambda: large(goal_conditoned=True), "Did you mean 'goal_conditioned'"),
        (lambda: large(add_noise_to_goal=True), "Pass goal_conditioned=True"),
        (lambda: large(render_mode="human"), "rgb_array"),
        (lambda: large().reset(options={"task_id": 6}), "from 1 to 5"),
        (lambda: large().reset(options={"task": 1}), "Did you mean 'task_id'"),
        (lambda: large().reset(options={"task_info": {"init_ij": (1, 1)}}), "goal_ij"),
        (lambda: large().reset(options=cells((1, 1), (2, 2))), "row 2, column 2 is inside a wall"),
        (lambda: large().step(np.zeros((1, 2))), "shape"),
        (lambda: large().step([0, np.nan]), "NaN"),
        (lambda: large().reward_function(np.zeros((4, 3))), "shape"),
        (lambda: make_bare("pointmaze-large-navigate-v0"), "Did you mean 'pointmaze-large-v0'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("name", read_table("wrapped")["ogbench"])
def test_every_id_starts_away_from_its_goal(name):
    env = gym.make(f"SR/{name}", task=5).unwrapped
    env.reset(seed=0)
    observation = env.step(np.zeros(env.action_space.shape))[0]
    assert observation in env.observation_space
    assert env.reward_function([observation, env.goal_observation]).tolist() == [0, 1]
