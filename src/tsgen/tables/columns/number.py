"""Plain numbers, and the formatting, sign and sentinel handling that all numeric kinds share."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.clipping import clip_to_shared_range
from tsgen.tables.cell_parser import is_text, parse_numeric_codes, to_text
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.raw_column import RawColumn, get_previous_values
from tsgen.tables.columns.sentinels import EXTREME_DISTANCE, OUTLIER_DISTANCE, looks_like_sentinel
from tsgen.tables.columns.stuck_runs import describe_stuck_cells, fit_stuck_length, mark_stuck_cells
from tsgen.tables.numbers.bounds import classify_word, make_word_bound
from tsgen.tables.numbers.number_format import MAX_SAMPLE_ROWS, NumberFormat
from tsgen.tables.numbers.parser import DURATION_UNIT, Notation
from tsgen.tables.table import log
from tsgen.tables.time.formats import to_timestamps
from tsgen.tables.values import ColumnValues

type OpenInterval = tuple[float | None, float | None]


class NumberColumn(Column, frozen=True):
    kind: Literal["number"] = "number"
    style: NumberFormat = NumberFormat()
    notation: Notation = Notation()
    # The text of each bound -> the range of sampled values that are formatted as that text.
    bounds: dict[str, OpenInterval] = {}
    # In an object column: times, or text with this decimal mark.
    object_type: Literal["time", ".", ","] | None = None
    nonnegative: bool = False
    sentinels: list[float] = []  # undeclared sentinels for missing values
    valid_codes: list[float] = []  # values that look like sentinels, but that a schema file does not list
    typical_range: tuple[float, float] = (0.0, 0.0)  # typical range, rounded so that it reveals no real value
    stuck_length: int | None = None  # rows of one value, from which the sensor may be stuck

    scale: ClassVar[str | None] = "number"
    has_intervals: ClassVar[bool] = True

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        return raw.is_numeric

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        sample = raw.clipped_values[np.isfinite(raw.clipped_values)]
        sample = sample[:: len(sample) // MAX_SAMPLE_ROWS + 1]
        low, high = np.quantile(sample, [0.02, 0.98]) if len(sample) else (0.0, 0.0)
        step = 10 ** np.floor(np.log10(max(high - low, abs(high) * 1e-9, 1e-300)))
        defaults = {
            "static": raw.static,
            **_fit_format_fields(raw),
            **_fit_bounds(raw),
            "nonnegative": bool((raw.observed_values >= 0).all()),
            "sentinels": [
                code
                for code in raw.sentinels[0]
                if looks_like_sentinel(code) or not raw.is_rare(raw.numbers == code)
            ],
            "typical_range": (np.floor(low / step) * step, np.ceil(high / step) * step),
        }
        if cls is NumberColumn and not raw.static and raw.task != "compare":
            defaults["stuck_length"] = fit_stuck_length(raw.clean_values, raw.rows)
        return super().fit(raw, **defaults | fields)

    def adapt_to_column(self, raw: RawColumn) -> Self:
        """Adapt to a table that may use another number format, more decimals or negative values."""
        raw.set_notation(self.notation)
        if raw.past_only or not len(raw.observed_values):
            return self
        format_fields = _fit_format_fields(raw)
        style, fitted_decimals = format_fields["style"], self.style.decimals
        decimals = (
            None
            if fitted_decimals is None or style.decimals is None
            else max(fitted_decimals, style.decimals)
        )
        changes = format_fields | {
            "dtype": str(raw.column.dtype),
            "style": style.model_copy(
                update={
                    "decimals": fitted_decimals
                    if is_text(raw.column.dtype) and decimals is None
                    else decimals
                }
            ),
            "nonnegative": self.nonnegative and bool((raw.observed_values >= 0).all()),
        }
        return self.model_copy(update=changes)

    def read_values(self, raw: RawColumn) -> tuple[Array, Array]:
        raw.set_notation(self.notation)
        values = raw.numbers
        excluded = self._detect_invalid_causally(values, raw) if raw.past_only else raw.sentinels[1]
        keep = np.array([*parse_numeric_codes(raw.cells.options.keep), *self.valid_codes])
        excluded = (excluded | np.isin(values, self.sentinels)) & ~np.isin(values, keep)
        missing = np.isnan(values)
        if self.stuck_length:
            clean_values = np.where(excluded, np.nan, values) if excluded.any() else values
            if (
                stuck := mark_stuck_cells(clean_values, raw.rows, self.stuck_length, keep, raw.past_only)
            ).any():
                log.warning(describe_stuck_cells(raw, stuck))
                values = np.where(stuck, np.nan, values)
                missing = missing | (stuck & raw.cells.options.fill_stuck)
        if not excluded.any():
            return values, missing
        mode = f"{pd.Series(values[excluded]).mode().iloc[0]:.15g}"
        log.warning(
            f"Column '{self.name}' has the value {mode}, far outside its other values. Such cells ({excluded.sum():,}) are kept, "
            f"but excluded from training. Pass --keep {mode} if they are readings, or --na {mode} if they mark missing values."
        )
        return np.where(excluded, np.nan, values), missing

    def _detect_invalid_causally(self, values: Array, raw: RawColumn) -> Array:
        """Mask what is detectable without later rows: sentinels, and sudden extreme outliers."""
        low, high = self.typical_range
        relative_distance = np.maximum(low - values, values - high) / max(high - low, 1e-300)
        candidates = np.unique(
            values[(relative_distance > OUTLIER_DISTANCE) | (self.nonnegative & (values < 0))]
        )
        invalid = np.isin(values, [value for value in candidates if looks_like_sentinel(value)])
        if high > low and (relative_distance > EXTREME_DISTANCE).any() and not self.static:
            invalid |= (relative_distance > EXTREME_DISTANCE) & (
                get_previous_values(relative_distance, raw.rows) < OUTLIER_DISTANCE
            )
        return invalid

    def find_source_rows(self, raw: RawColumn, missing: Array) -> Array | None:
        if (any_indices := super().find_source_rows(raw, missing)) is None:
            return None
        # Copy a sentinel-like value only if the series has no regular value.
        regular_indices = super().find_source_rows(raw, missing | np.isin(raw.numbers, self.sentinels))
        assert regular_indices is not None
        return np.where(regular_indices < 0, any_indices, regular_indices)

    @property
    def resolution(self) -> float:
        return 0.0 if self.style.decimals is None else 10.0**-self.style.decimals

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        return super().decode(channels, start, store) if self.static else self._round_values(channels[:, 0])

    def conform_values(self, values: Array) -> Array:
        return self._round_values(values.clip(min=0) if self.nonnegative else values)

    def _round_values(self, values: Array) -> Array:
        rounded = values if self.style.decimals is None else values.round(self.style.decimals) + 0.0
        for word, (low, high) in self.bounds.items():
            if (
                high and not low and word.lower() in self.notation.word_values
            ):  # a trace must not round to zero
                substitute = self.notation.word_values[word.lower()]
                rounded = np.where((rounded == 0) & (values > substitute / 2), substitute, rounded)
        return rounded

    def format_values(self, values: Array, decimal: str | None, sampled: bool = False) -> pd.Series:
        cells = self._format_numbers(values, decimal)
        if sampled and self.bounds:
            cells = cells if decimal else cells.astype(object)
            for text, (low, high) in self.bounds.items():
                cells[
                    (values > (-np.inf if low is None else low))
                    & (values < (np.inf if high is None else high))
                ] = text
        return cells

    def _format_numbers(self, values: Array, decimal: str | None) -> pd.Series:
        if decimal is None and self.dtype.startswith(("timedelta", "duration")):
            return pd.Series(pd.to_timedelta(values, "s")).dt.round("us")
        if decimal is None and self.object_type == "time":
            return to_timestamps(values).dt.time
        if (mark := decimal or self.object_type) is None:
            return pd.Series(values)
        if self.notation.day_start:
            values = values % (24 * self.style.durations[-1].sizes[0]) if self.style.durations else values
        return self.style.format_numbers(values, mark)

    def format_description(self) -> str:
        unit = {"": "", "1": "", DURATION_UNIT: "durations"}.get(
            self.notation.unit, f"in {self.notation.unit}"
        )
        return ", ".join(filter(None, [unit, *list(self.bounds)[-4:]]))


def _fit_format_fields(raw: RawColumn) -> dict[str, Any]:
    column, decimal, notation = raw.column, raw.cells.decimal, raw.parsed.notation
    style = NumberFormat.from_column(column, decimal, notation)
    if (style.ranges or style.durations) and raw.min_group_size > 1:  # the unit of an extreme would reveal it
        style = NumberFormat.from_column(
            column.iloc[raw.rows.order[raw.clipped_values == raw.numbers]], decimal, notation
        )
    if column.dtype != object or not style.has_affixes:
        return {"style": style, "object_type": None}
    return {"style": style, "object_type": "time" if pd.api.types.infer_dtype(column) == "time" else decimal}


def _fit_bounds(raw: RawColumn) -> dict[str, Any]:
    """Return the `bounds` that enough series share, and the `notation` with the values of their words."""
    parsed, bounds, word_values = raw.parsed, dict[str, OpenInterval](), {}
    if not parsed.bounds:
        return {"notation": parsed.notation}
    text = to_text(raw.column).iloc[raw.rows.order]
    is_bound = text.isin(list(parsed.bounds)).to_numpy()
    measured = np.where(is_bound, np.nan, raw.clean_values)
    shared = clip_to_shared_range(measured, raw.rows.series_index, raw.min_group_size)
    for cell in text[is_bound].value_counts(ascending=True).index:  # the most frequent is applied last
        is_word = classify_word(cell) is not None
        bound = make_word_bound(cell, shared[np.isfinite(shared)]) if is_word else parsed.bounds[cell]
        if bound is None or raw.is_rare((text == cell).to_numpy(bool)):
            continue
        substitute, low, high = bound
        if is_word:
            word_values[cell.lower()] = substitute
        elif (measured > low if high is None else measured < high).any():  # the limit has changed over time
            low, high = substitute - 1e-9, substitute + 1e-9
        bounds[cell] = low, high
    return {"bounds": bounds, "notation": parsed.notation.model_copy(update={"word_values": word_values})}
