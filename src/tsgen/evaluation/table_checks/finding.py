"""A failed check, with its effect size and chart."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tsgen.evaluation.table_checks.chart_data import Chart

# Effect sizes, in standard deviations (Cohen's d) or in Fisher's z for correlations (Cohen's q).
NOTABLE_EFFECT, SEVERE_EFFECT = 0.2, 0.4


@dataclass(frozen=True)
class EffectSize:
    """A statistic of each table, whose difference is statistically significant."""

    real: float
    synthetic: float
    size: float
    p_value: float | None = None

    def select_by_direction(self, lower: str, higher: str) -> str:
        return higher if self.synthetic > self.real else lower

    def raise_to_min_size(self, size: float = NOTABLE_EFFECT) -> EffectSize:
        return replace(self, size=max(self.size, size))

    @property
    def fractions_text(self) -> str:
        return f"{format_percent(self.synthetic)} against {format_percent(self.real)}"

    @property
    def correlations_text(self) -> str:
        return f"{round(self.synthetic, 2) + 0:.2f} against {round(self.real, 2) + 0:.2f}"


@dataclass(frozen=True)
class Finding:
    check: str
    columns: tuple[str, ...]
    text: str
    effect: EffectSize
    chart: Chart | None = field(default=None, repr=False, compare=False)
    series: tuple[int, ...] = field(default=(), repr=False)  # indices of the flagged synthetic series

    @property
    def is_severe(self) -> bool:
        return self.effect.size >= SEVERE_EFFECT

    def to_dict(self) -> dict[str, Any]:
        measures = {key: None if value is None else float(value) for key, value in vars(self.effect).items()}
        return {
            "check": self.check,
            "columns": list(self.columns),
            "severity": "severe" if self.is_severe else "notable",
            "text": self.text,
            **measures,
        }


def sort_by_size(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.effect.size)


def select_most_severe(findings: Iterable[Finding]) -> list[Finding]:
    """Keep only the largest effect, because one defect shows in many statistics."""
    return sort_by_size(findings)[:1]


def format_percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.0995 or fraction == 0 else f"{100 * fraction:.2g}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun == 'series' else 's'}"
