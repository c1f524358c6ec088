"""Runs all checks of a synthetic table, and aggregates their findings into grades."""

from dataclasses import dataclass, field, replace

from tsgen.evaluation.table_checks.analysis import Analysis
from tsgen.evaluation.table_checks.checks import (
    codes,
    comovement,
    correlation,
    disclosure_risk,
    diversity,
    dynamics,
    effects,
    emptiness,
    identifier_leakage,
    marginals,
    membership_inference,
    memorization,
    missingness,
    ranges,
    rules,
    seasonality,
    timing,
    utility,
)
from tsgen.evaluation.table_checks.coefficients import CoefficientPair
from tsgen.evaluation.table_checks.finding import Finding, format_count, sort_by_size
from tsgen.evaluation.table_checks.subsampling import subsample_tables
from tsgen.evaluation.table_checks.table_arrays import MANY_SERIES_THRESHOLD, TableArrays, Variable
from tsgen.evaluation.table_checks.two_sample_tests import TablePair

# One row can matter to the first group, so only the second runs on a subsample of a large table.
EXHAUSTIVE_CHECKS = ranges.check_ranges, rules.check_rules, timing.check_timing, emptiness.check_emptiness
STATISTICAL_CHECKS = (
    timing.check_intervals,
    marginals.check_marginals,
    correlation.check_correlations,
    dynamics.check_dynamics,
    codes.check_codes,
    seasonality.check_seasonality,
    missingness.check_missingness,
    comovement.check_comovement,
    diversity.check_diversity,
)
LOW_POWER_MIN_ROWS = 500  # the rows that "good" needs if the minimum detectable shift exceeds LOW_POWER_SHIFT
LOW_POWER_SHIFT = 0.8
MIN_ROWS = 100  # the rows that "good" needs otherwise
NO_FORECAST_TEXT = (
    "too little data. There are too few numeric steps to forecast. Name a column with --target."
)
NO_HOLDOUT_NOTE = (
    "Membership, attribute inference and singling out were not measured. They need --holdout, a random part of "
    "the real series that the model never saw, to tell a leak from a pattern that everyone shares."
)
PRIVACY_DISCLAIMER = "None of this is a privacy guarantee: the checks find plain copying, not every leak."


