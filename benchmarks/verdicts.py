"""How often tsgen evaluate accuses real data, and how often it catches a planted defect.

python benchmarks/verdicts.py DIRECTORY calibration|power [--tables a,b] [--splits 20] [--first 0] [--peer PYTHON]

DIRECTORY holds the tables as NAME.csv.gz. --peer is a Python that has SDMetrics.
"""

import argparse
import json
import pickle
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import tsgen

# Each table's time and id, and for a few long series the days in a season.
TABLES = {
    "air_passengers": ("month", None, 365.25),
    "airquality": ("date", None, 7),
    "melb_walkers": ("Date", None, 7),
    "produc": ("year", "state", None),
    "pbcseq": ("day", "id", None),
    "gafa_stock": ("Date", "Symbol", 7),
    "global_economy": ("Year", "Country", None),
    "tourism": ("Quarter", "series", None),
    "bank_calls": ("DateTime", None, 7),
    "nyc_weather": ("time_hour", "origin", 1),
    "vic_elec": ("Time", None, 7),
    "wagepan": ("year", "nr", None),
    "cdnow": ("date", "users_id", None),
}
# The columns that defects are planted in, by turns.
AMOUNTS = {
    "wagepan": ["lwage", "hours"],
    "cdnow": ["amt", "cds"],
    "nyc_weather": ["temp", "dewp", "humid", "wind_speed", "pressure"],
}


