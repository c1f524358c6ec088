"""One column of the input table, with cached parses for the column kinds."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.privacy.clipping import clip_to_shared_range
from tsgen.privacy.thresholds import is_too_sparse
from tsgen.tables.cell_parser import CellParser, is_numeric, parse_numeric_codes, subsample_column, to_text
from tsgen.tables.columns.numeric_codes import are_numeric_codes
from tsgen.tables.columns.sentinels import detect_sentinels
from tsgen.tables.numbers.parser import Notation, ParsedNumbers
from tsgen.tables.row_index import RowIndex, take_or_nan

# Imputation, interpolation and sampling need different encodings. "compare" leaves columns unencoded.
EncodingTask = Literal["fill", "interpolate", "sample", "compare"]


@dataclass
class RawColumn:
    """Arrays are in the order of `rows`."""

    name: str
    cells: CellParser
    rows: RowIndex
    task: EncodingTask
    past_only: bool = False
    min_group_size: int = 1  # minimum number of series behind any stored value
    cache: dict[str, Any] = field(default_factory=dict)  # results shared between column kinds
    notation: Notation | None = None  # None to infer it

    @property
    def column(self) -> pd.Series:
        return self.cells.table.frame[self.name]

    @property
    def has_declared_kind(self) -> bool:
        """Whether the user declared the kind of this column."""
        return self.name in self.cells.options.declared_kinds

    def make_kind_error(self, kind: str, requirement: str) -> TsgenError:
        return TsgenError(f"Column '{self.name}' cannot have the kind {kind}, which requires {requirement}.")

    @cached_property
    def parsed(self) -> ParsedNumbers:
        """The numbers, in table order."""
        return self.cells.parse_decorated_numbers(self.column, self.notation)

    def set_notation(self, notation: Notation) -> None:
        """Read the numbers in the `notation` of a fitted column."""
        self.notation = notation
        if "parsed" in vars(self) and self.parsed.notation != notation:
            for name in vars(self).keys() - {item.name for item in fields(self)}:
                delattr(self, name)  # a cached property

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most cells are numbers, as opposed to labels or codes such as 007 and 12A."""
        if self.column.dtype == "category" or self.column.dtype.kind in "Mb":
            return False
        if (
            not is_numeric(self.column)
            and to_text(subsample_column(self.column)).str.fullmatch(r"0\d+").any()
        ):
            return False
        parsed = self.parsed
        if parsed.are_labels or np.isfinite(parsed.values).sum() <= parsed.unparsable.sum():
            return False
        is_declared_number = self.cells.options.declared_kinds.get(self.name, "category") != "category"
        return is_declared_number or not are_numeric_codes(self.name, self.column, parsed, self.rows)

    @cached_property
    def numbers(self) -> Array:
        """The parsed numbers, NaN where missing. Non-numeric text raises an error."""
        self.cells.reject_text(self.name, self.parsed.unparsable)
        return self.parsed.values[self.rows.order]

    @cached_property
    def static(self) -> bool:
        return self.resolve_static(self.task != "compare" and self.rows.is_static(self.numbers))

    def resolve_static(self, inferred: bool) -> bool:
        """Return whether the column is static: as the structure of linked tables implies, or else as `inferred`."""
        structure = self.cells.table.structure
        if structure is None or self.task == "compare":
            return inferred
        return self.name in structure.static_names or (inferred and self.name not in structure.pivoted_names)

    @cached_property
    def sentinels(self) -> tuple[list[float], Array]:
        """The sentinels for missing values, and a mask of the cells that are sentinels or typos."""
        return detect_sentinels(
            self.numbers, parse_numeric_codes(self.cells.options.keep), detect_typos=not self.static
        )

    @cached_property
    def clean_values(self) -> Array:
        excluded = self.sentinels[1]
        return np.where(excluded, np.nan, self.numbers) if excluded.any() else self.numbers

    @cached_property
    def clipped_values(self) -> Array:
        """`clean_values` after top and bottom coding. Stored statistics must use these."""
        return clip_to_shared_range(self.clean_values, self.rows.series_index, self.min_group_size)

    def is_rare(self, row_mask: Array) -> bool:
        """Whether too few series have a row in `row_mask` for anything about those rows to be saved."""
        return is_too_sparse(self.rows.series_index[row_mask], self.min_group_size)

    @property
    def is_sparse(self) -> bool:
        """Whether too few series have any value in the column."""
        if self.min_group_size == 1:
            return False
        return self.is_rare(
            np.isfinite(self.clean_values) if self.is_numeric else self.encode_labels()[0] >= 0
        )

    @cached_property
    def observed_values(self) -> Array:
        return self.clean_values[np.isfinite(self.clean_values)]

    @cached_property
    def unique_values(self) -> Array:
        """The sorted unique values of a subsample of `observed_values`."""
        return np.unique(self.observed_values[:: len(self.observed_values) // 100_000 + 1])

    @cached_property
    def differences(self) -> Array:
        """The differences between consecutive observed values of a series, across gaps."""
        return np.diff(self.observed_values)[
            np.diff(self.rows.series_index[np.isfinite(self.clean_values)]) == 0
        ]

    @cached_property
    def is_time_varying(self) -> bool:
        """Whether the column is numeric and changes over time."""
        return self.is_numeric and not self.static and bool(self.differences.any())

    def encode_labels(self, keep: tuple[str, ...] = ()) -> tuple[Array, pd.Series]:
        """Return each row's code (or -1), and each code's most frequent cell, indexed by normalized label."""
        raw_codes, unique_cells = pd.factorize(self.column.iloc[self.rows.order])
        cells = pd.Series(unique_cells)
        codes, keys = pd.factorize(normalize_labels(self.cells.to_labels(cells, keep)), sort=True)
        by_frequency = np.argsort(-np.bincount(raw_codes + 1, minlength=len(cells) + 1)[1:], kind="stable")
        first_indices = by_frequency[
            np.unique(codes[by_frequency], return_index=True)[1][int((codes < 0).any()) :]
        ]
        return np.r_[codes, -1][raw_codes], cells.iloc[first_indices].set_axis(keys)


def normalize_labels(labels: pd.Series) -> pd.Series:
    """Remove insignificant differences: letter case, a final full stop or NUL, and 3.0 versus 3."""
    return labels.str.lower().str.rstrip("\0").str.replace(r"^(-?\d+)[.,]0+$|([^.])\.$", r"\1\2", regex=True)


def get_previous_values(values: Array, rows: RowIndex) -> Array:
    """Return the last known value of the series strictly before each row."""
    shifted = np.r_[np.nan, take_or_nan(values, rows.find_previous(np.isfinite(values)))[:-1]]
    shifted[rows.first_rows] = np.nan
    return shifted
