"""Losses that several models use."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from tsgen.data.batch import Batch, masked_mean


def compute_squared_error(estimate: Tensor, batch: Batch) -> Tensor:
    return masked_mean((estimate - batch.values).square(), batch.mask)


def compute_absolute_error(estimate: Tensor, batch: Batch) -> Tensor:
    return masked_mean((estimate - batch.values).abs(), batch.mask)


def compute_bce_real_loss(logits: Tensor, where: Tensor) -> Tensor:
    """Cross-entropy against the label "real". Negate the logits for the label "fake"."""
    return masked_mean(F.softplus(-logits), where)


def compute_discriminator_loss(
    discriminate: Callable[[Batch], tuple[Tensor, Tensor]], real: Batch, fake: Tensor
) -> Tensor:
    """A discriminator's loss. `discriminate` gives (B, T) logits, and the steps at which they count."""
    # Fakes take the real times and mask, or the discriminator could separate the classes by the gaps alone.
    both = real[torch.arange(len(real), device=fake.device).repeat(2)]
    logits, logit_mask = discriminate(both.with_values(torch.cat([real.values, fake])))
    return 2 * compute_bce_real_loss(torch.cat([logits[: len(real)], -logits[len(real) :]]), logit_mask)


def compute_next_step_error(predictions: Tensor, latents: Tensor, batch: Batch) -> Tensor:
    return masked_mean((predictions[:, :-1] - latents[:, 1:]).square(), batch.valid[:, 1:, None])


def compute_moment_error(fake: Tensor, real: Batch) -> Tensor:
    """(C,) errors in the mean and in the standard deviation over the batch, summed, where the real batch is observed."""
    counts = real.mask.sum(0).clamp(min=1)
    measured = counts > 1
    both = torch.stack([fake, real.values])
    means = (both * real.mask).sum(1, keepdim=True) / counts
    deviations = (((both - means) * real.mask).square().sum(1, keepdim=True) / counts + 1e-6).sqrt()
    errors = (means.diff(dim=0).abs() + deviations.diff(dim=0).abs())[0, 0]
    return (errors * measured).sum(0) / measured.sum(0).clamp(min=1)
