"""`gapfill` as the last expert. The import takes seconds, so only a model that uses it imports this module.

The network was trained on every cell that the gate trains on, so the gate would overweight it. Its blend
weights are fitted on cells held out from both.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.gapfill.model import GapFill
from tsgen.models.inference.window_imputation import impute_series

BLEND_WEIGHTS = np.linspace(0, 1, 11)
MAX_NEAR_DISTANCE = 2  # steps from an observation, within which the network is most accurate
PRIOR_CELLS = 500  # weight of the estimate pooled over channels, in cells
MIN_RELATIVE_GAIN = 0.005


@dataclass(frozen=True)
class NeuralExpert:
    network: GapFill
    weights: Array  # (C, 2) of the network's prediction, near to and far from an observation

    def predict(self, series: Series) -> Array:
        """(R, C) in data units."""
        return impute_series(self.network, series, across_windows=True)

    def blend_estimates(
        self, estimates: Array, predictions: Array, channels: Array, distances: Array
    ) -> Array:
        return estimates + self.weights[channels, (distances > MAX_NEAR_DISTANCE).astype(int)] * (
            predictions - estimates
        )

    def fit_blend_weights(
        self, estimates: Array, predictions: Array, channels: Array, distances: Array, targets: Array
    ) -> NeuralExpert | None:
        """Return a copy with the best weights on these held-out cells, or None if the gain is too small."""
        schema, is_far = self.network.schema, distances > MAX_NEAR_DISTANCE
        is_squared = (schema.per_channel("kind") == "categorical")[channels]
        scales = np.where(is_squared, 1, schema.per_channel("scale")[channels])

        def compute_losses(candidates: Array) -> Array:
            return np.abs((candidates - targets) / scales) ** (1 + is_squared)

        groups, shape = 2 * channels + is_far, (schema.width, 2)
        totals = np.stack(
            [
                np.bincount(
                    groups, compute_losses(estimates + weight * (predictions - estimates)), 2 * schema.width
                )
                for weight in BLEND_WEIGHTS
            ]
        ).reshape(-1, *shape)
        counts = np.bincount(groups, minlength=2 * schema.width).reshape(shape)
        per_channel, pooled = BLEND_WEIGHTS[totals.argmin(0)], BLEND_WEIGHTS[totals.sum(1).argmin(0)]
        tuned = NeuralExpert(
            self.network, (counts * per_channel + PRIOR_CELLS * pooled) / (counts + PRIOR_CELLS)
        )
        is_improvement = (
            compute_losses(tuned.blend_estimates(estimates, predictions, channels, distances)).sum()
            < (1 - MIN_RELATIVE_GAIN) * totals[0].sum()
        )
        return tuned if is_improvement else None

    def to_arrays(self) -> dict[str, Array]:
        settings = np.frombuffer(self.network.settings.model_dump_json().encode(), np.uint8)
        return {"settings": settings, "weights": self.weights, **self.network.to_arrays()}

    @classmethod
    def restore(cls, schema: Schema, arrays: Mapping[str, Array]) -> NeuralExpert:
        network_arrays = dict(arrays)
        settings = json.loads(network_arrays.pop("settings").tobytes())
        weights = network_arrays.pop("weights")
        return cls(GapFill.restore(schema, settings, network_arrays), weights)
