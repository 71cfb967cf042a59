"""Files of format version 1 open whole and act as they did when `write_format_1.py` wrote them."""

import io
import json
import zipfile
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy
import torch
from small_agents import same_weights
from write_format_1 import CASES, COLUMNS, FOLDER, SETTINGS, behaviour

import sr_agents
from sr_agents import Dataset, checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*as near as it can")
every_case = pytest.mark.parametrize("name", CASES)


def recorded(name):
    return {key: np.array(values) for key, values in json.loads((FOLDER / f"{name}.json").read_text()).items()}


def assert_holds_all_of(old, new, where=""):
    if isinstance(old, dict):
        for key in old:
            assert_holds_all_of(old[key], new[key], f"{where}/{key}")
    elif isinstance(old, list | tuple):
        for place, (before, after) in enumerate(zip(old, new, strict=True)):
            assert_holds_all_of(before, after, f"{where}/{place}")
    elif isinstance(old, np.ndarray | torch.Tensor):
        np.testing.assert_array_equal(new, old, err_msg=where, strict=True)
    else:
        assert new == old, where


def contents_of_arrays(nested):
    return Counter(np.asarray(leaf).tobytes() for leaf in torch.utils._pytree.tree_leaves(nested))


def opened(name, source=None):
    case = CASES[name]
    return getattr(sr_agents, case.agent).load(source or FOLDER / name, device="cpu", **case.code)


def assert_acts_as_recorded(model, name):
    expected = recorded(name)
    for key, values in behaviour(model, expected["observations"]).items():
        # Another CPU or BLAS rounds differently.
        np.testing.assert_allclose(values, expected[key], atol=2e-3 * np.abs(expected[key]).max(), err_msg=key)


def as_written(file):
    """The format version and the contents, before any upgrade."""
    with zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read("checkpoint.json"))
        arrays = safetensors.numpy.load(archive.read("arrays.safetensors"))
    return header["format_version"], checkpoint.file._unpack(header["contents"], arrays)


@every_case
def test_a_checkpoint_acts_the_same(name):
    assert_acts_as_recorded(opened(name), name)


@every_case
def test_a_checkpoint_is_saved_again_whole_and_trains_on(name):
    opened(name).save(copy := io.BytesIO())
    (old_version, old), (new_version, new) = as_written(FOLDER / f"{name}.zip"), as_written(copy)
    assert (old_version, new_version) == (1, checkpoint.FORMAT_VERSION)
    assert_holds_all_of(checkpoint.read(FOLDER / name)["parameters"], new["parameters"])
    # Upgrades only rename an array, or double it with zeros.
    kept = contents_of_arrays(new["parameters"])
    for data, count in contents_of_arrays(old.pop("parameters")).items():
        assert kept[data] + kept[data + bytes(len(data))] >= count
    for setting in [setting for setting, value in old["arguments"].items() if value is None]:
        if setting in new["arguments"]["left_to_data"]:
            del old["arguments"][setting]  # None has become "auto"
    assert_holds_all_of(old, new)
    assert_acts_as_recorded(model := opened(name, copy), name)
    assert model.learn_offline(CASES[name].data(), 5, reset_num_timesteps=False).num_timesteps == 205
    assert not same_weights(model, opened(name)) or name == "SR"


def test_a_new_model_takes_the_parameters_of_an_old_one():
    case = CASES["FBPiSwitch-maze"]
    model = sr_agents.FBPiSwitch("MlpPolicy", case.env(), **SETTINGS["FBPiSwitch"])
    model.set_parameters(FOLDER / "FBPiSwitch-maze")
    assert model.representation == "learned"
    assert_acts_as_recorded(model, "FBPiSwitch-maze")


@pytest.mark.parametrize("name", ["SF", "SF-discrete"])
def test_a_new_sf_takes_the_gamma_and_gaps_of_an_old_one(name):
    case = CASES[name]
    model = sr_agents.SF("MlpPolicy", case.env(), **SETTINGS["SF"] | case.code)
    model.set_parameters(FOLDER / name)
    assert (model.n_atoms, model.gamma, model.gap_weight) == (1, 0.98, 0.85)
    assert_acts_as_recorded(model, name)


def test_the_dataset_gives_the_same_transitions():
    data, expected = Dataset.load(FOLDER / "dataset"), recorded("dataset")
    assert data.origin == "collected" and data.terminated.any()
    for column in COLUMNS:
        np.testing.assert_array_equal(getattr(data, column), expected[column])
