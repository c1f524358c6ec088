"""Fit on half of a table's series, and judge the sample against the other half.

python benchmarks/synthesis.py DIRECTORY [--tables NAME ...] [--peer PYTHON --keep DIRECTORY]
"""

import subprocess
from pathlib import Path

import pandas as pd
from cohort_scores import (
    compute_closer_share,
    compute_detection_auc,
    split_table,
    split_versions,
    stack_tables,
    summarize_histories,
)
from cohorts import BENCHMARK_TABLES, KEYS, create_parser, fit_and_sample, read_table


def sample_from_peer(real, name, seed, options):
    """The peer takes minutes, so its samples are kept and used again."""
    source, target = (options.keep / f"{name}-{seed}-{part}.parquet" for part in ("real", "peer"))
    if not target.exists():
        options.keep.mkdir(parents=True, exist_ok=True)
        real.to_parquet(source)
        script = Path(__file__).with_name("synthesis_peer.py")
        subprocess.run([options.peer, script, source, KEYS[name]["id"], str(seed), target], check=True)
    sample = pd.read_parquet(target)
    return sample, {"fit seconds": sample.attrs["seconds"]}


def compute_scores(name, seed, options):
    keys = KEYS[name]
    training, unseen = split_table(read_table(options.directory, name), keys["id"], seed)
    if options.peer:
        sample, seconds = sample_from_peer(training, name, seed, options)
    else:
        sample, seconds = fit_and_sample(training, keys, options.model, seed)
    rows = stack_tables([training, unseen, sample], keys["id"])
    summaries = split_versions(summarize_histories(rows, keys["time"]))
    return {
        "table": name,
        "detection": compute_detection_auc(*summaries[1:], seed),
        "closer to training": compute_closer_share(*summaries),
        "rows over real": len(sample) / len(training),
        **seconds,
    }


if __name__ == "__main__":
    arguments = create_parser(__doc__)
    arguments.add_argument("--tables", nargs="+", default=BENCHMARK_TABLES, choices=KEYS)
    arguments.add_argument("--peer", help="score mostlyai-engine instead, run by this Python")
    arguments.add_argument("--keep", type=Path, default=Path("runs/peer"), help="for the peer's samples")
    options = arguments.parse_args()
    results = pd.DataFrame(
        [compute_scores(name, seed, options) for name in options.tables for seed in options.seeds]
    )
    means = results.groupby("table", sort=False).mean()
    print(means.round(3).to_string())
    print(
        f"mean detection {means.detection.mean():.3f}; {means.filter(like='seconds').sum().sum():.1f} s in all"
    )
