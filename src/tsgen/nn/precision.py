"""Faster floating-point settings and functions, where full precision is not needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


@cache
def get_fast_dtype(device_type: str) -> torch.dtype:
    """bfloat16 only where the hardware has it. Emulated, it is many times slower than float32."""
    if device_type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device_type == "cpu" else {}
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def use_fast_dtype(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=get_fast_dtype(device.type) == torch.bfloat16)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Vanishing gradients become denormal numbers, which many CPUs handle very slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def apply_softplus(values: Tensor) -> Tensor:
    """`F.softplus`, whose `log1p` is ten times slower than `log` on some CPUs."""
    return _Softplus.apply(values) if values.is_cpu else F.softplus(values)


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return values.relu().sub_(values.abs().sigmoid_().log_())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.saved_tensors[0].sigmoid().mul_(gradient)
