import gymnasium as gym
import numpy as np
import pytest
from plane import HAIRPIN, TWO_WAYS, Plane, drive, ends_at, wandering
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sr_agents import ChainSwitch, Dataset, evaluation
from sr_agents.data.summary.slow_features import slow_projection

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 256, "seed": 0}


def train(env, steps=400, transitions=20_000):
    return ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(wandering(env, transitions), steps)


@pytest.fixture(scope="module")
def hairpin():
    return train(Plane(HAIRPIN))


@pytest.fixture(scope="module")
def two_ways():
    return train(Plane(TWO_WAYS))


def test_it_plans_round_a_wall_and_stays_where_the_low_level_alone_cannot(hairpin):
    env = Plane(HAIRPIN)
    hairpin.set_task(goal=[3.0, 1.0])
    assert ends_at(drive(hairpin, env, (1, 1)), (3, 1)) and ends_at(drive(hairpin, env, (1, 1), remember=False), (3, 1))
    assert hairpin.subgoal([1.0, 3.0])[1] > 3 and hairpin.subgoal([3.0, 1.1]).tolist() == [3, 1]
    values = hairpin.value([[1, 1], [1, 4], [2, 7], [3, 4], [3, 1]])
    assert (np.diff(values) > 0).all() and values[-1] == pytest.approx(1 / (1 - hairpin.gamma), rel=0.01)
    hairpin.planning = False
    try:
        assert drive(hairpin, env, (1, 1))[-1, 0] < 2 and ends_at(drive(hairpin, env, (3, 4)), (3, 1))
    finally:
        hairpin.planning = True


def test_it_does_not_matter_how_the_state_is_written():
    rng = np.random.default_rng(0)
    env = Plane(HAIRPIN, mixing=rng.uniform(0.01, 100, (5, 1)) * np.linalg.qr(rng.normal(size=(5, 5)))[0])
    model = train(env).set_task(goal=env.observe([3, 1]))
    assert ends_at(drive(model, env, (1, 1)), (3, 1))


@pytest.mark.parametrize("costly_row", [1, 3])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, -50), (1, 50)])
def test_a_reward_picks_the_cheaper_way_and_holds_the_peak(two_ways, costly_row, scale, shift):
    def reward(positions):
        costly = (np.rint(positions[:, 0]) == costly_row) & (np.abs(positions[:, 1] - 3) < 1)
        return shift + scale * ((np.linalg.norm(positions - (2, 5), axis=1) < 0.25) - 3.0 * costly)

    path = drive(two_ways.set_task(reward=reward), Plane(TWO_WAYS), (2, 1), 120)
    assert ends_at(path, (2, 5)) and reward(path).min() == shift


def test_a_few_labelled_samples_are_a_task(two_ways):
    two_ways.set_task(observations=[[1, 3], [3, 5]], rewards=[1, 2])
    assert ends_at(drive(two_ways, Plane(TWO_WAYS), (1, 1), 120), (3, 5))


@pytest.mark.parametrize("hazard", "LT")
def test_lava_and_teleports_are_avoided(hazard):
    env = Plane(["#######", f"#..{hazard}..#", "#.###.#", "#.....#", "#######"])
    path = drive(train(env).set_task(goal=[1.0, 5.0]), env, (1, 1))
    assert ends_at(path, (1, 5)) and path[:, 0].max() > 2.5


def test_a_teleport_that_is_the_only_way_is_taken():
    env = Plane(["#######", "#.....#", "#######", "#....T#", "#######"])
    assert ends_at(drive(train(env).set_task(goal=[1.0, 5.0]), env, (3, 1), 200), (1, 5))


