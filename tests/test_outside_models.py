"""A model from outside the package, through the table commands."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import train_model

import tsgen
from tsgen import TsgenError
from tsgen.cli import main

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples/outside"
NUMPY_IMPUTER = """
from dataclasses import dataclass
import numpy as np
from tsgen.models.adapter import NumpyAdapter
from tsgen.models.base import Imputer
from tsgen.models.protocols import Capability, NumpyModel

@dataclass
class Median(NumpyModel):
    schema: object
    settings: NumpyModel.Settings
    medians: np.ndarray
    capabilities = Capability.IMPUTES

    @classmethod
    def fit(cls, series, schema, settings, seed, budget, past_only):
        return cls(schema, settings, np.nanmedian(series.values, 0))

    def fill(self, series, levels, past_only, seed):
        return np.stack([np.where(series.observed, series.values, self.medians)] * len(levels))

    def to_arrays(self):
        return {"medians": self.medians}

    @classmethod
    def restore(cls, schema, settings, arrays):
        return cls(schema, cls.Settings(**settings), arrays["medians"])

class MedianModule(NumpyAdapter, Imputer, model_class=Median):
    pass
"""


def unload_modules():
    for name in ("random_walk", "median"):
        sys.modules.pop(name, None)


@pytest.fixture
def config_dir(tmp_path, monkeypatch):
    """A copy of the example, outside the working directory, at a path that Hydra's grammar must quote."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "Ann's models, v2") / "conf"
    unload_modules()


@pytest.fixture
def walks():
    values = np.random.default_rng(0).normal(0, 3, (40, 12)).cumsum(1).ravel().round(2)
    return pd.DataFrame({"id": np.arange(480) // 12, "t": np.arange(480) % 12, "x": values})


def test_example_fits_and_samples_but_loading_imports_no_module(config_dir, walks):
    walks.to_csv("walks.csv", index=False)
    flag = ["--config-dir", str(config_dir)]
    main(["fit", "walks.csv", "--model", "random_walk", "--out", "model.ckpt", *flag])
    unload_modules()
    sample_command = ["sample", "model.ckpt", "--n", "200", "--out", "sample.csv"]
    with pytest.raises(SystemExit, match=r"Import random_walk .* --config-dir"):
        main(sample_command)
    assert "random_walk" not in sys.modules
    main([*sample_command, *flag])
    assert pd.read_csv("sample.csv").groupby("id").x.diff().std() == pytest.approx(3, rel=0.15)


def test_a_numpy_imputer_is_fitted_saved_and_loaded(config_dir, walks):
    (config_dir.parent / "median.py").write_text(NUMPY_IMPUTER)
    (config_dir / "model/median.yaml").write_text("_target_: median.MedianModule\nname: median\n")
    walks.loc[5::12, "x"] = np.nan
    tsgen.TableImputer(model="median", config_dir=config_dir).fit(walks).model_.save("model.ckpt")
    unload_modules()
    imputed = tsgen.load("model.ckpt", config_dir=config_dir).impute(walks).x[5::12]
    assert imputed.unique() == pytest.approx([walks.x.median()], abs=0.5)


def test_the_adapter_of_a_point_imputer_claims_no_intervals(config_dir, monkeypatch):
    (config_dir.parent / "median.py").write_text(NUMPY_IMPUTER)
    monkeypatch.syspath_prepend(config_dir.parent)
    module, data = train_model("model=mean", "model._target_=median.MedianModule")
    assert not module.has_intervals
    assert module.serializable_model.medians == pytest.approx(np.nanmedian(data.train.series.values, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_target_: absent.Model", r"random_walk.yaml: cannot import .* No module named 'absent'"),
        ("_target_: random_walk.Absent", r"random_walk.yaml: cannot import .* no attribute 'Absent'"),
        ("_target_: [", r"random_walk.yaml: cannot import .* ParserError"),
        ("_target_: pathlib.Path", "pathlib.Path must subclass Generator or Imputer"),
    ],
)
def test_an_invalid_target_is_reported(config_dir, walks, text, message):
    (config_dir / "model/random_walk.yaml").write_text(text)
    with pytest.raises(TsgenError, match=message):
        tsgen.fit(walks, model="random_walk", config_dir=config_dir)


def test_a_directory_without_models_is_reported(config_dir, walks):
    with pytest.raises(TsgenError, match=r"no file matches .*model/\*.yaml"):
        tsgen.fit(walks, model="random_walk", config_dir=config_dir.parent)
