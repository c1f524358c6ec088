"""The public Python API."""

from tsgen.api.fitted_model import FittedModel
from tsgen.api.functions import evaluate, fit, forecast, impute, load
from tsgen.api.pooling import pool

__all__ = ["FittedModel", "evaluate", "fit", "forecast", "impute", "load", "pool"]