def test_a_long_safe_way_to_a_goal_beats_a_gamble():
    class Gamble(Plane):
        def step(self, action):
            _, *rest = super().step(action)
            if (self.position == 1).all() and self.np_random.random() < 0.2:
                self.position = np.array([5.0, 1.0])
            return self.observe(self.position), *rest

    wall = "#" * 24
    env = Gamble([wall, f"#{'.' * 22}#", f"{'#' * 22}.#", f"#T{'.' * 21}#", wall, f"#.{'#' * 22}", wall])
    path = drive(train(env, transitions=100_000).set_task(goal=[1.0, 2.0]), env, (3, 3), 600)
    assert ends_at(path, (1, 2)) and path[:, 1].max() > 21


def test_a_body_that_coasts_goes_limp_on_arrival_and_one_that_does_not_keeps_steering(hairpin):
    class Coasting(Plane):
        velocity = np.zeros(2)

        def step(self, action):
            self.velocity = 0.8 * self.velocity + 0.2 * action
            return super().step(self.velocity)

    model = train(Coasting(HAIRPIN)).set_task(goal=[1.0, 4.0])
    assert not model.predict([1.0, 4.01], deterministic=True)[0].any()
    assert model.predict([1.0, 4.5], deterministic=True)[0][1] < -0.3
    assert hairpin.set_task(goal=[1.0, 4.0]).predict([1.0, 4.05], deterministic=True)[0][1] < 0


def test_a_route_keeps_to_where_the_data_is_thick():
    # Arcs round a corner at the origin. Their radii are spread about 20, so the shortest is at the thin inner fringe.
    rng = np.random.default_rng(0)
    radii, angles = rng.normal(20, 3, (1500, 1)) + rng.normal(0, 0.3, (1500, 60)).cumsum(1), np.linspace(0, np.pi, 60)
    positions = np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    steps = np.diff(positions, axis=1, append=positions[:, -1:]).reshape(-1, 2) / 3
    ends = np.arange(len(steps)) % 60 == 59
    data = Dataset.from_arrays(observations=positions.reshape(-1, 2), actions=steps.clip(-1, 1), terminals=ends)
    model = ChainSwitch("MlpPolicy", Plane(HAIRPIN), **SMALL).learn_offline(data, 1).set_task(goal=[-20.0, 0.0])
    route = [np.array([20.0, 0.0])]
    for _ in range(6):
        route.append(model.subgoal(route[-1]))
    assert route[-1].tolist() == [-20, 0] and np.linalg.norm(route, axis=1).min() > 17


def test_a_blocked_way_is_given_up_for_the_episode(two_ways):
    blocked = Plane(["#######", "#..#..#", "#.###.#", "#.....#", "#######"])
    two_ways.set_task(goal=[1.0, 5.0])
    assert ends_at(drive(two_ways, blocked, (1, 1), 600), (1, 5))
    assert drive(two_ways, blocked, (1, 1), 300, remember=False)[-1, 1] < 3


def test_a_goal_outside_the_data_is_reported_and_approached(hairpin):
    with pytest.warns(UserWarning, match="outside everything"):
        hairpin.set_task(goal=[3.0, -20.0])
    assert np.rint(drive(hairpin, Plane(HAIRPIN), (3, 6))[-1])[1] <= 1


def test_slow_coordinates_recover_position_from_a_mixture():
    rng = np.random.default_rng(0)
    position = np.cumsum(rng.normal(size=(5000, 2)), axis=0)
    position = np.abs(position % 40 - 20)
    states = np.c_[position, rng.normal(size=(5000, 4)), np.ones(5000)] @ rng.normal(size=(7, 7))
    states -= states.mean(0)
    points = states @ slow_projection(states[:-1], states[1:])
    assert points.shape[1] == 2
    # The unit leaves out jitter, under a quarter of the typical step. Squared Gaussian steps are exponential, with a
    # weighted median of 1.678 times their mean. Having no memory, those past the cut have a mean larger by that cut.
    assert np.square(np.diff(points, axis=0)).sum(1).mean() == pytest.approx(1 / (1 + 1.678 / 4**2), rel=0.01)
    fitted = points @ np.linalg.lstsq(points, position - position.mean(0))[0]
    assert np.abs(fitted + position.mean(0) - position).mean() < 0.1


