"""A directory of runs as the papers' kind of table: one row for each setting, with mean ± deviation over seeds."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from omegaconf import OmegaConf

from tsgen.errors import TsgenError

HEADLINE = [
    "discriminative",
    "discriminative_authors",
    "context_fid",
    "correlational",
    "predictive",
    "boosted",
    "nearest_ratio",
    "mae",
    "mse",
    "coverage",
    "auroc",
    "train_seconds",
]
PUBLISHED_PATH = Path(__file__).with_name("published.csv")
# Keys that do not change a result, or that repeat a top-level key.
INCIDENTAL = re.compile(
    r"seed|progress|resume|checkpoint_every|jobs_per_gpu|(logger|trainer|table18|e2gan_|method).*|.*_target_|data\.(seed|drop.*)"
)
LATEX_SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be taken for options of the line break before it.
    "[": "{[}",
    "*": "{*}",
} | {special: "\\" + special for special in "&%$#_{}"}


@dataclass(frozen=True)
class ResultsTable:
    runs: pd.DataFrame  # one row for each run
    keys: list[str]  # the settings that differ between runs
    scores: list[str]
    published: pd.DataFrame | None = None  # other authors' figures for the same data and drop rates

    @classmethod
    def from_directory(cls, directory: Path, scores: list[str] | None = None) -> ResultsTable:
        finished = [
            path.parent
            for path in sorted(directory.rglob("metrics.json"))
            if path.with_name("config.yaml").exists()
        ]
        if not finished:
            raise TsgenError(f"{directory} holds no finished run.")
        configs = pd.json_normalize(
            [OmegaConf.to_container(OmegaConf.load(run / "config.yaml")) for run in finished]
        )
        configs = configs.drop(columns=[key for key in configs if INCIDENTAL.fullmatch(key)])
        configs = configs.map(_format_label)
        configs = configs.rename(columns={"model.name": "model", "data.name": "data"})
        metrics = pd.DataFrame([json.loads((run / "metrics.json").read_text()) for run in finished])
        if unknown := [name for name in scores or [] if name not in metrics]:
            raise TsgenError(f"No run has a score '{unknown[0]}'. They have: {', '.join(metrics.columns)}.")
        scores = scores or [name for name in HEADLINE if name in metrics]
        keys = _find_swept_keys(configs)
        runs = pd.concat([configs[keys], metrics[scores]], axis=1)
        return cls(runs, keys, scores, _select_published_figures(configs, keys, scores))

    def compute_summary(self) -> pd.DataFrame:
        """The keys, `runs`, and each score's mean and `NAME_std`."""
        groups = self.runs.groupby(self.keys)[self.scores]
        pairs = pd.concat([groups.mean(), groups.std().add_suffix("_std")], axis=1)
        summary = pairs[[name + suffix for name in self.scores for suffix in ("", "_std")]]
        summary = pd.concat([groups.size().rename("runs"), summary], axis=1).reset_index()
        summary = summary.sort_values(self.keys, key=_get_sort_keys)
        return summary if self.published is None else pd.concat([summary, self.published.assign(runs=0)])

    def format_grid(self) -> list[list[str]]:
        """Rows of text, the header first."""
        rows = [
            [
                *(row[key] for key in self.keys),
                str(row["runs"] or ""),
                *(_format_cell(row[name], row[f"{name}_std"]) for name in self.scores),
            ]
            for row in self.compute_summary().to_dict("records")
        ]
        return [[*self.keys, "runs", *self.scores], *rows]

    def format_markdown(self) -> str:
        header, *rows = self.format_grid()
        lines = [header, ["---"] * len(header), *rows]
        return "".join(f"| {' | '.join(map(_escape_markdown, line))} |\n" for line in lines)

    def format_latex(self) -> str:
        header, *rows = (" & ".join(map(_escape_latex, line)) + r" \\" for line in self.format_grid())
        columns = "l" * len(self.keys) + "r" * (1 + len(self.scores))
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *rows, r"\end{tabular}", ""])

    def compute_sensitivities(self) -> dict[str, pd.DataFrame]:
        """For each swept key, the first score's mean and deviation at each of its values."""
        swept = (key for key in self.keys if self.runs[key].nunique() > 1)
        return {
            key: self.runs.groupby(key)[self.scores[0]].agg(["mean", "std"]).sort_index(key=_get_sort_keys)
            for key in swept
        }


def _select_published_figures(
    configs: pd.DataFrame, keys: list[str], scores: list[str]
) -> pd.DataFrame | None:
    """Return a row for each published figure on the data and drop rate of a run with `eval.published=true`."""
    if "eval.published" not in configs:
        return None
    settings = configs.loc[configs["eval.published"] == "True", ["data", "drop"]].drop_duplicates()
    figures = pd.read_csv(PUBLISHED_PATH, dtype={"drop": str}).merge(settings)
    figures["model"] += " (published)"
    figures = figures.reindex(columns=[*keys, *scores]).dropna(how="all", subset=scores)
    return figures.astype(dict.fromkeys(keys, object)).fillna(dict.fromkeys(keys, ""))


def _escape_markdown(cell: str) -> str:
    # An underscore inside a word means nothing to Markdown.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(cell.split()))


def _escape_latex(cell: str) -> str:
    return " ".join(cell.split()).translate(str.maketrans(LATEX_SPECIALS))


def _format_label(value: object) -> str:
    if isinstance(value, float):  # whole numbers too, wherever another run lacks the key
        return "" if pd.isna(value) else f"{value:.12g}"
    return "" if value is None else str(value)


def _find_swept_keys(configs: pd.DataFrame) -> list[str]:
    """The fewest keys that tell the settings apart: one that follows from the keys before it is left out."""
    keys = ["model", "data"]
    for key in sorted(
        configs.columns.drop(keys), key=lambda name: ("." in name, not name.startswith("model."))
    ):
        if configs.groupby(keys)[key].nunique().max() > 1:
            keys.append(key)
    return keys


def _get_sort_keys(values: pd.Series | pd.Index) -> pd.Series | pd.Index:
    numbers = pd.to_numeric(values, errors="coerce")
    return values if pd.isna(numbers).any() else numbers


def _format_cell(mean: float, deviation: float) -> str:
    return "" if pd.isna(mean) else f"{mean:.3f}" + ("" if pd.isna(deviation) else f" ± {deviation:.3f}")
