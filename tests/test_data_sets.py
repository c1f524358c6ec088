import hashlib
import re
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import make_short_run_overrides, run_training_app

from tsgen.config import compose_config, instantiate_config
from tsgen.datasets import kdd
from tsgen.datasets.download import RemoteFile
from tsgen.datasets.physionet import PARAMETERS, compute_hourly_means
from tsgen.errors import TsgenError
from tsgen.models.baselines.imputation.simple import LinearImputer
from tsgen.models.inference.window_imputation import impute_series


def load_dataset(name, *overrides, hold_out=False):
    data = instantiate_config(compose_config([f"data={name}", *overrides]).data)
    data.prepare_splits(hold_out)
    return data


def test_sines_match_the_published_distribution():
    windows = load_dataset("sines").train.to_array()
    assert windows.shape == (10_000, 24, 5)
    # The mean of sin(p) for p in U[0, 0.1] is (1 - cos 0.1) / 0.1.
    assert windows[:, 0].mean() == pytest.approx(((1 - np.cos(0.1)) / 0.1 + 1) / 2, abs=2e-4)


def test_stocks_are_sorted_oldest_first(real_data):
    data = load_dataset("stocks")
    assert data.complete.values.shape == (3685, 6)
    assert data.complete.values[0, 0] == 49.676899
    assert data.schema.per_channel("group_index").tolist() == [0, 1, 2, 3, 3, 5]


def test_energy_has_the_expected_shape_and_values(real_data):
    data = load_dataset("energy", "drop=0.5")
    assert (len(data.train), data.schema.width) == (19_712, 28)
    assert data.complete.values[0, :3].tolist() == [60, 30, 19.89]
    assert data.schema.channels[27].group_index == 26


def test_without_dm_control_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("TSGEN_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "dm_control.suite", None)
    with pytest.raises(TsgenError, match=r'"mujoco>=[\d.]+" && pip install --no-deps dm-control$'):
        load_dataset("mujoco", "data.series=20")


def test_mujoco_positions_integrate_their_velocities():
    pytest.importorskip("dm_control", reason="the mujoco extra is not installed")
    windows = load_dataset("mujoco", "data.series=20").train.to_array()
    assert windows.shape == (20, 24, 14)
    np.testing.assert_allclose(np.diff(windows[..., :7], axis=1), 0.005 * windows[:, 1:, 7:], atol=1e-9)


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    monkeypatch.setenv("TSGEN_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.csv").write_text("1,2")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "1,2")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.csv", "a.zip"])
def test_a_file_is_downloaded_once(server_url, tmp_path, name):
    source = RemoteFile(
        "set/a.csv", f"{server_url}/{name}", hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    )
    assert source.fetch_file().read_text() == "1,2"
    (tmp_path / name).unlink()
    assert source.fetch_file().read_text() == "1,2"


@pytest.mark.parametrize(("name", "cause"), [("a.csv", "checksum is wrong"), ("absent.csv", "HTTPError")])
def test_download_error_names_the_file_and_its_destination(server_url, tmp_path, name, cause):
    source = RemoteFile("set/a.csv", f"{server_url}/{name}", "0" * 64)
    with pytest.raises(TsgenError, match=f"{cause}.*put a.csv at .*own/set/a.csv"):
        source.fetch_file()
    (tmp_path / "own/set").mkdir(parents=True)
    (tmp_path / "own/set/a.csv").write_text("mine")
    assert source.fetch_file().read_text() == "mine"


def test_physionet_splits_and_linear_interpolation_error(real_data):
    data = load_dataset("physionet", hold_out=True)
    assert data.complete.values.shape == (4000 * 48, 35)
    assert data.complete.labels.sum() == 554
    assert (len(data.train), len(data.validation.truth), len(data.test.truth)) == (2560, 640, 800)
    assert data.test.hidden_mask.sum() / data.test.truth.observed.sum() == pytest.approx(0.1, abs=1e-4)
    imputed = impute_series(LinearImputer(data.schema, name="linear"), data.test.visible)
    errors = np.abs(imputed - data.test.truth.values) / data.schema.per_channel("scale")
    assert errors[data.test.hidden_mask].mean() == pytest.approx(0.366, abs=0.02)  # as published


def test_physionet_readings_are_averaged_by_the_hour(tmp_path):
    lines = ["00:00,RecordID,7", "00:00,Height,-1", "00:07,HR,70", "00:59,HR,80", "01:00,,3", "48:00,HR,60"]
    (tmp_path / "7.txt").write_text("\n".join(["Time,Parameter,Value", *lines]))
    with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "7.txt", "set-a/7.txt")
    (stay,) = compute_hourly_means(tmp_path / "set.tar.gz")
    actual = {(hour, PARAMETERS[c]): stay[hour, c] for hour, c in np.argwhere(~np.isnan(stay))}
    assert actual == {(0, "RecordID"): 7, (0, "HR"): 75, (47, "HR"): 60}


def test_kdd_is_split_by_time(real_data):
    data = load_dataset("kdd", "drop=0.5", hold_out=True)
    assert data.complete.values.shape == (8760, 121)
    assert data.complete.values[0, :11].tolist() == [109, 120, 30, 1.3, 46, 36, -2.2, 1027.7, 15, 226, 2.3]
    assert 1 - data.complete.observed.mean() == pytest.approx(0.125, abs=0.005)
    assert np.nanmax(data.complete.values) < 999_000
    assert data.test.truth.times.tolist() == list(range(7884, 8760))


def test_kdd_normalizes_station_names(tmp_path, monkeypatch):
    aliases = {"yanqing": "yanqin", "fengtai": "fengtaihuayuan"}
    monkeypatch.setenv("TSGEN_DATA", str(tmp_path))
    (tmp_path / "kdd2018").mkdir()
    for source, key, ids, variables in (
        (kdd.AIR, "stationId", [f"{aliases.get(name, name)}_aq" for name in kdd.STATIONS], kdd.POLLUTANTS),
        (kdd.WEATHER, "station_id", [f"{name}_meo" for name in kdd.STATIONS], kdd.WEATHER_VARIABLES),
    ):
        columns = {key: ids, "utc_time": kdd.HOURS[0]} | dict.fromkeys(variables, range(11))
        pd.DataFrame(columns).to_csv(tmp_path / source.path, index=False)
    assert instantiate_config(compose_config(["data=kdd"]).data).load().values[0].tolist() == sorted(
        [*range(11)] * 11
    )


def test_documented_outside_data_set_trains(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "adding-a-data-set.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", page))
    (tmp_path / "my_conf" / "data").mkdir(parents=True)
    (tmp_path / "my_conf" / "data" / "walks.yaml").write_text(blocks["yaml"])
    (tmp_path / "walks.py").write_text(blocks["python"])
    overrides = ["data=walks", "data.series=2", "eval=none", "hydra.run.dir=run"]
    run_training_app(
        tmp_path, "--config-dir", "my_conf", *overrides, *make_short_run_overrides("timevae"), check=True
    )
    assert np.load(tmp_path / "run" / "samples.npy").shape == (2 * 77, 24, 3)
