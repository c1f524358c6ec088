"""Cells that give only a bound on the reading: <0.5, >200, or a word such as Low, ND or T."""

import re
from typing import NamedTuple

import numpy as np

from tsgen.data.series import Array

WORD_PATTERNS = {
    "high": r"hi(gh)?|(over|above)([ _-]?(range|limit|scale|load|flow))?|alq|>=? ?[a-z ]+",
    "low": r"low?|(under|below)([ _-]?(range|scale|flow))?|<=? ?(min|range)",
    "undetected": r"n\.?d\.?|b\.?d\.?l\.?|bl[odq]{1,2}|bql|l?lo[dq]|(no[tn][ -]?|un)detect(ed|able)?"
    r"|below (the )?(detection|limit|lo[dq]).*|<=? ?[a-z ]+",
    "trace": r"ts?|tr\.?|traces?|calm",
}
# ND also abbreviates "no data". It is no bound if its neighbors are this many typical steps above the minimum.
AMBIGUOUS_WORD_PATTERN, MAX_STEPS_FROM_MINIMUM = r"n\.?d\.?", 5


class Bound(NamedTuple):
    """The reading lies between `low` and `high`, and a model sees `substitute`."""

    substitute: float
    low: float | None
    high: float | None


def make_bound(limit: float, is_below: bool) -> Bound:
    """A reading below a positive `limit` counts as half of it, and any other as 10% beyond it."""
    offset = limit / 2 if is_below and limit > 0 else abs(limit) / 10 or 1
    return Bound(limit - offset, None, limit) if is_below else Bound(limit + offset, limit, None)


def classify_word(word: str) -> str | None:
    return next(
        (name for name, pattern in WORD_PATTERNS.items() if re.fullmatch(pattern, word.lower())), None
    )


def make_word_bound(word: str, measured: Array) -> Bound | None:
    """Return the bound that `word` stands for among the finite values `measured`, if it can be one."""
    if not (meaning := classify_word(word)) or not len(measured):
        return None
    low, high = float(measured.min()), float(measured.max())
    if meaning in ("low", "high"):
        limit = low if meaning == "low" else high
        offset = min(filter(None, (abs(limit), high - low)), default=1) / 10
        if meaning == "high":
            return Bound(high + offset, high, None)
        return Bound(low and low - offset, None, low)
    positive = measured[measured > 0]
    limit = float(positive.min()) if len(positive) else 0.01
    if low < 0 or (meaning == "trace" and low > np.median(measured) / 2):
        return None
    return Bound(limit / (10 if meaning == "trace" else 2), 0.0 if low == 0 else None, limit)


def is_contradicted(word: str, is_word: Array, values: Array) -> bool:
    """Whether the `values` next to the cells `is_word` show that an ambiguous `word` is not a low reading."""
    if not re.fullmatch(AMBIGUOUS_WORD_PATTERN, word.lower()):
        return False
    is_finite = np.isfinite(values)
    neighbors, measured = values[(np.roll(is_word, 1) | np.roll(is_word, -1)) & is_finite], values[is_finite]
    if len(measured) < 2 or not len(neighbors):
        return False
    step = np.abs(np.diff(measured)).mean()
    return bool(np.median(neighbors) - measured.min() > MAX_STEPS_FROM_MINIMUM * step)
