import pytest
import torch
from gymnasium import spaces
from torch import nn

from sr_agents.data.codec import ActionCodec
from sr_agents.networks.critics import Critic
from sr_agents.networks.threads import threads_for


@pytest.mark.parametrize("batch_norm", [False, True])
def test_the_members_of_an_ensemble_share_no_weight(batch_norm):
    torch.manual_seed(0)
    critic = Critic(3, 5, ActionCodec(spaces.Box(-1, 1, (2,))), [8, 8], nn.Tanh, 2, batch_norm)
    outputs = critic(torch.randn(16, 3), torch.randn(16, 2), fits_batch=True)
    first, second = (
        torch.autograd.grad(outputs[:, member].square().sum(), critic.parameters(), retain_graph=True)
        for member in range(2)
    )
    for one, other in zip(first, second, strict=True):
        assert ((one != 0) ^ (other != 0)).all()


@pytest.mark.parametrize(("network", "threads"), [(nn.Linear(256, 256), 1), (nn.Linear(512, 512), 2)])
def test_only_large_networks_train_on_several_threads(network, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threads_for(network):
        during = torch.get_num_threads()
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert (during, after) == (threads, 2)
