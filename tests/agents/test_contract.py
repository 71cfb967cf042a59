"""What every agent owes an SB3 script, checked against the real SB3."""

import io
import json
import random
import subprocess
import sys
import warnings
from itertools import cycle
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from small_agents import (
    AGENTS,
    DEEP_AGENTS,
    build,
    every_agent,
    every_deep_agent,
    grid,
    pendulum,
    same_weights,
    trained,
)
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sr_agents
from sr_agents import Dataset
from sr_agents.evaluation import run_episodes

pytestmark = pytest.mark.filterwarnings("ignore:.*as near as it can", "ignore:rich is experimental")


def dict_grid():
    env = grid("image")
    space = gym.spaces.Dict(pixels=env.observation_space, cell=gym.spaces.Discrete(9), level=gym.spaces.Box(0, 9, (1,)))

    def observe(image):
        row, col = env.unwrapped.cell_of(image)
        return {"pixels": image, "cell": row, "level": np.array([col], np.float32)}

    return gym.wrappers.TransformObservation(env, observe, space)


SPACES = {
    "index": ("MlpPolicy", grid),
    "tuple": ("MlpPolicy", lambda: gym.make("Blackjack-v1")),
    "box": ("MlpPolicy", lambda: gym.make("CartPole-v1", max_episode_steps=20)),
    "box-actions": ("MlpPolicy", pendulum),
    "image": ("CnnPolicy", lambda: grid("image")),
    "dict": ("MultiInputPolicy", dict_grid),
}
CASES = [(name, space) for name in AGENTS for space in SPACES if name in DEEP_AGENTS or space in ("index", "tuple")]


def test_every_exported_agent_is_under_contract():
    assert set(sr_agents.AGENT_NAMES) == set(AGENTS)
    assert all(issubclass(getattr(sr_agents, name), BaseAlgorithm) for name in AGENTS)


@pytest.mark.parametrize(("name", "space"), CASES)
def test_learns_acts_and_round_trips_in_every_space(name, space, tmp_path):
    policy, make = SPACES[space]
    env = make()
    model = build(name, make(), policy).learn_offline(Dataset.collect(env, 300, seed=0), 10).learn(80)
    assert model.num_timesteps == 80
    env.observation_space.seed(0)
    observations = [env.reset(seed=0)[0], env.observation_space.sample()]  # one is probably unvisited
    batch = make_vec_env(make, 3, seed=0).reset()
    for task in ({}, {"goal": observations[0]}, {"observations": batch, "rewards": [1.0, 0.0, 0.5]}):
        model.set_task(**task).save(tmp_path / "model")
        loaded = type(model).load(tmp_path / "model")
        for observation in observations:
            action, _ = model.predict(observation, deterministic=True)
            assert action.shape == env.action_space.shape
            assert env.action_space.contains(action) and env.action_space.contains(model.predict(observation)[0])
            assert np.array_equal(loaded.predict(observation, deterministic=True)[0], action)
            assert np.ndim(model.value(observation)) == 0
        assert model.predict(batch)[0].shape == (3, *env.action_space.shape)
        assert model.value(batch).shape == (3,) and np.isfinite(model.value(batch)).all()
        np.testing.assert_allclose(loaded.value(batch), model.value(batch))


@every_agent
@pytest.mark.parametrize("offline", [False, True])
def test_stock_callbacks_logger_and_progress_bar(name, offline, tmp_path):
    evaluation = EvalCallback(
        Monitor(grid()), n_eval_episodes=1, eval_freq=20, best_model_save_path=tmp_path, verbose=0
    )
    callbacks = [evaluation, CheckpointCallback(40, tmp_path, save_replay_buffer=True)]
    model = build(name, tensorboard_log=tmp_path / "board")
    if offline:
        model.learn_offline(Dataset.collect(grid(), 600, seed=0), 120, callbacks, progress_bar=True)
    else:
        model.learn(120, callbacks, log_interval=1, progress_bar=True)
    assert evaluation.n_calls == 120 and np.isfinite(evaluation.best_mean_reward)
    assert type(model).load(tmp_path / "rl_model_80_steps").num_timesteps == 80
    assert type(model).load(tmp_path / "best_model.zip").num_timesteps % 20 == 0
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_80_steps.pkl")
    assert len(model.replay_buffer) == (600 if offline else 80)
    tags = EventAccumulator(str(tmp_path / "board" / f"{name}_1")).Reload().Tags()["scalars"]
    assert {"eval/mean_reward", "train/n_updates", "time/fps"} <= set(tags)
    assert offline or "rollout/ep_rew_mean" in tags


