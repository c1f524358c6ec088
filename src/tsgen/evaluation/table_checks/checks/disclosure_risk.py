"""Attribute inference and singling out (Giomi et al. 2023), on one summary row per series.

Each attack treats training and holdout series alike. Without a leak they are exchangeable, so Fisher's test of
the two success rates is exact, whatever the sizes of the tables.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from tsgen.data.series import Array
from tsgen.evaluation.table_checks.chart_data import make_bar_chart
from tsgen.evaluation.table_checks.checks.membership_inference import Proportion
from tsgen.evaluation.table_checks.finding import NOTABLE_EFFECT, EffectSize, Finding, format_percent
from tsgen.evaluation.table_checks.significance import compute_fisher_p_value
from tsgen.evaluation.table_checks.summaries import summarize_series
from tsgen.evaluation.table_checks.table_arrays import TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import FAMILYWISE_ALPHA, TablePair, compute_pooled_ranks
from tsgen.evaluation.table_checks.window_search import (
    NearestWindowSearch,
    Subsequences,
    compute_principal_axes,
)

ATTRIBUTE_INFERENCE, SINGLING_OUT = "Attribute inference", "Singling out"
MIN_RISK = 0.02  # of a finding
MAX_SECRET_COLUMNS, MAX_TARGETS = 20, 10_000
GUESS_TOLERANCE = 0.1  # in standard deviations
PREDICATE_ATTRIBUTES, ATTRIBUTE_SUBSETS = 5, 10
ATTACK_DESCRIPTIONS = {
    ATTRIBUTE_INFERENCE: "An attacker who knows all but one column of a series reads that column off the nearest "
    f"synthetic series. A number within {GUESS_TOLERANCE} standard deviations counts as correct.",
    SINGLING_OUT: f"An attacker draws narrow ranges around {PREDICATE_ATTRIBUTES} attributes of each synthetic "
    "series, and succeeds if exactly one real series lies within them.",
}
RISK_EXPLANATION = (
    "A risk is the share of training series that an attack exposes because they were in the training data: 0 if "
    "holdout series are exposed as often, 1 if all are exposed. It does not count what the table reveals about "
    "everyone alike, such as that smokers get cancer, nor a stronger attack or one with outside data. As an "
    "average, it can miss a few unusual series. It is valid only if the holdout is a random split."
)


@dataclass(frozen=True)
class AttackResult:
    secret: Variable | None
    training: Proportion  # the success rates
    holdout: Proportion
    test_count: int = 1

    @property
    def risk(self) -> float:
        """The fraction of the attack's failures on the holdout that are successes on the training series."""
        return self._scale_excess(self.training.value - self.holdout.value)

    @property
    def interval(self) -> tuple[float, float]:
        """Newcombe's 95% interval of the excess, simultaneous over `test_count` attacks, on the scale of `risk`."""
        z, rates = float(special.ndtri(1 - 0.025 / self.test_count)), (self.training, self.holdout)
        training, holdout = (np.subtract(rate.compute_interval(z), rate.value) for rate in rates)
        low, high = self.training.value - self.holdout.value + np.hypot(training, holdout[::-1]) * [-1, 1]
        return self._scale_excess(low), self._scale_excess(high)

    @property
    def p_value(self) -> float:
        return compute_fisher_p_value(
            *(round(n) for x in (self.training, self.holdout) for n in (x.value * x.count, x.count))
        )

    @property
    def is_significant(self) -> bool:
        return self.risk >= MIN_RISK and self.p_value * self.test_count < FAMILYWISE_ALPHA

    def _scale_excess(self, excess: float) -> float:
        return float(np.clip(excess / max(1 - self.holdout.value, 1e-9), 0, 1))

    def to_dict(self) -> dict[str, Any]:
        return {
            "attribute": self.secret and self.secret.name,
            "risk": self.risk,
            "interval": list(self.interval),
            "training": self.training.value,
            "holdout": self.holdout.value,
            "p_value": self.p_value,
            "significant": self.is_significant,
        }

    def to_finding(self, attack: str) -> Finding:
        rates = self.holdout.value, self.training.value
        chart = make_bar_chart(attack.lower(), "% of series", {"exposed": (100 * rates[0], 100 * rates[1])})
        return Finding(
            attack.lower().replace(" ", "_"),
            (self.secret.column,) if self.secret else (),
            str(self),
            EffectSize(*rates, NOTABLE_EFFECT, self.p_value),
            chart.with_names("holdout", "training"),
        )

    def __str__(self) -> str:
        training, holdout = (format_percent(rate.value) for rate in (self.training, self.holdout))
        outcome = f"reveals `{self.secret.name}` for" if self.secret else "singles out"
        return (
            f"the synthetic data {outcome} {training} of training series and {holdout} of holdout series "
            "(risk {:.2f}, 95% interval {:.2f} to {:.2f})".format(self.risk, *self.interval)
        )


