import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import SR, Dataset, tabular

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*Using the latest versioned environment")


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(2)


def from_steps(n_states, steps, **settings):
    """A model of (state, action, reward, next state, terminated) rows, each its own episode."""
    states, actions, rewards, arrivals, ends = map(np.array, zip(*steps, strict=True))
    data = Dataset.from_arrays(
        observations=states,
        actions=actions,
        rewards=rewards,
        next_observations=arrivals,
        terminals=ends,
        timeouts=~ends,
    )
    return SR("MlpPolicy", Spaces(spaces.Discrete(n_states)), **{"gamma": 0.5} | settings).learn_offline(data)


def steps_to_end(model, env):
    observation, _ = env.reset(seed=0)
    for step in range(1, 100):
        observation, reward, terminated, _, _ = env.step(model.predict(observation, deterministic=True)[0])
        if terminated:
            return step if reward > 0 else None
    return None


@pytest.fixture(scope="module")
def walk():
    env = gym.make("SR/GridWorld-v0", layout=gym.make("SR/FourRooms-v0").unwrapped.walls)
    return env, Dataset.collect(env, 20_000, seed=0)


def test_reward_is_paid_on_arrival_and_a_value_counts_its_own_state():
    model = from_steps(3, [(0, 0, 0.0, 1, False), (1, 0, 1.0, 2, True)])
    assert model.value([0, 1, 2]).tolist() == [0.25, 0.5, 1.0]
    assert model.q_values([0, 1])[:, 0].tolist() == [0.5, 1.0]
    assert model.successor_matrix().tolist() == [[1, 0.5, 0.25], [0, 1, 0.5], [0, 0, 1]]
    assert model.set_task(reward=lambda states: 4.0 * (states == 0) + (states == 2)).value(0) == 4.25


def test_termination_belongs_to_the_transition():
    model = from_steps(3, [(0, 0, 0.0, 1, True), (0, 1, 0.0, 1, False), (1, 0, 1.0, 2, True)])
    assert model.q_values(0).tolist() == [0.0, 0.5]
    assert model.successor_matrix()[0].tolist() == [1, 0.5, 0.125]


def test_untried_actions_and_dead_ends_lure_no_plan():
    model = from_steps(4, [(0, 1, -1.0, 1, False), (1, 0, -1.0, 2, False), (1, 1, -1.5, 3, True)], gamma=0.9)
    assert model.predict([0, 1], deterministic=True)[0].tolist() == [1, 1]
    assert model.q_values([0, 1]).argmax(axis=1).tolist() == [1, 1]


def test_new_tasks_are_solved_exactly(walk):
    env, data = walk
    model, states, transitions = (
        SR("MlpPolicy", env).learn_offline(data),
        np.arange(104),
        env.unwrapped.transition_matrix(),
    )
    matrix, noise = model.successor_matrix(), np.random.default_rng(0).normal(size=104)
    for task, rewards in [
        ({"goal": 103}, 1.0 * (states == 103)),
        ({"reward": noise.take}, noise),
        ({"reward": lambda batch: (batch == 7) - 1.0}, (states == 7) - 1.0),
        ({"observations": [3, 50, 50], "rewards": [1, 1, 2]}, (states == 3) + 1.5 * (states == 50)),
    ]:
        policy, _ = model.set_task(**task).predict(states)
        best = tabular.optimal_values(transitions, rewards, 0.99)
        np.testing.assert_allclose(tabular.policy_values(transitions, rewards, 0.99, policy), best, atol=1e-9)
        np.testing.assert_allclose(model.value(states), best, atol=1e-9)
        np.testing.assert_allclose(model.q_values(states), transitions @ best, atol=1e-9)
        np.testing.assert_allclose(model.successor_features(states) @ rewards, transitions @ best, atol=1e-9)
    assert (model.successor_matrix() == matrix).all()


def test_rewards_can_depend_on_the_action(walk):
    env, data = walk
    table = np.random.default_rng(0).normal(size=(104, 4))
    model = SR("MlpPolicy", env).learn_offline(data).set_task(transition_reward=lambda s, a, _: table[s, a])
    best = tabular.optimal_values(env.unwrapped.transition_matrix(), table, 0.99)
    np.testing.assert_allclose(model.q_values(np.arange(104)).max(axis=1), best, atol=1e-9)


@pytest.mark.parametrize("sr_method", ["closed_form", "td"])
def test_without_planning_it_takes_one_greedy_step_on_the_cached_sr(walk, sr_method):
    env, data = walk
    rewards, states = np.random.default_rng(0).normal(size=104), np.arange(104)
    model = SR("MlpPolicy", env, sr_method=sr_method).learn_offline(data, 5).set_task(reward=rewards.take)
    model.planning = False
    expected = env.unwrapped.transition_matrix() @ model.successor_matrix() @ rewards
    np.testing.assert_allclose(model.q_values(states), expected, atol=1e-9)
    np.testing.assert_allclose(model.successor_features(states) @ rewards, expected, atol=1e-9)
    np.testing.assert_allclose(expected[states, model.predict(states)[0]], expected.max(axis=1), atol=1e-9)


