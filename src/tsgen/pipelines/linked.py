"""Fitting, sampling and imputation of linked tables, through their merged table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tsgen.errors import TsgenError
from tsgen.models.protocols import Task
from tsgen.pipelines.fit import fit_models_by_task
from tsgen.pipelines.fit_options import FitOptions
from tsgen.pipelines.fitted_pipeline import FittedPipeline
from tsgen.pipelines.imputation_job import OutputTable, run_imputation
from tsgen.pipelines.impute import ImputeOptions
from tsgen.pipelines.sample import sample_table
from tsgen.tables.codec import Codec
from tsgen.tables.linked.inference import infer_layout
from tsgen.tables.linked.layout import LinkedLayout, TableLayout
from tsgen.tables.linked.links import Tables, resolve_links
from tsgen.tables.linked.merge import MergedTable, merge_tables
from tsgen.tables.linked.split import split_sample
from tsgen.tables.linked.write_back import gather_imputed_cells
from tsgen.tables.options import TableOptions
from tsgen.tables.output_layout import append_extras, check_draws, stack_draws
from tsgen.tables.table import Table, log

HISTORY_ERROR = "--history does not apply to linked tables. Add the earlier rows to their tables."


@dataclass(frozen=True)
class LinkedOutputTable(OutputTable):
    """One of several linked tables. Its codec describes their merged table."""

    layout: TableLayout

    @property
    def label_columns(self) -> set[str]:
        return self.layout.get_label_columns(self.codec.label_columns)


def infer_merged_table(
    tables: Tables, options: TableOptions, protect: bool = True, for_imputation: bool = False
) -> MergedTable:
    links = resolve_links(tables, options)
    return merge_tables(tables, links, infer_layout(tables, links, options, protect), options, for_imputation)


def fit_linked_models(fit_options: FitOptions, tables: Tables, options: TableOptions) -> list[FittedPipeline]:
    links = resolve_links(tables, options)
    layout = infer_layout(tables, links, options)
    log.info("\n".join(layout.format_summary()))

    def get_input(task: Task) -> tuple[Table, TableOptions]:
        merged = merge_tables(tables, links, layout, options, for_imputation=task == "fill")
        return merged.table, merged.options

    pipelines = fit_models_by_task(fit_options, get_input)
    return [
        replace(pipeline, layout=layout.drop_private_labels(pipeline.codec.columns)) for pipeline in pipelines
    ]


def sample_linked_tables(
    pipeline: FittedPipeline,
    subject_count: int | None,
    length: int | None,
    given: Mapping[str, Any],
    gaps: bool,
    seed: int,
    start: Any,
) -> dict[str, OutputTable]:
    layout = pipeline.layout
    assert layout
    if length is not None:
        raise TsgenError(
            "--length does not apply to linked tables: each subject has its own number of events."
        )
    subject_count = layout.subject_count if subject_count is None else subject_count
    sample = sample_table(pipeline, subject_count, None, layout.translate_keys(given), gaps, seed, start)
    return _attach_codecs(split_sample(sample, layout), layout, pipeline.codec)


def impute_linked_tables(
    imputer: FittedPipeline | FitOptions,
    tables: Tables,
    options: TableOptions,
    impute_options: ImputeOptions,
    seed: int,
) -> dict[str, OutputTable]:
    """Impute each table, with the others as context."""
    if impute_options.add_rows:
        raise TsgenError(
            "--add-rows does not apply to linked tables. Impute the table that needs it on its own."
        )
    for table in tables.values():
        check_draws(table, len(table.frame), impute_options.draws)
    if isinstance(imputer, FittedPipeline):
        merged = _merge_for_model(tables, imputer, options)
    else:
        merged = infer_merged_table(tables, options, protect=False, for_imputation=True)
        log.info("\n".join(merged.layout.format_summary()))
    layout = merged.layout
    changes = {
        key: layout.translate_keys(getattr(impute_options, key) or {}) for key in ("delta", "delta_where")
    }
    # The other tables are evidence about a subject, even where this one has no reading.
    merged_options = impute_options.model_copy(update=changes | {"flags": True, "fill_unobserved": True})
    output = run_imputation(imputer, merged.table, None, merged.options, merged_options, seed)
    draw_rows = np.split(np.arange(len(output.table.frame)), impute_options.draws or 1)
    results = {}
    for name, table in tables.items():
        draws = [
            gather_imputed_cells(
                table,
                layout.tables[name],
                merged.cell_indices,
                output.table.frame.iloc[rows],
                impute_options.flags,
            )
            for rows in draw_rows
        ]
        log.info(f"Filled {draws[0].imputed_count:,} cells of {table.name}.")
        results[name] = stack_draws(
            table, [append_extras(table, draw) for draw in draws], bool(impute_options.draws)
        )
    return _attach_codecs(results, layout, output.codec)


def _merge_for_model(tables: Tables, pipeline: FittedPipeline, options: TableOptions) -> MergedTable:
    if (layout := pipeline.layout) is None:
        raise TsgenError("The model was fitted to one table, so it cannot impute linked tables.")
    if tables.keys() != layout.tables.keys():
        raise TsgenError(f"The model expects the tables {', '.join(layout.tables)}, not {', '.join(tables)}.")
    saved_ids = {name: {"id": table.id} for name, table in layout.tables.items()}
    link_options = options.replace(
        by_table=options.by_table if options.id else saved_ids | options.by_table,
        ignore=[*options.ignore, *pipeline.codec.options.ignore],
    )
    links = resolve_links(tables, link_options, layout.subject_table)
    for name in (name for name, table in layout.tables.items() if table.role == "extension"):
        if len(np.unique(links.subject_indices[name])) < len(tables[name].frame):
            raise TsgenError(
                f"{tables[name].name} has several rows for a subject, but had at most one when the model was fitted. "
                "Fit the model again."
            )
    return merge_tables(tables, links, layout, options, for_imputation=True)


def _attach_codecs(tables: Mapping[str, Table], layout: LinkedLayout, codec: Codec) -> dict[str, OutputTable]:
    return {
        name: LinkedOutputTable(table, codec, layout.tables[name].decimal, layout.tables[name])
        for name, table in tables.items()
    }
