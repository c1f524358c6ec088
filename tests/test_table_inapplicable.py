"""Cells that do not apply stay empty, outages are filled, and each variable of a long table is its own column."""

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression
from table_support import (
    add_gaps,
    check_round_trip,
    fit_and_impute,
    fit_codec,
    fit_generator,
    impute_with_cli,
    infer_rules,
    make_hourly_frame,
    make_panel,
    nan,
    parse_csv,
)

import tsgen

FIELDS = {"lab": ["hdl", "ldl"], "drug": ["dose"], "visit": ["sbp", "dose"], "call": []}


def make_history_frame():
    """The type of a row decides which of its columns apply."""
    rng = np.random.default_rng(0)
    frame = make_panel(60, 10).assign(type=rng.choice(list(FIELDS), 600, p=[0.4, 0.3, 0.25, 0.05]))
    for name in ("hdl", "ldl", "dose", "sbp"):
        frame[name] = np.where(get_applicable(frame, name), rng.normal(100, 10, 600).round(1), nan)
    return frame


def get_applicable(frame, name):
    return frame["type"].map(lambda row_type: name in FIELDS[row_type]).astype(bool)


def make_form_frame():
    """Rows of a repeating form have its name. The other rows have none."""
    rng = np.random.default_rng(0)
    is_form = rng.random(300) < 0.25
    return make_panel(50, 6).assign(
        form=np.where(is_form, "adverse event", None),
        weight=np.where(is_form, nan, rng.normal(70, 10, 50).repeat(6) + rng.normal(size=300)).round(1),
        grade=np.where(is_form, rng.integers(1, 4, 300), nan),
    )


def sample_rowwise(frame, **options):
    return tsgen.fit(frame, model="rowwise", overrides=["model.rounds=0"], **options).sample()


def test_row_type_decides_which_cells_are_filled_and_sampled():
    real = make_history_frame()
    assert check_round_trip(real) == [
        "hdl, ldl are empty when type is not lab; dose is empty when type is call, lab; sbp is empty when type is not visit"
    ]
    incomplete = add_gaps(real, ["type", "hdl", "ldl", "dose", "sbp"], 0.1)
    model, imputed = fit_generator(incomplete), fit_and_impute(incomplete)
    for result in (imputed, model.sample(), model.impute(incomplete)):
        for name in ("hdl", "ldl", "dose", "sbp"):
            assert (result[name].notna() == get_applicable(result, name)).all()
    assert (imputed["type"] == real["type"])[incomplete["type"].isna()].mean() > 0.8


def test_fill_all_imputes_the_inapplicable_cells_too(tmp_path):
    real = make_history_frame()
    assert tsgen.impute(real, model="linear", fill_all=True).notna().all().all()
    assert parse_csv(impute_with_cli(tmp_path, real, "--fill-all")).notna().all().all()
    assert (parse_csv(impute_with_cli(tmp_path, real)).isna() == real.isna()).all().all()


def test_sampled_gaps_have_the_rate_of_the_applicable_cells():
    samples = fit_generator(add_gaps(make_history_frame(), ["hdl"], 0.2)).sample(200, gaps=True)
    assert samples["hdl"][samples["type"] == "lab"].isna().mean() == pytest.approx(0.2, abs=0.07)


def test_outage_does_not_favor_the_state_with_the_fewest_cells():
    real = make_history_frame().assign(type=lambda f: f["type"].mask(f["t"] > 5, "lab"))
    real.loc[real["t"] > 5, ["hdl", "ldl", "dose", "sbp"]] = 100, 100, nan, nan
    real.loc[real["t"].between(7, 8), real.columns[2:]] = nan
    assert set(fit_and_impute(real)["type"][real["t"] > 5]) == {"lab"}


def test_empty_form_name_is_a_state():
    real = make_form_frame()
    assert check_round_trip(real) == [
        "grade is empty when form is empty; weight is empty when form is present"
    ]
    incomplete = add_gaps(real, ["weight", "grade"], 0.1)
    assert (fit_and_impute(incomplete).isna() == real.isna()).all().all()
    for samples in (sample_rowwise(incomplete), fit_generator(incomplete).sample()):
        assert (samples["form"].isna() == samples["grade"].isna()).all()
        assert (samples["form"].isna() == samples["weight"].notna()).all()
        assert samples["form"].notna().mean() == pytest.approx(0.25, abs=0.1)


