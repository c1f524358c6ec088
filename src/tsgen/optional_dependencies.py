"""Imports of optional dependencies, with installation instructions if one is missing."""

from importlib import import_module
from importlib.metadata import requires, version
from importlib.util import find_spec
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from tsgen.errors import TsgenError


def make_missing_extra_error(extra: str, needed_by: str) -> TsgenError:
    # tsgen on PyPI is an unrelated package, so the command lists the requirements instead.
    return TsgenError(f'{needed_by} needs the extra "{extra}". Install it: {build_install_command(extra)}')


def build_install_command(extra: str) -> str:
    requirements = (Requirement(line) for line in requires("tsgen") or [])
    extra_requirements = (
        requirement
        for requirement in requirements
        if requirement.marker and requirement.marker.evaluate({"extra": extra})
    )
    command = "pip install " + " ".join(
        f'"{requirement.name}{requirement.specifier}"' for requirement in extra_requirements
    )
    # dm-control requires labmaze, which pip cannot build and the hopper does not use.
    return command + " && pip install --no-deps dm-control" * (extra == "mujoco")


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise make_missing_extra_error(extra, needed_by) from error


def import_lightgbm() -> Any:
    """LightGBM's wheels load the system's OpenMP library, which macOS and slim Linux images lack."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise TsgenError(
            "LightGBM cannot load the OpenMP library. Install it with `brew install libomp` on macOS, or "
            f"`apt install libgomp1` on Debian and Ubuntu. The error was: {str(error).partition('\n')[0]}"
        ) from error


def require_current_cloudpickle() -> None:
    """Hydra's Ray launcher installs an old cloudpickle, with which submitit overflows the stack."""
    if find_spec("cloudpickle") and Version(version("cloudpickle")) < Version("3.1.2"):
        raise TsgenError("submitit needs a later cloudpickle. Install it: pip install --upgrade cloudpickle")


def require_wandb_login(wandb: Any, alternative: str = "") -> None:
    if not wandb.login(prompt=False, verify=False):
        raise TsgenError(f"Nobody is logged in to W&B. Run `wandb login`{alternative}.")
