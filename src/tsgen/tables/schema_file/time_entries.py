"""The `time_format` and `calendar` entries: their text, and their effect on a table."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY, HOUR, WEEK, YEAR
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import NUMBER_PATTERN, CellParser, map_unique
from tsgen.tables.options import TableOptions
from tsgen.tables.row_index import RowIndex
from tsgen.tables.schema_file.document import Entry
from tsgen.tables.time.business_hours import WEEKDAYS, BusinessHours
from tsgen.tables.time.calendar import MIN_ON_GRID_FRACTION, TickCalendar, TimeAxis
from tsgen.tables.time.date_patterns import DatePattern
from tsgen.tables.time.formats import NativeTimeFormat, to_wall_seconds
from tsgen.tables.time.holiday_calendar import HolidayCalendar
from tsgen.tables.time.parsing import AnyTimeFormat, parse_times
from tsgen.tables.time.text_format import TextTimeFormat

UNIT_SECONDS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
UNIT_MONTHS = {"year": 12, "month": 1}
CYCLE_NAMES: dict[float, str] = {DAY: "day", WEEK: "week", YEAR: "year"}
DAY_PATTERN = "|".join(WEEKDAYS)
OPEN_PATTERN = rf"((?:(?:{DAY_PATTERN}) ?)+)(?:(\d\d?:\d\d(?::\d\d)?)-(\d\d?:\d\d(?::\d\d)?))?"


def format_time_format(time_format: AnyTimeFormat) -> str:
    """Return a strftime pattern if one describes `time_format`, otherwise the name of its kind."""
    if type(time_format) is not TextTimeFormat:
        return time_format.kind
    if not isinstance(time_format.date_format, DatePattern):
        return "period"
    pattern = time_format.date_format.pattern
    if clock := time_format.time_of_day:
        fields = ["%I" if clock.meridiem else "%H", "%M", "%S"][: clock.fields]
        pattern += time_format.separator + clock.separator.join(fields) + ".%f" * bool(clock.decimals)
        pattern += re.sub(r"\S+", "%p", clock.meridiem)
    return pattern + "%z" * bool(time_format.zone_texts)


def parse_declared_times(parser: CellParser) -> tuple[pd.Series, AnyTimeFormat, bool]:
    """Parse the time as `options.time_format` declares. Also return whether detection alone would fail to."""
    schema = parser.options.schema_file
    with schema.settings["time_format"].locate_errors() if schema else nullcontext():
        return _parse_with_format(parser)


def _parse_with_format(parser: CellParser) -> tuple[pd.Series, AnyTimeFormat, bool]:
    options, table = parser.options, parser.table
    name, text = options.time[0], options.time_format or ""
    if "%" not in text:
        times, time_format = parse_times(parser, options.time, plain_numbers=text == "number")
        detected = format_time_format(time_format)
        # The same table has typed dates in a DataFrame, and text in a CSV file.
        if detected != text and not (
            "native" in (text, detected) and text != "number" and time_format.is_dated
        ):
            advice = f"Write '{detected}', or a strftime pattern such as '%d/%m/%Y %H:%M'."
            raise table.make_cell_error(
                name, f"no time of the format '{text}'", int(times.notna().argmax()), advice
            )
        return times, time_format, False
    with suppress(TsgenError):
        day_first = DatePattern(pattern=text).day_first
        hinted = replace(parser, options=options.replace(day_first=day_first, decimal=options.decimal or "."))
        times, time_format = parse_times(hinted, options.time)
        if isinstance(time_format, NativeTimeFormat) or format_time_format(time_format) == text:
            return times, time_format, False
    if len(options.time) > 1:
        raise TsgenError("a strftime pattern describes one time column. Write 'parts' for several.")
    labels, has_zone = parser.parse_labels(name), "%z" in text.lower()
    try:
        times = map_unique(
            labels, lambda cells: pd.to_datetime(cells, format=text, errors="coerce", utc=has_zone)
        )
    except (ValueError, re.error) as error:
        raise TsgenError(f"'{text}' is not a strftime pattern: {error}.") from None
    if (unparsable := (times.isna() & labels.notna()).to_numpy(bool)).any():
        problem = f"a time that does not match '{text}'"
        raise table.make_cell_error(
            name, problem, int(unparsable.argmax()), "Correct the pattern or the cell."
        )
    date_format = DatePattern(pattern=text.replace("%z", "+00:00").replace("%Z", "UTC"))
    return (
        times.dt.as_unit("us"),
        TextTimeFormat(columns=[name], date_format=date_format, zone="0" if has_zone else None),
        True,
    )


def format_step(axis: TimeAxis, in_seconds: bool) -> str:
    if not axis.regular:
        return "irregular"
    if not in_seconds:
        return f"{axis.step:.12g}"
    is_monthly = axis.calendar.unit == "month"
    size, units = (
        (axis.step, UNIT_MONTHS) if is_monthly else (axis.step * axis.calendar.tick_seconds, UNIT_SECONDS)
    )
    unit = next((unit for unit in units if size % units[unit] == 0), list(units)[-1])
    return f"{size / units[unit]:.12g} {unit}" + "s" * (size != units[unit])


def format_open_hours(hours: BusinessHours | None) -> list[str]:
    """Return lines such as `Mon Tue 09:00-16:30`, which give the times of the first and the last row."""
    if hours is None:
        return ["always"]
    days, seconds = np.divmod(hours.to_seconds(np.arange(hours.slots_per_week)).round().astype(int), int(DAY))
    days_by_range: dict[str, list[str]] = {}
    for day in sorted(set(days), key=lambda day: (day + 3) % 7):
        for _, run in groupby(enumerate(seconds[days == day]), lambda pair: pair[1] - pair[0] * hours.slot):
            times = [f"{s // 3600:02}:{s // 60 % 60:02}" + f":{s % 60:02}" * bool(s % 60) for _, s in run]
            days_by_range.setdefault(f" {times[0]}-{times[-1]}" * (hours.slot < DAY), []).append(
                WEEKDAYS[day]
            )
    return [" ".join(names) + times for times, names in days_by_range.items()]


def _get_calendar_entries(options: TableOptions) -> dict[str, Entry]:
    return options.schema_file.sections.get("calendar", {}) if options.schema_file else {}


def apply_open_hours(calendar: TickCalendar, times: pd.Series, parser: CellParser) -> TickCalendar:
    entry, table = _get_calendar_entries(parser.options).get("open"), parser.table
    if entry is None or entry.values == format_open_hours(calendar.open_hours):
        return calendar
    if entry.values in (["always"], []):
        return calendar.model_copy(update={"open_hours": None})
    if calendar.unit not in ("day", "second"):
        raise entry.make_error("open hours need a time with dates, and a step below a month.")
    seconds = to_wall_seconds(times) - calendar.time_of_day
    slot = (
        DAY
        if calendar.unit == "day"
        else pd.Series(np.diff(np.unique(seconds[np.isfinite(seconds)]))).mode()[0]
    )
    if DAY % slot or slot < 1:
        raise entry.make_error("open hours need a regular step that divides a day.")
    grid = np.arange(pd.Series(seconds % slot).mode()[0], WEEK, slot)
    is_open = np.zeros(len(grid), bool)
    for text in entry.values:
        if not (match := re.fullmatch(OPEN_PATTERN, text.strip().title())):
            raise entry.make_error(
                f"write '{text}' like 'Mon Tue Wed' or 'Sat 09:00-12:30', or write 'always'."
            )
        is_listed = np.isin(grid // DAY, [WEEKDAYS.index(day) for day in re.findall(DAY_PATTERN, match[1])])
        if match[2] and slot < DAY:
            first, last = (
                sum(int(x) * 60 ** (2 - i) for i, x in enumerate(t.split(":"))) for t in match.groups()[1:]
            )
            is_listed &= (first <= grid % DAY) & (grid % DAY <= last)
        is_open |= is_listed
    is_closed = np.isfinite(seconds) & ~is_open[(np.nan_to_num(seconds) % WEEK // slot).astype(int)]
    if is_closed.any():
        raise entry.make_error(
            f"row {table.get_line_number(is_closed.argmax())} of {table.name} lies outside the open hours."
        )
    edges = np.flatnonzero(np.diff(np.r_[0, is_open, 0])).reshape(-1, 2).tolist()
    hours = BusinessHours(slot=slot, runs=[(grid[first], end - first) for first, end in edges])
    return calendar.model_copy(update={"open_hours": None if is_open.all() else hours})


def apply_step_and_cycles(
    axis: TimeAxis,
    options: TableOptions,
    time_format: AnyTimeFormat | None,
    rows: RowIndex,
    describe_row: Callable[[Array], str],
) -> TimeAxis:
    """`describe_row` names the first row of a mask over `rows`."""
    if time_format is None:
        return axis
    entries, in_seconds = _get_calendar_entries(options), time_format.in_seconds
    if entry := entries.get("cycles"):
        if not set(entry.values) <= set(CYCLE_NAMES.values()) or (entry.values and rows.wall_clock is None):
            raise entry.make_error("cycles may be day, week and year, and need a time with dates.")
        axis = axis.model_copy(
            update={"cycles": [float(c) for c, name in CYCLE_NAMES.items() if name in entry.values]}
        )
    if (entry := entries.get("step")) is None or entry.text == format_step(axis, in_seconds):
        return axis
    if entry.text == "irregular":
        return axis.model_copy(update={"regular": False})
    units = UNIT_MONTHS if axis.calendar.unit == "month" else UNIT_SECONDS if in_seconds else {"": 1}
    match = re.fullmatch(
        rf"(?P<size>{NUMBER_PATTERN}) ?(?P<unit>{'|'.join(units)})s?", entry.text.strip().lower()
    )
    if not match or not 0 < float(match["size"]) < np.inf:
        unit_names = f" followed by {' or '.join(units)}" * in_seconds
        raise entry.make_error(
            f"step must be 'irregular', or a positive number{unit_names}, not '{entry.text}'."
        )
    tick_size = axis.calendar.tick_seconds if units is UNIT_SECONDS else 1
    step = float(match["size"]) * units[match["unit"]] / tick_size
    step_counts = rows.compute_differences(rows.ticks) / step
    off_grid = np.abs(step_counts - np.rint(step_counts)) > 1e-4
    if off_grid.sum() > (1 - MIN_ON_GRID_FRACTION) * np.isfinite(step_counts).sum():
        raise entry.make_error(
            f"{describe_row(off_grid)} is not a multiple of {entry.text} after the previous row."
        )
    if step % 1 and (axis.calendar.open_hours or axis.calendar.unit in ("day", "month")):
        raise entry.make_error(f"a step of {entry.text} is finer than the table's times.")
    return axis.model_copy(update={"step": step, "regular": True})


def select_holidays(detected: HolidayCalendar | None, options: TableOptions) -> HolidayCalendar | None:
    entry = _get_calendar_entries(options).get("detect_holidays")
    if entry is None or entry.get_choice(("true", "false")) == "true":
        return detected
    return HolidayCalendar(code=options.holidays) if options.holidays else None
