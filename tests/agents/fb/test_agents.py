"""What FB and FBPiSwitch compute, against calculations on paper and exact tabular answers."""

from functools import cache, partialmethod

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy

from sr_agents import FB, Dataset, FBPiSwitch
from sr_agents.agents.environments import SpacesOnly
from sr_agents.envs.topdown import cell_distances, neighbours
from sr_agents.evaluation import far_grid_goals, success_rate
from sr_agents.plots.switching import plot_projection, plot_switching
from sr_agents.tabular.exact import optimal_policy, optimal_values, successor_matrix
from sr_agents.tabular.switching import switching_advantages

SMALL = {"policy_kwargs": {"net_arch": [48, 48]}, "latent_dim": 8, "batch_size": 64, "gamma": 0.8, "seed": 0}
LEARNED = SMALL | {"representation": "learned"}
CORRIDOR = "#######\n#...#.#\n#.#...#\n#######"
STATES = np.arange(8)


class LearnedFB(FB):
    __init__ = partialmethod(FB.__init__, representation="learned")


class LearnedSwitch(FBPiSwitch):
    __init__ = partialmethod(FBPiSwitch.__init__, representation="learned")


# The corridor has as many states as `latent_dim`, so by default each is a cell.
both_agents = pytest.mark.parametrize("agent", [FB, FBPiSwitch, LearnedFB, LearnedSwitch])
both_fbs = pytest.mark.parametrize("agent", [FB, LearnedFB])
both_switches = pytest.mark.parametrize("agent", [FBPiSwitch, LearnedSwitch])


def corridor():
    return gym.make("SR/GridWorld-v0", layout=CORRIDOR, max_episode_steps=30)


@cache
def corridor_data():
    """A walk that leans to the right, so that some states are much commoner than others."""
    rng = np.random.default_rng(0)
    return Dataset.collect(corridor(), 6000, lambda _: rng.choice(4, p=[0.25, 0.32, 0.25, 0.18]), seed=0)


@cache
def trained_parameters(agent):
    return agent("MlpPolicy", corridor(), **SMALL).learn_offline(corridor_data(), 900).get_parameters()


def trained(agent, **settings):
    model = agent("MlpPolicy", corridor(), **SMALL | settings)
    model.set_parameters(trained_parameters(agent))
    return model


def actions_of(model):
    return model.predict(STATES, deterministic=True)[0]


def chain(rewards, terminates=True):
    """0 → 1 → 2, whatever the action. If nothing terminates, 2 then leads to itself."""
    states = np.array([0, 1, 2, 2])[: 3 + (not terminates)]
    n = len(states) - 1
    last = np.arange(n) == n - 1
    columns = {"observations": states[:-1], "next_observations": states[1:], "rewards": np.array(rewards)[states[1:]]}
    columns |= {"terminals": last & terminates, "timeouts": last & (not terminates)}
    data = Dataset.from_arrays(actions=np.arange(2).repeat(n), **{name: np.tile(x, 2) for name, x in columns.items()})
    return SpacesOnly(gym.spaces.Discrete(3), gym.spaces.Discrete(2)), data


@both_agents
def test_reward_counts_on_arrival_and_nothing_follows_a_termination(agent):
    env, data = chain([0.0, 2.0, 5.0])
    model = agent("MlpPolicy", env, **SMALL | {"gamma": 0.5}).learn_offline(data, 300)
    np.testing.assert_allclose(model.value([0, 1, 2]), [0.5 * 2 + 0.25 * 5, 2 + 0.5 * 5, 5], atol=0.2)
    if issubclass(agent, FB):
        np.testing.assert_allclose(model.q_values([0, 1]), [[2 + 0.5 * 5] * 2, [5, 5]], atol=0.3)
    model.set_task(reward=lambda states: np.array([1.0, 0.0, 4.0])[states])
    np.testing.assert_allclose(model.value([0, 1, 2]), [1 + 0.25 * 4, 0.5 * 4, 4], atol=0.4)
    np.testing.assert_allclose(model.set_task(goal=2).value([0, 1, 2]), [0.25, 0.5, 1], atol=0.07)
    with pytest.warns(UserWarning, match="prefers to terminate"):
        model.set_task(reward=lambda states: -1.0 - states)


