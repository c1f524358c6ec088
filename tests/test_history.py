"""History as context, series without a reading, and added rows."""

import numpy as np
import pandas as pd
import pytest
from table_support import make_panel, nan

import tsgen
from tsgen import TsgenError
from tsgen.cli import main

FAST = {"model": "stacked", "overrides": ["model.effort=0.1"]}
SIZES = {"a": 10, "b": 100, "c": 1000}


@pytest.fixture(scope="module")
def meters():
    """Return eight days of history, the next day, and a model of the history."""
    times, rng = pd.date_range("2025-01-01", periods=24 * 9, freq="h"), np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([SIZES, times], names=["meter", "time"]).to_frame(index=False)
    profile = 1 + 0.5 * np.sin(frame["time"].dt.hour * np.pi / 12)
    frame["kwh"] = (frame["meter"].map(SIZES) * profile * rng.normal(1, 0.02, len(frame))).round(1)
    frame["temp"] = rng.normal(15, 1, len(frame)).round(1)
    history, day = frame[frame["time"] < times[-24]], frame[frame["time"] >= times[-24]]
    return history, day, tsgen.fit(history, **FAST)


def hide_meter(day, meter):
    return day.assign(kwh=day["kwh"].mask(day["meter"] == meter))


@pytest.mark.parametrize("meter", ["a", "c"])
def test_history_gives_a_dead_meter_its_own_level(meters, meter):
    history, day, model = meters
    result = model.impute(hide_meter(day, meter), history=history)
    pd.testing.assert_frame_equal(result, day, rtol=0.2)
    pd.testing.assert_frame_equal(
        result, model.impute(pd.concat([history, hide_meter(day, meter)]))[-len(day) :]
    )


def test_history_is_truncated_after_the_last_reading_and_may_overlap(meters, monkeypatch):
    history, day, model = meters
    monkeypatch.setattr("tsgen.tables.history.MAX_CONTEXT_CELLS", 0)
    monkeypatch.setattr("tsgen.tables.history.MIN_CONTEXT_ROWS", 48)
    outage = (history["meter"] == "c") & (history["time"] >= "2025-01-06")
    overlapping = pd.concat([history.assign(kwh=history["kwh"].mask(outage)), day.assign(kwh=-1.0)])
    pd.testing.assert_frame_equal(model.impute(hide_meter(day, "c"), history=overlapping), day, rtol=0.4)


def test_meter_without_history_stays_empty_even_if_another_column_has_readings(meters, caplog):
    _, day, model = meters
    result = model.impute(hide_meter(day, "a"), flags=True)
    assert result["kwh"].isna().tolist() == (day["meter"] == "a").tolist()
    assert not result["kwh_was_filled"].any()
    assert "24 cells of kwh empty for meter a" in caplog.text and "--history" in caplog.text


def test_patient_without_one_test_is_imputed():
    rng, frame = np.random.default_rng(0), make_panel(30, 4)
    frame["viral_load"] = np.exp(rng.normal(8, 2, 30).repeat(4) + rng.normal(0, 0.2, 120)).round()
    frame["weight"] = rng.normal(70, 5, 120).round(1)
    frame.loc[frame["id"] == 0, "viral_load"] = nan
    frame.loc[frame["id"] == 1, ["viral_load", "weight"]] = nan
    result = tsgen.impute(frame, id="id", time="t", **FAST)
    assert result["viral_load"].isna().tolist() == (frame["id"] == 1).tolist()


def test_cli_history_adds_the_rows_of_an_absent_meter(meters, tmp_path):
    history, day, model = meters
    model.save(tmp_path / "m.ckpt")
    history.drop(history.index[5]).to_csv(tmp_path / "history.csv", index=False)
    day[day["meter"] != "b"].to_csv(tmp_path / "day.csv", index=False)
    files = f"{tmp_path}/day.csv --history {tmp_path}/history.csv --model {tmp_path}/m.ckpt --out {tmp_path}/out.csv"
    main(f"impute {files} --add-rows --end last".split())
    result = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"])
    pd.testing.assert_frame_equal(result, day.reset_index(drop=True), rtol=0.3, check_dtype=False)
    from_file = model.impute(hide_meter(day, "b"), history=tmp_path / "history.csv")
    pd.testing.assert_frame_equal(from_file, day, rtol=0.2)


def test_history_in_long_format_and_as_an_array(meters):
    history, day, _ = meters
    history, day, expected = (part.melt(["meter", "time"]) for part in (history, hide_meter(day, "c"), day))
    result = tsgen.impute(day, history=history, id="meter", variable="variable", value="value", **FAST)
    pd.testing.assert_frame_equal(result, expected, rtol=0.2)
    array = expected["value"].to_numpy()[:72].reshape(3, 24, 1)
    result = tsgen.impute(np.full((3, 1, 1), nan), history=array, **FAST)
    np.testing.assert_allclose(result, array[:, -1:], rtol=0.5)


def test_added_rows_extend_every_series_to_a_range(caplog):
    frame = pd.DataFrame({"id": list("aaaabbb"), "t": [1, 2, 3, 5, 2, 3, 4], "x": [0.5, 2, 1, 4, 3, 3.5, 1]})
    options = {"id": "id", "time": "t", "add_rows": True, **FAST}
    assert tsgen.impute(frame, **options)["t"].tolist() == [1, 2, 3, 4, 5, 2, 3, 4]
    assert "id b ends 1 row before the others" in caplog.text and "--end last" in caplog.text
    assert tsgen.impute(frame, start="first", end=6, **options)["t"].tolist() == [1, 2, 3, 4, 5, 6] * 2
    with pytest.raises(TsgenError, match=r"--end soon.*a number"):
        tsgen.impute(frame, end="soon", **options)
    with pytest.raises(TsgenError, match="need --add-rows"):
        tsgen.impute(frame, end=6)


@pytest.mark.parametrize("schedule", [[0, 1, 3, 6], [0, 1, 2, 3, 6]])
def test_added_rows_follow_a_visit_schedule(schedule):
    complete = make_panel(12, len(schedule)).assign(t=schedule * 12)
    complete["score"] = np.random.default_rng(0).normal(size=len(complete)).round(2)
    result = tsgen.impute(complete[complete.index % 7 != 3], id="id", time="t", add_rows=True, **FAST)
    pd.testing.assert_frame_equal(result[["id", "t"]], complete[["id", "t"]])
    assert result["score"].notna().all()
