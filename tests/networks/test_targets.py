import torch
from torch import nn

from sr_agents.networks import TargetNetwork


def test_weights_follow_slowly_and_buffers_at_once():
    network = nn.BatchNorm1d(1)
    target = TargetNetwork(network)
    network.weight.data += 4
    network.running_mean += 4
    for expected in (1, 2, 2, 2.75):
        target.update(tau=0.25, interval=2)
        assert target.network.weight == torch.tensor(expected)
    assert target.network.running_mean == 4