def test_static_value_is_not_copied_to_rows_where_it_does_not_apply():
    rng = np.random.default_rng(0)
    frame = make_panel(40, 10).assign(
        operation=rng.choice(["cash", "wire"], 400), amount=rng.normal(size=400)
    )
    frame["bank"] = pd.Series(np.array(list("ABC"))[frame["id"] % 3]).where(frame["operation"] == "wire")
    assert (fit_and_impute(add_gaps(frame, ["bank"], 0.1))["bank"].isna() == frame["bank"].isna()).all()


def make_outage_frames():
    rng, signals = np.random.default_rng(0), simulate_autoregression(1, 1200, 2, 0.95)[0].round(2)
    frame, rows = make_hourly_frame(1200).assign(a=signals[:, 0], b=signals[:, 1]), np.arange(1200)
    is_down, season = rng.random(120).repeat(10) < 0.2, np.array(["dry", "wet", "hot"]).repeat(400)
    yield frame.assign(season=season, a=frame["a"].mask(season == "wet"))
    yield frame.assign(a=frame["a"].mask(is_down), a_flag=np.where(is_down, "M", "G"))
    yield frame.assign(
        a=frame["a"].mask(is_down), b=frame["b"].mask(is_down), link=np.where(is_down, "down", "up")
    )
    yield frame.assign(a=frame["a"].mask(rows % 2 == 0), b=frame["b"].mask(rows % 2 == 1))
    # One outage of a whole network, during a phase that all of its stations share.
    phase = np.tile(np.array(["x", "y", "x"]).repeat(10), 40)
    yield frame.assign(
        id=rows // 30, time=np.tile(frame["time"][:30], 40), phase=phase, a=frame["a"].mask(phase == "y")
    )


@pytest.mark.parametrize("frame", list(make_outage_frames()))
def test_outage_is_not_structural(frame):
    assert not [rule for rule in infer_rules(frame) if "empty" in rule]


def test_declared_rule_needs_no_evidence():
    frame = pd.DataFrame({"smoker": list("ynyny"), "packs": [1, nan, nan, nan, 3], "x": [1, 2, nan, 4, 5]})
    result = fit_and_impute(frame, rules=["packs is empty when smoker = n"])
    assert result["packs"].fillna(0).tolist() == [1, 0, 2, 0, 3]
    with pytest.raises(tsgen.TsgenError, match="first in row 2"):
        infer_rules(frame, rules=["x is empty when smoker = n"])


def make_lab_frame(variable, value):
    rng, parts = np.random.default_rng(0), []
    for name, unit, rate, values in (
        ("hdl", "mg/dL", 0.8, rng.normal(50, 8, 400)),
        ("sbp", "mmHg", 0.6, rng.normal(130, 15, 400)),
        ("smoke", "flag", 0.3, rng.random(400)),
    ):
        part = make_panel(80, 5).assign(**{variable: name, value: values.round(), "units": unit})
        parts.append(part[rng.random(400) < rate])
    return pd.concat(parts).sort_values(["id", "t"], ignore_index=True)


@pytest.mark.parametrize(
    ("variable", "value", "options"), [("test", "value", {}), ("what", "x", {"id": "id"})]
)
def test_long_table_is_detected_and_sampled_with_its_row_count(variable, value, options):
    real = make_lab_frame(variable, value)
    for samples in (
        sample_rowwise(real, time="t", **options),
        fit_generator(real, time="t", **options).sample(),
    ):
        assert len(samples) == pytest.approx(len(real), rel=0.1)
        assert set(samples[value][samples[variable] == "smoke"]) == {0, 1}
        assert set(zip(samples[variable], samples["units"], strict=True)) == set(
            zip(real[variable], real["units"], strict=True)
        )


def test_table_with_another_measurement_is_not_pivoted():
    frame = make_lab_frame("test", "value")
    frame["error"] = np.random.default_rng(0).random(len(frame))
    assert fit_codec(frame, time="t", id="id").options.variable is None
