"""Parsing of a time that is given as an option, such as `--start`."""

from typing import Any

import numpy as np
import pandas as pd

from tsgen.errors import TsgenError
from tsgen.tables.time.calendar import TickCalendar
from tsgen.tables.time.formats import TimeFormat


def parse_tick(value: Any, flag: str, calendar: TickCalendar, time_format: TimeFormat | None) -> float:
    """Convert `value` to ticks. A timestamp without a time zone is in the table's zone."""
    if time_format is None:
        raise TsgenError(f"{flag} {value}: the table has no time column.")
    text = str(value)
    if time_format.is_dated:
        example = "a date such as 2025-01-31 or '2025-01-31 18:00'"
        time = pd.to_datetime(text, errors="coerce")
        if pd.notna(time):
            if time_format.tzinfo and time.tzinfo:
                time = time.tz_convert(time_format.tzinfo)
            else:
                time = time.tz_localize(None).tz_localize(time_format.tzinfo, True, "shift_forward")
            return float(calendar.to_ticks(pd.Series([time]))[0])
    elif time_format.in_seconds:
        example = "a duration such as 13:45 or 36h"
        if pd.notna(duration := pd.to_timedelta(text + ":00" * (text.count(":") == 1), errors="coerce")):
            return float(duration.total_seconds())
    else:
        example = "a number"
        if np.isfinite(number := float(pd.to_numeric(text, errors="coerce"))):
            return number
    raise TsgenError(f"{flag} {value}: for this table's time, give {example}.")
