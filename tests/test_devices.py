import pytest
from lightning.pytorch.accelerators import MPSAccelerator
from support import SMALL_DATA, make_short_run_overrides, train_model

from tsgen.config import compose_config
from tsgen.errors import TsgenError
from tsgen.experiments import job


def test_a_mac_trains_on_its_cpu_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda *_: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert train_model(*make_short_run_overrides("grud"), "progress=true")[0].device.type == "cpu"
    assert "Training grud on cpu." in capsys.readouterr().err
    with pytest.raises(TsgenError, match="float64"):
        train_model(*make_short_run_overrides("grud"), "trainer.accelerator=mps")


def test_a_sweeps_job_is_scored_on_the_devices_that_it_locked(monkeypatch, tmp_path):
    scored_with = []

    monkeypatch.setattr(job, "run_in_slot", lambda _trainer, _limit, run_job: run_job("1"))
    monkeypatch.setattr(
        job, "score_run", lambda _, __, config, *___: scored_with.append(config.trainer.devices)
    )
    job.train_and_score(compose_config([*SMALL_DATA, "model=linear"]), tmp_path, jobs_per_gpu=1)
    assert scored_with == ["1"]