def format_attack_line(results: list[AttackResult]) -> str:
    worst = results[0]
    text = f"{'found' if worst.is_significant else 'none found'}. {str(worst)[0].upper()}{str(worst)[1:]}"
    selection = f" That is the worst of {len(results)} attributes, and the interval allows for the choice."
    return f"{text}.{selection * (len(results) > 1)}"


def measure_disclosure_risks(
    tables: TablePair, holdout: TableArrays, seed: int
) -> dict[str, list[AttackResult]]:
    """Return the results of each attack that the columns allow, the most significant first."""
    rng = np.random.default_rng(seed)
    tables, holdout = summarize_series(tables, holdout)
    is_member = np.arange(len(tables.real) + len(holdout)) < len(tables.real)
    values = {
        v: (np.r_[tables.real.values[v.name], holdout.values[v.name]], tables.synthetic.values[v.name])
        for v in tables.compared_variables
    }
    values = {v: x for v, x in values.items() if np.nanmin(x[0]) < np.nanmax(x[0])}
    if not values:
        return {}
    # A missing value gets the median rank.
    targets, references = (
        np.nan_to_num(np.stack(ranks, 1), nan=0.5)
        for ranks in zip(*map(compute_pooled_ranks, values.values()), strict=True)
    )
    guesses = [
        (variable, is_correct, is_member[rows])
        for variable, rows, is_correct in _iter_guesses(values, targets, references, rng)
        if len(set(is_member[rows])) == 2
    ]
    inferences = [_compare_successes(*guess, len(guesses)) for guess in guesses]
    results = {
        ATTRIBUTE_INFERENCE: sorted(inferences, key=lambda x: (not x.is_significant, x.p_value, -x.risk)),
        SINGLING_OUT: [_compare_successes(None, _mark_singled_out(targets, references, rng), is_member, 1)],
    }
    return {attack: attack_results for attack, attack_results in results.items() if attack_results}


def _compare_successes(
    secret: Variable | None, successes: Array, is_member: Array, test_count: int
) -> AttackResult:
    training, holdout = (
        Proportion(float(x.mean()), len(x)) for x in (successes[is_member], successes[~is_member])
    )
    return AttackResult(secret, training, holdout, test_count)


def _iter_guesses(
    values: dict[Variable, tuple[Array, Array]], targets: Array, references: Array, rng: np.random.Generator
) -> Iterator[tuple[Variable, Array, Array]]:
    """Yield each secret attribute, the targets that have it, and whether each is guessed correctly."""
    rows = rng.permutation(len(targets))[:MAX_TARGETS]
    columns = list(dict.fromkeys(variable.column for variable in values))
    for column in columns[:MAX_SECRET_COLUMNS] if len(columns) > 1 else ():
        is_known = np.array([variable.column != column for variable in values])
        candidates = Subsequences(references[:, is_known], np.arange(len(references)), 1)
        search = NearestWindowSearch(candidates, compute_principal_axes(candidates))
        nearest = search.find_nearest(Subsequences(targets[:, is_known], rows, 1))[1]
        for variable, (secrets, guesses) in values.items():
            if variable.column == column:
                tolerance = 0 if variable.kind == "label" else GUESS_TOLERANCE * np.nanstd(secrets)
                is_correct = np.abs(guesses[nearest] - secrets[rows]) <= tolerance
                has_secret = np.isfinite(secrets[rows])
                yield variable, rows[has_secret], is_correct[has_secret]


def _mark_singled_out(targets: Array, references: Array, rng: np.random.Generator) -> Array:
    """Each synthetic row gives one predicate: a box that reaches halfway to its nearest synthetic neighbor.

    Sizing the boxes by the synthetic table keeps the chance rate near 2^-attributes for any number of its rows.
    """
    is_singled_out = np.zeros(len(targets), bool)
    for index in range(ATTRIBUTE_SUBSETS):
        attributes = rng.permutation(targets.shape[1])[:PREDICATE_ATTRIBUTES]
        distinct = np.unique(references[:, attributes], axis=0)
        centers = references[index::ATTRIBUTE_SUBSETS, attributes]
        radii = KDTree(distinct).query(centers, [2], p=np.inf)[0] / 2
        # Query the two nearest distinct targets: thousands of equal ones would form one leaf.
        points, rows, counts = np.unique(targets[:, attributes], True, return_counts=True, axis=0)
        distances, nearest = KDTree(points).query(centers, 2, p=np.inf)
        matches = nearest[(distances < radii).sum(1) == 1, 0]
        is_singled_out[rows[matches[counts[matches] == 1]]] = True
    return is_singled_out
