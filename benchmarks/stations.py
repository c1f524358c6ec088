"""Compare the mean correlation between stations in a real table and in its samples.

python benchmarks/stations.py DIRECTORY [--model NAME] [--tables NAME ...] [--set KEY=VALUE ...]

An anomaly is a value minus its station's mean for the month. `lag` is the autocorrelation at one step, which must not change.
"""

import numpy as np
import pandas as pd
from cohorts import create_parser

import tsgen


def read_daily(path, station, columns):
    table = pd.read_csv(path, parse_dates=["utc_time"])
    table[columns] = table[columns].mask(table[columns] >= 999_000)
    keys = table[station].rename("station"), table.utc_time.dt.floor("D").rename("date")
    return table.groupby(list(keys))[columns].mean().round(1).reset_index()


def read_stations(directory, name):
    data = directory / "data"
    if name == "case":
        return pd.read_csv(directory / "cases/synthesis/stations.csv", parse_dates=["date"])
    if name == "air":
        return read_daily(data / "kdd2018/beijing_17_18_aq.csv", "stationId", ["PM2.5", "NO2", "O3"])
    if name == "weather":
        return read_daily(
            data / "kdd2018/beijing_17_18_meo.csv", "station_id", ["temperature", "humidity", "wind_speed"]
        )
    table = pd.read_csv(data / "tables/nyc_weather.csv.gz", parse_dates=["time_hour"])
    return table.rename(columns={"origin": "station", "time_hour": "date"})[
        ["station", "date", "temp", "wind_speed", "precip"]
    ]


def describe_comovement(table):
    def get_mean_correlation(panel):
        return np.nanmean(panel.corr().to_numpy()[np.triu_indices(panel.shape[1], 1)])

    statistics = {}
    for name in table.columns.drop(["station", "date"]):
        panel = table.pivot_table(name, "date", "station")
        statistics[name] = {
            "values": get_mean_correlation(panel),
            "anomalies": get_mean_correlation(panel - panel.groupby(panel.index.month).transform("mean")),
            "changes": get_mean_correlation(panel.diff()),
            "lag": panel.corrwith(panel.shift()).mean(),
        }
    return pd.DataFrame(statistics).T


if __name__ == "__main__":
    arguments, names = create_parser(__doc__), ["case", "air", "weather", "airports"]
    arguments.add_argument("--tables", nargs="+", default=names, choices=names)
    arguments.add_argument("--set", nargs="+", default=[], help="overrides of the model's settings")
    options = arguments.parse_args()
    for name in options.tables:
        real = read_stations(options.directory, name)
        model = tsgen.fit(real, id="station", time="date", model=options.model, overrides=options.set)
        samples = pd.concat(describe_comovement(model.sample(seed=seed)) for seed in options.seeds)
        results = {"real": describe_comovement(real), "synthetic": samples.groupby(level=0).mean()}
        print(f"{name}\n{pd.concat(results, axis=1).round(2).to_string()}\n", flush=True)
