"""tsgen.FittedModel"""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from tsgen.api.conversion import (
    Frame,
    LinkedInput,
    PathLike,
    Result,
    TableInput,
    convert_to_source_library,
)
from tsgen.api.dispatch import forecast_data, impute_data
from tsgen.api.table_keywords import TableKeywords, expand_table_keywords
from tsgen.file_extensions import check_model_name
from tsgen.models.protocols import SeriesModel
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.linked import sample_linked_tables
from tsgen.pipelines.sample import sample_table
from tsgen.pipelines.validation_error import HeldOutRecord
from tsgen.serialization.archive import write_records
from tsgen.tables.io.dtypes import convert_numeric_columns
from tsgen.tables.summary import format_details


class FittedModel:
    """A fitted model and the schema of its training table.

    `fit` and `load` return it. It can be pickled.
    """

    def __init__(self, parts: Sequence[FittedPipeline]) -> None:
        """`parts` holds one pipeline, or an imputer followed by a generator."""
        self.parts = parts

    @property
    def model(self) -> SeriesModel:
        """The underlying network or NumPy model; the generator if there are two."""
        return self.parts[-1].model

    @property
    def errors_by_gap_length(self) -> pd.DataFrame:
        """The imputer's error on held-out cells, with one row for each column and range of gap lengths.

        The columns are `column`, `gap_length`, `cells`, `error`, `baseline_error` (of linear interpolation) and
        `ratio`. A row with no cells is extrapolated from longer gaps. It is empty if the errors were not measured.
        """
        return (self.parts[0].held_out or HeldOutRecord(description="")).to_frame()

    def __repr__(self) -> str:
        return f"FittedModel({', '.join(pipeline.model.name for pipeline in self.parts)})"

    def _repr_html_(self) -> str:
        imputer = self.parts[0]
        lines = [
            repr(self),
            *format_details(imputer.codec, None),
            *(["", imputer.held_out.format_description()] if imputer.held_out else []),
        ]
        return "<pre>" + html.escape("\n".join(lines)) + "</pre>"

    def sample(
        self,
        n: int | None = None,
        length: int | None = None,
        given: Mapping[str, Any] | None = None,
        gaps: bool = False,
        seed: int = 0,
        *,
        start: Any = None,
    ) -> Frame | dict[str, Frame]:
        """Sample new series, in the format of the training table.

        Parameters
        ----------
        n : int, optional
            The number of series or subjects. The default is the number in the training table.
        length : int, optional
            The number of rows per series. By default, lengths follow the real distribution.
        given : mapping of str to object, optional
            Values of static columns, on which the other columns are conditioned.
        gaps : bool
            Whether to reproduce the training table's missingness.
        seed : int
            A non-negative random seed.
        start : time or str, optional
            The time at which every series begins. By default, they begin when real series do.

        Returns
        -------
        DataFrame, Series, Table, ndarray or dict
            The same type as the training data, with new ids; a pandas DataFrame if that was a path. An array
            has the shape (n, length, channels). Linked tables are a dict with the same keys.

        Raises
        ------
        TsgenError
            If the model is not a generator, `n` or `length` is below 1, the result would exceed the row
            limit, or `given` names a non-static column or a value that samples cannot have.

        Examples
        --------
        >>> import numpy as np, pandas as pd, tsgen
        >>> visits = pd.DataFrame({"id": np.arange(200) // 4, "day": np.arange(200) % 4})
        >>> visits["weight"] = np.random.default_rng(0).normal(70, 5, 200).round(1)
        >>> tsgen.fit(visits, id="id", time="day").sample(10).shape
        (40, 3)
        """
        generator = self.parts[-1]
        if generator.layout:
            outputs = sample_linked_tables(generator, n, length, given or {}, gaps, seed, start)
            return {
                name: convert_to_source_library(output.convert_numbers()) for name, output in outputs.items()
            }
        codec, table = generator.codec, sample_table(generator, n, length, given or {}, gaps, seed, start)
        return convert_to_source_library(convert_numeric_columns(table, codec.decimal, codec.label_columns))

    @expand_table_keywords
    def impute(
        self,
        data: TableInput | LinkedInput,
        seed: int = 0,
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
        past_only: bool | None = None,
        **table_keywords: Unpack[TableKeywords],
    ) -> Result | dict[str, Result]:
        """Return a copy of `data` with its missing values imputed. No observed cell changes.

        A series with no reading in `data` or `history` is left empty, with a warning.

        Parameters
        ----------
        data : DataFrame, Series, Table, ndarray, path, list of paths, or dict of them
            A table with the columns of the training table, in any form that `fit` accepts. Each of several linked
            tables is imputed with the others as context, and the result is a dict with the same keys.
        seed : int
            A non-negative random seed.
        history : same types as `data`, optional
            Earlier rows of the same series. They are read as context, and left out of the result.
        flags : bool
            Whether to add a boolean column `COL_was_filled` for each column.
        intervals : bool
            Whether to add `COL_low` and `COL_high`, a 90% interval for each imputed number.
        draws : int, optional
            The number of completed tables for multiple imputation. They are concatenated by row, with a
            leading column `draw`. `pool` combines their analyses.
        delta : mapping of str to float, optional
            With `draws`, an amount to add to a numeric column's imputed cells, such as `{"score": 2.0}`.
        delta_where : mapping, optional
            The column values of the rows to which `delta` applies, such as `{"arm": "drug"}`. By default all rows.
        add_rows : bool
            Whether to add rows for absent timestamps. The table must have a regular time step, or a visit
            schedule that its series share.
        start, end : time or str, optional
            With `add_rows`, the range to which every series is extended. "first" and "last" are the table's own
            first and last time.
        fill_all : bool
            Whether to also impute the cells that were found not to apply, such as a pregnancy test for men.
        max_gap : int or str, optional
            Gaps longer than this row count, or than a duration such as "6h", are not imputed.
        point : {"mean", "median"}, optional
            The summary of each cell's distribution that is written. The default is the mean for mostly zero amounts
            and a meter's increments, so that totals are right, and the median for other columns.
        report : path, optional
            The path of an HTML imputation report to write. The report contains real values.
        past_only : bool, optional
            Whether to impute each cell from its own and earlier rows only (causal imputation). The default
            is the value that the model was fitted with.

        Returns
        -------
        DataFrame, Series, Table, ndarray or tuple of ndarray
            The same type as `data`, with its index and column types; a pandas DataFrame for a path. An array
            keeps its shape, or has the shape `(draws, *data.shape)` with `draws`. For an array, `intervals`
            gives `(filled, low, high)`, and `flags` appends `was_filled` to the tuple.

        Raises
        ------
        TsgenError
            If the model is not an imputer, `data` does not match the training table, the model does not
            support `draws`, or both `draws` and `intervals` are set.

        Notes
        -----
        The other parameters are the table options of `fit`. Values that would require a new fit are rejected.

        Examples
        --------
        >>> import pandas as pd, tsgen
        >>> model = tsgen.fit(pd.DataFrame({"level": [1.0, 2.0, 3.0, 4.0, 6.0]}), model="stacked")
        >>> model.impute(pd.DataFrame({"level": [7.0, None, 9.0]}), flags=True).iloc[1].tolist()
        [np.float64(8.0), np.True_]
        """
        return impute_data(self.parts[0], locals() | table_keywords)

    @expand_table_keywords
    def forecast(
        self,
        data: TableInput,
        horizon: int | None = None,
        *,
        future: TableInput | None = None,
        intervals: bool = False,
        draws: int | None = None,
        seed: int = 0,
        **table_keywords: Unpack[TableKeywords],
    ) -> Result:
        """Forecast the next rows of each series in `data`.

        Parameters
        ----------
        data : DataFrame, Series, Table, ndarray, path or list of paths
            The series to continue, with the columns of the training table.
        horizon : int, optional
            The number of rows after each series' last row. By default the rows are those of `future`.
        future : same types as `data`, optional
            The time column and the columns whose future values are known, such as prices. Without the id
            column, its rows apply to every series. An array has every channel, with NaN for unknown values.
        intervals : bool
            Whether to add `COL_low` and `COL_high`, a 90% interval for each forecast number.
        draws : int, optional
            The number of scenarios to sample. They are concatenated by row, with a leading column `draw`.
        seed : int
            A non-negative random seed.

        Returns
        -------
        DataFrame, Series, Table, ndarray or tuple of ndarray
            Only the forecast rows, sorted by id and time, in the same form as from `impute`. An array has
            `horizon` steps.

        Raises
        ------
        TsgenError
            If neither `horizon` nor `future` is set, `horizon` is set for a table without a regular time step,
            or for the reasons of `impute`.

        Notes
        -----
        The other parameters are the table options of `fit`. Fit with `past_only=True` for the best accuracy.

        Examples
        --------
        >>> import numpy as np, tsgen
        >>> series = np.random.default_rng(0).normal(size=(3, 40, 2))
        >>> tsgen.fit(series, model="stacked", past_only=True).forecast(series, 5).shape
        (3, 5, 2)
        """
        return forecast_data(self.parts[0], locals() | table_keywords)

    def save(self, path: PathLike) -> None:
        """Save the model to one file of plain arrays, which `load` and the tsgen command read.

        Parameters
        ----------
        path : path
            The output file, conventionally with the extension `.ckpt`. An existing file is replaced.

        Raises
        ------
        TsgenError
            If `path` has the extension of a table or a document.
        """
        check_model_name(Path(path))
        write_records(Path(path), [pipeline.to_record() for pipeline in self.parts])
