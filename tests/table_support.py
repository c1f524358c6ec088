"""Test helpers that run tables through the CLI and the codec."""

import io

import numpy as np
import pandas as pd

import tsgen
from tsgen.cli import main
from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_frame
from tsgen.tables.options import TableOptions

nan = np.nan
FAST_OVERRIDES = ["model.iterations=0", "model.solver_steps=2", "model.depth=1", "progress=false"]


def impute_with_cli(directory, content, *flags, name="in.csv", out="out.csv"):
    """Run `tsgen impute --model linear` on `content` (text or a DataFrame), and return the output text."""
    text = content if isinstance(content, str) else content.to_csv(index=False)
    (directory / name).write_bytes(text.encode())
    main(["impute", str(directory / name), "--out", str(directory / out), "--model", "linear", *flags])
    return (directory / out).read_bytes().decode()


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""])


def fit_and_impute(frame, model="linear", how=None, **options):
    return tsgen.fit(frame, model=model, **options).impute(frame, **how or {})


def fit_generator(frame, **options):
    """Fit only flowmatch's Gaussian initialization, which is fast and learns no rules itself."""
    return tsgen.fit(frame, model="flowmatch", overrides=FAST_OVERRIDES, **options)


def fit_codec(frame, task="fill", **options):
    return Codec.fit(from_frame(pd.DataFrame(frame)), TableOptions(**options), task)[0]


def infer_kinds(frame, **options):
    return {
        column.name: column.kind for column in fit_codec(frame, **options).columns if column.kind != "key"
    }


def infer_rules(frame, **options):
    codec = fit_codec(frame, **options)
    return [rule.format_description(codec.columns_by_name) for rule in codec.rules]


def check_round_trip(frame, **options):
    """Assert that declaring the text of the detected rules gives the same rules, and no others."""
    codec = fit_codec(frame, **options)
    texts = [rule.format_text(codec.columns_by_name) for rule in codec.rules]
    expected = [rule.model_copy(update={"declared": True}) for rule in codec.rules]
    assert fit_codec(frame, **options | {"rules": texts}).rules == expected
    return texts


def add_gaps(frame, columns, missing_rate=0.15, seed=1):
    mask = np.random.default_rng(seed).random((len(frame), len(columns))) < missing_rate
    return frame.assign(**frame[columns].mask(mask))


def make_panel(series_count, length):
    return pd.DataFrame(
        {"id": np.arange(series_count).repeat(length), "t": np.tile(np.arange(length), series_count)}
    )


def make_hourly_frame(row_count):
    return pd.DataFrame({"time": pd.date_range("2024-05-06", periods=row_count, freq="h")})
