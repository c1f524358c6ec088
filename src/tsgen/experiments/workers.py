"""Choosing a local sweep's launcher and its number of workers from the machine's GPUs."""

from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, flag_override

from tsgen.config import RunSettings
from tsgen.errors import TsgenError


class StartWorkerPerSlot(Callback):
    """Runs a sweep through joblib with a worker for each GPU slot, unless the user chose otherwise."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        choice = config.hydra.runtime.choices["hydra/launcher"]
        is_default = choice == "basic" and "hydra/launcher=basic" not in config.hydra.overrides.hydra
        if not (is_default or (choice == "joblib" and config.hydra.launcher.n_jobs == -1)):
            return
        # Hydra creates this callback in every run, and these imports take seconds.
        from hydra_plugins.hydra_joblib_launcher.config import JobLibLauncherConf
        from joblib import cpu_count

        from tsgen.experiments.gpu_slots import count_slots

        try:
            slot_count = count_slots(config.trainer, RunSettings.from_config(config).resolve_jobs_per_gpu())
        except TsgenError:
            return  # each job reports the bad setting
        min_slot_count = 2 if is_default else 1  # by default, one slot needs no worker process
        if slot_count >= min_slot_count:
            with flag_override(config.hydra, "readonly", False):
                if is_default:
                    config.hydra.launcher = OmegaConf.structured(JobLibLauncherConf)
                config.hydra.launcher.n_jobs = min(slot_count, cpu_count())
                config.hydra.launcher.batch_size = "1"  # skipped jobs would teach joblib to batch long ones
