"""A run's scores, with their controls and descriptions."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from rich.table import Table

if TYPE_CHECKING:
    from torch import Tensor

SCORE_DESCRIPTIONS = {
    "discriminative": "How well a small recurrent network tells real from synthetic: 0 is not at all, 0.5 is always.",
    "discriminative_authors": "The same with the smaller, less trained network behind GT-GAN's published figures.",
    "predictive": "The error on real data of a forecaster trained on the synthetic data. Near the controls is good.",
    "boosted": "How well boosted trees tell real from synthetic, from 0 to 0.5. They notice finer defects.",
    "nearest_ratio": "The distance to the nearest training window, relative to real data. Near 0 means copying.",
    "nearest_ratio_p1": "The same for the closest 1% of windows, which exposes partial copying.",
    "exact_matches": "How many synthetic windows equal a training window.",
    "marginal_error": "How far each channel's distribution is off, as a fraction of its range.",
    "autocorrelation_error": "How far each channel's dependence on its own past is off.",
    "cross_correlation_error": "How far the correlations between channels are off.",
    "correlational": "The same error as Diffusion-TS reports it: summed over pairs of channels, and divided by 10.",
    "context_fid": "The distance between the real and the synthetic windows in a learned embedding. Near the controls is good.",
    "mae": "The mean absolute error on hidden cells, in each channel's standard deviations.",
    "mse": "The mean squared error on hidden cells, which weighs large misses more.",
    "mre": "The absolute error relative to that of always answering the mean.",
    "coverage": "The fraction of hidden cells inside the 90% interval. Near 0.9 is right.",
    "auroc": "How well labels are ranked after imputing: 0.5 is chance and 1 is perfect. A suffix names one classifier.",
    "auprc": "The average precision for the positive label. A random ranking scores the fraction of positive series.",
    "forecast": "The squared error of a regressor that predicts the next six steps' mean from imputed windows.",
}
CONTROL_TITLES = {
    "linear": "linear interpolation",
    "real": "real against real",
    "copy": "training copy",
}


@dataclass(frozen=True)
class Score:
    mean: float
    std: float | None = None  # over repeats or folds

    def __str__(self) -> str:
        if not math.isfinite(self.mean):
            return "too little data"
        if self.std is None:
            return f"{self.mean:.0f}" if self.mean.is_integer() else f"{self.mean:.3f}"
        return f"{self.mean:.3f} ± {self.std:.3f}"


@dataclass
class Scores:
    """Scores keyed by name, then by control. The model's score has the control None."""

    rows: dict[str, dict[str | None, Score]] = field(default_factory=dict)

    def add_score(self, name: str, values: Tensor | float | list[float], control: str | None = None) -> None:
        repeats = np.array(values if isinstance(values, int | float | list) else values.tolist(), float)
        std = float(repeats.std(ddof=1)) if repeats.size > 1 else None
        self.rows.setdefault(name, {})[control] = Score(float(repeats.mean()), std)

    def to_flat_dict(self) -> dict[str, float]:
        """Return the finite values under flat keys, such as `boosted`, `boosted_copy` and `discriminative_std`."""
        numbers = {}
        for name, row in self.rows.items():
            for control, score in row.items():
                key = f"{name}_{control}" if control else name
                numbers[key] = score.mean
                if score.std is not None:
                    numbers[f"{key}_std"] = score.std
        return {key: number for key, number in numbers.items() if math.isfinite(number)}

    def format_rows(self, subject: str) -> list[list[str]]:
        """Return rows of text, the header first."""
        controls = list(dict.fromkeys(control for row in self.rows.values() for control in row))
        header = ["score", *(CONTROL_TITLES[control] if control else subject for control in controls)]
        return [header] + [
            [name, *(str(row.get(c, "")) for c in controls)] for name, row in self.rows.items()
        ]

    def format_with_meanings(self, subject: str) -> list[list[str]]:
        """Return `format_rows` plus a column that gives each description at its first occurrence."""
        header, *rows = self.format_rows(subject)
        texts = [
            SCORE_DESCRIPTIONS.get(name) or SCORE_DESCRIPTIONS.get(name.partition("_")[0], "")
            for name in self.rows
        ]
        return [[*header, "meaning"]] + [
            [*row, "" if texts[index] in texts[:index] else texts[index]] for index, row in enumerate(rows)
        ]

    def build_table(self, subject: str) -> Table:
        header, *body = self.format_rows(subject)
        table = Table(*header, box=None, header_style="bold", pad_edge=False)
        for row in body:
            table.add_row(*row)
        return table
