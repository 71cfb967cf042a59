"""FBPiSwitch and FB over cells, against exact tables and small mazes whose answers are plain to see."""

import io
from copy import deepcopy
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from plane import HAIRPIN, TWO_WAYS, Plane, drive, ends_at, wandering
from small_agents import same_weights
from stable_baselines3.common.evaluation import evaluate_policy

from sr_agents import FB, Dataset, FBPiSwitch, evaluation
from sr_agents.envs.topdown import cell_distances
from sr_agents.tabular.exact import optimal_policy, policy_values, successor_matrix

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 256, "seed": 0}
both_agents = pytest.mark.parametrize("agent", [FB, FBPiSwitch])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def train(env, transitions=20_000, steps=1_300, **settings):
    return FBPiSwitch("MlpPolicy", env, **SMALL | settings).learn_offline(wandering(env, transitions), steps)


@cache
def in_plane(*rows):
    return train(Plane(rows))


@cache
def in_grid(agent, layout="SmallMaze", obs_type="index"):
    env = gym.make("SR/GridWorld-v0", layout=layout, obs_type=obs_type, max_episode_steps=100)
    return agent("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 20_000, seed=0), 600), env


def test_the_high_level_leads_round_a_wall_where_the_low_level_alone_cannot():
    model, env = in_plane(*HAIRPIN).set_task(goal=[3.0, 1.0]), Plane(HAIRPIN)
    assert model.representation == "cells"
    assert ends_at(drive(model, env, (1, 1)), (3, 1)) and ends_at(drive(model, env, (1, 1), remember=False), (3, 1))
    assert model.subgoal([1.0, 3.0])[1] > 3 and model.subgoal([3.0, 1.1]).tolist() == [3, 1]
    values = model.value([[1, 1], [1, 4], [2, 7], [3, 4], [3, 1]])
    assert (np.diff(values) > 0).all() and values[-1] == pytest.approx(1 / (1 - model.gamma), rel=0.02)
    # The way is about 13 long, and no step is longer than 0.1.
    there, halfway, on = (
        model.reach_discount(*pair) for pair in [([1, 1], [3, 1]), ([1, 1], [2, 7]), ([2, 7], [3, 1])]
    )
    assert there < model.gamma**130 and np.log(halfway * on) == pytest.approx(np.log(there), rel=0.15)
    model.high_level = "none"
    try:
        assert drive(model, env, (1, 1))[-1, 0] < 2 and ends_at(drive(model, env, (3, 4)), (3, 1))
    finally:
        model.high_level = "learned"


def test_b_and_f_are_distributions_over_the_cells():
    model = in_plane(*HAIRPIN).set_task(goal=[3.0, 1.0])
    states = model.samples.observations[::100]
    for shares in (model.features(states), (1 - model.gamma) * model.successor_features(states)):
        assert shares.min() >= 0
        np.testing.assert_allclose(shares.sum(1), 1, atol=1e-4)


def test_it_does_not_matter_how_the_state_is_written():
    rng = np.random.default_rng(0)
    env = Plane(HAIRPIN, mixing=rng.uniform(0.01, 100, (5, 1)) * np.linalg.qr(rng.normal(size=(5, 5)))[0])
    assert ends_at(drive(train(env).set_task(goal=env.observe([3, 1])), env, (1, 1)), (3, 1))


def test_no_start_is_trapped_between_two_equal_ways():
    model = in_plane(*TWO_WAYS).set_task(goal=[2.0, 5.0])
    for row in np.linspace(1.5, 2.5, 7):
        assert ends_at(drive(model, Plane(TWO_WAYS), (row, 1), 140), (2, 5))


@pytest.mark.parametrize("costly_row", [1, 3])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, -50), (1, 50)])
def test_a_reward_picks_the_cheaper_way_and_holds_the_peak(costly_row, scale, shift):
    def reward(positions):
        costly = (np.rint(positions[:, 0]) == costly_row) & (np.abs(positions[:, 1] - 3) < 1)
        return shift + scale * ((np.linalg.norm(positions - (2, 5), axis=1) < 0.25) - 3.0 * costly)

    path = drive(in_plane(*TWO_WAYS).set_task(reward=reward), Plane(TWO_WAYS), (2, 1), 140)
    assert ends_at(path, (2, 5)) and reward(path).min() == shift


@pytest.mark.parametrize(("penalty", "goes_round"), [(0.2, False), (10, True)])
def test_a_detour_is_taken_only_where_it_costs_less_than_the_penalty(penalty, goes_round):
    def reward(positions):
        costly = (positions[:, 0] < 1.5) & (np.abs(positions[:, 1] - 3) < 0.5)
        return (np.linalg.norm(positions - (1, 5), axis=1) < 0.3) - penalty * costly

    path = drive(in_plane(*TWO_WAYS).set_task(reward=reward), Plane(TWO_WAYS), (1, 1), 160)
    assert reward(path[-1:]) == 1 and (path[:, 0].max() > 2.5) == goes_round


