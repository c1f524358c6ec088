"""The hours of the day in which each event of a sequence occurs, such as clocking in and out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.data.time_units import DAY
from tsgen.privacy.clipping import clip_to_shared_range
from tsgen.tables.rules.lookup import SLOT_SECONDS
from tsgen.tables.value_store import ValueStore

PROBABILITIES = 0.005, 0.1, 0.25, 0.5, 0.75, 0.9, 0.995
MIN_EVENTS = 30


def fit_event_hours(name: str, states: Array, store: ValueStore) -> list[list[float]]:
    """Return each state's quantiles of the time of day, in seconds; none if it may occur at any hour.

    Times stay as they are on a regular grid, in a time zone, and where other columns are computed from them.
    """
    rows, seconds = store.rows, store.rows.wall_clock
    if (
        seconds is None
        or rows.times.dt.tz is not None
        or (rows.intervals == np.nanmedian(rows.intervals)).mean() > 0.5
        or any(column.kind in ("calendar", "date") for column in store.columns.values())
    ):
        return [[] for _ in states]
    hours = []
    for state in states:
        times = seconds[store[name] == state] % DAY
        center = np.angle(np.exp(2j * np.pi * times / DAY).sum()) * DAY / (2 * np.pi)
        times = center + _wrap_to_half_day(times - center)
        times = clip_to_shared_range(times, rows.series_index[store[name] == state], store.min_group_size)
        quantiles = np.quantile(times, PROBABILITIES) if len(times) >= MIN_EVENTS else np.array([0, DAY])
        quantiles = SLOT_SECONDS * np.rint(quantiles / SLOT_SECONDS)
        hours.append(quantiles.tolist() if 0 < np.ptp(quantiles) <= DAY / 2 else [])
    return hours


def move_into_hours(codes: Array, hours: list[list[float]], store: ValueStore) -> None:
    """Redraw each sampled time of day outside its state's `hours`. Delay rows by whole days to keep their order."""
    rows, seconds = store.rows, store.rows.wall_clock
    assert seconds is not None and store.rng is not None
    moved, unit = seconds.copy(), np.gcd.reduce(np.r_[np.rint(seconds).astype(np.int64), SLOT_SECONDS])
    for code, quantiles in enumerate(hours):
        if quantiles:
            outside = (codes == code) & ((seconds - quantiles[0]) % DAY > quantiles[-1] - quantiles[0])
            drawn = unit * np.rint(
                np.interp(store.rng.random(outside.sum()), PROBABILITIES, quantiles) / unit
            )
            moved[outside] += _wrap_to_half_day(drawn - seconds[outside])
    if (moved == seconds).all():
        return
    is_earlier = (rows.compute_differences(moved % DAY) < 0) * 1.0
    min_days = rows.compute_cumulative_sums(is_earlier)
    days = min_days + pd.Series(moved // DAY - min_days).groupby(rows.series_index).cummax().to_numpy()
    shifts = pd.to_timedelta(days * DAY + moved % DAY - seconds, "s").round("ms")
    store.rows = replace(rows, times=(rows.times + shifts).astype(rows.times.dtype))


def _wrap_to_half_day(seconds: Array) -> Array:
    return (seconds + DAY / 2) % DAY - DAY / 2