@pytest.mark.parametrize(("name", "space"), CASES)
def test_a_script_with_several_envs_repeats_and_resumes_in_every_space(name, space, tmp_path):
    policy, make = SPACES[space]
    callbacks = [
        EvalCallback(make_vec_env(make, seed=0), n_eval_episodes=1, eval_freq=30, verbose=0, warn=False),
        CheckpointCallback(30, tmp_path, save_replay_buffer=True),
    ]
    watched, plain = (build(name, make_vec_env(make, 2), policy).learn(64, given) for given in (callbacks, None))
    assert same_weights(watched, plain)
    resumed = type(plain).load(tmp_path / "rl_model_60_steps")
    resumed.load_replay_buffer(tmp_path / "rl_model_replay_buffer_60_steps.pkl")
    resumed.set_env(make())
    assert resumed.learn(10, reset_num_timesteps=False).num_timesteps == len(resumed.replay_buffer) == 70


@every_agent
@pytest.mark.parametrize("spoilt", ["observation", "reward"])
def test_a_non_finite_step_stops_training_and_leaves_the_model_usable(name, spoilt):
    class Spoiler(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return (observation * np.nan, reward, *rest) if spoilt == "observation" else (observation, np.inf, *rest)

    if spoilt == "observation" and name not in DEEP_AGENTS:
        pytest.skip("an index cannot be NaN")
    env = grid("coords" if name in DEEP_AGENTS else "index")
    model, (state, _) = build(name, env).learn_offline(Dataset.collect(env, 300, seed=0), 5), env.reset(seed=0)
    before = model.value(state)
    model.set_env(Spoiler(env))
    with pytest.raises(ValueError, match=f"{spoilt} .*NaN"):
        model.learn(10)
    assert model.value(state) == before and len(model.replay_buffer) == 300


@every_agent
def test_sb3s_arguments_are_taken_or_refused_by_name(name):
    model = build(name, gamma=0.9, buffer_size=500, train_freq=(1, "episode"), gradient_steps=1).learn(60)
    assert (model.gamma, model.buffer_size, model.replay_buffer.size()) == (0.9, 500, 60)
    for argument in ("use_sde", "optimize_memory_usage", *["ent_coef"] * (name != "SF")):
        with pytest.raises(ValueError, match=f"{argument} has no meaning for {name}"):
            build(name, **{argument: None})
    with pytest.raises(ValueError, match="only HerReplayBuffer's have a meaning"):
        build(name, replay_buffer_class=ReplayBuffer)
    with pytest.raises(ValueError, match="HerReplayBuffer needs an env with goals"):
        build(name, replay_buffer_class=HerReplayBuffer)


@every_agent
def test_a_callback_stops_training(name):
    assert build(name).learn(1000, StopTrainingOnMaxEpisodes(3)).num_timesteps == 60
    stop_at_7 = lambda names, _: names["self"].num_timesteps < 7  # noqa: E731
    assert build(name).learn_offline(Dataset.collect(grid(), 300, seed=0), 50, stop_at_7).num_timesteps == 7


@every_agent
def test_no_false_transition_when_the_training_env_is_used_for_evaluation(name):
    env = grid()
    model = build(name, env)
    model.learn(95, EvalCallback(model.get_env(), n_eval_episodes=1, eval_freq=13, verbose=0))
    evaluate_policy(model, env, 1, warn=False)
    model.learn(65, reset_num_timesteps=False)
    data = model.replay_buffer
    assert len(data) == model.num_timesteps == 160
    assert env.unwrapped.transition_matrix()[data.observations, data.actions, data.next_observations].all()


@every_agent
def test_offline_training_never_touches_the_env(name):
    class Untouchable(gym.Wrapper):
        step = reset = None

    assert build(name, Untouchable(grid())).learn_offline(Dataset.collect(grid(), 300, seed=0), 9).num_timesteps == 9


@every_agent
def test_equal_seeds_give_equal_models_and_leave_global_generators_alone(name, tmp_path):
    def global_states():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().numpy().tobytes()

    before = global_states()
    first, second, other = (build(name, make_vec_env(grid, 2, seed=0), seed=seed).learn(200) for seed in (1, 1, 2))
    first.save(tmp_path / "model")
    type(first).load(tmp_path / "model", grid())
    assert global_states() == before
    assert same_weights(first, second) and not same_weights(first, other)


@every_agent
def test_a_resumed_offline_run_ends_where_an_unbroken_one_does(name):
    data, file = Dataset.collect(grid(), 600, seed=0), io.BytesIO()
    unbroken = build(name).learn_offline(data, 30)
    build(name).learn_offline(data, 30, lambda names, _: names["self"].num_timesteps < 11).save(file)
    resumed = type(unbroken).load(file).learn_offline(data, reset_num_timesteps=False)
    assert resumed.num_timesteps == 30 and same_weights(resumed, unbroken)


def test_checkpoints_act_the_same_in_a_new_process(tmp_path):
    expected = []
    for name in AGENTS:
        model = trained(name).set_task(goal=5)
        model.save(tmp_path / name)
        expected.append(model.predict(np.arange(16), deterministic=True)[0].tolist())
    script = (
        "import sys, sr_agents; print([getattr(sr_agents, name).load(f'{sys.argv[1]}/{name}')"
        ".predict(list(range(16)), deterministic=True)[0].tolist() for name in sys.argv[2:]])"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path, *AGENTS], capture_output=True, text=True, check=True
    )
    assert output.stdout.strip() == str(expected)