@pytest.mark.parametrize("hazard", "LT")
def test_lava_and_teleports_are_avoided(hazard):
    env = Plane(["#######", f"#..{hazard}..#", "#.###.#", "#.....#", "#######"])
    path = drive(train(env).set_task(goal=[1.0, 5.0]), env, (1, 1))
    assert ends_at(path, (1, 5)) and path[:, 0].max() > 2.5


def test_a_teleport_that_is_the_only_way_is_taken_and_the_way_back_is_reported():
    env = Plane(["#######", "#.....#", "#######", "#....T#", "#######"])
    model = train(env)
    assert ends_at(drive(model.set_task(goal=[1.0, 5.0]), env, (3, 1), 200), (1, 5))
    with pytest.warns(UserWarning, match="no way to reach the goal"):
        model.set_task(goal=[3.0, 3.0])
    assert np.linalg.norm(drive(model, env, (1, 1), 100)[-1] - (1.5, 3)) < 0.7


def test_a_reward_that_ends_the_episode_is_earned_and_counts_once():
    class Paying(Plane):
        def step(self, action):
            observation, _, terminated, *rest = super().step(action)
            return observation, float(terminated), terminated, *rest

    env = Paying(["########", "#.....L#", "########"])
    model = train(env)
    assert env.at(drive(model, env, (1, 1), 100)[-1]) == "L"
    assert 0.8 < model.value([1.0, 4.0]) <= 1


def test_a_goal_outside_the_data_is_reported_and_approached():
    with pytest.warns(UserWarning, match="outside everything"):
        in_plane(*TWO_WAYS).set_task(goal=[4.5, 3.0])
    with pytest.warns(UserWarning, match="outside everything"):
        model = in_plane(*HAIRPIN).set_task(goal=[3.0, -20.0])
    assert np.rint(drive(model, Plane(HAIRPIN), (3, 6))[-1])[1] <= 1


def test_a_batch_with_several_goals_acts_as_its_rows_do_alone_also_after_a_load():
    in_plane(*HAIRPIN).save(file := io.BytesIO())
    model, states = FBPiSwitch.load(file), in_plane(*HAIRPIN).samples.observations[::50]
    batch = {"observation": states, "desired_goal": states[::-1]}
    actions, values = in_plane(*HAIRPIN).predict(batch, deterministic=True)[0], in_plane(*HAIRPIN).value(batch)
    for row in range(0, len(states), 40):
        model.set_task(goal=batch["desired_goal"][row])
        np.testing.assert_allclose(model.predict(states[row], deterministic=True)[0], actions[row], atol=1e-3)
        assert model.value(states[row]) == pytest.approx(values[row], rel=1e-4)


def test_a_resumed_run_over_patches_ends_where_an_unbroken_one_does():
    data, file = wandering(Plane(HAIRPIN), 3000), io.BytesIO()
    unbroken = FBPiSwitch("MlpPolicy", Plane(HAIRPIN), **SMALL).learn_offline(data, 30)
    stop = lambda names, _: names["self"].num_timesteps < 17  # noqa: E731
    FBPiSwitch("MlpPolicy", Plane(HAIRPIN), **SMALL).learn_offline(data, 30, stop).save(file)
    assert same_weights(FBPiSwitch.load(file).learn_offline(data, reset_num_timesteps=False), unbroken)


def test_new_cells_keep_what_the_old_ones_learned():
    in_plane(*HAIRPIN).save(file := io.BytesIO())
    model = FBPiSwitch.load(file, learning_rate=0.0)
    model.learn_offline(wandering(Plane(HAIRPIN), 30_000), 30).set_task(goal=[3.0, 1.0])
    assert not np.array_equal(model.policy.cells.observations, in_plane(*HAIRPIN).policy.cells.observations)
    assert (np.diff(model.value([[1, 1], [1, 4], [2, 7], [3, 4], [3, 1]])) > 0).all()


@both_agents
@pytest.mark.parametrize("obs_type", ["index", "coords", "image"])
def test_far_goals_in_a_grid_however_it_is_seen(agent, obs_type):
    model, env = in_grid(agent, obs_type=obs_type)
    assert model.representation == "cells"
    assert evaluation.success_rate(evaluation.far_grid_goals(model, env, 20)) == 1


