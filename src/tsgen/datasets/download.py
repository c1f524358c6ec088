"""Finding, downloading and caching the benchmark files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pooch

from tsgen.atomic_write import write_atomically
from tsgen.data.series import Array
from tsgen.errors import TsgenError


def get_cache_directory() -> Path:
    return Path(os.environ.get("TSGEN_CACHE") or pooch.os_cache("tsgen"))


@dataclass(frozen=True)
class RemoteFile:
    """A public file. If `url` is a zip archive, `path` names the member to extract."""

    path: str
    url: str
    sha256: str | None

    def fetch_file(self) -> Path:
        """Return the copy under TSGEN_DATA, unverified, if it exists, otherwise a checksummed download."""
        data_directory = os.environ.get("TSGEN_DATA")
        if data_directory and (local_path := Path(data_directory, self.path)).is_file():
            return local_path
        target, zipped = get_cache_directory() / self.path, self.url.endswith(".zip")
        pooch.get_logger().setLevel("WARNING")
        try:
            fetched = pooch.retrieve(
                self.url,
                self.sha256,
                fname=target.name + ".zip" * zipped,
                path=target.parent,
                processor=pooch.Unzip([target.name]) if zipped else None,
            )
        except (OSError, ValueError, BadZipFile) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise TsgenError(
                f"Could not download {self.url} ({cause}). Fetch it yourself{', unzip it' * zipped}, "
                f"and put {target.name} at {Path(data_directory or '$TSGEN_DATA', self.path)}"
                + ("." if data_directory else ", with TSGEN_DATA set to a directory of your choice.")
            ) from error
        return Path(fetched[0] if zipped else fetched)


def load_or_build_array(name: str, build: Callable[[], Array]) -> Array:
    """Load an array from the cache, or `build` it. `name` must change whenever the result would."""
    path = get_cache_directory() / f"{name}.npy"
    if not path.exists():
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, build())
    return np.load(path)