class Split:
    """Two real halves: by series, or in alternating blocks of whole seasons from a random start."""

    def __init__(self, name, frame, seed, seasons=None):
        self.time, self.id, season = TABLES[name]
        self.rng, self.is_panel = np.random.default_rng(seed), season is None
        if self.is_panel:
            units = pd.factorize(frame[self.id])[0]
            first = self.rng.permutation(units.max() + 1)[units] % 2 == 0
        else:
            times = pd.to_datetime(frame[self.time])
            days = (times - times.min()).dt.total_seconds().to_numpy() / 86_400
            block = season * (seasons or self.rng.integers(1, 8 if season == 1 else 3))
            units = ((days + self.rng.integers(2 * block)) // block).astype(int)
            first = units % 2 == 0
        frame = frame.set_axis(units)  # the index is each row's series or block
        self.real, self.other = frame[first], frame[~first]
        self.values = [column for column in frame if column not in (self.time, self.id)]
        self.column = AMOUNTS.get(name, self.values)[seed % len(AMOUNTS.get(name, self.values))]

    def evaluate_half(self, synthetic):
        frames = (frame.reset_index(drop=True) for frame in (self.real, synthetic))
        return tsgen.evaluate(*frames, time=self.time, id=self.id)

    def replace_units(self, units, donors, source):
        """The other half, with these series or blocks taken from the source's."""
        rows, parts = source.groupby(level=0).indices, []
        if self.is_panel:
            ids = self.other[self.id].groupby(level=0).first()[units].to_numpy()
            taken = source.iloc[np.concatenate([rows[donor] for donor in donors])]
            parts.append(taken.assign(**{self.id: np.repeat(ids, [len(rows[donor]) for donor in donors])}))
        for unit, donor in () if self.is_panel else zip(units, donors, strict=True):
            for series, subset in self.other.loc[[unit]].groupby(self.id):
                block = source.iloc[rows[donor]]
                given = block[block[self.id] == series][: len(subset)]
                parts.append(given.assign(**{self.time: subset[self.time].to_numpy()[: len(given)]}))
        return pd.concat([self.other.drop(units), *parts])


def shuffle_column(split):
    return split.other.assign(**{split.column: split.rng.permutation(split.other[split.column])})


def shift_column(split):
    """By half a deviation. Counts stay whole, so that fractions do not give it away."""
    values = split.other[split.column]
    moved = values + split.rng.choice([-0.5, 0.5]) * values.clip(upper=values.quantile(0.9999)).std()
    whole = values.dtype.kind == "i"
    return split.other.assign(
        **{split.column: np.floor(moved + split.rng.random(len(moved))) if whole else moved}
    )


def shuffle_times(split):
    times = split.other.groupby(split.id)[split.time].transform(lambda subset: split.rng.permutation(subset))
    return split.other.assign(**{split.time: times.to_numpy()})


def drop_rows(split):
    return split.other[split.rng.random(len(split.other)) > 0.2]


def repeat_units(split):
    """A tenth of the series or blocks stand in for all."""
    units = split.other.index.unique().to_numpy()
    kept = split.rng.choice(units, len(units) // 10, replace=False)
    return split.replace_units(units, split.rng.choice(kept, len(units)), split.other)


def insert_sentinels(split):
    hit = split.rng.random(len(split.other)) < 0.01
    return split.other.assign(**{split.column: split.other[split.column].mask(hit, -999)})


def insert_copies(split, noise=0.0, transform=lambda real: real):
    units, sources = (frame.index.unique().to_numpy() for frame in (split.other, split.real))
    count, real = max(1, round(0.05 * len(units))), transform(split.real)
    for column in (c for c in split.values if noise and real[c].dtype.kind == "f"):
        spread = noise * real[column].clip(upper=real[column].quantile(0.9999)).std()
        real = real.assign(**{column: real[column] + split.rng.normal(0, spread, len(real))})
    chosen = (split.rng.choice(among, count, replace=False) for among in (units, sources))
    return split.replace_units(*chosen, real)


def insert_noisy_copies(split):
    return insert_copies(split, noise=0.03)


def insert_reversed_copies(split):
    def reverse_values(real):
        rows = real.assign(row=np.arange(len(real))).groupby([real.index, split.id])["row"]
        order = rows.transform(lambda subset: subset.to_numpy()[::-1])
        return real.assign(**{column: real[column].to_numpy()[order] for column in split.values})

    return insert_copies(split, transform=reverse_values)


def insert_rescaled_copies(split):
    return insert_copies(split, transform=lambda real: real.assign(**{split.column: real[split.column] * 2}))


# Each defect, and the checks that name it rightly.
DEFECTS = {
    shuffle_column: {"relation", "dynamics"},
    shift_column: {"marginal", "range"},
    shuffle_times: {"dynamics", "season"},
    drop_rows: {"timing"},
    repeat_units: {"variety"},
    insert_sentinels: {"sentinel"},
    insert_copies: {"copy"},
    insert_noisy_copies: {"copy"},
    insert_reversed_copies: {"copy"},
    insert_rescaled_copies: {"copy"},
}


def measure_calibration(name, frame, seeds, arguments):
    verdicts, began = Counter(), time.process_time()
    for seed in seeds:
        split = Split(name, frame, seed, arguments.seasons)
        result = split.evaluate_half(split.other).to_dict()
        verdicts[f"{result['fidelity']}, {result['copying']}"] += 1
        verdicts["useful"] += bool(result["usefulness"]) and result["usefulness"]["grade"] == "good"
        for finding in result["findings"]:
            print(f"  split {seed}: {finding['text']} (size {finding['size']:.2f}, p {finding['p_value']})")
    print(f"{name}: {dict(verdicts)}, {(time.process_time() - began) / len(seeds):.1f} s each", flush=True)


def measure_power(name, frame, seeds, arguments):
    splits = [Split(name, frame, seed, arguments.seasons) for seed in seeds]
    if arguments.peer:
        measure_peer_power(name, splits, arguments.peer)
        return
    for defect, checks in DEFECTS.items():
        if arguments.defects and defect.__name__ not in arguments.defects.split(","):
            continue
        found = [set(split.evaluate_half(defect(split)).findings["check"]) for split in splits]
        caught, named = sum(map(bool, found)), sum(bool(subset & checks) for subset in found)
        print(f"{name}, {defect.__name__}: caught {caught} and named {named} of {len(seeds)}", flush=True)


def measure_peer_power(name, splits, python):
    """SDMetrics gives scores and no verdict. A defect is caught if any falls below its worst for the real halves."""

    def compute_scores(tables):
        jobs = [(s.real.to_dict("list"), table.to_dict("list"), s.time, s.id) for s, table in tables]
        script = Path(__file__).with_name("verdicts_peer.py")
        run = subprocess.run([python, script], input=pickle.dumps(jobs), stdout=subprocess.PIPE, check=True)
        return pd.DataFrame(json.loads(run.stdout))

    jobs = [(split, split.other) for split in splits] + [(s, defect(s)) for defect in DEFECTS for s in splits]
    every = compute_scores(jobs)
    seconds, real = every.pop("seconds"), every[: len(splits)]
    alarms = sum((real.loc[at] < real.drop(at).min() - 1e-9).any() for at in real.index)
    print(
        f"{name}, real halves: {alarms} of {len(splits)} below the others' worst; {seconds.mean():.1f} s each"
    )
    for at, defect in enumerate(DEFECTS, 1):
        subset = every[at * len(splits) :][: len(splits)]
        caught = (subset < real.min() - 1e-9).any(axis=1).sum()
        quality = f"quality {subset['quality'].mean():.3f} against {real['quality'].mean():.3f}"
        print(f"{name}, {defect.__name__}: caught {caught} of {len(splits)}; {quality}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("job", choices=("calibration", "power"))
    parser.add_argument("--tables")
    parser.add_argument("--defects")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first split's seed")
    parser.add_argument("--seasons", type=int, help="in a block; by default it varies")
    parser.add_argument("--peer")
    arguments = parser.parse_args()
    job, names = (measure_calibration, TABLES) if arguments.job == "calibration" else (measure_power, AMOUNTS)
    for name in arguments.tables.split(",") if arguments.tables else names:
        seeds = range(arguments.first, arguments.first + arguments.splits)
        job(name, pd.read_csv(arguments.directory / f"{name}.csv.gz"), seeds, arguments)
