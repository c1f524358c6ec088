"""Time the whole process of the tsgen command, in CPU seconds on one thread, on small, real and very large tables.

python benchmarks/tables.py [small] [beijing] [ample] [large]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from shapes import USE_CPU_CLOCK

MEASURED = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]


def time_command(label, *arguments):
    command = [
        sys.executable,
        "-c",
        f"{USE_CPU_CLOCK}from tsgen.cli import main; main()",
        *map(str, arguments),
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"})
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{label}: {usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB", flush=True)


def write_sensors(path, rows):
    """Write ten correlated channels at one-minute steps, with 5% missing cells, in chunks to limit memory."""
    rng = np.random.default_rng(0)
    mixing, state = rng.normal(size=(4, 10)), np.zeros((1, 4))
    for first in range(0, rows, 100_000):
        count = min(100_000, rows - first)
        sources, state = lfilter([1], [1, -0.98], rng.normal(size=(count, 4)), axis=0, zi=state)
        values = (sources @ mixing + rng.normal(size=(count, 10))).round(2)
        times = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(first, first + count), "min")
        frame = pd.DataFrame(values, pd.Index(times, name="time")).add_prefix("sensor")
        frame.mask(rng.random(values.shape) < 0.05).to_csv(path, mode="a", header=not first)
    return path


def list_beijing_files():
    return sorted(Path(os.environ["TSGEN_DATA"], "beijing_prsa").glob("*.csv"))


def time_small_table(directory):
    time_command(
        "impute 1,000 rows",
        "impute",
        write_sensors(directory / "small.csv", 1000),
        "--out",
        directory / "out.csv",
    )


def time_beijing(directory, *options):
    truth = pd.concat(map(pd.read_csv, list_beijing_files()), ignore_index=True)
    visible = truth.copy()
    visible[MEASURED] = truth[MEASURED].mask(np.random.default_rng(0).random(truth[MEASURED].shape) < 0.1)
    visible.to_csv(directory / "beijing.csv", index=False)
    label = " ".join(["impute the Beijing files", *options])
    time_command(label, "impute", directory / "beijing.csv", *options, "--out", directory / "out.csv")
    interpolated = visible.groupby("station")[MEASURED].transform(
        lambda column: column.interpolate(limit_direction="both")
    )
    tsgen_mae, linear_mae = (
        ((imputed[MEASURED] - truth[MEASURED]).abs() / truth[MEASURED].std())[visible[MEASURED].isna()]
        .stack()
        .mean()
        for imputed in (pd.read_csv(directory / "out.csv"), interpolated)
    )
    print(
        f"  MAE on hidden cells {tsgen_mae:.4f}, linear {linear_mae:.4f}: {1 - tsgen_mae / linear_mae:.0%} lower"
    )


def time_beijing_with_budget(directory):
    time_beijing(directory, "--budget", "4min")


def time_large_tables(directory):
    model = directory / "model.ckpt"
    training = write_sensors(directory / "training.csv", 20_000)
    time_command("fit", "fit", training, "--model", "stacked", "--out", model)
    for rows in (500_000, 5_000_000):
        table = write_sensors(directory / f"{rows}.csv", rows)
        time_command(
            f"impute {rows:,} rows with a saved model",
            "impute",
            table,
            "--model",
            model,
            "--out",
            directory / "out.csv",
        )


if __name__ == "__main__":
    jobs = {
        "small": time_small_table,
        "beijing": time_beijing,
        "ample": time_beijing_with_budget,
        "large": time_large_tables,
    }
    for name, job in jobs.items():
        if name in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                job(Path(scratch))
