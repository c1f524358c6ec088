import json
import os
import struct

import numpy as np
import pandas as pd
import pytest
from support import SMALL_DATA, make_short_run_overrides, mark_slow, run_training_app

from tsgen.cli.dashboard import CONFIG_KEYS, CURVE_METRICS, build_workspace

records = pytest.importorskip("wandb.proto.wandb_internal_pb2")
BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def nobody_logged_in(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_") or name == "NETRC"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")


def read_records(directory):
    """The records in the client's offline file, which is in LevelDB's log format."""
    (file,) = directory.glob("wandb/offline-run-*/*.wandb")
    data, at, whole, found = file.read_bytes(), HEADER, b"", []
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
        _, size, part = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + HEADER : at + HEADER + size], at + HEADER + size
        if part in (1, 4):  # the only part, or the last
            found.append(records.Record.FromString(whole))
            whole = b""
    return lambda kind: [getattr(record, kind) for record in found if record.HasField(kind)]


def convert_to_dict(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def list_figures(history):
    return {key for row in history for key in convert_to_dict(row.item) if key.startswith("figures/")}


def test_each_job_of_a_sweep_is_one_run_in_the_sweeps_group(tmp_path):
    settings = [*SMALL_DATA, "model.iterations=30", "eval=quick", "logger=wandb", "logger.offline=true"]
    done = run_training_app(tmp_path, "-m", "model=grud,gapfill", *settings, "hydra.sweep.dir=mine")
    assert done.returncode == 0, done.stderr
    ids = set()
    for name in ("grud", "gapfill"):
        (directory,) = tmp_path.glob(f"mine/{name}_*")
        of_kind = read_records(directory)
        run = of_kind("run")[0]
        ids.add(run.run_id)
        assert run.host == "hidden"
        assert not of_kind("stats") and not of_kind("environment")
        config = convert_to_dict(run.config.update)
        assert (run.run_group, config["model/name"], config["model/iterations"]) == ("mine", name, 30)
        assert set(CONFIG_KEYS) <= set(config)
        assert not any(isinstance(value, dict) for key, value in config.items() if key != "_wandb")

        rows = [
            row for row in (convert_to_dict(row.item) for row in of_kind("history")) if "train/loss" in row
        ]
        metrics = json.loads((directory / "metrics.json").read_text())
        assert rows[-1]["iteration"] == metrics["iterations"]
        assert set(CURVE_METRICS) <= set(rows[-1])
        assert [metric.step_metric for metric in of_kind("metric") if metric.glob_name] == ["iteration"]
        summary = convert_to_dict(item for record in of_kind("summary") for item in record.update)
        assert summary["mae"] == metrics["mae"]
        assert "figures/Imputed against true" in list_figures(of_kind("history"))
        assert not of_kind("artifact")
        assert [record.exit_code for record in of_kind("exit")] == [0]
    assert len(ids) == 2


@pytest.mark.parametrize("opted_in", [False, mark_slow(True)])
def test_a_tables_figures_and_the_model_go_only_when_asked_for(tmp_path, opted_in):
    values = np.random.default_rng(0).normal(size=(300, 2)).cumsum(0)
    pd.DataFrame(values, columns=["secret", "other"]).to_csv(tmp_path / "table.csv", index=False)
    table = ["data=table", "data.path=table.csv", "data.show_real=true", "eval=quick", "hydra.run.dir=out"]
    choices = [f"logger.upload_{what}=true" for what in ("model", "table_figures") if opted_in]
    offline = os.environ | {"WANDB_MODE": "offline"}
    done = run_training_app(
        tmp_path, *make_short_run_overrides("gapfill"), *table, "logger=wandb", *choices, env=offline
    )
    assert done.returncode == 0, done.stderr
    of_kind = read_records(tmp_path / "out")
    assert len(list_figures(of_kind("history"))) == (3 if opted_in else 1)
    assert len(of_kind("artifact")) == opted_in
    assert b"secret" not in next(tmp_path.glob("out/wandb/offline-run-*/*.wandb")).read_bytes()


def test_without_a_login_it_says_what_to_do(tmp_path):
    done = run_training_app(tmp_path, "logger=wandb", timeout=120)
    assert done.returncode == 1
    assert done.stderr.startswith(
        "Nobody is logged in to W&B. Run `wandb login`, or pass logger.offline=true"
    )


def test_the_dashboard_plots_curves_against_iterations():
    *_, training = build_workspace("team", "tsgen").sections
    assert [(panel.x, *panel.y) for panel in training.panels] == [
        ("iteration", curve) for curve in CURVE_METRICS
    ]
