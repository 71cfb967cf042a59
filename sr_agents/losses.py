"""The training losses, as pure functions of tensors."""

from torch import Tensor


def advantage_weighted_loss(log_likelihood: Tensor, advantage: Tensor, temperature: float, cap: float) -> Tensor:
    """`-mean(exp(min(temperature × advantage, cap)) × log_likelihood)`, with no gradient through the weight.

    Both tensors are (n,). Peng et al. 2019.
    """
    assert log_likelihood.shape == advantage.shape and advantage.ndim == 1
    return -((temperature * advantage.detach()).clamp(max=cap).exp() * log_likelihood).mean()
