"""The validation errors by which a checkpoint is selected. None of them is a reported score."""

import torch
from torch import Tensor

from tsgen.data.batch import Batch, masked_mean
from tsgen.models.base import Generator, Imputer
from tsgen.models.neural_imputer import NeuralImputer

SAMPLES_PER_WINDOW = 4


def compute_imputation_error(model: Imputer, inputs: Batch, target: Batch) -> Tensor:
    """Return the mean loss on the cells of `target`, which are held out of `inputs`."""
    target = target.to(model.device)
    residuals = model.impute(inputs.to(model.device))[0] - target.values
    losses = model.compute_cell_losses(residuals) if isinstance(model, NeuralImputer) else residuals.abs()
    return masked_mean(losses, target.mask)


def compute_generation_error(model: Generator, real: Batch) -> Tensor:
    """Return the energy distance between the `real` windows and samples with the same times and gaps."""
    real = real.to(model.device)
    samples = [model.sample(real.make_template()) * real.mask for _ in range(SAMPLES_PER_WINDOW)]
    return compute_energy_distance(real.values.flatten(1), torch.cat(samples).flatten(1))


def compute_energy_distance(x: Tensor, y: Tensor) -> Tensor:
    """Return 2 E|x - y| - E|x - x'| - E|y - y'| over the rows (Székely and Rizzo 2013), with the RMS norm."""
    between, within_x, within_y = (torch.cdist(a, b).mean() for a, b in ((x, y), (x, x), (y, y)))
    return (2 * between - within_x - within_y) / x.shape[1] ** 0.5
