"""tsgen.TableImputer"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from tsgen.api import FittedModel
from tsgen.api.conversion import ColumnNames, Frame, PathLike, ValueCodes, build_options, convert_to_table
from tsgen.api.dispatch import impute_data
from tsgen.data.series import Array
from tsgen.pipelines.fit import fit_imputer
from tsgen.pipelines.fit_options import FitOptions
from tsgen.tables.options import TableOptions


class TableImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that imputes missing values in time series. The columns are unchanged.

    It selects the same model as `tsgen.impute` does from the same options. Unlike `tsgen.impute`, it also fills a
    series that has no reading, because the next step of a pipeline may not accept NaN.

    Parameters
    ----------
    time, id : str or sequence of str, optional
        The time and id columns, as in `tsgen.fit`. If there is no time column, row order is time order.
    past_only : bool
        Whether to impute each cell from its own and earlier rows only. Set it for forecasting.
    max_gap : int or str, optional
        Gaps longer than this row count, or than a duration such as "6h", are not imputed.
    point : {"mean", "median"}, optional
        As in `FittedModel.impute`.

    Attributes
    ----------
    model_ : FittedModel
        The fitted imputer, which can be saved.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen by `fit`, if they are all strings.

    Notes
    -----
    The other parameters are the training options and the table options of `tsgen.fit`, except `encoding`.

    Examples
    --------
    >>> import numpy as np, tsgen
    >>> tsgen.TableImputer().fit_transform(np.array([[1.0], [np.nan], [3.0], [4.0]])).ravel().tolist()
    [1.0, 2.0, 3.0, 4.0]
    """

    def __init__(
        self,
        *,
        time: ColumnNames = None,
        id: ColumnNames = None,
        past_only: bool = False,
        max_gap: int | str | None = None,
        point: str | None = None,
        model: str = "auto",
        budget: str | float | None = None,
        seed: int = 0,
        length: int | None = None,
        overrides: Sequence[str] = (),
        device: str = "auto",
        config_dir: PathLike | None = None,
        variable: str | None = None,
        value: str | None = None,
        wide: bool | None = None,
        ignore: ColumnNames = None,
        categorical: ColumnNames = None,
        kinds: Mapping[str, str] | None = None,
        rules: str | Sequence[str] | bool = True,
        na: ValueCodes = None,
        keep: ValueCodes = None,
        fill_stuck: bool = False,
        holidays: str | None = None,
        day_first: bool | None = None,
        decimal: str | None = None,
        schema: PathLike | None = None,
    ) -> None:
        # scikit-learn clones an estimator from attributes that are exactly its parameters.
        self.__dict__.update({name: argument for name, argument in locals().items() if name != "self"})

    def fit(self, X: Frame, y: Any = None) -> Self:
        """Fit the imputer.

        Parameters
        ----------
        X : DataFrame, or array-like of shape (rows, columns) or (series, steps, channels)
            The training table, with NaN for gaps.
        y : None
            Ignored.

        Returns
        -------
        TableImputer
            This estimator.

        Raises
        ------
        TsgenError
            If the table or a parameter is invalid.
        """
        parameters, table = self.get_params(), convert_to_table(self._validate_input(X, reset=True), None)
        imputer = fit_imputer(
            build_options(FitOptions, parameters), table, build_options(TableOptions, parameters)
        )
        self.model_ = FittedModel([imputer])
        return self

    def fit_transform(self, X: Frame, y: Any = None) -> Frame:
        """Fit the imputer, and impute the missing values of `X`.

        With `past_only`, the result differs from `fit(X).transform(X)`, whose model has seen the later rows: as
        in `tsgen.impute`, each row is imputed by a model of earlier rows. The cells before a column's first
        value get a constant: 0, False, or the label "missing".

        Parameters
        ----------
        X : DataFrame, or array-like of shape (rows, columns) or (series, steps, channels)
            The training table, with NaN for gaps.
        y : None
            Ignored.

        Returns
        -------
        DataFrame or ndarray
            The imputed table, with the type and the shape of `X`.

        Raises
        ------
        TsgenError
            If the table or a parameter is invalid.
        """
        parameters = self.fit(X).get_params()
        if not parameters["past_only"]:
            return self.transform(X)
        data = self._validate_input(X, reset=False)
        return impute_data(
            build_options(FitOptions, parameters), parameters | {"data": data, "fill_unobserved": True}
        )

    def transform(self, X: Frame) -> Frame:
        """Impute the missing values of `X`.

        Parameters
        ----------
        X : DataFrame, or array-like of shape (rows, columns) or (series, steps, channels)
            A table with the columns seen by `fit`. After a fit to a DataFrame, an array may omit the id and time
            columns. Its rows are then consecutive steps from the start of the training table.

        Returns
        -------
        DataFrame or ndarray
            The imputed table, with the type and the shape of `X`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If the columns differ from those seen by `fit`.
        """
        check_is_fitted(self)
        codec = self.model_.parts[0].codec
        was_array = codec.table_format.kind == "array"
        if not (was_array or hasattr(X, "columns")):
            return self._transform_as_frame(np.asarray(X))
        data = self._validate_input(X, reset=False)
        if not (was_array and hasattr(X, "columns")):
            return self._impute(data)
        imputed = self._impute(np.asarray(X, float))
        return pd.DataFrame(imputed, getattr(X, "index", None), X.columns)

    def _transform_as_frame(self, array: Array) -> Array:
        """Impute an array with a model that was fitted to a DataFrame."""
        codec = self.model_.parts[0].codec
        value_names = [name for name in codec.header if name not in codec.options.keys]
        if array.ndim == 2 and array.shape[1] == len(codec.header) > len(value_names):
            frame = pd.DataFrame(array, columns=codec.header).infer_objects()
            value_names = codec.header
            id_names = None
        elif array.ndim in (2, 3) and array.shape[-1] == len(value_names):
            frame = pd.DataFrame(array.reshape(-1, len(value_names)), columns=value_names).infer_objects()
            series_indices, steps = np.divmod(np.arange(len(frame)), array.shape[-2])
            id_names = codec.options.id or ["(series)"]
            frame[id_names] = series_indices[:, None].repeat(len(id_names), 1)
            if time_format := codec.time_format:
                ticks = codec.static_copula.marginals[-2].values[0] + steps * codec.time_axis.step
                frame = frame.assign(
                    **time_format.format_times(codec.time_axis.calendar.to_times(ticks, time_format.tzinfo))
                )
        else:
            raise ValueError(
                f"X has the shape {array.shape}, but TableImputer is expecting the columns {', '.join(value_names)}."
            )
        imputed = pd.DataFrame(self._impute(frame, id=id_names))[value_names]
        return imputed.to_numpy(array.dtype if array.dtype.kind == "f" else None).reshape(array.shape)

    def _impute(self, data: Frame, **table_options: Any) -> Frame:
        parameters = {key: self.get_params()[key] for key in ("seed", "past_only", "max_gap", "point")}
        return impute_data(
            self.model_.parts[0], parameters | table_options | {"data": data, "fill_unobserved": True}
        )

    def _validate_input(self, X: Frame, reset: bool) -> Frame:
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        # scikit-learn counts features on the second axis, so a 3-D array is validated as its rows.
        shape = X.shape if isinstance(X, np.ndarray) and X.ndim == 3 else None
        rows = validate_data(
            self,
            np.reshape(X, (-1, shape[2])) if shape else X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
        )
        return rows.reshape(shape) if shape else rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
