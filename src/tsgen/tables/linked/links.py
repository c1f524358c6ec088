"""Resolution of the table of subjects and of each row's subject."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.tables.cell_parser import map_unique, normalize_unicode, to_text
from tsgen.tables.key_inference import ID_NAME_PATTERN, matches_name
from tsgen.tables.linked.keys import check_no_deeper_link, is_key
from tsgen.tables.linked.names import find_columns, get_declared_columns
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table

type Tables = Mapping[str, Table]


@dataclass(frozen=True)
class Links:
    subject_table: str
    id_columns: dict[str, list[str]]  # by table
    subject_indices: dict[str, Array]  # by table, the index of each row's subject in the subject table

    @property
    def subject_count(self) -> int:
        return len(self.subject_indices[self.subject_table])


def resolve_links(
    tables: Tables, options: TableOptions, subject_table: str | None = None, validate: bool = True
) -> Links:
    """Find the table of subjects, unless it is given, and validate that every row has exactly one subject.

    Without `validate`, a row gets the first subject with its id, or -1 if there is none.
    """
    if unknown := options.by_table.keys() - tables.keys():
        raise TsgenError(f"An option names the table '{min(unknown)}'. The tables are: {', '.join(tables)}.")
    if not any(len(table.frame) for table in tables.values()):
        raise TsgenError(f"None of the tables {', '.join(tables)} has a row of data.")
    id_columns = _resolve_id_columns(tables, options)
    ids = {name: _read_ids(table, id_columns[name], validate) for name, table in tables.items()}
    # Ids such as 007 and 7.0 are compared as numbers, unless their texts link more rows or are ambiguous.
    spellings = ids, {name: map_unique(text, _normalize_integers) for name, text in ids.items()}
    subject_table = subject_table or _select_subject_table(tables, spellings[1])
    ids = min(spellings, key=lambda spelling: _count_unlinked_rows(spelling, subject_table))
    first_ids = ids[subject_table].loc[lambda text: ~text.duplicated() & (text != "")]
    first_rows, subject_ids = np.r_[first_ids.index, -1], pd.Index(first_ids)
    subject_indices = {name: first_rows[subject_ids.get_indexer(text)] for name, text in ids.items()}
    if not validate:
        return Links(subject_table, id_columns, subject_indices)
    subjects, key = tables[subject_table], id_columns[subject_table][0]
    if (is_duplicate := ids[subject_table].duplicated().to_numpy()).any():
        advice = "The table of subjects needs exactly one row for each id. Remove or merge the duplicates."
        raise subjects.make_cell_error(key, "a duplicate subject id", int(is_duplicate.argmax()), advice)
    for name, indices in subject_indices.items():
        if (is_orphan := indices < 0).any():
            raise tables[name].make_cell_error(
                id_columns[name][0],
                f"an id that is not in {subjects.name}",
                int(is_orphan.argmax()),
                f"Rows without a subject: {is_orphan.sum():,} of {len(indices):,}. Add their subjects, or remove them.",
            )
    check_no_deeper_link(tables, options, subject_table, id_columns, subject_indices)
    return Links(subject_table, id_columns, subject_indices)


def _resolve_id_columns(tables: Tables, options: TableOptions) -> dict[str, list[str]]:
    """A table without an entry in `options.by_table` has the shared id, or that of another table's entry."""
    declared = {
        name: get_declared_columns(name, tables[name], options, "id") or []
        for name, entries in options.by_table.items()
        if entries.get("id")
    }
    inferred = _find_foreign_keys(tables)
    if options.id and [name.casefold() for name in options.id] not in (
        [c[0].casefold()] for c in inferred.values()
    ):
        inferred = {}
    spellings = list(filter(None, [options.id, *declared.values(), *inferred.values()])) or [
        [_infer_id_name(tables)]
    ]
    id_columns = (
        {
            name: next(filter(None, (find_columns(table, names) for names in spellings)), [])
            for name, table in tables.items()
        }
        | inferred
        | declared
    )
    for name, table in tables.items():
        if not id_columns[name]:
            raise TsgenError(_describe_missing_id(name, tables, spellings[0], id_columns))
        if len(id_columns[name]) != len(spellings[0]):
            raise TsgenError(
                f"{table.name}: its id has {len(id_columns[name])} columns, not {len(spellings[0])}."
            )
    return id_columns


