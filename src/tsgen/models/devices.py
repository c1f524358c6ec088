"""Device selection. Apple's MPS is excluded because it lacks float64, which models and metrics need."""

import re

import torch

from tsgen.errors import TsgenError


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu, cuda or cuda:N."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        reason = " Apple's MPS lacks the float64 that tsgen needs." * name.startswith("mps")
        raise TsgenError(f"The device '{name}' is not one of auto, cpu, cuda and cuda:N.{reason}")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (gpu_count := torch.cuda.device_count()):
        raise TsgenError(f"There is no device '{name}': PyTorch sees {gpu_count} GPUs here.")
    return device
