"""A house's appliances, rooms and weather, every 10 minutes (Candanedo et al. 2017)."""

import pandas as pd

from tsgen.data.series import Series
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import RemoteFile

SOURCE = RemoteFile(
    "energy/energydata_complete.csv",
    "https://archive.ics.uci.edu/static/public/374/appliances+energy+prediction.zip",
    "2fccf354445d886e7917620b0195db1f3e3e34d5a067a93b844694a4c561255a",
)


class Energy(SeriesDataModule):
    has_authors_scorer = True

    def load(self) -> Series:
        frame = pd.read_csv(SOURCE.fetch_file()).drop(columns="date")
        self.names = list(frame.columns)
        return Series.from_values(frame.to_numpy())
