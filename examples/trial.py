"""Write trial.csv, a generated trial in which patients with high scores drop out. The true effect at week 16 is -3."""

import numpy as np
import pandas as pd

if __name__ == "__main__":
    rng, size, weeks = np.random.default_rng(0), 300, np.arange(0, 20, 4)
    is_treated, age = np.arange(size) % 2, rng.integers(30, 80, size)
    slopes = rng.normal(-0.25, 0.25, size) - 3 / 16 * is_treated
    scores = rng.normal(30 + age / 10, 5)[:, None] + np.outer(slopes, weeks) + rng.normal(0, 2.5, (size, 5))
    has_left = np.maximum.accumulate(rng.random((size, 4)) < np.where(scores[:, :4] > 35, 0.15, 0.05), axis=1)
    scores[:, 1:][has_left] = np.nan
    patients = pd.DataFrame(
        {"patient": range(size), "arm": np.where(is_treated, "drug", "control"), "age": age}
    )
    patients["age"] = patients["age"].mask(rng.random(size) < 0.1)
    table = patients.merge(pd.DataFrame({"week": weeks}), how="cross").assign(score=scores.ravel().round(1))
    table.convert_dtypes().to_csv("trial.csv", index=False)
