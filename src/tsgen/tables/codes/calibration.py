"""Correction of a `CodeModel` by simulation.

It is fitted to real histories but sampled on its own, and repeats and successors dilute its predictors' effects.
"""

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.codes.features import Features
from tsgen.tables.codes.history import CodeHistory
from tsgen.tables.codes.mixture import CodeMixture
from tsgen.tables.codes.model import CodeModel
from tsgen.tables.codes.profiles import Profile

ROUND_COUNT, SIMULATED_CELL_COUNT = 3, 25_000
MIN_LEVEL_CELLS = (
    50  # a level with fewer is corrected little or not at all, because its error is mostly noise
)
EFFECT_FACTOR_RANGE, MAX_LOG_RATIO, MIN_INFORMATION = (0.7, 1.6), 2.0, 0.005


def calibrate_model(
    model: CodeModel, codes: Array, history: CodeHistory, features: Features, rng: np.random.Generator
) -> CodeModel:
    """Match the frequencies of the real `codes`, and their mutual information with each predictor."""
    is_frequent = np.bincount(codes, minlength=model.pooled_code + 1) >= MIN_LEVEL_CELLS
    predictors, factors = model.predictors, np.ones(len(model.predictors))

    def measure_information(codes: Array, features: Features) -> Array:
        return np.array([_compute_mean_log_ratio(p, codes, features, is_frequent[codes]) for p in predictors])

    history, cells = history.resample_series(SIMULATED_CELL_COUNT, rng)
    expected = np.bincount(codes, minlength=len(is_frequent)) * len(cells) / len(codes)
    features = {key: values[cells] for key, values in features.items()}
    information = measure_information(codes[cells], features)
    for _ in range(ROUND_COUNT):
        sampled = model.sample_codes(history, features, rng)
        counts = np.bincount(sampled, minlength=len(expected))
        frequencies = model.mixture.frequencies * (expected + MIN_LEVEL_CELLS) / (counts + MIN_LEVEL_CELLS)
        mixture = CodeMixture(**model.mixture.model_dump() | {"frequencies": frequencies / frequencies.sum()})
        # With effects f times the real ones, the mean log ratio is about 2 f - 1 times the real one.
        steps = (information - measure_information(sampled, features)) / (
            2 * information.clip(min=MIN_INFORMATION)
        )
        factors = (factors + steps).clip(*EFFECT_FACTOR_RANGE)
        scaled = [profile.scale_effects(factor) for profile, factor in zip(predictors, factors, strict=True)]
        model = model.model_copy(update={"mixture": mixture, "predictors": scaled})
    return model


def _compute_mean_log_ratio(profile: Profile, codes: Array, features: Features, mask: Array) -> float:
    values = features[profile.source, profile.summary]
    mask = mask & np.isfinite(values)
    log_ratios = np.log(profile.compute_likelihoods(codes[mask, None], values[mask]))
    return log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO).sum() / max(mask.sum(), 1)
