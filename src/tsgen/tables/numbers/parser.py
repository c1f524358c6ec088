"""The one parser of a text column's numbers, with their units, flags and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.columns.sentinels import detect_sentinels
from tsgen.tables.numbers.bounds import Bound, classify_word, is_contradicted, make_bound, make_word_bound
from tsgen.tables.numbers.durations import (
    COMPOUND_PATTERN,
    DURATION_PATTERN,
    DurationTemplate,
    find_day_start,
    parse_durations,
)
from tsgen.tables.numbers.suffixes import SuffixScheme, infer_suffix_scheme, strip_flag
from tsgen.tables.numbers.syntax import (
    NUMBER_PATTERN,
    normalize_marks,
    normalize_signs,
    parse_floats,
    split_cells,
)
from tsgen.tables.numbers.units import find_unit
from tsgen.tables.table import CodecComponent

DURATION_UNIT = "duration"
MAX_DISTINCT_WORDS = 50
MAX_STRAY_LETTERS = 2  # so few cells such as 12a do not make a column of numbers a column of codes
MIN_READABLE_FRACTION = 0.9  # of the cells that start with a digit
# The number of distinct values that tells amounts from labels such as 10 mg, 5 stars and 12A.
MIN_DISTINCT_WITH_UNIT, MIN_DISTINCT_WITH_WORD, MIN_DISTINCT_WITH_LETTER = 6, 13, 21


class Notation(CodecComponent, frozen=True):
    """What a fitted column needs to read another table on the same scale."""

    unit: str = ""  # of the values
    word_values: dict[str, float] = {}  # the substitute for each word that stands for a bound, in lower case
    day_start: float = 0  # a time of day before this value belongs to the previous day


@dataclass(frozen=True)
class ParsedNumbers:
    values: Array  # NaN where missing or unparsable
    unparsable: Array
    is_decorated: Array | bool = False  # whether a cell has more than a number
    are_labels: bool = False  # the decorated cells are more likely labels than amounts
    notation: Notation = field(default_factory=Notation)
    bounds: dict[str, Bound] = field(default_factory=dict)  # by cell text
    cells: pd.DataFrame | None = None  # the parts of each distinct cell, if any is decorated
    templates: Sequence[DurationTemplate] = ()


def parse_text(
    text: pd.Series,
    codes: Array,
    decimal: str,
    missing_codes: Sequence[float],
    fitted: Notation | None,
    with_cells: bool = False,
) -> ParsedNumbers:
    """Parse the column `text[codes]`. `text` has its distinct cells, and is empty for a missing value.

    With `with_cells`, the result has `cells` even if none is decorated.
    """
    signed = normalize_signs(text)
    numbers = normalize_marks(signed, decimal)
    is_plain = numbers.str.fullmatch(NUMBER_PATTERN).to_numpy(bool)
    values, is_other = parse_floats(numbers.where(is_plain)), ~is_plain & (text != "").to_numpy(bool)
    values[np.isinf(values) | np.isin(values, missing_codes)] = np.nan
    parsed = ParsedNumbers(values, is_other, notation=fitted or Notation())
    if is_other.any() or with_cells:
        counts, others = np.bincount(codes, minlength=len(text)), signed[is_other]
        durations = others[others.str.fullmatch(DURATION_PATTERN)]
        if _are_durations(durations, counts, values, fitted):
            parsed = _parse_duration_cells(parsed, durations, counts, fitted)
        elif len(parts := split_cells(others)) or with_cells:
            parts["number"] = normalize_marks(parts["number"], decimal)
            plain = pd.DataFrame({"number": numbers[np.isfinite(values)]})
            cells = (
                pd.concat([parts[parts["number"].str.fullmatch(NUMBER_PATTERN)], plain])
                .astype(text.dtype)
                .fillna("")
            )
            cells = cells.assign(
                text=text[cells.index], count=counts[cells.index], value=parse_floats(cells["number"])
            )
            parsed = _parse_decorated_cells(parsed, cells, missing_codes, fitted)
        parsed = _parse_words(parsed, text, codes)
        if np.any(parsed.is_decorated):
            parsed = replace(parsed, are_labels=_are_labels(parsed, text, counts))
    is_decorated = is_other & ~parsed.unparsable
    return replace(
        parsed,
        values=parsed.values[codes],
        unparsable=parsed.unparsable[codes],
        is_decorated=is_decorated[codes],
    )


def _are_durations(durations: pd.Series, counts: Array, plain_values: Array, fitted: Notation | None) -> bool:
    if fitted and fitted.unit:
        return fitted.unit == DURATION_UNIT and not durations.empty
    is_majority = counts[durations.index].sum() > counts[np.abs(plain_values) > 0].sum()
    return bool(is_majority and durations.str.contains(COMPOUND_PATTERN).any())


def _parse_duration_cells(
    parsed: ParsedNumbers, durations: pd.Series, counts: Array, fitted: Notation | None
) -> ParsedNumbers:
    seconds, templates = parse_durations(durations, counts[durations.index])
    day_start = fitted.day_start if fitted else find_day_start(seconds, templates)
    # A plain number among durations has no known unit, unless it is zero.
    is_ambiguous = np.abs(parsed.values) > 0
    values, unparsable = np.where(is_ambiguous, np.nan, parsed.values), parsed.unparsable | is_ambiguous
    values[durations.index] = seconds + 24 * templates[-1].sizes[0] * (seconds < day_start) * bool(day_start)
    unparsable[durations.index] = False
    return ParsedNumbers(
        values,
        unparsable,
        True,
        notation=Notation(unit=DURATION_UNIT, day_start=day_start),
        templates=templates,
    )


def _parse_decorated_cells(
    parsed: ParsedNumbers, cells: pd.DataFrame, missing_codes: Sequence[float], fitted: Notation | None
) -> ParsedNumbers:
    suffixes = cells["suffix"].unique()
    if cells.empty or len(suffixes) > MAX_DISTINCT_WORDS:
        return parsed
    cells["bound"] = cells["bound"].mask(cells["suffix"] == "+", ">")
    stripped = (
        cells["suffix"].map({suffix: strip_flag(suffix) for suffix in suffixes}).astype(cells["text"].dtype)
    )
    cells = cells.assign(is_flagged=(stripped != cells["suffix"]) | (cells["bound"] != ""), suffix=stripped)
    cells["value"] = cells["value"].mask(cells["value"].isin(missing_codes) | np.isinf(cells["value"]))
    scheme = infer_suffix_scheme(cells, fitted.unit if fitted else None)
    conversions = pd.DataFrame(scheme.conversions, ["factor", "offset"], dtype=float).T
    cells[["factor", "offset"]] = conversions.reindex(cells["suffix"]).to_numpy()
    cells.loc[
        cells["value"].isna() | (cells["value"].eq(0) & cells["suffix"].eq("")), ["factor", "offset"]
    ] = 1, 0
    cells["amount"] = cells["value"] * cells["factor"] + cells["offset"]
    # 1.29 * 1000 is not exactly 1290 in floating point.
    cells["amount"] = cells["amount"].mask(cells["factor"] > 1, cells["amount"].round(9))
    values, unparsable = parsed.values.copy(), parsed.unparsable.copy()
    values[cells.index], unparsable[cells.index] = cells["amount"], cells["factor"].isna()
    cells = cells.dropna(subset="amount")
    limited = cells[~cells["bound"].isin(["", "~"])]
    bounds = {
        cell: make_bound(limit, sign in "<≤")
        for cell, limit, sign in zip(limited["text"], limited["amount"], limited["bound"], strict=True)
    }
    values[limited.index] = [bounds[cell].substitute for cell in limited["text"]]
    if scheme.role == "flag":
        cells["is_flagged"] |= cells["suffix"] != ""
    notation = parsed.notation.model_copy(update={"unit": scheme.reference})
    return ParsedNumbers(values, unparsable, True, _are_codes(cells, scheme), notation, bounds, cells)


def _parse_words(parsed: ParsedNumbers, text: pd.Series, codes: Array) -> ParsedNumbers:
    """Substitute a value for each word that stands for a bound."""
    candidates = text[parsed.unparsable]
    if len(candidates) > MAX_DISTINCT_WORDS or not any(map(classify_word, candidates)):
        return parsed
    values, unparsable, bounds = parsed.values.copy(), parsed.unparsable.copy(), dict(parsed.bounds)
    measured = parsed.values[codes]
    measured[detect_sentinels(measured)[1]] = np.nan
    for index, word in candidates.items():
        bound = make_word_bound(word, measured[np.isfinite(measured)])
        if (substitute := parsed.notation.word_values.get(word.lower())) is not None:
            bound = (bound or Bound(0, None, None))._replace(substitute=substitute)
        elif bound is None or is_contradicted(word, codes == index, measured):
            continue
        values[index], unparsable[index], bounds[word] = bound.substitute, False, bound
    return replace(parsed, values=values, unparsable=unparsable, is_decorated=True, bounds=bounds)


def _are_codes(cells: pd.DataFrame, scheme: SuffixScheme) -> bool:
    """Whether the suffixes of `cells` make them labels, such as 10 mg in three doses, 5 stars or 12A."""
    suffixed = cells[cells["suffix"] != ""]
    if suffixed.empty or scheme.reference == "%" or (cells["currency"] != "").any():
        return False
    distinct_count, total = cells["amount"].nunique(), cells["count"].sum()
    has_decimals = cells["number"].str.contains(".", regex=False).any()
    is_attached = not has_decimals and (suffixed["space"] == "").all()
    if cells["number"].str.match(r"0\d").any() and not has_decimals:
        return True
    if scheme.role == "flag":
        flagged_count = suffixed["count"].sum()
        if not is_attached:
            return bool(
                not has_decimals and distinct_count < MIN_DISTINCT_WITH_UNIT and flagged_count > total / 2
            )
        return bool(flagged_count > MAX_STRAY_LETTERS) and (
            distinct_count < MIN_DISTINCT_WITH_LETTER
            or bool(suffixed["suffix"].str.contains("[a-dA-D]").any())
        )
    is_known = scheme.role == "magnitude" or find_unit(scheme.reference) is not None
    if is_attached and (not is_known or (scheme.reference.isalnum() and len(scheme.reference) == 1)):
        return bool(distinct_count < MIN_DISTINCT_WITH_LETTER or not is_known)
    if (is_known or has_decimals) and distinct_count > total / 2:  # a short column, whose values do not recur
        return False
    return bool(distinct_count < (MIN_DISTINCT_WITH_UNIT if is_known else MIN_DISTINCT_WITH_WORD))


def _are_labels(parsed: ParsedNumbers, text: pd.Series, counts: Array) -> bool:
    is_bound = text.isin(list(parsed.bounds)).to_numpy(bool)
    is_measured = np.isfinite(parsed.values) & ~is_bound
    distinct_count, measured_count = len(np.unique(parsed.values[is_measured])), counts[is_measured].sum()
    if parsed.are_labels or (distinct_count < 3 and measured_count < counts[is_bound].sum() / 2):
        return True
    if parsed.templates and distinct_count < MIN_DISTINCT_WITH_UNIT and distinct_count <= measured_count / 2:
        return True
    has_suffixes = parsed.notation.unit not in ("", "%")
    conflict_count = counts[parsed.unparsable & text.str.match(r"\W*\d").to_numpy(bool)].sum()
    return bool(has_suffixes and conflict_count > max(1, (1 - MIN_READABLE_FRACTION) * measured_count))
