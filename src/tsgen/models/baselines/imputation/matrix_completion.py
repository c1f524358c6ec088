"""Imputers that treat the data as a matrix of samples: KNN, matrix factorisation and MICE.

Their fitted state equals or approximates the training rows, so it is never saved: a loaded model refits on
the data that it imputes.
"""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.data.interpolation import NearestObservations
from tsgen.data.series import Array, Series
from tsgen.data.windows import Windows, get_evenly_spaced_indices
from tsgen.models.base import Imputer

MIN_SERIES_AS_SAMPLES = 30
FIRST_STAGE_ROWS = 32


class MatrixImputer(Imputer):
    class Settings(Imputer.Settings):
        # A sample is one step, or a whole window; auto takes windows if there are many separate series.
        unit: Literal["auto", "step", "window"]
        max_samples: PositiveInt

    settings: Settings
    estimator: Any = None

    def make_estimator(self) -> Any:
        """Return an estimator with scikit-learn's `fit` and `transform`."""
        raise NotImplementedError

    @property
    def has_window_samples(self) -> bool:
        unit = self.settings.unit
        return unit == "window" or (unit == "auto" and self.schema.series >= MIN_SERIES_AS_SAMPLES)

    def prepare_training(self, data: Windows) -> None:
        limit = self.settings.max_samples
        matrix = (
            self._build_matrix(data.select_evenly_spaced(limit))
            if self.has_window_samples
            else data.standardized_values
        )
        informative = matrix[~np.isnan(matrix).all(1)] if np.isfinite(matrix).any() else matrix
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")
            samples = informative[get_evenly_spaced_indices(len(informative), self.settings.max_samples)]
            self.estimator = self.make_estimator().fit(samples.astype(np.float64))

    def fill(self, series: Series, levels: Sequence[float], past_only: bool, seed: int) -> Array:
        if not past_only:
            self.prepare_training(Windows(series, self.schema))
            return super().fill(series, levels, past_only, seed)
        # Refit each time the row count has doubled, using only earlier rows.
        refit_indices = FIRST_STAGE_ROWS << np.arange(
            ((len(series.times) - 1) // FIRST_STAGE_ROWS).bit_length()
        )
        imputed = np.empty((len(levels), *series.values.shape))
        self.estimator, times = None, series.causal_times
        for start, end in pairwise(np.unique([-np.inf, *np.sort(times)[refit_indices], np.inf])):
            before_start, before_end = times < start, times < end
            if before_start.any():
                self.prepare_training(Windows(series.select_rows(before_start), self.schema))
            if before_end.any():
                stage = super().fill(series.select_rows(before_end), levels, past_only, seed)
                imputed[:, before_end & ~before_start] = stage[:, ~before_start[before_end]]
        return imputed

    def _build_matrix(self, batch: Batch) -> Array:
        values = batch.values.masked_fill(~batch.mask, torch.nan)
        return (values.flatten(1) if self.has_window_samples else values.flatten(0, 1)).cpu().numpy()

    def estimate(self, batch: Batch) -> Tensor:
        if self.estimator is None:
            return NearestObservations.from_batch(batch).before
        matrix = self._build_matrix(batch).astype(np.float64)
        imputed = torch.from_numpy(self.estimator.transform(matrix)).to(batch.values)
        return imputed.reshape(batch.values.shape)


class KNN(MatrixImputer):
    class Settings(MatrixImputer.Settings):
        neighbours: PositiveInt

    settings: Settings

    def make_estimator(self) -> Any:
        from sklearn.impute import KNNImputer

        return KNNImputer(n_neighbors=self.settings.neighbours, keep_empty_features=True)


class MICE(MatrixImputer):
    class Settings(MatrixImputer.Settings):
        rounds: PositiveInt
        ridge: PositiveFloat

    settings: Settings

    def make_estimator(self) -> Any:
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn.impute import IterativeImputer
        from sklearn.linear_model import Ridge

        # Chained regressions can diverge on an outlier, so they are clipped to 6 standard deviations.
        return IterativeImputer(
            Ridge(self.settings.ridge),
            max_iter=self.settings.rounds,
            min_value=-6,
            max_value=6,
            keep_empty_features=True,
            random_state=0,
        )


class MatrixFactorisation(MatrixImputer):
    class Settings(MatrixImputer.Settings):
        rank: PositiveInt
        shrinkage: PositiveFloat
        rounds: PositiveInt

    settings: Settings

    def make_estimator(self) -> Any:
        return AlternatingLeastSquares(self.settings.rank, self.settings.shrinkage, self.settings.rounds)


class AlternatingLeastSquares:
    """Minimise |M * (X - U V')|^2 + penalty * (|U|^2 + |V|^2)."""

    def __init__(self, rank: int, shrinkage: float, rounds: int) -> None:
        self.rank, self.shrinkage, self.rounds = rank, shrinkage, rounds

    def fit(self, matrix: Array) -> AlternatingLeastSquares:
        # The penalty is a fraction of the largest singular value that unit noise would have.
        noise_singular_value = np.sqrt(np.isfinite(matrix).mean()) * np.sqrt(matrix.shape).sum()
        self.penalty = max(self.shrinkage * noise_singular_value, 1e-6)
        self.columns = np.random.default_rng(0).normal(size=(matrix.shape[1], min(self.rank, *matrix.shape)))
        for _ in range(self.rounds):
            self.columns = self._solve_ridge(matrix.T, self._solve_ridge(matrix, self.columns))
        return self

    def transform(self, matrix: Array) -> Array:
        return self._solve_ridge(matrix, self.columns) @ self.columns.T

    def _solve_ridge(self, matrix: Array, fixed_factors: Array) -> Array:
        rank = fixed_factors.shape[1]
        products = (fixed_factors[:, :, None] * fixed_factors[:, None]).reshape(len(fixed_factors), -1)
        grams = (np.isfinite(matrix) @ products).reshape(-1, rank, rank) + self.penalty * np.eye(rank)
        return np.linalg.solve(grams, (np.nan_to_num(matrix) @ fixed_factors)[..., None])[..., 0]
