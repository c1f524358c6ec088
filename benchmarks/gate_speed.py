"""CPU time of the gate's gradients in NumPy and by PyTorch's autograd, and of importing PyTorch.

python benchmarks/gate_speed.py DIRECTORY [--tables NAME ...]
"""

import argparse
import logging
import resource
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from filling import TABLES, read_table

import tsgen
from tsgen.models.protocols import INTERVAL
from tsgen.models.stacked.gate import GAIN, SMOOTHING, WIDTH_WEIGHT, Gate


def compute_torch_gradients(gate, gate_inputs, batch, targets, weights, squared):
    """`Gate.compute_gradients` by autograd. The tensors share the arrays' memory."""
    parameters = [torch.from_numpy(array).requires_grad_() for array in gate.parameters]
    first, first_bias, second, second_bias, last, last_bias, channel_bias = parameters
    corrections, gate_features, channels, targets, weights, squared = (
        torch.from_numpy(array.take(batch, 0))
        for array in (
            gate_inputs.corrections,
            gate_inputs.gate_features,
            gate_inputs.channels,
            targets,
            weights,
            squared,
        )
    )
    inputs = (torch.cat([corrections, gate_features], -1) - torch.from_numpy(gate.means)) * torch.from_numpy(
        gate.scales
    )
    one_hot = (channels[..., None] == torch.arange(first_bias.shape[1])).float()
    hidden = torch.baddbmm(one_hot @ first_bias, inputs.clamp_(-5, 5), first).relu_()
    hidden = torch.baddbmm(second_bias, hidden, second).relu_()
    outputs = torch.baddbmm(one_hot @ (last_bias + channel_bias), hidden, last)
    correction_weights, shift, log_widths = outputs.split([corrections.shape[-1], 1, 2], -1)
    errors = GAIN * ((correction_weights * corrections).sum(-1) + shift[..., 0]) - targets
    smooth_absolute = errors.abs() - SMOOTHING * (errors.abs() / SMOOTHING).log1p()
    log_errors = torch.stack([errors, -errors], -1).detach().clamp(min=1e-30).log()
    pinball_loss = INTERVAL[0] * log_widths + (log_errors - log_widths).relu()
    point_loss = errors.square().where(squared, smooth_absolute) * weights
    return torch.autograd.grad(point_loss.sum() / GAIN + WIDTH_WEIGHT * pinball_loss.sum(), parameters)


def measure_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=30, repeat=7)) / 30


def measure_import_seconds(modules):
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def compare_gradients(data_directory, name):
    """Impute a table, then time both implementations on the gate's last batch."""
    (table, columns), (time_column, id_column, *_) = read_table(data_directory, name), TABLES[name]
    table[columns] = table[columns].mask(np.random.default_rng(0).random(table[columns].shape) < 0.1)
    with patch.object(Gate, "compute_gradients", autospec=True, side_effect=Gate.compute_gradients) as spy:
        start = time.process_time()
        tsgen.impute(table, time=time_column, id=id_column)
        total_seconds = time.process_time() - start
    functions = [
        partial(function, *spy.call_args.args)
        for function in (Gate.compute_gradients, compute_torch_gradients)
    ]
    for actual, expected in zip(*(function() for function in functions), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(actual).max())
    numpy_seconds, torch_seconds = (spy.call_count * measure_seconds(function) for function in functions)
    print(
        f"{name}: impute {total_seconds:.2f} s; {spy.call_count} gradients in NumPy {numpy_seconds:.2f} s, "
        f"in PyTorch {torch_seconds:.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data_directory", metavar="DIRECTORY", type=Path, help="contains data/tables/*.csv.gz"
    )
    parser.add_argument("--tables", nargs="+", default=["airquality", "pbcseq", "vic_elec"], choices=TABLES)
    options = parser.parse_args()
    logging.getLogger("tsgen").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    tsgen.impute(np.array([[1.0], [np.nan], [3.0]] * 20))  # keeps imports out of the timings
    for name in options.tables:
        compare_gradients(options.data_directory, name)
    without_torch, with_torch = (
        min(measure_import_seconds(modules) for _ in range(3)) for modules in ("numpy", "numpy, torch")
    )
    print(f"importing PyTorch: {with_torch - without_torch:.2f} s")
