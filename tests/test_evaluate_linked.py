"""`evaluate` on linked tables, and on subjects without events."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import tsgen
from tsgen.cli import main


def make_database(seed, count=250, response=8.0):
    """Return patients, whose labs rise with age and by `response` after a diagnosis, and their untimed allergies."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"p{seed}x{index}" for index in range(count)])
    age, follow_up = rng.normal(60, 10, count).round(1), rng.integers(300, 3000, count)

    def draw_events(counts):
        subjects = np.repeat(np.arange(count), counts)
        return subjects, (rng.random(len(subjects)) * follow_up[subjects]).round()

    diagnosed, onsets = draw_events(rng.poisson(1.2, count))
    first_onsets = pd.Series(onsets).groupby(diagnosed).min().reindex(range(count)).to_numpy()
    tested, days = draw_events(rng.poisson(6, count))
    glucose = age[tested] + response * (days > first_onsets[tested]) + rng.normal(0, 8, len(tested))
    allergic = draw_events(rng.poisson(1, count))[0]
    return {
        "patients": pd.DataFrame({"id": ids, "age": age, "follow_up": follow_up}),
        "diagnoses": pd.DataFrame({"id": ids[diagnosed], "day": onsets}),
        "labs": pd.DataFrame({"id": ids[tested], "day": days, "glucose": glucose.round(2)}),
        "allergies": pd.DataFrame({"id": ids[allergic], "agent": rng.choice(["nut", "egg"], len(allergic))}),
    }


REAL, OTHER = make_database(0), make_database(1)


def evaluate_database(synthetic=OTHER, **options):
    return tsgen.evaluate(REAL, synthetic, id="id", time="day", **options)


def get_texts(evaluation, check):
    return "\n".join(evaluation.findings.query("check == @check")["text"])


def test_independent_database_passes_with_the_regression_of_its_join(tmp_path):
    evaluation = evaluate_database(holdout=make_database(2), analysis="glucose ~ age", target="age")
    assert evaluation.findings.empty and evaluation.passes("good")
    headings = [line.split(":")[0] for line in str(evaluation).splitlines()[:6]]
    assert headings == [
        "Fidelity",
        "Usefulness",
        "Copying",
        "Membership",
        "Attribute inference",
        "Singling out",
    ]
    assert evaluation.to_dict()["usefulness"]["gain_kept"] > 0.8  # age is predictable only from the labs
    for role, tables in (("real", REAL), ("synthetic", OTHER)):
        expected = smf.ols("glucose ~ age", tables["labs"].merge(tables["patients"])).fit().params
        assert evaluation.analysis[role].to_numpy() == pytest.approx(expected.to_numpy())
    evaluation.save(tmp_path / "report.html")
    assert "<h3><code>labs</code></h3>" in (tmp_path / "report.html").read_text()


def test_shuffled_ids_break_relations_and_follow_up():
    ids = OTHER["patients"]["id"]
    shuffled = OTHER["labs"]["id"].map(dict(zip(ids, np.roll(ids, 1), strict=True)))
    evaluation = evaluate_database(
        OTHER | {"labs": OTHER["labs"].assign(id=shuffled)}, rules="day <= follow_up"
    )
    assert "relations between `labs` and `patients` differ" in get_texts(evaluation, "relation")
    assert "`labs.day` is never after `patients.follow_up` is broken" in get_texts(evaluation, "rule")
    assert "`day` is never after `follow_up` is broken" in get_texts(evaluation, "rule")


def test_lost_response_to_an_earlier_event_is_a_finding():
    text = get_texts(evaluate_database(make_database(1, response=0)), "relation")
    assert "`glucose` in `labs` after a subject's first row of `diagnoses` is too low" in text


def test_invalid_keys_and_wrong_counts_are_findings():
    patients, labs = OTHER["patients"], OTHER["labs"]
    evaluation = evaluate_database(
        OTHER
        | {
            "patients": pd.concat([patients, patients[:2]]),
            "labs": labs.assign(id=labs["id"].mask(labs.index < 3, "nobody"))[::2],
            "allergies": OTHER["allergies"][:0],
        }
    )
    assert evaluation.fidelity == "poor"
    assert "in `labs`, the key `id` is not in `patients` in 2 rows" in get_texts(evaluation, "key")
    assert "in `patients`, the key `id` is a duplicate in 2 rows" in get_texts(evaluation, "key")
    assert "in `labs`, the number of rows of a subject who has any is too low" in get_texts(
        evaluation, "timing"
    )
    assert "in `allergies`, too many subjects have no events" in get_texts(evaluation, "timing")


def test_copied_subjects_are_listed_by_their_synthetic_ids():
    new_ids = {f"p0x{index}": f"new{index}" for index in range(3, 13)}
    copies = {name: table.assign(id=table["id"].map(new_ids)).dropna() for name, table in REAL.items()}
    evaluation = evaluate_database({name: pd.concat([OTHER[name], copies[name]]) for name in REAL})
    assert evaluation.copying == "found" and set(evaluation.copies) == set(new_ids.values())
    assert "10 subjects copy a whole real subject" in get_texts(evaluation, "copy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synthetic": {"patients": OTHER["patients"]}}, "Pass the same tables"),
        ({"synthetic": OTHER["labs"]}, "all linked"),
        ({"analysis": "glucose ~ agent"}, "must take its rows from one table"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    with pytest.raises(tsgen.TsgenError, match=message):
        evaluate_database(**options)


def test_single_table_that_lost_its_subjects_without_events_is_not_good():
    real, other = (
        tables["patients"].merge(tables["diagnoses"], how="left").assign(cost=lambda t: t.day % 7)
        for tables in (REAL, OTHER)
    )
    assert tsgen.evaluate(real, other, id="id", time="day").findings.empty
    evaluation = tsgen.evaluate(real, other.dropna(), id="id", time="day")
    finding = evaluation.findings.iloc[0]
    assert "too few subjects have no events" in finding["text"]
    assert (finding["real"], finding["synthetic"]) == (real["day"].isna().sum() / 250, 0)


def test_command_reads_directories_and_named_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for directory, tables in (("real", REAL), ("synthetic", OTHER)):
        (tmp_path / directory).mkdir()
        for name in ("patients", "labs"):
            tables[name].to_parquet(f"{directory}/{name}.parquet")
    options = ["--time", "labs=day", "--out", "report.html", "--require", "good"]
    main(["evaluate", "real", "synthetic", *options])
    expected = capsys.readouterr().out
    assert "Rows of `labs` for each subject" in expected
    main(
        [
            "evaluate",
            "--table",
            "labs=real/labs.parquet",
            "patients=real/patients.parquet",
            "synthetic",
            *options,
        ]
    )
    assert capsys.readouterr().out == expected