@pytest.mark.parametrize("obs_type", ["index", "coords", "onehot", "image"])
def test_far_goals_in_a_grid_however_it_is_seen(obs_type):
    env = gym.make("SR/SmallMaze-v0", obs_type=obs_type)
    model = ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 5000, seed=0), 1)
    assert evaluation.success_rate(evaluation.far_grid_goals(model, env, 10)) == 1


def test_reward_counts_on_arrival_in_a_three_state_chain():
    env = gym.make("SR/GridWorld-v0", layout="#####\n#S.G#\n#####")
    model = ChainSwitch("MlpPolicy", env, gamma=0.9, **SMALL).learn_offline(Dataset.collect(env, 500, seed=0), 1)
    np.testing.assert_allclose(model.value([0, 1, 2]), [0.81, 0.9, 1])


def test_a_goal_that_a_termination_cuts_off_is_reported():
    env = gym.make("SR/GridWorld-v0", layout="#######\n#..G..#\n#######")
    model = ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 500, seed=0), 1)
    with pytest.warns(UserWarning, match="50% of the states.*termination"):
        model.set_task(goal=4)


def test_slippery_frozen_lake_is_planned_as_chance():
    env = gym.make("FrozenLake-v1")
    model = ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 50_000, seed=0), 1)
    env.reset(seed=0)
    assert evaluate_policy(model, env, 100, warn=False)[0] > 0.6  # the optimum is 0.74; a shortest path gets under 0.1


def test_a_sparse_reward_that_the_samples_miss_is_found_in_the_data(monkeypatch):
    monkeypatch.setattr("sr_agents.tasks.task.MAX_SAMPLE_BYTES", 800)
    env = Plane(HAIRPIN)
    model = train(env)

    def reward(positions):
        return np.linalg.norm(positions - (3, 2), axis=1) < 0.05

    assert not reward(model.samples.observations).any()
    assert ends_at(drive(model.set_task(reward=reward), env, (1, 1)), (3, 2))


@pytest.mark.slow
def test_pointmaze_medium_end_to_end():
    data = Dataset.generate("pointmaze-medium-navigate-v0", episodes=200)
    model = ChainSwitch("MlpPolicy", "SR/pointmaze-medium-v0", seed=0).learn_offline(data)
    results = evaluation.official_goals(model, "SR/pointmaze-medium-v0", 5)
    assert all(evaluation.success_rate(runs) == 1 for runs in results.values())


def test_a_pendulum_is_swung_up_by_choosing_actions():
    env = gym.make("Pendulum-v1")
    model = ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 40_000, seed=0), 1)
    assert evaluation.mean_return(evaluation.run_episodes(model, lambda: gym.make("Pendulum-v1"), [None] * 8)) > -500
    model.set_task(reward=lambda observations: -observations[:, 2])
    (spin,) = evaluation.run_episodes(model, lambda: gym.make("Pendulum-v1"), [None])
    assert np.mean(spin.observations[-50:], axis=0)[2] < -5


def grid_model(data, env="SR/FourRooms-v0"):
    return ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(data, 1)


def test_a_few_online_steps_after_load_do_not_replace_what_the_data_showed(tmp_path):
    grid_model(Dataset.collect("SR/FourRooms-v0", 20_000, seed=0)).save(tmp_path / "model")
    env = gym.make("SR/FourRooms-v0")
    with pytest.warns(UserWarning, match="load_replay_buffer"):
        model = ChainSwitch.load(tmp_path / "model", env).learn(100)
    assert len(model.samples.rewards) == 104
    assert evaluation.success_rate(evaluation.far_grid_goals(model, env, 5)) == 1


