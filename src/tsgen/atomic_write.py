"""Atomic file writes: a failure leaves the existing file intact."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tsgen.errors import TsgenError
from tsgen.signals import clean_up_on_termination

TEMPORARY_FILE_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    check_writable(path)
    target = path.resolve()
    temporary_path = target.with_name(f"{TEMPORARY_FILE_PREFIX}{os.getpid()}-{target.name}")
    remove_temporary_file = partial(temporary_path.unlink, missing_ok=True)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with clean_up_on_termination(remove_temporary_file):
            try:
                yield temporary_path
                if target.exists():
                    temporary_path.chmod(target.stat().st_mode)
                temporary_path.replace(target)
            finally:
                remove_temporary_file()
    except OSError as error:
        raise TsgenError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_writable(path: Path) -> None:
    """Raise if `path` or its directory is read-only. A rename would replace even a read-only file."""
    target = path.resolve()
    directory = next(parent for parent in target.parents or [target] if parent.exists())
    if not directory.is_dir():
        raise TsgenError(f"Cannot write {path}: {directory} is not a directory.")
    for existing in filter(Path.exists, (target, directory)):
        # os.access alone accepts everything for the superuser.
        has_write_bit = existing.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
        if not has_write_bit or not os.access(existing, os.W_OK):
            raise TsgenError(
                f"Cannot write {path}: {existing} is read-only. Choose another path, or change its permissions."
            )


def check_not_input(output: Path, inputs: Iterable[Path], option: str) -> None:
    """Raise if writing `output` would overwrite one of the `inputs`."""
    # Resolve as `write_atomically` does: new/../in.csv does not exist as written, but resolves to in.csv.
    target = output.resolve()
    if target.exists() and any(path.exists() and path.samefile(target) for path in inputs):
        raise TsgenError(
            f"{option} {output} is also an input file, and would be overwritten. Choose another path."
        )


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def convert_to_paths(paths: str | Iterable[str]) -> list[Path]:
    """Convert a config value, either one path or a list of paths, to a list."""
    return [Path(path) for path in ([paths] if isinstance(paths, str) else paths)]
