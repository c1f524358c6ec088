"""Measure the false positive rate of rule detection on random tables, and its run time.

python benchmarks/rules.py [false] [time]
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions
from tsgen.tables.rules.ruleset import find_rules

SHAPES = [(1, 60), (1, 1000), (5, 100), (40, 10), (300, 4)]  # series, rows per series
TABLE_COUNT = 300


def make_random_table(rng, series_count, length, columns):
    """Return independent columns of many kinds, some autocorrelated, trending or daily, with 10% missing cells."""
    series_index, steps = np.arange(series_count).repeat(length), np.tile(np.arange(length), series_count)
    frame = {"id": series_index, "time": pd.Timestamp("2024") + pd.to_timedelta(steps, "h")}
    for index in range(columns):
        autocorrelation = rng.choice([0, 0.5, 0.9, 0.99])
        noise = lfilter(
            [(1 - autocorrelation**2) ** 0.5],
            [1, -autocorrelation],
            rng.normal(size=(series_count, length + 300)),
        )[:, 300:].ravel()
        transforms = [
            lambda x: (x * rng.uniform(0.5, 3) + rng.uniform(0, 20)).round(2),
            lambda x: (x + rng.normal() * 5 * steps / length + rng.uniform(0, 20)).round(2),
            lambda x: (x + 2 * np.sin(steps * np.pi / 12 + rng.uniform(0, 7)) + rng.uniform(0, 20)).round(1),
            lambda x: rng.poisson(np.exp(x / 2 + rng.normal())),
            lambda x: (x - rng.uniform(0, 1.5)).clip(min=0).round(1),
            lambda x: (x > rng.uniform(0, 2)).astype(int),
            lambda x: np.array(list("abcd"))[np.digitize(x, [-1, 0, 1])],
            lambda _: rng.integers(rng.integers(2, 30), size=series_count)[series_index],
        ]
        frame[f"c{index}"] = pd.Series(transforms[index % len(transforms)](noise)).mask(
            rng.random(len(noise)) < 0.1
        )
    return pd.DataFrame(frame)


def add_outages(rng, frame):
    """Empty groups of columns for long spans: in one series, in all series at once, or for whole series."""
    steps, series_index = frame.groupby("id").cumcount(), frame["id"]
    for _ in range(8):
        names = rng.choice(frame.columns[2:], rng.integers(1, 6), replace=False)
        start = rng.integers(steps.max() + 1)
        in_span = steps.between(start, start + rng.uniform(0.05, 0.5) * steps.max())
        is_affected = series_index.isin(np.flatnonzero(rng.random(series_index.max() + 1) < 0.3))
        rows = [in_span, in_span & is_affected, is_affected & (series_index > 0)][rng.integers(3)]
        frame[names] = frame[names].mask(rows, axis=0)
    return frame


def count_false_rules():
    for has_outages in (False, True):
        rule_count = gap_count = 0
        for seed in range(TABLE_COUNT):
            rng = np.random.default_rng([seed, has_outages])
            frame = make_random_table(rng, *SHAPES[seed % len(SHAPES)], 16)
            frame = add_outages(rng, frame) if has_outages else frame
            codec = Codec.fit(from_frame(frame), TableOptions(id="id", time="time"), "fill")[0]
            rule_count += bool(codec.rules)
            gap_count += any(rule.kind in ("empty", "optional") for rule in codec.rules)
            for rule in codec.rules:
                print(f"table {seed}: {rule.format_text(codec.columns_by_name)}", file=sys.stderr)
        print(
            f"{'With' if has_outages else 'Without'} outages, {rule_count} of {TABLE_COUNT} random tables of 16 columns "
            f"are given a rule, and {gap_count} a structural gap"
        )


def time_rule_detection():
    for series_count, columns in ((100, 30), (100, 300), (1000, 10)):
        frame = make_random_table(np.random.default_rng(0), series_count, 1000, columns - 3)
        frame = frame.assign(
            total=frame.c0 + frame.c1,
            high=frame.c2 + frame.c4,
            half=frame.c6.map({"a": "x", "b": "x", "c": "y", "d": "y"}),
        )
        store = Codec.fit(from_frame(frame), TableOptions(rules=False), "fill")[1].parsed.store
        start = time.process_time()
        rules = find_rules(store, [])
        print(
            f"{len(frame):,} rows of {columns} columns: {len(rules)} rules in {time.process_time() - start:.2f} s"
        )


if __name__ == "__main__":
    for job in sys.argv[1:] or ("false", "time"):
        {"false": count_false_rules, "time": time_rule_detection}[job]()
