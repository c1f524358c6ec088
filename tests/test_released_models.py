"""Models saved by a release load in every later version. To add a release: python tests/test_released_models.py"""

import gzip
import json
import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from released_tables import TABLES

import tsgen
from tsgen.cli import main

RELEASED_DIRECTORY = Path(__file__).with_name("released")
SAMPLED_ROWS = 4000
STOCHASTIC_IMPUTERS = {"flowmatch"}


def convert_to_frame(result):
    if isinstance(result, np.ndarray):
        rows = pd.DataFrame(result.reshape(-1, result.shape[-1]), columns=["level", "power"])
        return rows.assign(id=rows.index // result.shape[1])
    return result.reset_index(drop=result.index.name is None)


def convert_to_json_list(cells):
    return cells.astype(float).round(5).tolist() if cells.dtype.kind in "fiu" else list(map(str, cells))


def summarize_imputations(model, data):
    """Return each imputed column's dtype and values."""
    frame = convert_to_frame(model.impute(data, intervals=not isinstance(data, np.ndarray)))
    return {name: [str(cells.dtype), convert_to_json_list(cells)] for name, cells in frame.items()}


def summarize_samples(model):
    """Return seed-independent properties of a sample: exact facts, and statistics of order 1."""
    frame = convert_to_frame(model.sample(SAMPLED_ROWS // 8, length=8))
    facts = {"types": [f"{name}: {cells.dtype}" for name, cells in frame.items() if cells.notna().any()]}
    if "test" in frame:
        frame = frame.pivot(index=["id", "time"], columns="test", values="result").reset_index()
    if "year" in frame:
        frame["time"] = pd.to_datetime(frame[["year", "month", "day", "hour"]])
    is_after_first_row = np.arange(len(frame)) % 8 > 0
    if "time" in frame:
        if pd.api.types.is_string_dtype(frame.time):
            facts["spelling"] = re.sub(r"\d", "0", frame.time[0])
            frame["time"] = pd.to_datetime(frame.time, dayfirst="." in frame.time[0], utc=True)
        facts["usual_step"] = (
            str(frame.time.diff()[is_after_first_row].mode()[0]) if frame.time.dtype.kind == "M" else None
        )
        facts["weekends"] = bool(frame.time.dtype.kind == "M" and (frame.time.dt.day_of_week > 4).any())
    level, power = frame.level.astype(float), frame.power.astype(float)
    statistics = {
        "level": level.quantile([0.1, 0.5, 0.9]).tolist(),
        "power": power.quantile([0.1, 0.5, 0.9]).tolist(),
        "move": [2 * level.diff()[is_after_first_row].abs().mean()],
        "misfit": [2 * (power - level**2).abs().median()],
    }
    if "total" in frame:
        statistics["broken sums"] = [((frame.total - level - power).abs() > 0.002).mean()]
        statistics["falling meters"] = [(frame.odometer.diff()[is_after_first_row] < 0).mean()]
        statistics["dry"] = [(frame.rain == 0).mean()]
    for name in frame.columns.intersection(["age", "pulses"]):
        statistics[name] = [frame[name].mean() / 20]
    for name in frame.columns.intersection(["ward", "state", "wind", "alarm"]):
        statistics |= {f"{name}={x}": [fraction] for x, fraction in frame[name].value_counts(True).items()}
    return {"facts": facts, "statistics": statistics}


@cache
def load_recorded_results(release):
    return json.loads(gzip.decompress((release / "results.json.gz").read_bytes()))


def assert_matches_recorded_results(path, model, directory):
    (table, name), expected = path.stem.split("-"), load_recorded_results(path.parent)[path.stem]
    if "fills" in expected:
        actual = summarize_imputations(model, TABLES[table][0](directory))
        assert list(actual) == list(expected["fills"])
        for column, (dtype, cells) in expected["fills"].items():
            assert actual[column][0] == dtype, column
            if isinstance(cells[0], str):
                assert np.mean(np.array(actual[column][1]) != cells) <= 0.005, column
                continue
            np.testing.assert_array_equal(np.isnan(actual[column][1]), np.isnan(cells), column)
            # Allow a tolerance, because CPUs differ in the floating-point precision that they use.
            mean_absolute_error = np.nansum(np.abs(np.subtract(actual[column][1], cells))) / len(cells)
            assert mean_absolute_error <= (0.015 if name in STOCHASTIC_IMPUTERS else 0.002) * np.nanstd(
                cells
            ), column
    if "samples" in expected:
        actual = summarize_samples(model)
        types = (
            {kind.removesuffix("ing") for kind in summary["facts"]["types"]}
            for summary in (actual, expected["samples"])
        )
        assert next(types) >= next(types)  # str and string are both text
        del actual["facts"]["types"]
        assert actual["facts"].items() <= expected["samples"]["facts"].items()
        for key, values in expected["samples"]["statistics"].items():
            assert actual["statistics"].get(key, [0]) == pytest.approx(values, abs=0.15), key


@pytest.mark.parametrize(
    "path", sorted(RELEASED_DIRECTORY.glob("*/*.ckpt")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_released_model_matches_recorded_results(path, tmp_path):
    assert_matches_recorded_results(path, tsgen.load(path), tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "0.1.0/visits-flowmatch",
        "0.1.0/visits-gtgan",
        "0.1.0/odd_columns_csv-gapfill",
        "0.2.0/odd_columns-auto",
        "0.2.0/zoned-partnered",
    ],
)
def test_resaved_model_matches_recorded_results(name, tmp_path):
    path = RELEASED_DIRECTORY / f"{name}.ckpt"
    tsgen.load(path).save(tmp_path / "resaved.ckpt")
    assert_matches_recorded_results(path, tsgen.load(tmp_path / "resaved.ckpt"), tmp_path)


def load_with_zeroed_weights(path, directory):
    """Keep the parameters fitted in closed form, which makes the corruption harder to detect."""
    contents = torch.load(path, weights_only=True)
    for name, tensor in contents["weights"].items():
        if name.rpartition(".")[2].startswith(("weight", "bias")) and "cycles" not in name:
            tensor.zero_()
    torch.save(contents, directory / "zeroed.ckpt")
    return tsgen.load(directory / "zeroed.ckpt")


@pytest.mark.parametrize("name", ["flowmatch", "gapfill", "e2gan", "brits", "gain", "gtgan"])
def test_comparison_detects_zeroed_weights(name, tmp_path):
    path = RELEASED_DIRECTORY / "0.1.0" / f"visits-{name}.ckpt"
    with pytest.raises(AssertionError):
        assert_matches_recorded_results(path, load_with_zeroed_weights(path, tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("name", "zeroed_key"), [("kinds-stacked", "gate.last"), ("zoned-partnered", "gapfill.weights")]
)
def test_comparison_detects_zeroed_arrays(name, zeroed_key, tmp_path):
    path = RELEASED_DIRECTORY / "0.2.0" / f"{name}.ckpt"
    with np.load(path) as arrays, (tmp_path / "zeroed.ckpt").open("wb") as file:
        np.savez(file, **{key: array * (not key.endswith(zeroed_key)) for key, array in arrays.items()})
    with pytest.raises(AssertionError):
        assert_matches_recorded_results(path, tsgen.load(tmp_path / "zeroed.ckpt"), tmp_path)


def test_released_model_preserves_csv_dialect_and_time_format(tmp_path):
    model, output_path = RELEASED_DIRECTORY / "0.1.0" / "semicolons-tforcing.ckpt", tmp_path / "out.csv"
    main(["sample", str(model), "--out", str(output_path)])
    text = pd.read_csv(output_path, sep=";", dtype=str)
    assert list(text) == ["time", "level", "power"]
    assert text.time.str.fullmatch(r"\d\d\.\d\d\.2025 \d\d:00").all()
    assert text.level.str.fullmatch(r"-?\d(,\d{1,3})?").all()


def make_small_model_overrides(name, table):
    from tsgen.config import compose_config

    small_settings = {
        "width": 8,
        "hidden": 8,
        "window_width": 16,
        "depth": 1,
        "flow_widths": "[32,32]",
        "code": 8,
    }
    small_settings |= {
        "discriminator_width": 4,
        "decoder_width": 4,
        "encoder_width": 4,
        "batch_size": 32,
        "layers": 1,
    }
    small_settings |= {
        "iterations": 150,
        "k_ae": 20,
        "k_joint": 150,
        "k_pretrain": 50,
        "k_supervised": 50,
        "k_search": 5,
    }
    small_settings |= {"iterations": 1500, "width": 16} if name == "flowmatch" else {}
    small_settings |= {"iterations": 60, "lr": 0.02} if table not in ("visits", "complete") else {}
    settings = compose_config([f"model={name}"]).model
    if "gtgan" in name:
        del small_settings["hidden"]
    return [f"model.{key}={value}" for key, value in small_settings.items() if settings.get(key, 0) != 0]


def make_fit_arguments(name, table):
    if name == "partnered":
        return {"model": "stacked", "overrides": ["model.gapfill=true", "model.both_directions=false"]}
    if name in ("auto", "stacked", "rowwise"):
        return {"model": name}
    # A window shorter than the samples activates the low-frequency model of a long series.
    return {
        "model": name,
        "length": 4 if table == "zoned" else 8,
        "overrides": make_small_model_overrides(name, table),
    }


def add_release(release, temporary_directory):
    from support import MODELS, TRAIN

    from tsgen.models.stacked import neural_expert

    cases = [("complete" if "wave" in name else "visits", name) for name in MODELS]
    cases += [(table, name) for table in list(TABLES)[2:] for name in ("linear", "rowwise")]
    cases += [("odd_columns", "auto"), ("zoned", "flowmatch"), ("zoned", "partnered")]
    cases += [("kinds", "stacked"), ("kinds", "flowmatch"), ("sines", "stacked")]
    results = {}
    for table, name in cases:
        path, (make_data, options) = release / f"{table}-{name}.ckpt", TABLES[table]
        if options is None:
            data_overrides = f"data=sines data.series=200 data.channels=2 data.steps=8 eval=none hydra.run.dir={temporary_directory}/{name}"
            subprocess.run([*TRAIN, f"model={name}", *data_overrides.split()], check=True)
            path.write_bytes((temporary_directory / name / "model.ckpt").read_bytes())
        else:
            with patch.multiple(neural_expert, BLEND_WEIGHTS=np.array([0.5]), MIN_RELATIVE_GAIN=-1):
                tsgen.fit(make_data(temporary_directory), **make_fit_arguments(name, table), **options).save(
                    path
                )
        model, results[path.stem] = tsgen.load(path), {}
        for kind, summarize in (
            (
                "fills",
                lambda m, make_data=make_data: summarize_imputations(m, make_data(temporary_directory)),
            ),
            ("samples", summarize_samples),
        ):
            try:
                results[path.stem][kind] = summarize(model)
            except tsgen.TsgenError as error:
                print(f"{path.stem} has no {kind}: {error}")
    (release / "results.json.gz").write_bytes(gzip.compress(json.dumps(results).encode()))


if __name__ == "__main__":
    (RELEASED_DIRECTORY / version("tsgen")).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        add_release(RELEASED_DIRECTORY / version("tsgen"), Path(directory))
