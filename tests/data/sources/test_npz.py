"""Logs under the names that other programs give their arrays."""

import io

import numpy as np
import ogbench
import pytest

from sr_agents import Dataset

#: Three episodes. The first is cut short, the second terminates, and the third is cut short.
LOG = {"observations": np.float32([0, 1, 2, 10, 11, 20, 21, 22, 23])[:, None], "actions": np.ones((9, 1))}
REWARDS, FELL, CUT = np.arange(9.0), np.arange(9) == 4, np.isin(np.arange(9), [2, 8])
TRANSITIONS = [(1, 0, False), (2, 1, False), (11, 3, False), (11, 4, True), *((21 + i, 5 + i, False) for i in range(3))]


def transitions(data):
    return list(zip(data.next_observations[:, 0], data.rewards, data.terminated, strict=True))


@pytest.mark.parametrize(
    "arrays",
    [
        {"Rewards": REWARDS, "Terminated": FELL, "Truncated": CUT},
        {"r": REWARDS, "terminateds": FELL, "time_outs": CUT},
        {"rew": REWARDS, "is_terminal": FELL, "d": FELL | CUT},
        {"reward": REWARDS, "terminals": FELL, "dones": FELL | CUT},
        {"reward": REWARDS, "done": FELL | CUT, "truncateds": CUT},
        {"reward": REWARDS, "terminals": FELL, "episode_starts": np.roll(FELL | CUT, 1)},
        {"reward": REWARDS, "terminated": FELL, "episode_id": np.repeat([7, 3, 5], [3, 2, 4])},
        {"rwd": REWARDS, "terminated": FELL, "ep_id": np.repeat([1.7e9, 1.7e9 + 1, 1.7e9 + 2], [3, 2, 4])},
        {"r_t": REWARDS, "terminated": FELL, "rollout_id": np.repeat(["b", "a", "c"], [3, 2, 4]), "episodes": 3},
        {"reward": REWARDS, "terminals": FELL, "infos/TimeLimit.truncated": CUT, "masks": np.ones((9, 4))},
        {"reward": REWARDS, "masks": 1.0 - FELL, "dones": FELL | CUT},
        {"reward": REWARDS, "terminals": FELL, "timeouts": CUT, "end_effector": REWARDS / 7, "qpos": REWARDS},
    ],
    ids=lambda arrays: "+".join(arrays),
)
def test_other_names_give_the_same_transitions(arrays):
    assert transitions(Dataset.from_arrays(**LOG, **arrays)) == TRANSITIONS


@pytest.mark.parametrize(
    "key",
    [
        "reward_ctrl",
        "notdone",
        "episode_returns",
        "discounts",
        "was_reset",
        "r",
        "is_last",
        "game_over",
        "path_lengths",
    ],
)
def test_a_name_that_only_suggests_ends_or_rewards_is_refused(key):
    with pytest.raises(ValueError, match=f"'{key}'"):
        Dataset.from_arrays(**LOG, rewards=REWARDS, terminals=FELL, timeouts=CUT, **{key: 1 - FELL})


def test_episodes_that_pile_up_at_one_length_are_time_outs():
    lengths = [9, 4, 9, 9, 6, 9]
    ends = np.isin(np.arange(1, 47), np.cumsum(lengths))
    steps = np.arange(46.0)[:, None]
    with pytest.warns(UserWarning, match="read as time-outs"):
        data = Dataset.from_arrays(observations=steps, actions=steps, rewards=np.ones(46), terminals=ends)
    assert data.observations[data.terminated, 0].tolist() == [12, 36]


@pytest.mark.parametrize("compact", [False, True])
def test_ogbenchs_dicts_keep_each_transition_and_pay_on_arrival(compact, tmp_path):
    np.savez(tmp_path / "log.npz", **LOG, terminals=FELL | CUT)
    arrays = ogbench.load_dataset(str(tmp_path / "log.npz"), compact_dataset=compact)
    assert Dataset.from_arrays(**arrays).next_observations[:, 0].tolist() == [1, 2, 11, 21, 22, 23]
    away = np.float32(arrays["observations"][:, 0] != 21)
    data = Dataset.from_arrays(**arrays, rewards=-away, masks=away)
    assert data.next_observations[data.rewards == 0, 0].tolist() == [21] and not data.terminated.any()


@pytest.mark.parametrize(("name", "way_in"), [("d4rl.hdf5", "h5py"), ("buffer.pkl", "from_replay_buffer")])
def test_another_format_is_told_its_way_in(name, way_in, tmp_path):
    (tmp_path / name).write_bytes(b"\x80\x05 no zip")
    with pytest.raises(ValueError, match=way_in):
        Dataset.load(tmp_path / name)


def test_a_dataset_goes_through_an_open_file():
    Dataset.from_arrays(**LOG, rewards=REWARDS, terminals=FELL, timeouts=CUT).save(file := io.BytesIO())
    assert transitions(Dataset.load(file)) == TRANSITIONS


def test_numbers_that_float32_blurs_get_a_warning():
    times = 1.8e9 + np.arange(100.0)[:, None]
    with pytest.warns(UserWarning, match="Entry 0 varies too little"):
        Dataset.from_arrays(observations=times, actions=np.ones((100, 1)), terminals=np.zeros(100))
