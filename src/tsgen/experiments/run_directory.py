"""A run's directory. Nothing heavy is imported here, so that a run can be resumed from its first moments."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from tsgen.atomic_write import TEMPORARY_FILE_PREFIX, write_text
from tsgen.config import SCHEDULING_KEY, convert_config_to_dict
from tsgen.errors import TsgenError

CONFIG_FILE, REPLAY_FILE, MODEL_FILE = "config.yaml", "replay.yaml", "model.ckpt"
METRICS_FILE, RESUME_FILE, LOCK_FILE = "metrics.json", "resume.ckpt", ".lock"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    def read_metrics(self) -> dict[str, float] | None:
        """Return None for an unfinished run: the metrics are written last."""
        file = self.path / METRICS_FILE
        return json.loads(file.read_text()) if file.exists() else None

    def read_config(self) -> DictConfig:
        if not (self.path / CONFIG_FILE).exists():
            raise TsgenError(f"{self.path} holds no {CONFIG_FILE}, so it is not a run's directory.")
        return DictConfig(OmegaConf.load(self.path / CONFIG_FILE))

    @contextmanager
    def claim_for_config(self, config: DictConfig, may_continue: bool) -> Iterator[None]:
        """Write `config` to the directory. With `may_continue`, accept an earlier run that has the same config."""
        if self._has_any_file(CONFIG_FILE, MODEL_FILE, RESUME_FILE, METRICS_FILE):
            ignored = {SCHEDULING_KEY: None}
            if not (
                may_continue
                and convert_config_to_dict(self.read_config()) | ignored
                == convert_config_to_dict(config) | ignored
            ):
                raise TsgenError(
                    f"{self.path} holds another run. Choose a new directory, or continue it with resume={self.path}"
                )
        else:
            write_text(self.path / CONFIG_FILE, OmegaConf.to_yaml(convert_config_to_dict(config)))
        try:
            yield
        except Exception:
            if not self._has_any_file(MODEL_FILE, RESUME_FILE):  # free the directory for a retry
                (self.path / CONFIG_FILE).unlink()
            raise

    def _has_any_file(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK_FILE)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for the process that is running {self.path}.", file=sys.stderr)
            lock.acquire()
        try:
            for partial_file in self.path.glob(f"{TEMPORARY_FILE_PREFIX}*"):
                partial_file.unlink()
            yield
        finally:
            lock.release()

    def remove_if_empty(self) -> None:
        """Hydra makes a directory even for a mistake or a resumed run."""
        if {file.name for file in self.path.iterdir()} <= {LOCK_FILE}:
            (self.path / LOCK_FILE).unlink(missing_ok=True)
            self.path.rmdir()
