"""Small runs for tests."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from omegaconf import OmegaConf

from tsgen.config import CONFIG_DIRECTORY, compose_config, instantiate_config
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.serialization.archive import read_records
from tsgen.training.trainer import fit, is_generation_run

MODELS = sorted(path.stem for path in (CONFIG_DIRECTORY / "model").glob("*.yaml"))
SMALL_DATA = ["data.series=60", "data.steps=12", "data.channels=3", "data.batch_size=16", "progress=false"]
COUNTS = ["k_ae", "k_joint", "iterations", "k_pretrain", "k_search", "k_supervised"]
SHORT_RUN_OVERRIDES = {
    "flowmatch": ["model.solver_steps=2"],
    "diffusion_ts": ["model.width=16", "model.sampling_steps=2"],
    "saits": ["model.width=16"],
    "csdi": ["model.width=8", "model.heads=2", "model.layers=1", "model.sampling_steps=2", "model.draws=3"],
}
TRAIN = [sys.executable, "-m", "tsgen.train"]


def mark_slow(*values):
    """A case that `make test` skips."""
    return pytest.param(*values, marks=pytest.mark.slow)


def run_training_app(directory, *arguments, **options):
    return subprocess.run([*TRAIN, *arguments], cwd=directory, capture_output=True, text=True, **options)


def load_weights(directory):
    return read_records(directory / "model.ckpt")[0].build("cpu").state_dict()


@cache
def get_model_defaults(model):
    return compose_config([f"model={model}"]).model


def make_short_run_overrides(model, iterations=3):
    counts = [f"model.{key}={iterations}" for key in COUNTS if get_model_defaults(model).get(key, 0) != 0]
    return [f"model={model}", *counts, *SHORT_RUN_OVERRIDES.get(model, [])]


class GivenData(SeriesDataModule):
    def __init__(self, series, /, **settings):
        super().__init__(**{key: settings[key] for key in SeriesDataModule.Settings.model_fields})
        self.series = series

    def load(self):
        return self.series


def prepare_data(*overrides, series=None):
    config = compose_config([*SMALL_DATA, *overrides])
    if series is None:
        data = instantiate_config(config.data)
    else:
        data = GivenData(series, **OmegaConf.to_container(config.data, resolve=True))
    data.prepare_splits(hold_out=not is_generation_run(config))
    return config, data


def train_model(*overrides, series=None):
    config, data = prepare_data(*overrides, series=series)
    return fit(config, data).model, data


def simulate_autoregression(count, steps, channels, memory=0.9, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, steps, channels))
    for step in range(1, steps):
        values[:, step] = memory * values[:, step - 1] + (1 - memory**2) ** 0.5 * values[:, step]
    return values
