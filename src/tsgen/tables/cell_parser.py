"""Parsing of cells as numbers or labels, for any dtype."""

import re
import shlex
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.numbers.bounds import classify_word
from tsgen.tables.numbers.parser import Notation, ParsedNumbers, parse_text
from tsgen.tables.numbers.syntax import (
    NUMBER_PATTERN,
    normalize_signs,
    normalize_unicode,
    parse_floats,
    split_cells,
)
from tsgen.tables.options import TableOptions
from tsgen.tables.table import MAX_QUOTED_LENGTH, Table

EXCEL_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
MISSING_TOKENS = ["", "na", "n/a", "nan", "null", "<na>", "nat", *EXCEL_ERRORS]
# These tokens are valid labels, but mean a missing value in a numeric column.
NUMERIC_MISSING_TOKENS = [
    *MISSING_TOKENS,
    *("none", "n.a.", "n/e", "-", "--", "---", "\u2013", "\u2014", "?", ".", "..", "...", "\u2026", ":"),
    *("inf", "+inf", "-inf", "infinity", "-infinity"),
]
FLAGGED_MISSING_PATTERN = r": ?@?[a-z]{1,3}"  # Eurostat's missing value, with a flag for the reason
# Stata's codes for the reason why a value is absent, such as a refusal. They are neither learned nor imputed.
KEPT_TOKENS = [f".{letter}" for letter in string.ascii_lowercase]
PLAIN_NUMBER_REGEX = re.compile(NUMBER_PATTERN)
TEXT_DTYPE = "string[pyarrow]"
SUBSAMPLE_ROWS, PROBE_ROWS = 5000, 100


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def is_text(dtype: object) -> bool:
    return str(dtype) in ("str", "string")


def is_integer_valued(values: Array) -> bool:
    observed = values[~np.isnan(values)]
    return bool(((observed == observed.round()) & (np.abs(observed) < 2**63)).all())


def to_text(column: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(column) and is_integer_valued(column.to_numpy(float, na_value=np.nan)):
        column = column.astype("Int64")  # pandas casts integers with missing values to float
    elif column.dtype == object:
        column = column.map(str, na_action="ignore")
    cells = pa.array(column if is_text(column.dtype) else column.astype(TEXT_DTYPE), pa.large_string())
    stripped = pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(cells.fill_null("")))
    return pd.Series(stripped, column.index, name=column.name, copy=False)


def factorize_text(column: pd.Series, declared_tokens: Sequence[str] = ()) -> tuple[pd.Series, Array]:
    """Return the distinct cells of a numeric column, empty for a missing value, and each row's index in them."""
    codes, uniques = pd.factorize(to_text(column))
    text = pd.Series(uniques, dtype=TEXT_DTYPE).str.rstrip("\0")  # fixed-width exports pad with NUL
    lower = text.str.lower()
    is_missing = lower.isin([*NUMERIC_MISSING_TOKENS, *KEPT_TOKENS, *declared_tokens])
    return text.mask(is_missing | lower.str.fullmatch(FLAGGED_MISSING_PATTERN), ""), codes


