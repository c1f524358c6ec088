"""Scores, plots and reports. The metrics are imported on first use, because they load PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsgen.evaluation.metrics.diffusion_ts_scores import ContextFID, CorrelationalScore
    from tsgen.evaluation.metrics.nearest_neighbor import NearestRatio
    from tsgen.evaluation.metrics.statistic_errors import (
        AutocorrelationError,
        CrossCorrelationError,
        MarginalError,
    )
    from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore, PredictiveScore
    from tsgen.evaluation.metrics.tree_discriminator import BoostedScore

MODULES_BY_METRIC = {
    "AutocorrelationError": "statistic_errors",
    "BoostedScore": "tree_discriminator",
    "ContextFID": "diffusion_ts_scores",
    "CorrelationalScore": "diffusion_ts_scores",
    "CrossCorrelationError": "statistic_errors",
    "DiscriminativeScore": "timegan_scores",
    "MarginalError": "statistic_errors",
    "NearestRatio": "nearest_neighbor",
    "PredictiveScore": "timegan_scores",
}
__all__ = [
    "AutocorrelationError",
    "BoostedScore",
    "ContextFID",
    "CorrelationalScore",
    "CrossCorrelationError",
    "DiscriminativeScore",
    "MarginalError",
    "NearestRatio",
    "PredictiveScore",
]


def __getattr__(name: str) -> Any:
    if name in MODULES_BY_METRIC:
        return getattr(import_module(f"tsgen.evaluation.metrics.{MODULES_BY_METRIC[name]}"), name)
    raise AttributeError(f"module 'tsgen.evaluation' has no attribute '{name}'")
