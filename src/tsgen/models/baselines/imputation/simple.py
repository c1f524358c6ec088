"""Imputers that need no training."""

import torch
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.models.base import Imputer
from tsgen.models.protocols import Capability


class Interpolator(Imputer):
    capabilities = Capability.INTERPOLATES


class ZeroImputer(Interpolator):
    """Imputes zero in the data's original units. Zero in standard units would be the mean."""

    def estimate(self, batch: Batch) -> Tensor:
        zero = self.schema.standardize_values(0 * self.schema.per_channel("mean"))
        return torch.from_numpy(zero).to(batch.values).expand_as(batch.values)


class MeanImputer(Interpolator):
    def estimate(self, batch: Batch) -> Tensor:
        return torch.zeros_like(batch.values)


class ForwardFillImputer(Interpolator):
    """Carries the last observation forward, and imputes the mean before the first."""

    def estimate(self, batch: Batch) -> Tensor:
        return NearestObservations.from_batch(batch).before


class LinearImputer(Interpolator):
    def estimate(self, batch: Batch) -> Tensor:
        return NearestObservations.from_batch(batch).interpolate_linearly()
