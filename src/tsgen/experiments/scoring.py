"""Sampling from a fitted model, or imputing with it, and scoring the result."""

from pathlib import Path

import numpy as np
from omegaconf import DictConfig
from pydantic import NonNegativeInt

from tsgen.atomic_write import write_atomically
from tsgen.data.series import Array, HeldOutSeries
from tsgen.data.windows import Windows
from tsgen.datasets.datamodule import SeriesDataModule
from tsgen.datasets.download import get_cache_directory
from tsgen.errors import TsgenError
from tsgen.evaluation.metrics.generation_suite import GenerationSuite, WindowSets
from tsgen.evaluation.metrics.imputation_error import HeldOutErrors, compute_interval_coverage
from tsgen.evaluation.metrics.score_table import Scores
from tsgen.evaluation.reporting.run_report import RunReport
from tsgen.experiments.downstream import add_downstream_scores
from tsgen.models.base import Generator, Imputer
from tsgen.models.baselines.imputation.simple import LinearImputer
from tsgen.models.inference.window_imputation import impute_series, impute_series_quantiles
from tsgen.models.inference.window_sampling import sample_windows
from tsgen.models.protocols import INTERVAL
from tsgen.models.seeding import SAMPLE_STREAM, seed_generators
from tsgen.nn.precision import flush_denormals
from tsgen.settings import ValidatedSettings
from tsgen.training.trainer import TrainingResult


class EvalSettings(ValidatedSettings):
    repeats: NonNegativeInt
    downstream: bool
    published: bool = False


def score_run(
    fitted: TrainingResult,
    data: SeriesDataModule,
    config: DictConfig,
    directory: Path,
    cache_directory: Path | None = None,
) -> RunReport | None:
    model, settings, report = fitted.model, EvalSettings(**config.eval), None
    seed_generators(data.settings.seed, *SAMPLE_STREAM)
    with flush_denormals():
        if isinstance(model, Generator):
            windows = Windows(data.complete, data.schema)
            samples = sample_windows(model, windows)
            with write_atomically(directory / "samples.npy") as scratch:
                np.save(scratch, samples)
            if settings.repeats and data.test is None:
                report = _report_samples(model, data, windows, samples, settings.repeats, cache_directory)
        if settings.repeats and data.test is not None and isinstance(model, Imputer):
            report = _report_imputation(model, data, data.test)
            if settings.downstream:
                add_downstream_scores(report.scores, model, data, config)
    if report:
        dropped = f" with {data.settings.drop:.0%} of its {data.settings.drop_mode} hidden" * bool(
            data.settings.drop
        )
        report.summary.insert(0, f"Trained for {fitted.seconds:.0f} s on {data.settings.name}{dropped}.")
        report.add_losses(fitted.curves)
    return report


def _report_samples(
    model: Generator,
    data: SeriesDataModule,
    windows: Windows,
    samples: Array,
    repeats: int,
    cache_directory: Path | None,
) -> RunReport:
    real = windows.to_array()
    # Where even the complete data has gaps, the samples take the same gaps.
    samples[np.isnan(real)] = np.nan
    sets = WindowSets.from_arrays(real, samples, windows.starts)
    # An encoder that is trained on private data stays out of the user-wide cache.
    encoder_directory = cache_directory if data.private else get_cache_directory() / "ts2vec"
    suite = GenerationSuite(
        repeats,
        data.settings.drop > 0,
        data.settings.seed,
        data.has_authors_scorer,
        model.device,
        encoder_directory,
    )
    scores = suite.compute_scores(sets, cache_directory)
    report = RunReport(f"{model.settings.name} on {data.settings.name}", model.settings.name, scores)
    report.summary.append(
        "Two controls stand beside each score. Real against real is the best that can be hoped for. "
        "A copy of the training set shows which scores a model could win by memorising."
    )
    report.add_comparison(real, samples, sets, data.schema.per_channel("name").tolist(), data.show_real)
    return report


def _report_imputation(model: Imputer, data: SeriesDataModule, test: HeldOutSeries) -> RunReport:
    if not test.hidden_mask.any():
        raise TsgenError(
            f"The test part of {data.settings.name} is too small to hide any cell in. Use eval=none."
        )
    name, schema, scores = model.settings.name, data.schema, Scores()
    levels, seed = [0.5, *INTERVAL], data.settings.seed
    if data.across_windows:
        filled, low, high = model.fill(test.visible, levels, data.past_only, seed)
    else:
        filled, low, high = impute_series_quantiles(model, test.visible, levels, seed=seed)
    line = impute_series(
        LinearImputer(schema, name="linear"), test.visible, data.across_windows, data.past_only
    )
    for control, values in (None, filled), ("linear", line):
        for score, value in HeldOutErrors.from_imputation(values, test, schema).compute_summary().items():
            scores.add_score(score, value, control)
    if model.has_intervals:
        scores.add_score("coverage", compute_interval_coverage(low, high, test))
    report = RunReport(f"{name} on {data.settings.name}", name, scores)
    report.summary.append(
        f"The errors are on {test.hidden_mask.sum():,} cells that were hidden from the model."
    )
    report.add_imputation(filled, line, test, schema, data.show_real)
    return report
