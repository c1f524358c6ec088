"""How often each kind is detected on simulated columns, and how often a kind changes when cells are hidden."""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tsgen import TsgenError
from tsgen.tables.codec import Codec
from tsgen.tables.io.files import read_tables
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

COLUMN_COUNT, SEED_COUNT, HIDDEN_FRACTION = 100, 3, 0.1
rng = np.random.default_rng(0)


def simulate_noise(row_count, autocorrelation):
    innovations = rng.normal(size=(row_count + 200, COLUMN_COUNT)) * np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations, axis=0)[200:]


def simulate_walk(row_count):
    return 100 * np.exp(0.015 * simulate_noise(row_count, 0).cumsum(0))


# description: (column name, kind to count, simulator)
SIMULATIONS = {
    "exponential consumption": ("x", "meter", lambda n: rng.exponential(size=(n, COLUMN_COUNT)).cumsum(0)),
    "steady consumption": ("x", "meter", lambda n: (5 + simulate_noise(n, 0).clip(-3, 3)).cumsum(0)),
    "smooth growth": ("x", "meter", lambda n: 500 + (5 + simulate_noise(n, 0.9).clip(-3, 3)).cumsum(0)),
    "random walk named price": ("price", "price", simulate_walk),
    "random walk": ("x", "price", simulate_walk),
    "mean-reverting, 0.9": ("x", "price", lambda n: 100 + 10 * simulate_noise(n, 0.9)),
    "body temperature, 0.98": ("x", "price", lambda n: 37 + 0.2 * simulate_noise(n, 0.98)),
}


def infer_kinds(table, options):
    codec = Codec.fit(table, options, "fill")[0]
    return codec.options, {c.name: (c.kind, c.static) for c in codec.columns if c.kind != "key"}


def print_detection_rates():
    for description, (name, kind, simulate) in SIMULATIONS.items():
        rates = []
        for row_count in (90, 300, 1000):
            frame = (
                pd.DataFrame(simulate(row_count).round(2)).add_prefix(f"{name}_").assign(t=range(row_count))
            )
            kinds = infer_kinds(from_frame(frame), TableOptions(time="t", rules=False))[1]
            rates.append(f"{np.mean([found == kind for found, _ in kinds.values()]):.0%} of {row_count} rows")
        print(f"{description}: {kind} in {', '.join(rates)}")


def print_stability():
    changes, trial_count = [], 0
    for path in sorted(Path(os.environ["TSGEN_DATA"], "tables").glob("*.csv.gz")):
        table = read_tables([path])
        try:
            options, expected = infer_kinds(table, TableOptions(rules=False))
        except TsgenError:
            continue
        names = [name for name in table.frame if name in expected]
        for _ in range(SEED_COUNT):
            hidden = table.frame[names].mask(rng.random((len(table.frame), len(names))) < HIDDEN_FRACTION, "")
            kinds = infer_kinds(table.with_frame(table.frame.assign(**hidden)), options)[1]
            changes += [f"{path.name}: {name}" for name in expected if kinds[name] != expected[name]]
            trial_count += len(expected)
    print(f"real tables with a tenth of the cells hidden: {len(changes)} of {trial_count} kinds change")
    print(*changes, sep="\n", end="\n" * bool(changes))


if __name__ == "__main__":
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    print_detection_rates()
    print_stability()
