import json
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from support import MODELS, get_model_defaults

import tsgen
from tsgen.errors import TsgenError
from tsgen.models.adapter import NumpyAdapter
from tsgen.serialization.archive import read_records, write_records
from tsgen.serialization.migrations.v2 import upgrade_record
from tsgen.serialization.registry import MODEL_CLASS_PATHS

RELEASED_DIRECTORY = Path(__file__).with_name("released") / "0.1.0"


@pytest.fixture
def model_path(tmp_path):
    records = [read_records(RELEASED_DIRECTORY / f"visits-{name}.ckpt")[0] for name in ("brits", "tforcing")]
    write_records(tmp_path / "model.ckpt", records)
    return tmp_path / "model.ckpt"


def modify_archive(path, mutate):
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].tobytes())
    mutate(manifest, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def test_each_record_preserves_its_roles_and_arrays(model_path):
    imputer, generator = read_records(model_path)
    assert [(record.name, record.roles) for record in (imputer, generator)] == [
        ("brits", ["fill"]),
        ("tforcing", ["sample"]),
    ]
    expected_weights = torch.load(RELEASED_DIRECTORY / "visits-tforcing.ckpt", weights_only=True)["weights"]
    torch.testing.assert_close(dict(generator.build("cpu").state_dict()), expected_weights, atol=0, rtol=0)
    assert read_records(model_path, with_arrays=False)[0].arrays == {}


def test_reading_a_file_does_not_import_torch(model_path):
    code = f"import sys, pathlib, tsgen.serialization.archive; tsgen.serialization.archive.read_records(pathlib.Path({str(model_path)!r})); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_model_is_registered():
    targets = {get_model_defaults(name)._target_ for name in MODELS}
    adapters = {target for target in targets if issubclass(resolve_name(target), NumpyAdapter)}
    assert targets - adapters <= set(MODEL_CLASS_PATHS.values())


def test_truncated_file_is_reported_as_damaged(model_path):
    model_path.write_bytes(model_path.read_bytes()[:1000])
    with pytest.raises(TsgenError, match="damaged or truncated"):
        read_records(model_path)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda manifest, _: manifest.update(format_version=99), "newer tsgen"),
        (lambda manifest, _: manifest["parts"][0].update(kind="novel"), "no model 'novel'"),
        (lambda manifest, _: manifest["parts"][0].update(kind="this.Model"), "Import this"),
        (lambda manifest, _: manifest["parts"][0].update(kind="os.system"), "not a tsgen model"),
        (lambda manifest, _: manifest["parts"][0].pop("data_schema"), "'data_schema' is missing"),
        (lambda manifest, _: manifest["parts"][0]["settings"].pop("hidden"), "'hidden' is missing"),
        (lambda manifest, _: manifest["parts"][0].update(extra=1), "'extra' is unknown"),
        (lambda manifest, _: manifest["parts"][0]["data_schema"].update(extra=1), "'extra' is unknown"),
        (lambda _, arrays: arrays.pop("0/classifier.1.bias"), "weight 'classifier.1.bias' is missing"),
        (lambda _, arrays: arrays.update({"0/classifier.1.bias": np.zeros(7)}), "wrong shape"),
        (lambda _, arrays: arrays.update({"0/classifier.1.bias": np.array([print])}), "damaged"),
    ],
)
def test_invalid_archive_is_rejected(model_path, mutate, message):
    modify_archive(model_path, mutate)
    with pytest.raises(TsgenError, match=f"model.ckpt.*{message}"):
        read_records(model_path)[0].build()
    assert "this" not in sys.modules


def rename_packed_field(arrays, old_name, new_name):
    text = arrays["0/tree"].tobytes().replace(f'"{old_name}"'.encode(), f'"{new_name}"'.encode())
    arrays["0/tree"] = np.frombuffer(text, np.uint8)


@pytest.mark.parametrize(
    ("name", "mutate"),
    [
        ("linear", lambda manifest, _: manifest["parts"][0]["codec"]["columns"][-1].update(renamed=1)),
        ("stacked", lambda manifest, _: manifest["parts"][0]["held_out"].update(renamed=1)),
        ("rowwise", lambda _, arrays: rename_packed_field(arrays, "trees", "renamed")),
    ],
)
def test_unknown_stored_field_is_an_error(name, mutate, tmp_path):
    path = tmp_path / "model.ckpt"
    write_records(path, read_records(RELEASED_DIRECTORY.with_name("0.2.0") / f"visits-{name}.ckpt"))
    tsgen.load(path)
    modify_archive(path, mutate)
    with pytest.raises(TsgenError, match=r"model\.ckpt.*'renamed' is unknown"):
        tsgen.load(path)


def test_migration_keeps_column_names_that_equal_stored_field_names():
    (record,) = read_records(RELEASED_DIRECTORY.with_name("0.2.0") / "visits-linear.ckpt", with_arrays=False)
    codec = {"gaps": {"static_shares": {"spread": 0.5}}, "rules": [{"kind": "sum", "signs": {"days": 1}}]}
    assert upgrade_record(record.model_dump() | {"codec": codec}, {})["codec"] == {
        "missingness": {"static_fractions": {"spread": 0.5}},
        "rules": [{"kind": "sum", "signs": {"days": 1}}],
    }


@pytest.mark.parametrize("key", ["format_version", "class", "settings", "schema", "weights", "layout"])
def test_missing_key_in_format_1_file_is_reported(key, tmp_path):
    contents = torch.load(RELEASED_DIRECTORY / "visits-brits.ckpt", weights_only=True)
    del contents[key]
    torch.save(contents, tmp_path / "old.ckpt")
    with pytest.raises(TsgenError, match=f"'{key}' is missing"):
        read_records(tmp_path / "old.ckpt")


@pytest.mark.parametrize(
    ("device", "message"), [("mps", "float64"), ("cuda:9", "no device"), ("tpu", "not one of")]
)
def test_unusable_device_is_rejected(model_path, device, message):
    with pytest.raises(TsgenError, match=message):
        read_records(model_path)[0].build(device)
