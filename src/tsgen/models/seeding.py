"""Seeding of torch's generators as a function of the seed and a stream key, such as (iteration, rank)."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from tsgen.data.batch import Batch
from tsgen.settings import check_seed

# Stream keys that are distinct from training's (iteration, rank) pairs.
BUILD_STREAM, FINISH_STREAM, SAMPLE_STREAM = ((0, 0, stage) for stage in (1, 2, 3))

# PyTorch's generators are global, so this lock serializes the threads that use them.
_generator_lock = threading.RLock()


def seed_generators(seed: int, *stream_key: int) -> None:
    derived_seed = int(np.random.SeedSequence([seed, *stream_key]).generate_state(1)[0])
    torch.default_generator.manual_seed(derived_seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(derived_seed)


@contextmanager
def fork_seeded_rng(seed: int, stream_key: tuple[int, ...] = SAMPLE_STREAM) -> Iterator[None]:
    """Seed torch's generators within the context, and restore the caller's RNG state on exit."""
    check_seed(seed)
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _generator_lock, torch.random.fork_rng(gpus):
        seed_generators(seed, *stream_key)
        yield


def hash_windows(batch: Batch) -> torch.Tensor:
    """Return (B,) integer hashes. The edge times distinguish the windows within a long gap."""
    parts = [part.flatten(1) for part in (batch.values, batch.edge_times) if part is not None]
    return torch.cat(parts, 1).view(torch.int32).sum(1)
