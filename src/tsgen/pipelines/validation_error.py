"""An imputer's error on held-out cells, by column and gap length."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries, Series
from tsgen.evaluation.metrics.imputation_error import HeldOutErrors
from tsgen.models.protocols import SeriesModel
from tsgen.pipelines.column_errors import ColumnError, LengthError
from tsgen.pipelines.empirical_intervals import compute_depth_bins, fit_half_widths
from tsgen.pipelines.point_estimates import MeanRegression
from tsgen.stats.gap_lengths import (
    BIN_COUNT,
    compute_gap_lengths,
    compute_neighbor_distances,
    limit_lengths_to_depth,
    summarize_errors,
)
from tsgen.tables.codec import Codec, EncodedTable
from tsgen.tables.columns.large_category import LargeCategoryColumn

MAX_LISTED_COLUMNS = 6
# The label, the first length bin and the end bin (exclusive) of each range in the printed summary.
LENGTH_RANGES = ("1", 0, 1), ("2 to 7", 1, 3), ("8 to 31", 3, 5), ("32 to 127", 5, 7), ("more", 7, BIN_COUNT)


class HeldOutRecord(BaseModel, frozen=True, extra="forbid"):
    description: str
    columns: list[ColumnError] = []
    half_widths: list[list[float]] = []  # indexed by channel and depth bin
    past_only: bool = False
    mean_regressions: list[MeanRegression] = []
    meter_slopes: dict[str, dict[str, list[float]]] = {}  # see `fit_meter_slopes`

    @classmethod
    def from_errors(cls, model: SeriesModel, errors: Array, codec: Codec, past_only: bool) -> HeldOutRecord:
        """`errors` is laid out as in `SeriesModel.get_held_out_errors`."""
        schema, columns = model.schema, []
        for column in (c for c in codec.varying_columns if not isinstance(c, LargeCategoryColumn)):
            channels = range(schema.width)[codec.channel_slices[column.name]]
            channel_groups = (
                {f"{column.name} (Brier score)": list(channels)}
                if column.is_one_hot
                else {schema.channels[c].name: [c] for c in channels}
            )
            columns += [
                ColumnError.from_summary(name, column.name, indices, errors)
                for name, indices in channel_groups.items()
                if errors[0, indices[0]].any()
            ]
        return cls(
            description=_describe_errors(model, columns, past_only), columns=columns, past_only=past_only
        )

    @classmethod
    def from_masked_cells(
        cls, model: SeriesModel, baseline: SeriesModel, test: HeldOutSeries, codec: Codec, past_only: bool
    ) -> HeldOutRecord:
        schema = model.schema
        model_errors, baseline_errors = (
            HeldOutErrors.from_imputation(imputer.fill(test.visible, [0.5], past_only, 0)[0], test, schema)
            for imputer in (model, baseline)
        )
        # Imputed one-hot values are 0 or 1, so their absolute and squared errors are equal.
        channels, scales = model_errors.channels, schema.per_channel("scale")
        errors = np.stack([model_errors.errors, baseline_errors.errors]) * scales[channels]
        lengths = _compute_validated_lengths(test, schema.time_step, past_only)
        summary = summarize_errors(errors, channels, lengths, np.ones(len(channels)), schema.width)
        half_widths = scales[:, None] * fit_half_widths(model_errors, test, past_only)
        record = cls.from_errors(model, summary, codec, past_only)
        return record.model_copy(update={"half_widths": half_widths.tolist()})

    def match_gaps(self, model: SeriesModel, codec: Codec, encoded: EncodedTable) -> HeldOutRecord:
        """Return a copy whose errors are for the gap lengths in `encoded`, and if known for its `past_only`."""
        if not any(column.by_length for column in self.columns):
            return self
        record, past_only = self, encoded.parsed.store.past_only
        if past_only != self.past_only and (errors := model.get_held_out_errors(past_only)) is not None:
            record = self.from_errors(model, errors, codec, past_only)
        columns = [
            column.reweight_lengths(_measure_gaps(column, model.schema, encoded)[1])
            for column in record.columns
        ]
        description = _describe_errors(model, columns, record.past_only)
        return self.model_copy(
            update={"columns": columns, "description": description, "past_only": record.past_only}
        )

    def find_unvalidated_cells(
        self, schema: Schema, encoded: EncodedTable, filter_gaps: Callable[[Array], Array]
    ) -> dict[str, Array]:
        """Return, for each column that has any, a mask of the missing cells in gaps longer than any held-out gap."""
        masks = {}
        for column in self.columns:
            if (missing := encoded.parsed.missing.get(column.column)) is not None:
                rows, lengths = _measure_gaps(column, schema, encoded)
                mask = np.zeros_like(missing)
                mask[rows] = column.find_unvalidated_cells(lengths)
                if (mask := mask & filter_gaps(missing)).any():
                    masks[column.column] = mask
        return masks

    def format_unvalidated_lines(self, masks: dict[str, Array]) -> list[str]:
        if not masks:
            return []
        longest_gaps = {column.column: column.longest_gap for column in self.columns}
        counts = [
            f"{mask.sum():,} in {name} (validated up to {longest_gaps[name]:,} rows)"
            for name, mask in masks.items()
        ]
        listed = ", ".join(counts[:MAX_LISTED_COLUMNS] + ["and more"] * (len(counts) > MAX_LISTED_COLUMNS))
        return [
            "Some fills are in longer gaps than any that was held out, so their error may be larger: "
            f"{listed}. --flags marks them."
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each column and range of gap lengths."""
        frame = pd.DataFrame(
            [
                (column.name, entry.format_label(), entry.cell_count, entry.error, entry.baseline_error)
                for column in self.columns
                for entry in column.by_length
            ],
            columns=["column", "gap_length", "cells", "error", "baseline_error"],
        )
        return frame.assign(ratio=frame.error / frame.baseline_error.where(frame.baseline_error > 0))

    def _format_length_summary(self) -> str:
        """Return a line with the ratio to the baseline by gap length, as a mean over the columns."""
        entries = [entry for column in self.columns for entry in column.by_length if entry.baseline_error]
        parts = []
        for label, first, end in LENGTH_RANGES:
            selected = [e for e in entries if first <= e.length_bin < end and e.cell_count]
            if selected:
                ratios, counts = zip(
                    *((e.error / e.baseline_error, e.cell_count) for e in selected), strict=True
                )
                parts.append(f"{label}: {np.average(ratios, weights=counts):.2f}")
        return f"Ratio by rows in the gap: {'; '.join(parts)}." * bool(parts)

    def format_table(self) -> list[list[str]]:
        """Return a header row, then each column's error in its original units."""
        return self._format_rows(["column"], [([column.name], column) for column in self.columns])

    def format_length_table(self) -> list[list[str]]:
        entries = [([c.name, entry.format_label()], entry) for c in self.columns for entry in c.by_length]
        return self._format_rows(["column", "rows in the gap"], entries)

    def _format_rows(
        self, header: list[str], entries: Sequence[tuple[list[str], ColumnError | LengthError]]
    ) -> list[list[str]]:
        if not entries:
            return []
        rows = [
            [
                *labels,
                f"{entry.cell_count:,}",
                f"{entry.error:.4g}",
                f"{entry.baseline_error:.4g}",
                f"{entry.error / entry.baseline_error:.2f}" if entry.baseline_error else "",
            ]
            for labels, entry in entries
        ]
        return [[*header, "cells", "error", "last value" if self.past_only else "linear", "ratio"], *rows]

    def format_description(self) -> str:
        table = self.format_table()
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines = (
            "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
            for name, *cells in table
        )
        return "\n".join(filter(None, [self.description, *lines, self._format_length_summary()]))

    def compute_half_widths(self, series: Series, past_only: bool) -> Array:
        """Return (R, C) interval half-widths, zero on observed cells."""
        widths = [
            np.array(channel_widths)[compute_depth_bins(series, c, past_only)]
            for c, channel_widths in enumerate(self.half_widths)
        ]
        # A random walk conditioned on one side has twice the variance of one conditioned on both.
        return np.stack(widths, 1) * ~series.observed * (np.sqrt(2) if past_only > self.past_only else 1)