def _find_foreign_keys(tables: Tables) -> dict[str, list[str]]:
    """Return the id columns if they follow the convention that `patient_id` refers to the `id` of `patients`."""
    for parent in (name for name, table in tables.items() if find_columns(table, ["id"]) and len(tables) > 1):
        pattern = re.compile(rf"(?i)({re.escape(parent)}|{re.escape(parent.removesuffix('s'))})([_ .-]?id)?")
        columns = {name: list(filter(pattern.fullmatch, table.frame))[:1] for name, table in tables.items()}
        columns[parent] = [tables[parent].resolve_column("id")]
        if all(columns.values()):
            return columns
    return {}


def _infer_id_name(tables: Tables) -> str:
    """Return the column that most tables have and that is unique in one, preferring a name such as `id`."""

    def rank_name(name: str) -> tuple[int, bool, float]:
        columns = [
            table.frame[found[0]] for table in tables.values() if (found := find_columns(table, [name]))
        ]
        # Tables that each number their own rows have the column too, but it repeats in none of them.
        repeats = [len(column) / max(column.nunique(), 1) for column in columns if len(columns) > 1]
        has_subjects = min(repeats, default=2) < 1.1
        return len(columns) * has_subjects, matches_name(ID_NAME_PATTERN, name), max(repeats, default=0)

    name = max(dict.fromkeys(name for table in tables.values() for name in table.frame), key=rank_name)
    if not rank_name(name)[0]:
        raise TsgenError(
            f"No column identifies the subjects in {', '.join(tables)}. Pass --id COLUMN, or --id TABLE=COLUMN "
            "for each table (in Python, a dict by table)."
        )
    return name


def _describe_missing_id(
    name: str, tables: Tables, id_names: list[str], id_columns: Mapping[str, list[str]]
) -> str:
    table, id_text = tables[name], "', '".join(id_names)
    problem = f"{table.name} has no id column '{id_text}'."
    for other in (tables[other_name] for other_name, columns in id_columns.items() if columns):
        for key in table.frame:
            if (found := find_columns(other, [key])) and is_key(key, other.frame[found[0]]):
                return (
                    f"{problem} Its column '{key}' refers to {other.name}, but every table must link directly to "
                    f"the subjects. Join '{id_text}' from {other.name} into it, and remove '{key}'."
                )
    return (
        f"{problem} It has: {', '.join(table.frame.columns[:40])}. If one of them is the subject's id, pass "
        f"--id {name}=COLUMN too (in Python, a dict by table). Otherwise join the id into it."
    )


def _read_ids(table: Table, names: list[str], validate: bool) -> pd.Series:
    parts = [map_unique(table.frame[name], lambda cells: normalize_unicode(to_text(cells))) for name in names]
    for name, text in zip(names, parts, strict=True):
        if validate and (is_missing := (text == "").to_numpy(bool)).any():
            advice = "Every row needs the id of its subject. Enter it, or remove the row."
            raise table.make_cell_error(name, "a missing id", int(is_missing.argmax()), advice)
    return parts[0].str.cat(parts[1:], sep="\t") if parts[1:] else parts[0]


def _normalize_integers(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"(^|\t)0*(\d+)(?:\.0+)?\b", r"\1\2", regex=True).str.lower()


def _select_subject_table(tables: Tables, ids: Mapping[str, pd.Series]) -> str:
    """Return the table whose ids are closest to each id exactly once, and of several the widest."""
    counts = {name: text.nunique() for name, text in ids.items()}
    id_count = pd.concat(ids.values()).nunique()
    return max(
        tables,
        key=lambda name: (
            counts[name] / (id_count + len(ids[name]) - counts[name]),
            tables[name].frame.shape[1],
        ),
    )


def _count_unlinked_rows(ids: Mapping[str, pd.Series], subject_table: str) -> tuple[int, int]:
    subject_ids = pd.Index(ids[subject_table].unique())
    orphan_counts = [np.sum(subject_ids.get_indexer(text.unique()) < 0) for text in ids.values()]
    return len(ids[subject_table]) - len(subject_ids), int(sum(orphan_counts))
