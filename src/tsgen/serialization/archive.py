"""Format 3: an NPZ archive with the arrays of record i under `i/`, and all metadata in a JSON manifest."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile
from pydantic import ValidationError

from tsgen.atomic_write import write_atomically
from tsgen.errors import TsgenError
from tsgen.serialization.migrations.v2 import upgrade_record
from tsgen.serialization.model_record import ModelRecord, describe_invalid_field

FORMAT_VERSION = 3


def write_records(path: Path, records: Sequence[ModelRecord]) -> None:
    manifest = {"format_version": FORMAT_VERSION, "parts": [record.model_dump() for record in records]}
    arrays = {
        f"{index}/{name}": array
        for index, record in enumerate(records)
        for name, array in record.arrays.items()
    }
    manifest_bytes = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, manifest=manifest_bytes, **arrays)


def read_records(path: Path, with_arrays: bool = True) -> list[ModelRecord]:
    """With `with_arrays=False`, the records load quickly but cannot be built into models."""
    if not path.is_file():
        raise TsgenError(f"{path}: there is no such file.")
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            if not any(name.endswith("/data.pkl") for name in archive):
                return _parse_records(archive, path, with_arrays)
        from tsgen.serialization.migrations.v1 import read_format_1

        return [ModelRecord(**upgrade_record(*read_format_1(path)), source=str(path))]
    except TsgenError:
        raise
    except (KeyError, ValidationError) as error:
        raise TsgenError(f"{path} is not a complete tsgen model: {describe_invalid_field(error)}") from error
    except Exception as error:  # zipfile, NumPy and torch raise many exception types for a corrupt file
        raise TsgenError(f"{path} is not a saved tsgen model, or it is damaged or truncated.") from error


def _parse_records(archive: NpzFile, path: Path, with_arrays: bool) -> list[ModelRecord]:
    if "manifest" not in archive:
        raise KeyError("manifest")
    manifest = json.loads(archive["manifest"].tobytes())
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise TsgenError(f"{path} has format {version}, from a newer tsgen. Upgrade to open it.")
    if not manifest["parts"]:
        raise KeyError("parts")
    records = []
    for index, fields in enumerate(manifest["parts"]):
        array_names = [name for name in archive if with_arrays and name.startswith(f"{index}/")]
        arrays = {name.partition("/")[2]: archive[name] for name in array_names}
        fields = upgrade_record(fields, arrays) if version == 2 else fields | {"arrays": arrays}
        records.append(ModelRecord(**fields, source=str(path)))
    return records
