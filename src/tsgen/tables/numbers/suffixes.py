"""Interpretation of the text after a column's numbers as magnitudes, flags or units."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tsgen.tables.columns.sentinels import looks_like_sentinel
from tsgen.tables.numbers.units import MAGNITUDES, Unit, find_unit, parse_unit

SYMBOL_FLAG_PATTERN = r" ?([*†‡#]+|[(\[][A-Za-z]{1,3}[)\]])$|^\+$"
STATUS_FLAG_PATTERN = r"[bdepsu]{1,3}|HH?|LL?"  # flags of statistical offices and of laboratories
# Ordinals are labels, AM and PM make a time, and CR and DR change the sign, and a long suffix is prose.
RESERVED_SUFFIX_PATTERN = r"(?i)(st|nd|rd|th|[ap]\.?m\.?|[cd]r)\b.*|.{17,}"
MIN_PLAIN_FRACTION_FOR_FLAGS = 0.1
MAX_SCALE_RATIO = 30  # numbers that are further apart than this are not on the same scale


class SuffixScheme(NamedTuple):
    role: Literal["flag", "magnitude", "unit"]
    reference: str  # the unit of the values
    conversions: dict[str, tuple[float, float]]  # suffix -> factor and offset, if the suffix is readable


def strip_flag(suffix: str) -> str:
    """Remove a flag that cannot be a unit: a symbol, letters in brackets, or a status after a known unit."""
    suffix = re.sub(SYMBOL_FLAG_PATTERN, "", suffix.strip())
    unit, _, flag = suffix.rpartition(" ")
    return unit if re.fullmatch(STATUS_FLAG_PATTERN, flag) and find_unit(unit) else suffix


def infer_suffix_scheme(cells: pd.DataFrame, fitted_unit: str | None) -> SuffixScheme:
    """`cells` has the `value`, `suffix`, `currency` and `count` of each distinct cell."""
    counts = cells.groupby("suffix")["count"].sum().sort_values(ascending=False, kind="stable")
    suffixes = [s for s in counts.index if s and not re.fullmatch(RESERVED_SUFFIX_PATTERN, s)]
    if not suffixes:
        return SuffixScheme("flag", fitted_unit or "", {"": (1, 0)})
    sizes, has_suffix = cells["value"].abs(), cells["suffix"] != ""
    plain = sizes[~has_suffix & (sizes > 0)]
    if plain.nunique() <= 2:
        plain = plain[~plain.map(looks_like_sentinel).astype(bool)]
    if fitted_unit == "1" or _are_magnitudes(cells, suffixes, plain):
        reference = fitted_unit if fitted_unit and fitted_unit in MAGNITUDES else "1"
        units = {suffix: MAGNITUDES.get(suffix or "1") for suffix in ["", *suffixes]}
        return SuffixScheme("magnitude", reference, _compute_conversions(units, MAGNITUDES[reference]))
    flags, plain_count = list(filter(_is_flag, suffixes)), cells["count"][plain.index].sum()
    if not fitted_unit and suffixes[0] in flags:
        has_plain = plain_count >= MIN_PLAIN_FRACTION_FOR_FLAGS * counts.sum()
        is_status = re.fullmatch(STATUS_FLAG_PATTERN, suffixes[0]) and not find_unit(suffixes[0])
        if has_plain or is_status or (fitted_unit == "" and not find_unit(suffixes[0])):
            return SuffixScheme("flag", "", dict.fromkeys(["", *flags], (1, 0)))
    reference = fitted_unit or suffixes[0]
    units = {suffix: parse_unit(suffix or reference) for suffix in ["", *suffixes]}
    # A number without a unit has the reference unit, unless its size contradicts that.
    scaled = sizes[cells["suffix"] == reference]
    is_contradicted = len(plain) > 0 and (
        plain.median() > MAX_SCALE_RATIO * scaled.max() > 0 or plain.max() < scaled.min() / MAX_SCALE_RATIO
    )
    if not fitted_unit and plain_count > counts.sum() / 2 and (is_contradicted or not find_unit(reference)):
        return SuffixScheme("flag", "", {"": (1, 0)})
    if is_contradicted:
        del units[""]
    return SuffixScheme("unit", reference, _compute_conversions(units, parse_unit(reference)))


def _is_flag(suffix: str) -> bool:
    is_unit = len(suffix) > 1 and find_unit(suffix) and not re.fullmatch(STATUS_FLAG_PATTERN, suffix)
    return re.fullmatch(r"[A-Za-z]{1,3}", suffix) is not None and not is_unit


def _are_magnitudes(cells: pd.DataFrame, suffixes: list[str], plain: pd.Series) -> bool:
    """Whether `suffixes` multiply their numbers. The same letters are also flags and units."""
    if not set(suffixes) <= MAGNITUDES.keys():
        return False
    if (cells["currency"] != "").any() or max(map(len, suffixes)) > 2:
        return True
    if plain.empty:
        return len(suffixes) > 1
    factors = cells["suffix"].map({suffix: MAGNITUDES[suffix].factor for suffix in suffixes})
    scaled = cells["value"].abs() * factors.astype(float)
    is_continuous = np.nanmin(scaled) <= MAX_SCALE_RATIO * plain.max()
    return bool(is_continuous or "k" in suffixes or {"K", "M"} <= set(suffixes))


def _compute_conversions(units: dict[str, Unit | None], reference: Unit) -> dict[str, tuple[float, float]]:
    return {
        suffix: (unit.factor / reference.factor, (unit.offset - reference.offset) / reference.factor)
        for suffix, unit in units.items()
        if unit and unit.dimension == reference.dimension
    }
