"""The spelling of a column's numbers, which imputed values and samples follow."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsgen.data.series import Array
from tsgen.tables.cell_parser import (
    TEXT_DTYPE,
    factorize_text,
    is_numeric,
    is_text,
    subsample_column,
    to_text,
)
from tsgen.tables.numbers.durations import DurationTemplate
from tsgen.tables.numbers.parser import Notation, parse_text
from tsgen.tables.numbers.syntax import DIGIT_GROUP_SEPARATORS, DIGITS_PATTERN
from tsgen.tables.table import CodecComponent

MAX_DECIMALS = 8
MAX_SAMPLE_ROWS = 200_000
MINUS_SIGNS = "-\u2010-\u2013\u2212"
MIN_RANGE_RATIO = 10  # between the factors of two units that serve different ranges, such as W and kW
MIN_RANGE_ACCURACY = 0.8  # the fraction of cells whose unit must follow from their magnitude


class UnitRange(CodecComponent, frozen=True):
    """The spelling of the values whose magnitude is at least `minimum`."""

    minimum: float
    pattern: str
    factor: float  # the value of a written 1
    decimals: int


class NumberFormat(CodecComponent, frozen=True):
    decimals: int | None = None  # None for full precision
    pattern: str = "{}"  # such as ${} or {} °C
    digits: int = 0  # zero-padded width
    thousands: str = ""  # the separator
    negative: str | None = None  # the pattern around a negative number's magnitude, such as ({})
    ranges: list[UnitRange] = []  # replace `pattern` if the unit depends on the magnitude
    durations: list[DurationTemplate] = []  # replace `pattern`; in ascending order of the leading field

    @classmethod
    def from_column(cls, column: pd.Series, decimal: str, notation: Notation | None = None) -> Self:
        column = column.iloc[:: len(column) // MAX_SAMPLE_ROWS + 1]
        if is_text(column.dtype):
            return cls._from_text(column, decimal, notation)
        if column.dtype == object and (style := cls._from_text(column, decimal, notation)).has_affixes:
            return style
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        values = (
            pd.to_numeric(column, errors="coerce").dropna() if column.dtype.kind in "Ofiu" else column[:0]
        )
        values = np.asarray(values, np.float32 if str(column.dtype).lower() == "float32" else float)
        exact = (d for d in range(MAX_DECIMALS - 1) if np.allclose(values.round(d), values, 1e-14, 0))
        return cls(decimals=next(exact, None))

    @classmethod
    def _from_text(cls, column: pd.Series, decimal: str, notation: Notation | None) -> Self:
        text = to_text(column.drop_duplicates())
        is_simple = text.str.fullmatch(rf"-?\d*\{decimal}?\d+").to_numpy(bool)
        if not text[~is_simple].str.contains(r"\d").any():
            return cls(**_describe_digits(text[is_simple].str.replace(decimal, ".")))
        if np.isnan(parse_text(*factorize_text(subsample_column(text)), decimal, (), notation).values).all():
            return cls()  # dates or labels
        parsed = parse_text(*factorize_text(column), decimal, (), notation, with_cells=True)
        if parsed.templates:
            decimals = max(template.decimals for template in parsed.templates)
            return cls(decimals=decimals, durations=list(parsed.templates))
        cells = parsed.cells
        if cells is None or cells.empty:
            return cls()
        is_measured = cells["bound"] == ""
        cells = cells[is_measured] if is_measured.any() else cells
        fields = _describe_digits(cells["number"][cells["factor"] == 1]) | _describe_marks(
            cells["text"], decimal
        )
        return cls(**fields | _describe_units(cells))

    @property
    def has_affixes(self) -> bool:
        return bool(self.pattern != "{}" or self.ranges or self.durations)

    def format_for_column(self, cells: pd.Series, target: pd.Series, decimal: str) -> pd.Series:
        """Format typed `cells` as text if `target` is a text column, with trailing zeros only if it has them."""
        if not is_numeric(cells) or not is_text(target.dtype):
            return cells
        text = self.format_numbers(cells.to_numpy(), decimal)
        written = to_text(subsample_column(target))
        if (
            self.decimals
            and written.str.fullmatch(r"-?\d+").any()
            and not written.str.contains(rf"\{decimal}\d*0$").any()
        ):
            return text.str.replace(rf"\{decimal}?0*$", "", regex=True).where(
                text.str.contains(rf"\{decimal}\d+$"), text
            )
        return text

    def format_numbers(self, values: Array, decimal: str) -> pd.Series:
        if values.dtype.kind == "i" and not self.has_affixes:
            return pd.Series(values).astype(TEXT_DTYPE).str.zfill(self.digits)
        values = values if self.decimals is None else values.round(self.decimals) + 0.0
        negative = self.negative or ("-{}" if self.durations else None)
        text = self._format_by_magnitude(np.abs(values) if negative else values, decimal)
        return text.mask(values < 0, _apply_pattern(negative, text)) if negative else text

    def _format_by_magnitude(self, values: Array, decimal: str) -> pd.Series:
        minimums = [r.minimum for r in self.ranges] or [t.sizes[0] for t in self.durations]
        if not minimums or not len(values):
            return _apply_pattern(self.pattern, self._format_digits(values, self.decimals, decimal))
        choices, parts = np.searchsorted(minimums[1:], np.abs(values), "right"), []
        for index in np.unique(choices):
            selected = values[rows := np.flatnonzero(choices == index)]
            if self.durations:
                text = self.durations[index].format_durations(selected, decimal)
            else:
                unit = self.ranges[index]
                text = self._format_digits(selected / unit.factor, unit.decimals, decimal)
                text = _apply_pattern(unit.pattern, text)
            parts.append(text.set_axis(rows))
        return pd.concat(parts).sort_index().reset_index(drop=True).astype(TEXT_DTYPE)

    def _format_digits(self, values: Array, decimals: int | None, decimal: str) -> pd.Series:
        grouping = "_" * bool(self.thousands)
        specification = f"{grouping}.15g" if decimals is None else f"0{self.digits}{grouping}.{decimals}f"
        text = pd.Series(map(f"{{:{specification}}}".format, values.tolist()), dtype=TEXT_DTYPE)
        text = text.str.replace(".", decimal)
        return text.str.replace("_", self.thousands) if self.thousands else text


def _apply_pattern(pattern: str, text: pd.Series) -> pd.Series:
    before, _, after = pattern.partition("{}")
    return before + text + after if before or after else text


def _describe_digits(numbers: pd.Series) -> dict[str, Any]:
    """Return the precision and padding of `numbers`, which have a decimal point and no other mark."""
    cells = pa.array(numbers)
    if numbers.empty or pc.any(pc.match_substring(cells, "e", ignore_case=True)).as_py():
        return {"decimals": None}
    lengths, point_indices = np.asarray(pc.binary_length(cells)), np.asarray(pc.find_substring(cells, "."))
    decimals = int(np.where(point_indices < 0, 0, lengths - point_indices - 1).max())
    is_padded = np.asarray(pc.starts_with(cells, "0")) & (point_indices < 0) & (lengths > 1)
    return {
        "decimals": decimals if decimals <= MAX_DECIMALS else None,
        "digits": int(lengths.min() * is_padded.any()),
    }


def _describe_marks(text: pd.Series, decimal: str) -> dict[str, Any]:
    """Return the thousands separator and the negative pattern of the cells `text`."""
    fields: dict[str, Any] = {}
    grouping = rf"^\D*\d{{1,3}}([{DIGIT_GROUP_SEPARATORS.replace(decimal, '')}])\d{{3}}"
    grouped = text[text.str.contains(grouping.replace("(", "(?:"))]
    if len(grouped) > text.str.contains(r"^\D*\d{4}").sum():
        fields["thousands"] = re.findall(grouping, grouped.iloc[0])[0]
    signs = {rf"^[{MINUS_SIGNS}]": "", r"^\D*\(.*\d": "({})", r"\d-$": "{}-"}
    for pattern, negative in signs.items():
        if len(matches := text[text.str.contains(pattern)]):
            return fields | {"negative": negative or matches.str[0].mode()[0] + "{}"}
    return fields


def _describe_units(cells: pd.DataFrame) -> dict[str, Any]:
    """Return the most frequent pattern, and the other patterns that serve other magnitudes."""
    cells = cells[~cells["is_flagged"] & (cells["offset"] == 0)]
    if cells.empty or cells["currency"].replace("", None).nunique() > 1:  # any one currency might be wrong
        return {}
    ranges: list[UnitRange] = []
    groups = sorted(cells.groupby("factor"), key=lambda pair: -pair[1]["count"].sum())
    for factor, group in groups:
        if all(max(factor / r.factor, r.factor / factor) >= MIN_RANGE_RATIO for r in ranges):
            decoration_counts = group.groupby(["suffix", "currency"])["count"].transform("sum")
            example = group["text"][(decoration_counts * np.where(group["amount"] > 0, 1, 0.5)).idxmax()]
            example = re.sub(rf"^[{MINUS_SIGNS}+]|[()]|-$|[{MINUS_SIGNS}](?=\d)(?<!\d[eE]-)", "", example)
            pattern = re.sub(DIGITS_PATTERN, "{}", example, count=1)
            smallest = max(group["value"].abs().quantile(0.05), 0.1)
            decimals = _describe_digits(group["number"])["decimals"]
            minimum = factor * 10 ** np.floor(np.log10(smallest))
            ranges.append(
                UnitRange(
                    minimum=minimum,
                    pattern=pattern,
                    factor=factor,
                    decimals=MAX_DECIMALS if decimals is None else decimals,
                )
            )
    ordered = sorted(ranges, key=lambda r: (r.minimum, r.factor))
    choices = np.searchsorted([r.minimum for r in ordered[1:]], cells["amount"].abs(), "right")
    if (
        np.average(np.array([r.factor for r in ordered])[choices] == cells["factor"], weights=cells["count"])
        < MIN_RANGE_ACCURACY
    ):
        ranges = ordered = ranges[:1]  # the unit depends on something else, such as the laboratory
    if len(ranges) == 1 and ranges[0].factor == 1:
        return {"pattern": ranges[0].pattern}
    decimals = max(int(np.ceil(r.decimals - np.log10(r.factor) - 1e-9)) for r in ranges)
    return {"ranges": ordered, "decimals": max(decimals, 0)}
