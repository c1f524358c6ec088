"""Models from outside the package. Only the user's `config_dir` may name a module to import, never a saved file."""

import sys
from pathlib import Path
from pkgutil import resolve_name

from tsgen.errors import TsgenError


def import_outside_models(config_dir: Path) -> None:
    """Import the `_target_` class of each file in `config_dir/model/`."""
    from omegaconf import OmegaConf  # stacked and rowwise start faster without it

    if not (paths := sorted(config_dir.glob("model/*.yaml"))):
        raise TsgenError(f"--config-dir {config_dir}: no file matches {config_dir / 'model/*.yaml'}.")
    # `python -m tsgen.train` searches the working directory, but the `tsgen` script does not.
    sys.path += [name for name in map(str, (Path.cwd(), config_dir.resolve().parent)) if name not in sys.path]
    for path in paths:
        try:
            if target := OmegaConf.select(OmegaConf.load(path), "_target_"):
                resolve_name(target)
        except Exception as error:  # the YAML parser and the user's module can raise any type
            raise TsgenError(
                f"{path}: cannot import its _target_. {type(error).__name__}: {error}"
            ) from error
