"""tsgen.impute, tsgen.forecast, tsgen.fit, tsgen.load and tsgen.evaluate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tsgen.api.conversion import (
    LinkedInput,
    PathLike,
    Result,
    TableInput,
    build_options,
    convert_to_table,
    convert_to_tables,
)
from tsgen.api.dispatch import forecast_data, impute_data
from tsgen.api.fitted_model import FittedModel
from tsgen.api.table_keywords import TableKeywords, expand_table_keywords
from tsgen.pipelines.fit import fit_models
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import LazyModelArchive
from tsgen.pipelines.linked import fit_linked_models
from tsgen.tables.options import TableOptions

if TYPE_CHECKING:
    from tsgen.evaluation.table_checks.result import Evaluation


@expand_table_keywords
def impute(
    data: TableInput | LinkedInput,
    *,
    history: TableInput | None = None,
    flags: bool = False,
    intervals: bool = False,
    draws: int | None = None,
    delta: Mapping[str, float] | None = None,
    delta_where: Mapping[str, Any] | None = None,
    add_rows: bool = False,
    start: Any = None,
    end: Any = None,
    fill_all: bool = False,
    max_gap: int | str | None = None,
    point: str | None = None,
    report: PathLike | None = None,
    model: str = "auto",
    budget: str | float | None = None,
    seed: int = 0,
    length: int | None = None,
    overrides: Sequence[str] = (),
    past_only: bool = False,
    device: str = "auto",
    config_dir: PathLike | None = None,
    **table_keywords: Unpack[TableKeywords],
) -> Result | dict[str, Result]:
    """Fit a model to `data` and impute its missing values, in one call.

    No model is saved, so training uses the unmodified table, without the privacy limits of `fit`.

    Parameters
    ----------
    data : DataFrame, Series, Table, ndarray, path, list of paths, or dict of them
        The table to impute, or linked tables, as in `fit`.
    history, flags, intervals, draws, delta, delta_where, fill_all, add_rows, start, end, max_gap, point, report : optional
        The options of `FittedModel.impute`. The model is also fitted to `history`.
    past_only : bool
        Whether to impute causally. The model is then refitted at growing cut-offs, so that no imputed value or
        interval depends on a later row, even through the model's weights.
    model : str
        The name of an imputer. "auto" selects `stacked`, or `gapfill` if `length` or a network's key is set.

    Returns
    -------
    DataFrame, Series, Table, ndarray or dict
        The imputed table, as from `FittedModel.impute`.

    Raises
    ------
    TsgenError
        If the table or an option is invalid, or `model` is not an imputer.

    Notes
    -----
    The other parameters are the training options and the table options of `fit`.

    Examples
    --------
    >>> import pandas as pd, tsgen
    >>> frame = pd.DataFrame({"day": [1, 2, 3, 4], "weight": [120.0, None, 122.0, 123.0]})
    >>> tsgen.impute(frame, time="day")["weight"].tolist()
    [120.0, 121.0, 122.0, 123.0]
    """
    arguments = locals() | table_keywords
    return impute_data(build_options(FitOptions, arguments), arguments)


@expand_table_keywords
def forecast(
    data: TableInput,
    horizon: int | None = None,
    *,
    future: TableInput | None = None,
    intervals: bool = False,
    draws: int | None = None,
    model: str = "auto",
    budget: str | float | None = None,
    seed: int = 0,
    length: int | None = None,
    overrides: Sequence[str] = (),
    device: str = "auto",
    config_dir: PathLike | None = None,
    **table_keywords: Unpack[TableKeywords],
) -> Result:
    """Fit a model to `data` and forecast the next rows of each series, in one call.

    The model is trained and validated on gaps of the horizon's length.

    Parameters
    ----------
    data : DataFrame, Series, Table, ndarray, path or list of paths
        The series to continue, as in `fit`.
    horizon, future, intervals, draws : optional
        The options of `FittedModel.forecast`.
    model : str
        The name of an imputer, as in `impute`.

    Returns
    -------
    DataFrame, Series, Table, ndarray or tuple of ndarray
        The forecast rows, as from `FittedModel.forecast`.

    Raises
    ------
    TsgenError
        If the table or an option is invalid, or `model` is not an imputer.

    Notes
    -----
    The other parameters are the training options and the table options of `fit`.

    Examples
    --------
    >>> import pandas as pd, tsgen
    >>> frame = pd.DataFrame({"day": range(70), "sales": [5, 6, 7, 8, 9, 20, 30] * 10})
    >>> tsgen.forecast(frame, 3, time="day").to_dict("list")
    {'day': [70, 71, 72], 'sales': [5, 6, 7]}
    """
    arguments = locals() | table_keywords
    return forecast_data(build_options(FitOptions, arguments), arguments)


@expand_table_keywords
def fit(
    data: TableInput | LinkedInput,
    *,
    model: str = "auto",
    budget: str | float | None = None,
    seed: int = 0,
    length: int | None = None,
    overrides: Sequence[str] = (),
    past_only: bool = False,
    device: str = "auto",
    config_dir: PathLike | None = None,
    **table_keywords: Unpack[TableKeywords],
) -> FittedModel:
    """Fit a model to a table, to impute tables with the same schema or to sample synthetic ones.

    The parameters from `model` to `config_dir` are the *training options*. The other keyword parameters are
    the *table options*. A table option that is None is inferred from the data, if that is unambiguous.

    Parameters
    ----------
    data : DataFrame, Series, Table, ndarray, path, list of paths, or dict of them
        A pandas DataFrame or Series, a polars DataFrame, a pyarrow Table, or one or more files. An array has
        the shape (series, steps, channels), or (steps, channels) for one series, with NaN for gaps. A dict by name
        is [linked tables](linked-tables.md): one of subjects, and others that carry its id.
    model : str
        A model name. "auto" fits an imputer and a generator. "stacked" only imputes, and is faster to fit.
    budget : str or float, optional
        The wall-time limit, in seconds or as a duration such as "10min". By default the amount of training
        depends only on the table's size.
    seed : int
        A non-negative random seed. Without a budget, the same seed and thread count give the same model.
    length : int, optional
        The number of rows in a training window. Setting it selects a window model.
    overrides : sequence of str
        Hydra overrides of the training app, such as "model.depth=4".
    past_only : bool
        Whether to train for causal imputation, from the current and earlier rows. The model then imputes
        causally by default.
    device : str
        The device for a network: "auto", "cpu", "cuda" or "cuda:N".
    config_dir : path, optional
        A directory with `model/NAME.yaml` for each model from outside the package.

    Other Parameters
    ----------------
    time : str or sequence of str, or a dict of them, optional
        The time column, or the columns that contain its components. For linked tables, this and the next three
        options may be a dict by table, in which None means that the table has no such column.
    id : str or sequence of str, optional
        The column or columns that identify a series.
    variable, value : str, optional
        For event rows (one reading per row), the column of variable names and the column of values. They are
        inferred only for columns with names such as `test` and `value`.
    wide : bool, optional
        Whether each row is a series, with periods as column headers.
    ignore : str or sequence of str, optional
        Columns to exclude from the model.
    categorical : str or sequence of str, optional
        Columns to treat as categorical. Up to 64 labels, a saved model keeps even the rare ones.
    kinds : mapping of str to str, optional
        Column kinds by column name, such as `{"wind": "angle"}`.
    rules : str, sequence of str or bool
        Constraints that every row satisfies, such as `"low <= high"`, in addition to the detected ones. False
        disables rule detection.
    na : str, float or a sequence of them, optional
        Sentinel values to treat as missing, such as -999.
    keep : str, float or a sequence of them, optional
        Valid values that must not be detected as sentinels.
    fill_stuck : bool, default False
        Whether the repeated readings of a stuck sensor are gaps. Otherwise they are kept, but not learned from.
    holidays : str, optional
        The country or subdivision whose holidays apply, such as "DE" or "AU-VIC". Recurring holidays are also
        learned from the table.
    day_first : bool, optional
        Whether 01/02/2024 is 1 February.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The encoding of text files, such as "cp1252".
    schema : path, optional
        A schema file from `tsgen inspect FILE --out schema.yaml`, to use in place of detection. The other table
        options take precedence over it.

    Returns
    -------
    FittedModel
        The fitted model, with the schema of `data`.

    Raises
    ------
    TsgenError
        If the table cannot be read, its structure is ambiguous, it violates a declared rule, or an option is
        invalid.

    Examples
    --------
    >>> import numpy as np, pandas as pd, tsgen
    >>> visits = pd.DataFrame({"id": np.arange(200) // 4, "day": np.arange(200) % 4})
    >>> visits["weight"] = np.random.default_rng(0).normal(70, 5, 200).round(1)
    >>> tsgen.fit(visits, id="id", time="day")
    FittedModel(stacked, rowwise)
    """
    arguments = locals() | table_keywords
    fit_options, options = build_options(FitOptions, arguments), build_options(TableOptions, arguments)
    if isinstance(data, Mapping):
        return FittedModel(fit_linked_models(fit_options, convert_to_tables(data, options.encoding), options))
    return FittedModel(fit_models(fit_options, convert_to_table(data, options.encoding), options))


def load(path: PathLike, device: str = "auto", config_dir: PathLike | None = None) -> FittedModel:
    """Load a model saved by this or any earlier version. No code from the file is executed.

    Parameters
    ----------
    path : path
        A file written by `FittedModel.save`, `tsgen fit` or the training app.
    device : str
        The device to move a network to: "auto", "cpu", "cuda" or "cuda:N".
    config_dir : path, optional
        The `config_dir` of `fit`. A model from outside the package needs it, unless its module is already
        imported.

    Returns
    -------
    FittedModel
        The saved model.

    Raises
    ------
    TsgenError
        If the file is missing, is not a saved model, or has a newer format version.

    Examples
    --------
    >>> import tempfile, numpy as np, tsgen
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tsgen.fit(np.arange(30.0).reshape(1, 30, 1), model="stacked").save(f"{directory}/ramp.ckpt")
    ...     tsgen.load(f"{directory}/ramp.ckpt")
    FittedModel(stacked)
    """
    return FittedModel(LazyModelArchive(Path(path), device, Path(config_dir) if config_dir else None))


@expand_table_keywords
def evaluate(
    real: TableInput | LinkedInput,
    synthetic: TableInput | LinkedInput,
    *,
    holdout: TableInput | LinkedInput | None = None,
    target: str | None = None,
    analysis: str | None = None,
    length: int | None = None,
    scores: bool = False,
    show_real: bool = False,
    seed: int = 0,
    **table_keywords: Unpack[TableKeywords],
) -> "Evaluation":  # noqa: UP037 - imported late, and inspect.signature would look it up
    """Compare a synthetic table with the real one, for fidelity, usefulness and copying.

    Parameters
    ----------
    real, synthetic : DataFrame, Series, Table, ndarray, path, list of paths, or a dict of them
        Two tables with the same columns, in any form that `fit` accepts, or two dicts of linked tables. A
        directory stands for the linked tables in it, each in a file named after its table.
    holdout : same types as `real`, optional
        Real series that were excluded from training. They enable the tests of membership, attribute inference
        and singling out, and are the test set for usefulness.
    target : str, optional
        The column to predict for the usefulness grade. By default the numeric columns are forecast.
    analysis : str, optional
        A regression to fit to both tables, as a formula such as `"score ~ arm * week"`.
    length : int, optional
        The longest subsequence in the search for copies, and the window length of the papers' scores. The
        default is 24 rows.
    scores : bool
        Whether to compute the papers' scores now, so that the report includes them. Otherwise
        `Evaluation.scores` computes them on first access.
    show_real : bool
        Whether the report may contain real series and ids.
    seed : int
        A non-negative random seed.

    Returns
    -------
    Evaluation
        The verdict and its findings.

    Raises
    ------
    TsgenError
        If a table cannot be read, the tables' columns do not match, or an option is invalid.

    Notes
    -----
    The other parameters are the table options of `fit`.

    Examples
    --------
    >>> import numpy as np, tsgen
    >>> real, other = np.random.default_rng(0).normal(size=(2, 100, 8, 2))
    >>> evaluation = tsgen.evaluate(real, other + [0, 1])
    >>> evaluation.fidelity, evaluation.copying, evaluation.findings["check"][0]
    ('poor', 'none found', 'marginal')
    """
    options = build_options(TableOptions, table_keywords)
    from tsgen.api.evaluation import evaluate_data  # lazy: only evaluation needs these imports
    from tsgen.pipelines.evaluate import EvaluationOptions

    settings = EvaluationOptions(target, analysis, length, show_real, seed)
    evaluation = evaluate_data(real, synthetic, holdout, options, settings)
    if scores:
        _ = evaluation.scores
    return evaluation