@dataclass(frozen=True)
class Verdict:
    fidelity_findings: list[Finding]  # by decreasing effect size
    privacy_findings: list[Finding]
    min_detectable_shift: float
    row_count: int  # of the smaller table
    usefulness: utility.Usefulness | None
    effects: list[CoefficientPair]  # the attenuated ones first
    analysis: Analysis | None
    membership: membership_inference.MembershipResult | None = None
    attacks: dict[str, list[disclosure_risk.AttackResult]] = field(default_factory=dict)

    @classmethod
    def from_tables(
        cls,
        tables: TablePair,
        holdout: TableArrays | None,
        target: Variable | None,
        analysis: Analysis | None,
        length: int | None,
        seed: int,
    ) -> Verdict:
        subsample = subsample_tables(tables)
        fidelity_findings = [finding for run_check in EXHAUSTIVE_CHECKS for finding in run_check(tables)]
        fidelity_findings += [finding for run_check in STATISTICAL_CHECKS for finding in run_check(subsample)]
        effect_findings, compared_effects = effects.compare_effects(subsample)
        fidelity_findings += effect_findings + (analysis.findings if analysis else [])
        privacy_findings = [
            *memorization.check_memorization(tables, length),
            *identifier_leakage.check_identifier_leakage(tables),
        ]
        return cls(
            sort_by_size(fidelity_findings),
            sort_by_size(privacy_findings),
            marginals.compute_min_detectable_shift(subsample),
            min(map(len, tables.arrays)),
            utility.measure_target_utility(tables, holdout, target, seed)
            if target
            else utility.measure_forecast_utility(subsample, holdout),
            compared_effects,
            analysis,
        )

    def add_holdout_attacks(
        self, tables: TablePair, holdout: TableArrays | None, length: int | None, seed: int
    ) -> Verdict:
        if holdout is None:
            return self
        membership = membership_inference.measure_membership(tables, holdout, length, seed)
        # With few long series, a holdout from another period is farther from the samples even without a leak.
        if not tables.has_many_series:
            return replace(self, membership=membership)
        has_many_series = min(holdout.series_count, tables.synthetic.series_count) >= MANY_SERIES_THRESHOLD
        attacks = disclosure_risk.measure_disclosure_risks(tables, holdout, seed) if has_many_series else {}
        columns = tuple(variable.name for variable in tables.compared_variables)
        findings = [membership.to_finding(columns)] * membership.is_significant
        findings += [x[0].to_finding(attack) for attack, x in attacks.items() if x[0].is_significant]
        return replace(
            self, privacy_findings=self.privacy_findings + findings, membership=membership, attacks=attacks
        )

    @property
    def privacy_notes(self) -> list[str]:
        """What the attacks do not show, or why they were not run."""
        if not self.membership:
            return [NO_HOLDOUT_NOTE, PRIVACY_DISCLAIMER]
        skipped = [name.lower() for name in disclosure_risk.ATTACK_DESCRIPTIONS if name not in self.attacks]
        skipped_note = (
            f"Not measured: {' and '.join(skipped)}. Each table needs {MANY_SERIES_THRESHOLD} or more series, and "
            "attribute inference needs two columns."
        )
        notes = [skipped_note] * bool(skipped) + [disclosure_risk.RISK_EXPLANATION] * bool(self.attacks)
        return [*notes, PRIVACY_DISCLAIMER]

    @property
    def inconclusive_effects(self) -> list[CoefficientPair]:
        """The attenuated effects that sampling error can explain. They do not lower the grade."""
        reported = [set(finding.columns) for finding in self.fidelity_findings if len(finding.columns) == 2]
        return [pair for pair in self.effects if pair.is_attenuated and set(pair.columns) not in reported]

    @property
    def fidelity(self) -> str:
        if self.fidelity_findings:
            return "poor" if self.fidelity_findings[0].is_severe else "fair"
        return (
            "too little data"
            if self.row_count
            < (LOW_POWER_MIN_ROWS if self.min_detectable_shift > LOW_POWER_SHIFT else MIN_ROWS)
            else "good"
        )

    @property
    def copying(self) -> str:
        return (
            "none found"
            if not self.privacy_findings
            else "found"
            if self.privacy_findings[0].is_severe
            else "likely"
        )

    @property
    def summary_lines(self) -> dict[str, str]:
        severe_count = sum(finding.is_severe for finding in self.fidelity_findings)
        differences_text = f"{format_count(len(self.fidelity_findings), 'difference')} beyond what two real tables would show"
        shift = self.min_detectable_shift
        power_text = (
            f"a shift of {shift:.1f} deviations could hide" if shift < 2 else "even a large shift could hide"
        )
        fidelity = {
            "good": "No check finds a difference that is beyond chance and large enough to matter."
            + f" With so few series, or such slow ones, {power_text}." * (shift > 0.5)
            + " Some effects are weaker than the real ones: see below." * bool(self.inconclusive_effects),
            "too little data": f"No fault stands out, but {format_count(self.row_count, 'row')} can hide a large one.",
            "fair": f"{differences_text} (none severe).",
            "poor": f"{differences_text} ({severe_count} severe).",
        }
        flagged_count = len({series for finding in self.privacy_findings for series in finding.series})
        if flagged_count:
            copying = f"Real data comes back in {flagged_count:,} synthetic series."
        elif self.privacy_findings:
            copying = "No single series is a copy, but together they give their sources away."
        else:
            copying = "The synthetic series are no nearer to real ones than real ones are to each other."
        lines = {
            "Fidelity": f"{self.fidelity}. {fidelity[self.fidelity]}",
            "Usefulness": str(self.usefulness or NO_FORECAST_TEXT),
            "Copying": f"{self.copying}. {copying}",
        }
        lines |= {"Membership": str(self.membership)} if self.membership else {}
        return lines | {name: disclosure_risk.format_attack_line(x) for name, x in self.attacks.items()}
