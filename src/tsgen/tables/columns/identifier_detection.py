"""Detection of the labels in a column that could identify an individual."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.privacy.labels import select_public_labels
from tsgen.privacy.thresholds import MIN_GROUP_SIZE, count_holders
from tsgen.tables.cell_parser import subsample_column, to_text
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.key_inference import ID_NAME_PATTERN
from tsgen.tables.row_index import repeats_significantly

PERSONAL_NAME = re.compile(
    r"(.*[\W_])?((first|last|full|sur|given|family|middle|patient|customer|client|user|person|contact|owner)[\W_]?name"
    r"|e[\W_]?mail|(tele)?phone|mobile|tel|fax|address|street|zip|post(al)?|ssn|mrn|nhs|passport|iban|account|card)"
    r"[\W_]?(no|nr|num|number|code|id|address)?\d?|name"
)
MAX_ONE_HOT_LEVELS, MAX_RULE_LEVELS, MIN_RECURRING_LEVELS = 64, 256, 32
PERSONAL_TEXT = r"\S+@\S+\.\w+|\+?\(?\d[\d ()./-]{8,}\d"


@dataclass(frozen=True)
class LabelStatistics:
    """The frequency of each label in a column, and whether it is safe to store."""

    codes: Array  # label code of each row, or -1
    cells: pd.Series  # original cell of each code
    counts: Array
    holder_counts: Array  # series with each label
    is_shared: Array  # whether enough series have each label for a model to store it
    is_public: Array  # the same, or all True for a boolean or declared column
    is_per_series: bool  # constant within a series, apart from typos and occasional changes
    is_static: bool
    is_in_rule: bool  # a declared one, which cannot read a large category
    keep: tuple[str, ...]  # labels that look like missing-value markers

    @property
    def is_large(self) -> bool:
        """Whether one channel for each label would be too many, or would lose a long tail of rare codes."""
        if self.is_in_rule and self.is_public.sum() <= MAX_RULE_LEVELS:
            return False
        if self.is_static:
            return bool(self.is_public.sum() > MAX_ONE_HOT_LEVELS)
        recurring_count = (self.is_public | (self.holder_counts > 1)).sum()
        return bool(len(self.cells) > MAX_ONE_HOT_LEVELS and recurring_count > MIN_RECURRING_LEVELS)

    @classmethod
    def from_column(cls, raw: RawColumn) -> LabelStatistics:
        if "label_statistics" not in raw.cache:
            raw.cache["label_statistics"] = cls._compute_statistics(raw)
        return raw.cache["label_statistics"]

    @classmethod
    def _compute_statistics(cls, raw: RawColumn) -> LabelStatistics:
        rows, keep = raw.rows, ("NA",) * _is_na_label(raw)
        codes, cells = raw.encode_labels(keep)
        labels, series_index = codes[codes >= 0], rows.series_index[codes >= 0]
        counts = np.bincount(labels, minlength=len(cells))
        holder_counts = count_holders(labels, series_index, len(cells))
        # Count the runs of each label, ignoring labels that occur once (typos).
        recurring = counts[labels] > 1
        is_run_start = (np.diff(labels[recurring], prepend=-1) != 0) | (
            np.diff(series_index[recurring], prepend=-1) != 0
        )
        run_labels, run_series_index = labels[recurring][is_run_start], series_index[recurring][is_run_start]
        series_run_counts = np.bincount(run_series_index, minlength=rows.series_count)
        varies = np.bincount(run_labels, series_run_counts[run_series_index] > 1, len(cells)) > 0
        is_exclusive = (
            (holder_counts < MIN_GROUP_SIZE)
            & (holder_counts <= rows.series_count / 2)
            & (np.bincount(run_labels, minlength=len(cells)) <= holder_counts)
        )
        is_personal = counts[is_exclusive].sum() > counts.sum() / 2 or looks_personal(raw)
        lengths = cells.index.str.len().to_numpy()
        is_shared = select_public_labels(
            holder_counts, lengths, varies & (not is_personal), raw.min_group_size
        )
        is_public = is_shared | (pd.api.types.infer_dtype(raw.column) == "boolean" or raw.has_declared_kind)

        same_series, labeled_series_count = np.diff(series_index) == 0, len(np.unique(series_index))
        change_count = (np.diff(labels) != 0)[same_series].sum()
        only_first = rows.series_count > 1 and (codes[rows.first_rows] >= 0).sum() == len(labels) < len(rows)
        repeated = len(labels) >= max(1.5 * labeled_series_count, len(rows) / 2 * (rows.series_count == 1))
        repeated |= rows.series_count > 1 and repeats_significantly(
            counts, len(labels) - labeled_series_count
        )
        per_series = only_first or (
            repeated and change_count <= 0.3 * same_series.sum() and (is_personal or not varies.any())
        )
        static = rows.series_count > 1 and len(cells) > 1 and (only_first or (repeated and not change_count))
        return cls(
            codes,
            cells,
            counts,
            holder_counts,
            is_shared,
            is_public,
            bool(per_series or raw.resolve_static(False)),
            raw.resolve_static(bool(static)),
            _is_in_declared_rule(raw),
            keep,
        )


def _is_in_declared_rule(raw: RawColumn) -> bool:
    rules, pattern = raw.cells.options.rules, rf"(?i)(?<!\w){re.escape(raw.name)}(?!\w)"
    return isinstance(rules, list) and any(re.search(pattern, rule) for rule in rules)


def looks_personal(raw: RawColumn) -> bool:
    if PERSONAL_NAME.fullmatch(raw.name.strip().lower()):
        return True
    return bool(to_text(subsample_column(raw.column).dropna()).str.fullmatch(PERSONAL_TEXT).mean() > 0.3)


def _is_na_label(raw: RawColumn) -> bool:
    """Treat "NA" as a label (North America, Namibia) unless it clearly marks missing values."""
    if raw.column.dtype.kind in "fiubmM" or not (raw.column == "NA").any() or raw.is_numeric:
        return False
    codes, cells = raw.encode_labels(("NA",))
    if "na" not in cells.index or len(cells) < 2:
        return False
    rows, values = raw.rows, np.where(codes < 0, np.nan, codes)
    is_na = values == cells.index.get_loc("na")
    among_codes = to_text(cells.drop("na")).str.fullmatch(r"[A-Z]{2,6}").mean() >= 0.5
    frame = raw.cells.table.frame
    marks_missing = any(
        "NA" in raw.cells.find_missing_tokens(name) and RawColumn(name, raw.cells, rows, raw.task).is_numeric
        for name in frame
    )
    if rows.series_count > 1 and not (rows.compute_series_ranges(values) > 0).any():
        return bool(among_codes or not marks_missing)
    interrupts = not (rows.compute_series_ranges(np.where(is_na, np.nan, values)) > 0).any()
    return bool(among_codes and not marks_missing and not interrupts)


def _count_digits(raw: RawColumn) -> Array:
    """Return the digit count of each unique value; empty unless all are non-negative integers."""
    values = raw.unique_values
    return (
        np.floor(np.log10(values.clip(min=1))) + 1
        if ((values % 1 == 0) & (values >= 0)).all()
        else values[:0]
    )


def is_reference_number(raw: RawColumn) -> bool:
    """Return whether the column holds per-row integer identifiers, such as order IDs."""
    name, digits = raw.name.strip().lower(), _count_digits(raw)
    has_id_name = re.fullmatch(r"(.*[_ .-]|record|patient|subject|user|stay)?(id|mrn|ssn)", name) and len(
        np.unique(raw.observed_values)
    ) == len(raw.observed_values)
    return bool(
        len(digits)
        and (has_id_name or (PERSONAL_NAME.fullmatch(name) and digits.min() >= 9))
        and (raw.differences != 0).mean() > 0.3
    )


def is_series_identifier(raw: RawColumn) -> bool:
    """Return whether the column holds integers that identify a series or group, such as phone numbers."""
    name, digits = raw.name.strip().lower(), _count_digits(raw)
    if (
        not len(digits)
        or (raw.differences != 0).sum() > 0.3 * len(raw.differences)
        or (raw.rows.series_count == 1 and len(digits) > 3)
    ):
        return False
    is_serial = digits.min() == digits.max() and (
        digits[0] >= 7 or (digits[0] == 6 and raw.static and len(digits) >= 10)
    )
    if is_serial and digits[0] < 9 and (raw.unique_values % 1000 == 0).all():
        is_serial = False  # round amounts
    is_personal = PERSONAL_NAME.fullmatch(name) and digits.max() >= 4
    return bool(is_serial or is_personal or (ID_NAME_PATTERN.fullmatch(name) and not raw.differences.any()))


def has_labels(raw: RawColumn) -> bool:
    return not raw.is_numeric or is_series_identifier(raw)
