"""The low-frequency components of long series, on each channel's normal scores."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.special import ndtr

from tsgen.data.schema import Schema
from tsgen.data.series import Array, Series
from tsgen.models.array_tree import ArraySerializable, SerializableArray
from tsgen.models.flowmatch.low_frequency.gaussian_envelope import (
    GaussianEnvelope,
    InverseQuantileTransform,
    to_normal_scores,
)
from tsgen.models.flowmatch.low_frequency.harmonic_regression import HarmonicBasis, HarmonicRegression
from tsgen.models.flowmatch.low_frequency.random_effects import SeriesRandomEffects
from tsgen.models.flowmatch.low_frequency.residual_process import (
    ResidualGaussianProcess,
    apply_low_pass_filter,
)
from tsgen.models.flowmatch.low_frequency.statistics import (
    EPSILON,
    compute_column_means,
    compute_normalized_variogram,
    compute_series_means,
    compute_step_sizes,
)
from tsgen.models.normal_scores import NormalScoreTransform
from tsgen.privacy.thresholds import get_min_group_size

MIN_WINDOWS = 4  # in a series of median length
MAX_CELLS = 500_000  # used for the bias correction of the seasonal means
MIN_POINT_MASS_FRACTION = 0.3
CORRECTION_ROUNDS = 3
STD_RIDGE, SHIFT_RIDGE = 200, 20  # in rows


@dataclass(frozen=True)
class LowFrequencyTargets:
    """The low-frequency targets of a long sample."""

    seasonal_envelope: GaussianEnvelope  # given each series' random effects and the seasonality
    conditional_envelope: GaussianEnvelope  # also given the residual process
    regression: HarmonicRegression  # on the harmonic basis, at the sample's times
    is_full_length: bool  # whether the sample is about as long as the training data


class LowFrequencyModel(ArraySerializable, frozen=True):
    channels: list[int]  # the non-constant numeric channels
    window: int
    # (C,), a dominant point mass (e.g. zero rainfall) that must not be shifted; or NaN.
    point_masses: SerializableArray
    inverse_transform: InverseQuantileTransform
    random_effects: SeriesRandomEffects
    basis: HarmonicBasis
    weights: SerializableArray  # (K, 3 C), for the mean and the standard deviations of the low and high frequencies
    residual_process: ResidualGaussianProcess
    # (2, C), `compute_step_sizes` over `compute_local_scale`, on the training data.
    step_sizes: SerializableArray
    variogram: SerializableArray  # (C,), `compute_normalized_variogram` at a lag of half a window

    @classmethod
    def fit(cls, series: Series, schema: Schema, rng: np.random.Generator) -> LowFrequencyModel | None:
        """Return None if the series are too short to have low-frequency components."""
        channels = [
            index
            for index, channel in enumerate(schema.channels)
            if channel.kind != "categorical" and channel.low < channel.high
        ]
        if not channels or schema.steps < 2 or np.median(series.lengths) < MIN_WINDOWS * schema.steps:
            return None
        values = series.values[:, channels]
        series_index = series.series_index
        min_group_size = get_min_group_size(len(series))
        marginals = [NormalScoreTransform.fit(column, series_index, min_group_size) for column in values.T]
        scores = to_normal_scores(marginals, values)
        levels = compute_series_means(scores, series)
        scales = np.sqrt(compute_series_means((scores - levels[series_index]) ** 2, series)).clip(min=0.01)
        random_effects = np.hstack([levels, np.log(scales)])
        scores -= levels[series_index]
        scores /= scales[series_index]

        basis = HarmonicBasis.fit(series, scores, schema.steps)
        regression = HarmonicRegression(basis, basis.get_times(series))
        means = regression.fit_weights(scores, 1)
        scores -= regression.predict(means)
        residual_process = apply_low_pass_filter(
            _interpolate_short_gaps(scores, series, schema.steps), series, schema.steps
        )
        scores -= residual_process
        # The residual process is autocorrelated, so its ridge scales with the window length.
        stds = (
            _fit_std_weights(regression, residual_process, 10 * schema.steps),
            _fit_std_weights(regression, scores, STD_RIDGE),
        )
        weights = np.hstack([means, *stds])
        residual_process /= _floor_stds(regression.predict(stds[0]))
        process_model = ResidualGaussianProcess.fit(
            np.split(residual_process, series.offsets[1:-1]), schema.steps
        )
        del scores, residual_process  # each is as large as the table

        # The mean of the scores is not the score of the mean, so correct the seasonal means in data units.
        subsample = rng.permutation(len(values))[: max(MAX_CELLS // len(channels), 20_000)]
        subsample_regression = HarmonicRegression(basis, regression.row_times[subsample])
        for correction in range(CORRECTION_ROUNDS + 1):
            seasonal_envelope = _build_envelopes(
                subsample_regression.predict(weights), random_effects[series_index[subsample]], 0
            )[0]
            inverse_transform = InverseQuantileTransform(
                marginals=marginals, reference_cdfs=seasonal_envelope.compute_marginal_cdfs()
            )
            expected, slopes = inverse_transform.compute_expectations(seasonal_envelope)
            if correction < CORRECTION_ROUNDS:
                weights[:, : len(channels)] += subsample_regression.fit_weights(
                    compute_score_shifts(
                        values[subsample] - expected, slopes * scales[series_index[subsample]]
                    ),
                    SHIFT_RIDGE,
                )

        return cls(
            channels=channels,
            window=schema.steps,
            point_masses=np.array([_find_dominant_point_mass(marginal) for marginal in marginals]),
            inverse_transform=inverse_transform,
            random_effects=SeriesRandomEffects.fit(series, random_effects),
            basis=basis,
            weights=weights.astype(np.float32),
            residual_process=process_model,
            step_sizes=compute_step_sizes(values, series) / compute_local_scale(slopes, seasonal_envelope),
            variogram=compute_normalized_variogram(values, series, regression, schema.steps // 2),
        )

    def sample_targets(self, template: Series, rng: np.random.Generator) -> LowFrequencyTargets:
        regression = HarmonicRegression(self.basis, self.basis.get_times(template))
        residual_process = np.concatenate(
            [self.residual_process.sample(rows, rng) for rows in template.lengths]
        )
        span, training_span = np.ptp(regression.row_times), self.basis.end - self.basis.start
        if is_full_length := bool(
            span > 0.9 * training_span and len(residual_process) > 0.9 * self.residual_process.max_row_count
        ):
            # The training residuals contain no trend or seasonality, so remove them from the sample's too.
            detrended = residual_process - regression.predict(regression.fit_weights(residual_process, 1))
            residual_process = detrended * (residual_process.std(0) / (detrended.std(0) + EPSILON)).clip(
                max=1.5
            )
        random_effects = self.random_effects.sample(template, rng)[template.series_index]
        return LowFrequencyTargets(
            *_build_envelopes(regression.predict(self.weights), random_effects, residual_process),
            regression,
            is_full_length,
        )


def compute_local_scale(slopes: Array, seasonal_envelope: GaussianEnvelope) -> Array:
    """Return the (C,) standard deviation in the data's units, with which step sizes scale."""
    return (slopes * seasonal_envelope.stds).mean(0) + EPSILON


