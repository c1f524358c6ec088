"""Config composition and validation. No slow imports here, so that --help is fast."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeInt

from tsgen.errors import TsgenError
from tsgen.optional_dependencies import make_missing_extra_error
from tsgen.settings import Duration, UnitFraction, ValidatedSettings

# The wheel has conf/ inside the package; a checkout has it at the repository root.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf"
    if (_PACKAGE_DIRECTORY / "conf").is_dir()
    else _PACKAGE_DIRECTORY.parents[1] / "conf"
)

SCHEDULING_KEY = "jobs_per_gpu"  # does not affect results, so a sweep may resume with another value
DEFAULT_JOBS_PER_GPU, MAX_JOBS_PER_GPU = 4, 32
LAUNCHER_EXTRAS = {"ray": "ray", "submitit_local": "slurm", "submitit_slurm": "slurm"}

_hydra_lock = threading.Lock()

OmegaConf.register_new_resolver("percent", lambda fraction: f"p{round(100 * fraction)}", replace=True)


class RunSettings(ValidatedSettings):
    """The top-level keys of a config."""

    seed: NonNegativeInt
    drop: UnitFraction
    budget: Duration | None
    checkpoint_every: Duration
    progress: bool
    # The defaults apply to a saved config.yaml or replay.yaml that lacks these keys.
    select_checkpoint: bool = False
    cuda_graphs: Literal["auto", True, False] = "auto"
    static_shapes: Literal["auto", True, False] = "auto"
    jobs_per_gpu: Annotated[int, Field(ge=1, le=MAX_JOBS_PER_GPU)] | Literal["auto"] = "auto"

    @classmethod
    def from_config(cls, config: DictConfig) -> RunSettings:
        settings = cls(**{key: config[key] for key in cls.model_fields if key in config})
        if settings.cuda_graphs is True and settings.static_shapes is False:
            raise TsgenError("cuda_graphs=true needs static shapes. Remove static_shapes=false.")
        return settings

    def resolve_jobs_per_gpu(self) -> int:
        if self.jobs_per_gpu != "auto":
            return self.jobs_per_gpu
        # A budget is wall time, so sharing a GPU would make a job's result depend on the other jobs.
        return 1 if self.budget else DEFAULT_JOBS_PER_GPU


def compose_config(overrides: Sequence[str]) -> DictConfig:
    with (
        translate_hydra_errors(),
        _isolate_hydra(),
        initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"),
    ):
        return compose("train", list(overrides))


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Save and restore the global state of a calling Hydra app, under a lock."""
    instances, classes = Singleton._instances, (GlobalHydra, JobRuntime, VersionBase)
    with _hydra_lock:
        saved = {cls: instances.pop(cls) for cls in classes if cls in instances}
        try:
            yield
        finally:
            for cls in classes:
                instances.pop(cls, None)
            instances.update(saved)  # type: ignore[arg-type]


def convert_config_to_dict(node: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node, resolve=True, throw_on_missing=True))


def resolve_class(node: DictConfig) -> type:
    try:
        return resolve_name(node["_target_"])
    except (ImportError, AttributeError) as error:
        raise TsgenError(
            f"Cannot import _target_ {node['_target_']}: {error}. For a built-in class, copy the path from {CONFIG_DIRECTORY}."
        ) from error


def instantiate_config(node: DictConfig, *arguments: Any, **extras: Any) -> Any:
    """Like Hydra's `instantiate`, but without converting arguments or wrapping exceptions."""
    settings = {key: value for key, value in convert_config_to_dict(node).items() if key != "_target_"}
    return resolve_class(node)(*arguments, **settings | extras)


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Convert Hydra's multi-line errors to one-line TsgenErrors."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name in LAUNCHER_EXTRAS:
            raise make_missing_extra_error(LAUNCHER_EXTRAS[name], f"{group}={name}") from None
        raise TsgenError(
            f"There is no {group} '{name}'. Choose from: {', '.join(error.options or [])}."
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        first_line = str(error).splitlines()[0]
        if unknown := re.match(r"Could not override '(.+?)'", first_line):
            raise TsgenError(f"There is no key '{unknown[1]}'. {_suggest_key(unknown[1])}") from None
        raise TsgenError(
            f"Cannot read the settings: {first_line.rstrip('.')}. Write each as key=value."
        ) from None


def _suggest_key(key: str) -> str:
    group, _, name = key.rpartition(".")
    files = (CONFIG_DIRECTORY / group).glob("*.yaml")
    known_keys = {str(file_key) for file in files for file_key in OmegaConf.load(file)}
    known_keys |= set(map(str, DictConfig(OmegaConf.load(CONFIG_DIRECTORY / "train.yaml")).get(group, {})))
    known_keys |= {directory.name for directory in (CONFIG_DIRECTORY / group).glob("*/")}
    matches = get_close_matches(name.lower(), known_keys - {name}, n=1, cutoff=0.7)
    return f"Did you mean '{key.removesuffix(name)}{matches[0]}'?" if matches else "--help lists the keys."