@every_agent
def test_set_parameters_carries_the_task(name, tmp_path):
    source = trained(name).set_task(goal=3)
    source.save(tmp_path / "model")
    for parameters in (source.get_parameters(), tmp_path / "model"):
        copy = build(name, seed=5)
        copy.set_parameters(parameters)
        np.testing.assert_allclose(copy.value(np.arange(16)), source.value(np.arange(16)))


@every_agent
def test_set_task_trains_nothing_and_resets_to_the_training_rewards(name):
    model, states = trained(name), np.arange(16)
    twin, default = trained(name), model.value(states)
    assert model.set_task(reward=lambda observations: observations == 15) is model
    assert not np.allclose(model.value(states), default)
    np.testing.assert_allclose(model.set_task().value(states), default)
    assert same_weights(model, twin)


@every_agent
def test_desired_goal_overrides_the_task_for_each_row(name):
    model = trained(name).set_task(goal=7)
    states, goals = np.array([0, 5, 10]), np.array([15, 0, 3])
    actions, _ = model.predict(
        {"observation": states, "achieved_goal": states, "desired_goal": goals}, deterministic=True
    )
    for state, goal, action in zip(states, goals, actions, strict=True):
        assert model.set_task(goal=goal).predict(state, deterministic=True)[0] == action


@every_agent
def test_set_env_takes_any_number_of_envs_but_only_the_same_spaces(name):
    model = trained(name)
    model.set_env(make_vec_env(grid, 3))
    assert model.learn(60).num_timesteps == 60 and len(model.replay_buffer) == 660
    with pytest.raises(ValueError, match="are not the model's"):
        model.set_env(gym.make("SR/FourRooms-v0"))


