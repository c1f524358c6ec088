"""Holidays: those of a country, recurring dates that were learned from the table, and days without rows.

A holiday is identified by an integer key, which is the same in every year.
"""

from calendar import day_abbr, month_abbr
from zlib import crc32

import numpy as np
from dateutil.easter import easter  # type: ignore[import-untyped]

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.errors import TsgenError
from tsgen.tables.table import CodecComponent

FIXED_DATE, NTH_WEEKDAY, EASTER, NAMED = 10_000, 20_000, 30_100, 40_000  # the base of each kind of key
LAST = 6  # in place of n, for the last such weekday of a month
ORDINALS = "first", "second", "third", "fourth", "fifth", "last"
EASTER_OFFSETS = -48, -47, -3, -2, -1, 0, 1, 39, 49, 50, 60  # from Carnival to Corpus Christi
# 1 January, 1 May, 25 and 26 December, Good Friday and Easter Monday need less evidence than other dates.
COMMON_KEYS = *(FIXED_DATE + date for date in (101, 501, 1225, 1226)), EASTER - 2, EASTER + 1


class HolidayCalendar(CodecComponent, frozen=True):
    code: str | None = None  # of a country or subdivision in the `holidays` package
    learned_keys: list[int] = []
    closed_keys: list[int] = []  # holidays on which the table has no rows

    @property
    def has_holidays(self) -> bool:
        return bool(self.code or self.learned_keys)

    def identify_holidays(self, wall_clock: Array) -> Array:
        """Return the key of each time's holiday, or 0 on an ordinary day."""
        days, inverse = np.unique(wall_clock // DAY, return_inverse=True)
        keys = compute_day_keys(days.astype(int), self.code)
        keys[1:] *= np.isin(keys[1:], self.learned_keys)
        return keys[(keys > 0).argmax(0), np.arange(len(days))][inverse]

    def mark_closed_times(self, wall_clock: Array) -> Array:
        days, inverse = np.unique(wall_clock // DAY, return_inverse=True)
        return np.isin(compute_day_keys(days.astype(int), self.code), self.closed_keys).any(0)[inverse]

    def format_description(self) -> str:
        parts = [self.code] if self.code else []
        for label, keys in (("unusual on", self.learned_keys), ("closed on", self.closed_keys)):
            dates = [_format_key(key) for key in keys if key < NAMED]
            dates += [f"{len(keys) - len(dates)} public holidays"] * (len(dates) < len(keys))
            parts += [f"{label} {', '.join(dates)}"] * bool(dates)
        return "; ".join(parts)


def _format_key(key: int) -> str:
    month, rest = divmod(key % 10_000, 100)
    if key < NTH_WEEKDAY:
        return f"{rest} {month_abbr[month]}"
    if key < EASTER + min(EASTER_OFFSETS):
        return f"the {ORDINALS[rest % 10 - 1]} {day_abbr[(rest // 10 + 3) % 7]} of {month_abbr[month]}"
    return f"Easter{key - EASTER:+}".removesuffix("+0")


def compute_day_keys(days: Array, code: str | None) -> Array:
    """(5, D) for `days` since 1970: the keys by name, date, Easter, nth weekday and last weekday, or 0."""
    dates = days.astype("datetime64[D]")
    months, years = dates.astype("datetime64[M]"), dates.astype("datetime64[Y]").astype(int) + 1970
    month_keys, days_of_month = 100 * (months.astype(int) % 12 + 1), (dates - months).astype(int)
    distinct_years, year_index = np.unique(years.clip(1583, 4099), return_inverse=True)
    easter_dates = np.array([easter(year) for year in distinct_years.tolist()], "datetime64[D]")
    offsets = (dates - easter_dates[year_index]).astype(int)
    weekday_keys = NTH_WEEKDAY + month_keys + 10 * (days % 7)
    names = _load_holiday_names(code, distinct_years.tolist()) if code else {}
    return np.stack(
        [
            np.array(
                [NAMED + crc32(names[day].encode()) if day in names else 0 for day in days.tolist()], int
            ),
            FIXED_DATE + month_keys + days_of_month + 1,
            (EASTER + offsets) * np.isin(offsets, EASTER_OFFSETS),
            weekday_keys + days_of_month // 7 + 1,
            (weekday_keys + LAST) * ((dates + np.timedelta64(7, "D")).astype("datetime64[M]") > months),
        ]
    )


def _load_holiday_names(code: str, years: list[int]) -> dict[int, str]:
    """Return the name of each holiday by its day since 1970. A substitute day has the name of its holiday."""
    import holidays  # slow to import

    country, _, subdivision = code.strip().upper().partition("-")
    try:
        calendar = holidays.country_holidays(country, subdivision or None, years, language="en_US")
    except NotImplementedError:
        subdivisions = holidays.list_supported_countries().get(country)
        hint = (
            f"The subdivisions of {country} are {', '.join(subdivisions)}."
            if subdivisions
            else "Give an ISO 3166 country code, such as DE, or a country and a subdivision, such as AU-VIC."
        )
        raise TsgenError(f"--holidays {code}: no such calendar. {hint}") from None
    return {int(np.datetime64(date).astype(int)): name.partition(" (")[0] for date, name in calendar.items()}
