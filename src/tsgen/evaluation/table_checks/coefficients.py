"""A regression coefficient of both tables, and the tests of their difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding
from tsgen.evaluation.table_checks.table_arrays import Variable
from tsgen.evaluation.table_checks.two_sample_tests import FAMILYWISE_ALPHA

SMALL_CORRELATION = 0.1  # Cohen's convention
MIN_POOLED_T_VALUE = 3

format_number = Variable("").format_value


@dataclass(frozen=True)
class Estimate:
    value: float  # NaN if the table does not identify it
    std_error: float
    dof: float
    cluster_count: int

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = float(special.stdtrit(self.dof, 0.975)) * self.std_error
        return self.value - margin, self.value + margin

    @property
    def is_significant(self) -> bool:
        return self.interval[0] > 0 or self.interval[1] < 0

    def __str__(self) -> str:
        low, high = map(format_number, self.interval)
        return "not estimable" if np.isnan(self.value) else f"{format_number(self.value)} [{low}, {high}]"


@dataclass(frozen=True)
class CoefficientPair:
    predictor: str
    outcome: str
    columns: tuple[str, ...]
    real: Estimate
    synthetic: Estimate
    scale: float  # the coefficient that corresponds to a correlation of 1

    @property
    def ratio(self) -> float:
        return self.synthetic.value / self.real.value if self.real.value else np.nan

    @property
    def size(self) -> float:
        """The relative difference. Its denominator is at least a small effect, so that noise about 0 is ignored."""
        real, synthetic = self.real.value, self.synthetic.value
        return abs(synthetic - real) / max(abs(real), abs(synthetic), SMALL_CORRELATION * self.scale)

    @property
    def variance(self) -> float:
        """The variance of the difference. A small table can underestimate its own, so pooling gives a lower bound."""
        errors, counts = np.array([(x.std_error, x.cluster_count) for x in (self.real, self.synthetic)]).T
        return float(max(errors @ errors, errors**2 @ counts**2 / counts.prod(), (1e-9 * self.scale) ** 2))

    @property
    def p_value(self) -> float:
        """Welch's two-sided test of equal coefficients."""
        variances, dofs = np.array([(x.std_error**2, x.dof) for x in (self.real, self.synthetic)]).T
        dof = max(variances.sum() ** 2 / max(variances**2 @ (1 / dofs), 1e-300), dofs.min())
        t_value = (self.synthetic.value - self.real.value) / np.sqrt(self.variance)
        return 2 * float(special.stdtr(dof, -abs(t_value)))

    @property
    def pooled_value(self) -> float:
        """The estimate from both tables. It is independent of their difference, so it can select what to test."""
        values, counts = np.array([(x.value, x.cluster_count) for x in (self.real, self.synthetic)]).T
        return float(np.average(values, weights=counts))

    @property
    def is_established(self) -> bool:
        """Whether the tables together show a nonzero effect."""
        real_count, synthetic_count = self.real.cluster_count, self.synthetic.cluster_count
        pooled_variance = self.variance * real_count * synthetic_count / (real_count + synthetic_count) ** 2
        return self.pooled_value**2 >= MIN_POOLED_T_VALUE**2 * pooled_variance

    @property
    def is_attenuated(self) -> bool:
        """Whether a significant real effect is notably weaker, be it by sampling error or not."""
        return self.real.is_significant and self.ratio <= 1 - NOTABLE_EFFECT

    @property
    def ratio_text(self) -> str:
        """Empty unless the real coefficient is significant, as a ratio to noise is meaningless."""
        return f"{self.ratio:.2f}" if self.real.is_significant and np.isfinite(self.ratio) else ""

    @property
    def values_text(self) -> str:
        return f"{format_number(self.synthetic.value)} against {format_number(self.real.value)}"

    def to_dict(self) -> dict[str, Any]:
        numbers = {"ratio": self.ratio, "p_value": self.p_value}
        for name, x in (("real", self.real), ("synthetic", self.synthetic)):
            keys = name, f"{name}_std_error", f"{name}_low", f"{name}_high"
            numbers |= dict(zip(keys, (x.value, x.std_error, *x.interval), strict=True))
        return {
            "term": self.predictor.replace("`", ""),
            "outcome": self.outcome.replace("`", ""),
            "columns": list(self.columns),
            **{key: float(x) if np.isfinite(x) else None for key, x in numbers.items()},
            "attenuated": bool(self.is_attenuated),
        }


def find_changed_coefficients(
    check: str, pairs: Sequence[CoefficientPair], attenuation_alpha: float, test_count: int
) -> Iterator[Finding]:
    """Test all `pairs` for any difference, and the established ones one-sidedly for attenuation."""
    established_count = sum(pair.is_established for pair in pairs)
    for pair in sorted(
        (pair for pair in pairs if pair.size >= NOTABLE_EFFECT), key=lambda pair: pair.p_value
    ):
        if pair.p_value * test_count < FAMILYWISE_ALPHA or (
            pair.is_established
            and pair.ratio < 1
            and pair.p_value / 2 * established_count < attenuation_alpha
        ):
            description = (
                "too strong"
                if abs(pair.synthetic.value) > abs(pair.real.value)
                else "reversed"
                if pair.ratio < 0 and pair.synthetic.is_significant
                else "too weak"
            )
            yield Finding(
                check,
                pair.columns,
                f"the effect of {pair.predictor} on {pair.outcome} is {description}: {pair.values_text}",
                EffectSize(pair.real.value, pair.synthetic.value, min(pair.size, 1), pair.p_value),
            )
