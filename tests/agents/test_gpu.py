"""Every agent on a real GPU, against the same model on the CPU. These are skipped where there is none."""

import numpy as np
import pytest
import torch
from small_agents import AGENTS, DEEP_AGENTS, build, grid, pendulum

import sr_agents
from sr_agents import Dataset

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # so little training leaves goals out of reach
]

ENVS = {"index": grid, "pendulum": pendulum, "image": lambda: grid("image"), "cart": lambda: "CartPole-v1"}
CASES = [
    *((name, "index", {}) for name in AGENTS),
    *((name, env, {}) for name in DEEP_AGENTS for env in ("pendulum", "cart")),
    *((name, "image", {"policy": "CnnPolicy"}) for name in DEEP_AGENTS),
    *((name, "index", {"representation": "learned"}) for name in ("FB", "FBPiSwitch")),
    ("FBPiSwitch", "pendulum", {"representation": "cells"}),
    ("SF", "pendulum", {"n_critics": 2, "n_atoms": 51, "batch_norm": True}),
    ("FBPiSwitch", "pendulum", {"preset": "paper"}),
]


@pytest.mark.parametrize(("name", "env", "settings"), CASES, ids=str)
def test_a_model_trained_on_a_gpu_has_the_same_values_on_the_cpu(name, env, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = Dataset.collect(ENVS[env](), 600, seed=0)
    model = build(name, ENVS[env](), device="cuda", **settings).learn_offline(data, 40).learn(120)
    assert all(weight.is_cuda for weight in model.policy.parameters())
    states = data.states[:40]
    for task in ({"goal": states[5]}, {"reward": lambda batch: batch.reshape(len(batch), -1).sum(1) % 3}):
        model.set_task(**task).save(tmp_path / "model")
        for device in ("cpu", "cuda"):
            loaded = getattr(sr_agents, name).load(tmp_path / "model", device=device)
            values = model.value(states)
            np.testing.assert_allclose(loaded.value(states), values, atol=0.02 * np.abs(values).max())
            assert model.action_space.contains(loaded.predict(states[0])[0][()])
    loaded.learn_offline(data, 10)
    assert loaded.num_timesteps == 10