@both_agents
def test_every_goal_is_reached_by_a_shortest_path(agent):
    model, walls = trained(agent), corridor().unwrapped.walls
    distances = cell_distances(walls)
    for goal in STATES:
        arrived = neighbours(walls)[STATES, actions_of(model.set_task(goal=goal))]
        assert (distances[arrived, goal] < distances[STATES, goal])[goal != STATES].all()


@both_agents
def test_every_form_of_task_has_nearly_the_optimal_value(agent):
    model, rewards = trained(agent), np.eye(8)[2]
    exact = optimal_values(corridor().unwrapped.transition_matrix(), rewards, 0.8)
    for task in ({"goal": 2}, {"reward": rewards.__getitem__}, {"observations": STATES, "rewards": rewards}):
        np.testing.assert_allclose(model.set_task(**task).value(STATES), exact, atol=0.8)  # of 5 at the goal


@both_agents
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1000), (1, -7)])
def test_scaling_or_shifting_a_reward_changes_its_value_and_not_the_behaviour(agent, scale, shift):
    model, rewards = trained(agent), np.array([0.3, 0, -1, 0.2, 0, 0.1, 2, -0.5])
    actions, values = actions_of(model.set_task(reward=rewards.__getitem__)), model.value(STATES)
    model.set_task(reward=lambda states: scale * rewards[states] + shift)
    np.testing.assert_array_equal(actions_of(model), actions)
    np.testing.assert_allclose((model.value(STATES) - shift / (1 - 0.8)) / scale, values, atol=1e-3)


@both_agents
def test_scaling_and_shifting_the_training_rewards_trains_the_same_networks(agent):
    runs = [chain(rewards, terminates=False) for rewards in ([0.0, 1.0, 0.5], [2.0**20, 2.0**21, 1.5 * 2**20])]
    first, second = (agent("MlpPolicy", env, **SMALL).learn_offline(data, 10).policy for env, data in runs)
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@both_agents
def test_successor_features_are_the_discounted_sum_of_the_features(agent):
    model, mdp = trained(agent).set_task(goal=2), corridor().unwrapped.transition_matrix()
    visits = successor_matrix(mdp, 0.8, actions_of(model))
    exact = (mdp @ visits if issubclass(agent, FB) else visits) @ model.features(STATES)
    assert np.linalg.norm(model.successor_features(STATES) - exact) < 0.3 * np.linalg.norm(exact)
    assert model.successor_features(3).shape == exact.shape[1:]


@both_fbs
def test_fbs_measure_approaches_the_exact_one_on_non_uniform_data(agent):
    model, mdp = trained(agent).set_task(goal=2), corridor().unwrapped.transition_matrix()
    shares = np.bincount(corridor_data().next_observations) / len(corridor_data())
    assert shares.max() > 3 * shares.min()
    exact = mdp @ successor_matrix(mdp, 0.8, actions_of(model))
    assert np.linalg.norm(model.successor_density(STATES, STATES) * shares - exact) < 0.3 * np.linalg.norm(exact)
    np.testing.assert_allclose(model.q_values(STATES), exact[..., 2], atol=0.5)
    np.testing.assert_array_equal(model.q_values(STATES).argmax(1), actions_of(model))
    np.testing.assert_allclose(model.q_values(STATES, np.ones(8, int)), model.q_values(STATES)[:, 1], rtol=1e-5)


