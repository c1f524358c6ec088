import json
import signal

import pytest
import torch
from lightning import Callback
from support import (
    MODELS,
    SMALL_DATA,
    get_model_defaults,
    load_weights,
    make_short_run_overrides,
    prepare_data,
    run_training_app,
)

from tsgen.config import compose_config, resolve_class
from tsgen.errors import StoppedError
from tsgen.experiments.launch import resume_run, start_run
from tsgen.models.base import Model
from tsgen.training import trainer
from tsgen.training.distributed import start_other_ranks

pytestmark = pytest.mark.slow
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
NEURAL = [name for name in MODELS if resolve_class(get_model_defaults(name)).phases != Model.phases]


def train_every_model(directory, rank):
    """One pair of processes trains them all, because starting a process takes longer than the training."""

    class Record(Callback):
        def on_train_batch_start(self, trainer, model, batch, *_):
            self.rows = batch.rows

        def on_train_end(self, trainer, model):
            path = directory / f"{model.settings.name}-{trainer.global_rank}"
            torch.save((self.rows, model.state_dict(), model.iteration), path)

    make_trainer = trainer._build_trainer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            trainer, "_build_trainer", lambda c, r, calls, log: make_trainer(c, r, [*calls, Record()], log)
        )
        for name in NEURAL:
            # Under a budget each rank's clock would end the phases at a different iteration.
            extras = ["budget=1s"] * (name in ("gtgan", "gapfill")) + ["drop=0.3"] * ("wave" not in name)
            extras += ["static_shapes=true"] * (name in ("e2gan", "timegan", "gtgan_supervised"))
            extras += ["select_checkpoint=true"] * (name in ("gtgan", "e2gan", "rcgan"))
            trainer.fit(*prepare_data(*make_short_run_overrides(name), *extras, *DDP), rank=rank)


def test_ranks_see_different_batches_and_end_with_equal_weights(tmp_path):
    with start_other_ranks(2, lambda rank: train_every_model(tmp_path, rank)) as first:
        train_every_model(tmp_path, first)
    assert len(NEURAL) >= 22
    for name in NEURAL:
        (rows, state, count), (other_rows, other_state, other_count) = (
            torch.load(tmp_path / f"{name}-{rank}") for rank in (0, 1)
        )
        assert count == other_count > 0
        assert not rows.equal(other_rows)
        torch.testing.assert_close(state, other_state, atol=0, rtol=0, msg=name)


def test_two_ranks_stop_together_and_resume_to_the_same_weights(tmp_path, monkeypatch):
    enough = "data.series=400"  # that it does not stop early to avoid copying them
    config = compose_config(
        [*SMALL_DATA, enough, *make_short_run_overrides("flowmatch", 60), "drop=0.5", "eval=none", *DDP]
    )
    start_run(config, tmp_path / "whole")
    step = Model.training_step

    def signalling_step(model, batch):
        if model.iteration == 54:
            signal.raise_signal(signal.SIGTERM)
        step(model, batch)

    monkeypatch.setattr(Model, "training_step", signalling_step)
    with pytest.raises(StoppedError):
        start_run(config, tmp_path / "broken")
    assert resume_run(tmp_path / "broken")["resumed_from"] == 55
    torch.testing.assert_close(
        load_weights(tmp_path / "broken"), load_weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_in_a_sweep_each_job_runs_once_and_one_rank_writes(tmp_path):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    done = run_training_app(
        tmp_path,
        "-m",
        *SMALL_DATA,
        *make_short_run_overrides("gtgan"),
        "eval=none",
        "seed=0,1",
        *DDP,
        *launcher,
    )
    assert (done.returncode, done.stderr.count("Trained")) == (0, 2), done.stderr
    jobs = [path.parent for path in tmp_path.rglob("metrics.json")]
    assert len(jobs) == len(list(tmp_path.rglob("metrics.csv"))) == len(list(tmp_path.rglob("*.ckpt"))) == 2
    assert json.loads((jobs[0] / "metrics.json").read_text())["k_joint"] == 3
