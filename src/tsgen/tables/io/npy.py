"""NumPy array files."""

from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile

from tsgen.errors import TsgenError
from tsgen.file_extensions import NPZ_SUFFIX
from tsgen.tables.io.frames import from_array, from_frame, to_source_array
from tsgen.tables.table import Table


def read_npy(path: Path) -> Table:
    """Read a .npy file, or a .npz archive of one array. A structured array is read as a table."""
    with path.open("rb") as file:
        if path.suffix.lower() == NPZ_SUFFIX:
            archive = NpzFile(file, allow_pickle=False)
            if len(archive) != 1:
                raise TsgenError(
                    f"{path.name} holds the arrays {archive.files}. Save one array, with numpy.save."
                )
            array = archive[archive.files[0]]
        else:
            array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        return from_frame(pd.DataFrame(array), path.name)
    return replace(from_array(array), name=path.name)


def check_npy_columns(table: Table) -> None:
    if table.format.kind != "array":
        raise TsgenError(
            "A .npy file has no column names, so it needs an array as input. Write a .csv or .parquet."
        )


def write_npy(table: Table, file: IO[bytes]) -> None:
    np.save(file, to_source_array(table))