@both_fbs
def test_fbs_reward_can_depend_on_the_action_or_on_the_state_left(agent):
    model, mdp = trained(agent), corridor().unwrapped.transition_matrix()
    for action in range(4):
        model.set_task(transition_reward=lambda _, taken, __, action=action: taken == action)
        assert (actions_of(model) == action).all()
    model.set_task(transition_reward=lambda left, _, __: left == 2)
    exact = optimal_values(mdp, np.eye(8)[2], 0.8)  # a state's own reward is now paid by the action that leaves it
    np.testing.assert_allclose(model.q_values(STATES).max(1), exact, atol=0.6)


@both_fbs
def test_cloning_keeps_fb_to_the_actions_in_the_data(agent):
    rng = np.random.default_rng(0)
    sideways = Dataset.collect(corridor(), 1000, lambda _: rng.choice([1, 3]), seed=0)
    model = agent("MlpPolicy", corridor(), **SMALL).learn_offline(sideways, 150)
    assert all(set(actions_of(model.set_task(goal=goal))) <= {1, 3} for goal in STATES)
    steady = Dataset.collect("Pendulum-v1", 400, lambda _: np.array([0.8], np.float32), seed=0)
    model = FB("MlpPolicy", "Pendulum-v1", **SMALL, bc_weight=100).learn_offline(steady, 150)
    np.testing.assert_allclose(model.predict(steady.states, deterministic=True)[0], 0.8, atol=0.2)


@both_switches
def test_switching_terms_agree_with_the_exact_ones(agent):
    model, grid = trained(agent).set_task(goal=2), corridor().unwrapped
    mdp, rewards = grid.transition_matrix(), np.eye(8)[2]
    states, subgoals = np.divmod(np.arange(64), 8)
    reach = 0.8 ** cell_distances(grid.walls).ravel()
    np.testing.assert_allclose(model.reach_discount(states, subgoals), reach, atol=0.15)
    for proxy in (False, True):
        exact = switching_advantages(mdp, rewards, 0.8, optimal_policy(mdp, rewards, 0.8), proxy).ravel()
        assert np.corrcoef(model.switching_advantage(states, subgoals, proxy), exact)[0, 1] > 0.9
    assert model.switching_advantage(0, STATES).shape == (8,) and np.ndim(model.reach_discount(0, 1)) == 0
    with pytest.raises(ValueError, match="3 subgoals for 2 observations"):
        model.switching_advantage([0, 1], [0, 1, 2])


@both_switches
def test_the_subgoal_lies_on_the_way_and_is_the_goal_with_no_high_level(agent):
    model, distances = trained(agent).set_task(goal=3), cell_distances(corridor().unwrapped.walls)
    assert (distances[model.subgoal(STATES), 3] < distances[STATES, 3])[STATES != 3].all()
    assert model.subgoal(4) != 3
    model.high_level = "none"
    assert (model.subgoal(STATES) == 3).all()


@both_switches
def test_the_high_level_trains_later_and_leaves_the_rest_as_it_is(agent):
    model = agent("MlpPolicy", corridor(), high_level="none", **SMALL)
    with pytest.raises(ValueError, match="needs a trained low level"):
        model.learn_high_level(corridor_data())
    before = model.learn_offline(corridor_data(), 8).get_parameters()["policy"]
    with pytest.warns(UserWarning, match="learn_high_level"):
        model.high_level = "learned"
    after = model.learn_high_level(Dataset.collect(corridor(), 200, seed=1), 8).get_parameters()["policy"]
    changed = {
        name.removeprefix("over_cells.").split(".")[0] for name in before if not torch.equal(before[name], after[name])
    }
    assert changed == {"high_level", "tables"} and model.high_level == "learned"


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(("agent", "settings"), [(FB, {}), (FBPiSwitch, {}), (FBPiSwitch, {"preset": "paper"})])
def test_one_row_gets_the_action_that_a_large_batch_gives_it(agent, settings, env):
    data = Dataset.collect(env, 200, seed=0)
    model = agent("MlpPolicy", env, **SMALL | settings).learn_offline(data, 12)
    singly = [model.predict(state, deterministic=True)[0] for state in data.states[:40]]
    np.testing.assert_allclose(singly, model.predict(data.states[:40], deterministic=True)[0], atol=1e-4)


