"""Parsing of a schema file into entries that know their line."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsgen.errors import TsgenError

if TYPE_CHECKING:
    import yaml

SCHEMA_ADVICE = (
    "To correct any of this, write it with `inspect --out schema.yaml`, edit it, and pass --schema."
)
# Keys that set the table option of the same name, apart from `missing`, which sets `na`.
LIST_KEYS = "id", "time", "categorical", "missing", "keep"
TEXT_KEYS = "variable", "value", "decimal", "time_format", "holidays"
BOOLEAN_KEYS = "wide", "day_first", "fill_stuck", "repeated_times"
SECTION_KEYS = "calendar", "columns", "sentinels"
CALENDAR_KEYS = "step", "open", "cycles", "detect_holidays"
TABLE_KEYS = "id", "time", "variable", "value", "day_first", "decimal"  # of each entry under `tables`
TABLE_CHOICES = {"day_first": ("true", "false"), "decimal": (".", ",")}
DETECT_KEY = "detect"  # in `rules`, names a rule whose values the file must not hold


@dataclass(frozen=True)
class Entry:
    location: str  # the file and the line
    key: str
    values: list[str]

    @property
    def text(self) -> str:
        if len(self.values) != 1:
            raise self.make_error(f"'{self.key}' takes one value, but has {len(self.values)}.")
        return self.values[0]

    def get_choice(self, choices: Collection[str]) -> str:
        if self.text.lower() not in choices:
            raise self.make_error(
                f"'{self.key}' must be {' or '.join(map(repr, choices))}, not '{self.text}'."
            )
        return self.text.lower()

    def make_error(self, problem: str) -> TsgenError:
        return TsgenError(f"{self.location}: {problem}")

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix each error raised in the block with this entry's line."""
        try:
            yield
        except TsgenError as error:
            raise self.make_error(str(error)) from None


