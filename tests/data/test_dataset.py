import gymnasium as gym
import numpy as np
import pytest
import torch
from ogbench.utils import load_dataset
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import Dataset
from sr_agents.common import files
from sr_agents.data.batches import Sampler
from sr_agents.data.codec import ActionCodec, ObservationCodec


def transitions(data):
    order = data.time_order()
    columns = (data.observations, data.actions, data.rewards, data.next_observations, data.terminated)
    return [tuple(np.asarray(column[i]).tolist() for column in columns) for i in order]


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


D4RL = {
    "observations": np.arange(6, dtype=np.float32)[:, None],
    "actions": np.arange(6, dtype=np.float32)[:, None] / 8,
    "rewards": np.array([1, 2, 3, 4, 5, 6], np.float32),
    "terminals": np.array([0, 0, 0, 0, 1, 0], bool),
    "timeouts": np.array([0, 0, 1, 0, 0, 1], bool),
}
D4RL_TRANSITIONS = [
    ([0], [0], 1, [1], False),
    ([1], [0.125], 2, [2], False),
    ([3], [0.375], 4, [4], False),
    ([4], [0.5], 5, [4], True),
]


def test_an_ogbench_file_gives_what_ogbench_reads(tmp_path):
    rng = np.random.default_rng(0)
    terminals = np.isin(np.arange(12), [3, 4, 11])
    path = saved(tmp_path, observations=rng.random((12, 2)), actions=rng.random((12, 2)), terminals=terminals)
    ours, theirs = Dataset.load(path), load_dataset(path)
    assert len(ours) == 9 and not ours.terminated.any()
    for name in ("observations", "actions", "next_observations"):
        np.testing.assert_array_equal(getattr(ours, name), theirs[name])


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"observations": D4RL["observations"].astype(float), "rewards": D4RL["rewards"].astype(float)},
        {"terminals": D4RL["terminals"].astype(float), "timeouts": D4RL["timeouts"].astype(np.int8)},
        {"rewards": D4RL["rewards"][:, None], "terminals": D4RL["terminals"][:, None]},
        {"infos/qpos": np.zeros(3), "notes": np.array([{"any": "object"}])},
    ],
)
def test_d4rl_files_as_people_have_them(tmp_path, change):
    assert transitions(Dataset.load(saved(tmp_path, **D4RL | change))) == D4RL_TRANSITIONS


@pytest.mark.parametrize("seed", range(30))
def test_random_episodes_survive_any_way_of_writing_them(seed, tmp_path):
    rng, expected, ends = np.random.default_rng(seed), [], []
    for length in rng.integers(1, 5, size=rng.integers(1, 7)):
        states, terminates = (rng.integers(2**20, size=(length + 1, 2)) / 8).tolist(), bool(rng.integers(2))
        for step in range(length):
            ends.append(step == length - 1)
            action, reward = rng.integers(-8, 8, size=2) / 8
            expected.append((states[step], [action], reward, states[step + 1], terminates and ends[-1]))
    names = ("observations", "actions", "rewards", "next_observations", "terminals")
    arrays = dict(zip(names, map(np.array, zip(*expected, strict=True)), strict=True))
    arrays["timeouts"] = ends & ~arrays["terminals"]
    for name, values in arrays.items():
        dtype = rng.choice(["bool", "uint8", "int64", "float32"] if values.dtype == bool else ["<f4", "<f8", ">f8"])
        shaped = values[:, None] if values.ndim == 1 and rng.integers(2) else values
        arrays[name] = shaped.astype(dtype, order=rng.choice(["C", "F"]))
    (np.savez_compressed if seed % 2 else np.savez)(tmp_path / "theirs.npz", **arrays, notes=np.zeros(3))
    data = Dataset.load(tmp_path / "theirs.npz")
    assert transitions(data) == expected and data.last.tolist() == np.flatnonzero(ends).tolist()
    data.save(tmp_path / "ours")
    assert transitions(Dataset.load(tmp_path / "ours")) == expected


def test_next_observations_keep_every_row_and_show_unflagged_episode_ends():
    data = Dataset.from_arrays(
        observations=[0, 1, 5, 6],
        next_observations=[1, 2, 6, 7],
        actions=[0] * 4,
        rewards=[0, 0, 0, 1],
        terminals=[0, 0, 0, 1],
    )
    assert data.next_observations.tolist() == [1, 2, 6, 7] and data.episode.tolist() == [0, 0, 1, 1]
    assert data.terminated.tolist() == [False, False, False, True]


