"""The parser for the text of a rule, the inverse of `Rule.format_text`. The text is never evaluated."""

from functools import partial
from itertools import pairwise

import numpy as np

from tsgen.errors import TsgenError
from tsgen.tables.rules.base import Rule
from tsgen.tables.rules.bound import TimeBoundRule
from tsgen.tables.rules.constant import ConstantRule
from tsgen.tables.rules.empty import EmptyRule, has_amounts, list_states
from tsgen.tables.rules.expression import Expression, parse_expression
from tsgen.tables.rules.formula import FormulaRule, Relation
from tsgen.tables.rules.functional_dependency import FunctionalDependencyRule
from tsgen.tables.rules.lookup import (
    MAX_NUMERIC_STATES,
    SLOT_SECONDS,
    TIME_OF_DAY,
    WEEKDAY,
    WEEKDAY_NAMES,
    StateCounts,
    get_states,
)
from tsgen.tables.rules.optional import OptionalRule
from tsgen.tables.rules.order import OrderRule
from tsgen.tables.rules.series_total import SeriesTotalRule
from tsgen.tables.rules.sums import SumRule
from tsgen.tables.rules.syntax import SYNTAX_EXAMPLES, RuleSyntaxError, Scanner
from tsgen.tables.rules.terminal_state import TerminalStateRule
from tsgen.tables.rules.transition import TransitionRule
from tsgen.tables.value_store import ValueStore

EQUALS, WHEN = r"==?|is\s", r"(?:when|if)\s"
SYMBOLS = {"≤": "<=", "≥": ">=", "→": "->"}


def parse_rules(text: str, store: ValueStore) -> list[Rule]:
    """Return the declared rules of `text`: several for a chain of comparisons, otherwise one."""
    normalized = text
    for symbol, operator in SYMBOLS.items() if "`" not in text else ():
        normalized = normalized.replace(symbol, operator)
    scanner = Scanner(normalized, store)
    try:
        rules = _parse_statement(scanner)
        has_exceptions = bool(scanner.accept(r",\s*with exceptions"))
        scanner.read("$")
    except RuleSyntaxError as error:
        raise TsgenError(f"--rule '{text}': {error}.") from None
    except RecursionError:
        raise TsgenError(f"--rule '{text[:40]}...' is nested too deeply. Simplify it.") from None
    return [rule.model_copy(update={"declared": True, "has_exceptions": has_exceptions}) for rule in rules]


def _parse_statement(scanner: Scanner) -> list[Rule]:
    store = scanner.store
    if scanner.accept(r"(?:a )?series ends when\s"):
        name = scanner.validate_column(scanner.read_name())
        scanner.read(EQUALS)
        states = scanner.read_list(lambda: scanner.read_literal(name))
        return [TerminalStateRule.from_states(name, states, store)]
    if (first := scanner.accept_name()) is not None:
        if scanner.accept(r"may be empty\b"):
            return [_build_optional_rule(first, {}, store)]
        if scanner.accept(r",|(?:is|are) empty\s"):
            scanner.position = 0
            return [_parse_emptiness_rule(scanner)]
        if scanner.accept(r"has a total series\b"):
            return [SeriesTotalRule(column=scanner.validate_column(first, numeric=True))]
        if scanner.accept(r"goes\s"):
            return [_parse_transition_rule(scanner, scanner.validate_column(first))]
        if scanner.accept("->"):
            source, targets = scanner.validate_column(first), scanner.read_list(scanner.read_name)
            counts = [
                StateCounts.from_store(source, scanner.validate_column(t), False, store) for t in targets
            ]
            return [FunctionalDependencyRule.from_counts(counts, store)]
        if scanner.accept(rf"==?(?=(?:[^`]|`[^`]*`)*\s{WHEN})"):
            return [_parse_constant_rule(scanner, scanner.validate_column(first))]
    scanner.position = 0
    sides, relations = [parse_expression(scanner)], []
    while relation := scanner.accept("[<>=]=?"):
        relations.append(relation.replace("==", "="))
        sides.append(parse_expression(scanner))
    if not relations:
        raise RuleSyntaxError(f"write it like {SYNTAX_EXAMPLES}")
    return [
        _build_comparison(*pair, relation, scanner)
        for pair, relation in zip(pairwise(sides), relations, strict=True)
    ]