def test_reach_discount_is_that_of_the_shortest_path():
    model, env = in_grid(FBPiSwitch)
    distances = cell_distances(env.unwrapped.walls)
    reach = model.reach_discount(*np.divmod(np.arange(distances.size), len(distances)))
    np.testing.assert_allclose(np.log(reach) / np.log(model.gamma), distances.ravel(), rtol=0.2, atol=0.1)


def test_gamma_can_be_set_on_a_trained_model():
    model = deepcopy(in_grid(FB)[0])
    model.gamma = 0.5
    steps = cell_distances(in_grid(FB)[1].unwrapped.walls)[0, :6]  # the corner lets the agent stay
    np.testing.assert_allclose(model.set_task(goal=0).value(np.arange(6)), 2 * 0.5**steps, rtol=0.05)


@pytest.mark.parametrize("goal", [0, 17, 40])
def test_fbs_measure_is_the_exact_one_of_its_policy(goal):
    model, env = in_grid(FB)
    mdp, states = env.unwrapped.transition_matrix(), np.arange(env.observation_space.n)
    exact = mdp @ successor_matrix(mdp, model.gamma, model.set_task(goal=goal).predict(states, deterministic=True)[0])
    assert np.linalg.norm(model.successor_features(states) - exact) < 0.2 * np.linalg.norm(exact)


@both_agents
def test_rewards_over_regions_earn_nearly_the_optimum(agent):
    model, env = in_grid(agent)
    mdp, distances = env.unwrapped.transition_matrix(), cell_distances(env.unwrapped.walls)
    for centres in np.random.default_rng(0).integers(len(mdp), size=(5, 3)):
        rewards = np.array([1.0, 0.5, -1.0]) @ (distances[centres] <= 2)
        ours = model.set_task(reward=rewards.__getitem__).predict(np.arange(len(mdp)), deterministic=True)[0]
        best = optimal_policy(mdp, rewards, model.gamma)
        earned, most = (policy_values(mdp, rewards, model.gamma, policy).mean() for policy in (ours, best))
        assert earned > 0.93 * most


@both_agents
def test_a_goal_in_another_room_is_reported(agent):
    model, _ = in_grid(agent, "...#...\n...#...")
    with pytest.warns(UserWarning, match="From 50% of the states.*no way to reach the goal"):
        model.set_task(goal=0)


@both_agents
def test_online_it_finds_the_envs_reward(agent):
    env = gym.make("SR/Walls5x5-v0")
    model = agent("MlpPolicy", env, learning_starts=100, **SMALL).learn(1500)
    assert model.representation == "cells" and evaluate_policy(model, env, 3, warn=False)[0] == 1


@pytest.mark.parametrize(
    ("agent", "env", "settings", "chosen"),
    [
        (FBPiSwitch, "SR/Open4x4-v0", {}, "cells"),
        (FBPiSwitch, "SR/Open4x4-v0", {"latent_dim": 8}, "learned"),
        (FBPiSwitch, "SR/Open4x4-v0", {"representation": "learned"}, "learned"),
        (FBPiSwitch, "SR/Open4x4-v0", {"recipe": "paper"}, "learned"),
        (FBPiSwitch, "SR/pointmaze-medium-v0", {}, "cells"),
        (FBPiSwitch, "Pendulum-v1", {}, "learned"),
        (FBPiSwitch, "Pendulum-v1", {"representation": "cells"}, "cells"),
        (FBPiSwitch, "CartPole-v1", {}, "learned"),
        (FBPiSwitch, "Reacher-v5", {}, "learned"),
        (FB, "SR/Open4x4-v0", {}, "cells"),
        (FB, "SR/pointmaze-medium-v0", {}, "learned"),
    ],
)
def test_the_data_chooses_the_representation_and_a_checkpoint_keeps_it(agent, env, settings, chosen):
    agent("MlpPolicy", env, seed=0, **settings).save(untrained := io.BytesIO())
    model = agent.load(untrained).learn_offline(Dataset.collect(env, 2000, seed=0), 4)
    model.save(file := io.BytesIO())
    assert model.representation == agent.load(file).representation == chosen
    assert model.batch_size == {"cells": 512, "learned": 256}[chosen]


@both_agents
def test_states_that_outgrow_their_cells_get_a_learned_representation_also_after_a_load(agent):
    env = gym.make("SR/FourRooms-v0")
    model = agent("MlpPolicy", env, latent_dim=40, seed=0).learn_offline(Dataset.collect(env, 60, seed=0), 3)
    model.learning_rate = 0.001
    model.save(file := io.BytesIO())
    assert model.representation == "cells"
    with pytest.warns(UserWarning, match="more than 40 distinct states"):
        model = agent.load(file, annealing=0.2).learn_offline(Dataset.collect(env, 3000, seed=0), 3)
    assert model.representation == "learned" and model.features(0).shape == (40,)
    assert (model.learning_rate, model.annealing, model.batch_size) == (0.001, 0.2, 256)