def compute_score_shifts(residuals: Array, slopes: Array) -> Array:
    """Return a Newton step in the scores, damped where the slope is small."""
    return residuals / np.maximum(slopes, 0.7 * slopes.mean(0) + EPSILON)


def _build_envelopes(
    seasonal: Array, random_effects: Array, residual_process: Array | float
) -> tuple[GaussianEnvelope, GaussianEnvelope]:
    """Return the envelopes without and with `residual_process`."""
    (means, low_frequency_stds, high_frequency_stds), (levels, log_scales) = (
        np.hsplit(seasonal, 3),
        np.hsplit(random_effects, 2),
    )
    scales = np.exp(log_scales)
    envelope_means = levels + scales * means
    low_frequency_stds = scales * _floor_stds(low_frequency_stds)
    high_frequency_stds = scales * _floor_stds(high_frequency_stds)
    return GaussianEnvelope(
        envelope_means, np.hypot(low_frequency_stds, high_frequency_stds)
    ), GaussianEnvelope(envelope_means + low_frequency_stds * residual_process, high_frequency_stds)


def _fit_std_weights(regression: HarmonicRegression, values: Array, ridge: float) -> Array:
    """Return (K, C) weights for the standard deviation at each time."""
    mean_magnitudes = compute_column_means(np.abs(values)) + 1e-9
    weights = regression.fit_weights(np.abs(values) - mean_magnitudes, ridge)
    weights[0] += mean_magnitudes
    return weights * np.sqrt(
        compute_column_means(values**2) / (regression.predict(weights) ** 2).mean(0) + 1e-12
    )


def _floor_stds(stds: Array) -> Array:
    return np.maximum(stds, 0.2 * np.abs(stds).mean(0) + 1e-9)


def _find_dominant_point_mass(marginal: NormalScoreTransform) -> float:
    masses = np.diff(ndtr(marginal.scores))[::2]
    return marginal.values[2 * masses.argmax()] if masses.max() > MIN_POINT_MASS_FRACTION else np.nan


def _interpolate_short_gaps(values: Array, series: Series, window: int) -> Array:
    """Interpolate short gaps linearly; zero-fill long ones and rescale to preserve the variance."""
    filled = np.zeros(values.shape)
    for (start, end), index in product(pairwise(series.offsets), range(values.shape[1])):
        rows, column = np.arange(end - start), values[start:end, index]
        if (observed := np.flatnonzero(np.isfinite(column))).size:
            nearest = observed[np.rint(np.interp(rows, observed, np.arange(len(observed)))).astype(int)]
            is_near = np.abs(nearest - rows) <= window
            filled[start:end, index] = (
                np.interp(rows, observed, column[observed]) * is_near / np.sqrt(max(is_near.mean(), 0.5))
            )
    return filled
