"""The gate's hand-written backpropagation, against central differences of its loss."""

from types import SimpleNamespace

import numpy as np
import pytest

from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked.gate import GAIN, SMOOTHING, WIDTH_WEIGHT, Gate

MEMBER_COUNT, CHANNEL_COUNT, HIDDEN_SIZE, CORRECTION_COUNT, FEATURE_COUNT, EXAMPLE_COUNT = 2, 3, 5, 2, 3, 40


def make_random_gate(rng):
    """In float64, and without the zeros of an untrained gate, which would hide errors in the earlier layers."""
    input_count, output_count = CORRECTION_COUNT + FEATURE_COUNT, CORRECTION_COUNT + 3
    shapes = [
        (input_count, HIDDEN_SIZE),
        (CHANNEL_COUNT, HIDDEN_SIZE),
        (HIDDEN_SIZE, HIDDEN_SIZE),
        (1, HIDDEN_SIZE),
        (HIDDEN_SIZE, output_count),
        (1, output_count),
        (CHANNEL_COUNT, output_count),
    ]
    parameters = (rng.normal(0, 0.5, (MEMBER_COUNT, *shape)) for shape in shapes)
    return Gate(rng.normal(size=input_count), rng.uniform(0.5, 2, input_count), *parameters)


@pytest.mark.parametrize("squared_fraction", [0, 0.5, 1])
def test_the_gradients_equal_central_differences(squared_fraction):
    rng = np.random.default_rng(0)
    gate, batch = make_random_gate(rng), rng.integers(EXAMPLE_COUNT, size=(MEMBER_COUNT, 30))
    examples = SimpleNamespace(
        corrections=rng.normal(size=(EXAMPLE_COUNT, CORRECTION_COUNT)),
        gate_features=rng.normal(size=(EXAMPLE_COUNT, FEATURE_COUNT)),
        channels=rng.integers(CHANNEL_COUNT, size=EXAMPLE_COUNT),
    )
    targets, weights = rng.normal(0, 2, EXAMPLE_COUNT), rng.uniform(0.5, 2, EXAMPLE_COUNT)
    is_squared = rng.random(EXAMPLE_COUNT) < squared_fraction

    def predict_errors():
        *_, outputs, correction = gate._forward(
            examples.corrections[batch], examples.gate_features[batch], examples.channels[batch]
        )
        return correction - targets[batch], outputs[..., -2:]

    # The interval loss treats the errors as constants, so that it does not affect the point estimate.
    initial_errors = predict_errors()[0]
    log_errors = np.log(np.stack([initial_errors, -initial_errors], -1).clip(1e-30))

    def compute_loss():
        errors, log_widths = predict_errors()
        smooth_absolute = np.abs(errors) - SMOOTHING * np.log1p(np.abs(errors) / SMOOTHING)
        point_loss = np.where(is_squared[batch], errors**2, smooth_absolute) * weights[batch]
        pinball_loss = INTERVAL[0] * log_widths + (log_errors - log_widths).clip(0)
        return point_loss.sum() / GAIN + WIDTH_WEIGHT * pinball_loss.sum()

    gradients, step = gate.compute_gradients(examples, batch, targets, weights, is_squared), 1e-6
    for parameter, gradient in zip(gate.parameters, gradients, strict=True):
        expected = np.empty_like(parameter)
        for index in np.ndindex(parameter.shape):
            original, losses = parameter[index], []
            for offset in (step, -step):
                parameter[index] = original + offset
                losses.append(compute_loss())
            parameter[index] = original
            expected[index] = (losses[0] - losses[1]) / (2 * step)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)
