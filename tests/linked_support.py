"""A small clinical database, for the tests of linked tables."""

import numpy as np
import pandas as pd

QUICK_GENERATOR = {"model": "rowwise", "overrides": ["model.rounds=0"]}
START = pd.Timestamp("2020-01-01")


def make_clinic(patient_count=80, seed=0):
    """Sodium follows the age, a fifth of the patients have no events, and no event follows a death."""
    rng = np.random.default_rng(seed)
    ids = np.arange(patient_count) + 1
    age, end_days = rng.integers(20, 90, patient_count), rng.integers(100, 900, patient_count)
    died = pd.Series(START + pd.to_timedelta(end_days, "D")).where(rng.random(patient_count) < 0.5)
    patients = pd.DataFrame(
        {"id": ids, "age": age, "sex": rng.choice(["f", "m"], patient_count), "died": died}
    )

    def draw_events(rate):
        subjects = np.repeat(np.arange(patient_count), rng.poisson(rate, patient_count) * (ids % 5 > 0))
        return subjects, START + pd.to_timedelta(rng.integers(0, end_days[subjects]), "D")

    subjects, dates = draw_events(3)
    dates += pd.to_timedelta(rng.integers(8 * 60, 17 * 60, len(dates)), "min")
    readings = {"sodium": 120 + 0.4 * age[subjects], "glucose": np.full(len(dates), 6.0)}
    labs = pd.concat(
        pd.DataFrame(
            {"id": ids[subjects], "date": dates, "test": test, "value": mean, "unit": f"{test[0]}/l"}
        )
        for test, mean in readings.items()
    ).sample(frac=0.9, random_state=0, ignore_index=True)
    labs["value"] = (labs["value"] + rng.normal(0, 0.5, len(labs))).round(1)
    subjects, dates = draw_events(2)
    visits = pd.DataFrame({"visit_id": 500 + np.arange(len(dates)), "id": ids[subjects], "date": dates})
    visits["ward"] = pd.Categorical(rng.choice(["north", "south", "east"], len(visits)))
    visits["value"] = rng.integers(1, 90, len(visits)).astype("int32")
    subjects = draw_events(1)[0]
    allergies = pd.DataFrame({"id": ids[subjects], "allergen": rng.choice(["nut", "dust"], len(subjects))})
    surveys = pd.DataFrame({"id": ids[::2], "score": rng.normal(50, 9, len(ids[::2])).round(1)})
    return {"labs": labs, "patients": patients, "visits": visits, "allergies": allergies, "surveys": surveys}


def select_tables(tables, *names):
    return {name: tables[name] for name in names}
