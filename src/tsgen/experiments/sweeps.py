"""What a sweep adds to Hydra's launchers: stable directory names, and jobs that fail or stop cleanly."""

import hashlib
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from tsgen.atomic_write import convert_to_paths
from tsgen.config import SCHEDULING_KEY
from tsgen.errors import StoppedError, TsgenError
from tsgen.signals import install_stop_handler

SECONDS_TO_SAVE = 20
STOPPED = "Stopped. Run the same command again to continue the sweep."

_stopping = threading.Event()


def get_sweep_name(overrides: ListConfig) -> str:
    """Hash the overrides, so that the same command finds its earlier jobs."""
    return f"sweep_{_compute_digest(sorted(text for text in overrides if not text.startswith(f'{SCHEDULING_KEY}=')))}"


def get_job_name(*, _root_: DictConfig) -> str:
    """Hash the config and the modification times of the user's table, so that no stale result is reused."""
    keys = [str(key) for key in _root_ if key not in ("hydra", SCHEDULING_KEY)]
    settings = OmegaConf.to_container(OmegaConf.masked_copy(_root_, keys))
    versions = get_table_versions(_root_)
    return re.sub(
        r"\W", "_", f"{_root_.model.name}_{_root_.data.name}_{_compute_digest([settings, versions])}"
    )


def get_table_versions(config: DictConfig) -> list[int]:
    """Return the modification times of the files in `data.path`."""
    files = convert_to_paths(OmegaConf.select(config, "data.path") or [])
    return [file.stat().st_mtime_ns for file in files if file.exists()]


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


# Hydra passes the resolver cache on to a sweep's jobs, whose own overrides would give another name.
OmegaConf.register_new_resolver("sweep_name", get_sweep_name, use_cache=True, replace=True)
OmegaConf.register_new_resolver("job_name", get_job_name, replace=True)


def force_swept_group_overrides(arguments: list[str]) -> list[str]:
    """Let `model=grud,brits model.iterations=9` pass. Hydra would look for that key in the default model."""
    swept = tuple(f"{found[1]}." for text in arguments if (found := re.match(r"(\w+)=.*[,(]", text)))
    return [f"++{text}" if text.startswith(swept) else text for text in arguments]


def run_job(config: DictConfig, directory: Path, overrides: list[str], run: Callable[..., object]) -> None:
    """Hydra goes on with the other jobs after an error, and raises the first one at the end."""
    if _is_worker():
        _exit_with_parent()
    try:
        if _stopping.is_set():
            raise StoppedError
        if "group" in config.logger:
            config.logger.group = config.logger.group or directory.parent.name
        print(f"{directory.name}: {' '.join(overrides)}", file=sys.stderr)
        run(config, directory, in_sweep=True)
    except StoppedError:
        _stopping.set()
        # The worker must survive: if it exited, joblib would kill the others before they had saved.
        raise (StoppedError if _is_worker() else SystemExit)(STOPPED) from None
    except Exception as error:
        reason = str(error) if isinstance(error, TsgenError) else traceback.format_exc()
        print(f"{directory.name} failed: {reason}", file=sys.stderr)
        raise TsgenError(
            f"Not every job finished. The first to fail was {' '.join(overrides)}: {reason.splitlines()[-1]}"
        ) from None


def stop_workers(*_: Any) -> None:
    """The signal handler outside a job. It gives joblib's workers time to save before the sweep ends."""
    workers, repeated = multiprocessing.active_children(), _stopping.is_set()
    _stopping.set()
    if _is_worker():
        return
    if repeated or not workers:
        raise KeyboardInterrupt
    for worker in workers:
        os.kill(worker.pid or 0, signal.SIGTERM)
    threading.Thread(target=_terminate_after, args=[SECONDS_TO_SAVE], daemon=True).start()


def _terminate_after(seconds: float) -> None:
    time.sleep(seconds)
    signal.raise_signal(signal.SIGTERM)


def _is_worker() -> bool:
    return multiprocessing.parent_process() is not None


@cache
def _exit_with_parent() -> None:
    """Save a checkpoint and exit if the sweep's main process is killed."""
    install_stop_handler(stop_workers)

    def watch_parent(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        _terminate_after(0)
        time.sleep(SECONDS_TO_SAVE)
        os._exit(1)

    threading.Thread(target=watch_parent, args=[os.getppid()], daemon=True).start()
