"""No name, address or other rare value leaks into a saved model, sample, report or log."""

import logging
import zipfile

import numpy as np
import pandas as pd
import pytest
from table_support import fit_and_impute, fit_generator, infer_kinds, make_panel, nan

from tsgen.cli import main


def make_person_frame(series_count=20, length=6):
    frame = make_panel(series_count, length)
    frame["who"] = [f"Secret Person{n}" for n in frame["id"]]
    frame["contact"] = [f"secret{n}@example.org" for n in frame["id"]]
    frame["number"] = 4_155_550_000 + 7919 * frame["id"]
    return frame.assign(x=np.random.default_rng(0).normal(size=len(frame)).round(2))


def append_to_names(frame, row_mask, suffix):
    return frame.assign(who=frame["who"].mask(row_mask, frame["who"] + suffix))


CASES = {
    "one is mistyped": lambda f: append_to_names(f, f.index == 2, "x"),
    "all change once": lambda f: append_to_names(f, f["t"] >= 3, " Married"),
    "one alternates": lambda f: append_to_names(f, (f["id"] == 0) & (f["t"] % 2 == 0), "x"),
    "each has two stays": lambda f: f.assign(id=f["id"] * 2 + f["t"] // 3, t=f["t"] % 3),
    "the category type": lambda f: f.astype({"who": "category", "contact": "category", "number": "category"}),
    "given once": lambda f: f.assign(who=f["who"].where(f["t"] == 0)),
    "beside a common value": lambda f: f.assign(who=f["who"].where(f["id"] < 4, "nobody")),
    "one person": lambda f: make_person_frame(1, 40),
    "one person, mistyped": lambda f: append_to_names(make_person_frame(1, 40), np.arange(40) == 7, "x"),
    "two people": lambda f: make_person_frame(2, 20),
    "a note in some rows": lambda f: f.assign(who=f["who"].where(f.index % 7 == 0)),
    "event rows": lambda f: f.melt(["id", "t"]),
}


@pytest.mark.parametrize("case", CASES)
def test_identifiers_do_not_leak(tmp_path, caplog, capsys, case):
    caplog.set_level(logging.INFO, "tsgen")
    options = {"variable": "variable", "value": "value"} if case == "event rows" else {}
    model = fit_generator(CASES[case](make_person_frame()), id="id", **options)
    model.save(tmp_path / "model.ckpt")
    main(["inspect", str(tmp_path / "model.ckpt")])
    with zipfile.ZipFile(tmp_path / "model.ckpt") as archive:
        stored = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"").decode("latin-1")
    assert '"columns"' in stored
    samples = model.sample(30)
    for text in (
        stored,
        samples.to_csv(),
        repr(samples.dtypes.tolist()),
        caplog.text,
        capsys.readouterr().out,
    ):
        assert "secret" not in text.lower()
        assert "415555" not in text


def test_samples_get_one_placeholder_per_series():
    samples = fit_generator(make_person_frame()).sample(12)
    assert samples.groupby("id")[["who", "contact", "number"]].nunique().eq(1).all().all()
    assert samples[["who", "contact", "number"]].nunique().tolist() == [12] * 3


def test_declared_categorical_column_keeps_its_labels():
    assert set(fit_generator(make_person_frame(4, 20), categorical="who").sample(40)["who"]) == set(
        make_person_frame(4)["who"]
    )


def test_shared_and_recurring_labels_are_kept():
    frame = make_panel(12, 10).assign(x=0.5)
    frame["ward"] = np.where(frame["id"] < 6, "east", "west")
    frame["status"] = np.where((frame["id"] == 0) & frame["t"].between(3, 6), "alarm", "normal")
    samples = fit_generator(frame).sample(200)
    assert (set(samples["ward"]), infer_kinds(frame)["status"]) == ({"east", "west"}, "category")
    machine = pd.DataFrame({"x": np.arange(30) % 7, "mode": ["idle"] * 20 + ["busy"] * 10})
    assert set(fit_generator(machine).sample(20)["mode"]) == {"idle", "busy"}


def test_static_value_is_copied_even_if_rare_or_extreme():
    complete = make_person_frame().assign(
        diagnosis=["Huntington"] * 6 + ["asthma"] * 114, weight=lambda f: 70.5 + f["id"]
    )
    complete.loc[complete["id"] == 3, "weight"] = 7000.5
    incomplete = complete.assign(
        **complete[["who", "number", "diagnosis", "weight"]].where(complete["t"] == 0, nan)
    )
    pd.testing.assert_frame_equal(fit_and_impute(incomplete), complete, check_dtype=False)


def test_unknown_label_is_propagated_within_its_series():
    frame = make_panel(12, 6).assign(
        x=0.5, state=["a", "b"] * 33 + ["rare", None, None, "rare", "rare", None]
    )
    assert fit_and_impute(frame)["state"].tail(6).tolist() == ["rare"] * 6


@pytest.mark.parametrize("past_only", [False, True])
def test_static_value_is_copied_even_if_it_resembles_a_sentinel(past_only):
    expected = make_person_frame(12, 4).assign(
        fee=lambda f: np.where(f["id"] == 2, 999.0, 5 + 7 * (f["id"] % 2))
    )
    incomplete = expected.assign(fee=expected["fee"].mask(expected["t"] == 2))
    assert (
        fit_and_impute(incomplete, how={"past_only": past_only})["fee"].tolist() == expected["fee"].tolist()
    )
