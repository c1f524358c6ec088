"""Forecasting the mean of channel groups over the next HORIZON steps from an imputed window."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from torch.nn.functional import mse_loss

from tsgen.data.series import Array
from tsgen.evaluation.downstream.predictors import compute_summary_features, fit_predict_gru
from tsgen.evaluation.metrics.score_table import Scores

HORIZON = 6


def compute_future_means(values: Array, ends: Array, groups: Sequence[Array]) -> Array:
    """Return each group's mean over the HORIZON rows after each window, as (N, groups); NaN if unobserved."""
    future = np.pad(values, ((0, HORIZON), (0, 0)), constant_values=np.nan)[
        ends[:, None] + np.arange(HORIZON)
    ]
    return np.stack([torch.from_numpy(future[..., group]).nanmean((1, 2)).numpy() for group in groups], 1)


def add_forecasting_scores(
    scores: Scores, windows: Array, targets: Array, train: Array, test: Array, seed: int
) -> None:
    """`train` and `test` are masks of windows. Windows are imputed separately, so no future values leak."""
    has_target = np.isfinite(targets).all(1)
    train, test, features = train & has_target, test & has_target, compute_summary_features(windows)
    forest = RandomForestRegressor(100, min_samples_leaf=3, max_features="sqrt", random_state=seed)
    predictions = {
        "ridge": RidgeCV(np.logspace(0, 4, 9)).fit(features[train], targets[train]).predict(features[test]),
        "forest": forest.fit(features[train], targets[train].squeeze()).predict(features[test]),
        "gru": fit_predict_gru(windows[train], targets[train], windows[test], mse_loss, seed),
    }
    for name, predicted in predictions.items():
        error = np.square(predicted.reshape(targets[test].shape) - targets[test]).mean()
        scores.add_score(f"forecast_mse_{name}", torch.tensor(error))