def line():
    env = gym.make("SR/GridWorld-v0", layout="." * 12, obs_type="coords", max_episode_steps=40)
    return gym.wrappers.TransformObservation(env, lambda place: place / 13, env.observation_space)


@both_agents
def test_a_few_new_steps_leave_a_trained_model_its_cells(agent):
    model = agent("MlpPolicy", line(), seed=0).learn_offline(Dataset.collect(line(), 2000, seed=0), 30)
    model.save(file := io.BytesIO())
    model = agent.load(file, line()).learn(3)
    if agent is FBPiSwitch:
        model.learn_high_level(Dataset.collect(line(), 3, seed=1), 2)
    assert model.features([0, 0]).shape == (model.latent_dim,) == (12,)


def test_the_choice_waits_for_the_first_update_and_a_learned_b_keeps_the_users_weights():
    model = FBPiSwitch("MlpPolicy", "CartPole-v1", seed=0).learn(10)
    assert model.learn_offline(Dataset.collect("CartPole-v1", 2000, seed=0), 1).representation == "learned"
    with pytest.raises(ValueError, match="keeps its representation"):
        model.representation = "cells"
    model = FB("MlpPolicy", "Pendulum-v1", seed=0)
    model.learning_rate *= 0
    model.policy.backward_map.layers[0].bias.data.fill_(0.5)
    model.learn_offline(Dataset.collect("Pendulum-v1", 500, seed=0), 2)
    assert (model.policy.backward_map.layers[0].bias == 0.5).all()


@both_agents
def test_parameters_carry_their_representation(agent):
    (source, env), data = in_grid(agent), Dataset.collect("SR/SmallMaze-v0", 500, seed=0)
    model = agent("MlpPolicy", env, **SMALL)
    untrained = model.get_parameters()
    model.set_parameters({"policy": source.get_parameters()["policy"]}, exact_match=False)
    assert same_weights(model, source) and model.learn_offline(data, 3).representation == "cells"
    model.set_parameters(untrained)
    assert model.representation == "learned"


@both_agents
def test_an_empty_batch_gives_empty_answers(agent):
    model = in_grid(agent)[0].set_task(goal=3)
    nothing = np.zeros(0, int)
    assert model.predict(nothing)[0].shape == model.value(nothing).shape == (0,)
    assert len(model.features(nothing)) == len(model.successor_features(nothing)) == 0


def test_pixels_that_never_repeat_get_patches_and_cross_a_maze():
    grid = np.mgrid[0.5:3.5:6j, 0.5:5.5:10j]

    class Blob(Plane):
        def observe(self, position):
            brightness = np.exp(-np.square(grid - np.reshape(position, (2, 1, 1))).sum(0))
            return (240 * brightness + self.np_random.uniform(0, 3, brightness.shape)).astype(np.uint8)[..., None]

    env = Blob(["#######", "#.....#", "#####.#", "#.....#", "#######"])
    env.observation_space = gym.spaces.Box(0, 255, (6, 10, 1), np.uint8)
    model = train(env, steps=2000).set_task(goal=env.observe([3, 1]))
    assert model.representation == "cells" and np.linalg.norm(drive(model, env, (1, 1))[-1] - (3, 1)) < 0.6


def test_what_cells_cannot_do_is_said():
    data = Dataset.collect("SR/Open4x4-v0", 300, seed=0)
    with pytest.warns(UserWarning, match="no use for n_peaks"):
        FBPiSwitch("MlpPolicy", "SR/Open4x4-v0", n_peaks=0).learn_offline(data, 1)
    with pytest.warns(UserWarning, match="no use for task_blend"):
        FBPiSwitch("MlpPolicy", "SR/Open4x4-v0").learn_offline(data, 1).task_blend = 0.5
    with pytest.raises(ValueError, match="FB can give each state a cell only with Discrete actions"):
        FB("MlpPolicy", "Pendulum-v1", representation="cells").learn_offline(Dataset.collect("Pendulum-v1", 300), 1)
    with pytest.raises(ValueError, match="limit of 1024 cells"):
        FBPiSwitch("MlpPolicy", "Pendulum-v1", representation="cells", latent_dim=5000)


def test_set_task_changes_no_weight():
    model = in_plane(*TWO_WAYS)
    before = model.get_parameters()["policy"]
    model.set_task(reward=lambda positions: positions[:, 0] - positions[:, 1]).predict(model.samples.observations)
    assert all(torch.equal(weights, before[name]) for name, weights in model.get_parameters()["policy"].items())
