import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
settings.load_profile("quick")
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.setenv("TSGEN_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def force_cpu(monkeypatch):
    """Known values are the CPU's. A GPU has other random numbers, and sums in no fixed order."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def real_data():
    if not os.environ.get("TSGEN_DATA"):
        pytest.skip("TSGEN_DATA is not set, so the benchmark files are not available")


@pytest.fixture
def updates(monkeypatch):
    """The names of the optimisers, in the order in which they step."""
    from tsgen.models.base import Model  # Lightning would hold up the start of every worker

    names, update = [], Model.update

    def record(model, name, *arguments, **options):
        names.append(name)
        update(model, name, *arguments, **options)

    monkeypatch.setattr(Model, "update", record)
    return names
