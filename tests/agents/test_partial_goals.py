"""Goals that are a part of the state, and envs that bring their own."""

import pickle

import numpy as np
import pytest
import torch
from room import Room, goal_view, last_place
from small_agents import grid
from stable_baselines3 import HerReplayBuffer

from sr_agents import SF, SR, ChainSwitch, Dataset, FBPiSwitch, checkpoint
from sr_agents.agents import persistence
from sr_agents.bench.users.robotics import make_robot
from sr_agents.data.codec import goal_kind_of


def own_goal(place):
    """The goal is x alone, in tenths."""
    return {"observation": place, "achieved_goal": 10 * place[:1], "desired_goal": np.float32([32])}


def other_units(place):
    return {"observation": place, "achieved_goal": place / 10, "desired_goal": np.float32([0.32, 0.1])}


class GoalRoom(Room):
    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired)[..., 0] > 3)


def test_a_partial_goals_values_are_the_exact_ones(tmp_path):
    env = grid()
    model = SR("MlpPolicy", env, gamma=0.9).learn_offline(Dataset.collect(env, 3000, seed=0))
    model.set_task(goal=3, achieved_goal=lambda cells: cells % 4).save(tmp_path / "model")
    expected = 10 * 0.9 ** (3 - np.arange(16) % 4)
    np.testing.assert_allclose(model.value(np.arange(16)), expected)
    np.testing.assert_allclose(SR.load(tmp_path / "model").value(np.arange(16)), expected)
    model.set_task(goal=3, achieved_goal=lambda cells: cells % 4, tolerance=1)
    np.testing.assert_allclose(model.value(np.arange(4)), [8.1, 9, 10, 10])


@pytest.mark.parametrize("view", [own_goal, other_units])
@pytest.mark.parametrize("agent", [ChainSwitch, FBPiSwitch])
def test_planners_reach_an_envs_own_goal(agent, view, tmp_path):
    room = Room(view)
    agent("MultiInputPolicy", room, seed=0).learn_offline(Dataset.collect(room, 10_000, seed=0), 600).save(
        tmp_path / "m"
    )
    model = agent.load(tmp_path / "m", room)
    assert [last_place(model, room, seed)[0] for seed in range(3)] == pytest.approx([3.2] * 3, abs=0.4)


def test_sf_learns_an_envs_own_goal_from_hindsight(tmp_path):
    room, her = GoalRoom(own_goal), {"n_sampled_goal": 3, "goal_selection_strategy": "future"}
    small = {"policy_kwargs": {"net_arch": [32, 32]}, "batch_size": 64, "transfer_interval": 100, "train_freq": 2}
    model = SF("MultiInputPolicy", room, replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=her, seed=0, **small)
    model.learn(2000).save(tmp_path / "model")
    model = SF.load(tmp_path / "model")
    assert model.n_sampled_goal == 3 and model.policy.goal_critic.reward_range.tolist() == [-1, 0]
    assert [last_place(model, room, seed)[0] for seed in range(3)] == pytest.approx([3.2] * 3, abs=0.35)
    batch = {key: np.stack([part] * 2) for key, part in own_goal(np.float32([2, 2])).items()}
    batch["desired_goal"][1] = 5
    actions = model.predict(batch, deterministic=True)[0]
    assert actions[0, 0] > 0 > actions[1, 0]
    tensors = {key: torch.tensor(part) for key, part in batch.items()}
    np.testing.assert_allclose(model.as_module()(tensors), actions, atol=1e-5)
    del tensors["desired_goal"]
    np.testing.assert_allclose(model.set_task(goal=5).as_module()(tensors)[1], actions[1], atol=1e-5)


def test_learning_online_finds_that_a_goal_is_in_other_units():
    model = SF("MultiInputPolicy", Room(other_units), learning_starts=30, seed=0).learn(50)
    assert model.replay_buffer.states.dtype.names == ("achieved_goal", "observation") and model.policy.goal_critic


