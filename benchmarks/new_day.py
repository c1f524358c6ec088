"""Time the imputation of one new day of 1,000 hourly meters, with a saved model and their history.

python benchmarks/new_day.py [DAYS_OF_HISTORY ...]
"""

import sys
import time

import numpy as np
import pandas as pd

import tsgen

METER_COUNT, TRAINING_METER_COUNT, DAY_COUNT = 1000, 20, 41

rng, times = np.random.default_rng(0), pd.date_range("2025", periods=24 * DAY_COUNT, freq="h")
names = [f"m{index:03}" for index in range(METER_COUNT)]
table = pd.MultiIndex.from_product([names, times], names=["meter", "time"]).to_frame(index=False)
profile = (1 + 0.5 * np.sin(table["time"].dt.hour * np.pi / 12)) * (
    1 - 0.2 * (table["time"].dt.day_of_week >= 5)
)
truth = (
    10 ** rng.uniform(1, 3, METER_COUNT).repeat(len(times)) * profile * rng.normal(1, 0.05, len(table))
).round(1)
is_new = table["time"] >= times[-24]
is_dead = is_new & (table.index // len(times) % 50 == 0)
table["kwh"] = truth.mask(is_dead | (rng.random(len(table)) < 0.05))
model = tsgen.fit(
    table[~is_new & table["meter"].isin(names[:TRAINING_METER_COUNT])], model="stacked", id="meter"
)
for day_count in map(int, sys.argv[1:] or [7, 40]):
    history, day = table[~is_new & (table["time"] >= times[-24 * (day_count + 1)])], table[is_new]
    start = time.process_time()
    filled = model.impute(day, history=history)
    seconds, error = time.process_time() - start, (filled["kwh"] / truth - 1)[is_dead].abs().mean()
    print(f"{day_count} days of history: {seconds:.2f} s, and an error of {error:.1%} at dead meters")
