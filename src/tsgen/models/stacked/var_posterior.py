"""A vector autoregression with exogenous regressors g (VARX), and the posterior of its missing values.

Row t gives one equation for each channel, with unit noise:

    sum over lags l of  x[t - l] @ weights[k, l]  +  g[t] @ current[k]  +  g[t - 1] @ previous[k]  +  constant[k]

Its order k is the row's position in its series, capped at the model's order. The precision matrix of the
missing values is banded.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tsgen.data.series import Array
from tsgen.errors import TsgenError

JITTERS = 1e-12, 1e-9, 1e-6, 1e-3
BAND_BLOCK_SIZE = 62_500  # band entries gathered at a time, to fit in the CPU cache


@dataclass(frozen=True)
class VARInputs:
    """A subset of a grid's channels, as (R, C) arrays."""

    values: Array  # with initial estimates in the gaps
    observed: Array
    regressors: Array  # (R, G) exogenous regressors
    position: Array
    remaining: Array

    def build_lagged_matrix(self, order: int) -> Array:
        """(R, D) design matrix: an intercept, the regressors at lags 0 and 1, and the values at each lag."""
        parts = [
            (self.regressors, 0),
            (self.regressors, 1),
            *((self.values, lag) for lag in range(order + 1)),
        ]
        return np.hstack([np.ones((len(self.values), 1)), *(np.roll(part, lag, 0) for part, lag in parts)])

    def select_rows(self, rows: Array) -> VARInputs:
        """`rows` must select whole series."""
        return VARInputs(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def missing_indices(self) -> tuple[Array, Array]:
        return np.divmod(np.flatnonzero(~self.observed), self.observed.shape[1])


class VARPosterior:
    """The posterior of the missing values. With `past_only`, each is conditioned on earlier cells only."""

    def __init__(self, equations: Array, inputs: VARInputs, past_only: bool) -> None:
        """`equations` is (order + 1, D, C), for `VARInputs.build_lagged_matrix`."""
        self.equations, self.inputs, self.past_only = equations, inputs, past_only
        self.order, channel_count = len(equations) - 1, equations.shape[-1]
        self.weights = equations[:, -len(equations) * channel_count :].reshape(
            len(equations), -1, channel_count, channel_count
        )
        self.initial_rows = [np.flatnonzero(inputs.position == k) for k in range(self.order)]
        self.factor = self._build_band() if past_only else self._compute_cholesky()

    def compute_mean(self) -> Array:
        """(M,) the posterior mean, as an offset from the initial estimates."""
        residuals = self._compute_residuals()
        if self.past_only:
            return self._solve(-residuals[self.inputs.missing_indices], "N")
        return self._solve(
            self._solve(-self._compute_gradient(residuals)[self.inputs.missing_indices], "N"), "T"
        )

    def sample_noise(self, rng: np.random.Generator) -> Array:
        """(M,) a posterior sample minus the mean."""
        return self._solve(
            rng.normal(size=self.inputs.observed.shape)[self.inputs.missing_indices],
            "N" if self.past_only else "T",
        )

    def _compute_cholesky(self) -> Array:
        """Rounding can make the matrix of noiseless data indefinite. Jitter shrinks to the initial estimates."""
        for jitter in JITTERS:
            band = self._build_band()
            band[0] *= 1 + jitter
            factor, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
            if not failed and np.isfinite(factor[0]).all():  # some LAPACK builds accept NaN
                return factor
        raise TsgenError(
            f"stacked cannot fill this table: the precision matrix of its {band.shape[1]:,} gaps is not positive "
            f"definite, even with a jitter of {JITTERS[-1]:g}. Pass another --seed, or --model gapfill."
        )

    def _solve(self, right_hand_side: Array, transpose: str) -> Array:
        return lapack.dtbtrs(self.factor, right_hand_side[:, None], uplo="L", trans=transpose)[0][:, 0]

    def _compute_residuals(self) -> Array:
        values, regressors = self.inputs.values, self.inputs.regressors
        regressor_count = regressors.shape[1]
        constant, current, previous = (
            self.equations[:, a:b]
            for a, b in ((0, 1), (1, 1 + regressor_count), (1 + regressor_count, 1 + 2 * regressor_count))
        )
        residuals = regressors @ current[-1] + constant[-1] + values @ self.weights[-1, 0]
        residuals[1:] += regressors[:-1] @ previous[-1]
        for lag in range(1, self.order + 1):
            residuals[lag:] += values[:-lag] @ self.weights[-1, lag]
        for k, indices in enumerate(self.initial_rows):
            residuals[indices] = (
                constant[k] + regressors[indices] @ current[k] + regressors[indices - 1] @ previous[k]
            )
            residuals[indices] += sum(values[indices - lag] @ self.weights[k, lag] for lag in range(k + 1))
        return residuals

    def _compute_gradient(self, residuals: Array) -> Array:
        gradient = np.zeros_like(residuals)
        for k, indices in enumerate(self.initial_rows):
            for lag in range(k + 1):
                gradient[indices - lag] += residuals[indices] @ self.weights[k, lag].T
            residuals[indices] = 0
        for lag in range(min(self.order + 1, len(residuals))):
            gradient[: len(residuals) - lag] += residuals[lag:] @ self.weights[-1, lag].T
        return gradient

    def _compute_couplings(self) -> Array:
        """[position, remaining, lag, channel, channel]: the matrix entry for a missing cell and a later one."""
        size, channel_count = self.order + 1, self.weights.shape[-1]
        table = np.zeros((size, size, size + 1, channel_count, channel_count))
        for lead in range(size):
            weights = self.weights[np.minimum(np.arange(size) + lead, self.order)]
            if self.past_only:
                table[:, lead, lead] = weights[:, lead]
            else:
                table[:, lead, : lead + 1] = weights[:, lead, None] @ weights[:, lead::-1].swapaxes(-1, -2)
        return table.cumsum(1)

    def _build_band(self) -> Array:
        """The lower band, in LAPACK's band storage."""
        (rows, channels), table, order = self.inputs.missing_indices, self._compute_couplings(), self.order
        bandwidth = int((np.searchsorted(rows, rows + order, "right") - np.arange(len(rows))).max())
        channel_count = table.shape[-1]
        boundary_index = np.minimum(self.inputs.position[rows], order) * (order + 1) + np.minimum(
            self.inputs.remaining[rows], order
        )
        # With the later cell's lag and channel as adjacent axes, an entry's index is a difference of two keys.
        table = table.swapaxes(2, 3).ravel()
        starts = (boundary_index * channel_count + channels) * (order + 2) * channel_count
        keys = np.r_[rows * channel_count + channels, np.full(bandwidth, 2**60)]
        later = np.lib.stride_tricks.sliding_window_view(keys, bandwidth)[: len(rows)]
        band = np.empty((len(rows), bandwidth))
        for first in range(0, len(rows), step := BAND_BLOCK_SIZE // bandwidth + 1):
            block = slice(first, first + step)
            indices = np.minimum(
                later[block] - (rows[block] * channel_count)[:, None], (order + 1) * channel_count
            )
            table.take(indices + starts[block, None], out=band[block], mode="clip")
        return band.T