@dataclass(frozen=True)
class SchemaFile:
    """An absent key is inferred. An empty one, such as `id: []`, means that there is none."""

    settings: dict[str, Entry]
    sections: dict[str, dict[str, Entry]]
    rules: list[Entry] | None
    tables: dict[str, dict[str, Entry]]  # of linked tables

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SchemaFile:
        if not isinstance(path, str | os.PathLike):
            raise TsgenError(f"schema must be the path of a YAML file, not a {type(path).__name__}.")
        reader, settings, sections, rules = _NodeReader(Path(path)), {}, {}, None
        known_keys = (*LIST_KEYS, *TEXT_KEYS, *BOOLEAN_KEYS, *SECTION_KEYS, "rules", "tables")
        tables: dict[str, dict[str, Entry]] = {}
        for key, node in reader.iter_items(reader.compose_root(), known_keys):
            if key.value in SECTION_KEYS:
                items = reader.iter_items(node, CALENDAR_KEYS if key.value == "calendar" else None)
                sections[key.value] = {name.value: reader.read_entry(name, value) for name, value in items}
            elif key.value == "tables":
                for name, entries in reader.iter_items(node, None):
                    items = reader.iter_items(entries, TABLE_KEYS)
                    tables[name.value] = {item.value: reader.read_entry(item, value) for item, value in items}
            elif key.value == "rules":
                rules = [reader.read_rule(item) for item in reader.get_list_items(node)]
            else:
                settings[key.value] = reader.read_entry(key, node)
        return cls(settings, sections, rules, tables)

    @property
    def declares_layout(self) -> bool:
        """Whether long format must not be inferred, because the file sets it or lists the columns as they are."""
        return "variable" in self.settings or "columns" in self.sections

    def get_boolean(self, key: str) -> bool | None:
        return self.settings[key].get_choice(("true", "false")) == "true" if key in self.settings else None

    def merge_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the table options that the file sets. Those in `given` replace or extend them."""
        options: dict[str, Any] = {
            key: self.settings[key].text
            for key in TEXT_KEYS
            if key in self.settings and self.settings[key].values
        }
        options |= {
            key: self.get_boolean(key) for key in ("wide", "day_first", "fill_stuck") if key in self.settings
        }
        options |= {key: self.settings[key].values for key in LIST_KEYS if key in self.settings}
        if "decimal" in options:
            self.settings["decimal"].get_choice((".", ","))
        columns = self.sections.get("columns", {})
        options["ignore"] = [name for name, entry in columns.items() if entry.text.lower() == "ignored"]
        overridden = {
            name for key in ("id", "time", "kinds", "ignore", "categorical") for name in given.get(key, ())
        }
        overridden |= {*options.get("id", ()), *options.get("time", ())}
        for key in ("ignore", "categorical"):
            options[key] = [name for name in options.get(key, ()) if name not in overridden]
        options["na"] = options.pop("missing", [])
        for key, value in given.items():
            if key in ("na", "keep", "ignore", "categorical"):
                options[key] = [*options.get(key, ()), *value]
            elif value != [] and (value or key != "fill_stuck"):  # False is the flag's default
                options[key] = value
        if given.get("time") and given["time"] != getattr(self.settings.get("time"), "values", None):
            options.pop("time_format", None)  # it describes another column
        options["by_table"] = given.get("by_table", {}).copy()
        for name, entries in self.tables.items():
            for key in entries.keys() & TABLE_CHOICES.keys():
                entries[key].get_choice(TABLE_CHOICES[key])
            values = {key: entry.values for key, entry in entries.items()}
            options["by_table"][name] = values | options["by_table"].get(name, {})
        return options


@dataclass(frozen=True)
class _NodeReader:
    """Reads YAML nodes, never Python objects, so every scalar stays text: `no` and `1e3` are column names."""

    path: Path

    def compose_root(self) -> yaml.Node:
        import yaml  # lazy: few runs have a schema file

        try:
            root = yaml.compose(self.path.read_bytes(), yaml.BaseLoader)
        except OSError as error:
            raise TsgenError(f"Cannot read the schema file {self.path}: {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            # An unclosed bracket or quote is reported at a later token, but its context is the opening one.
            is_unclosed = any(word in (error.context or "") for word in ("flow", "scanning"))
            mark = error.context_mark if is_unclosed and error.context_mark else error.problem_mark
            line = mark.line + 1 if mark else 1
            raise TsgenError(
                f"{self.path}, line {line}: invalid YAML: {error.problem}. Check the indentation, and quote text "
                "that contains punctuation."
            ) from None
        except yaml.YAMLError, RecursionError:
            root = None
        if root is None:
            raise TsgenError(
                f"{self.path} is not a schema file. Write one with `tsgen inspect FILE --out schema.yaml`."
            )
        return root

    def make_entry(self, node: yaml.Node, key: str = "", values: list[str] | None = None) -> Entry:
        return Entry(f"{self.path}, line {node.start_mark.line + 1}", key, values or [])

    def get_kind(self, node: yaml.Node) -> str:
        """Return scalar, sequence or mapping, or empty for a key without a value."""
        kind = type(node).__name__.removesuffix("Node").lower()
        is_empty = (
            not node.value
            if kind != "scalar"
            else node.value in ("", "~", "null") and not getattr(node, "style", None)
        )
        return "empty" if is_empty else kind

    def iter_items(
        self, node: yaml.Node, known_keys: Collection[str] | None
    ) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        if self.get_kind(node) not in ("mapping", "empty"):
            raise self.make_entry(node).make_error("expected lines of the form `key: value`.")
        seen = set()
        for key, value in node.value if self.get_kind(node) == "mapping" else ():
            if (name := self.read_text(key)) in seen:
                raise self.make_entry(key).make_error(f"the key '{name}' occurs twice. Remove one.")
            if known_keys and name not in known_keys:
                raise self.make_entry(key).make_error(
                    f"unknown key '{name}'. {suggest_name(name, known_keys)}"
                )
            seen.add(name)
            yield key, value

    def read_text(self, node: yaml.Node) -> str:
        if not isinstance(node.value, str):
            raise self.make_entry(node).make_error(
                "expected text. Quote text that contains a colon or a bracket."
            )
        return node.value

    def get_list_items(self, node: yaml.Node) -> list[yaml.Node]:
        return {"sequence": node.value, "empty": []}.get(self.get_kind(node), [node])

    def read_entry(self, key: yaml.Node, node: yaml.Node) -> Entry:
        return self.make_entry(key, key.value, [self.read_text(item) for item in self.get_list_items(node)])

    def read_rule(self, node: yaml.Node) -> Entry:
        if self.get_kind(node) == "mapping" and [key.value for key, _ in node.value] == [DETECT_KEY]:
            return self.read_entry(*node.value[0])
        return self.make_entry(node, "rule", [self.read_text(node)])


def suggest_name(name: str, choices: Collection[str]) -> str:
    matches = get_close_matches(name, list(choices), n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(list(choices)[:40])}."