def subsample_column(column: pd.Series) -> pd.Series:
    return column.iloc[:: len(column) // SUBSAMPLE_ROWS + 1]


def is_mostly_plain_numbers(column: pd.Series) -> bool:
    """A quick test, on a few cells of a text column, that rules out dates and times of day."""
    if not is_text(column.dtype):
        return False
    cells = column.array[:: len(column) // PROBE_ROWS + 1].tolist()
    number_count = sum(
        isinstance(cell, str) and PLAIN_NUMBER_REGEX.fullmatch(cell) is not None for cell in cells
    )
    return number_count > 0.6 * len(cells)


def map_unique(column: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Return `convert(column)`, evaluated once per unique value."""
    codes, uniques = pd.factorize(column, use_na_sentinel=False)
    return convert(pd.Series(uniques)).iloc[codes].set_axis(column.index)


@dataclass
class CellParser:
    table: Table
    options: TableOptions

    def parse_labels(self, name: str) -> pd.Series:
        """Return column `name` as stripped text, with NA for missing values."""
        return self.to_labels(self.table.frame[name])

    def to_labels(self, column: pd.Series, keep: Sequence[str] = ()) -> pd.Series:
        """Tokens in `keep` are treated as labels, not as missing values."""
        text = normalize_unicode(to_text(column))
        lower, kept = text.str.lower(), text.isin(["Na", *keep, *self.options.keep])  # Na is sodium
        return text.mask(
            lower.isin(MISSING_TOKENS + KEPT_TOKENS) & ~kept | lower.isin(self._declared_missing_tokens)
        )

    def find_kept_cells(self, name: str) -> Array:
        """Return a mask of the cells of column `name` that have no value, but must not be imputed."""
        column = self.table.frame[name]
        if column.dtype.kind != "O" or (is_text(column.dtype) and not column.str.startswith(".").any()):
            return np.zeros(len(column), bool)
        return column.isin(
            [token for token in KEPT_TOKENS if token not in self._declared_missing_tokens]
        ).to_numpy()

    def is_missing_token(self, label: str) -> bool:
        return bool(self.to_labels(pd.Series([label])).hasnans)

    def parse_names(self, name: str) -> pd.Series:
        """Like `labels`, for ids and variable names: only an empty cell is missing (NA is Namibia)."""
        text = normalize_unicode(to_text(self.table.frame[name]))
        return text.mask(text == "")

    def parse_numbers(self, name: str) -> Array:
        """Return column `name` as floats, with NaN for missing values. Raise on non-numeric text."""
        values, unparsable = self.try_parse_numbers(self.table.frame[name])
        self.reject_text(name, unparsable)
        return values

    def reject_text(self, name: str, unparsable: Array) -> None:
        if not unparsable.any():
            return
        row, quoted_name = int(unparsable.argmax()), shlex.quote(name)
        cell = str(self.table.frame[name].iloc[row]).strip()
        code = shlex.quote(cell) if len(cell) <= MAX_QUOTED_LENGTH else "TEXT"
        if re.search(r"\b\d", cell):  # a reading, which --na would overwrite
            advice = f"Write it as a number in the unit of the other cells, or pass --ignore {quoted_name}"
        elif classify_word(cell):
            advice = f"If it is a bound, write it as one, such as <0.5. If no value was measured, empty the cell or pass --na {code}"
        else:
            advice = f"Pass --na {code} if it marks a missing value"
        advice += f", or --categorical {quoted_name} if the column has labels."
        raise self.table.make_cell_error(name, "non-numeric text", row, advice)

    def try_parse_numbers(self, column: pd.Series) -> tuple[Array, Array]:
        """Return the floats, and a mask of the cells that are neither numeric nor missing."""
        parsed = self.parse_decorated_numbers(column)
        if parsed.are_labels:
            return np.where(
                parsed.is_decorated, np.nan, parsed.values
            ), parsed.unparsable | parsed.is_decorated
        return parsed.values, parsed.unparsable

    def parse_decorated_numbers(self, column: pd.Series, fitted: Notation | None = None) -> ParsedNumbers:
        """Parse every cell that can be a number, even if the column looks like labels."""
        missing_codes = parse_numeric_codes(self.options.na)
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        if is_numeric(column):
            values = column.to_numpy(float, copy=True, na_value=np.nan)
        elif (values := self._parse_plain_numbers(column)) is None:
            text, codes = factorize_text(column, self._declared_missing_tokens)
            return parse_text(text, codes, self.decimal, missing_codes, fitted)
        values[np.isinf(values) | np.isin(values, missing_codes)] = np.nan
        return ParsedNumbers(values, np.zeros(len(column), bool), notation=fitted or Notation())

    def _parse_plain_numbers(self, column: pd.Series) -> Array | None:
        """Fast path that covers most columns. Return None if it does not apply."""
        if is_text(column.dtype) and self.decimal == ".":
            with suppress(pa.ArrowInvalid):
                # A failed cast is as slow as a successful one, so try a few cells first.
                _parse_floats_or_missing(column.head(PROBE_ROWS))
                return _parse_floats_or_missing(column)
        return None

    def find_missing_tokens(self, name: str) -> list[str]:
        """Return the non-empty missing-value tokens in the numeric column `name`."""
        if is_numeric(column := self.table.frame[name]):
            return []
        text = to_text(subsample_column(column))
        return sorted(set(text[text.str.lower().isin(NUMERIC_MISSING_TOKENS)]) - {""})

    @cached_property
    def _declared_missing_tokens(self) -> list[str]:
        return [code.strip().lower() for code in self.options.na]

    @cached_property
    def decimal(self) -> str:
        """The decimal mark, inferred from the unambiguous numbers."""
        if self.options.decimal:
            return self.options.decimal
        columns = [
            to_text(subsample_column(column))
            for _, column in self.table.frame.items()
            if not is_numeric(column)
        ]
        if not columns:
            return "."
        text = pd.concat(columns, ignore_index=True)
        if self.table.format.separator != ";" and not text.str.contains(",", regex=False).any():
            return "."
        text = text[text.str.contains(r"[.,]\d")].drop_duplicates()
        is_plain = text.str.replace(",", ".").str.fullmatch(NUMBER_PATTERN)
        text = pd.concat([text[is_plain], split_cells(normalize_signs(text[~is_plain]))["number"]])
        ambiguous = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
        point_count, comma_count = (
            (text.str.fullmatch(rf"[-+]?[\d{other} ]*\{mark}\d+([eE][-+]?\d+)?") & ~ambiguous).sum()
            for mark, other in (".,", ",.")
        )
        if point_count or comma_count:
            return "," if comma_count > point_count else "."
        default_mark = "," if self.table.format.separator == ";" else "."
        unresolved = text[ambiguous & ~text.str.contains(default_mark, regex=False)]
        if len(unresolved):
            raise TsgenError(
                f"{self.table.name}: '{unresolved.iloc[0]}' may contain a decimal mark or a thousands separator. "
                "Pass --decimal . or --decimal , to specify the decimal mark."
            )
        return default_mark if ambiguous.any() else "."


def parse_numeric_codes(texts: Sequence[str]) -> list[float]:
    """Return the numeric entries of `texts` as floats."""
    codes = []
    for text in texts:
        with suppress(ValueError):
            codes.append(float(text.replace(",", ".")))
    return codes


def _parse_floats_or_missing(column: pd.Series) -> Array:
    cells = pa.array(column, pa.large_string())
    is_missing = pc.is_in(cells, pa.array(["", "NA", "N/A", "n/a", "null", "NULL"], pa.large_string()))
    return parse_floats(pc.if_else(is_missing, None, cells))
