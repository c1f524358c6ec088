import numpy as np
import pytest
import torch
from support import simulate_autoregression

from tsgen.evaluation import (
    AutocorrelationError,
    BoostedScore,
    CrossCorrelationError,
    DiscriminativeScore,
    MarginalError,
    NearestRatio,
    PredictiveScore,
)
from tsgen.evaluation.metrics.batched_gru import BatchedGRU, append_constant

REAL, OTHER = (torch.from_numpy(simulate_autoregression(2000, 12, 8, seed=seed)) for seed in (0, 1))
SHUFFLED = torch.from_numpy(np.random.default_rng(0).permuted(OTHER.numpy(), axis=1))


def compute_metric(metric, *sets):
    metric.update(*sets)
    return metric.compute()


@pytest.mark.parametrize("output_steps", [1, 5])
def test_batched_gru_and_gradient_match_reference_implementation(output_steps):
    network = BatchedGRU(2, 3, 4, 2, torch.Generator().manual_seed(0), "cpu")
    weights = [weight.clone().requires_grad_() for weight in network.weights]
    input_gates, input_candidate, state_gates, state_candidate, readout, readout_bias = weights
    inputs, d_logits = append_constant(torch.randn(5, 2, 6, 3)), torch.randn(output_steps, 2, 6, 2)
    state, logits = torch.zeros(2, 4, 6), []
    for step in inputs.mT:
        reset, update = (input_gates @ step + state_gates @ state).sigmoid().chunk(2, 1)
        state = (
            update * state
            + (1 - update) * (input_candidate @ step + state_candidate @ (reset * state)).tanh()
        )
        logits.append(state.mT @ readout + readout_bias)
    expected = torch.stack(logits[-output_steps:])
    expected_gradients = torch.autograd.grad(expected, weights, d_logits)
    for _ in range(2):  # the second pass reuses the buffers
        torch.testing.assert_close(network.forward(inputs, output_steps), expected)
        torch.testing.assert_close(network.compute_gradients(inputs, d_logits), expected_gradients)


def test_the_discriminative_score_is_low_for_real_and_high_for_shuffled_series():
    # Add a linear trend, so that shuffled steps are easy to detect.
    trending = [windows + torch.linspace(0, 3, 12)[:, None] for windows in (REAL, OTHER)]
    assert compute_metric(DiscriminativeScore(2, steps=500), *trending).mean() < 0.04
    assert (
        compute_metric(
            DiscriminativeScore(2, steps=500), trending[0], trending[1][:, torch.randperm(12)]
        ).mean()
        > 0.4
    )


def test_the_boosted_score_is_low_for_real_and_high_for_shuffled_series():
    assert compute_metric(BoostedScore(), REAL, OTHER) < 0.04
    assert compute_metric(BoostedScore(), REAL, SHUFFLED) > 0.45


@pytest.mark.parametrize("whole_vector", [False, True])
def test_predictive_mae_on_uniform_noise_is_one_quarter(whole_vector):
    errors = compute_metric(
        PredictiveScore(whole_vector, 2, steps=400), torch.rand(500, 6, 4), torch.rand(500, 6, 4)
    )
    assert errors.tolist() == pytest.approx([0.25, 0.25], abs=0.01)


def test_nearest_ratio_detects_full_and_partial_copies():
    independent, copy = (
        compute_metric(NearestRatio(), REAL, OTHER),
        compute_metric(NearestRatio(), REAL, REAL.clone()),
    )
    partial = compute_metric(NearestRatio(), REAL, torch.cat([OTHER[:1900], REAL[:100]]))
    assert (independent["nearest_ratio"], independent["exact_matches"]) == (pytest.approx(1, abs=0.02), 0)
    assert (copy["nearest_ratio"], copy["exact_matches"]) == (0, 2000)
    assert partial["nearest_ratio"] > 0.95
    assert (partial["nearest_ratio_p1"], partial["exact_matches"]) == (0, 100)


def test_nearest_ratio_excludes_overlapping_windows():
    real, other = (
        torch.from_numpy(simulate_autoregression(1, 3000, 8, 0.98, s)[0]).unfold(0, 12, 1).mT for s in (0, 1)
    )
    assert compute_metric(NearestRatio(), real, other, torch.arange(len(real)))[
        "nearest_ratio"
    ] == pytest.approx(1, abs=0.2)


def test_statistic_errors_match_their_closed_forms():
    uniform = torch.rand(4000, 4, 2)
    assert compute_metric(MarginalError(), uniform, uniform + 0.1) == pytest.approx(0.1, abs=1e-3)
    assert compute_metric(CrossCorrelationError(), uniform, uniform[..., [0, 0]]) == pytest.approx(
        1, abs=0.02
    )
    expected = np.mean(0.9 ** np.arange(1, 7))
    assert compute_metric(AutocorrelationError(), REAL, torch.randn_like(REAL)) == pytest.approx(
        expected, abs=0.02
    )
