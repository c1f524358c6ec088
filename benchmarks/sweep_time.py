"""Time an 8-job sweep in parallel, and sequentially on one thread.

python benchmarks/sweep_time.py
"""

import os
import subprocess
import sys
import tempfile
import time

SWEEP = "-m model=gtgan data=stocks model.k_ae=20 model.k_joint=100 eval=none seed=range(8)"


def time_sweep(*overrides, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "tsgen.train", *SWEEP.split(), *overrides]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    sequential, parallel = time_sweep(OMP_NUM_THREADS="1"), time_sweep("hydra/launcher=joblib")
    print(
        f"{sequential:.0f} s in turn, {parallel:.0f} s side by side: {sequential / parallel:.2f} times as fast"
    )
