"""Sharing GPUs among a sweep's jobs. Slots are file locks, so a killed job frees its slots."""

import gc
import getpass
import hashlib
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from omegaconf import DictConfig, ListConfig

from tsgen.config import MAX_JOBS_PER_GPU

POLL_SECONDS = 0.2
# The messages of PyTorch or the driver, and of cuBLAS or cuDNN.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


def find_gpus(trainer: DictConfig) -> tuple[list[int], int]:
    """Return the GPUs that the trainer's config allows, and how many of them one job takes."""
    if trainer.accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return [], 0
    requested = trainer.devices
    gpus = list(requested if isinstance(requested, ListConfig) else range(torch.cuda.device_count()))
    count = requested if isinstance(requested, int) and requested > 0 else len(gpus)
    return (gpus, count) if count <= len(gpus) else ([], 0)  # the trainer refuses it, with the reason


def count_slots(trainer: DictConfig, jobs_per_gpu: int) -> int:
    """Return how many jobs can run at once on this machine's GPUs. A job on several GPUs shares none."""
    gpus, count = find_gpus(trainer)
    return len(gpus) // count if count > 1 else len(gpus) * jobs_per_gpu


def run_in_slot[Result](
    trainer: DictConfig, jobs_per_gpu: int, run_job: Callable[[object], Result]
) -> Result:
    """Wait for a slot, and call `run_job` with the trainer's `devices`. Retry alone if GPU memory runs out."""
    gpus, count = find_gpus(trainer)
    if not gpus:
        return run_job(trainer.devices)
    jobs_per_gpu = jobs_per_gpu if count == 1 else 1
    # By UUID, because under Slurm or Ray every job sees its own GPU as number 0.
    names = [str(torch.cuda.get_device_properties(gpu).uuid) for gpu in gpus]
    with claim_slots(names, count, jobs_per_gpu) as indices:
        try:
            return run_job([gpus[index] for index in indices])
        except RuntimeError as error:
            if jobs_per_gpu == 1 or not OUT_OF_MEMORY.search(str(error)):
                raise
        finally:
            gc.collect()  # the trainer's reference cycles hold the job's tensors
            torch.cuda.empty_cache()
    print("A job ran out of GPU memory beside others. It will be retried alone.", file=sys.stderr)
    return run_in_slot(trainer, 1, run_job)


@contextmanager
def claim_slots(names: Sequence[str], count: int, jobs_per_gpu: int) -> Iterator[list[int]]:
    """Lock a slot on each of `count` GPUs, and yield their indices in `names`."""
    directory = Path(tempfile.gettempdir(), f"tsgen-{getpass.getuser()}")
    # A job that runs alone takes every slot, which also excludes the jobs of other sweeps.
    slot_groups = (
        [range(MAX_JOBS_PER_GPU)] if jobs_per_gpu == 1 else [range(k, k + 1) for k in range(jobs_per_gpu)]
    )
    queue_name = hashlib.sha256(" ".join(sorted(names)).encode()).hexdigest()[:16]
    # Low slots first, which spreads the jobs over the GPUs.
    candidates = [
        (index, [directory / f"{name}-{slot}.lock" for slot in slots])
        for slots in slot_groups
        for index, name in enumerate(names)
    ]
    with ExitStack() as locks:
        # One job searches at a time, so later jobs cannot starve one that needs whole GPUs.
        with FileLock(directory / f"queue-{queue_name}.lock"):
            while not (claimed := _try_claim(candidates, count, locks)):
                time.sleep(POLL_SECONDS)
        yield claimed


def _try_claim(candidates: list[tuple[int, list[Path]]], count: int, locks: ExitStack) -> list[int]:
    """Lock candidates on `count` GPUs, or on none, so that jobs in different queues cannot deadlock."""
    claimed: list[int] = []
    for index, paths in candidates:
        if index not in claimed and _try_locks(paths, locks):
            claimed.append(index)
        if len(claimed) == count:
            return claimed
    locks.close()
    return []


def _try_locks(paths: list[Path], locks: ExitStack) -> bool:
    """Add all the locks to `locks`, or none."""
    with ExitStack() as attempt:
        try:
            for path in paths:
                attempt.enter_context(FileLock(path, timeout=0))
        except Timeout:
            return False
        locks.enter_context(attempt.pop_all())
    return True
