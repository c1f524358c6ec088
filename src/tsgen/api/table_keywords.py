"""The table options, declared once for every public function that takes them."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TypedDict

from tsgen.api.conversion import ColumnNames, PathLike, ValueCodes

type ByTable[T] = T | Mapping[str, T]

DEFAULTS = {"rules": True, "fill_stuck": False}  # the others are None


class TableKeywords(TypedDict, total=False):
    """The docstring of `tsgen.fit` describes them."""

    time: ByTable[ColumnNames]
    id: ByTable[ColumnNames]
    variable: ByTable[str | None]
    value: ByTable[str | None]
    wide: bool | None
    ignore: ColumnNames
    categorical: ColumnNames
    kinds: Mapping[str, str] | None
    rules: str | Sequence[str] | bool
    na: ValueCodes
    keep: ValueCodes
    fill_stuck: bool
    holidays: str | None
    day_first: bool | None
    decimal: str | None
    encoding: str | None
    schema: PathLike | None


def expand_table_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Replace the last parameter, `**table_keywords`, by explicit keywords, for `help` and for validation."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=annotation
        )
        for name, annotation in TableKeywords.__annotations__.items()
    ]
    signature = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *keywords])

    @wraps(function)
    def call_function(*arguments: P.args, **keyword_arguments: P.kwargs) -> R:
        try:
            bound = signature.bind(*arguments, **keyword_arguments)
        except TypeError as error:
            raise TypeError(f"{function.__qualname__}() {error}") from None
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    call_function.__signature__ = signature  # type: ignore[attr-defined]
    return call_function
