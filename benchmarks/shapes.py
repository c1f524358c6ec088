"""Time each job through each interface, on shapes that nothing was tuned to.

python benchmarks/shapes.py [python|command|app] [SHAPE ...]

Every fit has a budget of 5 s, so any time beyond that is overhead. Times are CPU seconds on one thread.
10% of the cells are missing.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SHAPES = {  # series, rows per series, columns
    "usual": (500, 24, 10),
    "1 column": (500, 24, 1),
    "300 columns": (500, 24, 300),
    "20 rows": (1, 20, 10),
    "1 series": (1, 12_000, 10),
    "histories of 2": (6000, 2, 10),
    "50 histories of 100,000": (50, 100_000, 10),
    "500,000 series of 4": (500_000, 4, 10),
}
USE_CPU_CLOCK = "import time; time.perf_counter = time.process_time; "


def simulate_readings(shape):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(shape) + rng.standard_normal((*shape[:2], 1))
    values = lfilter([1], [1, -0.9], noise, axis=1).round(2)
    values[rng.random(shape) < 0.1] = np.nan
    return values


def make_table(shape):
    series, steps, channels = shape
    frame = pd.DataFrame(simulate_readings(shape).reshape(-1, channels)).add_prefix("sensor ")
    frame.insert(0, "step", np.tile(np.arange(steps), series))
    frame.insert(0, "id", np.arange(series).repeat(steps))
    return frame


def get_sample_shape(name):
    """Return a sample's series count and length, limited to 12,000 rows in total."""
    series, steps, _ = SHAPES[name]
    return max(1, min(series, 12_000 // steps)), min(steps, 12_000)


def run_timed_process(code, *arguments):
    """Run `code` in a new process, and return its CPU seconds, peak memory in GB and output."""
    command = [sys.executable, "-c", USE_CPU_CLOCK + code, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    assert status == 0, text[-2000:]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, text


def run_python_jobs(name):
    from tsgen.api import evaluate, fit, impute

    frame, keys, seconds = make_table(SHAPES[name]), {"id": "id", "time": "step"}, {}

    def time_job(label, function):
        start = time.process_time()
        result = function()
        seconds[label] = time.process_time() - start
        return result

    time_job("impute", lambda: impute(frame, budget="5s", **keys))
    model = time_job("fit", lambda: fit(frame, budget="5s", **keys))
    samples = time_job("sample", lambda: model.sample(*get_sample_shape(name)))
    time_job("evaluate", lambda: evaluate(frame, samples, **keys).save("report.html"))
    print(json.dumps(seconds | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}))


def time_python_api(name):
    return json.loads(
        run_timed_process("import sys, shapes; shapes.run_python_jobs(sys.argv[1])", name)[2].splitlines()[-1]
    )


def summarize_runs(runs):
    return {job: run[0] for job, run in runs.items()} | {"GB": max(run[1] for run in runs.values())}


def time_command(name):
    suffix = ".parquet" if np.prod(SHAPES[name][:2]) > 1e6 else ".csv"
    # Write the table in a separate process, because a child's peak memory starts from its parent's.
    writer = f"import shapes; shapes.make_table(shapes.SHAPES[{name!r}]).to_{suffix[1:]}('table{suffix}', index=False)"
    run_timed_process(writer)
    table, (series, rows) = f"table{suffix} --id id --time step", get_sample_shape(name)
    jobs = {
        "inspect": table,
        "impute": f"{table} --budget 5s --out filled{suffix}",
        "fit": f"{table} --budget 5s --out model.ckpt",
        "sample": f"model.ckpt --n {series} --length {rows} --out samples.csv",
        "evaluate": f"{table.replace(' ', ' samples.csv ', 1)} --out report.html",
    }
    return summarize_runs(
        {
            job: run_timed_process("from tsgen.cli import main; main()", job, *line.split())
            for job, line in jobs.items()
        }
    )


def time_training_app(name):
    """Return None for a few long series, because Sines is split by series and uses each as one window."""
    series, steps, channels = SHAPES[name]
    if series < 500:
        return None
    settings = f"data=sines data.series={series} data.steps={steps} data.channels={channels} drop=0.1"
    return summarize_runs(
        {
            model: run_timed_process(
                "from tsgen.train import main; main()",
                f"model={model}",
                "budget=5s",
                "eval=none",
                *settings.split(),
            )
            for model in ("stacked", "gapfill", "rowwise", "flowmatch")
        }
    )


INTERFACES = {"python": time_python_api, "command": time_command, "app": time_training_app}

if __name__ == "__main__":
    for interface in sys.argv[1:2] or INTERFACES:
        is_header_printed = False
        for name in sys.argv[2:] or SHAPES:
            with tempfile.TemporaryDirectory() as directory:
                os.chdir(directory)
                row = INTERFACES[interface](name)
            if row is None:
                continue
            if not is_header_printed:
                print(f"\n| {interface} |", " | ".join(row), "|\n" + "| --- " * (len(row) + 1) + "|")
                is_header_printed = True
            print(f"| {name} |", " | ".join(f"{value:.1f}" for value in row.values()), "|", flush=True)
