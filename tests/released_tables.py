"""The training tables of the models in released/. Changing one invalidates their recorded results."""

import numpy as np
import pandas as pd


def make_waves(rows, gaps=True):
    """A low-frequency `level`, and a nonlinear function of it, `power`, that only a trained network can predict."""
    steps = np.arange(rows)
    level = np.sin(steps / 5) + np.cos(steps * 0.53) / 2
    frame = pd.DataFrame({"level": level, "power": level**2 + np.sin(steps**2) / 20}).round(3)
    return frame.mask(gaps & np.c_[steps % 11 == 2, steps % 7 == 4])


def make_visits(gaps=True):
    steps = np.arange(1200)
    patient = steps // 8
    keys = {"id": patient, "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(steps, "h")}
    static = {"age": 30 + patient * 7 % 50, "ward": np.array(["east", "north", "west"])[patient % 3]}
    state = np.where(make_waves(1200, gaps=False).level > 0, "high", "low")
    return pd.DataFrame(keys | static).join(make_waves(1200, gaps)).assign(state=state)


def make_dated_waves(times):
    return pd.DataFrame({"time": times}).join(make_waves(len(times)))


def make_events():
    return (
        make_visits()[:400]
        .melt(["id", "time"], ["level", "power"], "test", "result")
        .sort_values(["id", "time"])
    )


def make_multi_column_time_table():
    times = pd.date_range("2024-02-20", periods=400, freq="h")
    return pd.DataFrame({part: getattr(times, part) for part in ("year", "month", "day", "hour")}).join(
        make_waves(400)
    )


def make_unusual_column_table():
    steps = np.arange(400)
    return make_visits()[:400].assign(
        row=steps + 1,
        remark=[f"remark number {step}" for step in steps],
        device=steps % 4,
        wind=pd.Series(np.array(["N", "E", "S", "W"])[steps // 3 % 4]).mask(steps % 13 == 5),
        pulses=pd.Series(steps * 3 % 41, dtype="Int64").mask(steps % 9 == 1),
        alarm=steps % 10 < 3,
    )


def make_all_kinds_table():
    """One column of each kind, and a rule over several columns."""
    steps = np.arange(960)
    site, row_position, noise = steps // 80, steps % 80, np.sin(steps**2.0)
    frame = pd.DataFrame(
        {"id": site, "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(row_position, "D")}
    )
    varying_columns = {
        "wind_dir": (steps * 23 + 40 * noise).round() % 360,
        "odometer": (3 + 2 * noise).round(1).cumsum().round(1),
        "close": (100 * np.exp(np.random.RandomState(0).normal(0, 0.02, 960).cumsum())).round(2),
        "rain": (5 * noise - 3).clip(min=0).round(2),
        "lead": np.where(noise < -0.8, "<0.2", (1 + noise).round(2).astype(str)),
        "step": np.array(["new", "tried", "bought"])[(row_position + site) // 32],
    }
    frame = frame.join(make_waves(960)).join(
        pd.DataFrame(varying_columns).mask(np.c_[steps % 9 == 3].repeat(6, 1))
    )
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(site * 97, "D")
    owner = [f"owner{number}@example.org" for number in site]
    return frame.assign(
        total=(frame.level + frame.power).round(3), days=site + row_position, opened=opened, owner=owner
    )


def make_csv_writer(make_frame, **dialect):
    def write_csv(directory):
        make_frame().to_csv(directory / "table.csv", index=False, **dialect)
        return directory / "table.csv"

    return write_csv


def make_hourly_waves(**options):
    return make_dated_waves(pd.date_range("2025-03-22", periods=400, freq="h", **options))


LONG_FORMAT_OPTIONS = {"id": "id", "variable": "test", "value": "result"}
# Name -> (a function from a writable directory to the data, the table options).
TABLES = {
    "visits": (lambda _: make_visits(), {"id": "id"}),
    "complete": (lambda _: make_visits(gaps=False), {"id": "id"}),
    "events": (lambda _: make_events(), LONG_FORMAT_OPTIONS),
    "events_csv": (make_csv_writer(make_events), LONG_FORMAT_OPTIONS),
    "array": (lambda _: make_waves(400).to_numpy().reshape(50, 8, 2), {}),
    "semicolons": (
        make_csv_writer(make_hourly_waves, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
        {},
    ),
    "parts": (make_csv_writer(make_multi_column_time_table), {}),
    "zoned": (lambda _: make_hourly_waves(tz="Europe/Berlin").set_index("time"), {}),
    "zoned_csv": (make_csv_writer(lambda: make_hourly_waves(tz="Europe/Berlin")), {}),
    "business_days": (lambda _: make_dated_waves(pd.bdate_range("2023-01-02", periods=400)), {}),
    "months": (
        make_csv_writer(lambda: make_dated_waves(pd.date_range("1990-01-01", periods=400, freq="MS"))),
        {},
    ),
    "uneven": (lambda _: make_visits()[:400].assign(time=(np.arange(400) % 8) ** 1.5 // 1), {"id": "id"}),
    "odd_columns": (lambda _: make_unusual_column_table(), {"id": "id", "ignore": "device"}),
    "odd_columns_csv": (make_csv_writer(make_unusual_column_table), {"id": "id", "ignore": "device"}),
    "kinds": (lambda _: make_all_kinds_table(), {"id": "id"}),
    # Its models come from the training app, and have no table codec.
    "sines": (lambda _: make_waves(400).to_numpy().reshape(50, 8, 2) / 20 + 0.6, None),
}
