"""Hourly air quality and weather at 11 stations around Beijing: KDD Cup 2018."""

import numpy as np
import pandas as pd

from tsgen.data.series import Series
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import RemoteFile

BASE_URL = "https://raw.githubusercontent.com/tc-imba/kdd2018/9f8c80e07bdd5bebd770fbad35f45b81098c112d/"
AIR, WEATHER = (
    RemoteFile(f"kdd2018/{name}", BASE_URL + name, None)
    for name in ("beijing_17_18_aq.csv", "beijing_17_18_meo.csv")
)
STATIONS = [
    *("daxing", "fangshan", "fengtai", "huairou", "mentougou", "miyun"),
    *("pingchang", "pinggu", "shunyi", "tongzhou", "yanqing"),
]
POLLUTANTS = ["PM2.5", "PM10", "NO2", "CO", "O3", "SO2"]
WEATHER_VARIABLES = ["temperature", "pressure", "humidity", "wind_direction", "wind_speed"]
HOURS = pd.date_range("2017-01-30 16:00", periods=365 * 24, freq="h")
MIN_SENTINEL = 999_000


class KDD(SeriesDataModule):
    def load(self) -> Series:
        air = _read_station_data(AIR, "stationId", POLLUTANTS)
        weather = _read_station_data(WEATHER, "station_id", WEATHER_VARIABLES)
        columns = [(name, station) for station in STATIONS for name in POLLUTANTS + WEATHER_VARIABLES]
        frame = pd.concat([air, weather], axis=1)[columns]
        self.names = [f"{station} {name}" for name, station in columns]
        variables = np.array([name for name, _ in columns[: self.settings.channels]])
        self.forecast_targets = [
            np.flatnonzero(variables == name) for name in POLLUTANTS if name in variables
        ]
        return Series.from_values(frame.to_numpy())


def _read_station_data(source: RemoteFile, station_column: str, variables: list[str]) -> pd.DataFrame:
    frame = pd.read_csv(source.fetch_file(), parse_dates=["utc_time"])
    station = frame[station_column].str.replace(r"(huayuan)?_(aq|meo)$", "", regex=True)
    station = station.replace("yanqin", "yanqing")  # the air quality file's spelling
    readings = frame[variables].where(frame[variables] < MIN_SENTINEL)
    return readings.groupby([frame["utc_time"], station]).mean().unstack().reindex(HOURS)
