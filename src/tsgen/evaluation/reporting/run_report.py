"""One self-contained HTML page of scores and figures."""

from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from tsgen.atomic_write import write_text
from tsgen.data.schema import Schema
from tsgen.data.series import Array, HeldOutSeries
from tsgen.data.windows import Windows
from tsgen.evaluation.metrics.generation_suite import WindowSets
from tsgen.evaluation.metrics.imputation_error import HeldOutErrors
from tsgen.evaluation.metrics.score_table import Scores
from tsgen.evaluation.reporting import plots
from tsgen.evaluation.reporting.html_page import Section, render_page

LOSSES_HEADING = "Losses"  # the heading of the only figure that reveals no data


@dataclass
class RunReport:
    title: str
    subject: str  # the heading of the scores' first column
    scores: Scores
    summary: list[str] = field(default_factory=list)
    figures: list[tuple[str, str, Figure]] = field(default_factory=list)  # heading, caption, figure

    def add_comparison(
        self, real: Array, synthetic: Array, sets: WindowSets, names: list[str], show_real: bool = True
    ) -> None:
        if (cropped := sets.crop_for_trained_metrics()) is not sets:
            steps, channels = cropped.real.shape[1:]
            self.summary.append(
                f"The discriminative, predictive and boosted scores see {channels} of the {len(names)} channels, "
                f"and the last {steps} steps of each window."
            )
        self.figures += [
            (
                "Example series",
                "Eight windows of some channels, in their own units. They should look alike in kind.",
                plots.plot_example_series(real if show_real else None, synthetic, names),
            ),
            (
                "t-SNE",
                "Each dot is a window, and similar windows lie together. The colours should mix everywhere.",
                plots.plot_tsne(sets.real.numpy(), sets.synthetic.numpy()),
            ),
            (
                "Densities",
                "How each channel's values are distributed. The lines should coincide.",
                plots.plot_densities(real, synthetic, names),
            ),
        ]

    def add_imputation(
        self, imputed: Array, interpolated: Array, test: HeldOutSeries, schema: Schema, show_real: bool = True
    ) -> None:
        names = schema.per_channel("name").tolist()
        if show_real:
            rows = Windows(test.truth, schema, stride=schema.steps).get_row_indices()
            figure = plots.plot_imputed_series(
                test.truth.values[rows], test.visible.values[rows], imputed[rows], names
            )
            caption = "Gaps are shaded. The line should pass near the rings, which the model never saw."
            self.figures.append(("Imputed against true", caption, figure))
        errors, linear_errors = (
            HeldOutErrors.from_imputation(values, test, schema).compute_channel_mae()
            for values in (imputed, interpolated)
        )
        figure = plots.plot_channel_errors(errors, linear_errors, names, self.subject)
        self.figures.append(
            ("Error by channel", "The MAE in standard deviations. Further left is better.", figure)
        )

    def add_losses(self, curves: dict[str, list[tuple[int, float]]]) -> None:
        if curves:
            self.figures.append(
                (LOSSES_HEADING, "Each loss over the course of training.", plots.plot_loss_curves(curves))
            )

    def write(self, path: Path) -> None:
        sections = [Section("Scores", rows=self.scores.format_with_meanings(self.subject))]
        sections += [Section(*figure) for figure in self.figures]
        write_text(path, render_page(self.title, sections, summary=self.summary))
