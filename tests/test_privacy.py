"""A saved model holds no individual's extreme or rare label, and imputation still reads them from its input."""

import json

import numpy as np
import pandas as pd
import pytest
from support import MODELS, make_short_run_overrides, run_training_app
from table_support import FAST_OVERRIDES, make_panel

import tsgen
from tsgen.cli import main
from tsgen.privacy.thresholds import compute_shared_range

RARE_LABEL = "nusinersen"
MAGNITUDES = 400.0, 700.0  # the other patients' values are below 100
# The bound on one patient's influence: outside the others' range, saved numbers differ only by rounding.
RELATIVE_TOLERANCE = 1e-9
QUICK_OVERRIDES = {
    "stacked": ["model.effort=0.05"],
    "rowwise": ["model.rounds=3"],
    "flowmatch": [*FAST_OVERRIDES, "model.iterations=1"],
}


def make_cohort(magnitude, series_count=24, length=8):
    """Patient 0 is the canary, with an extreme reading, an extreme static value and a unique drug."""
    rng, frame = np.random.default_rng(0), make_panel(series_count, length)
    frame["level"] = rng.normal(50, 8, len(frame)).round(2)
    frame["weight"] = rng.normal(70, 8, series_count).round(1)[frame["id"]]
    frame["drug"] = rng.choice(["insulin", "statin", "aspirin"], len(frame))
    frame.loc[3:4, "level"] = magnitude + 0.17
    frame.loc[frame["id"] == 0, "weight"] = magnitude + 0.3
    frame.loc[[1, 2, 5], "drug"] = RARE_LABEL
    return frame


def fit_quickly(frame, model, **options):
    overrides = QUICK_OVERRIDES.get(model) or [
        *make_short_run_overrides(model, iterations=1)[1:],
        "progress=false",
    ]
    return tsgen.fit(frame, model=model, overrides=overrides, **{"id": "id", "time": "t"} | options)


def flatten_json(node, path=""):
    if not isinstance(node, dict | list):
        return {path: node}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {
        key: leaf for name, child in children for key, leaf in flatten_json(child, f"{path}/{name}").items()
    }


def read_entries(path):
    """Every array and every leaf of the manifest, by name."""
    with np.load(path) as archive:
        entries = dict(archive)
    return flatten_json(json.loads(entries.pop("manifest").tobytes())) | entries


def save_entries(model, directory):
    model.save(directory / "model.ckpt")
    return read_entries(directory / "model.ckpt")


def are_equal(first, second):
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype.kind == second.dtype.kind == "f" and first.shape == second.shape:
        return np.allclose(first, second, RELATIVE_TOLERANCE, 1e-12, equal_nan=True)
    return np.array_equal(first, second)


def find_leaks(first, second):
    """The names of the entries that change with the canary's magnitude, or that hold its label."""
    changed = [name for name in first | second if not are_equal(first.get(name), second.get(name))]
    texts = {
        name: entry.tobytes() if isinstance(entry, np.ndarray) else entry for name, entry in first.items()
    }
    return changed + [name for name, text in texts.items() if RARE_LABEL in f"{name} {text}"]


@pytest.mark.parametrize("model", MODELS)
def test_canary_does_not_leak_into_a_saved_model(tmp_path, model):
    saved = [save_entries(fit_quickly(make_cohort(magnitude), model), tmp_path) for magnitude in MAGNITUDES]
    assert find_leaks(*saved) == []


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gain", "tforcing"])
def test_canary_does_not_leak_into_a_model_of_the_training_app(tmp_path, model):
    saved = []
    for magnitude in MAGNITUDES:
        make_cohort(magnitude).to_csv(tmp_path / "cohort.csv", index=False)
        arguments = ["data=table", "data.path=cohort.csv", "eval=none", f"hydra.run.dir=run{magnitude:.0f}"]
        assert run_training_app(tmp_path, *make_short_run_overrides(model), *arguments).returncode == 0
        saved.append(read_entries(tmp_path / f"run{magnitude:.0f}" / "model.ckpt"))
    assert find_leaks(*saved) == []


