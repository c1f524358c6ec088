"""docs/api.md matches the docstrings, which describe every parameter and whose examples run."""

import doctest
import inspect
import re
import runpy
from annotationlib import Format
from pathlib import Path

import pytest

import tsgen
import tsgen.evaluation

GENERATOR = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate_api.py"))
EXPORTS = [getattr(module, name) for module in (tsgen, tsgen.evaluation) for name in module.__all__]


def extract_parameter_names(docstring):
    entries = re.findall(r"(?m)^([*\w]+(?:, [*\w]+)*) : ", inspect.cleandoc(docstring or ""))
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


def test_api_reference_is_up_to_date():
    is_up_to_date = GENERATOR["OUTPUT_PATH"].read_text(encoding="utf-8") == GENERATOR["render_page"]()
    assert is_up_to_date, "docs/api.md is out of date. Run `make docs`, or `python docs/generate_api.py`."


def test_docstring_sections_are_converted_to_markdown():
    docstring = "Add.\n\nParameters\n----------\na, b : int\n    The two\n    terms.\n\nExamples\n--------\n>>> 1 + 2\n3"
    assert GENERATOR["format_docstring"](docstring) == (
        "Add.\n\n**Parameters**\n\n- `a, b` (int): The two terms.\n\n**Examples**\n\n```pycon\n>>> 1 + 2\n3\n```"
    )


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export.__name__)
def test_every_parameter_is_documented(export):
    shared_names = extract_parameter_names(tsgen.fit.__doc__) | extract_parameter_names(
        tsgen.FittedModel.impute.__doc__
    )
    functions = [export] if inspect.isfunction(export) else [m for _, m in GENERATOR["iter_members"](export)]
    for function in filter(callable, functions):
        names = set(inspect.signature(function, annotation_format=Format.STRING).parameters) - {"self"}
        assert names <= extract_parameter_names(function.__doc__) | shared_names, function.__qualname__


@pytest.mark.parametrize(
    "export", [export for export in EXPORTS if not export.__module__.startswith("tsgen.api")], ids=repr
)
def test_examples_run(export):
    """The examples in tsgen.api are run by test_auto.py."""
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(export, globs={}):
        runner.run(example)
    assert runner.tries and not runner.failures
