"""Categories with too many levels for one channel each."""

import itertools
import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsgen
from tsgen.privacy.labels import get_pooled_label
from tsgen.tables.codec import Codec
from tsgen.tables.codes.fitting import group_by_prefix
from tsgen.tables.codes.history import build_history
from tsgen.tables.columns import large_category
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions
from tsgen.tables.row_index import RowIndex

KEYS = {"id": "patient", "time": "day"}
FAST = {"model": "rowwise", "overrides": ["model.rounds=0"]}
LEVEL_COUNT, LENGTH = 200, 8


def make_claims(series_count=400, seed=0):
    """Code k costs exp(sin(k)) and is followed by k + 2. Only women have the multiples of 2."""
    rng = np.random.default_rng(seed)
    weights = 1 / (np.arange(LEVEL_COUNT) + 5)
    is_female = np.arange(series_count) % 2 == 0
    codes = rng.choice(LEVEL_COUNT, (series_count, LENGTH), p=weights / weights.sum()) | ~is_female[:, None]
    for position in range(1, LENGTH):
        own = codes[np.arange(series_count), rng.integers(position, size=series_count)]
        uniforms = rng.random(series_count)
        following = codes[:, position - 1] + 2
        codes[:, position] = np.select([uniforms < 0.3, uniforms < 0.6], [own, following], codes[:, position])
    codes = codes.ravel()
    return pd.DataFrame(
        {
            "patient": np.arange(series_count).repeat(LENGTH),
            "day": rng.integers(1, 30, (series_count, LENGTH)).cumsum(1).ravel(),
            "sex": np.where(is_female, "F", "M").repeat(LENGTH),
            "icd": [f"C{code}" for code in codes],
            "description": [f"condition {code}" for code in codes],
            "cost": (50 * np.exp(np.sin(codes) + 0.2 * rng.normal(size=len(codes)))).round(2),
        }
    )


def get_numbers(table):
    return pd.to_numeric(table.icd.str[1:], errors="coerce")


def fit_codec(frame, task="sample", **options):
    return Codec.fit(from_frame(frame), TableOptions(**KEYS, **options), task)[0]


def hide_cells(frame, *names):
    is_hidden = frame.index % 11 == 5
    return frame.assign(**{name: frame[name].mask(is_hidden) for name in names}), is_hidden


@pytest.fixture(scope="module")
def claims():
    return make_claims()


@pytest.fixture(scope="module")
def shared_labels(claims):
    holder_counts = claims.groupby("icd").patient.nunique()
    return holder_counts.index[holder_counts >= 5]


@pytest.fixture(scope="module")
def model_path(claims, tmp_path_factory):
    path = tmp_path_factory.mktemp("codes") / "model.ckpt"
    tsgen.fit(claims, **KEYS, **FAST).save(path)
    return path


@pytest.fixture(scope="module")
def sample(model_path):
    return tsgen.load(model_path).sample()


def test_rare_codes_are_pooled_and_never_saved(claims, shared_labels, sample, model_path):
    assert set(sample.icd) <= {*shared_labels, "(rare)"}
    assert (sample.icd == "(rare)").mean() == pytest.approx(
        1 - claims.icd.isin(shared_labels).mean(), abs=0.03
    )
    rare, content = claims[~claims.icd.isin(shared_labels)], model_path.read_bytes()
    assert len(rare) > 100
    assert not [label for label in {*rare.icd, *rare.description} if f'"{label}"'.encode() in content]
    assert f'"{shared_labels[0]}"'.encode() in content


def test_samples_keep_frequencies_repeats_and_successors(claims, shared_labels, sample):
    real, synthetic = (table[table.icd.isin(shared_labels)] for table in (claims, sample))
    differences = real.icd.value_counts(True).sub(synthetic.icd.value_counts(True), fill_value=0)
    assert differences.abs().sum() / 2 < 0.13
    real_rate, rate = (table.duplicated(["patient", "icd"]).mean() for table in (real, synthetic))
    assert rate == pytest.approx(real_rate, abs=0.04)
    real_rate, rate = (
        (get_numbers(table).groupby(table.patient).diff() == 2)[get_numbers(table) < 25].mean()
        for table in (claims, sample)
    )
    assert real_rate > 0.2
    assert rate == pytest.approx(real_rate, abs=0.05)