def test_fetch_pays_what_its_compute_reward_says():
    model = SF("MultiInputPolicy", make_robot("FetchReach-v4"), learning_starts=60, seed=0).learn(70)
    paid = model.learner.hindsight._reward()(np.zeros((2, 3)), np.array([[0.049, 0, 0], [0.051, 0, 0]]))
    assert paid.tolist() == [1, 0]
    assert model.set_task(goal=model.samples.observations["achieved_goal"][0]).task.tolerance == pytest.approx(
        0.05, rel=0.01
    )


def test_a_goal_that_steering_cannot_see_gets_a_warning():
    rng = np.random.default_rng(0)
    room = Room(lambda place: np.float32([*place, rng.normal()]))
    model = ChainSwitch("MlpPolicy", room, seed=0).learn_offline(Dataset.collect(room, 4000, seed=0), 1)
    with pytest.warns(UserWarning, match="do not show this goal"):
        model.set_task(goal=1, achieved_goal=[2])
    with pytest.warns(UserWarning, match="nearest state is 2 away"):
        model.set_task(goal=6, achieved_goal=[0])
    with pytest.raises(ValueError, match="tolerance must be"):
        model.set_task(goal=1, achieved_goal=[0], tolerance=-1)


def test_an_earlier_model_keeps_the_goal_as_part_of_its_state(tmp_path, monkeypatch):
    room = Room(own_goal, pay=lambda place: place[0])
    with monkeypatch.context() as earlier:
        earlier.setattr("sr_agents.data.codec.goal_kind_of", lambda *_: "none")
        earlier.setattr("sr_agents.checkpoint.file.FORMAT_VERSION", 4)
        model = SF("MultiInputPolicy", room, learning_starts=30, seed=0).learn(40)
        contents = persistence.contents_of(model)
        del contents["goal_kind"], contents["progress"]["has_logged_spaces"]
        checkpoint.write(tmp_path / "model", contents)
    loaded, seen = SF.load(tmp_path / "model", room), room.reset(seed=0)[0]
    assert goal_kind_of(room.observation_space) == "own" and "desired_goal" in loaded.blueprint.observations.fields
    np.testing.assert_array_equal(
        loaded.predict(seen, deterministic=True)[0], model.predict(seen, deterministic=True)[0]
    )
    assert loaded.learn(20).replay_buffer.rewards.any()


def test_a_resumed_run_pays_what_the_env_says(tmp_path):
    model = SF("MultiInputPolicy", GoalRoom(own_goal), learning_starts=90, seed=0).learn(100)
    pickle.loads(pickle.dumps(model)).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="another achieved_goal"):
        SF.load(tmp_path / "model", achieved_goal=[1])
    (model := SF.load(tmp_path / "model", GoalRoom(own_goal))).load_replay_buffer(tmp_path / "buffer")
    paid = []

    def note(*_):
        if sampler := model.learner.hindsight._sampler:
            paid.append(sampler._reward(np.zeros((2, 1)), np.array([[2.9], [3.1]])).tolist())
        return True

    model.learn(8, note, reset_num_timesteps=False)
    assert paid[0] == [1, 0]


def test_a_model_moves_between_a_flat_env_and_its_goal_form():
    flat, goals = Room(pay=lambda place: 1), Room(goal_view, pay=lambda place: 1)
    for first, second, paid in ((flat, goals, 0), (goals, flat, 1)):
        model = ChainSwitch("MlpPolicy", first, learning_starts=60, exploration_initial_eps=0, seed=0).learn(80)
        model.set_env(second)
        assert (model.learn(30).replay_buffer.rewards[-30:] == paid).all()


def test_with_no_env_a_goal_envs_data_brings_its_goal_space():
    room = Room(own_goal)
    model = ChainSwitch("MultiInputPolicy", None, seed=0).learn_offline(Dataset.collect(room, 1000, seed=0), 1)
    model.set_env(room)
    assert model.subgoal(own_goal(np.float32([3.1, 2])))["achieved_goal"] == pytest.approx(32, abs=1)


def test_a_whole_desired_goal_is_projected_into_a_goal_space_of_its_size():
    model = ChainSwitch("MultiInputPolicy", Room(goal_view), achieved_goal=[1, 0])
    assert model._encode(goal_view(np.float32([1, 1])))[1].tolist() == [[0.5, 3.5]]
