"""tsgen.pool"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tsgen.api.conversion import TableInput, convert_to_table
from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import CellParser
from tsgen.tables.io.dtypes import convert_numeric_columns
from tsgen.tables.options import TableOptions
from tsgen.tables.output_layout import DRAW_COLUMN


def pool(draws: TableInput, analysis: Callable[[Any], Any], level: float = 0.95) -> pd.DataFrame:
    """Run an analysis on each completed table, and combine the results by Rubin's rules.

    The degrees of freedom are Barnard and Rubin's (1999). The complete-data degrees of freedom are the
    result's `df_resid`, or infinite if it has none or its own tests use the normal distribution.

    Parameters
    ----------
    draws : DataFrame, polars or pyarrow table, array or path
        The result of `impute` with `draws`: completed tables, told apart by the column `draw`, or for an
        array by the first axis.
    analysis : callable
        Takes one completed table, as a pandas DataFrame without the column `draw` or as an array. Returns
        a fitted statsmodels result, or any object with the estimates `params` and standard errors `bse`.
    level : float
        The confidence level of the intervals.

    Returns
    -------
    DataFrame
        One row for each term, with the columns `estimate`, `std_error`, `low`, `high`, `p_value` (two-sided),
        `df` (degrees of freedom) and `missing_information` (the fraction of it).

    Raises
    ------
    TsgenError
        If there are fewer than two draws, or `analysis` does not return the same terms for each.

    Examples
    --------
    >>> import pandas as pd, statsmodels.formula.api as smf, tsgen
    >>> draws = pd.DataFrame({"draw": [1, 1, 1, 2, 2, 2], "score": [3.0, 5.0, 4.0, 3.0, 5.0, 7.0]})
    >>> tsgen.pool(draws, lambda table: smf.ols("score ~ 1", table).fit())["estimate"].round(2).to_dict()
    {'Intercept': 4.5}
    """
    from scipy.special import stdtr, stdtrit  # slow to import

    if not 0 < level < 1:
        raise TsgenError(f"level={level}: give a confidence level between 0 and 1, such as 0.95.")
    tables = _split_draws(draws)
    if len(tables) < 2:
        raise TsgenError(
            f"Pooling needs at least 2 draws, and there are {len(tables)}. Impute with draws=20."
        )
    estimates, errors, degrees = zip(*(_read_result(analysis(table)) for table in tables), strict=True)
    terms, draw_count = estimates[0].index, len(tables)
    for number, estimate in enumerate(estimates, 1):
        if len(unshared := terms.symmetric_difference(estimate.index)):
            raise TsgenError(
                f"The term '{unshared[0]}' is in only one of the analyses of draws 1 and {number}. "
                "Give each categorical column a fixed list of levels."
            )
    estimates, errors = (
        np.array([each[terms] for each in results], float) for results in (estimates, errors)
    )
    estimate, between = estimates.mean(0), (1 + 1 / draw_count) * estimates.var(0, ddof=1)
    total = (errors**2).mean(0) + between
    with np.errstate(divide="ignore", invalid="ignore"):  # a term may be the same in every draw
        missing_fraction, complete_degrees = between / total, np.mean(degrees)
        observed_degrees = (1 - 2 / (complete_degrees + 3)) * complete_degrees * (1 - missing_fraction)
        pooled_degrees = 1 / (missing_fraction**2 / (draw_count - 1) + 1 / observed_degrees)
        std_error = np.sqrt(total)
        half_width = stdtrit(pooled_degrees, (1 + level) / 2) * std_error
        columns = {
            "estimate": estimate,
            "std_error": std_error,
            "low": estimate - half_width,
            "high": estimate + half_width,
            "p_value": 2 * stdtr(pooled_degrees, -abs(estimate / std_error)),
            "df": pooled_degrees,
            "missing_information": missing_fraction + (1 - missing_fraction) * 2 / (pooled_degrees + 3),
        }
    return pd.DataFrame(columns, terms.rename("term"))


def _split_draws(draws: TableInput) -> list[pd.DataFrame] | list[Array]:
    if isinstance(draws, np.ndarray):
        return list(draws)
    if not isinstance(draws, pd.DataFrame):
        table = convert_to_table(draws, None)
        draws = convert_numeric_columns(table, CellParser(table, TableOptions()).decimal, set()).frame
    if DRAW_COLUMN not in draws:
        raise TsgenError(f"The table has no column '{DRAW_COLUMN}'. Pass the result of impute with draws=20.")
    return [table.drop(columns=DRAW_COLUMN) for _, table in draws.groupby(DRAW_COLUMN)]


def _read_result(result: Any) -> tuple[pd.Series, pd.Series, float]:
    """Return the estimates, their standard errors and the complete-data degrees of freedom."""
    if not (hasattr(result, "params") and hasattr(result, "bse")):
        raise TsgenError(
            f"analysis returned a {type(result).__name__}, which has no params and bse. "
            "Return a fitted result, as in smf.ols(formula, table).fit()."
        )
    params, errors = result.params, result.bse
    if isinstance(params, pd.DataFrame):  # a multinomial model has a column for each outcome
        params, errors = (
            pd.concat(dict(each.items())).set_axis(
                [f"{outcome}: {term}" for outcome in each for term in each.index]
            )
            for each in (params, errors)
        )
    # With clustered errors, statsmodels tests with the number of clusters less one.
    degrees = getattr(result, "df_resid_inference", getattr(result, "df_resid", np.inf))
    return pd.Series(params), pd.Series(errors), degrees if getattr(result, "use_t", True) else np.inf
