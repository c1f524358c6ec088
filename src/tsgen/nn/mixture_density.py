"""A mixture of Gaussians over the next step, for the models that generate one step at a time (Graves 2013)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tsgen.data.batch import Batch, masked_mean
from tsgen.data.interpolation import NearestObservations

COMPONENTS = 12
MIN_STD = 1e-3


def count_mixture_outputs(channels: int) -> int:
    return COMPONENTS * (1 + 3 * channels)


def get_previous_values(batch: Batch) -> Tensor:
    """(B, T, C + 1): what is known before each step. The last feature marks the first step."""
    first = torch.zeros_like(batch.times[..., None])
    first[:, 0].fill_(1)
    return torch.cat([NearestObservations.from_batch(batch).before, first], -1)


def _split_mixture_parameters(outputs: Tensor, previous: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shift, forget, spread = outputs[..., COMPONENTS:].unflatten(-1, (COMPONENTS, -1)).chunk(3, -1)
    # A mean starts from the previous value, so that the network learns only the increment.
    means = shift + (1 - 0.1 * forget) * previous[..., None, :-1]
    return outputs[..., :COMPONENTS].log_softmax(-1), means, MIN_STD + F.softplus(2 * spread - 1)


def compute_mixture_loss(outputs: Tensor, previous: Tensor, batch: Batch) -> Tensor:
    """The negative log-likelihood of each observed value."""
    log_weights, means, spreads = _split_mixture_parameters(outputs, previous)
    cells = (
        ((batch.values[..., None, :] - means) / spreads).square() / 2
        + spreads.log()
        + math.log(2 * math.pi) / 2
    )
    steps = -(log_weights - (cells * batch.mask[..., None, :]).sum(-1)).logsumexp(-1)
    return masked_mean(steps, batch.valid) / batch.values.shape[-1]


def sample_mixture(outputs: Tensor, previous: Tensor) -> Tensor:
    log_weights, means, spreads = _split_mixture_parameters(outputs, previous)
    chosen = F.gumbel_softmax(log_weights, hard=True)[..., None]
    return (chosen * (means + spreads * torch.randn_like(means))).sum(-2)
