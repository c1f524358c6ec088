"""Declared capabilities, and the model that each entry point selects."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import simulate_autoregression

import tsgen
from tsgen import TsgenError
from tsgen.models.gtgan.model import GTGAN
from tsgen.models.protocols import Capability, SeriesModel
from tsgen.models.stacked.module import StackedModule
from tsgen.pipelines.hydra_adapter import NetworkFitter
from tsgen.serialization.registry import MODEL_CLASS_PATHS, get_model_class


@pytest.fixture
def visits():
    values = simulate_autoregression(20, 6, 2).reshape(-1, 2).round(2)
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    return pd.DataFrame(values, columns=["x", "y"]).assign(id=np.arange(120) // 6, t=np.arange(120) % 6)


@pytest.mark.parametrize("kind", MODEL_CLASS_PATHS)
def test_a_model_declares_exactly_the_methods_that_it_implements(kind):
    model_class = get_model_class(kind)
    capabilities = model_class.capabilities
    declared = {
        "fill": Capability.IMPUTES in capabilities,
        "draw_imputations": Capability.DRAWS in capabilities,
        "generate": Capability.GENERATES in capabilities and Capability.HISTORIES not in capabilities,
        "generate_histories": Capability.GENERATES | Capability.HISTORIES in capabilities,
        "generate_candidates": Capability.CANDIDATES in capabilities,
    }
    assert {
        name: getattr(model_class, name) is not getattr(SeriesModel, name) for name in declared
    } == declared


def test_capabilities_are_inherited_except_for_cuda_graphs():
    assert GTGAN.capabilities == Capability.GENERATES | Capability.CUDA_GRAPHS
    assert type("Subclass", (GTGAN,), {}).capabilities == Capability.GENERATES
    assert StackedModule.capabilities == get_model_class("stacked").capabilities | Capability.CUDA_GRAPHS


@pytest.mark.parametrize(
    ("options", "expected_name"),
    [
        ({"overrides": ["model.depth=2"]}, "gapfill"),
        ({"length": 4}, "gapfill"),
        ({"model": "flowmatch"}, "flowmatch"),
        ({"overrides": ["model=knn"]}, "knn"),
    ],
)
def test_the_estimator_and_impute_train_the_same_network(visits, monkeypatch, options, expected_name):
    def record_config(fitter, *_):
        configs.append(fitter.config)
        raise InterruptedError

    configs = []
    monkeypatch.setattr(NetworkFitter, "fit", record_config)
    with pytest.raises(InterruptedError):
        tsgen.impute(visits, **options)
    with pytest.raises(InterruptedError):
        tsgen.TableImputer(**options).fit(visits)
    assert configs[0] == configs[1]
    assert (configs[0].model.name, configs[0].data.task) == (expected_name, "impute")


def test_the_estimator_fits_no_generator(visits):
    imputer = tsgen.TableImputer(overrides=["model=auto", "model.effort=0.1"]).fit(visits)
    assert repr(imputer.model_) == "FittedModel(stacked)"
    with pytest.raises(TsgenError, match="rowwise only generates"):
        tsgen.TableImputer(model="rowwise").fit(visits)


def test_fitted_network_rejects_draws(visits):
    overrides = ["model.iterations=0", "model.solver_steps=1", "model.calibrate=false"]
    with pytest.raises(TsgenError, match="--draws needs the model auto or stacked, and this is flowmatch"):
        tsgen.fit(visits, model="flowmatch", overrides=overrides).impute(visits, draws=2)


def test_numpy_models_fit_save_and_sample_without_torch(visits, tmp_path):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    script = """
import sys, tsgen
tsgen.fit("visits.csv", overrides=["model.effort=0.1", "model.rounds=0"]).save("model.ckpt")
model = tsgen.load("model.ckpt")
model.impute("visits.csv"), model.sample(3)
print(model, {"torch", "lightning", "hydra"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "FittedModel(stacked, rowwise) set()\n"
