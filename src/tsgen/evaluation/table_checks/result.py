"""The return type of tsgen.evaluate."""

import html
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tsgen.atomic_write import write_text
from tsgen.errors import TsgenError
from tsgen.evaluation.table_checks.checks.disclosure_risk import ATTRIBUTE_INFERENCE, SINGLING_OUT
from tsgen.evaluation.table_checks.coefficients import CoefficientPair
from tsgen.evaluation.table_checks.finding import Finding
from tsgen.evaluation.table_checks.two_sample_tests import TablePair
from tsgen.evaluation.table_checks.verdict import Verdict

if TYPE_CHECKING:
    from tsgen.evaluation.metrics.score_table import Scores

MAX_PRINTED_FINDINGS, MAX_PRINTED_IDS = 20, 25
FINDING_FIELDS = "check", "columns", "severity", "text", "real", "synthetic", "size", "p_value", "series"
EFFECT_FIELDS = ["term", "outcome", "ratio", "attenuated", "p_value"] + [
    f"{table}{suffix}" for table in ("real", "synthetic") for suffix in ("", "_std_error", "_low", "_high")
]
MAX_PRINTED_PREDICTORS, MAX_PRINTED_OUTCOMES = 8, 3
PASSING_GRADES = {"good": ("good",), "fair": ("good", "fair")}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The verdict on a synthetic table, and its findings.

    `tsgen.evaluate` returns it. Print it for a summary, or call `save` to write the report.

    Attributes
    ----------
    notes : list of str
        Remarks on the comparison, such as the columns that were not compared.
    """

    tables: TablePair
    verdict: Verdict
    notes: list[str]
    show_real: bool
    score_windows: Callable[[], Scores] = field(compare=False)
    linked_tables: list[TablePair] = field(default_factory=list)  # `tables` then has a row for each subject

    @property
    def fidelity(self) -> str:
        """The fidelity grade: "good", "fair", "poor" or "too little data"."""
        return self.verdict.fidelity

    @property
    def copying(self) -> str:
        """The copying verdict: "none found", "likely" or "found"."""
        return self.verdict.copying

    @property
    def copies(self) -> list[str]:
        """The ids of the synthetic series that reproduce real data."""
        return list(
            dict.fromkeys(
                name for leak in self.verdict.privacy_findings for name in self._get_series_ids(leak)
            )
        )

    @property
    def findings(self) -> pd.DataFrame:
        """A DataFrame with one row per finding: privacy findings first, then by decreasing effect size.

        Its columns are `check`, `columns`, `severity`, `text`, `real`, `synthetic`, `size`, `p_value` and `series`.
        """
        return pd.DataFrame(self.to_dict()["findings"], columns=FINDING_FIELDS)

    @property
    def effects(self) -> pd.DataFrame:
        """A DataFrame with one row per effect that is significant in the real table, the attenuated ones first.

        Its columns are `term`, `outcome`, `ratio` (synthetic over real), `attenuated`, `p_value` (of the
        difference), and `real` and `synthetic`, each also with the suffixes `_std_error`, `_low` and `_high`.
        """
        return pd.DataFrame([pair.to_dict() for pair in self.verdict.effects], columns=EFFECT_FIELDS)

    @property
    def analysis(self) -> pd.DataFrame | None:
        """The coefficients of the `analysis` formula, indexed by term, with the columns of `effects`; or None."""
        if self.verdict.analysis is None:
            return None
        return pd.DataFrame(self.verdict.analysis.to_dict()["terms"], columns=EFFECT_FIELDS).set_index("term")

    @cached_property
    def window_scores(self) -> Scores:
        return self.score_windows()

    @cached_property
    def scores(self) -> dict[str, float]:
        """A dict of the window metrics and their controls, by name. The first access trains networks, and is slow."""
        membership = self.verdict.membership
        return self.window_scores.to_flat_dict() | (
            {"membership_auc": membership.auc.value} if membership else {}
        )

    def passes(self, fidelity: str = "good") -> bool:
        """Return whether the synthetic table is acceptable.

        Parameters
        ----------
        fidelity : {"good", "fair"}
            The lowest acceptable fidelity grade.

        Returns
        -------
        bool
            True if the fidelity reaches that grade and no copying is found.

        Raises
        ------
        TsgenError
            If `fidelity` is any other value.
        """
        if fidelity not in PASSING_GRADES:
            raise TsgenError(f"The fidelity to require is good or fair, not '{fidelity}'.")
        return self.fidelity in PASSING_GRADES[fidelity] and not self.verdict.privacy_findings

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serializable dict.

        Returns
        -------
        dict
            The keys are `fidelity`, `copying`, `usefulness`, `membership`, `attribute_inference`,
            `singling_out`, `findings`, `effects`, `analysis` and `notes`, and `scores` if they have been computed.
        """
        verdict = self.verdict
        usefulness, membership = verdict.usefulness, verdict.membership
        proportions = (
            {"auc": membership.auc, "closer_to_training": membership.closer_to_training} if membership else {}
        )
        return {
            "fidelity": self.fidelity,
            "copying": self.copying,
            "usefulness": usefulness and {"grade": usefulness.grade, **asdict(usefulness)},
            "membership": {
                k: {"value": x.value, "interval": list(x.compute_interval())} for k, x in proportions.items()
            }
            or None,
            "attribute_inference": [x.to_dict() for x in verdict.attacks.get(ATTRIBUTE_INFERENCE, ())]
            or None,
            "singling_out": next((x.to_dict() for x in verdict.attacks.get(SINGLING_OUT, ())), None),
            "findings": [
                f.to_dict() | {"series": self._get_series_ids(f)}
                for f in verdict.privacy_findings + verdict.fidelity_findings
            ],
            "effects": [pair.to_dict() for pair in verdict.effects],
            "analysis": verdict.analysis and verdict.analysis.to_dict(),
            "notes": self.notes,
        } | ({"scores": self.scores} if self.has_scores else {})

    @property
    def has_scores(self) -> bool:
        return "window_scores" in vars(self)

    def save(self, path: str | Path) -> None:
        """Write the report.

        Parameters
        ----------
        path : path
            The output file. If its extension is `.json`, it contains `to_dict()`; otherwise one HTML page.
        """
        is_json = Path(path).suffix.lower() == ".json"
        write_text(
            Path(path), json.dumps(self.to_dict(), indent=2) + "\n" if is_json else self._render_page()
        )

    def __str__(self) -> str:
        findings = self.verdict.privacy_findings + self.verdict.fidelity_findings
        lines = [f"{name}: {line}" for name, line in self.verdict.summary_lines.items()]
        for finding in findings[:MAX_PRINTED_FINDINGS]:
            ids = self._get_series_ids(finding)
            more = f" and {len(ids) - MAX_PRINTED_IDS:,} more" * (len(ids) > MAX_PRINTED_IDS)
            lines.append(f"- {finding.text}{': ' * bool(ids)}{', '.join(ids[:MAX_PRINTED_IDS])}{more}")
        lines += [f"- and {len(findings) - MAX_PRINTED_FINDINGS} more, in the report"] * (
            len(findings) > MAX_PRINTED_FINDINGS
        )
        lines += _iter_inconclusive_lines(self.verdict.inconclusive_effects)
        lines += [str(self.verdict.analysis)] * bool(self.verdict.analysis)
        return "\n".join([*lines, *self.notes, *self.verdict.privacy_notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # An iframe isolates the report's styles from the notebook's.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox title="Evaluation" style="{style}" srcdoc="{html.escape(self._render_page())}"></iframe>'

    def _render_page(self) -> str:
        from tsgen.evaluation.table_checks.report import render_table_report

        scores = self.window_scores if self.has_scores else None
        return render_table_report(
            self.tables, self.linked_tables, self.verdict, self.notes, scores, self.show_real
        )

    def _get_series_ids(self, finding: Finding) -> list[str]:
        return self.tables.synthetic.ids[list(finding.series)].tolist()


def _iter_inconclusive_lines(effects: list[CoefficientPair]) -> Iterator[str]:
    """Yield a heading and one line per predictor."""
    outcomes: dict[str, list[str]] = {}
    for pair in effects:
        outcomes.setdefault(pair.predictor, []).append(f"on {pair.outcome} ({pair.values_text})")
    if outcomes:
        yield "Weaker than in the real table, though two real tables of these sizes could differ as much:"
    for predictor, texts in list(outcomes.items())[:MAX_PRINTED_PREDICTORS]:
        more = f", and {len(texts) - MAX_PRINTED_OUTCOMES} more" * (len(texts) > MAX_PRINTED_OUTCOMES)
        yield f"- the effect of {predictor} {', '.join(texts[:MAX_PRINTED_OUTCOMES])}{more}"
    if len(outcomes) > MAX_PRINTED_PREDICTORS:
        yield f"- and those of {len(outcomes) - MAX_PRINTED_PREDICTORS} more predictors, in the report"