def test_samples_keep_relations_with_other_columns(sample):
    numbers = get_numbers(sample).dropna().astype(int)
    sample = sample.loc[numbers.index]
    assert (sample.description == "condition " + numbers.astype(str)).all()
    assert (sample.sex[numbers % 2 == 0] == "M").mean() < 0.05
    assert (np.log(sample.cost / 50) - np.sin(numbers)).std() == pytest.approx(0.2, abs=0.04)


def test_evaluate_compares_frequencies_repeats_and_successors(claims, sample):
    claims, sample = (table[["patient", "day", "icd"]] for table in (claims, sample))
    assert "Fidelity: good" in str(tsgen.evaluate(claims, sample, **KEYS))
    shuffled = claims.assign(icd=np.random.default_rng(0).permutation(claims.icd))
    report = str(tsgen.evaluate(claims, shuffled, **KEYS))
    assert "repeats an earlier label of its series too seldom" in report
    assert "usual successor of its previous label too seldom" in report
    shifted = claims.assign(icd="C" + (get_numbers(claims) // 2 * 2).astype(str))
    assert "at other frequencies" in str(tsgen.evaluate(claims, shifted, **KEYS))


def test_imputation_beats_the_mode_and_the_last_value(claims):
    visible, is_hidden = hide_cells(claims.drop(columns="description"), "icd")
    filled = tsgen.impute(visible, **KEYS, model="linear", rules=False).icd
    baselines = visible.groupby("patient").icd.ffill(), visible.icd.fillna(visible.icd.mode()[0])
    best = max((fill == claims.icd)[is_hidden].mean() for fill in baselines)
    assert (filled == claims.icd)[is_hidden].mean() > 3 * best
    assert filled.isin(claims.icd).all()


@pytest.mark.parametrize("name", ["icd", "description"])
def test_a_code_and_its_description_fill_each_other(claims, name):
    visible, is_hidden = hide_cells(claims, name)
    filled = tsgen.fit(visible, **KEYS, model="linear").impute(visible)[name]
    is_known_elsewhere = claims[name].isin(claims[name][~is_hidden])
    assert (filled == claims[name])[is_known_elsewhere].all()
    assert filled[~is_known_elsewhere].isna().all()


def test_past_only_fills_ignore_later_rows(claims):
    visible, _ = hide_cells(claims, "icd", "description")
    model = tsgen.fit(visible, **KEYS, model="last")
    is_early = visible.day < 60
    whole, early = (model.impute(table, past_only=True).icd for table in (visible, visible[is_early]))
    assert early.notna().sum() > visible.icd[is_early].notna().sum()
    assert whole[is_early].equals(early)


def test_a_static_code_keeps_its_relations_and_can_be_given():
    rng = np.random.default_rng(0)
    areas = rng.integers(80, size=1000).repeat(2)
    frame = pd.DataFrame({"patient": np.arange(2000) // 2, "day": np.arange(2000) % 2, "zip": 10_000 + areas})
    frame["income"] = (50 + 10 * np.sin(areas) + rng.normal(size=1000).repeat(2)).round(1)
    frame["spend"] = (np.cos(areas) + 0.3 * rng.normal(size=2000)).round(2)
    model = tsgen.fit(frame, **KEYS, **FAST)
    sample = model.sample(300).query("zip > 0")
    assert sample.groupby("patient").zip.nunique().max() == 1
    assert sample.income.corr(np.sin(sample.zip - 10_000)) > 0.95
    assert sample.spend.corr(np.cos(sample.zip - 10_000)) > 0.8
    sample = model.sample(40, given={"zip": 10_003})
    assert set(sample.zip) == {10_003}
    assert sample.income.mean() == pytest.approx(50 + 10 * np.sin(3), abs=1.5)
    assert sample.spend.mean() == pytest.approx(np.cos(3), abs=0.3)
    with pytest.raises(tsgen.TsgenError, match="one of 80 codes"):
        model.sample(given={"zip": 5})


@pytest.mark.parametrize("visit_count", [1, 2])
def test_codes_that_are_unique_in_a_series_or_a_visit_stay_so(visit_count):
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, 101)
    visits = [rng.choice(100, 6, replace=False, p=weights / weights.sum()) for _ in range(200)]
    indices, scope = np.arange(1200), ["patient", "day"][:visit_count]
    frame = pd.DataFrame({"patient": indices // (6 * visit_count), "product_id": np.concatenate(visits)})
    frame["day"] = indices % 6 if visit_count == 1 else indices // 6 % 2
    sample = tsgen.fit(frame, **KEYS, **FAST).sample().query("product_id >= 0")
    assert not sample.duplicated([*scope, "product_id"]).any()
    assert sample.duplicated(["patient", "product_id"]).any() == (visit_count == 2)


def test_a_code_determines_a_price_and_a_cell_that_does_not_apply(claims):
    rng, numbers = np.random.default_rng(0), get_numbers(claims)
    frame = claims[["patient", "day", "icd"]].assign(
        price=numbers * 0.25 + 1, count=rng.integers(1, 6, len(claims))
    )
    frame["total"] = frame.price * frame["count"]
    frame["dose"] = np.where(numbers % 3 == 0, np.nan, rng.normal(10, 1, len(frame)).round(1))
    sample = tsgen.fit(frame, **KEYS, **FAST).sample(100).query("icd != '(rare)'")
    assert (sample.price == get_numbers(sample) * 0.25 + 1).all()
    assert np.allclose(sample.total, sample.price * sample["count"])
    assert (sample.dose.isna() == (get_numbers(sample) % 3 == 0)).mean() > 0.98
    model, is_inapplicable = tsgen.fit(frame, **KEYS, model="linear"), frame.dose.isna() & (numbers < 30)
    assert model.impute(frame).dose[is_inapplicable].isna().all()
    assert model.impute(frame, fill_all=True).dose[is_inapplicable].notna().all()


def test_a_code_depends_on_the_events_of_another_linked_table(claims, tmp_path):
    rng = np.random.default_rng(0)
    drugs = claims[["patient", "day"]].assign(
        day=claims.day + 0.5, drug="D" + get_numbers(claims).astype(str)
    )
    tables = {
        "patients": claims[["patient", "sex"]].drop_duplicates(),
        "diagnoses": claims[["patient", "day", "icd"]],
        "drugs": drugs[rng.random(len(drugs)) < 0.5],
    }
    tsgen.fit(tables, **KEYS, **FAST).save(tmp_path / "model.ckpt")
    sample = tsgen.load(tmp_path / "model.ckpt").sample()
    assert sample["diagnoses"].icd.notna().all()
    events = (sample[name].astype({"day": float}).sort_values("day") for name in ("drugs", "diagnoses"))
    joined = pd.merge_asof(*events, on="day", by="patient").dropna()
    assert (joined.drug.str[1:] == joined.icd.str[1:]).mean() > 0.6


def test_a_prefix_is_used_only_where_it_helps():
    rng = np.random.default_rng(0)
    chapters, numbers = rng.integers(10, size=400).repeat(5), rng.integers(30, size=2000)
    frame = pd.DataFrame({"patient": np.arange(2000) // 5, "day": np.arange(2000) % 5})
    for labels, is_used in (
        (zip(chapters, numbers, strict=True), True),
        (zip(numbers % 10, numbers // 10 * 10 + chapters, strict=True), False),
    ):
        codec = fit_codec(frame.assign(icd=[f"{chr(65 + a)}{b}" for a, b in labels]))
        repeats = codec.columns_by_name["icd"].model.mixture.repeats
        assert any(component.depth == 1 for component in repeats) == is_used


@pytest.mark.parametrize(
    ("name", "format_cell", "options", "kind"),
    [
        ("merchant_id", lambda k: 7 * k, {}, "category"),
        ("ICD9_CODE", lambda k: 100 + k / 10, {}, "category"),
        ("reason", lambda k: f"V{k + 10}.1" if k % 9 == 0 else f"{100 + k / 10}", {}, "category"),
        ("x", lambda k: 7 * k, {"kinds": {"x": "category"}}, "category"),
        ("x", lambda k: 7 * k, {}, "number"),
        ("cd4", lambda k: 7 * k, {}, "number"),
        ("days_since_diagnosis", lambda k: 7 * k, {}, "number"),
        ("product_1", lambda k: 7 * k, {}, "number"),
        ("merchant_id", lambda k: 7 * k, {"kinds": {"merchant_id": "number"}}, "number"),
        ("contact_email", lambda k: f"user{k}@example.org", {}, "text"),
    ],
)
def test_detection(claims, name, format_cell, options, kind):
    frame = claims[["patient", "day", "cost"]].assign(**{name: get_numbers(claims).map(format_cell)})
    assert fit_codec(frame, "compare", **options).columns_by_name[name].kind == kind


def test_a_declared_rule_may_name_up_to_256_labels(claims):
    codec = fit_codec(claims, "compare", rules="icd -> description")
    assert [rule.column_names for rule in codec.rules] == [["icd", "description"]]


def test_free_text_is_left_out_with_a_warning(claims, caplog):
    frame = claims[["patient", "day", "cost"]].head(160)
    with caplog.at_level(logging.WARNING, "tsgen"):
        sample = tsgen.fit(
            frame.assign(note="seen in room " + frame.index.astype(str)), **KEYS, **FAST
        ).sample(2)
    assert sample.note.isna().all()
    assert "Samples leave note empty" in caplog.text


def test_levels_beyond_the_limit_are_pooled(claims, monkeypatch, caplog):
    monkeypatch.setattr(large_category, "MAX_LEVELS", 70)
    with caplog.at_level(logging.WARNING, "tsgen"):
        levels = fit_codec(claims, "compare").columns_by_name["icd"].levels
    assert "the limit is 70" in caplog.text
    assert len(levels) == 70
    assert set(claims.icd.value_counts().index[:50]) < set(levels.values())


def test_one_patient_changes_no_saved_number_by_the_size_of_an_outlier(claims):
    dumps = []
    for cost in (400.0, 450.0):
        frame = claims.assign(cost=claims.cost.mask(claims.index == 3, cost))
        dumps.append(fit_codec(frame).columns_by_name["icd"].model_dump_json())
    assert dumps[0] == dumps[1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["a", "(rare)"], "((rare))"), ([3, -4], -5), (["007", "12"], "-1"), ([], "(rare)")],
)
def test_the_pooled_label_is_no_real_label(labels, expected):
    assert get_pooled_label(labels) == expected


def test_prefix_groups_are_contiguous_and_leave_the_pooled_level_alone():
    groupings = group_by_prefix(["".join(key) for key in itertools.product("abc", "01")])
    assert groupings.tolist() == [[0] * 7, [0, 0, 1, 1, 2, 2, 3], list(range(7))]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=4),
    st.integers(1, 7),
    st.booleans(),
)
def test_window_counts_equal_those_of_a_loop(series, window, is_causal):
    codes, offsets = np.concatenate(series), np.cumsum([0, *map(len, series)])
    indices = np.arange(len(codes))
    rows = RowIndex(indices, offsets, pd.Series(indices), indices * 1.0)
    history = build_history(rows, indices, codes, indices, 1.0, is_causal)
    expected = [
        (cells[max(i - window, 0) : i] + cells[i + 1 : i + 1 + window * (not is_causal)]).count(code)
        for cells in series
        for i, code in enumerate(cells)
    ]
    assert history.count_matches(codes, window).tolist() == expected
