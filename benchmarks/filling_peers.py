"""The peer imputers of `filling.py`. Install pypots and statsmodels in a separate environment."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

TRAINING_SECONDS = 15  # per table, for the peers whose training can be stopped
KALMAN_FIT_ROWS = 1500


def standardize_input(impute):
    """Wrap `impute` so that its input is centered per series, and also scaled per series if they are long."""

    def impute_standardized(visible, columns, id_column, period):
        series_ids = visible[id_column] if id_column else pd.Series(0, visible.index)
        groups = visible[columns].groupby(series_ids)
        center = groups.transform("mean").fillna(visible[columns].median())
        scale = (visible[columns] - center).std()
        if groups.size().median() >= 15:
            scale = groups.transform("std").replace(0, np.nan).fillna(scale)
        with warnings.catch_warnings(action="ignore"):
            imputed = impute((visible[columns] - center) / scale, series_ids, period)
        return visible[columns].fillna(imputed * scale + center)

    return impute_standardized


@standardize_input
def impute_with_trees(values, series_ids, period):
    """scikit-learn's iterative imputer, with boosted trees and each column's lags and leads as features."""
    lags = [sign * lag for lag in (1, 2, *[period] * bool(period)) for sign in (1, -1)]
    groups = values.groupby(series_ids)
    # The lagged copies are interpolated without the row itself, so only the columns themselves are iterated.
    lagged = [
        groups.shift(lag).groupby(series_ids).transform("ffill" if lag > 0 else "bfill").fillna(0)
        for lag in lags
    ]
    imputer = IterativeImputer(
        HistGradientBoostingRegressor(), max_iter=3, skip_complete=True, random_state=0
    )
    imputed = imputer.fit_transform(np.hstack([values, *lagged]))
    return pd.DataFrame(imputed[:, : values.shape[1]], values.index, values.columns)


@standardize_input
def impute_with_kalman(values, series_ids, period):
    """statsmodels' local level with an autoregression and the period's harmonics, for each series and column."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    seasons = [{"period": period, "harmonics": min(period // 2, 6)}] if period else None

    def make_model(series_values):
        return UnobservedComponents(series_values, "local level", freq_seasonal=seasons, autoregressive=1)

    imputed = values.fillna(0)
    for column in values:
        fitted_parameters, deadline = [], time.process_time() + TRAINING_SECONDS / values.shape[1]
        for rows in series_ids.groupby(series_ids).indices.values():
            series_values = values[column].to_numpy()[rows]
            if np.isnan(series_values).any() and np.isfinite(series_values).sum() > 2:
                # After the deadline, the remaining series use the median of the fitted parameters.
                if should_fit := not fitted_parameters or time.process_time() < deadline:
                    fitted_parameters.append(
                        make_model(series_values[-KALMAN_FIT_ROWS:]).fit(disp=False, return_params=True)
                    )
                smoothed = make_model(series_values).smooth(
                    fitted_parameters[-1] if should_fit else np.median(fitted_parameters, 0), return_ssm=True
                )
                # A fit can fail on a short series, which then falls back to linear interpolation.
                interpolated = pd.Series(series_values).interpolate(limit_direction="both").to_numpy()
                estimates = smoothed.smoothed_forecasts[0]
                imputed.loc[rows, column] = estimates if (np.abs(estimates) < 20).all() else interpolated
    return imputed


@standardize_input
def impute_with_saits(values, series_ids, period):
    """PyPOTS's SAITS on windows of up to 48 rows, with a model small enough for TRAINING_SECONDS."""
    from pypots.imputation import SAITS

    series_rows = series_ids.groupby(series_ids).indices.values()
    steps, padded = min(48, max(map(len, series_rows))), np.vstack([values, np.full(values.shape[1], np.nan)])

    def make_windows(stride):
        starts = (
            (rows, offset)
            for rows in series_rows
            for offset in {*range(0, len(rows) - steps, stride), max(0, len(rows) - steps)}
        )
        return np.stack(
            [
                np.pad(rows[offset : offset + steps], (0, max(0, steps - len(rows))), constant_values=-1)
                for rows, offset in starts
            ]
        )

    model = SAITS(steps, values.shape[1], n_layers=2, d_model=64, n_heads=4, d_k=16, d_v=16, d_ffn=128,
                  batch_size=32, epochs=1, device="cpu", verbose=False)  # fmt: skip
    training, rng, deadline = (
        make_windows(1),
        np.random.default_rng(0),
        time.process_time() + TRAINING_SECONDS,
    )
    while time.process_time() < deadline:
        model.fit({"X": padded[rng.choice(training, 1024)]})
    rows = make_windows(steps // 2)
    imputed = pd.DataFrame(
        model.impute({"X": padded[rows]}).reshape(rows.size, -1), rows.ravel(), values.columns
    )
    return imputed.groupby(level=0).mean().loc[values.index]
