"""Replace the low frequencies of sampled windows with their targets, and keep the high frequencies."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tsgen.data.series import Array, Series
from tsgen.models.flowmatch.low_frequency.gaussian_envelope import to_normal_scores
from tsgen.models.flowmatch.low_frequency.model import (
    SHIFT_RIDGE,
    LowFrequencyModel,
    LowFrequencyTargets,
    compute_local_scale,
    compute_score_shifts,
)
from tsgen.models.flowmatch.low_frequency.residual_process import apply_low_pass_filter
from tsgen.models.flowmatch.low_frequency.statistics import (
    EPSILON,
    compute_normalized_variogram,
    compute_step_sizes,
)
from tsgen.stats.quantile_transform import match_distribution

HIGH_BAND_SIGMA_ROWS = 1.5  # the residual of a Gaussian filter of this width dominates the row-to-row steps
GAIN_RANGE, POWER_RANGE, MID_BAND_GAIN_RANGE = (0.3, 2.0), (0.6, 2.2), (0.6, 1.3)
MID_BAND_WINDOWS = 4  # periods shorter than this determine the autocorrelation at half a window
MIN_VARIOGRAM_WINDOWS = 50  # needed to estimate that autocorrelation
MATCHING_ROUNDS = 6
SEASONAL_RIDGE_WINDOWS = 2.5  # needed to distinguish the samples' seasonal pattern from noise


def match_low_frequency_components(
    low_frequency: LowFrequencyModel, targets: LowFrequencyTargets, samples: Array, template: Series
) -> Array:
    """Return (R, C) values for `low_frequency.channels`, from `samples` of the same shape."""
    scores = to_normal_scores(low_frequency.inverse_transform.marginals, samples)
    envelope = targets.conditional_envelope
    regression = targets.regression
    high_frequency = scores - envelope.means
    high_frequency -= apply_low_pass_filter(high_frequency, template, low_frequency.window)
    high_frequency -= regression.predict(
        regression.fit_weights(high_frequency, SEASONAL_RIDGE_WINDOWS * low_frequency.window)
    )
    high_frequency *= np.sqrt((envelope.stds**2).mean(0) / ((high_frequency**2).mean(0) + 1e-12)).clip(
        *GAIN_RANGE
    )

    # Two bands have separate gains: the high band sets the step sizes, the mid band the autocorrelation.
    has_point_mass = np.isfinite(low_frequency.point_masses)
    mixed = np.where(has_point_mass, scores, envelope.means + high_frequency)
    high_frequency = np.where(has_point_mass, scores, high_frequency)
    parts = np.split(high_frequency, template.offsets[1:-1])
    high_band = high_frequency - np.concatenate(
        [gaussian_filter1d(part, HIGH_BAND_SIGMA_ROWS, axis=0) for part in parts]
    )
    anomalies = (mixed - targets.seasonal_envelope.means) * ~has_point_mass
    mid_band = (
        anomalies
        - apply_low_pass_filter(anomalies, template, MID_BAND_WINDOWS * low_frequency.window)
        - high_band * ~has_point_mass
    )
    movable = ~np.isclose(
        scores, to_normal_scores(low_frequency.inverse_transform.marginals, low_frequency.point_masses[None])
    )

    cdfs = (targets.seasonal_envelope if targets.is_full_length else envelope).compute_marginal_cdfs()
    expected, slopes = low_frequency.inverse_transform.compute_expectations(targets.seasonal_envelope)
    target_steps = low_frequency.step_sizes * compute_local_scale(slopes, targets.seasonal_envelope)
    gains, powers, mid_band_gains = np.ones((3, len(has_point_mass)))
    for _ in range(MATCHING_ROUNDS):
        columns = (
            mixed
            + (mid_band_gains - 1) * mid_band
            - high_band
            + gains * _apply_signed_power(high_band, powers)
        ).T
        values = low_frequency.inverse_transform.to_values(
            np.column_stack(
                [match_distribution(column, *cdf) for column, cdf in zip(columns, cdfs, strict=True)]
            )
        )
        step_ratios = (target_steps / compute_step_sizes(values, template)).clip(0.1, 10)
        gains = (gains * step_ratios[0] ** 1.5).clip(
            GAIN_RANGE[0], np.where(has_point_mass, 1, GAIN_RANGE[1])
        )
        powers = np.where(has_point_mass, 1, powers * (step_ratios[1] / step_ratios[0]) ** 2).clip(
            *POWER_RANGE
        )
        if len(values) >= MIN_VARIOGRAM_WINDOWS * low_frequency.window:
            variogram = compute_normalized_variogram(values, template, regression, low_frequency.window // 2)
            mid_band_gains = (mid_band_gains * low_frequency.variogram / variogram).clip(*MID_BAND_GAIN_RANGE)
        if targets.is_full_length:
            mixed += (
                regression.predict(
                    regression.fit_weights(compute_score_shifts(expected - values, slopes), SHIFT_RIDGE)
                )
                * movable
            )
    return values


def _apply_signed_power(values: Array, powers: Array) -> Array:
    """Preserve each column's mean magnitude; a power above 1 makes its tails heavier."""
    magnitudes = np.abs(values) ** powers
    return np.sign(values) * magnitudes * np.abs(values).mean(0) / (magnitudes.mean(0) + EPSILON)