def make_cohort_of_every_kind(magnitude):
    """The canary is extreme in each kind of column that saves statistics, in two rules, and in time."""
    rng, frame = np.random.default_rng(0), make_panel(24, 20)
    is_canary, steps, row_count = frame["id"] == 0, frame.pop("t"), len(frame)
    hours = 3 * frame["id"] + rng.choice([2, 4, 4, 8], (24, 20)).cumsum(1).ravel()
    hours -= is_canary * magnitude * 168  # whole weeks, so that only the date changes, without rounding
    frame["t"] = pd.Timestamp("2024-05-06") + pd.to_timedelta(hours, "h")
    spike = magnitude * (is_canary & steps.between(9, 10))
    frame["curve"] = (40 * np.exp(-steps / 4) + rng.normal(9, 1, row_count) + spike).round(2)
    frame["meter"] = (rng.integers(1, 50, row_count) + 10 * spike).groupby(frame["id"]).cumsum()
    frame["rain"] = (rng.uniform(1, 9, row_count) * (rng.random(row_count) < 0.3) + spike).round(1)
    frame["debt"] = (rng.normal(0, 9, 24)[frame["id"]] - magnitude * is_canary).round(2)
    frame["a"], frame["b"] = rng.integers(100, size=row_count) + spike, rng.integers(100, size=row_count)
    frame["total"] = frame["a"] + frame["b"]
    frame["dose"] = rng.choice([10.0, 20.0, 30.0], row_count) * (spike == 0) + spike
    frame["cost"] = 1.5 * frame["dose"] + 0.25
    frame["assay"] = (
        pd.Series(rng.integers(10, 90, row_count)).astype(str).mask(spike > 0, f">{magnitude:.0f}")
    )
    frame["rare_test"] = (magnitude + rng.normal(size=row_count).round(1)) * is_canary.where(is_canary)
    return frame.astype({"rare_test": float})


@pytest.mark.parametrize("model", ["stacked", "rowwise", "flowmatch"])
def test_canary_does_not_leak_into_a_column_kind_or_a_rule(tmp_path, model):
    models = [fit_quickly(make_cohort_of_every_kind(magnitude), model) for magnitude in MAGNITUDES]
    codec = models[0].parts[0].codec
    assert {column.kind for column in codec.columns} >= {"curve", "meter", "mostly-zero", "censored"}
    assert {rule.kind for rule in codec.rules} >= {"sum", "determines"}
    assert find_leaks(*(save_entries(fitted, tmp_path) for fitted in models)) == []


def test_a_rare_variable_of_event_rows_is_not_saved(tmp_path):
    events = make_cohort(400)[["id", "t", "level"]].assign(test="sodium")
    events.loc[1:4, "test"] = RARE_LABEL
    entries = save_entries(fit_quickly(events, "linear", variable="test", value="level"), tmp_path)
    assert "sodium" in entries.values()
    assert find_leaks(entries, entries) == []


def test_an_ignored_variable_of_event_rows_may_mix_numbers_and_text():
    events = make_cohort(400).assign(note=[1, 2, "high"] * 64).drop(columns="drug").melt(["id", "t"])
    model = fit_quickly(events, "linear", variable="variable", value="value", ignore="note")
    assert model.parts[0].codec.columns_by_name["note"].kind == "ignored"


def test_inspect_does_not_print_a_rare_label(tmp_path, capsys):
    make_cohort(400).to_csv(tmp_path / "cohort.csv", index=False)
    main(["inspect", str(tmp_path / "cohort.csv")])
    output = capsys.readouterr().out
    assert "insulin" in output
    assert RARE_LABEL not in output