@every_agent
def test_bad_calls_name_their_cause_and_change_nothing(name):
    with pytest.raises(ValueError, match="SR/FourRooms-v0"):
        build(name, "SR/FourRoom-v0")
    with pytest.raises(ValueError, match="MlpPolicy"):
        build(name, policy="MLPPolicy")
    with pytest.raises(ValueError, match=r"'gama'.*'gamma'"):
        build(name, gama=0.9)
    with pytest.raises(ValueError, match="gamma must be"):
        build(name, gamma=1.5)
    for argument, value in [("verbose", "abc"), ("stats_window_size", -1), ("tensorboard_log", 5)]:
        with pytest.raises(ValueError, match=f"{argument} must be"):
            build(name, **{argument: value})
    with pytest.raises(ValueError, match=r"not trained.*learn"):
        build(name).predict(0)
    with pytest.raises(ValueError, match="does not fit the env's spaces"):
        build(name).learn_offline(Dataset.collect("SR/FourRooms-v0", 300, seed=0))
    with pytest.raises(ValueError, match="set_task"):
        build(name).learn_offline(Dataset.collect("SR/Open4x4-v0", 300, seed=0), 5).predict(0)
    model = trained(name).set_task(goal=3)
    before = model.value(np.arange(16))
    for task, message in [
        ({"goal": [[1, 2], [3, 4]]}, "goal has shape"),
        ({"goal": 16}, "outside Discrete"),
        ({"goal": 1, "reward": len}, "one form"),
        ({"observations": [1, 2]}, "go together"),
        ({"observations": [1, 2], "rewards": [1]}, "shape"),
        ({"reward": lambda batch: 1.0}, "shape"),
        ({"reward": lambda batch: batch * np.nan}, "NaN"),
        ({"reward": lambda batch: batch * 0}, "zero on all"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_task(**task)
    np.testing.assert_array_equal(model.value(np.arange(16)), before)


@every_deep_agent
def test_goals_and_rewards_stay_in_the_users_units_under_vec_normalize(name, tmp_path):
    env = VecNormalize(make_vec_env(pendulum, 2, seed=0))
    model = build(name, env).learn(200)
    np.testing.assert_allclose(np.linalg.norm(model.replay_buffer.states[:, :2], axis=1), 1, atol=1e-4)
    assert model.replay_buffer.rewards.max() <= 0 and model.replay_buffer.rewards.min() < -5
    model.set_task(goal=[1, 0, 0]).save(tmp_path / "model")
    raw = model.replay_buffer.states[:20]
    plain = type(model).load(tmp_path / "model", pendulum())
    for normalized in (model, type(model).load(tmp_path / "model")):
        np.testing.assert_allclose(normalized.value(env.normalize_obs(raw)), plain.value(raw), rtol=1e-3, atol=1e-3)


@every_deep_agent
def test_frame_stacks_schedules_and_policy_kwargs(name, tmp_path):
    env = VecFrameStack(make_vec_env(pendulum, 2, seed=0), 2)
    policy_kwargs = {"net_arch": [8, 8], "activation_fn": torch.nn.Tanh}
    model = build(name, env, learning_rate=lambda left: 0.01 * left, policy_kwargs=policy_kwargs)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(200, log_interval=1).save(tmp_path / "model")
    rates = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True)["trainlearning_rate"]
    assert 0 < rates[-1] < rates[-2] < 0.01
    loaded = type(model).load(tmp_path / "model", env)
    assert loaded.learning_rate(0.3) == pytest.approx(0.003) and loaded.policy_kwargs == policy_kwargs
    assert loaded.learn(100, reset_num_timesteps=False).num_timesteps == 300


@every_deep_agent
def test_a_users_class_is_passed_again_at_load(name, tmp_path):
    class Squash(torch.nn.Tanh):
        pass

    model = trained(name, policy_kwargs={"net_arch": [8], "activation_fn": Squash})
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Squash; pass activation_fn="):
        type(model).load(tmp_path / "model")
    with pytest.raises(ValueError, match="'gama'"):
        type(model).load(tmp_path / "model", activation_fn=Squash, gama=0.5)
    assert same_weights(type(model).load(tmp_path / "model", activation_fn=Squash), model)


@every_deep_agent
def test_a_diverging_loss_stops_training_and_leaves_finite_weights(name):
    model = build(name, pendulum(), learning_rate=1e30)
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        model.learn_offline(Dataset.collect(pendulum(), 300, seed=0), 300)
    assert model.num_timesteps < 300
    assert all(weight.isfinite().all() for weight in model.policy.parameters())


@every_agent
def test_a_time_limit_is_no_termination_and_its_last_observation_is_the_envs_own(name):
    env = gym.make("SR/GridWorld-v0", layout="S..G", max_episode_steps=4)
    data = build(name, make_vec_env(lambda: gym.make(env.spec), 2)).learn(300, log_interval=None).replay_buffer
    assert env.unwrapped.transition_matrix()[data.observations, data.actions, data.next_observations].all()
    np.testing.assert_array_equal(data.terminated, data.next_observations == 3)
    assert 0 < data.terminated.sum() < len(data.last) - 2


@every_agent
def test_no_false_transition_after_a_callback_stops_training(name):
    env = grid()
    model = build(name, env)
    for stop in (7, 33, 71):
        model.learn(100, lambda *_, stop=stop: model.num_timesteps < stop, reset_num_timesteps=False)
    data = model.replay_buffer
    assert len(data) == 71
    assert env.unwrapped.transition_matrix()[data.observations, data.actions, data.next_observations].all()


@every_deep_agent
def test_the_buffer_holds_box_actions_as_the_env_got_them(name):
    taken = []
    env = gym.wrappers.TransformAction(pendulum(), lambda action: taken.append(action.copy()) or action, None)
    np.testing.assert_array_equal(build(name, env).learn(70).replay_buffer.actions, taken)
    assert np.abs(taken).max() > 1


class HalfFrozen(torch.nn.Sequential):
    features_dim = 8

    def __init__(self, space):
        super().__init__(torch.nn.Linear(space.shape[0], 8).requires_grad_(False), torch.nn.Linear(8, 8))


@every_deep_agent
def test_frozen_weights_of_a_users_extractor_stay_and_the_rest_train(name):
    model = build(name, pendulum(), policy_kwargs={"net_arch": [16], "features_extractor_class": HalfFrozen})
    before = model.get_parameters()["policy"]
    after = model.learn_offline(Dataset.collect(pendulum(), 300, seed=0), 8).get_parameters()["policy"]
    changed = {
        key.rpartition("extractor.")[2] for key in before if "extractor." in key and not before[key].equal(after[key])
    }
    assert changed == {"1.weight", "1.bias"}


class Dropping(torch.nn.Sequential):
    features_dim = 8

    def __init__(self, space):
        super().__init__(torch.nn.Linear(space.shape[0], 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.5))


@every_deep_agent
def test_a_users_extractor_acts_in_evaluation_mode(name):
    model = build(name, pendulum(), policy_kwargs={"net_arch": [16], "features_extractor_class": Dropping})
    data = Dataset.collect(pendulum(), 300, seed=0)
    model.learn_offline(data, 8).set_task(goal=data.states[0])
    first, again = (model.predict(data.states[5], deterministic=True)[0] for _ in range(2))
    assert first == again and model.value(data.states[5]) == model.value(data.states[5])


@every_deep_agent
def test_images_may_come_channels_first_as_sb3_turns_them(name):
    env = grid("image")
    model = build(name, env, "CnnPolicy").learn_offline(Dataset.collect(env, 200, seed=0), 2)
    image, goal = env.unwrapped.observation_of((0, 0)), env.unwrapped.observation_of((3, 3))
    assert model.set_task(goal=goal).value(image.transpose(2, 0, 1)) == model.value(image)


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("FB", ["measure", "value", "orthonormality", "smoothness"]),
        ("FBPiSwitch", ["measure", "value", "orthonormality", "smoothness", "low_level", "high_level"]),
        ("SF", ["reward", "goal", "mixture", "successor", "orthonormality", "smoothness"]),
        ("ChainSwitch", ["low_level"]),
    ],
)
def test_loss_terms_are_logged_apart(name, terms, tmp_path):
    model = build(name)
    model.set_logger(configure(str(tmp_path), ["json"]))
    model.learn_offline(Dataset.collect(grid(), 300, seed=0), 20)
    logged = json.loads((tmp_path / "progress.json").read_text())
    assert np.isfinite([logged[f"train/{term}_loss"] for term in terms]).all()


