"""The options of a fit, and the model that they select."""

import re
from typing import Any

from pydantic import DirectoryPath, NonNegativeInt, PositiveInt

from tsgen.errors import TsgenError
from tsgen.models.protocols import Capability, Task
from tsgen.serialization.registry import NUMPY_CLASS_PATHS, find_numpy_class
from tsgen.settings import Duration, ValidatedSettings
from tsgen.tables.table import log

# The NumPy and the window model that `model=auto` resolves to.
DEFAULT_MODELS: dict[Task, str] = {"fill": "stacked", "sample": "rowwise"}
WINDOW_MODELS: dict[Task, str] = {"fill": "gapfill", "sample": "flowmatch"}
FIELD_KEYS = "budget", "seed", "data.past_only"  # overrides that replace a field of FitOptions
COMMON_KEYS = {*FIELD_KEYS, "data", "data.task", "progress", "checkpoint_every", "logger", "eval"}
APP_ONLY_OVERRIDE_PATTERN = re.compile(r"[+~]*(data=(?!table)|data\.(path|options)|resume|logger=(?!csv))")


def check_imputer(name: str, capabilities: Capability) -> None:
    if Capability.IMPUTES not in capabilities:
        raise TsgenError(f"{name} only generates. To fill gaps, use an imputer such as stacked.")


def get_model_keys(name: str) -> list[str]:
    """Return the override keys of a NumPy model's settings, or [] for a network."""
    model_class = find_numpy_class(name)
    fields = model_class.Settings.model_fields if model_class else ()
    return [f"model.{field}" for field in fields if field != "name"]


class FitOptions(ValidatedSettings):
    model: str = "auto"
    budget: Duration | None = None
    seed: NonNegativeInt = 0
    length: PositiveInt | None = None
    past_only: bool = False
    overrides: list[str] = []
    device: str = "auto"
    config_dir: DirectoryPath | None = None

    def replace(self, **changes: Any) -> FitOptions:
        return self.model_copy(update=changes)

    def resolve_model(self, task: Task) -> FitOptions:
        """Return a copy that names the model for `task`, and reject options that the model does not have.

        `model` stays auto only if `task` is "sample" and the choice depends on the table.
        """
        if app_overrides := [
            override for override in self.overrides if APP_ONLY_OVERRIDE_PATTERN.match(override)
        ]:
            raise TsgenError(
                f"{app_overrides[0]} only applies to the training app. Here the table has options of its own."
            )
        values = self._parse_overrides()
        name = str(values.pop("model", self.model))
        overrides = [override for override in self.overrides if not override.startswith("model=")]
        resolved = self.replace(model=name, overrides=overrides)
        if name != "auto" and name not in NUMPY_CLASS_PATHS:
            return resolved
        fields = {key.removeprefix("data."): values[key] for key in FIELD_KEYS if key in values}
        resolved = FitOptions(**resolved.model_dump() | fields)
        names = [DEFAULT_MODELS["fill"], DEFAULT_MODELS[task]] if name == "auto" else [name]
        known_keys = COMMON_KEYS.union(*map(get_model_keys, names))
        window_options = ["--length"] * bool(self.length) + [key for key in values if key not in known_keys]
        if not window_options:
            return resolved.replace(model=names[0]) if task == "fill" else resolved
        if name != "auto":
            raise TsgenError(
                f"{window_options[0]} does not apply to {name}, which has no window and no network. "
                f"Its keys are {', '.join(get_model_keys(name))}."
            )
        log.info(f"{window_options[0]} asks for a window model, so this uses {WINDOW_MODELS[task]}.")
        return resolved.replace(model=WINDOW_MODELS[task])

    def select_model(self, name: str) -> FitOptions:
        """Return a copy for one of auto's two models, without the other model's overrides."""
        keys = get_model_keys(name) or ["progress"]
        return self.replace(model=name, overrides=[o for o in self.overrides if o.partition("=")[0] in keys])

    def get_settings(self, name: str) -> dict[str, Any]:
        """Return the settings of the NumPy model `name` that the overrides change."""
        values = self._parse_overrides()
        return {key.removeprefix("model."): values[key] for key in get_model_keys(name) if key in values}

    def _parse_overrides(self) -> dict[str, Any]:
        pairs = (override.lstrip("+").partition("=")[::2] for override in self.overrides)
        return {key: None if value == "null" else value for key, value in pairs}
