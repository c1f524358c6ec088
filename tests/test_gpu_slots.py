"""How a sweep's jobs share GPUs, with stand-ins for the GPUs."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from tsgen.config import CONFIG_DIRECTORY
from tsgen.experiments import gpu_slots
from tsgen.experiments.workers import StartWorkerPerSlot

GPU_COUNT = 3


@pytest.fixture(autouse=True)
def fake_gpus(tmp_path, monkeypatch):
    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: GPU_COUNT,
        get_device_properties=lambda index: SimpleNamespace(uuid=f"gpu-{index}"),
        empty_cache=lambda: None,
    )
    monkeypatch.setattr(gpu_slots, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(gpu_slots, "gc", SimpleNamespace(collect=lambda: None))
    monkeypatch.setattr(gpu_slots, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(gpu_slots.tempfile, "tempdir", str(tmp_path))


def make_trainer_config(devices=1):
    return OmegaConf.create({"accelerator": "auto", "devices": devices})


def test_a_gpu_gets_at_most_its_number_of_jobs_and_exclusive_jobs_share_nothing():
    busy = []

    def run_job(device_count, jobs_per_gpu):
        def measure_load(devices):
            busy.extend(devices)
            time.sleep(0.05)
            load = max(busy.count(device) for device in devices)
            for device in devices:
                busy.remove(device)
            return len(set(devices)), load

        return gpu_slots.run_in_slot(make_trainer_config(device_count), jobs_per_gpu, measure_load)

    jobs = [(1, 2)] * 8 + [(2, 2), (1, 1), (3, 2)] + [(1, 2)] * 8
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(run_job, *zip(*jobs, strict=True)))
    for (device_count, jobs_per_gpu), (claimed_count, load) in zip(jobs, results, strict=True):
        assert claimed_count == device_count
        assert load <= (jobs_per_gpu if device_count == 1 else 1)


def test_jobs_spread_over_the_gpus_before_they_share_one():
    def claim(remaining):
        if not remaining:
            return []
        return gpu_slots.run_in_slot(make_trainer_config(), 2, lambda devices: devices + claim(remaining - 1))

    assert claim(6) == [0, 1, 2, 0, 1, 2]


def test_a_job_that_runs_out_of_memory_is_retried_alone_once(monkeypatch, capsys):
    def run_out_of_memory(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    limits, claim_slots = Counter(), gpu_slots.claim_slots
    monkeypatch.setattr(
        gpu_slots, "claim_slots", lambda *args: (limits.update(args[2:]), claim_slots(*args))[1]
    )
    with pytest.raises(torch.OutOfMemoryError):
        gpu_slots.run_in_slot(make_trainer_config(), 4, run_out_of_memory)
    assert limits == {4: 1, 1: 1}
    assert capsys.readouterr().err.count("retried alone") == 1


@pytest.mark.parametrize(
    ("overrides", "worker_count"),
    [
        ("", 12),
        ("jobs_per_gpu=2", 6),
        ("jobs_per_gpu=32", 16),
        ("budget=1min", 3),
        ("budget=1min jobs_per_gpu=2", 6),
        ("trainer.devices=[1]", 4),
        ("trainer=ddp", None),
        ("trainer.accelerator=cpu", None),
        ("hydra/launcher=basic", None),
        ("hydra/launcher=joblib", 12),
        ("hydra/launcher=joblib trainer.accelerator=cpu", -1),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=5", 5),
    ],
)
def test_a_sweep_starts_a_worker_for_each_slot(monkeypatch, overrides, worker_count):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = compose("train", overrides.split(), return_hydra_config=True)
    StartWorkerPerSlot().on_multirun_start(config)
    assert config.hydra.launcher.get("n_jobs") == worker_count
    assert ("Joblib" in config.hydra.launcher._target_) == (worker_count is not None)