def _describe_errors(model: SeriesModel, columns: list[ColumnError], past_only: bool) -> str:
    channels = model.schema.channels
    columns = [column for column in columns if channels[column.channel].kind != "categorical"]
    if not columns:
        return "There are too few values to hold any out, so the error is unknown."
    counts = [column.cell_count for column in columns]
    model_mae, baseline_mae = np.average(
        [np.array([c.error, c.baseline_error]) / channels[c.channel].scale for c in columns], 0, counts
    )
    return (
        f"Error on {sum(counts):,} held-out cells (MAE, in standard deviations): {model.name} {model_mae:.3f}, "
        f"{'the last value' if past_only else 'linear interpolation'} {baseline_mae:.3f}."
    )


def _measure_gaps(column: ColumnError, schema: Schema, encoded: EncodedTable) -> tuple[Array, Array]:
    """Return the rows of the column's missing cells, and the length of the gap that each is in."""
    series, is_known = encoded.series, ~np.isnan(encoded.series.values[:, column.channel])
    is_missing = encoded.parsed.missing.get(column.column, np.zeros_like(is_known))[~is_known]
    distances = compute_neighbor_distances(series, is_known, schema.time_step, encoded.parsed.store.past_only)
    return np.flatnonzero(~is_known)[is_missing], compute_gap_lengths(*distances)[is_missing]


def _compute_validated_lengths(test: HeldOutSeries, time_step: float, past_only: bool) -> Array:
    """Return the gap length that each hidden cell validates, in row-major order."""
    visible, hidden_mask = test.visible, test.hidden_mask
    lengths = np.zeros(hidden_mask.shape)
    for channel, observed in enumerate(visible.observed.T):
        since, until = compute_neighbor_distances(visible, observed, time_step, past_only)
        gap_ids, is_hidden = (
            (observed.cumsum() + visible.series_index)[~observed],
            hidden_mask[~observed, channel],
        )
        lengths[hidden_mask[:, channel], channel] = limit_lengths_to_depth(
            since[is_hidden], until[is_hidden], gap_ids[is_hidden]
        )
    return lengths[hidden_mask]