@pytest.mark.parametrize(
    ("env_id", "n_steps"),
    [
        ("CliffWalking", 1000),
        ("Taxi", 8000),
        ("FrozenLake-v1", 15_000),
        pytest.param("FrozenLake8x8-v1", 100_000, marks=pytest.mark.slow),
    ],
)
def test_learns_toy_text_to_within_5_percent(env_id, n_steps):
    env = gym.make(env_id)
    (transitions, rewards), starts = tabular.toy_text_model(env), env.unwrapped.initial_state_distrib
    policy, _ = SR("MlpPolicy", env, seed=0).learn(n_steps).predict(np.arange(len(starts)), deterministic=True)
    best = starts @ tabular.optimal_values(transitions, rewards, 0.99)
    assert starts @ tabular.policy_values(transitions, rewards, 0.99, policy) >= best - 0.05 * abs(best)


def test_learns_a_key_and_a_door_from_several_envs():
    def make():
        return gym.make("SR/MiniGrid-DoorKey-5x5-v0", obs_type="index")

    assert steps_to_end(SR("MlpPolicy", make_vec_env(make, 3), seed=0).learn(3000), make())


GAP_RIGHT = ".....G\n#####.\n..S..."
GAP_LEFT = ".....G\n.#####\n..S..."


class MovingWall(gym.Env):
    """Observations number every cell, walls too, so they keep their meaning when the map changes."""

    observation_space, action_space = spaces.Discrete(18), spaces.Discrete(4)

    def __init__(self, before, after, at, slip=0.0):
        self.grids = [gym.make("SR/GridWorld-v0", layout=text, slip=slip).unwrapped for text in (before, after)]
        self.at, self.n_steps = at, 0

    def reset(self, *, seed=None, options=None):
        self.grid = self.grids[self.n_steps >= self.at]
        super().reset(seed=seed)
        self.grid.np_random = self.np_random  # or the second map's slips would be unseeded
        return self.number(self.grid.reset()[0]), {}

    def step(self, action):
        self.n_steps += 1
        observation, *rest = self.grid.step(action)
        return self.number(observation), *rest

    def number(self, observation):
        return int(np.dot(self.grid.cell_of(observation), (6, 1)))


@pytest.mark.parametrize("slip", [0.0, 0.1])
@pytest.mark.parametrize(
    ("before", "after", "more_steps", "shortest"),
    [
        pytest.param(GAP_RIGHT, GAP_LEFT, 1000, 9, id="the way is blocked"),
        pytest.param(GAP_LEFT, GAP_LEFT.replace(".#####", ".####."), 5000, 5, id="a shortcut opens"),
        pytest.param(GAP_RIGHT, GAP_RIGHT.replace(".....G", "G....."), 1000, 10, id="the goal moves"),
    ],
)
def test_adapts_when_the_world_changes_during_learn(before, after, more_steps, shortest, slip):
    env = gym.wrappers.TimeLimit(MovingWall(before, after, 2000, slip), 50)
    model = SR("MlpPolicy", env, seed=0).learn(2000 + more_steps)
    assert steps_to_end(model, MovingWall(before, after, 0)) == shortest


def test_adapts_when_a_reward_moves_in_a_new_env():
    model = SR("MlpPolicy", gym.make("SR/Open4x4-v0", rewards={(0, 0): 1.0}), seed=0).learn(2000)
    with pytest.warns(UserWarning, match="differ in rewards"):
        model.set_env(gym.make("SR/Open4x4-v0", rewards={(3, 3): 1.0}))
    assert model.learn(600).value(np.arange(16)).argmax() == 15


def test_adapts_when_a_reward_changes_only_in_size():
    model = SR("MlpPolicy", gym.make("SR/Open4x4-v0", rewards={(0, 0): 5.0, (3, 3): 2.0}), seed=0, gamma=0.9).learn(
        3000
    )
    with pytest.warns(UserWarning, match="differ in rewards"):
        model.set_env(gym.make("SR/Open4x4-v0", rewards={(0, 0): 1.0, (3, 3): 2.0}))
    values = model.learn(1500).value(np.arange(16))
    assert values[15] == pytest.approx(2 / (1 - 0.9)) and values.argmax() == 15


def test_a_noisy_reward_is_not_mistaken_for_a_change():
    rng = np.random.default_rng(0)
    env = gym.make("SR/GridWorld-v0", layout="S.", rewards={(0, 1): 1.0})
    model = SR("MlpPolicy", gym.wrappers.TransformReward(env, lambda r: r * rng.exponential()), seed=0).learn(5000)
    outcomes = model.policy.counts.outcomes
    assert outcomes["count"].sum() > 4950 and model.policy.counts.changed_at == 0
    assert outcomes["count"] @ outcomes["reward"] == pytest.approx(model.replay_buffer.rewards.sum(), rel=0.01)


