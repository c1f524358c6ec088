"""How often tsgen evaluate names a halved effect, by the effect's t-value in the real table.

python benchmarks/effect_verdicts.py simulated [--trials 60]
python benchmarks/effect_verdicts.py DIRECTORY [--trials 20]

The synthetic table is the real one with the effect halved (copy), an independent table with half the effect,
or the same ten times as large. An intact independent table gives the false positive rates.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import tsgen

T_VALUE_BINS = [1.96, 3, 5, 8, np.inf]
# Each table's id and time, and effects that are significant in it, as (predictor, outcome).
REAL_EFFECTS = {
    "wagepan": ("nr", "year", [("educ", "lwage"), ("union", "lwage"), ("married", "hours")]),
    "pbcseq": ("id", "day", [("status", "albumin"), ("age", "albumin"), ("hepato", "platelet")]),
}


def simulate_trial(design, effect, count, rng):
    """Return a two-arm trial of six visits, in which the arm changes the level, the slope or the hazard."""
    arm, age = rng.integers(2, size=(count, 1)), rng.normal(60, 10, (count, 1)).round()
    week = np.arange(6)
    score = rng.normal(size=(count, 1)) + 0.1 * rng.normal(size=(count, 1)) * week + 0.02 * age
    score = score + 0.7 * rng.normal(size=(count, 6))
    score += effect * arm * {"level": 1.1, "slope": 0.2 * week, "hazard": 0}[design]
    event_week = np.floor(rng.exponential(4 * np.exp(1.3 * effect * arm * (design == "hazard")), (count, 1)))
    columns = {"id": np.arange(count)[:, None], "week": week, "arm": arm, "age": age, "score": score.round(3)}
    columns |= {"died": (week == event_week) * 1} if design == "hazard" else {}
    frame = pd.DataFrame({name: np.broadcast_to(x, score.shape).ravel() for name, x in columns.items()})
    return frame[(week <= event_week).ravel()] if design == "hazard" else frame


def fit_last_term(frame, formula, id_column):
    """Return the coefficient and the t-value that an analyst would get, from statsmodels."""
    fit = smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds={"groups": frame[id_column]})
    return fit.params.iloc[-1], abs(fit.tvalues.iloc[-1])


def score_evaluation(real, synthetic, id_column, time, predictor, outcomes):
    evaluation = tsgen.evaluate(real, synthetic, id=id_column, time=time)
    findings = evaluation.findings.query("check in ('effect', 'relation')")
    is_finding = any(predictor in columns and outcomes & set(columns) for columns in findings["columns"])
    lines = [
        line for line in str(evaluation).splitlines() if line.startswith(f"- the effect of `{predictor}`")
    ]
    names = [f"`{name}`" for name in outcomes] + ["of a series"] * (time in outcomes)
    is_printed = is_finding or any(name in line for line in lines for name in names)
    return {"named": is_printed, "finding": is_finding, "passes": evaluation.fidelity not in ("fair", "poor")}


def iter_simulated_results(trial_count):
    designs = {
        "level": ("score ~ arm", {"score"}),
        "slope": ("score ~ arm * week", {"score"}),
        "hazard": ("died ~ arm", {"died", "week"}),
    }
    for index, (design, (formula, outcomes)) in enumerate(designs.items()):
        for seed in range(trial_count):
            rng = np.random.default_rng([index, seed])
            effect = np.exp(rng.uniform(np.log(0.3), np.log(1.8)))
            real = simulate_trial(design, effect, 200, rng)
            coefficient, t_value = fit_last_term(real, formula, "id")
            tables = {
                "intact": simulate_trial(design, effect, 200, rng),
                "halved, independent": simulate_trial(design, effect / 2, 200, rng),
                "halved, 10 times as large": simulate_trial(design, effect / 2, 2000, rng),
            }
            if design != "hazard":
                term = real.arm * (real.week if design == "slope" else 1)
                tables["halved, copy"] = real.assign(
                    score=real.score - coefficient / 2 * (term - term.mean())
                )
            for kind, table in tables.items():
                yield {"kind": kind, "t": t_value} | score_evaluation(
                    real, table, "id", "week", "arm", outcomes
                )


def iter_real_results(directory, trial_count):
    for name, (id_column, time, effects) in REAL_EFFECTS.items():
        frame = pd.read_csv(directory / f"{name}.csv.gz")
        for seed in range(trial_count):
            predictor, outcome = effects[seed % len(effects)]
            series = pd.factorize(frame[id_column])[0]
            is_real = np.random.default_rng(seed).permutation(series.max() + 1)[series] % 2 == 0
            tables, t_values = {"intact": frame[~is_real]}, []
            for kind, half in (("halved, copy", frame[is_real]), ("halved, independent", frame[~is_real])):
                complete = half.dropna(subset=[predictor, outcome])
                coefficient, t_value = fit_last_term(complete, f"{outcome} ~ {predictor}", id_column)
                shift = coefficient / 2 * (half[predictor] - half[predictor].mean()).fillna(0)
                decimals = 0 if (complete[outcome] % 1 == 0).all() else 4
                tables[kind] = half.assign(**{outcome: (half[outcome] - shift).round(decimals)})
                t_values.append(t_value)
            for kind, table in tables.items():
                scores = score_evaluation(frame[is_real], table, id_column, time, predictor, {outcome})
                yield {"kind": kind, "t": t_values[0]} | scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="'simulated', or the directory of the real tables")
    parser.add_argument("--trials", type=int, default=60, help="for each design or table")
    arguments = parser.parse_args()
    results = pd.DataFrame(
        iter_simulated_results(arguments.trials)
        if arguments.source == "simulated"
        else iter_real_results(Path(arguments.source), arguments.trials)
    )
    for keys in (["kind", pd.cut(results["t"], T_VALUE_BINS)], ["kind"]):
        groups = results[(results["t"] > T_VALUE_BINS[0]) | (results["kind"] == "intact")].groupby(keys)
        print(groups[["named", "finding", "passes"]].mean().round(2).assign(count=groups.size()).to_string())
