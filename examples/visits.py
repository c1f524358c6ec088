"""Write visits.csv, a made-up cohort with irregular visits, and unseen.csv, more patients of the same kind."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def patient(number):
    age, outcome = rng.integers(30, 90), int(rng.random() < 0.3)
    days = rng.integers(1, 15, rng.integers(6, 13)).cumsum()
    illness = rng.normal(0, 0.4, len(days)).cumsum() + outcome * days / 30
    readings = {
        "pulse": (72 + 5 * illness + rng.normal(0, 2, len(days))).round(),
        "crp": np.exp(1 + 0.5 * illness + rng.normal(0, 0.2, len(days))).round(1),
    }
    readings = pd.DataFrame(readings).mask(rng.random((len(days), 2)) < 0.15)
    return pd.DataFrame({"patient": number, "day": days, "age": age, "outcome": outcome, **readings})


if __name__ == "__main__":
    for name, numbers in {"visits.csv": range(400), "unseen.csv": range(400, 500)}.items():
        pd.concat(map(patient, numbers)).convert_dtypes().to_csv(name, index=False)