@pytest.mark.parametrize("model", ["stacked", "linear", "gapfill"])
def test_a_saved_imputer_reads_extremes_and_rare_labels_from_its_input(tmp_path, model):
    frame = make_cohort(400)
    frame.loc[:7, "level"] = 400 + np.arange(8.0)
    frame.loc[1:3, "drug"] = [RARE_LABEL, None, RARE_LABEL]
    frame.loc[5, ["level", "weight"]] = np.nan
    fit_quickly(frame, model).save(tmp_path / "model.ckpt")
    imputed = tsgen.load(tmp_path / "model.ckpt").impute(frame)
    assert imputed.loc[5, "level"] == pytest.approx(405, rel=0.1)
    assert (imputed.loc[2, "drug"], imputed.loc[5, "weight"]) == (RARE_LABEL, 400.3)


def test_a_column_of_one_patient_is_interpolated_and_empty_in_samples(caplog):
    frame = make_cohort(400).assign(rare_test=pd.Series({1: 10.0, 4: 16.0, 5: 30.0}))
    imputer = fit_quickly(frame, "linear")
    assert "Too few series have values in rare_test" in caplog.text
    assert imputer.impute(frame)["rare_test"][:9].tolist() == [10, 10, 12, 14, 16, 30, 30, 30, 16]
    causal = imputer.impute(frame, past_only=True)["rare_test"][:9]
    np.testing.assert_array_equal(causal, [np.nan, 10, 10, 10, 16, 30, 30, 30, np.nan])
    assert fit_quickly(frame, "rowwise").sample()["rare_test"].isna().all()


def test_impute_without_a_saved_model_learns_a_column_of_one_series():
    frame = make_panel(8, 60).assign(x=np.random.default_rng(0).normal(size=480).round(2))
    expected = (2 * frame["x"] + 100).where(frame["id"] == 0)
    imputed = tsgen.impute(frame.assign(y=expected.mask(frame["t"] % 10 == 5)), id="id", time="t")
    assert (imputed["y"] - expected)[
        frame["t"] % 10 == 5
    ].abs().mean() < 0.5  # interpolation is off by about 2


@pytest.mark.parametrize("model", ["rowwise", "flowmatch", "tforcing"])
@pytest.mark.parametrize("series_count", [2, 5, 9])
def test_samples_of_few_series_repeat_no_extreme(model, series_count):
    rng, frame = np.random.default_rng(1), make_panel(series_count, 12)
    frame["salary"] = rng.integers(30_000, 150_000, series_count)[frame["id"]]
    frame["pressure"] = rng.normal(130, 15, len(frame)).round()
    samples = fit_quickly(frame, model).sample(200)
    for name in ("salary", "pressure"):
        assert frame[name].min() < samples[name].min() < samples[name].max() < frame[name].max()


def test_samples_of_few_series_keep_zero_codes_and_a_shared_limit():
    rng, frame = np.random.default_rng(0), make_panel(3, 100)
    frame["arm"] = frame["id"] + 1
    frame["humidity"] = rng.normal(90, 12, 300).round(1).clip(max=100)
    frame["wind"] = rng.normal(3, 3, 300).round(1).clip(min=0)
    samples = fit_quickly(frame, "rowwise").sample(30)
    assert (set(samples["arm"]), samples["humidity"].max(), samples["wind"].min()) == ({1, 2, 3}, 100, 0)


@pytest.mark.parametrize(
    ("maxima", "min_group_size", "expected"),
    [
        ([*range(15), 20, 30, 40, 50, 1e6], 5, (2.5, 35)),
        ([0, 1, 2, 3, 4, 6, 9, 1e6], 2, (1.5, 7.5)),
        ([0, 1, 2, 6, 1e6], 5, (3, 3)),
        ([0, 1, 1e6], 1, (0, 1e6)),
    ],
)
def test_shared_range_excludes_the_outermost_series(maxima, min_group_size, expected):
    values = np.array(maxima, float)
    assert compute_shared_range(values, np.arange(len(values)), min_group_size) == pytest.approx(expected)
