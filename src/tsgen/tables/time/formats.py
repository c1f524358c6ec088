"""The base class of time formats, and the single-column formats. A parsed time is a float or a timestamp."""

import re
from datetime import timedelta, timezone
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.tables.table import CodecComponent
from tsgen.tables.time.time_of_day import TimeOfDayFormat

EPOCH_RANGE = 3e8, 4.2e9  # 1979 to 2103, in seconds
SERIAL_OF_1970, SERIAL_RANGE = 25_569, (29_000, 55_000)  # 1979 to 2050, in days


class TimeFormat(CodecComponent, frozen=True):
    columns: list[str]
    zone: str | None = None  # IANA name such as Europe/Paris, or a UTC offset in seconds
    local: bool = False  # the zone is inferred from DST transitions and is not written

    @property
    def is_dated(self) -> bool:
        return True

    @property
    def in_seconds(self) -> bool:
        return True

    @property
    def day_first(self) -> bool | None:
        return None

    @property
    def tzinfo(self) -> Any:
        if self.zone is None:
            return None
        is_fixed_offset = re.fullmatch(r"-?\d+", self.zone)
        return timezone(timedelta(seconds=int(self.zone))) if is_fixed_offset else ZoneInfo(self.zone)

    def format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        """Format `times` as a mapping from column name to values."""
        return self._format_times(times.dt.tz_localize(None) if self.local else times)

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        raise NotImplementedError


class NumericTimeFormat(TimeFormat, frozen=True):
    kind: Literal["number"] = "number"

    @property
    def is_dated(self) -> bool:
        return False

    @property
    def in_seconds(self) -> bool:
        return False

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        return {self.columns[0]: times}


class ElapsedTimeFormat(TimeFormat, frozen=True):
    """Seconds, formatted as durations or as times of day."""

    kind: Literal["elapsed"] = "elapsed"
    time_of_day: TimeOfDayFormat | None = None
    wraps: bool = False  # resets at midnight

    @property
    def is_dated(self) -> bool:
        return False

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        if self.time_of_day is None:
            return {self.columns[0]: pd.to_timedelta(times, "s")}
        return {self.columns[0]: self.time_of_day.format_seconds(times % DAY if self.wraps else times)}


class NativeTimeFormat(TimeFormat, frozen=True):
    """Timestamps, periods or `datetime.date` objects."""

    kind: Literal["native"] = "native"
    period: str | None = None  # name of the period dtype
    date_objects: bool = False

    @classmethod
    def read(cls, column: pd.Series, name: str) -> tuple[pd.Series, NativeTimeFormat] | None:
        if isinstance(column.dtype, pd.PeriodDtype):
            return column.dt.to_timestamp(), cls(columns=[name], period=str(column.dtype))
        if pd.api.types.infer_dtype(column) == "date":
            return pd.to_datetime(column.astype(object)), cls(columns=[name], date_objects=True)
        if not pd.api.types.is_datetime64_any_dtype(column):
            return None
        if isinstance(column.dtype, pd.ArrowDtype):
            column = column.array.__arrow_array__().to_pandas().set_axis(column.index)
        zone = column.dt.tz and (getattr(column.dt.tz, "key", None) or getattr(column.dt.tz, "zone", None))
        zone = zone or (
            column.dt.tz and str(int(pd.Timestamp(0, tz=column.dt.tz).utcoffset().total_seconds()))
        )
        return column, cls(columns=[name], zone=zone)

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        if self.period:
            times = times.dt.to_period(pd.api.types.pandas_dtype(self.period).freq)
        return {self.columns[0]: times.dt.date if self.date_objects else times}


class EpochTimeFormat(TimeFormat, frozen=True):
    kind: Literal["epoch"] = "epoch"
    per_second: int

    @classmethod
    def read(cls, values: Array, name: str) -> tuple[pd.Series, EpochTimeFormat] | None:
        for per_second in (1, 10**3, 10**6, 10**9):
            if (
                EPOCH_RANGE[0] < np.nanmin(values) / per_second
                and np.nanmax(values) / per_second < EPOCH_RANGE[1]
            ):
                return to_timestamps(values * (1e6 / per_second), 1), cls(
                    columns=[name], per_second=per_second
                )
        return None

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        nanoseconds = times.astype("datetime64[ns]").astype("int64")
        unit_nanoseconds = 10**9 // self.per_second
        return {
            self.columns[0]: nanoseconds / unit_nanoseconds
            if (nanoseconds % unit_nanoseconds).any()
            else nanoseconds // unit_nanoseconds
        }


class SerialDateFormat(TimeFormat, frozen=True):
    """Spreadsheet serial dates, which appear in exports that have lost the cell format."""

    kind: Literal["serial"] = "serial"

    @classmethod
    def read(cls, values: Array, name: str) -> tuple[pd.Series, SerialDateFormat] | None:
        if not SERIAL_RANGE[0] < np.nanmin(values) <= np.nanmax(values) < SERIAL_RANGE[1]:
            return None
        has_whole_minutes = (
            np.nanmax(np.abs(values * 1440 - np.rint(values * 1440))) < 0.01 and np.nanmax(values % 1) > 0
        )
        if "date" not in name.lower() and not (
            has_whole_minutes and name.strip().lower() in ("time", "timestamp")
        ):
            return None
        return to_timestamps(np.rint((values - SERIAL_OF_1970) * DAY)), cls(columns=[name])

    def _format_times(self, times: pd.Series) -> dict[str, pd.Series]:
        return {self.columns[0]: pd.Series(to_wall_seconds(times) / DAY + SERIAL_OF_1970)}


def to_wall_seconds(times: pd.Series) -> Array:
    """Return wall-clock seconds since 1970, with NaN for NaT."""
    return (times.dt.tz_localize(None) - pd.Timestamp(0, unit="s")).dt.total_seconds().to_numpy()


def to_timestamps(seconds: Array, scale: float = 1e6) -> pd.Series:
    """Convert `seconds` to naive timestamps. `scale` is the number of microseconds per input unit."""
    missing = np.isnan(seconds)
    micros = np.rint(np.where(missing, 0, seconds) * scale).astype(np.int64)
    return pd.Series(micros.astype("datetime64[us]")).mask(missing)


def localize_times(local: pd.Series, zone: Any) -> pd.Series:
    return local.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward") if zone else local