def test_terminals_that_look_like_a_time_limit_are_ambiguous(tmp_path):
    arrays = {name: D4RL[name] for name in ("observations", "actions", "rewards")}
    path = saved(tmp_path, **arrays, terminals=[0, 0, 1, 0, 0, 1])
    with pytest.raises(ValueError, match=r"ambiguous.*terminals_mean"):
        Dataset.load(path)
    assert Dataset.load(path, terminals_mean="termination").terminated.sum() == 2
    assert Dataset.load(path, terminals_mean="timeout").observations.ravel().tolist() == [0, 1, 3, 4]


def episodes_lasting(lengths):
    steps = np.arange(sum(lengths))
    return {
        "observations": steps,
        "actions": steps,
        "rewards": steps,
        "terminals": np.isin(steps + 1, np.cumsum(lengths)),
    }


@pytest.mark.filterwarnings("error")
def test_terminals_that_pile_up_at_one_length_get_a_warning():
    with pytest.warns(UserWarning, match="ambiguous.*4 of 7 episodes end at step 20"):
        assert Dataset.from_arrays(**episodes_lasting([20, 5, 20, 11, 20, 19, 20])).terminated.sum() == 3
    Dataset.from_arrays(**episodes_lasting([20, 5, 20, 11, 20, 19, 20]), terminals_mean="termination")
    Dataset.from_arrays(**episodes_lasting(np.random.default_rng(0).geometric(0.1, 500)))


@pytest.mark.parametrize(
    ("name", "other"), [("rewards", "reward"), ("timeouts", "truncations"), ("terminals", "terminated")]
)
def test_an_array_under_a_common_other_name_is_read(tmp_path, name, other):
    data = Dataset.load(saved(tmp_path, **{other if key == name else key: values for key, values in D4RL.items()}))
    for column in ("observations", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(data, column), getattr(Dataset.from_arrays(**D4RL), column))


def test_done_flags_and_rival_names_are_refused():
    rest = {key: values for key, values in D4RL.items() if key != "terminals"}
    with pytest.raises(ValueError, match="'dones' is ambiguous"):
        Dataset.from_arrays(**rest | {"timeouts": None}, dones=D4RL["terminals"])
    with pytest.raises(ValueError, match="Either of 'terminal' and 'terminated'"):
        Dataset.from_arrays(**rest, terminal=D4RL["terminals"], terminated=~D4RL["terminals"])


def test_odd_but_clear_arrays():
    assert Dataset.from_arrays(**D4RL, next_observations=None, origin=np.zeros((6, 2))).label == "file"
    data = Dataset.from_arrays(observations=[0, 1], next_observations=[1, 1.5], actions=[0.5, -1], terminals=[0, 1])
    number = gym.spaces.Box(-2, 2, (1,))
    fitted = data.fitted_to(ObservationCodec(number), ActionCodec(number))
    assert transitions(fitted) == [([0], [0.5], 0, [1], False), ([1], [-1], 0, [1.5], False)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": np.zeros(5)}, "differ in length"),
        ({"observations": np.full((6, 1), np.nan)}, "observations hold NaN"),
        ({"rewards": np.full(6, np.inf)}, "rewards hold NaN"),
        ({"rewards": np.zeros((6, 2))}, "one number for each step"),
        ({"terminals": np.arange(6)}, "only 0 and 1"),
        ({"actions": np.array(list("abcdef"))}, "array of numbers"),
        ({"observations": D4RL["observations"].astype(object)}, "'observations' must be an array of numbers"),
        ({"next_observations": np.zeros((6, 1), [("x", "f4")])}, "different keys"),
        ({"timeouts": np.ones(6), "terminals": np.zeros(6)}, "no transition"),
        ({"format_version": 99}, "upgrade"),
    ],
)
def test_bad_arrays_name_the_file_and_the_cause(tmp_path, change, cause):
    with pytest.raises(ValueError, match=rf"data\.npz.*{cause}"):
        Dataset.load(saved(tmp_path, **D4RL | change))


def test_broken_files_name_the_file_and_the_cause(tmp_path, monkeypatch):
    path = saved(tmp_path, **D4RL)
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"observations,actions\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"data\.npz is empty, cut short or not an"):
            Dataset.load(path)
    with pytest.raises(ValueError, match=r"needs the arrays.*actions"):
        Dataset.load(saved(tmp_path, observations=np.zeros(3)))
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        Dataset.load(saved(tmp_path, **D4RL))


