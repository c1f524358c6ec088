"""The `rules` entries, which replace the detected rules."""

from collections.abc import Sequence

from tsgen.tables.columns.category import CategoryColumn
from tsgen.tables.normalize import NormalizedTable
from tsgen.tables.options import TableOptions
from tsgen.tables.rules.base import Rule
from tsgen.tables.rules.empty import EmptyRule
from tsgen.tables.rules.ruleset import find_rules, parse_declared_rules
from tsgen.tables.schema_file.document import DETECT_KEY
from tsgen.tables.table import TableStructure
from tsgen.tables.value_store import ValueStore


def get_rule_reference(rule: Rule) -> list[str]:
    """Identify `rule` without any cell value."""
    return [rule.kind, *rule.column_names]


def fit_rules(
    options: TableOptions, store: ValueStore, normalized: NormalizedTable, detect: bool
) -> list[Rule]:
    """Return the declared rules, followed by those of the schema file or else the detected ones."""
    declared = _build_condition_rules(store, normalized.table.structure)
    declared += parse_declared_rules(options, store, normalized)
    if not detect or options.rules is False or (options.schema_file and options.schema_file.rules == []):
        return declared
    return declared + select_rules(options, find_rules(store, declared)[len(declared) :], store, normalized)


def _build_condition_rules(store: ValueStore, structure: TableStructure | None) -> list[Rule]:
    """Return the rules that empty the columns of each linked table in the rows of the others."""
    rules: list[Rule] = []
    for source, labels in structure.conditions.items() if structure else ():
        if isinstance(column := store.columns[source], CategoryColumn):
            targets = {
                name: [float(code) for code, level in enumerate(column.levels.values()) if level != label]
                for name, label in labels.items()
                if store.columns[name].has_values
            }
            rules += [EmptyRule.from_targets(source, targets, store)] if any(targets.values()) else []
    return rules


def select_rules(
    options: TableOptions, detected: Sequence[Rule], store: ValueStore, normalized: NormalizedTable
) -> list[Rule]:
    """Return the rules in effect. A listed rule that is `detected` is reused: its text omits fitted parameters."""
    if options.rules is False:
        return []
    if options.schema_file is None or (entries := options.schema_file.rules) is None:
        return list(detected)
    rules_by_text = {rule.format_text(store.columns): rule for rule in detected}
    rules = []
    for entry in entries:
        if entry.key == DETECT_KEY:
            rules += [rule for rule in detected if get_rule_reference(rule) == entry.values]
        elif entry.text in rules_by_text:
            rules.append(rules_by_text[entry.text])
        else:
            with entry.locate_errors():
                rules += parse_declared_rules(TableOptions(rules=entry.values), store, normalized)
    return rules
