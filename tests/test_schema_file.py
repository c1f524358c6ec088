"""The schema file reproduces detection when unedited, applies edits, and locates wrong entries."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from table_support import add_gaps, impute_with_cli, make_panel, parse_csv

import tsgen
from tsgen import TsgenError
from tsgen.cli import main
from tsgen.tables.codec import Codec
from tsgen.tables.io.files import read_tables
from tsgen.tables.options import TableOptions
from tsgen.tables.schema_file.document import SchemaFile
from tsgen.tables.schema_file.writer import quote_text


def make_visits():
    rng, frame = np.random.default_rng(0), make_panel(24, 10)
    days = pd.bdate_range("2024-01-08", periods=10)[frame.pop("t")]
    web, shop = rng.integers(1, 500, (2, 240))
    frame = frame.assign(day=days.strftime("%d/%m/%Y"), age=30 + frame["id"], web=web, shop=shop)
    frame = frame.assign(total=web + shop, code=rng.integers(1, 4, 240), pulse=rng.integers(60, 90, 240))
    frame["drug"] = np.where(
        frame.index.isin([31, 33, 35]), "Zolgensma", rng.choice(["aspirin", "statin"], 240)
    )
    frame.loc[::9, "pulse"] = -999
    return add_gaps(frame.convert_dtypes(), ["web", "code"], 0.1)


class Workspace:
    def __init__(self, directory, frame, *flags):
        self.table, self.schema = directory / "in.csv", directory / "schema.yaml"
        frame.to_csv(self.table, index=False)
        main(["inspect", str(self.table), "--out", str(self.schema), *flags])

    def edit(self, old, new):
        """Replace `old` in the schema file, and return the number of its line."""
        text = self.schema.read_text()
        self.schema.write_text(text.replace(old, new, 1))
        return text[: text.index(old)].count("\n") + 1

    def fit(self, task="fill", protect=False, **options):
        options = TableOptions(**{"schema": self.schema} | options)
        return Codec.fit(read_tables([self.table]), options, task, protect=protect)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("schema"), make_visits())
    return workspace, workspace.schema.read_text()


@pytest.fixture
def workspace(original):
    original[0].schema.write_text(original[1])
    return original[0]


def test_file_lists_what_was_detected(workspace):
    schema = yaml.safe_load(workspace.schema.read_text())
    assert (schema["id"], schema["time"], schema["time_format"]) == (["id"], ["day"], "%d/%m/%Y")
    assert schema["calendar"] == {"step": "1 day", "open": ["Mon Tue Wed Thu Fri"], "cycles": []}
    assert (schema["columns"]["age"], schema["columns"]["drug"]) == ("static number", "category")
    assert schema["sentinels"] == {"pulse": [-999]}
    assert len(schema["rules"]) == 1
    assert "Zolgensma" not in workspace.schema.read_text()


@pytest.mark.parametrize(("task", "protect"), [("fill", False), ("sample", True), ("compare", True)])
def test_unedited_file_equals_detection(workspace, task, protect):
    (codec, encoded), (expected, expected_encoded) = (
        workspace.fit(task, protect, schema=schema) for schema in (workspace.schema, None)
    )
    assert codec.model_dump_json(exclude={"options"}) == expected.model_dump_json(exclude={"options"})
    np.testing.assert_array_equal(encoded.series.values, expected_encoded.series.values)
    assert ("Zolgensma" in codec.model_dump_json()) == (not protect)


def test_edits_take_effect(workspace):
    (rule,) = (line for line in workspace.schema.read_text().splitlines() if line.startswith("  - "))
    workspace.edit(rule, "  - shop <= 500")
    workspace.edit("code: number", "code: category")
    workspace.edit("age: static number", "age: number")
    workspace.edit("shop: number", "shop: Mostly Zero")
    workspace.edit("drug: category", "drug: ignored")
    workspace.edit("pulse: [-999]", "total: [500]")
    workspace.edit("[Mon Tue Wed Thu Fri]", "[Mon Tue Wed Thu Fri Sat]")
    workspace.edit("cycles: []", "cycles: [week]")
    codec, encoded = workspace.fit()
    columns = codec.columns_by_name
    assert [columns[name].kind for name in ("code", "shop", "drug")] == ["category", "mostly-zero", "ignored"]
    assert not columns["age"].static
    assert [rule.format_text(columns) for rule in codec.rules] == ["shop <= 500"]
    assert (codec.time_axis.calendar.open_hours.slots_per_week, codec.time_axis.cycles) == (6, [7 * 86_400])
    assert columns["total"].sentinels == [500]
    for store in (encoded.parsed.store, codec.encode(read_tables([workspace.table])).parsed.store):
        assert store["pulse"].min() == -999


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shop: number", "shop: static number", r"'shop' is not static: row 3 of in.csv differs"),
        ("shop: number", "shop: meter", r"row 3 of in.csv decreases without a reset"),
        ("shop: number", "shop: counter", r"row 4 of in.csv changes by a different increment"),
        ("shop: number", "shop: angle", r"row 6 of in.csv lies outside 0 to 360"),
        ("shop: number", "shop: row-number", r"row 2 of in.csv is not its row's number"),
        ("shop: number", "shop: calendar", r"row 2 of in.csv is not a part of its own time"),
        ("shop: number", "shop: empty", r"row 2 of in.csv has a value"),
        ("drug: category", "drug: stage", r"row \d of in.csv returns to an earlier label"),
        ("drug: category", "drug: number", r"row 2\b"),
        ("drug: category", "drug: catgory", r"Did you mean 'category'"),
        ("drug: category", "drugs: category", r"has no column 'drugs'. Did you mean 'drug'"),
        ("drug: category", "age: category", r"'age' occurs twice"),
        ("id: [id]", "id: [patient]", r"has no column 'patient'"),
        ("id: [id]", "id: [code]", r"row \d+ of in.csv repeats"),
        ("id: [id]", "id: []", r"row 12 of in.csv repeats"),
        ("id: [id]", "id: [id", r"invalid YAML"),
        ("id: [id]", "id: !!python/object/apply:os.getcwd [[]]", r"expected text"),
        ("time: [day]", "tiem: [day]", r"unknown key 'tiem'. Did you mean 'time'"),
        ("%d/%m/%Y", "%m/%d/%Y", r"row 7\b"),
        ('"%d/%m/%Y"', "number", r"row 2\b"),
        ("step: 1 day", "step: 2 days", r"row 3 of in.csv is not a multiple of 2 days"),
        ("step: 1 day", "step: daily", r"a positive number"),
        ("Thu Fri]", "Thu]", r"row 6 of in.csv lies outside the open hours"),
        ('decimal: "."', "decimal: point", r"must be '.' or ','"),
        ("  - ", "  - shop <= 10\n  - ", r"row 2\b"),
    ],
)
def test_wrong_entry_names_its_line_and_first_row(workspace, old, new, message):
    line = workspace.edit(old, new)
    with pytest.raises(TsgenError, match=rf"schema.yaml, line {line}: .*{message}"):
        workspace.fit()


def test_pattern_reads_a_time_that_is_not_detected(tmp_path):
    times = pd.to_datetime(["2024-01-30 23:00", "2024-01-31 00:00", "2024-01-31 02:00"])
    frame = pd.DataFrame({"stamp": times.strftime("%Hh of %j/%Y"), "x": [1, 2, 4]})
    (schema := tmp_path / "schema.yaml").write_text(
        "time: stamp\ntime_format: '%Hh of %j/%Y'\ncalendar: {step: 1 hour}"
    )
    result = parse_csv(impute_with_cli(tmp_path, frame, "--schema", str(schema), "--add-rows"))
    assert result.iloc[2].tolist() == ["01h of 031/2024", 3]


def test_python_interface_reads_the_file(workspace):
    workspace.edit("code: number", "code: ignored")
    frame, options = pd.read_csv(workspace.table), {"schema": workspace.schema, "model": "linear"}
    model = tsgen.fit(frame.assign(day=pd.to_datetime(frame["day"], dayfirst=True)), **options)
    for result in (
        tsgen.impute(frame, **options),
        tsgen.TableImputer(**options).fit_transform(frame),
        model.impute(frame, schema=workspace.schema),
    ):
        assert result[["web", "code"]].isna().any().tolist() == [False, True]
    line = workspace.edit("shop: number", "shop: category")
    with pytest.raises(TsgenError, match=f"line {line}: .*fit the model again"):
        model.impute(frame, schema=workspace.schema)
    line = workspace.edit("total: number", "total: static number")
    with pytest.raises(TsgenError, match=f"line {line}: 'total' is not static"):
        tsgen.evaluate(frame, frame, schema=workspace.schema)


def test_rule_about_a_rare_label_is_named_without_it(tmp_path):
    rng, frame = np.random.default_rng(0), make_panel(24, 60)
    is_rare = (frame["id"] == 3) & (frame["t"] % 2 == 0)
    frame["drug"] = np.where(is_rare, "Zolgensma", rng.choice(["aspirin", "statin"], 1440))
    workspace = Workspace(tmp_path, frame.assign(dose=np.where(is_rare, 7, rng.integers(1, 9, 1440))))
    assert yaml.safe_load(workspace.schema.read_text())["rules"] == [{"detect": ["constant", "drug", "dose"]}]
    assert "Zolgensma" not in workspace.schema.read_text()
    assert [len(workspace.fit(protect=protect)[0].rules) for protect in (False, True)] == [1, 0]


@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=20))
@example("no")
@example("1e3")
@example("a: b #c")
@example("two\nlines")
@example("null")
def test_any_name_survives_quoting(tmp_path_factory, name):
    path, quoted = tmp_path_factory.getbasetemp() / "names.yaml", quote_text(name)
    path.write_text(text := f"id: [{quoted}]\ncolumns:\n  {quoted}: number  # comment\n")
    schema = SchemaFile.read(path)
    assert (schema.settings["id"].values, list(schema.sections["columns"])) == ([name], [name])
    assert yaml.safe_load(text) == {"id": [name], "columns": {name: "number"}}
