"""A circular quantity, such as a wind direction, encoded as its sine and cosine."""

import re
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tsgen.data.series import Array
from tsgen.tables.columns.evidence import beats_plain_number, is_significant_streak
from tsgen.tables.columns.number import NumberColumn
from tsgen.tables.columns.raw_column import RawColumn
from tsgen.tables.values import ColumnValues

PERIODS = 2 * np.pi, 24.0, 360.0
ANGLE_NAME = re.compile(r"dir(ection)?($|[\W_])|angle|bearing|heading|azimuth|course|phase|yaw|^wd$")
LONGITUDE_NAME = re.compile(r"longitude|(^|[\W_])(lon|lng)($|[\W_])|^long$")
COORDINATE_NAME = re.compile(rf"{LONGITUDE_NAME.pattern}|latitude|(^|[\W_])lat($|[\W_])")
MIN_DISTINCT = 8


class AngleColumn(NumberColumn, frozen=True):
    kind: Literal["angle"] = "angle"  # type: ignore[assignment]
    period: float
    low: float  # 0, or minus half the period
    closed_above: bool  # north is written as 360
    granularity: float  # every value is a multiple of this; 0 if there is no such step

    scale: ClassVar[str | None] = None

    @classmethod
    def accepts_column(cls, raw: RawColumn) -> bool:
        if (
            not raw.is_time_varying
            or len(raw.unique_values) < MIN_DISTINCT
            or not (circle := _find_period(raw))
        ):
            return False
        period, low = circle
        phases, steps = (raw.observed_values - low) / period, raw.differences / period
        has_angle_name = ANGLE_NAME.search(raw.name.lower()) is not None
        margin = 0.13 if has_angle_name else 0.07
        end_counts = sorted([(phases < margin).sum(), (phases > 1 - margin).sum()])
        if LONGITUDE_NAME.search(raw.name.lower()):  # the wrap point may lie in a gap, or after the last row
            return bool(phases.max() > 1 - margin or (low < 0 and end_counts[1]))
        if has_angle_name or not end_counts[0]:
            return bool(end_counts[0])
        arcs, is_wrap = steps - np.rint(steps), np.abs(steps) > 0.8
        is_binary = max((phases == phases.min()).mean(), (phases == phases.max()).mean()) > 0.3
        if is_binary or not is_wrap.any() or not beats_plain_number(arcs, steps, max_ratio=0.5):
            return False
        # By chance, a jump would rarely start and end within one ordinary step of the wrap point.
        max_arc = max(np.quantile(np.abs(arcs), 0.95), np.median(np.abs(arcs[is_wrap])))
        distances = np.minimum(phases, 1 - phases)
        crosses_exactly = (
            is_significant_streak(2 * max_arc, 2)
            and min(distances[side].max() for side in (phases < 0.5, phases >= 0.5)) > max_arc
        )
        # Require values on both sides of the wrap point: rare spikes also jump from end to end.
        wraps_often = (
            is_wrap.sum() > max(1, 2 * (np.abs(arcs) > 0.4).sum()) and end_counts[0] > 0.05 * end_counts[1]
        )
        return bool(crosses_exactly or wraps_often)

    @classmethod
    def find_contradiction(cls, raw: RawColumn) -> tuple[Array, str]:
        low = -180 if raw.observed_values.min() < 0 else 0
        return np.abs(raw.clean_values - low - 180) > 180.005, f"lies outside {low} to {low + 360}"

    @classmethod
    def fit(cls, raw: RawColumn, **fields: Any) -> Self:
        if (circle := _find_period(raw)) is None:
            raise raw.make_kind_error("angle", "values within one turn of 360, 24 or 2π")
        period, low = circle
        integers = np.rint(raw.unique_values).astype(int)
        is_quantized = (integers == raw.unique_values).all() and len(raw.observed_values) > 50
        step = np.gcd.reduce(np.r_[integers, int(period)]) if is_quantized else 0
        closed_above = bool((raw.observed_values == low + period).any())
        return super().fit(
            raw, static=False, period=period, low=low, closed_above=closed_above, granularity=step
        )

    @property
    def channel_names(self) -> list[str]:
        return [f"sine of {self.name}", f"cosine of {self.name}"]

    def encode(self, store: ColumnValues) -> Array:
        radians = store[self.name] * (2 * np.pi / self.period)
        return np.stack([np.sin(radians), np.cos(radians)], 1)

    def decode(self, channels: Array, start: Array, store: ColumnValues) -> Array:
        return self.conform_values(np.arctan2(*channels.T) * (self.period / (2 * np.pi)))

    def decode_interval(
        self, low: Array, high: Array, center: Array, store: ColumnValues
    ) -> tuple[Array, Array]:
        """The interval runs clockwise from the first bound to the second, so it may contain the wrap point."""
        radians, half_widths = center * (2 * np.pi / self.period), (high - low) / 2
        tangential = np.hypot(half_widths[:, 0] * np.cos(radians), half_widths[:, 1] * np.sin(radians))
        length = np.hypot(*((low + high) / 2).T).clip(min=1e-9)
        half_angle = (tangential / length).clip(max=0.95 * np.pi) * (self.period / (2 * np.pi))
        return self.conform_values(center - half_angle), self.conform_values(center + half_angle)

    def conform_values(self, values: Array) -> Array:
        values = self.low + (values - self.low) % self.period
        values = super().conform_values(
            np.rint(values / self.granularity) * self.granularity if self.granularity else values
        )
        at_wrap_point = (values <= self.low) | (values >= self.low + self.period)
        return np.where(at_wrap_point, self.low + self.period * self.closed_above, values)

    def format_description(self) -> str:
        return f"wraps round at {'2π' if self.period < 7 else f'{self.period:g}'}"


def _find_period(raw: RawColumn) -> tuple[float, float] | None:
    """Return the shortest period that contains the values, and its lower bound."""
    minimum, maximum = raw.observed_values.min(), raw.observed_values.max()
    if LONGITUDE_NAME.search(raw.name.lower()) and minimum >= -180 and maximum <= 180:
        return 360.0, -180.0
    for period in PERIODS:
        low = 0.0 if minimum >= 0 else -period / 2
        if minimum >= low - 0.005 and maximum <= low + period + 0.005:
            return period, low
    return None
