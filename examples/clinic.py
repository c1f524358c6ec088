"""Write a made-up clinical database to clinic/, and more patients of the same kind to clinic_holdout/."""

from pathlib import Path

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def make_database(ids):
    """Diabetes follows age and raises later HbA1c results. Both raise mortality, and no event follows a death."""
    count, start = len(ids), pd.Timestamp("2015-01-01")
    age, entry_day = rng.integers(30, 90, count), rng.integers(0, 700, count)
    onset_day = entry_day + rng.exponential(150_000 / age).astype(int)
    death_day = (
        entry_day + 1 + rng.exponential(9000 * np.exp((60 - age) / 25 - (onset_day < 2500))).astype(int)
    )
    end_day = np.minimum(death_day, 2500)

    def convert_to_dates(days):
        return pd.Series(start + pd.to_timedelta(days, "D"))

    def draw_events(yearly_rate):
        patients = np.repeat(np.arange(count), rng.poisson(yearly_rate * (end_day - entry_day) / 365))
        return patients, rng.integers(entry_day[patients], end_day[patients])

    patients = pd.DataFrame({"patient": ids, "name": [f"Patient No. {number}" for number in ids], "age": age})
    patients["sex"] = rng.choice(["f", "m"], count)
    patients["enrolled"] = convert_to_dates(entry_day)
    patients["died"] = convert_to_dates(death_day).where(death_day < 2500)

    rows, days = draw_events(rng.gamma(1, 0.7, count))
    means = {"hba1c": 36 + 18 * (days > onset_day[rows]), "creatinine": 50 + 0.6 * age[rows]}
    labs = pd.concat(
        pd.DataFrame({"patient": ids[rows], "date": convert_to_dates(days), "test": test, "value": mean})
        for test, mean in means.items()
    ).sample(frac=0.85, random_state=0)
    labs["value"] = (labs["value"] * rng.lognormal(0, 0.08, len(labs))).round(1)
    labs["value"] = labs["value"].mask(rng.random(len(labs)) < 0.03)

    (rows, days), diabetics = draw_events(0.2), np.flatnonzero(onset_day < end_day)
    codes = [*rng.choice(["I10", "J06.9", "M54.5", "N39.0"], len(rows)), *["E11.9"] * len(diabetics)]
    dates = convert_to_dates(np.r_[days, onset_day[diabetics]])
    diagnoses = pd.DataFrame({"patient": ids[np.r_[rows, diabetics]], "date": dates, "code": codes})
    diagnoses.insert(0, "diagnosis_id", 100 * ids[0] + np.arange(len(diagnoses)))
    events = {"labs": labs, "diagnoses": diagnoses}
    return {
        "patients": patients,
        **{name: table.sort_values(["patient", "date"]) for name, table in events.items()},
    }


if __name__ == "__main__":
    for directory, ids in {
        Path("clinic"): np.arange(1, 601),
        Path("clinic_holdout"): np.arange(601, 901),
    }.items():
        directory.mkdir(exist_ok=True)
        for name, table in make_database(ids).items():
            table.to_csv(directory / f"{name}.csv", index=False)
