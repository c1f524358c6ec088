"""Run the training app for each row of a table in docs/benchmarks.md, and print the rows.

python benchmarks/scores.py SUITE [overrides for every run]

Each run gets one thread, and its clock counts CPU time, so other processes do not consume its budget.
Finished runs are kept under runs/benchmarks and are not repeated.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

from tsgen.config import CONFIG_DIRECTORY, instantiate_config
from tsgen.data.windows import Windows
from tsgen.evaluation.metrics.generation_suite import WindowSets
from tsgen.evaluation.metrics.nearest_neighbor import NearestRatio
from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore
from tsgen.evaluation.metrics.tree_discriminator import BoostedScore
from tsgen.nn.precision import flush_denormals

APP = "import time; time.perf_counter = time.process_time; from tsgen.train import main; main()"

IMPUTERS = "zero mean last linear knn mf mice grud gain brits gan2stage e2gan gapfill".split()  # noqa: SIM905
RECURRENT = ["timegan", "rcgan", "crnngan", "tforcing", "pforcing"]
ABLATIONS = [*sorted(path.stem for path in CONFIG_DIRECTORY.glob("model/gtgan*.yaml")), "timegan_ncde"]
DROPS, SEEDS = (0, 0.3, 0.5, 0.7), (0, 1, 2)
# One warm-up iteration, since the latents' closed-form fit begins the joint phase.
UNTRAINED = "model.k_ae=0 model.k_joint=1"
GENERATION = [
    "train_seconds",
    "discriminative",
    "predictive",
    "boosted",
    "nearest_ratio",
    "evaluation_seconds",
]
SAMPLES = ["train_seconds", "discriminative", "discriminative_std", "boosted", "nearest_ratio"]
IMPUTATION = ["train_seconds", "mae", "mse", "mre", "auroc", "auroc_direct", "forecast_mse_ridge", "coverage"]

SUITES = {
    "gtgan": (
        GENERATION,
        [
            "model=gtgan data=energy drop=0.5",
            "model=gtgan data=stocks",
        ],
    ),
    "gtgan_paper": (
        SAMPLES,
        [
            f"experiment=gtgan_paper {cell} eval=none"
            for cell in (
                "data=stocks select_checkpoint=false",
                "method=text data=stocks budget=2min",
                "data=energy drop=0.5 select_checkpoint=false",
                "data=stocks budget=15min select_checkpoint=false",
            )
        ],
    ),
    "gtgan_parts": (
        SAMPLES,
        [f"model=gtgan {UNTRAINED} data=energy drop=0.5 eval=none"]
        + [
            f"model={model} data=energy drop=0.5 budget=2min seed={seed} eval=none"
            for model in ("gtgan_flow_only", "gtgan")
            for seed in SEEDS
        ],
    ),
    "e2gan_paper": (
        IMPUTATION,
        [
            f"experiment={preset} seed={seed}"
            for preset in ("e2gan_paper method=text", "e2gan_paper_kdd")
            for seed in SEEDS
        ],
    ),
    "physionet": (
        IMPUTATION,
        [f"model={model} data=physionet" for model in IMPUTERS],
    ),
    "kdd": (
        IMPUTATION,
        [f"model={model} data=kdd drop=0.5" for model in IMPUTERS],
    ),
    "kdd_rates": (
        IMPUTATION,
        [
            f"model={model} data=kdd drop=0.{tenths} eval=quick" + " budget=40s" * (model == "gapfill")
            for model in ("mean", "linear", "e2gan", "gapfill")
            for tenths in range(1, 9)
        ],
    ),
    "outages": (
        IMPUTATION,
        [
            f"model={model} data=energy drop=0.3 drop_mode=blocks eval=quick budget=30s"
            for model in ("linear", "grud", "brits", "e2gan", "gapfill")
        ],
    ),
    "intervals": (IMPUTATION, ["model=flowmatch data=physionet eval=quick budget=90s"]),
    "flowmatch": (
        SAMPLES,
        [
            f"model=flowmatch data=energy drop={drop} budget=10min seed={seed} eval=none"
            for drop, seeds in {0: [5], 0.3: [5], 0.5: [5, 6, 7], 0.7: [5]}.items()
            for seed in seeds
        ]
        + [
            f"model=flowmatch data={data} drop={drop} budget=2min eval=none"
            for data in ("sines", "stocks", "mujoco")
            for drop in DROPS
        ],
    ),
    "generators": (
        SAMPLES,
        [
            f"model={model} data={data} drop={drop} budget=2min eval=none"
            for data in ("stocks", "energy")
            for drop in (0, 0.5)
            for model in ["flowmatch", "gtgan", *RECURRENT, *["wavenet", "wavegan"] * (not drop)]
        ],
    ),
    "timegan": (SAMPLES, ["model=timegan data=stocks budget=10min eval=none"]),
    "ablations": (
        SAMPLES,
        [f"model={model} data=stocks drop=0 budget=2min eval=none" for model in ABLATIONS],
    ),
}


def score_samples(run_directory):
    """Compute the scores of eval=full that discriminate between generators, without the slow controls and report."""
    config = OmegaConf.load(run_directory / "config.yaml")
    data = instantiate_config(config.data)
    data.prepare_splits(hold_out=False)
    real = Windows(data.complete, data.schema)
    sets = WindowSets.from_arrays(real.to_array(), np.load(run_directory / "samples.npy"), real.starts)
    metrics = [
        metric_class(seed=config.seed) for metric_class in (DiscriminativeScore, BoostedScore, NearestRatio)
    ]
    for metric in metrics:
        metric.update(sets.real, sets.synthetic, sets.real_rows)
    with flush_denormals():
        repeats, boosted, nearest = (metric.compute() for metric in metrics)
    scores = [repeats.mean(), repeats.std(), boosted, nearest["nearest_ratio"]]
    return dict(zip(SAMPLES[1:], map(float, scores), strict=True))


def get_run_metrics(overrides):
    run_directory = Path("runs/benchmarks", "_".join(overrides).replace("=", "-"))
    if not (run_directory / "metrics.json").exists():
        command = [sys.executable, "-c", APP, *overrides, f"hydra.run.dir={run_directory}"]
        subprocess.run(command, check=True, stdout=sys.stderr, env={"OMP_NUM_THREADS": "1", **os.environ})
    metrics = json.loads((run_directory / "metrics.json").read_text())
    if "eval=none" in overrides and "discriminative" not in metrics:
        metrics |= score_samples(run_directory)
        (run_directory / "metrics.json").write_text(json.dumps(metrics))
    return metrics


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in SUITES:
        sys.exit(f"Name a suite: {', '.join(SUITES)}")
    columns, runs = SUITES[sys.argv[1]]
    print("| run |", " | ".join(columns), "|\n" + "| --- " * (len(columns) + 1) + "|")
    for run in runs:
        metrics = get_run_metrics([*run.split(), *sys.argv[2:]])
        print(
            f"| `{run}` |",
            " | ".join(f"{metrics[c]:.3f}" if c in metrics else "" for c in columns),
            "|",
            flush=True,
        )
