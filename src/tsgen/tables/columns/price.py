"""A geometric random walk, such as a price.

For sampling it is encoded as log returns, and closely related columns as log ratios to it.
"""

import re
from typing import Any, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.stats.autocorrelation import sum_lagged_products
from tsgen.tables.columns.angle import COORDINATE_NAME
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.cumulative import compute_bridge_half_width, integrate_steps, mask_missing_levels
from tsgen.tables.columns.evidence import beats_plain_number, center_series
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.row_index import RowIndex
from tsgen.tables.values import ColumnValues

MIN_LENGTH = 60
MAX_ROWS = 200_000  # used by the statistical tests
MIN_OBSERVED_FRACTION = 0.6
MAX_AUTOCORRELATION = 0.2
PRICE_NAME = re.compile(r"price|(^|[\W_])(close|open|bid|ask|vwap|nav)($|[\W_])")
# Without such a name, a column must persist over this many rows, and vary by this fraction of its level.
MIN_GAP_LENGTH, MIN_LOG_STD = 16, 0.03
MAX_RATIO_STD = 0.35  # std of a related column's log ratio, relative to that of the log price
MAX_RATIO_STEP_STD = 2.5  # std of the ratio's steps relative to the returns; 1.4 for open over close


class PriceColumn(NumberColumn, frozen=True):
    kind: Literal["price"] = "price"  # type: ignore[assignment]
    by_returns: bool  # imputers are more accurate on levels

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        """Test whether the logarithm is a random walk: no mean reversion, and uncorrelated returns."""
        rows = raw.rows
        if not raw.is_time_varying or raw.unique_values[0] <= 0 or np.median(rows.lengths) < MIN_LENGTH:
            return False
        if COORDINATE_NAME.search(raw.name.lower()):
            return False
        if len(raw.observed_values) < MIN_OBSERVED_FRACTION * len(rows):  # returns require adjacent rows
            return False
        logs, positions = _compute_log(raw.clean_values[:MAX_ROWS]), rows.row_positions[:MAX_ROWS]
        deviations = center_series(logs, rows.series_index[:MAX_ROWS])
        has_price_name = PRICE_NAME.search(raw.name.lower())

        def compute_changes(lag: int) -> Array:
            return np.where(positions >= lag, logs - np.roll(logs, lag), np.nan)

        # After a long gap, the last value of a random walk is still a better prediction than its mean.
        length = int(min(np.median(rows.lengths), MAX_ROWS))
        gap_length = max(length // 40, 4) if has_price_name else max(length // 20, MIN_GAP_LENGTH)
        return (
            beats_plain_number(compute_changes(gap_length), deviations)
            and bool(has_price_name or np.nanstd(deviations) >= MIN_LOG_STD)
            and raw.observed_values.min() > 0
            and _is_uncorrelated(compute_changes(1))
        )

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        return raw.clean_values <= 0, "is not positive"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if raw.observed_values.min() <= 0:
            raise raw.make_kind_error("price", "positive values")
        return super().fit(raw, static=False, by_returns=raw.task == "sample")

    @classmethod
    def fit_anchors(cls, columns: dict[str, Column], store: ColumnValues) -> list[Column]:
        """Anchor related prices to one column: highs and lows with separate returns would diverge."""
        price_names = [
            name for name, column in columns.items() if isinstance(column, PriceColumn) and column.by_returns
        ]
        numeric_names = [
            n for n, c in columns.items() if type(c) is NumberColumn and not c.static and c.nonnegative
        ]
        logs = (
            {name: _compute_log(store[name]) for name in price_names + numeric_names} if price_names else {}
        )
        related: dict[str, Column] = {}
        for name in (name for name in price_names if name not in related):
            price_std = _compute_within_series_std(logs[name][:MAX_ROWS], store.rows)
            group = [
                other
                for other in logs
                if other not in related
                and _compute_within_series_std(logs[other][:MAX_ROWS] - logs[name][:MAX_ROWS], store.rows)
                <= MAX_RATIO_STD * price_std
                and _has_stable_ratio(logs[other], logs[name], store.rows)
            ]
            # Anchor on the price set last in a row, such as the close: its return best explains the ratios.
            anchor = max(
                (n for n in group if n in price_names),
                key=lambda n: _score_anchor(logs, n, group, store.rows),
            )
            for other in group:
                fields = columns[other].model_dump() | {"kind": "price", "by_returns": True}
                related[other] = PriceColumn.model_validate(
                    fields | {"anchor": None if other == anchor else anchor}
                )
        return list(related.values())

    @property
    def channel_names(self) -> list[str]:
        if not self.by_returns:
            return [self.name]
        return [f"{self.name} over {self.anchor}" if self.anchor else f"returns of {self.name}"]

    @property
    def has_start(self) -> bool:
        return self.by_returns and not self.anchor

    def encode(self, store: ColumnValues) -> Array:
        if not self.by_returns:
            return super().encode(store)
        logs = _compute_log(store[self.name])
        if self.anchor:
            return (logs - _compute_log(store[self.anchor]))[:, None]
        returns = store.rows.compute_differences(logs)
        returns[store.rows.first_rows] = 0 * logs[store.rows.first_rows]
        return returns[:, None]

    def encode_start(self, store: ColumnValues) -> Array:
        return store.rows.get_first_finite(_compute_log(store[self.name]))

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        if not self.by_returns:
            return channels[:, 0]
        if self.anchor:
            return self.conform_values(store[self.anchor] * np.exp(channels[:, 0]))
        returns, known = np.nan_to_num(channels[:, 0]), _compute_log(store[self.name])
        logs = integrate_steps(returns, np.ones(len(known)), known, start, store.rows, store.past_only)
        return mask_missing_levels(
            self.conform_values(np.exp(logs)).clip(min=self.resolution), channels[:, 0], store.rows
        )

    def decode_interval(
        self, low: Array, high: Array, center: Array, store: ColumnValues
    ) -> tuple[Array, Array]:
        if not self.by_returns:
            return low[:, 0], high[:, 0]
        half_width = (high - low)[:, 0] / 2
        walk_half_width = compute_bridge_half_width(half_width, store[self.name], store.rows, store.past_only)
        walk_half_width = np.nan_to_num(
            walk_half_width, nan=np.log1p(np.ptp(self.typical_range) / max(self.typical_range[1], 1e-300))
        )
        # An anchored column has the uncertainty of its ratio where the anchor is known, and that of a random
        # walk elsewhere.
        half_width = (
            np.where(store.free[self.anchor], walk_half_width, half_width) if self.anchor else walk_half_width
        )
        return self.conform_values(center * np.exp(-half_width)), self.conform_values(
            center * np.exp(half_width)
        )

    def format_description(self) -> str:
        return f"follows {self.anchor}" if self.anchor else ""


def _compute_log(values: Array) -> Array:
    return np.log(np.where(values > 0, values, np.nan))


def _compute_within_series_std(logs: Array, rows: RowIndex) -> float:
    """Return the standard deviation around each series' mean."""
    deviations = center_series(logs, rows.series_index[: len(logs)])
    return float(np.nanstd(deviations)) if np.isfinite(logs).sum() >= MIN_LENGTH / 2 else np.inf


def _is_uncorrelated(returns: Array) -> bool:
    """Whether `returns`, with NaN for gaps, have no momentum and no seasonality."""
    observed = np.isfinite(returns)
    if observed.sum() < MIN_LENGTH / 2 or (returns[observed] == 0).mean() > 0.3 or not (returns < 0).any():
        return False
    winsorized = returns.clip(*np.quantile(returns[observed], [0.01, 0.99]))
    centered = np.where(observed, winsorized - winsorized[observed].mean(), 0)
    products, pair_counts = sum_lagged_products(np.stack([centered, observed]), 2 * len(returns))[
        :, : len(returns) // 4
    ]
    covariances = products / pair_counts.clip(min=1)
    standard_errors = 1 / np.sqrt(pair_counts.clip(min=1))
    limits = MAX_AUTOCORRELATION + 2.5 * standard_errors  # for seasonality, which is sought at many lags
    limits[:4] = np.maximum(MAX_AUTOCORRELATION, 3 * standard_errors[:4])
    return bool((np.abs(covariances) < limits * covariances[0])[1:].all())


def _has_stable_ratio(first: Array, second: Array, rows: RowIndex) -> bool:
    """Return whether the steps of the log ratio are about as small as those of each column.

    Columns that only share a trend may have very different volatilities.
    """
    steps = np.stack([rows.compute_differences(first), rows.compute_differences(second)])
    steps = steps[:, np.isfinite(steps).all(0)]
    return first is second or bool(
        steps.size and (steps[0] - steps[1]).std() <= MAX_RATIO_STEP_STD * steps.std(1).min()
    )


def _score_anchor(logs: dict[str, Array], anchor: str, group: list[str], rows: RowIndex) -> float:
    returns = np.nan_to_num(rows.compute_differences(logs[anchor]))
    ratios = (np.nan_to_num(logs[other] - logs[anchor]) for other in group)
    return sum((returns @ (r - r.mean())) ** 2 / (returns @ returns * r.var() + 1e-300) for r in ratios)