def _build_comparison(left: Expression, right: Expression, relation: str, scanner: Scanner) -> Rule:
    store, difference = scanner.store, left.combine("-", right)
    for leaf in difference.iter_leaves():
        if leaf.operator == "variable" and leaf.variable.name != store.time:
            scanner.validate_column(leaf.variable.name, numeric=True)
    if not (names := [name for name, _ in difference.variables if name != store.time]):
        raise RuleSyntaxError("it names no column")
    terms = [(sign, _get_plain_operand(term)) for sign, term in difference.iter_terms()]
    low, high = (_get_plain_operand(side) for side in (left, right)[:: -1 if ">" in relation else 1])
    if relation != "=" and low is not None and high is not None:
        return _build_order_rule(low, high, "=" not in relation, store)
    signs = {operand: sign for sign, operand in terms if isinstance(operand, str)}
    if (
        relation == "="
        and all(operand is not None for _, operand in terms)
        and len(signs) == len(difference.variables) == len(names)
        and all(store.columns[name].scale == "number" for name in names)
    ):
        return SumRule.from_signs(signs, -sum(sign * x for sign, x in terms if isinstance(x, float)), store)
    if relation in ("<", ">"):
        raise RuleSyntaxError("compare a formula with <=, >= or =")
    for side, other, below in ((left, right, "<"), (right, left, ">")):
        if isinstance(target := _get_plain_operand(side), str) and side.variable not in other.variables:
            direction: Relation = "=" if relation == "=" else "<=" if below in relation else ">="
            return FormulaRule.from_expression(target, other, store, direction)
    raise RuleSyntaxError("put one column alone on one side, as in total = price * count")


def _get_plain_operand(expression: Expression) -> str | float | None:
    if expression.operator == "variable" and expression.variable.access == "cell":
        return expression.variable.name
    return expression.value if expression.operator == "number" else None


def _build_order_rule(low: str | float, high: str | float, strict: bool, store: ValueStore) -> Rule:
    names = [side for side in (low, high) if isinstance(side, str) and side != store.time]
    if len({store.get_scale(side) if isinstance(side, str) else "number" for side in (low, high)}) > 1:
        raise RuleSyntaxError("compare a number with a number, or a date with a date")
    if store.time and store.time in (low, high) and store.is_static(names[0]):
        return TimeBoundRule(time=store.time, column=names[0], side=1 if low == store.time else -1)
    return OrderRule.from_operands(low, high, store, strict)


def _parse_emptiness_rule(scanner: Scanner) -> Rule:
    """Parse `COLUMNS is empty when SOURCE is STATES`, repeated after a semicolon for other columns."""
    store, sources = scanner.store, set[str]()
    states_by_name: dict[str, list[float]] = {}
    names_by_presence: dict[str, list[str]] = {}
    while not sources or scanner.accept(";"):
        names = scanner.read_list(scanner.read_name)
        scanner.read(rf"(?:is|are) empty\s+{WHEN}")
        sources.add(source := scanner.validate_column(scanner.read_name()))
        if invalid := [name for name in names if name == source or not store.columns[name].has_values]:
            raise RuleSyntaxError(
                f"'{invalid[0]}' is the rule's own state, a key or not modelled. Leave it out"
            )
        is_negated = bool(scanner.accept(r"!=|is\s+not\s")) or not scanner.read(EQUALS)
        if not is_negated and (presence := scanner.accept(r"(?:empty|present)(?=\s*(?:$|[,;]))")):
            names_by_presence.setdefault(presence.lower(), []).extend(names)
            continue
        states = scanner.read_list(partial(scanner.read_literal, source))
        known_states = list_states(source, store)
        if has_amounts(source, store) and states != [0]:
            raise RuleSyntaxError(f"'{source}' has too many values to be a state, except for 0")
        for name in names:
            states_by_name.setdefault(name, []).extend(
                np.setdiff1d(known_states, states).tolist() if is_negated else states
            )
    if len(sources) > 1 or (states_by_name and names_by_presence):
        raise RuleSyntaxError(
            "each `when` must name the same column, and either states or `empty` and `present`"
        )
    if names_by_presence:
        return _build_optional_rule(source, names_by_presence, store)
    return EmptyRule.from_targets(source, states_by_name, store)


