"""Fits a Hydra-configured model to a table. Importing this module takes seconds."""

from hydra.core.override_parser.types import Quote, QuotedString

from tsgen.config import RunSettings, compose_config, instantiate_config, resolve_class
from tsgen.data.series import Series
from tsgen.datasets.table import TableData
from tsgen.errors import TsgenError
from tsgen.models.base import Model
from tsgen.models.baselines.imputation.simple import LinearImputer
from tsgen.models.protocols import Task
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.outside_models import import_outside_models
from tsgen.pipelines.validation_error import HeldOutRecord
from tsgen.tables.codec import Codec
from tsgen.training.trainer import fit, is_generation_run


class NetworkFitter:
    """The `Fitter` for any model with a YAML file."""

    def __init__(self, fit_options: FitOptions, task: Task) -> None:
        accelerator, _, device_index = fit_options.device.partition(":")
        settings = {
            "model": fit_options.model,
            "data": "table",
            "data.task": "impute" if task == "fill" else None,
            "budget": fit_options.budget and f"{fit_options.budget:f}",
            "seed": fit_options.seed,
            "data.steps": fit_options.length,
            "data.past_only": fit_options.past_only,
            "trainer.accelerator": None if fit_options.device == "auto" else accelerator,
            "trainer.devices": f"[{device_index}]" if device_index else None,
        }
        overrides = [f"{key}={value}" for key, value in settings.items() if value is not None]
        if fit_options.config_dir:
            import_outside_models(fit_options.config_dir)
            search_path = QuotedString(
                f"file://{fit_options.config_dir.resolve()}", Quote.single
            ).with_quotes()
            overrides.append(f"hydra.searchpath=[{search_path}]")
        self.config = compose_config([*overrides, *fit_options.overrides])
        RunSettings.from_config(self.config)
        if not issubclass(model_class := resolve_class(self.config.model), Model):
            raise TsgenError(
                f"model._target_={self.config.model._target_} must subclass Generator or Imputer."
            )
        self.capabilities = model_class.capabilities
        self.task: Task = "sample" if is_generation_run(self.config) else "fill"
        self.past_only: bool = self.config.data.past_only

    def fit(self, codec: Codec, series: Series) -> FittedPipeline:
        (model, data), record = self.train_module(codec, series), None
        if data.test:
            baseline = LinearImputer(model.schema, name="linear")
            record = HeldOutRecord.from_masked_cells(model, baseline, data.test, codec, self.past_only)
        return FittedPipeline(model.serializable_model, codec, record)

    def train_module(self, codec: Codec, series: Series) -> tuple[Model, TableData]:
        data = instantiate_config(self.config.data)
        data.codec, data.series = codec, series
        data.prepare_splits(hold_out=self.task == "fill")
        return fit(self.config, data).model, data
