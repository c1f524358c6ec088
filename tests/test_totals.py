"""Imputed amounts have the right total, and the intervals of totals and of meters cover the truth."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tsgen
from tsgen.errors import TsgenError

FAST = ["model.effort=0.3"]


def make_rain(scale):
    rng = np.random.default_rng(0)
    is_wet = lfilter([1], [1, -0.6], rng.normal(size=4000)) > 0.8
    rain = pd.Series((is_wet * rng.gamma(0.8, scale, 4000)).round(1), name="rain")
    return rain, rain.mask(np.arange(4000) % 20 < 5)


@pytest.mark.parametrize("scale", [8, 0.2], ids=["daily", "mean below the resolution"])
def test_imputed_rain_has_the_true_total(scale):
    truth, rain = make_rain(scale)
    imputed = tsgen.impute(rain, overrides=FAST)
    assert imputed[rain.isna()].sum() == pytest.approx(truth[rain.isna()].sum(), rel=0.2)
    assert np.allclose(imputed, imputed.round(1))


def test_point_selects_the_summary_for_any_column():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"rain": make_rain(8)[0][:1500], "skewed": rng.lognormal(0, 1, 1500)})
    is_gap = np.arange(1500) % 10 == 5
    frame[is_gap] = np.nan
    model = tsgen.fit(frame, model="stacked", overrides=[*FAST, "model.both_directions=false"])
    medians, means = (model.impute(frame, point=point)[is_gap].mean() for point in ("median", "mean"))
    assert medians.rain < 0.6 * frame.rain.mean()
    assert [medians.skewed, means.skewed] == pytest.approx([1, np.exp(0.5)], rel=0.2)
    with pytest.raises(TsgenError, match="point"):
        model.impute(frame, point="mode")


@pytest.mark.parametrize("model", ["stacked", "linear"])
def test_meter_intervals_cover_outages(model):
    rng, rows = np.random.default_rng(0), np.arange(4000)
    truth = pd.Series(np.exp(lfilter([0.2], [1, -0.95], rng.normal(size=4000))).cumsum().round(1), name="kwh")
    meter = truth.mask((rows % 80 > 40) & (rows % 80 < 44 + rows // 80 % 10 * 3))
    imputed = tsgen.impute(meter, model=model, intervals=True, overrides=FAST * (model == "stacked"))
    assert 0.84 < truth.between(imputed.kwh_low, imputed.kwh_high)[meter.isna()].mean() < 0.96


def test_report_totals_cover_the_truth_and_drawn_steps_match_the_real_ones(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(4000)
    # A slow level, whose volatility the smoother's constant noise variance does not follow.
    volatility = np.exp(np.sin(rows / 150))
    truth = pd.Series(50 + lfilter([1], [1, -0.97], volatility * rng.normal(size=4000)), name="load").round(2)
    is_gap = (rows % 80 >= 50) & (rows % 80 < 70)
    draws = tsgen.impute(truth.mask(is_gap), draws=10, report=tmp_path / "gaps.html", overrides=FAST)
    real_paths, paths = (
        truth[is_gap].to_numpy().reshape(50, 20),
        draws.load.to_numpy().reshape(10, -1)[:, is_gap],
    )
    assert abs(np.diff(paths.reshape(10, 50, 20))).mean() == pytest.approx(
        abs(np.diff(real_paths)).mean(), rel=0.15
    )
    section = (
        (tmp_path / "gaps.html").read_text().partition("Totals of the long gaps")[2].partition("</table>")[0]
    )
    cells = np.array(re.findall(r"<td[^>]*>(.*?)</td>", section)).reshape(50, -1)
    low, high = np.char.replace(cells[:, -2:], ",", "").astype(float).T
    assert 0.8 <= ((low <= real_paths.sum(1)) & (real_paths.sum(1) <= high)).mean() <= 0.98


def test_saved_model_has_the_true_total_at_each_gap_length_and_in_both_directions():
    # Rain is persistent and heavy-tailed, so one set of weights cannot suit all gaps.
    rng, rows = np.random.default_rng(0), np.arange(3000)
    truth = pd.Series((lfilter([1], [1, -0.85], rng.normal(size=3000)) - 2).clip(0) ** 2, name="rain").round(
        1
    )
    model = tsgen.fit(truth, model="stacked", overrides=[*FAST, "model.calibrate_draws=false"])
    for gap_length, past_only in [(1, False), (4, False), (1, True)]:
        masks = [rows // gap_length % 6 == fold for fold in range(6)]
        total = sum(model.impute(truth.mask(mask), past_only=past_only)[mask].sum() for mask in masks)
        assert total == pytest.approx(truth.sum(), rel=0.1)


def test_amounts_in_short_histories_have_the_true_total():
    rng, customers = np.random.default_rng(0), np.arange(300).repeat(8)
    truth = ((rng.random(2400) < 0.3) * rng.gamma(2, rng.lognormal(1, 0.7, 300)[customers])).round(2)
    is_gap = rng.random(2400) < 0.3
    frame = pd.DataFrame(
        {"id": customers, "t": np.tile(range(8), 300), "spend": np.where(is_gap, np.nan, truth)}
    )
    imputed = tsgen.impute(frame, id="id", time="t", overrides=FAST)
    assert imputed.spend[is_gap].sum() == pytest.approx(truth[is_gap].sum(), rel=0.2)
