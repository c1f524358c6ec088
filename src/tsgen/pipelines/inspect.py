"""Describes the inferred schema of a table or of a saved model."""

import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tsgen.atomic_write import write_text
from tsgen.errors import TsgenError
from tsgen.file_extensions import EXCEL_SUFFIXES, split_suffixes
from tsgen.pipelines.fitted_pipeline import load_codec, load_held_out_record, load_layout
from tsgen.pipelines.linked import infer_merged_table
from tsgen.privacy.thresholds import get_min_group_size
from tsgen.serialization.archive import read_records
from tsgen.tables.codec import Codec
from tsgen.tables.io.files import read_tables
from tsgen.tables.linked.layout import LinkedLayout
from tsgen.tables.linked.links import Tables
from tsgen.tables.options import TableOptions
from tsgen.tables.raw_values import suppress_logging
from tsgen.tables.schema_file.writer import format_schema
from tsgen.tables.summary import format_details
from tsgen.tables.table import Table

ROLE_DESCRIPTIONS = {"fill": "fills gaps", "sample": "makes samples"}


def inspect_files(paths: Sequence[Path], options: TableOptions, schema_path: Path | None = None) -> list[str]:
    """Return the description. If `schema_path` is given, also write the schema file there."""
    suffix, compression = split_suffixes(paths[0])
    if suffix in (*EXCEL_SUFFIXES, ".ods") or compression or not zipfile.is_zipfile(paths[0]):
        return _inspect_table(read_tables(paths, options.encoding), options, schema_path)
    if len(paths) > 1 or options != TableOptions():
        raise TsgenError(f"{paths[0]} is a saved model, so it takes no other file and no table option.")
    records = read_records(paths[0], with_arrays=False)
    lines = [
        f"{paths[0].name}: {record.name}, which {' and '.join(map(ROLE_DESCRIPTIONS.__getitem__, record.roles))}."
        for record in records
    ]
    lines += [held_out.format_description() for held_out in map(load_held_out_record, records) if held_out]
    codec, layout = load_codec(records[0]), load_layout(records[0])
    lines += layout.format_summary() if layout else []
    if schema_path:
        write_text(schema_path, format_schema(codec, layout=layout))
    return lines + format_details(codec, None)


def inspect_linked_tables(tables: Tables, options: TableOptions, schema_path: Path | None) -> list[str]:
    merged = infer_merged_table(tables, options)
    return [
        *merged.layout.format_summary(),
        "",
        *_inspect_table(merged.table, merged.options, schema_path, merged.layout),
    ]


def _inspect_table(
    table: Table, options: TableOptions, schema_path: Path | None, layout: LinkedLayout | None = None
) -> list[str]:
    fit_codec = partial(Codec.fit, table, options, "fill", keep_eventless=layout is not None)
    codec, encoded = fit_codec()
    if schema_path:
        with suppress_logging():
            is_protected = get_min_group_size(codec.series_count) > 1
            unprotected = fit_codec(protect=False)[0] if is_protected else codec
            write_text(schema_path, format_schema(codec, encoded, unprotected, layout))
    return format_details(codec, encoded)