def test_a_state_seen_only_at_a_time_limit_is_no_way_out_of_a_negative_reward():
    steps = {"observations": [1, 0, 1, 2, 3, 3, 2, 1, 9], "actions": [3, 1, 1, 1, 1, 3, 3, 2, 0]}
    model = grid_model(Dataset.from_arrays(**steps, terminals=np.zeros(9)))
    for shift in (0, -1):
        model.set_task(reward=lambda states, shift=shift: (states == 3) + shift)
        assert model.predict(1)[0] == 1 and model.value(9) == pytest.approx(1000 * shift)


def test_a_terminal_reward_without_next_observations_is_earned_by_terminating():
    env = gym.make("SR/Walls5x5-v0")
    data = Dataset.collect(env, 5000, seed=0)
    columns = {name: getattr(data, name) for name in ("observations", "actions", "rewards")}
    timeouts = np.isin(np.arange(len(data)), data.last) & ~data.terminated
    model = grid_model(Dataset.from_arrays(**columns, terminals=data.terminated, timeouts=timeouts), env)
    assert evaluate_policy(model, env, 1, warn=False)[0] == 1


@pytest.mark.parametrize("obs_type", ["index", "coords", "image"])
def test_one_short_demonstration_is_enough_to_repeat_it(obs_type):
    env = gym.make("SR/GridWorld-v0", layout="########\n#S....G#\n########", obs_type=obs_type)
    assert evaluate_policy(grid_model(Dataset.collect(env, 5, lambda _: 1), env), env, 1, warn=False)[0] == 1


def test_one_hot_states_are_told_apart_under_vec_normalize():
    env = VecNormalize(make_vec_env(lambda: gym.make("SR/Walls5x5-v0", obs_type="onehot"), seed=0), clip_obs=3)
    model = ChainSwitch("MlpPolicy", env, learning_starts=3000, **SMALL).learn(3000)
    assert evaluate_policy(model, env, 1)[0] == 1


def test_widespread_negative_labels_describe_the_ground_between_them(two_ways):
    labelled = two_ways.samples.observations[::300]
    two_ways.set_task(observations=labelled, rewards=-20 - np.linalg.norm(labelled - (3, 5), axis=1))
    assert np.linalg.norm(drive(two_ways, Plane(TWO_WAYS), (1, 1), 150)[-1] - (3, 5)) < 0.8


def test_rare_endings_stay_apart_and_pay_once():
    left, right = (np.linspace((0, 0), (end, 0), 30) + 0.01 * np.sin(np.arange(60)).reshape(30, 2) for end in (-3, 3))
    ends = np.tile(np.arange(29) == 28, 10)
    before, after = (np.concatenate([left[rows], right[rows]] * 5) for rows in (slice(29), slice(1, 30)))
    after += 1e-3 * np.repeat(np.arange(10), 29)[:, None] * ends[:, None]
    steps = {"observations": before, "next_observations": after, "actions": 9 * (after - before)}
    rewards = ends * np.sign(after[:, 0])
    model = grid_model(Dataset.from_arrays(**steps, rewards=rewards, terminals=ends, timeouts=0 * ends), Plane(HAIRPIN))
    for task in ({}, {"observations": after, "rewards": rewards}):
        assert 0.8 < model.set_task(**task).value([2, 0]) <= 1


def test_data_that_mostly_rests_at_its_goals_still_shows_the_way():
    env, rng, goal = Plane(["#" * 8, *["#......#"] * 6, "#" * 8]), np.random.default_rng(0), np.zeros(2)
    calls = iter(range(10**6))

    def reach_and_stay(position):
        if next(calls) % 400 == 0:
            goal[:] = rng.uniform(1, 6, 2)
        return np.clip(5 * (goal - position) + 0.02 * rng.normal(size=2), -1, 1)

    data = Dataset.collect(gym.wrappers.TimeLimit(env, 400), 40_000, reach_and_stay, seed=0)
    model = ChainSwitch("MlpPolicy", env, **SMALL).learn_offline(data, 600)
    assert ends_at(drive(model.set_task(goal=[5.0, 5.0]), env, (2, 2), 150), (5, 5))
