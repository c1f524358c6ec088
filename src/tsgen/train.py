"""The training app: python -m tsgen.train model=gtgan data=energy drop=0.5"""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from tsgen.config import CONFIG_DIRECTORY, translate_hydra_errors
from tsgen.errors import TsgenError
from tsgen.experiments import launch, sweeps
from tsgen.experiments.run_directory import RunDirectory
from tsgen.optional_dependencies import require_current_cloudpickle
from tsgen.signals import override_stop_handler


@hydra.main(str(CONFIG_DIRECTORY), "train", version_base="1.3")
def run_app(config: DictConfig) -> None:
    job = HydraConfig.get()
    output_directory, overrides = Path(job.runtime.output_dir), list(job.overrides.task)
    try:
        if config.resume:
            if ignored_overrides := [
                override for override in overrides if not override.startswith("resume=")
            ]:
                print(
                    f"A resumed run keeps its own settings. Not used: {' '.join(ignored_overrides)}",
                    file=sys.stderr,
                )
            launch.resume_run(Path(str(config.resume)))
        elif job.mode == RunMode.MULTIRUN:
            sweeps.run_job(config, output_directory, overrides, launch.start_run)
        else:
            launch.start_run(config, output_directory)
    except TsgenError as error:
        if job.mode == RunMode.MULTIRUN:
            raise
        sys.exit(str(error))  # exits without Hydra's error preamble
    finally:
        RunDirectory(output_directory).remove_if_empty()


@contextmanager
def _skip_help_validation() -> Iterator[None]:
    """argparse checks that every option's help is a string, and one of Hydra's is not."""
    ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del ArgumentParser._check_help  # type: ignore[attr-defined]  # the inherited method applies again


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors instead of printing them
    # Hydra's parser stops at a flag between the overrides.
    arguments = sorted(sys.argv[1:], key=lambda text: text not in ("-m", "--multirun"))
    sys.argv[1:] = sweeps.force_swept_group_overrides(arguments)
    try:
        if any(argument.startswith("hydra/launcher=submitit") for argument in arguments):
            require_current_cloudpickle()
        with override_stop_handler(sweeps.stop_workers), translate_hydra_errors(), _skip_help_validation():
            run_app()
    except TsgenError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
