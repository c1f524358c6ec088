"""`logger=wandb`: one Weights & Biases run for each job."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig

from tsgen.atomic_write import write_text
from tsgen.config import convert_config_to_dict
from tsgen.errors import TsgenError
from tsgen.evaluation.reporting.run_report import LOSSES_HEADING, RunReport
from tsgen.optional_dependencies import import_extra, require_wandb_login
from tsgen.settings import ValidatedSettings

TIMEOUT_SECONDS = 30
OFFLINE_HINT = "or pass logger.offline=true and upload the run later with `wandb sync`"


class WeightsAndBiases(Logger):
    class Settings(ValidatedSettings):
        project: str
        entity: str | None
        group: str | None
        offline: bool
        upload_model: bool
        upload_table_figures: bool
        save_dir: Path

    name, version = "wandb", None

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.Settings(**settings)
        self.wandb = import_extra("wandb", "wandb", "logger=wandb")
        # WANDB_MODE counts too.
        self.mode: Literal["offline"] | None = "offline" if self.settings.offline else None
        online = (self.mode or self.wandb.setup().settings.mode) == "online"
        if online:
            require_wandb_login(self.wandb, f", {OFFLINE_HINT}")

    @contextmanager
    def track_run(self, config: DictConfig, generating: bool) -> Iterator[None]:
        s = self.settings
        try:
            self.run = self.wandb.init(
                project=s.project,
                entity=s.entity,
                group=s.group,
                job_type="generate" if generating else "impute",
                name=s.save_dir.name,
                id=self._get_run_id(),
                resume="allow",
                dir=s.save_dir,
                config=flatten_config(config),
                mode=self.mode,
                # The console names a table's columns and values, and the rest is about the user's machine.
                settings=self.wandb.Settings(
                    console="off",
                    disable_git=True,
                    save_code=False,
                    host="hidden",
                    x_disable_meta=True,
                    x_disable_machine_info=True,
                    x_disable_stats=True,
                    x_save_requirements=False,
                    quiet=True,
                    init_timeout=TIMEOUT_SECONDS,
                    finish_timeout=4 * TIMEOUT_SECONDS,
                ),
            )
        except self.wandb.Error as error:
            reason = str(error).splitlines()[0].rstrip(".")
            raise TsgenError(f"Cannot start a W&B run: {reason}. Fix that, {OFFLINE_HINT}.") from error
        with self.run:  # finishes it, as failed if need be, so that a sweep's next job gets its own
            self.run.define_metric("*", step_metric="iteration")
            yield

    def _get_run_id(self) -> str:
        """The id is stored in the run's directory, so that a resumed run continues the same W&B run."""
        file = self.settings.save_dir / "wandb" / "id"
        if not file.exists():
            write_text(file, secrets.token_hex(8))
        return file.read_text()

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.run.log({**metrics, "iteration": step})

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: `wandb.init` has received the whole config."""

    def publish_results(
        self, metrics: dict[str, float], report: RunReport | None, model: Path, private: bool
    ) -> None:
        self.run.summary.update(metrics)
        shared = not private or self.settings.upload_table_figures
        figures = {
            f"figures/{heading}": self.wandb.Image(figure, caption=caption)
            for heading, caption, figure in (report.figures if report else [])
            if shared or heading == LOSSES_HEADING
        }
        if figures:
            self.run.log(figures)
        if self.settings.upload_model:
            self.run.log_model(model, name=f"model-{self.run.id}")


def flatten_config(config: DictConfig) -> dict[str, Any]:
    """Return keys such as `model/atol`, because W&B advises against dots in names."""
    (row,) = pd.json_normalize(convert_config_to_dict(config), sep="/").to_dict("records")
    return {key: value for key, value in row.items() if not key.endswith("_target_")}
