import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from support import SMALL_DATA, TRAIN, load_weights, make_short_run_overrides, mark_slow, run_training_app

from tsgen.config import compose_config
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.evaluation.metrics import generation_suite
from tsgen.evaluation.metrics.statistic_errors import MarginalError
from tsgen.experiments.launch import start_run
from tsgen.experiments.sweeps import get_job_name

SMALL = [*SMALL_DATA, "eval=none"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def find_finished_jobs(directory):
    return {
        OmegaConf.load(path.with_name("config.yaml")).seed: path for path in directory.rglob("metrics.json")
    }


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("launcher", [[], mark_slow(JOBLIB)])
def test_a_failed_job_loses_no_other_and_finished_jobs_are_not_run_again(tmp_path, launcher):
    command = ["-m", *SMALL, *make_short_run_overrides("tforcing"), "seed=0,-1,2", *launcher]
    done = run_training_app(tmp_path, *command)
    assert done.returncode == 1
    assert "Not every job finished" in done.stderr
    assert "Traceback" not in done.stderr
    written = {seed: path.stat().st_mtime_ns for seed, path in find_finished_jobs(tmp_path).items()}
    assert set(written) == {0, 2}

    again = run_training_app(tmp_path, *command, "jobs_per_gpu=2")
    assert (again.returncode, again.stderr.count("has finished already")) == (1, 2)
    assert {seed: path.stat().st_mtime_ns for seed, path in find_finished_jobs(tmp_path).items()} == written


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "sent"), [([], signal.SIGTERM), (JOBLIB, signal.SIGTERM), (JOBLIB, signal.SIGKILL)]
)
def test_a_stopped_sweep_goes_on_to_the_same_weights(tmp_path, launcher, sent):
    settings = [*SMALL, *make_short_run_overrides("tforcing", 300), "model.layers=1"]
    command = ["-m", *settings, "seed=0,1,2", *launcher]
    sweep = subprocess.Popen([*TRAIN, *command], cwd=tmp_path, stderr=subprocess.DEVNULL)
    wait_until(lambda: any(tmp_path.rglob("resume.ckpt")))
    sweep.send_signal(sent)
    assert sweep.wait() != 0
    assert not find_finished_jobs(tmp_path)

    assert run_training_app(tmp_path, *command).returncode == 0
    runs = find_finished_jobs(tmp_path)
    assert set(runs) == {0, 1, 2}
    seed = next(seed for seed, path in runs.items() if "resumed_from" in json.loads(path.read_text()))
    start_run(compose_config([*settings, f"seed={seed}"]), tmp_path / "whole")
    torch.testing.assert_close(
        load_weights(runs[seed].parent), load_weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_a_sweep_prepares_its_data_and_computes_its_controls_once(tmp_path, monkeypatch):
    def score_first_value(_metric, real, synthetic, _rng):
        calls.append("score")
        return synthetic[0, 0, 0]

    calls, arrange = [], SeriesDataModule.prepare_splits
    monkeypatch.setattr(
        SeriesDataModule, "prepare_splits", lambda *a, **k: (calls.append("arrange"), arrange(*a, **k))
    )
    monkeypatch.setattr(
        generation_suite.GenerationSuite, "_build_metrics", lambda *_: {"marginal_error": MarginalError()}
    )
    monkeypatch.setattr(generation_suite.GenerationSuite, "_embed_windows", lambda *_: None)
    monkeypatch.setattr(MarginalError, "compare_windows", score_first_value)

    def run_job(name, *overrides, in_sweep=True):
        calls.clear()
        config = compose_config(
            [*SMALL_DATA, *make_short_run_overrides("tforcing"), "eval=quick", *overrides]
        )
        metrics = start_run(config, tmp_path / name, in_sweep)
        return [metrics[f"marginal_error_{control}"] for control in ("real", "copy")], list(calls)

    expected, all_calls = run_job("alone", in_sweep=False)
    assert all_calls == ["arrange", "score", "score", "score"]
    assert run_job("first") == (expected, all_calls)
    assert run_job("second", "model.lr=0.1") == (expected, ["score"])
    assert run_job("other data", "data.series=61")[1] == all_calls


def test_a_job_is_new_when_its_settings_or_its_table_have_changed(tmp_path):
    table = tmp_path / "readings.csv"
    table.touch()

    def name(*overrides):
        return get_job_name(_root_=compose_config(["data=table", f"data.path={table}", *overrides]))

    first = name()
    assert first == name("seed=0") != name("seed=1")
    os.utime(table, (0, 0))
    assert name() != first


@pytest.mark.slow
def test_a_sweep_through_submitits_local_executor(tmp_path):
    pytest.importorskip("submitit")
    done = run_training_app(
        tmp_path,
        "-m",
        *SMALL,
        *make_short_run_overrides("tforcing"),
        "seed=0,1",
        "hydra/launcher=submitit_local",
    )
    assert done.returncode == 0, done.stderr
    assert set(find_finished_jobs(tmp_path)) == {0, 1}


def test_submitit_is_refused_with_the_cloudpickle_that_the_ray_launcher_installs(tmp_path, monkeypatch):
    (metadata := tmp_path / "cloudpickle-2.2.1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: cloudpickle\nVersion: 2.2.1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run_training_app(tmp_path, "-m", "seed=0,1", "hydra/launcher=submitit_local")
    assert done.stderr.endswith("pip install --upgrade cloudpickle\n")


@pytest.fixture
def ray_cluster(tmp_path_factory, monkeypatch):
    pytest.importorskip("ray")
    home = tmp_path_factory.mktemp("head")
    # Without this file, Ray asks the clouds' metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on loopback
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--node-ip-address=127.0.0.1", "--num-cpus=2", "--disable-usage-stats"]
    options += ["--include-dashboard=false", "--object-store-memory=100000000", "--block"]
    command = [Path(sys.executable).with_name("ray"), "start", "--head", *options]
    with subprocess.Popen(
        command, cwd=home, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}
    ) as head:
        assert any("runtime started" in line for line in head.stdout)
        yield f"127.0.0.1:{port}"
        head.terminate()
        head.communicate()


@pytest.mark.slow
def test_a_sweep_through_a_ray_cluster(tmp_path, ray_cluster):
    launcher = ["hydra/launcher=ray_cluster", f"hydra.launcher.ray.init.address={ray_cluster}"]
    done = run_training_app(
        tmp_path, "-m", *SMALL, *make_short_run_overrides("tforcing"), "seed=0,1", *launcher
    )
    assert done.returncode == 0, done.stderr
    assert set(find_finished_jobs(tmp_path)) == {0, 1}