def test_the_learning_rate_is_annealed_within_each_stage():
    model, rates = FBPiSwitch("MlpPolicy", corridor(), **LEARNED, learning_rate=0.01, high_level_share=1 / 3), []
    model.learn_offline(corridor_data(), 12, lambda *_: not rates.append(model._run.learning_rate))
    np.testing.assert_allclose(rates, 0.01 * np.array([1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 1, 1, 1, 0.5]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "papr"}, "'paper'"),
        ({"high_level": "off"}, "high_level"),
        ({"expectile": 1}, "expectile must be"),
        ({"batch_size": 2}, "batch_size must be"),
        ({"preset": "paper", "n_steps": 3}, "one-step"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        FBPiSwitch("MlpPolicy", corridor(), **settings)


@both_switches
def test_pictures_show_the_models_own_numbers_and_keep_its_task(agent):
    model, env = trained(agent).set_task(goal=1), corridor()
    (episode,) = far_grid_goals(model, env, 1)
    switching, projection = plot_switching(model, env, episode), plot_projection(model, env, lambda states: states % 3)
    assert model.task.goal == [1]

    def shown(ax):
        return ax.images[0].get_array()[4::8, 4::8][~env.unwrapped.walls]

    advantage = model.set_task(goal=episode.goal).switching_advantage(episode.observations[0], STATES)
    np.testing.assert_allclose(shown(switching.axes[1]), advantage, atol=1e-4)
    np.testing.assert_allclose(shown(projection.axes[1]), STATES % 3, atol=0.02)  # B has full rank here
    with pytest.raises(ValueError, match="use FBPiSwitch"):
        plot_switching(trained(FB), env, episode)


@pytest.mark.slow
@both_agents
def test_far_goals_from_pixels(agent):
    env = gym.make("SR/Walls5x5-v0", obs_type="image")
    model = agent("CnnPolicy", env, seed=0, batch_size=128, latent_dim=32, gamma=0.9)
    model.learn_offline(Dataset.collect(env, 5000, seed=0), 3000)
    assert success_rate(far_grid_goals(model, env, 40)) >= 0.9


@pytest.mark.slow
def test_the_papers_recipe_learns_at_a_small_size():
    quick = SMALL | {"learning_rate": 3e-3, "tau": 0.1, "annealing": 0.5, "low_temperature": 30.0}
    model = FBPiSwitch("MlpPolicy", corridor(), preset="paper", high_level="none", **quick)
    model.learn_offline(corridor_data(), 1500)
    states, subgoals = np.divmod(np.arange(64), 8)
    exact = 0.8 ** cell_distances(corridor().unwrapped.walls).ravel()
    assert np.corrcoef(model.reach_discount(states, subgoals), exact)[0, 1] > 0.9
    assert success_rate(far_grid_goals(model, corridor(), 20)) >= 0.9


@pytest.mark.parametrize("agent", [FB, FBPiSwitch])
def test_the_default_task_acts_on_the_z_that_was_trained(agent):
    model = agent("MlpPolicy", "Pendulum-v1", **SMALL).learn_offline(Dataset.collect("Pendulum-v1", 1000, seed=0), 40)
    acted_on, trained = model.policy.plan(model.samples, model.samples).latents[0], model.policy.reward_latent
    assert (acted_on / acted_on.norm()).tolist() == pytest.approx((trained / trained.norm()).tolist(), abs=1e-6)


@pytest.mark.slow
def test_fbs_values_stay_within_reach_on_cartpole():
    model = FB("MlpPolicy", "CartPole-v1", seed=0).learn(10_000)
    assert model.value(model.replay_buffer.states).mean() < 1.2 / (1 - model.gamma)
    assert evaluate_policy(model, model.get_env(), 5)[0] > 150
