"""Google's daily prices and volume, 2004 to 2019 (Yoon et al. 2019)."""

import pandas as pd

from tsgen.data.series import Series
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import RemoteFile

SOURCE = RemoteFile(
    "stocks/stock_data.csv",
    "https://raw.githubusercontent.com/jsyoon0823/TimeGAN/"
    "8f6181cb9b9d2fa0c930cd902411d9ac8a308e07/data/stock_data.csv",
    "134b8a00eb4eefa3242dd7ae85144082da80dedf75a1a656d5d08f97cd95277a",
)


class Stocks(SeriesDataModule):
    def load(self) -> Series:
        # The file is oldest first already; the papers' loaders reverse it by mistake.
        frame = pd.read_csv(SOURCE.fetch_file())
        self.names = list(frame.columns)
        return Series.from_values(frame.to_numpy())
