import json
import zipfile

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

from sr_agents import SR, ChainSwitch, Dataset, checkpoint
from sr_agents.data.codec import as_stored

SPACES = [
    spaces.Box(np.array([-np.inf, 0]), np.array([1, np.inf]), dtype=np.float64),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Box(0, 1, ()),
    spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(2)]),
    spaces.Dict(a=spaces.MultiBinary(3), b=spaces.MultiBinary([2, 2])),
]


def random_tree(rng, depth=3):
    match rng.integers(9 if depth else 6):
        case 0:
            return [None, True, "$array", "é/\n", 2**100, -0.5][rng.integers(6)]
        case 1 | 2:
            dtype = rng.choice(["float32", "float64", "int64", "uint8", "bool"])
            return np.asarray(10 * rng.random(rng.integers(4, size=rng.integers(3)))).astype(dtype).T
        case 3:
            return torch.tensor(rng.random(3), dtype=torch.float32)
        case 4:
            return SPACES[rng.integers(len(SPACES))]
        case 5:
            return as_stored({"x": rng.random((2, 3)), "y": np.arange(2, dtype=np.uint8)})
        case 6:
            return {key: random_tree(rng, depth - 1) for key in [0, "0", "a", "$tuple"][rng.integers(3) :]}
        case kind:
            return (list if kind == 7 else tuple)(random_tree(rng, depth - 1) for _ in range(rng.integers(4)))


def same(first, second):
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same, first, second, strict=True))
    if isinstance(first, np.ndarray | torch.Tensor):
        return first.dtype == second.dtype and first.shape == second.shape and bool((first == second).all())
    return first == second


def test_any_tree_comes_back_the_same(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(150):
        contents = {"tree": random_tree(rng)}
        checkpoint.write(tmp_path / "file", contents)
        assert same(checkpoint.read(tmp_path / "file"), contents)


@pytest.fixture
def model():
    data = Dataset.collect("SR/Open4x4-v0", 300, seed=0)
    return ChainSwitch("MlpPolicy", "SR/Open4x4-v0", seed=0).learn_offline(data, 1).set_task(goal=3)


def test_a_checkpoint_is_only_json_and_safetensors(model, tmp_path):
    model.save(tmp_path / "new folder" / "model")
    with zipfile.ZipFile(tmp_path / "new folder" / "model.zip") as archive:
        assert archive.namelist() == ["checkpoint.json", "arrays.safetensors"]
        assert json.loads(archive.read("checkpoint.json"))["format_version"] == 5


def test_a_failed_save_leaves_the_old_checkpoint(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")

    def fill_the_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.set_task(goal=9).save(tmp_path / "model")
    assert ChainSwitch.load(tmp_path / "model").task.goal.tolist() == [3]
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]


def test_wrong_files_are_named_with_their_cause(model, tmp_path, monkeypatch):
    path = tmp_path / "model.zip"
    model.save(path)
    with pytest.raises(ValueError, match=r"use ChainSwitch\.load"):
        SR.load(path)
    with pytest.raises(ValueError, match="do not fit this model"):
        ChainSwitch.load(path, policy_kwargs={"net_arch": [5]})
    for content in (path.read_bytes()[:1000], b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.zip is cut short"):
            ChainSwitch.load(path)
    DQN("MlpPolicy", "CartPole-v1").save(path)
    with pytest.raises(ValueError, match="not an sr-agents checkpoint"):
        ChainSwitch.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.file, "FORMAT_VERSION", checkpoint.FORMAT_VERSION + 1)
        model.save(path)
    with pytest.raises(ValueError, match="format 6, newer"):
        ChainSwitch.load(path)
