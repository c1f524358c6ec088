"""Time tsgen evaluate, whole process and with its page, on made-up tables of ten columns.

python benchmarks/evaluation_time.py [ROWS:LENGTH ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def make_table(rows, length, seed):
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 10))
    sources = lfilter([1], [1, -0.9], rng.normal(size=(rows, 4)), axis=0)
    values = (sources @ mixing + rng.normal(size=(rows, 10))).round(2)
    frame = pd.DataFrame(values).add_prefix("sensor").mask(rng.random(values.shape) < 0.05)
    times = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(rows) % length, "min")
    return frame.assign(id=np.arange(rows) // length, time=times)


if __name__ == "__main__":
    for shape in sys.argv[1:] or ["5000:20", "1000000:20", "1000000:1000000"]:
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"{name}.parquet") for name in ("real", "synthetic")]
            for seed, path in enumerate(paths, 1):
                make_table(*map(int, shape.split(":")), seed).to_parquet(path)
            command = [sys.executable, "-c", "from tsgen.cli import main; main()", "evaluate", *paths]
            process = subprocess.Popen([*command, "--id", "id", "--out", Path(directory, "report.html")])
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"{shape}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB")
