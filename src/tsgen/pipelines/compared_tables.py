"""The real, synthetic and holdout tables, parsed with one codec into the arrays that the checks read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.evaluation.table_checks.checks.missingness import is_complete
from tsgen.evaluation.table_checks.table_arrays import POSITION_TIME, RuleViolations, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.tables.cell_parser import to_text
from tsgen.tables.codec import Codec
from tsgen.tables.columns.calendar_part import CalendarPartColumn
from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.raw_values import RawValues, normalize_with_codec, suppress_logging
from tsgen.tables.sample_decoding import SERIES_COLUMN
from tsgen.tables.table import Table

SKIPPED_KINDS = {"identity": "identities", "text": "free text", "ignored": "ignored", "empty": "empty"}
SKIPPED_KINDS |= {"row-number": "row numbers", "sparse": "in too few series"}


@dataclass(frozen=True)
class ComparedTables:
    codec: Codec
    raw_tables: list[RawValues]
    pair: TablePair
    holdout: TableArrays | None

    @classmethod
    def from_tables(cls, tables: Sequence[Table], options: TableOptions) -> ComparedTables:
        """`tables` are the real table, the synthetic one and optionally the holdout."""
        with suppress_logging():
            codec, encoded = Codec.fit(tables[0], options, "fill")
            raw_tables = [RawValues.from_table(codec, encoded.normalized)]
            del encoded
            for table in tables[1:]:
                normalized = normalize_with_codec(codec, table, infer_id_options(codec, table))
                raw_tables.append(RawValues.from_table(codec, normalized, raw_tables[0]))
        variables = list(_iter_variables(codec))
        real, synthetic, *holdout = (_build_table_arrays(codec, x, variables) for x in raw_tables)
        is_dated = raw_tables[0].store.rows.wall_clock is not None
        time = Variable(codec.time_name or POSITION_TIME.name, "date" if is_dated else "number")
        pair = TablePair(real, synthetic, variables, time, [cycle / DAY for cycle in codec.time_axis.cycles])
        return cls(codec, raw_tables, pair, holdout[0] if holdout else None)

    def read_column(self, name: str) -> pd.Series:
        """Return a column of a formula: the real rows, then the synthetic ones. Dates are in days since 1970."""
        real, raw_tables = self.raw_tables[0], self.raw_tables[:2]
        for raw_values in raw_tables:
            name = raw_values.normalized.cells.table.resolve_column(name)
        if (
            name == real.store.time
            and real.store.rows.wall_clock is not None
            and not _get_raw_column(real, name).is_numeric
        ):
            parts = [raw_values.store.times for raw_values in raw_tables]
        elif any(v.name == name and v.kind != "label" for v in self.pair.variables):
            parts = [raw_values.store[name] for raw_values in raw_tables]
        elif _get_raw_column(real, name).is_numeric:
            parts = [_get_raw_column(raw_values, name).numbers for raw_values in raw_tables]
        else:
            labels = [_read_labels(raw_values, name) for raw_values in raw_tables]
            spellings = to_text(labels[0][1])  # "Male" and "male" are one label, spelled as in the real table
            parts = [
                np.append(spellings.reindex(cells.index).to_numpy(object), np.nan)[codes]
                for codes, cells in labels
            ]
        return pd.Series(np.concatenate(parts), name=name)

    def iter_notes(self) -> Iterator[str]:
        """Yield a note for each part of the data that is excluded from the evaluation."""
        codec, table_pair = self.codec, self.pair
        skipped = [f"`{c.name}` ({SKIPPED_KINDS[c.kind]})" for c in codec.columns if c.kind in SKIPPED_KINDS]
        skipped += [
            f"`{v.name}` (static, in too few series)"
            for v in table_pair.variables
            if v.static and not table_pair.has_many_series
        ]
        if skipped:
            yield f"Not compared: {', '.join(skipped)}."
        if is_complete(table_pair) and any(
            np.isnan(table_pair.real.values[v.name]).any() for v in table_pair.compared_variables
        ):
            yield "The real table has gaps and the synthetic one has none, which is not held against it where the gaps follow no rule."
        for normalized in (raw_values.normalized for raw_values in self.raw_tables):
            dropped_row_count = len(normalized.cells.table.frame) - len(normalized.rows)
            if dropped_row_count := dropped_row_count - _count_eventless_series(normalized):
                yield f"{dropped_row_count:,} rows of {normalized.table.name} have no time or no id, and are left out."


def infer_id_options(codec: Codec, table: Table) -> TableOptions:
    """Select the id column that sampling adds when the training table has none."""
    id_column = SERIES_COLUMN + "_" * (SERIES_COLUMN in codec.header)
    return TableOptions(id=[id_column] * (not codec.ids and id_column in table.frame))


def _iter_variables(codec: Codec) -> Iterator[Variable]:
    for column in codec.columns:
        if isinstance(column, CategoryColumn):
            yield Variable(column.name, "label", column.static, tuple(map(str, column.levels.values())))
        elif column.has_values and column.kind not in (*SKIPPED_KINDS, "calendar"):
            yield Variable(column.name, "date" if column.scale == "date" else "number", column.static)


def _build_table_arrays(codec: Codec, raw_values: RawValues, variables: list[Variable]) -> TableArrays:
    store, normalized = raw_values.store, raw_values.normalized
    values = {
        v.name: np.where(raw_values.other_labels[v.name], len(v.levels), store[v.name])
        if v.name in raw_values.other_labels
        else store[v.name]
        for v in variables
    }
    filled = {name: np.isfinite(x) for name, x in values.items()} | {
        column.name: _read_labels(raw_values, column.name)[0] >= 0
        for column in codec.columns
        if column.kind in SKIPPED_KINDS.keys() - {"ignored"}
    }
    return TableArrays(
        normalized.table.name,
        store.rows.offsets,
        store.times,
        values,
        filled,
        raw_values.sentinels,
        raw_values.identities,
        list(_iter_rule_violations(codec, raw_values)),
        raw_values.ids,
        normalized.source_row_indices[store.rows.first_rows] + normalized.table.get_line_number(0),
        _count_eventless_series(normalized),
    )


def _count_eventless_series(normalized: NormalizedTable) -> int:
    """Count the ids of which no row has a time."""
    frame, options = normalized.cells.table.frame, normalized.options
    if len(frame) == len(normalized.rows) or options.wide or not options.id:
        return 0
    is_kept = frame.index.isin(normalized.rows.order)
    kept, dropped = (frame.loc[x, options.id].drop_duplicates().apply(to_text) for x in (is_kept, ~is_kept))
    has_events = pd.MultiIndex.from_frame(dropped).isin(pd.MultiIndex.from_frame(kept))
    return int((dropped.ne("").all(axis=1) & ~has_events).sum())


def _get_raw_column(raw_values: RawValues, name: str) -> RawColumn:
    return RawColumn(name, raw_values.normalized.cells, raw_values.normalized.rows, "fill")


def _read_labels(raw_values: RawValues, name: str) -> tuple[Array, pd.Series]:
    """Return each row's code (or -1) and each code's cell. A column that the table lacks is empty."""
    if name not in raw_values.normalized.cells.table.frame:
        return np.full(len(raw_values.normalized.rows), -1), pd.Series([], dtype=str)
    return _get_raw_column(raw_values, name).encode_labels()


def _iter_rule_violations(codec: Codec, raw_values: RawValues) -> Iterator[RuleViolations]:
    store, frame = raw_values.store, raw_values.normalized.cells.table.frame
    for rule in codec.rules:
        names = sorted(rule.column_names, key=len, reverse=True)
        quoted = re.sub(
            rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)",
            r"`\1`",
            rule.format_description(codec.columns_by_name),
        )
        yield RuleViolations(quoted, tuple(rule.column_names), rule.declared, *rule.check(store))
    for column in codec.columns:
        if isinstance(column, CalendarPartColumn) and store.rows.wall_clock is not None:
            expected = to_text(column.format_values(store.rows.wall_clock, None)).to_numpy()
            cells = (
                to_text(frame[column.name]).to_numpy()[store.rows.order] if column.name in frame else expected
            )
            text = f"`{column.name}` is {column.format_description()} of `{codec.time_name}`"
            actual = np.char.partition(cells.astype(str), ".")[:, 0]
            yield RuleViolations(
                text, (column.name,), False, actual != "", (actual != "") & (actual != expected)
            )
