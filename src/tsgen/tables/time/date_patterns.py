"""Parsing and formatting of dates written as text or digits."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tsgen.tables.cell_parser import TEXT_DTYPE
from tsgen.tables.table import CodecComponent
from tsgen.tables.time.periods import PeriodLabelFormat, expand_short_years, may_be_days_of_month

# Patterns that `guess_datetime_format` does not detect.
FALLBACK_PATTERNS = [
    *(f"%{a}{mark}%{b}{mark}%y" for a, b in ("md", "dm") for mark in "/-"),
    *("%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d%b%Y", "%d%b%y", "%G-W%V-%u", "%Y-%j", "%Y年%m月%d日"),
    *(
        form.replace("%b", month)
        for form in ("%b-%y", "%b %y", "%b %Y", "%b-%Y", "%Y %b", "%Y-%b", "%b%y", "%b%Y", "%b '%y", "%y-%b")
        for month in ("%b", "%B")
    ),
]
DIGIT_PATTERNS = {6: "%y%m%d", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
DIGIT_YEAR_RANGE = 1800, 2100


class DatePattern(CodecComponent, frozen=True):
    pattern: str  # strftime pattern
    padded: bool = True

    def format_days(self, days: pd.Series) -> pd.Series:
        if self.padded:
            return days.dt.strftime(self.pattern).astype(TEXT_DTYPE)
        marked = days.dt.strftime(re.sub("(%[dm])", "\x01\\1", self.pattern)).astype(TEXT_DTYPE)
        return marked.str.replace("\x010?", "", regex=True)

    @property
    def day_first(self) -> bool | None:
        order = re.findall("%[dmY]", self.pattern)
        return order[0] == "%d" if order[:2] in (["%d", "%m"], ["%m", "%d"]) else None


DateFormat = DatePattern | PeriodLabelFormat


def parse_date_candidates(
    text: pd.Series, name: str, day_first: bool | None
) -> list[tuple[pd.Series, DateFormat]]:
    """Return (dates, format) for each format that parses at least half of the distinct `text`, best first."""
    candidates: list[tuple[pd.Series, DateFormat]] = []
    if label := PeriodLabelFormat.read(text, name):
        candidates.append(label)
    if not label or label[0].hasnans:
        patterns = (DatePattern(pattern=pattern) for pattern in _guess_patterns(text, name))
        candidates += [
            _parse_with_pattern(text, p)
            for p in patterns
            if day_first is None or p.day_first in (None, day_first)
        ]
    return sorted(
        (r for r in candidates if r[0].count() >= len(text) / 2), key=lambda candidate: -candidate[0].count()
    )


def _guess_patterns(text: pd.Series, name: str) -> list[str]:
    examples = text.iloc[:: len(text) // 8 + 1].tolist()
    if all(example.isdigit() for example in examples):
        length = len(examples[0])
        return (
            [DIGIT_PATTERNS[length]]
            if length in DIGIT_PATTERNS and (length > 6 or "date" in name.lower())
            else []
        )
    examples = [example for example in examples if re.search(r"\d", example) and len(example) < 40]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = [
            guess_datetime_format(cell, dayfirst=day_first)
            for cell in examples
            for day_first in (False, True)
        ]
    complete_patterns = [
        g for g in dict.fromkeys(guesses) if g and re.match(r"(?!%Y.?%d)(?!.*%[zZ])(?=.*%Y)(?=.*%[mbB])", g)
    ]
    return complete_patterns or [
        f for f in FALLBACK_PATTERNS if pd.to_datetime(examples, format=f, errors="coerce").notna().any()
    ]


def _parse_with_pattern(text: pd.Series, date_format: DatePattern) -> tuple[pd.Series, DateFormat]:
    days = pd.to_datetime(text, format=date_format.pattern, errors="coerce").astype("datetime64[us]")
    if date_format.pattern in DIGIT_PATTERNS.values():
        days = days.where(days.dt.year.between(*DIGIT_YEAR_RANGE) & (text.str.len() == text.str.len().max()))
    if "%y" in date_format.pattern and days.count():
        years = days.dt.year.to_numpy(float)
        days = days.mask(years > expand_short_years(years % 100), days - pd.DateOffset(years=100))
        if date_format.pattern in ("%b%y", "%y-%b") and may_be_days_of_month(days.dt.year % 100):
            days[:] = pd.NaT
    sampled_days = days.dropna().iloc[:: len(days) // 100 + 1]
    variants = date_format, DatePattern(pattern=date_format.pattern, padded=False)
    return days, max(
        variants, key=lambda variant: (variant.format_days(sampled_days) == text[sampled_days.index]).sum()
    )
