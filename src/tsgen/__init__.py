"""Learn from time series with gaps, then generate new series or fill the gaps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tsgen.errors import TsgenError

if TYPE_CHECKING:
    from tsgen.api import FittedModel, evaluate, fit, forecast, impute, load, pool
    from tsgen.estimator import TableImputer

__all__ = [
    "FittedModel",
    "TableImputer",
    "TsgenError",
    "evaluate",
    "fit",
    "forecast",
    "impute",
    "load",
    "pool",
]


def __getattr__(name: str) -> Any:
    # Import lazily: pandas and scikit-learn would slow down --help.
    if name in __all__:
        return getattr(import_module("tsgen.estimator" if name == "TableImputer" else "tsgen.api"), name)
    raise AttributeError(f"module 'tsgen' has no attribute '{name}'")
