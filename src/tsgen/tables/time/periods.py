"""Numbered periods of a year (weeks, months, quarters, halves), as labels or in two columns."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.tables.cell_parser import TEXT_DTYPE
from tsgen.tables.table import CodecComponent

Period = Literal["week", "month", "quarter", "half", "season"]
# ISO weeks, US epidemiological (MMWR) weeks, and weeks counted from 1 January.
WeekRule = Literal["monday", "sunday", "from 1", "from 0"]
ONE_DAY, NO_DAY = np.timedelta64(1, "D"), np.datetime64("NaT", "D")
MONTHS_PER_PERIOD = {"month": 1, "quarter": 3, "half": 6, "season": 12}
PERIOD_ABBREVIATIONS: dict[str, Period] = {
    **dict.fromkeys(["w", "wk", "week", "kw", "cw"], "week"),
    **dict.fromkeys(["m", "month"], "month"),
    **dict.fromkeys(["q", "qtr", "quarter", "t"], "quarter"),
    **dict.fromkeys(["h", "s"], "half"),
}
YEAR_PATTERN = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
LABEL_PATTERNS = (
    rf"^(\D*){YEAR_PATTERN}(\D*)(?P<n>\d\d?)(\D*)$",
    rf"^(\D*)(?P<n>\d\d?)(\D+){YEAR_PATTERN}(\D*)$",
    rf"^([Qq])(?P<n>\d)(){YEAR_PATTERN}()$",
    rf"^()(?P<n>0[1-9]|1[0-2])(){YEAR_PATTERN}()$",
)
SHORT_YEAR_PATTERNS = (
    r"^([^\d_]*)(?P<n>\d\d?)([^\d_]+)(?P<year>\d\d)()$",
    r"^([^\d_]*)(?P<year>\d\d)([^\d_]+)(?P<n>\d\d?)()$",
)
MAX_TWO_DIGIT_YEAR = 2049


class PeriodNumbering(CodecComponent, frozen=True):
    period: Period
    weeks: WeekRule = "monday"

    @classmethod
    def from_numbers(cls, period: Period, years: Array, numbers: Array) -> PeriodNumbering:
        """For weeks, select the first rule under which the most (year, number) pairs are valid."""
        rules: tuple[WeekRule, ...] = ("monday", "sunday", "from 1", "from 0")
        candidates = [cls(period=period, weeks=rule) for rule in (rules if period == "week" else rules[:1])]
        return min(candidates, key=lambda candidate: np.isnat(candidate.to_start_dates(years, numbers)).sum())

    def to_start_dates(self, years: Array, numbers: Array) -> Array:
        """Return the first day of each period, or NaT if the period does not exist."""
        is_finite = np.isfinite(years + numbers)
        years, numbers = (np.where(is_finite, part, 1).astype(int) for part in (years, numbers))
        if self.period == "week":
            days = self._get_first_week_start(years) + 7 * (numbers - (self.weeks != "from 0")) * ONE_DAY
        else:
            months = (years - 1970) * 12 + (numbers - 1) * MONTHS_PER_PERIOD[self.period] * (
                self.period != "season"
            )
            days = months.astype("datetime64[M]").astype("datetime64[D]")
        return np.where(
            is_finite & (self.to_numbers(days) == np.stack([years, numbers])).all(0), days, NO_DAY
        )

    def to_numbers(self, days: Array) -> Array:
        """Return the (2, N) years and period numbers of `days`."""
        days = days.astype("datetime64[D]")
        if self.period != "week":
            years, months = np.divmod(days.astype("datetime64[M]").astype(int) + 1970 * 12, 12)
            return np.stack(
                [
                    years,
                    (years + 1) % 100
                    if self.period == "season"
                    else months // MONTHS_PER_PERIOD[self.period] + 1,
                ]
            )
        years = days.astype("datetime64[Y]").astype(int) + 1970
        years += (days >= self._get_first_week_start(years + 1)).astype(int) - (
            days < self._get_first_week_start(years)
        )
        return np.stack(
            [years, (days - self._get_first_week_start(years)).astype(int) // 7 + (self.weeks != "from 0")]
        )

    def _get_first_week_start(self, years: Array) -> Array:
        new_year = (years - 1970).astype("datetime64[Y]").astype("datetime64[D]")
        if self.weeks.startswith("from"):
            return new_year
        january_fourth = new_year + 3 * ONE_DAY  # 4 January is in week 1, and epoch day 0 was a Thursday
        return (
            january_fourth - (january_fourth.astype(int) + (3 if self.weeks == "monday" else 4)) % 7 * ONE_DAY
        )


class PeriodLabelFormat(CodecComponent, frozen=True):
    """A label such as 2019-W23, Q1 1990, 1990M01, 2024-01, 2019/20, 201923 or 1/86."""

    periods: PeriodNumbering
    affixes: tuple[str, str, str]  # the text before, between and after the two numbers
    year_first: bool
    padded: bool
    short_year: bool = False  # two digits

    @classmethod
    def read(cls, text: pd.Series, name: str) -> tuple[pd.Series, PeriodLabelFormat] | None:
        parts = max(
            (text.str.extract(pattern) for pattern in LABEL_PATTERNS), key=lambda groups: groups["n"].count()
        )
        if parts["n"].count():
            return cls._parse_parts(parts, name)
        for pattern in SHORT_YEAR_PATTERNS:
            parts = text.str.extract(pattern)
            if (
                parts["n"].count() == len(text)
                and (label := cls._parse_parts(parts, name, short_year=True))
                and _is_plausible(*label, name)
            ):
                return label
        return None

    @classmethod
    def _parse_parts(
        cls, parts: pd.DataFrame, name: str, short_year: bool = False
    ) -> tuple[pd.Series, PeriodLabelFormat] | None:
        before, _, between, _, after = parts.dropna().iloc[0]
        letters = re.sub(r"\W|_|fy", "", f"{before}{between}{after}".lower())
        years, numbers = (parts[part].astype(float).to_numpy() for part in ("year", "n"))
        years = expand_short_years(years) if short_year else years
        period = (
            PERIOD_ABBREVIATIONS.get(letters)
            if letters
            else _infer_unlabeled_period(years, numbers, name.lower())
        )
        if period is None or (not between and period != "quarter" and (parts["n"].str.len() < 2).any()):
            return None
        periods = PeriodNumbering.from_numbers(period, years, numbers)
        label = cls(
            periods=periods,
            affixes=(before, between, after),
            year_first=parts.columns[1] == "year",
            padded=not (parts["n"].str.len() < 2).any(),
            short_year=short_year,
        )
        return pd.Series(periods.to_start_dates(years, numbers).astype("datetime64[us]")), label

    def format_days(self, days: pd.Series) -> pd.Series:
        years, numbers = (
            pd.Series(part, days.index).astype(TEXT_DTYPE)
            for part in self.periods.to_numbers(days.to_numpy())
        )
        first, second = (years.str[-2:] if self.short_year else years, numbers.str.zfill(2 * self.padded))[
            :: 1 if self.year_first else -1
        ]
        return self.affixes[0] + first + self.affixes[1] + second + self.affixes[2]


def expand_short_years(years: Array) -> Array:
    """Assign two-digit `years` to centuries so that their span is minimal: 68 precedes 69."""
    distinct = np.unique(years[np.isfinite(years)])
    last = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    last = MAX_TWO_DIGIT_YEAR - (MAX_TWO_DIGIT_YEAR - last) % 100
    return last - (last - years) % 100


def may_be_days_of_month(short_years: pd.Series) -> bool:
    return bool(short_years.min() >= 1 and 28 <= short_years.max() <= 31)


def _is_plausible(days: pd.Series, label: PeriodLabelFormat, name: str) -> bool:
    """Whether labels with a two-digit year are periods, and not scores (7/10), codes (S1-12) or days (1/31)."""
    period, has_letters = label.periods.period, any(map(str.isalpha, "".join(label.affixes)))
    if days.hasnans:
        return False
    if period == "quarter":
        return "q" in f"{label.affixes}{name}".lower() and days.dt.quarter.nunique() > 1
    years = days.dt.year % 100
    if may_be_days_of_month(years) and not has_letters:
        return False
    if re.search(f"{period}|period|date", name.lower()):
        return has_letters or (period != "week" and days.dt.month.nunique() > 2) or period in name.lower()
    return period == "month" and not has_letters and days.dt.month.nunique() == 12 and years.nunique() > 1


def _infer_unlabeled_period(years: Array, numbers: Array, name: str) -> Period:
    if len(np.unique(years[np.isfinite(years)])) > 1 and np.array_equal(
        (years + 1) % 100, numbers, equal_nan=True
    ):
        return "season"
    if re.search("q(tr|uarter)|^y?q$", name) and np.nanmax(numbers) <= 4:
        return "quarter"
    # A single number above 12 is a mistyped month, not a week.
    return "week" if re.search("week|wk", name) or (numbers > 12).sum() > 1 else "month"
