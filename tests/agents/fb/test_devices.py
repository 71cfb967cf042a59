"""Device placement, with no GPU. Torch's meta device refuses both a CPU operand and any read by the host."""

from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_leaves

from sr_agents import FB, Dataset, FBPiSwitch
from sr_agents.data.batches import Sampler

SMALL = {"latent_dim": 4, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
META = torch.device("meta")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.parametrize(("agent", "settings"), [(FB, {}), (FBPiSwitch, {}), (FBPiSwitch, {"preset": "paper"})])
def test_sampling_and_updates_stay_on_the_device_and_never_wait_for_it(agent, settings, env, monkeypatch):
    model = agent("MlpPolicy", env, **SMALL | settings)
    data = Dataset.collect(env, 100, seed=0)
    policy, learner = model._build(replace(model.blueprint, device=META))
    learner.offline = True
    learner.fit(data, model.rng)
    monkeypatch.setattr(learner, "fit_whitener", lambda: None)  # once a run, before the first update
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: None)  # there is no fused kernel for this device
    sampler = Sampler(data, model.blueprint.actions, model.generator)
    sampler.device, sampler._centre, sampler._half_range = META, sampler._centre.to(META), sampler._half_range.to(META)
    sampler.generator = None  # this device has no generator of its own
    for phase in learner.phases:
        batch = phase.sample(sampler)
        assert all(part.device == META for part in [*tree_leaves(batch), *phase.update(batch).values()])
    assert all(weight.grad.device == META for weight in learner.descents["measure"].weights)
    assert all(part.device == META for part in [*policy.buffers(), *learner.target.network.state_dict().values()])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("agent", [FB, FBPiSwitch])
def test_cuda_falls_back_with_a_warning(agent, tmp_path):
    with pytest.warns(UserWarning, match="runs on the CPU"):
        model = agent("MlpPolicy", "Pendulum-v1", device="cuda", **SMALL)
    model.learn_offline(Dataset.collect("Pendulum-v1", 100, seed=0), 4).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert agent.load(tmp_path / "model", device="cuda").value([1, 0, 0]) == model.value([1, 0, 0])
