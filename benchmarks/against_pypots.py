"""Compare tsgen with PyPOTS on PhysioNet, on one thread. Install pypots in a separate environment.

python benchmarks/against_pypots.py brits    seconds per epoch, at the same model size
python benchmarks/against_pypots.py saits    seconds until the test MAE is 0.26
"""

import math
import resource
import sys
import time

import numpy as np
import torch
from pypots.imputation import BRITS, SAITS

from tsgen.config import compose_config, instantiate_config
from tsgen.data.windows import Windows
from tsgen.models.inference.window_imputation import impute_series
from tsgen.training.trainer import fit

BATCH_SIZE, TARGET_MAE = 32, 0.26
SAITS_SECONDS, MAX_BYTES = 300, 12 << 30


def prepare_data(*overrides):
    config = compose_config(["data=physionet", "progress=false", *overrides])
    data = instantiate_config(config.data)
    data.prepare_splits(hold_out=True)
    return config, data


def to_standardized_array(series, schema):
    return schema.standardize_values(Windows(series, schema).to_array())


def measure_cpu_seconds(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def compare_brits(width=128, epochs=2):
    config, data = prepare_data(
        "model=brits", f"model.hidden={width}", f"data.batch_size={BATCH_SIZE}", "model.early_stopping=false"
    )
    config.model.iterations = epochs * math.ceil(len(data.train) / BATCH_SIZE)
    peer = BRITS(
        data.schema.steps,
        data.schema.width,
        width,
        batch_size=BATCH_SIZE,
        epochs=epochs,
        device="cpu",
        verbose=False,
    )
    peer_seconds = (
        measure_cpu_seconds(lambda: peer.fit({"X": to_standardized_array(data.train.series, data.schema)}))[0]
        / epochs
    )
    tsgen_seconds = measure_cpu_seconds(lambda: fit(config, data))[0] / epochs
    print(
        f"an epoch of BRITS: PyPOTS {peer_seconds:.1f} s, tsgen {tsgen_seconds:.1f} s, ratio {peer_seconds / tsgen_seconds:.1f}"
    )


def compare_saits():
    config, data = prepare_data("model=gapfill")
    train, visible, truth = (
        to_standardized_array(s, data.schema) for s in (data.train.series, data.test.visible, data.test.truth)
    )
    hidden = np.isnan(visible) & ~np.isnan(truth)

    def compute_mae(imputed):
        return np.abs(imputed.reshape(truth.shape) - truth)[hidden].mean()

    # Each attempt is a complete run with its own schedule, 1.5 times as long as the previous one.
    for iterations in (round(100 * 1.5**attempt) for attempt in range(9)):
        config.model.iterations = iterations
        tsgen_seconds, fitted = measure_cpu_seconds(lambda: fit(config, data))
        mae = compute_mae(data.schema.standardize_values(impute_series(fitted.model, data.test.visible)))
        if mae <= TARGET_MAE:
            break
    print(f"gapfill: MAE {mae:.3f} after {tsgen_seconds:.1f} s")

    # The model size that the SAITS paper uses for this data set.
    peer = SAITS(48, 35, n_layers=2, d_model=256, n_heads=4, d_k=64, d_v=64, d_ffn=128, dropout=0.1,
                 batch_size=BATCH_SIZE, epochs=1, device="cpu", verbose=False)  # fmt: skip
    peer_seconds, mae = 0.0, math.inf
    while mae > TARGET_MAE and peer_seconds < SAITS_SECONDS:
        peer_seconds += measure_cpu_seconds(lambda: peer.fit({"X": train}))[0]
        mae = compute_mae(peer.impute({"X": visible}))
    outcome = "reached" if mae <= TARGET_MAE else "stopped short of the target at"
    print(
        f"PyPOTS SAITS: {outcome} MAE {mae:.3f} after {peer_seconds:.0f} s, which is {peer_seconds / tsgen_seconds:.1f} times as long"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    {"brits": compare_brits, "saits": compare_saits}[sys.argv[1]]()