def test_a_chance_outcome_is_not_mistaken_for_a_change():
    model = SR("MlpPolicy", "FrozenLake-v1", seed=0).learn(10_000)
    data = model.replay_buffer
    recounted = SR("MlpPolicy", "FrozenLake-v1").learn_offline(data)
    np.testing.assert_allclose(model.successor_matrix(), recounted.successor_matrix(), atol=0.02)


def test_an_early_checkpoint_and_an_interrupted_run_know_every_step(tmp_path):
    def save_then_interrupt(names, _):
        if names["self"].num_timesteps == 500:
            names["self"].save(tmp_path / "model")
        if names["self"].num_timesteps == 600:
            raise KeyboardInterrupt
        return True

    model = SR("MlpPolicy", "SR/Walls5x5-v0", seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(5000, save_then_interrupt)
    for survivor in (model, SR.load(tmp_path / "model")):
        assert steps_to_end(survivor, gym.make("SR/Walls5x5-v0")) == 8
    assert model.policy.model.counts.sum() == 600


def test_counts_outlive_the_buffer_and_no_data_counts_twice(tmp_path):
    model = SR("MlpPolicy", make_vec_env("FrozenLake-v1", 2), seed=0).learn(1000)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    for with_buffer in (False, True):
        loaded = SR.load(tmp_path / "model", "FrozenLake-v1")
        if with_buffer:
            loaded.load_replay_buffer(tmp_path / "buffer")
        assert loaded.learn(10).policy.model.counts.sum() == 1010
    fresh = SR("MlpPolicy", "FrozenLake-v1")
    fresh.load_replay_buffer(tmp_path / "buffer")
    assert fresh.learn(10).policy.model.counts.sum() == 1010


@pytest.mark.parametrize(
    ("space", "encode"),
    [
        (spaces.Discrete(16, start=-3), lambda row, col: 4 * row + col - 3),
        (spaces.MultiDiscrete([4, 4], start=[1, 0]), lambda row, col: np.array([row + 1, col])),
        (spaces.Tuple([spaces.Discrete(4)] * 2), lambda row, col: (row, col)),
        (spaces.Box(0, 3, (2,), np.int32), lambda row, col: np.array([row, col], np.int32)),
        (spaces.Dict(a=spaces.Discrete(4), b=spaces.Discrete(4)), lambda row, col: {"a": row, "b": col}),
    ],
)
def test_every_finite_space_gives_the_same_model(space, encode):
    plain = gym.make("SR/Open4x4-v0")
    env = gym.wrappers.TransformObservation(gym.make("SR/Open4x4-v0"), lambda state: encode(*divmod(state, 4)), space)
    model, expected = (SR("MlpPolicy", world, seed=0).learn(300) for world in (env, plain))
    np.testing.assert_allclose(model.successor_matrix(), expected.successor_matrix())
    assert model.set_task(goal=encode(3, 2)).value(encode(0, 0)) == pytest.approx(0.99**5 / 0.01)


def test_a_huge_space_stays_sparse_until_something_dense_is_asked_for():
    model = from_steps(10**12, [(5, 0, 0.0, 10**11, False), (10**11, 1, 0.0, 5, False)]).set_task(goal=5)
    assert model.predict([10**11, 77], deterministic=True)[0][0] == 1
    for dense in (model.successor_matrix, lambda: model.successor_features(5), lambda: model.eigenoptions(1)):
        with pytest.raises(ValueError, match="entries"):
            dense()


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        Spaces(spaces.Discrete(3), spaces.Box(-1, 1)),
        Spaces(spaces.Box(0, 255, (36, 36, 3), np.uint8)),
    ],
)
def test_what_no_table_holds_is_refused_with_a_pointer_to_sf(env):
    with pytest.raises(ValueError, match="use SF"):
        SR("MlpPolicy", env)


def test_what_the_data_cannot_give_is_reported():
    steps = [(0, 0, 0.0, 1, True), (2, 0, 0.0, 3, False), (3, 0, 0.0, 2, False)]
    model = from_steps(5, steps)
    for task, message in [
        ({"goal": 4}, "goal 4 was never visited"),
        ({"observations": [3, 4], "rewards": [1, 5]}, "1 of the observations that pay were never visited"),
        ({"goal": 3}, "episodes terminate first"),
        ({"reward": lambda states: -1.0 - states}, "add a constant"),
    ]:
        with pytest.warns(UserWarning, match=message):
            model.set_task(**task)


def test_damaged_or_foreign_tables_are_refused():
    model = from_steps(3, [(0, 0, 0.0, 2, False)])
    with pytest.raises(ValueError, match="do not fit"):
        from_steps(2, [(0, 0, 0.0, 1, False)]).set_parameters(model.get_parameters())
    parameters = model.get_parameters()
    parameters["policy"]["tables.outcomes.next_row"] += 99
    with pytest.raises(ValueError, match="damaged"):
        model.set_parameters(parameters)
