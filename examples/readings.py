"""Write readings.csv: three weeks of made-up hourly readings from one room, with gaps."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
times = pd.date_range("2025-03-03 08:00", periods=21 * 24, freq="h")
at_work = (times.day_of_week < 5) & (times.hour >= 8) & (times.hour < 18)
people = rng.poisson(6 * at_work)
frame = pd.DataFrame(
    {
        "time": times.strftime("%Y-%m-%d %H:%M"),
        "temp": (
            19 + 0.25 * people + np.sin(2 * np.pi * (times.hour - 9) / 24) + rng.normal(0, 0.1, len(times))
        ).round(1),
        "co2": pd.array(np.rint(420 + 55 * people + rng.normal(0, 10, len(times))), "Int64"),
        "fan": np.where(people > 4, "on", "off"),
    }
)
gaps = rng.random(frame.shape) < 0.08
gaps[:, 0] = False
gaps[:4, 1:] = [[0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0]]
frame.mask(gaps).to_csv("readings.csv", index=False)