@pytest.mark.parametrize("name", ["FBPiSwitch", "ChainSwitch"])
def test_a_subgoal_is_an_observation_as_the_env_gives_it(name):
    env = dict_grid()
    model = build(name, env, "MultiInputPolicy").learn_offline(Dataset.collect(env, 300, seed=0), 4)
    assert model.subgoal(env.reset(seed=0)[0]) in env.observation_space
    assert model.subgoal(make_vec_env(dict_grid, 3).reset())["level"].shape == (3, 1)


@pytest.mark.parametrize("device", ["gpu", "cuda:x", "meta", None])
def test_a_bad_device_gets_one_line(device):
    with pytest.raises(ValueError, match=rf"\A.*device={device!r}.*'cpu'.*\Z"):
        build("SR", device=device)


def test_scoring_ends_in_an_env_with_no_time_limit():
    walks_into_the_wall = SimpleNamespace(predict=lambda batch, **_: (np.full(len(batch), 3), None))
    (episode,) = run_episodes(walks_into_the_wall, lambda: gym.make("CliffWalking"), [None])
    assert episode.total_reward == -10_000


@every_agent
def test_a_goal_that_the_data_lacks_or_cannot_reach_gets_a_warning_and_no_other_does(name):
    env = gym.make("SR/GridWorld-v0", layout="S..#...\n...#...\n#######\n.......", max_episode_steps=30)
    starts = cycle([(0, 0), (0, 4)])
    env.reset = lambda reset=env.reset, **given: reset(**given | {"options": {"start": next(starts)}})
    model = build(name, env).learn_offline(Dataset.collect(env, 2000, seed=0), 40)
    with pytest.warns(UserWarning, match="no way"):
        model.set_task(goal=0)
    with pytest.warns(UserWarning, match="outside everything|never visited"):
        model.set_task(goal=15)
    with warnings.catch_warnings(action="error"):
        build(name).learn_offline(Dataset.collect(grid(), 600, seed=0), 60).set_task(goal=15)


@every_deep_agent
def test_a_goal_far_outside_continuous_data_is_reported_and_one_inside_is_not(name):
    data = Dataset.collect("Pendulum-v1", 4000, seed=0)
    model = build(name, "Pendulum-v1").learn_offline(data, 10)
    with pytest.warns(UserWarning, match="outside everything"):
        model.set_task(goal=[-1, 0, 40])
    with warnings.catch_warnings(action="error"):
        model.set_task(goal=[-1, 0, 0])
