"""The `tsgen dashboard` command: a W&B workspace for comparing runs."""

from argparse import Namespace
from typing import Any

from tsgen.optional_dependencies import import_extra, require_wandb_login

CURVE_METRICS = ["train/loss", "train/held_out_error", "train/seconds"]
SCORES_BY_SECTION = {
    "Generating": ["discriminative", "predictive", "boosted", "nearest_ratio"],
    "Imputing": ["mae", "mse", "coverage", "auroc"],
}
CONFIG_KEYS = ["model/name", "data/name", "drop", "seed"]


def build_workspace(entity: str, project: str) -> Any:
    workspaces = import_extra("wandb_workspaces.workspaces", "wandb", "tsgen dashboard")
    panels = import_extra("wandb_workspaces.reports.v2", "wandb", "tsgen dashboard")

    def build_score_panels(scores: list[str]) -> list[Any]:
        primary_metric = panels.SummaryMetric(scores[0])
        axes = [
            panels.ParallelCoordinatesPlotColumn(axis)
            for axis in [*map(panels.Config, CONFIG_KEYS), primary_metric]
        ]
        return [
            *(panels.BarPlot(title=score, metrics=[score]) for score in scores),
            panels.ScatterPlot(
                title="Against training time", x=panels.SummaryMetric("train_seconds"), y=primary_metric
            ),
            panels.ParallelCoordinatesPlot(columns=axes),
        ]

    sections = {name: build_score_panels(scores) for name, scores in SCORES_BY_SECTION.items()}
    sections["Training"] = [panels.LinePlot(title=curve, x="iteration", y=[curve]) for curve in CURVE_METRICS]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Compare runs",
        sections=[
            workspaces.Section(name=name, panels=section_panels, is_open=True)
            for name, section_panels in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="iteration"),
    )


def run_command(arguments: Namespace) -> None:
    require_wandb_login(import_extra("wandb", "wandb", "tsgen dashboard"))
    print(build_workspace(arguments.entity, arguments.project).save().url)
