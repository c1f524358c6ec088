"""One run on several devices of one machine, with Lightning's DDP.

This process is rank 0, so it keeps the trained model, the signals and the loggers. Lightning's own launchers
would start the whole program again, sweep and all, or train in children and bring back only the weights.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import torch
from joblib.externals.loky.backend import get_context
from lightning.fabric.plugins.environments.lightning import LightningEnvironment, find_free_network_port
from lightning.pytorch.strategies import DDPStrategy

from tsgen.errors import TsgenError


@dataclass(frozen=True)
class Rank:
    number: int
    port: int

    def make_strategy(self) -> DDPStrategy:
        return _ManualDDPStrategy(
            cluster_environment=_ExternalProcessEnvironment(self),
            broadcast_buffers=False,
            timeout=timedelta(minutes=10),
        )


@contextmanager
def start_other_ranks(count: int, train: Callable[[Rank], object]) -> Iterator[Rank]:
    """Have a process call `train` for each rank above 0, and yield rank 0. The ranks divide the threads."""
    port, threads, environment = find_free_network_port(), torch.get_num_threads(), dict(os.environ)
    rank_threads = max(1, threads // count)
    # Unlike multiprocessing's, loky's processes do not import the user's script again.
    processes = [
        get_context("loky").Process(target=_run_rank, args=(train, Rank(number, port), rank_threads))
        for number in range(1, count)
    ]
    os.environ["OMP_NUM_THREADS"] = str(rank_threads)  # or Lightning chooses a number of its own
    torch.set_num_threads(rank_threads)
    try:
        for process in processes:
            process.start()
        yield Rank(0, port)
        for process in processes:
            process.join(30)
    finally:
        for process in filter(lambda process: process.is_alive(), processes):
            os.kill(process.pid, 9)
            process.join()
        _destroy_process_group()
        torch.set_num_threads(threads)
        for name in ("OMP_NUM_THREADS", "MASTER_ADDR", "MASTER_PORT"):
            os.environ.pop(name, None)
        os.environ.update(environment)


def _run_rank(train: Callable[[Rank], object], rank: Rank, threads: int) -> None:
    torch.set_num_threads(threads)
    with suppress(TsgenError, KeyboardInterrupt):  # rank 0 raises the same error, and reports it
        train(rank)
    _destroy_process_group()


def _destroy_process_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class _ManualDDPStrategy(DDPStrategy):
    def pre_backward(self, closure_loss: torch.Tensor) -> None:
        """Disable DDP's reducer. It expects a gradient for every weight that a loss depends on, but
        `Model.update` takes them for one optimiser's weights alone, and averages those itself."""


class _ExternalProcessEnvironment(LightningEnvironment):
    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return "127.0.0.1"

    @property
    def main_port(self) -> int:
        return self.rank.port

    def local_rank(self) -> int:
        return self.rank.number

    def node_rank(self) -> int:
        return 0
