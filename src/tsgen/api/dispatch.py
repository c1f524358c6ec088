"""Runs a pipeline from the arguments of a public function, and converts its result to the input's type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from tsgen.api.conversion import (
    build_options,
    convert_to_input_type,
    convert_to_table,
    convert_to_tables,
    replace_periods,
)
from tsgen.errors import TsgenError
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.forecast import ForecastOptions, run_forecast
from tsgen.pipelines.imputation_job import run_imputation
from tsgen.pipelines.impute import ImputeOptions
from tsgen.pipelines.linked import HISTORY_ERROR, impute_linked_tables
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table


def impute_data(imputer: FittedPipeline | FitOptions, arguments: Mapping[str, Any]) -> Any:
    impute_options, options = build_options(ImputeOptions, arguments), build_options(TableOptions, arguments)
    if isinstance(data := arguments["data"], Mapping):
        if arguments.get("history") is not None:
            raise TsgenError(HISTORY_ERROR)
        tables = convert_to_tables(data, options.encoding)
        outputs = impute_linked_tables(imputer, tables, options, impute_options, arguments["seed"])
        return {name: convert_to_input_type(data[name], outputs[name], impute_options) for name in data}
    table = convert_to_table(data, options.encoding)
    history = _convert_optional_table(arguments, "history")
    output = run_imputation(imputer, table, history, options, impute_options, arguments["seed"])
    return convert_to_input_type(data, output, impute_options)


def forecast_data(forecaster: FittedPipeline | FitOptions, arguments: Mapping[str, Any]) -> Any:
    forecast_options = build_options(ForecastOptions, arguments)
    options = build_options(TableOptions, arguments)
    table = convert_to_table(arguments["data"], options.encoding)
    future = _convert_optional_table(arguments, "future")
    output = run_forecast(forecaster, table, future, options, forecast_options, arguments["seed"])
    data, impute_options = arguments["data"], forecast_options.to_impute_options()
    if output.codec.options.wide and isinstance(data, pd.DataFrame):  # the same rows, with other columns
        data, impute_options = (
            replace_periods(data, output),
            impute_options.model_copy(update={"add_rows": False}),
        )
    return convert_to_input_type(data, output, impute_options)


def _convert_optional_table(arguments: Mapping[str, Any], key: str) -> Table | None:
    if arguments.get(key) is None:
        return None
    table = convert_to_table(arguments[key], arguments["encoding"])
    return table if table.suffix else replace(table, name=f"`{key}`")
