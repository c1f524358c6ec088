import numpy as np
import pytest
from support import make_short_run_overrides, prepare_data, simulate_autoregression

from tsgen.data.schema import Schema
from tsgen.data.series import HeldOutSeries, Series
from tsgen.evaluation.downstream import predictors
from tsgen.evaluation.downstream.forecasting import compute_future_means
from tsgen.evaluation.metrics.imputation_error import HeldOutErrors
from tsgen.experiments.scoring import score_run
from tsgen.training.trainer import fit


@pytest.fixture(autouse=True)
def reduce_gru_steps(monkeypatch):
    monkeypatch.setattr(predictors, "GRU_STEPS", 60)


def test_errors_are_standardized_and_use_only_hidden_cells():
    truth = Series.from_values(np.array([[-2.0, 2, -2, 2]]).T)
    test = HeldOutSeries(truth.hide_cells(np.array([[True, True, False, False]]).T), truth)
    errors = HeldOutErrors.from_imputation(
        np.array([[-1.0, 5, 99, 99]]).T, test, Schema.from_series(truth, 4)
    )
    assert errors.compute_summary() == {"mae": 1.0, "mse": 1.25, "mre": 1.0}
    assert errors.compute_channel_mae() == [1.0]


def test_every_classifier_detects_a_mean_shift(tmp_path):
    labels = np.arange(100) % 2
    series = Series.from_values(
        simulate_autoregression(100, 12, 3, memory=0) + 1.5 * labels[:, None, None], labels=labels
    )
    config, data = prepare_data(*make_short_run_overrides("grud", 40), "drop=0.2", series=series)
    report = score_run(fit(config, data), data, config, tmp_path, tmp_path / "cache")
    aurocs = {name: row[None].mean for name, row in report.scores.rows.items() if name.startswith("auroc")}
    assert len(aurocs) == 9
    assert min(aurocs.values()) > 0.95
    report.write(tmp_path / "report.html")
    assert "Error by channel" in (tmp_path / "report.html").read_text()


def test_the_forecast_target_is_the_mean_of_the_next_six_observed_rows():
    values = np.arange(20.0).reshape(10, 2)
    values[2] = np.nan
    np.testing.assert_array_equal(
        compute_future_means(values, np.array([2, 10]), [np.array([0])]), [[10], [np.nan]]
    )


def test_regressors_forecast_low_frequency_series_from_imputed_windows(tmp_path):
    series = Series.from_values(np.sin(np.arange(1500)[:, None] / 20 + np.arange(3)))
    config, data = prepare_data("model=linear", "drop=0.5", series=series)
    data.forecast_targets = [np.array([0]), np.array([1])]
    metrics = score_run(fit(config, data), data, config, tmp_path, tmp_path / "cache").scores.to_flat_dict()
    assert max(metrics[f"forecast_mse_{name}"] for name in ("ridge", "forest", "gru")) < 0.15
