"""The gate: a small MLP that weights the experts' corrections for each cell and predicts an interval.

Ensemble members train in parallel, each with one fold held out, and their predictions are averaged.
"""

from dataclasses import dataclass

import numpy as np

from tsgen.data.series import Array
from tsgen.models.array_tree import SerializableArray
from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked.gate_inputs import GateInputs

PREDICTION_BATCH_SIZE = 2048
GAIN = 0.25  # on the correction weights, so that they change slowly
WIDTH_WEIGHT = 2.0  # of the interval loss, relative to the point loss
SMOOTHING = 0.05  # of the absolute loss, in multiples of `GateInputs.unit`


@dataclass(frozen=True)
class Gate:
    means: SerializableArray
    scales: SerializableArray
    first_weight: SerializableArray  # (members, inputs, hidden_size)
    first_bias: SerializableArray  # (members, C, hidden_size): one bias per channel
    second_weight: SerializableArray
    second_bias: SerializableArray
    last_weight: SerializableArray  # outputs a weight per correction, a shift, and two log half-widths
    last_bias: SerializableArray
    channel_bias: SerializableArray

    @classmethod
    def from_random_init(
        cls,
        examples: GateInputs,
        channel_count: int,
        member_count: int,
        hidden_size: int,
        rng: np.random.Generator,
    ) -> Gate:
        """The output layer starts at zero, so the initial gate returns the smoother's estimate."""
        subsample = examples[:: len(examples.indices) // 20_000 + 1]
        sample = np.hstack([subsample.corrections, subsample.gate_features])
        correction_count = examples.corrections.shape[1]
        input_count = sample.shape[1]
        arrays = (
            sample.mean(0) if len(sample) else np.zeros(input_count),
            1 / (sample.std(0) + 0.05) if len(sample) else np.ones(input_count),
            rng.normal(0, input_count**-0.5, (member_count, input_count, hidden_size)),
            rng.normal(0, 0.2, (member_count, channel_count, hidden_size)),
            rng.normal(0, hidden_size**-0.5, (member_count, hidden_size, hidden_size)),
            np.zeros((member_count, 1, hidden_size)),
            np.zeros((member_count, hidden_size, correction_count + 3)),
            np.tile(np.r_[np.zeros(correction_count + 1), 0.7, 0.7], (member_count, 1, 1)),
            np.zeros((member_count, channel_count, correction_count + 3)),
        )
        return cls(*(array.astype(np.float32) for array in arrays))

    @property
    def parameters(self) -> list[Array]:
        return list(vars(self).values())[2:]

    def predict(self, examples: GateInputs, folds: Array | None = None) -> tuple[Array, Array]:
        """The correction and the (2, M) half-widths, in multiples of `examples.unit`.

        With `folds`, each example uses the member that held it out; otherwise the members are averaged.
        """
        predictions = np.zeros((3, len(examples.indices)))
        for start in range(0, len(examples.indices), PREDICTION_BATCH_SIZE):
            batch = slice(start, start + PREDICTION_BATCH_SIZE)
            *_, outputs, correction = self._forward(
                *(x[None, batch] for x in (examples.corrections, examples.gate_features, examples.channels))
            )
            member_outputs = np.stack([correction, outputs[..., -2], outputs[..., -1]])
            predictions[:, batch] = (
                member_outputs.mean(1)
                if folds is None
                else member_outputs[:, folds[batch], np.arange(correction.shape[1])]
            )
        return predictions[0], np.exp(predictions[1:].clip(-12, 8))

    def standardize_features(self, examples: GateInputs) -> Array:
        correction_count = examples.corrections.shape[1]
        return (
            (examples.gate_features - self.means[correction_count:]) * self.scales[correction_count:]
        ).clip(-5, 5)

    def compute_gradients(
        self, examples: GateInputs, batch: Array, targets: Array, weights: Array, is_squared: Array
    ) -> list[Array]:
        """Gradients of the absolute or squared loss plus the interval's pinball loss, for a (members, B) batch."""
        corrections, channels = examples.corrections.take(batch, 0), examples.channels[batch]
        inputs, first_hidden, second_hidden, outputs, correction = self._forward(
            corrections, examples.gate_features.take(batch, 0), channels
        )
        errors = correction - targets[batch]
        error_gradient = (
            errors / np.where(is_squared[batch], 0.5, np.abs(errors) + SMOOTHING) * weights[batch]
        )
        output_gradient = np.empty_like(outputs)
        np.multiply(corrections, error_gradient[..., None], out=output_gradient[..., :-3])
        output_gradient[..., -3] = error_gradient
        # The gradient of a log half-width is zero when the nominal fraction of the targets lies outside.
        outside = np.stack([errors, -errors], -1) > np.exp(outputs[..., -2:].clip(-12, 8))
        output_gradient[..., -2:] = WIDTH_WEIGHT * (INTERVAL[0] - outside)
        second_gradient = output_gradient @ self.last_weight.mT
        second_gradient *= second_hidden > 0
        first_gradient = second_gradient @ self.second_weight.mT
        first_gradient *= first_hidden > 0
        one_hot = (channels[:, None] == np.arange(self.first_bias.shape[1])[:, None]).astype(np.float32)
        channel_gradient = one_hot @ output_gradient
        hidden_gradients = [
            inputs.mT @ first_gradient,
            one_hot @ first_gradient,
            first_hidden.mT @ second_gradient,
            second_gradient.sum(1, keepdims=True),
        ]
        return [
            *hidden_gradients,
            second_hidden.mT @ output_gradient,
            channel_gradient.sum(1, keepdims=True),
            channel_gradient,
        ]

    def _forward(self, corrections: Array, features: Array, channels: Array) -> tuple[Array, ...]:
        member_indices, correction_count = np.arange(len(self.first_weight))[:, None], corrections.shape[-1]
        inputs = np.concatenate([corrections, features], -1)
        inputs -= self.means
        inputs *= self.scales
        inputs.clip(-5, 5, out=inputs)
        first_hidden = inputs @ self.first_weight
        first_hidden += self.first_bias[member_indices, channels]
        np.maximum(first_hidden, 0, out=first_hidden)
        second_hidden = first_hidden @ self.second_weight
        second_hidden += self.second_bias
        np.maximum(second_hidden, 0, out=second_hidden)
        outputs = second_hidden @ self.last_weight
        outputs += (self.last_bias + self.channel_bias)[member_indices, channels]
        correction = GAIN * (
            np.einsum("...k,...k->...", outputs[..., :correction_count], corrections)
            + outputs[..., correction_count]
        )
        return inputs, first_hidden, second_hidden, outputs, correction
