"""The first 48 hours of 4,000 intensive care stays: set A of the 2012 challenge (Silva et al. 2012)."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from tsgen.data.series import Array, Series
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import RemoteFile, load_or_build_array

BASE_URL = "https://physionet.org/files/challenge-2012/1.0.0/"
STAYS = RemoteFile(
    "physionet2012/set-a.tar.gz",
    BASE_URL + "set-a.tar.gz",
    "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
)
OUTCOMES = RemoteFile(
    "physionet2012/Outcomes-a.txt",
    BASE_URL + "Outcomes-a.txt",
    "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
)
HOURS = 48
READINGS = [
    *("ALP", "ALT", "AST", "Albumin", "BUN", "Bilirubin", "Cholesterol", "Creatinine", "DiasABP", "FiO2"),
    *("GCS", "Glucose", "HCO3", "HCT", "HR", "K", "Lactate", "MAP", "Mg", "NIDiasABP", "NIMAP", "NISysABP"),
    *("Na", "PaCO2", "PaO2", "Platelets", "RespRate", "SaO2", "SysABP", "Temp", "TroponinI", "TroponinT"),
    *("Urine", "WBC", "pH"),
]
# The E²GAN paper's 42 features include the record id, which is not a measurement.
EXTRAS = ["MechVent", "Weight"]
DESCRIPTORS = ["Age", "Gender", "Height", "ICUType"]
PARAMETERS = [*READINGS, *EXTRAS, *DESCRIPTORS, "RecordID"]


class PhysioNet(SeriesDataModule):
    class Settings(SeriesDataModule.Settings):
        all_features: bool

    settings: Settings

    def load(self) -> Series:
        archive = STAYS.fetch_file()
        file_stat = archive.stat()
        grid = load_or_build_array(
            f"physionet2012/hourly-{file_stat.st_size}-{file_stat.st_mtime_ns}",
            lambda: compute_hourly_means(archive),
        )
        deaths = pd.read_csv(OUTCOMES.fetch_file(), index_col="RecordID")["In-hospital_death"]
        labels = deaths.loc[grid[:, 0, -1].astype(int)].to_numpy()
        self.names = PARAMETERS[:-1] if self.settings.all_features else READINGS
        return Series.from_values(grid[..., : len(self.names)], labels=labels)


def compute_hourly_means(archive: Path) -> Array:
    """Return (stays, 48, parameters) means, sorted by record id. Descriptors are in the first hour."""
    with tarfile.open(archive) as tar:
        files = (tar.extractfile(member) for member in tar if member.name.endswith(".txt"))
        bodies = [file.read().partition(b"\n")[2] for file in files if file]
    text = io.BytesIO(b"\n".join(bodies).replace(b":", b","))
    events = pd.read_csv(
        text, names=["hour", "minute", "parameter", "value"], dtype={"parameter": "category"}
    )
    column = events["parameter"].cat.set_categories(PARAMETERS).cat.codes.to_numpy()
    stay = np.cumsum(events["parameter"].to_numpy() == "RecordID") - 1
    # A reading at 48:00 belongs to the last hour, and -1 means unknown.
    hour, value = events["hour"].to_numpy().clip(max=HOURS - 1), events["value"].to_numpy()
    is_valid = (column >= 0) & (value != -1) & ~np.isnan(value)
    shape = (len(bodies), HOURS, len(PARAMETERS))
    cells = np.ravel_multi_index((stay[is_valid], hour[is_valid], column[is_valid]), shape)
    sums, counts = (np.bincount(cells, weights, int(np.prod(shape))) for weights in (value[is_valid], None))
    grid = (sums / np.where(counts, counts, np.nan)).reshape(shape)
    return grid[grid[:, 0, -1].argsort()]