@pytest.mark.parametrize("seed", range(8))
def test_appends_from_several_envs_match_a_plain_list(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n_envs, capacity = int(rng.integers(1, 4)), 40 if seed % 2 else None
    data, log, labels = Dataset(capacity=capacity), [], iter(range(10_000))
    current = np.array([next(labels) for _ in range(n_envs)])
    for _ in range(60):
        arrived, ended = np.array([next(labels) for _ in range(n_envs)]), rng.random(n_envs) < 0.2
        step = (
            current,
            rng.integers(3, size=n_envs),
            rng.integers(5, size=n_envs),
            arrived,
            ended & (arrived % 2 == 0),
        )
        data.append(*step, ended)
        log += zip(*(column.tolist() for column in step), strict=True)
        current = np.where(ended, [next(labels) for _ in range(n_envs)], arrived)
        if rng.random() < 0.3:
            assert data.observations[-1] == log[-1][0]
    found = transitions(data)
    assert len(data) <= (capacity or np.inf) and sorted(found) == sorted(log[data.n_dropped :])

    successor = {row[0]: row[3] for row in log}
    sampler = Sampler(data, ActionCodec(gym.spaces.Discrete(3)), torch.Generator().manual_seed(0))
    index = sampler.indices(200)
    for steps in (1, 3, 100):
        expected = sampler.observations(index).tolist()
        for _ in range(steps):
            expected = [successor.get(state, state) for state in expected]
        assert sampler.next_observations(sampler.ahead(index, steps)).tolist() == expected

    data.save(tmp_path / "data")
    assert transitions(Dataset.load(tmp_path / "data")) == found


def test_dict_and_uint8_observations_survive_a_file(tmp_path):
    observations = {"pixels": np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3), "speed": np.ones((3, 1))}
    Dataset.from_arrays(observations=observations, actions=[0, 1, 0], terminals=[0, 0, 1]).save(tmp_path / "data.npz")
    pixels = Dataset.load(tmp_path / "data.npz").next_observations["pixels"]
    assert pixels.dtype == np.uint8 and np.array_equal(pixels, observations["pixels"][1:])


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    data = Dataset.from_arrays(**D4RL)
    data.save(tmp_path / "data.npz")

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        data.save(tmp_path / "data.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]
    assert transitions(Dataset.load(tmp_path / "data.npz")) == D4RL_TRANSITIONS


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("kind", ["random", "function", "model"])
def test_collected_transitions_are_the_envs_own(vectorised, kind):
    def make():
        return gym.make("SR/Walls5x5-v0", max_episode_steps=60)

    def collect(seed):
        policy = {"random": None, "function": lambda state: state % 4, "model": DQN("MlpPolicy", make(), seed=0)}[kind]
        return Dataset.collect(make_vec_env(make, 2) if vectorised else make(), 1000, policy, seed)

    data, grid = collect(0), make().unwrapped
    assert len(data) == 1000 and transitions(data) == transitions(collect(0))
    assert grid.transition_matrix()[data.observations, data.actions, data.next_observations].all()
    np.testing.assert_array_equal(data.terminated, grid.terminal[data.next_observations])
    np.testing.assert_array_equal(data.rewards, grid.reward_function(data.next_observations))
    if kind == "function":
        np.testing.assert_array_equal(data.actions, data.observations % 4)
    if kind == "random":
        assert data.terminated.any() and transitions(data) != transitions(collect(1))


def test_collect_takes_numbers_as_scripts_write_them():
    expected = transitions(Dataset.collect("SR/Open4x4-v0", 100, seed=1))
    assert transitions(Dataset.collect("SR/Open4x4-v0", 1e2, seed=np.int64(1))) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": -1}, "seed must be"),
        ({"env": None}, "env must be a Gymnasium env"),
        ({"policy": lambda _: 1.7}, "policy's action holds values outside"),
        ({"policy": lambda _: (1, None)}, "policy's action must be numbers"),
        ({"env": "Pendulum-v1", "policy": lambda _: 1.0}, r"policy's action has shape \(\)"),
    ],
)
def test_collect_names_what_is_wrong(change, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset.collect(**{"env": "SR/Open4x4-v0", "n_steps": 10} | change)


def test_appending_to_a_fitted_dataset_leaves_the_original_alone():
    env = gym.make("SR/FourRooms-v0")
    data = Dataset.collect(env, 50, seed=0)
    before = transitions(data)
    fitted = data.fitted_to(ObservationCodec(env.observation_space), ActionCodec(env.action_space))
    fitted.append(*(np.array([value]) for value in (3, 1, 0.5, 4, False, False)))
    assert transitions(fitted) == [*before, (3, 1, 0.5, 4, False)] and transitions(data) == before


def test_actions_in_other_units_do_not_fit():
    env = gym.make("Pendulum-v1")
    data = Dataset.from_arrays(observations=np.zeros((4, 3)), actions=np.full((4, 1), 90.0), terminals=[0, 0, 0, 1])
    with pytest.raises(ValueError, match=r"does not fit.*actions run from 90"):
        data.fitted_to(ObservationCodec(env.observation_space), ActionCodec(env.action_space))
