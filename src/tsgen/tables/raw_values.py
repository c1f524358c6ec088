"""A table's raw values in a codec's representation: no value is deduced, and no rule is dropped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import to_text
from tsgen.tables.codec import Codec
from tsgen.tables.columns.base import Column
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.counter import RowNumberColumn
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn, normalize_labels
from tsgen.tables.columns.sentinels import looks_like_sentinel
from tsgen.tables.normalize import NormalizedTable, normalize_table
from tsgen.tables.options import TableOptions
from tsgen.tables.parsed_columns import ParsedColumns
from tsgen.tables.schema_matching import align_to_codec
from tsgen.tables.table import Table, log
from tsgen.tables.value_store import ValueStore


@dataclass(frozen=True)
class RawValues:
    normalized: NormalizedTable
    store: ValueStore  # NaN for sentinels and for labels unknown to the codec
    sentinels: dict[str, dict[float, Array]]  # row indices, by column and sentinel value
    other_labels: dict[str, Array]  # mask of the rare or unknown labels
    identities: dict[str, Array]  # hash of each potentially identifying cell, otherwise 0

    @classmethod
    def from_table(
        cls, codec: Codec, normalized: NormalizedTable, reference: RawValues | None = None
    ) -> RawValues:
        """A value that `reference` contains as a measurement is not a sentinel."""
        parser, rows = normalized.cells, normalized.rows
        parsed = ParsedColumns.from_rows(rows)
        raw_values = cls(normalized, parsed.store, {}, {}, {})
        raw_values.store.time = codec.time_name
        for column in codec.columns:
            name = column.name
            source = RawColumn(name, parser, rows, "fill") if name in parser.table.frame else None
            if source and type(column) is NumberColumn and not column.static:
                source.set_notation(
                    column.notation
                )  # sentinels and stuck runs are not detected, which is slow
                parsed.store.columns[name] = column
            else:
                parsed.add_column(column, source)
            if source is None:
                continue
            if isinstance(column, NumberColumn) and not isinstance(column, RowNumberColumn):
                raw_values._read_numbers(column, source, reference.store[name] if reference else None)
            elif isinstance(column, CategoryColumn):
                raw_values.other_labels[name] = ~parsed.missing[name] & ~(
                    raw_values.store[name] < len(column.levels)
                )
            if column.kind in ("identity", "text") or (
                isinstance(column, CategoryColumn)
                and (column.has_rare or raw_values.other_labels[name].any())
            ):
                raw_values.identities[name] = _hash_identifiers(column, source) * raw_values.other_labels.get(
                    name, True
                )
        return raw_values

    def _read_numbers(self, column: NumberColumn, source: RawColumn, reference: Array | None) -> None:
        numbers, codes = source.numbers, set(column.sentinels)
        if reference is not None:
            low, high = np.fmin.reduce(reference), np.fmax.reduce(reference)
            outside, counts = np.unique(numbers[(numbers < low) | (numbers > high)], return_counts=True)
            far = np.maximum(low - outside, outside - high) > (high - low) / 2
            codes |= set(outside) & set(source.sentinels[0] if len(outside) else ())
            codes |= {x for x in outside[far & (counts > 2)] if looks_like_sentinel(x)}
            codes -= set(
                map(float, source.cells.try_parse_numbers(pd.Series(source.cells.options.keep, dtype=str))[0])
            )
        rows = {float(code): np.flatnonzero(numbers == code) for code in sorted(codes)}
        self.sentinels[column.name] = {code: indices for code, indices in rows.items() if len(indices)}
        if column.name in self.store.values:
            numbers = np.where(np.isnan(numbers), self.store[column.name], numbers)
        self.store.values[column.name] = (
            np.where(np.isin(numbers, list(codes)), np.nan, numbers) if codes else numbers
        )

    @property
    def ids(self) -> Array:
        """Each series' id, as text from the input table."""
        normalized = self.normalized
        frame = normalized.table.frame.iloc[normalized.source_row_indices[normalized.rows.first_rows]]
        parts = [to_text(frame[name]) for name in normalized.options.id if name in frame]
        if not parts:
            return np.arange(1, len(frame) + 1).astype(str)
        return parts[0].str.cat(parts[1:], sep=" / ").to_numpy() if parts[1:] else parts[0].to_numpy()


def normalize_with_codec(codec: Codec, table: Table, given: TableOptions) -> NormalizedTable:
    table, options = align_to_codec(table, given, codec)
    return normalize_table(
        table, options, codec.time_axis.calendar, codec.pivot_labels if options.variable else []
    )


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Suppress log messages about fitting and imputation, which are irrelevant to a comparison."""

    def reject_record(_: object) -> bool:
        return False

    log.addFilter(reject_record)
    try:
        yield
    finally:
        log.removeFilter(reject_record)


def _hash_identifiers(column: Column, source: RawColumn) -> Array:
    keys = normalize_labels(source.cells.to_labels(to_text(source.column))).iloc[source.rows.order]
    placeholders = column.generate_placeholders(np.arange(source.rows.series_count))
    # Placeholders count up from 1 or from a date, so they can equal a real value by coincidence.
    is_placeholder = (
        placeholders is not None and keys.dropna().isin(normalize_labels(to_text(placeholders))).all()
    )
    return pd.util.hash_pandas_object(keys, index=False).to_numpy() * (
        keys.notna().to_numpy() & (not is_placeholder)
    )