def _build_optional_rule(source: str, names_by_presence: dict[str, list[str]], store: ValueStore) -> Rule:
    if not store.columns[source].channel_names:
        raise RuleSyntaxError(f"'{source}' must be a modelled column that varies within a series")
    return OptionalRule(
        source=source,
        companions=names_by_presence.get("empty", []),
        alternatives=names_by_presence.get("present", []),
    )


def _parse_transition_rule(scanner: Scanner, name: str) -> Rule:
    """Parse `from STATE to STATES`, repeated after a semicolon. A state that is not listed may go to any."""
    if has_amounts(name, scanner.store):
        raise RuleSyntaxError(f"'{name}' has too many values to be a state")
    successors: dict[float, tuple[bool, list[float]]] = {}
    states = list_states(name, scanner.store)
    while not successors or scanner.accept(";"):
        scanner.read(r"from\s")
        state = np.inf if scanner.accept(r"start(?=\s+to\s)") else scanner.read_literal(name)
        scanner.read(r"to\s")
        successors[state] = (
            bool(scanner.accept(r"any but\s")),
            scanner.read_list(partial(scanner.read_literal, name)),
        )
        states = np.union1d(states, [*successors[state][1], state])
    states = states[np.isfinite(states)]
    entries = (successors.get(state, (True, [])) for state in (*states, np.inf))
    allowed = [np.isin(states, listed, invert=is_negated) for is_negated, listed in entries]
    return TransitionRule.from_matrix(name, states, np.array(allowed), scanner.store)


def _parse_constant_rule(scanner: Scanner, target: str) -> Rule:
    """Parse `VALUE when SOURCE = STATES`, repeated after a semicolon for each further value."""
    store, sources, values = scanner.store, set[str](), dict[float, float]()
    while not sources or scanner.accept(";"):
        value = scanner.read_literal(target)
        scanner.read(WHEN)
        clock = scanner.accept(r"\((?:time of day|weekday)\)")
        if clock and store.rows.wall_clock is None:
            raise RuleSyntaxError(f"{clock} needs a time with dates")
        sources.add(source := clock.lower() if clock else scanner.validate_column(scanner.read_name()))
        scanner.read(EQUALS)
        values |= dict.fromkeys(_read_states(scanner, source), value)
    if len(sources) > 1:
        raise RuleSyntaxError("each `when` must name the same column")
    states = get_states(source, store)
    any_amount = np.inf in values or (
        source in store.columns
        and not store.columns[source].level_count
        and set(values) == {0}
        and len(np.unique(states[states > 0])) >= MAX_NUMERIC_STATES
    )
    if any_amount and not (set(values) <= {0, np.inf} and (states > 0).any()):
        raise RuleSyntaxError(f"'not 0' needs amounts in '{source}', and no other state than 0")
    stats = StateCounts.from_store(source, target, any_amount, store)
    amount = float(stats.states.max(initial=0)) or 1.0
    return ConstantRule.from_values(
        stats, {amount if s == np.inf else s: x for s, x in values.items()}, store
    )


def _read_states(scanner: Scanner, source: str) -> list[float]:
    """Read a list of states and ranges. `not 0` is returned as infinity."""

    def read_state() -> float:
        if source == WEEKDAY:
            return WEEKDAY_NAMES.index(scanner.read("|".join(WEEKDAY_NAMES)).title())
        if source == TIME_OF_DAY:
            hours, minutes = map(int, scanner.read(r"\d\d?:\d\d").split(":"))
            return (3600 * hours + 60 * minutes) // SLOT_SECONDS
        return np.inf if scanner.accept(r"not 0\b") else scanner.read_literal(source)

    def read_range() -> list[float]:
        first = read_state()
        if not scanner.accept(r"to\s"):
            return [first]
        last, states = read_state(), np.unique(get_states(source, scanner.store))
        is_inside = (states >= first).astype(int) + (states <= last) > (first <= last)  # it may pass midnight
        return [first, *states[is_inside].tolist(), last]

    return [float(state) for states in scanner.read_list(read_range) for state in states]
