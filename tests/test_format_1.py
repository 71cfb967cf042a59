"""Files of format version 1 open whole and act as they did when `write_format_1.py` wrote them."""

import io
import json

import numpy as np
import pytest
import torch
from small_agents import every_agent
from write_format_1 import COLUMNS, FOLDER, behaviour, data_of

import sr_agents
from sr_agents import Dataset, checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*as near as it can")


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


@every_agent
def test_a_checkpoint_acts_the_same(name):
    model, expected = getattr(sr_agents, name).load(FOLDER / name, device="cpu"), recorded(name)
    for key, values in behaviour(model, expected["observations"]).items():
        # Another CPU or BLAS rounds differently.
        np.testing.assert_allclose(values, expected[key], atol=2e-3 * np.abs(expected[key]).max(), err_msg=key)


@every_agent
def test_a_checkpoint_opens_whole_and_trains_on(name):
    model, copy = getattr(sr_agents, name).load(FOLDER / name, device="cpu"), io.BytesIO()
    model.save(copy)
    assert_holds_all_of(checkpoint.read(FOLDER / name), checkpoint.read(copy))
    assert model.learn_offline(data_of(name), 5, reset_num_timesteps=False).num_timesteps == 205


def test_the_dataset_gives_the_same_transitions():
    data, expected = Dataset.load(FOLDER / "dataset"), recorded("dataset")
    assert data.origin == "collected" and data.terminated.any()
    for column in COLUMNS:
        np.testing.assert_array_equal(getattr(data, column), expected[column])
